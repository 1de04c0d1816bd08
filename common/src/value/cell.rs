//! Values, and their binary form in a cell.

use std::borrow::Cow;

use super::{Decimal, Dimension, Kind, array};
use crate::row::{Cell, push_cell};
use crate::{Code, Result};

/// A decoded cell. [`Kind`] gives the units of the times.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Decimal(Decimal),
    Float(f64),
    Real(f32),
    /// Also a value of no known kind, or an impossible date such as MySQL's `0000-00-00`.
    Text(Cow<'a, [u8]>),
    Bytes(Cow<'a, [u8]>),
    Uuid([u8; 16]),
    Date(i32),
    Time(i64),
    Timestamp(i64),
    TimestampTz(i64),
    Interval {
        micros: i64,
        days: i32,
        months: i32,
    },
    Json(Cow<'a, [u8]>),
    /// The last dimension varies fastest. An empty array has no dimensions.
    Array {
        dimensions: Vec<Dimension>,
        elements: Vec<Value<'a>>,
    },
}

impl<'a> Value<'a> {
    #[inline]
    pub fn decode(kind: &Kind, cell: Cell<'a>) -> Result<Self> {
        let Some(bytes) = cell else { return Ok(Self::Null) };
        Self::from_bytes(kind, bytes).ok_or_else(|| {
            Code::Unsupported.error(format!("the server sent {} bytes that are not a valid {kind:?}", bytes.len()))
        })
    }

    #[inline]
    fn from_bytes(kind: &Kind, bytes: &'a [u8]) -> Option<Self> {
        Some(match (kind, bytes.len()) {
            (Kind::Bool, 1) => Self::Bool(bytes[0] != 0),
            (Kind::Int, 2) => Self::Int(i16::from_be_bytes(*bytes.first_chunk()?).into()),
            (Kind::Int, 4) => Self::Int(i32::from_be_bytes(*bytes.first_chunk()?).into()),
            (Kind::Int, 8) => Self::Int(i64::from_be_bytes(*bytes.first_chunk()?)),
            (Kind::Decimal, _) => Self::Decimal(Decimal::decode(bytes)?),
            (Kind::Float, 4) => Self::Real(f32::from_be_bytes(*bytes.first_chunk()?)),
            (Kind::Float, 8) => Self::Float(f64::from_be_bytes(*bytes.first_chunk()?)),
            (Kind::PaddedText, _) => Self::Text(without_trailing_blanks(bytes).into()),
            (Kind::Bytes, _) => Self::Bytes(bytes.into()),
            (Kind::Uuid, 16) => Self::Uuid(*bytes.first_chunk()?),
            (Kind::Date, 4) => Self::Date(i32::from_be_bytes(*bytes.first_chunk()?)),
            (Kind::Time, 8) => Self::Time(i64::from_be_bytes(*bytes.first_chunk()?)),
            (Kind::Timestamp, 8) => Self::Timestamp(i64::from_be_bytes(*bytes.first_chunk()?)),
            (Kind::TimestampTz, 8) => Self::TimestampTz(i64::from_be_bytes(*bytes.first_chunk()?)),
            (Kind::Text | Kind::Other | Kind::Date | Kind::Timestamp | Kind::TimestampTz, _) => {
                Self::Text(bytes.into())
            }
            (Kind::Interval, 16) => Self::Interval {
                micros: i64::from_be_bytes(*bytes.first_chunk()?),
                days: i32::from_be_bytes(*bytes[8..].first_chunk()?),
                months: i32::from_be_bytes(*bytes.last_chunk()?),
            },
            (Kind::Json, _) => Self::Json(bytes.into()),
            (Kind::Array(element), _) => array::decode(element, bytes)?,
            (Kind::Bool | Kind::Int | Kind::Float | Kind::Uuid | Kind::Time | Kind::Interval, _) => return None,
        })
    }

    /// Appends one whole cell, its length included.
    pub fn encode(&self, row: &mut Vec<u8>) {
        match self {
            Self::Null => push_cell(row, None),
            Self::Bool(flag) => push_cell(row, Some(&[u8::from(*flag)])),
            Self::Int(number) | Self::Time(number) | Self::Timestamp(number) | Self::TimestampTz(number) => {
                push_cell(row, Some(&number.to_be_bytes()));
            }
            Self::Decimal(decimal) => push_cell_with(row, |out| decimal.encode(out)),
            Self::Float(float) => push_cell(row, Some(&float.to_be_bytes())),
            Self::Real(real) => push_cell(row, Some(&real.to_be_bytes())),
            Self::Text(bytes) | Self::Bytes(bytes) | Self::Json(bytes) => push_cell(row, Some(bytes)),
            Self::Uuid(uuid) => push_cell(row, Some(uuid)),
            Self::Date(days) => push_cell(row, Some(&days.to_be_bytes())),
            Self::Interval { micros, days, months } => push_cell_with(row, |out| {
                out.extend_from_slice(&micros.to_be_bytes());
                out.extend_from_slice(&days.to_be_bytes());
                out.extend_from_slice(&months.to_be_bytes());
            }),
            Self::Array { dimensions, elements } => push_cell_with(row, |out| array::encode(dimensions, elements, out)),
        }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::Bool(flag),
            Self::Int(int) => Value::Int(int),
            Self::Decimal(decimal) => Value::Decimal(decimal),
            Self::Float(float) => Value::Float(float),
            Self::Real(real) => Value::Real(real),
            Self::Text(bytes) => Value::Text(bytes.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
            Self::Uuid(uuid) => Value::Uuid(uuid),
            Self::Date(days) => Value::Date(days),
            Self::Time(micros) => Value::Time(micros),
            Self::Timestamp(micros) => Value::Timestamp(micros),
            Self::TimestampTz(micros) => Value::TimestampTz(micros),
            Self::Interval { micros, days, months } => Value::Interval { micros, days, months },
            Self::Json(bytes) => Value::Json(bytes.into_owned().into()),
            Self::Array { dimensions, elements } => {
                Value::Array { dimensions, elements: elements.into_iter().map(Value::into_owned).collect() }
            }
        }
    }
}

fn push_cell_with(row: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    row.extend_from_slice(&[0; 4]);
    let start = row.len();
    write(row);
    let length = (row.len() - start) as i32;
    row[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

#[inline]
pub(crate) fn without_trailing_blanks(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

/// Keeps the first `length` bytes, without copying them.
pub(super) fn truncate(bytes: Cow<'_, [u8]>, length: usize) -> Cow<'_, [u8]> {
    match bytes {
        Cow::Borrowed(bytes) => Cow::Borrowed(&bytes[..length]),
        Cow::Owned(mut bytes) => {
            bytes.truncate(length);
            Cow::Owned(bytes)
        }
    }
}
