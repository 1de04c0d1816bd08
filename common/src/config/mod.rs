//! `rowcall.yaml`. Each section has a module that holds its shape as written and validates that into the real type.
//!
//! A password can be typed anywhere in the file by mistake, so an error gives a line and a fix, and quotes nothing.

mod databases;
mod secret;
mod syntax;
#[cfg(test)]
mod tests;

use std::io::Read;
use std::path::Path;

pub use databases::ConfiguredDatabase;
pub use secret::{SecretSource, read_password};
use serde::Deserialize;

use crate::{Error, Result};

pub const FILE_NAME: &str = "rowcall.yaml";

/// It says where secrets are, and holds none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// In the order of their names.
    pub databases: Vec<ConfiguredDatabase>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    databases: Option<databases::Section>,
}

impl Config {
    /// Paths in the file are relative to `folder`.
    pub fn parse(yaml: impl Read, folder: &Path) -> Result<Self> {
        let written = syntax::parse::<Option<Written>>(yaml)?.unwrap_or_default();
        Ok(Self { databases: databases::validate(written.databases.unwrap_or_default(), folder)? })
    }
}

pub fn at_line(line: u64, error: Error) -> Error {
    error.within(format_args!("line {line}"))
}
