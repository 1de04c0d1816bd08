//! The times that users type.

use std::time::Duration;

use jiff::Timestamp;
use rowcall_fuzz::Fuzzer;

use crate::schedule::{Missed, Schedule};
use crate::value::Kind;
use crate::window::{WindowEnd, parse_duration, time_zone};

/// Among them are a change of half an hour, a skipped day and a skipped midnight.
const ZONES: [&str; 8] = [
    "UTC",
    "America/New_York",
    "Australia/Lord_Howe",
    "Pacific/Apia",
    "posix/America/Sao_Paulo",
    "-23:59",
    "<+05:30>-05:30",
    "CET-1CEST,M3.5.0,M10.5.0/3",
];

fn moments() -> [Timestamp; 4] {
    ["2031-03-09T06:59:59.5Z", "2031-11-02T05:30:00Z", "2011-12-30T09:59:00Z", "2018-11-04T02:30:00Z"]
        .map(|text| text.parse().unwrap())
}

#[test]
fn the_end_of_a_window_prints_as_the_same_instant() {
    let (zones, moments) = (ZONES.map(|name| time_zone(name).unwrap()), moments());
    let samples = ["2031-03-01", "2031/3/1 8:05 UTC", "9999-12-30T23:59:59.999999-08:00", "now", "-24h", "+3mo", "-1y"];
    Fuzzer::new(samples).words("s min d w Z [UTC] 0000 :60").run(|mut input| {
        let (zone, now) = (input.pick(&zones), *input.pick(&moments));
        let Ok(end) = WindowEnd::parse(&input.text(), zone, now) else { return false };
        let instant = |end: WindowEnd| end.value(&Kind::TimestampTz).moment().unwrap();
        let printed = crate::value::Value::parse(&Kind::TimestampTz, &end.to_string()).unwrap();
        assert_eq!(printed.moment(), Some(instant(end)));
        assert!(end.value(&Kind::Timestamp).moment().unwrap().abs_diff(instant(end)) < 48 * 3_600_000_000);
        true
    });
}

#[test]
fn any_zone_has_a_tomorrow() {
    let moments = moments();
    Fuzzer::new(ZONES).words("J365 /-167 /167 M12.5.6 Etc/ ../").run(|mut input| {
        let Ok(zone) = time_zone(&input.text()) else { return false };
        let now = *input.pick(&moments);
        for typed in ["+1d", "2031-03-30 02:30", "0000-01-01", "9999-12-31 23:59"] {
            assert!(WindowEnd::parse(typed, &zone, now).is_ok());
        }
        true
    });
}

#[test]
fn a_duration_fits_the_microseconds_of_a_cell() {
    Fuzzer::new(["0", "5us", "1.5ms", "30s", "2 MIN", "1h", "7d", "1w"]).words("µs e inf .").run(|input| {
        let Ok(duration) = parse_duration(&input.text()) else { return false };
        assert!(duration < Duration::from_micros(i64::MAX as u64));
        true
    });
}

#[test]
fn a_schedule_only_moves_forward() {
    let moments = moments();
    let samples = [
        "30 2 * * MON-FRI",
        "*/5 0-6,22 1,15 JAN-JUN *",
        "0/15 * * * * ?",
        "0 0 9 L * ?",
        "0 0 9 ? * 6#3",
        "0 0 9 15W 6 ? 2031",
        "@daily",
    ];
    Fuzzer::new(samples).words("L W LW L-3 # / - , ? * + SUN @yearly").quick_inputs(1000).run(|mut input| {
        let Ok(schedule) = Schedule::new(&input.text(), input.pick::<&str>(&ZONES), Missed::Skip) else { return false };
        let times: Vec<_> =
            std::iter::successors(Some(*input.pick(&moments)), |time| schedule.next_after(*time)).take(3).collect();
        assert!(times.is_sorted_by(|earlier, later| earlier < later), "{times:?} in {}", schedule.time_zone);
        true
    });
}
