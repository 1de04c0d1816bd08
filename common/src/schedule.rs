//! When a job is due, and what is said of its schedule.
//!
//! Where clocks change, an expression that matches every hour follows real time: it has no runs in a skipped hour, and
//! runs through both of a repeated one. Any other names times of day, and each comes once: skipped ones together, as
//! the clocks jump, and a repeated one the first time.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::alert::Delivery;
use crate::report::Verdict;
use crate::{Code, Error, Result};

#[derive(Clone, Debug)]
pub struct Schedule {
    /// As written, as is the next.
    pub expression: String,
    pub time_zone: String,
    pub missed: Missed,
    cron: Cron,
    zone: TimeZone,
}

/// What becomes of runs that fell due while the coordinator was down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Missed {
    /// One run stands for them all, as soon as it is back.
    #[default]
    RunOnce,
    /// The job waits for its next time.
    Skip,
}

impl Schedule {
    /// An error quotes neither text.
    pub fn new(expression: &str, time_zone: &str, missed: Missed) -> Result<Self> {
        let zone = crate::window::time_zone(time_zone)
            .map_err(|_| Code::Invalid.error("unknown time zone; give a name such as Asia/Shanghai, UTC, or +08:00"))?;
        let fields: Vec<_> = expression.split_whitespace().collect();
        let schedule = Self {
            expression: fields.join(" "),
            time_zone: time_zone.trim().into(),
            missed,
            cron: cron(&fields)?,
            zone,
        };
        match schedule.next_after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(schedule),
            None => Err(Code::Invalid.error("the cron expression matches no date; check its day and month")),
        }
    }

    /// `None` once its last year is over.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let whole = Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone());
        self.cron.find_next_occurrence(&whole, false).ok().map(|next| next.timestamp())
    }
}

fn cron(fields: &[&str]) -> Result<Cron> {
    let is_quartz = fields.len() > 5;
    // Spring writes six fields too, but its 1 is Monday. Only Quartz demands the `?`.
    if let [_, _, _, day, _, weekday, ..] = fields
        && *day != "?"
        && weekday.split([',', '-']).any(|part| part.starts_with(|c: char| c.is_ascii_digit()))
    {
        return Err(Code::Invalid.error(
            "a weekday's number is ambiguous here; write its name, such as MON, or Quartz's ? as the day of the month, \
             with which 1 is Sunday",
        ));
    }
    let parse = |rule| {
        let parser = CronParser::builder().sloppy_ranges(true).alternative_weekdays(is_quartz).fixed_time_rule(rule);
        parser.build().parse(&fields.join(" ")).map_err(|_| {
            Code::Invalid.error(
                "this is not a cron expression; write minute, hour, day, month and weekday, as in \"30 2 * * MON-FRI\", \
                 or Quartz's form with seconds first, as in \"0 30 2 * * ?\"",
            )
        })
    };
    let cron = parse(FixedTimeRule::SingleValue)?;
    let is_hourly = (0..24).all(|hour| cron.pattern.hour_match(hour).unwrap_or(false));
    if is_hourly { Ok(cron) } else { parse(FixedTimeRule::All) }
}

/// What `rowcall schedule list` shows.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ScheduleList {
    /// In the order of their names.
    pub schedules: Vec<ScheduleStatus>,
    /// Why `rowcall.yaml`, as it is now, is not in force.
    pub config_error: Option<Error>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ScheduleStatus {
    pub name: String,
    pub cron: String,
    pub time_zone: String,
    pub next_run: Option<Timestamp>,
    pub running_job: Option<String>,
    /// Of the latest run, however it was started. The verdict and the time outlive the job.
    pub last_job: Option<String>,
    pub last_verdict: Option<Verdict>,
    pub last_ended: Option<Timestamp>,
    /// How often it was due and did not start.
    pub skipped: u64,
    /// The latest for each channel.
    pub alerts: Vec<Delivery>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(expression: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::new(expression, zone, Missed::Skip).unwrap();
        let times = std::iter::successors(Some(from.parse().unwrap()), |time| schedule.next_after(*time));
        let shown = |time: Timestamp| time.in_tz(zone).unwrap().strftime("%a %m-%d %H:%M:%S").to_string();
        times.skip(1).take(count).map(shown).collect()
    }

    #[test]
    fn five_fields_count_weekdays_as_cron_does_and_six_or_seven_as_quartz_does() {
        for (expression, expected) in [
            ("30 2 * * 1", &["Mon 03-03 02:30:00", "Mon 03-10 02:30:00"][..]),
            ("30 2 * * 7", &["Sun 03-02 02:30:00", "Sun 03-09 02:30:00"]),
            ("0 30 2 ? * 1", &["Sun 03-02 02:30:00", "Sun 03-09 02:30:00"]),
            ("0 30 2 ? * 7", &["Sat 03-08 02:30:00", "Sat 03-15 02:30:00"]),
            ("0 30 2 * * mon", &["Mon 03-03 02:30:00", "Mon 03-10 02:30:00"]),
            ("0/15 * * * * ?", &["Sat 03-01 08:00:15", "Sat 03-01 08:00:30"]),
            ("0 0 9 L * ?", &["Mon 03-31 09:00:00", "Wed 04-30 09:00:00"]),
            ("0 0 9 ? * 6#3", &["Fri 03-21 09:00:00", "Fri 04-18 09:00:00"]),
            ("0 0 9 1 6 ? 2031", &["Sun 06-01 09:00:00"]),
            ("@daily", &["Sun 03-02 00:00:00", "Mon 03-03 00:00:00"]),
        ] {
            assert_eq!(times(expression, "Asia/Shanghai", "2031-03-01T00:00:00.5Z", 2), expected, "{expression}");
        }
    }
}
