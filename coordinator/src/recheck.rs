//! A recheck is a job of its own, whose one shard for each table and target is the keys that an earlier job reported.

use rowcall_common::plan::Plan;
use rowcall_common::report::JobState;
use rowcall_common::spec::{JobSpec, Side};
use rowcall_common::{Code, Result};

use crate::store::{JobRow, Store};

/// The earlier job's spec, as a recheck of it.
pub(crate) fn spec(store: &Store, earlier: &JobRow) -> Result<JobSpec> {
    let id = &earlier.id;
    if !earlier.spec.kind().compares() {
        return Err(Code::Unsupported.error(format!("job {id} is not a comparison or a vote; run it again instead")));
    }
    if earlier.spec.counts {
        return Err(Code::Unsupported.error(format!("job {id} only counted rows, so it has no keys to read again")));
    }
    if earlier.spec.vote().is_some_and(|vote| vote.judge.is_some()) {
        return Err(Code::Unsupported.error(format!("a judge decided job {id}, so it has no keys to read again")));
    }
    if earlier.state == JobState::Running
        || earlier.survey.is_none()
        || store.results(earlier.key)?.iter().any(|result| !result.complete)
    {
        return Err(Code::Conflict
            .error(format!("job {id} has not read everything; finish it with `rowcall job rerun {id}` first")));
    }
    Ok(JobSpec { recheck_of: Some(id.clone()), idempotency_key: None, ..earlier.spec.clone() })
}

/// Whether the keys that the earlier job stored for this table and target can be looked up under `plan`.
pub(crate) fn check_keys(store: &Store, earlier: &str, result: i64, plan: &Plan, side: Side) -> Result<()> {
    let (paired, has_differences) = store.paired_and_differs(store.same_result_in(earlier, result)?)?;
    let refuse =
        |why: &str| Err(Code::Unsupported.error(format!("{why}, so it cannot be rechecked; compare it again")));
    let Some(layout) = paired.layout else { return refuse("a side had no such table, or lacked a column") };
    if paired.structure.iter().any(|note| note.is_difference) && layout.columns != plan.layout.columns {
        return refuse("the table has columns that were not compared");
    }
    let key = |layout: &rowcall_common::plan::Layout| layout.columns[..layout.key_len()].to_vec();
    if has_differences
        && (key(&layout) != key(&plan.layout)
            || (plan.sides.contains_key(&side) && paired.key_kinds != plan.key_kinds(side)))
    {
        return refuse("the table's key has changed");
    }
    if has_differences && layout.keyless && plan.no_values {
        return refuse("the table has no key and the job kept no values");
    }
    Ok(())
}
