//! MySQL and MariaDB.
//!
//! The packets and the password schemes are `mysql_common`'s. The driver built on it, `mysql_async`, is not used: it
//! allocates for every cell, cannot take rowcall's TLS settings, and reads a dropped query to its end.

mod catalog;
mod cells;
mod connect;
mod datum;
mod dialect;
mod digest;
mod error;
#[cfg(test)]
mod fuzz;
mod insert;
mod moving;
mod sequences;
mod session;
mod types;
mod wire;
mod write;
mod zone;

pub(crate) use session::MySqlSession;
