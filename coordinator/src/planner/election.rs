//! Compares the structure of one table on a vote's nodes, and so decides which of them vote on its rows.
//!
//! The columns that most nodes have are the table's. A node that lacks the table or one of them casts no vote, so it
//! never counts as agreeing. Where no set of columns has a majority, no node is blamed for having another.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use rowcall_common::names::fold_case;
use rowcall_common::plan::{Member, Pairing, SourceColumns, structure};
use rowcall_common::report::{StructureKind, StructureNote};
use rowcall_common::schema::{Column, Sequence, Table};
use rowcall_common::spec::{JobSpec, Side};
use rowcall_common::{Code, Error, Result};

use super::probe::{Facts, Probe};
use super::{Sighting, pairing};

#[derive(Default)]
pub(super) struct Election<'a> {
    /// The lead first: the largest of those that are built as most are.
    pub voters: Vec<Voter<'a>>,
    /// With what they lack.
    pub barred: Vec<(Side, Vec<StructureNote>)>,
    pub failed: Vec<(Side, Error)>,
    /// What has no majority.
    pub undecided: Vec<StructureNote>,
    pub ignored: Vec<&'a str>,
}

pub(super) struct Voter<'a> {
    pub side: Side,
    pub table: &'a Table,
    facts: Arc<Facts>,
    pairing: Pairing,
    pub structure: Vec<StructureNote>,
}

/// A node that has the table.
struct Holder<'a> {
    side: Side,
    table: &'a Table,
    facts: Arc<Facts>,
    chosen: SourceColumns<'a>,
    sequences: Vec<Sequence>,
    columns: BTreeSet<String>,
    key: Vec<String>,
}

/// Fails, for the whole job, if two nodes are one.
pub(super) async fn hold<'a>(
    spec: &JobSpec,
    probes: &mut [Probe],
    name: &str,
    sighting: &'a Sighting,
) -> Result<Election<'a>> {
    let label = |side: Side| &spec.databases[side].label;
    let (mut election, mut holders) = (Election::default(), Vec::<Holder>::new());
    for (&side, seen) in sighting {
        let table = match seen {
            Ok(Some(table)) => table,
            Ok(None) => {
                let message = format!("{} has no table {name}", label(side));
                election.barred.push((side, vec![note(StructureKind::MissingTable, message, true)]));
                continue;
            }
            Err(error) => {
                election.failed.push((side, error.clone()));
                continue;
            }
        };
        if let Some(twin) = holders.iter().find(|it| table.identity.is_some() && it.table.identity == table.identity) {
            return Err(Code::Invalid.error(format!(
                "{} and {} are the same node, which would vote twice; list it once",
                label(twin.side),
                label(side)
            )));
        }
        match Holder::see(spec, &mut probes[side], side, table).await {
            Ok(holder) => holders.push(holder),
            Err(error) => election.failed.push((side, error)),
        }
    }
    if holders.is_empty() && election.failed.is_empty() {
        let nowhere = Code::NotFound.error(format!("no node has a table {name}"));
        election.failed = election.barred.drain(..).map(|(side, _)| (side, nowhere.clone())).collect();
    }
    election.seat(spec, &holders)?;
    Ok(election)
}

impl<'a> Holder<'a> {
    async fn see(spec: &JobSpec, probe: &mut Probe, side: Side, table: &'a Table) -> Result<Self> {
        let label = &spec.databases[side].label;
        let chosen = SourceColumns::choose(table, spec).map_err(|error| error.within(label))?;
        pairing::check_filter(spec, probe, table).await?;
        Ok(Self {
            side,
            table,
            facts: probe.facts()?,
            sequences: pairing::sequences(spec, probe, label, table)?,
            columns: chosen.all().map(|column| fold_case(&column.name)).collect(),
            key: chosen.key().iter().map(|column| fold_case(&column.name)).collect(),
            chosen,
        })
    }

    /// Its columns that `other` lacks.
    fn surplus(&self, other: &Self) -> impl Iterator<Item = &'a Column> {
        self.chosen.all().filter(|column| !other.columns.contains(&fold_case(&column.name)))
    }

    fn types(&self) -> BTreeSet<(String, &str, bool)> {
        self.chosen.all().map(|column| (fold_case(&column.name), &*column.declared_type, column.nullable)).collect()
    }
}

impl<'a> Election<'a> {
    fn seat(&mut self, spec: &JobSpec, holders: &[Holder<'a>]) -> Result<()> {
        let label = |holder: &Holder| &spec.databases[holder.side].label;
        let alike = |is: &dyn Fn(&Holder) -> bool| holders.iter().filter(|other| is(other)).count();
        // Of two sets of columns with as many votes, more nodes can vote on the smaller.
        let rank = |own: &&Holder| {
            let same_key = alike(&|other| other.columns == own.columns && other.key == own.key);
            let votes = alike(&|other| other.columns == own.columns);
            (
                votes,
                Reverse(own.columns.len()),
                same_key,
                !own.key.is_empty(),
                own.table.estimated_rows,
                Reverse(own.side),
            )
        };
        let Some(lead) = holders.iter().max_by_key(rank) else { return Ok(()) };
        let is_decided = 2 * rank(&lead).0 > spec.databases.len();
        if !is_decided && rank(&lead).0 < holders.len() {
            let message = "no set of columns has a majority".to_owned();
            self.undecided.push(note(StructureKind::MissingColumn, message, true));
        }
        self.ignored.clone_from(&lead.chosen.ignored);

        let (mut seated, mut pairings) = (Vec::new(), Vec::new());
        for holder in [lead].into_iter().chain(holders.iter().filter(|holder| holder.side != lead.side)) {
            let (_, mut pairing) = lead.chosen.pair_with(holder.table).map_err(|error| error.within(label(holder)))?;
            let lacks = lead.surplus(holder).map(|column| {
                note(
                    StructureKind::MissingColumn,
                    format!("{} has no column {}", label(holder), column.name),
                    is_decided,
                )
            });
            let adds = holder.surplus(lead).map(|column| {
                let message = format!("{} has a column {}, on which there is no vote", label(holder), column.name);
                note(StructureKind::ExtraColumn, message, is_decided)
            });
            let mut notes: Vec<_> = lacks.chain(adds).collect();
            if pairing.columns.len() == lead.chosen.all().count() {
                pairing.structure = notes;
                seated.push(holder);
                pairings.push(pairing);
            } else {
                if notes.is_empty() {
                    // It lacks one of two columns whose names differ only in letter case.
                    notes = pairing.structure;
                }
                self.barred.push((holder.side, notes));
            }
        }
        Pairing::unite(&mut pairings);

        let types: Vec<_> = seated.iter().map(|holder| holder.types()).collect();
        let votes = |place: &usize| (types.iter().filter(|other| **other == types[*place]).count(), Reverse(*place));
        let model = (0..seated.len()).max_by_key(votes).unwrap_or(0);
        let member =
            |place: usize| seated[place].facts.member(seated[place].side, seated[place].table, &pairings[place]);
        for (place, &&Holder { side, table, ref facts, ref sequences, .. }) in seated.iter().enumerate() {
            let structure = structure::notes(spec, member(model), member(place), sequences);
            self.voters.push(Voter { side, table, facts: facts.clone(), pairing: pairings[place].clone(), structure });
        }
        Ok(())
    }

    pub(super) fn members(&self) -> Vec<Member<'_>> {
        self.voters.iter().map(|voter| voter.facts.member(voter.side, voter.table, &voter.pairing)).collect()
    }
}

pub(super) fn note(kind: StructureKind, message: String, is_difference: bool) -> StructureNote {
    StructureNote { kind, message, is_difference }
}
