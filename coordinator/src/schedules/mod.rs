//! Schedules. The timetable decides and the dispatcher acts; here are the clock, the watch on `rowcall.yaml`, and what
//! clients are told.

mod metrics;

use std::time::Duration;

use jiff::Timestamp;
use rowcall_common::Result;
use rowcall_common::schedule::{Schedule, ScheduleList, ScheduleStatus};

use crate::store::{JobName, Store};
use crate::{Coordinator, config};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const READ_EVERY: Duration = Duration::from_millis(500);

impl Coordinator {
    pub async fn schedules(&self) -> Result<ScheduleList> {
        let standalone = self.standalone;
        let asking = self.dispatcher.call(move |dispatcher| {
            let config = dispatcher.registry().config;
            if !standalone {
                config.contents()?;
            }
            Ok((config.identity(), config.schedules(), config.fault()))
        });
        let (file, schedules, config_error) = asking.await?;
        self.read(move |this, store| {
            let status = |(name, schedule)| this.schedule_status(store, JobName { file: file.clone(), name }, schedule);
            let schedules = store.snapshot(|_| schedules.into_iter().map(status).collect::<Result<_>>())?;
            Ok(ScheduleList { schedules, config_error })
        })
        .await
    }

    fn schedule_status(&self, store: &Store, name: JobName, schedule: Schedule) -> Result<ScheduleStatus> {
        let standing = store.standing(&name)?;
        Ok(ScheduleStatus {
            next_run: schedule.next_after(Timestamp::now()),
            cron: schedule.expression,
            time_zone: schedule.time_zone,
            running_job: store.running_job(&self.folder, &name)?,
            last_job: standing.last_job,
            last_verdict: standing.last_verdict,
            last_ended: standing.last_ended,
            skipped: standing.skipped,
            alerts: store.latest_deliveries(&name)?,
            name: name.name,
        })
    }

    pub(crate) async fn start_due_jobs_for_ever(self) {
        loop {
            self.dispatcher.send(|dispatcher| dispatcher.start_due_jobs(Timestamp::now())).await;
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// It goes by the bytes that the path leads to, so it sees a swapped symbolic link as it sees an edit.
    pub(crate) async fn reload_for_ever(self) {
        let asking = self.dispatcher.call(|dispatcher| Ok(dispatcher.registry().config.path.clone()));
        let Ok(path) = asking.await else { return };
        let (mut seen, mut offered) = (None, None);
        loop {
            tokio::time::sleep(READ_EVERY).await;
            let path = path.clone();
            let Ok(Some(reading)) = tokio::task::spawn_blocking(move || config::read_again(&path)).await else {
                continue;
            };
            // Half a file may well be valid, so a reading counts only when the next is the same.
            if seen.replace(reading.clone()).as_ref() == Some(&reading) && offered != seen {
                offered.clone_from(&seen);
                self.dispatcher.send(move |dispatcher| dispatcher.reload(reading)).await;
            }
        }
    }
}
