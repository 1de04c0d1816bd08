//! Time zones, durations and time windows, as users type them.

use std::fmt;
use std::time::Duration;

use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp, civil};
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

    fn parse(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Self> {
        if text.eq_ignore_ascii_case("now") {
            return Ok(Self::at(now, zone));
        }
        if text.starts_with(['-', '+']) {
            let moved = now.to_zoned_datetime(zone.clone()).checked_add(parse_relative(text)?).map_err(out_of_range)?;
            return Ok(Self::at(moved.timestamp(), zone));
        }
        let text = to_iso(text).ok_or_else(not_a_time)?;
        let pieces = Pieces::parse(&text).map_err(|_| not_a_time())?;
        if pieces.time_zone_annotation().is_some() {
            return Err(Code::Invalid.error("name the zone with --time-zone, not in brackets"));
        }
        let typed = pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::midnight()));
        if let Some(offset) = pieces.to_numeric_offset() {
            return Ok(Self::at(offset.to_timestamp(typed).map_err(out_of_range)?, zone));
        }
        // Where clocks change, PostgreSQL too reads a skipped or repeated time as the later instant.
        let instant = zone.to_ambiguous_timestamp(typed).later().map_err(out_of_range)?;
        let wall_clock = micros(Offset::UTC.to_timestamp(typed).map_err(out_of_range)?);
        Ok(Self { wall_clock, ..Self::at(instant, zone) })
    }

    fn at(instant: Timestamp, zone: &TimeZone) -> Self {
        let instant = micros(instant);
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

/// Rounded up, which leaves the same whole microseconds on each side of the end.
fn micros(instant: Timestamp) -> i64 {
    (instant.as_nanosecond() + 999).div_euclid(1000) as i64 - EPOCH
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
