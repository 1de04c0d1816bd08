//! Time zones, durations and time windows, as users type them.

use std::fmt;
use std::time::Duration;

use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Span, Timestamp, civil};
use serde::{Deserialize, Serialize};

use crate::spec::WindowSpec;
use crate::value::calendar::{self, DAY, EPOCH, SECOND};
use crate::value::{Kind, Value};
use crate::{Code, Error, Result};

/// An IANA name in any letter case, an offset east of UTC such as `+08:00`, or a POSIX zone such as `<+08>-08` or
/// `UTC-8`, whose hours count west.
pub fn time_zone(name: &str) -> Result<TimeZone> {
    find_zone(name.trim()).filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        Code::Invalid.error(format!("unknown time zone {name:?}; give a name such as Asia/Shanghai, UTC, or +08:00"))
    })
}

fn find_zone(name: &str) -> Option<TimeZone> {
    let fixed = |seconds: i32| Offset::from_seconds(seconds).ok().map(TimeZone::fixed);
    if name.starts_with(['+', '-']) {
        return fixed(calendar::parse_offset(name)?);
    }
    // PostgreSQL prints `<+05:30>-05:30`, though POSIX allows no colon between the brackets.
    if let Some(west) = name.strip_prefix('<').and_then(|rest| calendar::parse_offset(rest.split_once('>')?.1)) {
        return fixed(-west);
    }
    TimeZone::get(name.strip_prefix("posix/").unwrap_or(name)).or_else(|_| TimeZone::posix(name)).ok()
}

/// A number and a unit, such as `1.5s`, to the nearest microsecond; or `0`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let invalid = || {
        Code::Invalid.error(format!(
            "{text:?} is not a duration; give a number and a unit (us, ms, s, min, h, d or w), as in 30s"
        ))
    };
    let (number, unit) = split_unit(text.trim());
    let number: f64 = number.parse().map_err(|_| invalid())?;
    let unit = match unit.as_str() {
        "" if number == 0.0 => 0,
        "us" | "µs" => 1,
        "ms" => 1000,
        "s" => SECOND,
        "min" => 60 * SECOND,
        "h" => 3600 * SECOND,
        "d" => DAY,
        "w" => 7 * DAY,
        "m" => return Err(Code::Invalid.error(format!("the unit of {text:?} is ambiguous; write min for minutes"))),
        _ => return Err(invalid()),
    };
    let micros = (number * unit as f64).round();
    if micros >= i64::MAX as f64 {
        return Err(Code::Invalid.error(format!("the duration {text:?} is too long")));
    }
    Ok(Duration::from_micros(micros as u64))
}

fn split_unit(text: &str) -> (&str, String) {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    (number, unit.trim_start().to_ascii_lowercase())
}

/// A half-open window whose ends are fixed, so that a rerun reads the same rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub column: String,
    pub from: Option<WindowEnd>,
    pub to: Option<WindowEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowEnd {
    /// As a [`Kind::TimestampTz`] counts.
    instant: i64,
    /// As a [`Kind::Timestamp`] counts. A time that the zone skips is kept as typed.
    wall_clock: i64,
    /// The zone's, in seconds east of UTC.
    offset: i32,
}

impl Window {
    pub fn resolve(spec: &WindowSpec, zone: &TimeZone, now: Timestamp) -> Result<Window> {
        let resolve = |flag: &str, text: &Option<String>| {
            let end = |text: &String| {
                WindowEnd::parse(text.trim(), zone, now).map_err(|error| error.within(format!("{flag} {text:?}")))
            };
            text.as_ref().map(end).transpose()
        };
        let (from, to) = (resolve("--from", &spec.from)?, resolve("--to", &spec.to)?);
        if let (Some(from), Some(to), Some(typed_from), Some(typed_to)) = (from, to, &spec.from, &spec.to)
            && to.instant <= from.instant
        {
            return Err(Code::Invalid.error(format!(
                "the window is empty: --to {typed_to:?} is not after --from {typed_from:?}; \
                 it holds rows from the first up to, but not at, the second"
            )));
        }
        Ok(Window { column: spec.column.clone(), from, to })
    }
}

impl WindowEnd {
    /// What a column of this kind is compared with.
    pub fn value(&self, kind: &Kind) -> Value<'static> {
        match kind {
            Kind::TimestampTz => Value::TimestampTz(self.instant),
            _ => Value::Timestamp(self.wall_clock),
        }
    }

    pub(crate) fn parse(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Self> {
        if text.eq_ignore_ascii_case("now") {
            return Ok(Self::at(micros(now.as_duration()), zone));
        }
        if text.starts_with(['-', '+']) {
            let moved = now.to_zoned_datetime(zone.clone()).checked_add(parse_relative(text)?).map_err(out_of_range)?;
            return Ok(Self::at(micros(moved.timestamp().as_duration()), zone));
        }
        let text = to_iso(text).ok_or_else(not_a_time)?;
        let pieces = Pieces::parse(&text).map_err(|_| not_a_time())?;
        if pieces.time_zone_annotation().is_some() {
            return Err(Code::Invalid.error("name the zone with --time-zone, not in brackets"));
        }
        let typed = pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::midnight()));
        // Counted here, because jiff's instants end just short of 9999-12-31, which users do type.
        let wall_clock = micros(typed.duration_since(civil::date(1970, 1, 1).at(0, 0, 0, 0)));
        let at_offset = |offset: Offset| Self::at(wall_clock - i64::from(offset.seconds()) * SECOND, zone);
        if let Some(offset) = pieces.to_numeric_offset() {
            return Ok(at_offset(offset));
        }
        // Where clocks change, PostgreSQL too reads a skipped or repeated time as the later instant.
        let (AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { after: offset, .. }) = zone.to_ambiguous_timestamp(typed).offset();
        Ok(Self { wall_clock, ..at_offset(offset) })
    }

    fn at(instant: i64, zone: &TimeZone) -> Self {
        let offset = calendar::offset_at(zone, instant);
        Self { instant, wall_clock: instant + i64::from(offset) * SECOND, offset }
    }
}

impl fmt::Display for WindowEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // RFC 3339 has no seconds in an offset.
        let minutes = self.offset / 60;
        let sign = if minutes < 0 { '-' } else { '+' };
        let offset = format!("{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60);
        f.write_str(&calendar::timestamp_text(self.instant + i64::from(minutes) * 60 * SECOND, 'T', &offset))
    }
}

/// As cells count. Rounded up, which leaves the same whole microseconds on each side of the end.
fn micros(since_1970: SignedDuration) -> i64 {
    (since_1970.as_nanos() + 999).div_euclid(1000) as i64 - EPOCH
}

/// Days and longer units follow the zone's calendar.
fn parse_relative(text: &str) -> Result<Span> {
    let (number, unit) = split_unit(&text[1..]);
    let count: i64 = number.parse().map_err(|_| not_a_time())?;
    let count = if text.starts_with('-') { -count } else { count };
    let span = match unit.as_str() {
        "s" => Span::new().try_seconds(count),
        "min" => Span::new().try_minutes(count),
        "h" => Span::new().try_hours(count),
        "d" => Span::new().try_days(count),
        "w" => Span::new().try_weeks(count),
        "mo" => Span::new().try_months(count),
        "y" => Span::new().try_years(count),
        "m" => return Err(Code::Invalid.error("the unit m is ambiguous; write min for minutes or mo for months")),
        _ => return Err(not_a_time()),
    };
    span.map_err(out_of_range)
}

/// Respells `2031/3/1 8:00 UTC` as ISO 8601. The year must come first, as nothing else tells the day from the month.
fn to_iso(text: &str) -> Option<String> {
    let text = text.to_ascii_uppercase();
    let (date, time) = text.split_once(['T', ' ']).unwrap_or((&text, ""));
    let [year, month, day] = date.split(['-', '/']).collect::<Vec<_>>()[..] else { return None };
    if year.len() != 4 {
        return None;
    }
    let time = time.trim_start().replace(" +", "+").replace(" -", "-").replace(" UTC", "Z");
    let separator = match time.find(':') {
        _ if time.is_empty() => "",
        Some(1) => "T0",
        _ => "T",
    };
    Some(format!("{year}-{month:0>2}-{day:0>2}{separator}{time}"))
}

fn not_a_time() -> Error {
    Code::Invalid.error(
        "not a valid time; write the year first, as in 2031-03-01, 2031-03-01 08:00:00 or 2031-03-01T08:00:00+08:00, \
         or a time from now, as in -24h (units: s, min, h, d, w, mo, y)",
    )
}

fn out_of_range(_: jiff::Error) -> Error {
    Code::Invalid.error("the time is out of range; leave this end out to have no limit")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(from: &str, to: Option<&str>) -> Result<WindowEnd> {
        let spec = WindowSpec { column: "made".into(), from: Some(from.into()), to: to.map(Into::into) };
        let now = "2031-03-09T16:00:00Z".parse().unwrap();
        Ok(Window::resolve(&spec, &time_zone("America/New_York")?, now)?.from.unwrap())
    }

    #[test]
    fn an_end_is_read_in_every_form() {
        for (typed, resolved) in [
            ("2031-03-01", "2031-03-01T00:00:00-05:00"),
            (" 2031/3/1  8:05 ", "2031-03-01T08:05:00-05:00"),
            ("2031-03-01t08:00:00.25z", "2031-03-01T03:00:00.25-05:00"),
            ("2031-03-01 08:00:00 +0800", "2031-02-28T19:00:00-05:00"),
            ("2031-03-01 08:00:00+00", "2031-03-01T03:00:00-05:00"),
            ("2031-03-01 08:00 UTC", "2031-03-01T03:00:00-05:00"),
            ("1960-03-01 08:00:00.0000001", "1960-03-01T08:00:00.000001-05:00"),
            ("2031-11-02 01:30", "2031-11-02T01:30:00-05:00"),
            ("9999-12-31", "9999-12-31T00:00:00-05:00"),
            ("NOW", "2031-03-09T12:00:00-04:00"),
            ("-24h", "2031-03-08T11:00:00-05:00"),
            ("-1d", "2031-03-08T12:00:00-05:00"),
            ("-1mo", "2031-02-09T12:00:00-05:00"),
            ("+90min", "2031-03-09T13:30:00-04:00"),
        ] {
            assert_eq!(resolve(typed, None).unwrap().to_string(), resolved);
        }
    }

    #[test]
    fn a_time_that_the_zone_skips_stays_as_typed_for_a_plain_column() {
        let end = resolve("2031-03-09 02:30", None).unwrap();
        assert_eq!(end.value(&Kind::Date).text().unwrap(), "2031-03-09 02:30:00");
        assert_eq!(end.value(&Kind::TimestampTz).text().unwrap(), "2031-03-09 07:30:00+00");
    }

    #[test]
    fn a_bad_end_is_quoted_with_the_fix() {
        for (typed, fix) in [
            ("03/01/2031", "year first"),
            ("31-03-01", "year first"),
            ("2031-02-30", "not a valid time"),
            ("2031-03-01 08:00 PM", "not a valid time"),
            ("24h", "-24h"),
            ("", "-24h"),
            ("-5m", "min for minutes or mo for months"),
            ("-99999y", "out of range"),
        ] {
            let message = resolve(typed, None).unwrap_err().message;
            assert!(message.contains(&format!("--from {typed:?}")) && message.contains(fix), "{message}");
        }
    }

    #[test]
    fn an_empty_window_is_refused() {
        for to in ["2031-03-01", "2031-03-02T05:00Z"] {
            let message = resolve("2031/03/02", Some(to)).unwrap_err().message;
            assert!(message.contains("2031/03/02") && message.contains(to), "{message}");
        }
    }

    #[test]
    fn zones_are_read_as_users_and_servers_spell_them() {
        for (name, minutes_east) in [
            ("asia/SHANGHAI", 480),
            ("PRC", 480),
            ("utc", 0),
            ("+08:00", 480),
            ("-0330", -210),
            ("<+08>-08", 480),
            ("<+05:30>-05:30", 330),
            ("UTC+8", -480),
            ("CET-1CEST,M3.5.0,M10.5.0/3", 60),
        ] {
            assert_eq!(calendar::offset_at(&time_zone(name).unwrap(), 0), minutes_east * 60, "{name}");
        }
        for name in ["", "Mars/Olympus", "+25:00", "Etc/Unknown"] {
            assert!(time_zone(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_duration_needs_a_clear_unit() {
        for (text, micros) in [("0", 0), ("5us", 5), ("1.1ms", 1100), ("2 MIN", 120_000_000), ("1w", 604_800_000_000)] {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_micros(micros));
        }
        for text in ["", "5", "5m", "-1s", "s", "1mo", "99999999999w"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
