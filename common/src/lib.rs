//! The domain of rowcall, free of I/O: values, keys, shards, the merge, results and job specs.

pub mod alert;
pub mod archive;
pub mod check;
pub mod config;
mod error;
#[cfg(test)]
mod fuzz;
pub mod merge;
pub mod names;
pub mod plan;
pub mod registry;
pub mod report;
pub mod row;
pub mod schedule;
pub mod schema;
pub mod shard;
pub mod spec;
pub mod text;
pub mod value;
pub mod window;

pub use error::{Code, Error, Result};
