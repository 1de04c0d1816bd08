//! The `jobs` section. The comments on its fields are the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{at_line, routine};
use crate::alert::Trigger;
use crate::registry::check_name;
use crate::spec::{
    Database, FailOn, JobSpec, Limits, Method, NamedJob, ShardBy, TableSettings, TableSpec, WindowSpec, is_label,
};
use crate::value::Tolerances;
use crate::window::parse_duration;
use crate::{Code, Error, Result};

pub(super) type Section = BTreeMap<String, Spanned<Job>>;

/// A value that knows its line.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
struct Lined<T>(#[schemars(with = "T")] Spanned<T>);

/// One key, beside `schedule` and `alerts`, says what kind of job it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Job {
    compare: Compare,
    /// When `rowcall coordinator` starts it.
    #[schemars(with = "Option<routine::WrittenSchedule>")]
    pub schedule: Option<Spanned<routine::WrittenSchedule>>,
    /// From the name of a channel to when it is told of a run.
    #[schemars(with = "Option<BTreeMap<String, Vec<Trigger>>>")]
    pub alerts: Option<routine::Alerts>,
}

/// Is every target a true copy of the source? A key with no description is the `rowcall compare` flag of that name.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Compare {
    /// The name of the database that is right.
    source: Lined<String>,
    /// The names of its copies.
    targets: Lined<Vec<Lined<String>>>,
    /// The source's schemas to compare. Default: its current one.
    schemas: Option<Lined<Vec<String>>>,
    #[serde(default)]
    all_schemas: bool,
    /// From the source's schemas to the targets'.
    #[serde(default)]
    rename_schemas: BTreeMap<String, String>,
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
    #[serde(rename = "where")]
    filter: Option<Lined<String>>,
    time_column: Option<String>,
    from: Option<Lined<String>>,
    to: Option<Lined<String>>,
    time_zone: Option<String>,
    shard_by: Option<ShardBy>,
    shard_rows: Option<Lined<u64>>,
    #[serde(default)]
    method: Method,
    #[serde(default)]
    counts: bool,
    #[serde(default)]
    no_values: bool,
    #[serde(default)]
    fail_on: Vec<FailOn>,
    max_connections: Option<Lined<u32>>,
    max_rows_per_second: Option<Lined<u64>>,
    max_duration: Option<Lined<String>>,
    stall_timeout: Option<Lined<String>>,
    settle: Option<Lined<String>>,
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

pub(super) fn validate(section: Section) -> Result<BTreeMap<String, JobSpec>> {
    let job = |(name, job): (String, Spanned<Job>)| {
        let line = job.referenced.line();
        if !is_label(&name) {
            return Err(at_line(line, Code::Invalid.error("a job's name may hold only letters, digits, _ and -")));
        }
        let spec = job.value.compare.spec(name.clone())?;
        spec.validate().map_err(|error| at_line(line, error))?;
        Ok((name, spec))
    };
    section.into_iter().map(job).collect()
}

impl<T> Lined<T> {
    fn fault(&self, fix: &str) -> Error {
        at_line(self.0.referenced.line(), Code::Invalid.error(fix))
    }

    fn checked(self, is_sound: impl FnOnce(&T) -> bool, fix: &str) -> Result<T> {
        if is_sound(&self.0.value) { Ok(self.0.value) } else { Err(self.fault(fix)) }
    }
}

impl Compare {
    fn spec(self, name: String) -> Result<JobSpec> {
        let database = |name: Lined<String>| {
            name.checked(|name| check_name(name).is_ok(), "write a database's name, and give its URL under databases")
        };
        let names = std::iter::once(self.source).chain(list(Some(self.targets))?).map(database);
        let names = names.collect::<Result<Vec<_>>>()?;
        if let (None, Some(end)) = (&self.time_column, self.from.as_ref().or(self.to.as_ref())) {
            return Err(end.fault("from and to need time_column, the column that they apply to"));
        }
        if let Some(schemas) = self.schemas.as_ref().filter(|_| self.all_schemas) {
            return Err(schemas.fault("write either schemas or all_schemas"));
        }
        let [from, to] = [self.from, self.to].map(|end| end.map(|end| end.0.value));
        let mut settings =
            self.tables.into_iter().map(|(name, table)| table.settings(name)).collect::<Result<Vec<_>>>()?;
        settings.sort_by_key(|own| (!own.tables.name.contains(['*', '?']), own.tables.name.len()));
        let (schemas, renamed_schemas) = (list(self.schemas)?, self.rename_schemas);
        Ok(JobSpec {
            databases: names.iter().map(|name| Database { label: name.clone(), ..Database::default() }).collect(),
            names: names.into_iter().enumerate().collect(),
            tables: list(self.include)?.into_iter().map(|name| TableSpec { name, target_name: None }).collect(),
            all_schemas: self.all_schemas,
            key: list(self.key)?,
            columns: list(self.columns)?,
            ignore: self.ignore,
            filter: filter(self.filter)?,
            window: self.time_column.map(|column| WindowSpec { column, from, to }),
            time_zone: self.time_zone,
            tolerate: tolerances(self.tolerate)?,
            shard_by: self.shard_by,
            shard_rows: positive(self.shard_rows)?,
            method: self.method,
            counts: self.counts,
            settle: duration(self.settle, Duration::ZERO)?,
            fail_on: self.fail_on,
            no_values: self.no_values,
            limits: Limits {
                max_connections: positive(self.max_connections)?,
                max_rows_per_second: positive(self.max_rows_per_second)?,
                max_duration: duration(self.max_duration, Duration::from_nanos(1))?,
                stall_timeout: duration(self.stall_timeout, Duration::from_nanos(1))?,
            },
            named: Some(Arc::new(NamedJob { name, schemas, renamed_schemas, exclude: self.exclude, settings })),
            ..JobSpec::default()
        })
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

/// An empty list would mean everything, which is the opposite of what it says.
fn list<T>(list: Option<Lined<Vec<T>>>) -> Result<Vec<T>> {
    list.map_or(Ok(Vec::new()), |list| list.checked(|list| !list.is_empty(), "the list is empty; name at least one"))
}

fn filter(filter: Option<Lined<String>>) -> Result<Option<String>> {
    let fix = "where is empty; leave it out to compare every row";
    filter.map(|filter| filter.checked(|sql| !sql.trim().is_empty(), fix)).transpose()
}

fn tolerances(rules: Option<Vec<Lined<String>>>) -> Result<Vec<String>> {
    let fix = "write newlines, trailing-spaces, empty-is-null, case, float=1e-9 or time=1ms, alone or after COLUMN:";
    let is_sound = |rule: &String| Tolerances::parse(std::slice::from_ref(rule)).is_ok();
    rules.into_iter().flatten().map(|rule| rule.checked(is_sound, fix)).collect()
}

fn positive<T: Default + PartialEq>(number: Option<Lined<T>>) -> Result<Option<T>> {
    number.map(|number| number.checked(|number| *number != T::default(), "write at least 1")).transpose()
}

fn duration(text: Option<Lined<String>>, least: Duration) -> Result<Option<Duration>> {
    let read = |text: Lined<String>| {
        let duration = parse_duration(&text.0.value).ok().filter(|duration| *duration >= least);
        duration.ok_or_else(|| text.fault("write a length of time, such as 90s, 5min or 2h"))
    };
    text.map(read).transpose()
}
