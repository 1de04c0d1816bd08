//! A dry run: pairs and plans as a run does, then tries each side with a query that selects no row.

use std::collections::BTreeMap;

use futures::future::join_all;
use jiff::Timestamp;
use rowcall_common::Result;
use rowcall_common::plan::{Member, Plan, Preview, Sharding, TablePreview, structure};
use rowcall_common::schema::TableName;
use rowcall_common::spec::{FailOn, JobSpec, Method, SOURCE, Side, Work};
use rowcall_db::{Condition, Query, Reading, within};
use rowcall_files::Access;

use super::check::{self, Arrangement};
use super::pairing::{self, members};
use super::probe::{self, Probe};
use super::{Sighting, TABLES_DESCRIBED_AT_ONCE, describe, election, moving, survey};
use crate::store::{ResultRow, Survey};

pub(crate) async fn preview(mut spec: JobSpec, archives: &Access) -> Result<Preview> {
    // A sequence that only a scan could check would seem a fault here, though the run will scan for it.
    let needs_sequences = spec.fail_on.extract_if(.., |finding| *finding == FailOn::Sequences).count() > 0;
    if let Work::Archive(moving) | Work::Restore(moving) = &mut spec.work {
        moving.apply = false;
    }
    let mut probes: Vec<_> =
        spec.databases.iter().map(|database| Probe::new(database, &spec)).collect::<Result<_>>()?;
    let preview = preview_tables(&spec, &mut probes, archives, needs_sequences).await;
    join_all(probes.iter_mut().map(Probe::close)).await;
    preview
}

async fn preview_tables(
    spec: &JobSpec,
    probes: &mut [Probe],
    archives: &Access,
    needs_sequences: bool,
) -> Result<Preview> {
    probe::log_in(probes.iter_mut().collect()).await;
    let survey = survey::settle(spec, None, probes, archives).await?;
    let result = |(position, side)| ResultRow { position, side, ..ResultRow::default() };
    let results: Vec<_> = survey.lanes(spec).into_iter().map(result).collect();
    let by_table: Vec<_> = results.chunk_by(|a, b| a.position == b.position).collect();
    let mut previews = Vec::new();
    for tables in by_table.chunks(TABLES_DESCRIBED_AT_ONCE) {
        let sightings = describe(spec, probes, &survey, tables, false).await;
        for (results, sighting) in tables.iter().zip(&sightings) {
            let spec = spec.for_table(&survey.tables[results[0].position].settings);
            previews.extend(match spec.work {
                Work::Compare => preview_table(&spec, probes, &survey, results, sighting, needs_sequences).await,
                Work::Vote(_) => preview_vote(&spec, probes, &survey, results, sighting).await?,
                Work::Check(_) => preview_check(&spec, probes, &survey, results, sighting).await,
                Work::Archive(_) | Work::Restore(_) => preview_moves(&spec, probes, &survey, results, archives).await,
            });
        }
    }
    let excluded_tables = survey.excluded.iter().map(ToString::to_string).collect();
    Ok(Preview { tables: previews, excluded_tables, schemas_not_compared: survey.schemas_not_compared, error: None })
}

/// One for each target.
async fn preview_table(
    spec: &JobSpec,
    probes: &mut [Probe],
    survey: &Survey,
    results: &[ResultRow],
    sighting: &Sighting,
    needs_sequences: bool,
) -> Vec<TablePreview> {
    let blank = |result| blank(spec, survey, result);
    let source = match pairing::source(spec, probes, survey, results[0].position, sighting).await {
        Ok(source) => source,
        Err(error) => {
            return results.iter().map(|it| TablePreview { error: Some(error.clone()), ..blank(it) }).collect();
        }
    };
    let mut previews: Vec<_> = results.iter().map(blank).collect();
    let mut targets = Vec::new();
    for (result, preview) in results.iter().zip(&mut previews) {
        match pairing::target(spec, probes, survey, &source, result, sighting).await {
            Ok(Some(target)) => targets.push(target),
            Ok(None) => preview.warnings.push(pairing::missing_table(survey, result).message),
            Err(error) => preview.error = Some(error),
        }
    }
    for alike in pairing::by_layout(targets, usize::MAX) {
        let members = members(&source, alike.iter());
        let mut plan = Plan::new(spec, &survey.clock, &members, Sharding::choose(spec, &members));
        if let Ok(sound) = &plan
            && let Err(error) = try_reading(&mut probes[SOURCE], sound, SOURCE).await
        {
            plan = Err(error);
        }
        for (target, member) in alike.iter().zip(&members[1..]) {
            let (preview, probe) = (&mut previews[member.side - 1], &mut probes[member.side]);
            preview.target_table = Some(target.table.name.to_string());
            preview.warnings.extend(target.structure.iter().map(|note| note.message.clone()));
            let Ok(plan) = plan.as_ref().inspect_err(|error| preview.error = Some((*error).clone())) else { continue };
            fill(preview, spec, plan, [members[0], *member]);
            let mut unread = probe.sequences_of(&target.table.name).into_iter().filter_map(|it| it.standing.err());
            let denied = unread.find(|error| needs_sequences && error.code == rowcall_common::Code::Denied);
            preview.error = try_reading(probe, plan, member.side).await.err().or(denied);
        }
    }
    previews
}

/// One for each node.
async fn preview_vote(
    spec: &JobSpec,
    probes: &mut [Probe],
    survey: &Survey,
    results: &[ResultRow],
    sighting: &Sighting,
) -> Result<Vec<TablePreview>> {
    let election = election::hold(spec, probes, &survey.tables[results[0].position].target_name, sighting).await?;
    let mut previews: Vec<_> = results[..probes.len()].iter().map(|result| blank(spec, survey, result)).collect();
    for (side, error) in &election.failed {
        previews[*side].error = Some(error.clone());
    }
    let voters = election.voters.iter().map(|voter| (&voter.side, &voter.structure));
    for (side, notes) in voters.chain(election.barred.iter().map(|(side, notes)| (side, notes))) {
        previews[*side].warnings.extend(notes.iter().map(|note| note.message.clone()));
    }
    let members = election.members();
    if members.is_empty() {
        return Ok(previews);
    }
    let plan = Plan::new(spec, &survey.clock, &members, Sharding::choose(spec, &members));
    for member in &members {
        let preview = &mut previews[member.side];
        preview.target_table = Some(member.table.name.to_string());
        let Ok(plan) = plan.as_ref().inspect_err(|error| preview.error = Some((*error).clone())) else { continue };
        fill(preview, spec, plan, [*member; 2]);
        preview.warnings.dedup();
        preview.error = try_reading(&mut probes[member.side], plan, member.side).await.err();
    }
    Ok(previews)
}

/// One for each rule.
async fn preview_check(
    spec: &JobSpec,
    probes: &mut [Probe],
    survey: &Survey,
    results: &[ResultRow],
    sighting: &Sighting,
) -> Vec<TablePreview> {
    let mut previews = BTreeMap::new();
    for arrangement in check::arrange(spec, probes, survey, results, sighting).await {
        let mut add = |result: &ResultRow, preview| drop(previews.insert(result.side, preview));
        match arrangement {
            Arrangement::Answered(it, fault) => {
                add(it, TablePreview { warnings: Vec::from_iter(fault), ..blank(spec, survey, it) })
            }
            Arrangement::Failed(it, error) => add(it, TablePreview { error: Some(error), ..blank(spec, survey, it) }),
            Arrangement::Planned(plan, lanes) => {
                lanes.iter().for_each(|(it, _)| add(it, of_plan(blank(spec, survey, it), &plan)))
            }
        }
    }
    previews.into_values().collect()
}

/// One for each table.
async fn preview_moves(
    spec: &JobSpec,
    probes: &mut [Probe],
    survey: &Survey,
    results: &[ResultRow],
    archives: &Access,
) -> Vec<TablePreview> {
    let mut previews = Vec::new();
    for results in moving::together(spec, results) {
        let planned = moving::plan(spec, probes, survey, results, archives, Timestamp::now()).await;
        previews.extend(results.iter().map(|result| blank(spec, survey, result)).map(|preview| match &planned {
            Ok((plan, _)) => of_plan(preview, plan),
            Err(error) => TablePreview { error: Some(error.clone()), ..preview },
        }));
    }
    previews
}

fn of_plan(preview: TablePreview, plan: &Plan) -> TablePreview {
    TablePreview {
        key: plan.layout.key().to_vec(),
        method: Some(method(plan).to_owned()),
        shard_columns: plan.sharding.columns.clone(),
        estimated_rows: plan.source().table.estimated_rows,
        estimated_shards: plan.estimated_shards(),
        ..preview
    }
}

fn blank(spec: &JobSpec, survey: &Survey, result: &ResultRow) -> TablePreview {
    let TableName { schema, name: table } = survey.table(result.position, result.side).clone();
    TablePreview { schema, table, target: survey.label(spec, result.side).to_owned(), ..TablePreview::default() }
}

fn fill(preview: &mut TablePreview, spec: &JobSpec, plan: &Plan, [source, target]: [Member; 2]) {
    *preview = of_plan(std::mem::take(preview), plan);
    preview.warnings.extend(structure::warnings(spec, plan, source, target));
    preview.warnings.extend(structure::hints(spec, plan));
}

fn method(plan: &Plan) -> &'static str {
    match plan.method {
        _ if plan.counts_only => "counts",
        Method::Auto if plan.digest.is_some() => "auto",
        Method::Hash if plan.digest.is_some() => "hash",
        _ => "rows",
    }
}

/// The server checks privileges and row security before it finds that no row is wanted.
async fn try_reading(probe: &mut Probe, plan: &Plan, side: Side) -> Result<()> {
    let mut query = Query::chosen_rows(plan, side);
    query.conditions.push(Condition::Filter("1 = 0"));
    let reading = Reading { table: &plan.sides[&side].table, time_zone: &plan.time_zone, patience: probe.patience };
    let tried = within(probe.patience, async {
        let session = probe.session().await?;
        session.begin(reading).await?;
        session.fetch(&query).await?;
        session.end().await
    })
    .await;
    probe.checked(tried).await
}
