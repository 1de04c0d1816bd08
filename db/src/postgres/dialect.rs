use std::fmt::Write;

use rowcall_common::schema::Column;
use rowcall_common::value::{Kind, Value};

use super::flavor::{Flavor, Product};
use super::{digest, summaries};
use crate::query::{Buckets, Comparison, Digest, Output};
use crate::sql::{Dialect, Rows, join};

/// An empty text, even where `''` is NULL.
const EMPTY_TEXT: &str = r"convert_from(E'\\x'::bytea, 'UTF8')";

impl Flavor {
    /// openGauss's `raw` and `blob`, which no cast turns into `bytea`.
    pub(super) fn is_raw(&self, column: &Column) -> bool {
        self.product == Product::OpenGauss && matches!(column.base_type.as_str(), "raw" | "blob")
    }

    fn text_literal(&self, text: &[u8], column: &Column) -> String {
        match column.kind {
            Kind::PaddedText if text.is_empty() => format!("' '::{}", column.base_type),
            _ if text.is_empty() && self.empty_is_null => format!("{EMPTY_TEXT}::{}", column.base_type),
            _ => format!("{}::{}", string(text), column.base_type),
        }
    }
}

impl Dialect for Flavor {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn cell(&self, column: &Column) -> String {
        let name = self.quote(&column.name);
        match (&column.kind, column.base_type.as_str()) {
            // A cast to text would add /32 to a host's address.
            (Kind::Other, "inet") => format!("abbrev({name})"),
            (Kind::Other, _) if self.empty_is_null => text_of(&name),
            // jsonb's binary form starts with a version byte.
            (Kind::Other | Kind::Json, _) => format!("{name}::text"),
            (Kind::Array(element), _) if matches!(**element, Kind::Other | Kind::Json) => format!("{name}::text[]"),
            (Kind::Array(element), own) if **element == Kind::Timestamp && own != "timestamp without time zone[]" => {
                format!("{name}::timestamp[]")
            }
            (Kind::Decimal, "money") if self.may_round_money() => exact_money(&name),
            (Kind::Decimal, "money") => format!("{name}::numeric"),
            (Kind::Int, "tinyint" | "sys.tinyint") => format!("{name}::int2"),
            (Kind::Array(_), "tinyint[]" | "sys._tinyint") => format!("{name}::int2[]"),
            // Such as openGauss's smalldatetime, and KingbaseES's own date.
            (Kind::Timestamp, own) if own != "timestamp without time zone" => format!("{name}::timestamp"),
            _ => name,
        }
    }

    fn literal(&self, value: &Value, column: &Column) -> Option<String> {
        let typed = |type_name: &str| Some(format!("{}::{type_name}", string(value.text()?.as_bytes())));
        match value {
            // Against a wider integer, the column would be cast and lose its index.
            Value::Int(0..=255) if column.base_type == "tinyint" && self.product == Product::OpenGauss => typed("int1"),
            Value::Decimal(_) if !self.has_infinite_decimals() && value.text()?.ends_with("Infinity") => None,
            Value::Bytes(bytes) if self.is_raw(column) => {
                Some(self.text_literal(hex::encode(bytes).as_bytes(), column))
            }
            Value::Int(number) if column.base_type != "money" => Some(number.to_string()),
            // As an integer where it is one, or the server would cast an integer column and lose its index.
            Value::Decimal(_) if column.kind == Kind::Int => {
                let text = value.text()?;
                let whole = text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
                let whole = whole.map_or(&*text, |(whole, _)| whole).parse::<i64>();
                whole.ok().map(|number| number.to_string()).or_else(|| typed("numeric"))
            }
            Value::Int(_) | Value::Decimal(_) if column.base_type == "money" => typed("numeric::money"),
            Value::Decimal(_) => typed("numeric"),
            Value::Real(_) => typed("float4"),
            Value::Float(_) => typed("float8"),
            Value::Date(_) => typed(&format!("{}catalog.date", self.prefix)),
            Value::Timestamp(_) => typed("timestamp"),
            Value::Text(bytes) if bytes.contains(&0) || column.kind.is_time() => None,
            Value::Text(bytes) => Some(self.text_literal(bytes, column)),
            _ => typed(&column.base_type),
        }
    }

    fn compare(&self, names: &[String], comparison: Comparison, literals: &[String]) -> String {
        let row = format!("({}) {} ({})", names.join(", "), comparison.operator(), literals.join(", "));
        if names.len() == 1 {
            return row;
        }
        // A row comparison alone prunes no partitions.
        let operator = if comparison == Comparison::Below { "<=" } else { ">=" };
        format!("{} {operator} {} AND {row}", names[0], literals[0])
    }

    fn key_in(&self, names: &[String], keys: &[Vec<String>]) -> String {
        match names {
            [name] => format!("{name} IN ({})", join(keys.iter().map(|key| key.join(", ")), ", ")),
            _ => {
                let rows = join(keys.iter().map(|key| format!("({})", key.join(", "))), ", ");
                format!("({}) IN (VALUES {rows})", names.join(", "))
            }
        }
    }

    fn digests(&self, digest: Digest, columns: &[Column], buckets: Option<Buckets>, rows: &Rows) -> String {
        let (hash, from_where) = (digest::row_hash(self, digest, columns), &rows.from_where);
        match buckets {
            None => format!("SELECT 0, count(*), sum({hash}) {from_where}"),
            // An index scan for each bucket costs a third of what grouping does. A filter could be run for each.
            Some(Buckets::Spans { column, shift, first, last }) if !rows.has_filter && self.has_lateral() => format!(
                "SELECT rowcall_bucket, d.* FROM generate_series({}::int8, {}::int8) rowcall_bucket, LATERAL (\
                 SELECT count(*), sum({hash}) {from_where} AND {} BETWEEN rowcall_bucket << {shift} \
                 AND (rowcall_bucket << {shift}) + {}) d",
                string((first >> shift).to_string()),
                string((last >> shift).to_string()),
                self.quote(&column.name),
                (1_i64 << shift) - 1,
            ),
            // Behind OFFSET, the planner does not size its hash table for a bucket for every row.
            Some(buckets) => format!(
                "SELECT b, count(*), sum(h) FROM (SELECT {} AS b, {hash} AS h {from_where} OFFSET 0) s GROUP BY 1",
                self.bucket(digest, buckets)
            ),
        }
    }

    fn summaries(&self, output: &Output, rows: &Rows) -> Option<String> {
        summaries::select(self, output, rows)
    }

    fn bucket(&self, digest: Digest, buckets: Buckets) -> String {
        match buckets {
            Buckets::Spans { column, shift, .. } => format!("({}::int8 >> {shift})", self.quote(&column.name)),
            Buckets::Hashed { key, bits } => {
                format!("({} & {})", digest::key_hash(self, digest, key), (1_u64 << bits) - 1)
            }
        }
    }

    fn bucket_in(&self, bucket: &str, bits: u32, numbers: &[i64]) -> String {
        let mut bitmap = vec![0_u8; (1_usize << bits).div_ceil(8)];
        numbers.iter().for_each(|&number| bitmap[number as usize / 8] |= 1 << (number % 8));
        format!("get_bit(E'\\\\x{}'::bytea, {bucket}::int4) = 1", hex::encode(bitmap))
    }
}

/// The count of the currency's smallest unit, times that unit.
fn exact_money(value: &str) -> String {
    let units = |money: &str| format!("('x' || encode(cash_send({money}), 'hex'))::bit(64)::int8");
    let one = "1::numeric::money";
    format!("({} * ({one} / {}::int4)::numeric)", units(value), units(one))
}

/// A cast to text that keeps an empty result apart from NULL on every server.
pub(super) fn text_of(value: &str) -> String {
    format!("coalesce({value}::text, CASE WHEN {value} IS NOT NULL THEN {EMPTY_TEXT} END)")
}

/// A string literal that means the same whatever `standard_conforming_strings` is.
pub(super) fn string(text: impl AsRef<[u8]>) -> String {
    let mut literal = "E'".to_owned();
    for chunk in text.as_ref().utf8_chunks() {
        literal += &chunk.valid().replace('\\', "\\\\").replace('\'', "''");
        for byte in chunk.invalid() {
            let _ = write!(literal, "\\x{byte:02x}");
        }
    }
    literal + "'"
}
