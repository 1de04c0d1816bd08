//! What became of one table's differences.

use rowcall_common::Error;
use rowcall_db::repair::Action;
use rowcall_proto::v1;

use super::Damage;

/// A server's refusal can quote a value, so every row may have its own.
const MOST_REASONS: usize = 20;
const SAMPLE_KEYS: usize = 10;

pub(super) struct Outcome {
    result: v1::RepairResult,
    unsettled: u64,
    is_finished: bool,
}

impl Outcome {
    pub(super) fn new(damage: &Damage, target: &str) -> Self {
        let reason = |note: &String| v1::RepairReason { reason: note.clone(), ..Default::default() };
        let mut result = v1::RepairResult {
            schema: damage.table.schema.clone(),
            table: damage.table.name.clone(),
            target: target.to_owned(),
            left: damage.counts.differences(),
            reasons: damage.structure.iter().map(reason).collect(),
            ..Default::default()
        };
        let rows = damage.counts.unsettled;
        let unsettled = v1::RepairReason { rows, ..reason(&"the key never held still while it was compared".into()) };
        result.reasons.extend((rows > 0).then_some(unsettled));
        Self { is_finished: result.left == 0, unsettled: rows, result }
    }

    /// `None` if the key needed nothing.
    pub(super) fn count(&mut self, action: Option<Action>) {
        let result = &mut self.result;
        *match action {
            Some(Action::Insert) => &mut result.inserted,
            Some(Action::Update) => &mut result.updated,
            Some(Action::Delete) => &mut result.deleted,
            None => &mut result.already_equal,
        } += 1;
        result.left = result.left.saturating_sub(1);
    }

    /// For a further difference under a key that has been counted as equal.
    pub(super) fn count_copies(&mut self, copies: u64) {
        self.result.left = self.result.left.saturating_sub(copies);
    }

    pub(super) fn leave(&mut self, reason: &str, rows: u64, key: impl FnOnce() -> String) {
        let reasons = &mut self.result.reasons;
        let is_listed = reasons.len() < MOST_REASONS || reasons.iter().any(|known| known.reason == reason);
        let reason = if is_listed { reason } else { "other reasons" };
        let place = reasons.iter().position(|known| known.reason == reason).unwrap_or_else(|| {
            reasons.push(v1::RepairReason { reason: reason.to_owned(), ..Default::default() });
            reasons.len() - 1
        });
        reasons[place].rows += rows;
        if reasons[place].keys.len() < SAMPLE_KEYS {
            reasons[place].keys.push(key());
        }
    }

    pub(super) fn leave_all(&mut self, reason: &str) {
        self.result.reasons.push(v1::RepairReason { reason: reason.into(), rows: self.result.left, keys: Vec::new() });
        self.end();
    }

    pub(super) fn skip_splits(mut self) -> v1::RepairResult {
        if !self.is_finished {
            self.leave_all(super::edits::SPLIT);
        }
        self.finish(None)
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.result.error = Some(error.into());
        self.end();
    }

    pub(super) fn end(&mut self) {
        self.is_finished = true;
    }

    pub(super) fn has_ended(&self) -> bool {
        self.is_finished
    }

    /// `error` is what stopped the whole target.
    pub(super) fn finish(mut self, error: Option<&Error>) -> v1::RepairResult {
        if let Some(error) = error.filter(|_| !self.is_finished) {
            self.fail(error.clone());
        }
        self.result.left += self.unsettled;
        self.result
    }
}
