//! Keys as bytes that the merge can compare with `memcmp`.

use jiff::tz::TimeZone;

use super::canonical::{Canonical, INFINITE_MOMENT};
use super::{ColumnTolerances, Decimal, Kind, Value};
use crate::Result;
use crate::row::take_cell;

#[derive(Clone, Debug)]
pub struct KeyColumn {
    /// This side's kind.
    pub kind: Kind,
    /// The kind in which the sides are compared.
    pub common: Kind,
    /// Only the columns of a keyless table have any.
    pub tolerances: ColumnTolerances,
}

/// Two rows have equal key bytes exactly when their values are equal in the common kinds.
///
/// The bytes sort as PostgreSQL's `ORDER BY` does under the "C" collation, NULL last, for every kind but intervals,
/// JSON and arrays. A side's own order may be lost where its values are converted: to text, from text, or to a wall
/// clock that is set back.
#[derive(Clone, Debug)]
pub struct KeyCodec {
    columns: Vec<KeyColumn>,
    zone: TimeZone,
}

/// The first byte of each column. Bytes precede moments, because MySQL sorts `0000-00-00` first.
enum Tag {
    Bytes,
    Text,
    Number,
    Float,
    Uuid,
    Moment,
    Interval,
    Json,
    Array,
    Null,
}

impl KeyCodec {
    pub fn new(columns: Vec<KeyColumn>, zone: TimeZone) -> Self {
        Self { columns, zone }
    }

    /// Appends the key that the row's leading cells hold.
    pub fn write_key(&self, mut row: &[u8], key: &mut Vec<u8>) -> Result<()> {
        for column in &self.columns {
            let value = Value::decode(&column.kind, take_cell(&mut row)?)?;
            write(&Canonical::new(value, &column.common, &self.zone), &column.tolerances, key);
        }
        Ok(())
    }
}

impl Value<'_> {
    /// Appends what a [`KeyCodec`] would for this value.
    #[inline]
    pub fn write_key(self, common: &Kind, zone: &TimeZone, key: &mut Vec<u8>) {
        write(&Canonical::new(self, common, zone), &ColumnTolerances::default(), key);
    }
}

fn write(value: &Canonical<'_>, tolerances: &ColumnTolerances, key: &mut Vec<u8>) {
    match tolerances.loosen(value).as_ref().unwrap_or(value) {
        Canonical::Null => key.push(Tag::Null as u8),
        Canonical::Int(int) => {
            key.push(Tag::Number as u8);
            Decimal::write_int_key(*int, key);
        }
        Canonical::Decimal(decimal) => {
            key.push(Tag::Number as u8);
            decimal.write_key(key);
        }
        Canonical::Float(bits) => {
            const SIGN: u64 = 1 << 63;
            write_fixed(Tag::Float, &(if bits & SIGN == 0 { bits | SIGN } else { !bits }).to_be_bytes(), key);
        }
        Canonical::Text(text) => write_terminated(Tag::Text, text, key),
        Canonical::Bytes(bytes) => write_terminated(Tag::Bytes, bytes, key),
        Canonical::Uuid(uuid) => write_fixed(Tag::Uuid, uuid, key),
        // From 0 to 2^71, which is nine bytes.
        Canonical::Moment(micros) => write_fixed(Tag::Moment, &(micros + INFINITE_MOMENT).to_be_bytes()[7..], key),
        Canonical::Interval { micros, days, months } => {
            write_fixed(Tag::Interval, &(months ^ i32::MIN).to_be_bytes(), key);
            key.extend_from_slice(&(days ^ i32::MIN).to_be_bytes());
            key.extend_from_slice(&(micros ^ i64::MIN).to_be_bytes());
        }
        // A structure marks its own end.
        Canonical::Json(structure) => write_fixed(Tag::Json, structure, key),
        Canonical::Array { dimensions, elements } => {
            write_fixed(Tag::Array, &[dimensions.len() as u8], key);
            for dimension in dimensions {
                key.extend_from_slice(&dimension.length.to_be_bytes());
                key.extend_from_slice(&dimension.lower_bound.to_be_bytes());
            }
            for element in elements {
                write(element, tolerances, key);
            }
        }
    }
}

#[inline]
fn write_fixed(tag: Tag, bytes: &[u8], key: &mut Vec<u8>) {
    key.push(tag as u8);
    key.extend_from_slice(bytes);
}

/// A zero byte becomes 0 1 and the end is 0 0, so a prefix sorts first whatever column follows.
fn write_terminated(tag: Tag, bytes: &[u8], key: &mut Vec<u8>) {
    key.push(tag as u8);
    if bytes.contains(&0) {
        for piece in bytes.split_inclusive(|&byte| byte == 0) {
            key.extend_from_slice(piece);
            if piece.ends_with(&[0]) {
                key.push(1);
            }
        }
    } else {
        key.extend_from_slice(bytes);
    }
    key.extend_from_slice(&[0, 0]);
}
