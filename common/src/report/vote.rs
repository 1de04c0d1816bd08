//! A vote's result for one table, gathered from its lanes.

use jiff::Timestamp;
use serde::Serialize;

use super::{ColumnCount, StructureNote, TableResult, Verdict};
use crate::Error;

#[derive(Serialize)]
pub(super) struct VoteResult<'a> {
    schema: &'a str,
    table: &'a str,
    verdict: Verdict,
    outliers: Vec<&'a str>,
    /// The nodes that were not read through.
    unread: Vec<&'a str>,
    split: u64,
    unsettled: u64,
    key: &'a [String],
    /// Only what has no majority.
    structure: &'a [StructureNote],
    nodes: Vec<NodeResult<'a>>,
    read_from: Option<Timestamp>,
    read_until: Option<Timestamp>,
    error: Option<&'a Error>,
}

#[derive(Serialize)]
struct NodeResult<'a> {
    node: &'a str,
    rows: u64,
    missing: u64,
    extra: u64,
    changed: u64,
    tolerated: u64,
    changed_columns: &'a [ColumnCount],
    structure: &'a [StructureNote],
    error: Option<&'a Error>,
}

impl<'a> VoteResult<'a> {
    pub(super) fn of(lanes: &'a [TableResult]) -> Self {
        let (nodes, undecided) = (&lanes[..lanes.len() - 1], &lanes[lanes.len() - 1]);
        let labels = |is: fn(&&TableResult) -> bool| nodes.iter().filter(is).map(|node| &*node.target).collect();
        let node = |lane: &'a TableResult| NodeResult {
            node: &lane.target,
            rows: lane.counts.target_rows,
            missing: lane.counts.missing,
            extra: lane.counts.extra,
            changed: lane.counts.changed,
            tolerated: lane.counts.tolerated,
            changed_columns: &lane.changed_columns,
            structure: &lane.structure,
            error: lane.error.as_ref(),
        };
        Self {
            schema: &undecided.schema,
            table: &undecided.table,
            verdict: lanes.iter().map(|lane| lane.verdict).fold(undecided.verdict, Verdict::max),
            outliers: labels(|node| node.outvoted),
            unread: labels(|node| node.error.is_some()),
            split: undecided.counts.flagged,
            unsettled: lanes.iter().map(|lane| lane.counts.unsettled).sum(),
            key: &undecided.key,
            structure: &undecided.structure,
            nodes: nodes.iter().map(node).collect(),
            read_from: undecided.read_from,
            read_until: undecided.read_until,
            error: lanes.iter().find_map(|lane| lane.error.as_ref()),
        }
    }
}
