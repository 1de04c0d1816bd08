//! `rowcall.yaml`. Each section has a module that holds its shape as written and validates that into the real type.
//!
//! A password can be typed anywhere in the file by mistake, so an error gives a line and a fix, and quotes nothing.

mod databases;
mod jobs;
mod secret;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

pub use databases::ConfiguredDatabase;
use schemars::JsonSchema;
pub use secret::{SecretSource, read_password};
use serde::Deserialize;

use crate::spec::JobSpec;
use crate::{Error, Result, names};

pub const FILE_NAME: &str = "rowcall.yaml";

/// It says where secrets are, and holds none.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// In the order of their names.
    pub databases: Vec<ConfiguredDatabase>,
    pub jobs: BTreeMap<String, JobSpec>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(title = "rowcall.yaml")]
#[serde(deny_unknown_fields)]
struct Written {
    /// Databases, by the names that jobs use.
    databases: Option<databases::Section>,
    /// Jobs for `rowcall run`, by name.
    #[schemars(with = "Option<BTreeMap<String, jobs::Job>>")]
    jobs: Option<jobs::Section>,
}

impl Config {
    /// Paths in the file are relative to `folder`.
    pub fn parse(yaml: impl Read, folder: &Path) -> Result<Self> {
        let written = syntax::parse::<Option<Written>>(yaml)?.unwrap_or_default();
        Ok(Self {
            databases: databases::validate(written.databases.unwrap_or_default(), folder)?,
            jobs: jobs::validate(written.jobs.unwrap_or_default())?,
        })
    }

    pub fn job(&self, name: &str) -> Result<JobSpec> {
        let known = self.jobs.keys().map(String::as_str);
        let job = names::find("job", name, known.clone())?.and_then(|place| self.jobs.values().nth(place));
        job.cloned().ok_or_else(|| names::not_found("job", name, known))
    }
}

pub fn at_line(line: u64, error: Error) -> Error {
    error.within(format_args!("line {line}"))
}
