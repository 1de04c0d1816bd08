//! What each MySQL type is to rowcall.

use mysql_common::constants::{ColumnFlags, ColumnType};
use mysql_common::packets;
use rowcall_common::schema::{Column, Order};
use rowcall_common::value::Kind;

/// These compare by code point, and a trailing blank counts.
const BYTEWISE_COLLATIONS: [&str; 2] = ["utf8mb4_0900_bin", "utf8mb4_nopad_bin"];
/// Every value in these has its own spelling in UTF-8.
const LOSSLESS_CHARSETS: [&str; 4] = ["utf8mb4", "utf8mb3", "utf8", "latin1"];

/// A column as `SHOW FULL COLUMNS` gives it.
pub(super) struct Definition<'a> {
    pub name: &'a str,
    pub declared_type: &'a str,
    /// Empty for what is not text.
    pub collation: &'a str,
    pub nullable: bool,
    /// MariaDB's JSON is text with a check.
    pub is_checked_as_json: bool,
}

pub(super) fn column(definition: Definition) -> Column {
    let Definition { declared_type, collation, .. } = definition;
    let name = declared_type.split(['(', ' ']).next().unwrap_or_default();
    let charset = collation.split('_').next().unwrap_or_default();
    let collated = || Order::Named(format!("mysql/{collation}"));
    let (kind, order) = match name {
        "bigint" if declared_type.contains("unsigned") => (Kind::Decimal, Order::Natural),
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => (Kind::Int, Order::Natural),
        "decimal" => (Kind::Decimal, Order::Natural),
        // With a scale, floats that are merely close compare as equal.
        "float" | "double" if declared_type.contains('(') => (Kind::Float, Order::Unknown),
        "float" | "double" => (Kind::Float, Order::Natural),
        // A year takes the bound 50 for 2050.
        "year" => (Kind::Int, Order::Unknown),
        "bit" if declared_type == "bit(1)" => (Kind::Int, Order::Unknown),
        "date" => (Kind::Date, Order::Natural),
        "time" => (Kind::Time, Order::Natural),
        "datetime" => (Kind::Timestamp, Order::Natural),
        "timestamp" => (Kind::TimestampTz, Order::Natural),
        "json" => (Kind::Json, Order::Unknown),
        "longtext" if definition.is_checked_as_json => (Kind::Json, Order::Unknown),
        "uuid" => (Kind::Uuid, Order::Named("mysql/uuid".to_owned())),
        "char" => (Kind::PaddedText, collated()),
        "varchar" if BYTEWISE_COLLATIONS.contains(&collation) => (Kind::Text, Order::Natural),
        "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => (Kind::Text, collated()),
        // They sort by their place in the list, but compare as text.
        "enum" | "set" => (Kind::Text, Order::Unknown),
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => (Kind::Bytes, Order::Natural),
        "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon"
        | "geometrycollection" | "geomcollection" | "vector" => (Kind::Bytes, Order::Unknown),
        _ => (Kind::Other, Order::Unknown),
    };
    let repertoire = match (&kind, charset) {
        (Kind::Text | Kind::PaddedText, "utf8mb4") => "UTF8",
        (Kind::Text | Kind::PaddedText, _) => charset,
        (Kind::Other, _) => name,
        _ => "",
    };
    Column {
        name: definition.name.to_owned(),
        declared_type: declared_type.to_owned(),
        base_type: format!("{name} {charset}"),
        repertoire: repertoire.to_owned(),
        kind,
        nullable: definition.nullable,
        order,
    }
}

/// A column of a query's answer, which no catalog describes.
pub(super) fn sent_column(sent: &packets::Column) -> Column {
    use ColumnType::*;
    const BINARY: u16 = 63;
    let bits = format!("bit({})", sent.column_length());
    let declared_type = match sent.column_type() {
        MYSQL_TYPE_LONGLONG if sent.flags().contains(ColumnFlags::UNSIGNED_FLAG) => "bigint unsigned",
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG => "bigint",
        MYSQL_TYPE_YEAR => "year",
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => "decimal",
        MYSQL_TYPE_FLOAT => "float",
        MYSQL_TYPE_DOUBLE => "double",
        MYSQL_TYPE_BIT => &bits,
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => "date",
        MYSQL_TYPE_TIME => "time",
        MYSQL_TYPE_DATETIME => "datetime",
        MYSQL_TYPE_TIMESTAMP => "timestamp",
        MYSQL_TYPE_JSON => "json",
        _ if sent.character_set() == BINARY => "blob",
        _ => "text",
    };
    let collation = if declared_type == "text" { "utf8mb4" } else { "" };
    let definition =
        Definition { name: &sent.name_str(), declared_type, collation, nullable: true, is_checked_as_json: false };
    Column { order: Order::Unknown, ..column(definition) }
}

/// The number in `char(4)` or `bit(8)`.
pub(super) fn length(column: &Column) -> usize {
    column.declared_type.split(['(', ')']).nth(1).and_then(|length| length.parse().ok()).unwrap_or_default()
}

pub(super) fn is_bits(column: &Column) -> bool {
    column.base_type.starts_with("bit ")
}

/// The column's character set, if the server would print some of its codes as `?`.
pub(super) fn lossy_charset(column: &Column) -> Option<&str> {
    let (_, charset) = column.base_type.split_once(' ')?;
    (!matches!(charset, "" | "binary") && !LOSSLESS_CHARSETS.contains(&charset)).then_some(charset)
}
