//! One target: what forbids writing to it, and the order of its tables.

use std::time::Duration;

use rowcall_common::schema::TableName;
use rowcall_common::spec::{DEFAULT_STALL_TIMEOUT, SOURCE, Side};
use rowcall_common::{Code, Error, Result};
use rowcall_db::repair::Destination;
use rowcall_db::{Link, within};
use rowcall_proto::v1;

use super::edits::Editors;
use super::lookup::Links;
use super::outcome::Outcome;
use super::table::{Keys, TableRepair};
use super::{Damage, Repair};

/// `refusal` keeps a login that was refused, so that the password is not tried for the next target.
pub(super) async fn repair(
    repair: &Repair,
    side: Side,
    damage: &[Damage],
    others: &mut [Link],
    target: &mut Link,
    refusal: &mut Option<Error>,
) -> Vec<v1::RepairResult> {
    let label = target.label().to_owned();
    let mut outcomes: Vec<_> = damage.iter().map(|damage| Outcome::new(damage, &label)).collect();
    let mut links = Links { others, target };
    let ended = match refusal.clone() {
        Some(error) => Err(error),
        None => run(repair, side, damage, &mut outcomes, &mut links).await,
    };
    links.close_unless_at_rest().await;
    let is_anothers = |error: &Error| error.code == Code::Login && !error.message.starts_with(&format!("{label}: "));
    *refusal = ended.clone().err().filter(is_anothers);
    outcomes.into_iter().map(|outcome| outcome.finish(ended.as_ref().err())).collect()
}

async fn run(
    repair: &Repair,
    side: Side,
    damage: &[Damage],
    outcomes: &mut [Outcome],
    links: &mut Links<'_>,
) -> Result<()> {
    let label = links.target.label().to_owned();
    let patience = repair.spec.limits.stall_timeout.unwrap_or(DEFAULT_STALL_TIMEOUT);
    let patience = patience.saturating_add(Duration::from_millis(100) * repair.source_tables.len() as u32);
    let mut sources = Vec::new();
    if !repair.source_tables.is_empty() {
        let source = &mut links.others[SOURCE];
        let described = within(patience, async { source.connect().await?.describe(&repair.source_tables).await }).await;
        sources = described.map_err(|error| error.within(source.label()))?;
    }
    let is_sources = |identity| sources.iter().flatten().any(|table| table.identity.as_ref() == Some(identity));

    let mut planned = Vec::new();
    for (damage, outcome) in damage.iter().zip(outcomes) {
        match &damage.plan {
            Some(plan) if plan.layout.keyless => outcome.leave_all("the table has no key; compare it again with --key"),
            Some(plan) if plan.sides.contains_key(&side) => planned.push((damage, plan, outcome)),
            Some(_) => outcome.fail(Code::Conflict.error("the job no longer holds this target's plan; compare again")),
            None => {}
        }
    }
    let names: Vec<_> = planned.iter().map(|(_, plan, _)| plan.sides[&side].table.name.clone()).collect();
    let described = within(patience, async {
        let session = links.target.connect().await?;
        let tables = session.describe(&names).await?;
        let present: Vec<_> = tables.iter().flatten().map(|table| table.name.clone()).collect();
        Ok((tables, session.writer().destinations(&present).await?))
    });
    let (described, destinations) = described.await.map_err(|error| error.within(&label))?;
    if let Some(table) = described.iter().flatten().find(|table| table.identity.as_ref().is_some_and(is_sources)) {
        return Err(
            Code::Invalid.error(format!("{label}: {} is a table of the source, which is never written to", table.name))
        );
    }
    if let Some(sign) = destinations.iter().find_map(|it| it.replication.as_ref()).filter(|_| !repair.request.force) {
        return Err(Code::Conflict.error(format!(
            "{label} is being replicated to ({sign}), and a repair can collide with changes on their way; \
             stop the replication, or use --force"
        )));
    }

    let (mut tables, mut destinations) = (Vec::new(), destinations.iter());
    for ((damage, plan, outcome), table) in planned.into_iter().zip(&described) {
        let editor = match table.as_ref().and_then(|_| destinations.next()) {
            None => Err(Code::NotFound.error("the target no longer has the table")),
            Some(Destination { unwritable: Some(why), .. }) => {
                Err(Code::Unsupported.error(format!("the target's table is not written to, because {why}")))
            }
            Some(destination) => Editors::new(plan, side, destination, repair.request.delete_extra),
        };
        match editor {
            Ok(editor) => tables.push(TableRepair::new(repair, damage, editor, outcome)),
            Err(error) => outcome.fail(error),
        }
    }
    if tables.is_empty() {
        return Ok(());
    }
    if repair.request.apply {
        return write_in_order(tables, links).await;
    }
    let opening = links.target.session()?.writer().opening().join(";\n");
    repair.print(&label, format!("-- Job {}, target {label}\n{opening};\n\n", repair.request.job)).await?;
    let written = write_in_order(tables, links).await;
    repair.print(&label, if written.is_ok() { "COMMIT;\n" } else { "ROLLBACK;\n" }.to_owned()).await?;
    written
}

async fn write_in_order(tables: Vec<TableRepair<'_>>, links: &mut Links<'_>) -> Result<()> {
    let mut tables = parents_first(tables);
    // An extra row may hold a unique value that another needs. Where nothing can refer to it, it goes first.
    for table in tables.iter_mut().rev().filter(|table| table.editor.destination.referrers.is_empty()) {
        table.pass(Keys::Extra, links).await?;
    }
    for table in &mut tables {
        table.pass(Keys::Others, links).await?;
    }
    for table in tables.iter_mut().rev().filter(|table| !table.editor.destination.referrers.is_empty()) {
        table.pass(Keys::Extra, links).await?;
    }
    // What was refused may have waited for a later row, as in a table that refers to itself.
    let mut waiting = usize::MAX;
    loop {
        let now = tables.iter().map(TableRepair::waiting).sum();
        if now == 0 || std::mem::replace(&mut waiting, now) == now {
            break;
        }
        for table in &mut tables {
            table.pass(Keys::Waiting, links).await?;
        }
        tables.reverse();
    }
    tables.into_iter().for_each(TableRepair::finish);
    Ok(())
}

/// A cycle is broken at any of its tables.
fn parents_first(mut rest: Vec<TableRepair<'_>>) -> Vec<TableRepair<'_>> {
    let mut ordered = Vec::new();
    while !rest.is_empty() {
        let parent_of = |place: usize| {
            let name: &TableName = rest[place].editor.table();
            let is_parent = |other: &TableRepair| {
                other.editor.table() != name && other.editor.destination.referrers.iter().any(|it| it.table == *name)
            };
            rest.iter().position(is_parent)
        };
        let ancestors = std::iter::successors(Some(0), |place| parent_of(*place));
        let next = ancestors.take(rest.len()).last().unwrap_or(0);
        ordered.push(rest.remove(next));
    }
    ordered
}
