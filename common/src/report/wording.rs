//! What a person is told of each kind of job: the words that the terminal, the pages and alerts share.
//! None holds a row's value.

use std::collections::BTreeSet;

use super::{Counts, Grade, JobKind, JobState, Report, RuleOutcome, Scope, TableResult, Verdict};
use crate::Error;
use crate::check::Severity;
use crate::spec::NO_MAJORITY;
use crate::text::{count, number, word};

impl JobKind {
    /// Whether it holds sides against each other, so that a key can be read again or repaired.
    pub fn compares(self) -> bool {
        matches!(self, Self::Compare | Self::Vote)
    }

    /// What a table has one result for.
    pub fn lane(self) -> &'static str {
        match self {
            Self::Compare => "target",
            Self::Vote => "node",
            Self::Check => "rule",
            Self::Archive | Self::Restore => "destination",
        }
    }

    /// Names one result.
    pub fn place(self, table: &str, lane: &str) -> String {
        match self {
            Self::Compare | Self::Vote => format!("{table} in {lane}"),
            Self::Check => format!("{table}: {lane}"),
            Self::Archive | Self::Restore => format!("{table} to {lane}"),
        }
    }

    /// What `job diffs` lists.
    pub fn finding(self) -> &'static str {
        match self {
            Self::Compare | Self::Vote => "difference",
            Self::Check => "violation",
            Self::Archive | Self::Restore => "left row",
        }
    }

    /// The rows that a lane read, by name.
    pub fn rows(self, counts: Counts) -> Vec<(&'static str, u64)> {
        match self {
            Self::Compare => vec![("source rows", counts.source_rows), ("target rows", counts.target_rows)],
            Self::Vote => vec![("rows", counts.target_rows)],
            Self::Check => vec![("rows", counts.source_rows)],
            Self::Archive | Self::Restore => vec![("matching", counts.source_rows), ("moved", counts.matched)],
        }
    }

    /// What a lane found, by name.
    pub fn found(self, counts: Counts) -> Vec<(&'static str, u64)> {
        let differences = vec![("missing", counts.missing), ("extra", counts.extra), ("changed", counts.changed)];
        match self {
            Self::Compare => differences,
            Self::Vote => [differences, vec![("split", counts.flagged)]].concat(),
            Self::Check => vec![("violations", counts.flagged)],
            Self::Archive | Self::Restore => vec![("left", counts.flagged)],
        }
    }

    /// Such as "2 missing, 1 changed", or empty.
    pub fn found_text(self, result: &TableResult) -> String {
        let counts = result.counts;
        if let Some(rule) = &result.rule {
            let violations = (counts.flagged > 0).then(|| count(counts.flagged, "violation"));
            let inherited = rule.inherited.filter(|_| counts.flagged > 0);
            let origins =
                inherited.map(|old| format!("{} inherited, {} introduced", number(old), number(counts.flagged - old)));
            let vacuous = rule.examined_none.then(|| "it examined no value".to_owned());
            return [violations, origins, vacuous].into_iter().flatten().collect::<Vec<_>>().join(", ");
        }
        let mut found = self.found(counts);
        found.extend([("unsettled", counts.unsettled), ("in structure", result.structural_differences())]);
        found.push(("tolerated", counts.tolerated));
        let found = found.into_iter().filter(|(_, n)| *n > 0);
        found.map(|(name, n)| format!("{} {name}", number(n))).collect::<Vec<_>>().join(", ")
    }

    /// A lane's own outcome in a word or two, and how good that is.
    pub fn standing(self, result: &TableResult) -> (String, Grade) {
        match self {
            Self::Check if result.verdict == Verdict::Fail => {
                (format!("fail {}", word(result.rule.as_ref().map(|rule| rule.severity))), Grade::Bad)
            }
            Self::Vote if result.error.is_some() => (word(Verdict::Incomplete), Grade::Unchecked),
            Self::Vote if result.outvoted => ("outvoted".into(), Grade::Bad),
            Self::Vote if result.target == NO_MAJORITY && self.is_faulty(result) => ("split".into(), Grade::Bad),
            Self::Vote if result.verdict.grade() != Grade::Good => ("not-outvoted".into(), Grade::Good),
            _ => (word(result.verdict), result.verdict.grade()),
        }
    }

    /// Whether something wrong was found in this lane itself, though it may not have been read through.
    pub fn is_faulty(self, result: &TableResult) -> bool {
        let found = result.counts.differences() + result.structural_differences() > 0;
        match self {
            Self::Compare => found || result.verdict == Verdict::Different,
            Self::Vote | Self::Archive | Self::Restore => found || result.outvoted,
            Self::Check => found && result.verdict != Verdict::Pass,
        }
    }

    /// A vote's lane for what has no majority is worth showing only if it holds something.
    pub fn is_worth_showing(self, result: &TableResult) -> bool {
        self != Self::Vote || result.target != NO_MAJORITY || self.is_faulty(result) || result.counts.unsettled > 0
    }
}

impl Report {
    /// With its schema, if the report has several.
    pub fn table_namer(&self) -> impl Fn(&TableResult) -> String + use<> {
        let several = self.results.iter().any(|result| result.schema != self.results[0].schema);
        move |result| if several { format!("{}.{}", result.schema, result.table) } else { result.table.clone() }
    }

    /// How many tables have such a lane.
    pub fn tables_where(&self, is: impl Fn(&TableResult) -> bool) -> u64 {
        self.results.by_table().filter(|lanes| lanes.iter().any(&is)).count() as u64
    }

    /// Each table's rows once, however many lanes read them.
    pub fn rows(&self) -> u64 {
        self.results.by_table().filter_map(|lanes| lanes.iter().map(|lane| lane.counts.source_rows).max()).sum()
    }

    /// What the verdict rests on, such as "3 differences in 1 of 4 tables".
    pub fn headline(&self) -> String {
        let kind = self.results.kind;
        let all = self.tables_where(|_| true);
        let share =
            |some| if all == 1 { count(1, "table") } else { format!("{} of {}", number(some), count(all, "table")) };
        let faulty = self.tables_where(|result| kind.is_faulty(result));
        let mut parts = Vec::new();
        if self.state != JobState::Finished {
            parts.push(format!("{} with {}", word(self.state), self.shards.text()));
        } else if self.verdict.grade() == Grade::Unchecked && kind.compares() {
            let unchecked = self.tables_where(|result| result.verdict.grade() == Grade::Unchecked);
            parts.push(format!("{} not fully checked", share(unchecked)));
        }
        match self.verdict {
            _ if kind == JobKind::Check => parts.push(self.rules_headline()),
            _ if !kind.compares() => parts.push(self.moves_headline()),
            Verdict::Equal | Verdict::CountsEqual => {
                parts.push(format!("{} in {}", count(self.rows(), "row"), count(all, "table")));
            }
            Verdict::Rechecked => parts.push("no difference is left".to_owned()),
            Verdict::Different if faulty == 0 => {
                parts.push(format!("{} only in a target", count(self.target_only_tables.len() as u64, "table")));
            }
            _ if faulty == 0 => {}
            _ if self.scope == Scope::Counts => parts.push(share(faulty)),
            _ => {
                let found = self.results.iter().map(|it| it.counts.differences() + it.structural_differences()).sum();
                parts.push(format!("{} in {}", count(found, kind.finding()), share(faulty)));
            }
        }
        let outliers: BTreeSet<_> = self.results.iter().filter(|it| it.outvoted).map(|it| &*it.target).collect();
        parts.extend((!outliers.is_empty()).then(|| format!("outvoted: {}", Vec::from_iter(outliers).join(", "))));
        let scope = match self.scope {
            Scope::Full => "",
            Scope::Filtered if kind == JobKind::Archive => "",
            Scope::Counts => "; only row counts were compared, not the rows",
            Scope::Filtered => ", within the filter",
            Scope::Recheck => "; only the keys that had differed were read",
        };
        parts.join("; ") + scope
    }

    fn moves_headline(&self) -> String {
        let mut total = Counts::default();
        self.results.iter().for_each(|result| total += result.counts);
        let (tables, left) = (count(self.tables_where(|_| true), "table"), number(total.flagged));
        let unfinished = self.tables_where(|result| result.verdict == Verdict::Incomplete);
        match self.verdict {
            Verdict::Planned => {
                format!(
                    "{} would go from {tables}, and {left} would stay; nothing was written",
                    count(total.source_rows - total.flagged, "row")
                )
            }
            _ if unfinished > 0 => format!(
                "{} of {tables} refused or unfinished, after {}",
                number(unfinished),
                count(total.matched, "row")
            ),
            Verdict::Left => format!("{} of {tables} arrived, and {left} did not", count(total.matched, "row")),
            _ => format!("{} of {tables}", count(total.matched, "row")),
        }
    }

    fn rules_headline(&self) -> String {
        let rules = |is: &dyn Fn(&TableResult, &RuleOutcome) -> bool| {
            self.results.iter().filter(|result| result.rule.as_ref().is_some_and(|rule| is(result, rule))).count()
                as u64
        };
        let failed = |severity| rules(&|result, rule| result.verdict == Verdict::Fail && rule.severity == severity);
        let others = [
            (failed(Severity::Block), "failed as BLOCK"),
            (failed(Severity::Warn), "failed as WARN"),
            (failed(Severity::Info), "failed as INFO"),
            (rules(&|result, _| result.verdict == Verdict::Error), "could not be checked"),
            (rules(&|_, rule| rule.examined_none), "examined no value"),
        ];
        let passed = rules(&|result, _| result.verdict == Verdict::Pass);
        let passed = format!("{} of {} passed", number(passed), count(self.results.len() as u64, "rule"));
        let others = others.into_iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{} {what}", number(n)));
        [passed].into_iter().chain(others).collect::<Vec<_>>().join(", ")
    }

    /// A line for each lane that needs attention. An error is given by its code, since its message can quote a value.
    pub fn findings(&self) -> Vec<String> {
        let (kind, name) = (self.results.kind, self.table_namer());
        let telling = self.results.iter().filter(|it| kind.is_worth_showing(it));
        let telling = telling.filter(|it| kind.is_faulty(it) || kind.standing(it).1 != Grade::Good);
        let line = |result: &TableResult| {
            let error = result.error.as_ref().map(Error::codes);
            let parts = [kind.standing(result).0, kind.found_text(result)].into_iter().chain(error);
            let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
            format!("{}: {}", kind.place(&name(result), &result.target), parts.join(", "))
        };
        telling.map(line).collect()
    }
}

impl super::ShardCounts {
    pub fn text(self) -> String {
        let failures = if self.failed > 0 { format!(", {} failed", number(self.failed)) } else { String::new() };
        format!("{} of {} done{failures}", number(self.done), count(self.total, "shard"))
    }
}
