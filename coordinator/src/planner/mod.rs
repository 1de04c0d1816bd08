//! Turns a job into shards, and queues each as soon as it is cut.
//!
//! Every run plans the same way, for whichever results are not complete. A first run finds nothing stored.
//! A later one keeps what was read under any plan that still fits the tables, and goes on from its last border.

mod borders;
mod check;
mod election;
mod judge;
mod moving;
mod pairing;
mod preview;
mod probe;
mod selection;
mod survey;
mod table;
mod vote;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
pub(crate) use preview::preview;
use probe::Probe;
use rowcall_common::schema::{Table, TableName};
use rowcall_common::spec::{FailOn, JobSpec, SOURCE, Side, Work};
use rowcall_common::{Code, Result};
use rowcall_files::Access;
use tokio_util::sync::CancellationToken;

use crate::dispatcher::Handle;
use crate::store::{JobKey, ResultRow, Store, Survey};

const TABLES_DESCRIBED_AT_ONCE: usize = 100;

struct Planner {
    dispatcher: Handle,
    job: JobKey,
    /// As it applies to the table that is being planned.
    spec: Arc<JobSpec>,
    /// By side.
    probes: Vec<Probe>,
    archives: Access,
    started: Timestamp,
}

/// What each side's catalog says of one table. `None` where a side has no such table.
type Sighting = BTreeMap<Side, Result<Option<Table>>>;

/// Returns once its connections are closed. An error is the whole job's; a table's own is stored with it.
pub(crate) async fn plan(
    dispatcher: Handle,
    job: JobKey,
    spec: Arc<JobSpec>,
    archives: Access,
    stop: CancellationToken,
) -> Result<()> {
    let probes = spec.databases.iter().map(|database| Probe::new(database, &spec)).collect::<Result<_>>()?;
    let mut planner = Planner { dispatcher, job, spec, probes, archives, started: Timestamp::now() };
    let planned = stop.run_until_cancelled(planner.plan()).await;
    join_all(planner.probes.iter_mut().map(Probe::close)).await;
    planned.unwrap_or(Ok(()))
}

impl Planner {
    async fn plan(&mut self) -> Result<()> {
        let (job, is_joint) = (self.job, matches!(self.spec.work, Work::Vote(_) | Work::Archive(_)));
        let (stored, pending) = self
            .dispatcher
            .call(move |dispatcher| {
                Ok((dispatcher.store.job(job)?.survey, unfinished(&dispatcher.store, job, is_joint)?))
            })
            .await?;
        if stored.is_some() && pending.is_empty() {
            return Ok(());
        }
        let is_needed =
            |side: Side| stored.is_none() || self.spec.moving().is_some() || is_read(&self.spec, side, &pending);
        probe::log_in(
            self.probes.iter_mut().enumerate().filter(|(side, _)| is_needed(*side)).map(|(_, probe)| probe).collect(),
        )
        .await;

        let survey = survey::settle(&self.spec, stored, &mut self.probes, &self.archives).await?;
        let (saved, spec) = (survey.clone(), self.spec.clone());
        let pending = self
            .dispatcher
            .call(move |dispatcher| {
                dispatcher
                    .store
                    .save_survey(job, &saved, &spec)
                    .and_then(|()| unfinished(&dispatcher.store, job, is_joint))
            })
            .await?;

        let job_spec = self.spec.clone();
        let may_scan = job_spec.fail_on.contains(&FailOn::Sequences);
        let by_table: Vec<_> = pending.chunk_by(|a, b| a.position == b.position).collect();
        for tables in by_table.chunks(TABLES_DESCRIBED_AT_ONCE) {
            let sightings = describe(&job_spec, &mut self.probes, &survey, tables, may_scan).await;
            let first_seen = sightings.iter().filter_map(|sighting| sighting.values().flatten().flatten().next());
            let rows = first_seen.map(|table| table.estimated_rows as i64).sum();
            self.dispatcher.send(move |dispatcher| dispatcher.expect_rows(job, rows)).await;
            for (results, sighting) in tables.iter().zip(&sightings) {
                self.spec = Arc::new(job_spec.for_table(&survey.tables[results[0].position].settings));
                match job_spec.work {
                    Work::Compare => self.plan_table(&survey, results, sighting).await?,
                    Work::Vote(_) => self.plan_vote(&survey, results, sighting).await?,
                    Work::Check(_) => self.plan_check(&survey, results, sighting).await?,
                    Work::Archive(_) | Work::Restore(_) => self.plan_moves(&survey, results).await?,
                }
            }
        }
        Ok(())
    }
}

/// Whether these results need a side.
fn is_read(spec: &JobSpec, side: Side, results: &[ResultRow]) -> bool {
    match spec.check() {
        Some(check) => side == SOURCE || check.baseline() == Some(side),
        None if spec.moving().is_some() => side == SOURCE,
        None => side == SOURCE || results.iter().any(|result| result.side == side),
    }
}

/// The results that are not complete. With `whole_tables`, the others of their tables too.
fn unfinished(store: &Store, job: JobKey, whole_tables: bool) -> Result<Vec<ResultRow>> {
    let results = store.results(job)?;
    let groups = results.chunk_by(|a, b| whole_tables && a.position == b.position);
    Ok(groups.filter(|group| group.iter().any(|result| !result.complete)).flatten().cloned().collect())
}

/// One sighting for each table, on the source and on the sides that have yet to be compared.
async fn describe(
    spec: &JobSpec,
    probes: &mut [Probe],
    survey: &Survey,
    tables: &[&[ResultRow]],
    may_scan: bool,
) -> Vec<Sighting> {
    let sides: Vec<_> = probes
        .iter_mut()
        .enumerate()
        .map(|(side, probe)| describe_side(spec, survey, tables, side, probe, may_scan))
        .collect();
    let mut sightings = vec![Sighting::new(); tables.len()];
    for (side, described) in join_all(sides).await.into_iter().enumerate() {
        described.into_iter().for_each(|(place, table)| drop(sightings[place].insert(side, table)));
    }
    sightings
}

/// Each answer comes with its place in `tables`.
async fn describe_side(
    spec: &JobSpec,
    survey: &Survey,
    tables: &[&[ResultRow]],
    side: Side,
    probe: &mut Probe,
    may_scan: bool,
) -> Vec<(usize, Result<Option<Table>>)> {
    if let Some(sql) = spec.vote().and_then(|vote| vote.sql.as_ref()) {
        return vec![(0, probe.describe_query(sql).await.map(Some))];
    }
    let wanted = tables.iter().enumerate().filter(|(_, results)| is_read(spec, side, results));
    let names: Vec<_> = wanted
        .map(|(place, results)| (place, survey::table_on(spec, side, survey, results[0].position, probe)))
        .collect();
    let present: Vec<_> = names.iter().filter_map(|(_, name)| name.clone().ok().flatten()).collect();
    let described = probe.describe(&present).await;
    // Among peers a sequence is meant to lag on all but one, so a vote looks only if it is asked to.
    let wants_sequences = if spec.work == Work::Compare { side != SOURCE } else { may_scan };
    if wants_sequences {
        let tables: Vec<_> = described.iter().flatten().flatten().collect();
        probe.read_sequences(&tables, may_scan).await;
    }
    let mut described = described.map(Vec::into_iter);
    let mut sight = |name: Result<Option<TableName>>| match (name?, &mut described) {
        (None, _) => Ok(None),
        (Some(_), Ok(tables)) => tables.next().ok_or_else(|| Code::Internal.error("a table was not described")),
        (Some(_), Err(error)) => Err(error.clone()),
    };
    names.into_iter().map(|(place, name)| (place, sight(name))).collect()
}
