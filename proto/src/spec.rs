//! Conversions for what a client asks.

use std::time::Duration;

use rowcall_common::archive::MoveSpec;
use rowcall_common::check::CheckSpec;
use rowcall_common::spec::{FailOn, JobSpec, Limits, Method, Pruning, ShardBy, TableSpec, VoteSpec, WindowSpec, Work};
use rowcall_common::{Error, Result};

use crate::field::{duration_in, duration_out, each_into, invalid, required, variant};
use crate::v1;
use crate::v1::submit_job_request::Work as Asked;

impl From<JobSpec> for v1::SubmitJobRequest {
    fn from(spec: JobSpec) -> Self {
        let shard_by = match spec.shard_by {
            None => v1::ShardBy::Auto,
            Some(ShardBy::Key) => v1::ShardBy::Key,
            Some(ShardBy::Time) => v1::ShardBy::Time,
        };
        let method = match spec.method {
            Method::Auto => v1::Method::Auto,
            Method::Rows => v1::Method::Rows,
            Method::Hash => v1::Method::Hash,
        };
        let databases = (spec.databases.into_iter().enumerate())
            .map(|(side, database)| v1::Database { name: spec.names.get(&side).cloned(), ..database.into() });
        let moving = |it: &MoveSpec| v1::Move {
            apply: it.apply,
            folder: it.folder.clone(),
            to_database: it.to_database,
            keep: it.keep,
            create: it.create,
            follow: it.follow,
            batch_rows: it.batch_rows,
            max_lag: it.max_lag.map(duration_out),
            columns: spec.columns.clone(),
            ignore: spec.ignore.clone(),
            renamed_columns: spec.renamed_columns.clone().into_iter().collect(),
        };
        let compare = v1::Compare {
            columns: spec.columns.clone(),
            ignore: spec.ignore.clone(),
            tolerate: spec.tolerate,
            counts: spec.counts,
            fail_on_structure: spec.fail_on.contains(&FailOn::Structure),
            fail_on_sequences: spec.fail_on.contains(&FailOn::Sequences),
            method: method.into(),
            settle: spec.settle.map(duration_out),
        };
        Self {
            databases: databases.collect(),
            tables: each_into(spec.tables),
            all_schemas: spec.all_schemas,
            key: spec.key,
            filter: spec.filter,
            window: spec.window.map(|WindowSpec { column, from, to }| v1::Window { column, from, to }),
            time_zone: spec.time_zone,
            shard_by: shard_by.into(),
            shard_rows: spec.shard_rows,
            no_values: spec.no_values,
            limits: Some(spec.limits.into()),
            idempotency_key: spec.idempotency_key,
            work: Some(match spec.work {
                Work::Compare => Asked::Compare(compare),
                Work::Archive(it) => Asked::Archive(moving(&it)),
                Work::Restore(it) => Asked::Restore(moving(&it)),
                Work::Vote(VoteSpec { sql, judge }) => Asked::Vote(v1::Vote { compare: Some(compare), sql, judge }),
                Work::Check(CheckSpec { rules, has_baseline, fits, .. }) => {
                    Asked::Check(v1::Check { rules, baseline: has_baseline, fits })
                }
            }),
        }
    }
}

impl TryFrom<v1::SubmitJobRequest> for JobSpec {
    type Error = Error;

    fn try_from(request: v1::SubmitJobRequest) -> Result<Self> {
        let mut renamed_columns = Default::default();
        let mut moving = |work: fn(MoveSpec) -> Work, it: v1::Move| {
            let v1::Move { apply, folder, to_database, keep, create, follow, batch_rows, columns, ignore, .. } = it;
            let max_lag = duration_in("max_lag", it.max_lag)?;
            renamed_columns = it.renamed_columns.into_iter().collect();
            let work = work(MoveSpec { apply, folder, to_database, keep, create, follow, batch_rows, max_lag });
            Ok::<_, Error>((work, v1::Compare { columns, ignore, ..Default::default() }))
        };
        let (work, compare) = match required("compare", request.work)? {
            Asked::Compare(compare) => (Work::Compare, compare),
            Asked::Archive(it) => moving(Work::Archive, it)?,
            Asked::Restore(it) => moving(Work::Restore, it)?,
            Asked::Check(v1::Check { rules, baseline, fits }) => {
                (Work::Check(CheckSpec { rules, rules_file: None, has_baseline: baseline, fits }), Default::default())
            }
            Asked::Vote(v1::Vote { compare, sql, judge }) => {
                (Work::Vote(VoteSpec { sql, judge }), compare.unwrap_or_default())
            }
        };
        if request.tables.iter().any(|table| table.name.is_empty()) {
            return Err(invalid("tables.name", "is required"));
        }
        if request.window.as_ref().is_some_and(|window| window.column.is_empty()) {
            return Err(invalid("window.column", "is required"));
        }
        let (names, databases) = request.databases.into_iter().map(v1::Database::into_named).collect::<Result<_>>()?;
        Ok(Self {
            work,
            databases,
            names: JobSpec::names_by_side(names),
            tables: each_into(request.tables),
            all_schemas: request.all_schemas,
            key: request.key,
            columns: compare.columns,
            ignore: compare.ignore,
            filter: request.filter,
            window: request.window.map(|v1::Window { column, from, to }| WindowSpec { column, from, to }),
            time_zone: request.time_zone,
            tolerate: compare.tolerate,
            shard_by: match variant("shard_by", request.shard_by)? {
                v1::ShardBy::Auto => None,
                v1::ShardBy::Key => Some(ShardBy::Key),
                v1::ShardBy::Time => Some(ShardBy::Time),
            },
            shard_rows: request.shard_rows,
            method: match variant("compare.method", compare.method)? {
                v1::Method::Auto => Method::Auto,
                v1::Method::Rows => Method::Rows,
                v1::Method::Hash => Method::Hash,
            },
            counts: compare.counts,
            fail_on: [(compare.fail_on_structure, FailOn::Structure), (compare.fail_on_sequences, FailOn::Sequences)]
                .into_iter()
                .filter_map(|(is_set, finding)| is_set.then_some(finding))
                .collect(),
            named: None,
            renamed_columns,
            no_values: request.no_values,
            settle: duration_in("compare.settle", compare.settle)?,
            recheck_of: None,
            idempotency_key: request.idempotency_key,
            limits: request.limits.unwrap_or_default().try_into()?,
        })
    }
}

impl From<TableSpec> for v1::Table {
    fn from(TableSpec { name, target_name }: TableSpec) -> Self {
        Self { name, target_name }
    }
}

impl From<v1::Table> for TableSpec {
    fn from(v1::Table { name, target_name }: v1::Table) -> Self {
        Self { name, target_name }
    }
}

impl From<Limits> for v1::Limits {
    fn from(Limits { max_connections, stall_timeout, max_rows_per_second, max_duration }: Limits) -> Self {
        let (stall_timeout, max_duration) = (stall_timeout.map(duration_out), max_duration.map(duration_out));
        Self { max_connections, stall_timeout, max_rows_per_second, max_duration }
    }
}

impl TryFrom<v1::Limits> for Limits {
    type Error = Error;

    fn try_from(limits: v1::Limits) -> Result<Self> {
        let positive = |field, duration| match duration_in(field, duration)? {
            Some(Duration::ZERO) => Err(invalid(field, "must be more than zero")),
            duration => Ok(duration),
        };
        Ok(Self {
            max_connections: limits.max_connections,
            stall_timeout: positive("limits.stall_timeout", limits.stall_timeout)?,
            max_rows_per_second: limits.max_rows_per_second,
            max_duration: positive("limits.max_duration", limits.max_duration)?,
        })
    }
}

impl v1::RecheckJobRequest {
    pub fn new(job: String, settle: Option<Duration>) -> Self {
        Self { job, settle: settle.map(duration_out) }
    }

    pub fn settle(&self) -> Result<Option<Duration>> {
        duration_in("settle", self.settle)
    }
}

impl From<Pruning> for v1::PruneJobsRequest {
    fn from(pruning: Pruning) -> Self {
        match pruning {
            Pruning::Jobs(jobs) => Self { jobs, older_than: None },
            Pruning::OlderThan(age) => Self { jobs: Vec::new(), older_than: Some(duration_out(age)) },
        }
    }
}

impl TryFrom<v1::PruneJobsRequest> for Pruning {
    type Error = Error;

    fn try_from(v1::PruneJobsRequest { jobs, older_than }: v1::PruneJobsRequest) -> Result<Self> {
        match (jobs.is_empty(), duration_in("older_than", older_than)?) {
            (false, None) => Ok(Self::Jobs(jobs)),
            (true, Some(age)) => Ok(Self::OlderThan(age)),
            _ => Err(invalid("jobs", "or the field older_than is required, and not both")),
        }
    }
}

#[cfg(test)]
mod tests {
    use rowcall_common::spec::Database;

    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn every_setting_of_a_job_survives_the_request() {
        let spec = JobSpec {
            work: Work::Vote(VoteSpec { sql: Some("SELECT 1".into()), judge: Some("floor".into()) }),
            databases: vec![
                Database { label: "a".into(), url: "postgres://a".into(), ..Default::default() },
                Database { label: "b".into(), ..Default::default() },
            ],
            names: [(1, "replica".into())].into(),
            tables: vec![TableSpec { name: "t".into(), target_name: Some("u".into()) }],
            all_schemas: true,
            key: words("k l"),
            columns: words("c d"),
            ignore: words("i"),
            filter: Some("k > 1".into()),
            window: Some(WindowSpec { column: "made".into(), from: Some("-1d".into()), to: Some("-1h".into()) }),
            time_zone: Some("UTC".into()),
            tolerate: words("case"),
            shard_by: Some(ShardBy::Time),
            shard_rows: Some(7),
            method: Method::Hash,
            counts: true,
            fail_on: vec![FailOn::Sequences],
            named: None,
            renamed_columns: Default::default(),
            no_values: true,
            settle: Some(Duration::ZERO),
            recheck_of: None,
            limits: Limits {
                max_connections: Some(2),
                stall_timeout: Some(Duration::from_millis(1500)),
                max_rows_per_second: Some(9),
                max_duration: Some(Duration::from_secs(3)),
            },
            idempotency_key: Some("once".into()),
        };
        let received = JobSpec::try_from(v1::SubmitJobRequest::from(spec.clone())).unwrap();
        assert_eq!(serde_json::json!(received), serde_json::json!(spec));
    }

    #[test]
    fn a_bad_request_is_refused_by_the_name_of_its_field() {
        let refusal = |request: v1::SubmitJobRequest| JobSpec::try_from(request).unwrap_err().message;
        assert_eq!(refusal(v1::SubmitJobRequest::default()), "the field compare is required");
        let request = v1::SubmitJobRequest { shard_by: 9, ..JobSpec::default().into() };
        assert_eq!(refusal(request), "the field shard_by has the unknown value 9");
        let both = v1::Database { name: Some("main".into()), url: "postgres://a".into(), ..Default::default() };
        let request = v1::SubmitJobRequest { databases: vec![both], ..JobSpec::default().into() };
        assert_eq!(refusal(request), "the field name of a database goes with neither a url nor secrets");
    }
}
