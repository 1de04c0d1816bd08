//! Jobs, and their runs.

use jiff::Timestamp;
use rowcall_common::report::{JobState, JobStatus, ShardCounts, Verdict};
use rowcall_common::spec::JobSpec;
use rowcall_common::{Code, Error, Result};
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use super::units::UNREAD;
use super::{JobKey, Json, Store, Survey, json};

pub(crate) struct JobRow {
    pub key: JobKey,
    pub id: String,
    /// Without its secrets.
    pub spec: JobSpec,
    pub sealed_secrets: Vec<u8>,
    pub state: JobState,
    pub error: Option<Error>,
    pub survey: Option<Survey>,
    pub run: i64,
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
}

/// For display only: no verdict rests on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    pub planning: bool,
    pub shards: ShardCounts,
    pub rows_read: u64,
    pub rows_estimated: u64,
    pub differences: u64,
    pub waiting_for: Option<String>,
}

const STATUS: &str = "SELECT id, state, verdict, title, submitted, progress FROM jobs";

impl Store {
    pub(crate) fn insert_job(&self, id: &str, title: &str, spec: &JobSpec, sealed_secrets: &[u8]) -> Result<JobKey> {
        self.insert(
            "INSERT INTO jobs (id, title, spec, secrets, standalone, state, progress, run, submitted, idempotency_key)
             VALUES (?, ?, ?, ?, 0, ?, '{}', 0, ?, ?)",
            params![
                id,
                title,
                Json(spec),
                sealed_secrets,
                Json(JobState::Running),
                Json(Timestamp::now()),
                spec.idempotency_key
            ],
        )
    }

    /// `id` may be a unique prefix. Returns the key and the whole id.
    pub(crate) fn find_job(&self, id: &str) -> Result<(JobKey, String)> {
        let sql = "SELECT key, id FROM jobs WHERE id >= ?1 AND id < ?1 || '~' AND ?1 <> '' LIMIT 2";
        let mut found = self.rows(sql, [id.trim().to_lowercase()], |row| Ok((row.get(0)?, row.get(1)?)))?;
        match found.pop() {
            Some(job) if found.is_empty() => Ok(job),
            Some(_) => Err(Code::Invalid.error(format!("several jobs begin with {id}; give more of the id"))),
            None => Err(Code::NotFound.error(format!("no job {id}; `rowcall job list` shows the jobs"))),
        }
    }

    pub(crate) fn job(&self, key: JobKey) -> Result<JobRow> {
        self.row("SELECT * FROM jobs WHERE key = ?", [key], |row| {
            Ok(JobRow {
                key,
                id: row.get("id")?,
                spec: json(row, "spec")?,
                sealed_secrets: row.get("secrets")?,
                state: json(row, "state")?,
                error: json(row, "error")?,
                survey: json(row, "survey")?,
                run: row.get("run")?,
                started: json(row, "started")?,
                finished: json(row, "finished")?,
            })
        })
    }

    pub(crate) fn status(&self, key: JobKey) -> Result<JobStatus> {
        self.row(&format!("{STATUS} WHERE key = ?"), [key], status)
    }

    pub(crate) fn statuses(&self, before: JobKey, limit: u32) -> Result<Vec<JobStatus>> {
        self.rows(&format!("{STATUS} WHERE key < ? ORDER BY key DESC LIMIT ?"), params![before, limit], status)
    }

    /// The jobs that a standalone coordinator was running when it stopped.
    pub(crate) fn jobs_to_resume(&self) -> Result<Vec<JobKey>> {
        self.rows(
            "SELECT key FROM jobs WHERE standalone AND state = ? ORDER BY key",
            [Json(JobState::Running)],
            |row| row.get(0),
        )
    }

    /// A resumed run keeps its number, and so its count of executed shards.
    pub(crate) fn start_run(&self, key: JobKey, standalone: bool, resumed: bool) -> Result<()> {
        self.write(
            "UPDATE jobs SET state = ?2, standalone = ?3, verdict = NULL, error = NULL, finished = NULL,
                 run = run + NOT ?4, started = iif(?4, started, ?5), stop_requested = iif(?4, stop_requested, NULL)
             WHERE key = ?1",
            params![key, Json(JobState::Running), standalone, resumed, Json(Timestamp::now())],
        )?;
        // What did not hold still is read again.
        let sql = format!("UPDATE units SET {UNREAD} WHERE job = ? AND ending IS NOT NULL AND unsettled > 0 AND NOT ?");
        self.write(&sql, params![key, resumed])?;
        self.write("UPDATE results SET error = NULL WHERE job = ?", [key])?;
        self.write("UPDATE units SET state = 0, error = NULL, ending = NULL WHERE job = ? AND ending IS NOT NULL AND state = 2", [key])
            .map(drop)
    }

    pub(crate) fn end_run(&self, key: JobKey, state: JobState, error: Option<&Error>) -> Result<()> {
        let sql = "UPDATE jobs SET state = ?, error = ?, finished = ? WHERE key = ?";
        self.write(sql, params![Json(state), error.map(Json), Json(Timestamp::now()), key])?;
        self.discard_uncounted_differences(key)
    }

    /// Empty if the job has not been traced.
    pub(crate) fn trace(&self, key: JobKey) -> Result<String> {
        self.row("SELECT trace FROM jobs WHERE key = ?", [key], |row| row.get(0))
    }

    pub(crate) fn save_trace(&self, key: JobKey, traceparent: &str) -> Result<()> {
        self.write("UPDATE jobs SET trace = ? WHERE key = ?", (traceparent, key)).map(drop)
    }

    pub(crate) fn save_verdict(&self, key: JobKey, verdict: Verdict) -> Result<()> {
        self.write("UPDATE jobs SET verdict = ? WHERE key = ?", params![Json(verdict), key]).map(drop)
    }

    pub(crate) fn save_progress(&self, key: JobKey, progress: &Progress) -> Result<()> {
        self.write("UPDATE jobs SET progress = ? WHERE key = ?", params![Json(progress), key]).map(drop)
    }

    /// Also makes a result, not yet done, for each table and lane that has none.
    pub(crate) fn save_survey(&self, key: JobKey, survey: &Survey, spec: &JobSpec) -> Result<()> {
        self.write("UPDATE jobs SET survey = ? WHERE key = ?", params![Json(survey), key])?;
        for (position, lane) in survey.lanes(spec) {
            let sql = "INSERT OR IGNORE INTO results (job, position, side) VALUES (?, ?, ?)";
            self.write(sql, [key, position as i64, lane as i64])?;
        }
        Ok(())
    }

    /// For a job that another process owns. A cancel overrides a pause.
    pub(crate) fn request_stop(&self, key: JobKey, state: JobState) -> Result<()> {
        let sql = "UPDATE jobs SET stop_requested = ? WHERE key = ? AND stop_requested IS NOT ?";
        self.write(sql, params![Json(state), key, Json(JobState::Cancelled)]).map(drop)
    }

    pub(crate) fn stop_requested(&self, key: JobKey) -> Result<Option<JobState>> {
        self.row("SELECT stop_requested FROM jobs WHERE key = ?", [key], |row| json(row, "stop_requested"))
    }

    pub(crate) fn job_with_idempotency_key(&self, key: &str) -> Result<Option<JobRow>> {
        let found = self.first_row("SELECT key FROM jobs WHERE idempotency_key = ?", [key], |row| row.get(0))?;
        found.map(|key| self.job(key)).transpose()
    }

    /// The ids of jobs whose latest run ended before `time`, or began before it and never ended. One whose alert
    /// is still being tried is left out.
    pub(crate) fn jobs_older_than(&self, time: Timestamp, only_standalone: bool) -> Result<Vec<String>> {
        let sql = "SELECT id FROM jobs WHERE unixepoch(coalesce(finished, started, submitted) ->> '$', 'subsec') <= ?
                   AND (standalone OR NOT ?) AND state <> ?
                   AND key NOT IN (SELECT job FROM deliveries WHERE due IS NOT NULL AND queued > ?) ORDER BY key";
        let seconds = time.as_millisecond() as f64 / 1000.0;
        let given_up = Timestamp::now().as_millisecond() - super::GIVE_UP_AFTER.as_millis() as i64;
        self.rows(sql, params![seconds, only_standalone, Json(JobState::Paused), given_up], |row| row.get(0))
    }

    pub(crate) fn delete_job(&self, key: JobKey) -> Result<()> {
        let statements = [
            "DELETE FROM differences WHERE result IN (SELECT key FROM results WHERE job = ?)",
            "DELETE FROM doubts WHERE result IN (SELECT key FROM results WHERE job = ?)",
            "DELETE FROM claims WHERE result IN (SELECT key FROM results WHERE job = ?)",
            "DELETE FROM units WHERE shard IN (SELECT s.key FROM plans p JOIN shards s ON s.plan = p.key WHERE p.job = ?)",
            "DELETE FROM shards WHERE plan IN (SELECT key FROM plans WHERE job = ?)",
            "DELETE FROM plans WHERE job = ?",
            "DELETE FROM results WHERE job = ?",
            "DELETE FROM deliveries WHERE job = ?",
            "DELETE FROM named_runs WHERE job = ?",
            "DELETE FROM jobs WHERE key = ?",
        ];
        statements.iter().try_for_each(|sql| self.write(sql, [key]).map(drop))
    }
}

fn status(row: &Row) -> rusqlite::Result<JobStatus> {
    let Progress { planning, shards, rows_read, rows_estimated, differences, waiting_for } = json(row, "progress")?;
    Ok(JobStatus {
        job: row.get("id")?,
        state: json(row, "state")?,
        verdict: json(row, "verdict")?,
        title: row.get("title")?,
        submitted: json(row, "submitted")?,
        planning,
        shards,
        rows_read,
        rows_estimated,
        differences,
        waiting_for,
    })
}
