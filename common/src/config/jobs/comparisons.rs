//! The jobs that compare rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Lined, duration, filter, list, on};
use crate::Result;
use crate::spec::{FailOn, JobSpec, Method, NamedJob, TableSettings, TableSpec, VoteSpec, Work};
use crate::value::Tolerances;

/// Declares a kind of job that also takes the keys for choosing tables and comparing their rows.
macro_rules! comparison {
    ($(#[$doc:meta])* struct $name:ident { $($own:tt)* }) => {
        job_kind! {
            $(#[$doc])*
            struct $name {
                $($own)*
                /// The schemas to compare. Default: the current one.
                schemas: Option<Lined<Vec<String>>>,
                #[serde(default)]
                all_schemas: bool,
                /// Tables or globs. Default: every table.
                include: Option<Lined<Vec<String>>>,
                /// Tables or globs to leave out.
                #[serde(default)]
                exclude: Vec<String>,
                /// Settings for some of the included tables, by name or glob.
                #[serde(default)]
                tables: BTreeMap<String, Table>,
                key: Option<Lined<Vec<String>>>,
                columns: Option<Lined<Vec<String>>>,
                #[serde(default)]
                ignore: Vec<String>,
                tolerate: Option<Vec<Lined<String>>>,
                #[serde(default)]
                method: Method,
                #[serde(default)]
                counts: bool,
                #[serde(default)]
                fail_on: Vec<FailOn>,
                settle: Option<Lined<String>>,
            }
        }

        impl $name {
            fn comparison(mut self, job: JobSpec, named: NamedJob) -> Result<JobSpec> {
                let job = self.shared(job)?;
                if let Some(schemas) = self.schemas.as_ref().filter(|_| self.all_schemas) {
                    return Err(schemas.fault("write either schemas or all_schemas"));
                }
                let settings = self.tables.into_iter().map(|(name, table)| table.settings(name));
                let mut settings = settings.collect::<Result<Vec<_>>>()?;
                settings.sort_by_key(|own| (!own.tables.name.contains(['*', '?']), own.tables.name.len()));
                let named = NamedJob { schemas: list(self.schemas)?, exclude: self.exclude, settings, ..named };
                Ok(JobSpec {
                    tables: list(self.include)?.into_iter().map(|name| TableSpec { name, target_name: None }).collect(),
                    all_schemas: self.all_schemas,
                    key: list(self.key)?,
                    columns: list(self.columns)?,
                    ignore: self.ignore,
                    tolerate: tolerances(self.tolerate)?,
                    method: self.method,
                    counts: self.counts,
                    settle: duration(self.settle, Duration::ZERO)?,
                    fail_on: self.fail_on,
                    named: Some(Arc::new(named)),
                    ..job
                })
            }
        }
    };
}

comparison! {
    /// Is every target a true copy of the source? A key with no description is the `rowcall compare` flag of that name.
    struct Compare {
        /// The name of the database that is right.
        source: Lined<String>,
        /// The names of its copies.
        targets: Lined<Vec<Lined<String>>>,
        /// From the source's schemas to the targets'.
        #[serde(default)]
        rename_schemas: BTreeMap<String, String>,
    }
}

comparison! {
    /// Do these peer copies agree? A key with no description is the `rowcall vote` flag of that name.
    struct Vote {
        /// The names of the databases.
        nodes: Lined<Vec<Lined<String>>>,
        sql: Option<String>,
        judge: Option<String>,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Table {
    /// What the targets call the table.
    rename: Option<String>,
    /// From the source's columns to the targets'.
    #[serde(default)]
    rename_columns: BTreeMap<String, String>,
    /// Replaces the job's.
    key: Option<Lined<Vec<String>>>,
    /// Replaces the job's.
    columns: Option<Lined<Vec<String>>>,
    /// Adds to the job's.
    #[serde(default)]
    ignore: Vec<String>,
    /// Adds to the job's.
    tolerate: Option<Vec<Lined<String>>>,
    /// Holds together with the job's.
    #[serde(rename = "where")]
    filter: Option<Lined<String>>,
}

impl Compare {
    pub(super) fn spec(self, named: NamedJob) -> Result<JobSpec> {
        let job = on([self.source.clone()].into_iter().chain(list(Some(self.targets.clone()))?))?;
        let named = NamedJob { renamed_schemas: self.rename_schemas.clone(), ..named };
        self.comparison(job, named)
    }
}

impl Vote {
    pub(super) fn spec(mut self, named: NamedJob) -> Result<JobSpec> {
        let work = Work::Vote(VoteSpec { sql: self.sql.take(), judge: self.judge.take() });
        let job = JobSpec { work, ..on(list(Some(self.nodes.clone()))?)? };
        self.comparison(job, named)
    }
}

impl Table {
    fn settings(self, name: String) -> Result<TableSettings> {
        Ok(TableSettings {
            tables: TableSpec { name, target_name: self.rename },
            renamed_columns: self.rename_columns,
            key: list(self.key)?,
            columns: list(self.columns)?,
            ignore: self.ignore,
            filter: filter(self.filter)?,
            tolerate: tolerances(self.tolerate)?,
        })
    }
}

fn tolerances(rules: Option<Vec<Lined<String>>>) -> Result<Vec<String>> {
    let fix = "write newlines, trailing-spaces, empty-is-null, case, float=1e-9 or time=1ms, alone or after COLUMN:";
    let is_sound = |rule: &String| Tolerances::parse(std::slice::from_ref(rule)).is_ok();
    rules.into_iter().flatten().map(|rule| rule.checked(is_sound, fix)).collect()
}
