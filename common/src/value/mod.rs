//! Values, and what it means for two of them to be equal.
//!
//! A cell decodes to a [`Value`]. Two columns are compared in their [`Kind::common`] kind, in which each value has one
//! canonical form, and values are equal exactly when those forms are. [`ColumnRule`] compares the forms and
//! [`KeyCodec`] writes them as bytes, so the two cannot disagree.

mod array;
pub(crate) mod calendar;
mod canonical;
mod cell;
mod convert;
mod decimal;
mod json;
mod key;
mod kind;
mod rule;
#[cfg(test)]
mod tests;
mod text;
mod tolerance;

pub use array::Dimension;
pub use cell::Value;
pub(crate) use cell::without_trailing_blanks;
pub use decimal::Decimal;
pub use key::{KeyCodec, KeyColumn};
pub use kind::Kind;
pub use rule::{ColumnRule, Likeness};
pub use tolerance::{ColumnTolerances, Tolerances};
