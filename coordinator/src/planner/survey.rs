//! Settles what a job means: which tables, under which names, in which time zone and window.

use std::collections::HashSet;

use jiff::Timestamp;
use rowcall_common::plan::{Clock, unknown_zone};
use rowcall_common::schema::{Server, TableName};
use rowcall_common::spec::{JobSpec, SOURCE, Side};
use rowcall_common::window::{Window, time_zone};
use rowcall_common::{Code, Result, names};

use super::probe::{Facts, Probe};
use super::selection;
use crate::store::{Survey, TablePair};

pub(super) async fn make(spec: &JobSpec, source: &mut Probe) -> Result<Survey> {
    let facts = source.facts()?;
    let clock = clock(spec, &facts.server)?;
    let source_schema = default_schema(&facts)?;
    let (mut tables, excluded) = selection::tables(spec, source_schema.as_deref(), &facts)
        .map_err(|error| error.within(&spec.databases[0].label))?;
    selection::check_column_names(spec, &mut tables, source).await?;

    let has_base_table =
        |schema: &&String| facts.tables.iter().any(|table| table.is_base && table.name.schema == **schema);
    let is_left_out = |schema: &&String| !tables.iter().any(|pair| pair.source.schema == **schema);
    let schemas_not_compared = facts.by_schema.keys().filter(is_left_out).filter(has_base_table).cloned().collect();
    Ok(Survey { clock, tables, excluded, source_schema, schemas_not_compared, ..Survey::default() })
}

fn clock(spec: &JobSpec, source: &Server) -> Result<Clock> {
    let name = spec.time_zone.as_ref().unwrap_or(&source.time_zone);
    let zone = match time_zone(name) {
        Ok(zone) => zone,
        Err(error) if spec.time_zone.is_some() => return Err(error),
        Err(_) if spec.window.is_some() => return Err(unknown_zone(source)),
        Err(_) => return Ok(Clock::default()),
    };
    let window = spec.window.as_ref().map(|window| Window::resolve(window, &zone, Timestamp::now())).transpose()?;
    Ok(Clock { time_zone: Some(name.clone()), window })
}

/// As the catalog spells it, if it holds any table.
fn default_schema(facts: &Facts) -> Result<Option<String>> {
    let Some(wanted) = &facts.server.default_schema else { return Ok(None) };
    Ok(Some(find_schema(facts, wanted)?.unwrap_or(wanted).clone()))
}

pub(super) fn find_schema<'a>(facts: &'a Facts, wanted: &str) -> Result<Option<&'a String>> {
    let place = names::find("schema", wanted, facts.by_schema.keys().map(String::as_str))?;
    Ok(place.and_then(|place| facts.by_schema.keys().nth(place)))
}

/// The schema in which a target keeps a table. One that its URL names stands for the source's default schema.
fn target_schema<'a>(
    survey: &Survey,
    pair: &TablePair,
    target: &Probe,
    facts: &'a Facts,
) -> Result<Option<&'a String>> {
    let is_default =
        !pair.schema_is_named && target.address.schema.is_some() && pair.target_schema == survey.source_schema;
    match pair.target_schema.as_ref().filter(|_| !is_default).or(facts.server.default_schema.as_ref()) {
        Some(schema) => find_schema(facts, schema),
        None => Ok(None),
    }
}

/// `None` if the side has no such table.
pub(super) fn table_on(side: Side, survey: &Survey, position: usize, probe: &Probe) -> Result<Option<TableName>> {
    if let Some(fault) = &survey.tables[position].fault {
        Err(Code::Invalid.error(fault))
    } else if side == SOURCE {
        Ok(Some(survey.tables[position].source.clone()))
    } else {
        target_table(survey, position, probe)
    }
}

fn target_table(survey: &Survey, position: usize, target: &Probe) -> Result<Option<TableName>> {
    let (pair, facts) = (&survey.tables[position], target.facts()?);
    let Some(schema) = target_schema(survey, pair, target, &facts)? else { return Ok(None) };
    let tables = &facts.by_schema[schema];
    let Some(place) = names::find("table", &pair.target_name, tables.iter().map(String::as_str))? else {
        return Ok(None);
    };
    // Where the source has both Parcel and parcel, a target's one table is the copy of only one of them.
    let name = &tables[place];
    let is_anothers = |other: &TablePair| other.target_name == *name && other.target_schema == pair.target_schema;
    let taken = *name != pair.target_name && survey.tables.iter().any(is_anothers);
    Ok((!taken).then(|| TableName { schema: schema.clone(), name: name.clone() }))
}

/// Only where whole schemas are compared.
pub(super) fn note_target_only_tables(survey: &mut Survey, spec: &JobSpec, probes: &[Probe]) {
    for (side, target) in probes.iter().enumerate().skip(1).filter(|_| spec.tables.is_empty()) {
        let Ok(facts) = target.facts() else { continue };
        let compared: HashSet<_> =
            (0..survey.tables.len()).filter_map(|position| target_table(survey, position, target).ok()?).collect();
        let schema = default_schema(&facts).ok().flatten();
        let mut schemas = Vec::from_iter(schema.as_ref());
        let mut excluded = HashSet::new();
        if let Some(named) = &spec.named {
            if !named.schemas.is_empty() || !named.renamed_schemas.is_empty() {
                let schema_of = |pair| target_schema(survey, pair, target, &facts).ok().flatten();
                schemas = survey.tables.iter().filter_map(schema_of).collect();
                schemas.dedup();
            }
            let matching = |pattern: &String| names::select_tables(pattern, None, &facts.tables).unwrap_or_default();
            excluded.extend(named.exclude.iter().flat_map(matching).map(|table| table.name));
            excluded.extend(survey.excluded.iter().map(|table| table.name.clone()));
        }
        let in_scope = |table: &TableName| {
            (spec.all_schemas || schemas.contains(&&table.schema)) && !excluded.contains(&table.name)
        };
        let tables = facts
            .tables
            .iter()
            .filter(|table| table.is_base && in_scope(&table.name) && !compared.contains(&table.name));
        let tables = tables.map(|table| table.name.clone()).collect();
        survey.target_only_tables.insert(side, tables);
    }
}
