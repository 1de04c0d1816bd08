//! Compares the sides of one shard, in up to three steps.
//!
//! 1. [`digests`] proves most rows equal inside the databases, if the task asks for that.
//! 2. [`scan`] merges the remaining rows, in the same snapshots.
//! 3. [`settle`] re-reads a key that did not match, if the scan may have missed some of its rows or a write may
//!    have been in flight. Where a side may yet catch up, the key goes back to the coordinator as a doubt.
//!
//! A [`Referee`] says who is right about such a key: the source, or the majority. A target that fails at any step
//! loses its whole result, and the others go on. A node that fails ends the attempt, since it has a part in every vote.

mod against_source;
mod by_majority;
mod counts;
mod digests;
mod record;
mod scan;
mod settle;

use against_source::AgainstSource;
use async_trait::async_trait;
use by_majority::ByMajority;
use futures::future::join_all;
use jiff::Timestamp;
use rowcall_common::merge::{Group, Merge};
use rowcall_common::plan::Purpose;
use rowcall_common::shard::{Outcome, Pass};
use rowcall_common::{Code, Result};
use rowcall_db::Link;
use settle::{Candidate, Candidates, Look};

use crate::findings::Findings;
use crate::reader::{Reader, survivors, together};
use crate::slot::Attempt;

/// Rules on the keys that the sides do not hold alike. Inputs are the readers' places.
#[async_trait]
trait Referee<'a>: Send {
    /// One for each of the task's lanes.
    fn lanes(&mut self) -> &mut [Findings<'a>];

    /// Records the merge's key, or passes it on to be read again.
    async fn scanned(
        &mut self,
        merge: &Merge<'_>,
        readers: &mut [Reader<'a>],
        later: &mut Candidates<'a>,
    ) -> Result<()>;

    /// `groups` has the rows of each input that has not failed.
    async fn looked_up(&mut self, candidate: &Candidate, groups: &[Option<&Group>], look: Look) -> Result<()>;
}

#[derive(Default)]
struct Compared {
    unproven: Option<f64>,
    source_written: bool,
}

pub(crate) async fn run(attempt: &Attempt<'_>, links: &mut [Link]) -> Result<Outcome> {
    let mut task = attempt.task.clone();
    loop {
        let attempt = &Attempt { task: &task, ..*attempt };
        let readers = Reader::all(attempt, links);
        let outcome = match &attempt.plan.purpose {
            Purpose::Vote(labels) => try_once(attempt, &mut ByMajority::new(attempt, labels, &readers)?, readers).await,
            _ => try_once(attempt, &mut AgainstSource::new(attempt, &readers)?, readers).await,
        };
        if let Some(outcome) = outcome {
            return Ok(outcome);
        }
        // Rows can always be read, where a digest may trip on a value or be denied a function.
        join_all(links.iter_mut().map(Link::close_unless_at_rest)).await;
        task.pass = Pass::Rows;
    }
}

/// `None` if a digest was refused, by when nothing has been found or sent.
async fn try_once<'a>(
    attempt: &Attempt<'a>,
    referee: &mut dyn Referee<'a>,
    mut readers: Vec<Reader<'a>>,
) -> Option<Outcome> {
    let read_from = Timestamp::now();
    // Every node of a vote may have failed on this shard already.
    let compared =
        if readers.is_empty() { Ok(Some(Compared::default())) } else { compare(attempt, &mut readers, referee).await };
    let (Compared { unproven, source_written }, mut failure) = match compared {
        Ok(compared) => (compared?, None),
        Err(error) => (Compared::default(), Some(error)),
    };
    if attempt.plan.lanes_are_joint() && readers.iter().any(|reader| reader.error.is_some()) {
        // The coordinator has the shard read again, with or without that node.
        failure = None;
    }
    let result = |findings: &mut Findings| {
        let own = readers.iter().find(|reader| reader.side == findings.lane).and_then(|reader| reader.error.clone());
        (findings.lane, own.or(failure.clone()).map_or(Ok(std::mem::take(&mut findings.tally)), Err))
    };
    let lanes = referee.lanes().iter_mut().map(result).collect();
    Some(Outcome { lanes, read_from, read_until: Timestamp::now(), unproven, source_written })
}

async fn compare<'a>(
    attempt: &Attempt<'a>,
    readers: &mut [Reader<'a>],
    referee: &mut dyn Referee<'a>,
) -> Result<Option<Compared>> {
    let begun = together(readers.iter_mut().map(Reader::begin).collect()).await;
    let written = survivors(readers, begun)?;
    let any_written = written.contains(&Some(true));
    let source_written = if attempt.plan.lanes_are_joint() { any_written } else { written[0] == Some(true) };
    let mut candidates = Candidates::new(attempt, source_written, any_written);
    let (mut unproven, mut rows_not_sent) = (None, 0);
    match attempt.task.pass {
        Pass::Doubts => candidates.push_doubts(attempt.doubts, readers.len())?,
        Pass::Count => rows_not_sent = counts::count(attempt, readers, referee.lanes()).await?,
        Pass::Rows | Pass::Buckets | Pass::Whole => {
            let proof = digests::prove(attempt, readers).await;
            let refused = |reader: &Reader| {
                reader.error.as_ref().is_some_and(|error| matches!(error.code, Code::Query | Code::Denied))
            };
            if attempt.task.pass != Pass::Rows && readers.iter().any(refused) {
                return Ok(None);
            }
            let proof = proof?;
            (unproven, rows_not_sent) = (proof.unproven, proof.equal_rows);
            tally_rows(referee.lanes(), readers, proof.equal_rows, |_| proof.equal_rows);
            if let Some(remainder) = &proof.remainder {
                scan::merge(attempt, remainder, readers, referee, &mut candidates).await?;
            }
        }
    }
    end_snapshots(readers).await?;
    readers[0].keep_pace(rows_not_sent).await;
    candidates.settle(readers, referee).await?;
    Ok(Some(Compared { unproven, source_written }))
}

/// Adds to each lane the rows that its own input read, and those of the first input as the source's.
fn tally_rows(lanes: &mut [Findings], readers: &[Reader], matched: u64, rows_of: impl Fn(usize) -> u64) {
    for findings in lanes {
        if let Some(input) = readers.iter().position(|reader| reader.side == findings.lane) {
            findings.count_rows(rows_of(0), rows_of(input));
            findings.tally.counts.matched += matched;
        }
    }
}

async fn end_snapshots(readers: &mut [Reader<'_>]) -> Result<()> {
    let ended = together(readers.iter_mut().map(Reader::end).collect()).await;
    survivors(readers, ended).map(drop)
}
