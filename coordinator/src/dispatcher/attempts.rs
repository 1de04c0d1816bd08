//! What is said to workers, and what is done with their answers.

use std::time::{Duration, Instant};

use rowcall_common::shard::{Outcome, Pass, Task};
use rowcall_common::spec::Side;
use rowcall_common::{Code, Error, Result};
use rowcall_proto::trace::Summary;
use rowcall_proto::v1::coordinator_message::Message as Order;
use rowcall_proto::v1::worker_message::Message;
use rowcall_proto::v1::{AttemptEnded, Hello, OpenSlot, RunShard};
use tokio::sync::mpsc;

use super::Dispatcher;
use crate::scheduler::{AttemptId, Failure, SlotId, Work, WorkerId};
use crate::store::{JobKey, ResultKey, ShardKey, ShardState, UnitEnd};

#[derive(Clone)]
pub(crate) struct JoinedWorker {
    pub name: String,
    pub slots: u32,
    pub joined: jiff::Timestamp,
    pub(super) orders: mpsc::UnboundedSender<Order>,
}

impl Dispatcher {
    pub(crate) fn worker_joined(&mut self, hello: &Hello, orders: mpsc::UnboundedSender<Order>) -> WorkerId {
        self.last_worker += 1;
        tracing::info!(worker = self.last_worker, name = hello.name, slots = hello.slots, "worker joined");
        let joined =
            JoinedWorker { name: hello.name.clone(), slots: hello.slots, joined: jiff::Timestamp::now(), orders };
        self.workers.insert(self.last_worker, joined);
        self.scheduler.worker_joined(self.last_worker, hello.slots, Instant::now());
        self.last_worker
    }

    pub(crate) fn worker_left(&mut self, worker: WorkerId) {
        if self.workers.remove(&worker).is_some() {
            tracing::info!(worker, "worker left");
            self.slot_plans.retain(|(owner, _), _| *owner != worker);
            self.telemetry.attempts_lost(Code::WorkerLost, |(owner, _)| owner == worker);
            self.scheduler.worker_left(worker, Instant::now());
        }
    }

    /// Returns how many attempts are still under way.
    pub(crate) fn drain_workers(&mut self) -> usize {
        self.workers.keys().for_each(|worker| self.scheduler.drain(*worker));
        self.running_attempts()
    }

    pub(crate) fn worker_said(&mut self, worker: WorkerId, message: Message) -> Result<()> {
        self.scheduler.heard_from(worker, Instant::now());
        match message {
            Message::Hello(_) => {}
            Message::Heartbeat(heartbeat) => {
                self.rows_in_flight
                    .extend(heartbeat.rows_read.into_iter().map(|(attempt, rows)| (attempt, (worker, rows))));
            }
            Message::Differences(found) => {
                if let Some((result, shard)) = self.live_unit(worker, found.attempt, found.side)? {
                    self.store.add_differences(result, shard, &found.batch)?;
                }
            }
            Message::Doubts(found) => {
                if let Some((result, shard)) = self.live_unit(worker, found.attempt, found.side)? {
                    self.store.add_doubts(
                        result,
                        shard,
                        &found.doubts,
                        Duration::from_millis(found.wait_milliseconds),
                    )?;
                }
            }
            Message::Moved(moved) => {
                if let Some((result, _)) = self.live_unit(worker, moved.attempt, moved.side)? {
                    self.store.add_moved(result, moved.rows)?;
                }
            }
            Message::Ended(ended) => self.attempt_ended(worker, &ended)?,
            Message::SlotClosed(slot) => self.scheduler.slot_closed(worker, slot),
            Message::Draining(_) => self.scheduler.drain(worker),
        }
        Ok(())
    }

    pub(super) fn open_slot(&mut self, worker: WorkerId, slot: SlotId, job: JobKey) -> Result<()> {
        let run = self.run(job)?;
        let databases = run.spec.databases.iter().cloned().map(Into::into).collect();
        let order = OpenSlot { slot, job: run.id.clone(), databases };
        self.order(worker, Order::OpenSlot(order));
        Ok(())
    }

    pub(super) fn start_attempt(
        &mut self,
        place: (WorkerId, SlotId),
        job: JobKey,
        attempt: AttemptId,
        work: &Work,
        stalls: u32,
    ) -> Result<()> {
        let doubts = self.prepare_units(job, work)?;
        let number = self.run(job)?.number;
        let (shard, shard_number, first_in_run) = self.store.start_shard(work.shard, number)?;
        let traceparent = self.observe_attempt(job, attempt, place, shard_number, work)?;
        let has_plan = self.slot_plans.insert(place, work.plan) == Some(work.plan);
        let run = self.run(job)?;
        run.progress.shards.run += u64::from(first_in_run);
        let plan = run.plans.get_mut(&work.plan).ok_or_else(|| Code::Internal.error("a shard has no plan"))?;
        let only_doubts = work.is_settling || run.spec.recheck_of.is_some();
        let pass = if only_doubts { Pass::Doubts } else { plan.strategy.next_pass(&shard) };
        let task = Task { pass, shard, lanes: work.lanes.to_vec(), stalls };
        let order = RunShard {
            slot: place.1,
            doubts,
            shard: shard_number,
            traceparent,
            attempt,
            plan: if has_plan { Vec::new() } else { plan.json.clone() },
            task: serde_json::to_vec(&task).map_err(|error| Code::Internal.error(error))?,
        };
        self.order(place.0, Order::RunShard(order));
        Ok(())
    }

    /// `None` if the attempt is stale.
    fn live_unit(&self, worker: WorkerId, attempt: AttemptId, side: u32) -> Result<Option<(ResultKey, ShardKey)>> {
        let running = self.scheduler.running(worker, attempt).filter(|(_, work)| work.lanes.contains(&(side as Side)));
        running.map(|(_, work)| Ok((self.store.result_of(work.shard, side as Side)?, work.shard))).transpose()
    }

    fn attempt_ended(&mut self, worker: WorkerId, ended: &AttemptEnded) -> Result<()> {
        let Some((job, work)) = self.scheduler.running(worker, ended.attempt) else { return Ok(()) };
        let work = work.clone();
        let unreadable = |error| Err(Code::Internal.error(format!("a worker's outcome is unreadable: {error}")));
        let outcome: Result<Outcome> = serde_json::from_slice(&ended.outcome).unwrap_or_else(unreadable);
        let error_of = |side: Side| match outcome.as_ref().map(|outcome| outcome.lanes.get(&side)) {
            Ok(Some(result)) => result.as_ref().err().cloned(),
            Ok(None) => Some(Code::Internal.error("a worker left out a target")),
            Err(error) => Some(error.clone()),
        };
        self.scheduler.attempt_ended(worker, ended.attempt, error_of, Instant::now());
        self.telemetry.attempt_ended(ended.attempt, &Summary::of(&outcome));
        let run = self.run(job)?;

        let Ok(outcome) = outcome else { return Ok(()) };
        let Some(plan) = run.plans.get_mut(&work.plan) else { return Ok(()) };
        if !work.is_settling {
            plan.strategy.learn(&outcome);
        }

        let must_claim = plan.keys_straddle_shards;
        let read = |lane: &Side| Some((*lane, outcome.lanes.get(lane)?.as_ref().ok()?));
        let mut rows = 0;
        for lanes in work.lanes.chunks(if work.is_joint { work.lanes.len() } else { 1 }) {
            let Some(tallies) = lanes.iter().map(read).collect::<Option<Vec<_>>>() else { continue };
            rows = tallies.iter().map(|(_, tally)| tally.counts.source_rows).fold(rows, u64::max);
            for (result, mut reading) in self.gather(job, &work, &tallies, &outcome)? {
                if must_claim && reading.tally.counts.differences() + reading.tally.counts.unsettled > 0 {
                    self.store.claim_differences(result, work.shard, &mut reading.tally)?;
                }
                let end = UnitEnd { shard: work.shard, result, attempt: Some(ended.attempt), read: Ok(&reading) };
                self.end_unit(job, end)?;
                self.run(job)?.progress.differences += reading.tally.counts.differences();
            }
        }
        self.run(job)?.progress.rows_read += rows;
        Ok(())
    }

    pub(crate) fn fail_unit(&mut self, job: JobKey, failure: &Failure) -> Result<()> {
        let Failure { shard, lane: side, error } = failure;
        let read: Result<_, &Error> = Err(error);
        self.end_unit(job, UnitEnd { shard: *shard, result: self.store.result_of(*shard, *side)?, attempt: None, read })
    }

    fn end_unit(&mut self, job: JobKey, end: UnitEnd) -> Result<()> {
        let run = self.run(job)?;
        run.last_ending += 1;
        let ending = run.last_ending;
        let before = self.store.shard_state(end.shard)?;
        self.store.end_unit(&end, ending)?;
        let after = self.store.shard_state(end.shard)?;
        let shards = &mut self.run(job)?.progress.shards;
        shards.done += u64::from(after != before && after == ShardState::Done);
        shards.failed += u64::from(after != before && after == ShardState::Failed);
        Ok(())
    }
}
