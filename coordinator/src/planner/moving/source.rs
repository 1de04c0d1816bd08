//! Where a move's rows come from, and what forbids taking them.

use rowcall_common::archive::{Engine, Mode, Route};
use rowcall_common::plan::SourceColumns;
use rowcall_common::schema::{Index, Order, Table};
use rowcall_common::spec::{JobSpec, Lane};
use rowcall_common::{Code, Result, names};
use rowcall_db::moving::Traits;
use rowcall_files::{Access, Shelf};

use super::refused;
use crate::planner::probe::Probe;
use crate::planner::probe::ask;
use crate::store::{ResultRow, Survey};

/// A route, and what else its destination has to be held against.
pub(super) struct Way {
    pub route: Route,
    /// The job as it applies to this table.
    pub spec: JobSpec,
    /// The identities of the tables that share rows with the source.
    pub family: Vec<String>,
}

/// The first table, then its followers.
pub(super) async fn in_database(
    spec: &JobSpec,
    source: &mut Probe,
    survey: &Survey,
    results: &[ResultRow],
    mode: Mode,
) -> Result<Vec<Way>> {
    let names: Vec<_> = results.iter().map(|result| survey.moves[result.side].table.source.clone()).collect();
    let (server, mut ways) = (Engine::of(&source.facts()?.server), Vec::<Way>::new());
    let mut parents = vec![Vec::new(); names.len()];
    for (place, (result, table)) in results.iter().zip(source.describe(&names).await?).enumerate() {
        let table = table.ok_or_else(|| Code::NotFound.error(format!("the source no longer has {}", names[place])))?;
        let traits = ask!(source, |session| session.traits(&table).await)?;
        if let Some(why) = why_not_delete(&traits).filter(|_| mode == Mode::Move) {
            return Err(refused(format!("rows cannot be safely deleted from {}, because {why}", table.name)));
        }
        let mut keepers = Vec::new();
        for referrer in traits.destination.referrers {
            match names.iter().position(|name| *name == referrer.table).filter(|child| *child > place) {
                Some(child) => parents[child].push((place, referrer)),
                None if referrer.cascades && mode == Mode::Move => {
                    let fix = if names.contains(&referrer.table) {
                        "--follow cannot follow a cycle"
                    } else {
                        "move them too with --follow"
                    };
                    let (own, child) = (&table.name, &referrer.table);
                    return Err(refused(format!(
                        "a delete from {own} would cascade to rows of {child}, or set them NULL; {fix}"
                    )));
                }
                None => keepers.push(referrer),
            }
        }
        // Only the first table is narrowed, and keyed, by the user's words.
        let own =
            if place == 0 { spec.clone() } else { JobSpec { key: Vec::new(), columns: Vec::new(), ..spec.clone() } };
        let home = traits.home.unwrap_or_else(|| source.address.database_id());
        let mut way = Way::new(JobSpec { window: None, ..own }, result.side, table, server.clone())?;
        if let Some(column) = way.route.key().iter().find(|column| column.order == Order::Unknown) {
            return Err(refused(format!(
                "no index finds a row by the key column {} ({})",
                column.name, column.declared_type
            )));
        }
        let origin = serde_json::json!([home, way.route.source.name.schema, way.route.source.name.name]).to_string();
        let (parents, can_skip_locked) = (std::mem::take(&mut parents[place]), traits.can_skip_locked);
        way.route = Route { origin, can_skip_locked, parents, keepers, ..way.route };
        ways.push(Way { family: traits.family, ..way });
    }
    Ok(ways)
}

fn why_not_delete(traits: &Traits) -> Option<&String> {
    let reasons = [
        &traits.destination.unwritable,
        &traits.not_transactional,
        &traits.unsafe_delete,
        &traits.destination.hidden_referrers,
    ];
    reasons.into_iter().flatten().next()
}

/// Reads every file through, so that nothing is loaded from a table's archive unless all of it is sound.
pub(super) async fn in_files(spec: &JobSpec, survey: &Survey, result: &ResultRow, archives: &Access) -> Result<Way> {
    let folder = spec.moving().and_then(|moving| moving.folder.as_deref()).unwrap_or_default();
    let name = survey.moves[result.side].shelf.clone().unwrap_or_default();
    let path = archives.resolve(folder)?.join(&name);
    let verified = tokio::task::spawn_blocking(|| Shelf::open(path).and_then(|shelf| shelf.verify().map(|()| shelf)));
    let shelf = verified.await.map_err(|error| Code::Internal.error(error))??;
    let header = shelf.header().ok_or_else(|| Code::Invalid.error(format!("{name} has lost its manifest")))?;
    let parts: Vec<_> = shelf.parts().iter().map(|listed| listed.part.rows).collect();
    let key = header.columns[..header.key_columns].iter().map(|column| column.name.clone()).collect();
    let table = Table {
        name: header.table.clone(),
        columns: header.columns.clone(),
        indexes: vec![Index { columns: key, unique: true, primary: true, scattered: false, has_selective_lead: false }],
        fingerprint: name.clone(),
        identity: None,
        lockable: false,
        estimated_rows: parts.iter().sum(),
        estimated_row_bytes: 1,
        query: None,
    };
    let mut way = Way::new(spec.clone(), result.side, table, header.server.clone())?;
    way.route.shelf = Some((name, parts));
    Ok(way)
}

impl Way {
    fn new(spec: JobSpec, lane: Lane, table: Table, server: Engine) -> Result<Self> {
        let chosen = SourceColumns::choose(&table, &spec)?;
        let is_named = |column: &&&str| {
            matches!(names::find("column", column, spec.ignore.iter().map(String::as_str)), Ok(Some(_)))
        };
        if let Some(column) = chosen.ignored.iter().find(|column| !is_named(column)) {
            return Err(refused(format!(
                "{}'s column {column} would be left behind; ask for that with --ignore",
                table.name
            )));
        }
        let key = chosen.key();
        let is_the_key = |index: &Index| index.columns.iter().all(|name| key.iter().any(|column| column.name == *name));
        let is_unique =
            table.indexes.iter().any(|index| index.unique && !index.columns.is_empty() && is_the_key(index));
        if !is_unique || key.iter().any(|column| column.nullable) {
            return Err(refused(format!(
                "{} has no unique key on columns that are NOT NULL, by which to know a row",
                table.name
            )));
        }
        let (columns, key_len) = (chosen.all().cloned().collect(), key.len());
        let route = Route {
            lane,
            source: table,
            server,
            columns,
            key_len,
            origin: String::new(),
            can_skip_locked: false,
            parents: Vec::new(),
            keepers: Vec::new(),
            target: None,
            shelf: None,
        };
        Ok(Self { route, spec, family: Vec::new() })
    }
}
