//! Values, and what it means for two of them to be equal.

mod kind;

pub use kind::Kind;
