//! Sorts (key, row) records in bounded memory, spilling runs to unnamed temporary files.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rowcall_common::row::RowBatch;
use rowcall_common::{Code, Error, Result};

/// When a level has this many runs they become one run of the next, which bounds the read buffers.
const RUNS_IN_A_LEVEL: usize = 128;
const READ_BUFFER: usize = 32 << 10;
const WRITE_BUFFER: usize = 256 << 10;

pub(crate) struct Sorter {
    memory: usize,
    held: Held,
    levels: Vec<Level>,
}

#[derive(Default)]
struct Held {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

struct Entry {
    /// The key's first bytes, which settle most comparisons without a visit to `bytes`.
    prefix: u128,
    start: usize,
    key_len: u32,
    row_len: u32,
}

struct Level {
    file: Arc<File>,
    runs: Vec<Range<u64>>,
}

pub(crate) struct SortedRows(Stored);

enum Stored {
    Memory { held: Held, next: usize },
    Disk(BinaryHeap<Box<Run>>),
}

/// A run on disk, and the record at its head.
struct Run {
    reader: BufReader<Slice>,
    record: Vec<u8>,
    key_len: usize,
}

struct Slice {
    file: Arc<File>,
    range: Range<u64>,
}

impl Sorter {
    pub(crate) fn new(memory: usize) -> Self {
        Self { memory, held: Held::default(), levels: Vec::new() }
    }

    pub(crate) fn push(&mut self, key: &[u8], row: &[u8]) -> Result<()> {
        let Held { bytes, entries } = &mut self.held;
        let mut prefix = [0; 16];
        let known = key.len().min(prefix.len());
        prefix[..known].copy_from_slice(&key[..known]);
        let prefix = u128::from_be_bytes(prefix);
        entries.push(Entry { prefix, start: bytes.len(), key_len: key.len() as u32, row_len: row.len() as u32 });
        bytes.extend_from_slice(key);
        bytes.extend_from_slice(row);
        if bytes.len() + size_of_val(&entries[..]) >= self.memory {
            tokio::task::block_in_place(|| self.spill()).map_err(spill_error)?;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<SortedRows> {
        if self.levels.is_empty() {
            return Ok(self.held.sorted());
        }
        tokio::task::block_in_place(|| self.spill())
            .and_then(|()| SortedRows::merging(&self.levels))
            .map_err(spill_error)
    }

    fn spill(&mut self) -> io::Result<()> {
        let mut rows = std::mem::take(&mut self.held).sorted();
        self.write_run(0, &mut rows)?;
        if let Stored::Memory { mut held, .. } = rows.0 {
            held.bytes.clear();
            held.entries.clear();
            self.held = held;
        }
        let mut depth = 0;
        while self.levels[depth].runs.len() >= RUNS_IN_A_LEVEL {
            let full = std::mem::replace(&mut self.levels[depth], Level::new()?);
            depth += 1;
            self.write_run(depth, &mut SortedRows::merging(&[full])?)?;
        }
        Ok(())
    }

    fn write_run(&mut self, depth: usize, rows: &mut SortedRows) -> io::Result<()> {
        if depth == self.levels.len() {
            self.levels.push(Level::new()?);
        }
        let level = &mut self.levels[depth];
        let mut writer = BufWriter::with_capacity(WRITE_BUFFER, &*level.file);
        let start = writer.stream_position()?;
        while let Some((key, row)) = rows.peek() {
            for part in [&(key.len() as u32).to_le_bytes()[..], &(row.len() as u32).to_le_bytes(), key, row] {
                writer.write_all(part)?;
            }
            rows.step()?;
        }
        level.runs.push(start..writer.stream_position()?);
        Ok(())
    }
}

impl Held {
    fn sorted(mut self) -> SortedRows {
        let bytes = &self.bytes;
        // By row too, so that identical rows are neighbours.
        self.entries
            .sort_unstable_by(|a, b| a.prefix.cmp(&b.prefix).then_with(|| a.record(bytes).cmp(&b.record(bytes))));
        SortedRows(Stored::Memory { held: self, next: 0 })
    }
}

impl Entry {
    fn record<'a>(&self, bytes: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        bytes[self.start..][..self.key_len as usize + self.row_len as usize].split_at(self.key_len as usize)
    }
}

impl Level {
    fn new() -> io::Result<Self> {
        Ok(Self { file: Arc::new(tempfile::tempfile()?), runs: Vec::new() })
    }
}

impl SortedRows {
    /// Skips the records before `key`. Returns whether the next has it.
    pub(crate) fn seek(&mut self, key: &[u8]) -> Result<bool> {
        while self.peek().is_some_and(|(next, _)| next < key) {
            self.advance()?;
        }
        Ok(self.peek().is_some_and(|(next, _)| next == key))
    }

    fn merging(levels: &[Level]) -> io::Result<Self> {
        let mut heap = BinaryHeap::new();
        for level in levels {
            for range in &level.runs {
                let reader =
                    BufReader::with_capacity(READ_BUFFER, Slice { file: level.file.clone(), range: range.clone() });
                let mut run = Box::new(Run { reader, record: Vec::new(), key_len: 0 });
                if run.read_record()? {
                    heap.push(run);
                }
            }
        }
        Ok(Self(Stored::Disk(heap)))
    }

    /// The least key, and its row.
    pub(crate) fn peek(&self) -> Option<(&[u8], &[u8])> {
        match &self.0 {
            Stored::Memory { held, next } => held.entries.get(*next).map(|entry| entry.record(&held.bytes)),
            Stored::Disk(heap) => heap.peek().map(|run| run.head()),
        }
    }

    pub(crate) fn advance(&mut self) -> Result<()> {
        self.step().map_err(spill_error)
    }

    fn step(&mut self) -> io::Result<()> {
        match &mut self.0 {
            Stored::Memory { next, .. } => *next += 1,
            Stored::Disk(heap) => {
                if let Some(mut run) = heap.peek_mut()
                    && !run.read_record()?
                {
                    PeekMut::pop(run);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<RowBatch>> {
        let mut batch = RowBatch::with_room();
        while let Some((_, row)) = self.peek().filter(|_| !batch.is_full()) {
            batch.push(row);
            self.advance()?;
        }
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }
}

impl Run {
    fn head(&self) -> (&[u8], &[u8]) {
        self.record.split_at(self.key_len)
    }

    /// Returns false at the end of the run.
    fn read_record(&mut self) -> io::Result<bool> {
        if self.reader.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut lengths = [[0; 4]; 2];
        self.reader.read_exact(lengths.as_flattened_mut())?;
        let [key_len, row_len] = lengths.map(|length| u32::from_le_bytes(length) as usize);
        self.key_len = key_len;
        self.record.resize(key_len + row_len, 0);
        self.reader.read_exact(&mut self.record)?;
        Ok(true)
    }
}

/// Reversed, as the heap gives its greatest first.
impl Ord for Run {
    fn cmp(&self, other: &Self) -> Ordering {
        other.head().cmp(&self.head())
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.head() == other.head()
    }
}

impl Eq for Run {}

impl Read for Slice {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (buffer.len() as u64).min(self.range.end - self.range.start) as usize;
        self.file.read_exact_at(&mut buffer[..wanted], self.range.start)?;
        self.range.start += wanted as u64;
        Ok(wanted)
    }
}

fn spill_error(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Code::Storage.error(format!("cannot sort rows in {}: {error}; set TMPDIR to a folder with room", folder.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_whole_and_in_order_at_any_memory_size() {
        for (seed, memory) in [1, 100, 5_000, 1 << 20].into_iter().enumerate() {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            let mut bytes = |most| (0..random.usize(..most)).map(|_| random.u8(..2)).collect::<Vec<_>>();
            let mut wanted: Vec<_> = (0..1_000).map(|_| (bytes(24), bytes(9))).collect();
            let mut sorter = Sorter::new(memory);
            wanted.iter().for_each(|(key, row)| sorter.push(key, row).unwrap());
            let mut rows = sorter.finish().unwrap();
            let mut found = Vec::new();
            while let Some((key, row)) = rows.peek() {
                found.push((key.to_vec(), row.to_vec()));
                rows.advance().unwrap();
            }
            wanted.sort();
            assert_eq!(found, wanted, "with {memory} bytes of memory");
        }
    }
}
