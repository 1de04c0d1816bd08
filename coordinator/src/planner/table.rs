//! Plans one table: pairs each target with the source, and gives each pair a plan, old or new.

use std::sync::Arc;

use rowcall_common::plan::{Member, Pairing, Plan, Sharding, SourceColumns};
use rowcall_common::report::{StructureKind, StructureNote};
use rowcall_common::schema::Table;
use rowcall_common::spec::{Method, SOURCE, ShardBy, Side};
use rowcall_common::{Code, Error, Result};
use rowcall_db::{Reading, within};

use super::borders::Cut;
use super::probe::Facts;
use super::{Planner, Sighting};
use crate::store::{Paired, PlanKey, ResultKey, ResultRow, Survey};

/// The source's table, seen and checked.
struct Source<'a> {
    table: &'a Table,
    facts: Arc<Facts>,
    columns: SourceColumns<'a>,
}

/// A target's table, seen, checked and paired with the source's.
struct Target<'a> {
    result: &'a ResultRow,
    table: &'a Table,
    facts: Arc<Facts>,
    source_pairing: Pairing,
    pairing: Pairing,
}

/// A result whose target cannot be read in this run.
type Absent<'a> = (&'a ResultRow, Error);

impl Planner {
    pub(super) async fn plan_table(
        &mut self,
        survey: &Survey,
        results: &[ResultRow],
        sighting: &Sighting,
    ) -> Result<()> {
        let source = match self.source(survey, results[0].position, sighting).await {
            Ok(source) => source,
            Err(error) => return self.fail(results.iter().map(|result| result.key).collect(), error).await,
        };
        let (mut targets, mut absent) = (Vec::new(), Vec::new());
        for result in results {
            match self.target(survey, &source, result, sighting).await {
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
        while let Some(layout) = targets.first().map(|target| target.pairing.layout.clone()) {
            let alike: Vec<_> =
                targets.extract_if(.., |target| target.pairing.layout == layout).take(most_in_a_plan).collect();
            self.start_plan(survey, &source, &alike, &std::mem::take(&mut absent)).await?;
        }
        Ok(())
    }

    async fn source<'a>(&mut self, survey: &Survey, position: usize, sighting: &'a Sighting) -> Result<Source<'a>> {
        let gone = || Code::NotFound.error(format!("the source no longer has {}", survey.tables[position].source));
        let table = sighting[&SOURCE].as_ref().map_err(Clone::clone)?.as_ref().ok_or_else(gone)?;
        let columns = SourceColumns::choose(table, &self.spec)?;
        self.check_filter(SOURCE, table).await?;
        Ok(Source { table, facts: self.probes[SOURCE].facts()?, columns })
    }

    async fn target<'a>(
        &mut self,
        survey: &Survey,
        source: &Source<'_>,
        result: &'a ResultRow,
        sighting: &'a Sighting,
    ) -> Result<Option<Target<'a>>> {
        let Some(table) = sighting[&result.side].as_ref().map_err(Clone::clone)? else { return Ok(None) };
        let label = &self.spec.databases[result.side].label;
        if table.identity.is_some() && table.identity == source.table.identity {
            return Err(Code::Invalid.error(format!(
                "{label}: {} is the same table as the source's, so it could only be equal; \
                 name another database, another schema with ?schema=NAME, or another table with --table {}=OTHER",
                table.name, survey.tables[result.position].source.name
            )));
        }
        let (source_pairing, pairing) = source.columns.pair_with(table).map_err(|error| error.within(label))?;
        self.check_filter(result.side, table).await?;
        Ok(Some(Target { result, table, facts: self.probes[result.side].facts()?, source_pairing, pairing }))
    }

    async fn check_filter(&mut self, side: Side, table: &Table) -> Result<()> {
        let Some(filter) = &self.spec.filter else { return Ok(()) };
        let probe = &mut self.probes[side];
        let reading = Reading { table, time_zone: "UTC", patience: probe.patience };
        let checked = within(probe.patience, async {
            let session = probe.session().await?;
            session.begin(reading).await?;
            session.check_filter(&table.name, filter).await?;
            session.end().await
        })
        .await;
        probe.checked(checked).await
    }

    async fn fail(&mut self, results: Vec<ResultKey>, error: Error) -> Result<()> {
        self.dispatcher
            .call(move |dispatcher| {
                results.iter().try_for_each(|key| dispatcher.store.save_planning_error(*key, &error))
            })
            .await
    }

    async fn note_missing_table(&mut self, survey: &Survey, result: &ResultRow) {
        let message = format!("the target has no table {}", survey.tables[result.position].target_name);
        let structure = vec![StructureNote { kind: StructureKind::MissingTable, message, is_difference: true }];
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
        let mut hints = Vec::new();
        if let Some(reason) = plan.no_digest_because.as_ref().filter(|_| plan.method == Method::Hash) {
            hints.push(format!("--method hash falls back to rows, because {reason}"));
        }
        if self.spec.shard_by == Some(ShardBy::Time) && plan.sharding.by != ShardBy::Time {
            hints.push(
                "not sharded by time, which needs the time column and the key indexed alike on every side".to_owned(),
            );
        }
        let paired = |target: &Target| Paired {
            layout: Some(plan.layout.clone()),
            fingerprint: target.table.fingerprint.clone(),
            key_kinds: plan.key_kinds(target.result.side),
            structure: target.pairing.structure.clone(),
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

fn members<'a>(source: &'a Source, targets: impl Iterator<Item = &'a Target<'a>>) -> Vec<Member<'a>> {
    let member = |side, facts: &'a Facts, table, pairing| Member {
        side,
        server: &facts.server,
        write_mark: facts.write_mark.as_deref(),
        table,
        pairing,
    };
    let mut members = Vec::new();
    for target in targets {
        if members.is_empty() {
            members.push(member(SOURCE, &source.facts, source.table, &target.source_pairing));
        }
        members.push(member(target.result.side, &target.facts, target.table, &target.pairing));
    }
    members
}

fn result_keys(targets: &[Target]) -> Vec<ResultKey> {
    targets.iter().map(|target| target.result.key).collect()
}
