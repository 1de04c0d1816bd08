//! Says which jobs are due. It is given the time, and reads no clock.
//!
//! All the times of a job that have passed come to one decision, so no backlog builds up. The caller stores each
//! [`Mark`] in the transaction that acts on the decision, so a restart neither repeats nor forgets a time.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use rowcall_common::schedule::{Missed, Schedule};
use serde::{Deserialize, Serialize};

/// A start that is no later than this is on time.
const GRACE: SignedDuration = SignedDuration::from_secs(60);
/// A clock that goes back by less repeats no run. One that goes back by more was wrong, and is not waited for.
const CLOCK_CORRECTION: SignedDuration = SignedDuration::from_hours(3);

/// How far a schedule has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark {
    cron: String,
    time_zone: String,
    /// Every time up to this one has been decided.
    decided: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decision {
    /// Unless it is still running.
    Start,
    SkipMissed,
}

#[derive(Default)]
pub(crate) struct Timetable(BTreeMap<String, Entry>);

struct Entry {
    schedule: Schedule,
    mark: Mark,
    due: Option<Timestamp>,
}

impl Timetable {
    /// A schedule that is new or changed counts from now, and so has missed nothing.
    pub(crate) fn new(schedules: Vec<(String, Schedule)>, marks: &BTreeMap<String, Mark>, now: Timestamp) -> Self {
        let entry = |(name, schedule): (String, Schedule)| {
            let (cron, time_zone) = (schedule.expression.clone(), schedule.time_zone.clone());
            let kept = marks.get(&name).filter(|mark| mark.cron == cron && mark.time_zone == time_zone);
            let mark = kept.cloned().unwrap_or(Mark { cron, time_zone, decided: now });
            (name, Entry { due: schedule.next_after(mark.decided), schedule, mark })
        };
        Self(schedules.into_iter().map(entry).collect())
    }

    pub(crate) fn marks(&self) -> BTreeMap<String, Mark> {
        self.0.iter().map(|(name, entry)| (name.clone(), entry.mark.clone())).collect()
    }

    pub(crate) fn advance(&mut self, now: Timestamp) -> Vec<(String, Decision, Mark)> {
        let mut decisions = Vec::new();
        for (name, Entry { schedule, mark, due }) in &mut self.0 {
            let is_due = due.is_some_and(|due| due <= now);
            if is_due || mark.decided.duration_since(now) > CLOCK_CORRECTION {
                let since = std::mem::replace(&mut mark.decided, now);
                *due = schedule.next_after(now);
                if is_due {
                    decisions.push((name.clone(), decide(schedule, since, now), mark.clone()));
                }
            }
        }
        decisions
    }
}

fn decide(schedule: &Schedule, since: Timestamp, now: Timestamp) -> Decision {
    let lately = now.checked_sub(GRACE).unwrap_or(now).max(since);
    let is_on_time = schedule.next_after(lately).is_some_and(|time| time <= now);
    if is_on_time || schedule.missed == Missed::RunOnce { Decision::Start } else { Decision::SkipMissed }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZONE: &str = "America/New_York";

    /// A coordinator with one schedule. Only the marks outlive it, as JSON.
    struct Trial {
        schedule: Schedule,
        stored: String,
    }

    impl Trial {
        fn new(cron: &str, missed: Missed) -> Self {
            Self { schedule: Schedule::new(cron, ZONE, missed).unwrap(), stored: "{}".into() }
        }

        /// Starts, looks at the clock every 10 s, and stops.
        fn live(&mut self, from: &str, until: &str) -> Vec<String> {
            let (mut now, until): (Timestamp, Timestamp) = (from.parse().unwrap(), until.parse().unwrap());
            let schedules = vec![("job".to_owned(), self.schedule.clone())];
            let mut timetable = Timetable::new(schedules, &serde_json::from_str(&self.stored).unwrap(), now);
            let (mut marks, mut log) = (timetable.marks(), Vec::new());
            while now < until {
                for (name, decision, mark) in timetable.advance(now) {
                    marks.insert(name, mark);
                    log.push(format!("{decision:?} {}", now.in_tz(ZONE).unwrap().strftime("%d %H:%M %Z")));
                }
                now = now.checked_add(SignedDuration::from_secs(10)).unwrap();
            }
            self.stored = serde_json::to_string(&marks).unwrap();
            log
        }
    }

    #[test]
    fn a_skipped_time_of_day_runs_as_the_clocks_jump_and_an_hourly_job_keeps_its_pace() {
        let live = |cron, until| Trial::new(cron, Missed::Skip).live("2031-03-09T01:00:00.3-05", until);
        assert_eq!(live("30 2 * * *", "2031-03-11T00:00-04"), ["Start 09 03:00 EDT", "Start 10 02:30 EDT"]);
        assert_eq!(live("0 0/20 2,3 * * ?", "2031-03-09T03:30-04"), ["Start 09 03:00 EDT", "Start 09 03:20 EDT"]);
        assert_eq!(live("30 * * * *", "2031-03-09T04:00-04"), ["Start 09 01:30 EST", "Start 09 03:30 EDT"]);
    }

    #[test]
    fn a_repeated_time_of_day_runs_once_and_an_hourly_job_keeps_its_pace() {
        let live = |cron, until| Trial::new(cron, Missed::Skip).live("2031-11-02T00:50-04", until);
        assert_eq!(live("30 1 * * *", "2031-11-04T00:00-05"), ["Start 02 01:30 EDT", "Start 03 01:30 EST"]);
        assert_eq!(live("*/30 1 * * *", "2031-11-02T03:00-05"), ["Start 02 01:00 EDT", "Start 02 01:30 EDT"]);
        assert_eq!(
            live("30 * * * *", "2031-11-02T03:00-05"),
            ["Start 02 01:30 EDT", "Start 02 01:30 EST", "Start 02 02:30 EST"]
        );
    }

    #[test]
    fn a_restart_in_the_repeated_hour_neither_repeats_nor_loses_the_run() {
        let mut ran = Trial::new("30 1 * * *", Missed::RunOnce);
        assert_eq!(ran.live("2031-11-02T01:00-04", "2031-11-02T01:40-04"), ["Start 02 01:30 EDT"]);
        assert_eq!(ran.live("2031-11-02T01:10-05", "2031-11-03T02:00-05"), ["Start 03 01:30 EST"]);

        let mut was_down = Trial::new("30 1 * * *", Missed::RunOnce);
        assert!(was_down.live("2031-11-02T01:00-04", "2031-11-02T01:20-04").is_empty());
        assert_eq!(was_down.live("2031-11-02T01:10-05", "2031-11-02T03:00-05"), ["Start 02 01:10 EST"]);
    }

    #[test]
    fn times_missed_while_down_come_to_one_run_or_to_none() {
        for (missed, first) in [(Missed::RunOnce, "Start 12 12:00 EDT"), (Missed::Skip, "SkipMissed 12 12:00 EDT")] {
            let mut trial = Trial::new("0 4 * * *", missed);
            assert!(trial.live("2031-03-07T12:00-05", "2031-03-07T12:01-05").is_empty());
            assert_eq!(trial.live("2031-03-12T12:00-04", "2031-03-13T05:00-04"), [first, "Start 13 04:00 EDT"]);
            // Back within a minute of the latest time.
            assert_eq!(trial.live("2031-03-20T04:00:40-04", "2031-03-20T05:00-04"), ["Start 20 04:00 EDT"]);
        }
    }

    #[test]
    fn a_changed_schedule_has_missed_nothing() {
        let mut trial = Trial::new("0 4 * * *", Missed::RunOnce);
        trial.live("2031-06-01T00:00-04", "2031-06-01T00:01-04");
        trial.schedule = Schedule::new("0 5 * * *", ZONE, Missed::RunOnce).unwrap();
        assert_eq!(trial.live("2031-06-03T12:00-04", "2031-06-04T12:00-04"), ["Start 04 05:00 EDT"]);
    }

    #[test]
    fn a_clock_that_steps_back_repeats_no_run_unless_it_was_far_off() {
        let mut trial = Trial::new("0 4 * * *", Missed::RunOnce);
        assert_eq!(trial.live("2031-06-20T03:59-04", "2031-06-20T04:01-04").len(), 1);
        assert!(trial.live("2031-06-20T03:30-04", "2031-06-20T05:00-04").is_empty());
        assert_eq!(trial.live("2031-06-02T03:30-04", "2031-06-02T05:00-04"), ["Start 02 04:00 EDT"]);
    }
}
