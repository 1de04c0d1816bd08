//! A job's run, from submission to its end.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_common::archive::MoveSpec;
use rowcall_common::check::{CheckSpec, rule_text};
use rowcall_common::plan::{Plan, Purpose};
use rowcall_common::report::{JobKind, JobState, Verdict};
use rowcall_common::shard::Shard;
use rowcall_common::spec::{DEFAULT_MAX_CONNECTIONS, JobSpec, Side, Work};
use rowcall_common::{Code, Error, Result};
use rowcall_db::address::Address;
use tokio_util::sync::CancellationToken;

use super::Dispatcher;
use super::named::Turn;
use super::strategy::Strategy;
use crate::scheduler::{self, Demand, Lack};
use crate::store::{JobKey, JobLock, JobRow, PlanKey, Progress, Reading, ShardKey};
use crate::{planner, report, seal};

pub(super) struct Run {
    pub id: String,
    pub number: i64,
    /// With its secrets.
    pub spec: Arc<JobSpec>,
    pub plans: HashMap<PlanKey, LivePlan>,
    pub progress: Progress,
    /// What has been read of the units that have doubts.
    pub settling: HashMap<(ShardKey, Side), Reading>,
    pub last_ending: i64,
    pub stop_planning: CancellationToken,
    /// Why the job as a whole failed.
    pub error: Option<Error>,
    saved_progress: Progress,
    last_shard_number: u64,
    /// The state that it will end in.
    ending: JobState,
    deadline: Option<Instant>,
    lock: JobLock,
    turn: Option<Turn>,
}

pub(super) struct LivePlan {
    pub json: Vec<u8>,
    pub table: String,
    pub keys_straddle_shards: bool,
    pub strategy: Strategy,
}

impl Dispatcher {
    pub(crate) fn submit(&mut self, mut spec: JobSpec) -> Result<String> {
        let id = hex::encode(seal::random_bytes::<6>()?);
        // Sealed before names are looked up, so that the job keeps no copy of their secrets.
        let sealed = self.seal.close(&id, spec.databases.iter().map(|database| &database.secrets))?;
        self.open_names(&mut spec)?;
        if let Some(earlier) = self.submitted_before(&spec)? {
            return Ok(earlier);
        }
        self.check_room()?;
        let turn = self.take_turn(&spec, None)?;
        let lock = self.lock(&id)?;
        let key = self.store.insert_job(&id, &title(&spec), &spec, &sealed)?;
        self.start_run(JobRow { spec, ..self.store.job(key)? }, lock, turn, false)?;
        Ok(id)
    }

    pub(crate) fn recheck(&mut self, id: &str, settle: Option<Duration>) -> Result<String> {
        let earlier = self.job_with_secrets(self.store.find_job(id)?.0)?;
        let mut spec = crate::recheck::spec(&self.store, &earlier)?;
        spec.settle = settle.or(spec.settle);
        spec.names.keys().for_each(|side| spec.databases[*side].secrets = Default::default());
        let id = self.submit(spec)?;
        // The same tables in the same places, whatever has been made since.
        self.store.save_survey(self.store.find_job(&id)?.0, &earlier.survey.unwrap_or_default(), &earlier.spec)?;
        Ok(id)
    }

    /// Fills in the databases and the rule file that were given by name, and checks that the job's cap lets it run.
    pub(crate) fn open_names(&self, spec: &mut JobSpec) -> Result<()> {
        for (&side, name) in &spec.names {
            spec.databases[side] = self.registry().open(name, &spec.databases[side].label)?;
        }
        spec.vote().and_then(|vote| vote.judge.as_ref()).map(|judge| self.config.judge(judge)).transpose()?;
        if let Work::Check(CheckSpec { rules, rules_file: Some(path), .. }) = &mut spec.work {
            *rules = Some(rule_text(path, std::fs::read_to_string(&path))?);
        }
        if let Work::Archive(MoveSpec { folder: Some(folder), .. }) = &mut spec.work
            && spec.named.is_some()
            && self.archives.is_the_users_own
            && self.archives.root.is_none()
        {
            let whole =
                std::path::absolute(self.config.folder().join(&folder)).map_err(|error| Code::Invalid.error(error))?;
            *folder = whole.to_string_lossy().into_owned();
        }
        demand(spec).map(drop)
    }

    pub(crate) fn rerun(&mut self, id: &str) -> Result<String> {
        let (key, id) = self.store.find_job(id)?;
        let lock = self.lock(&id)?;
        self.check_room()?;
        self.start_again(key, lock, false)?;
        Ok(id)
    }

    pub(super) fn resume_jobs(&mut self) -> Result<()> {
        for key in self.store.jobs_to_resume()? {
            let id = self.store.job(key)?.id;
            let Some(lock) = self.folder.lock_job(&id)? else { continue };
            if let Err(error) = self.start_again(key, lock, true) {
                self.store.end_run(key, JobState::Finished, Some(&error))?;
                self.store.save_verdict(key, Verdict::Incomplete)?;
                self.announce(key)?;
            }
        }
        self.store.commit()
    }

    /// Cancels or pauses a job. One that has ended stays as it is.
    pub(crate) fn stop_job(&mut self, id: &str, state: JobState) -> Result<()> {
        let (key, _) = self.store.find_job(id)?;
        self.store.request_stop(key, state)?;
        self.stop_own(key, state);
        Ok(())
    }

    fn stop_own(&mut self, key: JobKey, state: JobState) {
        if let Some(run) = self.runs.get_mut(&key).filter(|run| run.ending != JobState::Cancelled) {
            run.ending = state;
            if state == JobState::Paused { self.scheduler.wind_down(key) } else { self.scheduler.cancel(key) }
        }
    }

    fn stop_if_out_of_time(&mut self, key: JobKey) -> Result<()> {
        let run = self.run(key)?;
        if run.deadline.take_if(|deadline| Instant::now() >= *deadline).is_some() {
            run.error
                .get_or_insert(Code::OutOfTime.error("the job reached its --max-duration; a rerun goes on from here"));
            self.scheduler.cancel(key);
        }
        Ok(())
    }

    /// Returns false, and keeps the job, if it is running.
    pub(crate) fn delete_job(&mut self, id: &str) -> Result<bool> {
        let (key, id) = self.store.find_job(id)?;
        let Some(lock) = self.folder.lock_job(&id)? else { return Ok(false) };
        self.store.delete_job(key)?;
        let folder = self.folder.clone();
        self.after_commit.push(Box::new(move |_| folder.forget_job(&id, lock)));
        Ok(true)
    }

    fn submitted_before(&self, spec: &JobSpec) -> Result<Option<String>> {
        let Some(key) = &spec.idempotency_key else { return Ok(None) };
        match self.store.job_with_idempotency_key(key)? {
            Some(job) if serde_json::json!(job.spec) != serde_json::json!(spec) => Err(Code::Conflict
                .error(format!("the idempotency key belongs to job {}, which asks for something else", job.id))),
            job => Ok(job.map(|job| job.id)),
        }
    }

    fn check_room(&self) -> Result<()> {
        if self.runs.len() < self.max_jobs {
            return Ok(());
        }
        Err(Code::Exhausted
            .error(format!("the coordinator already has {} jobs, its --max-jobs; try again later", self.max_jobs)))
    }

    fn lock(&self, id: &str) -> Result<JobLock> {
        self.folder
            .lock_job(id)?
            .ok_or_else(|| Code::Conflict.error(format!("job {id} is still running; wait for it or cancel it")))
    }

    pub(crate) fn job_with_secrets(&self, key: JobKey) -> Result<JobRow> {
        let mut job = self.store.job(key)?;
        for (database, secrets) in job.spec.databases.iter_mut().zip(self.seal.open(&job.id, &job.sealed_secrets)?) {
            database.secrets = secrets;
        }
        for (&side, name) in &job.spec.names {
            job.spec.databases[side] = self.registry().reopen(name, &job.spec.databases[side])?;
        }
        Ok(job)
    }

    fn start_again(&mut self, key: JobKey, lock: JobLock, resumed: bool) -> Result<()> {
        let job = self.job_with_secrets(key)?;
        let turn = self.take_turn(&job.spec, Some(key))?;
        self.start_run(job, lock, turn, resumed)
    }

    fn start_run(&mut self, job: JobRow, lock: JobLock, turn: Option<Turn>, resumed: bool) -> Result<()> {
        let key = job.key;
        let demand = demand(&job.spec)?;
        self.store.start_run(key, self.standalone, resumed)?;
        turn.iter().try_for_each(|turn| self.store.save_name(key, &turn.name))?;
        let number = job.run + i64::from(!resumed);
        let (shards, differences) = self.store.shard_counts(key, number)?;
        let progress = Progress { planning: true, shards, differences, ..Progress::default() };
        self.store.save_progress(key, &progress)?;
        self.observe_run(key, &job.id, number)?;
        let run = Run {
            id: job.id,
            deadline: job.spec.limits.max_duration.and_then(|limit| Instant::now().checked_add(limit)),
            number,
            spec: Arc::new(job.spec),
            plans: HashMap::new(),
            settling: HashMap::new(),
            saved_progress: progress.clone(),
            progress,
            last_ending: self.store.last_ending(key)?,
            last_shard_number: self.store.last_shard_number(key)?,
            stop_planning: CancellationToken::new(),
            error: None,
            ending: JobState::Finished,
            lock,
            turn,
        };
        self.handle.unstored_errors.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).remove(&key);
        self.runs.insert(key, run);
        self.scheduler.add_job(key, demand);
        Ok(())
    }

    pub(super) fn start_planning(&mut self, key: JobKey) {
        let Some(run) = self.runs.get(&key) else { return };
        let handle = self.handle.clone();
        let planning = self.runtime.spawn(planner::plan(
            handle.clone(),
            key,
            run.spec.clone(),
            self.archives.clone(),
            run.stop_planning.clone(),
        ));
        self.runtime.spawn(async move {
            let planned =
                planning.await.unwrap_or_else(|_| Err(Code::Internal.error("the planner panicked; see the log")));
            handle.send(move |dispatcher| dispatcher.planning_ended(key, planned.err())).await;
        });
    }

    fn planning_ended(&mut self, key: JobKey, error: Option<Error>) -> Result<()> {
        self.scheduler.planning_ended(key);
        let run = self.run(key)?;
        run.progress.planning = false;
        run.error = run.error.take().or(error);
        Ok(())
    }

    /// Call before any of the plan's shards is queued.
    pub(crate) fn adopt_plan(&mut self, job: JobKey, key: PlanKey, plan: &Plan) -> Result<()> {
        let json = serde_json::to_vec(plan).map_err(|error| Code::Internal.error(error))?;
        let live = LivePlan {
            json,
            table: plan.source().table.name.to_string(),
            keys_straddle_shards: plan.keys_straddle_shards()
                && matches!(plan.purpose, Purpose::Compare | Purpose::Vote(_)),
            strategy: Strategy::new(plan),
        };
        self.run(job)?.plans.insert(key, live);
        Ok(())
    }

    pub(crate) fn expect_rows(&mut self, job: JobKey, rows: i64) -> Result<()> {
        let progress = &mut self.run(job)?.progress;
        progress.rows_estimated = progress.rows_estimated.saturating_add_signed(rows);
        Ok(())
    }

    pub(crate) fn add_shard(&mut self, job: JobKey, plan: PlanKey, shard: &Shard) -> Result<ShardKey> {
        let run = self.run(job)?;
        run.last_shard_number += 1;
        run.progress.shards.total += 1;
        let number = run.last_shard_number;
        self.store.insert_shard(plan, number, shard)
    }

    /// Its shards then run one at a time, in their order.
    pub(crate) fn take_turns(&mut self, job: JobKey) -> Result<()> {
        self.scheduler.limit_to_one_slot(job);
        Ok(())
    }

    pub(crate) fn queue_work(&mut self, job: JobKey, work: scheduler::Work) {
        self.scheduler.add_work(job, work);
    }

    pub(super) fn tick(&mut self) -> Result<()> {
        let mut in_flight: HashMap<JobKey, u64> = HashMap::new();
        self.rows_in_flight.retain(|attempt, (worker, rows)| {
            let running = self.scheduler.running(*worker, *attempt);
            running.inspect(|(job, _)| *in_flight.entry(*job).or_default() += *rows).is_some()
        });
        for key in self.runs.keys().copied().collect::<Vec<_>>() {
            if let Some(state) = self.store.stop_requested(key)? {
                self.stop_own(key, state);
            }
            self.stop_if_out_of_time(key)?;
            let waiting_for = self.scheduler.stuck_for(key).map(|lack| match lack {
                Lack::Workers => "a free worker; start one with `rowcall worker`".to_owned(),
                Lack::Connections(_) => "a connection, as other jobs hold all that the cap allows".to_owned(),
            });
            let run = self.run(key)?;
            let rows_read = run.progress.rows_read + in_flight.get(&key).copied().unwrap_or(0);
            let progress = Progress { rows_read, waiting_for, ..run.progress.clone() };
            if run.error.is_none() && std::mem::replace(&mut run.saved_progress, progress.clone()) != progress {
                self.store.save_progress(key, &progress)?;
            }
        }
        Ok(())
    }

    pub(super) fn end_job(&mut self, key: JobKey) -> Result<()> {
        let Some(Run { error, ending, progress, lock, turn, .. }) = self.runs.remove(&key) else { return Ok(()) };
        let (unstored, endings, cause) = (self.handle.unstored_errors.clone(), self.endings.clone(), error.clone());
        self.after_commit.push(Box::new(move |committed| {
            if let Err(failure) = committed {
                unstored.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).insert(key, cause.unwrap_or(failure));
            }
            drop((turn, lock));
            endings.send_replace(());
        }));
        self.store.end_run(key, ending, error.as_ref())?;
        let report = report::build(&self.store, self.store.job(key)?)?;
        let differences = report.results.iter().map(|result| result.counts.differences()).sum();
        self.telemetry.run_ended(key, &report, differences);
        self.store.save_progress(key, &Progress { planning: false, shards: report.shards, differences, ..progress })?;
        self.store.save_verdict(key, report.verdict)?;
        self.announce(key)
    }
}

fn demand(spec: &JobSpec) -> Result<Demand> {
    let mut connections = BTreeMap::new();
    for database in &spec.databases {
        *connections.entry(Address::parse(database)?.database_id()).or_default() += 1;
    }
    let most = connections.values().copied().max().unwrap_or(0);
    let cap = spec.limits.max_connections.unwrap_or(DEFAULT_MAX_CONNECTIONS.max(most));
    if cap < most {
        return Err(Code::Invalid.error(format!(
            "{most} sides share one database and each needs a connection; raise --max-connections to {most}"
        )));
    }
    Ok(Demand { connections, cap, most_slots: spec.limits.pace().map_or(u32::MAX, |(slots, _)| slots) })
}

pub(super) fn title(spec: &JobSpec) -> String {
    let tables = match &spec.tables[..] {
        [] if spec.check().is_some_and(|check| !check.fits) => "rules".to_owned(),
        [] if spec.vote().is_some_and(|vote| vote.sql.is_some()) => "a query".to_owned(),
        [] => "every table".to_owned(),
        [table] => table.name.clone(),
        [first, rest @ ..] => format!("{} and {} more", first.name, rest.len()),
    };
    let labels: Vec<_> = spec.databases.iter().map(|database| database.label.as_str()).collect();
    let tables = spec.recheck_of.as_ref().map_or(tables, |earlier| format!("recheck of {earlier}"));
    let tables = spec.named.as_ref().map_or(tables, |named| named.name.clone());
    match spec.kind() {
        JobKind::Compare => format!("{tables}: {} against {}", labels[0], labels[1..].join(", ")),
        JobKind::Vote => format!("{tables}: vote of {}", labels.join(", ")),
        JobKind::Check => format!("{tables}: check of {}", labels[0]),
        JobKind::Archive => format!("{tables}: archive from {}", labels[0]),
        JobKind::Restore => format!("{tables}: restore to {}", labels[0]),
    }
}
