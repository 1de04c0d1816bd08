//! Builds a job's report from the store alone. A result is incomplete until the store proves otherwise.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rowcall_common::check::{Rule, Severity};
use rowcall_common::report::{
    ColumnCount, Counts, FORMAT_VERSION, JobKind, JobState, Report, ReportedDatabase, ReportedWindow, Results,
    RuleOutcome, Scope, StructureKind, StructureNote, TableResult, Verdict,
};
use rowcall_common::shard::Details;
use rowcall_common::spec::FailOn;
use rowcall_common::text::count;
use rowcall_common::value::Tolerances;
use rowcall_common::{Code, Error, Result};

use crate::store::{JobRow, Store, Totals};

pub(crate) fn build(store: &Store, job: JobRow) -> Result<Report> {
    let JobRow { key, id, spec, state, error, survey, run, started, finished, .. } = job;
    let survey = survey.unwrap_or_default();
    let label = |side: usize| spec.databases[side].label.clone();
    let mut results = Vec::new();
    let (mut ignored, mut hints, mut by_hint) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());

    let (mut own_filters, mut own_tolerances) = (BTreeSet::new(), BTreeSet::new());
    ignored.extend(survey.excluded.iter().map(|table| format!("{table}.*")));

    for row in store.results(key)? {
        let table = survey.table(row.position, row.side);
        for own in spec.settings(&survey.tables[row.position].settings) {
            own_filters.extend(own.filter.iter().map(|filter| format!("{}: {filter}", table.name)));
            own_tolerances
                .extend(Tolerances::parse(&own.tolerate)?.names().iter().map(|rule| format!("{}: {rule}", table.name)));
        }
        let Totals { mut tally, read_from, read_until, source_written, error: shard_error } = store.totals(&row)?;
        let paired = row.paired.unwrap_or_default();
        tally.counts.matched += row.moved;
        tally.counts.source_rows += paired.rows + row.moved;
        tally.counts.target_rows += paired.rows;
        let differs = tally.counts.differences() > 0
            || (spec.counts && spec.vote().is_none() && tally.counts.source_rows != tally.counts.target_rows)
            || paired.structure.iter().any(|note| note.is_difference);
        let unsettled = (tally.counts.unsettled > 0).then(|| unsettled(tally.counts.unsettled));
        let verdict = match (row.complete && unsettled.is_none(), differs) {
            (false, _) => Verdict::Incomplete,
            (true, true) => Verdict::Different,
            (true, false) if spec.recheck_of.is_some() => Verdict::Rechecked,
            (true, false) if spec.counts => Verdict::CountsEqual,
            (true, false) => Verdict::Equal,
        };
        let columns = paired.layout.as_ref().map_or(&[][..], |layout| &layout.columns);
        let column_count =
            |(place, rows): (u32, u64)| Some(ColumnCount { column: columns.get(place as usize)?.clone(), rows });
        let mut changed_columns: Vec<_> =
            tally.details.by_column.clone().into_iter().filter_map(column_count).collect();
        changed_columns.sort_by_key(|column| std::cmp::Reverse(column.rows));
        tally.details.by_hint.clone().into_iter().for_each(|(rule, count)| *by_hint.entry(rule).or_default() += count);
        ignored.extend(paired.ignored.iter().map(|column| format!("{}.{column}", table.name)));
        hints.extend(paired.hints.iter().map(|hint| format!("{}: {hint}", table.name)));
        let result = results.push_mut(TableResult {
            schema: table.schema.clone(),
            table: table.name.clone(),
            target: survey.label(&spec, row.side).to_owned(),
            verdict,
            counts: tally.counts,
            key: paired.layout.map(|layout| layout.key().to_vec()).unwrap_or_default(),
            changed_columns,
            structure: paired.structure,
            read_from,
            read_until,
            source_written,
            outvoted: false,
            rule: None,
            error: row
                .error
                .or(shard_error)
                .or_else(|| error.clone().or(unfinished(state)))
                .filter(|_| !row.complete)
                .or(unsettled),
        });
        if let Some(moving) = spec.moving() {
            result.verdict = match result.verdict {
                Verdict::Incomplete => Verdict::Incomplete,
                _ if !moving.apply => Verdict::Planned,
                Verdict::Different => Verdict::Left,
                _ if spec.kind() == JobKind::Restore => Verdict::Restored,
                _ if moving.keep => Verdict::Copied,
                _ => Verdict::Moved,
            };
        }
        if let Some(check) = spec.check() {
            conclude_rule(result, &survey.rules[row.side].rule, &tally.details, check.has_baseline, survey.now);
        }
    }

    if spec.vote().is_some() {
        results.chunks_mut(spec.databases.len() + 1).for_each(|lanes| conclude_vote(lanes, spec.counts));
    }
    let worst = results.iter().map(share_of_verdict).max().filter(|_| error.is_none());
    let has_surplus = survey.target_only_tables.values().any(|tables| !tables.is_empty());
    let fails_on_surplus = has_surplus && spec.fail_on.contains(&FailOn::Structure);
    let worst = worst.map(|worst| if fails_on_surplus { worst.max(Verdict::Different) } else { worst });
    let query = spec.vote().and_then(|vote| vote.sql.as_ref()).map(|sql| format!("the rows of {sql}"));
    let filter = Vec::from_iter(query.into_iter().chain(spec.filter.clone()).chain(own_filters));
    let window = survey.clock.window.map(|window| ReportedWindow {
        column: window.column,
        from: window.from.map(|end| end.to_string()),
        to: window.to.map(|end| end.to_string()),
    });
    let filtered = !filter.is_empty() || spec.is_bounded_in_time();
    let target_only =
        survey.target_only_tables.iter().flat_map(|(side, tables)| tables.iter().map(move |table| (*side, table)));
    Ok(Report {
        format_version: FORMAT_VERSION,
        job: id,
        state,
        verdict: worst.unwrap_or(Verdict::Incomplete),
        scope: if spec.recheck_of.is_some() {
            Scope::Recheck
        } else if spec.counts {
            Scope::Counts
        } else if filtered {
            Scope::Filtered
        } else {
            Scope::Full
        },
        databases: spec
            .databases
            .iter()
            .map(|database| ReportedDatabase { label: database.label.clone(), url: database.url.clone() })
            .collect(),
        window,
        time_zone: survey.clock.time_zone,
        ignored: ignored.into_iter().collect(),
        tolerated: Tolerances::parse(&spec.tolerate)?.names().into_iter().chain(own_tolerances).collect(),
        hints: by_hint.into_iter().map(tolerance_hint).chain(hints).collect(),
        schemas_not_compared: survey.schemas_not_compared,
        target_only_tables: target_only.map(|(side, table)| format!("{}: {table}", label(side))).collect(),
        filter: (!filter.is_empty()).then(|| filter.join("; ")),
        shards: store.shard_counts(key, run)?.0,
        results: Results { kind: spec.kind(), lanes: results },
        started,
        finished,
        error,
    })
}

/// What a result makes of its job. Only a BLOCK rule fails a check.
fn share_of_verdict(result: &TableResult) -> Verdict {
    match result.verdict {
        Verdict::Error => Verdict::Incomplete,
        Verdict::Fail if result.rule.as_ref().is_some_and(|rule| rule.severity != Severity::Block) => Verdict::Pass,
        verdict => verdict,
    }
}

fn conclude_rule(result: &mut TableResult, rule: &Rule, details: &Details, has_baseline: bool, now: Timestamp) {
    let (is_complete, Counts { source_rows: rows, flagged, .. }) =
        (result.verdict != Verdict::Incomplete, result.counts);
    let fault = rule.fault_of_table(rows, details.newest, now).filter(|_| is_complete);
    result.structure.extend(fault.map(|message| StructureNote {
        kind: StructureKind::Rule,
        message,
        is_difference: true,
    }));
    result.verdict = match (is_complete, result.structure.is_empty() && rule.threshold.allows(flagged, rows)) {
        (false, _) => Verdict::Error,
        (true, true) => Verdict::Pass,
        (true, false) => Verdict::Fail,
    };
    let blames_rows = !rule.test.is_on_the_table();
    result.rule = Some(RuleOutcome {
        r#type: rule.test.name().to_owned(),
        severity: rule.severity,
        nulls: details.nulls,
        inherited: (has_baseline && blames_rows && is_complete).then_some(details.inherited),
        examined_none: is_complete && blames_rows && rows == details.nulls && flagged == 0,
    });
}

/// Names the outvoted among one table's lanes. A node is no better off than the vote as a whole.
fn conclude_vote(lanes: &mut [TableResult], only_counts: bool) {
    let [nodes @ .., undecided] = lanes else { return };
    if only_counts {
        vote_on_counts(nodes, undecided);
    }
    if nodes.iter().any(|node| node.error.is_some()) {
        undecided.verdict = Verdict::Incomplete;
        // The nodes' own errors say why.
        undecided.error.take_if(|error| error.code == Code::Cancelled);
    }
    for node in nodes {
        node.outvoted |= node.counts.differences() + node.structural_differences() > 0;
        node.verdict =
            node.verdict.max(undecided.verdict).max(if node.outvoted { Verdict::Different } else { Verdict::Equal });
    }
}

fn vote_on_counts(nodes: &mut [TableResult], undecided: &mut TableResult) {
    let counted = |node: &TableResult| {
        (node.verdict != Verdict::Incomplete && node.read_from.is_some()).then_some(node.counts.target_rows)
    };
    let counts: Vec<_> = nodes.iter().filter_map(counted).collect();
    let votes = |rows: &u64| counts.iter().filter(|other| *other == rows).count();
    match counts.iter().find(|rows| 2 * votes(rows) > nodes.len() || votes(rows) == counts.len()) {
        Some(rows) => nodes.iter_mut().for_each(|node| node.outvoted = counted(node).is_some_and(|own| own != *rows)),
        None if counts.is_empty() => {}
        None => {
            let message = "no count of rows has a majority".to_owned();
            undecided.structure.push(StructureNote { kind: StructureKind::RowCount, message, is_difference: true });
            undecided.verdict = undecided.verdict.max(Verdict::Different);
        }
    }
}

fn unsettled(keys: u64) -> Error {
    Code::Unsettled.error(format!(
        "{} never held still; `rowcall job diffs` lists them, and a rerun or a longer --settle may settle them",
        count(keys, "key")
    ))
}

fn unfinished(state: JobState) -> Option<Error> {
    match state {
        JobState::Running => None,
        JobState::Cancelled => Some(Code::Cancelled.error("the job was cancelled before this was read")),
        JobState::Paused => Some(Code::Cancelled.error("the job was paused before this was read")),
        JobState::Interrupted | JobState::Finished => {
            Some(Code::Cancelled.error("the job stopped before this was read"))
        }
    }
}

fn tolerance_hint((rule, count): (String, u64)) -> String {
    let how = match rule.split('=').next().unwrap_or_default() {
        "empty-is-null" => "by being empty on one side and NULL on the other",
        "newlines" => "in line ends",
        "trailing-spaces" => "in trailing blanks",
        "case" => "in letter case",
        "time" => "by the rounding of a time",
        _ => "in the last digits of a float",
    };
    let values = if count == 1 { "value differs" } else { "values differ" };
    format!("{count} {values} only {how}; --tolerate {rule} accepts that")
}
