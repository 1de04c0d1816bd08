//! What a job of any kind may have beside its work: a schedule, and alerts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{Channel, at_line, jobs};
use crate::alert::Trigger;
use crate::schedule::{Missed, Schedule};
use crate::{Code, Result};

#[derive(Clone, Debug)]
pub struct Routine {
    pub schedule: Option<Schedule>,
    /// By the name of a channel that exists.
    pub alerts: BTreeMap<String, Vec<Trigger>>,
}

pub(super) type Alerts = BTreeMap<String, Spanned<Vec<Trigger>>>;

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Schedule")]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenSchedule {
    /// Five fields, or Quartz's six or seven.
    cron: String,
    /// In which to read the expression. Default: UTC.
    time_zone: Option<String>,
    /// Default: run-once.
    missed: Option<Missed>,
}

/// Takes them out of the jobs that have either.
pub(super) fn take(
    jobs: &mut jobs::Section,
    channels: &BTreeMap<String, Channel>,
) -> Result<BTreeMap<String, Routine>> {
    let mut routines = BTreeMap::new();
    for (name, job) in jobs {
        let schedule = job.value.schedule.take().map(schedule).transpose()?;
        let alerts = alerts(job.value.alerts.take().unwrap_or_default(), channels)?;
        if schedule.is_some() || !alerts.is_empty() {
            routines.insert(name.clone(), Routine { schedule, alerts });
        }
    }
    Ok(routines)
}

fn schedule(written: Spanned<WrittenSchedule>) -> Result<Schedule> {
    let WrittenSchedule { cron, time_zone, missed } = written.value;
    Schedule::new(&cron, time_zone.as_deref().unwrap_or("UTC"), missed.unwrap_or_default())
        .map_err(|error| at_line(written.referenced.line(), error))
}

fn alerts(written: Alerts, channels: &BTreeMap<String, Channel>) -> Result<BTreeMap<String, Vec<Trigger>>> {
    let alert = |(channel, triggers): (String, Spanned<Vec<Trigger>>)| {
        let fault = |fix: &str| Err(at_line(triggers.referenced.line(), Code::Invalid.error(fix)));
        if !channels.contains_key(&channel) {
            return fault("there is no such channel; define it under channels");
        }
        if triggers.value.is_empty() {
            return fault("the list is empty; name at least one of difference, error, recovery and always");
        }
        Ok((channel, triggers.value))
    };
    written.into_iter().map(alert).collect()
}
