//! Moves: rows go in by `COPY` as text, which every type accepts, and the server's own counters vouch for a delete.

use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::SinkExt;
use rowcall_common::schema::{Column, Table, TableName};
use rowcall_common::value::Value;
use rowcall_common::{Code, Result};
use tokio_postgres::SimpleQueryMessage;

use super::dialect::string;
use super::error::classify;
use super::flavor::Product;
use super::session::{BEGIN, PostgresSession, flag, number, one_row, text};
use super::write::{PostgresWriter, family};
use crate::Query;
use crate::moving::{Answer, Batch, Mover, Traits, check_deleted};
use crate::sql::{self, Dialect, join};

/// A message is at most a gigabyte, and bytes are sent in hexadecimal.
const LARGEST_ROW: u64 = 400 << 20;
/// The bit of `pg_trigger.tgtype` for a delete.
const ON_DELETE: u8 = 8;

impl PostgresSession {
    /// Of this transaction so far, and perhaps of earlier ones: rows deleted, and rows inserted or updated.
    async fn changes(&mut self) -> Result<[u64; 2]> {
        let pg = self.flavor.prefix;
        let rows = self
            .run(&format!("SELECT sum(n_tup_del), sum(n_tup_ins + n_tup_upd) FROM {pg}stat_xact_user_tables"))
            .await?;
        Ok([0, 1].map(|place| rows.first().map_or(0, |row| number(row, place) as u64)))
    }
}

#[async_trait]
impl Mover for PostgresSession {
    async fn traits(&mut self, table: &Table) -> Result<Traits> {
        let (flavor, client, pg) = (&self.flavor, self.connection.client(), self.flavor.prefix);
        let destination = PostgresWriter { flavor, client }.destination(&table.name).await?;
        let (oid, family) = family(flavor, &table.name);
        let subscription = match flavor.version {
            100_000.. => format!("EXISTS (SELECT 1 FROM {pg}subscription_rel WHERE srrelid IN {family})"),
            _ => "false".to_owned(),
        };
        let sql = format!(
            "SELECT (SELECT min(tgname::text) FROM {pg}trigger WHERE tgrelid IN {family} AND NOT tgisinternal
                     AND tgenabled <> 'D' AND tgtype::int4 & {ON_DELETE} <> 0),
                    (SELECT min(rulename::text) FROM {pg}rewrite WHERE ev_class IN {family} AND ev_type = '4' AND ev_enabled <> 'D'),
                    current_setting('track_counts') = 'on', has_table_privilege({oid}, 'DELETE') AND has_table_privilege({oid}, 'UPDATE'),
                    {subscription},
                    (SELECT string_agg({} || '/' || oid, ',') FROM {pg}class WHERE oid IN {family}),
                    (SELECT array_to_string(reloptions, ',') FROM {pg}class WHERE oid = {oid}), current_database(),
                    EXISTS (SELECT 1 FROM {pg}proc WHERE proname = 'pg_control_system' AND has_function_privilege(oid, 'EXECUTE'))",
            self.catalog().database_identity(),
        );
        let facts = one_row(client, &sql).await?;
        let mut home = None;
        if flag(&facts, 8) {
            let system = one_row(client, "SELECT system_identifier FROM pg_control_system()").await?;
            home = Some(format!("{}/{}", text(&system, 0), text(&facts, 7)));
        }
        let (options, unless) = (text(&facts, 6), |place, why: &str| (!flag(&facts, place)).then(|| why.to_owned()));
        let unsafe_delete = [
            facts.get(0).map(|name| format!("the trigger {name} runs on a delete")),
            facts.get(1).map(|name| format!("the rule {name} rewrites a delete")),
            unless(2, "track_counts is off, so what a delete changes cannot be seen"),
            unless(3, "the account lacks DELETE, or UPDATE, which locking a row needs"),
            options.contains("orientation=column").then(|| "a column table's rows cannot be locked".to_owned()),
            self.new_hazard(table, &[]).await?,
        ];
        Ok(Traits {
            destination,
            unsafe_delete: unsafe_delete.into_iter().flatten().next(),
            not_transactional: None,
            not_durable: self.why_not_durable(table).await?,
            replicated: flag(&facts, 4).then(|| "a subscription writes to it".to_owned()),
            family: text(&facts, 5).split(',').map(str::to_owned).collect(),
            home,
            can_skip_locked: !options.contains("storage_type=ustore")
                && (self.flavor.version >= 90_500 || self.flavor.product == Product::OpenGauss),
            largest_row: LARGEST_ROW,
        })
    }

    async fn why_not_durable(&mut self, table: &Table) -> Result<Option<String>> {
        let (pg, (_, family)) = (self.flavor.prefix, family(&self.flavor, &table.name));
        let sql = format!(
            "SELECT min(relname::text), current_setting('fsync') = 'on' FROM {pg}class
             WHERE oid = ANY (ARRAY{family}) AND (relpersistence <> 'p' OR relkind = 'f')"
        );
        let facts = one_row(self.connection.client(), &sql).await?;
        let unlogged = facts.get(0).map(|name| format!("{name} is unlogged, temporary or foreign"));
        Ok(unlogged.or((!flag(&facts, 1)).then(|| "its server runs with fsync off".to_owned())))
    }

    /// A delete reaches the rows of a table that inherits, which has keys and columns of its own.
    async fn new_hazard(&mut self, table: &Table, _: &[&TableName]) -> Result<Option<String>> {
        let (pg, (oid, _)) = (self.flavor.prefix, family(&self.flavor, &table.name));
        let sql = format!(
            "SELECT inhrelid::regclass::text FROM {pg}inherits JOIN {pg}class c ON c.oid = inhparent
             WHERE inhparent = {oid} AND relkind = 'r' LIMIT 1"
        );
        Ok(self.run(&sql).await?.first().map(|row| format!("{} inherits from it", text(row, 0))))
    }

    async fn begin_batch(&mut self, batch: Batch<'_>) -> Result<()> {
        let Batch { tables, time_zone, patience, writes } = batch;
        let begin = if writes { "BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE" } else { BEGIN };
        // A client that freezes within a statement is not idle. A stricter synchronous_commit is kept.
        let milliseconds = patience.as_millis().min(i32::MAX as u128);
        let mut settings = format!(
            "SET LOCAL statement_timeout = {milliseconds}; SET LOCAL enable_seqscan = off;
             SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';"
        );
        if self.flavor.version >= 120_000 {
            settings += &format!("SET LOCAL tcp_user_timeout = {milliseconds};");
        }
        self.enter(begin, &settings, tables, time_zone, patience).await.map(drop)
    }

    async fn roll_back(&mut self) -> Result<()> {
        self.leave("ROLLBACK").await
    }

    async fn insert(&mut self, table: &Table, columns: &[&Column], rows: &[Vec<Value<'_>>]) -> Result<()> {
        let (mut data, is_raw) = (Vec::new(), Vec::from_iter(columns.iter().map(|column| self.flavor.is_raw(column))));
        for row in rows {
            for (value, is_raw) in row.iter().zip(&is_raw) {
                match value.raw_text() {
                    Some(text) => escape(text.strip_prefix(b"\\x").filter(|_| *is_raw).unwrap_or(&text), &mut data),
                    None => data.extend_from_slice(b"\\N"),
                }
                data.push(b'\t');
            }
            data.pop();
            data.push(b'\n');
        }
        let names = join(columns.iter().map(|column| self.flavor.quote(&column.name)), ", ");
        let sql = format!("COPY {} ({names}) FROM STDIN", self.flavor.table(&table.name));
        self.busy = true;
        let mut copy = pin!(self.connection.client().copy_in(sql.as_str()).await.map_err(classify)?);
        copy.send(Bytes::from(data)).await.map_err(classify)?;
        copy.finish().await.map_err(classify)?;
        self.busy = false;
        Ok(())
    }

    async fn delete(&mut self, queries: &[Query<'_>], expected: u64) -> Result<()> {
        let (before, mut deleted) = (self.changes().await?, 0);
        for query in queries {
            deleted += self.execute(&format!("DELETE {}", sql::rows(&self.flavor, query)?.from_where)).await?.affected;
        }
        // A deferred trigger would otherwise run after the count.
        self.run("SET CONSTRAINTS ALL IMMEDIATE").await?;
        check_deleted(deleted, expected, self.changes().await? == [before[0] + deleted, before[1]])
    }

    async fn lag(&mut self, of_others: bool) -> Result<Option<Duration>> {
        let sql = match of_others {
            _ if self.flavor.version < 100_000 && of_others => {
                return Err(Code::Invalid.error("the source cannot tell its replicas' lag; name them with --replica"));
            }
            true => "SELECT bool_and(state IS NOT NULL) IS NOT FALSE, coalesce(extract(epoch FROM max(replay_lag)), 0) FROM pg_stat_replication",
            false if self.flavor.version >= 100_000 => {
                "SELECT pg_is_in_recovery(), CASE WHEN pg_last_wal_receive_lsn() <= pg_last_wal_replay_lsn() THEN 0
                 ELSE extract(epoch FROM now() - pg_last_xact_replay_timestamp()) END"
            }
            false => {
                "SELECT pg_is_in_recovery(), CASE WHEN pg_last_xlog_receive_location() = pg_last_xlog_replay_location() THEN 0
                 ELSE extract(epoch FROM now() - pg_last_xact_replay_timestamp()) END"
            }
        };
        let row = one_row(self.connection.client(), sql).await?;
        match (flag(&row, 0), of_others) {
            (true, _) => Ok(row.get(1).map(|_| Duration::try_from_secs_f64(number(&row, 1)).unwrap_or_default())),
            (false, true) => Err(Code::Denied.error("the account cannot see the replicas' lag; grant it pg_monitor")),
            (false, false) => Err(Code::Invalid.error("it is not a standby, so it has no lag to wait for")),
        }
    }

    async fn define(&mut self, sql: &str) -> Result<()> {
        self.run(&format!("BEGIN READ WRITE; {sql}; COMMIT")).await.map(drop)
    }

    async fn execute(&mut self, sql: &str) -> Result<Answer> {
        let mut answer = Answer::default();
        self.busy = true;
        for message in self.connection.client().simple_query(sql).await.map_err(classify)? {
            match message {
                SimpleQueryMessage::Row(row) => {
                    answer.rows.push((0..row.len()).map(|place| text(&row, place).to_owned()).collect())
                }
                SimpleQueryMessage::CommandComplete(rows) => answer.affected = rows,
                _ => {}
            }
        }
        self.busy = false;
        Ok(answer)
    }

    fn quoted(&self, name: &str) -> String {
        self.flavor.quote(name)
    }

    fn text_literal(&self, text: &str) -> String {
        string(text)
    }
}

fn escape(text: &[u8], data: &mut Vec<u8>) {
    let is_special = |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r');
    if !text.iter().any(is_special) {
        return data.extend_from_slice(text);
    }
    for byte in text {
        if is_special(byte) { data.extend(byte.escape_ascii()) } else { data.push(*byte) }
    }
}
