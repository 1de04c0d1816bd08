//! One lane's counts, and its differences and doubts, which are sent in batches.

use std::time::Duration;

use md5::{Digest, Md5};
use prost::Message as _;
use rowcall_common::merge::Doubt;
use rowcall_common::plan::Plan;
use rowcall_common::row::{Cell, leading_cells};
use rowcall_common::schema::Column;
use rowcall_common::shard::{Tally, leading_values};
use rowcall_common::spec::{Lane, Side};
use rowcall_common::value::Value;
use rowcall_common::{Code, Result};
use rowcall_proto::v1::difference::Kind;
use rowcall_proto::v1::worker_message::Message;
use rowcall_proto::v1::{self, Difference, DifferenceBatch, FoundDifferences, FoundDoubts, Shortened};

use crate::slot::{Attempt, Outbox};

const BATCH_BYTES: usize = 64 << 10;
/// A longer value is cut to about this many bytes.
const LONGEST_VALUE: usize = 256;
/// A key is never shortened, and has to fit in a message.
const LONGEST_DIFFERENCE: usize = rowcall_proto::MAX_MESSAGE_BYTES / 2;

pub(crate) struct Findings<'a> {
    pub plan: &'a Plan,
    pub lane: Lane,
    attempt: u64,
    outbox: &'a Outbox,
    batch: DifferenceBatch,
    batch_bytes: usize,
    doubts: Vec<u8>,
    /// The shortest that any of `doubts` should wait.
    wait: Duration,
    pub tally: Tally,
}

impl<'a> Findings<'a> {
    pub(crate) fn new(attempt: &Attempt<'a>, lane: Lane) -> Self {
        let Attempt { plan, outbox, number, .. } = *attempt;
        Self {
            plan,
            lane,
            attempt: number,
            outbox,
            batch: DifferenceBatch::default(),
            batch_bytes: 0,
            doubts: Vec::new(),
            wait: Duration::MAX,
            tally: Tally::default(),
        }
    }

    pub(crate) async fn record_doubt(&mut self, doubt: &Doubt, wait: Duration) -> Result<()> {
        doubt.encode(&mut self.doubts);
        self.wait = self.wait.min(wait);
        if self.doubts.len() > LONGEST_DIFFERENCE {
            return Err(Code::Unsupported.error("a differing row is too large to wait for; pass --settle 0"));
        }
        if self.doubts.len() >= BATCH_BYTES { self.flush().await } else { Ok(()) }
    }

    pub(crate) async fn add(&mut self, difference: Difference, copies: u64) -> Result<()> {
        let size = difference.encoded_len() + 2;
        if size > LONGEST_DIFFERENCE {
            let most = LONGEST_DIFFERENCE >> 21;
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
        Ok(())
    }

    pub(crate) async fn send(&self, message: Message) -> Result<()> {
        self.outbox.send(message).await.map_err(|_| Code::WorkerLost.error("the worker lost its coordinator"))
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        let (attempt, side) = (self.attempt, self.lane as u32);
        if std::mem::take(&mut self.batch_bytes) > 0 {
            let batch = std::mem::take(&mut self.batch).encode_to_vec();
            self.send(Message::Differences(FoundDifferences { attempt, side, batch })).await?;
        }
        if !self.doubts.is_empty() {
            let wait_milliseconds = std::mem::replace(&mut self.wait, Duration::MAX).as_millis() as u64 + 1;
            let found = FoundDoubts { attempt, side, doubts: std::mem::take(&mut self.doubts), wait_milliseconds };
            self.send(Message::Doubts(found)).await?;
        }
        Ok(())
    }

    /// A difference with only the key of a row that `side` sent.
    pub(crate) fn keyed(&self, kind: Kind, side: Side, row: &[u8]) -> Result<Difference> {
        let (key_is_the_targets, key_node) =
            (side != self.plan.lead, self.plan.lanes_are_joint().then_some(side as u32));
        let difference = Difference { kind: kind.into(), key_is_the_targets, key_node, ..Difference::default() };
        let whole = |text| v1::Value { text, shortened: None };
        if self.plan.layout.keyless && self.plan.no_values {
            let mut key = Vec::new();
            self.plan.key_codec(side)?.write_key(row, &mut key)?;
            return Ok(Difference { key: vec![whole(Some(md5(&key)))], ..difference });
        }
        let values = leading_values(row, self.plan.key_columns(side)?)?;
        let key = values.iter().map(|value| whole(value.text().map(Into::into))).collect();
        Ok(Difference { key, key_cells: leading_cells(row, values.len())?.to_vec(), ..difference })
    }

    pub(crate) fn value(&self, column: &Column, cell: Cell) -> Result<Option<v1::Value>> {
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
