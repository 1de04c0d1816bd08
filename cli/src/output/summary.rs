//! A report for a person. What needs attention comes first, and the verdict last, where the eye lands.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stdout};

use console::Alignment::{Left, Right};
use console::{Term, style, truncate_str};
use rowcall_common::report::{Counts, Grade, JobKind, JobState, Report, Scope, TableResult, Verdict};
use rowcall_common::schema::TableName;
use rowcall_common::{Code, Error, Result};
use rowcall_proto::v1::ListDifferencesRequest;

use super::text::{self, count, number, printable, some_of};
use super::{Format, difference, jobs, terminal};
use crate::client::Client;

/// How many results get sample differences, and how many each gets.
const SAMPLED_RESULTS: usize = 3;
const SAMPLED_RULES: usize = 6;
const SAMPLES: u32 = 5;

/// At a glance: how many results get a line, how many get notes, and how many items of a list are named.
const GLANCE_RESULTS: usize = 12;
const GLANCE_NOTES: usize = 6;
const GLANCE_ITEMS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// About a screen, however many tables there are.
    Glance,
    Whole,
}

impl Detail {
    fn limit(self, at_a_glance: usize) -> usize {
        if self == Self::Glance { at_a_glance } else { usize::MAX }
    }
}

/// Prints the report on standard output, and its errors on standard error.
pub async fn print(client: &Client, report: &Report, format: Format, detail: Detail) -> Result<()> {
    let summary = Summary::new(report, detail);
    let errors = summary.errors();
    if format == Format::Json {
        errors.iter().for_each(terminal::error);
        if matches!(report.state, JobState::Cancelled | JobState::Paused | JobState::Interrupted) {
            let (state, rerun) = (jobs::state(report.state), client.command("rerun", &report.job));
            terminal::note(&format!("The job was {state}. To finish it: {rerun}"));
        }
        return terminal::print_json(report);
    }
    // A job that was refused has nothing to show but why.
    if report.results.is_empty() && report.state == JobState::Finished && !errors.is_empty() {
        errors.iter().for_each(terminal::error);
        if !report.error.as_ref().is_some_and(|error| error.code.is_passing()) {
            return Ok(());
        }
        return terminal::print(&summary.next_commands(|verb| client.command(verb, &report.job)));
    }

    let mut sections = vec![summary.databases(), summary.results()];
    let mut sampled = 0;
    for result in summary.results_with_notes() {
        let mut samples = Vec::new();
        if result.counts.differences() > 0
            && sampled < if result.rule.is_some() { SAMPLED_RULES } else { SAMPLED_RESULTS }
        {
            sampled += 1;
            samples = sample(client, &report.job, result).await?;
        }
        sections.push(summary.notes(result, samples));
    }
    sections.push(summary.conditions());
    sections.retain(|section| !section.is_empty());
    terminal::print(&(sections.join("\n") + "\n"))?;
    errors.iter().for_each(terminal::error);
    let gap = if errors.is_empty() { "" } else { "\n" };
    let next = summary.next_commands(|verb| client.command(verb, &report.job));
    terminal::print(&format!("{gap}{}{next}", summary.verdict()))
}

/// Anything but a terminal may be a log, so it gets keys without values, and nothing where the whole row is the key.
async fn sample(client: &Client, job: &str, result: &TableResult) -> Result<Vec<String>> {
    let on_terminal = stdout().is_terminal();
    if !on_terminal && result.key.is_empty() {
        return Ok(Vec::new());
    }
    let request = ListDifferencesRequest {
        job: job.into(),
        table: Some(TableName { schema: result.schema.clone(), name: result.table.clone() }.pattern()),
        target: Some(result.target.clone()),
        page_size: SAMPLES,
        page_token: String::new(),
    };
    // Two lines of the screen at most: a keyless row can be of any length.
    let width = 2 * usize::from(Term::stdout().size().1).max(40) - 2;
    let mut lines = Vec::new();
    for group in client.differences(request).await?.groups {
        for difference in &group.differences {
            lines.push(truncate_str(&difference::line(difference, &group.columns, on_terminal), width, "…").into());
        }
    }
    Ok(lines)
}

struct Summary<'a> {
    report: &'a Report,
    detail: Detail,
    kind: JobKind,
    name: Box<dyn Fn(&TableResult) -> String>,
    /// The results that get a line of their own.
    listed: Vec<&'a TableResult>,
    unlisted: Vec<&'a TableResult>,
}

impl<'a> Summary<'a> {
    fn new(report: &'a Report, detail: Detail) -> Self {
        let kind = report.results.kind;
        let mut listed: Vec<_> = report.results.iter().filter(|result| kind.is_worth_showing(result)).collect();
        let mut unlisted = Vec::new();
        if listed.len() > detail.limit(GLANCE_RESULTS) {
            // A target that is down leaves hundreds of results unread, and its error says all there is to say.
            let is_telling = |result: &TableResult| {
                kind.is_faulty(result) || (kind.standing(result).1 == Grade::Unchecked && !is_unread(result))
            };
            listed.sort_by_key(|result| (!is_telling(result), !kind.is_faulty(result)));
            let telling = listed.partition_point(|result| is_telling(result));
            unlisted = listed.split_off(telling.min(GLANCE_RESULTS));
        }
        Self { report, detail, kind, name: Box::new(report.table_namer()), listed, unlisted }
    }

    fn name(&self, result: &TableResult) -> String {
        (self.name)(result)
    }

    fn some_of(&self, items: &[String]) -> String {
        some_of(items, self.detail.limit(GLANCE_ITEMS))
    }

    fn databases(&self) -> String {
        text::fields(self.report.databases.iter().map(|db| (&*db.label, printable(&db.url).into_owned())).collect())
    }

    fn results(&self) -> String {
        let (kind, only_counted) = (self.kind, self.report.scope == Scope::Counts);
        let figures = [kind.rows(Counts::default()), kind.found(Counts::default())].concat();
        let titles = ["table", kind.lane(), "verdict"].into_iter().chain(figures.iter().map(|(title, _)| *title));
        let mut rows = vec![text::header(&Vec::from_iter(titles))];
        for result in &self.listed {
            let [name, lane] = [&self.name(result), &result.target].map(|text| printable(text).into_owned());
            let mut row = vec![name, lane, self.standing(result)];
            // Zeros would read as a finding where nothing was read.
            let cell = |(_, n)| {
                if is_unread(result) || (result.rule.is_some() && result.read_from.is_none()) {
                    "-".into()
                } else {
                    number(n)
                }
            };
            row.extend(kind.rows(result.counts).into_iter().map(cell));
            row.extend(
                kind.found(result.counts).into_iter().map(|it| if only_counted { "-".into() } else { cell(it) }),
            );
            rows.push(row);
        }
        let alignments = [vec![Left; 3], vec![Right; figures.len()]].concat();
        let mut lines = if self.listed.is_empty() { String::new() } else { text::table(&rows, &alignments) };

        let mut alike = BTreeMap::<_, (u64, u64)>::new();
        for result in &self.unlisted {
            let place = self.report.databases.iter().position(|database| database.label == result.target);
            let order = [Grade::Bad, Grade::Unchecked].iter().position(|grade| *grade == kind.standing(result).1);
            let group = (place, order.unwrap_or(usize::MAX), self.standing(result));
            let (tables, rows) = alike.entry(group).or_default();
            (*tables, *rows) = (*tables + 1, *rows + kind.rows(result.counts)[0].1);
        }
        for ((place, _, standing), (results, rows)) in alike {
            let label = place.map(|place| &self.report.databases[place].label);
            let has_twin =
                |it: &&TableResult| label.is_none_or(|label| *label == it.target) && self.standing(it) == standing;
            let more = if self.listed.iter().any(has_twin) { "more " } else { "" };
            lines += &match label {
                Some(label) => {
                    let (tables, how) =
                        (count(results, &format!("{more}table")), if only_counted { "counted" } else { "read" });
                    format!("{label}: {tables} {standing} ({} {how})\n", count(rows, "row"))
                }
                None => format!("{}: {standing}\n", count(results, &format!("{more}result"))),
            };
        }
        lines
    }

    fn standing(&self, result: &TableResult) -> String {
        match result.verdict {
            Verdict::CountsEqual => text::verdict(result.verdict),
            _ => text::graded(self.kind.standing(result)),
        }
        .to_string()
    }

    fn results_with_notes(&self) -> Vec<&'a TableResult> {
        let has_notes = |result: &&TableResult| {
            let examined_none = result.rule.as_ref().is_some_and(|rule| rule.examined_none);
            self.kind.is_faulty(result) || !result.structure.is_empty() || examined_none
        };
        let results = self.listed.iter().chain(&self.unlisted).copied();
        results.filter(has_notes).take(self.detail.limit(GLANCE_NOTES)).collect()
    }

    fn notes(&self, result: &TableResult, samples: Vec<String>) -> String {
        let limit = self.detail.limit(GLANCE_ITEMS);
        let mut structure: Vec<_> = result.structure.iter().collect();
        structure.sort_by_key(|note| !note.is_difference);
        let mut lines: Vec<_> =
            structure.iter().take(limit).map(|note| printable(&note.message).into_owned()).collect();
        if structure.len() > limit {
            lines.push(format!("and {} on its structure", count((structure.len() - limit) as u64, "more note")));
        }
        if result
            .rule
            .as_ref()
            .is_some_and(|rule| rule.examined_none || (rule.inherited.is_some() && result.counts.flagged > 0))
        {
            lines.push(self.kind.found_text(result));
        }
        let unshown = result.counts.differences().saturating_sub(samples.len() as u64);
        if !samples.is_empty() {
            lines.extend(samples);
            lines.extend((unshown > 0).then(|| format!("and {} more", number(unshown))));
        }
        if unshown > 0 && !result.changed_columns.is_empty() {
            let columns = result.changed_columns.iter();
            let columns: Vec<_> = columns.map(|c| format!("{} ({})", c.column, count(c.rows, "row"))).collect();
            lines.push(format!("changed columns: {}", self.some_of(&columns)));
        }
        if lines.is_empty() {
            return String::new();
        }
        let title = style(printable(&self.kind.place(&self.name(result), &result.target)).into_owned()).bold();
        format!("{title}\n  {}\n", lines.join("\n  "))
    }

    /// All that qualifies the verdict.
    fn conditions(&self) -> String {
        let report = self.report;
        let mut fields = Vec::new();
        fields.extend(report.filter.as_deref().map(|filter| ("where", printable(filter).into_owned())));
        if let Some(window) = &report.window {
            let from = window.from.as_ref().map(|from| format!(" from {from}")).unwrap_or_default();
            let to = window.to.as_ref().map(|to| format!(" before {to}")).unwrap_or_default();
            fields.push(("window", format!("{}{from}{to}", printable(&window.column))));
        }
        fields.extend(report.time_zone.as_deref().map(|zone| ("time zone", printable(zone).into_owned())));
        if report.results.iter().any(|result| result.source_written) {
            let whose = if self.kind == JobKind::Vote { "a node" } else { "source" };
            fields.push((whose, "written to while it was read".to_owned()));
        }
        if !report.tolerated.is_empty() {
            let rows = count(report.results.iter().map(|result| result.counts.tolerated).sum(), "row");
            fields.push(("tolerated", format!("{} ({rows})", some_of(&report.tolerated, usize::MAX))));
        }
        let lists = [
            ("ignored columns", &report.ignored),
            ("schemas not compared", &report.schemas_not_compared),
            ("only in a target", &report.target_only_tables),
        ];
        fields.extend(
            lists.iter().filter(|(_, items)| !items.is_empty()).map(|(name, items)| (*name, self.some_of(items))),
        );
        let limit = self.detail.limit(GLANCE_NOTES);
        let mut hints: Vec<_> = report.hints.iter().take(limit).map(|hint| printable(hint).into_owned()).collect();
        if report.hints.len() > limit {
            hints.push(format!("and {} more", report.hints.len() - limit));
        }
        text::fields(fields) + &text::fields(hints.into_iter().map(|hint| ("hint", hint)).collect())
    }

    /// Each cause once, with the tables that it struck. A cancelled job's state speaks for itself.
    fn errors(&self) -> Vec<Error> {
        let mut causes: Vec<(&Error, &str, Vec<String>)> = Vec::new();
        for result in self.report.results.iter() {
            let Some(error) = &result.error else { continue };
            match causes.iter_mut().find(|(cause, target, _)| *cause == error && *target == result.target) {
                Some((_, _, tables)) => tables.push(self.name(result)),
                None => causes.push((error, &result.target, vec![self.name(result)])),
            }
        }
        let mut errors: Vec<_> = self.report.error.iter().cloned().collect();
        for (cause, target, tables) in
            causes.into_iter().filter(|(cause, ..)| Some(*cause) != self.report.error.as_ref())
        {
            let message = cause.message.strip_prefix(&format!("{target}: ")).unwrap_or(&cause.message);
            errors.push(
                cause.code.error(message).within(self.kind.place(&some_of(&tables, self.detail.limit(2)), target)),
            );
        }
        errors.retain(|error| error.code != Code::Cancelled);
        let limit = self.detail.limit(GLANCE_NOTES);
        if errors.len() > limit {
            let more = errors.split_off(limit);
            errors.push(more[0].code.error(format!("and {} more, which the report holds", more.len())));
        }
        errors
    }

    fn verdict(&self) -> String {
        let report = self.report;
        let time = report.started.zip(report.finished).map_or(String::new(), |(started, finished)| {
            format!(", {:.2} s", finished.duration_since(started).as_secs_f64())
        });
        let job = style(format!("(job {}{time})", report.job)).dim();
        format!("{}: {} {job}\n", text::verdict(report.verdict).bold(), printable(&report.headline()))
    }

    fn is_cut_short(&self) -> bool {
        self.report.state != JobState::Finished || self.report.error.is_some()
    }

    fn row_differences(&self) -> u64 {
        self.report.results.iter().map(|result| result.counts.differences()).sum()
    }

    /// `command` gives what to type for a verb of `rowcall job`.
    fn next_commands(&self, command: impl Fn(&str) -> String) -> String {
        let (every, mut fields) = (format!("every {}", self.kind.finding()), Vec::new());
        if self.report.state == JobState::Running {
            fields.push(("to follow it", command("wait")));
        } else if self.report.results.iter().any(may_finish_on_rerun) || self.is_cut_short() {
            fields.push(("to finish it", command("rerun")));
        }
        if self.row_differences() > 0 {
            fields.push((&every, command("diffs")));
            if self.report.verdict == Verdict::Different {
                fields.push(("read them again", command("recheck")));
                fields.push(("to repair them", command("repair").replacen("job repair", "repair", 1)));
            }
        }
        if self.report.verdict == Verdict::Planned {
            let how = if self.kind == JobKind::Archive {
                "the same command with --apply"
            } else {
                "the same command without --dry-run"
            };
            fields.push(("to go ahead", how.to_owned()));
        }
        if !self.unlisted.is_empty() {
            fields.push(("every table", command("report")));
        }
        text::fields(fields)
    }
}

/// A rerun keeps the job's flags, so it cannot mend a wrong one.
fn may_finish_on_rerun(result: &TableResult) -> bool {
    result.error.as_ref().is_some_and(|error| error.code != Code::Invalid)
}

fn is_unread(result: &TableResult) -> bool {
    result.verdict.grade() != Grade::Good && result.counts == Counts::default()
}

#[cfg(test)]
mod tests {
    use rowcall_common::report::Results;

    use super::*;
    use crate::follow::report_of_failure;

    /// Each of 500 tables has failed in its own way.
    fn report(code: Code) -> Report {
        let result = |n| TableResult {
            schema: "public".into(),
            table: format!("t{n}"),
            target: "replica".into(),
            verdict: Verdict::Incomplete,
            counts: Counts { source_rows: 1, ..Counts::default() },
            key: Vec::new(),
            changed_columns: Vec::new(),
            structure: Vec::new(),
            read_from: None,
            read_until: None,
            source_written: false,
            outvoted: false,
            rule: None,
            error: Some(code.error(n)),
        };
        Report {
            results: Results { kind: JobKind::Compare, lanes: (0..500).map(result).collect() },
            error: None,
            ..report_of_failure(String::new(), code.error(""))
        }
    }

    #[test]
    fn a_glance_is_short_and_the_whole_report_leaves_nothing_out() {
        let report = report(Code::Busy);
        let lengths = |detail| {
            let summary = Summary::new(&report, detail);
            (summary.listed.len(), summary.errors().len())
        };
        assert_eq!(lengths(Detail::Glance), (GLANCE_RESULTS, GLANCE_NOTES + 1));
        assert_eq!(lengths(Detail::Whole), (500, 500));
    }

    #[test]
    fn a_rerun_is_not_suggested_for_a_wrong_flag() {
        let suggests_rerun =
            |code| Summary::new(&report(code), Detail::Glance).next_commands(str::to_owned).contains("rerun");
        assert!(suggests_rerun(Code::Busy));
        assert!(!suggests_rerun(Code::Invalid));
    }
}
