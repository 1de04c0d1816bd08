//! `rowcall.yaml`. Each section has a module that holds its shape as written and validates that into the real type.
//!
//! A password can be typed anywhere in the file by mistake, so an error gives a line and a fix, and quotes nothing.

mod channels;
mod databases;
mod hook;
mod jobs;
mod routine;
mod secret;
pub(crate) mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

pub use channels::{Channel, EmailChannel, EmailTls, Service, WebChannel};
pub use databases::ConfiguredDatabase;
pub use hook::Hook;
pub use routine::Routine;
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
    /// Of the jobs that have a schedule or alerts.
    pub routines: BTreeMap<String, Routine>,
    pub channels: BTreeMap<String, Channel>,
    pub judges: BTreeMap<String, Hook>,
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
    /// Where alerts go, by the names that jobs use.
    #[schemars(with = "Option<BTreeMap<String, channels::Written>>")]
    channels: Option<channels::Section>,
    /// Commands that a job may ask for its verdict, by name.
    #[schemars(with = "Option<BTreeMap<String, hook::Written>>")]
    judges: Option<hook::Judges>,
}

impl Config {
    /// Paths in the file are relative to `folder`.
    pub fn parse(yaml: impl Read, folder: &Path) -> Result<Self> {
        let written = syntax::parse::<Option<Written>>(yaml)?.unwrap_or_default();
        let channels = channels::validate(written.channels.unwrap_or_default(), folder)?;
        let mut jobs = written.jobs.unwrap_or_default();
        Ok(Self {
            databases: databases::validate(written.databases.unwrap_or_default(), folder)?,
            routines: routine::take(&mut jobs, &channels)?,
            jobs: jobs::validate(jobs, folder)?,
            channels,
            judges: hook::validate(written.judges.unwrap_or_default(), folder)?,
        })
    }

    pub fn job(&self, name: &str) -> Result<JobSpec> {
        let known = self.jobs.keys().map(String::as_str);
        let job = names::find("job", name, known.clone())?.and_then(|place| self.jobs.values().nth(place));
        job.cloned().ok_or_else(|| names::not_found("job", name, known))
    }

    pub fn judge(&self, name: &str) -> Result<Hook> {
        let known = self.judges.keys().map(String::as_str);
        let judge = names::find("judge", name, known.clone())?.and_then(|place| self.judges.values().nth(place));
        judge.cloned().ok_or_else(|| names::not_found("judge", name, known))
    }
}

pub fn at_line(line: u64, error: Error) -> Error {
    error.within(format_args!("line {line}"))
}
