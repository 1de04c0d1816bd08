//! Reads the rows of some keys as they are now, whatever a job's filter.

use std::collections::HashMap;
use std::time::Duration;

use rowcall_common::Result;
use rowcall_common::merge::Group;
use rowcall_common::plan::Plan;
use rowcall_common::schema::Column;
use rowcall_common::shard::leading_values;
use rowcall_common::spec::Side;
use rowcall_common::value::Value;

use crate::{Condition, Output, Query, Session, within};

pub struct Key {
    /// The side in whose kinds the cells are.
    pub speller: Side,
    pub cells: Vec<u8>,
    pub canonical: Vec<u8>,
}

impl Key {
    pub fn values(&self, plan: &Plan) -> Result<Vec<Value<'_>>> {
        leading_values(&self.cells, plan.key_columns(self.speller)?)
    }
}

/// One group for each key, from the session's snapshot. `columns` begin with the plan's. With no index it is a scan.
pub async fn find(
    session: &mut dyn Session,
    (plan, side): (&Plan, Side),
    columns: &[Column],
    keys: &[&Key],
    patience: Duration,
) -> Result<Vec<Group>> {
    let own = &plan.sides[&side];
    let mut query = Query { output: Output::Rows(columns), ..Query::all_rows(own) };
    if own.can_look_up {
        let values = keys.iter().map(|key| key.values(plan)).collect::<Result<_>>()?;
        query.conditions.push(Condition::KeyIn(plan.key_columns(side)?, values));
    }
    within(patience, session.start(&query)).await?;

    let places: HashMap<_, _> = keys.iter().enumerate().map(|(place, key)| (&key.canonical[..], place)).collect();
    let (codec, mut canonical, mut groups) = (plan.key_codec(side)?, Vec::new(), vec![Group::default(); keys.len()]);
    while let Some(rows) = within(patience, session.next_batch()).await? {
        for row in rows.iter() {
            // The server's idea of equal may be wider than ours, as under a collation that ignores case.
            canonical.clear();
            codec.write_key(row, &mut canonical)?;
            if let Some(&place) = places.get(&canonical[..]) {
                groups[place].push(row, 1)?;
            }
        }
    }
    Ok(groups)
}
