//! Settles what a job means: which tables, under which names, in which time zone and window.

use std::collections::HashSet;

use jiff::Timestamp;
use rowcall_common::plan::{Clock, unknown_zone};
use rowcall_common::schema::{Server, TableName};
use rowcall_common::spec::{JobSpec, SOURCE, Side, TableSpec};
use rowcall_common::value::Tolerances;
use rowcall_common::window::{Window, time_zone};
use rowcall_common::{Code, Result, names};

use super::TABLES_DESCRIBED_AT_ONCE;
use super::probe::{Facts, Probe};
use crate::store::{Survey, TablePair};

pub(super) async fn make(spec: &JobSpec, source: &mut Probe) -> Result<Survey> {
    let facts = source.facts()?;
    let clock = clock(spec, &facts.server)?;
    let source_schema = default_schema(&facts)?;
    let every_table = [TableSpec { name: "*".to_owned(), target_name: None }];
    let mut tables = Vec::new();
    let mut seen = HashSet::new();
    for wanted in if spec.tables.is_empty() { &every_table[..] } else { &spec.tables } {
        let found = pairs(wanted, spec, source_schema.as_deref(), &facts)
            .map_err(|error| error.within(&spec.databases[0].label))?;
        tables.extend(found.into_iter().filter(|pair| seen.insert(pair.clone())));
    }
    check_column_names(spec, &tables, source).await?;

    let has_base_table =
        |schema: &&String| facts.tables.iter().any(|table| table.is_base && table.name.schema == **schema);
    let is_left_out = |schema: &&String| !tables.iter().any(|pair| pair.source.schema == **schema);
    let schemas_not_compared = facts.by_schema.keys().filter(is_left_out).filter(has_base_table).cloned().collect();
    Ok(Survey { clock, tables, source_schema, schemas_not_compared, ..Survey::default() })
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

fn find_schema<'a>(facts: &'a Facts, wanted: &str) -> Result<Option<&'a String>> {
    let place = names::find("schema", wanted, facts.by_schema.keys().map(String::as_str))?;
    Ok(place.and_then(|place| facts.by_schema.keys().nth(place)))
}

fn pairs(wanted: &TableSpec, spec: &JobSpec, source_schema: Option<&str>, facts: &Facts) -> Result<Vec<TablePair>> {
    let is_qualified = names::split_qualified(&wanted.name).0.is_some();
    if !spec.all_schemas && !is_qualified {
        let schema = source_schema
            .ok_or_else(|| Code::Invalid.error("there is no current schema; add ?schema=NAME to the URL"))?;
        if !facts.by_schema.contains_key(schema) {
            let others = names::not_found("schema", schema, facts.by_schema.keys().map(String::as_str));
            let named = format!("no table matches {}, as the schema {schema} is empty or absent", wanted.name);
            return Err(
                Code::NotFound.error(format!("{named} ({others}); pick another with ?schema=NAME or --all-schemas"))
            );
        }
    }
    let found = names::select_tables(&wanted.name, source_schema.filter(|_| !spec.all_schemas), &facts.tables)?;
    if wanted.target_name.is_some() && found.len() > 1 {
        return Err(Code::Invalid.error(format!(
            "{} matches {} tables, so it cannot be renamed",
            wanted.name,
            found.len()
        )));
    }
    let pair = |source: TableName| {
        let (schema, target_name) =
            wanted.target_name.as_deref().map_or((None, source.name.clone()), names::split_qualified);
        let own_schema = (is_qualified || spec.all_schemas).then(|| source.schema.clone());
        TablePair { schema_is_named: schema.is_some(), target_schema: schema.or(own_schema), target_name, source }
    };
    Ok(found.into_iter().map(pair).collect())
}

/// A name that no table has is a slip, and would otherwise leave out the wrong columns in silence.
async fn check_column_names(spec: &JobSpec, tables: &[TablePair], source: &mut Probe) -> Result<()> {
    let tolerances = Tolerances::parse(&spec.tolerate)?;
    let wanted: Vec<_> =
        spec.columns.iter().chain(&spec.ignore).map(String::as_str).chain(tolerances.named_columns()).collect();
    if wanted.is_empty() {
        return Ok(());
    }
    let mut known = std::collections::BTreeSet::new();
    for tables in tables.chunks(TABLES_DESCRIBED_AT_ONCE) {
        let names: Vec<_> = tables.iter().map(|pair| pair.source.clone()).collect();
        let described = source.describe(&names).await?;
        known.extend(described.into_iter().flatten().flat_map(|table| table.columns).map(|column| column.name));
    }
    let known = known.iter().map(String::as_str);
    match wanted.into_iter().find(|name| matches!(names::find("column", name, known.clone()), Ok(None))) {
        Some(name) => Err(names::not_found("column", name, known)),
        None => Ok(()),
    }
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
    if side == SOURCE {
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
        let in_scope = |table: &TableName| spec.all_schemas || Some(&table.schema) == schema.as_ref();
        let tables = facts
            .tables
            .iter()
            .filter(|table| table.is_base && in_scope(&table.name) && !compared.contains(&table.name));
        survey.target_only_tables.insert(side, tables.map(|table| table.name.clone()).collect());
    }
}
