//! Repairs. A list of values would take the connection's collation and lose the table's index, so each statement
//! names its rows in conditions.

use async_trait::async_trait;
use rowcall_common::schema::{Column, Order, Referrer, TableName};
use rowcall_common::value::{Kind, Value};
use rowcall_common::{Code, Result};

use super::catalog::{NO_SUCH_NAME, may_read_all_of};
use super::datum::Datum;
use super::dialect::{quote, table_name};
use super::types;
use super::wire::{Record, Wire};
use crate::repair::{Action, Change, Destination, Literals, Writer};
use crate::sql::join;

/// Strict, so that no value is cut to fit. It keeps the modes that reading relies on.
pub(super) const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', foreign_key_checks = 1, unique_checks = 1, \
    sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,ANSI_QUOTES', \
    sql_auto_is_null = 0, innodb_lock_wait_timeout = 5";

pub(super) struct MySqlWriter<'a> {
    pub wire: &'a mut Wire,
    pub is_mariadb: bool,
}

impl MySqlWriter<'_> {
    /// One for each source that it replicates from.
    pub(super) async fn channels(&mut self) -> Result<Vec<Record>> {
        let sql = if self.is_mariadb { "SHOW ALL SLAVES STATUS" } else { "SHOW REPLICA STATUS" };
        match self.wire.query(sql).await {
            // Before 8.0.22.
            Err(error) if error.code == Code::Query => self.wire.query("SHOW SLAVE STATUS").await,
            answer => answer,
        }
    }

    pub(super) async fn visible_channels(&mut self) -> Result<Vec<Record>> {
        self.channels().await.or_else(|error| if error.code == Code::Denied { Ok(Vec::new()) } else { Err(error) })
    }
}

#[async_trait]
impl Writer for MySqlWriter<'_> {
    async fn destinations(&mut self, tables: &[TableName]) -> Result<Vec<Destination>> {
        let runs = |row: &Record| ["Slave_SQL_Running", "Replica_SQL_Running"].iter().any(|it| row.text(it) == "Yes");
        let is_replica = self.visible_channels().await?.iter().any(runs);
        let sees_all = may_read_all_of(self.wire, NO_SUCH_NAME).await?;
        let sql = "SELECT * FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL
                   ORDER BY BINARY table_schema, BINARY table_name, constraint_name, ordinal_position";
        let parts = self.wire.query(sql).await?;
        let named =
            |row: &Record, schema, name| TableName { schema: row.text(schema).into(), name: row.text(name).into() };
        let child = |row: &Record| named(row, "table_schema", "table_name");
        let keys =
            parts.chunk_by(|a, b| child(a) == child(b) && a.text("constraint_name") == b.text("constraint_name"));
        let keys: Vec<_> =
            keys.map(|key| (named(&key[0], "referenced_table_schema", "referenced_table_name"), key)).collect();

        let sql = "SELECT constraint_schema AS table_schema, table_name, constraint_name
                   FROM information_schema.referential_constraints WHERE delete_rule IN ('RESTRICT', 'NO ACTION')";
        let restricting = self.wire.query(sql).await?;
        // One whose rule is hidden may.
        let cascades = |key: &Record| {
            !restricting
                .iter()
                .any(|it| child(it) == child(key) && it.text("constraint_name") == key.text("constraint_name"))
        };

        let mut destinations = Vec::new();
        for table in tables {
            let name = table_name(table);
            let is_view = !self.wire.one_record(&format!("SHOW CREATE TABLE {name}")).await?.text("View").is_empty();
            let columns = self.wire.query(&format!("SHOW COLUMNS FROM {name}")).await?;
            let marked = |marks: &[&str]| {
                let has_mark = |row: &&Record| marks.iter().any(|mark| row.text("Extra").to_lowercase().contains(mark));
                columns.iter().filter(has_mark).map(|row| row.text("Field").to_owned()).collect()
            };
            let pair = |part: &Record| (part.text("column_name").into(), part.text("referenced_column_name").into());
            let referrers = keys.iter().filter(|(parent, _)| parent == table);
            destinations.push(Destination {
                unwritable: is_view.then(|| "it is a view".to_owned()),
                replication: is_replica.then(|| "it is a running replica".to_owned()),
                hidden_referrers: (!sees_all)
                    .then(|| "the account lacks SELECT on *.*, so it cannot see every foreign key".to_owned()),
                generated: marked(&["virtual generated", "stored generated"]),
                stamped: marked(&["on update"]),
                referrers: referrers
                    .map(|(_, key)| Referrer {
                        table: child(&key[0]),
                        columns: key.iter().map(pair).collect(),
                        cascades: cascades(&key[0]),
                    })
                    .collect(),
            });
        }
        Ok(destinations)
    }

    fn literal(&self, value: &Value, column: &Column) -> Option<String> {
        Some(match Datum::to_store(value, column)? {
            // What a backslash means depends on the mode, and clients rewrite line ends.
            Datum::Text(text) if !text.contains(|c: char| c == '\\' || c.is_control()) => {
                format!("'{}'", text.replace('\'', "''"))
            }
            datum => datum.literal(),
        })
    }

    fn takes_for_null(&self, _: &Value) -> bool {
        false
    }

    fn rows_per_statement(&self) -> usize {
        100
    }

    fn statement(&self, change: Change, rows: &[&Literals]) -> String {
        let table = table_name(change.table);
        // Only a join needs the table's name before each column.
        let prefix = if change.referrers().next().is_some() { format!("{table}.") } else { String::new() };
        let name = |column: &str| format!("{prefix}{}", quote(column));
        let has_key = |row: &Literals| {
            let part = |(&(column, is_null), value): (&(&Column, bool), &String)| {
                let (name, is_text) = (name(&column.name), is_compared_as_bytes(column));
                match is_text && !is_null {
                    true if column.order == Order::Unknown => is_exactly(&name, column, value),
                    true => format!("{name} = {value} AND {}", is_exactly(&name, column, value)),
                    false => format!("{name} <=> {value}"),
                }
            };
            join(change.key.iter().zip(&row.key).map(part), " AND ")
        };
        let is_unchanged = |row: &&Literals| {
            let guards = change.guarded.iter().zip(&row.guarded);
            let guards = guards.map(|(column, value)| is_exactly(&name(&column.name), column, value));
            join([has_key(row)].into_iter().chain(guards), " AND ")
        };
        // MySQL refuses a subquery on the table that is written, which may be its own child.
        let (mut joins, mut childless) = (String::new(), String::new());
        for (place, Referrer { table: child, columns, .. }) in change.referrers().enumerate() {
            let pairs =
                columns.iter().map(|(own, theirs)| format!("rowcall_{place}.{} = {}", quote(own), name(theirs)));
            joins += &format!("\nLEFT JOIN {} rowcall_{place} ON {}", table_name(child), join(pairs, " AND "));
            childless += &format!(" AND rowcall_{place}.{} IS NULL", quote(&columns[0].0));
        }
        let chosen = || format!("WHERE (\n  {}\n){childless}", join(rows.iter().map(is_unchanged), "\n  OR "));
        match change.action {
            Action::Delete if joins.is_empty() => format!("DELETE FROM {table} {}", chosen()),
            Action::Delete => format!("DELETE {table} FROM {table}{joins}\n{}", chosen()),
            Action::Update => {
                let assignments = change.written.iter().enumerate().map(|(place, column)| {
                    let cases = rows.iter().map(|row| format!("\n  WHEN {} THEN {}", has_key(row), row.written[place]));
                    format!("{} = CASE{}\nEND", name(&column.name), join(cases, ""))
                });
                let is_kept = |stamped: &&String| change.written.iter().all(|column| column.name != **stamped);
                let kept = change.destination.stamped.iter().filter(is_kept).map(|it| format!("{0} = {0}", name(it)));
                format!("UPDATE {table}{joins} SET {} {}", join(assignments.chain(kept), ", "), chosen())
            }
            Action::Insert => {
                let select = |row: &&Literals| {
                    let (values, key) = (row.written.join(", "), has_key(row));
                    format!("SELECT {values} FROM DUAL WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {key})")
                };
                let columns = join(change.written.iter().map(|column| quote(&column.name)), ", ");
                format!("INSERT INTO {table} ({columns})\n{}", join(rows.iter().map(select), "\nUNION ALL "))
            }
        }
    }

    /// At this level a statement locks what its guards read.
    fn opening(&self) -> Vec<String> {
        [SETTINGS, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION READ WRITE"]
            .map(Into::into)
            .into()
    }

    async fn commit(&mut self, statement: &str) -> Result<()> {
        for sql in self.opening() {
            self.wire.query(&sql).await?;
        }
        let written = self.wire.query(statement).await;
        let ended = self.wire.query(if written.is_ok() { "COMMIT" } else { "ROLLBACK" }).await;
        written.and(ended).map(drop)
    }
}

fn is_compared_as_bytes(column: &Column) -> bool {
    matches!(column.kind, Kind::Text | Kind::PaddedText | Kind::Json | Kind::Other) && !types::is_bits(column)
}

/// Whatever the column's collation makes of case and trailing blanks.
fn is_exactly(name: &str, column: &Column, value: &str) -> String {
    if !is_compared_as_bytes(column) {
        return format!("{name} <=> {value}");
    }
    let charset = types::lossy_charset(column).unwrap_or("utf8mb4");
    let bytes = |text: &str| format!("CAST(CONVERT({text} USING {charset}) AS BINARY)");
    format!("{} <=> {}", bytes(name), bytes(value))
}
