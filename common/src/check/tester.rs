//! One rule, made ready for the cells of one column.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use regex::bytes::Regex;

use super::date_format::DateFormat;
use super::{Rule, Test, Unit, pattern};
use crate::row::Cell;
use crate::schema::Column;
use crate::value::{Decimal, Kind, Value, without_trailing_blanks};
use crate::window::WindowEnd;
use crate::{Code, Result};

/// Up to this many are quicker to try in turn than to search.
const FEW_TEXTS: usize = 12;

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
    Between {
        keys: [Option<Vec<u8>>; 2],
        /// A value whose [`rough_size`] is strictly between these is within the bounds.
        surely: [i64; 2],
    },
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
                    keys => {
                        let size = |bound: &Option<String>, if_open: i64| {
                            let (Some(text), mut row) = (bound, Vec::new()) else { return if_open };
                            literal(text, &common, zone, now).iter().for_each(|value| value.encode(&mut row));
                            row.get(4..).and_then(|cell| rough_size(&common, cell)).unwrap_or(!if_open)
                        };
                        Demand::Between { keys, surely: [size(min, i64::MIN), size(max, i64::MAX)] }
                    }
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

    /// Most cells are judged as they lie, which is several times quicker than decoding them.
    #[inline]
    pub fn test(&mut self, cell: Cell) -> Result<Sentence> {
        let Some(bytes) = cell else { return Ok(self.if_null) };
        let passes = match (&self.kind, &self.demand) {
            (Kind::Text | Kind::PaddedText, _) => {
                let text = if self.kind == Kind::Text { bytes } else { without_trailing_blanks(bytes) };
                if text.is_empty() && self.empty_is_null {
                    return Ok(self.if_null);
                }
                self.demand.accepts_text(text)
            }
            (Kind::Bytes, _) if bytes.is_empty() && self.empty_is_null => return Ok(self.if_null),
            (_, Demand::Nothing) => Some(true),
            (kind, Demand::Between { surely: [low, high], .. }) => {
                rough_size(kind, bytes).filter(|size| low < size && size < high).map(|_| true)
            }
            _ => None,
        };
        let passes = passes.map_or_else(|| self.accepts_decoded(cell), Ok)?;
        Ok(if passes { Sentence::Pass } else { Sentence::Violation })
    }

    fn accepts_decoded(&mut self, cell: Cell) -> Result<bool> {
        Ok(match (&self.demand, Value::decode(&self.kind, cell)?) {
            (Demand::Length { min, max, .. }, Value::Bytes(bytes)) => (*min..=*max).contains(&(bytes.len() as u64)),
            (Demand::Among(keys), value) => {
                self.key.clear();
                value.write_key(&self.common, &self.zone, &mut self.key);
                keys.binary_search(&self.key).is_ok()
            }
            (Demand::BetweenFloats([min, max], _), Value::Float(float)) => (*min..=*max).contains(&float),
            (Demand::BetweenFloats(_, [min, max]), value) => {
                matches!(value, Value::Real(real) if (*min..=*max).contains(&real))
            }
            (Demand::Between { keys: [min, max], .. }, value) => measurable(value, &self.common).is_some_and(|value| {
                self.key.clear();
                value.write_key(&self.common, &self.zone, &mut self.key);
                min.as_ref().is_none_or(|min| self.key >= *min) && max.as_ref().is_none_or(|max| self.key <= *max)
            }),
            // In a column of dates, only MySQL's impossible ones are text.
            (Demand::Date(_), value) if self.kind.is_time() => !matches!(value, Value::Text(_)),
            (Demand::Scale(most), value) => measurable(value, &self.common).is_none_or(|value| scale(&value) <= *most),
            (Demand::Converts(to), _) => Value::convert(cell, &self.kind, to, &self.zone)?.is_some(),
            (demand, value) => demand.accepts_text(&value.raw_text().unwrap_or_default()) == Some(true),
        })
    }
}

impl Demand {
    /// `None` if it is not about text.
    #[inline]
    fn accepts_text(&self, text: &[u8]) -> Option<bool> {
        Some(match self {
            Self::Nothing => true,
            Self::Pattern(pattern) => pattern.is_match(text),
            &Self::Length { min, max, unit } => {
                // In any unit, a length is from a quarter of the bytes to all of them.
                let bytes = text.len() as u64;
                (bytes <= max && bytes / 4 >= min) || (min..=max).contains(&length(text, unit))
            }
            Self::AmongTexts(texts) if texts.len() <= FEW_TEXTS => texts.iter().any(|it| it == text),
            Self::AmongTexts(texts) => texts.binary_search_by(|it| it[..].cmp(text)).is_ok(),
            Self::Date(formats) => formats.iter().any(|format| format.is_real(text)),
            _ => return None,
        })
    }
}

/// A whole number that never falls as the value rises: its whole part, or its microseconds.
#[inline]
fn rough_size(kind: &Kind, cell: &[u8]) -> Option<i64> {
    match (kind, cell.len()) {
        (Kind::Decimal, _) => Decimal::whole_part_of_cell(cell),
        (Kind::Int, 2) => Some(i16::from_be_bytes(*cell.first_chunk()?).into()),
        (Kind::Int, 4) => Some(i32::from_be_bytes(*cell.first_chunk()?).into()),
        (Kind::Date, 4) => Value::Date(i32::from_be_bytes(*cell.first_chunk()?)).moment(),
        (Kind::Int | Kind::Timestamp | Kind::TimestampTz, 8) => Some(i64::from_be_bytes(*cell.first_chunk()?)),
        _ => None,
    }
}

fn literal(text: &str, common: &Kind, zone: &TimeZone, now: Timestamp) -> Result<Value<'static>> {
    match common {
        Kind::Decimal if text.eq_ignore_ascii_case("true") => literal("1", common, zone, now),
        Kind::Decimal if text.eq_ignore_ascii_case("false") => literal("0", common, zone, now),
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
