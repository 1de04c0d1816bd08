//! Values as a person reads them.

use rowcall_common::text::count;

use crate::v1::{ColumnChange, ColumnValue, Difference, Value, Version};

/// How many characters of a changed value to show, and how many of those precede the first that differs.
const EXCERPT_CHARS: usize = 40;
const LEAD_CHARS: usize = 12;

impl Difference {
    /// What it holds beside its key and its changed columns, or nothing.
    pub fn details(&self, columns: &[String], with_values: bool) -> String {
        let values = |values: &[ColumnValue]| {
            let each = values.iter().map(|ColumnValue { column, value }| match (&columns[*column as usize], value) {
                (name, Some(value)) if with_values => format!("{name}={}", value.literal(Some(0))),
                (name, _) => name.clone(),
            });
            each.collect::<Vec<_>>().join(" ")
        };
        let version = |version: &Version| match (version.nodes.join(", "), version.rows) {
            (nodes, 0) => format!("{nodes}: absent"),
            (nodes, 1) if !version.values.is_empty() => format!("{nodes}: {}", values(&version.values)),
            (nodes, rows) => format!("{nodes}: {}", count(rows, "row")),
        };
        let own = self.values.iter().any(|it| it.value.is_some() && with_values).then(|| values(&self.values));
        // A server's refusal can quote a value.
        let reason = self
            .reason
            .split(": ")
            .next()
            .map(|start| if with_values { self.reason.clone() } else { start.to_owned() });
        let reason = reason.filter(|reason| !reason.is_empty());
        self.versions.iter().map(version).chain(own).chain(reason).collect::<Vec<_>>().join(" | ")
    }
}

impl ColumnChange {
    /// The source's value and the target's, from near where they part. `None` if the job keeps no values.
    pub fn excerpts(&self) -> Option<[String; 2]> {
        let (source, target) = (self.source.as_ref()?, self.target.as_ref()?);
        let shared = source.text().chars().zip(target.text().chars()).take_while(|(a, b)| a == b).count();
        let skip = if shared < EXCERPT_CHARS { 0 } else { shared - LEAD_CHARS };
        Some([source, target].map(|value| value.literal(Some(skip))))
    }
}

impl Value {
    /// Quotes all but numbers, so that NULL, '' and blanks can be told apart.
    pub fn literal(&self, excerpt_from: Option<usize>) -> String {
        let Some(whole) = &self.text else { return "NULL".into() };
        let mut text = whole.clone();
        if let Some(skip) = excerpt_from {
            let mut chars = whole.chars().skip(skip);
            text = (skip > 0).then_some('…').into_iter().chain(chars.by_ref().take(EXCERPT_CHARS)).collect();
            if chars.next().is_some() || self.shortened.is_some() {
                text.push('…');
            }
        }
        let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
        let text = if is_number { text } else { format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'")) };
        match &self.shortened {
            Some(whole) => format!("{text} ({}, md5 {:.8})", count(whole.length, "byte"), whole.md5),
            None => text,
        }
    }
}
