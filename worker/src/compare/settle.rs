//! Settles candidates by reading all the rows of their keys again, whatever shard, filter or window those
//! fall in. It runs after the scan's snapshots have ended, on the same connections.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use rowcall_common::Result;
use rowcall_common::merge::{Group, Judge, Merge};
use rowcall_common::plan::Plan;
use rowcall_common::row::{leading_cells, push_cell, take_cell};
use rowcall_common::shard::{Range, leading_values};
use rowcall_common::spec::{SOURCE, Side};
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

pub(super) struct Candidates<'a> {
    plan: &'a Plan,
    range: &'a Range,
    written_meanwhile: bool,
    spool: Sorter,
    sieve: Sieve,
    record: Vec<u8>,
}

struct Candidate {
    key: Vec<u8>,
    /// The key's cells, as this input sent them.
    spelling: (usize, Vec<u8>),
    /// The inputs that did not match the source.
    in_doubt: Vec<usize>,
    scanned: Group,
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
    pub(super) fn new(attempt: &Attempt<'a>, written_meanwhile: bool) -> Self {
        let (plan, range) = (attempt.plan, &attempt.task.shard.range);
        Self {
            plan,
            range,
            written_meanwhile,
            spool: Sorter::new(SPOOL_MEMORY),
            sieve: Sieve::default(),
            record: Vec::new(),
        }
    }

    /// Whether reading the key again could not change the answer.
    pub(super) fn scan_is_final(&self, side: Side, source: &Group, target: &Group) -> bool {
        !self.written_meanwhile && saw_every_row(self.plan, SOURCE, source) && saw_every_row(self.plan, side, target)
    }

    /// Whether a candidate's source rows are all that its key had then. Where a key can repeat, the merge has
    /// already paired off the copies that matched.
    fn scanned_a_version(&self, side: Side, candidate: &Candidate) -> bool {
        self.written_meanwhile
            && [SOURCE, side].iter().all(|side| self.plan.sides[side].key_is_unique)
            && saw_every_row(self.plan, SOURCE, &candidate.scanned)
    }

    pub(super) fn push(&mut self, merge: &Merge, in_doubt: &[usize]) -> Result<()> {
        let speller = if merge.group(0).is_empty() { in_doubt[0] } else { 0 };
        let inputs: Vec<_> = [speller].iter().chain(in_doubt).map(|input| *input as u8).collect();
        self.record.clear();
        push_cell(&mut self.record, Some(&inputs));
        push_cell(&mut self.record, Some(leading_cells(merge.group(speller).row(0), self.plan.layout.key_len())?));
        merge.group(0).encode(&mut self.record);
        self.sieve.insert(merge.key());
        self.spool.push(merge.key(), &self.record)
    }

    pub(super) async fn settle(
        mut self,
        readers: &mut [Reader<'_>],
        judges: &[Judge],
        findings: &mut [Findings<'_>],
    ) -> Result<()> {
        let mut spool = std::mem::replace(&mut self.spool, Sorter::new(0)).finish()?;
        if spool.peek().is_none() {
            return Ok(());
        }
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
            for (place, candidate) in batch.iter().enumerate() {
                for &input in &candidate.in_doubt {
                    let (Some(source), Some(target)) = (&found[0], &found[input]) else { continue };
                    let (judge, source, target) = (&judges[input - 1], &source[place], &target[place]);
                    let mut judgement = judge.judge(source, target)?;
                    if !judgement.findings.is_empty() && self.scanned_a_version(sides[input], candidate) {
                        // The target may hold the version that the scan read.
                        let earlier = judge.judge(&candidate.scanned, target)?;
                        judgement = if earlier.findings.is_empty() { earlier } else { judgement };
                    }
                    findings[input - 1].record(judge, candidate.scanned.count(), source, target, judgement).await?;
                }
            }
        }
        end_snapshots(readers).await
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
        let spelling = (inputs.next().unwrap_or(0), take_cell(&mut record)?.unwrap_or_default().to_vec());
        batch.push(Candidate {
            key: key.to_vec(),
            spelling,
            in_doubt: inputs.collect(),
            scanned: Group::decode(record)?,
        });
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
            for (place, Candidate { key, spelling: (speller, cells), .. }) in wanted {
                keys.push(leading_values(cells, &plan.sides[&sides[*speller]].columns[..key_len])?);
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
