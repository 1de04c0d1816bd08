//! Plans, dispatches and stores jobs, and serves the API.

mod alerts;
pub mod api;
mod config;
mod dispatcher;
mod hook;
mod notice;
mod pages;
mod planner;
mod prune;
mod recheck;
mod registry;
mod repair;
mod report;
mod scheduler;
mod schedules;
mod seal;
mod serving;
mod store;
mod timetable;
mod workers;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use config::ConfigFile;
use dispatcher::{Dispatcher, Handle};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use rowcall_common::plan::Preview;
use rowcall_common::report::{JobState, JobStatus, Report, ShardEvent, Verdict};
use rowcall_common::spec::JobSpec;
use rowcall_common::value::Tolerances;
use rowcall_common::{Code, Result};
use rowcall_proto::MAX_MESSAGE_BYTES;
use rowcall_proto::v1::workers_server::{Workers, WorkersServer};
use seal::Seal;
use secrecy::SecretString;
pub use store::{DifferenceGroup, DifferencePage, DifferenceQuery};
use store::{Folder, JobKey, Store};
use tokio_util::sync::CancellationToken;

/// Progress is read from the store, since another process may own the job.
const WATCH_EVERY: Duration = Duration::from_millis(100);
const IDLE_READERS: usize = 4;

pub struct Settings {
    pub state_dir: PathBuf,
    /// By default, a key that is generated in the state folder.
    pub secret_key: Option<SecretString>,
    /// By default, the current folder's `rowcall.yaml`, if there is one.
    pub config: Option<PathBuf>,
    /// A standalone coordinator resumes the jobs that it was running when it stopped, keeps the schedules, and reloads
    /// its file.
    pub standalone: bool,
    pub keeping: Keeping,
    /// Where a restore finds its folder.
    pub archive_root: Option<PathBuf>,
}

/// How many jobs a coordinator takes, and how long it keeps them.
#[derive(Clone, Copy)]
pub struct Keeping {
    /// Running and waiting ones together.
    pub max_jobs: usize,
    /// After this a job that a standalone coordinator ran is deleted. `None` keeps them all.
    pub retention: Option<Duration>,
}

impl Default for Keeping {
    fn default() -> Self {
        Self { max_jobs: 500, retention: None }
    }
}

pub enum JobEvent {
    Status(JobStatus),
    Shard(ShardEvent),
}

/// Wherever a method takes a job's id, a unique prefix will do.
#[derive(Clone)]
pub struct Coordinator {
    folder: Folder,
    dispatcher: Handle,
    readers: Arc<Mutex<Vec<Store>>>,
    standalone: bool,
    stopping: CancellationToken,
}

impl Coordinator {
    pub fn start(settings: Settings) -> Result<Self> {
        let config = ConfigFile::load(settings.config)?;
        let (folder, store) = Folder::prepare(&settings.state_dir)?;
        let seal = Seal::new(&settings.secret_key.map_or_else(|| folder.generated_secret("secret.key"), Ok)?)?;
        let dispatcher = Dispatcher::spawn(
            folder.clone(),
            store,
            seal,
            config,
            settings.standalone,
            settings.archive_root,
            settings.keeping.max_jobs,
        )?;
        let coordinator = Self {
            folder,
            dispatcher,
            readers: Arc::default(),
            standalone: settings.standalone,
            stopping: CancellationToken::new(),
        };
        if let Some(retention) = settings.keeping.retention {
            tokio::spawn(coordinator.clone().prune_for_ever(retention));
        }
        if settings.standalone {
            let until_stopping = || coordinator.stopping.clone();
            tokio::spawn(until_stopping().run_until_cancelled_owned(coordinator.clone().start_due_jobs_for_ever()));
            tokio::spawn(until_stopping().run_until_cancelled_owned(coordinator.clone().reload_for_ever()));
            // It goes on while the last attempts end, since they may end a job.
            tokio::spawn(coordinator.clone().deliver_for_ever());
        }
        Ok(coordinator)
    }

    pub async fn submit(&self, mut spec: JobSpec) -> Result<String> {
        self.accept(&mut spec)?;
        self.dispatcher.call(|dispatcher| dispatcher.submit(spec)).await
    }

    /// Checks a job as a client sent it.
    fn accept(&self, spec: &mut JobSpec) -> Result<()> {
        spec.validate()?;
        Tolerances::parse(&spec.tolerate)?;
        for (_, database) in spec.databases.iter_mut().enumerate().filter(|(side, _)| !spec.names.contains_key(side)) {
            let label = database.label.clone();
            self.check_client_url(&database.url).map_err(|error| error.within(&label))?;
            *database = rowcall_db::address::accept(std::mem::take(database)).map_err(|error| error.within(label))?;
        }
        Ok(())
    }

    /// Starts a job of `rowcall.yaml`, unless it is running.
    pub async fn run_named(&self, name: String, idempotency_key: Option<String>) -> Result<String> {
        self.dispatcher.call(move |dispatcher| dispatcher.run_named(&name, idempotency_key)).await
    }

    /// A job of `rowcall.yaml`, ready to submit.
    pub async fn named_job(&self, name: String) -> Result<JobSpec> {
        self.dispatcher.call(move |dispatcher| dispatcher.registry().config.job(&name)).await
    }

    /// What the job would do. Reads no table through, and stores nothing.
    pub async fn preview(&self, mut spec: JobSpec) -> Result<Preview> {
        self.accept(&mut spec)?;
        let opened = self
            .dispatcher
            .call(move |dispatcher| dispatcher.open_names(&mut spec).map(|()| (spec, dispatcher.archives.clone())));
        let (spec, archives) = opened.await?;
        planner::preview(spec, &archives).await
    }

    /// Reads only what is not done. Returns the job's whole id.
    pub async fn rerun(&self, job: &str) -> Result<String> {
        let job = job.to_owned();
        self.dispatcher.call(move |dispatcher| dispatcher.rerun(&job)).await
    }

    /// Starts a job that reads only the keys that this one reported. Returns the new job's id.
    pub async fn recheck(&self, job: &str, settle: Option<Duration>) -> Result<String> {
        let job = job.to_owned();
        self.dispatcher.call(move |dispatcher| dispatcher.recheck(&job, settle)).await
    }

    /// The job ends once its queries are cancelled.
    pub async fn cancel(&self, job: &str) -> Result<()> {
        let job = job.to_owned();
        self.dispatcher.call(move |dispatcher| dispatcher.stop_job(&job, JobState::Cancelled)).await
    }

    /// The job ends once the shards that it has begun are done. A rerun resumes it.
    pub async fn pause(&self, job: &str) -> Result<()> {
        let job = job.to_owned();
        self.dispatcher.call(move |dispatcher| dispatcher.stop_job(&job, JobState::Paused)).await
    }

    pub async fn status(&self, job: &str) -> Result<JobStatus> {
        self.read_job(job, |this, store, key| this.true_status(store, store.status(key)?)).await
    }

    /// The newest first.
    pub async fn list(&self, limit: u32, before_job: Option<&str>) -> Result<Vec<JobStatus>> {
        let before = before_job.map(str::to_owned);
        self.read(move |this, store| {
            let before = before.map(|job| store.find_job(&job)).transpose()?.map_or(JobKey::MAX, |(key, _)| key);
            store.statuses(before, limit)?.into_iter().map(|status| this.true_status(store, status)).collect()
        })
        .await
    }

    pub async fn report(&self, job: &str) -> Result<Report> {
        self.read_whole_job(job, report::build).await
    }

    /// Reads on one snapshot, in which a job whose process is gone is interrupted.
    async fn read_whole_job<T: Send + 'static>(
        &self,
        job: &str,
        read: impl FnOnce(&Store, store::JobRow) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.read_job(job, |this, store, key| {
            let interrupted = this.true_status(store, store.status(key)?)?.state == JobState::Interrupted;
            store.snapshot(|store| {
                let mut job = store.job(key)?;
                if interrupted {
                    job.state = JobState::Interrupted;
                    job.error = this
                        .dispatcher
                        .unstored_errors
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner)
                        .get(&key)
                        .cloned();
                }
                read(store, job)
            })
        })
        .await
    }

    pub async fn differences(&self, query: DifferenceQuery) -> Result<DifferencePage> {
        let job = query.job.clone();
        self.read_job(&job, move |_, store, key| store.snapshot(|store| store.differences(&store.job(key)?, &query)))
            .await
    }

    /// A status whenever it changes, until the job ends. Shards that ended before the call come first.
    pub fn watch(&self, job: &str, with_shards: bool) -> BoxStream<'static, Result<JobEvent>> {
        let watch =
            Watch { coordinator: self.clone(), job: job.to_owned(), with_shards, ending: 0, last: None, behind: true };
        stream::try_unfold(watch, Watch::next).map_ok(|events| stream::iter(events).map(Ok)).try_flatten().boxed()
    }

    pub fn workers_service(&self) -> WorkersServer<impl Workers + use<>> {
        let service = WorkersServer::new(workers::WorkerService(self.clone()));
        service.max_decoding_message_size(MAX_MESSAGE_BYTES).max_encoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub async fn shutdown(&self) {
        self.readers.lock().unwrap_or_else(PoisonError::into_inner).clear();
        self.dispatcher.stop().await;
    }

    /// The store cannot say that a job's process has died, but its lock can.
    fn true_status(&self, store: &Store, status: JobStatus) -> Result<JobStatus> {
        if status.state != JobState::Running || self.folder.job_has_owner(&status.job)? {
            return Ok(status);
        }
        // It may have ended well since it was read.
        let status = store.status(store.find_job(&status.job)?.0)?;
        if status.state != JobState::Running {
            return Ok(status);
        }
        Ok(JobStatus {
            state: JobState::Interrupted,
            verdict: Some(Verdict::Incomplete),
            planning: false,
            waiting_for: None,
            ..status
        })
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Self, &Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let idle = || this.readers.lock().unwrap_or_else(PoisonError::into_inner);
            let reader = idle().pop();
            let store = reader.map_or_else(|| this.folder.open_store(), Ok)?;
            let answer = read(&this, &store);
            let mut idle = idle();
            idle.push(store);
            idle.truncate(IDLE_READERS);
            answer
        });
        reading.await.map_err(|error| Code::Internal.error(error))?
    }

    async fn read_job<T: Send + 'static>(
        &self,
        job: &str,
        read: impl FnOnce(&Self, &Store, JobKey) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let job = job.to_owned();
        self.read(move |this, store| read(this, store, store.find_job(&job)?.0)).await
    }
}

struct Watch {
    coordinator: Coordinator,
    job: String,
    with_shards: bool,
    ending: i64,
    last: Option<JobStatus>,
    /// There may be more to read at once.
    behind: bool,
}

impl Watch {
    async fn next(mut self) -> Result<Option<(Vec<JobEvent>, Self)>> {
        if self.last.as_ref().is_some_and(|status| status.state != JobState::Running) {
            return Ok(None);
        }
        let endings = &mut self.coordinator.dispatcher.endings;
        if !self.behind && matches!(tokio::time::timeout(WATCH_EVERY, endings.changed()).await, Ok(Err(_))) {
            return Err(Code::Connection.error("the coordinator is stopping"));
        }
        let (with_shards, ending) = (self.with_shards, self.ending);
        let (status, shards) = self
            .coordinator
            .read_job(&self.job, move |this, store, key| {
                let status = this.true_status(store, store.status(key)?)?;
                Ok((status, if with_shards { store.shard_events(&store.job(key)?, ending)? } else { Vec::new() }))
            })
            .await?;
        self.behind = shards.len() == store::SHARD_EVENTS_AT_ONCE;
        self.ending = shards.last().map_or(ending, |(ending, _)| *ending);
        let mut events: Vec<_> = shards.into_iter().map(|(_, shard)| JobEvent::Shard(shard)).collect();
        if !self.behind && self.last.replace(status.clone()).as_ref() != Some(&status) {
            events.push(JobEvent::Status(status));
        }
        Ok(Some((events, self)))
    }
}
