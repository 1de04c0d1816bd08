//! What only the HTML shows: shard maps and sample rows.

use std::collections::BTreeSet;

use rowcall_common::Result;
use rowcall_common::plan::Layout;
use rowcall_common::text::{count, number};
use rowcall_proto::v1::Difference;

use super::view::{View, shown};
use crate::store::{ResultRow, Store, Stretch};

const SAMPLED_RESULTS: usize = 100;
/// The style sheet has this many shades of red.
const SHADES: u64 = 3;

pub(super) struct MapCell {
    pub shade: u64,
    pub unread: bool,
    pub title: String,
}

pub(super) struct Samples {
    pub key: Vec<String>,
    /// Those that changed in some sample.
    pub columns: Vec<String>,
    pub rows: Vec<Sample>,
}

pub(super) struct Sample {
    pub kind: String,
    pub key: Vec<String>,
    pub cells: Vec<Cell>,
    pub details: String,
}

impl Samples {
    pub(super) fn has_details(&self) -> bool {
        self.rows.iter().any(|row| !row.details.is_empty())
    }
}

pub(super) enum Cell {
    Same,
    /// The job keeps no values.
    Withheld,
    /// The source's value and the target's.
    Changed(String, String),
}

/// `rows` are in the order of the view's results.
pub(super) fn add(view: &mut View, store: &Store, rows: &[ResultRow], no_values: bool) -> Result<()> {
    for (outcome, row) in view.results.iter_mut().zip(rows) {
        let (stretches, tiled) = store.shard_map(row)?;
        let most = stretches.iter().map(|stretch| stretch.differences).max().unwrap_or(0);
        outcome.map = stretches.iter().map(|stretch| map_cell(stretch, most)).collect();
        if !tiled && !row.complete {
            outcome.map.push(MapCell { shade: 0, unread: true, title: "not planned, and not read".into() });
        }
    }
    let with_rows = view.findings().into_iter().filter(|outcome| outcome.differences > 0);
    for place in with_rows.map(|outcome| outcome.place).take(SAMPLED_RESULTS).collect::<Vec<_>>() {
        if let Some(layout) = rows[place].paired.as_ref().and_then(|paired| paired.layout.as_ref()) {
            view.results[place].samples = Some(samples(&store.samples(&rows[place])?, layout, no_values));
        }
    }
    Ok(())
}

fn map_cell(&Stretch { first, last, unread, differences }: &Stretch, most: u64) -> MapCell {
    let shards = if first == last { format!("shard {first}") } else { format!("shards {first} to {last}") };
    let gap = if unread > 0 { format!(", {} not fully checked", number(unread)) } else { String::new() };
    MapCell {
        shade: (differences * SHADES).div_ceil(most.max(1)),
        unread: unread > 0,
        title: format!("{shards}: {}{gap}", count(differences, "difference")),
    }
}

fn samples(differences: &[Difference], layout: &Layout, no_values: bool) -> Samples {
    let changed: BTreeSet<_> = differences.iter().flat_map(|it| &it.columns).map(|change| change.column).collect();
    let sample = |difference: &Difference| {
        let cell = |column: &u32| match difference.columns.iter().find(|change| change.column == *column) {
            None => Cell::Same,
            Some(change) => change.excerpts().map_or(Cell::Withheld, |[a, b]| Cell::Changed(shown(&a), shown(&b))),
        };
        // A keyless row is its own key, and can be of any length.
        let excerpt_from = layout.keyless.then_some(0);
        Sample {
            kind: difference.kind().as_str_name().to_lowercase(),
            key: difference.key.iter().map(|value| shown(&value.literal(excerpt_from))).collect(),
            cells: changed.iter().map(cell).collect(),
            details: shown(&difference.details(&layout.columns, true)),
        }
    };
    let names = layout.columns_of_differences(no_values);
    let key_length = differences.first().map_or(0, |first| first.key.len());
    Samples {
        key: names.iter().take(key_length).map(|name| shown(name)).collect(),
        columns: changed.iter().filter_map(|column| names.get(*column as usize)).map(|name| shown(name)).collect(),
        rows: differences.iter().map(sample).collect(),
    }
}
