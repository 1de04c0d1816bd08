//! Compares one shard of the source with every target, in up to three steps.
//!
//! 1. [`digests`] proves most rows equal inside the databases, if the task asks for that.
//! 2. [`scan`] merges the remaining rows, in the same snapshots.
//! 3. [`settle`] re-reads a key that did not match, if the scan may have missed some of its rows or a write may
//!    have been in flight. Where a target may yet catch up, the key goes back to the coordinator as a doubt.
//!
//! A target that fails at any step loses its whole result, and the others go on.

mod counts;
mod digests;
mod findings;
mod scan;
mod settle;

use findings::Findings;
use futures::future::join_all;
use jiff::Timestamp;
use rowcall_common::merge::Judge;
use rowcall_common::plan::{Plan, SidePlan};
use rowcall_common::shard::{Outcome, Pass};
use rowcall_common::{Code, Result};
use rowcall_db::Link;
use settle::Candidates;

use crate::reader::{Reader, survivors, together};
use crate::slot::Attempt;

enum Ending {
    Compared {
        unproven: Option<f64>,
        source_written: bool,
    },
    /// Nothing has been found or sent yet.
    DigestRefused,
}

pub(crate) async fn run(attempt: &Attempt<'_>, links: &mut [Link]) -> Outcome {
    let mut task = attempt.task.clone();
    loop {
        let attempt = &Attempt { task: &task, ..*attempt };
        let read_from = Timestamp::now();
        let mut readers = Reader::all(attempt, links);
        let mut findings: Vec<_> = readers[1..].iter().map(|target| Findings::new(attempt, target.side)).collect();
        let (unproven, source_written, failure) = match compare(attempt, &mut readers, &mut findings).await {
            Ok(Ending::Compared { unproven, source_written }) => (unproven, source_written, None),
            Err(error) => (None, false, Some(error)),
            // Rows can always be read, where a digest may trip on a value or be denied a function.
            Ok(Ending::DigestRefused) => {
                join_all(links.iter_mut().map(Link::close_unless_at_rest)).await;
                task.pass = Pass::Rows;
                continue;
            }
        };
        let result = |(target, findings): (&Reader, Findings)| {
            (target.side, target.error.clone().or(failure.clone()).map_or(Ok(findings.tally), Err))
        };
        let targets = readers[1..].iter().zip(findings).map(result).collect();
        return Outcome { targets, read_from, read_until: Timestamp::now(), unproven, source_written };
    }
}

async fn compare<'a>(
    attempt: &Attempt<'a>,
    readers: &mut [Reader<'a>],
    findings: &mut [Findings<'_>],
) -> Result<Ending> {
    let judges = judges(attempt.plan, readers)?;
    let begun = together(readers.iter_mut().map(Reader::begin).collect()).await;
    let written = survivors(readers, begun)?;
    let source_written = written[0] == Some(true);
    let mut candidates = Candidates::new(attempt, source_written, written.contains(&Some(true)));
    if attempt.task.pass == Pass::Doubts {
        end_snapshots(readers).await?;
        candidates.push_doubts(attempt.doubts, readers[1].side)?;
        candidates.settle(readers, &judges, findings).await?;
        return Ok(Ending::Compared { unproven: None, source_written });
    }

    if attempt.task.pass == Pass::Count {
        let rows = counts::count(attempt, readers, findings).await?;
        end_snapshots(readers).await?;
        readers[0].keep_pace(rows).await;
        return Ok(Ending::Compared { unproven: None, source_written });
    }
    let proof = digests::prove(attempt, readers).await;
    let refused =
        |reader: &Reader| reader.error.as_ref().is_some_and(|error| matches!(error.code, Code::Query | Code::Denied));
    if attempt.task.pass != Pass::Rows && readers.iter().any(refused) {
        return Ok(Ending::DigestRefused);
    }
    let proof = proof?;
    for findings in findings.iter_mut() {
        findings.count_equal_rows(proof.equal_rows);
    }
    if let Some(remainder) = &proof.remainder {
        scan::merge(attempt, remainder, readers, &judges, findings, &mut candidates).await?;
    }
    end_snapshots(readers).await?;

    readers[0].keep_pace(proof.equal_rows).await;
    candidates.settle(readers, &judges, findings).await?;
    Ok(Ending::Compared { unproven: proof.unproven, source_written })
}

async fn end_snapshots(readers: &mut [Reader<'_>]) -> Result<()> {
    let ended = together(readers.iter_mut().map(Reader::end).collect()).await;
    survivors(readers, ended).map(drop)
}

fn judges(plan: &Plan, readers: &[Reader]) -> Result<Vec<Judge>> {
    let kinds = |side: &SidePlan| side.columns.iter().map(|column| column.kind.clone()).collect::<Vec<_>>();
    let zone = plan.zone()?;
    let judge = |target: &Reader| Judge::new(&kinds(plan.source()), &kinds(target.own()), &plan.tolerances, &zone);
    Ok(readers[1..].iter().map(judge).collect())
}
