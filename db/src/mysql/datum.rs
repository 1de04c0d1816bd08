//! A value as the server takes it: in a statement's text, or as a parameter.

use std::borrow::Cow;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};
use mysql_common::constants::ColumnType;
use mysql_common::io::BufMutExt;
use rowcall_common::schema::Column;
use rowcall_common::value::Value;

use super::cells::{MICROS, NOT_UNICODE};
use super::dialect::string;
use super::types;

const MOST_DIGITS: usize = 65;
const MOST_DECIMALS: usize = 38;
/// 838:59:59.999999
const LONGEST_TIME: u64 = 839 * 3600 * MICROS as u64 - 1;
/// What a [`Value::moment`] counts from.
const EPOCH: DateTime = DateTime::constant(2000, 1, 1, 0, 0, 0, 0);
const UNSIGNED: u8 = 0x80;

pub(super) enum Datum<'a> {
    Null,
    Int(i64),
    Bits(u64),
    Decimal(String),
    Float(f64),
    Bytes(&'a [u8]),
    Time(Cow<'a, str>),
    Date(Date),
    Moment(DateTime),
    Uuid(Cow<'a, str>),
    Text(&'a str),
    /// Text that Unicode cannot hold, in this character set.
    Coded(&'a str, Vec<u8>),
}

impl<'a> Datum<'a> {
    /// To compare a column with, in a session at this offset from UTC. `None` if the server has no such value.
    pub(super) fn of(value: &'a Value, column: &'a Column, offset_seconds: i32) -> Option<Self> {
        let moment = |offset_seconds: i32| {
            let micros = value.moment()?.checked_add(i64::from(offset_seconds) * MICROS)?;
            EPOCH.checked_add(SignedDuration::from_micros(micros)).ok().filter(|moment| moment.year() > 0)
        };
        match value {
            Value::Int(number) => Some(Self::Int(*number)),
            Value::Decimal(decimal) if decimal.is_finite() => {
                let mut text = decimal.to_string();
                if text.contains('.') {
                    text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
                }
                let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
                let digits = whole.trim_start_matches(['-', '0']).len() + fraction.len();
                (digits <= MOST_DIGITS && fraction.len() <= MOST_DECIMALS).then_some(Self::Decimal(text))
            }
            Value::Real(real) => real.is_finite().then_some(Self::Float((*real).into())),
            Value::Float(float) => float.is_finite().then_some(Self::Float(*float)),
            Value::Bytes(bytes) => Some(Self::Bytes(bytes)),
            Value::Uuid(_) => value.text().map(Self::Uuid),
            Value::Time(micros) if micros.unsigned_abs() <= LONGEST_TIME => value.text().map(Self::Time),
            Value::TimestampTz(_) => moment(offset_seconds).map(Self::Moment),
            Value::Timestamp(_) => moment(0).map(Self::Moment),
            Value::Date(_) => moment(0).map(|moment| Self::Date(moment.date())),
            Value::Text(bytes) => match &bytes[..] {
                [NOT_UNICODE, rest @ ..] => {
                    let charset = types::lossy_charset(column)?;
                    let codes = rest.strip_prefix(charset.as_bytes())?.strip_prefix(b":")?;
                    Some(Self::Coded(charset, hex::decode(codes).ok()?))
                }
                _ => str::from_utf8(bytes).ok().map(Self::Text),
            },
            _ => None,
        }
    }

    /// To store in a column, in a session in UTC.
    pub(super) fn to_store(value: &'a Value, column: &'a Column) -> Option<Self> {
        match value {
            Value::Null => Some(Self::Null),
            Value::Text(bits) if types::is_bits(column) => {
                let bits = str::from_utf8(bits).ok().filter(|bits| !bits.starts_with('+'))?;
                u64::from_str_radix(bits, 2).ok().map(Self::Bits)
            }
            Value::Json(bytes) => str::from_utf8(bytes).ok().map(Self::Text),
            _ => Self::of(value, column, 0),
        }
    }

    pub(super) fn literal(self) -> String {
        match self {
            Self::Null => "NULL".to_owned(),
            Self::Int(number) => number.to_string(),
            Self::Bits(bits) => format!("b'{bits:b}'"),
            Self::Decimal(text) => text,
            Self::Float(float) => format!("{float:e}"),
            Self::Bytes(bytes) => format!("x'{}'", hex::encode(bytes)),
            Self::Time(text) => format!("TIME'{text}'"),
            Self::Date(date) => format!("'{date}'"),
            Self::Moment(moment) => format!("'{} {}'", moment.date(), moment.time()),
            Self::Uuid(text) => format!("'{text}'"),
            Self::Text(text) => string(text.as_bytes()),
            Self::Coded(charset, codes) => format!("_{charset} x'{}'", hex::encode(codes)),
        }
    }

    /// Appends it in the binary protocol, and returns its type there.
    pub(super) fn bind(&self, values: &mut Vec<u8>) -> [u8; 2] {
        use ColumnType::*;
        let (kind, bytes): (_, &[u8]) = match self {
            Self::Null => return [MYSQL_TYPE_NULL as u8, 0],
            Self::Int(number) => (MYSQL_TYPE_LONGLONG, &number.to_le_bytes()),
            Self::Bits(bits) => (MYSQL_TYPE_LONGLONG, &bits.to_le_bytes()),
            Self::Float(float) => (MYSQL_TYPE_DOUBLE, &float.to_le_bytes()),
            Self::Decimal(text) => (MYSQL_TYPE_NEWDECIMAL, text.as_bytes()),
            Self::Bytes(bytes) => (MYSQL_TYPE_LONG_BLOB, bytes),
            Self::Coded(_, codes) => (MYSQL_TYPE_LONG_BLOB, codes),
            Self::Date(date) => (MYSQL_TYPE_DATE, &moment_bytes(date.at(0, 0, 0, 0))[..4]),
            Self::Moment(moment) => (MYSQL_TYPE_DATETIME, &moment_bytes(*moment)),
            Self::Time(text) | Self::Uuid(text) => (MYSQL_TYPE_VAR_STRING, text.as_bytes()),
            Self::Text(text) => (MYSQL_TYPE_VAR_STRING, text.as_bytes()),
        };
        match kind {
            MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DOUBLE => values.extend_from_slice(bytes),
            _ => values.put_lenenc_str(bytes),
        }
        [kind as u8, if matches!(self, Self::Bits(_)) { UNSIGNED } else { 0 }]
    }
}

fn moment_bytes(moment: DateTime) -> [u8; 11] {
    let mut bytes = [0; 11];
    bytes[..2].copy_from_slice(&moment.year().to_le_bytes());
    let fields = [moment.month(), moment.day(), moment.hour(), moment.minute(), moment.second()];
    bytes[2..7].copy_from_slice(&fields.map(i8::unsigned_abs));
    bytes[7..].copy_from_slice(&(moment.subsec_nanosecond() / 1_000).to_le_bytes());
    bytes
}
