use rowcall_common::shard::Tally;
use rowcall_common::spec::{SOURCE, Side};

use crate::v1::Difference;
use crate::v1::difference::Kind;

impl Difference {
    /// The side in whose kinds its key's cells are.
    pub fn speller(&self, target: Side) -> Side {
        self.key_node.map_or(if self.key_is_the_targets { target } else { SOURCE }, |node| node as Side)
    }

    pub fn count_in(&self, tally: &mut Tally) {
        match self.kind() {
            Kind::Missing => tally.counts.missing += 1,
            Kind::Extra => tally.counts.extra += 1,
            Kind::Unsettled => tally.counts.unsettled += 1,
            Kind::Split | Kind::Violation | Kind::Introduced | Kind::Left => tally.counts.flagged += 1,
            Kind::Inherited => {
                tally.counts.flagged += 1;
                tally.details.inherited += 1;
            }
            Kind::Changed | Kind::Unspecified => tally.counts.changed += 1,
        }
        for change in &self.columns {
            *tally.details.by_column.entry(change.column).or_default() += 1;
            if !change.hint.is_empty() {
                *tally.details.by_hint.entry(change.hint.clone()).or_default() += 1;
            }
        }
    }
}
