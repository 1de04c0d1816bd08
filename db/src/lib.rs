//! The only part of rowcall that speaks SQL to users' databases: one folder a protocol, one interface.

pub mod address;
mod link;
pub mod lookup;
pub mod moving;
mod mysql;
mod postgres;
mod query;
pub mod repair;
mod session;
mod sql;
mod tls;

pub use link::{Link, within};
pub use postgres::PostgresConnection;
pub use query::{Buckets, Comparison, Condition, Digest, Flag, Lock, Output, Query, Summary};
pub use session::{Reading, Session};
