//! Moves: rows go in by `INSERT`, under a strict mode.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use rowcall_common::schema::{Column, Table, TableName};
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

const NOT_INNODB: &str = "it is not an InnoDB table";
/// MariaDB opens every table to find the keys to one, so that search gets one part in this many of a session's time.
const KEY_SEARCH_SHARE: u32 = 20;

impl MySqlSession {
    async fn status(&mut self, table: &Table, field: &str) -> Result<String> {
        let [schema, name] = [&table.name.schema, &table.name.name].map(|part| string(part.as_bytes()));
        let sql = format!(
            "SELECT table_name, {field} FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}"
        );
        let rows = self.connection.wire.query(&sql).await?;
        Ok(rows.iter().find(|row| row.text("table_name") == table.name.name).map_or("", |row| row.text(field)).into())
    }

    async fn other_engine(&mut self, table: &Table) -> Result<Option<String>> {
        Ok((self.status(table, "engine").await? != "InnoDB").then(|| NOT_INNODB.to_owned()))
    }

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
                    @@max_allowed_packet AS packet, {} AS home",
            if is_mariadb { "CONCAT_WS('/', @@hostname, @@port, @@datadir)" } else { "@@server_uuid" },
        );
        let facts = self.connection.wire.one_record(&sql).await?;
        let unsafe_delete = match (facts.text("on_delete"), facts.text("sort")) {
            (_, "SYSTEM VERSIONED") => Some("it is system-versioned, so a delete removes nothing".to_owned()),
            ("", _) => self.delete_refusal(table).await?,
            (name, _) => Some(format!("the trigger {name} runs on a delete")),
        };
        let version: Vec<u32> = self.server().version.split('.').map_while(|part| part.parse().ok()).collect();
        Ok(Traits {
            destination,
            unsafe_delete,
            not_transactional: (!is_innodb(table)).then(|| NOT_INNODB.to_owned()),
            not_durable: self.why_not_durable(table).await?,
            replicated: is_replica.then(|| "its server is a replica".to_owned()),
            family: Vec::from_iter(table.identity.clone()),
            home: Some(facts.text("home").to_owned()),
            can_skip_locked: version >= if is_mariadb { vec![10, 6] } else { vec![8] },
            // A key is sent in hexadecimal, and the server may hold text in a wider character set.
            largest_row: facts.number::<u64>("packet") * 2 / 5,
        })
    }

    async fn why_not_durable(&mut self, table: &Table) -> Result<Option<String>> {
        let is_mariadb = self.server().engine == "MariaDB";
        let wire = &mut self.connection.wire;
        if !is_mariadb {
            let status = wire.query("SHOW GLOBAL STATUS LIKE 'Innodb_redo_log_enabled'").await?;
            if status.iter().any(|row| row.text("Value") == "OFF") {
                return Ok(Some("its server's redo log is off".to_owned()));
            }
        }
        match wire.one_record("SELECT @@innodb_flush_log_at_trx_commit AS flush").await?.text("flush") {
            "1" | "3" => self.other_engine(table).await,
            setting => Ok(Some(format!("its server runs with innodb_flush_log_at_trx_commit = {setting}"))),
        }
    }

    /// A delete runs with foreign keys off, so one that the plan does not know would be left dangling.
    async fn new_hazard(&mut self, table: &Table, referrers: &[&TableName]) -> Result<Option<String>> {
        let (other_engine, started) = (self.other_engine(table).await?, Instant::now());
        if other_engine.is_some() || self.keys_are_due.is_some_and(|due| started < due) {
            return Ok(other_engine);
        }
        let [schema, name] = [&table.name.schema, &table.name.name].map(|part| string(part.as_bytes()));
        let sql = format!(
            "SELECT table_schema, table_name, referenced_table_schema, referenced_table_name
             FROM information_schema.key_column_usage
             WHERE table_schema NOT IN ('mysql', 'information_schema', 'performance_schema', 'sys')
               AND referenced_table_schema = {schema} AND referenced_table_name = {name} AND ordinal_position = 1"
        );
        let keys = self.connection.wire.query(&sql).await?;
        self.keys_are_due = Some(started + started.elapsed() * KEY_SEARCH_SHARE);
        let named = |row: &Record, prefix: &str| TableName {
            schema: row.text(&format!("{prefix}table_schema")).to_owned(),
            name: row.text(&format!("{prefix}table_name")).to_owned(),
        };
        let mut known = referrers.to_vec();
        for child in keys.iter().filter(|key| named(key, "referenced_") == table.name).map(|key| named(key, "")) {
            match known.iter().position(|it| **it == child) {
                Some(place) => drop(known.swap_remove(place)),
                None => return Ok(Some(format!("{child} has a new foreign key to it"))),
            }
        }
        Ok(None)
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
        // MariaDB counts a row once for its table, and again for its partition.
        let mut counted = deleted;
        if let Some(query) = queries.first().filter(|_| self.server().engine == "MariaDB")
            && self.status(query.table, "create_options").await?.contains("partitioned")
        {
            counted *= 2;
        }
        check_deleted(deleted, expected, self.changes().await? == [before[0] + counted, before[1]])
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
