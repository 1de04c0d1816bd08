//! A row's hash that every server of the family computes alike: the first 64 bits of the MD5 of its binary form.
//!
//! `record_send` writes each field's type, length and every byte, so no two rows have one form. The fields are cast
//! to one type for each kind, and the first is the seed. Text is in the client's encoding, as when rows are read.

use md5::{Digest, Md5};
use rowcall_common::schema::{Column, DigestOffer, Order};
use rowcall_common::value::{Kind, Value};

use super::dialect::text_of;
use super::flavor::Flavor;
use crate::sql::{Dialect, join};

pub(super) const NAME: &str = "postgres-md5";
const TEST_SEED: u64 = 0x0123_4567_89ab_cdef;

pub(super) fn hash(flavor: &Flavor, seed: u64, columns: &[Column]) -> String {
    let fields = columns.iter().map(|column| field(flavor, column));
    let fields = join([format!("'{}'::int8", seed.cast_signed())].into_iter().chain(fields), ", ");
    format!("('x' || substr(md5(record_send(ROW({fields}))), 1, 16))::bit(64)::int8")
}

fn field(flavor: &Flavor, column: &Column) -> String {
    let cell = flavor.cell(column);
    let type_name = match column.kind {
        Kind::PaddedText => return text_of(&cell),
        Kind::Bytes if flavor.is_raw(column) => return format!("rawsend({cell})"),
        Kind::Bytes => "bytea",
        Kind::Bool => "bool",
        Kind::Int => "int8",
        Kind::Decimal => "numeric",
        Kind::Float => "float8",
        Kind::Uuid => "uuid",
        Kind::Date | Kind::Timestamp => "timestamp",
        Kind::TimestampTz => "timestamptz",
        Kind::Time => "time",
        Kind::Interval => "interval",
        Kind::Text | Kind::Json | Kind::Other | Kind::Array(_) => "text",
    };
    format!("{cell}::{type_name}")
}

/// Only if the server's answer to [`test_query`] is right.
pub(super) fn offer(answer: &str) -> Option<DigestOffer> {
    let offer = DigestOffer { name: NAME.to_owned(), is_cheap: false, widens_dates: true };
    (answer.parse() == Ok(test_answer())).then_some(offer)
}

/// The hash of a row of values that a careless cast would round, trim or turn into NULL.
pub(super) fn test_query() -> String {
    let column = |(place, kind)| Column {
        name: format!("c{place}"),
        declared_type: String::new(),
        base_type: String::new(),
        kind,
        nullable: true,
        order: Order::Unknown,
        repertoire: String::new(),
    };
    let columns: Vec<_> = test_row().into_iter().map(|(_, kind, ..)| kind).enumerate().map(column).collect();
    let values = test_row().into_iter().zip(&columns).map(|((sql, ..), column)| format!("{sql} AS {}", column.name));
    format!("SELECT {} FROM (SELECT {}) t", hash(&Flavor::default(), TEST_SEED, &columns), join(values, ", "))
}

pub(super) fn test_answer() -> i64 {
    let seed = (20, Value::Int(TEST_SEED.cast_signed()));
    let fields: Vec<_> = [seed].into_iter().chain(test_row().map(|(_, _, oid, value)| (oid, value))).collect();
    let mut record = (fields.len() as u32).to_be_bytes().to_vec();
    for (oid, value) in fields {
        record.extend(oid.to_be_bytes());
        value.encode(&mut record);
    }
    i64::from_be_bytes(*Md5::digest(record).first_chunk().expect("an MD5 has 16 bytes"))
}

/// A value's SQL and kind, then the type and value of its field.
fn test_row() -> [(&'static str, Kind, u32, Value<'static>); 11] {
    let bytes = |bytes: &'static [u8]| Value::Bytes(bytes.into());
    [
        ("true", Kind::Bool, 16, Value::Bool(true)),
        ("-2", Kind::Int, 20, Value::Int(-2)),
        ("0.50", Kind::Decimal, 1700, bytes(b"\0\x01\xff\xff\0\0\0\x02\x13\x88")),
        ("0.1::float4", Kind::Float, 701, Value::Float(0.1_f32.into())),
        ("'a '::varchar", Kind::Text, 25, bytes(b"a ")),
        ("' '::char(2)", Kind::PaddedText, 25, bytes(b"")),
        ("NULL::char(2)", Kind::PaddedText, 25, Value::Null),
        ("'00:00:00.000001'::time(6)", Kind::Time, 1083, Value::Time(1)),
        ("'2000-01-01 00:00:00.000001'::timestamp(6)", Kind::Timestamp, 1114, Value::Timestamp(1)),
        ("'2000-01-01 00:00:00.000001+00'::timestamptz(6)", Kind::TimestampTz, 1184, Value::TimestampTz(1)),
        (
            "'1 mon 00:00:00.000001'::interval(6)",
            Kind::Interval,
            1186,
            Value::Interval { micros: 1, days: 0, months: 1 },
        ),
    ]
}
