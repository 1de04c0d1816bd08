//! The `jobs` section. The comments on its fields are the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{at_line, routine};
use crate::alert::Trigger;
use crate::registry::check_name;
use crate::spec::{Database, JobSpec, NamedJob, is_label};
use crate::window::parse_duration;
use crate::{Code, Error, Result};

/// Declares a kind of job, with the keys that all kinds take. serde cannot both flatten a struct and refuse unknown keys.
macro_rules! job_kind {
    ($(#[$doc:meta])* struct $name:ident { $($own:tt)* }) => {
        $(#[$doc])*
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub(super) struct $name {
            $($own)*
            #[serde(rename = "where")]
            filter: Option<Lined<String>>,
            time_column: Option<String>,
            from: Option<Lined<String>>,
            to: Option<Lined<String>>,
            time_zone: Option<String>,
            shard_by: Option<crate::spec::ShardBy>,
            shard_rows: Option<Lined<u64>>,
            #[serde(default)]
            no_values: bool,
            max_connections: Option<Lined<u32>>,
            max_rows_per_second: Option<Lined<u64>>,
            max_duration: Option<Lined<String>>,
            stall_timeout: Option<Lined<String>>,
        }

        impl $name {
            /// Adds those keys to `job`.
            fn shared(&mut self, job: JobSpec) -> Result<JobSpec> {
                if let (None, Some(end)) = (&self.time_column, self.from.as_ref().or(self.to.as_ref())) {
                    return Err(end.fault("from and to need time_column, the column that they apply to"));
                }
                let [from, to] = [self.from.take(), self.to.take()].map(|end| end.map(|end| end.0.value));
                let shortest = std::time::Duration::from_nanos(1);
                Ok(JobSpec {
                    filter: super::filter(self.filter.take())?,
                    window: self.time_column.take().map(|column| crate::spec::WindowSpec { column, from, to }),
                    time_zone: self.time_zone.take(),
                    shard_by: self.shard_by,
                    shard_rows: super::positive(self.shard_rows.take())?,
                    no_values: self.no_values,
                    limits: crate::spec::Limits {
                        max_connections: super::positive(self.max_connections.take())?,
                        max_rows_per_second: super::positive(self.max_rows_per_second.take())?,
                        max_duration: super::duration(self.max_duration.take(), shortest)?,
                        stall_timeout: super::duration(self.stall_timeout.take(), shortest)?,
                    },
                    ..job
                })
            }
        }
    };
}

mod archive;
mod check;
mod comparisons;

pub(super) type Section = BTreeMap<String, Spanned<Job>>;

/// A value that knows its line.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
struct Lined<T>(#[schemars(with = "T")] Spanned<T>);

/// One key, beside `schedule` and `alerts`, says what kind of job it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Job {
    compare: Option<comparisons::Compare>,
    vote: Option<comparisons::Vote>,
    check: Option<check::Check>,
    archive: Option<archive::Archive>,
    /// When `rowcall coordinator` starts it.
    #[schemars(with = "Option<routine::WrittenSchedule>")]
    pub schedule: Option<Spanned<routine::WrittenSchedule>>,
    /// From the name of a channel to when it is told of a run.
    #[schemars(with = "Option<BTreeMap<String, Vec<Trigger>>>")]
    pub alerts: Option<routine::Alerts>,
}

pub(super) fn validate(section: Section, folder: &Path) -> Result<BTreeMap<String, JobSpec>> {
    let job = |(name, job): (String, Spanned<Job>)| {
        let line = job.referenced.line();
        if !is_label(&name) {
            return Err(at_line(line, Code::Invalid.error("a job's name may hold only letters, digits, _ and -")));
        }
        let Job { compare, vote, check, archive, .. } = job.value;
        let named = NamedJob { name: name.clone(), ..NamedJob::default() };
        let kinds = [
            compare.map(|it| it.spec(named.clone())),
            vote.map(|it| it.spec(named.clone())),
            check.map(|it| it.spec(named.clone(), folder)),
            archive.map(|it| it.spec(named.clone())),
        ];
        let mut kinds = kinds.into_iter().flatten();
        let (Some(spec), None) = (kinds.next(), kinds.next()) else {
            return Err(at_line(
                line,
                Code::Invalid.error("give the job exactly one of the keys compare, vote, check and archive"),
            ));
        };
        let spec = spec?;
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

/// A job on the databases of these names.
fn on(names: impl IntoIterator<Item = Lined<String>>) -> Result<JobSpec> {
    let fix = "write a database's name, and give its URL under databases";
    let names =
        names.into_iter().map(|name| name.checked(|name| check_name(name).is_ok(), fix)).collect::<Result<Vec<_>>>()?;
    Ok(JobSpec {
        databases: names.iter().map(|name| Database { label: name.clone(), ..Database::default() }).collect(),
        names: names.into_iter().enumerate().collect(),
        ..JobSpec::default()
    })
}

/// An empty list would mean everything, which is the opposite of what it says.
fn list<T>(list: Option<Lined<Vec<T>>>) -> Result<Vec<T>> {
    list.map_or(Ok(Vec::new()), |list| list.checked(|list| !list.is_empty(), "the list is empty; name at least one"))
}

fn filter(filter: Option<Lined<String>>) -> Result<Option<String>> {
    let fix = "where is empty; leave it out to compare every row";
    filter.map(|filter| filter.checked(|sql| !sql.trim().is_empty(), fix)).transpose()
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
