//! Plans the vote on one table: a single plan for all nodes, cut by the largest.

use std::sync::Arc;

use rowcall_common::plan::{Plan, Sharding};
use rowcall_common::{Error, Result};

use super::election::{self, Election};
use super::table::Absent;
use super::{Planner, Sighting};
use crate::store::{Paired, PlanKey, ResultRow, Survey};

impl Planner {
    /// `results` are by lane.
    pub(super) async fn plan_vote(
        &mut self,
        survey: &Survey,
        results: &[ResultRow],
        sighting: &Sighting,
    ) -> Result<()> {
        let (spec, undecided) = (self.spec.clone(), &results[self.probes.len()]);
        let name = &survey.tables[undecided.position].target_name;
        let election = election::hold(&spec, &mut self.probes, name, sighting).await?;
        for (side, structure) in &election.barred {
            self.conclude(&results[*side], Paired { structure: structure.clone(), ..Paired::default() }).await;
        }
        for (side, error) in &election.failed {
            self.fail(vec![results[*side].key], error.clone()).await?;
        }
        if election.voters.is_empty() {
            return Ok(());
        }
        let members = election.members();
        let mut voting: Vec<_> = election.voters.iter().map(|voter| &results[voter.side]).collect();
        voting.push(undecided);
        let plan_by = |sharding| Plan::new(&spec, &survey.clock, &members, sharding).map(Arc::new);
        let fresh = match plan_by(Sharding::choose(&spec, &members)) {
            Ok(plan) => plan,
            Err(error) => return self.fail(voting.iter().map(|result| result.key).collect(), error).await,
        };
        if let Some(judge) = spec.vote().and_then(|vote| vote.judge.as_ref()) {
            return self.ask_judge(judge, &fresh, &election, results).await;
        }

        // A recheck reads each key once, so a node that is down cannot join it later.
        let failed = election.failed.iter().filter(|_| spec.recheck_of.is_none());
        let absent = failed.map(|(side, error)| (&results[*side], Error::clone(error)));
        let absent: Vec<Absent> = absent.filter(|(result, _)| result.plan.is_some() || !result.complete).collect();
        if let Some(key) = undecided.plan.filter(|key| voting.iter().all(|result| result.plan == Some(*key))) {
            let (old, tiled) = self.dispatcher.call(move |dispatcher| dispatcher.store.plan(key)).await?;
            // The stored borders are in the old lead's kinds, whichever node is the largest by now.
            let led_as_before = |plan: Arc<Plan>| Arc::new(Plan::clone(&plan).led_by(old.lead));
            if old.sharding.suits(&spec, &members)
                && let Ok(plan) = plan_by(old.sharding.clone()).map(led_as_before)
                && self.vote_still_fits(key, &old, &plan, results).await
            {
                let stored = Plan::clone(&plan).with_sides_of(old);
                self.dispatcher.send(move |dispatcher| dispatcher.store.replace_plan(key, &stored)).await;
                let absent: Vec<_> = absent.into_iter().filter(|(result, _)| result.plan == Some(key)).collect();
                let lanes = self.lanes_of_vote(&plan, &election, results);
                return self.run_plan(key, plan, tiled, lanes, &absent).await;
            }
        }
        for result in voting.into_iter().chain(absent.iter().map(|(result, _)| *result)) {
            self.leave_plan(result).await;
        }
        let lanes = self.lanes_of_vote(&fresh, &election, results);
        self.store_and_run(fresh, lanes, &absent).await
    }

    async fn vote_still_fits(&mut self, key: PlanKey, old: &Plan, plan: &Plan, results: &[ResultRow]) -> bool {
        if old.layout != plan.layout || !plan.sides.contains_key(&old.lead) {
            return false;
        }
        for (&side, own) in &plan.sides {
            let unaltered = results[side].paired.as_ref().is_none_or(|it| it.fingerprint == own.table.fingerprint);
            // It may have been down while the borders were chosen.
            if !unaltered || !self.accepts_stored_borders(key, plan, side).await.unwrap_or(false) {
                return false;
            }
        }
        true
    }

    fn lanes_of_vote<'a>(
        &self,
        plan: &Plan,
        election: &Election,
        results: &'a [ResultRow],
    ) -> Vec<(&'a ResultRow, Paired)> {
        let nodes = election.voters.iter().map(|voter| (voter.side, voter.side, &voter.structure));
        let lanes =
            nodes.chain([(self.probes.len(), plan.lead, &election.undecided)]).map(|(lane, side, structure)| {
                let paired = Paired::of(&self.spec, plan, side, &election.ignored);
                (&results[lane], Paired { structure: structure.clone(), ..paired })
            });
        lanes.collect()
    }
}
