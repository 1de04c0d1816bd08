//! Pairs a target's table with the source's, for a run and for a dry run alike.

use std::sync::Arc;

use rowcall_common::plan::{Member, Pairing, SourceColumns, structure};
use rowcall_common::report::{StructureKind, StructureNote};
use rowcall_common::schema::{Sequence, Table};
use rowcall_common::spec::{FailOn, JobSpec, SOURCE};
use rowcall_common::{Code, Result};

use super::Sighting;
use super::probe::{Facts, Probe};
use crate::store::{ResultRow, Survey};

/// The source's table, seen and checked.
pub(super) struct Source<'a> {
    pub table: &'a Table,
    facts: Arc<Facts>,
    pub columns: SourceColumns<'a>,
}

/// A target's table, seen, checked and paired with the source's.
pub(super) struct Target<'a> {
    pub result: &'a ResultRow,
    pub table: &'a Table,
    facts: Arc<Facts>,
    source_pairing: Pairing,
    pub pairing: Pairing,
    pub structure: Vec<StructureNote>,
}

pub(super) async fn source<'a>(
    spec: &JobSpec,
    probes: &mut [Probe],
    survey: &Survey,
    position: usize,
    sighting: &'a Sighting,
) -> Result<Source<'a>> {
    let gone = || Code::NotFound.error(format!("the source no longer has {}", survey.tables[position].source));
    let table = sighting[&SOURCE].as_ref().map_err(Clone::clone)?.as_ref().ok_or_else(gone)?;
    let columns = SourceColumns::choose(table, spec)?;
    check_filter(spec, &mut probes[SOURCE], table).await?;
    Ok(Source { table, facts: probes[SOURCE].facts()?, columns })
}

/// `None` if the target has no such table.
pub(super) async fn target<'a>(
    spec: &JobSpec,
    probes: &mut [Probe],
    survey: &Survey,
    source: &Source<'_>,
    result: &'a ResultRow,
    sighting: &'a Sighting,
) -> Result<Option<Target<'a>>> {
    let Some(table) = sighting[&result.side].as_ref().map_err(Clone::clone)? else { return Ok(None) };
    let (label, probe) = (&spec.databases[result.side].label, &mut probes[result.side]);
    if table.identity.is_some() && table.identity == source.table.identity {
        return Err(Code::Invalid.error(format!(
            "{label}: {} is the same table as the source's, so it could only be equal; \
             name another database, another schema with ?schema=NAME, or another table with --table {}=OTHER",
            table.name, survey.tables[result.position].source.name
        )));
    }
    let (source_pairing, pairing) = source.columns.pair_with(table).map_err(|error| error.within(label))?;
    check_filter(spec, probe, table).await?;
    let sequences = sequences(spec, probe, label, table)?;
    let mut target = Target { result, table, facts: probe.facts()?, source_pairing, pairing, structure: Vec::new() };
    let pair = members(source, [&target].into_iter());
    target.structure = structure::notes(spec, pair[0], pair[1], &sequences);
    Ok(Some(target))
}

pub(super) fn missing_table(survey: &Survey, result: &ResultRow) -> StructureNote {
    let message = format!("the target has no table {}", survey.tables[result.position].target_name);
    StructureNote { kind: StructureKind::MissingTable, message, is_difference: true }
}

/// The groups that can share a plan.
pub(super) fn by_layout(mut targets: Vec<Target<'_>>, most_in_a_plan: usize) -> Vec<Vec<Target<'_>>> {
    let mut groups = Vec::new();
    while let Some(layout) = targets.first().map(|target| target.pairing.layout.clone()) {
        groups.push(targets.extract_if(.., |target| target.pairing.layout == layout).take(most_in_a_plan).collect());
    }
    groups
}

pub(super) async fn check_filter(spec: &JobSpec, probe: &mut Probe, table: &Table) -> Result<()> {
    let Some(filter) = &spec.filter else { return Ok(()) };
    probe.check_filter(table, filter, "--where").await
}

/// Fails if the job asks about sequences and one could not be read.
pub(super) fn sequences(spec: &JobSpec, probe: &Probe, label: &str, table: &Table) -> Result<Vec<Sequence>> {
    let sequences = probe.sequences_of(&table.name);
    for sequence in sequences.iter().filter(|_| spec.fail_on.contains(&FailOn::Sequences)) {
        let unchecked = format!("{label}: {} was not checked", sequence.title);
        sequence.standing.clone().map_err(|error| error.within(unchecked))?;
    }
    Ok(sequences)
}

pub(super) fn members<'a>(source: &'a Source, targets: impl Iterator<Item = &'a Target<'a>>) -> Vec<Member<'a>> {
    let mut members = Vec::new();
    for target in targets {
        if members.is_empty() {
            members.push(source.facts.member(SOURCE, source.table, &target.source_pairing));
        }
        members.push(target.facts.member(target.result.side, target.table, &target.pairing));
    }
    members
}
