//! Feeds the merge from the readers, and passes on each key that did not match.

use rowcall_common::Result;
use rowcall_common::merge::{Merge, Step};

use super::digests::Remainder;
use super::settle::Candidates;
use super::{Referee, tally_rows};
use crate::reader::{Reader, check_worth_going_on, survivors, together};
use crate::slot::Attempt;

pub(super) async fn merge<'a>(
    attempt: &Attempt<'a>,
    remainder: &Remainder<'_>,
    readers: &mut [Reader<'a>],
    referee: &mut dyn Referee<'a>,
    candidates: &mut Candidates<'a>,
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
    let judges =
        readers[1..].iter().map(|other| plan.judge(readers[0].side, other.side)).collect::<Result<Vec<_>>>()?;
    let mut merge = Merge::new(codecs?, &judges);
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
                referee.scanned(&merge, readers, candidates).await?;
                continue;
            }
        };
        readers[input].fail(error);
        check_worth_going_on(readers)?;
        merge.abandon(input);
    }
    readers[0].progress = None;

    tally_rows(referee.lanes(), readers, merge.equal_rows(), |input| merge.rows(input));
    Ok(())
}
