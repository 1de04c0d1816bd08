//! A report in words. Every text here is printable, and still has to be escaped for its format.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use rowcall_common::check::Severity;
use rowcall_common::report::{Counts, Grade, JobKind, JobState, Report, Scope, TableResult, Verdict};
use rowcall_common::text::{count, number, printable, word};
use rowcall_common::{Code, Error};

use super::evidence::{MapCell, Samples};

/// How many tables the grid shows before the findings. The rest follow them.
const LEADING_TABLES: usize = 12;
const RANKED_COLUMNS: usize = 12;

pub(super) struct View {
    pub job: String,
    pub kind: JobKind,
    pub running: bool,
    pub verdict: String,
    /// What the verdict does and does not say.
    pub meaning: String,
    /// Why the job as a whole is incomplete.
    pub failure: Option<String>,
    /// The job is different though no result is, since a table that only a target has can be made to count.
    pub differs_as_a_whole: bool,
    pub times: String,
    pub figures: Vec<(&'static str, String)>,
    /// Label and URL, the source first.
    pub databases: Vec<(String, String)>,
    pub targets: Vec<String>,
    /// All that was ignored, tolerated or not checked.
    pub limits: Vec<(&'static str, Vec<String>)>,
    pub hints: Vec<String>,
    /// In the report's order.
    pub results: Vec<Outcome>,
    /// Each table's places in `results`. Those that need attention come first.
    tables: Vec<Vec<usize>>,
}

/// One table against one target.
pub(super) struct Outcome {
    pub place: usize,
    finding: &'static str,
    /// A rule that is only a warning fails no test.
    pub fails: bool,
    pub table: String,
    pub target: String,
    pub verdict: String,
    pub differs: bool,
    pub incomplete: bool,
    /// Unsettled keys too, since they are listed with them.
    pub differences: u64,
    /// Such as "2 missing, 1 changed", or empty.
    pub found: String,
    pub rows: String,
    pub read: String,
    pub key: Vec<String>,
    pub structure: Vec<String>,
    pub error: Option<String>,
    pub columns: Vec<RankedColumn>,
    pub more_columns: usize,
    pub map: Vec<MapCell>,
    pub samples: Option<Samples>,
}

pub(super) struct RankedColumn {
    pub name: String,
    pub rows: String,
    /// Of the changed rows.
    pub percent: u64,
}

impl View {
    pub fn new(report: &Report, with_values: bool) -> Self {
        let all = &report.results;
        let (kind, name) = (all.kind, report.table_namer());
        let outcome = |(place, result)| Outcome::new(kind, place, result, &name(result), with_values);
        let results: Vec<_> = all.iter().enumerate().map(outcome).collect();

        let places: Vec<_> = (0..all.len()).collect();
        let same_table = |a: &usize, b: &usize| (&all[*a].schema, &all[*a].table) == (&all[*b].schema, &all[*b].table);
        let mut tables: Vec<_> = places.chunk_by(same_table).map(<[_]>::to_vec).collect();
        let any = |table: &[usize], is: fn(&Outcome) -> bool| table.iter().any(|place| is(&results[*place]));
        tables.sort_by_cached_key(|table| {
            let differences: u64 = table.iter().map(|place| results[*place].differences).sum();
            Reverse((any(table, |it| it.differs), any(table, |it| it.incomplete), differences))
        });
        let tables_where = |is| tables.iter().filter(|table| any(table, is)).count() as u64;

        let mut total = Counts::default();
        all.iter().for_each(|result| total += result.counts);
        let only_counted = report.scope == Scope::Counts;
        let rows = match (kind, only_counted) {
            (JobKind::Compare, true) => "source rows counted",
            (JobKind::Compare, false) => "source rows read",
            (_, true) => "rows counted",
            (_, false) => "rows read",
        };
        let mut figures = vec![
            (if tables.len() == 1 { "table" } else { "tables" }, number(tables.len() as u64)),
            (rows, number(report.rows())),
        ];
        if !only_counted {
            figures.extend(kind.found(total).into_iter().map(|(name, rows)| (name, number(rows))));
        }
        figures.extend((total.unsettled > 0).then(|| ("unsettled", number(total.unsettled))));

        let failure = report.error.as_ref().map(|error| cause(error, with_values));
        let databases: Vec<_> = report.databases.iter().map(|it| (shown(&it.label), shown(&it.url))).collect();
        Self {
            job: report.job.clone(),
            running: report.state == JobState::Running,
            verdict: word(report.verdict),
            meaning: meaning(
                report,
                tables.len() as u64,
                tables_where(|it| it.differs),
                tables_where(|it| it.incomplete),
            ),
            limits: limits(report, &results, failure.as_ref(), total),
            failure: failure.or_else(|| all.is_empty().then(|| "no table has been read".into())),
            differs_as_a_whole: report.verdict == Verdict::Different && tables_where(|it| it.differs) == 0,
            times: span(report.started, report.finished),
            figures,
            kind,
            targets: all.by_table().next().unwrap_or_default().iter().map(|lane| shown(&lane.target)).collect(),
            databases,
            hints: all_shown(&report.hints),
            results,
            tables,
        }
    }

    pub fn has_source(&self) -> bool {
        self.kind == JobKind::Compare
    }

    /// Whether every table has the same lanes, which can then be a grid's columns.
    pub fn is_a_grid(&self) -> bool {
        self.kind.compares()
    }

    pub fn glossary(&self) -> &'static str {
        match self.kind {
            JobKind::Compare => "Missing: only the source has the key. Extra: only the target has it.",
            JobKind::Vote => {
                "Missing: the majority has the key. Extra: the majority lacks it. Split: no version has a majority."
            }
            JobKind::Archive | JobKind::Restore => "Left: the row did not arrive, for the reason given.",
            JobKind::Check => {
                "Only a BLOCK rule fails the check. Inherited: the row breaks the rule in the baseline too."
            }
        }
    }

    pub fn leading_tables(&self) -> Vec<Vec<&Outcome>> {
        self.grid().take(LEADING_TABLES).collect()
    }

    pub fn other_tables(&self) -> Vec<Vec<&Outcome>> {
        self.grid().skip(LEADING_TABLES).collect()
    }

    pub fn grid(&self) -> impl Iterator<Item = Vec<&Outcome>> {
        self.tables.iter().map(|table| table.iter().map(|place| &self.results[*place]).collect())
    }

    pub fn findings(&self) -> Vec<&Outcome> {
        self.grid().flatten().filter(|outcome| outcome.has_findings()).collect()
    }

    /// JUnit's counts of tests, failures and errors. A failure of the job is a test of its own.
    pub fn tests(&self) -> (usize, usize, usize) {
        let (job, whole) = (usize::from(self.failure.is_some()), usize::from(self.differs_as_a_whole));
        let failures = self.results.iter().filter(|it| it.fails && !it.incomplete).count();
        (
            self.results.len() + job + whole,
            failures + whole,
            self.results.iter().filter(|it| it.incomplete).count() + job,
        )
    }
}

impl Outcome {
    fn new(kind: JobKind, place: usize, result: &TableResult, table: &str, with_values: bool) -> Self {
        let counts = result.counts;
        let rows = match (result.read_from, counts.source_rows, counts.target_rows) {
            (None, 0, _) => "no row read".into(),
            (_, matching, _) if matches!(kind, JobKind::Archive | JobKind::Restore) => {
                format!("{} of {}", number(counts.matched), count(matching, "row"))
            }
            _ if kind != JobKind::Compare => count(kind.rows(counts)[0].1, "row"),
            (_, source, target) if source == target => count(source, "row"),
            (_, source, target) => format!("{}, {} in the target", count(source, "row"), number(target)),
        };
        let ranked = result.changed_columns.iter().take(RANKED_COLUMNS).map(|column| RankedColumn {
            name: shown(&column.column),
            rows: number(column.rows),
            percent: (column.rows * 100).div_ceil(counts.changed.max(1)),
        });
        let (verdict, grade) = kind.standing(result);
        let incomplete = grade == Grade::Unchecked;
        let error = result.error.as_ref().map(|error| cause(error, with_values));
        Self {
            place,
            finding: kind.finding(),
            fails: kind.is_faulty(result) && result.rule.as_ref().is_none_or(|rule| rule.severity == Severity::Block),
            table: shown(table),
            target: shown(&result.target),
            verdict,
            differs: kind.is_faulty(result),
            incomplete,
            differences: counts.differences() + counts.unsettled,
            found: kind.found_text(result),
            rows,
            read: span(result.read_from, result.read_until)
                + if result.source_written { ", source written to" } else { "" },
            key: all_shown(&result.key),
            structure: result.structure.iter().map(|note| shown(&note.message)).collect(),
            error: error.or_else(|| incomplete.then(|| "not read to its end".into())),
            columns: ranked.collect(),
            more_columns: result.changed_columns.len().saturating_sub(RANKED_COLUMNS),
            map: Vec::new(),
            samples: None,
        }
    }

    pub fn listed(&self) -> String {
        count(self.differences, self.finding)
    }

    pub fn has_findings(&self) -> bool {
        self.differs || self.differences > 0 || !self.structure.is_empty()
    }
}

fn meaning(report: &Report, tables: u64, differing: u64, incomplete: u64) -> String {
    let share = |some| format!("{} of {}", number(some), count(tables, "table"));
    let mut sentences = Vec::new();
    match report.state {
        JobState::Finished => {}
        JobState::Running => sentences.push("The job is still running.".into()),
        state => sentences.push(format!("The job was {}.", word(state))),
    }
    sentences.push(match report.verdict {
        Verdict::Pass | Verdict::Fail | Verdict::Error => format!("{}.", report.headline()),
        Verdict::Planned | Verdict::Copied | Verdict::Restored | Verdict::Moved | Verdict::Left => {
            format!("{}.", report.headline())
        }
        Verdict::Incomplete if !report.results.kind.compares() => {
            format!("This is not a pass: {}.", report.headline())
        }
        Verdict::Equal => "Every row was read, and is equal.".into(),
        Verdict::CountsEqual => "Each table has as many rows on every side.".into(),
        Verdict::Rechecked => "No difference is left.".into(),
        Verdict::Different if differing == 0 => "A target has tables that the source lacks.".into(),
        Verdict::Different => format!("Differences were found in {}.", share(differing)),
        Verdict::Incomplete if incomplete == 0 => "This is not a pass.".into(),
        Verdict::Incomplete => format!("This is not a pass: {} not fully checked.", share(incomplete)),
    });
    if report.verdict == Verdict::Incomplete && differing > 0 && report.results.kind.compares() {
        sentences.push(format!("What was read differs in {}.", share(differing)));
    }
    match report.scope {
        _ if !report.results.kind.compares() => {}
        Scope::Full => {}
        Scope::Counts => sentences.push("Only row counts were compared, not the rows.".into()),
        Scope::Recheck => sentences.push("Only the keys that had differed were read.".into()),
        Scope::Filtered => sentences.push("Only the rows within the filter were compared.".into()),
    }
    sentences.extend((!report.ignored.is_empty()).then(|| "Some columns or tables were ignored.".into()));
    sentences.extend((!report.tolerated.is_empty()).then(|| "Tolerances apply.".into()));
    sentences.join(" ")
}

fn limits(
    report: &Report,
    results: &[Outcome],
    failure: Option<&String>,
    total: Counts,
) -> Vec<(&'static str, Vec<String>)> {
    let mut struck = BTreeMap::<_, Vec<_>>::new();
    for outcome in results {
        if let Some(error) = outcome.error.as_ref().filter(|error| Some(*error) != failure) {
            struck.entry((&outcome.target, error)).or_default().push(&outcome.table);
        }
    }
    let unchecked = struck.into_iter().map(|((target, error), tables)| {
        let tables = if let [table] = tables[..] { table.clone() } else { count(tables.len() as u64, "table") };
        format!("{tables} in {target}: {}", error.strip_prefix(&format!("{target}: ")).unwrap_or(error))
    });
    let window = report.window.iter().map(|window| {
        let from = window.from.as_ref().map(|from| format!(" from {from}")).unwrap_or_default();
        let to = window.to.as_ref().map(|to| format!(" before {to}")).unwrap_or_default();
        shown(&format!("{}{from}{to}", window.column))
    });
    let mut tolerated = all_shown(&report.tolerated);
    tolerated.extend((!tolerated.is_empty()).then(|| format!("needed by {}", count(total.tolerated, "row"))));
    let written = report.results.iter().any(|result| result.source_written);
    let mut limits = vec![
        ("Not checked", failure.cloned().into_iter().chain(unchecked).collect()),
        ("Filter", all_shown(report.filter.as_slice())),
        ("Window", window.collect()),
        ("Ignored", all_shown(&report.ignored)),
        ("Tolerated", tolerated),
        ("Schemas not compared", all_shown(&report.schemas_not_compared)),
        ("Only in a target", all_shown(&report.target_only_tables)),
        ("Source", written.then(|| "written to while it was read".into()).into_iter().collect()),
        ("Time zone", all_shown(report.time_zone.as_slice())),
    ];
    limits.retain(|(_, items)| !items.is_empty());
    limits
}

/// A message can quote a row's value, unless the error is of a class that no row causes.
fn cause(error: &Error, with_values: bool) -> String {
    use Code::{Altered, Cancelled, Connection, Denied, Login, NotFound, OutOfTime, Stalled, Unsettled, WorkerLost};
    let harmless = [Altered, Cancelled, Connection, Denied, Login, NotFound, OutOfTime, Stalled, Unsettled, WorkerLost];
    if with_values || harmless.contains(&error.code) {
        return shown(&error.message);
    }
    shown(&format!("{}; the text report has its message", error.codes()))
}

fn span(from: Option<Timestamp>, until: Option<Timestamp>) -> String {
    match from.zip(until) {
        Some((from, until)) => format!("{}, for {:.2} s", time(from), until.duration_since(from).as_secs_f64()),
        None => from.map(time).unwrap_or_default(),
    }
}

pub(super) fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

pub(super) fn shown(text: &str) -> String {
    printable(text).into_owned()
}

fn all_shown(texts: &[String]) -> Vec<String> {
    texts.iter().map(|text| shown(text)).collect()
}
