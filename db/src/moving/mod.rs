//! What an archive or a restore asks of an engine, beyond reading.

mod create;
mod ledger;

use std::time::Duration;

use async_trait::async_trait;
pub use create::table_definition;
pub use ledger::{Entry, Ledger};
use rowcall_common::Result;
use rowcall_common::schema::{Column, Table, TableName};
use rowcall_common::value::Value;

use crate::Query;
use crate::repair::Destination;

/// What must be known of a table before rows are moved into it or out of it. Each text says why.
#[derive(Debug, Default)]
pub struct Traits {
    pub destination: Destination,
    /// A delete may do more, or less, than remove its rows; or it is not allowed.
    pub unsafe_delete: Option<String>,
    pub not_transactional: Option<String>,
    /// A commit could be lost in a crash.
    pub not_durable: Option<String>,
    /// Replication is set up to write to it, whether or not it runs now.
    pub replicated: Option<String>,
    /// The identities of the tables that share rows with it.
    pub family: Vec<String>,
    /// Names its database across restarts, if the server can.
    pub home: Option<String>,
    pub can_skip_locked: bool,
    /// In bytes, of a row that is written.
    pub largest_row: u64,
}

/// One batch's transaction. The first table's schema is where a filter's names are sought.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub tables: &'a [&'a Table],
    pub time_zone: &'a str,
    /// After this the server ends the transaction of a silent client, and frees its locks.
    pub patience: Duration,
    pub writes: bool,
}

#[derive(Default)]
pub struct Answer {
    pub rows: Vec<Vec<String>>,
    pub affected: u64,
}

#[async_trait]
pub trait Mover: Send {
    async fn traits(&mut self, table: &Table) -> Result<Traits>;

    /// Why a commit to the table could be lost in a crash. Cheap enough for each batch.
    async fn why_not_durable(&mut self, table: &Table) -> Result<Option<String>>;

    /// What has arisen since the plan that makes a delete unsafe, and that [`Mover::delete`] would not notice.
    /// `referrers` has a table for each foreign key to it that the plan knows.
    async fn new_hazard(&mut self, table: &Table, referrers: &[&TableName]) -> Result<Option<String>>;

    /// Checks that the tables are as they were described, and keeps them so. One that writes sees each row's latest
    /// version, and its commit is durable.
    async fn begin_batch(&mut self, batch: Batch<'_>) -> Result<()>;

    async fn roll_back(&mut self) -> Result<()>;

    /// Never replaces a row. Each has a value for each column.
    async fn insert(&mut self, table: &Table, columns: &[&Column], rows: &[Vec<Value<'_>>]) -> Result<()>;

    /// Deletes the rows that the queries choose. Fails if they are not `expected` in number, or if any other row changed.
    async fn delete(&mut self, queries: &[Query<'_>], expected: u64) -> Result<()>;

    /// How far this replica lags, or with `of_others` the slowest of this server's. `None` if that has no bound.
    async fn lag(&mut self, of_others: bool) -> Result<Option<Duration>>;

    /// Commits a statement that defines a table.
    async fn define(&mut self, sql: &str) -> Result<()>;

    /// Runs a statement of the ledger's in the batch.
    async fn execute(&mut self, sql: &str) -> Result<Answer>;

    fn quoted(&self, name: &str) -> String;

    fn text_literal(&self, text: &str) -> String;

    fn qualified(&self, table: &TableName) -> String {
        format!("{}.{}", self.quoted(&table.schema), self.quoted(&table.name))
    }
}

pub(crate) fn check_deleted(deleted: u64, expected: u64, only_those: bool) -> Result<()> {
    let fault = match only_those {
        _ if deleted != expected => format!("a delete of {expected} rows by their keys removed {deleted}"),
        false => "a delete also changed other rows, through a trigger, a rule or a foreign key, or the server does not count changes".to_owned(),
        true => return Ok(()),
    };
    Err(rowcall_common::Code::Conflict.error(format!("{fault}, so it was rolled back")))
}
