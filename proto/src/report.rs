//! Conversions for what a coordinator answers.

use rowcall_common::check::Severity;
use rowcall_common::report::{
    ColumnCount, FORMAT_VERSION, JobKind, JobState, JobStatus, Report, ReportedDatabase, ReportedWindow, Results,
    RuleOutcome, Scope, ShardCounts, ShardEvent, StructureKind, StructureNote, TableResult, Verdict,
};
use rowcall_common::{Error, Result};

use crate::field::{each_into, each_try_into, invalid, required, time_in, time_out, variant};
use crate::v1;

/// Converts an enum whose variants have the same names on both sides. Reading refuses "unspecified".
macro_rules! same_variants {
    ($name:ident, $read:ident, $($variant:ident)|+) => {
        impl From<$name> for v1::$name {
            fn from(value: $name) -> Self {
                match value {
                    $($name::$variant => Self::$variant,)+
                }
            }
        }

        fn $read(field: &str, number: i32) -> Result<$name> {
            match variant(field, number)? {
                v1::$name::Unspecified => Err(invalid(field, "is required")),
                $(v1::$name::$variant => Ok($name::$variant),)+
            }
        }
    };
}

same_variants!(JobState, state_in, Running | Finished | Cancelled | Paused | Interrupted);
same_variants!(
    Verdict,
    verdict_in,
    Equal
        | CountsEqual
        | Rechecked
        | Pass
        | Planned
        | Copied
        | Restored
        | Moved
        | Left
        | Different
        | Fail
        | Incomplete
        | Error
);
same_variants!(JobKind, kind_in, Compare | Vote | Check | Archive | Restore);
same_variants!(Severity, severity_in, Block | Warn | Info);
same_variants!(Scope, scope_in, Full | Filtered | Counts | Recheck);
same_variants!(
    StructureKind,
    structure_kind_in,
    MissingTable
        | MissingColumn
        | ExtraColumn
        | ColumnType
        | Nullability
        | Key
        | LaggingSequence
        | UnreadSequence
        | Judged
        | RowCount
        | Rule
);

impl From<Report> for v1::Report {
    fn from(report: Report) -> Self {
        let database = |ReportedDatabase { label, url }| v1::ReportedDatabase { label, url };
        Self {
            job: report.job,
            state: v1::JobState::from(report.state).into(),
            verdict: v1::Verdict::from(report.verdict).into(),
            scope: v1::Scope::from(report.scope).into(),
            databases: report.databases.into_iter().map(database).collect(),
            filter: report.filter,
            window: report.window.map(|ReportedWindow { column, from, to }| v1::Window { column, from, to }),
            time_zone: report.time_zone,
            ignored: report.ignored,
            tolerated: report.tolerated,
            hints: report.hints,
            schemas_not_compared: report.schemas_not_compared,
            target_only_tables: report.target_only_tables,
            shards: Some(report.shards.into()),
            kind: v1::JobKind::from(report.results.kind).into(),
            results: each_into(report.results.lanes),
            started: report.started.map(time_out),
            finished: report.finished.map(time_out),
            error: report.error.map(Into::into),
        }
    }
}

impl TryFrom<v1::Report> for Report {
    type Error = Error;

    fn try_from(report: v1::Report) -> Result<Self> {
        let database = |v1::ReportedDatabase { label, url }| ReportedDatabase { label, url };
        Ok(Self {
            format_version: FORMAT_VERSION,
            job: report.job,
            state: state_in("state", report.state)?,
            verdict: verdict_in("verdict", report.verdict)?,
            scope: scope_in("scope", report.scope)?,
            databases: report.databases.into_iter().map(database).collect(),
            filter: report.filter,
            window: report.window.map(|v1::Window { column, from, to }| ReportedWindow { column, from, to }),
            time_zone: report.time_zone,
            ignored: report.ignored,
            tolerated: report.tolerated,
            hints: report.hints,
            schemas_not_compared: report.schemas_not_compared,
            target_only_tables: report.target_only_tables,
            shards: required("shards", report.shards)?.into(),
            results: Results { kind: kind_in("kind", report.kind)?, lanes: each_try_into(report.results)? },
            started: time_in("started", report.started)?,
            finished: time_in("finished", report.finished)?,
            error: report.error.map(Into::into),
        })
    }
}

impl From<TableResult> for v1::TableResult {
    fn from(result: TableResult) -> Self {
        let column = |ColumnCount { column, rows }| v1::ColumnCount { column, rows };
        Self {
            schema: result.schema,
            table: result.table,
            target: result.target,
            verdict: v1::Verdict::from(result.verdict).into(),
            counts: Some(result.counts.into()),
            key: result.key,
            changed_columns: result.changed_columns.into_iter().map(column).collect(),
            structure: each_into(result.structure),
            read_from: result.read_from.map(time_out),
            read_until: result.read_until.map(time_out),
            rule: result.rule.map(Into::into),
            source_written: result.source_written,
            outvoted: result.outvoted,
            error: result.error.map(Into::into),
        }
    }
}

impl TryFrom<v1::TableResult> for TableResult {
    type Error = Error;

    fn try_from(result: v1::TableResult) -> Result<Self> {
        let column = |v1::ColumnCount { column, rows }| ColumnCount { column, rows };
        Ok(Self {
            schema: result.schema,
            table: result.table,
            target: result.target,
            verdict: verdict_in("results.verdict", result.verdict)?,
            counts: required("results.counts", result.counts)?.into(),
            key: result.key,
            changed_columns: result.changed_columns.into_iter().map(column).collect(),
            structure: each_try_into(result.structure)?,
            read_from: time_in("results.read_from", result.read_from)?,
            read_until: time_in("results.read_until", result.read_until)?,
            rule: result.rule.map(TryInto::try_into).transpose()?,
            source_written: result.source_written,
            outvoted: result.outvoted,
            error: result.error.map(Into::into),
        })
    }
}

impl From<RuleOutcome> for v1::RuleOutcome {
    fn from(RuleOutcome { r#type, severity, nulls, inherited, examined_none }: RuleOutcome) -> Self {
        Self { r#type, severity: v1::Severity::from(severity).into(), nulls, inherited, examined_none }
    }
}

impl TryFrom<v1::RuleOutcome> for RuleOutcome {
    type Error = Error;

    fn try_from(
        v1::RuleOutcome { r#type, severity, nulls, inherited, examined_none }: v1::RuleOutcome,
    ) -> Result<Self> {
        Ok(Self { r#type, severity: severity_in("results.rule.severity", severity)?, nulls, inherited, examined_none })
    }
}

impl From<StructureNote> for v1::StructureNote {
    fn from(StructureNote { kind, message, is_difference }: StructureNote) -> Self {
        Self { kind: v1::StructureKind::from(kind).into(), message, is_difference }
    }
}

impl TryFrom<v1::StructureNote> for StructureNote {
    type Error = Error;

    fn try_from(v1::StructureNote { kind, message, is_difference }: v1::StructureNote) -> Result<Self> {
        Ok(Self { kind: structure_kind_in("results.structure.kind", kind)?, message, is_difference })
    }
}

impl From<ShardCounts> for v1::ShardCounts {
    fn from(ShardCounts { total, done, failed, run }: ShardCounts) -> Self {
        Self { total, done, failed, run }
    }
}

impl From<v1::ShardCounts> for ShardCounts {
    fn from(v1::ShardCounts { total, done, failed, run }: v1::ShardCounts) -> Self {
        Self { total, done, failed, run }
    }
}

impl From<JobStatus> for v1::JobStatus {
    fn from(status: JobStatus) -> Self {
        Self {
            job: status.job,
            state: v1::JobState::from(status.state).into(),
            verdict: status.verdict.map(|verdict| v1::Verdict::from(verdict).into()),
            title: status.title,
            submitted: Some(time_out(status.submitted)),
            planning: status.planning,
            shards: Some(status.shards.into()),
            rows_read: status.rows_read,
            rows_estimated: status.rows_estimated,
            differences: status.differences,
            waiting_for: status.waiting_for,
        }
    }
}

impl TryFrom<v1::JobStatus> for JobStatus {
    type Error = Error;

    fn try_from(status: v1::JobStatus) -> Result<Self> {
        Ok(Self {
            job: status.job,
            state: state_in("state", status.state)?,
            verdict: status.verdict.map(|verdict| verdict_in("verdict", verdict)).transpose()?,
            title: status.title,
            submitted: required("submitted", time_in("submitted", status.submitted)?)?,
            planning: status.planning,
            shards: required("shards", status.shards)?.into(),
            rows_read: status.rows_read,
            rows_estimated: status.rows_estimated,
            differences: status.differences,
            waiting_for: status.waiting_for,
        })
    }
}

impl From<ShardEvent> for v1::ShardEvent {
    fn from(ShardEvent { schema, table, target, shard, attempt, counts, error }: ShardEvent) -> Self {
        Self { schema, table, target, shard, attempt, counts: Some(counts.into()), error: error.map(Into::into) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_of_a_report_survives_the_reply() {
        let report: Report = serde_json::from_str(
            r#"{"format_version": 1, "job": "j", "state": "cancelled", "verdict": "incomplete", "scope": "filtered",
            "databases": [{"label": "a", "url": "u"}], "filter": "f", "window": {"column": "c", "from": "1", "to": "2"},
            "time_zone": "UTC", "ignored": ["i"], "tolerated": ["t"], "hints": ["h"], "schemas_not_compared": ["s"],
            "target_only_tables": ["o"], "shards": {"total": 4, "done": 3, "failed": 1, "run": 2},
            "started": "2031-03-01T08:00:00.5Z", "finished": "2031-03-01T09:00:00Z",
            "error": {"code": "cancelled", "message": "m"},
            "kind": "vote", "results": [{"outvoted": true,
              "rule": {"type": "Range", "severity": "WARN", "nulls": 1, "inherited": 2, "examined_none": true},
              "source_written": true, "flagged": 8, "schema": "s", "table": "t", "target": "b", "verdict": "different", "source_rows": 1,
              "target_rows": 2, "matched": 3, "missing": 4, "extra": 5, "changed": 6, "tolerated": 7, "key": ["id"],
              "changed_columns": [{"column": "c", "rows": 6}],
              "structure": [{"kind": "missing-column", "message": "m", "is_difference": true}],
              "read_from": "2031-03-01T08:00:01Z", "read_until": "2031-03-01T08:00:02Z",
              "error": {"code": "query", "message": "q", "sqlstate": "42703"}}]}"#,
        )
        .unwrap();
        assert_eq!(Report::try_from(v1::Report::from(report.clone())), Ok(report));
    }

    #[test]
    fn an_empty_reply_is_not_read_as_a_verdict() {
        assert_eq!(verdict_in("verdict", 0).unwrap_err().message, "the field verdict is required");
    }
}
