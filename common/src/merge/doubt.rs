//! A key on which a target did not match the source, while a write may still be on its way.

use jiff::Timestamp;

use super::{Group, Judge, Judgement};
use crate::row::{push_cell, take_cell};
use crate::{Code, Result};

/// Of a busy key, the latest this many.
const VERSIONS_KEPT: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Doubt {
    pub key_cells: Vec<u8>,
    /// Whether the cells are in a target's kinds, not the source's.
    pub spelt_by_target: bool,
    /// How many source rows of the key its shard counted. `None` if no scan has read it.
    pub scanned_rows: Option<u64>,
    /// When it was first looked up.
    pub since: Option<Timestamp>,
    /// All the rows that the source had for the key, each time that they were seen to change.
    pub versions: Vec<Group>,
}

pub enum Ruling {
    /// With no findings, the target equals some version.
    Final(Judgement),
    Wait,
    /// The source never held still, and nothing that stayed the same in it differs.
    Unsettled,
}

impl Doubt {
    /// Rules on a fresh reading of both sides. Without `may_wait` it is the last.
    pub fn rule(&self, judge: &Judge, source: &Group, target: &Group, may_wait: bool) -> Result<Ruling> {
        let judgement = judge.judge(source, target)?;
        if judgement.findings.is_empty() {
            return Ok(Ruling::Final(judgement));
        }
        let mut earlier = self.versions.iter().filter(|version| *version != source).peekable();
        let held_still = earlier.peek().is_none();
        for version in earlier {
            let judgement = judge.judge(version, target)?;
            if judgement.findings.is_empty() {
                return Ok(Ruling::Final(judgement));
            }
        }
        Ok(if may_wait {
            Ruling::Wait
        } else if held_still || self.differs_in_what_held_still(judge, source, target)? {
            Ruling::Final(judgement)
        } else {
            Ruling::Unsettled
        })
    }

    /// Being busy in one column excuses neither a difference in another, nor a row that was missing throughout.
    fn differs_in_what_held_still(&self, judge: &Judge, source: &Group, target: &Group) -> Result<bool> {
        let mut versions = self.versions.iter().chain([source]);
        if target.is_empty() {
            return Ok(versions.all(|version| !version.is_empty()));
        }
        if !versions.chain([target]).all(|group| group.count() == 1) {
            return Ok(false);
        }
        let mut found = false;
        judge.changed_columns(source.row(0), target.row(0), |place, cell, _, _| {
            let is_same = |version: &Group| {
                let mut row = version.row(0);
                (0..=place).map(|_| take_cell(&mut row)).last() == Some(Ok(cell))
            };
            found |= self.versions.iter().all(is_same);
            Ok(())
        })?;
        Ok(found)
    }

    pub fn add_version(&mut self, source: &Group) {
        if self.versions.last() != Some(source) {
            self.versions.drain(..self.versions.len().saturating_sub(VERSIONS_KEPT - 1));
            self.versions.push(source.clone());
        }
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.extend([u8::from(self.spelt_by_target), self.versions.len() as u8]);
        push_cell(bytes, Some(&self.key_cells));
        for number in [self.scanned_rows.map(|rows| rows as i64), self.since.map(|since| since.as_microsecond())] {
            push_cell(bytes, number.map(i64::to_be_bytes).as_ref().map(|number| &number[..]));
        }
        for version in &self.versions {
            let mut rows = Vec::new();
            version.encode(&mut rows);
            push_cell(bytes, Some(&rows));
        }
    }

    /// Takes one doubt off `bytes`.
    pub fn decode(bytes: &mut &[u8]) -> Result<Self> {
        let (&[spelt_by_target, versions], rest) =
            bytes.split_first_chunk().ok_or_else(|| Code::Internal.error("a doubt is cut short"))?;
        *bytes = rest;
        let key_cells = take_cell(bytes)?.unwrap_or_default().to_vec();
        let mut number = || Ok(take_cell(bytes)?.and_then(|cell| cell.try_into().ok()).map(i64::from_be_bytes));
        let (scanned_rows, since) = (number()?, number()?);
        Ok(Self {
            key_cells,
            spelt_by_target: spelt_by_target == 1,
            scanned_rows: scanned_rows.map(|rows| rows as u64),
            since: since.and_then(|since| Timestamp::from_microsecond(since).ok()),
            versions: (0..versions)
                .map(|_| Group::decode(take_cell(bytes)?.unwrap_or_default()))
                .collect::<Result<_>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;
    use crate::value::{ColumnTolerances, Kind, Value};

    /// A row of a busy column and a quiet one, or no row.
    type Row = Option<(i64, i64)>;

    fn group(row: Row) -> Group {
        let (mut group, mut cells) = (Group::default(), Vec::new());
        if let Some((busy, quiet)) = row {
            [busy, quiet].into_iter().for_each(|number| Value::Int(number).encode(&mut cells));
            group.push(&cells, 1).unwrap();
        }
        group
    }

    fn last_ruling(versions: &[Row], source: Row, target: Row) -> &'static str {
        let kinds = [Kind::Int, Kind::Int];
        let judge = Judge::new(&kinds, &kinds, &[ColumnTolerances::default(); 2], &TimeZone::UTC);
        let versions = versions.iter().copied().map(group).collect();
        let doubt = Doubt { versions, scanned_rows: Some(1), since: Some(Timestamp::UNIX_EPOCH), ..Doubt::default() };
        let mut bytes = Vec::new();
        doubt.encode(&mut bytes);
        assert_eq!(Doubt::decode(&mut &bytes[..]).unwrap(), doubt);
        match doubt.rule(&judge, &group(source), &group(target), false).unwrap() {
            Ruling::Final(judgement) if judgement.findings.is_empty() => "equal",
            Ruling::Final(_) => "different",
            Ruling::Wait => "wait",
            Ruling::Unsettled => "unsettled",
        }
    }

    #[test]
    fn a_busy_key_is_forgiven_only_what_its_writes_explain() {
        let (one, two) = (Some((1, 0)), Some((2, 0)));
        assert_eq!(last_ruling(&[one], two, one), "equal");
        assert_eq!(last_ruling(&[None], two, None), "equal");
        assert_eq!(last_ruling(&[two], two, one), "different");
        assert_eq!(last_ruling(&[one], two, Some((1, 9))), "different");
        assert_eq!(last_ruling(&[one], two, None), "different");
        assert_eq!(last_ruling(&[one], two, Some((0, 0))), "unsettled");
        assert_eq!(last_ruling(&[one], None, Some((0, 0))), "unsettled");
    }
}
