use crate::row::{RowBatch, push_cell, take_cell};
use crate::{Code, Result};

/// Past both limits the key is no key, and its rows would fill the memory.
const MAX_ROWS: usize = 1_000;
const MAX_BYTES: usize = 16 << 20;

/// One side's rows of one key. Identical neighbours are held once, with their number.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Group {
    rows: RowBatch,
    copies: Vec<u64>,
}

impl Group {
    pub fn push(&mut self, row: &[u8], copies: u64) -> Result<()> {
        if let Some(last) = self.copies.len().checked_sub(1).filter(|last| self.row(*last) == row) {
            self.copies[last] += copies;
            return Ok(());
        }
        if self.rows.len() >= MAX_ROWS && self.rows.size() >= MAX_BYTES {
            return Err(Code::Unsupported.error(format!(
                "more than {MAX_ROWS} different rows, of over {} MB, share one key; add columns to --key",
                MAX_BYTES >> 20
            )));
        }
        self.rows.push(row);
        self.copies.push(copies);
        Ok(())
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.copies.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.copies.is_empty()
    }

    /// How many rows there are, copies included.
    pub fn count(&self) -> u64 {
        self.copies.iter().sum()
    }

    pub fn row(&self, place: usize) -> &[u8] {
        self.rows.get(place).unwrap_or_default()
    }

    /// The number of copies of each row.
    pub(super) fn copies(&self) -> &[u64] {
        &self.copies
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        for (row, copies) in self.rows.iter().zip(&self.copies) {
            bytes.extend_from_slice(&copies.to_be_bytes());
            push_cell(bytes, Some(row));
        }
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self> {
        let mut group = Self::default();
        while let Some((copies, rest)) = bytes.split_first_chunk() {
            bytes = rest;
            group.push(take_cell(&mut bytes)?.unwrap_or_default(), u64::from_be_bytes(*copies))?;
        }
        Ok(group)
    }
}
