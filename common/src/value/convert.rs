//! The value of another kind that a cell equals. Candidates are guessed here, and [`ColumnRule`] has the last word.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::calendar::{self, DAY, SECOND};
use super::{ColumnRule, ColumnTolerances, Decimal, Kind, Likeness, Value};
use crate::Result;
use crate::row::{Cell, take_cell};

impl<'a> Value<'a> {
    /// `None` if no value of the kind `to` is equal to the cell.
    pub fn convert(cell: Cell<'a>, from: &Kind, to: &Kind, zone: &TimeZone) -> Result<Option<Self>> {
        let value = Self::decode(from, cell)?;
        if value.is_null() || from == to {
            return Ok(Some(value.widened()));
        }
        let rule = ColumnRule::new(from.clone(), to.clone(), ColumnTolerances::default(), zone.clone());
        Ok(value.candidate(to, zone).filter(|candidate| {
            let mut row = Vec::new();
            candidate.encode(&mut row);
            take_cell(&mut &row[..]).and_then(|theirs| rule.compare(cell, theirs)) == Ok(Likeness::Equal)
        }))
    }

    /// Of a date or a timestamp that is neither infinite nor impossible: a number that sorts as it does among its kind.
    #[inline]
    pub fn moment(&self) -> Option<i64> {
        match *self {
            Self::Date(i32::MIN | i32::MAX) => None,
            Self::Date(days) => Some(i64::from(days).saturating_mul(DAY)),
            Self::Timestamp(micros) | Self::TimestampTz(micros) => {
                Some(micros).filter(|it| ![i64::MIN, i64::MAX].contains(it))
            }
            _ => None,
        }
    }

    /// When such a value is, if its clock is that of `zone`.
    pub fn instant(&self, zone: &TimeZone) -> Option<Timestamp> {
        let micros = self.moment()?;
        let offset = if matches!(self, Self::TimestampTz(_)) { 0 } else { calendar::offset_at(zone, micros) };
        let since_1970 = micros.saturating_sub(i64::from(offset) * SECOND).saturating_add(calendar::EPOCH);
        Some(Timestamp::from_microsecond(since_1970).unwrap_or(if micros < 0 {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        }))
    }

    /// The shortest digits of a 4-byte float are another number to an 8-byte column.
    fn widened(self) -> Self {
        match self {
            Self::Real(real) => Self::Float(real.into()),
            Self::Array { dimensions, elements } => {
                Self::Array { dimensions, elements: elements.into_iter().map(Self::widened).collect() }
            }
            value => value,
        }
    }

    fn candidate(self, to: &Kind, zone: &TimeZone) -> Option<Self> {
        let offset = |micros: i64| i64::from(calendar::offset_at(zone, micros)) * SECOND;
        let is_finite = |micros: i64| micros != i64::MIN && micros != i64::MAX;
        Some(match (self, to) {
            (Self::Null, _) => Self::Null,
            (Self::Array { dimensions, elements }, Kind::Array(to)) => {
                let elements = elements.into_iter().map(|element| element.candidate(to, zone));
                Self::Array { dimensions, elements: elements.collect::<Option<_>>()? }
            }
            (Self::Bool(flag), Kind::Int | Kind::Decimal | Kind::Float) => {
                Self::Int(flag.into()).candidate(to, zone)?
            }
            (Self::Decimal(decimal), Kind::Int | Kind::Bool) => Self::Int(decimal.to_int()?).candidate(to, zone)?,
            (Self::Float(float), Kind::Int) => Self::Int(Decimal::from_float(float).to_int()?),
            (Self::Real(real), Kind::Int) => Self::Int(Decimal::from_float(real).to_int()?),
            (Self::Float(float), Kind::Decimal) => Self::Decimal(Decimal::from_float(float)),
            (Self::Real(real), Kind::Decimal) => Self::Decimal(Decimal::from_float(real)),
            (Self::Date(days), Kind::TimestampTz) if days != i32::MIN && days != i32::MAX => {
                Self::Timestamp(i64::from(days).checked_mul(DAY)?).candidate(to, zone)?
            }
            (Self::TimestampTz(micros), Kind::Timestamp | Kind::Date) if is_finite(micros) => {
                Self::Timestamp(micros.checked_add(offset(micros))?).candidate(to, zone)?
            }
            (Self::Timestamp(micros), Kind::Date) if is_finite(micros) => Self::Date((micros / DAY).try_into().ok()?),
            // Of a time that the clocks show twice, the earlier.
            (Self::Timestamp(wall), Kind::TimestampTz) if is_finite(wall) => {
                let instants = [-DAY, DAY].map(|shift| wall.saturating_sub(offset(wall.saturating_add(shift))));
                Self::TimestampTz(instants.into_iter().find(|at| at.saturating_add(offset(*at)) == wall)?)
            }
            (Self::Uuid(uuid), Kind::Bytes) => Self::Bytes(uuid.to_vec().into()),
            (Self::Bytes(bytes), Kind::Uuid) => Self::Uuid((*bytes).try_into().ok()?),
            (Self::Text(bytes), Kind::Bytes) => Self::Bytes(bytes),
            (Self::Bytes(bytes) | Self::Text(bytes), Kind::Text | Kind::PaddedText) => Self::Text(bytes),
            (value, _) => Value::parse(to, str::from_utf8(&value.raw_text()?).ok()?).ok()?,
        })
    }
}
