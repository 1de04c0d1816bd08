//! Proves rows equal without fetching them.
//!
//! Each side sorts its rows into buckets by key, and sends a count and a digest for each. A bucket on which
//! all sides agree is equal. A digest only ever proves equality: what the other buckets hold is left to the
//! merge, so values that are merely spelt or tolerated differently cost time and change no answer.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering;

use rowcall_common::Result;
use rowcall_common::plan::Plan;
use rowcall_common::shard::{Pass, Range, Shard, take_integer};
use rowcall_common::spec::{Method, Side};
use rowcall_db::{Buckets, Condition, Digest, Output, Query};

use crate::reader::{Reader, survivors, together};
use crate::slot::Attempt;

/// A digest costs about 50 bytes on the wire, and a bucket that differs costs all its rows.
const BUCKET_ROWS: u64 = 256;
const BUCKET_BYTES: u64 = 64 << 10;
const MAX_BUCKET_BITS: u32 = 17;
/// Past this part of a shard it is quicker to read all of it in order.
const WORTH_NARROWING: f64 = 0.5;
/// Fetching a row by its key costs what an index saves over a table in a scan of this many.
const ROWS_SCANNED_FOR_A_LOOKUP: usize = 200;

pub(super) struct Proof<'a> {
    /// Rows that every side holds.
    pub equal_rows: u64,
    pub remainder: Option<Remainder<'a>>,
    pub unproven: Option<f64>,
}

/// The rows that are left to merge.
pub(super) enum Remainder<'a> {
    WholeShard,
    Spans(Vec<(i64, i64)>),
    Hashed { digest: Digest<'a>, bits: u32, numbers: Vec<i64> },
}

#[derive(Clone, Copy)]
enum Bucketing {
    /// Of an integer shard column, between two borders.
    Spans {
        shift: u32,
        first: i64,
        last: i64,
    },
    Hashed {
        bits: u32,
    },
}

/// The count and digest of each bucket.
type Digests = BTreeMap<i64, (u64, Vec<u8>)>;

pub(super) async fn prove<'a>(attempt: &Attempt<'a>, readers: &mut [Reader<'_>]) -> Result<Proof<'a>> {
    let Attempt { plan, task, .. } = *attempt;
    let nothing = |unproven| Proof { equal_rows: 0, remainder: Some(Remainder::WholeShard), unproven };
    let Some(offer) = plan.digest.as_ref().filter(|_| task.pass != Pass::Rows) else { return Ok(nothing(None)) };
    let digest = Digest { name: &offer.name, seed: RandomState::new().hash_one(attempt.number) };
    let bucketing = bucketing(plan, &task.shard)?;

    let whole = task.pass == Pass::Whole;
    let mut agreement = agree(attempt, readers, digest, (!whole).then_some(bucketing)).await?;
    if whole && !agreement.disputed.is_empty() {
        agreement = agree(attempt, readers, digest, Some(bucketing)).await?;
    }
    let Agreement { equal_rows, disputed_rows, disputed } = agreement;
    let unproven = disputed_rows as f64 / (disputed_rows + equal_rows).max(1) as f64;
    if unproven > WORTH_NARROWING {
        return Ok(nothing(Some(unproven)));
    }
    attempt.rows_read.fetch_add(equal_rows, Ordering::Relaxed);
    let remainder = (!disputed.is_empty()).then(|| match bucketing {
        Bucketing::Spans { shift, first, last } => Remainder::Spans(spans(&disputed, shift, first, last)),
        Bucketing::Hashed { bits } => Remainder::Hashed { digest, bits, numbers: disputed },
    });
    Ok(Proof { equal_rows, remainder, unproven: Some(unproven) })
}

impl<'a> Remainder<'a> {
    pub(super) fn query(&'a self, plan: &'a Plan, side: Side, shard: &'a Shard) -> Result<Query<'a>> {
        let (own, range) = (&plan.sides[&side], &shard.range);
        let (mut query, narrowed) = match self {
            Self::WholeShard => (Query::shard_rows(plan, side, range)?, None),
            // The spans lie within the shard, and its range would tempt the server to scan all of that.
            Self::Spans(spans) => {
                (Query::chosen_rows(plan, side), Some(Condition::InSpans(&own.shard_columns[0], spans.clone())))
            }
            Self::Hashed { digest, bits, numbers } => {
                let key = &own.columns[..plan.layout.key_len()];
                // That walks the whole index, which pays only for a few rows of a shard that is most of the table.
                let pays =
                    shard.rows > own.table.estimated_rows / 2 && numbers.len() * ROWS_SCANNED_FOR_A_LOOKUP < 1 << bits;
                let by_index = own.key_is_unique && own.can_look_up && pays;
                let in_buckets = Condition::InBuckets { digest: *digest, key, bits: *bits, numbers, by_index };
                (Query::shard_rows(plan, side, range)?, Some(in_buckets))
            }
        };
        query.conditions.extend(narrowed);
        Ok(query)
    }
}

struct Agreement {
    equal_rows: u64,
    /// On whichever side has the most.
    disputed_rows: u64,
    /// In ascending order.
    disputed: Vec<i64>,
}

async fn agree(
    attempt: &Attempt<'_>,
    readers: &mut [Reader<'_>],
    digest: Digest<'_>,
    bucketing: Option<Bucketing>,
) -> Result<Agreement> {
    let shard = &attempt.task.shard;
    let read =
        together(readers.iter_mut().map(|reader| read_digests(reader, shard, digest, bucketing)).collect()).await;
    let sides: Vec<Digests> = survivors(readers, read)?.into_iter().flatten().collect();
    let mut numbers: Vec<_> = sides.iter().flat_map(Digests::keys).copied().collect();
    numbers.sort_unstable();
    numbers.dedup();
    let mut agreement = Agreement { equal_rows: 0, disputed_rows: 0, disputed: Vec::new() };
    for number in numbers {
        let rows = sides.iter().filter_map(|side| side.get(&number)).map(|(rows, _)| *rows).max().unwrap_or(0);
        if sides.iter().all(|side| side.get(&number) == sides[0].get(&number)) {
            agreement.equal_rows += rows;
        } else {
            agreement.disputed_rows += rows;
            agreement.disputed.push(number);
        }
    }
    Ok(agreement)
}

async fn read_digests(
    reader: &mut Reader<'_>,
    shard: &Shard,
    digest: Digest<'_>,
    bucketing: Option<Bucketing>,
) -> Result<Digests> {
    let (plan, own) = (reader.plan, reader.own());
    let buckets = bucketing.map(|bucketing| match bucketing {
        Bucketing::Spans { shift, first, last } => Buckets::Spans { column: &own.shard_columns[0], shift, first, last },
        Bucketing::Hashed { bits } => Buckets::Hashed { key: &own.columns[..plan.layout.key_len()], bits },
    });
    let output = Output::Digests { digest, columns: &own.columns, buckets, expected_rows: shard.rows };
    reader.start(&Query { output, ..Query::shard_rows(plan, reader.side, &shard.range)? }).await?;
    let mut digests = Digests::new();
    while let Some(batch) = reader.next_batch().await? {
        for mut row in batch.iter() {
            let (number, rows) = (take_integer(&mut row)?, take_integer(&mut row)?);
            digests.extend((rows > 0).then(|| (number, (rows as u64, row.to_vec()))));
        }
    }
    Ok(digests)
}

fn bucketing(plan: &Plan, shard: &Shard) -> Result<Bucketing> {
    // Smaller buckets of wide rows save time, but not the bytes that someone who asks for hashes cares about.
    let narrow = (BUCKET_BYTES / plan.source().table.estimated_row_bytes.max(1)).clamp(1, BUCKET_ROWS);
    let bucket_rows = if plan.method == Method::Hash { 2 * BUCKET_ROWS } else { narrow };
    let buckets = (shard.rows / bucket_rows).clamp(1, 1 << MAX_BUCKET_BITS);
    let hashed = Bucketing::Hashed { bits: (buckets * 3 / 2).ilog2() };

    let (true, Range::Between { from: Some(from), to: Some(to) }) = (plan.is_cut_by_an_integer(), &shard.range) else {
        return Ok(hashed);
    };
    let (first, end) = (from.integer()?, to.integer()?);
    // Half as much again, so that the shift rounds to the nearest power of two.
    let width = (end.abs_diff(first) / buckets).max(1).saturating_mul(3) / 2;
    Ok(Bucketing::Spans { shift: width.ilog2().min(62), first, last: end - 1 })
}

/// The values of these buckets that lie from `first` to `last`, with neighbours joined.
fn spans(buckets: &[i64], shift: u32, first: i64, last: i64) -> Vec<(i64, i64)> {
    let runs = buckets.chunk_by(|a, b| a + 1 == *b);
    runs.map(|run| ((run[0] << shift).max(first), (run[run.len() - 1] << shift | ((1 << shift) - 1)).min(last)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_join_neighbours_and_stay_within_the_shard() {
        assert_eq!(spans(&[-2, -1, 3, 5], 4, -20, 85), [(-20, -1), (48, 63), (80, 85)]);
        assert_eq!(spans(&[-2, 1], 62, i64::MIN, i64::MAX - 1), [(i64::MIN, -(1 << 62) - 1), (1 << 62, i64::MAX - 1)]);
    }
}
