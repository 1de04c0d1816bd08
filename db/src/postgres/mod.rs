//! The PostgreSQL protocol, which openGauss and KingbaseES also speak.

mod catalog;
mod connect;
mod copy;
mod dialect;
mod digest;
mod error;
mod flavor;
#[cfg(test)]
mod fuzz;
mod login;
mod moving;
mod portable_digest;
#[cfg(test)]
mod recorded;
mod sequences;
mod session;
mod socket;
mod summaries;
mod types;
mod write;

pub use connect::Connection as PostgresConnection;
pub(crate) use session::PostgresSession;
