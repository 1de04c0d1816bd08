//! One file for each subcommand, and the flags that they share.

pub mod compare;
pub mod completions;
pub mod coordinator;
mod database;
pub mod db;
mod flags;
pub mod job;
pub mod repair;
pub mod worker;
