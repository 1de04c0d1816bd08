//! A read-only session: its settings, its snapshots and its queries.

use async_trait::async_trait;
use rowcall_common::row::RowBatch;
use rowcall_common::schema::{ListedTable, Server, Table, TableName};
use rowcall_common::spec::Secrets;
use rowcall_common::window::time_zone;
use rowcall_common::{Code, Result};
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

use super::catalog::{self, Catalog};
use super::connect::Connection;
use super::copy::CopyRows;
use super::dialect::{Postgres, string};
use super::digest;
use super::error::classify;
use crate::address::Address;
use crate::query::{Output, Query};
use crate::session::{Reading, Session};
use crate::sql::{self, Dialect};

const NO_COMPILER: &str = "jit_above_cost = -1";
const WRITE_MARK: &str = "txid_current_snapshot()::text";

pub(crate) struct PostgresSession {
    connection: Connection,
    server: Server,
    catalog: Catalog,
    settings: String,
    rows: Option<CopyRows>,
    /// A statement may be running, so closing must cancel it.
    busy: bool,
    in_snapshot: bool,
    compiling: bool,
}

impl PostgresSession {
    pub(crate) async fn open(address: &Address, secrets: &Secrets) -> Result<Self> {
        let connection = Connection::open(address, secrets).await?;
        let sql = format!(
            "SELECT current_setting('server_version_num'), current_setting('server_version'), current_schema(),
                    current_setting('TimeZone'), current_setting('server_encoding'), current_setting('search_path'),
                    EXISTS (SELECT 1 FROM pg_namespace WHERE lower(nspname) = lower({}))",
            string(address.schema.as_deref().unwrap_or("pg_catalog"))
        );
        let facts = one_row(connection.client(), &sql).await?;
        if let Some(schema) = address.schema.as_ref().filter(|_| !flag(&facts, 6)) {
            connection.close().await;
            return Err(
                Code::NotFound.error(format!("the database has no schema {schema}; check the URL's schema parameter"))
            );
        }
        let (version, encoding) = (number(&facts, 0) as u32, text(&facts, 4));
        let server = Server {
            engine: "PostgreSQL".to_owned(),
            version: text(&facts, 1).to_owned(),
            mode: None,
            encrypted: connection.is_encrypted(),
            default_schema: address.schema.clone().or(facts.get(2).map(str::to_owned)),
            time_zone: posix_zone(text(&facts, 3)),
            digests: digest::offers(version, encoding),
        };
        let settings = settings(version, encoding);
        let catalog = Catalog::new(version, encoding, text(&facts, 5));
        Ok(Self {
            connection,
            server,
            catalog,
            settings,
            rows: None,
            busy: false,
            in_snapshot: false,
            compiling: false,
        })
    }

    async fn run(&mut self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        self.busy = true;
        let rows = all_rows(self.connection.client(), sql).await?;
        self.busy = false;
        Ok(rows)
    }
}

/// Every setting is local to a transaction, so that it holds behind a pooler and leaks to no other client.
fn settings(version: u32, encoding: &str) -> String {
    let settings = [
        // Fail where a policy would hide rows.
        (0, "row_security = off"),
        (0, "statement_timeout = 0"),
        (0, "lock_timeout = '5s'"),
        // What a value prints as, and what a filter means.
        (0, "DateStyle = 'ISO, YMD'"),
        (0, "IntervalStyle = postgres"),
        (0, "extra_float_digits = 3"),
        (0, "bytea_output = hex"),
        (0, "standard_conforming_strings = on"),
        // An order is asked for only where an index has it, and buckets are few whatever the planner guesses.
        (0, "enable_sort = off"),
        (0, "work_mem = '32MB'"),
        // Shards are the parallelism, and the cap on connections bounds it.
        (90_600, "max_parallel_workers_per_gather = 0"),
        (110_000, NO_COMPILER),
        (110_000, "jit_inline_above_cost = -1"),
        (170_000, "transaction_timeout = 0"),
    ];
    let settings = settings.into_iter().filter(|(since, _)| version >= *since).map(|(_, setting)| setting);
    // Such a database holds bytes of any encoding, and refuses to send them as UTF-8.
    let raw_text = (encoding == "SQL_ASCII").then_some("client_encoding = SQL_ASCII");
    settings.chain(raw_text).map(|setting| format!("SET LOCAL {setting};")).collect()
}

/// To the server, a bare offset counts hours west, as in a POSIX zone.
fn posix_zone(setting: &str) -> String {
    let is_bare = setting.starts_with(|first: char| first.is_ascii_digit() || first == '+' || first == '-');
    if is_bare { format!("UTC{setting}") } else { setting.to_owned() }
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
        self.catalog.list_tables(self.connection.client()).await
    }

    async fn describe(&mut self, names: &[TableName]) -> Result<Vec<Option<Table>>> {
        self.in_snapshot = true;
        self.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; {}", self.settings)).await?;
        self.busy = true;
        let tables = self.catalog.describe(self.connection.client(), names).await?;
        self.end().await?;
        Ok(tables)
    }

    async fn write_mark(&mut self) -> Result<Option<String>> {
        let row = one_row(self.connection.client(), &format!("SELECT {WRITE_MARK}")).await?;
        Ok(row.get(0).map(str::to_owned))
    }

    async fn begin(&mut self, reading: Reading<'_>) -> Result<Option<String>> {
        let table = reading.table;
        let name = Postgres.table(&table.name);
        // A table that is rewritten while we wait for its lock looks empty to an older snapshot.
        let lock = if table.lockable { format!("LOCK TABLE {name} IN ACCESS SHARE MODE;") } else { String::new() };
        let sql = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; {} SET LOCAL TIME ZONE {};
             SET LOCAL idle_in_transaction_session_timeout = '{}s'; {lock}
             SELECT {WRITE_MARK}, {}, set_config('search_path', {}, true)",
            self.settings,
            zone_literal(reading.time_zone)?,
            reading.patience.as_secs().clamp(1, 2_000_000),
            catalog::fingerprint(&format!("{}::regclass", string(&name))),
            string(self.catalog.search_path_from(&table.name.schema)),
        );
        self.in_snapshot = true;
        let rows = self.run(&sql).await?;
        let row = rows.first().filter(|row| text(row, 1) == table.fingerprint);
        let row =
            row.ok_or_else(|| Code::Altered.error(format!("{} was altered during the job; rerun it", table.name)))?;
        Ok(row.get(0).map(str::to_owned))
    }

    /// A filter that closes more brackets than it opens could escape its own, but cannot parse inside CASE.
    /// A prepared statement is a single statement.
    async fn check_filter(&mut self, table: &TableName, filter: &str) -> Result<()> {
        for condition in [format!("({filter}\n)"), format!("CASE WHEN {filter}\nTHEN true END")] {
            let sql = format!("SELECT 1 FROM {} WHERE {condition}", Postgres.table(table));
            self.connection.client().prepare(&sql).await.map_err(|error| classify(error).within("--where"))?;
        }
        Ok(())
    }

    fn can_run(&self, query: &Query<'_>) -> bool {
        sql::select(&Postgres, query).is_ok()
    }

    async fn start(&mut self, query: &Query<'_>) -> Result<()> {
        let sql = format!("COPY ({}) TO STDOUT (FORMAT 'binary')", sql::select(&Postgres, query)?);
        let compiler = match &query.output {
            Output::Digests { columns, expected_rows, .. } => digest::compiler_settings(*expected_rows, columns.len()),
            Output::Rows(_) => None,
        };
        if std::mem::replace(&mut self.compiling, compiler.is_some()) || self.compiling {
            self.run(&compiler.unwrap_or_else(|| format!("SET LOCAL {NO_COMPILER}"))).await?;
        }
        self.busy = true;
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
        self.run("COMMIT").await?;
        (self.in_snapshot, self.compiling) = (false, false);
        Ok(())
    }

    fn in_snapshot(&self) -> bool {
        self.in_snapshot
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
