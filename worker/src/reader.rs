//! One side of an attempt. A reader that fails stays failed, so that the other sides can go on without it.

use std::future::Future;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures::future::{join_all, try_join_all};
use rowcall_common::merge::Group;
use rowcall_common::plan::{Plan, SidePlan};
use rowcall_common::row::RowBatch;
use rowcall_common::shard::Range;
use rowcall_common::spec::Side;
use rowcall_common::{Error, Result};
use rowcall_db::lookup::{self, Key};
use rowcall_db::{Link, Query, Reading, Session, within};

use crate::slot::Attempt;
use crate::sort::{SortedRows, Sorter};

/// A side can idle in its snapshot for as long as the others take.
const IDLE_PATIENCE_FACTOR: u32 = 30;
/// Shared among the sides of a shard.
const SORT_MEMORY: usize = 12 << 20;

pub(crate) struct Reader<'a> {
    pub side: Side,
    pub plan: &'a Plan,
    link: &'a mut Link,
    patience: Duration,
    sort_memory: usize,
    /// Counts the rows that the server sends.
    pub progress: Option<&'a AtomicU64>,
    sorted: Option<SortedRows>,
    rate: Option<u64>,
    started: Instant,
    rows_read: u64,
    pub error: Option<Error>,
}

impl<'a> Reader<'a> {
    /// The lead's reader, then those of the task's lanes. In a vote the lead is a lane like any other.
    pub(crate) fn all(attempt: &Attempt<'a>, links: &'a mut [Link]) -> Vec<Self> {
        let Attempt { plan, task, .. } = *attempt;
        let is_read = |side: &Side| task.lanes.contains(side) || (*side == plan.lead && !plan.lanes_are_joint());
        let mut links: Vec<_> = links.iter_mut().enumerate().filter(|(side, _)| is_read(side)).collect();
        links.sort_by_key(|(side, _)| *side != plan.lead);
        let sort_memory = SORT_MEMORY / links.len().max(1);
        links.into_iter().map(|(side, link)| Self { sort_memory, ..Self::new(attempt, side, link) }).collect()
    }

    pub(crate) fn new(attempt: &Attempt<'a>, side: Side, link: &'a mut Link) -> Self {
        Self {
            side,
            plan: attempt.plan,
            link,
            patience: patience(attempt, &attempt.plan.sides[&side]),
            sort_memory: SORT_MEMORY,
            progress: None,
            sorted: None,
            rate: attempt.plan.rows_per_second,
            started: Instant::now(),
            rows_read: 0,
            error: None,
        }
    }

    /// For work that keeps the job's pace by itself.
    pub(crate) fn unpaced(self) -> Self {
        Self { rate: None, ..self }
    }

    pub(crate) fn own(&self) -> &'a SidePlan {
        &self.plan.sides[&self.side]
    }

    pub(crate) async fn close(&mut self) {
        self.link.close_unless_at_rest().await;
    }

    /// Of a query's rows.
    pub(crate) async fn count(&mut self, query: Query<'_>) -> Result<u64> {
        within(self.patience, self.session()?.count(query)).await
    }

    /// Records the first error, naming the database.
    pub(crate) fn fail(&mut self, error: Error) -> Error {
        self.error.get_or_insert_with(|| error.within(self.link.label())).clone()
    }

    fn session(&mut self) -> Result<&mut Box<dyn Session>> {
        self.error.clone().map_or_else(|| self.link.session(), Err)
    }

    /// Takes a snapshot. Returns whether the server has been written to since the run began.
    pub(crate) async fn begin(&mut self) -> Result<bool> {
        if self.error.is_none() {
            within(self.patience, self.link.connect()).await?;
        }
        let (own, patience) = (self.own(), self.patience);
        let reading =
            Reading { table: &own.table, time_zone: &self.plan.time_zone, patience: patience * IDLE_PATIENCE_FACTOR };
        let mark = within(patience, self.session()?.begin(reading)).await?;
        Ok(mark.is_none() || mark != own.write_mark)
    }

    pub(crate) async fn end(&mut self) -> Result<()> {
        if self.session()?.in_snapshot() {
            within(self.patience, self.session()?.end()).await?;
        }
        Ok(())
    }

    pub(crate) fn can_run(&mut self, query: &Query<'_>) -> Result<bool> {
        Ok(self.session()?.can_run(query))
    }

    pub(crate) async fn start(&mut self, query: &Query<'_>) -> Result<()> {
        self.sorted = None;
        within(self.patience, self.session()?.start(query)).await
    }

    pub(crate) async fn next_batch(&mut self) -> Result<Option<RowBatch>> {
        if let Some(sorted) = &mut self.sorted {
            // Nothing here waits, and the worker's heartbeat shares the thread.
            tokio::task::yield_now().await;
            return sorted.next_batch();
        }
        let batch = within(self.patience, self.session()?.next_batch()).await?;
        if let (Some(progress), Some(batch)) = (self.progress, &batch) {
            progress.fetch_add(batch.len() as u64, Ordering::Relaxed);
        }
        self.keep_pace(batch.as_ref().map_or(0, |batch| batch.len() as u64)).await;
        Ok(batch)
    }

    /// One group for each key.
    pub(crate) async fn look_up(&mut self, keys: &[&Key]) -> Result<Vec<Group>> {
        let (place, columns, patience) = ((self.plan, self.side), &self.own().columns, self.patience);
        let groups = lookup::find(self.session()?.as_mut(), place, columns, keys, patience).await?;
        self.keep_pace(groups.iter().map(Group::count).sum()).await;
        Ok(groups)
    }

    /// Waits until the job's limit allows these rows too.
    pub(crate) async fn keep_pace(&mut self, rows: u64) {
        self.rows_read += rows;
        if let Some(rate) = self.rate {
            let due = Duration::from_secs_f64(self.rows_read as f64 / rate as f64);
            tokio::time::sleep(due.saturating_sub(self.started.elapsed())).await;
        }
    }

    /// Reads the query through, ends the snapshot, and returns the rows whose keys `keep` accepts, in key order.
    pub(crate) async fn sort(
        &mut self,
        query: &Query<'_>,
        keep: &(dyn Fn(&[u8]) -> bool + Sync),
    ) -> Result<SortedRows> {
        let sorter = self.spool(self.side, query, keep).await?;
        self.end().await?;
        sorter.finish()
    }

    /// Reads through a query on `side`'s table, which is in this reader's database.
    pub(crate) async fn spool(
        &mut self,
        side: Side,
        query: &Query<'_>,
        keep: &(dyn Fn(&[u8]) -> bool + Sync),
    ) -> Result<Sorter> {
        let codec = self.plan.key_codec(side)?;
        let mut sorter = Sorter::new(self.sort_memory);
        let mut key = Vec::new();
        self.start(query).await?;
        while let Some(batch) = self.next_batch().await? {
            for row in batch.iter() {
                key.clear();
                codec.write_key(row, &mut key)?;
                if keep(&key) {
                    sorter.push(&key, row)?;
                }
            }
        }
        Ok(sorter)
    }

    /// Makes [`Self::next_batch`] give the query's rows in key order.
    pub(crate) async fn start_in_key_order(&mut self, mut query: Query<'_>, by_server: bool) -> Result<()> {
        if by_server {
            query.order_by = &self.own().columns[..self.plan.layout.key_len()];
            return self.start(&query).await;
        }
        self.sorted = Some(self.sort(&query, &|_| true).await?);
        Ok(())
    }
}

fn patience(attempt: &Attempt, side: &SidePlan) -> Duration {
    let Attempt { plan, task, .. } = attempt;
    let whole_table = plan.filter.is_some() || task.shard.range == Range::Between { from: None, to: None };
    let rows = if whole_table { side.table.estimated_rows.max(task.shard.rows) } else { task.shard.rows };
    plan.patience(side, rows, task.stalls)
}

/// Runs one step for each reader at once, the source's first in the list. Stops if the source's fails.
pub(crate) async fn together<T>(steps: Vec<impl Future<Output = Result<T>>>) -> Vec<Result<T>> {
    let mut steps = steps.into_iter();
    let source = try_join_all(steps.next());
    match futures::try_join!(source, async { Ok(join_all(steps).await) }) {
        Ok((source, targets)) => source.into_iter().map(Ok).chain(targets).collect(),
        Err(error) => vec![Err(error)],
    }
}

/// Records each reader's failure, and gives `None` in its place. Fails if there is nothing left to compare.
pub(crate) fn survivors<T>(readers: &mut [Reader], results: Vec<Result<T>>) -> Result<Vec<Option<T>>> {
    let each = readers.iter_mut().zip(results);
    let values = each.map(|(reader, result)| result.map_err(|error| reader.fail(error)).ok()).collect();
    check_worth_going_on(readers)?;
    Ok(values)
}

pub(crate) fn check_worth_going_on(readers: &[Reader]) -> Result<()> {
    let every_target_failed = readers[1..].iter().all(|reader| reader.error.is_some());
    let fatal = if every_target_failed || readers[0].plan.lanes_are_joint() {
        readers.iter().find_map(|reader| reader.error.clone())
    } else {
        readers[0].error.clone()
    };
    fatal.map_or(Ok(()), Err)
}
