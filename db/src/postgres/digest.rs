//! A row's 64-bit hash, from PostgreSQL's own seeded hash functions. A digest is the sum of these.
//!
//! Those functions are made for hash tables, and several drop part of a value: int8 and timestamp fold their
//! halves together, numeric ignores its sign, and interval takes a month for 30 days. So each kind goes only
//! through a function that sees all of it. Each column has its own seed and its own word for NULL, and the
//! row is mixed once more, or values swapped between rows would cancel in the sum.

use fastrand::Rng;
use rowcall_common::schema::Column;
use rowcall_common::value::Kind;

use super::dialect::Postgres;
use crate::query::Digest;
use crate::sql::Dialect;

/// The seeded functions came in this version.
const FIRST_VERSION: u32 = 110_000;
/// An array's hash weighs its elements by powers of 31, whose differences lose more bits the longer it is.
const CELLS_IN_ONE_ARRAY: usize = 8;

/// Text is hashed in the server's encoding, where the same bytes can be other characters.
pub(super) fn names(version: u32, encoding: &str) -> Vec<String> {
    Vec::from_iter((version >= FIRST_VERSION).then(|| format!("postgres/{encoding}")))
}

pub(super) fn row_hash(digest: Digest, columns: &[Column]) -> String {
    let mut random = Rng::with_seed(digest.seed);
    format!("hashint4extended({}, {})", random.i32(1..), combined(&mut random, columns))
}

pub(super) fn key_hash(digest: Digest, key: &[Column]) -> String {
    combined(&mut Rng::with_seed(!digest.seed), key)
}

fn combined(random: &mut Rng, columns: &[Column]) -> String {
    let mut terms = Vec::new();
    let mut sent = Vec::new();
    for column in columns {
        let cell = Postgres.cell(column);
        let (seed, null) = (word(random), word(random));
        let hash = match column.kind {
            // The value goes in as the seed, all 64 bits of which count.
            Kind::Int => format!("hashint4extended({}, {cell})", random.i32(1..)),
            Kind::Bool => format!("CASE WHEN {cell} THEN {seed} WHEN NOT {cell} THEN {} END", word(random)),
            Kind::Float => format!("hashfloat8extended({cell}, {seed})"),
            Kind::Uuid => format!("uuid_hash_extended({cell}, {seed})"),
            Kind::PaddedText => format!("hashbpcharextended({cell} COLLATE \"C\", {seed})"),
            Kind::Text | Kind::Json | Kind::Other | Kind::Array(_) => {
                format!("hashtextextended({cell}::text COLLATE \"C\", {seed})")
            }
            Kind::Bytes
            | Kind::Decimal
            | Kind::Date
            | Kind::Time
            | Kind::Timestamp
            | Kind::TimestampTz
            | Kind::Interval => {
                sent.push(format!("{}({cell})", send_function(&column.kind)));
                continue;
            }
        };
        // Even where the catalog says NOT NULL: one NULL would hide the whole row from the sum.
        terms.push(format!("coalesce({hash}, {null})"));
    }
    for cells in sent.chunks(CELLS_IN_ONE_ARRAY) {
        terms.push(format!("hash_array_extended(ARRAY[{}], {})", cells.join(", "), word(random)));
    }
    xor(&terms)
}

fn send_function(kind: &Kind) -> &'static str {
    match kind {
        Kind::Decimal => "numeric_send",
        Kind::Date => "date_send",
        Kind::Time => "time_send",
        Kind::Timestamp => "timestamp_send",
        Kind::TimestampTz => "timestamptz_send",
        Kind::Interval => "interval_send",
        _ => "byteasend",
    }
}

/// A balanced tree, since a chain of 1,600 columns would overflow the server's stack.
fn xor(terms: &[String]) -> String {
    match terms {
        [] => "0".to_owned(),
        [term] => term.clone(),
        _ => {
            let (left, right) = terms.split_at(terms.len() / 2);
            format!("({} # {})", xor(left), xor(right))
        }
    }
}

fn word(random: &mut Rng) -> String {
    format!("'{}'::int8", random.i64(..))
}
