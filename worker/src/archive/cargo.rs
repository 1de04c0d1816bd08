//! The rows of one batch, and the ways in which some or all of them drop out.

use rowcall_common::{Error, Result};

/// Why a batch went no further. It has deleted nothing.
pub(super) enum Halt {
    /// Some row of it cannot be moved, for this reason.
    Refused(String),
    /// Some row of it cannot be moved now.
    Later(String),
    Failed(Error),
}

#[derive(Default)]
pub(super) struct Cargo {
    /// By route.
    pub rows: Vec<Vec<Vec<u8>>>,
    /// Rows of the first route, or their keys, each with its reason.
    pub left: Vec<(Vec<u8>, String)>,
    /// Keys of the first route.
    pub waiting: Vec<(Vec<u8>, String)>,
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Cargo {
    pub(super) fn bytes(&self) -> usize {
        self.rows.iter().flatten().map(Vec::len).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.iter().all(Vec::is_empty)
    }

    /// Leaves each of a route's rows to which there is an objection. Once rows have children on board, it is not known
    /// which belong together, so any objection refuses the whole.
    pub(super) fn sift(
        &mut self,
        route: usize,
        mut objection: impl FnMut(&[u8]) -> Result<Option<String>>,
    ) -> Result<(), Halt> {
        let is_family = self.rows.len() > 1;
        for row in std::mem::take(&mut self.rows[route]) {
            match objection(&row)? {
                None => self.rows[route].push(row),
                Some(reason) if is_family => return Err(Halt::Refused(reason)),
                Some(reason) => self.left.push((row, reason)),
            }
        }
        Ok(())
    }
}

/// Rows or their keys. A batch that is refused is halved until the row at fault stands alone.
#[derive(Default)]
pub(super) struct Halves(Vec<Vec<Vec<u8>>>);

impl Halves {
    /// What is left of a refused batch, and otherwise a fresh one. `None` at the end.
    pub(super) fn next(&mut self, fresh: impl FnOnce() -> Result<Vec<Vec<u8>>>) -> Result<Option<Vec<Vec<u8>>>> {
        Ok(Some(self.0.pop().map_or_else(fresh, Ok)?).filter(|batch| !batch.is_empty()))
    }

    pub(super) fn split(&mut self, mut batch: Vec<Vec<u8>>) {
        let second = batch.split_off(batch.len() / 2);
        self.0.extend([second, batch]);
    }
}
