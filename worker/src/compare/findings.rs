//! Turns one target's judgements into counts and differences, and sends the differences in batches.

use md5::{Digest, Md5};
use prost::Message as _;
use rowcall_common::merge::{Finding, Group, Judge, Judgement};
use rowcall_common::plan::Plan;
use rowcall_common::row::Cell;
use rowcall_common::schema::Column;
use rowcall_common::shard::{Tally, leading_values};
use rowcall_common::spec::{SOURCE, Side};
use rowcall_common::value::Value;
use rowcall_common::{Code, Result};
use rowcall_proto::v1::difference::Kind;
use rowcall_proto::v1::worker_message::Message;
use rowcall_proto::v1::{self, ColumnChange, Difference, DifferenceBatch, FoundDifferences, Shortened};

use crate::slot::{Attempt, Outbox};

const BATCH_BYTES: usize = 64 << 10;
/// A longer value is cut to about this many bytes.
const LONGEST_VALUE: usize = 256;
/// A key is never shortened, and has to fit in a message.
const LONGEST_DIFFERENCE: usize = rowcall_proto::MAX_MESSAGE_BYTES / 2;

pub(super) struct Findings<'a> {
    plan: &'a Plan,
    side: Side,
    attempt: u64,
    outbox: &'a Outbox,
    batch: DifferenceBatch,
    batch_bytes: usize,
    pub tally: Tally,
}

impl<'a> Findings<'a> {
    pub(super) fn new(attempt: &Attempt<'a>, side: Side) -> Self {
        let Attempt { plan, outbox, number, .. } = *attempt;
        Self {
            plan,
            side,
            attempt: number,
            outbox,
            batch: DifferenceBatch::default(),
            batch_bytes: 0,
            tally: Tally::default(),
        }
    }

    pub(super) fn count_equal_rows(&mut self, rows: u64) {
        let counts = &mut self.tally.counts;
        counts.source_rows += rows;
        counts.target_rows += rows;
        counts.matched += rows;
    }

    /// `scanned` is how many source rows of the key this shard read. Only those can count as matched here.
    pub(super) async fn record(
        &mut self,
        judge: &Judge,
        scanned: u64,
        source: &Group,
        target: &Group,
        judgement: Judgement,
    ) -> Result<()> {
        let unmatched =
            judgement.findings.iter().filter(|finding| finding.source.is_some()).map(|finding| finding.copies);
        let matched = scanned.saturating_sub(unmatched.sum());
        self.tally.counts.matched += matched;
        self.tally.counts.tolerated += judgement.tolerated.min(matched);
        for Finding { source: own, target: theirs, copies } in judgement.findings {
            let difference = self.describe(judge, own.map(|row| source.row(row)), theirs.map(|row| target.row(row)))?;
            let size = difference.encoded_len() + 2;
            if size > LONGEST_DIFFERENCE {
                let most = LONGEST_DIFFERENCE >> 20;
                return Err(Code::Unsupported
                    .error(format!("a differing row's key is over {most} MB; name a shorter one with --key")));
            }
            for difference in std::iter::repeat_n(difference, copies as usize) {
                difference.count_in(&mut self.tally);
                self.batch.differences.push(difference);
                self.batch_bytes += size;
                if self.batch_bytes >= BATCH_BYTES {
                    self.flush().await?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        if self.batch.differences.is_empty() {
            return Ok(());
        }
        let found =
            FoundDifferences { attempt: self.attempt, side: self.side as u32, batch: self.batch.encode_to_vec() };
        self.batch.differences.clear();
        self.batch_bytes = 0;
        let sent = self.outbox.send(Message::Differences(found)).await;
        sent.map_err(|_| Code::WorkerLost.error("the worker lost its coordinator"))
    }

    fn describe(&self, judge: &Judge, source: Option<&[u8]>, target: Option<&[u8]>) -> Result<Difference> {
        let mut columns = Vec::new();
        let (kind, key) = match (source, target) {
            (Some(source), Some(target)) => {
                let (own, theirs) = (&self.plan.source().columns, &self.plan.sides[&self.side].columns);
                judge.changed_columns(source, target, |place, before, after, hint| {
                    columns.push(ColumnChange {
                        column: place as u32,
                        source: self.value(&own[place], before)?,
                        target: self.value(&theirs[place], after)?,
                        hint: hint.unwrap_or_default().to_owned(),
                    });
                    Ok(())
                })?;
                (Kind::Changed, self.key(SOURCE, source)?)
            }
            (Some(source), None) => (Kind::Missing, self.key(SOURCE, source)?),
            (None, target) => (Kind::Extra, self.key(self.side, target.unwrap_or_default())?),
        };
        Ok(Difference { kind: kind.into(), key, columns })
    }

    fn key(&self, side: Side, row: &[u8]) -> Result<Vec<v1::Value>> {
        let whole = |text| v1::Value { text, shortened: None };
        if self.plan.layout.keyless && self.plan.no_values {
            let mut key = Vec::new();
            self.plan.key_codec(side)?.write_key(row, &mut key)?;
            return Ok(vec![whole(Some(md5(&key)))]);
        }
        let values = leading_values(row, &self.plan.sides[&side].columns[..self.plan.layout.key_len()])?;
        Ok(values.iter().map(|value| whole(value.text().map(Into::into))).collect())
    }

    fn value(&self, column: &Column, cell: Cell) -> Result<Option<v1::Value>> {
        if self.plan.no_values {
            return Ok(None);
        }
        let value = Value::decode(&column.kind, cell)?;
        Ok(Some(match value.text() {
            Some(text) if text.len() > LONGEST_VALUE => v1::Value {
                text: Some(text[..text.floor_char_boundary(LONGEST_VALUE)].to_owned()),
                shortened: Some(Shortened { length: text.len() as u64, md5: md5(text.as_bytes()) }),
            },
            text => v1::Value { text: text.map(Into::into), shortened: None },
        }))
    }
}

fn md5(bytes: &[u8]) -> String {
    hex::encode(Md5::digest(bytes))
}
