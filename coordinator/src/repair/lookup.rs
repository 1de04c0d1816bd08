//! Reads some keys afresh on a target, and on whatever says what it should hold: the source, or a vote's other nodes.

use futures::future::try_join_all;
use rowcall_common::merge::{Decision, Group};
use rowcall_common::plan::Plan;
use rowcall_common::schema::Column;
use rowcall_common::spec::Side;
use rowcall_common::{Error, Result};
use rowcall_db::lookup::{self, Key};
use rowcall_db::{Link, Reading, within};

use super::edits::Editors;

pub(super) struct Links<'a> {
    /// By side. The target's own place is unused.
    pub others: &'a mut [Link],
    pub target: &'a mut Link,
}

/// What the sides hold under one key.
pub(super) struct Held {
    /// The side that is right, and its rows. `None` if no version has a majority.
    pub right: Option<(Side, Group)>,
    pub target: Group,
}

impl Links<'_> {
    pub(super) async fn close_unless_at_rest(&mut self) {
        for link in self.others.iter_mut().chain([&mut *self.target]) {
            link.close_unless_at_rest().await;
        }
    }

    /// One answer for each key, whatever the job's filter.
    pub(super) async fn read(&mut self, editors: &Editors<'_>, keys: &[&Key]) -> Result<Vec<Held>> {
        let (plan, side) = (editors.plan, editors.side);
        // The target's snapshot is the oldest, and after that all can be read at once.
        let has_snapshot = begin(self.target, plan, side).await?;
        let target = find(self.target, (plan, side), &plan.sides[&side].columns, keys);
        let others = self.others.iter_mut().enumerate().filter_map(|(other, link)| {
            let editor = editors.by_source.get(&other)?;
            Some(async move {
                begin(link, plan, other).await?;
                Ok::<_, Error>((other, find(link, (plan, other), &editor.source_columns, keys).await?))
            })
        });
        let others = try_join_all(others.collect::<Vec<_>>());
        let (target, mut others) =
            if has_snapshot { futures::try_join!(target, others)? } else { (target.await?, others.await?) };

        let panel = plan.lanes_are_joint().then(|| plan.panel()).transpose()?;
        let held = |(place, target): (usize, Group)| {
            let ballots = others.iter().map(|(other, groups)| (*other, &groups[place])).chain([(side, &target)]);
            let winner = match panel.as_ref().map(|panel| panel.vote(&ballots.collect::<Vec<_>>())).transpose()? {
                None => 0,
                Some(Decision::Stands(winner)) => winner,
                Some(Decision::Split(_)) => return Ok(Held { right: None, target }),
            };
            let right = others.get_mut(winner).map(|(other, groups)| (*other, std::mem::take(&mut groups[place])));
            Ok(Held { right: right.or_else(|| Some((side, target.clone()))), target })
        };
        target.into_iter().enumerate().map(held).collect()
    }
}

/// Takes the snapshot that [`find`] reads. Returns false if the table may have none, as outside InnoDB.
async fn begin(link: &mut Link, plan: &Plan, side: Side) -> Result<bool> {
    let own = &plan.sides[&side];
    let patience = plan.patience(own, own.table.estimated_rows, 0);
    // The connection idles while the other side is read.
    let reading = Reading { table: &own.table, time_zone: &plan.time_zone, patience: patience.saturating_mul(30) };
    let mark = within(patience, async { link.connect().await?.begin(reading).await }).await;
    mark.map(|mark| mark.is_some()).map_err(|error| error.within(link.label()))
}

async fn find(link: &mut Link, (plan, side): (&Plan, Side), columns: &[Column], keys: &[&Key]) -> Result<Vec<Group>> {
    let own = &plan.sides[&side];
    let patience = plan.patience(own, own.table.estimated_rows, 0);
    let found = async {
        let session = link.session()?;
        let groups = lookup::find(session.as_mut(), (plan, side), columns, keys, patience).await?;
        within(patience, session.end()).await.map(|()| groups)
    };
    found.await.map_err(|error| error.within(link.label()))
}
