//! What a column's type can hold, whichever engine spells it.

use crate::schema::Column;
use crate::value::Kind;

pub const UNLIMITED: u64 = u64::MAX;

#[derive(Clone, Debug, PartialEq)]
pub enum Capacity {
    Integer {
        bits: u32,
        signed: bool,
    },
    Decimal {
        whole_digits: u64,
        scale: u64,
    },
    Float {
        bytes: u32,
    },
    Sized(u64),
    /// Text or bytes of no declared length, with the engine's own limit.
    Large(u64),
    /// Digits of a second.
    Fraction(u64),
    /// No more is known than its kind and its name.
    Named(String),
}

pub struct Type<'a> {
    kind: &'a Kind,
    pub capacity: Capacity,
    in_mysql: bool,
    is_flag: bool,
}

impl<'a> Type<'a> {
    pub fn of(column: &'a Column, in_mysql: bool) -> Self {
        let declared = column.declared_type.as_str();
        let name = declared.split(['(', ' ']).next().unwrap_or_default();
        let sizes = declared.split(['(', ')']).nth(1).unwrap_or_default();
        let sizes: Vec<u64> = sizes.split(',').map_while(|size| size.trim().parse().ok()).collect();
        let integer = |bits| Capacity::Integer { bits, signed: !declared.contains("unsigned") };
        // A user's type is printed with or without its schema, depending on the search path.
        let named = || Capacity::Named(declared.rsplit('.').next().filter(|_| !in_mysql).unwrap_or(declared).into());
        let capacity = match (name, &sizes[..]) {
            _ if matches!(column.kind, Kind::Array(_) | Kind::Json) => named(),
            ("tinyint", _) => integer(8),
            ("smallint", _) => integer(16),
            ("mediumint", _) => integer(24),
            ("int" | "integer", _) => integer(32),
            ("bigint", _) => integer(64),
            ("numeric" | "decimal", []) => Capacity::Decimal { whole_digits: UNLIMITED, scale: UNLIMITED },
            ("numeric" | "decimal", &[digits, scale]) => {
                Capacity::Decimal { whole_digits: digits.saturating_sub(scale), scale }
            }
            ("real" | "float", _) => Capacity::Float { bytes: 4 },
            ("double", _) => Capacity::Float { bytes: 8 },
            ("character" | "char" | "varchar" | "nvarchar2" | "binary" | "varbinary", &[length]) => {
                Capacity::Sized(length)
            }
            ("tinytext" | "tinyblob", _) => Capacity::Sized(255),
            ("text" | "blob", _) if in_mysql => Capacity::Large((1 << 16) - 1),
            ("mediumtext" | "mediumblob", _) => Capacity::Large((1 << 24) - 1),
            ("text" | "character" | "clob" | "longtext" | "bytea" | "blob" | "longblob", _) => {
                Capacity::Large(UNLIMITED)
            }
            ("time" | "timestamp" | "datetime", _) => {
                Capacity::Fraction(sizes.first().copied().unwrap_or(if in_mysql { 0 } else { 6 }))
            }
            _ => named(),
        };
        let is_flag = column.kind == Kind::Bool || (in_mysql && matches!(declared, "tinyint(1)" | "bit(1)"));
        Self { kind: &column.kind, capacity, in_mysql, is_flag }
    }

    /// The same type, or the other engine's word for it.
    pub fn is_like(&self, other: &Self) -> bool {
        let across_engines = self.in_mysql != other.in_mysql;
        match (&self.capacity, &other.capacity) {
            _ if across_engines && self.is_flag && other.is_flag => true,
            _ if self.kind != other.kind => false,
            (Capacity::Large(_), Capacity::Large(_)) | (Capacity::Named(_), Capacity::Named(_)) if across_engines => {
                true
            }
            (ours, theirs) => ours == theirs,
        }
    }

    /// Whether `source` is known to hold values that this type does not.
    pub fn is_narrower_than(&self, source: &Self) -> bool {
        use Capacity::{Decimal, Float, Fraction, Integer, Large, Sized};
        let magnitude = |bits: u32, signed: bool| bits - u32::from(signed);
        match (&self.capacity, &source.capacity) {
            (&Integer { bits, signed }, &Integer { bits: wanted, signed: negatives }) => {
                magnitude(bits, signed) < magnitude(wanted, negatives) || (negatives && !signed)
            }
            (&Decimal { whole_digits, .. }, &Integer { bits, signed }) => {
                whole_digits <= (1_u128 << magnitude(bits, signed)).ilog10().into()
            }
            (&Integer { bits, signed }, &Decimal { whole_digits, scale }) => {
                scale > 0 || whole_digits > (1_u128 << magnitude(bits, signed)).ilog10().into()
            }
            (Decimal { whole_digits, scale }, Decimal { whole_digits: digits, scale: places }) => {
                whole_digits < digits || scale < places
            }
            (Float { bytes }, Float { bytes: wanted }) => bytes < wanted,
            (Float { bytes }, Integer { bits, .. }) => bytes * 8 <= *bits,
            (Float { .. }, Decimal { .. }) | (Integer { .. }, Float { .. }) => true,
            (Sized(own) | Large(own), Sized(wanted) | Large(wanted)) | (Fraction(own), Fraction(wanted)) => {
                own < wanted
            }
            _ => *self.kind == Kind::Date && matches!(source.kind, Kind::Timestamp | Kind::TimestampTz),
        }
    }
}
