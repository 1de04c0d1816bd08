//! Settles what a job means: which tables, under which names, in which time zone and window.

use std::collections::HashSet;

use jiff::Timestamp;
use rowcall_common::plan::{Clock, unknown_zone};
use rowcall_common::schema::{ListedTable, Server, Table, TableName};
use rowcall_common::spec::{JobSpec, SOURCE, Side};
use rowcall_common::window::{Window, time_zone};
use rowcall_common::{Code, Result, names};

use rowcall_files::Access;

use super::probe::{Facts, Probe};
use super::selection;
use crate::store::{Survey, TablePair};

/// The survey of this run, from that of the last one if there was one.
pub(super) async fn settle(
    spec: &JobSpec,
    stored: Option<Survey>,
    probes: &mut [Probe],
    archives: &Access,
) -> Result<Survey> {
    if let Some(check) = spec.check() {
        probes[SOURCE].facts()?;
        return match stored {
            Some(survey) => Ok(survey),
            None => super::check::survey(spec, check, probes).await,
        };
    }
    if spec.moving().is_some() {
        probes.iter().try_for_each(|probe| probe.facts().map(drop))?;
        return match stored {
            Some(survey) => Ok(survey),
            None => super::moving::survey(spec, probes, archives).await,
        };
    }
    if spec.vote().is_none() {
        let facts = probes[SOURCE].facts()?;
        let mut survey = match stored {
            Some(survey) => survey,
            None => make(spec, &facts, &spec.databases[SOURCE].label, &mut probes[..=SOURCE]).await?,
        };
        note_target_only_tables(&mut survey, spec, probes);
        return Ok(survey);
    }
    let facts = pool(probes)?;
    let fresh = make(spec, &facts, "on every node", probes).await;
    let Some(mut survey) = stored else { return fresh };
    // A node that was down may have tables that no other has.
    let place = |pair: &TablePair| (pair.target_schema.clone(), names::fold_case(&pair.target_name));
    let known: HashSet<_> = survey.tables.iter().map(place).collect();
    let found = fresh.into_iter().flat_map(|fresh| fresh.tables).filter(|_| spec.recheck_of.is_none());
    survey.tables.extend(found.filter(|pair| pair.fault.is_none() && !known.contains(&place(pair))));
    Ok(survey)
}

/// The first node that answers, as if it also had the tables that only others have.
fn pool(nodes: &[Probe]) -> Result<Facts> {
    let answers: Vec<_> = nodes.iter().filter_map(|node| node.facts().ok()).collect();
    let first = answers.first().cloned().map_or_else(|| nodes[0].facts(), Ok)?;
    let (home, mut tables) = (default_schema(&first)?, first.tables.clone());
    for facts in &answers[1..] {
        let own_home = default_schema(facts)?;
        let moved = |table: &ListedTable| {
            let schema = home.clone().filter(|_| own_home.as_ref() == Some(&table.name.schema));
            let name = TableName { schema: schema.unwrap_or(table.name.schema.clone()), name: table.name.name.clone() };
            ListedTable { name, is_base: table.is_base }
        };
        let own: Vec<_> = facts.tables.iter().map(moved).collect();
        let own_names: HashSet<_> = own.iter().map(|table| &table.name).collect();
        let folded = |table: &TableName| [&table.schema, &table.name].map(|part| names::fold_case(part));
        let known: HashSet<_> = tables.iter().map(|table| table.name.clone()).collect();
        // A name in another letter case is the same table, unless this node has both.
        let in_other_case: HashSet<_> = known.iter().filter(|name| !own_names.contains(name)).map(folded).collect();
        let is_new =
            |table: &&ListedTable| !known.contains(&table.name) && !in_other_case.contains(&folded(&table.name));
        tables.extend(own.iter().filter(is_new).cloned());
    }
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Facts::new(first.server.clone(), None, tables))
}

/// `place` says in an error where tables were sought. Columns are sought on `probes`.
async fn make(spec: &JobSpec, facts: &Facts, place: &str, probes: &mut [Probe]) -> Result<Survey> {
    let clock = clock(spec, &facts.server)?;
    let source_schema = default_schema(facts)?;
    if spec.vote().is_some_and(|vote| vote.sql.is_some()) {
        let source = TableName { schema: source_schema.unwrap_or_default(), name: Table::QUERY.to_owned() };
        let mut survey = Survey { clock, tables: vec![selection::pair(source, false)], ..Survey::default() };
        return selection::check_column_names(spec, &mut survey, probes).await.map(|()| survey);
    }
    let (tables, excluded) =
        selection::tables(spec, source_schema.as_deref(), facts).map_err(|error| error.within(place))?;

    let has_base_table =
        |schema: &&String| facts.tables.iter().any(|table| table.is_base && table.name.schema == **schema);
    let is_left_out = |schema: &&String| !tables.iter().any(|pair| pair.source.schema == **schema);
    let schemas_not_compared = facts.by_schema.keys().filter(is_left_out).filter(has_base_table).cloned().collect();
    let mut survey = Survey { clock, tables, excluded, source_schema, schemas_not_compared, ..Survey::default() };
    selection::check_column_names(spec, &mut survey, probes).await.map(|()| survey)
}

pub(super) fn clock(spec: &JobSpec, source: &Server) -> Result<Clock> {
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
pub(super) fn default_schema(facts: &Facts) -> Result<Option<String>> {
    let Some(wanted) = &facts.server.default_schema else { return Ok(None) };
    Ok(Some(find_schema(facts, wanted)?.unwrap_or(wanted).clone()))
}

pub(super) fn find_schema<'a>(facts: &'a Facts, wanted: &str) -> Result<Option<&'a String>> {
    let place = names::find("schema", wanted, facts.by_schema.keys().map(String::as_str))?;
    Ok(place.and_then(|place| facts.by_schema.keys().nth(place)))
}

/// The schema in which a target should keep a table. One that its URL names stands for the source's default schema.
pub(super) fn wanted_schema<'a>(
    survey: &Survey,
    pair: &'a TablePair,
    target: &Probe,
    facts: &'a Facts,
) -> Option<&'a String> {
    let is_default =
        !pair.schema_is_named && target.address.schema.is_some() && pair.target_schema == survey.source_schema;
    pair.target_schema.as_ref().filter(|_| !is_default).or(facts.server.default_schema.as_ref())
}

/// As the catalog spells it, if it holds any table.
fn target_schema<'a>(
    survey: &Survey,
    pair: &TablePair,
    target: &Probe,
    facts: &'a Facts,
) -> Result<Option<&'a String>> {
    wanted_schema(survey, pair, target, facts).map_or(Ok(None), |schema| find_schema(facts, schema))
}

/// `None` if the side has no such table.
pub(super) fn table_on(
    spec: &JobSpec,
    side: Side,
    survey: &Survey,
    position: usize,
    probe: &Probe,
) -> Result<Option<TableName>> {
    if let Some(fault) = &survey.tables[position].fault {
        Err(Code::Invalid.error(fault))
    } else if side == SOURCE && spec.vote().is_none() {
        Ok(Some(survey.tables[position].source.clone()))
    } else {
        target_table(survey, &survey.tables[position], probe)
    }
}

pub(super) fn target_table(survey: &Survey, pair: &TablePair, target: &Probe) -> Result<Option<TableName>> {
    let facts = target.facts()?;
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
fn note_target_only_tables(survey: &mut Survey, spec: &JobSpec, probes: &[Probe]) {
    for (side, target) in probes.iter().enumerate().skip(1).filter(|_| spec.tables.is_empty()) {
        let Ok(facts) = target.facts() else { continue };
        let compared: HashSet<_> =
            survey.tables.iter().filter_map(|pair| target_table(survey, pair, target).ok()?).collect();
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
