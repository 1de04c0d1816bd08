//! One difference as a line for a person.

use rowcall_proto::v1::difference::Kind;
use rowcall_proto::v1::{ColumnChange, Difference, Value};

use super::text::{count, printable};

/// How many characters of a changed value to show, and how many of those precede the first that differs.
const EXCERPT_CHARS: usize = 40;
const LEAD_CHARS: usize = 12;

pub fn kind(difference: &Difference) -> &'static str {
    match difference.kind() {
        Kind::Missing => "missing",
        Kind::Unsettled => "unsettled",
        Kind::Extra => "extra",
        Kind::Changed => "changed",
        Kind::Unspecified => "unknown",
    }
}

/// Such as `changed  id=7  amount: 1.23 → 1.49`.
pub fn line(difference: &Difference, columns: &[String], with_values: bool) -> String {
    let key = columns.iter().zip(&difference.key).map(|(name, value)| format!("{name}={}", literal(value, None)));
    let changes = difference.columns.iter().map(|change| {
        let name = &columns[change.column as usize];
        values(change).filter(|_| with_values).map_or_else(|| name.clone(), |values| format!("{name}: {values}"))
    });
    let (key, changes) = (key.collect::<Vec<_>>().join(" "), changes.collect::<Vec<_>>().join(", "));
    printable(format!("{:7}  {key}  {changes}", kind(difference)).trim_end()).into_owned()
}

fn values(change: &ColumnChange) -> Option<String> {
    let (source, target) = (change.source.as_ref()?, change.target.as_ref()?);
    let shared = source.text().chars().zip(target.text().chars()).take_while(|(a, b)| a == b).count();
    let skip = if shared < EXCERPT_CHARS { 0 } else { shared - LEAD_CHARS };
    Some(format!("{} → {}", literal(source, Some(skip)), literal(target, Some(skip))))
}

/// Quotes all but numbers, so that NULL, '' and blanks can be told apart.
fn literal(value: &Value, excerpt_from: Option<usize>) -> String {
    let Some(whole) = &value.text else { return "NULL".into() };
    let mut text = whole.clone();
    if let Some(skip) = excerpt_from {
        let mut chars = whole.chars().skip(skip);
        text = (skip > 0).then_some('…').into_iter().chain(chars.by_ref().take(EXCERPT_CHARS)).collect();
        if chars.next().is_some() || value.shortened.is_some() {
            text.push('…');
        }
    }
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
    let text = if is_number { text } else { format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'")) };
    match &value.shortened {
        Some(whole) => format!("{text} ({}, md5 {:.8})", count(whole.length, "byte"), whole.md5),
        None => text,
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn value(text: Option<&str>) -> Value {
        Value { text: text.map(Into::into), shortened: None }
    }

    /// Column 1 of the row with key 7.
    pub fn changed(source: Option<&str>, target: Option<&str>) -> Difference {
        let (source, target) = (Some(value(source)), Some(value(target)));
        let columns = vec![ColumnChange { column: 1, source, target, hint: String::new() }];
        Difference { kind: Kind::Changed.into(), key: vec![value(Some("7"))], columns, ..Default::default() }
    }

    fn shown(source: Option<&str>, target: Option<&str>, with_values: bool) -> String {
        line(&changed(source, target), &["id".into(), "note".into()], with_values)
    }

    #[test]
    fn values_that_look_alike_can_be_told_apart() {
        assert_eq!(shown(Some(""), None, true), "changed  id=7  note: '' → NULL");
        assert_eq!(shown(Some("a\n"), Some(r"a\n"), true), r"changed  id=7  note: 'a\n' → 'a\\n'");
    }

    #[test]
    fn a_long_value_is_shown_where_it_differs() {
        let [source, target] = ["a", "b"].map(|end| "x".repeat(100) + end);
        assert_eq!(
            shown(Some(&source), Some(&target), true),
            "changed  id=7  note: '…xxxxxxxxxxxxa' → '…xxxxxxxxxxxxb'"
        );
    }

    #[test]
    fn without_values_only_the_key_and_the_column_show() {
        assert_eq!(shown(Some("secret"), None, false), "changed  id=7  note");
    }
}
