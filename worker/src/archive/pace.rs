//! How large the next batch is, and when it may begin.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rowcall_common::archive::{DEFAULT_BATCH_ROWS, MovePlan};
use rowcall_common::{Code, Result};
use rowcall_db::Link;

use super::station::Station;
use crate::slot::Attempt;

const BATCH_TIME: Duration = Duration::from_millis(250);
const BATCH_BYTES: u64 = 4 << 20;
/// A value on its way takes far more memory than its bytes.
const BATCH_VALUES: u64 = 64_000;
const FIRST_BATCH_ROWS: u64 = 2_000;
/// A slow link makes every batch slow, and smaller ones would not shorten its locks.
const FEWEST_ROWS_BY_TIME: u64 = 1_000;
const LAG_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Pace<'a> {
    plan: &'a MovePlan,
    patience: Duration,
    rate: Option<u64>,
    most_rows: u64,
    rows: u64,
    due: Instant,
}

impl<'a> Pace<'a> {
    pub(super) fn new(attempt: &Attempt, plan: &'a MovePlan) -> Result<Self> {
        let rate = attempt.plan.rows_per_second;
        let most_rows =
            plan.spec.batch_rows.unwrap_or(DEFAULT_BATCH_ROWS).min(rate.map_or(u64::MAX, |rate| rate.div_ceil(4)));
        let most_rows = most_rows.min(BATCH_VALUES / plan.routes[0].columns.len().max(1) as u64);
        let rows = FIRST_BATCH_ROWS.min(BATCH_BYTES / plan.routes[0].source.estimated_row_bytes.max(1));
        let pace = Self { plan, patience: attempt.batch_patience(), rate, most_rows, rows, due: Instant::now() };
        pace.check_time().map(|()| pace)
    }

    pub(super) fn batch_rows(&self) -> usize {
        self.rows.min(self.most_rows).max(1) as usize
    }

    pub(super) fn learn(&mut self, rows: usize, bytes: usize, took: Duration) {
        let by_time = (rows as f64 * BATCH_TIME.div_duration_f64(took)) as u64;
        let by_bytes = rows as u64 * BATCH_BYTES / (bytes as u64).max(1);
        self.rows = by_time
            .max(FEWEST_ROWS_BY_TIME / self.plan.routes.len() as u64)
            .min(by_bytes)
            .min(self.rows.max(1).saturating_mul(4));
        if let Some(rate) = self.rate {
            self.due = self.due.max(Instant::now() - took) + Duration::from_secs_f64(rows as f64 / rate as f64);
        }
    }

    pub(super) fn check_time(&self) -> Result<()> {
        if self.plan.stop_at.is_some_and(|end| Timestamp::now() >= end) {
            return Err(Code::OutOfTime.error("the job reached its --max-duration; run it again to go on"));
        }
        Ok(())
    }

    /// For the limit on the rate.
    pub(super) async fn rest(&self) {
        if self.rate.is_some() {
            tokio::time::sleep_until(self.due.into()).await;
        }
    }

    /// For that, and for the source's replicas. No lock is held meanwhile.
    pub(super) async fn wait(&self, source: &mut Station<'_>, replicas: &mut [Link]) -> Result<()> {
        self.rest().await;
        self.check_time()?;
        let Some(most) = self.plan.spec.max_lag else { return Ok(()) };
        for pauses in 0_u64.. {
            let mut lags = Vec::new();
            if replicas.is_empty() {
                lags.push(lag(source, true).await?);
            }
            for replica in replicas.iter_mut() {
                lags.push(lag(&mut Station::new(replica, self.patience), false).await?);
            }
            if !self.plan.spec.apply || lags.iter().all(|lag| lag.is_some_and(|lag| lag <= most)) {
                break;
            }
            if pauses == 0 {
                tracing::warn!("a replica lags by more than --max-lag; waiting for it");
            }
            tokio::time::sleep(LAG_PAUSE).await;
            self.check_time()?;
        }
        Ok(())
    }
}

async fn lag(station: &mut Station<'_>, of_others: bool) -> Result<Option<Duration>> {
    station.connect().await?;
    station.call(|session| session.lag(of_others)).await
}
