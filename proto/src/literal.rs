//! Values as a person reads them.

use rowcall_common::Result;
use rowcall_common::text::count;

use crate::field::invalid;
use crate::v1::{ColumnChange, ColumnValue, Difference, DifferenceGroup, Value, Version};

/// How many characters of a changed value to show, and how many of those precede the first that differs.
const EXCERPT_CHARS: usize = 40;
const LEAD_CHARS: usize = 12;

impl DifferenceGroup {
    /// Whoever shows a group looks its columns up by their places.
    pub fn check_places(&self) -> Result<()> {
        let fits = |difference: &Difference| {
            let values = difference.versions.iter().flat_map(|version| &version.values).chain(&difference.values);
            let mut places = values.map(|it| it.column).chain(difference.columns.iter().map(|it| it.column));
            difference.key.len() <= self.columns.len() && places.all(|place| (place as usize) < self.columns.len())
        };
        if self.differences.iter().all(fits) {
            Ok(())
        } else {
            Err(invalid("columns", "lacks a column that a difference names"))
        }
    }
}

impl Difference {
    /// What it holds beside its key and its changed columns, or nothing.
    pub fn details(&self, columns: &[String], with_values: bool) -> String {
        let values = |values: &[ColumnValue]| {
            let each = values.iter().filter_map(|ColumnValue { column, value }| {
                match (columns.get(*column as usize)?, value) {
                    (name, Some(value)) if with_values => Some(format!("{name}={}", value.literal(Some(0)))),
                    (name, _) => Some(name.clone()),
                }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_that_names_a_column_beyond_its_group_is_refused() {
        let values = vec![ColumnValue { column: 1, value: None }];
        for difference in [
            Difference { key: vec![Value::default(); 2], ..Default::default() },
            Difference { columns: vec![ColumnChange { column: 1, ..Default::default() }], ..Default::default() },
            Difference {
                versions: vec![Version { values: values.clone(), ..Default::default() }],
                ..Default::default()
            },
            Difference { values, ..Default::default() },
        ] {
            let mut group =
                DifferenceGroup { columns: vec!["id".into()], differences: vec![difference], ..Default::default() };
            assert!(group.check_places().is_err());
            group.columns.push("name".into());
            assert_eq!(group.check_places(), Ok(()));
        }
    }
}

#[cfg(test)]
mod fuzz {
    use prost::Message;
    use rowcall_fuzz::Fuzzer;

    use super::*;
    use crate::v1::Shortened;

    #[test]
    fn any_difference_can_be_shown_and_its_excerpts_are_short() {
        let value = |text: &str| Some(Value { text: Some(text.repeat(9)), shortened: None });
        let shortened = Some(Value {
            text: Some("-1.5".into()),
            shortened: Some(Shortened { length: 9000, md5: "ab".repeat(16) }),
        });
        let values = vec![ColumnValue { column: 1, value: shortened }];
        let sample = Difference {
            columns: vec![ColumnChange {
                source: value("it's é\\"), target: value("it's é\\"), ..Default::default()
            }],
            versions: vec![Version { nodes: vec!["a".into()], rows: 1, values: values.clone() }],
            values,
            reason: "refused: why".into(),
            ..Default::default()
        };
        Fuzzer::new([sample.encode_to_vec()]).run(|input| {
            let Ok(difference) = Difference::decode(input.bytes) else { return false };
            let details = difference.details(&["id".into(), "name".into()], true);
            assert!(details.ends_with(&difference.reason));
            for excerpt in difference.columns.iter().filter_map(ColumnChange::excerpts).flatten() {
                assert!(excerpt.chars().count() < 4 * EXCERPT_CHARS, "{excerpt}");
            }
            true
        });
    }
}
