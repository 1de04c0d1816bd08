//! The text of `job list` and `job show`.

use console::Alignment::{Left, Right};
use rowcall_common::alert::Delivery;
use rowcall_common::report::{JobState, JobStatus, Verdict};
use serde::Serialize;

use super::schedules;
use super::text::{self, number, printable};

/// The JSON of `job show`.
#[derive(Serialize)]
pub struct Shown<'a> {
    #[serde(flatten)]
    pub status: &'a JobStatus,
    pub alerts: &'a [Delivery],
}

pub fn list(jobs: &[JobStatus]) -> String {
    if jobs.is_empty() {
        return "No jobs yet. `rowcall compare SOURCE TARGET` starts one.\n".into();
    }
    let mut rows = vec![text::header(&["job", "submitted", "state", "verdict", "differences", "what"])];
    rows.extend(jobs.iter().map(|job| {
        let title = printable(&job.title).into_owned();
        vec![
            job.job.clone(),
            text::local_time(job.submitted),
            state(job.state).into(),
            verdict(job),
            number(job.differences),
            title,
        ]
    }));
    text::table(&rows, &[Left, Left, Left, Left, Right])
}

/// `command` gives what to type for a verb of `rowcall job`.
pub fn show(job: &JobStatus, alerts: &[Delivery], command: impl Fn(&str) -> String) -> String {
    let mut fields = vec![
        ("job", job.job.clone()),
        ("what", printable(&job.title).into_owned()),
        ("submitted", text::local_time(job.submitted)),
        ("state", state(job.state).into()),
    ];
    fields.extend(job.waiting_for.as_deref().map(|reason| ("waiting for", printable(reason).into_owned())));
    fields.extend([
        ("verdict", verdict(job)),
        ("progress", job.shards.text() + if job.planning { ", more being planned" } else { "" }),
        ("rows read", number(job.rows_read)),
        ("differences", number(job.differences)),
    ]);
    fields.extend(alerts.iter().map(|alert| ("alert", schedules::delivery(alert))));
    fields.push(match job.verdict {
        None => ("to follow it", command("wait")),
        Some(Verdict::Incomplete) => ("to finish it", command("rerun")),
        Some(_) => ("the report", command("report")),
    });
    text::fields(fields)
}

pub fn state(state: JobState) -> &'static str {
    match state {
        JobState::Running => "running",
        JobState::Finished => "finished",
        JobState::Cancelled => "cancelled",
        JobState::Paused => "paused",
        JobState::Interrupted => "interrupted",
    }
}

fn verdict(job: &JobStatus) -> String {
    job.verdict.map_or("-".into(), |verdict| text::verdict(verdict).to_string())
}
