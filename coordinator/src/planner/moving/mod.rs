//! Plans an archive or a restore: refuses whatever could lose data, makes the tables that are lacking, and cuts the
//! source by its key, or the files by their parts.

mod destination;
mod source;
mod survey;

use std::time::Duration;

use jiff::Timestamp;
use rowcall_common::archive::{Mode, MovePlan, MoveSpec};
use rowcall_common::plan::{Plan, Purpose, Sharding, SourceColumns};
use rowcall_common::spec::{JobSpec, SOURCE, ShardBy, Work};
use rowcall_common::{Code, Error, Result};
use rowcall_files::Access;
pub(super) use survey::survey;

use super::probe::Probe;
use super::{Planner, pairing};
use crate::store::{Paired, ResultRow, Survey};

/// Small enough that all connections have work until near the end.
const SHARD_ROWS: u64 = 100_000;
/// Before the job's time is up, so that the batches under way can end.
const LONGEST_WIND_DOWN: Duration = Duration::from_secs(2);

fn refused(why: impl std::fmt::Display) -> Error {
    Code::Invalid.error(format!("refused: {why}"))
}

impl Planner {
    pub(super) async fn plan_moves(&mut self, survey: &Survey, results: &[ResultRow]) -> Result<()> {
        let spec = self.spec.clone();
        for results in together(&spec, results) {
            match plan(&spec, &mut self.probes, survey, results, &self.archives, self.started).await {
                Ok((plan, is_ordered)) => {
                    if is_ordered {
                        let job = self.job;
                        self.dispatcher.call(move |dispatcher| dispatcher.take_turns(job)).await?;
                    }
                    let ignored: Vec<_> = spec.ignore.iter().map(String::as_str).collect();
                    let lanes =
                        results.iter().map(|result| (result, Paired::of(&spec, &plan, SOURCE, &ignored))).collect();
                    self.resume_or_run(plan, lanes).await?;
                }
                Err(error) => self.fail(results.iter().map(|result| result.key).collect(), error).await?,
            }
        }
        Ok(())
    }
}

/// One table's results, in the groups that share a plan: a table with its followers, or each of its folders alone.
pub(super) fn together<'a>(spec: &JobSpec, results: &'a [ResultRow]) -> Vec<&'a [ResultRow]> {
    results.chunks(if matches!(spec.work, Work::Restore(_)) { 1 } else { results.len() }).collect()
}

/// Also says whether the job's shards must run one at a time. Writes nothing unless the job is to be applied.
pub(super) async fn plan(
    spec: &JobSpec,
    probes: &mut [Probe],
    survey: &Survey,
    results: &[ResultRow],
    archives: &Access,
    started: Timestamp,
) -> Result<(Plan, bool)> {
    let moving: &MoveSpec = spec.moving().ok_or_else(|| Code::Internal.error("the job moves nothing"))?;
    let (mode, destination) = match spec.work {
        Work::Restore(_) => (Mode::Restore, Some(0)),
        _ => (if moving.keep { Mode::Copy } else { Mode::Move }, moving.to_database.then_some(1)),
    };
    if let Some(fault) = &survey.tables[results[0].position].fault {
        return Err(Code::Invalid.error(fault));
    }
    let mut ways = match mode {
        Mode::Restore => vec![source::in_files(spec, survey, &results[0], archives).await?],
        _ => source::in_database(spec, &mut probes[SOURCE], survey, results, mode).await?,
    };
    let mut is_ordered = moving.follow;
    if let Some(side) = destination {
        for way in &mut ways {
            destination::arrange(spec, &mut probes[side], survey, way, mode).await?;
            is_ordered |= mode == Mode::Restore && way.route.target.as_ref().is_some_and(|it| !it.referrers.is_empty());
        }
        if moving.apply && mode != Mode::Restore {
            destination::prepare_ledger(&mut probes[side], &ways).await?;
        }
    }

    let first = &ways[0].route;
    let key = first.key().iter().map(|column| column.name.clone()).collect();
    let by_key = JobSpec {
        key,
        shard_by: Some(ShardBy::Key),
        window: spec.window.clone(),
        filter: spec.filter.clone(),
        ..JobSpec::default()
    };
    let (keys, _) = SourceColumns::choose(&first.source, &by_key)?.key_only().pair_with(&first.source)?;
    if mode != Mode::Restore {
        pairing::check_filter(spec, &mut probes[SOURCE], &first.source).await?;
    }
    let facts = probes[SOURCE].facts()?;
    let members = [facts.member(SOURCE, &first.source, &keys)];
    let sharding = if mode == Mode::Restore { Sharding::WHOLE } else { Sharding::choose(&by_key, &members) };
    let plan = Plan::new(spec, &survey.clock, &members, sharding)?;
    let stop_after = spec.limits.max_duration.map(|limit| limit - (limit / 10).min(LONGEST_WIND_DOWN));
    let moves = MovePlan {
        mode,
        spec: moving.clone(),
        run: format!("{:016x}", started.as_microsecond()),
        stop_at: stop_after.and_then(|limit| started.checked_add(limit).ok()),
        routes: ways.into_iter().map(|way| way.route).collect(),
    };
    Ok((plan.serving(Purpose::Move(moves), SHARD_ROWS), is_ordered))
}
