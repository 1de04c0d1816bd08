//! A seeded simulation: jobs, workers and faults at random, with the guarantees checked at every step.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use super::*;
use crate::store::ShardKey;

const DATABASES: [&str; 4] = ["a", "b", "c", "d"];

struct SimulatedJob {
    demand: Demand,
    lanes: Arc<[Lane]>,
    unplanned: Vec<ShardKey>,
    shards: Vec<ShardKey>,
    planning: bool,
    cancelled: bool,
    ended: bool,
}

/// Everything outside the scheduler. It keeps its own books, from the commands alone.
struct World {
    random: Rng,
    now: Instant,
    scheduler: Scheduler,
    jobs: BTreeMap<JobKey, SimulatedJob>,
    /// Each worker's slots, and whether it is frozen.
    workers: BTreeMap<WorkerId, (u32, bool)>,
    slots: BTreeMap<SlotId, (WorkerId, JobKey)>,
    closing: Vec<(WorkerId, SlotId)>,
    /// Stale ones too: a worker does not know that it has lost an attempt.
    attempts: Vec<(WorkerId, AttemptId)>,
    /// Whether each unit ended well.
    endings: BTreeMap<(ShardKey, Lane), bool>,
    numbers: i64,
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            now: Instant::now(),
            scheduler: Scheduler::default(),
            jobs: BTreeMap::new(),
            workers: BTreeMap::new(),
            slots: BTreeMap::new(),
            closing: Vec::new(),
            attempts: Vec::new(),
            endings: BTreeMap::new(),
            numbers: 0,
        }
    }

    fn number(&mut self) -> i64 {
        self.numbers += 1;
        self.numbers
    }

    fn submit(&mut self) {
        let sides = self.random.usize(2..5);
        let mut connections = BTreeMap::new();
        (0..sides).for_each(|_| *connections.entry(DATABASES[self.random.usize(..4)].to_owned()).or_default() += 1);
        let demand = Demand {
            cap: self.random.u32(1..7).max(*connections.values().max().unwrap()),
            connections,
            most_slots: self.random.u32(1..9),
        };
        let shards: Vec<_> = (0..self.random.usize(..12)).map(|_| self.number()).collect();
        let key = self.number();
        self.scheduler.add_job(key, demand.clone());
        let (lanes, unplanned) = ((1..sides).collect(), shards.clone());
        self.jobs.insert(
            key,
            SimulatedJob { demand, lanes, unplanned, shards, planning: false, cancelled: false, ended: false },
        );
    }

    fn add_worker(&mut self) {
        let (worker, slots) = (self.number() as WorkerId, self.random.u32(1..4));
        self.workers.insert(worker, (slots, false));
        self.scheduler.worker_joined(worker, slots, self.now);
    }

    fn forget_worker(&mut self, worker: WorkerId) {
        self.workers.remove(&worker);
        self.slots.retain(|_, (owner, _)| *owner != worker);
    }

    fn fault(&mut self) {
        let worker = self.random.choice(self.workers.keys().copied());
        match (self.random.u8(..7), worker) {
            (0, Some(worker)) => {
                self.scheduler.worker_left(worker, self.now);
                self.forget_worker(worker);
            }
            (1, Some(worker)) => self.workers.get_mut(&worker).unwrap().1 ^= true,
            (2, Some(worker)) => self.scheduler.drain(worker),
            (3, _) if self.random.bool() => {
                if let Some((key, job)) = self.random.choice(&mut self.jobs) {
                    job.cancelled = true;
                    if self.random.bool() { self.scheduler.cancel(*key) } else { self.scheduler.wind_down(*key) }
                }
            }
            (4, _) => self.submit(),
            _ => self.add_worker(),
        }
    }

    fn work(&mut self, error_percent: u8) {
        for (key, job) in self.jobs.iter_mut().filter(|(_, job)| job.planning) {
            match job.unplanned.pop().filter(|_| !job.cancelled) {
                Some(shard) => self.scheduler.add_work(*key, Work::new(shard, *key, job.lanes.clone())),
                None => {
                    job.planning = false;
                    self.scheduler.planning_ended(*key);
                }
            }
        }
        let mut acts =
            |worker: &WorkerId| self.workers.get(worker).is_none_or(|(_, frozen)| !frozen) && self.random.bool();
        let ended: Vec<_> = self.attempts.extract_if(.., |(worker, _)| acts(worker)).collect();
        let closed: Vec<_> = self.closing.extract_if(.., |(worker, _)| acts(worker)).collect();
        for (worker, slot) in closed {
            self.slots.remove(&slot);
            self.scheduler.slot_closed(worker, slot);
        }
        for (worker, attempt) in ended {
            let codes = [Code::Connection, Code::Busy, Code::Stalled, Code::Query, Code::Login, Code::Connection];
            let mut error =
                || (self.random.u8(..100) < error_percent).then(|| codes[self.random.usize(..6)].error("injected"));
            let errors: Vec<_> = (0..5).map(|_| error()).collect();
            if let Some((_, work)) = self.scheduler.running(worker, attempt) {
                for lane in work.lanes.iter().filter(|lane| errors[**lane].is_none()) {
                    assert_eq!(self.endings.insert((work.shard, *lane), true), None, "a unit ended twice");
                }
            }
            self.scheduler.attempt_ended(worker, attempt, |lane| errors[lane].clone(), self.now);
        }
    }

    fn advance(&mut self) {
        self.now += Duration::from_millis(self.random.u64(..1500));
        self.workers
            .iter()
            .filter(|(_, (_, frozen))| !frozen)
            .for_each(|(id, _)| self.scheduler.heard_from(*id, self.now));
        for command in self.scheduler.advance(self.now) {
            match command {
                Command::StartPlanning(job) => {
                    self.check_room_for(job);
                    self.jobs.get_mut(&job).unwrap().planning = true;
                }
                Command::StopPlanning(job) => assert!(self.jobs[&job].cancelled),
                Command::OpenSlot { worker, slot, job } => {
                    self.check_room_for(job);
                    self.slots.insert(slot, (worker, job));
                    assert!(
                        self.slots.values().filter(|(owner, _)| *owner == worker).count()
                            <= self.workers[&worker].0 as usize
                    );
                }
                Command::Run { worker, slot, job, attempt, .. } => {
                    assert_eq!(self.slots[&slot], (worker, job));
                    self.attempts.push((worker, attempt));
                }
                Command::CloseSlot { worker, slot } => self.closing.push((worker, slot)),
                Command::Fail(_, Failure { shard, lane, .. }) => {
                    assert_eq!(self.endings.insert((shard, lane), false), None, "a unit ended twice");
                }
                Command::Dismiss(worker) => self.forget_worker(worker),
                Command::End(key) => {
                    assert!(self.slots.values().all(|(_, job)| *job != key) && !self.jobs[&key].planning);
                    assert!(!std::mem::replace(&mut self.jobs.get_mut(&key).unwrap().ended, true));
                }
            }
        }
    }

    fn check_room_for(&self, key: JobKey) {
        for (database, wanted) in &self.jobs[&key].demand.connections {
            let users =
                || self.jobs.iter().filter(|(_, job)| !job.ended && job.demand.connections.contains_key(database));
            let slots_of = |key: &JobKey| self.slots.values().filter(|(_, job)| job == key).count() as u32;
            let open: u32 = users()
                .map(|(key, job)| (slots_of(key) + u32::from(job.planning)) * job.demand.connections[database])
                .sum();
            let cap = users().map(|(_, job)| job.demand.cap).min().unwrap();
            assert!(open == 0 || open + wanted <= cap, "{open} + {wanted} connections pass the cap of {cap}");
        }
    }

    /// With the faults over, every job must end.
    fn run_out(&mut self) {
        self.workers.values_mut().for_each(|(_, frozen)| *frozen = false);
        self.add_worker();
        for _ in 0..5_000 {
            if self.jobs.values().all(|job| job.ended) {
                return assert!(self.scheduler.connections.is_empty() && self.scheduler.attempts.is_empty());
            }
            self.work(0);
            self.advance();
        }
        panic!("a job never ended");
    }
}

#[test]
fn under_any_faults_each_shard_and_target_ends_exactly_once_within_the_caps() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..1_000 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        world.submit();
        let error_percent = [0, 10, 60][seed as usize % 3];
        for _ in 0..60 {
            if world.random.u8(..4) == 0 {
                world.fault();
            }
            world.work(error_percent);
            world.advance();
        }
        world.run_out();
        for job in world.jobs.values().filter(|job| !job.cancelled) {
            for unit in job.shards.iter().flat_map(|shard| job.lanes.iter().map(|lane| (*shard, *lane))) {
                outcomes.insert(*world.endings.get(&unit).expect("a unit never ended"));
            }
        }
    }
    assert_eq!(outcomes.len(), 2, "the faults should fail some units and spare others");
}
