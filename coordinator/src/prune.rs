//! Deletes old jobs, one to a transaction, so that running ones are not held up for long.

use std::time::Duration;

use jiff::Timestamp;
use rowcall_common::{Code, Result};

use crate::Coordinator;

const PRUNE_EVERY: Duration = Duration::from_secs(3600);

impl Coordinator {
    /// Deletes these jobs, and returns how many that was. A running one is an error.
    pub async fn delete_jobs(&self, jobs: Vec<String>) -> Result<u64> {
        for job in &jobs {
            let id = job.clone();
            if !self.dispatcher.call(move |dispatcher| dispatcher.delete_job(&id)).await? {
                return Err(Code::Conflict.error(format!("job {job} is still running; cancel it first")));
            }
        }
        Ok(jobs.len() as u64)
    }

    /// Deletes the jobs that are older than `age`, but for running and paused ones.
    pub async fn prune(&self, age: Duration) -> Result<u64> {
        self.prune_where(age, false).await
    }

    pub(crate) async fn prune_for_ever(self, retention: Duration) {
        loop {
            match self.prune_where(retention, true).await {
                Ok(0) => {}
                Ok(jobs) => tracing::info!(jobs, "deleted jobs past their retention"),
                Err(error) => tracing::warn!("cannot delete old jobs: {error}"),
            }
            tokio::time::sleep(retention.clamp(Duration::from_secs(1), PRUNE_EVERY)).await;
        }
    }

    async fn prune_where(&self, age: Duration, only_standalone: bool) -> Result<u64> {
        let before = Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN);
        let mut deleted = 0;
        for job in self.read(move |_, store| store.jobs_older_than(before, only_standalone)).await? {
            deleted += u64::from(self.dispatcher.call(move |dispatcher| dispatcher.delete_job(&job)).await?);
        }
        Ok(deleted)
    }
}
