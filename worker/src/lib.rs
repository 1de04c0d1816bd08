//! Runs shards and keeps nothing.
