use serde::{Deserialize, Serialize};

/// What a column holds, whichever engine stores it.
///
/// The kind alone says how to read a cell. Cells are in PostgreSQL's binary form, so its rows need no
/// conversion, and other engines convert into it. Two cells of one kind with equal bytes are equal values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// One byte, 0 or 1.
    Bool,
    /// Signed and big-endian, of 2, 4 or 8 bytes.
    Int,
    /// `numeric`: digit count, weight, sign and scale, then base-10000 digits.
    Decimal,
    /// IEEE 754 and big-endian, of 4 or 8 bytes.
    Float,
    /// UTF-8, unless the database itself holds bytes of no known encoding. Enum labels are text.
    Text,
    /// `char(n)`: text whose trailing blanks mean nothing.
    PaddedText,
    Bytes,
    /// Sixteen bytes.
    Uuid,
    /// Days since 2000-01-01 in 4 bytes; the extremes are the infinities.
    Date,
    /// Microseconds since midnight in 8 bytes. May be negative or more than a day.
    Time,
    /// Microseconds since 2000-01-01 on a wall clock, in 8 bytes; the extremes are the infinities.
    Timestamp,
    /// The same, counted in UTC.
    TimestampTz,
    /// Microseconds, days and months, in 8, 4 and 4 bytes.
    Interval,
    /// JSON text.
    Json,
    /// Dimension count, a NULL flag, 4 ignored bytes, the length and lower bound of each dimension, then the cells.
    Array(Box<Kind>),
    /// Any other type, as the text that the server prints.
    Other,
}

impl Kind {
    pub fn is_time(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampTz)
    }

    pub fn is_zoned(&self) -> bool {
        *self.element() == Self::TimestampTz
    }

    pub fn is_plain_time(&self) -> bool {
        matches!(self.element(), Self::Date | Self::Timestamp)
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Bool | Self::Int | Self::Decimal | Self::Float)
    }

    /// The kind in which a column of this kind is compared with one of the other. Symmetric.
    pub fn common(&self, other: &Kind) -> Kind {
        if self == other {
            return self.clone();
        }
        self.absorbing(other).or_else(|| other.absorbing(self)).unwrap_or(Self::Text)
    }

    /// The rules of [`Self::common`], each in one direction.
    fn absorbing(&self, other: &Kind) -> Option<Kind> {
        match (self, other) {
            _ if self.is_number() && other.is_number() => Some(Self::Decimal),
            _ if self.is_time() && other.is_time() => Some(Self::Timestamp),
            (Self::Array(ours), Self::Array(theirs)) => Some(Self::Array(Box::new(ours.common(theirs)))),
            (Self::Uuid | Self::Json | Self::Bytes, Self::Text | Self::PaddedText)
            | (Self::Uuid | Self::Json, Self::Other)
            | (Self::Uuid, Self::Bytes)
            | (Self::Json, Self::Array(_))
            | (Self::PaddedText, Self::Text)
            | (Self::Interval, Self::Time) => Some(self.clone()),
            _ => None,
        }
    }

    /// What an array holds; any other kind is its own element.
    pub(super) fn element(&self) -> &Kind {
        match self {
            Self::Array(element) => element.element(),
            scalar => scalar,
        }
    }
}
