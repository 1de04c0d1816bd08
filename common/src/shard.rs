//! A shard, the task of running it, and what comes of that.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::report::Counts;
use crate::row::take_cell;
use crate::schema::Column;
use crate::spec::Lane;
use crate::value::{Kind, Value};
use crate::{Code, Result};

/// Values of the shard columns, in the very bytes that the source sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Border(#[serde(with = "hex")] pub Vec<u8>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Range {
    /// Half open. With neither end it is the whole table, NULLs too.
    Between { from: Option<Border>, to: Option<Border> },
    /// The rows whose shard column is NULL.
    Nulls,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub range: Range,
    /// As counted in the source, or estimated where nothing was counted.
    pub rows: u64,
}

/// How an attempt reads its shard. All but `Count` give the same answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pass {
    Rows,
    /// A digest for each bucket of rows, then the rows of the buckets that differ.
    Buckets,
    /// One digest for the shard; if it differs, as `Buckets`.
    Whole,
    /// Only a count of the rows, for a job that asks for no more.
    Count,
    /// No scan: only the doubts that come with the task are looked up.
    Doubts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub shard: Shard,
    pub lanes: Vec<Lane>,
    pub pass: Pass,
    /// How often this table has stalled. Each time makes the worker wait longer.
    pub stalls: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub lanes: BTreeMap<Lane, Result<Tally>>,
    pub read_from: Timestamp,
    pub read_until: Timestamp,
    /// The part of the shard, from 0 to 1, that digests did not prove equal. `None` if none were taken.
    pub unproven: Option<f64>,
    pub source_written: bool,
}

/// What one lane's part of a shard adds to the report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub counts: Counts,
    pub details: Details,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// Changed values, by the column's place in the layout.
    pub by_column: BTreeMap<u32, u64>,
    /// Changed values, by the tolerance that would accept them.
    pub by_hint: BTreeMap<String, u64>,
    /// Of a rule: the rows that it skipped as NULL, the violations that the baseline has too, and its latest time.
    pub nulls: u64,
    pub inherited: u64,
    pub newest: Option<Timestamp>,
}

impl Border {
    pub fn of_integer(number: i64) -> Self {
        let mut cell = Vec::new();
        Value::Int(number).encode(&mut cell);
        Self(cell)
    }

    pub fn integer(&self) -> Result<i64> {
        take_integer(&mut &self.0[..])
    }
}

impl Details {
    pub fn add(&mut self, other: Self) {
        self.nulls += other.nulls;
        self.inherited += other.inherited;
        self.newest = self.newest.max(other.newest);
        other.by_column.into_iter().for_each(|(column, count)| *self.by_column.entry(column).or_default() += count);
        other.by_hint.into_iter().for_each(|(hint, count)| *self.by_hint.entry(hint).or_default() += count);
    }
}

pub fn take_integer(row: &mut &[u8]) -> Result<i64> {
    match Value::decode(&Kind::Int, take_cell(row)?)? {
        Value::Int(number) => Ok(number),
        _ => Err(Code::Query.error("the server sent NULL for an integer")),
    }
}

/// Decodes a row's leading cells, one for each of `columns`.
pub fn leading_values<'a>(mut row: &'a [u8], columns: &[Column]) -> Result<Vec<Value<'a>>> {
    columns.iter().map(|column| Value::decode(&column.kind, take_cell(&mut row)?)).collect()
}
