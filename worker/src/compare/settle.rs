//! Settles candidates by reading all the rows of their keys again, whatever shard, filter or window those
//! fall in. It runs after the scan's snapshots have ended, on the same connections.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use jiff::Timestamp;
use rowcall_common::Result;
use rowcall_common::merge::{Ballot, Doubt, Group, Merge};
use rowcall_common::plan::Plan;
use rowcall_common::row::{leading_cells, push_cell, take_cell};
use rowcall_common::shard::Range;
use rowcall_common::spec::DEFAULT_SETTLE;
use rowcall_db::Query;
use rowcall_db::lookup::Key;

use super::{Referee, end_snapshots};
use crate::findings::Findings;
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

pub(super) struct Candidate {
    key: Key,
    /// The inputs on which to read it again, in order.
    pub inputs: Vec<usize>,
    pub doubt: Doubt,
}

/// One look at a candidate.
#[derive(Clone, Copy)]
pub(super) struct Look {
    since: Timestamp,
    /// Until the next, unless this is the last.
    pub wait: Option<Duration>,
}

/// Where a side's rows of a key come from.
enum Finder {
    Index,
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
    pub(super) fn scan_is_final(&self, ballots: &[Ballot]) -> bool {
        !self.in_flight && ballots.iter().all(|ballot| saw_every_row(self.plan, *ballot))
    }

    /// The merge's key is in doubt on these inputs. The versions of the first `trusted` of them can clear the others.
    pub(super) fn push(&mut self, merge: &Merge, readers: &[Reader], inputs: &[usize], trusted: usize) -> Result<()> {
        let ballots: Vec<_> = inputs.iter().map(|input| (readers[*input].side, merge.group(*input))).collect();
        let mut doubt = Doubt { scanned_rows: Some(ballots[0].1.count()), ..Doubt::default() };
        spell(&mut doubt, self.plan, &ballots)?;
        // Where a key can repeat, the merge has already paired off the copies that matched.
        if self.in_flight && ballots.iter().all(|(side, _)| self.plan.sides[side].key_is_unique) {
            let seen_whole = ballots[..trusted].iter().filter(|ballot| saw_every_row(self.plan, **ballot));
            seen_whole.for_each(|(side, rows)| doubt.add_version(*side, rows));
        }
        self.spool(merge.key(), inputs, &doubt)
    }

    /// Doubts that an earlier attempt left, which concern every input.
    pub(super) fn push_doubts(&mut self, mut doubts: &[u8], inputs: usize) -> Result<()> {
        let (inputs, mut codecs) = (Vec::from_iter(0..inputs), BTreeMap::new());
        while !doubts.is_empty() {
            let (doubt, mut key) = (Doubt::decode(&mut doubts)?, Vec::new());
            let codec = codecs.entry(doubt.speller).or_insert_with(|| self.plan.key_codec(doubt.speller));
            codec.as_ref().map_err(Clone::clone)?.write_key(&doubt.key_cells, &mut key)?;
            self.spool(&key, &inputs, &doubt)?;
        }
        Ok(())
    }

    fn spool(&mut self, key: &[u8], inputs: &[usize], doubt: &Doubt) -> Result<()> {
        let mut record = Vec::new();
        push_cell(&mut record, Some(&Vec::from_iter(inputs.iter().map(|input| *input as u8))));
        doubt.encode(&mut record);
        self.sieve.insert(key);
        self.spool.push(key, &record)
    }

    /// Also sends whatever the lanes still hold.
    pub(super) async fn settle(mut self, readers: &mut [Reader<'a>], referee: &mut dyn Referee<'a>) -> Result<()> {
        let spool = std::mem::replace(&mut self.spool, Sorter::new(0)).finish()?;
        if spool.peek().is_some() {
            self.look_up(spool, readers, referee).await?;
        }
        for findings in referee.lanes() {
            findings.flush().await?;
        }
        Ok(())
    }

    async fn look_up(
        &self,
        mut spool: SortedRows,
        readers: &mut [Reader<'a>],
        referee: &mut dyn Referee<'a>,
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
        let widest = self.plan.sides.values().map(|side| side.table.estimated_row_bytes).max().unwrap_or(1);
        let batch_size = (LOOK_UP_BYTES / widest.max(1)).clamp(1, LOOK_UP_KEYS) as usize;

        while spool.peek().is_some() {
            let batch = take_batch(&mut spool, batch_size)?;
            let finds = readers.iter_mut().zip(&mut finders).enumerate();
            let finds = finds.map(|(input, (reader, finder))| find(input, reader, finder.as_mut(), &batch));
            let found = together(finds.collect()).await;
            let found = survivors(readers, found)?;
            for (place, candidate) in batch.iter().enumerate() {
                let groups: Vec<_> = found.iter().map(|groups| groups.as_ref().map(|groups| &groups[place])).collect();
                referee.looked_up(candidate, &groups, self.look(&candidate.doubt, now)).await?;
            }
        }
        end_snapshots(readers).await
    }

    fn look(&self, doubt: &Doubt, now: Timestamp) -> Look {
        // Once a key has begun to wait, it has its whole time, even if the source has gone quiet.
        let patience = if doubt.since.is_some() { self.plan.settle.unwrap_or(DEFAULT_SETTLE) } else { self.patience };
        let since = doubt.since.unwrap_or(now);
        let waited = Duration::try_from(now.duration_since(since)).unwrap_or_default();
        Look {
            since,
            wait: (waited < patience).then(|| waited.clamp(SHORTEST_WAIT, LONGEST_WAIT).min(patience - waited)),
        }
    }
}

impl Look {
    /// Sends the key back to wait, with the versions of the first `trusted` ballots.
    pub(super) async fn again(
        self,
        findings: &mut Findings<'_>,
        candidate: &Candidate,
        scanned: u64,
        ballots: &[Ballot<'_>],
        trusted: usize,
    ) -> Result<()> {
        let mut doubt = Doubt { scanned_rows: Some(scanned), since: Some(self.since), ..candidate.doubt.clone() };
        spell(&mut doubt, findings.plan, ballots)?;
        ballots[..trusted].iter().for_each(|(side, rows)| doubt.add_version(*side, rows));
        findings.record_doubt(&doubt, self.wait.unwrap_or_default()).await
    }
}

/// Takes the key from the first side that has it.
fn spell(doubt: &mut Doubt, plan: &Plan, ballots: &[Ballot]) -> Result<()> {
    if let Some((side, rows)) = ballots.iter().find(|(_, rows)| !rows.is_empty()) {
        (doubt.speller, doubt.key_cells) = (*side, leading_cells(rows.row(0), plan.layout.key_len())?.to_vec());
    }
    Ok(())
}

fn saw_every_row(plan: &Plan, (side, scanned): Ballot) -> bool {
    !plan.scan_may_miss_rows() || (plan.sides[&side].key_is_unique && !scanned.is_empty())
}

fn take_batch(spool: &mut SortedRows, size: usize) -> Result<Vec<Candidate>> {
    let (mut batch, mut bytes) = (Vec::<Candidate>::new(), 0);
    while let Some((key, mut record)) = spool.peek() {
        // A recheck can be given a key twice, as both changed and extra.
        if batch.last().is_none_or(|last| last.key.canonical != key) {
            if batch.len() >= size || bytes >= LOOK_UP_BYTES {
                break;
            }
            bytes += record.len() as u64;
            let inputs = take_cell(&mut record)?.unwrap_or_default().iter().map(|input| usize::from(*input)).collect();
            let doubt = Doubt::decode(&mut record)?;
            let key = Key { speller: doubt.speller, cells: doubt.key_cells.clone(), canonical: key.to_vec() };
            batch.push(Candidate { key, inputs, doubt });
        }
        spool.advance()?;
    }
    Ok(batch)
}

impl Finder {
    async fn open(reader: &mut Reader<'_>, range: &Range, sieve: &Sieve) -> Result<Self> {
        let plan = reader.plan;
        if reader.own().can_look_up {
            return Ok(Self::Index);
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
    batch: &[Candidate],
) -> Result<Vec<Group>> {
    if let Some(error) = &reader.error {
        return Err(error.clone());
    }
    let mut groups = vec![Group::default(); batch.len()];
    let wanted = batch.iter().enumerate().filter(|(_, candidate)| candidate.inputs.contains(&input));
    let wanted: Vec<_> = wanted.collect();
    match finder {
        Some(Finder::Scanned(rows)) => {
            for (place, candidate) in wanted {
                while rows.seek(&candidate.key.canonical)? {
                    groups[place].push(rows.peek().unwrap_or_default().1, 1)?;
                    rows.advance()?;
                }
            }
        }
        Some(Finder::Index) if !wanted.is_empty() => {
            let keys: Vec<_> = wanted.iter().map(|(_, candidate)| &candidate.key).collect();
            for ((place, _), group) in wanted.iter().zip(reader.look_up(&keys).await?) {
                groups[*place] = group;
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
