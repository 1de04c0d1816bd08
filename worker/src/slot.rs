//! A slot runs one job's shards, one at a time, on at most one connection to each of the job's databases.
//! The coordinator counts those connections as open until the slot says that it has closed.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;
use rowcall_common::plan::{Plan, Purpose};
use rowcall_common::shard::{Outcome, Task};
use rowcall_common::{Code, Result};
use rowcall_db::Link;
use rowcall_files::Access;
use rowcall_proto::trace::{Summary, Traced, count};
use rowcall_proto::v1::worker_message::Message;
use rowcall_proto::v1::{AttemptEnded, OpenSlot, RunShard};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{Settings, archive, check, compare};

pub(crate) type Outbox = mpsc::Sender<Message>;

pub(crate) struct Slot {
    orders: mpsc::UnboundedSender<RunShard>,
    closing: CancellationToken,
    /// The stream has ended, so nobody waits to hear that the slot is closed.
    abandoned: CancellationToken,
    progress: Arc<Progress>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Progress {
    /// Zero between shards.
    attempt: AtomicU64,
    rows: AtomicU64,
}

/// What a kind of work needs to run a shard.
pub(crate) struct Attempt<'a> {
    pub number: u64,
    /// Its number within the job.
    pub shard: u64,
    pub archives: &'a Access,
    pub plan: &'a Plan,
    pub task: &'a Task,
    pub doubts: &'a [u8],
    pub outbox: &'a Outbox,
    pub rows_read: &'a AtomicU64,
}

impl Attempt<'_> {
    /// For each step of a batch.
    pub(crate) fn batch_patience(&self) -> Duration {
        self.plan.patience(self.plan.source(), 0, self.task.stalls)
    }
}

struct Runner {
    job: String,
    links: Vec<Link>,
    plan: Option<Plan>,
    settings: Settings,
    outbox: Outbox,
    progress: Arc<Progress>,
}

impl Slot {
    pub(crate) fn open(order: OpenSlot, outbox: Outbox, settings: Settings) -> Self {
        let (orders, inbox) = mpsc::unbounded_channel();
        let abandoned = CancellationToken::new();
        let closing = abandoned.child_token();
        let progress = Arc::new(Progress::default());
        let links = order.databases.into_iter().map(|database| Link::new(database.into())).collect();
        let mut runner = Runner { job: order.job, links, plan: None, settings, outbox, progress: progress.clone() };
        let (stop, gone) = (closing.clone(), abandoned.clone());
        let task = tokio::spawn(async move {
            stop.run_until_cancelled(runner.run_shards(inbox)).await;
            join_all(runner.links.iter_mut().map(Link::close)).await;
            gone.run_until_cancelled(runner.outbox.send(Message::SlotClosed(order.slot))).await;
        });
        Self { orders, closing, abandoned, progress, task }
    }

    pub(crate) fn run(&self, order: RunShard) {
        // It fails only if the slot is closing, and then the coordinator no longer waits for the shard.
        let _ = self.orders.send(order);
    }

    pub(crate) fn close(&self) {
        self.closing.cancel();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.task.is_finished()
    }

    pub(crate) async fn abandon(self) {
        self.abandoned.cancel();
        let _ = self.task.await;
    }

    /// The running attempt, and how many source rows it has read.
    pub(crate) fn progress(&self) -> Option<(u64, u64)> {
        let attempt = self.progress.attempt.load(Ordering::Relaxed);
        (attempt > 0).then(|| (attempt, self.progress.rows.load(Ordering::Relaxed)))
    }
}

impl Runner {
    async fn run_shards(&mut self, mut orders: mpsc::UnboundedReceiver<RunShard>) {
        while let Some(order) = orders.recv().await {
            self.progress.rows.store(0, Ordering::Relaxed);
            self.progress.attempt.store(order.attempt, Ordering::Relaxed);
            let RunShard { shard, attempt, .. } = order;
            let attributes = vec![
                KeyValue::new("rowcall.job", self.job.clone()),
                count("rowcall.shard", shard),
                count("rowcall.attempt", attempt),
            ];
            let span = Traced::start("shard", SpanKind::Consumer, &order.traceparent, attributes);
            let outcome = AssertUnwindSafe(self.run_shard(&order)).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|_| Err(Code::Internal.error("the worker panicked; see its log")));
            self.progress.attempt.store(0, Ordering::Relaxed);
            join_all(self.links.iter_mut().map(Link::close_unless_at_rest)).await;
            let summary = Summary::of(&outcome);
            span.end_attempt(&summary);
            self.settings.metrics.attempt_ended(&summary);
            tracing::debug!(job = self.job, shard, attempt, outcome = summary.outcome(), "attempt ended");
            let outcome = serde_json::to_vec(&outcome).unwrap_or_default();
            if self.outbox.send(Message::Ended(AttemptEnded { attempt, outcome })).await.is_err() {
                return;
            }
        }
    }

    async fn run_shard(&mut self, order: &RunShard) -> Result<Outcome> {
        let unreadable = |error| Code::Internal.error(format!("the worker cannot read its task: {error}"));
        if !order.plan.is_empty() {
            self.plan = None;
            self.plan = Some(serde_json::from_slice(&order.plan).map_err(unreadable)?);
        }
        let plan = self.plan.as_ref().ok_or_else(|| Code::Internal.error("the worker was sent no plan"))?;
        let task = &serde_json::from_slice(&order.task).map_err(unreadable)?;
        let attempt = Attempt {
            number: order.attempt,
            shard: order.shard,
            archives: &self.settings.archives,
            plan,
            task,
            doubts: &order.doubts,
            outbox: &self.outbox,
            rows_read: &self.progress.rows,
        };
        match &plan.purpose {
            Purpose::Compare | Purpose::Vote(_) => compare::run(&attempt, &mut self.links).await,
            Purpose::Check(rules) => Ok(check::run(&attempt, rules, &mut self.links).await),
            Purpose::Move(moving) => archive::run(&attempt, moving, &mut self.links).await,
        }
    }
}
