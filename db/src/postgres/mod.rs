//! The PostgreSQL protocol.

mod connect;
mod error;
mod socket;
