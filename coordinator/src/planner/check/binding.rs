//! Holds one rule against the catalogs, on the checked database and on its baseline.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::check::{Rule, Test, Tester};
use rowcall_common::plan::{SourceColumns, require_column};
use rowcall_common::schema::{Column, IndexState, Table};
use rowcall_common::spec::{JobSpec, Side};
use rowcall_common::window::time_zone;
use rowcall_common::{Code, Error, Result, names};

use crate::planner::probe::{Facts, Probe};
use crate::planner::{Sighting, pairing};
use crate::store::{Survey, TablePair};

/// One side's table.
pub(super) struct Seen<'a> {
    pub side: Side,
    pub label: &'a str,
    pub table: &'a Table,
    pub facts: Arc<Facts>,
}

#[derive(Default)]
pub(super) struct Binding {
    pub columns: BTreeMap<Side, Vec<Column>>,
    /// For each side: a foreign key's parent, or the rule's query, with the columns to read.
    pub seconds: Vec<(Table, Vec<Column>)>,
}

fn absence(pair: &TablePair, facts: &Facts) -> Error {
    let found = names::select_tables(&pair.source.name, Some(&pair.source.schema), &facts.tables);
    found.err().unwrap_or_else(|| Code::NotFound.error(format!("no table named {}", pair.source.name)))
}

/// The checked side first.
pub(super) async fn see<'a>(
    spec: &'a JobSpec,
    probes: &mut [Probe],
    pair: &TablePair,
    sighting: &'a Sighting,
) -> Result<Vec<Seen<'a>>> {
    let mut seen = Vec::new();
    for (&side, table) in sighting {
        let (label, facts) = (&spec.databases[side].label, probes[side].facts()?);
        let table =
            table.as_ref().map_err(Clone::clone)?.as_ref().ok_or_else(|| absence(pair, &facts).within(label))?;
        pairing::check_filter(spec, &mut probes[side], table).await?;
        seen.push(Seen { side, label, table, facts });
    }
    Ok(seen)
}

pub(super) async fn bind(rule: &Rule, survey: &Survey, probes: &mut [Probe], seen: &[Seen<'_>]) -> Result<Binding> {
    let (mut binding, zone) = (Binding::default(), time_zone(survey.clock.time_zone.as_deref().unwrap_or("UTC"))?);
    for own in seen {
        let (probe, on_side) = (&mut probes[own.side], |error: Error| error.within(own.label));
        let mut columns = columns_of(own.table, &rule.columns).map_err(on_side)?;
        if let Some(filter) = &rule.filter {
            probe.check_filter(own.table, filter, "its filter").await?;
        }
        match &rule.test {
            Test::Condition { violation } => probe.check_filter(own.table, violation, "its violation").await?,
            Test::Query { sql } => {
                let query = Table { estimated_rows: own.table.estimated_rows, ..probe.describe_query(sql).await? };
                let first = binding.columns.values().next().unwrap_or(&query.columns);
                columns =
                    columns_of(&query, &Vec::from_iter(first.iter().map(|it| it.name.clone()))).map_err(on_side)?;
                binding.seconds.push((query, columns.clone()));
            }
            Test::ForeignKey { table, columns: referenced } => {
                let found =
                    names::select_tables(table, Some(&own.table.name.schema), &own.facts.tables).map_err(on_side)?;
                let (Some(parent), 1) = (probe.describe(&found[..1]).await?.remove(0), found.len()) else {
                    return Err(on_side(Code::Invalid.error(format!("{table} is not one table"))));
                };
                let key = referenced_columns(&parent, referenced, columns.len()).map_err(on_side)?;
                binding.seconds.push((parent, key));
            }
            _ => drop(
                columns
                    .first()
                    .map(|column| Tester::new(rule, column, &zone, survey.now))
                    .transpose()
                    .map_err(on_side)?,
            ),
        }
        binding.columns.insert(own.side, columns);
    }
    Ok(binding)
}

fn columns_of(table: &Table, names: &[String]) -> Result<Vec<Column>> {
    names.iter().map(|name| require_column(table, name).cloned()).collect()
}

fn referenced_columns(parent: &Table, named: &[String], wanted: usize) -> Result<Vec<Column>> {
    let chosen = SourceColumns::choose(parent, &JobSpec { key: named.to_vec(), ..JobSpec::default() })?;
    if chosen.key().len() != wanted {
        let name = &parent.name.name;
        return Err(Code::Invalid.error(format!("name as many referenced_columns of {name} as the rule has columns")));
    }
    Ok(chosen.key().iter().copied().cloned().collect())
}

/// Why a rule that reads no rows fails, if it does.
pub(super) async fn answer(
    rule: &Rule,
    probe: &mut Probe,
    pair: &TablePair,
    table: &Result<Option<Table>>,
) -> Result<Option<String>> {
    let facts = probe.facts()?;
    match (&rule.test, table.as_ref().map_err(Clone::clone)?) {
        (Test::Given { fault }, _) => Ok(fault.clone()),
        (Test::IndexValid { index }, Some(table)) => {
            let columns = columns_of(table, &rule.columns)?;
            index_fault(&probe.index_states(&table.name).await?, index.as_deref(), &columns)
        }
        (_, Some(_)) => Ok(None),
        (Test::TableExists, None) => Ok(Some(absence(pair, &facts).message)),
        (_, None) => Err(absence(pair, &facts)),
    }
}

fn index_fault(indexes: &[IndexState], named: Option<&str>, columns: &[Column]) -> Result<Option<String>> {
    let names = indexes.iter().map(|index| index.name.as_str());
    let leads = |index: &&IndexState| index.columns.iter().take(columns.len()).eq(columns.iter().map(|it| &it.name));
    let concerned: Vec<_> = match named {
        Some(name) => match names::find("index", name, names.clone())? {
            Some(place) => vec![&indexes[place]],
            None => return Ok(Some(names::not_found("index", name, names).message)),
        },
        None => indexes.iter().filter(leads).collect(),
    };
    let invalid: Vec<_> = concerned.iter().filter(|index| !index.is_valid).map(|index| index.name.as_str()).collect();
    Ok(match (concerned.len(), invalid.len()) {
        (0, _) if columns.is_empty() => Some("the table has no index".to_owned()),
        (0, _) => Some("no index starts with these columns".to_owned()),
        // One valid index serves the columns, whatever others there are.
        (all, broken) if broken == 0 || (broken < all && !columns.is_empty()) => None,
        _ => Some(format!("not valid: {}", invalid.join(", "))),
    })
}
