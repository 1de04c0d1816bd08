//! The one scan that serves a table's row rules. It selects each column and each piece of SQL once.

use rowcall_common::Result;
use rowcall_common::check::{Sentence, Test, Tester};
use rowcall_common::row::{Cell, take_cell};
use rowcall_common::schema::Column;
use rowcall_common::value::{Kind, Value};
use rowcall_db::{Condition, Flag, Output, Query};

use super::violations::{Account, Violations};
use crate::reader::Reader;
use crate::slot::Attempt;

#[derive(Default)]
struct Selection<'a> {
    columns: Vec<Column>,
    flags: Vec<Flag<'a>>,
}

/// One rule. Numbers are places in the selection's columns or flags.
struct Probe {
    filter: Option<usize>,
    shown: Vec<usize>,
    judge: Judge,
}

enum Judge {
    Value(Box<Tester>),
    /// The flag is true of a violation.
    Flag(usize),
    Newest(Option<Value<'static>>),
    Count,
}

pub(super) fn place_of<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl<'a> Selection<'a> {
    fn probe(&mut self, account: &Account<'a>, all: &Violations<'a>) -> Result<Probe> {
        let Account { rule, columns, .. } = *account;
        let within = rule.filter.as_deref();
        let filter = within.map(|sql| place_of(&mut self.flags, Flag::Holds { sql, within: None }));
        let is_sent_anyway =
            || all.rules.iter().any(|other| other.rule.test != Test::NotNull && other.columns.contains(&columns[0]));
        let judge = match &rule.test {
            // A value may be large, and only its absence matters. A record of NULLs passes for NULL.
            Test::NotNull if !rule.empty_is_null && columns[0].kind != Kind::Other && !is_sent_anyway() => {
                let judge = Judge::Flag(place_of(&mut self.flags, Flag::IsNull(&columns[0])));
                return Ok(Probe { filter, shown: Vec::new(), judge });
            }
            Test::Condition { violation } => {
                Judge::Flag(place_of(&mut self.flags, Flag::Holds { sql: violation, within }))
            }
            Test::RowCount { .. } => Judge::Count,
            Test::Freshness { .. } => Judge::Newest(None),
            _ => Judge::Value(Box::new(Tester::new(rule, &columns[0], &all.zone, all.check.now)?)),
        };
        Ok(Probe {
            filter,
            shown: columns.iter().map(|column| place_of(&mut self.columns, column.clone())).collect(),
            judge,
        })
    }
}

impl Probe {
    #[inline]
    fn sentence(&mut self, account: &Account, cells: &[Cell], flags: &[Cell]) -> Result<Sentence> {
        Ok(match &mut self.judge {
            Judge::Value(tester) => tester.test(cells[self.shown[0]])?,
            Judge::Flag(flag) => match Flag::read(flags[*flag]) {
                Some(true) => Sentence::Violation,
                Some(false) => Sentence::Pass,
                None => account.rule.on_null(),
            },
            Judge::Newest(newest) => {
                let value = Value::decode(&account.columns[0].kind, cells[self.shown[0]])?;
                if value.is_null() {
                    return Ok(Sentence::Null);
                }
                if value.moment() > newest.as_ref().and_then(Value::moment) {
                    *newest = Some(value.into_owned());
                }
                Sentence::Pass
            }
            Judge::Count => Sentence::Pass,
        })
    }
}

pub(super) async fn scan(attempt: &Attempt<'_>, reader: &mut Reader<'_>, found: &mut Violations<'_>) -> Result<()> {
    let mut selection = Selection { columns: found.row_key.to_vec(), ..Selection::default() };
    let mut probes = found.rules.iter().map(|account| selection.probe(account, found)).collect::<Result<Vec<_>>>()?;
    let (key_len, width) = (found.row_key.len(), selection.columns.len());
    let mut query = Query::shard_rows(found.plan, found.side, &attempt.task.shard.range)?;
    if probes.iter().all(|probe| probe.filter.is_none() && matches!(probe.judge, Judge::Count)) {
        let rows = reader.count(query).await?;
        found.rules.iter_mut().for_each(|account| account.tally.counts.source_rows = rows);
        reader.keep_pace(rows).await;
        return Ok(());
    }

    match super::screen::clear(&attempt.task.shard, reader, found).await? {
        Some(spans) if spans.is_empty() => return Ok(()),
        // The spans lie within the shard, and its range would tempt the server to scan all of that.
        Some(spans) => query.conditions = vec![Condition::InSpans(&reader.own().shard_columns[0], spans)],
        None => {}
    }
    reader.start(&Query { output: Output::Flagged(&selection.columns, &selection.flags), ..query }).await?;
    while let Some(batch) = reader.next_batch().await? {
        let mut row_cells = vec![None; width + selection.flags.len()];
        for mut row in batch.iter() {
            for cell in &mut row_cells {
                *cell = take_cell(&mut row)?;
            }
            let (cells, flags) = row_cells.split_at(width);
            for (place, probe) in probes.iter_mut().enumerate() {
                if probe.filter.is_some_and(|filter| Flag::read(flags[filter]) != Some(true)) {
                    continue;
                }
                let account = &mut found.rules[place];
                if account.count(probe.sentence(account, cells, flags)?) {
                    // A column that was only asked whether it is NULL shows as that.
                    let shown = (0..account.columns.len()).map(|column| cells[*probe.shown.get(column)?]);
                    found.push(place, cells[..key_len].iter().copied().chain(shown))?;
                }
            }
        }
    }
    for (account, probe) in found.rules.iter_mut().zip(probes) {
        if let Judge::Newest(Some(newest)) = probe.judge {
            account.tally.details.newest = newest.instant(&found.zone);
        }
    }
    Ok(())
}
