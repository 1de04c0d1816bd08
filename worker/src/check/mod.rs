//! Checks rules on one shard.
//!
//! All of a table's row rules share one scan. If it fails in a way that one of them may have caused, they are tried in
//! halves, until the rule at fault stands alone. Violations are spooled, and sent only once their scan has ended.

mod alone;
mod rows;
mod screen;
mod violations;

use std::collections::BTreeMap;

use jiff::Timestamp;
use rowcall_common::check::{CheckPlan, Test, second};
use rowcall_common::shard::{Outcome, Tally};
use rowcall_common::spec::{Lane, SOURCE, Side};
use rowcall_common::{Code, Error, Result};
use rowcall_db::Link;
use violations::Violations;

use crate::reader::Reader;
use crate::slot::Attempt;

pub(crate) async fn run(attempt: &Attempt<'_>, check: &CheckPlan, links: &mut [Link]) -> Outcome {
    let (read_from, mut results) = (Timestamp::now(), BTreeMap::new());
    let mut groups = vec![&attempt.task.lanes[..]];
    while let Some(lanes) = groups.pop() {
        match check_together(attempt, check, lanes, links).await {
            Ok(tallies) => results.extend(lanes.iter().copied().zip(tallies.into_iter().map(Ok))),
            Err(error) if lanes.len() > 1 && may_be_one_rules_fault(&error, check, lanes) => {
                let (first, second) = lanes.split_at(lanes.len() / 2);
                groups.extend([second, first]);
            }
            Err(error) => results.extend(lanes.iter().map(|lane| (*lane, Err(error.clone())))),
        }
    }
    Outcome { lanes: results, read_from, read_until: Timestamp::now(), unproven: None, source_written: false }
}

fn may_be_one_rules_fault(error: &Error, check: &CheckPlan, lanes: &[Lane]) -> bool {
    match error.code {
        Code::Query | Code::Denied | Code::Invalid | Code::NotFound | Code::Unsupported => true,
        Code::Stalled | Code::Busy => lanes.iter().any(|lane| check.rules[lane].rule.has_sql()),
        _ => false,
    }
}

/// One tally for each lane.
async fn check_together(
    attempt: &Attempt<'_>,
    check: &CheckPlan,
    lanes: &[Lane],
    links: &mut [Link],
) -> Result<Vec<Tally>> {
    let sides = links.iter_mut().enumerate().filter(|(side, _)| check.row_key.contains_key(side));
    let reads: Vec<_> = sides.map(|(side, link)| read(attempt, check, lanes, side, link)).collect();
    let mut found = futures::future::join_all(reads).await.into_iter().collect::<Result<Vec<_>>>()?.into_iter();
    let own = found.next().ok_or_else(|| Code::Internal.error("a check has no side"))?;
    // A row that cannot be described spoils the attempt, since some violations may have been sent.
    own.send(attempt, found.next())
        .await
        .map_err(|error| Error { code: if error.code.is_passing() { error.code } else { Code::Internal }, ..error })
}

async fn read<'a>(
    attempt: &Attempt<'a>,
    check: &'a CheckPlan,
    lanes: &[Lane],
    side: Side,
    link: &mut Link,
) -> Result<Violations<'a>> {
    let test = &check.rules[&lanes[0]].rule.test;
    // A query's snapshot checks that it still returns the columns that were planned.
    let mut reader = Reader::new(attempt, if matches!(test, Test::Query { .. }) { second(side) } else { side }, link);
    reader.progress = (side == SOURCE).then_some(attempt.rows_read);
    let mut violations = Violations::new(attempt.plan, check, side, lanes)?;
    let read = async {
        reader.begin().await?;
        match test {
            Test::Query { .. } => alone::query(&mut reader, &mut violations).await?,
            Test::Unique => alone::unique(attempt, &mut reader, &mut violations).await?,
            Test::ForeignKey { .. } => alone::foreign_key(attempt, &mut reader, &mut violations).await?,
            _ => rows::scan(attempt, &mut reader, &mut violations).await?,
        }
        reader.end().await
    };
    if let Err(error) = read.await {
        reader.close().await;
        return Err(reader.fail(error));
    }
    Ok(violations)
}
