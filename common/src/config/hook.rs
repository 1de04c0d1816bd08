//! Commands that the coordinator runs, and the `judges` section.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::at_line;
use crate::spec::is_label;
use crate::window::parse_duration;
use crate::{Code, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub program: String,
    pub arguments: Vec<String>,
    pub timeout: Duration,
    /// That of `rowcall.yaml`, in which it runs.
    pub folder: PathBuf,
}

pub(super) type Judges = BTreeMap<String, Spanned<Written>>;

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Judge")]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    /// The program, then its arguments. No shell reads them.
    pub command: Vec<String>,
    /// Default: 30s.
    pub timeout: Option<String>,
}

impl Written {
    pub(super) fn validate(self, folder: &Path) -> Result<Hook> {
        let mut words = self.command.into_iter();
        let program = words.next().filter(|program| !program.trim().is_empty());
        let program = program.ok_or_else(|| Code::Invalid.error("write the command as [PROGRAM, ARGUMENT, ...]"))?;
        let timeout = self.timeout.map_or(Some(DEFAULT_TIMEOUT), |text| parse_duration(&text).ok());
        let timeout = timeout.filter(|timeout| !timeout.is_zero());
        let timeout = timeout.ok_or_else(|| Code::Invalid.error("write the timeout such as 90s or 5min"))?;
        Ok(Hook { program, arguments: words.collect(), timeout, folder: folder.to_owned() })
    }
}

pub(super) fn validate(judges: Judges, folder: &Path) -> Result<BTreeMap<String, Hook>> {
    let judge = |(name, written): (String, Spanned<Written>)| {
        let line = written.referenced.line();
        if !is_label(&name) {
            return Err(at_line(line, Code::Invalid.error("a judge's name may hold only letters, digits, _ and -")));
        }
        Ok((name, written.value.validate(folder).map_err(|error| at_line(line, error))?))
    };
    judges.into_iter().map(judge).collect()
}
