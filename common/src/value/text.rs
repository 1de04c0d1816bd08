//! Values as the text that PostgreSQL prints and accepts under DateStyle ISO and TimeZone UTC.

use std::borrow::Cow;

use super::cell::without_trailing_blanks;
use super::{Decimal, Kind, Value, array, calendar};
use crate::{Code, Result};

impl Value<'_> {
    /// `None` for NULL. Booleans are `true` and `false`, and a byte that is not UTF-8 shows as `\xNN`.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        Some(match self.raw_text()? {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).map_or_else(|_| escape_invalid(bytes).into(), Cow::Borrowed),
            Cow::Owned(bytes) => {
                String::from_utf8(bytes).unwrap_or_else(|error| escape_invalid(error.as_bytes())).into()
            }
        })
    }

    /// The text with nothing escaped, so that different values never share one.
    #[inline]
    pub fn raw_text(&self) -> Option<Cow<'_, [u8]>> {
        let text = match self {
            Self::Null => return None,
            Self::Text(bytes) | Self::Json(bytes) => return Some(Cow::Borrowed(bytes)),
            Self::Array { dimensions, elements } => return Some(array::text(dimensions, elements).into()),
            Self::Bool(flag) => flag.to_string(),
            Self::Int(int) => itoa::Buffer::new().format(*int).to_owned(),
            Self::Decimal(decimal) => decimal.to_string(),
            Self::Float(float) => float_text(*float, f64::DIGITS),
            Self::Real(real) => float_text(*real, f32::DIGITS),
            Self::Bytes(bytes) => format!("\\x{}", hex::encode(bytes)),
            Self::Uuid(uuid) => UUID_GROUPS.map(|(start, end)| hex::encode(&uuid[start..end])).join("-"),
            Self::Date(days) => calendar::date_text(*days),
            Self::Time(micros) => calendar::time_text(*micros),
            Self::Timestamp(micros) => calendar::timestamp_text(*micros, ' ', ""),
            Self::TimestampTz(micros) => calendar::timestamp_text(*micros, ' ', "+00"),
            Self::Interval { micros, days, months } => calendar::interval_text(*micros, *days, *months),
        };
        Some(text.into_bytes().into())
    }

    /// The inverse of [`Self::text`], except that a float is always read as 8 bytes and `\xNN` in text stays as it is.
    pub fn parse(kind: &Kind, text: &str) -> Result<Value<'static>> {
        parse(kind, text).ok_or_else(|| Code::Invalid.error(format!("{text:?} is not a valid {kind:?}")))
    }
}

fn parse(kind: &Kind, text: &str) -> Option<Value<'static>> {
    let owned = |bytes: &[u8]| Cow::Owned(bytes.to_vec());
    Some(match kind {
        _ if kind.is_time() && calendar::is_impossible_date(text) => Value::Text(owned(text.as_bytes())),
        Kind::Bool => match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => Value::Bool(true),
            "false" | "f" | "0" => Value::Bool(false),
            _ => return None,
        },
        Kind::Int => Value::Int(text.parse().ok()?),
        Kind::Decimal => Value::Decimal(Decimal::from_ascii(text.as_bytes())?),
        Kind::Float => Value::Float(text.parse().ok()?),
        Kind::Text | Kind::Other => Value::Text(owned(text.as_bytes())),
        Kind::PaddedText => Value::Text(owned(without_trailing_blanks(text.as_bytes()))),
        Kind::Bytes => Value::Bytes(hex::decode(text.strip_prefix("\\x")?).ok()?.into()),
        Kind::Uuid => Value::Uuid(parse_uuid(text.as_bytes())?),
        Kind::Date => Value::Date(calendar::parse_date(text)?),
        Kind::Time => Value::Time(calendar::parse_time(text)?),
        Kind::Timestamp => Value::Timestamp(calendar::parse_timestamp(text, false)?),
        Kind::TimestampTz => Value::TimestampTz(calendar::parse_timestamp(text, true)?),
        Kind::Interval => calendar::parse_interval(text)?,
        Kind::Json => Value::Json(owned(text.as_bytes())),
        Kind::Array(element) => array::parse(element, text)?,
    })
}

/// The bytes between a uuid's dashes.
const UUID_GROUPS: [(usize, usize); 5] = [(0, 4), (4, 6), (6, 8), (8, 10), (10, 16)];

/// In any letter case, with all four dashes or none.
pub(super) fn parse_uuid(text: &[u8]) -> Option<[u8; 16]> {
    let mut uuid = [0; 16];
    if text.len() != 36 {
        return hex::decode_to_slice(text, &mut uuid).ok().map(|()| uuid);
    }
    let mut groups = text.split(|&byte| byte == b'-');
    for (start, end) in UUID_GROUPS {
        hex::decode_to_slice(groups.next()?, &mut uuid[start..end]).ok()?;
    }
    Some(uuid)
}

/// The shortest digits that read back as the float, with an exponent where `%g` of that precision has one.
fn float_text(float: impl zmij::Float + Into<f64>, precision: u32) -> String {
    let wide: f64 = float.into();
    if wide == 0.0 {
        return wide.to_string();
    }
    let plain = Decimal::from_float(float).to_string();
    let Some(first_digit) = plain.find(|c| matches!(c, '1'..='9')) else { return plain };
    let point = plain.find('.').unwrap_or(plain.len());
    let exponent = point as i64 - first_digit as i64 - i64::from(first_digit < point);
    if (-4..precision.into()).contains(&exponent) {
        return plain;
    }
    let digits = plain[first_digit..].replace('.', "");
    let (first, rest) = digits.trim_end_matches('0').split_at(1);
    let (sign, point) = (if wide < 0.0 { "-" } else { "" }, if rest.is_empty() { "" } else { "." });
    format!("{sign}{first}{point}{rest}e{exponent:+03}")
}

fn escape_invalid(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}
