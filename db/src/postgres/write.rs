//! Repairs: each statement joins the table to a list of values.

use async_trait::async_trait;
use rowcall_common::Result;
use rowcall_common::schema::{Column, Order, Referrer, TableName};
use rowcall_common::value::{Kind, Value};
use tokio_postgres::{Client, SimpleQueryRow};

use super::dialect::string;
use super::flavor::{Flavor, Product};
use super::session::{all_rows, flag, one_row, text};
use crate::repair::{Action, Change, Destination, Literals, Writer};
use crate::sql::{Dialect, join};

/// At this level a cascade fails, where it would otherwise reach a child that was added after the guard looked.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ WRITE";

pub(super) struct PostgresWriter<'a> {
    pub flavor: &'a Flavor,
    pub client: &'a Client,
}

impl PostgresWriter<'_> {
    pub(super) async fn destination(&self, table: &TableName) -> Result<Destination> {
        let (flavor, pg) = (self.flavor, self.flavor.prefix);
        let (oid, family) = family(flavor, table);
        let subscription = match flavor.version {
            100_000.. => format!(
                "(SELECT min(subname::text) FROM {pg}subscription_rel JOIN {pg}subscription s ON s.oid = srsubid
                  WHERE subenabled AND srrelid IN {family})"
            ),
            _ => "NULL".to_owned(),
        };
        let sql = format!(
            "SELECT relkind IN ('r', 'p'), {pg}is_in_recovery(), {subscription} FROM {pg}class WHERE oid = {oid}"
        );
        let facts = one_row(self.client, &sql).await?;
        let is_generated = match (flavor.product, flavor.version) {
            (Product::OpenGauss, _) => {
                "attnum IN (SELECT adnum FROM pg_attrdef WHERE adrelid = attrelid AND adgencol = 's')"
            }
            (_, 120_000..) => "attgenerated IN ('s', 'v')",
            _ => "false",
        };
        let sql = format!("SELECT attname FROM {pg}attribute WHERE attrelid = {oid} AND {is_generated}");
        let generated = all_rows(self.client, &sql).await?.iter().map(|row| text(row, 0).to_owned()).collect();

        // A key of a partitioned table has a copy for each partition.
        let is_original = if flavor.version >= 110_000 { "AND conparentid = 0" } else { "" };
        let sql = format!(
            "SELECT k.id, n.nspname, c.relname, own.attname, theirs.attname, 'enable_rowsecurity=true' = ANY (c.reloptions),
                    k.confdeltype NOT IN ('a', 'r')
             FROM (SELECT oid AS id, conrelid, confrelid, conkey, confkey, confdeltype, generate_subscripts(conkey, 1) AS place
                   FROM {pg}constraint WHERE contype = 'f' AND confrelid IN {family} {is_original}) k
             JOIN {pg}class c ON c.oid = k.conrelid JOIN {pg}namespace n ON n.oid = c.relnamespace
             JOIN {pg}attribute own ON own.attrelid = k.conrelid AND own.attnum = k.conkey[place]
             JOIN {pg}attribute theirs ON theirs.attrelid = k.confrelid AND theirs.attnum = k.confkey[place]
             ORDER BY k.id, place"
        );
        let parts = all_rows(self.client, &sql).await?;
        let referrer = |parts: &[SimpleQueryRow]| Referrer {
            table: TableName { schema: text(&parts[0], 1).to_owned(), name: text(&parts[0], 2).to_owned() },
            columns: parts.iter().map(|part| (text(part, 3).to_owned(), text(part, 4).to_owned())).collect(),
            cascades: flag(&parts[0], 6),
        };
        // Elsewhere, a policy that would hide a child fails the statement.
        let hidden = parts.iter().find(|part| flavor.hides_rows_silently() && flag(part, 5));
        Ok(Destination {
            unwritable: (!flag(&facts, 0)).then(|| "it is a view or a foreign table".to_owned()),
            replication: match facts.get(2) {
                _ if flag(&facts, 1) => Some("it is a standby".to_owned()),
                name => name.map(|name| format!("the subscription {name} writes to {table}")),
            },
            hidden_referrers: hidden.map(|part| format!("row security may hide rows of {}", text(part, 2))),
            generated,
            stamped: Vec::new(),
            referrers: parts.chunk_by(|a, b| text(a, 0) == text(b, 0)).map(referrer).collect(),
        })
    }

    /// Whatever the column's collation, and whether or not its type has an `=`.
    fn is_exactly(&self, column: &Column, value: &str) -> String {
        let name = self.flavor.quote(&column.name);
        // The literal's elements have lost their padding.
        let is_padded = matches!(&column.kind, Kind::Array(element) if **element == Kind::PaddedText);
        let text = if is_padded { "text[]::text" } else { "text" };
        if is_compared_as_text(column) {
            format!("t.{name}::{text} COLLATE \"C\" IS NOT DISTINCT FROM {value}::{text}")
        } else {
            format!("t.{name} IS NOT DISTINCT FROM {value}")
        }
    }
}

/// SQL for the table's OID, and for those of all that share rows with it: its partitions, and what it is a partition of.
pub(super) fn family(flavor: &Flavor, table: &TableName) -> (String, String) {
    let (oid, pg) = (format!("{}::regclass::oid", string(flavor.table(table))), flavor.prefix);
    let family = format!(
        "(WITH RECURSIVE
            down(oid) AS (SELECT {oid} UNION SELECT inhrelid FROM {pg}inherits JOIN down ON inhparent = down.oid),
            up(oid) AS (SELECT {oid} UNION SELECT inhparent FROM {pg}inherits JOIN up ON inhrelid = up.oid)
          SELECT oid FROM down UNION SELECT oid FROM up)"
    );
    (oid, family)
}

fn is_compared_as_text(column: &Column) -> bool {
    matches!(column.kind, Kind::Text | Kind::PaddedText | Kind::Interval | Kind::Json | Kind::Array(_) | Kind::Other)
}

#[async_trait]
impl Writer for PostgresWriter<'_> {
    async fn destinations(&mut self, tables: &[TableName]) -> Result<Vec<Destination>> {
        let mut destinations = Vec::new();
        for table in tables {
            destinations.push(self.destination(table).await?);
        }
        Ok(destinations)
    }

    /// The cast is to the type without its length, since a cast would cut what an assignment refuses.
    fn literal(&self, value: &Value, column: &Column) -> Option<String> {
        if value.is_null() {
            return Some(format!("NULL::{}", column.base_type));
        }
        let literal = self.flavor.literal(value, column)?;
        let Some(end) = literal.rfind('\'').filter(|_| literal.contains(char::is_control)) else {
            return Some(literal);
        };
        let escape = |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
        Some(literal[..end].chars().map(escape).collect::<String>() + &literal[end..])
    }

    fn takes_for_null(&self, value: &Value) -> bool {
        self.flavor.empty_is_null && matches!(value, Value::Text(text) if text.is_empty())
    }

    fn rows_per_statement(&self) -> usize {
        1000
    }

    fn statement(&self, change: Change, rows: &[&Literals]) -> String {
        let quote = |name: &str| self.flavor.quote(name);
        let numbered = |prefix: &'static str, count: usize| (1..=count).map(move |place| format!("{prefix}{place}"));
        let names = numbered("key", change.key.len())
            .chain(numbered("old", change.guarded.len()))
            .chain(numbered("new", change.written.len()));
        let rows = rows.iter().map(|row| format!("  ({})", join(row.all().cloned(), ", ")));
        let values = format!("(VALUES\n{}\n) v ({})", join(rows, ",\n"), join(names, ", "));

        let mut conditions = Vec::new();
        for (&(column, is_null), value) in change.key.iter().zip(numbered("v.key", change.key.len())) {
            let name = quote(&column.name);
            if is_null {
                conditions.push(format!("t.{name} IS NULL"));
                continue;
            }
            let is_text = is_compared_as_text(column);
            if !is_text || column.order != Order::Unknown {
                conditions.push(format!("t.{name} = {value}"));
            }
            conditions.extend(is_text.then(|| self.is_exactly(column, &value)));
        }
        let guards = change.guarded.iter().zip(numbered("v.old", change.guarded.len()));
        conditions.extend(guards.map(|(column, value)| self.is_exactly(column, &value)));
        conditions.extend(change.referrers().map(|referrer| {
            let pairs = referrer.columns.iter().map(|(own, theirs)| format!("c.{} = t.{}", quote(own), quote(theirs)));
            format!(
                "NOT EXISTS (SELECT 1 FROM {} c WHERE {})",
                self.flavor.table(&referrer.table),
                join(pairs, " AND ")
            )
        }));

        let (table, conditions) = (self.flavor.table(change.table), conditions.join("\n  AND "));
        let columns = change.written.iter().map(|column| quote(&column.name));
        let new = numbered("v.new", change.written.len());
        match change.action {
            Action::Delete => format!("DELETE FROM {table} t USING {values}\nWHERE {conditions}"),
            Action::Update => {
                let assignments = join(columns.zip(new).map(|(column, value)| format!("{column} = {value}")), ", ");
                format!("UPDATE {table} t SET {assignments} FROM {values}\nWHERE {conditions}")
            }
            Action::Insert => format!(
                "INSERT INTO {table} ({}){}\nSELECT {} FROM {values}\n\
                 WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {conditions})",
                join(columns, ", "),
                if self.flavor.version >= 100_000 { " OVERRIDING SYSTEM VALUE" } else { "" },
                join(new, ", "),
            ),
        }
    }

    fn opening(&self) -> Vec<String> {
        // The settings for reading avoid sorts, which a join may need.
        let settings =
            format!("SET LOCAL client_encoding = 'UTF8';{}SET LOCAL enable_sort = on", self.flavor.settings(None));
        vec![BEGIN.to_owned(), settings]
    }

    async fn commit(&mut self, statement: &str) -> Result<()> {
        let written = all_rows(self.client, &format!("{}; {statement}", self.opening().join("; "))).await;
        all_rows(self.client, if written.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
        written.map(drop)
    }
}
