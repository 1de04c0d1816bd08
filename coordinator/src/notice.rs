//! What an alert says. It holds names, counts and codes, and never a row's value.

use jiff::Timestamp;
use rowcall_common::alert::Event;
use rowcall_common::report::Report;
use rowcall_common::text::{number, printable, word};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MOST_FINDINGS: usize = 30;
const LONGEST_LINE: usize = 300;

/// The only fields of a report whose text is passed on. A message, a hint or a filter can quote a value, and so may a
/// field that is added later.
const VALUE_FREE: &str = "job state verdict scope label time_zone from to started finished read_from read_until code \
                          sqlstate schema table target key column kind ignored tolerated schemas_not_compared \
                          target_only_tables node outliers unread destination rule severity type";

/// Made when the run ends, since a rerun changes the report.
#[derive(Serialize, Deserialize)]
pub(crate) struct Notice {
    pub job: String,
    pub run: i64,
    pub ended: Timestamp,
    name: String,
    event: Event,
    pub(crate) title: String,
    summary: Vec<String>,
    findings: Vec<String>,
    all_findings: usize,
    report: Value,
}

impl Notice {
    pub(crate) fn new(name: &str, run: i64, event: Event, report: &Report, ended: Timestamp) -> Self {
        let verdict = word(report.verdict);
        let outcome = if event == Event::Recovery { format!("recovered, now {verdict}") } else { verdict };
        let (headline, findings) = (report.headline(), report.findings());
        let failure = report.error.as_ref().map(|error| format!("The job failed with {}.", error.codes()));
        let window = report.window.as_ref().map(|window| {
            let [from, to] = [&window.from, &window.to].map(|end| end.as_deref().unwrap_or("any time"));
            format!("Window on {}: from {from} to {to}", window.column)
        });
        Self {
            job: report.job.clone(),
            run,
            ended,
            name: name.into(),
            event,
            title: format!("rowcall {}: {outcome}", line(name)),
            summary: [failure.or(Some(headline)), window].iter().flatten().map(|text| line(text)).collect(),
            all_findings: findings.len(),
            findings: findings.iter().take(MOST_FINDINGS).map(|text| line(text)).collect(),
            report: without_values("", json!(report)).unwrap_or_default(),
        }
    }

    /// The same at every attempt, so that a receiver can drop a repeat.
    pub(crate) fn id(&self) -> String {
        format!("{}-{}", self.job, self.run)
    }

    pub(crate) fn text(&self) -> String {
        self.text_with(self.findings.len())
    }

    /// What `wrap` makes of the text, with as many findings as leave it within `most_bytes`.
    pub(crate) fn fitted(&self, most_bytes: usize, wrap: impl Fn(&str) -> String) -> String {
        let mut bodies = (1..=self.findings.len()).rev().map(|shown| wrap(&self.text_with(shown)));
        bodies.find(|body| body.len() <= most_bytes).unwrap_or_else(|| wrap(&self.text_with(0)))
    }

    /// For programs: the report's JSON, with the alert beside its fields.
    pub(crate) fn document(&self) -> String {
        let mut document = self.report.clone();
        document["alert"] =
            json!({"id": self.id(), "name": self.name, "run": self.run, "event": self.event, "text": self.text()});
        format!("{document}\n")
    }

    fn text_with(&self, shown: usize) -> String {
        let mut lines = vec![self.title.clone()];
        lines.extend(self.summary.iter().cloned());
        lines.extend(self.findings[..shown].iter().map(|finding| format!("- {finding}")));
        if shown < self.all_findings {
            lines.push(format!("- and {} more", number((self.all_findings - shown) as u64)));
        }
        let ended = self.ended.strftime("%Y-%m-%d %H:%M:%S UTC");
        lines.push(format!("Ended {ended}. For the details: rowcall job report {}", self.job));
        lines.join("\n")
    }
}

fn line(text: &str) -> String {
    let text = printable(text);
    match text.char_indices().nth(LONGEST_LINE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into_owned(),
    }
}

fn without_values(field: &str, value: Value) -> Option<Value> {
    match value {
        Value::String(_) if !VALUE_FREE.split(' ').any(|name| name == field) => None,
        Value::Array(items) => items.into_iter().map(|item| without_values(field, item)).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter_map(|(name, value)| without_values(&name, value).map(|it| (name, it)));
            Some(Value::Object(kept.collect()))
        }
        value => Some(value),
    }
}

#[cfg(test)]
impl Notice {
    pub(crate) fn sample(findings: &[String]) -> Self {
        Self {
            job: "0123456789ab".into(),
            run: 1,
            ended: Timestamp::UNIX_EPOCH,
            name: "nightly".into(),
            event: Event::Difference,
            title: "rowcall nightly: different".into(),
            summary: Vec::new(),
            findings: findings.iter().take(MOST_FINDINGS).map(|text| line(text)).collect(),
            all_findings: findings.len(),
            report: json!({}),
        }
    }
}
