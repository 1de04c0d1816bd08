//! The interface that every engine implements.

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use rowcall_common::row::RowBatch;
use rowcall_common::schema::{Column, IndexState, ListedTable, Sequence, Server, Table, TableName};
use rowcall_common::{Code, Error, Result};

use crate::moving::Mover;
use crate::query::Query;
use crate::repair::Writer;
use crate::sql::join;

/// Assumed of a table that was never analysed.
pub(crate) const GUESSED_ROW_BYTES: u64 = 100;

/// How to read a table.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub table: &'a Table,
    /// For the times in a user's filter.
    pub time_zone: &'a str,
    /// How long the server should keep the snapshot for a client that has gone silent.
    pub patience: Duration,
}

/// Refuses to seek a column's highest value where that would read the table through unasked.
pub(crate) fn check_scan(table: &Table, column: &str, may_scan: bool) -> Result<()> {
    if may_scan || table.has_index_on(column) {
        return Ok(());
    }
    Err(Code::Unsupported.error(format!("{column} has no index; a run with --fail-on sequences scans for it")))
}

/// A query as users type it, fit to stand in brackets.
pub(crate) fn bare_query(sql: &str) -> &str {
    sql.trim_matches(|c: char| c == ';' || c == '\u{feff}' || c.is_whitespace())
}

pub(crate) fn query_table(sql: &str, schema: &str, columns: Vec<Column>, place: &str) -> Result<Table> {
    let mut seen = HashSet::new();
    if let Some(twin) = columns.iter().find(|column| !seen.insert(&column.name)) {
        return Err(Code::Invalid.error(format!("two of its columns are called {}; rename one with AS", twin.name)));
    }
    Ok(Table {
        name: TableName { schema: schema.to_owned(), name: Table::QUERY.to_owned() },
        fingerprint: join(columns.iter().map(|column| format!("{} {}", column.name, column.base_type)), ","),
        columns,
        indexes: Vec::new(),
        identity: Some(format!("{place}/{schema}")),
        lockable: false,
        estimated_rows: 0,
        estimated_row_bytes: GUESSED_ROW_BYTES,
        query: Some(sql.to_owned()),
    })
}

pub(crate) fn altered(table: &Table) -> Error {
    Code::Altered.error(format!("{} was altered during the job; rerun it", table.name))
}

pub(crate) fn whole_number(text: &str) -> Result<i128> {
    text.parse().map_err(|_| Code::Unsupported.error("it or its column holds no whole number of up to 38 digits"))
}

/// One connection, read-only but for its [`Writer`] and its [`Mover`]. After an error, or a call that was dropped half way, only `close` is of use.
#[async_trait]
pub trait Session: Mover {
    fn server(&self) -> &Server;

    /// Every table and view outside the system's own schemas, by schema and name.
    async fn list_tables(&mut self) -> Result<Vec<ListedTable>>;

    /// One answer for each name; `None` if the table is gone.
    async fn describe(&mut self, names: &[TableName]) -> Result<Vec<Option<Table>>>;

    async fn index_states(&mut self, table: &TableName) -> Result<Vec<IndexState>>;

    /// The rows of a user's query, as a table. Fails unless it is a single query. It is not run.
    async fn describe_query(&mut self, sql: &str) -> Result<Table>;

    /// What numbers these tables' numeric columns. One on a column with no index is read only if `may_scan`.
    async fn sequences(&mut self, tables: &[&Table], may_scan: bool) -> Result<Vec<Sequence>>;

    /// Changes whenever a write commits. `None` if the server cannot tell.
    async fn write_mark(&mut self) -> Result<Option<String>>;

    /// Takes a snapshot, checks that the table is as it was described, and returns the snapshot's write mark.
    async fn begin(&mut self, reading: Reading<'_>) -> Result<Option<String>>;

    /// Fails unless `filter` is a single condition on `table`. Call it before a filter goes into any query.
    async fn check_filter(&mut self, table: &Table, filter: &str) -> Result<()>;

    /// Whether the engine has a spelling for every value in the query.
    fn can_run(&self, query: &Query<'_>) -> bool;

    /// Starts a query in the snapshot. Read it to its end before the next.
    async fn start(&mut self, query: &Query<'_>) -> Result<()>;

    async fn next_batch(&mut self) -> Result<Option<RowBatch>>;

    /// Ends the snapshot, or commits the batch.
    async fn end(&mut self) -> Result<()>;

    /// From the call that begins a snapshot until one has ended it.
    fn in_snapshot(&self) -> bool;

    fn writer(&mut self) -> Box<dyn Writer + '_>;

    /// Whether the connection is known to be gone.
    fn is_closed(&self) -> bool;

    /// Cancels whatever is running on the server, and disconnects.
    async fn close(self: Box<Self>);

    /// For queries that return few rows.
    async fn fetch(&mut self, query: &Query<'_>) -> Result<RowBatch> {
        self.start(query).await?;
        let mut rows = RowBatch::default();
        while let Some(batch) = self.next_batch().await? {
            batch.iter().for_each(|row| rows.push(row));
        }
        Ok(rows)
    }

    /// Of a query's rows.
    async fn count(&mut self, query: Query<'_>) -> Result<u64> {
        let rows = self.fetch(&Query { output: crate::Output::Count, ..query }).await?;
        let mut row = rows.get(0).ok_or_else(|| rowcall_common::Code::Query.error("the server sent no count"))?;
        Ok(rowcall_common::shard::take_integer(&mut row)? as u64)
    }
}
