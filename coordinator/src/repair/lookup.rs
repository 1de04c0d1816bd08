//! Reads the rows of some keys as they are now.

use std::collections::HashMap;

use rowcall_common::Result;
use rowcall_common::plan::Plan;
use rowcall_common::schema::Column;
use rowcall_common::shard::leading_values;
use rowcall_common::spec::Side;
use rowcall_common::value::Value;
use rowcall_db::{Condition, Link, Output, Query, Reading, within};

pub(super) struct Key {
    /// The side in whose kinds the cells are.
    pub speller: Side,
    pub cells: Vec<u8>,
    pub canonical: Vec<u8>,
}

/// What one side holds under a key.
#[derive(Clone, Hash)]
pub(super) enum Found {
    Nothing,
    Row(Vec<u8>),
    Several,
}

impl Key {
    pub(super) fn values(&self, plan: &Plan) -> Result<Vec<Value<'_>>> {
        leading_values(&self.cells, &plan.sides[&self.speller].columns[..plan.layout.key_len()])
    }
}

/// Takes the snapshot that [`find`] reads. Returns false if the table may have none, as outside InnoDB.
pub(super) async fn begin(link: &mut Link, plan: &Plan, side: Side) -> Result<bool> {
    let own = &plan.sides[&side];
    let patience = plan.patience(own, own.table.estimated_rows, 0);
    // The connection idles while the other side is read.
    let reading = Reading { table: &own.table, time_zone: &plan.time_zone, patience: patience.saturating_mul(30) };
    let mark = within(patience, async { link.connect().await?.begin(reading).await }).await;
    mark.map(|mark| mark.is_some()).map_err(|error| error.within(link.label()))
}

/// One answer for each key, whatever the job's filter. `columns` begin with the plan's.
pub(super) async fn find(
    link: &mut Link,
    plan: &Plan,
    side: Side,
    columns: &[Column],
    keys: &[&Key],
) -> Result<Vec<Found>> {
    let own = &plan.sides[&side];
    let patience = plan.patience(own, own.table.estimated_rows, 0);
    let read = async {
        let mut query = Query { output: Output::Rows(columns), ..Query::all_rows(own) };
        if own.can_look_up {
            let values = keys.iter().map(|key| key.values(plan)).collect::<Result<_>>()?;
            query.conditions.push(Condition::KeyIn(&columns[..plan.layout.key_len()], values));
        }
        let session = link.session()?;
        within(patience, session.start(&query)).await?;

        let places: HashMap<_, _> = keys.iter().enumerate().map(|(place, key)| (&key.canonical[..], place)).collect();
        let (codec, mut canonical, mut found) = (plan.key_codec(side)?, Vec::new(), vec![Found::Nothing; keys.len()]);
        while let Some(rows) = within(patience, session.next_batch()).await? {
            for row in rows.iter() {
                canonical.clear();
                codec.write_key(row, &mut canonical)?;
                if let Some(&place) = places.get(&canonical[..]) {
                    let is_first = matches!(found[place], Found::Nothing);
                    found[place] = if is_first { Found::Row(row.to_vec()) } else { Found::Several };
                }
            }
        }
        within(patience, session.end()).await?;
        Ok(found)
    };
    let found: Result<_> = read.await;
    found.map_err(|error| error.within(link.label()))
}
