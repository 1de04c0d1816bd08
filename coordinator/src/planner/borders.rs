//! Cuts a plan into shards, by walking the source's index for every Nth key.
//!
//! The first and last shards are unbounded and NULLs have their own, so the shards cover whatever a target
//! holds. A plan counts as tiled only in the transaction that stores its last shard.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_common::archive::MovePlan;
use rowcall_common::plan::{Plan, Purpose};
use rowcall_common::row::RowBatch;
use rowcall_common::schema::Order;
use rowcall_common::shard::{Border, Range, Shard, leading_values};
use rowcall_common::spec::{MAX_DATABASES, ShardBy, Side};
use rowcall_common::{Code, Error, Result};
use rowcall_db::{Comparison, Condition, Output, Query, Reading, Session, within};

use super::Planner;
use super::probe::Probe;
use crate::dispatcher::Dispatcher;
use crate::scheduler::{Failure, Work};
use crate::store::{JobKey, PlanKey, ShardKey};

/// How long the walk keeps one snapshot, and its shards from the workers.
const STRIDE: Duration = Duration::from_millis(10);
const STEPS_IN_A_STRIDE: usize = 1_000;
/// Enough rows to repay a query for the greatest key.
const LARGE_REST: u64 = 25_000;
/// Nothing tries a walk again with more patience, so it starts with more.
const WALK_STALLS: u32 = 2;
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

/// A plan, and whom its shards are for.
#[derive(Clone)]
pub(super) struct Cut {
    pub job: JobKey,
    pub key: PlanKey,
    pub lanes: Arc<[Side]>,
    /// Members that cannot be read in this run.
    pub absent: Arc<[(Side, Error)]>,
    pub is_joint: bool,
}

/// How far the walk has come.
#[derive(Clone, Default)]
struct Position {
    border: Option<Border>,
    rows: u64,
    /// Of an integer shard column, once it has been asked for.
    greatest: Option<Border>,
    /// Rows that equal the border, where they were counted.
    run: u64,
}

/// The next border and the rows before it, if there is one, and whether it is the last.
type Step = (Option<(Border, u64)>, bool);

impl Position {
    fn pass(&mut self, border: &Border, rows: u64) {
        self.border = Some(border.clone());
        self.rows += rows;
        self.run = 0;
    }

    /// Above the border, not from it, so that a run of equal keys cannot give the same border twice.
    fn keys_beyond<'a>(&'a self, plan: &'a Plan) -> Result<Query<'a>> {
        let columns = &plan.source().shard_columns;
        let mut query =
            Query { output: Output::Rows(columns), order_by: columns, ..Query::chosen_rows(plan, plan.lead) };
        query.conditions.push(match &self.border {
            Some(border) => Condition::border(plan, plan.lead, Comparison::Above, border)?,
            None => Condition::IsNotNull(&columns[0]),
        });
        Ok(query)
    }

    /// A guess at the rows beyond the last border.
    fn rows_left(&self, plan: &Plan) -> u64 {
        let estimated = plan.source().table.estimated_rows;
        // Statistics that the walk has left far behind say nothing.
        let rest = if self.rows > estimated + estimated / 8 { self.rows } else { estimated.saturating_sub(self.rows) };
        if plan.sharding.columns.is_empty() { rest } else { rest.min(plan.shard_rows(self.rows)).max(self.run) }
    }

    /// One instant can hold most of a table. Its shard must know that, to size its buckets and its patience.
    async fn count_run(&mut self, session: &mut dyn Session, plan: &Plan) -> Result<()> {
        let is_by_time = plan.sharding.by == ShardBy::Time && plan.trial_shard_rows.is_some();
        let Some(border) = self.border.as_ref().filter(|_| is_by_time) else { return Ok(()) };
        let columns = &plan.source().shard_columns;
        let mut query = Query::chosen_rows(plan, plan.lead);
        query.conditions.push(Condition::KeyIn(columns, vec![leading_values(&border.0, columns)?]));
        self.run = session.count(query).await?;
        Ok(())
    }

    /// N unique integers hold at most N rows, so where they are dense the index need not be walked.
    fn dense_step(&self, plan: &Plan) -> Result<Option<Step>> {
        let (true, Some(border), Some(greatest)) = (plan.key_counts_rows(), &self.border, &self.greatest) else {
            return Ok(None);
        };
        let (from, rows) = (border.integer()?, plan.shard_rows(self.rows));
        let span = greatest.integer()?.saturating_sub(from).max(0) as u64;
        // A size that the user chose is kept to, as nearly as the statistics can tell.
        let is_chosen = plan.trial_shard_rows.is_none();
        let estimated = plan.source().table.estimated_rows;
        let rest = estimated.saturating_sub(self.rows);
        let dense_span = rest + if is_chosen { estimated / 100 } else { rest };
        let step = span.min(rows);
        let border = (Border::of_integer(from.saturating_add_unsigned(step)), step);
        let usable = step > 0 && span <= dense_span && (step == rows || !is_chosen);
        Ok(usable.then_some((Some(border), step == span && !is_chosen)))
    }

    async fn step(&mut self, session: &mut dyn Session, plan: &Plan) -> Result<Step> {
        self.count_run(session, plan).await?;
        let (rows, rows_left) = (plan.shard_rows(self.rows), self.rows_left(plan));
        let first_of = |rows: RowBatch| rows.get(0).map(|row| Border(row.to_vec()));
        let is_large = self.rows > 0 && plan.source().table.estimated_rows.saturating_sub(self.rows) > LARGE_REST;
        if plan.is_cut_by_an_integer() && is_large && self.greatest.is_none() {
            let last = Query { descending: true, only_row: Some(0), ..self.keys_beyond(plan)? };
            self.greatest = first_of(session.fetch(&last).await?);
        }
        if let Some(step) = self.dense_step(plan)? {
            return Ok(step);
        }
        // Buckets of integers are cheapest between two borders, so a large last shard ends at the greatest key.
        let integer = |border: &Option<Border>| border.as_ref().and_then(|border| border.integer().ok());
        let closes = is_large && plan.trial_shard_rows.is_some() && integer(&self.greatest) > integer(&self.border);
        let (greatest, query) = (self.greatest.clone().filter(|_| closes), self.keys_beyond(plan)?);
        // Where a shard is millions of rows, the statistics can tell that far fewer are left.
        let plausible = self.rows > 0 && plan.source().table.estimated_rows > 2 * self.rows;
        if plausible && plan.trial_shard_rows.is_some() && plan.filter.is_none() && rows_left < rows / 4 {
            return Ok((greatest.map(|border| (border, rows_left)), true));
        }
        let next = Query { only_row: Some(rows - u64::from(self.border.is_some())), ..query };
        Ok(match first_of(session.fetch(&next).await?) {
            Some(border) => (Some((border, rows + self.run.saturating_sub(1))), false),
            None => (greatest.map(|border| (border, rows_left)), true),
        })
    }
}

impl Cut {
    fn queue(&self, dispatcher: &mut Dispatcher, shard: ShardKey, mut pending: Option<&[Side]>) -> Result<()> {
        if self.is_joint && pending.is_some_and(|pending| self.lanes.iter().any(|lane| pending.contains(lane))) {
            dispatcher.store.reopen_shard(shard)?;
            pending = None;
        }
        let is_pending = |side: &Side| pending.is_none_or(|pending| pending.contains(side));
        for (side, error) in self.absent.iter().filter(|(side, _)| is_pending(side)) {
            dispatcher.fail_unit(self.job, &Failure { shard, lane: *side, error: error.clone() })?;
        }
        let all = self.lanes.iter().all(is_pending);
        let targets = if all { self.lanes.clone() } else { self.lanes.iter().copied().filter(is_pending).collect() };
        if !targets.is_empty() {
            dispatcher.queue_work(self.job, Work::new(shard, self.key, targets).joint(self.is_joint));
        }
        Ok(())
    }
}

impl Planner {
    /// Queues the stored shards that are not done, then cuts the rest.
    pub(super) async fn queue_shards(&mut self, cut: Cut, plan: &Plan, resumed: bool, tiled: bool) -> Result<()> {
        let mut position = Position::default();
        let mut after = resumed.then_some(0);
        while let Some(last) = after {
            let cut = cut.clone();
            let page = self.dispatcher.call(move |dispatcher| {
                let mut shards = dispatcher.store.shards_after(cut.key, last)?;
                for (key, shard, pending) in &shards {
                    cut.queue(dispatcher, *key, Some(pending))?;
                    if pending.is_empty() {
                        dispatcher.expect_rows(cut.job, -(shard.rows as i64))?;
                    }
                }
                Ok((shards.iter().map(|(_, shard, _)| shard.rows).sum::<u64>(), shards.pop()))
            });
            let (rows, last) = page.await?;
            after = last.as_ref().map(|(key, ..)| *key);
            if let Some((_, Shard { range: Range::Between { to, .. }, .. }, _)) = last {
                position = Position { border: to, rows: position.rows + rows, ..Position::default() };
            }
        }
        if tiled { Ok(()) } else { self.cut_from(cut, plan, position).await }
    }

    async fn cut_from(&mut self, cut: Cut, plan: &Plan, mut position: Position) -> Result<()> {
        let mut from = position.border.clone();
        let mut rows = 0;
        let mut asked: Vec<_> = plan.sides.keys().copied().filter(|side| *side != plan.lead).collect();
        let mut pauses = RETRY_PAUSES.into_iter();
        let mut led = Cow::Borrowed(plan);
        loop {
            let plan = &*led;
            let (steps, last_rows) = match walk(&mut self.probes[plan.lead], plan, position.clone()).await {
                Ok(stride) => stride,
                Err(error) => {
                    if let Some(pause) = pauses.next().filter(|_| error.code.is_passing()) {
                        tokio::time::sleep(pause).await;
                        continue;
                    }
                    // A vote can do without any one node, so another that spells borders alike walks on.
                    let kinds = |side: &Side| plan.sides[side].shard_columns.iter().map(|column| &column.kind);
                    let is_heir = |side: &mut Side| cut.is_joint && kinds(side).eq(kinds(&plan.lead));
                    let heir = asked.extract_if(.., is_heir).next().ok_or(error)?;
                    led = Cow::Owned(plan.clone().led_by(heir));
                    continue;
                }
            };
            let mut shards = Vec::new();
            for (border, step_rows) in steps {
                position.pass(&border, step_rows);
                rows += step_rows;
                if self.every_target_accepts(plan, &mut asked, from.as_ref(), &border).await {
                    let range = Range::Between { from: from.replace(border.clone()), to: Some(border) };
                    shards.push(Shard { range, rows: std::mem::take(&mut rows) });
                }
            }
            let ended = last_rows.is_some();
            if let Some(last_rows) = last_rows {
                let has_nulls = from.is_some() && plan.sharding.has_null_shard;
                shards.push(Shard { range: Range::Between { from: from.take(), to: None }, rows: rows + last_rows });
                shards.extend(has_nulls.then_some(Shard { range: Range::Nulls, rows: position.rows_left(plan) }));
            }
            let cut = cut.clone();
            let store = move |dispatcher: &mut Dispatcher| {
                for shard in &shards {
                    let key = dispatcher.add_shard(cut.job, cut.key, shard)?;
                    cut.queue(dispatcher, key, None)?;
                }
                if ended { dispatcher.store.mark_tiled(cut.key) } else { Ok(()) }
            };
            // Waits for the commit: after a batch was lost, the next would leave a gap in the range.
            self.dispatcher.call(store).await?;
            if ended {
                return Ok(());
            }
        }
    }

    /// A target that fails here is asked no more. It is left to fail in its shards, which spoils no other's result.
    async fn every_target_accepts(
        &mut self,
        plan: &Plan,
        asked: &mut Vec<Side>,
        from: Option<&Border>,
        to: &Border,
    ) -> bool {
        for side in asked.clone() {
            match accepts(&mut self.probes[side % MAX_DATABASES], plan, side, from, to).await {
                Ok(true) => {}
                Ok(false) => return false,
                Err(_) => asked.retain(|other| *other != side),
            }
        }
        true
    }

    pub(super) async fn accepts_stored_borders(&mut self, key: PlanKey, plan: &Plan, side: Side) -> Result<bool> {
        let mut after = 0;
        loop {
            let shards = self.dispatcher.call(move |dispatcher| dispatcher.store.shards_after(key, after)).await?;
            let Some((last, ..)) = shards.last() else { return Ok(true) };
            after = *last;
            for (_, shard, pending) in &shards {
                if let Range::Between { from, to: Some(to) } = &shard.range
                    && pending.contains(&side)
                    && !accepts(&mut self.probes[side], plan, side, from.as_ref(), to).await?
                {
                    return Ok(false);
                }
            }
        }
    }
}

/// The borders of a restore are the places of parts. `parts` has the rows of each.
fn between_parts(parts: &[u64], position: &Position, shard_rows: u64) -> Result<Vec<(Border, u64)>> {
    let first = position.border.as_ref().map_or(Ok(0), Border::integer)?;
    let (mut borders, mut rows) = (Vec::new(), 0);
    for (place, more) in (0..).zip(parts).skip(first as usize) {
        if rows >= shard_rows {
            borders.push((Border::of_integer(place), std::mem::take(&mut rows)));
        }
        rows += more;
    }
    Ok(borders)
}

/// The next borders, each with the rows before it, and if there are no more, a guess at the rows beyond them.
async fn walk(source: &mut Probe, plan: &Plan, mut position: Position) -> Result<(Vec<(Border, u64)>, Option<u64>)> {
    let own = plan.source();
    if let Purpose::Move(MovePlan { routes, .. }) = &plan.purpose
        && let Some((_, parts)) = &routes[0].shelf
    {
        let borders = between_parts(parts, &position, plan.shard_rows(u64::MAX))?;
        borders.iter().for_each(|(border, rows)| position.pass(border, *rows));
        return Ok((borders, Some(position.rows_left(plan))));
    }
    if own.shard_columns.is_empty() {
        return Ok((Vec::new(), Some(position.rows_left(plan))));
    }
    let most_rows = if plan.filter.is_some() { u64::MAX } else { plan.shard_rows(position.rows) };
    let patience = plan.patience(own, own.table.estimated_rows.min(most_rows), WALK_STALLS);
    let walked = within(patience, async {
        let session = source.session().await?;
        session.begin(Reading { table: &own.table, time_zone: &plan.time_zone, patience }).await?;
        let (started, mut steps, mut ended) = (Instant::now(), Vec::new(), false);
        while !ended && (steps.is_empty() || (started.elapsed() < STRIDE && steps.len() < STEPS_IN_A_STRIDE)) {
            let (step, is_last) = position.step(session.as_mut(), plan).await?;
            ended = is_last;
            if let Some((border, rows)) = step {
                if position.border.as_ref() == Some(&border) {
                    return Err(Code::Query
                        .error("a key sorts after itself; its index may be corrupt, so reindex it and rerun"));
                }
                position.pass(&border, rows);
                steps.push((border, rows));
            }
        }
        session.end().await?;
        Ok((steps, ended.then(|| position.rows_left(plan))))
    })
    .await;
    source.checked(walked).await
}

/// Whether a target can spell the border `to`, and holds no row that it puts after `to` yet before `from`.
/// Two shards would read such a row.
async fn accepts(target: &mut Probe, plan: &Plan, side: Side, from: Option<&Border>, to: &Border) -> Result<bool> {
    let own = &plan.sides[&side];
    let backwards = Range::Between { from: Some(to.clone()), to: from.cloned() };
    let query = Query { output: Output::Rows(&[]), only_row: Some(0), ..Query::all_rows(own) };
    let query = Query { order_by: &own.shard_columns, ..query.in_range(plan, side, &backwards)? };
    let patience = target.patience;
    let accepted = within(patience, async {
        let session = target.session().await?;
        if !session.can_run(&query) {
            return Ok(false);
        }
        if from.is_none() || own.shard_columns.iter().all(|column| column.order == Order::Natural) {
            return Ok(true);
        }
        session.begin(Reading { table: &own.table, time_zone: &plan.time_zone, patience }).await?;
        let rows = session.fetch(&query).await?;
        session.end().await?;
        Ok(rows.is_empty())
    })
    .await;
    target.checked(accepted).await
}
