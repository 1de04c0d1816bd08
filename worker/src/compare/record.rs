//! Turns judgements into a lane's counts and differences.

use rowcall_common::Result;
use rowcall_common::merge::{Ballot, Finding, Group, Judge, Judgement, Ruling};
use rowcall_common::spec::Side;
use rowcall_proto::v1::difference::Kind;
use rowcall_proto::v1::{ColumnChange, Difference};

use crate::findings::Findings;

impl Findings<'_> {
    pub(super) fn count_rows(&mut self, source: u64, target: u64) {
        self.tally.counts.source_rows += source;
        self.tally.counts.target_rows += target;
    }

    /// `scanned` is how many source rows of the key this shard read. Only those can count as matched here.
    pub(super) async fn record(
        &mut self,
        judge: &Judge,
        scanned: u64,
        (side, source): Ballot<'_>,
        target: &Group,
        ruling: Ruling,
    ) -> Result<()> {
        let Ruling::Final(Judgement { tolerated, findings, .. }) = ruling else {
            let (side, rows) = if source.is_empty() { (self.lane, target) } else { (side, source) };
            return self.add(self.keyed(Kind::Unsettled, side, rows.row(0))?, 1).await;
        };
        let unmatched = findings.iter().filter(|finding| finding.source.is_some()).map(|finding| finding.copies);
        let matched = scanned.saturating_sub(unmatched.sum());
        self.tally.counts.matched += matched;
        self.tally.counts.tolerated += tolerated.min(matched);
        for Finding { source: own, target: theirs, copies } in findings {
            let difference = match (own.map(|row| source.row(row)), theirs.map(|row| target.row(row))) {
                (Some(own), Some(theirs)) => self.changed(judge, side, own, theirs)?,
                (Some(own), None) => self.keyed(Kind::Missing, side, own)?,
                (None, theirs) => self.keyed(Kind::Extra, self.lane, theirs.unwrap_or_default())?,
            };
            self.add(difference, copies).await?;
        }
        Ok(())
    }

    fn changed(&self, judge: &Judge, side: Side, source: &[u8], target: &[u8]) -> Result<Difference> {
        let [own, theirs] = [side, self.lane].map(|side| &self.plan.sides[&side].columns);
        let mut columns = Vec::new();
        judge.changed_columns(source, target, |place, before, after, hint| {
            columns.push(ColumnChange {
                column: place as u32,
                source: self.value(&own[place], before)?,
                target: self.value(&theirs[place], after)?,
                hint: hint.unwrap_or_default().to_owned(),
            });
            Ok(())
        })?;
        Ok(Difference { columns, ..self.keyed(Kind::Changed, side, source)? })
    }
}
