//! One destination table, and its part of the ledger. Rows are the source's; keys are canonical.

use std::collections::{HashMap, HashSet};

use jiff::tz::TimeZone;
use rowcall_common::archive::{Carrier, Mode, MovePlan, Route, RowJson, Target, span};
use rowcall_common::row::leading_cells;
use rowcall_common::{Code, Result};
use rowcall_db::moving::{Entry, Ledger};
use rowcall_db::{Condition, Query};

use crate::archive::cargo::{Cargo, Halt};
use crate::archive::sink::still_in_source;
use crate::archive::station::{Chosen, Station, canonical};

pub(super) struct Bay<'a> {
    route: &'a Route,
    pub target: &'a Target,
    carrier: Carrier<'a>,
    pub ledger: Option<Ledger>,
    kept: bool,
    /// Of the batch under way.
    pub entry: Option<Entry>,
}

impl<'a> Bay<'a> {
    pub(super) fn new(route: &'a Route, plan: &MovePlan, slot: u64, zone: &TimeZone) -> Result<Self> {
        let (target, carrier) = route
            .target
            .as_ref()
            .zip(route.carrier(zone)?)
            .ok_or_else(|| Code::Internal.error("a route has no target"))?;
        let ledger = Ledger::new(route, &plan.run, slot).filter(|_| plan.mode != Mode::Restore);
        Ok(Self { route, target, carrier, ledger, kept: plan.mode == Mode::Copy, entry: None })
    }

    pub(super) fn key(&self, row: &[u8]) -> Result<Vec<u8>> {
        canonical(&self.carrier.source_keys, row)
    }

    pub(super) fn keys<'r>(&self, rows: impl Iterator<Item = &'r [u8]>) -> Result<Vec<Vec<u8>>> {
        rows.map(|row| self.key(row)).collect()
    }

    /// The rows whose keys are among these, or those whose keys are not.
    pub(super) fn among<'r>(
        &self,
        rows: &'r [impl AsRef<[u8]>],
        keys: &HashSet<Vec<u8>>,
        wanted: bool,
    ) -> Result<Vec<&'r [u8]>> {
        let mut chosen = Vec::new();
        for row in rows.iter().map(AsRef::as_ref) {
            if wanted == (!keys.is_empty() && keys.contains(&self.key(row)?)) {
                chosen.push(row);
            }
        }
        Ok(chosen)
    }

    /// The copies of these rows.
    fn copies<'r>(&'r self, rows: impl Iterator<Item = &'r [u8]>) -> Result<Chosen<'r>> {
        let keys = rows.map(|row| self.carrier.values(row, self.route.key_len)).collect::<Result<_>>()?;
        Ok(Chosen::new(&self.target.table, &self.target.columns[..self.route.key_len], keys))
    }

    /// For each row that has a copy: `None` if it is exact, and otherwise what is wrong.
    async fn compare(&self, station: &mut Station<'_>, rows: &[Vec<u8>]) -> Result<Vec<Option<Option<String>>>> {
        let (mut places, mut found, mut key) = (HashMap::new(), vec![None; rows.len()], Vec::new());
        let queries = self.copies(rows.iter().map(Vec::as_slice))?.select(&self.target.columns);
        station
            .read(&queries, |copy| {
                if places.is_empty() {
                    places = self.keys(rows.iter().map(Vec::as_slice))?.into_iter().zip(0..).collect();
                }
                key.clear();
                self.carrier.target_keys.write_key(copy, &mut key)?;
                // The server's idea of equal may be wider than ours.
                if let Some(&place) = places.get(&key) {
                    found[place] = Some(match found[place] {
                        None => self
                            .carrier
                            .altered(&rows[place], copy)?
                            .map(|column| format!("the destination alters {column}")),
                        Some(_) => Some("the destination has its key twice".to_owned()),
                    });
                }
                Ok(())
            })
            .await?;
        Ok(found)
    }

    /// By key, why a row has no exact copy.
    pub(super) async fn faults(&self, station: &mut Station<'_>, rows: &[Vec<u8>]) -> Result<HashMap<Vec<u8>, String>> {
        let found = self.compare(station, rows).await?.into_iter();
        let faults = found.map(|copy| copy.unwrap_or_else(|| Some("the destination does not keep it".to_owned())));
        rows.iter().zip(faults).filter_map(|(row, fault)| fault.map(|fault| Ok((self.key(row)?, fault)))).collect()
    }

    /// Sifts out the rows whose keys the destination has from elsewhere. Returns the keys whose copies are to be
    /// adopted, then those to be replaced, having taken both off their entries; or `None` if an entry has changed.
    pub(super) async fn meet_copies(
        &self,
        station: &mut Station<'_>,
        cargo: &mut Cargo,
        place: usize,
        replaces_all: bool,
    ) -> Result<Option<[HashSet<Vec<u8>>; 2]>, Halt> {
        let rows = &cargo.rows[place];
        let found = rows.iter().zip(self.compare(station, rows).await?);
        let met = found.filter_map(|(row, copy)| copy.map(|fault| Ok((self.key(row)?, fault.is_none()))));
        let met: HashMap<_, _> = met.collect::<Result<_>>()?;
        if met.is_empty() {
            return Ok(Some(Default::default()));
        }
        let ours = match &self.ledger {
            Some(ledger) => self.withdraw(station, ledger, &met).await?,
            None => Some(met.iter().filter(|(_, is_equal)| **is_equal).map(|(key, _)| key.clone()).collect()),
        };
        let Some(ours) = ours else { return Ok(None) };
        let why = if self.ledger.is_some() {
            "the destination already has its key"
        } else {
            "the destination has another row under its key"
        };
        cargo.sift(place, |row| {
            self.key(row).map(|key| (met.contains_key(&key) && !ours.contains(&key)).then(|| why.to_owned()))
        })?;
        let changed: HashSet<_> = ours.iter().filter(|key| !met[*key]).cloned().collect();
        self.keep_versions(station, &self.among(&cargo.rows[place], &changed, true)?).await?;
        Ok(Some(if replaces_all { [HashSet::new(), ours] } else { [&ours - &changed, changed] }))
    }

    /// Takes these keys off the entries that list them. Returns those that were listed.
    async fn withdraw<T: Sync>(
        &self,
        station: &mut Station<'_>,
        ledger: &Ledger,
        keys: &HashMap<Vec<u8>, T>,
    ) -> Result<Option<HashSet<Vec<u8>>>> {
        let (near, mut listed) = (span(keys.keys().map(Vec::as_slice)), HashSet::new());
        for entry in station.call(|session| ledger.entries_near(session, &near)).await? {
            let Some(cells) = station.call(|session| ledger.keys(session, &entry)).await? else {
                return Ok(None);
            };
            let (all, mut rest) = (self.split(&cells)?, Vec::new());
            for cells in &all {
                let key = self.key(cells)?;
                if keys.contains_key(&key) { drop(listed.replace(key)) } else { rest.push(*cells) }
            }
            if rest.len() < all.len() && !self.narrow(station, ledger, &entry, &rest).await? {
                return Ok(None);
            }
        }
        Ok(Some(listed))
    }

    fn split<'r>(&self, mut cells: &'r [u8]) -> Result<Vec<&'r [u8]>> {
        let mut keys = Vec::new();
        while !cells.is_empty() {
            let key;
            (key, cells) = cells.split_at(leading_cells(cells, self.route.key_len)?.len());
            keys.push(key);
        }
        Ok(keys)
    }

    /// Leaves an entry with only these keys. Returns false if another worker has changed it first.
    async fn narrow(&self, station: &mut Station<'_>, ledger: &Ledger, entry: &Entry, rest: &[&[u8]]) -> Result<bool> {
        let is_removed = station.call(|session| ledger.remove(session, entry)).await?;
        if is_removed && !rest.is_empty() {
            self.write(station, ledger, &entry.successor(), rest).await?;
        }
        Ok(is_removed)
    }

    async fn write(&self, station: &mut Station<'_>, ledger: &Ledger, entry: &Entry, rows: &[&[u8]]) -> Result<()> {
        let bounds = span(self.keys(rows.iter().copied())?.iter().map(Vec::as_slice));
        let cells = rows.iter().map(|row| leading_cells(row, self.route.key_len)).collect::<Result<Vec<_>>>()?.concat();
        station.call(|session| ledger.record(session, entry, &bounds, &cells)).await
    }

    /// The plan saw to this, but a move may run for days. A restore deletes nothing, and need not care.
    pub(super) async fn check_durable(&self, station: &mut Station<'_>) -> Result<()> {
        let table = &self.target.table;
        if self.ledger.is_some()
            && let Some(why) = station.call(|session| session.why_not_durable(table)).await?
        {
            let name = &table.name;
            return Err(Code::Conflict.error(format!("the destination {name} can no longer be trusted, because {why}")));
        }
        Ok(())
    }

    /// Lists these rows' copies as ours and unconfirmed.
    pub(super) async fn record(&mut self, station: &mut Station<'_>, rows: &[&[u8]]) -> Result<()> {
        let Some(ledger) = self.ledger.as_ref().filter(|_| !rows.is_empty()) else { return Ok(()) };
        let entry = ledger.entry(self.kept);
        self.write(station, ledger, &entry, rows).await?;
        self.entry = Some(entry);
        Ok(())
    }

    pub(super) async fn forget(&mut self, station: &mut Station<'_>) -> Result<()> {
        let Some((ledger, entry)) = self.ledger.as_ref().zip(self.entry.take()) else { return Ok(()) };
        station.call(|session| ledger.remove(session, &entry)).await.map(drop)
    }

    async fn keep_versions(&self, station: &mut Station<'_>, rows: &[&[u8]]) -> Result<()> {
        let (Some(ledger), columns) = (&self.ledger, &self.target.table.columns) else { return Ok(()) };
        let (json, mut versions) = (RowJson::new(columns), Vec::new());
        station
            .read(&self.copies(rows.iter().copied())?.select(columns), |copy| {
                json.write(copy, versions.push_mut(Vec::new()))
            })
            .await?;
        for version in versions {
            let version = String::from_utf8_lossy(&version);
            station.call(|session| ledger.keep_version(session, &version)).await?;
        }
        Ok(())
    }

    /// Returns whether each row is now there under its key, and so could be taken out again.
    pub(super) async fn insert(&self, station: &mut Station<'_>, rows: &[&[u8]]) -> Result<bool> {
        if rows.is_empty() {
            return Ok(true);
        }
        let is_written: Vec<_> =
            self.target.columns.iter().map(|it| !self.target.generated.contains(&it.name)).collect();
        let columns: Vec<_> = self.target.columns.iter().zip(&is_written).filter(|it| *it.1).map(|it| it.0).collect();
        let mut all = Vec::with_capacity(rows.len());
        for row in rows {
            let (mut values, mut is_written) = (self.carrier.values(row, is_written.len())?, is_written.iter());
            values.retain(|_| is_written.next() == Some(&true));
            all.push(values);
        }
        station.call(|session| session.insert(&self.target.table, &columns, &all)).await?;
        Ok(station.count(&self.copies(rows.iter().copied())?).await? == rows.len() as u64)
    }

    /// Deletes whichever of these rows' copies there are, and no other row.
    pub(super) async fn take_out(&self, station: &mut Station<'_>, rows: &[&[u8]]) -> Result<(), Halt> {
        let (copies, key) = (self.copies(rows.iter().copied())?, &self.target.columns[..self.route.key_len]);
        for referrer in &self.target.referrers {
            let like = Query { conditions: vec![Condition::Referred(referrer)], ..Query::of(&self.target.table, key) };
            let mut is_referred = false;
            station
                .read(&copies.queries(&like), |_| {
                    is_referred = true;
                    Ok(())
                })
                .await?;
            if is_referred {
                return Err(Halt::Refused(format!("rows of {} refer to its copy, which is not exact", referrer.table)));
            }
        }
        let (mut wanted, mut present) = (HashSet::<_>::from_iter(self.keys(rows.iter().copied())?), 0);
        let count = |copy: &[u8]| {
            canonical(&self.carrier.target_keys, copy).map(|key| present += usize::from(wanted.remove(&key)))
        };
        station.read(&copies.select(key), count).await?;
        Ok(station.delete(&copies, present).await?)
    }

    pub(super) async fn sweep(&self, station: &mut Station<'_>, source: &mut Station<'_>) -> Result<()> {
        let Some(ledger) = &self.ledger else { return Ok(()) };
        station.begin(&[], "UTC", false).await?;
        let entries = station.call(|session| ledger.abandoned_entries(session)).await?;
        station.commit().await?;
        for entry in entries {
            station.begin(&[], "UTC", true).await?;
            if let Some(cells) = station.call(|session| ledger.keys(session, &entry)).await? {
                let keys = self.split(&cells)?;
                let present = still_in_source(source, self.route, &keys).await?;
                let rest: Vec<_> =
                    keys.iter().zip(present).filter_map(|(key, is_present)| is_present.then_some(*key)).collect();
                if rest.len() < keys.len() {
                    self.narrow(station, ledger, &entry, &rest).await?;
                }
            }
            station.commit().await?;
        }
        Ok(())
    }
}
