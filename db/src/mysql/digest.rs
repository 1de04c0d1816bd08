//! A row's hash: 64 bits of the SHA-256 of a seed and its values. A digest is the exact sum of these.
//!
//! MySQL 9.6 has no MD5 or SHA-1 built in. Each value ends in a comma and a string starts with its length, so no two
//! rows have one spelling. Past `max_allowed_packet` a function gives NULL, which spreads to the whole spelling.

use rowcall_common::schema::{Column, DigestOffer};
use rowcall_common::value::Kind;

use super::cells::TOO_LARGE;
use super::dialect::cell;
use super::types;
use crate::query::Digest;

pub(super) fn offers() -> Vec<DigestOffer> {
    vec![DigestOffer { name: "mysql-sha256".to_owned(), is_cheap: false, widens_dates: false }]
}

pub(super) fn row_hash(digest: Digest, columns: &[Column]) -> String {
    // The sum would skip a NULL. No other side draws this word.
    format!("COALESCE({}, {})", hash(digest.seed, columns), fastrand::u64(1 << 63..))
}

pub(super) fn key_hash(digest: Digest, key: &[Column]) -> String {
    format!("COALESCE({}, 0)", hash(!digest.seed, key))
}

fn hash(seed: u64, columns: &[Column]) -> String {
    let values: String = columns.iter().map(|column| format!(", {}, ','", spelling(column))).collect();
    format!("CAST(CONV(LEFT(SHA2(CONCAT(CAST('{seed},' AS BINARY){values}), 256), 16), 16, 10) AS UNSIGNED)")
}

fn spelling(column: &Column) -> String {
    let cell = cell(column);
    let with_length = |bytes: String| format!("CONCAT(LENGTH({bytes}), ':', {bytes})");
    let value = match column.kind {
        // As a DOUBLE with no scale. MySQL drops digits past 22 characters, so what the text leaves out follows it.
        Kind::Float => format!("CONCAT({cell} + 0e0, '~', {cell} + 0e0 - CONCAT({cell} + 0e0))"),
        Kind::TimestampTz => format!("UNIX_TIMESTAMP({cell})"),
        Kind::Int | Kind::Decimal | Kind::Date | Kind::Time | Kind::Timestamp | Kind::Uuid => cell.clone(),
        Kind::Bytes => with_length(format!("CAST({cell} AS BINARY)")),
        _ if types::lossy_charset(column).is_some() => with_length(format!("NULLIF({cell}, x'{TOO_LARGE:x}')")),
        _ => with_length(format!("CAST(CONVERT({cell} USING utf8mb4) AS BINARY)")),
    };
    // A NULL where the catalog allows none spreads, as above.
    if column.nullable { format!("IF({cell} IS NULL, 'N', CONCAT({value}))") } else { value }
}
