//! A row's 64-bit hash, from PostgreSQL's own seeded hash functions. A digest is the sum of these.
//!
//! Those functions are made for hash tables, and several drop part of a value: int8 and timestamp fold their
//! halves together, numeric ignores its sign, and interval takes a month for 30 days. So each kind goes only
//! through a function that sees all of it. Each column has its own seed and its own word for NULL, and the
//! row is mixed once more, or values swapped between rows would cancel in the sum.

use fastrand::Rng;
use rowcall_common::schema::{Column, DigestOffer};
use rowcall_common::value::Kind;

use super::flavor::{COMPILER, Flavor};
use super::portable_digest;
use crate::query::Digest;
use crate::sql::Dialect;

/// The seeded functions came in version 11, and `date_bin`, which makes timestamps cheap, in 14.
const WITH_DATE_BIN: &str = "postgres14";
const DIGESTS: [(u32, &str); 2] = [(140_000, WITH_DATE_BIN), (110_000, "postgres11")];

/// The earliest timestamp whose low 32 bits are zero. Before it, and after the year 287,000, `date_bin` can
/// fail, and the shard is then read as rows.
const FIRST_BIN: &str = "4714-11-24 00:53:22.37568 BC";

/// Compiling a digest makes it a seventh faster for about 20 ms, and optimising it twice as fast for 120 ms.
const ROWS_WORTH_COMPILING: u64 = 150_000;
const ROWS_WORTH_OPTIMISING: u64 = 350_000;
/// The compiler's time grows faster than the expression.
const MOST_COLUMNS_TO_COMPILE: usize = 64;

/// Text is hashed in the server's encoding, where the same bytes can be other characters.
pub(super) fn offers(version: u32, encoding: &str) -> Vec<DigestOffer> {
    let offer = |(_, name): &(u32, &str)| DigestOffer {
        name: format!("{name}/{encoding}"),
        is_cheap: true,
        widens_dates: false,
    };
    DIGESTS.iter().filter(|(since, _)| version >= *since).map(offer).collect()
}

/// The server's own guess of when to compile is far too late for a digest. It has no effect where `jit` is off.
pub(super) fn compiler_settings(digest: Digest, rows: u64, columns: usize) -> Option<String> {
    let optimise = if rows >= ROWS_WORTH_OPTIMISING { 0 } else { -1 };
    (digest.name != portable_digest::NAME && rows >= ROWS_WORTH_COMPILING && columns <= MOST_COLUMNS_TO_COMPILE)
        .then(|| format!("SET LOCAL {COMPILER} = 0; SET LOCAL jit_optimize_above_cost = {optimise}"))
}

pub(super) fn row_hash(flavor: &Flavor, digest: Digest, columns: &[Column]) -> String {
    if digest.name == portable_digest::NAME {
        return portable_digest::hash(flavor, digest.seed, columns);
    }
    let row = hash(flavor, digest, digest.seed, columns, |column| column.nullable);
    // The sum would skip a row with a NULL where the catalog allows none. No other side draws this word.
    format!("hashint4extended(1, coalesce({row}, {}))", word(&mut Rng::new()))
}

pub(super) fn key_hash(flavor: &Flavor, digest: Digest, key: &[Column]) -> String {
    if digest.name == portable_digest::NAME {
        return portable_digest::hash(flavor, !digest.seed, key);
    }
    hash(flavor, digest, !digest.seed, key, |_| true)
}

fn hash(flavor: &Flavor, digest: Digest, seed: u64, columns: &[Column], may_be_null: fn(&Column) -> bool) -> String {
    let mut random = Rng::with_seed(seed);
    let term = |column| {
        let (hash, null) = (column_hash(flavor, digest, &mut random, column), word(&mut random));
        if may_be_null(column) { format!("coalesce({hash}, {null})") } else { hash }
    };
    xor(&columns.iter().map(term).collect::<Vec<_>>())
}

/// NULL for NULL. Every branch adds to the compiler's time, so there are few.
fn column_hash(flavor: &Flavor, digest: Digest, random: &mut Rng, column: &Column) -> String {
    let cell = flavor.cell(column);
    let (seed, other_seed, small_seed) = (word(random), word(random), random.i32(1..));
    // Sees every bit of any value, at three times the cost.
    let by_bytes = |send: &str| {
        format!("CASE WHEN {cell} IS NOT NULL THEN hash_array_extended(ARRAY[{send}({cell})], {other_seed}) END")
    };
    // The hash sees the low half XOR the high half, without the sign. The start of the value's bin shows the
    // high half alone, and with the sign the two give all 64 bits.
    let timestamp = |plain: &str, compare: &str| {
        let bin = format!("date_bin('4294.967296 s', {plain}, '{FIRST_BIN}'::timestamp)");
        let sign = format!("{compare}({cell}, '2000-01-01 00:00+00')");
        format!("timestamp_hash_extended({plain}, timestamp_hash_extended({bin}, {seed} + {sign}))")
    };
    let has_bins = digest.name.starts_with(WITH_DATE_BIN);
    match column.kind {
        // The value goes in as the seed, all 64 bits of which count.
        Kind::Int => format!("hashint4extended({small_seed}, {cell})"),
        Kind::Bool => format!("hashint4extended({cell}::int4, {seed})"),
        Kind::Float => format!("hashfloat8extended({cell}, {seed})"),
        Kind::Uuid => format!("uuid_hash_extended({cell}, {seed})"),
        Kind::PaddedText => format!("hashbpcharextended({cell} COLLATE \"C\", {seed})"),
        Kind::Text | Kind::Json | Kind::Other | Kind::Array(_) => {
            format!("hashtextextended({cell}::text COLLATE \"C\", {seed})")
        }
        Kind::Decimal if column.declared_type.starts_with("numeric(") => {
            format!("hashint4extended(numeric_cmp({cell}, 0), hash_numeric_extended({cell}, {seed}))")
        }
        // With no precision it can hold Infinity, which hashes to the seed itself, as NaN does.
        Kind::Decimal => format!(
            "coalesce(hashint4extended(numeric_cmp({cell}, 0), nullif(hash_numeric_extended({cell}, {seed}), {seed})), {})",
            by_bytes("numeric_send")
        ),
        Kind::Date => format!(
            "hashint4extended(CASE WHEN isfinite({cell}) THEN {cell} - '2000-01-01'::date \
             ELSE date_cmp({cell}, '2000-01-01') * 2147483647 END, {seed})"
        ),
        Kind::Timestamp if has_bins => timestamp(&cell, "timestamp_cmp"),
        Kind::TimestampTz if has_bins => timestamp(&format!("timezone('0'::interval, {cell})"), "timestamptz_cmp"),
        Kind::Timestamp => by_bytes("timestamp_send"),
        Kind::TimestampTz => by_bytes("timestamptz_send"),
        Kind::Time => by_bytes("time_send"),
        Kind::Interval => by_bytes("interval_send"),
        Kind::Bytes => by_bytes(""),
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

/// With room to add or take one.
fn word(random: &mut Rng) -> String {
    format!("'{}'::int8", random.i64(i64::MIN + 1..i64::MAX))
}
