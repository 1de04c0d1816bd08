//! A unit that has doubts is not done. It waits in the store, holding no slot or snapshot, and further attempts
//! look its keys up until none is left. If one fails, the unit starts again from its scan.

use std::time::Instant;

use jiff::Timestamp;
use rowcall_common::Result;
use rowcall_common::shard::{Outcome, Tally};
use rowcall_common::spec::Side;

use super::Dispatcher;
use crate::scheduler::Work;
use crate::store::{JobKey, Reading, ResultKey};

impl Dispatcher {
    /// Forgets what a unit's earlier attempts sent, unless this one goes on from them. Returns its doubts.
    pub(super) fn prepare_units(&mut self, job: JobKey, work: &Work) -> Result<Vec<u8>> {
        let rechecks = self.run(job)?.spec.recheck_of.clone();
        let mut doubts = Vec::new();
        if work.is_joint && !work.is_settling && rechecks.is_some() {
            self.store.drop_claims(work.shard)?;
        }
        for side in work.lanes.iter() {
            let result = self.store.result_of(work.shard, *side)?;
            if !work.is_settling {
                self.store.discard_differences(result, work.shard)?;
                self.run(job)?.settling.remove(&(work.shard, *side));
                if let Some(earlier) = &rechecks {
                    let earlier = self.store.same_result_in(earlier, result)?;
                    self.store.doubt_differences(earlier, (result, *side), work.shard, work.is_joint)?;
                }
            }
            if work.is_settling || rechecks.is_some() {
                doubts.extend(self.store.take_doubts(result, work.shard)?);
            }
        }
        Ok(doubts)
    }

    /// Adds an attempt's part to the units of lanes that end together. Returns them whole, unless doubts remain.
    pub(super) fn gather(
        &mut self,
        job: JobKey,
        work: &Work,
        tallies: &[(Side, &Tally)],
        outcome: &Outcome,
    ) -> Result<Vec<(ResultKey, Reading)>> {
        let (mut units, mut waits) = (Vec::new(), Vec::new());
        for &(lane, tally) in tallies {
            let result = self.store.result_of(work.shard, lane)?;
            waits.extend(self.store.next_look(result, work.shard)?);
            let fresh = || Reading {
                tally: Tally::default(),
                from: outcome.read_from,
                until: Timestamp::MIN,
                source_written: false,
            };
            let mut reading = self.run(job)?.settling.remove(&(work.shard, lane)).unwrap_or_else(fresh);
            reading.tally.counts += tally.counts;
            reading.tally.details.add(tally.details.clone());
            reading.until = outcome.read_until;
            reading.source_written |= outcome.source_written;
            units.push((result, reading));
        }
        let Some(wait) = waits.into_iter().min() else { return Ok(units) };
        let lanes: Vec<_> = tallies.iter().map(|(lane, _)| *lane).collect();
        let waiting = lanes.iter().zip(units).map(|(lane, (_, reading))| ((work.shard, *lane), reading));
        self.run(job)?.settling.extend(waiting);
        self.scheduler.settle_later(job, work, &lanes, Instant::now() + wait);
        Ok(Vec::new())
    }
}
