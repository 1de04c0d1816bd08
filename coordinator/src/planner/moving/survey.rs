//! Which tables a move takes, and in what order.

use std::collections::BTreeSet;

use rowcall_common::schema::{ListedTable, Referrer, TableName};
use rowcall_common::spec::{JobSpec, SOURCE, Work};
use rowcall_common::{Code, Result, names};
use rowcall_files::{Access, Shelf};
use tokio::task::block_in_place;

use crate::planner::probe::ask;
use crate::planner::probe::{Facts, Probe};
use crate::planner::selection;
use crate::planner::survey::{clock, default_schema, target_table};
use crate::store::{Survey, SurveyedMove, TablePair};

pub(in crate::planner) async fn survey(spec: &JobSpec, probes: &mut [Probe], archives: &Access) -> Result<Survey> {
    match &spec.work {
        Work::Restore(moving) => {
            of_files(spec, moving.folder.as_deref().unwrap_or_default(), &mut probes[0], archives).await
        }
        _ => of_source(spec, &mut probes[SOURCE]).await,
    }
}

async fn referrers(probe: &mut Probe, table: &TableName) -> Result<Vec<Referrer>> {
    let tables = std::slice::from_ref(table);
    Ok(ask!(probe, |session| session.writer().destinations(tables).await)?.remove(0).referrers)
}

/// The tables that a depth-first walk from `starts` reaches, each before those that refer to it, as far as cycles allow.
async fn parents_first(probe: &mut Probe, starts: &[TableName]) -> Result<Vec<TableName>> {
    let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
    let mut stack: Vec<_> = starts.iter().map(|table| (table.clone(), false)).collect();
    while let Some((table, is_done)) = stack.pop() {
        if is_done {
            order.push(table);
        } else if seen.insert(table.clone()) {
            let children = referrers(probe, &table).await?;
            stack.push((table, true));
            stack.extend(children.into_iter().map(|child| (child.table, false)));
        }
    }
    order.reverse();
    Ok(order)
}

async fn of_source(spec: &JobSpec, source: &mut Probe) -> Result<Survey> {
    let facts = source.facts()?;
    let source_schema = default_schema(&facts)?;
    let (named, _) = selection::tables(&JobSpec { named: None, ..spec.clone() }, source_schema.as_deref(), &facts)
        .map_err(|error| error.within(&spec.databases[SOURCE].label))?;
    let mut survey = Survey { clock: clock(spec, &facts.server)?, source_schema, ..Survey::default() };
    for root in &named {
        if survey.moves.iter().any(|known| known.table.source == root.source) {
            // A follower that is named too has only been renamed.
            if survey.tables.iter().all(|known| known.source != root.source) {
                continue;
            }
            return Err(super::refused(format!("{} is named twice", root.source)));
        }
        let mut family = vec![root.source.clone()];
        if spec.moving().is_some_and(|moving| moving.follow) {
            family = parents_first(source, &family).await?;
        }
        for table in family {
            let keeps_schema = root.target_schema.is_some() || Some(&table.schema) != survey.source_schema.as_ref();
            let mut own = selection::pair(table, keeps_schema);
            if root.schema_is_named && own.source.schema == root.source.schema {
                own = TablePair { target_schema: root.target_schema.clone(), schema_is_named: true, ..own };
            }
            let table = named.iter().find(|it| it.source == own.source).cloned().unwrap_or(own);
            survey.moves.push(SurveyedMove { position: survey.tables.len(), table, shelf: None });
        }
        survey.tables.push(root.clone());
    }
    if !(spec.columns.is_empty() && spec.ignore.is_empty() && spec.renamed_columns.is_empty()) {
        let tables = source.describe(&Vec::from_iter(survey.moves.iter().map(|it| it.table.source.clone()))).await?;
        check_column_names(
            spec,
            tables.iter().flatten().flat_map(|table| &table.columns).map(|it| it.name.as_str()).collect(),
        )?;
    }
    Ok(survey)
}

/// A slip in one of these would leave behind, or overwrite, another column than was meant.
fn check_column_names(spec: &JobSpec, known: BTreeSet<&str>) -> Result<()> {
    let mut wanted = spec.columns.iter().chain(&spec.ignore).chain(spec.renamed_columns.keys());
    let unknown = wanted.find(|name| matches!(names::find("column", name, known.iter().copied()), Ok(None)));
    unknown.map_or(Ok(()), |name| Err(names::not_found("column", name, known.into_iter())))
}

async fn of_files(spec: &JobSpec, folder: &str, database: &mut Probe, archives: &Access) -> Result<Survey> {
    let path = archives.resolve(folder)?;
    let mut shelves = Vec::new();
    for name in block_in_place(|| Shelf::all(&path))? {
        let shelf = block_in_place(|| Shelf::open(path.join(&name)))?;
        match shelf.header() {
            Some(header) => shelves.push((name, header.clone())),
            None => block_in_place(|| shelf.verify())?,
        }
    }
    check_column_names(
        spec,
        shelves.iter().flat_map(|(_, header)| &header.columns).map(|it| it.name.as_str()).collect(),
    )?;
    let tables: BTreeSet<_> = shelves.iter().map(|(_, header)| header.table.clone()).collect();
    let (Some(first), Some(last)) = (tables.first(), tables.last()) else {
        return Err(Code::NotFound
            .error(format!("{} holds no archive; name the folder that was given as file:DIR", path.display())));
    };
    let source_schema = Some(first.schema.clone()).filter(|schema| *schema == last.schema);
    let server = database.facts()?.server.clone();
    let mut survey = Survey { clock: clock(spec, &server)?, source_schema, ..Survey::default() };
    let listed = Facts::new(server, None, tables.into_iter().map(|name| ListedTable { name, is_base: true }).collect());
    let wanted = JobSpec { all_schemas: survey.source_schema.is_none(), ..spec.clone() };
    let (mut pairs, _) =
        selection::tables(&wanted, survey.source_schema.as_deref(), &listed).map_err(|error| error.within(folder))?;

    let home = |pair: &TablePair, database: &Probe| target_table(&survey, pair, database).ok().flatten();
    let present: Vec<_> = pairs.iter().filter_map(|pair| home(pair, database)).collect();
    let order = parents_first(database, &present).await?;
    pairs.sort_by_cached_key(|pair| home(pair, database).and_then(|own| order.iter().position(|table| *table == own)));
    for (position, pair) in pairs.iter().enumerate() {
        let own = shelves.iter().filter(|(_, header)| header.table == pair.source);
        survey.moves.extend(own.map(|(name, _)| SurveyedMove {
            position,
            table: pair.clone(),
            shelf: Some(name.clone()),
        }));
    }
    Ok(Survey { tables: pairs, ..survey })
}
