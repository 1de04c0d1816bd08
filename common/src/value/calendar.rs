//! Dates, times and intervals as text. Databases reach far past jiff's year 9999, so a date is first moved by whole
//! 400-year cycles, in which the calendar repeats.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::Value;

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const DAY: i64 = 86_400 * SECOND;
/// 2000-01-01, from which cells count, in Unix microseconds.
pub(crate) const EPOCH: i64 = 946_684_800 * SECOND;
const EPOCH_DATE: Date = Date::constant(2000, 1, 1);
const CYCLE_DAYS: i64 = 146_097;

/// Seconds east of UTC at an instant.
pub(crate) fn offset_at(zone: &TimeZone, micros: i64) -> i32 {
    const CYCLE: i64 = CYCLE_DAYS * DAY;
    // Zones have one offset in the far past, and rules that repeat with the calendar in the far future.
    let near = if micros > 2 * CYCLE { CYCLE + micros % CYCLE } else { micros.max(-2 * CYCLE) };
    let instant = Timestamp::from_second((near + EPOCH).div_euclid(SECOND)).expect("within 800 years of 2000");
    zone.to_offset(instant).seconds()
}

/// The date, and the era that ends the whole text.
fn date_and_era(days: i64) -> (String, &'static str) {
    let within_cycle = SignedDuration::from_hours(days.rem_euclid(CYCLE_DAYS) * 24);
    let date = EPOCH_DATE.checked_add(within_cycle).expect("within 400 years of 2000");
    let year = i64::from(date.year()) + 400 * days.div_euclid(CYCLE_DAYS);
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    (format!("{year:04}-{:02}-{:02}", date.month(), date.day()), era)
}

pub(super) fn date_text(days: i32) -> String {
    match days {
        i32::MAX => "infinity".into(),
        i32::MIN => "-infinity".into(),
        _ => {
            let (date, era) = date_and_era(days.into());
            date + era
        }
    }
}

pub(super) fn time_text(micros: i64) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let (seconds, fraction) = ((micros / SECOND).abs(), (micros % SECOND).abs());
    let mut text = format!("{sign}{:02}:{:02}:{:02}.{fraction:06}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
    text
}

pub(crate) fn timestamp_text(micros: i64, separator: char, offset: &str) -> String {
    match micros {
        i64::MAX => "infinity".into(),
        i64::MIN => "-infinity".into(),
        _ => {
            let (date, era) = date_and_era(micros.div_euclid(DAY));
            format!("{date}{separator}{}{offset}{era}", time_text(micros.rem_euclid(DAY)))
        }
    }
}

pub(super) fn interval_text(micros: i64, days: i32, months: i32) -> String {
    match (micros, days, months) {
        (i64::MAX, i32::MAX, i32::MAX) => return "infinity".into(),
        (i64::MIN, i32::MIN, i32::MIN) => return "-infinity".into(),
        _ => {}
    }
    let mut parts = Vec::new();
    let mut after_negative = false;
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            let plus = if after_negative && count > 0 { "+" } else { "" };
            parts.push(format!("{plus}{count} {unit}{}", if count == 1 { "" } else { "s" }));
            after_negative = count < 0;
        }
    }
    if micros != 0 || parts.is_empty() {
        parts.push(format!("{}{}", if after_negative && micros > 0 { "+" } else { "" }, time_text(micros)));
    }
    parts.join(" ")
}

fn digits(text: &str) -> Option<i64> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

fn split_sign(text: &str) -> (i64, &str) {
    text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(text)), |rest| (-1, rest))
}

fn split_era(text: &str) -> (&str, bool) {
    text.strip_suffix(" BC").map_or((text, false), |rest| (rest, true))
}

fn date_fields(text: &str) -> Option<(i64, i8, i8)> {
    let (year, rest) = text.split_once('-').filter(|(year, _)| (4..=7).contains(&year.len()))?;
    let (month, day) = rest.split_once('-')?;
    Some((digits(year)?, digits(month)?.try_into().ok()?, digits(day)?.try_into().ok()?))
}

fn parse_days(text: &str, before_christ: bool) -> Option<i64> {
    let (year, month, day) = date_fields(text).filter(|(year, ..)| *year != 0)?;
    let years = if before_christ { 1 - year } else { year } - 2000;
    let date = Date::new(2000 + years.rem_euclid(400) as i16, month, day).ok()?;
    Some(date.duration_since(EPOCH_DATE).as_hours() / 24 + years.div_euclid(400) * CYCLE_DAYS)
}

/// Whether this is a date that only MySQL stores, such as `0000-00-00` or `2031-02-30 08:00:00`.
pub(super) fn is_impossible_date(text: &str) -> bool {
    let (date, time) = text.split_once(' ').unwrap_or((text, "00:00"));
    date.len() == 10
        && date_fields(date).is_some_and(|(_, month, day)| month <= 12 && day <= 31)
        && parse_days(date, false).is_none()
        && parse_time(time).is_some()
}

pub(super) fn parse_date(text: &str) -> Option<i32> {
    match split_era(text) {
        ("infinity", false) => Some(i32::MAX),
        ("-infinity", false) => Some(i32::MIN),
        (date, before_christ) => parse_days(date, before_christ)?.try_into().ok(),
    }
}

pub(super) fn parse_time(text: &str) -> Option<i64> {
    let (sign, text) = split_sign(text);
    let (hours, rest) = text.split_once(':')?;
    let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "0"));
    let (seconds, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
    let (minutes, seconds) = (digits(minutes).filter(|&n| n < 60)?, digits(seconds).filter(|&n| n < 60)?);
    let fraction = 10i64.pow(6usize.checked_sub(fraction.len())? as u32) * digits(fraction)?;
    let within_hour = (minutes * 60 + seconds) * SECOND + fraction;
    digits(hours)?.checked_mul(sign * 3600 * SECOND)?.checked_add(sign * within_hour)
}

/// Reads `+8`, `-08`, `+0530`, `+05:30` or `+05:30:15` as seconds.
pub(crate) fn parse_offset(text: &str) -> Option<i32> {
    let (sign, text) = split_sign(text);
    let seconds = match (digits(text), text.len()) {
        (Some(hours), 1 | 2) => hours * 3600,
        (Some(packed), 4) if packed % 100 < 60 => packed / 100 * 3600 + packed % 100 * 60,
        _ => parse_time(text).filter(|micros| micros % SECOND == 0)? / SECOND,
    };
    (0..86_400).contains(&seconds).then(|| (sign * seconds) as i32)
}

/// An offset is refused unless `zoned`, where a time without one is in UTC.
pub(super) fn parse_timestamp(text: &str, zoned: bool) -> Option<i64> {
    let (text, before_christ) = match split_era(text) {
        ("infinity", false) => return Some(i64::MAX),
        ("-infinity", false) => return Some(i64::MIN),
        finite => finite,
    };
    let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
    let (time, offset) = match time.split_at(time.find(['+', '-', 'Z']).unwrap_or(time.len())) {
        (time, "") => (time, 0),
        (time, "Z") if zoned => (time, 0),
        (time, offset) if zoned => (time, i64::from(parse_offset(offset)?)),
        _ => return None,
    };
    let time = parse_time(time).filter(|&time| time <= DAY)? - offset * SECOND;
    (i128::from(parse_days(date, before_christ)?) * i128::from(DAY) + i128::from(time)).try_into().ok()
}

pub(super) fn parse_interval(text: &str) -> Option<Value<'static>> {
    match text {
        "" => return None,
        "infinity" => return Some(Value::Interval { micros: i64::MAX, days: i32::MAX, months: i32::MAX }),
        "-infinity" => return Some(Value::Interval { micros: i64::MIN, days: i32::MIN, months: i32::MIN }),
        _ => {}
    }
    let (mut micros, mut days, mut months) = (0i64, 0i32, 0i32);
    let mut words = text.split(' ');
    while let Some(word) = words.next() {
        if word.contains(':') {
            micros = micros.checked_add(parse_time(word)?)?;
            continue;
        }
        let count: i32 = word.parse().ok()?;
        match words.next()? {
            "year" | "years" => months = months.checked_add(count.checked_mul(12)?)?,
            "mon" | "mons" => months = months.checked_add(count)?,
            "day" | "days" => days = days.checked_add(count)?,
            _ => return None,
        }
    }
    Some(Value::Interval { micros, days, months })
}
