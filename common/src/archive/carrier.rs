//! Turns a route's rows into the values of a destination's columns, and says whether a copy is exact.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::check::{Rule, Sentence, Tester};
use crate::row::{Cell, cell_at, take_cell};
use crate::schema::Column;
use crate::value::{ColumnRule, ColumnTolerances, KeyCodec, KeyColumn, Kind, Likeness, Value};
use crate::{Code, Result};

pub struct Carrier<'a> {
    source: &'a [Column],
    target: &'a [Column],
    zone: TimeZone,
    rules: Vec<ColumnRule>,
    same_kinds: bool,
    testers: Vec<(usize, &'a str, Tester)>,
    pub source_keys: KeyCodec,
    pub target_keys: KeyCodec,
}

impl<'a> Carrier<'a> {
    /// `rules` are on the source's columns.
    pub fn new(
        [source, target]: [&'a [Column]; 2],
        key_len: usize,
        rules: &'a [Rule],
        zone: &TimeZone,
    ) -> Result<Self> {
        let pairs = || source.iter().zip(target);
        let codec = |own: &[Column]| {
            let columns = own[..key_len].iter().zip(pairs()).map(|(own, (a, b))| KeyColumn {
                kind: own.kind.clone(),
                common: a.kind.common(&b.kind),
                tolerances: ColumnTolerances::default(),
            });
            KeyCodec::new(columns.collect(), zone.clone())
        };
        let mut testers = Vec::new();
        for (place, column) in source.iter().enumerate() {
            for rule in rules.iter().filter(|rule| rule.columns.contains(&column.name)) {
                testers.push((place, rule.name.as_str(), Tester::new(rule, column, zone, Timestamp::UNIX_EPOCH)?));
            }
        }
        let rule = |(a, b): (&Column, &Column)| {
            ColumnRule::new(a.kind.clone(), b.kind.clone(), ColumnTolerances::default(), zone.clone())
        };
        Ok(Self {
            source,
            target,
            zone: zone.clone(),
            rules: pairs().map(rule).collect(),
            same_kinds: pairs().all(|(a, b)| a.kind == b.kind),
            testers,
            source_keys: codec(source),
            target_keys: codec(target),
        })
    }

    /// Why the row could not arrive unchanged, as far as the types tell.
    pub fn objection(&mut self, row: &[u8]) -> Result<Option<String>> {
        for (place, demand, tester) in &mut self.testers {
            if tester.test(cell_at(row, *place)?)? == Sentence::Violation {
                return Ok(Some(format!("the destination needs that {demand}")));
            }
        }
        Ok(if self.same_kinds { None } else { self.values(row, self.source.len()).err().map(|error| error.message) })
    }

    /// Of the first `count` columns.
    pub fn values<'r>(&self, mut row: &'r [u8], count: usize) -> Result<Vec<Value<'r>>> {
        let mut values = Vec::with_capacity(count);
        for (own, theirs) in self.source.iter().zip(self.target).take(count) {
            values.push(Value::convert(take_cell(&mut row)?, &own.kind, &theirs.kind, &self.zone)?.ok_or_else(
                || {
                    let Column { name, declared_type, .. } = theirs;
                    Code::Unsupported.error(format!("the destination's {name} ({declared_type}) cannot hold the value"))
                },
            )?);
        }
        Ok(values)
    }

    /// The first column in which a copy is not exact.
    pub fn altered(&self, mut row: &[u8], mut copy: &[u8]) -> Result<Option<&'a str>> {
        if self.same_kinds && row == copy {
            return Ok(None);
        }
        for ((own, theirs), rule) in self.source.iter().zip(self.target).zip(&self.rules) {
            let (cell, copied) = (take_cell(&mut row)?, take_cell(&mut copy)?);
            if rule.compare(cell, copied)? != Likeness::Equal || !keeps_spelling(own, cell, theirs, copied)? {
                return Ok(Some(&own.name));
            }
        }
        Ok(None)
    }
}

/// A comparison forgives trailing blanks beside `char(n)`, and JSON or a uuid in another spelling. Where the source
/// kept the very bytes, a move does not.
fn keeps_spelling(own: &Column, cell: Cell, theirs: &Column, copied: Cell) -> Result<bool> {
    let is_verbatim = match own.kind {
        Kind::Json => !matches!(own.base_type.as_str(), "jsonb" | "json "),
        Kind::Text => true,
        _ => false,
    };
    if !is_verbatim || cell.is_none() {
        return Ok(true);
    }
    Ok(match Value::decode(&theirs.kind, copied)? {
        Value::Bytes(bytes) => cell == Some(&bytes),
        value => cell == value.raw_text().as_deref(),
    })
}
