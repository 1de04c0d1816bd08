//! Compares one shard of the source with every target, in up to three steps.
//!
//! 1. [`digests`] proves most rows equal inside the databases, if the task asks for that.
//! 2. [`scan`] merges the remaining rows, in the same snapshots.
//! 3. [`settle`] re-reads a key that did not match, if the scan may have missed some of its rows or a write may
//!    have been in flight.
//!
//! A target that fails at any step loses its whole result, and the others go on.

mod digests;
mod findings;
mod scan;
mod settle;

use findings::Findings;
use jiff::Timestamp;
use rowcall_common::Result;
use rowcall_common::merge::Judge;
use rowcall_common::plan::{Plan, SidePlan};
use rowcall_common::shard::Outcome;
use rowcall_db::Link;
use settle::Candidates;

use crate::reader::{Reader, survivors, together};
use crate::slot::Attempt;

pub(crate) async fn run(attempt: &Attempt<'_>, links: &mut [Link]) -> Outcome {
    let read_from = Timestamp::now();
    let mut readers = Reader::all(attempt, links);
    let mut findings: Vec<_> = readers[1..].iter().map(|target| Findings::new(attempt, target.side)).collect();
    let compared = compare(attempt, &mut readers, &mut findings).await;
    let result = |(target, findings): (&Reader, Findings)| {
        let error = target.error.clone().or(compared.clone().err());
        (target.side, error.map_or(Ok(findings.tally), Err))
    };
    let targets = readers[1..].iter().zip(findings).map(result).collect();
    Outcome { targets, read_from, read_until: Timestamp::now(), unproven: compared.ok().flatten() }
}

/// Returns the part of the shard that digests left unproven.
async fn compare<'a>(
    attempt: &Attempt<'a>,
    readers: &mut [Reader<'a>],
    findings: &mut [Findings<'_>],
) -> Result<Option<f64>> {
    let judges = judges(attempt.plan, readers)?;
    let begun = together(readers.iter_mut().map(Reader::begin).collect()).await;
    let written_meanwhile = survivors(readers, begun)?.contains(&Some(true));

    let proof = digests::prove(attempt, readers).await?;
    for findings in findings.iter_mut() {
        findings.count_equal_rows(proof.equal_rows);
    }
    let mut candidates = Candidates::new(attempt, written_meanwhile);
    if let Some(remainder) = &proof.remainder {
        scan::merge(attempt, remainder, readers, &judges, findings, &mut candidates).await?;
    }
    end_snapshots(readers).await?;

    candidates.settle(readers, &judges, findings).await?;
    for findings in findings {
        findings.flush().await?;
    }
    Ok(proof.unproven)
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
