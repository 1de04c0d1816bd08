//! Rows as bytes. A row is a run of cells; a cell is a big-endian `i32` length, -1 for NULL, and that many bytes.

use crate::{Code, Result};

/// A cell's bytes, or `None` for NULL. [`crate::value::Kind`] says how to read them.
pub type Cell<'a> = Option<&'a [u8]>;

/// Takes the first cell off `rest`.
#[inline]
pub fn take_cell<'a>(rest: &mut &'a [u8]) -> Result<Cell<'a>> {
    let cut_short = || Code::Internal.error("a row ends in the middle of a cell");
    let (length, tail) = rest.split_first_chunk::<4>().ok_or_else(cut_short)?;
    let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) else {
        *rest = tail;
        return Ok(None);
    };
    let (cell, tail) = tail.split_at_checked(length).ok_or_else(cut_short)?;
    *rest = tail;
    Ok(Some(cell))
}

pub fn cells(mut row: &[u8]) -> impl Iterator<Item = Result<Cell<'_>>> {
    std::iter::from_fn(move || (!row.is_empty()).then(|| take_cell(&mut row).inspect_err(|_| row = &[])))
}

pub fn cell_at(row: &[u8], place: usize) -> Result<Cell<'_>> {
    take_cell(&mut &row[leading_cells(row, place)?.len()..])
}

/// The first `count` cells of a row, as a row.
pub fn leading_cells(row: &[u8], count: usize) -> Result<&[u8]> {
    let mut rest = row;
    for _ in 0..count {
        take_cell(&mut rest)?;
    }
    Ok(&row[..row.len() - rest.len()])
}

pub fn push_cell(row: &mut Vec<u8>, cell: Cell<'_>) {
    row.extend_from_slice(&cell.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
    row.extend_from_slice(cell.unwrap_or_default());
}

/// Rows laid end to end in one buffer, so that a stream costs one allocation for each batch, not each row.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct RowBatch {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl RowBatch {
    /// Small enough to stay in the processor's cache.
    const FULL_BYTES: usize = 96 * 1024;

    pub fn with_room() -> Self {
        Self { bytes: Vec::with_capacity(Self::FULL_BYTES + 8 * 1024), ends: Vec::with_capacity(1024) }
    }

    pub fn push(&mut self, row: &[u8]) {
        self.push_with(|bytes| bytes.extend_from_slice(row));
    }

    /// Adds the row that `write` appends to the buffer.
    pub fn push_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let written = write(&mut self.bytes);
        self.ends.push(self.bytes.len());
        written
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() + self.ends.len() >= Self::FULL_BYTES
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        let end = *self.ends.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        Some(&self.bytes[start..end])
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).filter_map(|index| self.get(index))
    }
}
