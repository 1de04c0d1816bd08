//! A database as the destination. Each transaction that changes a copy first passes the ledger's fence.
//!
//! A key that is already there stops its row, unless the ledger lists that copy as ours and unconfirmed. Then an equal
//! copy is adopted, and another replaced. A restore keeps no ledger: it adopts what is equal, and replaces nothing.

mod bay;

use std::collections::HashSet;

use bay::Bay;
use rowcall_common::archive::{Mode, MovePlan};
use rowcall_common::{Code, Error, Result};
use rowcall_db::Link;

use super::cargo::{Cargo, Halt};
use super::station::Station;
use crate::slot::Attempt;

/// Shards that share a ledger entry take turns at it.
const TRIES_AT_AN_ENTRY: u32 = 50;

pub(super) struct Database<'a> {
    station: Station<'a>,
    /// By route.
    bays: Vec<Bay<'a>>,
    no_values: bool,
}

/// By route, the canonical keys of some rows.
type Keys = Vec<HashSet<Vec<u8>>>;

impl<'a> Database<'a> {
    pub(super) async fn claim(
        attempt: &Attempt<'a>,
        plan: &'a MovePlan,
        slot: u64,
        link: &'a mut Link,
    ) -> Result<Self> {
        let zone = attempt.plan.zone()?;
        let bays = plan.routes.iter().map(|route| Bay::new(route, plan, slot, &zone)).collect::<Result<_>>()?;
        let mut this =
            Self { station: Station::new(link, attempt.batch_patience()), bays, no_values: attempt.plan.no_values };
        if plan.mode != Mode::Restore {
            this.station.begin(&[], "UTC", true).await?;
            for ledger in this.bays.iter().filter_map(|bay| bay.ledger.as_ref()) {
                this.station.call(|session| ledger.claim(session)).await?;
            }
            this.station.commit().await?;
        }
        Ok(this)
    }

    async fn begin(&mut self, writes: bool) -> Result<()> {
        let tables: Vec<_> = self.bays.iter().map(|bay| &bay.target.table).collect();
        self.station.begin(&tables, "UTC", writes).await?;
        for ledger in self.bays.iter().filter_map(|bay| bay.ledger.as_ref()).filter(|_| writes) {
            self.station.call(|session| ledger.fence(session)).await?;
        }
        Ok(())
    }

    pub(super) async fn put(&mut self, cargo: &mut Cargo) -> Result<(), Halt> {
        self.bays.iter_mut().for_each(|bay| bay.entry = None);
        if cargo.is_empty() {
            return Ok(());
        }
        for _ in 0..TRIES_AT_AN_ENTRY {
            self.begin(true).await?;
            match self.insert(cargo).await {
                Ok(Some(adopted)) => return self.check_insert(cargo, adopted).await,
                Ok(None) => self.station.roll_back().await?,
                Err(Halt::Failed(error)) => return Err(error.into()),
                Err(halt) => return self.station.roll_back().await.map_err(Halt::from).and(Err(halt)),
            }
        }
        Err(Code::Busy.error("other shards keep changing the ledger").into())
    }

    /// Step 3, up to its commit. Returns the keys whose copies were adopted, or `None` if another
    /// shard has changed an entry first.
    async fn insert(&mut self, cargo: &mut Cargo) -> Result<Option<Keys>, Halt> {
        let (mut adopted, mut replaced) = (Keys::new(), Keys::new());
        for (place, bay) in self.bays.iter().enumerate() {
            // A parent's copy cannot go while its children's refer to it.
            let replaces_all = replaced.iter().any(|keys| !keys.is_empty());
            let Some([equal, other]) = bay.meet_copies(&mut self.station, cargo, place, replaces_all).await? else {
                return Ok(None);
            };
            adopted.push(equal);
            replaced.push(other);
        }
        for ((bay, rows), keys) in self.bays.iter().zip(&cargo.rows).zip(&replaced).rev() {
            bay.take_out(&mut self.station, &bay.among(rows, keys, true)?).await?;
        }
        let no_values = self.no_values;
        for ((bay, rows), adopted) in self.bays.iter_mut().zip(&cargo.rows).zip(&adopted) {
            let new = bay.among(rows, adopted, false)?;
            if !bay.insert(&mut self.station, &new).await.map_err(|error| refusal(error, no_values))? {
                return Err(Halt::Refused("the destination does not keep it under its key".to_owned()));
            }
            bay.check_durable(&mut self.station).await?;
            bay.record(&mut self.station, &Vec::from_iter(rows.iter().map(Vec::as_slice))).await?;
        }
        self.station.commit().await.map_err(|error| refusal(error, no_values))?;
        Ok(Some(adopted))
    }

    /// Step 4, after the commit, since a deferred trigger can undo a row. Of the cargo, only `adopted` were there before.
    async fn check_insert(&mut self, cargo: &mut Cargo, adopted: Keys) -> Result<(), Halt> {
        self.begin(false).await?;
        let mut faults = Vec::new();
        for (bay, rows) in self.bays.iter().zip(&cargo.rows) {
            faults.push(bay.faults(&mut self.station, rows).await?);
        }
        self.station.commit().await?;
        let Some(reason) = faults.iter().find_map(|faults| faults.values().next().cloned()) else { return Ok(()) };

        let is_family = self.bays.len() > 1;
        self.begin(true).await?;
        for (((bay, rows), faults), adopted) in self.bays.iter_mut().zip(&cargo.rows).zip(&faults).zip(&adopted).rev() {
            let mut leaving = bay.keys(rows.iter().map(Vec::as_slice))?;
            leaving.retain(|key| !adopted.contains(key) && (is_family || faults.contains_key(key)));
            let leaving = HashSet::from_iter(leaving);
            bay.take_out(&mut self.station, &bay.among(rows, &leaving, true)?).await.map_err(|halt| match halt {
                Halt::Refused(why) | Halt::Later(why) => {
                    Code::Conflict.error(format!("a row stays in both places: {why}"))
                }
                Halt::Failed(error) => error,
            })?;
            bay.forget(&mut self.station).await?;
            bay.record(&mut self.station, &bay.among(rows, &leaving, false)?).await?;
        }
        self.station.commit().await?;
        // An adopted copy that has changed since must not be confirmed with the others.
        if is_family || faults[0].keys().any(|key| adopted[0].contains(key)) {
            return Err(Halt::Refused(reason));
        }
        cargo.sift(0, |row| Ok(faults[0].get(&self.bays[0].key(row)?).cloned()))
    }

    pub(super) async fn confirm(&mut self) -> Result<()> {
        if self.bays.iter().all(|bay| bay.entry.is_none()) {
            return Ok(());
        }
        self.station.begin(&[], "UTC", true).await?;
        for bay in &mut self.bays {
            bay.forget(&mut self.station).await?;
        }
        self.station.commit().await
    }

    pub(super) async fn sweep(&mut self, source: &mut Station<'_>) -> Result<()> {
        for bay in &self.bays {
            bay.sweep(&mut self.station, source).await?;
        }
        Ok(())
    }
}

/// Tells an error about a row from one about the table or the server.
fn refusal(error: Error, no_values: bool) -> Halt {
    let class = error.sqlstate.as_deref().and_then(|state| state.get(..2));
    match (error.code, class) {
        (Code::Unsupported, None) => Halt::Refused(format!("the destination refused it: {error}")),
        // A read-only server, a full disk, or a failure of the system.
        (Code::Query, Some(class)) if !["25", "53", "57", "58", "XX"].contains(&class) => Halt::Refused(format!(
            "the destination refused it: {}",
            if no_values { error.codes() } else { error.message }
        )),
        _ => Halt::Failed(error),
    }
}
