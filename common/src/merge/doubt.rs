//! A key on which sides did not match, while a write may still be on its way.

use jiff::Timestamp;

use super::{Group, Judge, Judgement};
use crate::row::{cell_at, push_cell, take_cell};
use crate::spec::Side;
use crate::{Code, Result};

/// Of a busy key, the latest this many on each side.
const VERSIONS_KEPT: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Doubt {
    pub key_cells: Vec<u8>,
    /// The side in whose kinds the cells are.
    pub speller: Side,
    /// How many source rows of the key its shard counted. `None` if no scan has read it.
    pub scanned_rows: Option<u64>,
    /// When it was first looked up.
    pub since: Option<Timestamp>,
    /// All the rows that the source, or each node, had for the key, each time that they were seen to change.
    pub versions: Vec<(Side, Group)>,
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
    pub fn rule(
        &self,
        judge: &Judge,
        (side, source): (Side, &Group),
        target: &Group,
        may_wait: bool,
    ) -> Result<Ruling> {
        let judgement = judge.judge(source, target)?;
        if judgement.findings.is_empty() {
            return Ok(Ruling::Final(judgement));
        }
        let mut earlier = self.versions_of(side).filter(|version| *version != source).peekable();
        let held_still = earlier.peek().is_none();
        for version in earlier {
            let judgement = judge.judge(version, target)?;
            if judgement.findings.is_empty() {
                return Ok(Ruling::Final(judgement));
            }
        }
        Ok(if may_wait {
            Ruling::Wait
        } else if held_still || self.differs_in_what_held_still(judge, (side, source), target)? {
            Ruling::Final(judgement)
        } else {
            Ruling::Unsettled
        })
    }

    /// Being busy in one column excuses neither a difference in another, nor a row that was missing throughout.
    fn differs_in_what_held_still(
        &self,
        judge: &Judge,
        (side, source): (Side, &Group),
        target: &Group,
    ) -> Result<bool> {
        let mut versions = self.versions_of(side).chain([source]);
        if target.is_empty() {
            return Ok(versions.all(|version| !version.is_empty()));
        }
        if !versions.chain([target]).all(|group| group.count() == 1) {
            return Ok(false);
        }
        let mut found = false;
        judge.changed_columns(source.row(0), target.row(0), |place, cell, _, _| {
            let is_same = |version: &Group| cell_at(version.row(0), place) == Ok(cell);
            found |= self.versions_of(side).all(is_same);
            Ok(())
        })?;
        Ok(found)
    }

    pub(super) fn versions_of(&self, side: Side) -> impl Iterator<Item = &Group> {
        self.versions.iter().filter(move |(holder, _)| *holder == side).map(|(_, rows)| rows)
    }

    pub fn add_version(&mut self, side: Side, rows: &Group) {
        if self.versions_of(side).last() == Some(rows) {
            return;
        }
        if self.versions_of(side).count() >= VERSIONS_KEPT {
            self.versions.extract_if(.., |(holder, _)| *holder == side).next();
        }
        self.versions.push((side, rows.clone()));
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.push(self.speller as u8);
        bytes.extend((self.versions.len() as u16).to_be_bytes());
        push_cell(bytes, Some(&self.key_cells));
        for number in [self.scanned_rows.map(|rows| rows as i64), self.since.map(|since| since.as_microsecond())] {
            push_cell(bytes, number.map(i64::to_be_bytes).as_ref().map(|number| &number[..]));
        }
        for (side, version) in &self.versions {
            let mut rows = vec![*side as u8];
            version.encode(&mut rows);
            push_cell(bytes, Some(&rows));
        }
    }

    /// Takes one doubt off `bytes`.
    pub fn decode(bytes: &mut &[u8]) -> Result<Self> {
        let cut_short = || Code::Internal.error("a doubt is cut short");
        let (&[speller, versions @ ..], rest) = bytes.split_first_chunk::<3>().ok_or_else(cut_short)?;
        *bytes = rest;
        let key_cells = take_cell(bytes)?.unwrap_or_default().to_vec();
        let mut number = || Ok(take_cell(bytes)?.and_then(|cell| cell.try_into().ok()).map(i64::from_be_bytes));
        let (scanned_rows, since) = (number()?, number()?);
        Ok(Self {
            key_cells,
            speller: speller.into(),
            scanned_rows: scanned_rows.map(|rows| rows as u64),
            since: since.and_then(|since| Timestamp::from_microsecond(since).ok()),
            versions: (0..u16::from_be_bytes(versions))
                .map(|_| {
                    let (side, rows) = take_cell(bytes)?.and_then(<[u8]>::split_first).ok_or_else(cut_short)?;
                    Ok((Side::from(*side), Group::decode(rows)?))
                })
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
        let versions = versions.iter().map(|row| (0, group(*row))).collect();
        let doubt = Doubt { versions, scanned_rows: Some(1), since: Some(Timestamp::UNIX_EPOCH), ..Doubt::default() };
        let mut bytes = Vec::new();
        doubt.encode(&mut bytes);
        assert_eq!(Doubt::decode(&mut &bytes[..]).unwrap(), doubt);
        match doubt.rule(&judge, (0, &group(source)), &group(target), false).unwrap() {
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
