//! One difference as a line for a person.

use rowcall_proto::v1::Difference;
use rowcall_proto::v1::difference::Kind;

use super::text::printable;

pub fn kind(difference: &Difference) -> &'static str {
    match difference.kind() {
        Kind::Missing => "missing",
        Kind::Unsettled => "unsettled",
        Kind::Extra => "extra",
        Kind::Changed => "changed",
        Kind::Split => "split",
        Kind::Violation => "violation",
        Kind::Inherited => "inherited",
        Kind::Introduced => "introduced",
        Kind::Left => "left",
        Kind::Unspecified => "unknown",
    }
}

pub fn is_violation(difference: &Difference) -> bool {
    matches!(difference.kind(), Kind::Violation | Kind::Inherited | Kind::Introduced)
}

/// Such as `changed  id=7  amount: 1.23 → 1.49`.
pub fn line(difference: &Difference, columns: &[String], with_values: bool) -> String {
    let key = columns.iter().zip(&difference.key).map(|(name, value)| format!("{name}={}", value.literal(None)));
    let changes = difference.columns.iter().map(|change| {
        let name = &columns[change.column as usize];
        let values = change.excerpts().filter(|_| with_values);
        values.map_or_else(|| name.clone(), |[source, target]| format!("{name}: {source} → {target}"))
    });
    let (key, changes) = (key.collect::<Vec<_>>().join(" "), changes.collect::<Vec<_>>().join(", "));
    let details = difference.details(columns, with_values);
    printable(format!("{:7}  {key}  {changes}{details}", kind(difference)).trim_end()).into_owned()
}

#[cfg(test)]
pub mod tests {
    use rowcall_proto::v1::{ColumnChange, Value};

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
