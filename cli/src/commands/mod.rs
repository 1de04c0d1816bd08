//! One file for each subcommand, and the flags that they share.

pub mod archive;
pub mod check;
pub mod compare;
mod comparison;
pub mod completions;
pub mod coordinator;
mod database;
pub mod db;
mod dry_run;
mod flags;
pub mod job;
pub mod repair;
pub mod run;
pub mod schedule;
pub mod vote;
pub mod worker;
