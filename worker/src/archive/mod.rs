//! Moves, copies or restores one shard, a batch at a time. [`batch`] has the five steps, and their guarantee.
//!
//! The shard's keys are listed first, with no lock, so that a lock never waits on a scan. Rows that are locked or
//! referred to are tried again after the others.

mod batch;
mod cargo;
mod database;
mod files;
mod pace;
mod restore;
mod sink;
mod station;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use batch::Source;
use cargo::{Cargo, Halt, Halves};
use jiff::Timestamp;
use pace::Pace;
use rowcall_common::archive::{Mode, MovePlan};
use rowcall_common::row::leading_cells;
use rowcall_common::shard::Outcome;
use rowcall_common::spec::SOURCE;
use rowcall_common::{Code, Result};
use rowcall_db::{Link, Query};
use rowcall_proto::v1::difference::Kind;
use rowcall_proto::v1::worker_message::Message;
use rowcall_proto::v1::{Difference, Moved};
use sink::Sinks;

use crate::findings::Findings;
use crate::reader::Reader;
use crate::slot::Attempt;
use crate::sort::{SortedRows, Sorter};

/// So many refusals and no success mean that the fault is not the rows'.
const HOPELESS_REFUSALS: u64 = 1_000;
const LOCKED_PAUSE: Duration = Duration::from_millis(200);
const WAITING_MEMORY: usize = 1 << 20;

/// What has become of a shard's rows.
struct Account<'a> {
    attempt: &'a Attempt<'a>,
    plan: &'a MovePlan,
    /// By route.
    lanes: Vec<Findings<'a>>,
    arrived: u64,
    refusals: u64,
}

pub(crate) async fn run(attempt: &Attempt<'_>, plan: &MovePlan, links: &mut [Link]) -> Result<Outcome> {
    let lanes = plan.routes.iter().map(|route| Findings::new(attempt, route.lane)).collect();
    let (mut account, read_from) = (Account { attempt, plan, lanes, arrived: 0, refusals: 0 }, Timestamp::now());
    match plan.mode {
        Mode::Restore => restore::run(&mut account, &mut links[0]).await?,
        Mode::Move | Mode::Copy => archive(&mut account, links).await?,
    }
    account.lanes[0].flush().await?;
    let lanes: BTreeMap<_, _> = account.lanes.into_iter().map(|findings| (findings.lane, Ok(findings.tally))).collect();
    Ok(Outcome { lanes, read_from, read_until: Timestamp::now(), unproven: None, source_written: false })
}

async fn archive(account: &mut Account<'_>, links: &mut [Link]) -> Result<()> {
    let Account { attempt, plan, .. } = *account;
    let mut pace = Pace::new(attempt, plan)?;
    let (ends, replicas) = links.split_at_mut(plan.spec.first_replica());
    let (source, destination) = ends.split_at_mut(1);
    // Before the keys are listed, so that no earlier attempt can move a row after that.
    let mut sinks = Sinks::claim(attempt, plan, destination.first_mut()).await?;
    let mut keys = list_keys(attempt, &mut source[0]).await?;
    let mut source = Source::new(attempt, plan, &mut source[0])?;

    // Of a round in which nothing moved.
    let mut stuck_since = None;
    while keys.peek().is_some() {
        let (mut waiting, mut is_any_locked, arrived) = (Sorter::new(WAITING_MEMORY), false, account.arrived);
        let mut halves = Halves::default();
        while let Some(mut batch) = halves.next(|| take(&mut keys, pace.batch_rows()))? {
            pace.wait(&mut source.station, replicas).await?;
            let started = Instant::now();
            let (cargo, waits) = match source.carry(&batch, &mut sinks).await {
                Ok(mut cargo) => {
                    pace.learn(batch.len(), cargo.bytes(), started.elapsed());
                    let waits = std::mem::take(&mut cargo.waiting);
                    (cargo, waits)
                }
                Err(Halt::Failed(error)) => return Err(error),
                Err(_) if batch.len() > 1 => {
                    halves.split(batch);
                    continue;
                }
                Err(Halt::Refused(reason)) => (account.refused(batch.remove(0), reason)?, Vec::new()),
                Err(Halt::Later(why)) => (Cargo::default(), vec![(batch.remove(0), why)]),
            };
            account.add(cargo).await?;
            for (key, why) in waits {
                is_any_locked |= why == batch::LOCKED;
                waiting.push(&[], &[key, why.into_bytes()].concat())?;
            }
        }
        let mut waiting = waiting.finish()?;
        let has_moved = account.arrived > arrived;
        stuck_since = stuck_since.or(Some(Instant::now())).filter(|_| !has_moved);
        // Longer than a frozen worker's locks last.
        let is_worth_waiting =
            stuck_since.is_none_or(|since| is_any_locked && since.elapsed() < attempt.plan.stall_timeout * 3 / 2);
        let mut again = Sorter::new(WAITING_MEMORY);
        while let Some((_, record)) = waiting.peek() {
            let (key, why) = record.split_at(leading_cells(record, plan.routes[0].key_len)?.len());
            if is_worth_waiting && plan.spec.apply {
                again.push(&[], key)?;
            } else {
                account.leave(key, String::from_utf8_lossy(why).into_owned()).await?;
            }
            waiting.advance()?;
        }
        keys = again.finish()?;
        if keys.peek().is_some() && !has_moved {
            tokio::time::sleep(LOCKED_PAUSE).await;
        }
    }
    pace.rest().await;
    if plan.mode == Mode::Move { sinks.sweep(&mut source.station).await } else { Ok(()) }
}

async fn list_keys(attempt: &Attempt<'_>, link: &mut Link) -> Result<SortedRows> {
    let mut reader = Reader::new(attempt, SOURCE, link).unpaced();
    let listed = async {
        reader.begin().await?;
        reader.sort(&Query::shard_rows(attempt.plan, SOURCE, &attempt.task.shard.range)?, &|_| true).await
    };
    listed.await.map_err(|error| reader.fail(error))
}

fn take(keys: &mut SortedRows, most: usize) -> Result<Vec<Vec<u8>>> {
    let mut batch = Vec::new();
    while let Some((_, key)) = keys.peek().filter(|_| batch.len() < most) {
        batch.push(key.to_vec());
        keys.advance()?;
    }
    Ok(batch)
}

impl Account<'_> {
    /// What a refused batch of one row comes to.
    fn refused(&mut self, row: Vec<u8>, reason: String) -> Result<Cargo> {
        self.refusals += 1;
        if self.refusals >= HOPELESS_REFUSALS && self.arrived == 0 {
            return Err(Code::Query
                .error(format!("{HOPELESS_REFUSALS} rows were refused and none was taken; for the last, {reason}")));
        }
        Ok(Cargo { left: vec![(row, reason)], ..Cargo::default() })
    }

    async fn leave(&mut self, row: &[u8], reason: String) -> Result<()> {
        let findings = &mut self.lanes[0];
        findings.tally.counts.source_rows += 1;
        findings.add(Difference { reason, ..findings.keyed(Kind::Left, SOURCE, row)? }, 1).await
    }

    async fn add(&mut self, cargo: Cargo) -> Result<()> {
        for (rows, findings) in cargo.rows.iter().map(|rows| rows.len() as u64).zip(&mut self.lanes) {
            if self.plan.mode == Mode::Move && self.plan.spec.apply {
                let moved = Moved { attempt: self.attempt.number, side: findings.lane as u32, rows };
                findings.send(Message::Moved(moved)).await?;
            } else {
                findings.tally.counts.source_rows += rows;
                findings.tally.counts.matched += if self.plan.spec.apply { rows } else { 0 };
            }
        }
        let arrived = cargo.rows.first().map_or(0, Vec::len) as u64;
        self.arrived += arrived;
        self.attempt.rows_read.fetch_add(arrived, Ordering::Relaxed);
        for (row, reason) in cargo.left {
            self.leave(&row, reason).await?;
        }
        Ok(())
    }
}
