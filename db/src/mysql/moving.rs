//! Moves: rows go in by `INSERT`, under a strict mode.

use std::time::Duration;

use async_trait::async_trait;
use rowcall_common::schema::{Column, Table};
use rowcall_common::value::Value;
use rowcall_common::{Code, Result};

use super::catalog::is_innodb;
use super::dialect::{quote, string, table_name};
use super::session::MySqlSession;
use super::wire::Record;
use super::write::SETTINGS;
use crate::moving::{Answer, Batch, Mover, Traits, check_deleted};
use crate::repair::Writer;
use crate::sql;
use crate::{Query, Session};

impl MySqlSession {
    /// Of this session so far: rows deleted and rows updated, by triggers too.
    async fn changes(&mut self) -> Result<[u64; 2]> {
        let sql = "SHOW SESSION STATUS WHERE Variable_name IN ('Handler_delete', 'Handler_update')";
        let status = self.connection.wire.query(sql).await?;
        let counter =
            |name| status.iter().find(|row| row.text("Variable_name") == name).map_or(0, |row| row.number("Value"));
        Ok(["Handler_delete", "Handler_update"].map(counter))
    }

    /// Why the account or the server would refuse a delete. It deletes nothing.
    async fn delete_refusal(&mut self, table: &Table) -> Result<Option<String>> {
        let wire = &mut self.connection.wire;
        let mut tried = wire.query("START TRANSACTION READ WRITE").await;
        if tried.is_ok() {
            tried = wire.query(&format!("EXPLAIN DELETE FROM {} WHERE FALSE", table_name(&table.name))).await;
        }
        wire.query("ROLLBACK").await?;
        Ok(tried.err().map(|error| error.message))
    }
}

#[async_trait]
impl Mover for MySqlSession {
    async fn traits(&mut self, table: &Table) -> Result<Traits> {
        let destination = self.as_writer().destinations(std::slice::from_ref(&table.name)).await?.remove(0);
        let is_replica = !self.as_writer().visible_channels().await?.is_empty();
        let is_mariadb = self.server().engine == "MariaDB";
        let [schema, name] = [&table.name.schema, &table.name.name].map(|part| string(part.as_bytes()));
        let sql = format!(
            "SELECT (SELECT min(trigger_name) FROM information_schema.triggers
                     WHERE event_object_schema = {schema} AND event_object_table = {name} AND event_manipulation = 'DELETE') AS on_delete,
                    (SELECT max(table_type) FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}) AS sort,
                    @@innodb_flush_log_at_trx_commit AS flush, @@max_allowed_packet AS packet, {} AS home",
            if is_mariadb { "CONCAT_WS('/', @@hostname, @@port, @@datadir)" } else { "@@server_uuid" },
        );
        let facts = self.connection.wire.one_record(&sql).await?;
        let unlogged = self.connection.wire.query("SHOW GLOBAL STATUS LIKE 'Innodb_redo_log_enabled'").await?;
        let unsafe_delete = match (facts.text("on_delete"), facts.text("sort")) {
            (_, "SYSTEM VERSIONED") => Some("it is system-versioned, so a delete removes nothing".to_owned()),
            ("", _) => self.delete_refusal(table).await?,
            (name, _) => Some(format!("the trigger {name} runs on a delete")),
        };
        let version: Vec<u32> = self.server().version.split('.').map_while(|part| part.parse().ok()).collect();
        Ok(Traits {
            destination,
            unsafe_delete,
            not_transactional: (!is_innodb(table)).then(|| "it is not an InnoDB table".to_owned()),
            not_durable: match facts.text("flush") {
                _ if unlogged.iter().any(|row| row.text("Value") == "OFF") => {
                    Some("its server's redo log is off".to_owned())
                }
                "1" | "3" => None,
                setting => Some(format!("its server runs with innodb_flush_log_at_trx_commit = {setting}")),
            },
            replicated: is_replica.then(|| "its server is a replica".to_owned()),
            family: Vec::from_iter(table.identity.clone()),
            home: Some(facts.text("home").to_owned()),
            can_skip_locked: version >= if is_mariadb { vec![10, 6] } else { vec![8] },
            // A key is sent in hexadecimal, and the server may hold text in a wider character set.
            largest_row: facts.number::<u64>("packet") * 2 / 5,
        })
    }

    async fn begin_batch(&mut self, batch: Batch<'_>) -> Result<()> {
        let start: &[&str] = match batch.writes {
            // At this level no gap is locked, so the application can go on inserting.
            true => &[SETTINGS, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "START TRANSACTION READ WRITE"],
            false => &["START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"],
        };
        self.in_batch = true;
        self.enter_transaction(start, batch.tables, batch.time_zone, batch.patience).await
    }

    async fn roll_back(&mut self) -> Result<()> {
        self.leave("ROLLBACK").await
    }

    async fn insert(&mut self, table: &Table, columns: &[&Column], rows: &[Vec<Value<'_>>]) -> Result<()> {
        super::insert::insert(&mut self.connection.wire, table, columns, rows).await
    }

    /// No counter shows a cascade, so none may run: the caller has found that no row refers to these.
    async fn delete(&mut self, queries: &[Query<'_>], expected: u64) -> Result<()> {
        let (before, mut deleted) = (self.changes().await?, 0);
        self.execute("SET foreign_key_checks = 0").await?;
        for query in queries {
            deleted +=
                self.execute(&format!("DELETE {}", sql::rows(&self.dialect(), query)?.from_where)).await?.affected;
        }
        self.execute("SET foreign_key_checks = 1").await?;
        check_deleted(deleted, expected, self.changes().await? == [before[0] + deleted, before[1]])
    }

    async fn lag(&mut self, of_others: bool) -> Result<Option<Duration>> {
        if of_others {
            return Err(Code::Invalid.error("the source cannot tell its replicas' lag; name them with --replica"));
        }
        let channels = self.as_writer().channels().await?;
        if channels.is_empty() {
            return Err(Code::Invalid.error("it is not a replica, so it has no lag to wait for"));
        }
        let behind = |row: &Record| {
            ["Seconds_Behind_Master", "Seconds_Behind_Source"].iter().find_map(|it| row.text(it).parse().ok())
        };
        Ok(channels
            .iter()
            .map(behind)
            .try_fold(0, |most, seconds| Some(u64::max(most, seconds?)))
            .map(Duration::from_secs))
    }

    async fn define(&mut self, sql: &str) -> Result<()> {
        self.execute("SET SESSION TRANSACTION READ WRITE").await?;
        self.execute(sql).await?;
        self.execute("SET SESSION TRANSACTION READ ONLY").await.map(drop)
    }

    async fn execute(&mut self, sql: &str) -> Result<Answer> {
        let rows = self.connection.wire.query(sql).await?.into_iter().map(Record::texts).collect();
        Ok(Answer { rows, affected: self.connection.wire.affected })
    }

    fn quoted(&self, name: &str) -> String {
        quote(name)
    }

    fn text_literal(&self, text: &str) -> String {
        string(text.as_bytes())
    }
}
