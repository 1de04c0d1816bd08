//! The rules that have shards of their own. `Unique` and `ForeignKey` are cut by their own columns, so that equal
//! values meet in one shard, and walk them in order.

use rowcall_common::Result;
use rowcall_common::check::{Sentence, second};
use rowcall_common::row::{Cell, cells};
use rowcall_db::{Condition, Output, Query};

use super::violations::Violations;
use crate::reader::Reader;
use crate::slot::Attempt;

pub(super) async fn query(reader: &mut Reader<'_>, found: &mut Violations<'_>) -> Result<()> {
    found.rules[0].tally.counts.source_rows = reader.count(Query::all_rows(&found.plan.sides[&found.side])).await?;
    reader.start(&Query::all_rows(reader.own())).await?;
    while let Some(batch) = reader.next_batch().await? {
        for row in batch.iter() {
            found.push(0, cells(row).collect::<Result<Vec<_>>>()?.into_iter())?;
        }
    }
    Ok(())
}

/// Every row that shares its values with another is a violation.
pub(super) async fn unique(attempt: &Attempt<'_>, reader: &mut Reader<'_>, found: &mut Violations<'_>) -> Result<()> {
    // The row is emptied once it has been reported.
    let (mut last_key, mut last_row) = (Vec::new(), Vec::new());
    walk(attempt, reader, found, |found, key, row| {
        let is_repeat = key == last_key;
        if is_repeat && !last_row.is_empty() {
            report(found, &last_row)?;
        }
        key.clone_into(&mut last_key);
        (if is_repeat { &[] } else { row }).clone_into(&mut last_row);
        Ok(is_repeat)
    })
    .await
}

pub(super) async fn foreign_key(
    attempt: &Attempt<'_>,
    reader: &mut Reader<'_>,
    found: &mut Violations<'_>,
) -> Result<()> {
    let (plan, parent, progress) = (found.plan, second(found.side), reader.progress.take());
    let parents = Query::all_rows(&plan.sides[&parent]).in_range(plan, parent, &attempt.task.shard.range)?;
    let mut parents = reader.spool(parent, &parents, &|_| true).await?.finish()?;
    reader.progress = progress;
    walk(attempt, reader, found, |_, key, _| Ok(!parents.seek(key)?)).await
}

/// Gives `violates` each row that has no NULL among the rule's columns, with their key, in its order.
async fn walk(
    attempt: &Attempt<'_>,
    reader: &mut Reader<'_>,
    found: &mut Violations<'_>,
    mut violates: impl FnMut(&mut Violations, &[u8], &[u8]) -> Result<bool>,
) -> Result<()> {
    let (plan, rule, own) = (found.plan, found.rules[0].rule, found.rules[0].columns);
    let columns = [own, found.row_key].concat();
    let mut query =
        Query { output: Output::Rows(&columns), ..Query::shard_rows(plan, found.side, &attempt.task.shard.range)? };
    query.conditions.extend(rule.filter.as_deref().map(Condition::Filter));
    reader.start_in_key_order(query, plan.server_sorted).await?;
    let (codec, mut key, mut last_key) = (plan.key_codec(found.side)?, Vec::new(), Vec::new());
    while let Some(batch) = reader.next_batch().await? {
        for row in batch.iter() {
            let is_null = own
                .iter()
                .zip(cells(row))
                .any(|(column, cell)| cell.is_ok_and(|it| rule.takes_for_null(&column.kind, it)));
            let mut sentence = rule.on_null();
            if !is_null {
                std::mem::swap(&mut key, &mut last_key);
                key.clear();
                codec.write_key(row, &mut key)?;
                if key < last_key {
                    return Err(rowcall_common::merge::stepped_backwards());
                }
                sentence = if violates(found, &key, row)? { Sentence::Violation } else { Sentence::Pass };
            }
            if found.rules[0].count(sentence) {
                report(found, row)?;
            }
        }
    }
    Ok(())
}

/// `row` has the rule's columns, then the row's key.
fn report(found: &mut Violations, row: &[u8]) -> Result<()> {
    let mut cells: Vec<Cell> = cells(row).collect::<Result<_>>()?;
    cells.rotate_left(found.rules[0].columns.len());
    found.push(0, cells.into_iter())
}
