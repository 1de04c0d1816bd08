//! Turns a [`Query`] into SQL. An engine supplies only the words in which it differs.

use rowcall_common::schema::{Column, Table, TableName};
use rowcall_common::value::Value;
use rowcall_common::{Code, Result};

use crate::query::{Buckets, Comparison, Condition, Digest, Flag, Lock, Output, Query};

pub(crate) trait Dialect {
    fn quote(&self, name: &str) -> String;

    /// What to select to get the column's cell.
    fn cell(&self, column: &Column) -> String;

    /// An exact literal to compare with `column`, or `None` if the engine has no such value.
    fn literal(&self, value: &Value, column: &Column) -> Option<String>;

    /// `(a, b) >= (x, y)`, spelt so that the engine uses an index for it.
    fn compare(&self, names: &[String], comparison: Comparison, literals: &[String]) -> String;

    /// `(a, b) IN (…)`, likewise.
    fn key_in(&self, names: &[String], keys: &[Vec<String>]) -> String;

    /// The whole query for [`Output::Digests`] over `rows`.
    fn digests(&self, digest: Digest, columns: &[Column], buckets: Option<Buckets>, rows: &Rows) -> String;

    /// The whole query for [`Output::Summaries`], if the engine has a quick one.
    fn summaries(&self, _: &Output, _: &Rows) -> Option<String> {
        None
    }

    /// The number of a row's bucket, as a 64-bit integer.
    fn bucket(&self, digest: Digest, buckets: Buckets) -> String;

    /// Whether `bucket`, which is below 2 to the `bits`, is among `numbers`.
    fn bucket_in(&self, bucket: &str, bits: u32, numbers: &[i64]) -> String;

    fn table(&self, table: &TableName) -> String {
        format!("{}.{}", self.quote(&table.schema), self.quote(&table.name))
    }

    /// What qualifies the table's columns.
    fn alias(&self, table: &Table) -> String {
        if table.query.is_some() { self.quote(&table.name.name) } else { self.table(&table.name) }
    }

    /// What follows FROM.
    fn relation(&self, table: &Table) -> String {
        match &table.query {
            // The line break ends any comment in the query.
            Some(query) => format!("({query}\n) AS {}", self.alias(table)),
            None => self.alias(table),
        }
    }
}

/// The rows that a query reads.
pub(crate) struct Rows {
    /// Ends in a condition, to which more can be added with AND.
    pub from_where: String,
    pub has_filter: bool,
}

impl Comparison {
    pub(crate) fn operator(self) -> &'static str {
        match self {
            Self::Below => "<",
            Self::AtLeast => ">=",
            Self::Above => ">",
        }
    }
}

pub(crate) fn rows(dialect: &dyn Dialect, query: &Query) -> Result<Rows> {
    let table = dialect.relation(query.table);
    let conditions: Result<Vec<_>> = query.conditions.iter().map(|each| condition(dialect, &table, each)).collect();
    let conditions = Some(conditions?.join(" AND ")).filter(|all| !all.is_empty());
    Ok(Rows {
        from_where: format!("FROM {table} WHERE {}", conditions.as_deref().unwrap_or("1 = 1")),
        has_filter: query.conditions.iter().any(|each| matches!(each, Condition::Filter(_))),
    })
}

pub(crate) fn select(dialect: &dyn Dialect, query: &Query) -> Result<String> {
    let rows = rows(dialect, query)?;
    let cells = match &query.output {
        Output::Count => "count(*)".to_owned(),
        // Not every engine can select nothing.
        Output::Rows([]) | Output::Flagged([], []) => "NULL".to_owned(),
        Output::Rows(columns) => join(columns.iter().map(|column| dialect.cell(column)), ", "),
        Output::Flagged(columns, flags) => join(
            columns.iter().map(|column| dialect.cell(column)).chain(flags.iter().map(|it| flag(dialect, it))),
            ", ",
        ),
        Output::Summaries { .. } => {
            return dialect
                .summaries(&query.output, &rows)
                .ok_or_else(|| Code::Unsupported.error("it has no summaries"));
        }
        Output::Digests { digest, columns, buckets, .. } => {
            return Ok(dialect.digests(*digest, columns, *buckets, &rows));
        }
    };
    let mut sql = format!("SELECT {cells} {}", rows.from_where);
    if !query.order_by.is_empty() {
        // Qualified, or a name would mean the selected cell, which may be the column cast to text.
        let direction = if query.descending { " DESC" } else { "" };
        let alias = dialect.alias(query.table);
        let columns = query.order_by.iter().map(|column| format!("{alias}.{}{direction}", dialect.quote(&column.name)));
        sql += &format!(" ORDER BY {}", join(columns, ", "));
    }
    if let Some(offset) = query.only_row {
        sql += &format!(" LIMIT 1 OFFSET {}", offset.min(i64::MAX as u64 - 1));
    }
    sql += match query.lock {
        None => "",
        Some(Lock::OrWait) => " FOR UPDATE",
        Some(Lock::OrSkip) => " FOR UPDATE SKIP LOCKED",
    };
    Ok(sql)
}

/// Negated, which makes a boolean of whatever MySQL takes for one.
fn flag(dialect: &dyn Dialect, flag: &Flag) -> String {
    match flag {
        Flag::Holds { sql, within: None } => format!("NOT ({sql}\n)"),
        Flag::Holds { sql, within: Some(filter) } => format!("CASE WHEN ({filter}\n) THEN NOT ({sql}\n) END"),
        Flag::IsNull(column) => format!("{} IS NOT NULL", dialect.quote(&column.name)),
    }
}

fn condition(dialect: &dyn Dialect, table: &str, condition: &Condition) -> Result<String> {
    let name = |column: &Column| dialect.quote(&column.name);
    Ok(match condition {
        // The line break ends any comment in the filter.
        Condition::Filter(filter) => format!("({filter}\n)"),
        Condition::IsNull(column) => format!("{} IS NULL", name(column)),
        Condition::IsNotNull(column) => format!("{} IS NOT NULL", name(column)),
        Condition::Compare(columns, comparison, values) => {
            let literals = literals(dialect, columns, values).ok_or_else(|| {
                Code::Unsupported.error(format!("{} cannot be compared with this bound", columns[0].name))
            })?;
            dialect.compare(&columns.iter().map(name).collect::<Vec<_>>(), *comparison, &literals)
        }
        Condition::KeyIn(columns, keys) => key_in(dialect, columns, keys),
        Condition::InSpans(column, spans) => {
            let name = name(column);
            any(spans.iter().map(|(first, last)| format!("{name} BETWEEN {first} AND {last}")).collect())
        }
        Condition::Referred(referrer) => {
            let pair = |(own, theirs): &(String, String)| {
                format!("rowcall_child.{} = {table}.{}", dialect.quote(own), dialect.quote(theirs))
            };
            let (child, pairs) = (dialect.table(&referrer.table), join(referrer.columns.iter().map(pair), " AND "));
            format!("EXISTS (SELECT 1 FROM {child} rowcall_child WHERE {pairs})")
        }
        Condition::InBuckets { digest, key, bits, numbers, by_index } => {
            let chosen =
                dialect.bucket_in(&dialect.bucket(*digest, Buckets::Hashed { key, bits: *bits }), *bits, numbers);
            let names = join(key.iter().map(name), ", ");
            if *by_index { format!("({names}) IN (SELECT {names} FROM {table} WHERE {chosen})") } else { chosen }
        }
    })
}

fn key_in(dialect: &dyn Dialect, columns: &[Column], keys: &[Vec<Value>]) -> String {
    let names: Vec<_> = columns.iter().map(|column| dialect.quote(&column.name)).collect();
    let (with_nulls, plain): (Vec<_>, Vec<_>) = keys.iter().partition(|key| key.iter().any(Value::is_null));
    let plain: Vec<_> = plain.iter().filter_map(|key| literals(dialect, columns, key)).collect();
    let mut alternatives = Vec::from_iter((!plain.is_empty()).then(|| dialect.key_in(&names, &plain)));
    for key in with_nulls {
        let parts = key.iter().zip(columns).zip(&names).map(|((value, column), name)| match value {
            Value::Null => Some(format!("{name} IS NULL")),
            value => dialect.literal(value, column).map(|literal| format!("{name} = {literal}")),
        });
        alternatives.extend(parts.collect::<Option<Vec<_>>>().map(|parts| parts.join(" AND ")));
    }
    any(alternatives)
}

fn literals(dialect: &dyn Dialect, columns: &[Column], values: &[Value]) -> Option<Vec<String>> {
    values.iter().zip(columns).map(|(value, column)| dialect.literal(value, column)).collect()
}

fn any(alternatives: Vec<String>) -> String {
    if alternatives.is_empty() { "1 = 0".to_owned() } else { format!("({})", alternatives.join(" OR ")) }
}

pub(crate) fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(separator)
}
