//! The PostgreSQL protocol.

mod catalog;
mod connect;
mod copy;
mod dialect;
mod digest;
mod error;
mod session;
mod socket;
mod types;

pub(crate) use session::PostgresSession;
