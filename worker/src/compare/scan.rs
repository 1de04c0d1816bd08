//! Feeds the merge from the readers, and passes on each key that did not match.

use rowcall_common::Result;
use rowcall_common::merge::{Judge, Merge, Step};

use super::digests::Remainder;
use super::findings::Findings;
use super::settle::Candidates;
use crate::reader::{Reader, check_worth_going_on, survivors, together};
use crate::slot::Attempt;

pub(super) async fn merge<'a>(
    attempt: &Attempt<'a>,
    remainder: &Remainder<'_>,
    readers: &mut [Reader<'a>],
    judges: &[Judge],
    findings: &mut [Findings<'_>],
    candidates: &mut Candidates<'_>,
) -> Result<()> {
    let Attempt { plan, task, .. } = *attempt;
    // Asked for a few rows in order, a server would walk the whole index for them.
    let by_server = plan.server_sorted && matches!(remainder, Remainder::WholeShard);
    let queries: Result<Vec<_>> =
        readers.iter().map(|reader| remainder.query(plan, reader.side, &task.shard)).collect();
    readers[0].progress = Some(attempt.rows_read);
    let starts = readers.iter_mut().zip(queries?).map(|(reader, query)| reader.start_in_key_order(query, by_server));
    let started = together(starts.collect()).await;
    survivors(readers, started)?;

    let codecs: Result<Vec<_>> = readers.iter().map(|reader| plan.key_codec(reader.side)).collect();
    let mut merge = Merge::new(codecs?, judges);
    loop {
        let (input, error) = match merge.step() {
            Step::Done => break,
            Step::Failed(input, error) => (input, error),
            Step::Hungry(input) => match readers[input].next_batch().await {
                Ok(batch) => {
                    merge.feed(input, batch);
                    continue;
                }
                Err(error) => (input, error),
            },
            Step::Candidate => {
                judge_candidate(&merge, readers, judges, findings, candidates).await?;
                continue;
            }
        };
        readers[input].fail(error);
        check_worth_going_on(readers)?;
        merge.abandon(input);
    }
    readers[0].progress = None;

    for (target, findings) in findings.iter_mut().enumerate() {
        let counts = &mut findings.tally.counts;
        counts.matched += merge.equal_rows();
        counts.source_rows += merge.rows(0);
        counts.target_rows += merge.rows(target + 1);
    }
    Ok(())
}

async fn judge_candidate(
    merge: &Merge<'_>,
    readers: &mut [Reader<'_>],
    judges: &[Judge],
    findings: &mut [Findings<'_>],
    candidates: &mut Candidates<'_>,
) -> Result<()> {
    let source = merge.group(0);
    let mut in_doubt = Vec::new();
    for (input, (judge, findings)) in (1..).zip(judges.iter().zip(findings)) {
        if readers[input].error.is_some() {
            continue;
        }
        let target = merge.group(input);
        let judgement = judge.judge(source, target)?;
        if judgement.findings.is_empty() || candidates.scan_is_final(readers[input].side, source, target) {
            findings.record(judge, source.count(), source, target, judgement).await?;
        } else {
            in_doubt.push(input);
        }
    }
    if in_doubt.is_empty() { Ok(()) } else { candidates.push(merge, &in_doubt, readers) }
}
