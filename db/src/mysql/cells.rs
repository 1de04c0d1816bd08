//! Turns rows of the binary protocol into the cells that PostgreSQL would send for the like types.

use jiff::civil::Date;
use mysql_common::constants::{ColumnFlags, ColumnType};
use mysql_common::io::ParseBuf;
use mysql_common::packets;
use rowcall_common::row::push_cell;
use rowcall_common::schema::Column;
use rowcall_common::value::{Decimal, Kind, Value};
use rowcall_common::{Code, Result};

use super::types;

pub(super) const MICROS: i64 = 1_000_000;
/// Starts text that Unicode cannot spell, before its character set and its codes. UTF-8 never holds this byte.
pub(super) const NOT_UNICODE: u8 = 0xFF;
/// Stands for text that the server would not convert.
pub(super) const TOO_LARGE: u8 = 0xFE;
/// The server's own limit on `char(n)`. The blanks mean nothing, so a catalog that claims more is not believed.
const LONGEST_CHAR: usize = 255;
const DAY_SECONDS: i64 = 86_400;
const EPOCH: Date = Date::constant(2000, 1, 1);
/// A row's map of NULLs starts with two unused bits.
const FIRST_NULL_BIT: usize = 2;

pub(super) struct Converter(Vec<Conversion>);

enum Conversion {
    Integer { bytes: usize, is_signed: bool, width: usize },
    IntegerAsDecimal,
    Decimal,
    Float { bytes: usize },
    Date,
    Time,
    Timestamp { offset_seconds: i64 },
    Uuid,
    String { pad_to: usize, is_recoded: bool },
    Null,
}

impl Converter {
    /// `columns` is empty where the query selects none of a table's.
    pub(super) fn new(sent: &[packets::Column], columns: &[Column], offset_seconds: i32) -> Result<Self> {
        let conversion = |(place, sent): (usize, &packets::Column)| {
            Conversion::choose(sent, columns.get(place), offset_seconds).ok_or_else(|| {
                let (name, sent_as) = (sent.name_str(), sent.column_type());
                Code::Unsupported.error(format!("the server sends {name} as {sent_as:?}; leave it out with --ignore"))
            })
        };
        sent.iter().enumerate().map(conversion).collect::<Result<_>>().map(Self)
    }

    pub(super) fn convert(&self, packet: &[u8], row: &mut Vec<u8>) -> Result<()> {
        let unreadable =
            || Code::Unsupported.error("a value is damaged, or larger than the server's max_allowed_packet");
        let (head, values) =
            packet.split_at_checked(1 + (self.0.len() + FIRST_NULL_BIT).div_ceil(8)).ok_or_else(unreadable)?;
        let mut values = ParseBuf(values);
        for (conversion, bit) in self.0.iter().zip(FIRST_NULL_BIT..) {
            if head[1 + bit / 8] & (1 << (bit % 8)) == 0 {
                conversion.convert(&mut values, row).ok_or_else(unreadable)?;
            } else {
                push_cell(row, None);
            }
        }
        if values.is_empty() { Ok(()) } else { Err(unreadable()) }
    }
}

impl Conversion {
    /// `None` unless what is sent is what the catalog promised.
    fn choose(sent: &packets::Column, column: Option<&Column>, offset_seconds: i32) -> Option<Self> {
        use ColumnType::*;
        let is_signed = !sent.flags().contains(ColumnFlags::UNSIGNED_FLAG);
        let integer = |bytes, width| Self::Integer { bytes, is_signed, width };
        Some(match (sent.column_type(), column.map(|column| &column.kind)) {
            (MYSQL_TYPE_NULL, _) => Self::Null,
            (MYSQL_TYPE_TINY, Some(Kind::Int) | None) => integer(1, 2),
            (MYSQL_TYPE_YEAR, Some(Kind::Int)) => integer(2, 2),
            (MYSQL_TYPE_SHORT, Some(Kind::Int) | None) => integer(2, if is_signed { 2 } else { 4 }),
            (MYSQL_TYPE_INT24, Some(Kind::Int)) => integer(4, 4),
            (MYSQL_TYPE_LONG, Some(Kind::Int) | None) => integer(4, if is_signed { 4 } else { 8 }),
            (MYSQL_TYPE_LONGLONG, Some(Kind::Decimal)) if !is_signed => Self::IntegerAsDecimal,
            (MYSQL_TYPE_LONGLONG, Some(Kind::Int) | None) => integer(8, 8),
            (MYSQL_TYPE_NEWDECIMAL | MYSQL_TYPE_DECIMAL, Some(Kind::Decimal) | None) => Self::Decimal,
            (MYSQL_TYPE_FLOAT, Some(Kind::Float)) => Self::Float { bytes: 4 },
            (MYSQL_TYPE_DOUBLE, Some(Kind::Float)) => Self::Float { bytes: 8 },
            (MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE, Some(Kind::Date)) => Self::Date,
            (MYSQL_TYPE_TIME, Some(Kind::Time)) => Self::Time,
            (MYSQL_TYPE_DATETIME, Some(Kind::Timestamp)) => Self::Timestamp { offset_seconds: 0 },
            (MYSQL_TYPE_TIMESTAMP, Some(Kind::TimestampTz)) => {
                Self::Timestamp { offset_seconds: offset_seconds.into() }
            }
            (
                MYSQL_TYPE_STRING
                | MYSQL_TYPE_VAR_STRING
                | MYSQL_TYPE_VARCHAR
                | MYSQL_TYPE_ENUM
                | MYSQL_TYPE_SET
                | MYSQL_TYPE_TINY_BLOB
                | MYSQL_TYPE_BLOB
                | MYSQL_TYPE_MEDIUM_BLOB
                | MYSQL_TYPE_LONG_BLOB
                | MYSQL_TYPE_JSON
                | MYSQL_TYPE_GEOMETRY
                | MYSQL_TYPE_VECTOR,
                Some(kind),
            ) => match kind {
                Kind::Uuid => Self::Uuid,
                Kind::Text | Kind::PaddedText | Kind::Bytes | Kind::Json | Kind::Other => Self::String {
                    pad_to: if *kind == Kind::PaddedText { types::length(column?).min(LONGEST_CHAR) } else { 0 },
                    is_recoded: types::lossy_charset(column?).is_some(),
                },
                _ => return None,
            },
            _ => return None,
        })
    }

    #[inline]
    fn convert(&self, values: &mut ParseBuf, row: &mut Vec<u8>) -> Option<()> {
        match *self {
            Self::Integer { bytes, is_signed, width } => {
                let number = match (bytes, is_signed) {
                    (1, true) => values.checked_eat_i8()?.into(),
                    (1, false) => values.checked_eat_u8()?.into(),
                    (2, true) => values.checked_eat_i16_le()?.into(),
                    (2, false) => values.checked_eat_u16_le()?.into(),
                    (4, true) => values.checked_eat_i32_le()?.into(),
                    (4, false) => values.checked_eat_u32_le()?.into(),
                    (_, true) => values.checked_eat_i64_le()?,
                    (_, false) => i64::try_from(values.checked_eat_u64_le()?).ok()?,
                };
                push_cell(row, Some(&number.to_be_bytes()[8 - width..]));
            }
            Self::IntegerAsDecimal => push_decimal(row, itoa::Buffer::new().format(values.checked_eat_u64_le()?))?,
            Self::Decimal => push_decimal(row, str::from_utf8(values.checked_eat_lenenc_str()?).ok()?)?,
            Self::Float { bytes: 4 } => push_cell(row, Some(&values.checked_eat_u32_le()?.to_be_bytes())),
            Self::Float { .. } => push_cell(row, Some(&values.checked_eat_u64_le()?.to_be_bytes())),
            Self::Date => {
                let moment = Moment::read(values)?;
                match moment.days() {
                    Some(days) => push_cell(row, Some(&days.to_be_bytes())),
                    None => push_cell(row, Some(moment.date_text().as_bytes())),
                }
            }
            Self::Timestamp { offset_seconds } => {
                let moment = Moment::read(values)?;
                match moment.days() {
                    Some(days) => {
                        let midnight = (i64::from(days) * DAY_SECONDS - offset_seconds) * MICROS;
                        push_cell(row, Some(&(midnight + moment.micros).to_be_bytes()));
                    }
                    None => {
                        let text = format!("{} {}", moment.date_text(), Value::Time(moment.micros).text()?);
                        push_cell(row, Some(text.as_bytes()));
                    }
                }
            }
            Self::Time => {
                let [is_negative, d0, d1, d2, d3, clock @ ..] = fields::<12>(values)?;
                let days = i64::from(u32::from_le_bytes([d0, d1, d2, d3]));
                let micros = days.checked_mul(DAY_SECONDS * MICROS)?.checked_add(clock_micros(clock))?;
                push_cell(row, Some(&if is_negative == 0 { micros } else { -micros }.to_be_bytes()));
            }
            Self::Uuid => {
                Value::parse(&Kind::Uuid, str::from_utf8(values.checked_eat_lenenc_str()?).ok()?).ok()?.encode(row);
            }
            Self::String { pad_to, is_recoded } => {
                let text = values.checked_eat_lenenc_str().filter(|text| !is_recoded || *text != [TOO_LARGE])?;
                let characters = || text.iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
                let blanks = if pad_to == 0 { 0 } else { pad_to.saturating_sub(characters()) };
                row.extend_from_slice(&((text.len() + blanks) as i32).to_be_bytes());
                row.extend_from_slice(text);
                row.resize(row.len() + blanks, b' ');
            }
            Self::Null => return None,
        }
        Some(())
    }
}

fn push_decimal(row: &mut Vec<u8>, text: &str) -> Option<()> {
    Decimal::parse(text).ok().map(|decimal| Value::Decimal(decimal).encode(row))
}

/// The server leaves out the last fields of a time where they are zero.
#[inline]
fn fields<const N: usize>(values: &mut ParseBuf) -> Option<[u8; N]> {
    let (sent, mut fields) = (values.checked_eat_u8_str()?, [0; N]);
    fields.get_mut(..sent.len())?.copy_from_slice(sent);
    Some(fields)
}

fn clock_micros([hour, minute, second, micros @ ..]: [u8; 7]) -> i64 {
    let seconds = (i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second);
    seconds * MICROS + i64::from(u32::from_le_bytes(micros))
}

struct Moment {
    year: i16,
    month: i8,
    day: i8,
    micros: i64,
}

impl Moment {
    #[inline]
    fn read(values: &mut ParseBuf) -> Option<Self> {
        let [y0, y1, month, day, clock @ ..] = fields::<11>(values)?;
        let year = i16::from_le_bytes([y0, y1]);
        Some(Self { year, month: month.cast_signed(), day: day.cast_signed(), micros: clock_micros(clock) })
    }

    /// `None` for a date that only MySQL stores, such as the zero date.
    #[inline]
    fn days(&self) -> Option<i32> {
        let date = Date::new(self.year, self.month, self.day).ok().filter(|_| self.year > 0)?;
        Some((date.duration_since(EPOCH).as_secs() / DAY_SECONDS) as i32)
    }

    fn date_text(&self) -> String {
        format!("{:04}-{:02}-{:02}", self.year, self.month, self.day)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_catalog_cannot_have_text_padded_without_limit() {
        let column = types::column(types::Definition {
            name: "a",
            declared_type: "char(2147483648)",
            collation: "utf8mb4_bin",
            nullable: true,
            is_checked_as_json: false,
        });
        let (sent, mut row) = (packets::Column::new(ColumnType::MYSQL_TYPE_STRING), Vec::new());
        Converter::new(&[sent], &[column], 0).unwrap().convert(b"\0\0\x01a", &mut row).unwrap();
        assert_eq!(row, [&255i32.to_be_bytes()[..], b"a", &[b' '; 254]].concat());
    }
}
