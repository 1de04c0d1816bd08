//! The job store: SQLite, in a folder that several processes may share.
//!
//! Everything that a verdict rests on is here, and all else is rebuilt from it. A commit survives a killed
//! process. A power cut can undo the last few, which leaves their shards to be read again.

mod databases;
mod deliveries;
mod differences;
mod doubts;
mod folder;
mod jobs;
mod named;
mod overview;
mod plans;
mod survey;
#[cfg(test)]
mod tests;
mod units;

use std::path::Path;
use std::time::Duration;

pub(crate) use databases::DatabaseRow;
pub(crate) use deliveries::{Fate, GIVE_UP_AFTER, Head};
pub use differences::{DifferenceGroup, DifferencePage, DifferenceQuery};
pub(crate) use folder::{Folder, JobLock};
use jiff::Timestamp;
pub(crate) use jobs::{JobRow, Progress};
pub(crate) use named::JobName;
pub(crate) use overview::Stretch;
pub(crate) use plans::{Paired, ResultRow};
use rowcall_common::{Code, Error, Result};
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Row, ToSql};
use rusqlite_migration::{M, Migrations};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use survey::{Survey, SurveyedMove, SurveyedRule, TablePair};
pub(crate) use units::{Reading, SHARD_EVENTS_AT_ONCE, ShardState, Totals, UnitEnd};

pub(crate) type JobKey = i64;
pub(crate) type PlanKey = i64;
pub(crate) type ShardKey = i64;
pub(crate) type ResultKey = i64;

/// The schema's version is the number of these that a store has had. A released one never changes.
const MIGRATIONS: &[M] = &[
    M::up(include_str!("1.sql")),
    M::up(include_str!("2.sql")),
    M::up(include_str!("3.sql")),
    M::up(include_str!("4.sql")),
];

pub(crate) struct Store {
    connection: Connection,
}

impl Store {
    fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path).map_err(failed)?;
        connection.busy_timeout(Duration::from_secs(60)).map_err(failed)?;
        connection.pragma_update(None, "synchronous", "NORMAL").map_err(failed)?;
        // Deleted differences hold users' values.
        connection.pragma_update(None, "secure_delete", "ON").map_err(failed)?;
        connection.set_prepared_statement_cache_capacity(64);
        Ok(Self { connection })
    }

    fn migrate(&mut self) -> Result<()> {
        let version: i64 =
            self.connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)?;
        if version as usize > MIGRATIONS.len() {
            return Err(
                Code::Storage.error("the job store was written by a newer rowcall; upgrade, or set ROWCALL_STATE")
            );
        }
        if version == 0 {
            // So that pruning gives the space back.
            self.connection.pragma_update(None, "auto_vacuum", "FULL").map_err(failed)?;
        }
        self.connection.pragma_update(None, "journal_mode", "WAL").map_err(failed)?;
        Migrations::from_slice(MIGRATIONS).to_latest(&mut self.connection).map_err(failed)
    }

    /// Runs `read` on one snapshot of the store.
    pub(crate) fn snapshot<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let _until_dropped = self.connection.unchecked_transaction().map_err(failed)?;
        read(self)
    }

    /// Writes collect in one transaction until this is called.
    pub(crate) fn commit(&self) -> Result<()> {
        if self.connection.is_autocommit() { Ok(()) } else { self.connection.execute_batch("COMMIT").map_err(failed) }
    }

    pub(crate) fn roll_back(&self) {
        // It fails only if SQLite has already rolled back by itself.
        let _ = self.connection.execute_batch("ROLLBACK");
    }

    /// Keeps other processes from writing until the commit, so that what is read from now on stays true.
    pub(crate) fn begin(&self) -> Result<()> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN IMMEDIATE").map_err(failed)?;
        }
        Ok(())
    }

    fn write(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.begin()?;
        self.connection.prepare_cached(sql).and_then(|mut statement| statement.execute(params)).map_err(failed)
    }

    /// Returns the new row's key.
    fn insert(&self, sql: &str, params: impl Params) -> Result<i64> {
        self.write(sql, params).map(|_| self.connection.last_insert_rowid())
    }

    fn rows<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql).map_err(failed)?;
        statement.query_map(params, read).and_then(Iterator::collect).map_err(failed)
    }

    fn first_row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.connection
            .prepare_cached(sql)
            .and_then(|mut statement| statement.query_row(params, read).optional())
            .map_err(failed)
    }

    fn row<T>(&self, sql: &str, params: impl Params, read: impl FnOnce(&Row) -> rusqlite::Result<T>) -> Result<T> {
        self.first_row(sql, params, read)?.ok_or_else(|| failed("a record is missing"))
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Code::Storage.error(format!("the job store failed: {cause}"))
}

/// A column that holds JSON.
struct Json<T>(T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        serde_json::to_string(&self.0)
            .map(Into::into)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str_or_null()?.unwrap_or("null")).map(Self).map_err(FromSqlError::other)
    }
}

/// NULL reads as `None`.
fn json<T: DeserializeOwned>(row: &Row, column: &str) -> rusqlite::Result<T> {
    row.get::<_, Json<T>>(column).map(|json| json.0)
}

/// Of a column that holds milliseconds since 1970.
fn time(row: &Row, column: &str) -> rusqlite::Result<Option<Timestamp>> {
    row.get::<_, Option<i64>>(column).map(|time| Timestamp::from_millisecond(time?).ok())
}

fn count(row: &Row, column: &str) -> rusqlite::Result<u64> {
    row.get::<_, Option<i64>>(column).map(|count| count.unwrap_or(0) as u64)
}
