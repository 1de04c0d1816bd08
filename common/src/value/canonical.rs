//! The one definition of equality: values are equal exactly when their canonical forms are.

use std::borrow::Cow;

use jiff::tz::TimeZone;

use super::calendar::{self, DAY, SECOND};
use super::cell::{truncate, without_trailing_blanks};
use super::text::parse_uuid;
use super::{Decimal, Dimension, Kind, Value, json};

/// Later than the latest date.
pub(super) const INFINITE_MOMENT: i128 = 1 << 70;

#[derive(Debug, PartialEq)]
pub(super) enum Canonical<'a> {
    Null,
    Int(i64),
    /// Never a number that `Int` can hold.
    Decimal(Decimal),
    /// The bits of an `f64`, with one zero and one NaN.
    Float(u64),
    Text(Cow<'a, [u8]>),
    /// Also text that did not parse in the common kind. The tolerances for text leave it alone.
    Bytes(Cow<'a, [u8]>),
    Uuid([u8; 16]),
    /// A date or a timestamp in microseconds. Dates reach further than 64 bits of those.
    Moment(i128),
    /// An interval, or a time of day.
    Interval {
        micros: i64,
        days: i32,
        months: i32,
    },
    Json(Vec<u8>),
    Array {
        dimensions: Vec<Dimension>,
        elements: Vec<Canonical<'a>>,
    },
}

impl<'a> Canonical<'a> {
    #[inline]
    pub fn new(value: Value<'a>, common: &Kind, zone: &TimeZone) -> Self {
        match (value, common) {
            (Value::Null, _) => Self::Null,
            (Value::Text(text) | Value::Json(text), Kind::Text | Kind::Other) => Self::Text(text),
            (Value::Text(text), Kind::PaddedText) => {
                let length = without_trailing_blanks(&text).len();
                Self::Text(truncate(text, length))
            }
            (value, Kind::Text) => Self::printed(&value),

            (Value::Bool(flag), _) => Self::Int(flag.into()),
            (Value::Int(int), _) => Self::Int(int),
            (Value::Decimal(decimal), _) => Self::number(decimal),
            (Value::Float(float), Kind::Decimal) => Self::number(Decimal::from_float(float)),
            (Value::Real(real), Kind::Decimal) => Self::number(Decimal::from_float(real)),
            (Value::Float(float), _) => Self::float(float),
            (Value::Real(real), _) => Self::float(real.into()),

            (Value::Date(i32::MAX) | Value::Timestamp(i64::MAX) | Value::TimestampTz(i64::MAX), _) => {
                Self::Moment(INFINITE_MOMENT)
            }
            (Value::Date(i32::MIN) | Value::Timestamp(i64::MIN) | Value::TimestampTz(i64::MIN), _) => {
                Self::Moment(-INFINITE_MOMENT)
            }
            (Value::Date(days), _) => Self::Moment(i128::from(days) * i128::from(DAY)),
            (Value::TimestampTz(micros), Kind::Timestamp) => {
                Self::Moment(i128::from(micros) + i128::from(i64::from(calendar::offset_at(zone, micros)) * SECOND))
            }
            (Value::Timestamp(micros) | Value::TimestampTz(micros), _) => Self::Moment(micros.into()),
            (Value::Text(text), Kind::Date | Kind::Timestamp | Kind::TimestampTz) => Self::impossible_date(text),
            (Value::Time(micros), _) => Self::Interval { micros, days: 0, months: 0 },
            (Value::Interval { micros, days, months }, _) => Self::Interval { micros, days, months },

            (Value::Uuid(uuid), _) => Self::Uuid(uuid),
            (Value::Text(text), Kind::Uuid) => parse_uuid(&text).map_or(Self::Bytes(text), Self::Uuid),
            (Value::Bytes(bytes), Kind::Uuid) => (*bytes).try_into().map_or(Self::Bytes(bytes), Self::Uuid),
            (Value::Json(text), _) | (Value::Text(text), Kind::Json) => {
                json::structure(&text).map_or(Self::Bytes(text), Self::Json)
            }
            (Value::Text(bytes) | Value::Bytes(bytes), _) => Self::Bytes(bytes),
            (Value::Array { dimensions, elements }, _) => Self::array(dimensions, elements, common, zone),
        }
    }

    fn printed(value: &Value<'_>) -> Self {
        value.raw_text().map_or(Self::Null, |text| Self::Text(text.into_owned().into()))
    }

    fn number(decimal: Decimal) -> Self {
        decimal.to_int().map_or(Self::Decimal(decimal), Self::Int)
    }

    fn float(float: f64) -> Self {
        const POSITIVE_NAN: u64 = 0x7FF8 << 48;
        // Adding zero turns -0 into 0.
        Self::Float(if float.is_nan() { POSITIVE_NAN } else { (float + 0.0).to_bits() })
    }

    /// Like any date, it equals its midnight, at any precision.
    fn impossible_date(text: Cow<'a, [u8]>) -> Self {
        let mut kept = &*text;
        if kept.contains(&b'.') {
            while let [rest @ .., b'0'] = kept {
                kept = rest;
            }
            kept = kept.strip_suffix(b".").unwrap_or(kept);
        }
        let length = kept.strip_suffix(b" 00:00:00").unwrap_or(kept).len();
        Self::Bytes(truncate(text, length))
    }

    fn array(dimensions: Vec<Dimension>, elements: Vec<Value<'a>>, common: &Kind, zone: &TimeZone) -> Self {
        if let Kind::Array(common) = common {
            let elements = elements.into_iter().map(|element| Self::new(element, common, zone)).collect();
            return Self::Array { dimensions, elements };
        }
        match json::array_structure(&dimensions, &elements) {
            Some(structure) => Self::Json(structure),
            None => Self::printed(&Value::Array { dimensions, elements }),
        }
    }
}
