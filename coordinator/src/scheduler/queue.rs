//! One job's waiting shards, and what becomes of a lane whose attempt fails.
//!
//! A passing error is tried again after a growing pause, for that lane alone. A lane in trouble is kept
//! apart from the healthy ones, so that it cannot slow them. Once it has used up its attempts on one shard
//! without finishing any other, the rest of its shards fail at once instead of waiting their turn.
//!
//! Joint lanes are never parted: an error in one voids the attempt, and all that have not failed for good go again.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_common::spec::Lane;
use rowcall_common::{Code, Error};

use crate::store::{PlanKey, ShardKey};

const MAX_ATTEMPTS: u8 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_STALLS: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Work {
    pub shard: ShardKey,
    pub plan: PlanKey,
    pub lanes: Arc<[Lane]>,
    pub is_joint: bool,
    /// Its scan is done, and there are doubts to look at again.
    pub is_settling: bool,
    failures: u8,
    /// How many shards the lane had finished when this one first failed.
    finished_before: u32,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Failure {
    pub shard: ShardKey,
    pub lane: Lane,
    pub error: Error,
}

#[derive(Default)]
pub(super) struct Queue {
    ready: VecDeque<Work>,
    paused: Vec<(Instant, Work)>,
    health: HashMap<Lane, Health>,
    /// By plan and lane; with no plan, for the whole job.
    given_up: HashMap<(Option<PlanKey>, Lane), Error>,
    stalls: HashMap<PlanKey, u32>,
    failures: Vec<Failure>,
}

#[derive(Default)]
struct Health {
    finished: u32,
    in_trouble: bool,
}

impl Work {
    pub(crate) fn new(shard: ShardKey, plan: PlanKey, lanes: Arc<[Lane]>) -> Self {
        Self { shard, plan, lanes, is_joint: false, is_settling: false, failures: 0, finished_before: 0 }
    }

    pub(crate) fn joint(self, is_joint: bool) -> Self {
        Self { is_joint, ..self }
    }

    fn only_for(&self, lanes: impl IntoIterator<Item = Lane>) -> Self {
        Self { lanes: lanes.into_iter().collect(), ..self.clone() }
    }
}

impl Queue {
    pub(super) fn push(&mut self, work: Work) {
        let work = self.without_given_up(work);
        self.ready.extend(work);
    }

    pub(super) fn settle_later(&mut self, work: &Work, lanes: &[Lane], until: Instant) {
        let work = self.without_given_up(Work { is_settling: true, ..work.only_for(lanes.iter().copied()) });
        self.paused.extend(work.map(|work| (until, work)));
    }

    pub(super) fn has_work_by(&self, time: Instant) -> bool {
        self.has_ready() || self.paused.iter().any(|(until, _)| *until <= time)
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.paused.is_empty()
    }

    /// Retries go first, since they show soonest whether a lane is back.
    pub(super) fn wake(&mut self, now: Instant) {
        self.paused.extract_if(.., |(until, _)| *until <= now).for_each(|(_, work)| self.ready.push_front(work));
    }

    /// The next work, and how often its table has stalled.
    pub(super) fn pop(&mut self) -> Option<(Work, u32)> {
        let work = self.ready.pop_front()?;
        let stalls = self.stalls.get(&work.plan).copied().unwrap_or(0);
        let in_trouble = |lane: &Lane| self.health.get(lane).is_some_and(|health| health.in_trouble);
        let (troubled, healthy): (Vec<_>, Vec<_>) = work.lanes.iter().copied().partition(in_trouble);
        if work.is_joint || troubled.is_empty() || healthy.is_empty() {
            return Some((work, stalls));
        }
        self.ready.push_back(work.only_for(troubled));
        Some((work.only_for(healthy), stalls))
    }

    pub(super) fn take_failures(&mut self) -> impl Iterator<Item = Failure> {
        self.failures.drain(..)
    }

    pub(super) fn attempt_ended(
        &mut self,
        work: &Work,
        stalls: u32,
        error_of: impl Fn(Lane) -> Option<Error>,
        now: Instant,
    ) {
        let errors: Vec<_> = work.lanes.iter().map(|lane| (*lane, error_of(*lane))).collect();
        let is_void = work.is_joint && errors.iter().any(|(_, error)| error.is_some());
        // Lanes that one cause has struck, such as the source's failure, share their next read.
        let mut again: Vec<(Option<&Error>, u32, Vec<Lane>)> = Vec::new();
        let mut spared = Vec::new();
        for (lane, error) in &errors {
            let health = self.health.entry(*lane).or_default();
            let Some(error) = error else {
                if is_void {
                    spared.push(*lane);
                } else {
                    *health = Health { finished: health.finished + 1, in_trouble: false };
                }
                continue;
            };
            health.in_trouble |= error.code.is_passing() && error.code != Code::WorkerLost;
            let finished = health.finished;
            if error.code == Code::Stalled {
                let most = self.stalls.entry(work.plan).or_default();
                *most = (stalls + 1).clamp(*most, MAX_STALLS);
            }
            if error.code.is_passing() && work.failures + 1 < MAX_ATTEMPTS {
                let finished_before = if work.failures == 0 { finished } else { work.finished_before };
                let cause = Some(error).filter(|_| !work.is_joint);
                match again.iter_mut().find(|it| it.0 == cause && (work.is_joint || it.1 == finished_before)) {
                    Some((.., lanes)) => lanes.push(*lane),
                    None => again.push((cause, finished_before, vec![*lane])),
                }
                continue;
            }
            self.failures.push(Failure { shard: work.shard, lane: *lane, error: error.clone() });
            let hopeless = finished == work.finished_before;
            match error.code {
                Code::Login => self.give_up(None, *lane, error),
                Code::Connection if hopeless => self.give_up(None, *lane, error),
                Code::Busy | Code::Stalled if hopeless => self.give_up(Some(work.plan), *lane, error),
                _ => {}
            }
        }
        let until = now + FIRST_PAUSE * 2_u32.pow(work.failures.into());
        for (_, finished_before, mut lanes) in again {
            lanes.append(&mut spared);
            lanes.sort_unstable();
            let work =
                Work { is_settling: false, failures: work.failures + 1, finished_before, ..work.only_for(lanes) };
            let work = self.without_given_up(work);
            self.paused.extend(work.map(|work| (until, work)));
        }
        if !spared.is_empty() {
            self.push(Work { is_settling: false, failures: 0, ..work.only_for(spared) });
        }
    }

    fn give_up(&mut self, plan: Option<PlanKey>, lane: Lane, error: &Error) {
        if self.given_up.insert((plan, lane), error.clone()).is_some() {
            return;
        }
        std::mem::take(&mut self.ready).into_iter().for_each(|work| self.push(work));
        for (until, work) in std::mem::take(&mut self.paused) {
            let work = self.without_given_up(work);
            self.paused.extend(work.map(|work| (until, work)));
        }
    }

    /// Fails the lanes that were given up on, and returns the work that is left.
    fn without_given_up(&mut self, work: Work) -> Option<Work> {
        let error_of =
            |lane: Lane| self.given_up.get(&(None, lane)).or_else(|| self.given_up.get(&(Some(work.plan), lane)));
        let failure =
            |lane: &Lane| error_of(*lane).map(|error| Failure { shard: work.shard, lane: *lane, error: error.clone() });
        let failures: Vec<_> = work.lanes.iter().filter_map(failure).collect();
        if failures.is_empty() {
            return Some(work);
        }
        let rest = work.only_for(work.lanes.iter().copied().filter(|lane| error_of(*lane).is_none()));
        self.failures.extend(failures);
        Some(rest).filter(|rest| !rest.lanes.is_empty())
    }
}
