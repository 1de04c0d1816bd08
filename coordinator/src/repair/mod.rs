//! Makes targets match their source, or nodes the majority, one at a time.
//!
//! The store gives only the keys. Each batch of them is read afresh, the target before the source, so that what is
//! written is never older than what it replaces; a write to the target after that trips the statement's guard.
//! A key counts as repaired only once both sides have been read again and judged equal.
//!
//! After a vote, each key is voted on afresh too. Splits, structure, tables without a key and keys that repeat are left, and named.

mod edits;
mod lookup;
mod outcome;
mod table;
mod target;

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::BoxStream;
use outcome::Outcome;
use rowcall_common::plan::Plan;
use rowcall_common::report::{Counts, JobState, Scope, Verdict};
use rowcall_common::schema::TableName;
use rowcall_common::spec::{JobSpec, NO_MAJORITY, Side};
use rowcall_common::{Code, Result};
use rowcall_db::Link;
use rowcall_proto::v1::repair_event::Event;
use rowcall_proto::v1::repairs_server::Repairs;
use rowcall_proto::{status, v1};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use crate::Coordinator;
use crate::store::{JobRow, Store};

pub(crate) struct RepairService(pub Coordinator);

/// One call.
struct Repair {
    coordinator: Coordinator,
    /// With the job's whole id.
    request: v1::RepairRequest,
    /// With its secrets.
    spec: JobSpec,
    /// Every table that the job read from the source, asked for or not. A vote has none.
    source_tables: Vec<TableName>,
    events: mpsc::Sender<Event>,
}

/// A table that differed on one target.
struct Damage {
    table: TableName,
    counts: Counts,
    /// `None` if no row differed.
    plan: Option<Plan>,
    structure: Vec<String>,
}

#[tonic::async_trait]
impl Repairs for RepairService {
    type RepairStream = BoxStream<'static, Result<v1::RepairEvent, Status>>;

    async fn repair(&self, request: Request<v1::RepairRequest>) -> Result<Response<Self::RepairStream>, Status> {
        start(self.0.clone(), request.into_inner()).await.map(Response::new).map_err(status)
    }
}

async fn start(
    coordinator: Coordinator,
    mut request: v1::RepairRequest,
) -> Result<BoxStream<'static, Result<v1::RepairEvent, Status>>> {
    let report = coordinator.report(&request.job).await?;
    request.job = report.job.clone();
    let (id, asked) = (report.job.clone(), request.clone());
    if report.state == JobState::Running {
        return Err(Code::Conflict.error(format!("job {id} is still running; wait for it or cancel it")));
    }
    if !report.results.kind.compares() {
        return Err(
            Code::Invalid.error(format!("job {id} is not a comparison or a vote, so it has no right version to write"))
        );
    }
    if report.scope == Scope::Counts {
        return Err(Code::Invalid.error(format!("job {id} compared only counts; compare again without --counts")));
    }
    let job = coordinator.dispatcher.call(move |it| it.job_with_secrets(it.store.find_job(&id)?.0)).await?;
    if job.spec.vote().is_some_and(|vote| vote.sql.is_some()) {
        return Err(Code::Invalid.error("the job voted on a query, which cannot be written to; vote on its tables"));
    }
    if job.spec.no_values && !request.apply && !request.show_values {
        return Err(Code::Invalid.error(
            "the job ran with --no-values, and its SQL would show them; use --apply, or insist with --show-values",
        ));
    }
    let (spec, source_tables) = (job.spec.clone(), job.survey.iter().flat_map(|survey| &survey.tables));
    let source_tables = source_tables.filter(|_| spec.vote().is_none()).map(|pair| pair.source.clone()).collect();
    let damage = coordinator.read(move |_, store| store.snapshot(|store| damage(store, &job, &asked))).await?;

    let start = Event::Start(v1::RepairStart { job: report.job, incomplete: report.verdict == Verdict::Incomplete });
    let (events, received) = mpsc::channel(1);
    let repairing = tokio::spawn(Repair { coordinator, request, spec, source_tables, events }.run(damage));
    // Or a panic would look like a repair with nothing left.
    let failure = futures::stream::once(repairing)
        .filter_map(async |ended| ended.err().map(|_| Err(status(Code::Internal.error("the repair panicked")))));
    let events = futures::stream::iter([start]).chain(ReceiverStream::new(received));
    Ok(events.map(|event| Ok(v1::RepairEvent { event: Some(event) })).chain(failure).boxed())
}

/// By target.
fn damage(store: &Store, job: &JobRow, request: &v1::RepairRequest) -> Result<BTreeMap<Side, Vec<Damage>>> {
    let Some(survey) = &job.survey else {
        return Err(Code::Conflict.error(format!("job {} failed before it read anything; rerun it", job.id)));
    };
    let labels = request.targets.iter().map(|label| survey.find_label(&job.spec, label)).collect::<Result<Vec<_>>>()?;
    let tables = request.tables.iter().map(|pattern| survey.select(pattern)).collect::<Result<Vec<_>>>()?.concat();

    let mut damage = BTreeMap::<_, Vec<_>>::new();
    for result in store.results(job.key)? {
        let table = survey.tables[result.position].source.clone();
        if !(labels.is_empty() || labels.contains(&survey.label(&job.spec, result.side)))
            || !(tables.is_empty() || tables.contains(&table))
        {
            continue;
        }
        let counts = store.totals(&result)?.tally.counts;
        let notes = result.paired.iter().flat_map(|paired| &paired.structure).filter(|note| note.is_difference);
        let structure: Vec<_> = notes.map(|note| note.message.clone()).collect();
        let plan = result.plan.filter(|_| counts.differences() > 0).map(|key| store.plan(key)).transpose()?;
        if plan.is_some() || counts.unsettled > 0 || !structure.is_empty() {
            let plan = plan.map(|(plan, _)| plan);
            damage.entry(result.side).or_default().push(Damage { table, counts, plan, structure });
        }
    }
    Ok(damage)
}

impl Repair {
    async fn run(self, damage: BTreeMap<Side, Vec<Damage>>) {
        let mut others: Vec<_> = self.spec.databases.iter().cloned().map(Link::new).collect();
        let mut refusal = None;
        for (side, damage) in damage {
            let results = match self.spec.databases.get(side).cloned().map(Link::new) {
                Some(mut target) => {
                    others[side].close().await;
                    let results = target::repair(&self, side, &damage, &mut others, &mut target, &mut refusal).await;
                    target.close().await;
                    results
                }
                None => damage.iter().map(|damage| Outcome::new(damage, NO_MAJORITY).skip_splits()).collect(),
            };
            for result in results {
                let _ = self.events.send(Event::Result(result)).await;
            }
        }
        join_all(others.iter_mut().map(Link::close)).await;
    }

    async fn print(&self, target: &str, text: String) -> Result<()> {
        let _ = self.events.send(Event::Sql(v1::RepairSql { target: target.to_owned(), text })).await;
        self.check_wanted()
    }

    fn check_wanted(&self) -> Result<()> {
        if self.events.is_closed() { Err(Code::Cancelled.error("the client hung up")) } else { Ok(()) }
    }
}
