//! File archives. docs/archive-format.md describes what is on disk.
//!
//! A folder has a [`Shelf`] for each table: parts that never change, and a manifest that only grows. Its calls block.

mod manifest;
mod place;
mod shelf;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::path::Path;

pub use manifest::{Claim, Header, Lines, Listed, Part};
pub use place::{Access, check_lasts};
use rowcall_common::{Code, Error};
pub use shelf::Shelf;

fn failed(path: &Path, cause: impl Display) -> Error {
    Code::Storage.error(format!("{}: {cause}", path.display()))
}

fn damaged(path: &Path, how: impl Display) -> Error {
    Code::Invalid.error(format!("{} is damaged: {how}", path.display()))
}
