//! Decides what runs where. A synchronous state machine: events and the time go in, commands come out.
//!
//! Connections are granted a *slot* at a time: one to each of a job's databases, all at once, so that no job
//! holds some while it waits for others. A slot is a job's planner, or a place on a worker that runs the job's
//! shards one after another. Its connections count as open until it is known to have closed.
//!
//! It guarantees that a database never has more connections than the lowest cap among the jobs that use it,
//! and that each (shard, lane) has at most one live attempt and ends at most once. It stores nothing: after
//! a restart, planning feeds it the shards that are not done.

mod queue;
#[cfg(test)]
mod scripts;
#[cfg(test)]
mod simulation;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use queue::Queue;
pub(crate) use queue::{Failure, Work};
use rowcall_common::spec::Lane;
use rowcall_common::{Code, Error};

use crate::store::JobKey;

pub(crate) type WorkerId = u64;
pub(crate) type SlotId = u64;
pub(crate) type AttemptId = u64;

/// A worker that is silent for this long loses its shards.
const LEASE: Duration = Duration::from_secs(15);
/// How long a job keeps a slot that an equally deserving job is waiting for.
const TURN: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub(crate) enum Command {
    StartPlanning(JobKey),
    StopPlanning(JobKey),
    OpenSlot {
        worker: WorkerId,
        slot: SlotId,
        job: JobKey,
    },
    Run {
        worker: WorkerId,
        slot: SlotId,
        job: JobKey,
        attempt: AttemptId,
        work: Work,
        stalls: u32,
    },
    CloseSlot {
        worker: WorkerId,
        slot: SlotId,
    },
    /// This lane's part of the shard will not be tried again.
    Fail(JobKey, Failure),
    /// End the worker's stream.
    Dismiss(WorkerId),
    /// Nothing of the job is running or waiting, and its connections are closed.
    End(JobKey),
}

/// What one slot of a job takes.
#[derive(Clone, Debug)]
pub(crate) struct Demand {
    /// Connections, by database.
    pub connections: BTreeMap<String, u32>,
    pub cap: u32,
    /// On workers.
    pub most_slots: u32,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    jobs: BTreeMap<JobKey, Job>,
    workers: BTreeMap<WorkerId, Worker>,
    slots: BTreeMap<SlotId, Slot>,
    attempts: HashMap<AttemptId, SlotId>,
    /// Open connections, by database.
    connections: HashMap<String, u32>,
    last_number: u64,
    last_advanced: Option<Instant>,
    commands: Vec<Command>,
}

struct Job {
    demand: Demand,
    planning: Planning,
    queue: Queue,
    /// It starts no more shards.
    winding_down: bool,
    /// The planner and closing slots among them.
    slots: u32,
    closing: u32,
    last_granted: u64,
    lacks: Option<Lack>,
}

#[derive(Clone, Copy, PartialEq)]
enum Planning {
    Waiting,
    Running,
    Ended,
}

/// Why a job that wants another slot did not get one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Lack {
    Connections(String),
    Workers,
}

struct Worker {
    free_slots: u32,
    draining: bool,
    last_heard: Instant,
}

struct Slot {
    job: JobKey,
    worker: WorkerId,
    opened: Instant,
    state: SlotState,
}

enum SlotState {
    Idle,
    Running { attempt: AttemptId, work: Work, stalls: u32 },
    Closing,
}

impl Scheduler {
    pub(crate) fn add_job(&mut self, key: JobKey, demand: Demand) {
        let (planning, queue) = (Planning::Waiting, Queue::default());
        self.jobs.insert(
            key,
            Job { demand, planning, queue, winding_down: false, slots: 0, closing: 0, last_granted: 0, lacks: None },
        );
    }

    pub(crate) fn add_work(&mut self, key: JobKey, work: Work) {
        if let Some(job) = self.jobs.get_mut(&key).filter(|job| !job.winding_down) {
            job.queue.push(work);
        }
    }

    pub(crate) fn limit_to_one_slot(&mut self, key: JobKey) {
        self.jobs.entry(key).and_modify(|job| job.demand.most_slots = 1);
    }

    /// The planner has closed its connections.
    pub(crate) fn planning_ended(&mut self, key: JobKey) {
        if let Some(job) = self.jobs.get_mut(&key).filter(|job| job.planning == Planning::Running) {
            job.planning = Planning::Ended;
            self.release(key);
        }
    }

    /// Lets the job end the attempts that it has begun. Its other shards stay pending in the store.
    pub(crate) fn wind_down(&mut self, key: JobKey) {
        let Some(job) = self.jobs.get_mut(&key).filter(|job| !job.winding_down) else { return };
        (job.winding_down, job.queue) = (true, Queue::default());
        match job.planning {
            Planning::Running => self.commands.push(Command::StopPlanning(key)),
            _ => job.planning = Planning::Ended,
        }
    }

    pub(crate) fn cancel(&mut self, key: JobKey) {
        self.wind_down(key);
        self.slots_where(|slot| slot.job == key).into_iter().for_each(|slot| self.close(slot));
    }

    pub(crate) fn worker_joined(&mut self, worker: WorkerId, slots: u32, now: Instant) {
        self.workers.insert(worker, Worker { free_slots: slots, draining: false, last_heard: now });
    }

    pub(crate) fn heard_from(&mut self, worker: WorkerId, now: Instant) {
        self.workers.entry(worker).and_modify(|worker| worker.last_heard = now);
    }

    pub(crate) fn drain(&mut self, worker: WorkerId) {
        self.workers.entry(worker).and_modify(|worker| worker.draining = true);
    }

    pub(crate) fn worker_left(&mut self, worker: WorkerId, now: Instant) {
        let lost = Code::WorkerLost.error("the worker that ran this shard was lost");
        for id in self.slots_where(|slot| slot.worker == worker) {
            if let SlotState::Running { attempt, .. } = self.slots[&id].state {
                self.attempt_ended(worker, attempt, |_| Some(lost.clone()), now);
            }
            self.remove_slot(id);
        }
        self.workers.remove(&worker);
    }

    /// `None` if the attempt is stale, in which case whatever it sends must be dropped.
    pub(crate) fn running(&self, worker: WorkerId, attempt: AttemptId) -> Option<(JobKey, &Work)> {
        match self.slots.get(self.attempts.get(&attempt)?)? {
            Slot { job, worker: owner, state: SlotState::Running { work, .. }, .. } if *owner == worker => {
                Some((*job, work))
            }
            _ => None,
        }
    }

    /// The caller stores the lanes that have no error, unless they are joint with one that has. The others are tried
    /// again or fail.
    pub(crate) fn attempt_ended(
        &mut self,
        worker: WorkerId,
        attempt: AttemptId,
        error_of: impl Fn(Lane) -> Option<Error>,
        now: Instant,
    ) {
        if self.running(worker, attempt).is_none() {
            return;
        }
        let Some(slot) = self.attempts.remove(&attempt).and_then(|id| self.slots.get_mut(&id)) else { return };
        if let SlotState::Running { work, stalls, .. } = std::mem::replace(&mut slot.state, SlotState::Idle)
            && let Some(job) = self.jobs.get_mut(&slot.job).filter(|job| !job.winding_down)
        {
            job.queue.attempt_ended(&work, stalls, error_of, now);
        }
    }

    /// Call in place of storing lanes whose attempt ended well but left doubts.
    pub(crate) fn settle_later(&mut self, key: JobKey, work: &Work, lanes: &[Lane], until: Instant) {
        if let Some(job) = self.jobs.get_mut(&key).filter(|job| !job.winding_down) {
            job.queue.settle_later(work, lanes, until);
        }
    }

    pub(crate) fn slot_closed(&mut self, worker: WorkerId, id: SlotId) {
        if self.slots.get(&id).is_some_and(|slot| slot.worker == worker && matches!(slot.state, SlotState::Closing)) {
            self.remove_slot(id);
        }
    }

    /// What keeps a job from running at all.
    pub(crate) fn stuck_for(&self, key: JobKey) -> Option<&Lack> {
        let job = self.jobs.get(&key)?;
        job.lacks.as_ref().filter(|lack| job.slots == 0 || (**lack == Lack::Workers && self.workers.is_empty()))
    }

    /// Call after any events, and as time passes.
    pub(crate) fn advance(&mut self, now: Instant) -> Vec<Command> {
        self.dismiss_workers(now);
        self.jobs.values_mut().for_each(|job| job.queue.wake(now));
        for id in self.slots_where(|slot| matches!(slot.state, SlotState::Idle)) {
            self.use_idle_slot(id, now);
        }
        self.grant_slots(now);
        for (key, job) in &mut self.jobs {
            self.commands.extend(job.queue.take_failures().map(|failure| Command::Fail(*key, failure)));
        }
        let ended = self.jobs.extract_if(.., |_, job| job.slots == 0 && job.has_no_more_work());
        self.commands.extend(ended.map(|(key, _)| Command::End(key)));
        std::mem::take(&mut self.commands)
    }

    fn dismiss_workers(&mut self, now: Instant) {
        // While the coordinator itself stood still, it could hear nobody.
        if self.last_advanced.replace(now).is_some_and(|last| now > last + LEASE / 3) {
            self.workers.values_mut().for_each(|worker| worker.last_heard = now);
        }
        let drained =
            |id: WorkerId, worker: &Worker| worker.draining && !self.slots.values().any(|slot| slot.worker == id);
        let leaving =
            self.workers.iter().filter(|(id, worker)| now >= worker.last_heard + LEASE || drained(**id, worker));
        for id in leaving.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.worker_left(id, now);
            self.commands.push(Command::Dismiss(id));
        }
    }

    fn use_idle_slot(&mut self, id: SlotId, now: Instant) {
        let slot = &self.slots[&id];
        let job = &self.jobs[&slot.job];
        let rests = job.planning == Planning::Ended && !job.queue.has_work_by(now + TURN);
        if self.workers[&slot.worker].draining || rests || self.is_wanted_elsewhere(slot, now) {
            self.close(id);
        } else {
            self.run_next(id);
        }
    }

    fn is_wanted_elsewhere(&self, slot: &Slot, now: Instant) -> bool {
        let owner = &self.jobs[&slot.job];
        let held = owner.slots - owner.closing;
        let would_help = |other: &Job| match &other.lacks {
            Some(Lack::Connections(database)) => owner.demand.connections.contains_key(database),
            lack => lack.is_some(),
        };
        let deserves = |other: &Job| {
            !owner.queue.has_ready() || other.slots + 1 < held || (other.slots < held && now >= slot.opened + TURN)
        };
        self.jobs.iter().any(|(key, other)| *key != slot.job && would_help(other) && deserves(other))
    }

    fn run_next(&mut self, id: SlotId) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let Some((work, stalls)) = self.jobs.get_mut(&slot.job).and_then(|job| job.queue.pop()) else { return };
        self.last_number += 1;
        let attempt = self.last_number;
        self.attempts.insert(attempt, id);
        self.commands.push(Command::Run {
            worker: slot.worker,
            slot: id,
            job: slot.job,
            attempt,
            work: work.clone(),
            stalls,
        });
        slot.state = SlotState::Running { attempt, work, stalls };
    }

    /// One slot at a time, to whichever job holds the fewest and has waited the longest.
    fn grant_slots(&mut self, now: Instant) {
        let mut caps: HashMap<String, u32> = HashMap::new();
        for job in self.jobs.values_mut() {
            job.lacks = None;
            for database in job.demand.connections.keys() {
                caps.entry(database.clone())
                    .and_modify(|cap| *cap = job.demand.cap.min(*cap))
                    .or_insert(job.demand.cap);
            }
        }
        // A job with no slot keeps its databases from others, or it might never find them all free at once.
        let mut reserved = HashSet::new();
        let turn = |key: JobKey, job: &Job| job.wants_slot().then_some((job.slots, job.last_granted, key));
        let mut line: std::collections::BTreeSet<_> =
            self.jobs.iter().filter_map(|(key, job)| turn(*key, job)).collect();
        while let Some((_, _, key)) = line.pop_first() {
            let job = &self.jobs[&key];
            let is_full = |(database, wanted): &(&String, &u32)| {
                let open = self.connections.get(*database).copied().unwrap_or(0);
                reserved.contains(*database) || (open > 0 && open + **wanted > caps[*database])
            };
            let lack = match job.demand.connections.iter().find(is_full) {
                Some((database, _)) => Some(Lack::Connections(database.clone())),
                None => self.grant(key, now).err(),
            };
            let Some(job) = self.jobs.get_mut(&key) else { continue };
            match &lack {
                None => line.extend(turn(key, job)),
                Some(Lack::Connections(_)) if job.slots == 0 => reserved.extend(job.demand.connections.keys().cloned()),
                Some(_) => {}
            }
            job.lacks = lack;
        }
    }

    fn grant(&mut self, key: JobKey, now: Instant) -> Result<(), Lack> {
        let Some(job) = self.jobs.get_mut(&key) else { return Ok(()) };
        self.last_number += 1;
        let id = self.last_number;
        if job.planning == Planning::Waiting {
            job.planning = Planning::Running;
            self.commands.push(Command::StartPlanning(key));
        } else {
            let available = self.workers.iter_mut().filter(|(_, worker)| !worker.draining && worker.free_slots > 0);
            let (&worker, place) = available.max_by_key(|(_, worker)| worker.free_slots).ok_or(Lack::Workers)?;
            place.free_slots -= 1;
            self.slots.insert(id, Slot { job: key, worker, opened: now, state: SlotState::Idle });
            self.commands.push(Command::OpenSlot { worker, slot: id, job: key });
            job.last_granted = id;
        }
        job.slots += 1;
        for (database, wanted) in &job.demand.connections {
            *self.connections.entry(database.clone()).or_default() += wanted;
        }
        self.run_next(id);
        Ok(())
    }

    fn close(&mut self, id: SlotId) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        match std::mem::replace(&mut slot.state, SlotState::Closing) {
            SlotState::Closing => return,
            SlotState::Running { attempt, .. } => drop(self.attempts.remove(&attempt)),
            SlotState::Idle => {}
        }
        self.jobs.entry(slot.job).and_modify(|job| job.closing += 1);
        self.commands.push(Command::CloseSlot { worker: slot.worker, slot: id });
    }

    fn remove_slot(&mut self, id: SlotId) {
        let Some(slot) = self.slots.remove(&id) else { return };
        self.workers.entry(slot.worker).and_modify(|worker| worker.free_slots += 1);
        self.jobs.entry(slot.job).and_modify(|job| job.closing -= u32::from(matches!(slot.state, SlotState::Closing)));
        self.release(slot.job);
    }

    fn release(&mut self, key: JobKey) {
        let Some(job) = self.jobs.get_mut(&key) else { return };
        job.slots -= 1;
        for (database, held) in &job.demand.connections {
            self.connections.entry(database.clone()).and_modify(|open| *open -= held);
        }
        self.connections.retain(|_, open| *open > 0);
    }

    fn slots_where(&self, wanted: impl Fn(&Slot) -> bool) -> Vec<SlotId> {
        self.slots.iter().filter(|(_, slot)| wanted(slot)).map(|(id, _)| *id).collect()
    }
}

impl Job {
    fn wants_slot(&self) -> bool {
        let on_workers = self.slots - u32::from(self.planning == Planning::Running);
        self.planning == Planning::Waiting || (self.queue.has_ready() && on_workers < self.demand.most_slots)
    }

    fn has_no_more_work(&self) -> bool {
        self.planning == Planning::Ended && self.queue.is_empty()
    }
}
