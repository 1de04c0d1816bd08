//! Conversions for `schedules.proto`.

use rowcall_common::alert::{Delivery, DeliveryState};
use rowcall_common::report::Verdict;
use rowcall_common::schedule::{ScheduleList, ScheduleStatus};
use rowcall_common::{Error, Result};

use crate::field::{each_into, each_try_into, invalid, time_in, time_out, variant};
use crate::v1;

impl From<ScheduleList> for v1::ListSchedulesResponse {
    fn from(ScheduleList { schedules, config_error }: ScheduleList) -> Self {
        Self { schedules: each_into(schedules), config_error: config_error.map(Into::into) }
    }
}

impl TryFrom<v1::ListSchedulesResponse> for ScheduleList {
    type Error = Error;

    fn try_from(list: v1::ListSchedulesResponse) -> Result<Self> {
        Ok(Self { schedules: each_try_into(list.schedules)?, config_error: list.config_error.map(Into::into) })
    }
}

impl From<ScheduleStatus> for v1::ScheduleStatus {
    fn from(status: ScheduleStatus) -> Self {
        Self {
            name: status.name,
            cron: status.cron,
            time_zone: status.time_zone,
            next_run: status.next_run.map(time_out),
            running_job: status.running_job,
            last_job: status.last_job,
            last_verdict: status.last_verdict.map(|verdict| v1::Verdict::from(verdict).into()),
            last_ended: status.last_ended.map(time_out),
            skipped: status.skipped,
            alerts: each_into(status.alerts),
        }
    }
}

impl TryFrom<v1::ScheduleStatus> for ScheduleStatus {
    type Error = Error;

    fn try_from(status: v1::ScheduleStatus) -> Result<Self> {
        Ok(Self {
            name: status.name,
            cron: status.cron,
            time_zone: status.time_zone,
            next_run: time_in("next_run", status.next_run)?,
            running_job: status.running_job,
            last_job: status.last_job,
            last_verdict: status.last_verdict.map(|number| verdict_in("last_verdict", number)).transpose()?,
            last_ended: time_in("last_ended", status.last_ended)?,
            skipped: status.skipped,
            alerts: each_try_into(status.alerts)?,
        })
    }
}

/// By its name, which is the same on both sides but for its spelling.
fn verdict_in(field: &str, number: i32) -> Result<Verdict> {
    let name = variant::<v1::Verdict>(field, number)?.as_str_name().trim_start_matches("VERDICT_");
    serde_json::from_value(name.to_lowercase().replace('_', "-").into()).map_err(|_| invalid(field, "is required"))
}

impl From<Delivery> for v1::Delivery {
    fn from(Delivery { job, run, channel, state, attempts, last_attempt, next_attempt, error }: Delivery) -> Self {
        let state = match state {
            DeliveryState::Pending => v1::DeliveryState::Pending,
            DeliveryState::Delivered => v1::DeliveryState::Delivered,
            DeliveryState::Failed => v1::DeliveryState::Failed,
        };
        let (last_attempt, next_attempt) = (last_attempt.map(time_out), next_attempt.map(time_out));
        Self { job, run, channel, state: state.into(), attempts, last_attempt, next_attempt, error }
    }
}

impl TryFrom<v1::Delivery> for Delivery {
    type Error = Error;

    fn try_from(delivery: v1::Delivery) -> Result<Self> {
        let v1::Delivery { job, run, channel, state, attempts, last_attempt, next_attempt, error } = delivery;
        let state = match variant("state", state)? {
            v1::DeliveryState::Unspecified => return Err(invalid("state", "is required")),
            v1::DeliveryState::Pending => DeliveryState::Pending,
            v1::DeliveryState::Delivered => DeliveryState::Delivered,
            v1::DeliveryState::Failed => DeliveryState::Failed,
        };
        let (last_attempt, next_attempt) =
            (time_in("last_attempt", last_attempt)?, time_in("next_attempt", next_attempt)?);
        Ok(Self { job, run, channel, state, attempts, last_attempt, next_attempt, error })
    }
}
