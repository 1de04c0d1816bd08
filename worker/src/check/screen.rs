//! Clears runs of rows by their summaries, as digests do in a comparison. A summary only ever shows that no row of its
//! run breaks a rule. The same testers judge it, and every violation comes from reading the rows.

use std::sync::atomic::Ordering;

use rowcall_common::Result;
use rowcall_common::check::{Sentence, Test, Tester};
use rowcall_common::row::{Cell, take_cell};
use rowcall_common::shard::{Range, Shard, take_integer};
use rowcall_common::value::Kind;
use rowcall_db::{Output, Query, Summary};

use super::violations::{Account, Violations};
use crate::reader::Reader;

/// Of the key's values.
const RUN_WIDTH: i64 = 256;
/// Each query covers this many times the keys of the one before, so little is wasted where violations abound.
const FIRST_QUERY_RUNS: i64 = 32;
const QUERY_GROWTH: i64 = 8;
/// Past this part of the rows, the rest of the shard is read as rows.
const WORTH_SCREENING: f64 = 0.3;
/// Each run costs a search of the index, so keys must be about this dense.
const MOST_VALUES_FOR_A_ROW: u64 = 4;

struct Screen<'a> {
    summaries: Vec<Summary<'a>>,
    /// By rule: the place of its summary, and its tester. A count of rows has neither.
    testers: Vec<Option<(usize, Tester)>>,
}

/// Counts the rows that it clears, and returns the spans of keys that are left. `None` stands for the whole shard.
pub(super) async fn clear(
    shard: &Shard,
    reader: &mut Reader<'_>,
    found: &mut Violations<'_>,
) -> Result<Option<Vec<(i64, i64)>>> {
    let (plan, own) = (found.plan, reader.own());
    // A unique key bounds the rows of a run, and a summary cannot be slowed down.
    let is_possible = plan.is_cut_by_an_integer() && plan.key_counts_rows() && plan.rows_per_second.is_none();
    let (true, Range::Between { from: Some(from), to: Some(to) }) = (is_possible && own.key_is_unique, &shard.range)
    else {
        return Ok(None);
    };
    if own
        .table
        .indexes
        .iter()
        .any(|index| index.scattered && index.columns.first() == Some(&own.shard_columns[0].name))
    {
        return Ok(None);
    }
    let (mut first, end) = (from.integer()?, to.integer()?);
    let is_dense = first < end && end.abs_diff(first) <= shard.rows.saturating_mul(MOST_VALUES_FOR_A_ROW);
    let Some(mut screen) = Screen::new(found)?.filter(|_| is_dense) else { return Ok(None) };
    let of = screen.summaries.clone();
    let query = |first, last| Query {
        output: Output::Summaries { of: &of, column: &own.shard_columns[0], first, last, width: RUN_WIDTH },
        ..Query::all_rows(own)
    };
    if !reader.can_run(&query(first, first))? {
        return Ok(None);
    }

    let (progress, mut left, mut runs) = (reader.progress.take(), Vec::<(i64, i64)>::new(), FIRST_QUERY_RUNS);
    let (mut cleared_rows, mut left_rows) = (0, 0);
    while first < end && left_rows as f64 <= WORTH_SCREENING * (cleared_rows + left_rows) as f64 {
        let last = first.saturating_add(runs * RUN_WIDTH).min(end) - 1;
        reader.start(&query(first, last)).await?;
        while let Some(batch) = reader.next_batch().await? {
            for mut row in batch.iter() {
                let (start, rows) = (take_integer(&mut row)?, take_integer(&mut row)? as u64);
                if screen.clears(row, rows, &mut found.rules)? {
                    cleared_rows += rows;
                    progress.map(|progress| progress.fetch_add(rows, Ordering::Relaxed));
                } else {
                    left_rows += rows;
                    let before = left.pop_if(|(_, last)| *last + 1 == start);
                    left.push((
                        before.map_or(start, |(first, _)| first),
                        start.saturating_add(RUN_WIDTH - 1).min(last),
                    ));
                }
            }
        }
        (first, runs) = (last + 1, runs * QUERY_GROWTH);
    }
    reader.progress = progress;
    left.extend((first < end).then_some((first, end - 1)));
    Ok(Some(left))
}

impl<'a> Screen<'a> {
    /// `None` if some rule needs more than a summary tells.
    fn new(found: &Violations<'a>) -> Result<Option<Self>> {
        let mut screen = Self { summaries: Vec::new(), testers: Vec::new() };
        for &Account { rule, columns, .. } in &found.rules {
            let (column, summary) = match (&rule.test, columns) {
                _ if rule.has_sql() => return Ok(None),
                (Test::RowCount { .. }, _) => {
                    screen.testers.push(None);
                    continue;
                }
                (Test::Freshness { .. }, _) => return Ok(None),
                (Test::NotNull, [column]) if !rule.empty_is_null => (column, Summary::Count(column)),
                (_, [column]) if matches!(column.kind, Kind::Text | Kind::PaddedText) => {
                    (column, Summary::Texts(column))
                }
                (Test::Range { .. }, [column]) => (column, Summary::Extremes(column)),
                _ => return Ok(None),
            };
            let tester = Tester::new(rule, column, &found.zone, found.check.now)?;
            screen.testers.push(Some((super::rows::place_of(&mut screen.summaries, summary), tester)));
        }
        Ok(Some(screen))
    }

    /// If no row of the run can break a rule, counts them all.
    fn clears(&mut self, mut row: &[u8], rows: u64, accounts: &mut [Account]) -> Result<bool> {
        // By summary: how many values there are, and cells that stand for them all.
        let mut read: Vec<(u64, Vec<Cell>)> = Vec::new();
        for summary in &self.summaries {
            let values = take_integer(&mut row)? as u64;
            let cells = match summary {
                Summary::Count(_) => Vec::new(),
                Summary::Extremes(_) => {
                    [take_cell(&mut row)?, take_cell(&mut row)?].into_iter().flatten().map(Some).collect()
                }
                Summary::Texts(_) => take_cell(&mut row)?.map(texts).unwrap_or_default(),
            };
            if matches!(summary, Summary::Texts(_)) && cells.len() as u64 != values {
                return Ok(false);
            }
            read.push((values, cells));
        }
        let mut nulls = vec![0; accounts.len()];
        for ((place, tester), nulls) in
            self.testers.iter_mut().zip(&mut nulls).filter_map(|(it, nulls)| Some((it.as_mut()?, nulls)))
        {
            let (values, cells) = &read[*place];
            let absent = (rows > *values).then_some((None, rows - values));
            for (cell, copies) in cells.iter().map(|cell| (*cell, 1)).chain(absent) {
                match tester.test(cell)? {
                    Sentence::Violation => return Ok(false),
                    Sentence::Null => *nulls += copies,
                    Sentence::Pass => {}
                }
            }
        }
        for (account, nulls) in accounts.iter_mut().zip(nulls) {
            account.tally.counts.source_rows += rows;
            account.tally.details.nulls += nulls;
        }
        Ok(true)
    }
}

fn texts(joined: &[u8]) -> Vec<Cell<'_>> {
    let mut start = 0;
    let ends = memchr::memchr_iter(Summary::SEPARATOR, joined).chain([joined.len()]);
    ends.map(|end| Some(&joined[std::mem::replace(&mut start, end + 1)..end])).collect()
}
