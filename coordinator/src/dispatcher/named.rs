//! The runs of `rowcall.yaml`'s jobs: one at a time, started when they are due, and announced when they end.

use jiff::Timestamp;
use rowcall_common::alert::Event;
use rowcall_common::report::{Grade, JobState, Verdict};
use rowcall_common::spec::JobSpec;
use rowcall_common::{Code, Error, Result};
use rowcall_proto::code_name;

use super::Dispatcher;
use crate::config::Reading;
use crate::notice::Notice;
use crate::store::{JobKey, JobLock, JobName};
use crate::timetable::{Decision, Timetable};
use crate::{report, seal};

/// Whoever holds it may run the named job. For one with a schedule it is a lock in the state folder, so it binds
/// other processes too.
pub(super) struct Turn {
    pub name: JobName,
    _lock: Option<JobLock>,
}

impl Dispatcher {
    /// A job that has a schedule or alerts may be run by a machine, so its failure to start is told as a run's would be.
    pub(crate) fn run_named(&mut self, name: &str, idempotency_key: Option<String>) -> Result<String> {
        let spec = self.config.job(name)?;
        if let Some(name) = self.name_for(&spec).filter(|name| self.config.routine(name).is_some())
            && let Err(error) = self.open_names(&mut spec.clone())
        {
            self.fail_to_start(&name, &spec, &error)?;
            return Err(error);
        }
        let spec = JobSpec { idempotency_key, ..spec };
        spec.validate()?;
        self.submit(spec)
    }

    /// `None` for a job that has no name. A rerun gives its key, since it may be asked for beside another file.
    pub(super) fn take_turn(&self, spec: &JobSpec, key: Option<JobKey>) -> Result<Option<Turn>> {
        let stored = key.map(|key| self.store.name_of(key)).transpose()?.flatten();
        let Some(name) = stored.or_else(|| self.name_for(spec)) else { return Ok(None) };
        let is_scheduled = self.config.routine(&name).is_some_and(|routine| routine.schedule.is_some())
            || self.store.marks(&name.file)?.contains_key(&name.name);
        let lock = self.folder.lock_named("run", &name.file, &name.name)?;
        if lock.is_some() || !is_scheduled {
            return Ok(Some(Turn { name, _lock: lock }));
        }
        let job = self.store.running_job(&self.folder, &name)?.map(|job| format!(", as job {job}"));
        let (name, job) = (name.name, job.unwrap_or_default());
        Err(Code::Conflict.error(format!("{name} is already running{job}; wait for it or cancel it")))
    }

    /// A recheck reads too little to stand for its job.
    fn name_for(&self, spec: &JobSpec) -> Option<JobName> {
        let named = spec.named.as_ref().filter(|_| spec.recheck_of.is_none())?;
        Some(JobName { file: self.config.identity(), name: named.name.clone() })
    }

    pub(crate) fn reload(&mut self, reading: Reading) -> Result<()> {
        if self.config.reload(reading) { self.adopt_schedules(Timestamp::now()) } else { Ok(()) }
    }

    pub(super) fn adopt_schedules(&mut self, now: Timestamp) -> Result<()> {
        // A file that is wrong from the start says nothing of which schedules have gone.
        if self.config.contents().is_err() {
            return Ok(());
        }
        let file = self.config.identity();
        let before = self.store.marks(&file)?;
        self.timetable = Timetable::new(self.config.schedules(), &before, now);
        let after = self.timetable.marks();
        for name in before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name)) {
            self.store.save_mark(&JobName { file: file.clone(), name: name.clone() }, after.get(name))?;
        }
        Ok(())
    }

    pub(crate) fn start_due_jobs(&mut self, now: Timestamp) -> Result<()> {
        for (name, decision, mark) in self.timetable.advance(now) {
            let name = JobName { file: self.config.identity(), name };
            self.store.save_mark(&name, Some(&mark))?;
            let spec = self.config.job(&name.name)?;
            let why = match decision {
                Decision::SkipMissed => "its time was missed",
                Decision::Start if self.take_turn(&spec, None).is_err_and(|error| error.code == Code::Conflict) => {
                    "it is still running"
                }
                Decision::Start => {
                    self.start_scheduled(&name, spec)?;
                    continue;
                }
            };
            tracing::warn!(schedule = name.name, "skipped a scheduled run: {why}");
            self.store.count_skip(&name)?;
        }
        Ok(())
    }

    fn start_scheduled(&mut self, name: &JobName, spec: JobSpec) -> Result<()> {
        match self.submit(spec.clone()) {
            Ok(job) => tracing::info!(schedule = name.name, job, "started a scheduled run"),
            Err(error) if error.code == Code::Storage => return Err(error),
            Err(error) => self.fail_to_start(name, &spec, &error)?,
        }
        Ok(())
    }

    /// Stores a job that has ended with this error, so that the failure has a report like any other.
    fn fail_to_start(&mut self, name: &JobName, spec: &JobSpec, error: &Error) -> Result<()> {
        let job = hex::encode(seal::random_bytes::<6>()?);
        let sealed = self.seal.close(&job, spec.databases.iter().map(|database| &database.secrets))?;
        let key = self.store.insert_job(&job, &super::jobs::title(spec), spec, &sealed)?;
        tracing::warn!(name = name.name, job, code = code_name(error.code), "a job could not start");
        self.store.save_name(key, name)?;
        self.store.start_run(key, self.standalone, false)?;
        self.store.end_run(key, JobState::Finished, Some(error))?;
        self.store.save_verdict(key, Verdict::Incomplete)?;
        self.announce(key)
    }

    /// Call in the transaction that ends the run, once its verdict is stored.
    pub(super) fn announce(&mut self, key: JobKey) -> Result<()> {
        let Some(name) = self.store.name_of(key)? else { return Ok(()) };
        let status = self.store.status(key)?;
        let verdict = status.verdict.unwrap_or(Verdict::Incomplete);
        if status.state == JobState::Paused && verdict.grade() == Grade::Unchecked {
            return Ok(());
        }
        let (standing, now) = (self.store.standing(&name)?, Timestamp::now());
        // The rerun of an older job says nothing of how things stand now.
        let is_newest = standing.last_key.is_none_or(|last| key >= last);
        if is_newest {
            self.store.save_standing(&name, key, verdict, now)?;
        }
        let event = Event::of(verdict.grade(), standing.last_verdict.filter(|_| is_newest).map(Verdict::grade));

        let Some(routine) = self.config.routine(&name).filter(|routine| !routine.alerts.is_empty()) else {
            return Ok(());
        };
        let job = self.store.job(key)?;
        let run = job.run;
        let notice = Notice::new(&name.name, run, event, &report::build(&self.store, job)?, now);
        for (channel, triggers) in &routine.alerts {
            if triggers.iter().any(|trigger| trigger.fires(event, status.differences > 0)) {
                self.store.queue_delivery(key, &name.file, channel, &notice)?;
            }
        }
        self.announced = Some(key);
        Ok(())
    }
}
