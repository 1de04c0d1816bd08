//! The text of `schedule list`, and of what became of an alert.

use jiff::Timestamp;
use rowcall_common::alert::{Delivery, DeliveryState};
use rowcall_common::schedule::{ScheduleList, ScheduleStatus};
use rowcall_common::window::time_zone;

use super::text::{self, count, number, printable};

pub fn list(ScheduleList { schedules, config_error }: &ScheduleList) -> String {
    let titles = ["name", "cron", "time zone", "next run", "last verdict", "ended", "last job", "skipped", "running"];
    let rows: Vec<_> = std::iter::once(text::header(&titles)).chain(schedules.iter().map(row)).collect();
    let table = match schedules[..] {
        [] => "No schedules. Give a job of rowcall.yaml one, as in `schedule: {cron: \"0 2 * * *\"}`.\n".into(),
        _ => text::table(&rows, &[]),
    };
    let mut notes = String::new();
    for schedule in schedules {
        for alert in schedule.alerts.iter().filter(|alert| alert.state != DeliveryState::Delivered) {
            notes += &format!("{}, job {}: alert {}\n", printable(&schedule.name), alert.job, delivery(alert));
        }
    }
    if let Some(error) = config_error {
        notes += &format!("The file is wrong, and not in force until it is mended: {}\n", printable(&error.message));
    }
    if notes.is_empty() { table } else { format!("{table}\n{notes}") }
}

/// Times are in the schedule's own zone, which stands beside them.
fn row(schedule: &ScheduleStatus) -> Vec<String> {
    let time = |time: Timestamp| match time_zone(&schedule.time_zone) {
        Ok(zone) => zone.to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string(),
        Err(_) => time.to_string(),
    };
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    vec![
        printable(&schedule.name).into_owned(),
        printable(&schedule.cron).into_owned(),
        printable(&schedule.time_zone).into_owned(),
        schedule.next_run.map_or("never".into(), time),
        or_dash(schedule.last_verdict.map(|verdict| text::verdict(verdict).to_string())),
        or_dash(schedule.last_ended.map(time)),
        or_dash(schedule.last_job.clone()),
        number(schedule.skipped),
        or_dash(schedule.running_job.clone()),
    ]
}

/// Such as "to ops failed after 1 attempt: …".
pub fn delivery(Delivery { channel, run, state, attempts, error, .. }: &Delivery) -> String {
    let run = if *run > 1 { format!(" for run {run}") } else { String::new() };
    let error = error.as_ref().map(|error| format!(" after {}: {error}", count(*attempts, "attempt")));
    printable(&format!("to {channel}{run} {}{}", state.name(), error.unwrap_or_default())).into_owned()
}
