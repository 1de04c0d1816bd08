//! A read-only session: its settings, its snapshots and its queries.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use rowcall_common::row::RowBatch;
use rowcall_common::schema::{IndexState, ListedTable, Sequence, Server, Table, TableName};
use rowcall_common::spec::Secrets;
use rowcall_common::{Code, Result};

use super::cells::Converter;
use super::connect::Connection;
use super::dialect::{MySql, quote};
use super::write::MySqlWriter;
use super::zone::{self, SessionZone};
use super::{catalog, digest};
use crate::address::Address;
use crate::query::{Condition, Flag, Output, Query};
use crate::repair::Writer;
use crate::session::{Reading, Session, bare_query};
use crate::sql::Dialect;

/// Whatever the server's defaults, no row is left out and `"name"` is a column, as on the other engines.
const SETTINGS: &str = "SET NAMES utf8mb4, \
    sql_mode = 'ANSI_QUOTES,ALLOW_INVALID_DATES', sql_quote_show_create = 1, sql_auto_is_null = 0, \
    sql_select_limit = 18446744073709551615, max_join_size = 18446744073709551615, max_sort_length = 4096, \
    autocommit = 1, completion_type = 0, lock_wait_timeout = 5";
const MARIADB_SETTINGS: &str = "max_statement_time = 0, query_cache_type = OFF, idle_transaction_timeout = 0, \
    idle_readonly_transaction_timeout = 0, in_predicate_conversion_threshold = 0";
const MYSQL_SETTINGS: &str =
    "max_execution_time = 0, range_optimizer_max_mem_size = 0 /*!80003 , information_schema_stats_expiry = 0 */";
/// The most that every platform's server accepts.
const LONGEST_TIMEOUT_SECONDS: u64 = 2_000_000;

pub(crate) struct MySqlSession {
    pub(super) connection: Connection,
    server: Server,
    zone: SessionZone,
    /// The statement whose rows are being read.
    rows: Option<(u32, Converter)>,
    in_snapshot: bool,
    pub(super) in_batch: bool,
    /// When a move next looks for new foreign keys.
    pub(super) keys_are_due: Option<Instant>,
}

impl MySqlSession {
    pub(crate) async fn open(address: &Address, secrets: &Secrets) -> Result<Self> {
        let mut connection = Connection::open(address, secrets).await?;
        let wire = &mut connection.wire;
        let version = wire.one_record("SELECT VERSION() AS version LIMIT 1").await?;
        let version = version.text("version");
        let (engine, own_settings) =
            if version.contains("MariaDB") { ("MariaDB", MARIADB_SETTINGS) } else { ("MySQL", MYSQL_SETTINGS) };
        wire.query(&format!("{SETTINGS}, {own_settings}")).await?;
        wire.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY").await?;
        let server = Server {
            engine: engine.to_owned(),
            version: version.split('-').next().unwrap_or_default().to_owned(),
            mode: None,
            encrypted: connection.is_encrypted,
            default_schema: address.schema.clone(),
            time_zone: zone::of_server(wire).await?,
            digests: digest::offers(),
        };
        Ok(Self {
            connection,
            server,
            zone: SessionZone::default(),
            rows: None,
            in_snapshot: false,
            in_batch: false,
            keys_are_due: None,
        })
    }

    pub(super) fn dialect(&self) -> MySql {
        MySql { offset_seconds: self.zone.seconds }
    }

    /// Begins a transaction, and checks that the tables are as they were described.
    pub(super) async fn enter_transaction(
        &mut self,
        start: &[&str],
        tables: &[&Table],
        zone: &str,
        patience: Duration,
    ) -> Result<()> {
        self.zone = tables.first().map(|table| SessionZone::new(zone, table)).transpose()?.unwrap_or_default();
        self.in_snapshot = true;
        // The rows of this side wait unread for as long as the slowest side takes.
        let seconds = patience.as_secs().clamp(1, LONGEST_TIMEOUT_SECONDS);
        let offset = zone::offset_text(self.zone.seconds);
        let settings = format!("SET time_zone = '{offset}', net_write_timeout = {seconds}, wait_timeout = {seconds}");
        self.enter(tables.first().map_or("", |table| &table.name.schema)).await?;
        let (wire, (last, before)) = (&mut self.connection.wire, start.split_last().unwrap_or((&"", &[])));
        for sql in before.iter().chain([&&*settings, last]) {
            wire.query(sql).await?;
        }
        for table in tables {
            catalog::hold(wire, table).await?;
        }
        Ok(())
    }

    /// After a batch, whose patience is short, the connection may idle for as long as it likes.
    pub(super) async fn leave(&mut self, ending: &str) -> Result<()> {
        self.rows = None;
        self.connection.wire.query(ending).await?;
        if std::mem::take(&mut self.in_batch) {
            self.connection.wire.query(&format!("SET wait_timeout = {LONGEST_TIMEOUT_SECONDS}")).await?;
        }
        self.in_snapshot = false;
        Ok(())
    }

    pub(super) fn as_writer(&mut self) -> MySqlWriter<'_> {
        MySqlWriter { wire: &mut self.connection.wire, is_mariadb: self.server.engine == "MariaDB" }
    }

    /// So that the names in a filter or a query mean each side's own tables.
    async fn enter(&mut self, schema: &str) -> Result<()> {
        if !schema.is_empty() {
            self.connection.wire.query(&format!("USE {}", quote(schema))).await?;
        }
        Ok(())
    }
}

fn refuse_hidden_code(sql: &str) -> Result<()> {
    if ["/*!", "/*M!", "\0"].iter().any(|opening| sql.contains(opening)) {
        return Err(Code::Invalid.error("the server runs what a /*! comment holds; leave it out"));
    }
    Ok(())
}

#[async_trait]
impl Session for MySqlSession {
    fn server(&self) -> &Server {
        &self.server
    }

    async fn list_tables(&mut self) -> Result<Vec<ListedTable>> {
        catalog::list_tables(&mut self.connection.wire).await
    }

    async fn describe(&mut self, names: &[TableName]) -> Result<Vec<Option<Table>>> {
        let mut tables = Vec::new();
        for name in names {
            tables.push(catalog::describe(&mut self.connection.wire, &self.connection.server_id, name).await?);
        }
        Ok(tables)
    }

    async fn index_states(&mut self, table: &TableName) -> Result<Vec<IndexState>> {
        catalog::index_states(&mut self.connection.wire, table).await
    }

    async fn describe_query(&mut self, sql: &str) -> Result<Table> {
        refuse_hidden_code(sql)?;
        let schema = self.server.default_schema.clone().unwrap_or_default();
        self.enter(&schema).await?;
        catalog::describe_query(&mut self.connection.wire, &self.connection.server_id, bare_query(sql), &schema).await
    }

    async fn sequences(&mut self, tables: &[&Table], may_scan: bool) -> Result<Vec<Sequence>> {
        let mut sequences = Vec::new();
        for table in tables {
            sequences.extend(super::sequences::of(&mut self.connection.wire, table, may_scan).await?);
        }
        Ok(sequences)
    }

    /// How much InnoDB has logged, to which temporary tables add nothing.
    async fn write_mark(&mut self) -> Result<Option<String>> {
        let counter = if self.server.engine == "MariaDB" { "Innodb_lsn_current" } else { "Innodb_log_write_requests" };
        let sql = format!("SHOW GLOBAL STATUS WHERE Variable_name IN ('{counter}', 'Innodb_redo_log_enabled')");
        let status = self.connection.wire.query(&sql).await?;
        let values: Vec<_> = status.iter().map(|row| row.text("Value")).collect();
        let is_kept = !values.is_empty() && !values.iter().any(|value| matches!(*value, "0" | "OFF"));
        Ok(is_kept.then(|| values.join(" ")))
    }

    async fn begin(&mut self, reading: Reading<'_>) -> Result<Option<String>> {
        let start = ["START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"];
        self.enter_transaction(&start, &[reading.table], reading.time_zone, reading.patience).await?;
        if catalog::is_innodb(reading.table) { self.write_mark().await } else { Ok(None) }
    }

    /// A filter that closes more brackets than it opens could escape its own, but cannot parse inside CASE.
    /// The connection takes one statement at a time.
    async fn check_filter(&mut self, table: &Table, filter: &str) -> Result<()> {
        refuse_hidden_code(filter)?;
        for condition in [format!("({filter}\n)"), format!("CASE WHEN {filter}\nTHEN true END")] {
            let sql = format!("SELECT 1 FROM {} WHERE {condition}", self.dialect().relation(table));
            self.connection.wire.describe(&sql).await?;
        }
        Ok(())
    }

    fn can_run(&self, query: &Query<'_>) -> bool {
        self.dialect().select(query).is_ok()
    }

    async fn start(&mut self, query: &Query<'_>) -> Result<()> {
        for condition in &query.conditions {
            if let Condition::Filter(filter) = condition {
                self.zone.check_filter(filter)?;
            }
        }
        for flag in if let Output::Flagged(_, flags) = query.output { flags } else { &[] } {
            if let Flag::Holds { sql, .. } = flag {
                self.zone.check_filter(sql)?;
            }
        }
        let sql = self.dialect().select(query)?;
        let (statement, _) = self.connection.wire.prepare(&sql).await?;
        let sent = self.connection.wire.execute(statement).await?;
        let columns =
            if let Output::Rows(columns) | Output::Flagged(columns, _) = query.output { columns } else { &[] };
        self.rows = Some((statement, Converter::new(&sent, columns, self.zone.seconds)?));
        Ok(())
    }

    async fn next_batch(&mut self) -> Result<Option<RowBatch>> {
        let Some((statement, converter)) = &self.rows else { return Ok(None) };
        let mut batch = RowBatch::with_room();
        while !batch.is_full() {
            let Some(packet) = self.connection.wire.row().await? else {
                self.connection.wire.forget(*statement).await?;
                self.rows = None;
                break;
            };
            batch.push_with(|row| converter.convert(packet, row))?;
        }
        Ok((!batch.is_empty()).then_some(batch))
    }

    async fn end(&mut self) -> Result<()> {
        self.leave("COMMIT").await
    }

    fn in_snapshot(&self) -> bool {
        self.in_snapshot
    }

    fn writer(&mut self) -> Box<dyn Writer + '_> {
        Box::new(self.as_writer())
    }

    fn is_closed(&self) -> bool {
        self.connection.is_closed()
    }

    async fn close(self: Box<Self>) {
        self.connection.close().await;
    }
}
