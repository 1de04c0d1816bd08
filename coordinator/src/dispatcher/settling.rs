//! A unit that has doubts is not done. It waits in the store, holding no slot or snapshot, and further attempts
//! look its keys up until none is left. If one fails, the unit starts again from its scan.

use std::time::Instant;

use jiff::Timestamp;
use rowcall_common::Result;
use rowcall_common::shard::{Outcome, Tally};
use rowcall_common::spec::Side;

use super::Dispatcher;
use crate::scheduler::Work;
use crate::store::{JobKey, Reading};

impl Dispatcher {
    /// Forgets what a unit's earlier attempts sent, unless this one goes on from them. Returns its doubts.
    pub(super) fn prepare_units(&mut self, job: JobKey, work: &Work) -> Result<Vec<u8>> {
        let rechecks = self.run(job)?.spec.recheck_of.clone();
        let mut doubts = Vec::new();
        for side in work.targets.iter() {
            let result = self.store.result_of(work.shard, *side)?;
            if !work.is_settling {
                self.store.discard_differences(result, work.shard)?;
                self.run(job)?.settling.remove(&(work.shard, *side));
                if let Some(earlier) = &rechecks {
                    self.store.doubt_differences(self.store.same_result_in(earlier, result)?, result, work.shard)?;
                }
            }
            if work.is_settling || rechecks.is_some() {
                doubts.extend(self.store.take_doubts(result, work.shard)?);
            }
        }
        Ok(doubts)
    }

    /// Adds an attempt's part to its unit. Returns the whole, unless doubts remain.
    pub(super) fn gather(
        &mut self,
        job: JobKey,
        work: &Work,
        side: Side,
        tally: Tally,
        outcome: &Outcome,
    ) -> Result<Option<Reading>> {
        let next_look = self.store.next_look(self.store.result_of(work.shard, side)?, work.shard)?;
        let settling = &mut self.run(job)?.settling;
        let fresh = || Reading {
            tally: Tally::default(),
            from: outcome.read_from,
            until: Timestamp::MIN,
            source_written: false,
        };
        let mut reading = settling.remove(&(work.shard, side)).unwrap_or_else(fresh);
        reading.tally.counts += tally.counts;
        reading.tally.changes.add(tally.changes);
        reading.until = outcome.read_until;
        reading.source_written |= outcome.source_written;
        let Some(wait) = next_look else { return Ok(Some(reading)) };
        settling.insert((work.shard, side), reading);
        self.scheduler.settle_later(job, work, side, Instant::now() + wait);
        Ok(None)
    }
}
