//! How a target's table is built otherwise than the source's. Only the compared columns are looked at.

use std::collections::BTreeSet;

use super::types::Type;
use super::{Member, Plan};
use crate::report::{StructureKind, StructureNote};
use crate::schema::{Column, Sequence, Standing};
use crate::spec::{FailOn, JobSpec, Method, ShardBy};

/// Everything that is noted of one target's table.
pub fn notes(spec: &JobSpec, source: Member, target: Member, sequences: &[Sequence]) -> Vec<StructureNote> {
    let mut notes = target.pairing.structure.clone();
    let roles @ [the_source, the_target] = roles(spec, source, target);
    let mut note = |kind, message| notes.push(StructureNote { kind, message, is_difference: false });
    for ((own, own_type), (theirs, their_type)) in typed(source).zip(typed(target)) {
        if !own_type.is_like(&their_type) {
            note(StructureKind::ColumnType, type_message(roles, own, theirs, their_type.is_narrower_than(&own_type)));
        }
        if own.nullable != theirs.nullable {
            let side = if own.nullable { the_target } else { the_source };
            note(StructureKind::Nullability, format!("{} is NOT NULL only in {side}", own.name));
        }
    }
    let (own_keys, their_keys) = (keys(source), keys(target));
    for (side, keys) in [(the_source, own_keys.difference(&their_keys)), (the_target, their_keys.difference(&own_keys))]
    {
        for (what, columns) in keys {
            let columns = Vec::from_iter(columns.iter().copied()).join(", ");
            note(StructureKind::Key, format!("only {side} has a {what} on ({columns})"));
        }
    }
    for Sequence { title, column, standing, .. } in sequences {
        match standing {
            Ok(Standing { next, descends, furthest: Some(furthest) })
                if (*descends && next >= furthest) || (!descends && next <= furthest) =>
            {
                let message = format!("{title} lags behind {column}");
                let values = format!(": it gives {next} next, and {the_target} already holds {furthest}");
                note(StructureKind::LaggingSequence, if spec.no_values { message } else { message + &values });
            }
            Ok(_) => {}
            Err(error) => note(StructureKind::UnreadSequence, format!("{title} was not checked: {error}")),
        }
    }
    for note in &mut notes {
        note.is_difference |= match note.kind {
            StructureKind::UnreadSequence => false,
            StructureKind::LaggingSequence => spec.fail_on.contains(&FailOn::Sequences),
            _ => spec.fail_on.contains(&FailOn::Structure),
        };
    }
    notes
}

/// Where a table is not read as the user asked.
pub fn hints(spec: &JobSpec, plan: &Plan) -> Vec<String> {
    let mut hints = Vec::new();
    if let Some(reason) = plan.no_digest_because.as_ref().filter(|_| plan.method == Method::Hash) {
        hints.push(format!("--method hash falls back to rows, because {reason}"));
    }
    if spec.shard_by == Some(ShardBy::Time) && plan.sharding.by != ShardBy::Time {
        hints.push("not sharded by time, which needs the time column and the key indexed alike on every side".into());
    }
    hints
}

/// What is worth knowing before a run, beside [`notes`] and [`hints`].
pub fn warnings(spec: &JobSpec, plan: &Plan, source: Member, target: Member) -> Vec<String> {
    let (mut warnings, roles) = (Vec::new(), roles(spec, source, target));
    for ((own, own_type), (theirs, their_type)) in typed(source).zip(typed(target)) {
        if own_type.is_like(&their_type) && their_type.is_narrower_than(&own_type) {
            warnings.push(type_message(roles, own, theirs, true));
        }
    }
    if plan.layout.keyless {
        warnings.push("no key, so a changed row shows as one missing and one extra; name one if there is one".into());
    }
    for (side, member) in roles.into_iter().zip([source, target]) {
        if !plan.layout.keyless && !member.key().iter().any(|column| member.table.has_index_on(&column.name)) {
            let key = plan.layout.key().join(", ");
            warnings.push(format!("{side} has no index on the key ({key}), so the table is one shard"));
        }
        if let Some(column) = member.pairing.window_column.as_ref().filter(|it| !member.table.has_index_on(&it.name)) {
            warnings.push(format!("{side} has no index on {}, so the window scans the table", column.name));
        }
    }
    warnings
}

fn typed<'a>(member: Member<'a>) -> impl Iterator<Item = (&'a Column, Type<'a>)> {
    member.pairing.columns.iter().map(move |column| (column, Type::of(column, member.server.is_mysql())))
}

/// What a sentence calls the two.
fn roles<'a>(spec: &'a JobSpec, source: Member, target: Member) -> [&'a str; 2] {
    match spec.vote() {
        Some(_) => [source.side, target.side].map(|side| spec.databases[side].label.as_str()),
        None => ["the source", "the target"],
    }
}

fn type_message([source, target]: [&str; 2], own: &Column, theirs: &Column, is_narrower: bool) -> String {
    let narrower = if is_narrower { ", which is narrower" } else { "" };
    format!("{} is {} in {source} and {} in {target}{narrower}", own.name, own.declared_type, theirs.declared_type)
}

/// With their columns as the source names them.
fn keys<'a>(member: Member<'a>) -> BTreeSet<(&'static str, BTreeSet<&'a str>)> {
    let pairing = member.pairing;
    let in_source = |name: &String| {
        let place = pairing.columns.iter().position(|column| column.name == *name)?;
        Some(pairing.layout.columns[place].as_str())
    };
    let keys = member.table.indexes.iter().filter(|index| (index.unique || index.primary) && !index.columns.is_empty());
    keys.filter_map(|index| {
        let columns = index.columns.iter().map(in_source).collect::<Option<_>>()?;
        Some((if index.primary { "primary key" } else { "unique key" }, columns))
    })
    .collect()
}
