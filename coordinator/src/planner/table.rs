//! Plans one table: pairs each target with the source, and gives each pair a plan, old or new.

use std::sync::Arc;

use rowcall_common::plan::{Plan, Sharding, structure};
use rowcall_common::{Code, Error, Result};

use super::borders::Cut;
use super::pairing::{self, Source, Target, members};
use super::{Planner, Sighting};
use crate::store::{Paired, PlanKey, ResultKey, ResultRow, Survey};

/// A result whose target cannot be read in this run.
type Absent<'a> = (&'a ResultRow, Error);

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

    async fn fail(&mut self, results: Vec<ResultKey>, error: Error) -> Result<()> {
        self.dispatcher
            .call(move |dispatcher| {
                results.iter().try_for_each(|key| dispatcher.store.save_planning_error(*key, &error))
            })
            .await
    }

    async fn note_missing_table(&mut self, survey: &Survey, result: &ResultRow) {
        let structure = vec![pairing::missing_table(survey, result)];
        self.leave_plan(result).await;
        let key = result.key;
        self.dispatcher
            .send(move |dispatcher| dispatcher.store.save_paired(key, &Paired { structure, ..Paired::default() }))
            .await;
    }

    async fn leave_plan(&mut self, result: &ResultRow) {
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
        if let Some(earlier) = self.spec.recheck_of.clone() {
            let (ResultRow { key, side, .. }, plan) = (targets[0].result.clone(), plan.clone());
            let checked = self
                .dispatcher
                .call(move |dispatcher| crate::recheck::check_keys(&dispatcher.store, &earlier, key, &plan, side));
            if let Err(error) = checked.await {
                return self.fail(vec![key], error).await;
            }
        }
        let (job, stored, mut results) = (self.job, plan.clone(), result_keys(targets));
        results.extend(absent.iter().map(|(result, _)| result.key));
        let key = self.dispatcher.call(move |dispatcher| dispatcher.store.insert_plan(job, &stored, &results)).await?;
        self.run_plan(key, plan, false, source, targets, absent).await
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
        let plan = Arc::new(Plan::new(&self.spec, &survey.clock, &members(source, kept.iter()), old.sharding)?);
        // A repair needs the targets that were complete too.
        let mut stored = Plan::clone(&plan);
        stored.sides = old.sides.into_iter().chain(stored.sides).collect();
        self.dispatcher.send(move |dispatcher| dispatcher.store.replace_plan(key, &stored)).await;
        let absent: Vec<_> = absent.iter().filter(|(result, _)| result.plan == Some(key)).cloned().collect();
        self.run_plan(key, plan, tiled, source, &kept, &absent).await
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

    async fn run_plan(
        &mut self,
        key: PlanKey,
        plan: Arc<Plan>,
        tiled: bool,
        source: &Source<'_>,
        targets: &[Target<'_>],
        absent: &[Absent<'_>],
    ) -> Result<()> {
        let hints = structure::hints(&self.spec, &plan);
        let paired = |target: &Target| Paired {
            layout: Some(plan.layout.clone()),
            fingerprint: target.table.fingerprint.clone(),
            key_kinds: plan.key_kinds(target.result.side),
            structure: target.structure.clone(),
            ignored: source.columns.ignored.iter().map(|name| (*name).to_owned()).collect(),
            hints: hints.clone(),
        };
        let paired: Vec<_> = targets.iter().map(|target| (target.result.key, paired(target))).collect();
        let (job, adopted) = (self.job, plan.clone());
        self.dispatcher
            .send(move |dispatcher| {
                paired.iter().try_for_each(|(result, paired)| dispatcher.store.save_paired(*result, paired))?;
                dispatcher.adopt_plan(job, key, &adopted)
            })
            .await;

        let cut = Cut {
            job,
            key,
            targets: targets.iter().map(|target| target.result.side).collect(),
            absent: absent.iter().map(|(result, error)| (result.side, error.clone())).collect(),
        };
        let resumed = targets.iter().any(|target| target.result.plan == Some(key));
        match self.queue_shards(cut, &plan, resumed, tiled).await {
            Err(error) if error.code != Code::Storage => self.fail(result_keys(targets), error).await,
            queued => queued,
        }
    }
}

fn result_keys(targets: &[Target]) -> Vec<ResultKey> {
    targets.iter().map(|target| target.result.key).collect()
}
