//! A read-only session: its settings, its snapshots and its queries.

use std::time::Duration;

use async_trait::async_trait;
use rowcall_common::row::RowBatch;
use rowcall_common::schema::{IndexState, ListedTable, Sequence, Server, Table, TableName};
use rowcall_common::spec::Secrets;
use rowcall_common::window::time_zone;
use rowcall_common::{Code, Result};
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

use super::catalog::{self, Catalog};
use super::connect::Connection;
use super::copy::CopyRows;
use super::dialect::string;
use super::digest;
use super::error::classify;
use super::flavor::{COMPILER, Flavor};
use super::write::PostgresWriter;
use crate::address::Address;
use crate::query::{Output, Query};
use crate::repair::Writer;
use crate::session::{Reading, Session, altered, bare_query};
use crate::sql::{self, Dialect, join};

pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY";
/// The last line of openGauss's plan for a query to which a policy applies, through views too.
const POLICY_NOTICE: &str = "This query is influenced by row level security feature";

pub(crate) struct PostgresSession {
    pub(super) connection: Connection,
    server: Server,
    pub(super) flavor: Flavor,
    rows: Option<CopyRows>,
    /// A statement may be running, so closing must cancel it.
    pub(super) busy: bool,
    in_snapshot: bool,
    compiling: bool,
}

impl PostgresSession {
    pub(crate) async fn open(address: &Address, secrets: &Secrets) -> Result<Self> {
        let connection = Connection::open(address, secrets).await?;
        let schema = address.schema.as_deref();
        let flavor = match Flavor::probe(connection.client(), schema).await {
            Ok(flavor) => flavor,
            Err(error) => {
                connection.close().await;
                return Err(error);
            }
        };
        let server = flavor.server(schema, connection.is_encrypted());
        Ok(Self { connection, server, flavor, rows: None, busy: false, in_snapshot: false, compiling: false })
    }

    pub(super) fn catalog(&self) -> Catalog<'_> {
        Catalog { flavor: &self.flavor, client: self.connection.client() }
    }

    /// So that the names in a filter mean each side's own tables.
    fn search_path_from(&self, schema: &str) -> String {
        let own = if schema.is_empty() { String::new() } else { self.flavor.quote(schema) };
        let parts = [own, self.flavor.search_path().to_owned()];
        join(parts.into_iter().filter(|part| !part.trim().is_empty()), ", ")
    }

    async fn refuse_hidden_rows(&mut self, select: &str) -> Result<()> {
        let plan = self.run(&format!("EXPLAIN (COSTS OFF) {select}")).await?;
        if plan.iter().any(|line| line.try_get(0).is_ok_and(|line| line.is_some_and(|it| it.contains(POLICY_NOTICE)))) {
            return Err(Code::Denied.error(
                "row security would hide rows, so connect as a system administrator or a user that no policy names",
            ));
        }
        Ok(())
    }

    /// Begins a transaction, checks that the tables are as they were described, and returns its write mark.
    pub(super) async fn enter(
        &mut self,
        begin: &str,
        settings: &str,
        tables: &[&Table],
        zone: &str,
        patience: Duration,
    ) -> Result<Option<String>> {
        let name = |table: &Table| self.flavor.table(&table.name);
        // A table that is rewritten while we wait for its lock looks empty to an older snapshot.
        let locks = tables
            .iter()
            .filter(|table| table.lockable)
            .map(|table| format!("LOCK TABLE {} IN ACCESS SHARE MODE;", name(table)));
        let columns = tables.iter().map(|table| match table.query {
            Some(_) => ", NULL".to_owned(),
            None => format!(", {}", catalog::column_list(&self.flavor, &format!("{}::regclass", string(name(table))))),
        });
        let sql = format!(
            "{begin}; {} SET LOCAL TIME ZONE {}; {} {settings} SELECT {}, set_config('search_path', {}, true){}",
            self.flavor.settings(Some(patience)),
            zone_literal(zone)?,
            join(locks, ""),
            self.flavor.write_mark(),
            string(self.search_path_from(tables.first().map_or("", |table| &table.name.schema))),
            join(columns, ""),
        );
        self.in_snapshot = true;
        let row =
            self.run(&sql).await?.pop().ok_or_else(|| Code::Query.error("the server's catalog gave no answer"))?;
        for (place, table) in (2..).zip(tables) {
            let fingerprint = match &table.query {
                Some(query) => self.catalog().describe_query(query, &table.name.schema).await?.fingerprint,
                None => catalog::short_hash(text(&row, place)),
            };
            if fingerprint != table.fingerprint {
                return Err(altered(table));
            }
        }
        Ok(row.get(0).map(str::to_owned))
    }

    pub(super) async fn leave(&mut self, ending: &str) -> Result<()> {
        self.rows = None;
        self.run(ending).await?;
        (self.in_snapshot, self.compiling) = (false, false);
        Ok(())
    }

    pub(super) async fn run(&mut self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        self.busy = true;
        let rows = all_rows(self.connection.client(), sql).await?;
        self.busy = false;
        Ok(rows)
    }
}

fn zone_literal(name: &str) -> Result<String> {
    let zone = time_zone(name)?;
    Ok(match (zone.iana_name(), zone.to_fixed_offset()) {
        // As a string, the server would read an offset with its sign reversed.
        (_, Ok(offset)) => (f64::from(offset.seconds()) / 3600.0).to_string(),
        (canonical, _) => string(canonical.unwrap_or(name)),
    })
}

#[async_trait]
impl Session for PostgresSession {
    fn server(&self) -> &Server {
        &self.server
    }

    async fn list_tables(&mut self) -> Result<Vec<ListedTable>> {
        self.catalog().list_tables().await
    }

    async fn describe(&mut self, names: &[TableName]) -> Result<Vec<Option<Table>>> {
        self.in_snapshot = true;
        self.run(&format!("{BEGIN}; {}", self.flavor.settings(None))).await?;
        self.busy = true;
        let tables = self.catalog().describe(names).await?;
        self.end().await?;
        Ok(tables)
    }

    async fn index_states(&mut self, table: &TableName) -> Result<Vec<IndexState>> {
        self.catalog().index_states(table).await
    }

    async fn describe_query(&mut self, sql: &str) -> Result<Table> {
        let schema = self.server.default_schema.clone().unwrap_or_default();
        let path = format!("SELECT set_config('search_path', {}, true)", string(self.search_path_from(&schema)));
        self.in_snapshot = true;
        self.run(&format!("{BEGIN}; {} {path}", self.flavor.settings(None))).await?;
        self.busy = true;
        let table = self.catalog().describe_query(bare_query(sql), &schema).await?;
        self.end().await?;
        Ok(table)
    }

    async fn sequences(&mut self, tables: &[&Table], may_scan: bool) -> Result<Vec<Sequence>> {
        self.in_snapshot = true;
        self.run(&format!("{BEGIN}; {}", self.flavor.settings(None))).await?;
        self.busy = true;
        let sequences = self.catalog().sequences(tables, may_scan).await?;
        self.end().await?;
        Ok(sequences)
    }

    async fn write_mark(&mut self) -> Result<Option<String>> {
        let row = one_row(self.connection.client(), &format!("SELECT {}", self.flavor.write_mark())).await?;
        Ok(row.get(0).map(str::to_owned))
    }

    async fn begin(&mut self, reading: Reading<'_>) -> Result<Option<String>> {
        self.enter(BEGIN, "", &[reading.table], reading.time_zone, reading.patience).await
    }

    /// A filter that closes more brackets than it opens could escape its own, but cannot parse inside CASE.
    /// A prepared statement is a single statement.
    async fn check_filter(&mut self, table: &Table, filter: &str) -> Result<()> {
        for condition in [format!("({filter}\n)"), format!("CASE WHEN {filter}\nTHEN true END")] {
            let sql = format!("SELECT 1 FROM {} WHERE {condition}", self.flavor.relation(table));
            self.connection.client().prepare(&sql).await.map_err(classify)?;
        }
        Ok(())
    }

    fn can_run(&self, query: &Query<'_>) -> bool {
        sql::select(&self.flavor, query).is_ok()
    }

    async fn start(&mut self, query: &Query<'_>) -> Result<()> {
        let select = sql::select(&self.flavor, query)?;
        if self.flavor.hides_rows_silently() {
            self.refuse_hidden_rows(&select).await?;
        }
        let compiler = match &query.output {
            Output::Digests { digest, columns, expected_rows, .. } if self.flavor.has(COMPILER) => {
                digest::compiler_settings(*digest, *expected_rows, columns.len())
            }
            _ => None,
        };
        if std::mem::replace(&mut self.compiling, compiler.is_some()) || self.compiling {
            self.run(&compiler.unwrap_or_else(|| format!("SET LOCAL {COMPILER} = -1"))).await?;
        }
        self.busy = true;
        // The driver names this statement, and closes it before the COMMIT, while a pooler still lends us the server.
        let sql = format!("COPY ({select}) TO STDOUT (FORMAT 'binary')");
        let stream = self.connection.client().copy_out(sql.as_str()).await.map_err(classify)?;
        self.rows = Some(CopyRows::new(stream));
        Ok(())
    }

    async fn next_batch(&mut self) -> Result<Option<RowBatch>> {
        let Some(rows) = &mut self.rows else { return Ok(None) };
        let batch = rows.next_batch().await?;
        if batch.is_none() {
            (self.rows, self.busy) = (None, false);
        }
        Ok(batch)
    }

    async fn end(&mut self) -> Result<()> {
        self.leave("COMMIT").await
    }

    fn in_snapshot(&self) -> bool {
        self.in_snapshot
    }

    fn writer(&mut self) -> Box<dyn Writer + '_> {
        Box::new(PostgresWriter { flavor: &self.flavor, client: self.connection.client() })
    }

    fn is_closed(&self) -> bool {
        self.connection.client().is_closed()
    }

    async fn close(mut self: Box<Self>) {
        self.rows = None;
        if self.busy && !self.is_closed() {
            self.connection.cancel().await;
        }
        self.connection.close().await;
    }
}

pub(super) async fn all_rows(client: &Client, sql: &str) -> Result<Vec<SimpleQueryRow>> {
    let messages = client.simple_query(sql).await.map_err(classify)?;
    let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
    Ok(messages.into_iter().filter_map(row).collect())
}

pub(super) async fn one_row(client: &Client, sql: &str) -> Result<SimpleQueryRow> {
    all_rows(client, sql).await?.pop().ok_or_else(|| Code::Query.error("the server's catalog gave no answer"))
}

pub(super) fn text(row: &SimpleQueryRow, place: usize) -> &str {
    row.get(place).unwrap_or_default()
}

pub(super) fn flag(row: &SimpleQueryRow, place: usize) -> bool {
    text(row, place) == "t"
}

/// Zero for NULL.
pub(super) fn number(row: &SimpleQueryRow, place: usize) -> f64 {
    text(row, place).parse().unwrap_or_default()
}
