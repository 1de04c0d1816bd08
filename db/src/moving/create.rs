//! A destination table for a source's columns, in types that hold the same values. It has only the key's index.

use rowcall_common::plan::types::{Capacity, Type, UNLIMITED};
use rowcall_common::schema::{Column, Order, Server, TableName};
use rowcall_common::value::Kind;
use rowcall_common::{Code, Result};

use crate::Session;
use crate::sql::join;

/// MySQL's limits: of a key column in 4-byte characters, and of a decimal.
const LONGEST_VARCHAR: u64 = 768;
const MOST_DIGITS: u64 = 65;
const MOST_DECIMALS: u64 = 30;

/// `columns` have the destination's names, the key first.
pub fn table_definition(
    session: &dyn Session,
    name: &TableName,
    from: &Server,
    columns: &[Column],
    key_len: usize,
) -> Result<String> {
    let to = session.server();
    let definition = |(place, column): (usize, &Column)| {
        let spelt = match (from.is_mysql(), to.is_mysql()) {
            (true, true) => Some(mysql_own(column, from, to)),
            (false, false) if from.engine == to.engine && from.mode == to.mode => Some(column.declared_type.clone()),
            (_, false) => in_postgres(column, from, to),
            (false, true) => in_mysql(column, to).filter(|spelt| place >= key_len || !spelt.starts_with("long")),
        };
        // The type may come from a file, and goes into SQL as it is.
        let spelt = spelt.filter(|spelt| is_plain(spelt, to)).ok_or_else(|| {
            Code::Invalid.error(format!(
                "refused: {} has no type that is exactly {}, for {}; make the table yourself",
                to.engine, column.declared_type, column.name
            ))
        })?;
        Ok(format!("{} {spelt} {}NULL", session.quoted(&column.name), if column.nullable { "" } else { "NOT " }))
    };
    let definitions = columns.iter().enumerate().map(definition).collect::<Result<Vec<_>>>()?;
    let key = join(columns[..key_len].iter().map(|column| session.quoted(&column.name)), ", ");
    let options = if to.is_mysql() { " ENGINE = InnoDB" } else { "" };
    Ok(format!("CREATE TABLE {} ({}, PRIMARY KEY ({key})){options}", session.qualified(name), definitions.join(", ")))
}

/// Whether it can only be one column's type: outside quotes, words and balanced brackets.
fn is_plain(spelt: &str, server: &Server) -> bool {
    let pieces: Vec<_> = spelt.split(if server.is_mysql() { '\'' } else { '"' }).collect();
    let depth = pieces.iter().step_by(2).flat_map(|piece| piece.chars()).try_fold(0_u32, |depth, c| match c {
        '(' => Some(depth + 1),
        ')' => depth.checked_sub(1),
        ',' => Some(depth).filter(|depth| *depth > 0),
        c => (c.is_alphanumeric() || " _.[]".contains(c)).then_some(depth),
    });
    pieces.len() % 2 == 1 && depth == Some(0) && !spelt.contains('\\')
}

fn mysql_own(column: &Column, from: &Server, to: &Server) -> String {
    let charset = column.base_type.split_once(' ').map(|(_, charset)| charset).filter(|it| !it.is_empty());
    let collation = match &column.order {
        Order::Named(name) if from.engine == to.engine => name.strip_prefix("mysql/").map(str::to_owned),
        _ if charset == Some("utf8mb4") && column.kind != Kind::Json => Some(exact_collation(to).to_owned()),
        _ => None,
    };
    match (charset, collation) {
        _ if column.kind == Kind::Json && from.engine == to.engine => "json".to_owned(),
        (Some(charset), Some(collation)) => {
            format!("{} CHARACTER SET {charset} COLLATE {collation}", column.declared_type)
        }
        (Some(charset), None) => format!("{} CHARACTER SET {charset}", column.declared_type),
        (None, _) => column.declared_type.clone(),
    }
}

/// Tells all texts apart, so that no two keys collide.
fn exact_collation(server: &Server) -> &'static str {
    match &*server.engine {
        "MariaDB" => "utf8mb4_nopad_bin",
        _ if server.version.starts_with("5.") => "utf8mb4_bin",
        _ => "utf8mb4_0900_bin",
    }
}

fn in_postgres(column: &Column, from: &Server, to: &Server) -> Option<String> {
    let plain = match (&column.kind, Type::of(column, from.is_mysql()).capacity) {
        (Kind::Decimal, Capacity::Decimal { whole_digits, scale }) if scale != UNLIMITED => {
            return Some(format!("numeric({}, {scale})", whole_digits + scale));
        }
        (Kind::Text, Capacity::Sized(length)) if !to.counts_text_in_bytes() => {
            return Some(format!("varchar({length})"));
        }
        (Kind::Int, Capacity::Integer { bits, signed }) if bits + u32::from(!signed) <= 16 => "smallint",
        (Kind::Int, Capacity::Integer { bits, signed }) if bits + u32::from(!signed) <= 32 => "integer",
        (Kind::Int, _) => "bigint",
        (Kind::Bool, _) => "boolean",
        (Kind::Decimal, _) => "numeric",
        (Kind::Float, Capacity::Float { bytes: 4 }) => "real",
        (Kind::Float, _) => "double precision",
        (Kind::Text | Kind::PaddedText, _) => "text",
        (Kind::Bytes, _) => "bytea",
        (Kind::Uuid, _) => "uuid",
        // In openGauss's mode A a plain `date` means a timestamp.
        (Kind::Date, _) if to.engine == "openGauss" => "pg_catalog.date",
        (Kind::Date, _) => "date",
        // MySQL's may be negative, or more than a day.
        (Kind::Time, _) if !from.is_mysql() => "time",
        (Kind::Time | Kind::Interval, _) => "interval",
        (Kind::Timestamp, _) => "timestamp",
        (Kind::TimestampTz, _) => "timestamptz",
        (Kind::Json, _) if column.base_type == "jsonb" => "jsonb",
        (Kind::Json, _) => "json",
        (Kind::Array(_) | Kind::Other, _) if from.is_mysql() => return None,
        (Kind::Array(_) | Kind::Other, _) => &column.declared_type,
    };
    Some(plain.to_owned())
}

fn in_mysql(column: &Column, to: &Server) -> Option<String> {
    let text = |spelt: String| Some(format!("{spelt} CHARACTER SET utf8mb4 COLLATE {}", exact_collation(to)));
    let plain = match (&column.kind, Type::of(column, false).capacity) {
        (Kind::Decimal, Capacity::Decimal { whole_digits, scale })
            if scale <= MOST_DECIMALS && whole_digits + scale <= MOST_DIGITS =>
        {
            return Some(format!("decimal({}, {scale})", whole_digits + scale));
        }
        (Kind::Text | Kind::PaddedText, Capacity::Sized(length @ ..=LONGEST_VARCHAR)) => {
            return text(format!("varchar({length})"));
        }
        (Kind::Text | Kind::PaddedText | Kind::Json, _) => return text("longtext".to_owned()),
        (Kind::Uuid, _) => "char(36) CHARACTER SET ascii",
        (Kind::Int, Capacity::Integer { bits: ..=16, .. }) => "smallint",
        (Kind::Int, Capacity::Integer { bits: ..=32, .. }) => "int",
        (Kind::Int, _) => "bigint",
        (Kind::Bool, _) => "boolean",
        (Kind::Float, Capacity::Float { bytes: 4 }) => "float",
        (Kind::Float, _) => "double",
        (Kind::Bytes, _) => "longblob",
        (Kind::Date, _) => "date",
        (Kind::Time, _) => "time(6)",
        (Kind::Timestamp, _) => "datetime(6)",
        (Kind::TimestampTz, _) => "timestamp(6)",
        (Kind::Decimal | Kind::Interval | Kind::Array(_) | Kind::Other, _) => return None,
    };
    Some(plain.to_owned())
}
