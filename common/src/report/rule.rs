//! A check's result for one rule.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{TableResult, Verdict};
use crate::Error;
use crate::check::Severity;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleOutcome {
    pub r#type: String,
    pub severity: Severity,
    /// The rows that it skipped as NULL.
    pub nulls: u64,
    /// The violations that the baseline has too, if there is one.
    pub inherited: Option<u64>,
    /// It met no row, or only NULLs, so its pass says nothing.
    pub examined_none: bool,
}

#[derive(Serialize)]
pub(super) struct RuleResult<'a> {
    schema: &'a str,
    table: &'a str,
    rule: &'a str,
    verdict: Verdict,
    rows: u64,
    /// `None` where zero would only mean that the rule did not run.
    violations: Option<u64>,
    introduced: Option<u64>,
    #[serde(flatten)]
    outcome: &'a RuleOutcome,
    message: Option<&'a str>,
    key: &'a [String],
    read_from: Option<Timestamp>,
    read_until: Option<Timestamp>,
    error: Option<&'a Error>,
}

impl<'a> RuleResult<'a> {
    pub(super) fn of(lane: &'a TableResult) -> Option<Self> {
        let (outcome, violations) = (lane.rule.as_ref()?, lane.counts.flagged + lane.structural_differences());
        Some(Self {
            schema: &lane.schema,
            table: &lane.table,
            rule: &lane.target,
            verdict: lane.verdict,
            rows: lane.counts.source_rows,
            violations: Some(violations).filter(|found| *found > 0 || lane.verdict != Verdict::Error),
            introduced: outcome.inherited.map(|inherited| violations - inherited),
            outcome,
            message: lane.structure.first().map(|note| &*note.message),
            key: &lane.key,
            read_from: lane.read_from,
            read_until: lane.read_until,
            error: lane.error.as_ref(),
        })
    }
}
