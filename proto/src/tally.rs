use rowcall_common::shard::Tally;

use crate::v1::Difference;
use crate::v1::difference::Kind;

impl Difference {
    pub fn count_in(&self, tally: &mut Tally) {
        match self.kind() {
            Kind::Missing => tally.counts.missing += 1,
            Kind::Extra => tally.counts.extra += 1,
            Kind::Unsettled => tally.counts.unsettled += 1,
            Kind::Changed | Kind::Unspecified => tally.counts.changed += 1,
        }
        for change in &self.columns {
            *tally.changes.by_column.entry(change.column).or_default() += 1;
            if !change.hint.is_empty() {
                *tally.changes.by_hint.entry(change.hint.clone()).or_default() += 1;
            }
        }
    }
}
