//! The one thread that changes anything. It owns the scheduler and the store's writing connection, and
//! everything else sends it calls. Calls that arrive together share one transaction.

mod attempts;
mod jobs;
mod metrics;
mod named;
mod settling;
mod strategy;
mod telemetry;

use std::collections::BTreeMap;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jobs::Run;
use rowcall_common::{Code, Error, Result};
use rowcall_files::Access;
use rowcall_proto::v1::coordinator_message::Message as Order;
use telemetry::Telemetry;
use tokio::sync::{mpsc, oneshot, watch};

use crate::config::ConfigFile;
use crate::registry::Registry;
use crate::scheduler::{AttemptId, Command, Scheduler, SlotId, WorkerId};
use crate::seal::Seal;
use crate::store::{Folder, JobKey, PlanKey, Store};
use crate::timetable::Timetable;

const TICK: Duration = Duration::from_millis(100);
const QUEUED_CALLS: usize = 128;

type Call = Box<dyn FnOnce(&mut Dispatcher) + Send>;
/// Told whether the transaction committed.
type AfterCommit = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Clone)]
pub(crate) struct Handle {
    calls: mpsc::Sender<Call>,
    /// Changes whenever a job has ended.
    pub endings: watch::Receiver<()>,
    /// Why a job stopped, where the store could not be told.
    pub unstored_errors: Arc<Mutex<HashMap<JobKey, Error>>>,
}

pub(crate) struct Dispatcher {
    pub store: Store,
    folder: Folder,
    seal: Seal,
    config: ConfigFile,
    standalone: bool,
    pub archives: Access,
    max_jobs: usize,
    handle: Handle,
    runtime: tokio::runtime::Handle,
    scheduler: Scheduler,
    timetable: Timetable,
    /// The latest job with alerts to end in this process.
    pub announced: Option<JobKey>,
    telemetry: Telemetry,
    runs: HashMap<JobKey, Run>,
    pub workers: BTreeMap<WorkerId, attempts::JoinedWorker>,
    last_worker: WorkerId,
    /// The plan that each slot has been sent.
    slot_plans: HashMap<(WorkerId, SlotId), PlanKey>,
    /// Source rows read so far by the attempts under way.
    rows_in_flight: HashMap<AttemptId, (WorkerId, u64)>,
    after_commit: Vec<AfterCommit>,
    /// Set when the open transaction can no longer be trusted.
    store_failure: Option<Error>,
    endings: Arc<watch::Sender<()>>,
    stopped: Option<oneshot::Sender<()>>,
}

impl Handle {
    /// Answers once what the call wrote is committed.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Dispatcher) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(|dispatcher| {
            let result = call(dispatcher);
            dispatcher.note(result.as_ref().err());
            dispatcher.after_commit.push(Box::new(|committed| drop(reply.send(committed.and(result)))));
            Ok(())
        })
        .await;
        answer.await.unwrap_or_else(|_| Err(Code::Connection.error("the coordinator is stopping")))
    }

    /// Waits only for a place in the queue.
    pub(crate) async fn send(&self, call: impl FnOnce(&mut Dispatcher) -> Result<()> + Send + 'static) {
        let call = |dispatcher: &mut Dispatcher| {
            let result = call(dispatcher);
            dispatcher.note(result.as_ref().err());
        };
        // It fails only once the dispatcher has stopped.
        let _ = self.calls.send(Box::new(call)).await;
    }

    /// Leaves running jobs as they are in the store, to be resumed or rerun.
    pub(crate) async fn stop(&self) {
        let (stopped, wait) = oneshot::channel();
        self.send(|dispatcher| {
            dispatcher.stopped = Some(stopped);
            Ok(())
        })
        .await;
        let _ = wait.await;
    }
}

impl Dispatcher {
    pub(crate) fn spawn(
        folder: Folder,
        store: Store,
        seal: Seal,
        config: ConfigFile,
        standalone: bool,
        archive_root: Option<PathBuf>,
        max_jobs: usize,
    ) -> Result<Handle> {
        let (calls, inbox) = mpsc::channel(QUEUED_CALLS);
        let (endings, watching) = watch::channel(());
        let handle = Handle { calls, endings: watching, unstored_errors: Arc::default() };
        let mut dispatcher = Self {
            store,
            folder,
            seal,
            config,
            standalone,
            archives: Access { root: archive_root, is_the_users_own: !standalone },
            max_jobs,
            handle: handle.clone(),
            runtime: tokio::runtime::Handle::current(),
            scheduler: Scheduler::default(),
            timetable: Timetable::default(),
            announced: None,
            telemetry: Telemetry::default(),
            runs: HashMap::new(),
            workers: BTreeMap::new(),
            last_worker: 0,
            slot_plans: HashMap::new(),
            rows_in_flight: HashMap::new(),
            after_commit: Vec::new(),
            store_failure: None,
            endings: Arc::new(endings),
            stopped: None,
        };
        if standalone {
            dispatcher.adopt_schedules(jiff::Timestamp::now())?;
            dispatcher.resume_jobs()?;
        }
        let thread = std::thread::Builder::new().name("dispatcher".into()).spawn(move || dispatcher.serve(inbox));
        thread.map_err(|error| Code::Internal.error(error))?;

        let ticker = handle.clone();
        tokio::spawn(async move {
            while !ticker.calls.is_closed() {
                tokio::time::sleep(TICK).await;
                ticker.send(Self::tick).await;
            }
        });
        Ok(handle)
    }

    pub(crate) fn registry(&self) -> Registry<'_> {
        Registry { store: &self.store, seal: &self.seal, config: &self.config }
    }

    fn serve(mut self, mut inbox: mpsc::Receiver<Call>) {
        let mut calls = Vec::new();
        while self.stopped.is_none() && inbox.blocking_recv_many(&mut calls, QUEUED_CALLS) > 0 {
            // Leases are judged as of now: messages that queue up during a slow call are not silence.
            let now = Instant::now();
            calls.drain(..).for_each(|call| call(&mut self));
            for command in self.scheduler.advance(now) {
                let result = self.execute(command);
                self.note(result.as_ref().err());
            }
            self.commit();
        }
        let stopped = self.stopped.take();
        self.runs.values().for_each(|run| run.stop_planning.cancel());
        drop((self, inbox));
        stopped.map(|stopped| stopped.send(()));
    }

    fn execute(&mut self, command: Command) -> Result<()> {
        match command {
            Command::StartPlanning(job) => self.start_planning(job),
            Command::StopPlanning(job) => self.run(job)?.stop_planning.cancel(),
            Command::OpenSlot { worker, slot, job } => self.open_slot(worker, slot, job)?,
            Command::Run { worker, slot, job, attempt, work, stalls } => {
                self.start_attempt((worker, slot), job, attempt, &work, stalls)?
            }
            Command::CloseSlot { worker, slot } => {
                self.slot_plans.remove(&(worker, slot));
                self.telemetry.attempts_lost(Code::Cancelled, |place| place == (worker, slot));
                self.order(worker, Order::CloseSlot(slot));
            }
            Command::Fail(job, failure) => self.fail_unit(job, &failure)?,
            Command::Dismiss(worker) => self.worker_left(worker),
            Command::End(job) => self.end_job(job)?,
        }
        Ok(())
    }

    fn order(&self, worker: WorkerId, order: Order) {
        // If the stream is gone, the news of that is on its way.
        self.workers.get(&worker).map(|worker| worker.orders.send(order));
    }

    fn run(&mut self, job: JobKey) -> Result<&mut Run> {
        self.runs.get_mut(&job).ok_or_else(|| Code::Internal.error("the job is not running here"))
    }

    fn note(&mut self, error: Option<&Error>) {
        if let Some(error) = error.filter(|error| error.code == Code::Storage) {
            self.store_failure.get_or_insert_with(|| error.clone());
        }
    }

    /// A lost transaction may have held any job's results, so it stops them all. Nothing that it held counts.
    fn commit(&mut self) {
        let committed = self.store_failure.take().map_or_else(|| self.store.commit(), Err);
        if let Err(error) = &committed {
            tracing::error!("{error}");
            self.store.roll_back();
            for (job, run) in &mut self.runs {
                run.error.get_or_insert_with(|| error.clone());
                self.scheduler.cancel(*job);
            }
        }
        self.after_commit.drain(..).for_each(|after| after(committed.clone()));
    }
}
