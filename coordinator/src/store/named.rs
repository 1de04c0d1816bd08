//! The jobs of `rowcall.yaml`: their runs, their last verdicts, and how far their schedules have come.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rowcall_common::Result;
use rowcall_common::report::{JobState, Verdict};
use rusqlite::params;
use sha2::{Digest, Sha256};

use super::{Folder, JobKey, JobLock, Json, Store, count, json, time};
use crate::timetable::Mark;

#[derive(Clone)]
pub(crate) struct JobName {
    /// The absolute path of its `rowcall.yaml`.
    pub file: String,
    pub name: String,
}

impl Folder {
    /// `None` if the lock of this purpose, on this name of a `rowcall.yaml`, is held.
    pub(crate) fn lock_named(&self, purpose: &str, file: &str, name: &str) -> Result<Option<JobLock>> {
        let hash = Sha256::digest(format!("{file}\0{name}"));
        self.lock_job(&format!("{purpose}-{}", hex::encode(&hash[..12])))
    }
}

#[derive(Default)]
pub(crate) struct Standing {
    pub last_key: Option<JobKey>,
    /// `None` too if it was deleted.
    pub last_job: Option<String>,
    pub last_verdict: Option<Verdict>,
    pub last_ended: Option<Timestamp>,
    pub skipped: u64,
}

impl Store {
    pub(crate) fn running_job(&self, folder: &super::Folder, name: &JobName) -> Result<Option<String>> {
        for job in self.unended_runs(name)? {
            if folder.job_has_owner(&job)? {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }

    pub(crate) fn name_of(&self, job: JobKey) -> Result<Option<JobName>> {
        let sql = "SELECT file, name FROM named_runs WHERE job = ?";
        self.first_row(sql, [job], |row| Ok(JobName { file: row.get(0)?, name: row.get(1)? }))
    }

    pub(crate) fn save_name(&self, job: JobKey, JobName { file, name }: &JobName) -> Result<()> {
        self.write("INSERT OR IGNORE INTO named_runs (job, file, name) VALUES (?, ?, ?)", (job, file, name)).map(drop)
    }

    /// Their ids. The process of any of them may be gone.
    pub(crate) fn unended_runs(&self, JobName { file, name }: &JobName) -> Result<Vec<String>> {
        let sql = "SELECT id FROM named_runs r JOIN jobs j ON j.key = r.job WHERE file = ? AND name = ? AND state = ?";
        self.rows(sql, (file, name, Json(JobState::Running)), |row| row.get(0))
    }

    pub(crate) fn standing(&self, JobName { file, name }: &JobName) -> Result<Standing> {
        let sql = "SELECT n.*, j.id FROM named_jobs n LEFT JOIN jobs j ON j.key = last_job WHERE file = ? AND name = ?";
        let standing = self.first_row(sql, (file, name), |row| {
            Ok(Standing {
                last_key: row.get("last_job")?,
                last_job: row.get("id")?,
                last_verdict: json(row, "last_verdict")?,
                last_ended: time(row, "last_ended")?,
                skipped: count(row, "skipped")?,
            })
        });
        standing.map(Option::unwrap_or_default)
    }

    pub(crate) fn save_standing(&self, name: &JobName, job: JobKey, verdict: Verdict, ended: Timestamp) -> Result<()> {
        let sql = "INSERT INTO named_jobs (file, name, last_job, last_verdict, last_ended) VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT DO UPDATE SET last_job = ?3, last_verdict = ?4, last_ended = ?5";
        self.write(sql, params![name.file, name.name, job, Json(verdict), ended.as_millisecond()]).map(drop)
    }

    pub(crate) fn count_skip(&self, JobName { file, name }: &JobName) -> Result<()> {
        self.write("UPDATE named_jobs SET skipped = skipped + 1 WHERE file = ? AND name = ?", (file, name)).map(drop)
    }

    pub(crate) fn marks(&self, file: &str) -> Result<BTreeMap<String, Mark>> {
        let sql = "SELECT name, mark FROM named_jobs WHERE file = ? AND mark IS NOT NULL";
        self.rows(sql, [file], |row| Ok((row.get("name")?, json(row, "mark")?))).map(BTreeMap::from_iter)
    }

    pub(crate) fn save_mark(&self, JobName { file, name }: &JobName, mark: Option<&Mark>) -> Result<()> {
        let sql = "INSERT INTO named_jobs (file, name, mark) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET mark = ?3";
        self.write(sql, (file, name, mark.map(Json))).map(drop)
    }
}
