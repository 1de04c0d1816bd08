//! Comparing one column of a source row with the same column of a target row.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::canonical::Canonical;
use super::tolerance::{Rule, comparable_times};
use super::{ColumnTolerances, Kind, Value};
use crate::Result;
use crate::row::Cell;

/// The tolerances that are worth suggesting, the mildest first.
const HINTS: [(&str, Rule); 7] = [
    ("empty-is-null", Rule::EmptyIsNull),
    ("newlines", Rule::Newlines),
    ("trailing-spaces", Rule::TrailingSpaces),
    ("case", Rule::Case),
    ("time=1ms", Rule::Time(Duration::from_millis(1))),
    ("time=1s", Rule::Time(Duration::from_secs(1))),
    ("float=1e-6", Rule::Float(1e-6)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Equal,
    Tolerated,
    /// `hint` is a tolerance, as one would type it, that would accept the change.
    Different {
        hint: Option<&'static str>,
    },
}

#[derive(Clone, Debug)]
pub struct ColumnRule {
    source: Kind,
    target: Kind,
    common: Kind,
    same_kind: bool,
    tolerances: ColumnTolerances,
    zone: TimeZone,
}

impl ColumnRule {
    pub fn new(source: Kind, target: Kind, tolerances: ColumnTolerances, zone: TimeZone) -> Self {
        Self { common: source.common(&target), same_kind: source == target, source, target, tolerances, zone }
    }

    #[inline]
    pub fn compare(&self, source: Cell<'_>, target: Cell<'_>) -> Result<Likeness> {
        if self.same_kind && source == target {
            return Ok(Likeness::Equal);
        }
        self.compare_decoded(source, target)
    }

    fn compare_decoded(&self, source: Cell<'_>, target: Cell<'_>) -> Result<Likeness> {
        let source = Canonical::new(Value::decode(&self.source, source)?, &self.common, &self.zone);
        let target = Canonical::new(Value::decode(&self.target, target)?, &self.common, &self.zone);
        if source == target {
            return Ok(Likeness::Equal);
        }
        let has_float = [&self.source, &self.target].iter().any(|kind| *kind.element() == Kind::Float);
        if every_change(&source, &target, &|source, target| self.tolerances.accept(source, target, has_float)) {
            return Ok(Likeness::Tolerated);
        }
        let explains = |rule: Rule| {
            every_change(&source, &target, &|source, target| match rule {
                Rule::Time(unit) => looks_rounded(source, target, unit),
                _ => self.tolerances.with(rule).accept(source, target, has_float),
            })
        };
        Ok(Likeness::Different { hint: HINTS.iter().find(|(_, rule)| explains(*rule)).map(|(hint, _)| *hint) })
    }
}

/// Whether `passes` holds for every pair of scalars that differ.
fn every_change(
    source: &Canonical<'_>,
    target: &Canonical<'_>,
    passes: &impl Fn(&Canonical<'_>, &Canonical<'_>) -> bool,
) -> bool {
    match (source, target) {
        (Canonical::Array { dimensions, elements }, Canonical::Array { dimensions: shape, elements: others }) => {
            dimensions == shape
                && elements
                    .iter()
                    .zip(others)
                    .all(|(ours, theirs)| ours == theirs || every_change(ours, theirs, passes))
        }
        _ => passes(source, target),
    }
}

/// Whether one time is the other, rounded or cut to the unit.
fn looks_rounded(source: &Canonical<'_>, target: &Canonical<'_>, unit: Duration) -> bool {
    let unit = unit.as_micros() as i128;
    let comes_from = |coarse: i128, fine: i128| coarse % unit == 0 && (-unit / 2..unit).contains(&(fine - coarse));
    comparable_times(source, target)
        .is_some_and(|(source, target)| comes_from(source, target) || comes_from(target, source))
}
