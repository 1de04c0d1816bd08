//! Decides how the source's and a target's rows of one key differ.

use jiff::tz::TimeZone;

use super::Group;
use crate::Result;
use crate::row::{Cell, take_cell};
use crate::value::{ColumnRule, ColumnTolerances, KeyCodec, KeyColumn, Kind, Likeness};

/// How far to look among a key's unpaired rows for one within the tolerances.
const TOLERANT_SEARCH_ROWS: usize = 1_000;

pub struct Judge {
    rules: Vec<ColumnRule>,
    same_kinds: bool,
    /// Whole rows in canonical form, to pair the rows of a repeated key.
    source_codec: KeyCodec,
    target_codec: KeyCodec,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Judgement {
    /// Source rows with a counterpart, the tolerated ones among them.
    pub matched: u64,
    pub tolerated: u64,
    pub findings: Vec<Finding>,
}

/// Rows that are left over, by their places in the groups. With both, the source's became the target's.
#[derive(Debug, PartialEq, Eq)]
pub struct Finding {
    pub source: Option<usize>,
    pub target: Option<usize>,
    pub copies: u64,
}

/// A row of a group that is not yet paired.
struct Unpaired {
    canonical: Vec<u8>,
    place: usize,
    copies: u64,
}

impl Judge {
    pub fn new(source: &[Kind], target: &[Kind], tolerances: &[ColumnTolerances], zone: &TimeZone) -> Self {
        let pairs = || source.iter().zip(target);
        let codec = |own: &[Kind]| {
            let columns = own.iter().zip(pairs()).map(|(kind, (a, b))| KeyColumn {
                kind: kind.clone(),
                common: a.common(b),
                tolerances: ColumnTolerances::default(),
            });
            KeyCodec::new(columns.collect(), zone.clone())
        };
        let rule = |((a, b), tolerances): ((&Kind, &Kind), &_)| {
            ColumnRule::new(a.clone(), b.clone(), *tolerances, zone.clone())
        };
        Self {
            rules: pairs().zip(tolerances).map(rule).collect(),
            same_kinds: source == target,
            source_codec: codec(source),
            target_codec: codec(target),
        }
    }

    /// Equal with no tolerance. A row that cannot be decoded is not, and fails when it is judged.
    #[inline]
    pub fn rows_are_equal(&self, source: &[u8], target: &[u8]) -> bool {
        (self.same_kinds && source == target) || matches!(self.compare(source, target), Ok(Likeness::Equal))
    }

    fn compare(&self, mut source: &[u8], mut target: &[u8]) -> Result<Likeness> {
        let mut worst = Likeness::Equal;
        for rule in &self.rules {
            match rule.compare(take_cell(&mut source)?, take_cell(&mut target)?)? {
                Likeness::Equal => {}
                Likeness::Tolerated => worst = Likeness::Tolerated,
                different => return Ok(different),
            }
        }
        Ok(worst)
    }

    /// Calls `visit` with each differing column's place, both cells, and any tolerance that would accept them.
    pub fn changed_columns(
        &self,
        mut source: &[u8],
        mut target: &[u8],
        mut visit: impl FnMut(usize, Cell, Cell, Option<&'static str>) -> Result<()>,
    ) -> Result<()> {
        for (place, rule) in self.rules.iter().enumerate() {
            let (own, theirs) = (take_cell(&mut source)?, take_cell(&mut target)?);
            if let Likeness::Different { hint } = rule.compare(own, theirs)? {
                visit(place, own, theirs, hint)?;
            }
        }
        Ok(())
    }

    /// Pairs equal rows, then tolerably equal ones, then the rest in order. The surplus is missing or extra.
    pub fn judge(&self, source: &Group, target: &Group) -> Result<Judgement> {
        let mut judgement = Judgement::default();
        if source.is_empty() && target.is_empty() {
            return Ok(judgement);
        }
        let repeated = source.copies().len().max(target.copies().len()) > 1;
        let mut own = unpaired(source, repeated.then_some(&self.source_codec))?;
        let mut theirs = unpaired(target, repeated.then_some(&self.target_codec))?;
        if repeated {
            judgement.matched = pair_equal_rows(&mut own, &mut theirs);
        }

        let mut first_open = 0;
        for a in &mut own {
            first_open += theirs[first_open..].iter().take_while(|b| b.copies == 0).count();
            for b in theirs[first_open..].iter_mut().take(TOLERANT_SEARCH_ROWS) {
                if a.copies == 0 {
                    break;
                }
                match self.compare(source.row(a.place), target.row(b.place))? {
                    Likeness::Equal => judgement.matched += pair(a, b),
                    Likeness::Tolerated => judgement.tolerated += pair(a, b),
                    Likeness::Different { .. } => {}
                }
            }
        }
        judgement.matched += judgement.tolerated;

        let mut own = own.into_iter().filter(|row| row.copies > 0).peekable();
        let mut theirs = theirs.into_iter().filter(|row| row.copies > 0).peekable();
        loop {
            let (source, target, copies) = match (own.peek_mut(), theirs.peek_mut()) {
                (Some(a), Some(b)) => (Some(a.place), Some(b.place), pair(a, b)),
                (Some(a), None) => (Some(a.place), None, std::mem::take(&mut a.copies)),
                (None, Some(b)) => (None, Some(b.place), std::mem::take(&mut b.copies)),
                (None, None) => return Ok(judgement),
            };
            judgement.findings.push(Finding { source, target, copies });
            own.next_if(|row| row.copies == 0);
            theirs.next_if(|row| row.copies == 0);
        }
    }
}

/// With a codec the rows come in canonical order, so that the answer does not depend on how they were read.
fn unpaired(group: &Group, codec: Option<&KeyCodec>) -> Result<Vec<Unpaired>> {
    let mut rows = Vec::with_capacity(group.copies().len());
    for (place, &copies) in group.copies().iter().enumerate() {
        let mut canonical = Vec::new();
        if let Some(codec) = codec {
            codec.write_key(group.row(place), &mut canonical)?;
        }
        rows.push(Unpaired { canonical, place, copies });
    }
    rows.sort_by(|a, b| a.canonical.cmp(&b.canonical));
    Ok(rows)
}

fn pair_equal_rows(own: &mut Vec<Unpaired>, theirs: &mut Vec<Unpaired>) -> u64 {
    let (mut a, mut b, mut paired) = (0, 0, 0);
    while let (Some(mine), Some(other)) = (own.get_mut(a), theirs.get_mut(b)) {
        let order = mine.canonical.cmp(&other.canonical);
        if order.is_eq() {
            paired += pair(mine, other);
        }
        a += usize::from(order.is_lt() || mine.copies == 0);
        b += usize::from(order.is_gt() || other.copies == 0);
    }
    own.retain(|row| row.copies > 0);
    theirs.retain(|row| row.copies > 0);
    paired
}

fn pair(a: &mut Unpaired, b: &mut Unpaired) -> u64 {
    let copies = a.copies.min(b.copies);
    a.copies -= copies;
    b.copies -= copies;
    copies
}
