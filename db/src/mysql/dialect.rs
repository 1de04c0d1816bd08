use rowcall_common::Result;
use rowcall_common::schema::{Column, TableName};
use rowcall_common::value::{Kind, Value};

use super::cells::{NOT_UNICODE, TOO_LARGE};
use super::datum::Datum;
use super::{digest, types};
use crate::query::{Buckets, Comparison, Condition, Digest, Query};
use crate::sql::{self, Dialect, Rows, join};

pub(super) struct MySql {
    /// Of the session's time zone.
    pub offset_seconds: i32,
}

impl MySql {
    /// [`sql::select`], with NULL as the merge expects it.
    pub(super) fn select(&self, query: &Query) -> Result<String> {
        let mut query = query.clone();
        for condition in &mut query.conditions {
            // On a column that cannot be NULL, IS NULL finds the zero date, which another shard reads.
            if matches!(condition, Condition::IsNull(column) if !column.nullable) {
                *condition = Condition::Filter("FALSE");
            }
        }
        let mixes_in_nulls = |column: &Column| {
            let settles = |condition: &Condition| match condition {
                Condition::Compare([only], ..) => only == column,
                Condition::IsNull(only) | Condition::IsNotNull(only) => *only == column,
                _ => false,
            };
            column.nullable && !query.conditions.iter().any(settles)
        };
        if query.only_row.is_some() || !query.order_by.iter().any(mixes_in_nulls) {
            return sql::select(self, &query);
        }
        // The server puts NULL first, so here it has to sort.
        let direction = if query.descending { " DESC" } else { "" };
        let terms = query.order_by.iter().map(|column| {
            let name = format!("{}.{}", self.alias(query.table), quote(&column.name));
            let nulls = if mixes_in_nulls(column) { format!("ISNULL({name}){direction}, ") } else { String::new() };
            format!("{nulls}{name}{direction}")
        });
        let order = join(terms, ", ");
        Ok(format!("{} ORDER BY {order}", sql::select(self, &Query { order_by: &[], ..query })?))
    }
}

impl Dialect for MySql {
    fn quote(&self, name: &str) -> String {
        quote(name)
    }

    fn cell(&self, column: &Column) -> String {
        cell(column)
    }

    fn literal(&self, value: &Value, column: &Column) -> Option<String> {
        Datum::of(value, column, self.offset_seconds).map(Datum::literal)
    }

    /// A comparison of rows uses no index.
    fn compare(&self, names: &[String], comparison: Comparison, literals: &[String]) -> String {
        let strictly = if comparison == Comparison::Below { comparison } else { Comparison::Above };
        let alternative = |place: usize| {
            let operator = if place + 1 == names.len() { comparison } else { strictly }.operator();
            let last = format!("{} {operator} {}", names[place], literals[place]);
            join(equalities(&names[..place], literals).chain([last]), " AND ")
        };
        format!("({})", join((0..names.len()).map(alternative), " OR "))
    }

    fn key_in(&self, names: &[String], keys: &[Vec<String>]) -> String {
        match names {
            [name] => format!("{name} IN ({})", join(keys.iter().map(|key| key.join(", ")), ", ")),
            _ => join(keys.iter().map(|key| join(equalities(names, key), " AND ")), " OR "),
        }
    }

    fn digests(&self, digest: Digest, columns: &[Column], buckets: Option<Buckets>, rows: &Rows) -> String {
        let (hash, from_where) = (digest::row_hash(digest, columns), &rows.from_where);
        match buckets {
            None => format!("SELECT 0, COUNT(*), SUM({hash}) {from_where}"),
            Some(buckets) => {
                format!("SELECT {}, COUNT(*), SUM({hash}) {from_where} GROUP BY 1", self.bucket(digest, buckets))
            }
        }
    }

    fn bucket(&self, digest: Digest, buckets: Buckets) -> String {
        match buckets {
            // The server shifts as if there were no sign.
            Buckets::Spans { column, shift, .. } => {
                format!("CAST(IF({0} < 0, ~(~{0} >> {shift}), {0} >> {shift}) AS SIGNED)", quote(&column.name))
            }
            Buckets::Hashed { key, bits } => {
                format!("CAST({} & {} AS SIGNED)", digest::key_hash(digest, key), (1_u64 << bits) - 1)
            }
        }
    }

    fn bucket_in(&self, bucket: &str, _bits: u32, numbers: &[i64]) -> String {
        format!("{bucket} IN ({})", join(numbers.iter().map(i64::to_string), ", "))
    }
}

fn equalities<'a>(names: &'a [String], literals: &'a [String]) -> impl Iterator<Item = String> + 'a {
    names.iter().zip(literals).map(|(name, literal)| format!("{name} = {literal}"))
}

pub(super) fn cell(column: &Column) -> String {
    let name = quote(&column.name);
    if let Some(charset) = types::lossy_charset(column) {
        let unicode = format!("CONVERT({name} USING utf8mb4)");
        let survives = format!("CAST(CONVERT({unicode} USING {charset}) AS BINARY) = CAST({name} AS BINARY)");
        let codes = format!("CONCAT(x'{NOT_UNICODE:x}', CAST(CONCAT('{charset}:', HEX({name})) AS BINARY))");
        let text = format!("IF({survives}, CAST({unicode} AS BINARY), {codes})");
        return format!("IF({name} IS NULL, NULL, COALESCE({text}, x'{TOO_LARGE:x}'))");
    }
    match column.kind {
        Kind::Int if types::is_bits(column) => format!("({name} <> 0)"),
        // As PostgreSQL prints its own.
        Kind::Other if types::is_bits(column) => format!("LPAD(BIN({name} + 0), {}, '0')", types::length(column)),
        _ => name,
    }
}

pub(super) fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(super) fn table_name(table: &TableName) -> String {
    format!("{}.{}", quote(&table.schema), quote(&table.name))
}

/// Means the same in every `sql_mode`, and takes the collation of the column that it is compared with.
pub(super) fn string(text: &[u8]) -> String {
    format!("_utf8mb4 x'{}'", hex::encode(text))
}
