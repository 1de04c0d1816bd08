//! The k-way merge of sorted row streams, as a synchronous state machine.
//!
//! Input 0 is the source. While the rows at the head of every input are equal, they are counted and skipped
//! with no key decoded. Otherwise the merge gathers each input's rows of the least key into a [`Group`], for
//! the caller to judge.
//!
//! Every row is either paired with an equal row of every other input or handed out in a group, so no order of
//! the inputs can hide a difference. Disorder could only invent one, and is an error where it is seen.

mod doubt;
mod group;
mod judge;
#[cfg(test)]
mod tests;
mod vote;

pub use doubt::{Doubt, Ruling};
pub use group::Group;
pub use judge::{Finding, Judge, Judgement};
pub use vote::{Ballot, Count, Decision, Panel};

use crate::row::RowBatch;
use crate::value::KeyCodec;
use crate::{Code, Error, Result};

pub enum Step {
    /// This input needs [`Merge::feed`] or [`Merge::abandon`].
    Hungry(usize),
    /// [`Merge::group`] holds the rows of one key that are not known to be equal.
    Candidate,
    /// This input cannot be read on. If it is a target, [`Merge::abandon`] lets the others go on.
    Failed(usize, Error),
    Done,
}

pub struct Merge<'a> {
    inputs: Vec<Input>,
    /// One for each input after the source.
    judges: &'a [Judge],
    key: Vec<u8>,
    /// The input whose rows of `key` are being gathered.
    gathering: Option<usize>,
    equal_rows: u64,
}

struct Input {
    codec: KeyCodec,
    batch: RowBatch,
    place: usize,
    /// The key of the row at `place`, if `has_key`.
    key: Vec<u8>,
    has_key: bool,
    ended: bool,
    abandoned: bool,
    rows: u64,
    group: Group,
}

impl<'a> Merge<'a> {
    pub fn new(codecs: Vec<KeyCodec>, judges: &'a [Judge]) -> Self {
        let input = |codec| Input {
            codec,
            batch: RowBatch::default(),
            place: 0,
            key: Vec::new(),
            has_key: false,
            ended: false,
            abandoned: false,
            rows: 0,
            group: Group::default(),
        };
        Self {
            inputs: codecs.into_iter().map(input).collect(),
            judges,
            key: Vec::new(),
            gathering: None,
            equal_rows: 0,
        }
    }

    /// `None` ends the input.
    pub fn feed(&mut self, input: usize, batch: Option<RowBatch>) {
        let input = &mut self.inputs[input];
        input.ended = batch.is_none();
        input.batch = batch.unwrap_or_default();
        input.rows += input.batch.len() as u64;
        input.place = 0;
        input.has_key = false;
    }

    pub fn abandon(&mut self, input: usize) {
        self.feed(input, None);
        self.inputs[input].abandoned = true;
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn group(&self, input: usize) -> &Group {
        &self.inputs[input].group
    }

    pub fn rows(&self, input: usize) -> u64 {
        self.inputs[input].rows
    }

    /// Source rows that were skipped as equal on every input.
    pub fn equal_rows(&self) -> u64 {
        self.equal_rows
    }

    pub fn step(&mut self) -> Step {
        if self.gathering.is_none() {
            if let Err(error) = self.skip_equal_rows() {
                return Step::Failed(0, error);
            }
            if let Some(step) = self.choose_key() {
                return step;
            }
        }
        while let Some(place) = self.gathering {
            match self.inputs[place].gather(&self.key) {
                Ok(true) => self.gathering = Some(place + 1).filter(|next| *next < self.inputs.len()),
                Ok(false) => return Step::Hungry(place),
                Err(error) => return Step::Failed(place, error),
            }
        }
        Step::Candidate
    }

    fn skip_equal_rows(&mut self) -> Result<()> {
        let [source, targets @ ..] = &mut self.inputs[..] else { return Ok(()) };
        let start = source.place;
        while let Some(row) = source.head() {
            let mut live = targets.iter().zip(self.judges).filter(|(target, _)| !target.abandoned);
            if !live.all(|(target, judge)| target.head().is_some_and(|other| judge.rows_are_equal(row, other))) {
                break;
            }
            source.advance();
            targets.iter_mut().for_each(Input::advance);
        }
        self.equal_rows += (source.place - start) as u64;
        if source.place > start {
            // No later row may sort before the last that was skipped.
            self.key.clear();
            source.codec.write_key(source.batch.get(source.place - 1).unwrap_or_default(), &mut self.key)?;
        }
        Ok(())
    }

    /// Starts a group for the least key, or returns what stands in the way.
    fn choose_key(&mut self) -> Option<Step> {
        if let Some(place) = self.inputs.iter().position(Input::is_hungry) {
            return Some(Step::Hungry(place));
        }
        for (place, input) in self.inputs.iter_mut().enumerate() {
            match input.head_key() {
                Err(error) => return Some(Step::Failed(place, error)),
                Ok(Some(key)) if key < &self.key[..] => return Some(Step::Failed(place, stepped_backwards())),
                Ok(_) => input.group.clear(),
            }
        }
        let heads = self.inputs.iter().filter(|input| input.has_key);
        let Some(least) = heads.map(|input| &input.key).min() else { return Some(Step::Done) };
        self.key.clone_from(least);
        self.gathering = Some(0);
        None
    }
}

impl Input {
    #[inline]
    fn head(&self) -> Option<&[u8]> {
        self.batch.get(self.place)
    }

    fn advance(&mut self) {
        self.place += 1;
        self.has_key = false;
    }

    fn is_hungry(&self) -> bool {
        !self.ended && self.head().is_none()
    }

    fn head_key(&mut self) -> Result<Option<&[u8]>> {
        let Some(row) = self.batch.get(self.place) else { return Ok(None) };
        if !self.has_key {
            self.key.clear();
            self.codec.write_key(row, &mut self.key)?;
            self.has_key = true;
        }
        Ok(Some(&self.key))
    }

    /// Moves the rows of `key` into the group. Returns false if there may be more in the next batch.
    fn gather(&mut self, key: &[u8]) -> Result<bool> {
        while let Some(head) = self.head_key()? {
            match head.cmp(key) {
                std::cmp::Ordering::Less => return Err(stepped_backwards()),
                std::cmp::Ordering::Greater => return Ok(true),
                std::cmp::Ordering::Equal => {}
            }
            self.group.push(self.batch.get(self.place).unwrap_or_default(), 1)?;
            self.advance();
        }
        Ok(self.ended)
    }
}

pub fn stepped_backwards() -> Error {
    Code::Query.error("rows came out of key order; the key's index may be corrupt, so reindex it and rerun")
}
