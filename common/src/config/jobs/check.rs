//! The job that checks rules.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Lined, list, on};
use crate::Result;
use crate::check::CheckSpec;
use crate::spec::{JobSpec, NamedJob, TableSpec, Work};

job_kind! {
    /// Does the data obey these rules? A key with no description is the `rowcall check` flag of that name.
    struct Check {
        /// The name of the database to check.
        database: Lined<String>,
        /// The path of a rule file, relative to this file. It is read at each start.
        rules: Option<String>,
        baseline: Option<Lined<String>>,
        fits: Option<Lined<String>>,
        /// Tables or globs for `fits`. Default: every table.
        include: Option<Lined<Vec<String>>>,
        #[serde(default)]
        all_schemas: bool,
    }
}

impl Check {
    pub(super) fn spec(mut self, named: NamedJob, folder: &Path) -> Result<JobSpec> {
        let job = self
            .shared(on([self.database.clone()].into_iter().chain(self.baseline.clone()).chain(self.fits.clone()))?)?;
        let (rules_file, has_baseline) = (self.rules.map(|path| folder.join(path)), self.baseline.is_some());
        Ok(JobSpec {
            work: Work::Check(CheckSpec { rules: None, rules_file, has_baseline, fits: self.fits.is_some() }),
            tables: list(self.include)?.into_iter().map(|name| TableSpec { name, target_name: None }).collect(),
            all_schemas: self.all_schemas,
            named: Some(Arc::new(named)),
            ..job
        })
    }
}
