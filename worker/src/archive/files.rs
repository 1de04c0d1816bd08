//! Files as the destination. Their manifest is the ledger: a row equal to an unconfirmed line is adopted, and one that
//! has changed is written again, in a part that replaces that line.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rowcall_common::Result;
use rowcall_common::archive::{Carrier, Mode, MovePlan, Route, RowJson, span};
use rowcall_common::row::cells;
use rowcall_common::value::Value;
use rowcall_files::{Claim, Header, Lines, Part, Shelf};
use tokio::task::block_in_place;

use super::cargo::{Cargo, Halt};
use super::sink::still_in_source;
use super::station::{Station, canonical};

pub(super) struct Files<'a> {
    /// By route.
    racks: Vec<Rack<'a>>,
}

struct Rack<'a> {
    route: &'a Route,
    shelf: Shelf,
    json: RowJson<'a>,
    carrier: Carrier<'a>,
    claim: Claim,
    kept: bool,
    /// By part, the lines of the batch under way.
    lines: BTreeMap<String, Lines>,
}

impl<'a> Files<'a> {
    pub(super) fn claim(folder: &Path, plan: &'a MovePlan, slot: u64) -> Result<Self> {
        let rack = |route: &'a Route| {
            let claim = Claim { run: plan.run.clone(), slot, epoch: format!("{:016x}", fastrand::u64(..)) };
            let header =
                Header::new(route.source.name.clone(), route.server.clone(), route.key_len, route.columns.clone());
            Ok(Rack {
                route,
                shelf: Shelf::claim(folder, &route.origin, &header, &claim)?,
                json: RowJson::new(&route.columns),
                carrier: Carrier::new([&route.columns; 2], route.key_len, &[], &TimeZone::UTC)?,
                claim,
                kept: plan.mode == Mode::Copy,
                lines: BTreeMap::new(),
            })
        };
        block_in_place(|| plan.routes.iter().map(rack).collect::<Result<_>>()).map(|racks| Self { racks })
    }

    pub(super) fn sift(&self, cargo: &mut Cargo) -> Result<(), Halt> {
        for (place, rack) in self.racks.iter().enumerate() {
            cargo.sift(place, |row| {
                for (column, cell) in rack.route.columns.iter().zip(cells(row)) {
                    if matches!(Value::decode(&column.kind, cell?)?, Value::Text(text) | Value::Json(text) if str::from_utf8(&text).is_err()) {
                        return Ok(Some(format!("{} is not UTF-8, which the files are", column.name)));
                    }
                }
                Ok(None)
            })?;
        }
        Ok(())
    }

    pub(super) fn put(&mut self, cargo: &Cargo) -> Result<(), Halt> {
        block_in_place(|| {
            // No table's part is listed until every table's has been read back.
            let mut written = Vec::new();
            for (place, rows) in cargo.rows.iter().enumerate() {
                match self.racks[place].write(rows) {
                    Ok(part) => written.extend(part.map(|part| (place, part))),
                    Err(halt) => {
                        written.iter().for_each(|(place, part)| self.racks[*place].shelf.discard(part));
                        return Err(halt);
                    }
                }
            }
            for (place, part) in written {
                let rack = &mut self.racks[place];
                rack.shelf.publish(&part, &rack.claim)?;
            }
            Ok(())
        })
    }

    pub(super) fn confirm(&mut self) -> Result<()> {
        block_in_place(|| self.racks.iter_mut().try_for_each(Rack::confirm))
    }

    pub(super) async fn sweep(&mut self, source: &mut Station<'_>) -> Result<()> {
        for rack in &mut self.racks {
            rack.lines.clear();
            for listed in rack.shelf.parts().iter().filter(|listed| listed.has_unconfirmed()) {
                let part = &listed.part;
                if part.kept || (part.run >= rack.claim.run && part.slot != rack.claim.slot) {
                    continue;
                }
                let rows = block_in_place(|| rack.shelf.read(part, &rack.json))?;
                let present =
                    still_in_source(source, rack.route, &Vec::from_iter(rows.iter().map(Vec::as_slice))).await?;
                for (line, _) in
                    (0..).zip(present).filter(|(line, is_present)| !is_present && listed.is_unconfirmed(*line))
                {
                    rack.lines.entry(part.file.clone()).or_default().push(line);
                }
            }
            block_in_place(|| rack.confirm())?;
        }
        Ok(())
    }
}

impl Rack<'_> {
    /// Writes and reads back the rows that no part holds yet, if there are any.
    fn write(&mut self, rows: &[Vec<u8>]) -> Result<Option<Part>, Halt> {
        self.lines.clear();
        let keys = rows.iter().map(|row| canonical(&self.carrier.source_keys, row)).collect::<Result<Vec<_>>>()?;
        let [low, high] = span(keys.iter().map(Vec::as_slice));
        let (mut is_new, mut replaces) = (vec![true; rows.len()], BTreeMap::<_, Lines>::new());
        let is_near = |part: &Part| !rows.is_empty() && part.low <= high && part.high >= low;
        for listed in self.shelf.parts().iter().filter(|listed| listed.has_unconfirmed() && is_near(&listed.part)) {
            let places: HashMap<_, _> = keys.iter().zip(0..).collect();
            for (line, copy) in (0..).zip(self.shelf.read(&listed.part, &self.json)?) {
                let place =
                    places.get(&canonical(&self.carrier.source_keys, &copy)?).filter(|_| listed.is_unconfirmed(line));
                let Some(&place) = place else { continue };
                let is_adopted =
                    self.carrier.altered(&rows[place], &copy)?.is_none() && std::mem::take(&mut is_new[place]);
                if is_adopted { &mut self.lines } else { &mut replaces }
                    .entry(listed.part.file.clone())
                    .or_default()
                    .push(line);
            }
            self.shelf.make_final(&listed.part)?;
        }
        let new: Vec<_> = rows.iter().zip(is_new).filter_map(|(row, is_new)| is_new.then_some(&row[..])).collect();
        if new.is_empty() && replaces.is_empty() {
            // Adopted lines must pass the fence too.
            if !self.lines.is_empty() {
                self.shelf.check_claim(&self.claim)?;
            }
            return Ok(None);
        }

        let file = format!("{:012x}-{:08x}", Timestamp::now().as_millisecond(), fastrand::u32(..));
        let Claim { run, slot, .. } = self.claim.clone();
        let part = Part { file, low, high, run, slot, kept: self.kept, replaces, ..Part::default() };
        let part = self.shelf.write(part, &self.json, &new)?;
        let checked = || {
            for (row, copy) in new.iter().zip(self.shelf.read(&part, &self.json)?) {
                if let Some(column) = self.carrier.altered(row, &copy)? {
                    return Err(Halt::Refused(format!("{column} does not read back from a file as it was")));
                }
            }
            Ok(())
        };
        checked().inspect_err(|_| self.shelf.discard(&part))?;
        (0..part.rows).for_each(|line| self.lines.entry(part.file.clone()).or_default().push(line));
        Ok(Some(part))
    }

    fn confirm(&mut self) -> Result<()> {
        if self.lines.is_empty() { Ok(()) } else { self.shelf.confirm(std::mem::take(&mut self.lines)) }
    }
}
