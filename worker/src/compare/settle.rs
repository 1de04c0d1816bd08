//! Settles candidates by reading all the rows of their keys again, whatever shard, filter or window those
//! fall in. It runs after the scan's snapshots have ended, on the same connections.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use jiff::Timestamp;
use rowcall_common::Result;
use rowcall_common::merge::{Doubt, Group, Judge, Merge, Ruling};
use rowcall_common::plan::Plan;
use rowcall_common::row::{leading_cells, push_cell, take_cell};
use rowcall_common::shard::{Range, leading_values};
use rowcall_common::spec::{DEFAULT_SETTLE, SOURCE, Side};
use rowcall_common::value::KeyCodec;
use rowcall_db::{Condition, Query};

use super::end_snapshots;
use super::findings::Findings;
use crate::reader::{Reader, survivors, together};
use crate::slot::Attempt;
use crate::sort::{SortedRows, Sorter};

const SPOOL_MEMORY: usize = 4 << 20;
const LOOK_UP_KEYS: u64 = 1_000;
const LOOK_UP_BYTES: u64 = 4 << 20;
const SIEVE_BITS: u64 = 1 << 23;

/// A doubt waits about as long as it already has, within these bounds.
const SHORTEST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Candidates<'a> {
    plan: &'a Plan,
    range: &'a Range,
    /// A write may have come between the sides' snapshots, or not have reached a target yet.
    in_flight: bool,
    /// How long a target may take to catch up.
    patience: Duration,
    spool: Sorter,
    sieve: Sieve,
}

struct Candidate {
    key: Vec<u8>,
    /// The input that sent the key's cells.
    speller: usize,
    /// The inputs that did not match the source.
    in_doubt: Vec<usize>,
    doubt: Doubt,
}

/// Where a side's rows of a key come from.
enum Finder {
    Index(KeyCodec),
    /// With no index, one scan serves all the keys.
    Scanned(SortedRows),
}

/// Lets through every candidate's key and few others, so that a scan keeps few rows.
#[derive(Default)]
struct Sieve {
    hasher: RandomState,
    words: Vec<u64>,
}

impl<'a> Candidates<'a> {
    pub(super) fn new(attempt: &Attempt<'a>, source_written: bool, any_written: bool) -> Self {
        let (plan, range) = (attempt.plan, &attempt.task.shard.range);
        let patience = plan.settle.or(source_written.then_some(DEFAULT_SETTLE)).unwrap_or_default();
        let in_flight = any_written || !patience.is_zero();
        Self { plan, range, in_flight, patience, spool: Sorter::new(SPOOL_MEMORY), sieve: Sieve::default() }
    }

    /// Whether reading the key again could not change the answer.
    pub(super) fn scan_is_final(&self, side: Side, source: &Group, target: &Group) -> bool {
        !self.in_flight && saw_every_row(self.plan, SOURCE, source) && saw_every_row(self.plan, side, target)
    }

    pub(super) fn push(&mut self, merge: &Merge, in_doubt: &[usize], readers: &[Reader]) -> Result<()> {
        let scanned = merge.group(0);
        let speller = if scanned.is_empty() { in_doubt[0] } else { 0 };
        // Where a key can repeat, the merge has already paired off the copies that matched.
        let is_a_version = self.in_flight
            && [0].iter().chain(in_doubt).all(|input| readers[*input].own().key_is_unique)
            && saw_every_row(self.plan, SOURCE, scanned);
        let doubt = Doubt {
            key_cells: leading_cells(merge.group(speller).row(0), self.plan.layout.key_len())?.to_vec(),
            spelt_by_target: speller > 0,
            scanned_rows: Some(scanned.count()),
            since: None,
            versions: Vec::from_iter(is_a_version.then(|| scanned.clone())),
        };
        self.spool(merge.key(), speller, in_doubt, &doubt)
    }

    /// Doubts that an earlier attempt left, of the one target.
    pub(super) fn push_doubts(&mut self, mut doubts: &[u8], target: Side) -> Result<()> {
        let codecs = [self.plan.key_codec(SOURCE)?, self.plan.key_codec(target)?];
        while !doubts.is_empty() {
            let (doubt, mut key) = (Doubt::decode(&mut doubts)?, Vec::new());
            let speller = usize::from(doubt.spelt_by_target);
            codecs[speller].write_key(&doubt.key_cells, &mut key)?;
            self.spool(&key, speller, &[1], &doubt)?;
        }
        Ok(())
    }

    fn spool(&mut self, key: &[u8], speller: usize, in_doubt: &[usize], doubt: &Doubt) -> Result<()> {
        let inputs: Vec<_> = [speller].iter().chain(in_doubt).map(|input| *input as u8).collect();
        let mut record = Vec::new();
        push_cell(&mut record, Some(&inputs));
        doubt.encode(&mut record);
        self.sieve.insert(key);
        self.spool.push(key, &record)
    }

    /// Also sends whatever the findings still hold.
    pub(super) async fn settle(
        mut self,
        readers: &mut [Reader<'_>],
        judges: &[Judge],
        findings: &mut [Findings<'_>],
    ) -> Result<()> {
        let spool = std::mem::replace(&mut self.spool, Sorter::new(0)).finish()?;
        if spool.peek().is_some() {
            self.look_up(spool, readers, judges, findings).await?;
        }
        for findings in findings {
            findings.flush().await?;
        }
        Ok(())
    }

    async fn look_up(
        &self,
        mut spool: SortedRows,
        readers: &mut [Reader<'_>],
        judges: &[Judge],
        findings: &mut [Findings<'_>],
    ) -> Result<()> {
        let now = Timestamp::now();
        // The source's snapshot first, so that a replica has had a moment to catch up with it.
        for reader in readers.iter_mut() {
            if let Err(error) = reader.begin().await {
                reader.fail(error);
            }
        }
        let opened =
            together(readers.iter_mut().map(|reader| Finder::open(reader, self.range, &self.sieve)).collect()).await;
        let mut finders = survivors(readers, opened)?;
        let sides: Vec<_> = readers.iter().map(|reader| reader.side).collect();
        let widest = self.plan.sides.values().map(|side| side.table.estimated_row_bytes).max().unwrap_or(1);
        let batch_size = (LOOK_UP_BYTES / widest.max(1)).clamp(1, LOOK_UP_KEYS) as usize;

        while spool.peek().is_some() {
            let batch = take_batch(&mut spool, batch_size)?;
            let finds = readers.iter_mut().zip(&mut finders).enumerate();
            let finds = finds.map(|(input, (reader, finder))| find(input, reader, finder.as_mut(), &sides, &batch));
            let found = together(finds.collect()).await;
            let found = survivors(readers, found)?;
            for (place, Candidate { in_doubt, doubt, .. }) in batch.iter().enumerate() {
                for &input in in_doubt {
                    let (Some(source), Some(target)) = (&found[0], &found[input]) else { continue };
                    self.rule(
                        doubt,
                        now,
                        &judges[input - 1],
                        [&source[place], &target[place]],
                        &mut findings[input - 1],
                    )
                    .await?;
                }
            }
        }
        end_snapshots(readers).await
    }

    async fn rule(
        &self,
        doubt: &Doubt,
        now: Timestamp,
        judge: &Judge,
        [source, target]: [&Group; 2],
        findings: &mut Findings<'_>,
    ) -> Result<()> {
        let scanned = doubt.scanned_rows.unwrap_or_else(|| findings.count_rows(source, target));
        // Once a key has begun to wait, it has its whole time, even if the source has gone quiet.
        let patience = if doubt.since.is_some() { self.plan.settle.unwrap_or(DEFAULT_SETTLE) } else { self.patience };
        let since = doubt.since.unwrap_or(now);
        let waited = Duration::try_from(now.duration_since(since)).unwrap_or_default();
        let row = if source.is_empty() { target.row(0) } else { source.row(0) };
        match doubt.rule(judge, source, target, waited < patience)? {
            Ruling::Final(judgement) => findings.record(judge, scanned, source, target, judgement).await,
            Ruling::Unsettled => findings.record_unsettled(row, source.is_empty()).await,
            Ruling::Wait => {
                let key_cells = leading_cells(row, self.plan.layout.key_len())?.to_vec();
                let (spelt_by_target, versions) = (source.is_empty(), doubt.versions.clone());
                let mut doubt =
                    Doubt { key_cells, spelt_by_target, scanned_rows: Some(scanned), since: Some(since), versions };
                doubt.add_version(source);
                findings.record_doubt(&doubt, waited.clamp(SHORTEST_WAIT, LONGEST_WAIT).min(patience - waited)).await
            }
        }
    }
}

fn saw_every_row(plan: &Plan, side: Side, scanned: &Group) -> bool {
    !plan.scan_may_miss_rows() || (plan.sides[&side].key_is_unique && !scanned.is_empty())
}

fn take_batch(spool: &mut SortedRows, size: usize) -> Result<Vec<Candidate>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while let Some((key, mut record)) = spool.peek().filter(|_| batch.len() < size && bytes < LOOK_UP_BYTES) {
        bytes += record.len() as u64;
        let mut inputs = take_cell(&mut record)?.unwrap_or_default().iter().map(|input| usize::from(*input));
        let speller = inputs.next().unwrap_or(0);
        // A recheck can be given a key twice, as both changed and extra.
        if batch.last().is_none_or(|last: &Candidate| last.key != key) {
            batch.push(Candidate {
                key: key.to_vec(),
                speller,
                in_doubt: inputs.collect(),
                doubt: Doubt::decode(&mut record)?,
            });
        }
        spool.advance()?;
    }
    Ok(batch)
}

impl Finder {
    async fn open(reader: &mut Reader<'_>, range: &Range, sieve: &Sieve) -> Result<Self> {
        let plan = reader.plan;
        if reader.own().can_look_up {
            return Ok(Self::Index(plan.key_codec(reader.side)?));
        }
        // A keyless row that differs only in an ignored column is another row, which the filter left out.
        let query =
            if plan.layout.keyless { Query::chosen_rows(plan, reader.side) } else { Query::all_rows(reader.own()) };
        // Where a side has no index, the plan keeps each key within one shard.
        let query = query.in_range(plan, reader.side, range)?;
        Ok(Self::Scanned(reader.sort(&query, &|key| sieve.may_hold(key)).await?))
    }
}

/// One group for each candidate.
async fn find(
    input: usize,
    reader: &mut Reader<'_>,
    finder: Option<&mut Finder>,
    sides: &[Side],
    batch: &[Candidate],
) -> Result<Vec<Group>> {
    if let Some(error) = &reader.error {
        return Err(error.clone());
    }
    let mut groups = vec![Group::default(); batch.len()];
    let wanted = batch.iter().enumerate().filter(|(_, candidate)| input == 0 || candidate.in_doubt.contains(&input));
    let wanted: Vec<_> = wanted.collect();
    match finder {
        Some(Finder::Scanned(rows)) => {
            for (place, candidate) in wanted {
                while let Some((key, row)) = rows.peek().filter(|(key, _)| *key <= &candidate.key[..]) {
                    if key == candidate.key {
                        groups[place].push(row, 1)?;
                    }
                    rows.advance()?;
                }
            }
        }
        Some(Finder::Index(codec)) if !wanted.is_empty() => {
            let (plan, own) = (reader.plan, reader.own());
            let key_len = plan.layout.key_len();
            let mut keys = Vec::new();
            let mut places = HashMap::new();
            for (place, Candidate { key, speller, doubt, .. }) in wanted {
                keys.push(leading_values(&doubt.key_cells, &plan.sides[&sides[*speller]].columns[..key_len])?);
                places.insert(&key[..], place);
            }
            let conditions = vec![Condition::KeyIn(&own.columns[..key_len], keys)];
            reader.start(&Query { conditions, ..Query::all_rows(own) }).await?;
            let mut key = Vec::new();
            while let Some(rows) = reader.next_batch().await? {
                for row in rows.iter() {
                    // The server's idea of equal may be wider than ours, as under a collation that ignores case.
                    key.clear();
                    codec.write_key(row, &mut key)?;
                    if let Some(&place) = places.get(&key[..]) {
                        groups[place].push(row, 1)?;
                    }
                }
            }
        }
        _ => {}
    }
    Ok(groups)
}

impl Sieve {
    fn bit(&self, key: &[u8]) -> (usize, u64) {
        let bit = self.hasher.hash_one(key) % SIEVE_BITS;
        ((bit / 64) as usize, 1 << (bit % 64))
    }

    fn insert(&mut self, key: &[u8]) {
        self.words.resize((SIEVE_BITS / 64) as usize, 0);
        let (word, mask) = self.bit(key);
        self.words[word] |= mask;
    }

    fn may_hold(&self, key: &[u8]) -> bool {
        let (word, mask) = self.bit(key);
        self.words.get(word).is_some_and(|word| word & mask != 0)
    }
}
