//! An archive's or a restore's result for one table.

use jiff::Timestamp;
use serde::Serialize;

use super::{TableResult, Verdict};
use crate::Error;

#[derive(Serialize)]
pub(super) struct MoveResult<'a> {
    schema: &'a str,
    table: &'a str,
    destination: &'a str,
    verdict: Verdict,
    matching: u64,
    moved: u64,
    left: u64,
    key: &'a [String],
    read_from: Option<Timestamp>,
    read_until: Option<Timestamp>,
    error: Option<&'a Error>,
}

impl<'a> MoveResult<'a> {
    pub(super) fn of(lane: &'a TableResult) -> Self {
        Self {
            schema: &lane.schema,
            table: &lane.table,
            destination: &lane.target,
            verdict: lane.verdict,
            matching: lane.counts.source_rows,
            moved: lane.counts.matched,
            left: lane.counts.flagged,
            key: &lane.key,
            read_from: lane.read_from,
            read_until: lane.read_until,
            error: lane.error.as_ref(),
        }
    }
}
