//! Reads `COPY … TO STDOUT (FORMAT 'binary')`. The protocol sends each row as a message of its own.

use std::pin::Pin;

use futures::StreamExt;
use rowcall_common::row::RowBatch;
use rowcall_common::{Code, Result};
use tokio_postgres::CopyOutStream;

use super::error::classify;

/// The signature, no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: &[u8] = b"\xff\xff";

pub(super) struct CopyRows {
    stream: Pin<Box<CopyOutStream>>,
    started: bool,
    ended: bool,
}

impl CopyRows {
    pub(super) fn new(stream: CopyOutStream) -> Self {
        Self { stream: Box::pin(stream), started: false, ended: false }
    }

    /// The driver ends the stream only when the server says that the copy is done; a broken one is an error.
    pub(super) async fn next_batch(&mut self) -> Result<Option<RowBatch>> {
        let mut batch = RowBatch::with_room();
        while !self.ended && !batch.is_full() {
            match self.stream.next().await {
                Some(message) => {
                    let message = message.map_err(classify)?;
                    let first = !std::mem::replace(&mut self.started, true);
                    if let Some(row) = row_of(&message, first)? {
                        batch.push(row);
                    }
                }
                None => self.ended = true,
            }
        }
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }
}

/// The cells of a message's row, if it has one.
#[inline]
pub(super) fn row_of(message: &[u8], first: bool) -> Result<Option<&[u8]>> {
    let malformed = || Code::Query.error("the server's binary COPY stream is malformed");
    let message = if first { message.strip_prefix(HEADER).ok_or_else(malformed)? } else { message };
    if message.is_empty() || message == TRAILER {
        return Ok(None);
    }
    // Past the count of cells.
    message.get(2..).map(Some).ok_or_else(malformed)
}
