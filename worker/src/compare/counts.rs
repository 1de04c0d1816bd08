//! Counts a shard's rows on each side, and compares nothing: only a whole table's totals say anything.

use rowcall_common::Result;
use rowcall_common::shard::Range;
use rowcall_db::Query;

use crate::findings::Findings;
use crate::reader::{Reader, survivors, together};
use crate::slot::Attempt;

/// Returns the source's count.
pub(super) async fn count(
    attempt: &Attempt<'_>,
    readers: &mut [Reader<'_>],
    findings: &mut [Findings<'_>],
) -> Result<u64> {
    let range = &attempt.task.shard.range;
    let counted = together(readers.iter_mut().map(|reader| count_side(reader, range)).collect()).await;
    // A side that failed has no count, and loses its result.
    let counts: Vec<_> = survivors(readers, counted)?.into_iter().map(Option::unwrap_or_default).collect();
    super::tally_rows(findings, readers, 0, |input| counts[input]);
    Ok(counts[0])
}

async fn count_side(reader: &mut Reader<'_>, range: &Range) -> Result<u64> {
    reader.count(Query::shard_rows(reader.plan, reader.side, range)?).await
}
