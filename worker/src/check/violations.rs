//! What some rules found on one side of a shard. Violations wait in a sorter, in the order of their rules and keys,
//! where those of a baseline can be walked beside them.

use jiff::tz::TimeZone;
use rowcall_common::Result;
use rowcall_common::check::{CheckPlan, Rule, Sentence};
use rowcall_common::plan::Plan;
use rowcall_common::row::{Cell, cells, push_cell};
use rowcall_common::schema::Column;
use rowcall_common::shard::Tally;
use rowcall_common::spec::{Lane, Side};
use rowcall_common::value::{Kind, Value};
use rowcall_proto::v1::difference;
use rowcall_proto::v1::{self, ColumnValue, Difference};

use crate::findings::Findings;
use crate::slot::Attempt;
use crate::sort::{SortedRows, Sorter};

const SPOOL_MEMORY: usize = 4 << 20;

pub(super) struct Violations<'a> {
    pub plan: &'a Plan,
    pub check: &'a CheckPlan,
    pub side: Side,
    pub zone: TimeZone,
    pub row_key: &'a [Column],
    pub rules: Vec<Account<'a>>,
    spool: Sorter,
    identity: Vec<u8>,
    row: Vec<u8>,
}

pub(super) struct Account<'a> {
    lane: Lane,
    pub rule: &'a Rule,
    pub columns: &'a [Column],
    /// The kinds in which the leading cells of a violation are matched with the baseline's.
    identity: Vec<Kind>,
    pub tally: Tally,
}

impl Account<'_> {
    /// Counts a row that was examined. Returns whether it is a violation.
    #[inline]
    pub(super) fn count(&mut self, sentence: Sentence) -> bool {
        self.tally.counts.source_rows += 1;
        self.tally.details.nulls += u64::from(sentence == Sentence::Null);
        sentence == Sentence::Violation
    }
}

impl<'a> Violations<'a> {
    pub(super) fn new(plan: &'a Plan, check: &'a CheckPlan, side: Side, lanes: &[Lane]) -> Result<Self> {
        let row_key = &check.row_key[&side][..];
        let account = |lane: &Lane| {
            let planned = &check.rules[lane];
            // Where shards go by value, the baseline's row is found only under the same value.
            let has_values = row_key.is_empty() || planned.rule.test.stands_alone();
            let kinds_on = |(side, key): (&Side, &'a Vec<Column>)| {
                let values = planned.columns[side].iter().filter(|_| has_values);
                key.iter().chain(values).map(|column| column.kind.clone()).collect::<Vec<_>>()
            };
            let common =
                |own: Vec<Kind>, theirs: Vec<Kind>| own.iter().zip(&theirs).map(|(a, b)| a.common(b)).collect();
            let identity = check.row_key.iter().map(kinds_on).reduce(common).unwrap_or_default();
            Account {
                lane: *lane,
                rule: &planned.rule,
                columns: &planned.columns[&side],
                identity,
                tally: Tally::default(),
            }
        };
        let (zone, rules, spool) = (plan.zone()?, lanes.iter().map(account).collect(), Sorter::new(SPOOL_MEMORY));
        Ok(Self { plan, check, side, zone, row_key, rules, spool, identity: Vec::new(), row: Vec::new() })
    }

    /// `row` has the cells of the row's key, then those of the rule's columns.
    pub(super) fn push<'c>(&mut self, place: usize, row: impl Iterator<Item = Cell<'c>>) -> Result<()> {
        let account = &self.rules[place];
        self.identity.clear();
        self.identity.extend((place as u32).to_be_bytes());
        self.row.clear();
        let mut kinds = self.row_key.iter().chain(account.columns).zip(&account.identity);
        for cell in row {
            push_cell(&mut self.row, cell);
            if let Some((column, common)) = kinds.next() {
                Value::decode(&column.kind, cell)?.write_key(common, &self.zone, &mut self.identity);
            }
        }
        self.spool.push(&self.identity, &self.row)
    }

    /// Returns a tally for each rule.
    pub(super) async fn send(self, attempt: &Attempt<'_>, baseline: Option<Self>) -> Result<Vec<Tally>> {
        let mut baseline = baseline.map(|baseline| baseline.spool.finish()).transpose()?;
        let (mut spool, mut tallies) = (self.spool.finish()?, Vec::new());
        for (place, account) in self.rules.into_iter().enumerate() {
            let mut findings = Findings::new(attempt, account.lane);
            findings.tally = account.tally;
            let own = (place as u32).to_be_bytes();
            while let Some((identity, row)) = spool.peek().filter(|(identity, _)| identity.starts_with(&own)) {
                let mut violation =
                    Difference { kind: origin(baseline.as_mut(), identity)?.into(), ..Difference::default() };
                for (place, (column, cell)) in self.row_key.iter().chain(account.columns).zip(cells(row)).enumerate() {
                    if place < self.row_key.len() {
                        let text = Value::decode(&column.kind, cell?)?.text().map(Into::into);
                        violation.key.push(v1::Value { text, shortened: None });
                    } else {
                        violation
                            .values
                            .push(ColumnValue { column: place as u32, value: findings.value(column, cell?)? });
                    }
                }
                findings.add(violation, 1).await?;
                spool.advance()?;
            }
            findings.flush().await?;
            tallies.push(findings.tally);
        }
        Ok(tallies)
    }
}

/// Each of the baseline's violations excuses one.
fn origin(baseline: Option<&mut SortedRows>, identity: &[u8]) -> Result<difference::Kind> {
    let Some(baseline) = baseline else { return Ok(difference::Kind::Violation) };
    if !baseline.seek(identity)? {
        return Ok(difference::Kind::Introduced);
    }
    baseline.advance().map(|()| difference::Kind::Inherited)
}
