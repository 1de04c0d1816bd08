//! Which tables a job's words mean, and which of its settings each takes.
//!
//! A slip on the command line stops the job. In a named job it spoils only the tables that it concerns; words that
//! match no table stand in the report as one, which keeps the job incomplete.

use std::collections::{BTreeSet, HashMap, HashSet};

use rowcall_common::schema::{ListedTable, TableName};
use rowcall_common::spec::{JobSpec, NamedJob, TableSpec};
use rowcall_common::value::Tolerances;
use rowcall_common::{Code, Error, Result, names};

use super::probe::{Facts, Probe};
use super::survey::find_schema;
use super::{TABLES_DESCRIBED_AT_ONCE, describe};
use crate::store::{ResultRow, Survey, TablePair};

/// Where patterns are sought.
struct Field<'a> {
    tables: Vec<ListedTable>,
    /// That of unqualified names, unless they are sought in several.
    schema: Option<&'a str>,
    has_several_schemas: bool,
    facts: &'a Facts,
}

/// The tables to compare, and those that were excluded.
pub(super) fn tables(
    spec: &JobSpec,
    source_schema: Option<&str>,
    facts: &Facts,
) -> Result<(Vec<TablePair>, Vec<TableName>)> {
    let unnamed = NamedJob::default();
    let named = spec.named.as_deref().unwrap_or(&unnamed);
    let mut slips = Vec::new();
    let mut schemas = Vec::new();
    for wanted in &named.schemas {
        match find_schema(facts, wanted)? {
            Some(schema) => schemas.push(schema),
            None => {
                slips.push((wanted, names::not_found("schema", wanted, facts.by_schema.keys().map(String::as_str))))
            }
        }
    }
    let is_wanted = |table: &&ListedTable| named.schemas.is_empty() || schemas.contains(&&table.name.schema);
    let has_several_schemas = spec.all_schemas || !named.schemas.is_empty();
    let tables = facts.tables.iter().filter(is_wanted).cloned().collect();
    let field = Field { tables, schema: source_schema.filter(|_| !has_several_schemas), has_several_schemas, facts };

    let every_table = [TableSpec { name: "*".to_owned(), target_name: None }];
    let (mut pairs, mut seen) = (Vec::new(), HashSet::new());
    for wanted in if spec.tables.is_empty() { &every_table[..] } else { &spec.tables } {
        match field.pairs(wanted) {
            Ok(found) => pairs.extend(found.into_iter().filter(|pair| seen.insert(pair.clone()))),
            Err(error) => slips.push((&wanted.name, error)),
        }
    }
    if let Some((_, error)) = slips.first().filter(|_| spec.named.is_none() || pairs.is_empty()) {
        return Err(error.clone());
    }

    // An exclusion that matches nothing leaves nothing unchecked.
    let unwanted: HashSet<_> = named.exclude.iter().flat_map(|it| field.anywhere(it).unwrap_or_default()).collect();
    for (schema, other) in &named.renamed_schemas {
        let own = find_schema(facts, schema)?;
        if own.is_none() {
            slips.push((schema, names::not_found("schema", schema, facts.by_schema.keys().map(String::as_str))));
        }
        for pair in pairs.iter_mut().filter(|pair| Some(&pair.source.schema) == own) {
            (pair.target_schema, pair.schema_is_named) = (Some(other.clone()), true);
        }
    }
    for (place, settings) in named.settings.iter().enumerate() {
        if let Err(error) = field.apply(place, &settings.tables, &mut pairs) {
            slips.push((&settings.tables.name, error.within("under tables")));
        }
    }
    let excluded = pairs.extract_if(.., |pair| unwanted.contains(&pair.source)).map(|pair| pair.source).collect();
    if pairs.is_empty() {
        return Err(Code::Invalid.error("exclude leaves no table to compare"));
    }
    pairs.extend(slips.into_iter().map(|(words, error)| {
        let source = TableName { schema: source_schema.unwrap_or_default().to_owned(), name: words.clone() };
        TablePair { fault: Some(error.message), ..pair(source, false) }
    }));
    Ok((pairs, excluded))
}

pub(super) fn pair(source: TableName, keeps_schema: bool) -> TablePair {
    TablePair {
        target_schema: keeps_schema.then(|| source.schema.clone()),
        schema_is_named: false,
        target_name: source.name.clone(),
        source,
        settings: Vec::new(),
        fault: None,
    }
}

fn rename(wanted: &TableSpec, pairs: &mut [&mut TablePair]) -> Result<()> {
    let Some(other) = &wanted.target_name else { return Ok(()) };
    if pairs.len() > 1 {
        return Err(Code::Invalid.error(format!(
            "{} matches {} tables, so it cannot be renamed",
            wanted.name,
            pairs.len()
        )));
    }
    for pair in pairs {
        let (schema, name) = names::split_qualified(other);
        pair.target_name = name;
        if schema.is_some() {
            (pair.target_schema, pair.schema_is_named) = (schema, true);
        }
    }
    Ok(())
}

impl Field<'_> {
    fn pairs(&self, wanted: &TableSpec) -> Result<Vec<TablePair>> {
        let keeps_schema = self.has_several_schemas || names::split_qualified(&wanted.name).0.is_some();
        if !keeps_schema {
            let schema = self
                .schema
                .ok_or_else(|| Code::Invalid.error("there is no current schema; add ?schema=NAME to the URL"))?;
            if !self.facts.by_schema.contains_key(schema) {
                let others = names::not_found("schema", schema, self.facts.by_schema.keys().map(String::as_str));
                let named = format!("no table matches {}, as the schema {schema} is empty or absent", wanted.name);
                return Err(Code::NotFound
                    .error(format!("{named} ({others}); pick another with ?schema=NAME or --all-schemas")));
            }
        }
        let found = names::select_tables(&wanted.name, self.schema, &self.tables)?;
        let mut pairs: Vec<_> = found.into_iter().map(|source| pair(source, keeps_schema)).collect();
        rename(wanted, &mut pairs.iter_mut().collect::<Vec<_>>())?;
        Ok(pairs)
    }

    /// In whichever schema, since `include` may reach into several.
    fn anywhere(&self, pattern: &str) -> Result<Vec<TableName>> {
        names::select_tables(pattern, None, &self.tables)
    }

    fn apply(&self, place: usize, wanted: &TableSpec, pairs: &mut [TablePair]) -> Result<()> {
        let found: HashSet<_> = self.anywhere(&wanted.name)?.into_iter().collect();
        let mut matched: Vec<_> = pairs.iter_mut().filter(|pair| found.contains(&pair.source)).collect();
        if matched.is_empty() {
            return Err(
                Code::NotFound.error(format!("{} is not among the job's tables; add it to include", wanted.name))
            );
        }
        matched.iter_mut().for_each(|pair| pair.settings.push(place));
        rename(wanted, &mut matched)
    }
}

/// A name that no table has is a slip, and would otherwise leave out the wrong columns in silence.
pub(super) async fn check_column_names(spec: &JobSpec, survey: &mut Survey, probes: &mut [Probe]) -> Result<()> {
    let general = named_columns(&spec.columns, &spec.ignore, &spec.tolerate)?;
    let is_concerned = |pair: &TablePair| pair.fault.is_none() && !(general.is_empty() && pair.settings.is_empty());
    let positions = (0..survey.tables.len()).filter(|position| is_concerned(&survey.tables[*position]));
    let results: Vec<_> = positions
        .flat_map(|position| (0..probes.len()).map(move |side| ResultRow { position, side, ..ResultRow::default() }))
        .collect();
    let by_table: Vec<_> = results.chunks(probes.len()).collect();
    let mut columns = HashMap::new();
    for tables in by_table.chunks(TABLES_DESCRIBED_AT_ONCE) {
        for (results, sighting) in tables.iter().zip(describe(spec, probes, survey, tables, false).await) {
            if let Some(Err(error)) = sighting.values().next().filter(|_| sighting.values().all(Result::is_err)) {
                return Err(error.clone());
            }
            let seen: Vec<_> = sighting.into_values().flatten().flatten().flat_map(|table| table.columns).collect();
            columns.insert(survey.tables[results[0].position].source.clone(), seen);
        }
    }
    let pairs = &mut survey.tables;
    let unknown = |wanted: &[String], tables: Vec<&TableName>| -> Option<Error> {
        let known = tables.into_iter().filter_map(|table| columns.get(table)).flatten();
        let known: BTreeSet<_> = known.map(|column| column.name.as_str()).collect();
        let name = wanted.iter().find(|name| matches!(names::find("column", name, known.iter().copied()), Ok(None)))?;
        Some(names::not_found("column", name, known.into_iter()))
    };
    if let Some(error) = unknown(&general, columns.keys().collect()) {
        return Err(error);
    }
    for (place, own) in spec.named.iter().flat_map(|named| &named.settings).enumerate() {
        let mut wanted = named_columns(&own.columns, &own.ignore, &own.tolerate)?;
        wanted.extend(own.renamed_columns.keys().cloned());
        let matched: Vec<_> = pairs.iter_mut().filter(|pair| pair.settings.contains(&place)).collect();
        if let Some(error) = unknown(&wanted, matched.iter().map(|pair| &pair.source).collect()) {
            matched.into_iter().for_each(|pair| pair.fault = Some(error.message.clone()));
        }
    }
    Ok(())
}

fn named_columns(columns: &[String], ignore: &[String], tolerate: &[String]) -> Result<Vec<String>> {
    let tolerances = Tolerances::parse(tolerate)?;
    Ok(columns.iter().chain(ignore).cloned().chain(tolerances.named_columns().into_iter().map(str::to_owned)).collect())
}
