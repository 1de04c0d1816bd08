//! One rule, made ready for the cells of one column.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use regex::bytes::Regex;

use super::date_format::DateFormat;
use super::{Rule, Test, Unit, pattern};
use crate::row::Cell;
use crate::schema::Column;
use crate::value::{Decimal, Kind, Value};
use crate::window::WindowEnd;
use crate::{Code, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sentence {
    Pass,
    /// Skipped for being NULL.
    Null,
    Violation,
}

pub struct Tester {
    kind: Kind,
    /// In which values are compared with the rule's.
    common: Kind,
    zone: TimeZone,
    empty_is_null: bool,
    if_null: Sentence,
    demand: Demand,
    key: Vec<u8>,
}

/// Values are held as their keys, which sort as the values do.
enum Demand {
    Nothing,
    Pattern(Regex),
    Length {
        min: u64,
        max: u64,
        unit: Unit,
    },
    /// Sorted.
    AmongTexts(Vec<Vec<u8>>),
    Among(Vec<Vec<u8>>),
    Between([Option<Vec<u8>>; 2]),
    /// A 4-byte float is held against bounds of its own precision, so that 0.1 is not above 0.1.
    BetweenFloats([f64; 2], [f32; 2]),
    Date(Vec<DateFormat>),
    Scale(u32),
    Converts(Kind),
}

impl Rule {
    pub fn on_null(&self) -> Sentence {
        if self.nulls_fail { Sentence::Violation } else { Sentence::Null }
    }

    pub fn takes_for_null(&self, kind: &Kind, cell: Cell) -> bool {
        cell.is_none() || (self.empty_is_null && Value::decode(kind, cell).is_ok_and(|value| is_empty(&value)))
    }
}

fn is_empty(value: &Value) -> bool {
    matches!(value, Value::Text(bytes) | Value::Bytes(bytes) if bytes.is_empty())
}

impl Tester {
    /// Fails if the rule makes no sense for the column's type.
    pub fn new(rule: &Rule, column: &Column, zone: &TimeZone, now: Timestamp) -> Result<Self> {
        let kind = &column.kind;
        let is_text = matches!(kind, Kind::Text | Kind::PaddedText);
        let counts_in_text = is_text && matches!(rule.test, Test::Range { .. } | Test::Scale { .. });
        let common = match kind {
            _ if kind.is_number() || counts_in_text => Kind::Decimal,
            Kind::Date => Kind::Timestamp,
            kind => kind.clone(),
        };
        let unfit = |needs: &str| {
            let Column { name, declared_type, .. } = column;
            Err(Code::Invalid.error(format!("{} needs {needs}, and {name} is {declared_type}", rule.test.name())))
        };
        let key = |text: &String| {
            let mut key = Vec::new();
            literal(text, &common, zone, now)
                .map_err(|error| error.within(&column.name))?
                .write_key(&common, zone, &mut key);
            Ok(key)
        };
        let sorted = |values: Result<Vec<Vec<u8>>>| {
            values.map(|mut values| {
                values.sort();
                values
            })
        };
        let is_ordered = common == Kind::Decimal || kind.is_time() || *kind == Kind::Time;
        let demand = match &rule.test {
            Test::RegexMatch { pattern } => Demand::Pattern(pattern::compile(pattern)?),
            &Test::LengthRange { min, max, unit } => {
                Demand::Length { min: min.unwrap_or(0), max: max.unwrap_or(u64::MAX), unit }
            }
            Test::EnumIn { values } if is_text => {
                let bytes = |text: &String| Ok(Value::parse(kind, text)?.raw_text().unwrap_or_default().into_owned());
                Demand::AmongTexts(sorted(values.iter().map(bytes).collect())?)
            }
            Test::EnumIn { values } => Demand::Among(sorted(values.iter().map(key).collect())?),
            Test::Range { .. } | Test::Scale { .. } if !is_ordered => return unfit("numbers, dates or times"),
            Test::Range { min, max } => {
                match [min.as_ref().map(key).transpose()?, max.as_ref().map(key).transpose()?] {
                    [Some(min), Some(max)] if min > max => return Err(Code::Invalid.error("min is above max")),
                    _ if *kind == Kind::Float => {
                        let [min, max] = [min.as_deref().unwrap_or("-inf"), max.as_deref().unwrap_or("inf")];
                        Demand::BetweenFloats([float(min)?, float(max)?], [float(min)?, float(max)?])
                    }
                    bounds => Demand::Between(bounds),
                }
            }
            Test::ValidDate { formats } if formats.is_empty() => Demand::Date(vec![DateFormat::parse("YYYY-MM-DD")?]),
            Test::ValidDate { formats } => {
                Demand::Date(formats.iter().map(|it| DateFormat::parse(it)).collect::<Result<_>>()?)
            }
            Test::Scale { max } => Demand::Scale(*max),
            Test::Converts { to } => Demand::Converts(to.clone()),
            Test::Freshness { .. } if !kind.is_time() => return unfit("a date or a timestamp"),
            _ => Demand::Nothing,
        };
        let (empty_is_null, if_null) = (rule.empty_is_null, rule.on_null());
        Ok(Self { kind: kind.clone(), common, zone: zone.clone(), empty_is_null, if_null, demand, key: Vec::new() })
    }

    #[inline]
    pub fn test(&mut self, cell: Cell) -> Result<Sentence> {
        let value = Value::decode(&self.kind, cell)?;
        if value.is_null() || (self.empty_is_null && is_empty(&value)) {
            return Ok(self.if_null);
        }
        let passes = match (&self.demand, value) {
            (Demand::Nothing, _) => true,
            (Demand::Pattern(pattern), value) => pattern.is_match(&value.raw_text().unwrap_or_default()),
            (Demand::Length { min, max, .. }, Value::Bytes(bytes)) => (*min..=*max).contains(&(bytes.len() as u64)),
            (Demand::Length { min, max, unit }, value) => {
                (*min..=*max).contains(&length(&value.raw_text().unwrap_or_default(), *unit))
            }
            (Demand::AmongTexts(texts), Value::Text(text)) => texts.binary_search_by(|it| it[..].cmp(&text)).is_ok(),
            (Demand::AmongTexts(keys) | Demand::Among(keys), value) => {
                self.key.clear();
                value.write_key(&self.common, &self.zone, &mut self.key);
                keys.binary_search(&self.key).is_ok()
            }
            (Demand::BetweenFloats([min, max], _), Value::Float(float)) => (*min..=*max).contains(&float),
            (Demand::BetweenFloats(_, [min, max]), value) => {
                matches!(value, Value::Real(real) if (*min..=*max).contains(&real))
            }
            (Demand::Between([min, max]), value) => measurable(value, &self.common).is_some_and(|value| {
                self.key.clear();
                value.write_key(&self.common, &self.zone, &mut self.key);
                min.as_ref().is_none_or(|min| self.key >= *min) && max.as_ref().is_none_or(|max| self.key <= *max)
            }),
            // In a column of dates, only MySQL's impossible ones are text.
            (Demand::Date(_), value) if self.kind.is_time() => !matches!(value, Value::Text(_)),
            (Demand::Date(formats), value) => {
                let text = value.raw_text().unwrap_or_default();
                formats.iter().any(|format| format.is_real(&text))
            }
            (Demand::Scale(most), value) => measurable(value, &self.common).is_none_or(|value| scale(&value) <= *most),
            (Demand::Converts(to), _) => Value::convert(cell, &self.kind, to, &self.zone)?.is_some(),
        };
        Ok(if passes { Sentence::Pass } else { Sentence::Violation })
    }
}

fn literal(text: &str, common: &Kind, zone: &TimeZone, now: Timestamp) -> Result<Value<'static>> {
    match common {
        Kind::Decimal if ["true", "false"].contains(&&*text.to_ascii_lowercase()) => Value::parse(&Kind::Bool, text),
        Kind::Decimal => Decimal::parse(text).map(Value::Decimal),
        Kind::Timestamp | Kind::TimestampTz => {
            Ok(WindowEnd::parse(text.trim(), zone, now).map_err(|error| error.within(text))?.value(common))
        }
        kind => Value::parse(kind, text),
    }
}

fn float<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|_| Code::Invalid.error(format!("{text:?} is not a number")))
}

/// `None` for what lies in no range: NaN, an impossible date, or text that is no number.
fn measurable<'a>(value: Value<'a>, common: &Kind) -> Option<Value<'a>> {
    match value {
        Value::Text(text) if *common == Kind::Decimal => {
            Decimal::parse(str::from_utf8(&text).ok()?).ok().filter(Decimal::is_finite).map(Value::Decimal)
        }
        Value::Text(_) => None,
        Value::Decimal(ref decimal) if decimal.is_nan() => None,
        value => Some(value),
    }
}

fn scale(value: &Value) -> u32 {
    match *value {
        Value::Decimal(ref decimal) => decimal.fraction_digits(),
        Value::Float(float) => Decimal::from_float(float).fraction_digits(),
        Value::Real(real) => Decimal::from_float(real).fraction_digits(),
        Value::Timestamp(i64::MIN | i64::MAX) | Value::TimestampTz(i64::MIN | i64::MAX) => 0,
        Value::Time(micros) | Value::Timestamp(micros) | Value::TimestampTz(micros) => {
            (0..6).find(|digits| micros % 10_i64.pow(6 - digits) == 0).unwrap_or(6)
        }
        _ => 0,
    }
}

fn length(text: &[u8], unit: Unit) -> u64 {
    let characters = || text.iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
    (match unit {
        Unit::Bytes => text.len(),
        Unit::Characters => characters(),
        Unit::DoubleBytes => characters() + text.iter().filter(|&&byte| byte >= 0xC0).count(),
    }) as u64
}
