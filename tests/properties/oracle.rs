//! The right answer, from a join of the two tables in the database.

use super::trial::{Keying, Trial};
use crate::support::{Outcome, Schema, Side, literal};

/// How rowcall's answer departs from the join's, if it does.
pub fn fault(trial: &Trial, source: &Schema, target: &Schema, outcome: &Outcome) -> Option<String> {
    let wanted = joined(trial, source, target);
    if outcome.status != Some(i32::from(!wanted.is_empty())) {
        return Some(format!("the join finds {} differences, but {outcome}", wanted.len()));
    }
    let found = reported(trial, source, outcome);
    if found != wanted {
        let only = |these: &[String], those: &[String]| -> Vec<String> {
            these.iter().filter(|line| those.binary_search(line).is_err()).take(5).cloned().collect()
        };
        let (missed, invented) = (only(&wanted, &found), only(&found, &wanted));
        return Some(format!("listed {} of {}; missed {missed:?}, invented {invented:?}", found.len(), wanted.len()));
    }
    let of_kind = |kind| wanted.iter().filter(|line| line.starts_with(kind)).count() as u64;
    let rows = |side: &Schema| side.number(&format!("SELECT count(*) FROM t WHERE {}", trial.condition));
    let mut counts = vec![("source_rows", rows(source)), ("target_rows", rows(target))];
    counts.extend(["missing", "extra", "changed"].map(|kind| (kind, of_kind(kind))));
    if trial.condition == "true" {
        counts.push(("matched", rows(source) - of_kind("missing") - of_kind("changed")));
    }
    let (field, count) = counts.into_iter().find(|(field, count)| outcome.total(field) != *count)?;
    Some(format!("{field} is {}, not {count}", outcome.total(field)))
}

/// Equal rows cancel. Of a key's other rows, as many as both sides have are changed, and the rest are missing or
/// extra. A key counts if the condition chooses it on either side. The trials' values differ just when their text does.
fn joined(trial: &Trial, source: &Schema, target: &Schema) -> Vec<String> {
    let (key, columns, condition) = (trial.key_names(), trial.column_names(), &trial.condition);
    let [source_rows, target_rows] = [source, target].map(|side| {
        format!(
            "SELECT ROW({key})::text AS key, ROW({columns})::text AS whole, count(*) AS copies,
                    bool_or({condition}) AS chosen
             FROM {}.t GROUP BY 1, 2",
            side.name()
        )
    });
    let identity = if trial.keying == Keying::Keyless { "key, whole" } else { "key" };
    sorted(source.column(&format!(
        "WITH surplus AS (
             SELECT key, sum(greatest(coalesce(s.copies, 0) - coalesce(t.copies, 0), 0)) AS lost,
                         sum(greatest(coalesce(t.copies, 0) - coalesce(s.copies, 0), 0)) AS gained
             FROM ({source_rows}) s FULL JOIN ({target_rows}) t USING (key, whole)
             GROUP BY {identity} HAVING bool_or(s.chosen OR t.chosen))
         SELECT CASE WHEN n > lost THEN 'extra ' WHEN n > gained THEN 'missing ' ELSE 'changed ' END || key
         FROM surplus, generate_series(1, greatest(lost, gained)) n"
    )))
}

/// rowcall's differences, their keys read back by the database so that they are spelt as the join's are.
fn reported(trial: &Trial, source: &Schema, outcome: &Outcome) -> Vec<String> {
    let lines = outcome.differences().into_iter().map(|line| {
        let parts = trial.key.iter().map(|column| {
            let (_, part) = line.key.iter().find(|(name, _)| *name == column.name).expect("every key column");
            format!("{}::{}", literal(part.as_deref()), column.types[0])
        });
        format!("'{} ' || ROW({})::text", line.kind, parts.collect::<Vec<_>>().join(", "))
    });
    sorted(source.column(&format!("SELECT unnest(ARRAY[{}]::text[])", lines.collect::<Vec<_>>().join(", "))))
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}
