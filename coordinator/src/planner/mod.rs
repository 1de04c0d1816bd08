//! Turns a job into shards, and queues each as soon as it is cut.
//!
//! Every run plans the same way, for whichever results are not complete. A first run finds nothing stored.
//! A later one keeps what was read under any plan that still fits the tables, and goes on from its last border.

mod borders;
mod pairing;
mod preview;
mod probe;
mod selection;
mod survey;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
pub(crate) use preview::preview;
use probe::Probe;
use rowcall_common::schema::{Table, TableName};
use rowcall_common::spec::{FailOn, JobSpec, SOURCE, Side};
use rowcall_common::{Code, Result};
use tokio_util::sync::CancellationToken;

use crate::dispatcher::Handle;
use crate::store::{JobKey, ResultRow, Survey};

const TABLES_DESCRIBED_AT_ONCE: usize = 100;

struct Planner {
    dispatcher: Handle,
    job: JobKey,
    /// As it applies to the table that is being planned.
    spec: Arc<JobSpec>,
    /// By side.
    probes: Vec<Probe>,
}

/// What each side's catalog says of one table. `None` where a side has no such table.
type Sighting = BTreeMap<Side, Result<Option<Table>>>;

/// Returns once its connections are closed. An error is the whole job's; a table's own is stored with it.
pub(crate) async fn plan(dispatcher: Handle, job: JobKey, spec: Arc<JobSpec>, stop: CancellationToken) -> Result<()> {
    let probes = spec.databases.iter().map(|database| Probe::new(database, &spec)).collect::<Result<_>>()?;
    let mut planner = Planner { dispatcher, job, spec, probes };
    let planned = stop.run_until_cancelled(planner.plan()).await;
    join_all(planner.probes.iter_mut().map(Probe::close)).await;
    planned.unwrap_or(Ok(()))
}

impl Planner {
    async fn plan(&mut self) -> Result<()> {
        let job = self.job;
        let unfinished = move |dispatcher: &mut crate::dispatcher::Dispatcher| {
            Ok(dispatcher.store.results(job)?.into_iter().filter(|result| !result.complete).collect::<Vec<_>>())
        };
        let (stored, pending) = self
            .dispatcher
            .call(move |dispatcher| Ok((dispatcher.store.job(job)?.survey, unfinished(dispatcher)?)))
            .await?;
        if stored.is_some() && pending.is_empty() {
            return Ok(());
        }
        let is_needed =
            |side: Side| stored.is_none() || side == SOURCE || pending.iter().any(|result| result.side == side);
        probe::log_in(
            self.probes.iter_mut().enumerate().filter(|(side, _)| is_needed(*side)).map(|(_, probe)| probe).collect(),
        )
        .await;
        self.probes[SOURCE].facts()?;

        let mut survey = match stored {
            Some(survey) => survey,
            None => survey::make(&self.spec, &mut self.probes[SOURCE]).await?,
        };
        survey::note_target_only_tables(&mut survey, &self.spec, &self.probes);
        let (saved, sides) = (survey.clone(), self.probes.len());
        let pending = self
            .dispatcher
            .call(move |dispatcher| {
                dispatcher.store.save_survey(job, &saved, sides).and_then(|()| unfinished(dispatcher))
            })
            .await?;

        let job_spec = self.spec.clone();
        let may_scan = job_spec.fail_on.contains(&FailOn::Sequences);
        let by_table: Vec<_> = pending.chunk_by(|a, b| a.position == b.position).collect();
        for tables in by_table.chunks(TABLES_DESCRIBED_AT_ONCE) {
            let sightings = describe(&mut self.probes, &survey, tables, may_scan).await;
            let sources = sightings.iter().filter_map(|sighting| sighting[&SOURCE].as_ref().ok()?.as_ref());
            let rows = sources.map(|table| table.estimated_rows as i64).sum();
            self.dispatcher.send(move |dispatcher| dispatcher.expect_rows(job, rows)).await;
            for (results, sighting) in tables.iter().zip(&sightings) {
                self.spec = Arc::new(job_spec.for_table(&survey.tables[results[0].position].settings));
                self.plan_table(&survey, results, sighting).await?;
            }
        }
        Ok(())
    }
}

/// One sighting for each table, on the source and on the targets that have yet to be compared with it.
async fn describe(probes: &mut [Probe], survey: &Survey, tables: &[&[ResultRow]], may_scan: bool) -> Vec<Sighting> {
    let sides: Vec<_> = probes
        .iter_mut()
        .enumerate()
        .map(|(side, probe)| describe_side(survey, tables, side, probe, may_scan))
        .collect();
    let mut sightings = vec![Sighting::new(); tables.len()];
    for (side, described) in join_all(sides).await.into_iter().enumerate() {
        described.into_iter().for_each(|(place, table)| drop(sightings[place].insert(side, table)));
    }
    sightings
}

/// Each answer comes with its place in `tables`.
async fn describe_side(
    survey: &Survey,
    tables: &[&[ResultRow]],
    side: Side,
    probe: &mut Probe,
    may_scan: bool,
) -> Vec<(usize, Result<Option<Table>>)> {
    let wanted = tables
        .iter()
        .enumerate()
        .filter(|(_, results)| side == SOURCE || results.iter().any(|result| result.side == side));
    let names: Vec<_> =
        wanted.map(|(place, results)| (place, survey::table_on(side, survey, results[0].position, probe))).collect();
    let present: Vec<_> = names.iter().filter_map(|(_, name)| name.clone().ok().flatten()).collect();
    let described = probe.describe(&present).await;
    if side != SOURCE {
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
