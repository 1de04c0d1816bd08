//! Plans one table: pairs each target with the source, and gives each pair a plan, old or new.

use std::sync::Arc;

use rowcall_common::plan::{Plan, Sharding};
use rowcall_common::{Code, Error, Result};

use super::borders::Cut;
use super::pairing::{self, Source, Target, members};
use super::{Planner, Sighting};
use crate::recheck::check_keys;
use crate::store::{Paired, PlanKey, ResultKey, ResultRow, Survey};

/// A result whose target cannot be read in this run.
pub(super) type Absent<'a> = (&'a ResultRow, Error);

impl Planner {
    pub(super) async fn plan_table(
        &mut self,
        survey: &Survey,
        results: &[ResultRow],
        sighting: &Sighting,
    ) -> Result<()> {
        let source = match pairing::source(&self.spec, &mut self.probes, survey, results[0].position, sighting).await {
            Ok(source) => source,
            Err(error) => return self.fail(results.iter().map(|result| result.key).collect(), error).await,
        };
        let (mut targets, mut absent) = (Vec::new(), Vec::new());
        for result in results {
            match pairing::target(&self.spec, &mut self.probes, survey, &source, result, sighting).await {
                Ok(Some(target)) => targets.push(target),
                Ok(None) => self.note_missing_table(survey, result).await,
                Err(error) => {
                    self.fail(vec![result.key], error.clone()).await?;
                    absent.push((result, error));
                }
            }
        }

        let mut stored: Vec<_> = targets.iter().filter_map(|target| target.result.plan).collect();
        stored.sort_unstable();
        stored.dedup();
        for key in stored {
            self.resume_plan(survey, key, &source, &mut targets, &absent).await?;
        }
        // They join the first plan, so that its shards show as failed and a rerun reads the same ones.
        absent.retain(|(result, error)| {
            self.spec.recheck_of.is_none()
                && result.plan.is_none()
                && !matches!(error.code, Code::Invalid | Code::NotFound)
        });
        // A recheck has other keys to read for each target.
        let most_in_a_plan = if self.spec.recheck_of.is_some() { 1 } else { usize::MAX };
        for alike in pairing::by_layout(targets, most_in_a_plan) {
            self.start_plan(survey, &source, &alike, &std::mem::take(&mut absent)).await?;
        }
        Ok(())
    }

    pub(super) async fn fail(&mut self, results: Vec<ResultKey>, error: Error) -> Result<()> {
        self.dispatcher
            .call(move |dispatcher| {
                results.iter().try_for_each(|key| dispatcher.store.save_planning_error(*key, &error))
            })
            .await
    }

    async fn note_missing_table(&mut self, survey: &Survey, result: &ResultRow) {
        self.conclude(result, Paired { structure: vec![pairing::missing_table(survey, result)], ..Paired::default() })
            .await;
    }

    /// Completes a result that has no shard to read.
    pub(super) async fn conclude(&mut self, result: &ResultRow, paired: Paired) {
        self.leave_plan(result).await;
        let key = result.key;
        self.dispatcher.send(move |dispatcher| dispatcher.store.save_paired(key, &paired)).await;
    }

    pub(super) async fn leave_plan(&mut self, result: &ResultRow) {
        if let (key, Some(plan)) = (result.key, result.plan) {
            self.dispatcher.send(move |dispatcher| dispatcher.store.leave_plan(key, plan)).await;
        }
    }

    async fn start_plan(
        &mut self,
        survey: &Survey,
        source: &Source<'_>,
        targets: &[Target<'_>],
        absent: &[Absent<'_>],
    ) -> Result<()> {
        let members = members(source, targets.iter());
        let plan = match Plan::new(&self.spec, &survey.clock, &members, Sharding::choose(&self.spec, &members)) {
            Ok(plan) => Arc::new(plan),
            Err(error) => return self.fail(result_keys(targets), error).await,
        };
        let lanes = self.lanes(&plan, source, targets);
        self.store_and_run(plan, lanes, absent).await
    }

    fn lanes<'a>(&self, plan: &Plan, source: &Source, targets: &[Target<'a>]) -> Vec<(&'a ResultRow, Paired)> {
        let lane = |target: &Target<'a>| {
            let paired = Paired::of(&self.spec, plan, target.result.side, &source.columns.ignored);
            (target.result, Paired { structure: target.structure.clone(), ..paired })
        };
        targets.iter().map(lane).collect()
    }

    /// Goes on with the plan that these lanes share, if it is still this one, and otherwise starts again.
    pub(super) async fn resume_or_run(&mut self, plan: Plan, lanes: Vec<(&ResultRow, Paired)>) -> Result<()> {
        if let Some(key) = lanes[0].0.plan {
            let (old, tiled) = self.dispatcher.call(move |dispatcher| dispatcher.store.plan(key)).await?;
            let fingerprints =
                |plan: &Plan| plan.sides.values().map(|side| side.table.fingerprint.clone()).collect::<Vec<_>>();
            if (&old.layout, &old.sharding, fingerprints(&old)) == (&plan.layout, &plan.sharding, fingerprints(&plan)) {
                return self.run_plan(key, Arc::new(plan), tiled, lanes, &[]).await;
            }
            for (result, _) in &lanes {
                self.leave_plan(result).await;
            }
        }
        self.store_and_run(Arc::new(plan), lanes, &[]).await
    }

    /// Runs a new plan.
    pub(super) async fn store_and_run(
        &mut self,
        plan: Arc<Plan>,
        lanes: Vec<(&ResultRow, Paired)>,
        absent: &[Absent<'_>],
    ) -> Result<()> {
        let mut results: Vec<_> = lanes.iter().map(|(result, _)| result.key).collect();
        if let Some(earlier) = self.spec.recheck_of.clone() {
            let (lanes, plan) =
                (Vec::from_iter(lanes.iter().map(|(result, _)| (result.key, result.side))), plan.clone());
            let checked = self.dispatcher.call(move |dispatcher| {
                lanes.iter().try_for_each(|(key, lane)| check_keys(&dispatcher.store, &earlier, *key, &plan, *lane))
            });
            if let Err(error) = checked.await {
                return self.fail(results, error).await;
            }
        }
        let (job, stored) = (self.job, plan.clone());
        results.extend(absent.iter().map(|(result, _)| result.key));
        let key = self.dispatcher.call(move |dispatcher| dispatcher.store.insert_plan(job, &stored, &results)).await?;
        self.run_plan(key, plan, false, lanes, absent).await
    }

    /// Takes from `targets` those that the stored plan still fits. Its other targets start again.
    async fn resume_plan(
        &mut self,
        survey: &Survey,
        key: PlanKey,
        source: &Source<'_>,
        targets: &mut Vec<Target<'_>>,
        absent: &[Absent<'_>],
    ) -> Result<()> {
        let (old, tiled) = self.dispatcher.call(move |dispatcher| dispatcher.store.plan(key)).await?;
        let (mut kept, mut rest) = (Vec::new(), Vec::new());
        for target in targets.drain(..) {
            if target.result.plan != Some(key) {
                rest.push(target);
            } else if self.still_fits(survey, key, &old, source, &target).await {
                kept.push(target);
            } else {
                self.leave_plan(target.result).await;
                rest.push(target);
            }
        }
        *targets = rest;
        if kept.is_empty() {
            return Ok(());
        }
        let plan = Arc::new(Plan::new(&self.spec, &survey.clock, &members(source, kept.iter()), old.sharding.clone())?);
        let stored = Plan::clone(&plan).with_sides_of(old);
        self.dispatcher.send(move |dispatcher| dispatcher.store.replace_plan(key, &stored)).await;
        let absent: Vec<_> = absent.iter().filter(|(result, _)| result.plan == Some(key)).cloned().collect();
        let lanes = self.lanes(&plan, source, &kept);
        self.run_plan(key, plan, tiled, lanes, &absent).await
    }

    async fn still_fits(
        &mut self,
        survey: &Survey,
        key: PlanKey,
        old: &Plan,
        source: &Source<'_>,
        target: &Target<'_>,
    ) -> bool {
        let members = members(source, [target].into_iter());
        let unaltered = old.source().table.fingerprint == source.table.fingerprint
            && target.result.paired.as_ref().is_none_or(|paired| paired.fingerprint == target.table.fingerprint);
        if !unaltered || old.layout != target.pairing.layout || !old.sharding.suits(&self.spec, &members) {
            return false;
        }
        let Ok(plan) = Plan::new(&self.spec, &survey.clock, &members, old.sharding.clone()) else { return false };
        // It may have been down while the borders were chosen.
        self.accepts_stored_borders(key, &plan, target.result.side).await.unwrap_or(false)
    }

    pub(super) async fn run_plan(
        &mut self,
        key: PlanKey,
        plan: Arc<Plan>,
        tiled: bool,
        lanes: Vec<(&ResultRow, Paired)>,
        absent: &[Absent<'_>],
    ) -> Result<()> {
        let cut = Cut {
            job: self.job,
            key,
            lanes: lanes.iter().map(|(result, _)| result.side).collect(),
            absent: absent.iter().map(|(result, error)| (result.side, error.clone())).collect(),
            is_joint: plan.lanes_are_joint(),
        };
        let resumed = lanes.iter().any(|(result, _)| result.plan == Some(key));
        let paired: Vec<_> = lanes.into_iter().map(|(result, paired)| (result.key, paired)).collect();
        let (job, adopted, results) = (self.job, plan.clone(), paired.iter().map(|(result, _)| *result).collect());
        self.dispatcher
            .send(move |dispatcher| {
                paired.iter().try_for_each(|(result, paired)| dispatcher.store.save_paired(*result, paired))?;
                dispatcher.adopt_plan(job, key, &adopted)
            })
            .await;
        match self.queue_shards(cut, &plan, resumed, tiled).await {
            Err(error) if error.code != Code::Storage => self.fail(results, error).await,
            queued => queued,
        }
    }
}

fn result_keys(targets: &[Target]) -> Vec<ResultKey> {
    targets.iter().map(|target| target.result.key).collect()
}
