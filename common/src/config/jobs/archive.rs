//! The job that moves old rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Lined, duration, list, on, positive};
use crate::Result;
use crate::archive::MoveSpec;
use crate::spec::{JobSpec, NamedJob, TableSpec, Work};

job_kind! {
    /// Moves old rows, losing none. A key with no description is the `rowcall archive` flag of that name.
    struct Archive {
        /// The name of the database that has the rows.
        source: Lined<String>,
        /// The name of a database, or file:DIR.
        destination: Lined<String>,
        /// Tables or globs.
        include: Lined<Vec<String>>,
        /// From the source's tables to the destination's.
        #[serde(default)]
        rename_tables: BTreeMap<String, String>,
        /// From the source's columns to the destination's.
        #[serde(default)]
        rename_columns: BTreeMap<String, String>,
        key: Option<Lined<Vec<String>>>,
        columns: Option<Lined<Vec<String>>>,
        #[serde(default)]
        ignore: Vec<String>,
        /// Without it nothing is written.
        #[serde(default)]
        apply: bool,
        #[serde(default)]
        keep: bool,
        #[serde(default)]
        create: bool,
        #[serde(default)]
        follow: bool,
        via: Option<Lined<String>>,
        batch_rows: Option<Lined<u64>>,
        max_lag: Option<Lined<String>>,
        /// The names of the source's replicas, for max_lag.
        replicas: Option<Lined<Vec<Lined<String>>>>,
    }
}

impl Archive {
    pub(super) fn spec(mut self, named: NamedJob) -> Result<JobSpec> {
        let files = self.destination.0.value.strip_prefix("file:").map(str::to_owned);
        if let (Some(_), Some(via)) = (&files, &self.via) {
            return Err(via.fault("via is a stop on the way to a database, and this destination is already files"));
        }
        let to_database = files.is_none();
        let names = [self.source.clone()].into_iter().chain(to_database.then(|| self.destination.clone()));
        let job = on(names.chain(list(self.replicas.take())?))?;
        let job = self.shared(job)?;
        let renames_included = |included: &Vec<String>| self.rename_tables.keys().all(|name| included.contains(name));
        let included = list(Some(self.include.clone()))?;
        self.include.checked(renames_included, "list here each table that rename_tables names")?;
        let tables = included
            .iter()
            .map(|name| TableSpec { name: name.clone(), target_name: self.rename_tables.get(name).cloned() });
        Ok(JobSpec {
            work: Work::Archive(MoveSpec {
                apply: self.apply,
                folder: files.or(self.via.map(|via| via.0.value)),
                to_database,
                keep: self.keep,
                create: self.create,
                follow: self.follow,
                batch_rows: positive(self.batch_rows)?,
                max_lag: duration(self.max_lag, Duration::from_nanos(1))?,
            }),
            tables: tables.collect(),
            key: list(self.key)?,
            columns: list(self.columns)?,
            ignore: self.ignore,
            renamed_columns: self.rename_columns,
            named: Some(Arc::new(named)),
            ..job
        })
    }
}
