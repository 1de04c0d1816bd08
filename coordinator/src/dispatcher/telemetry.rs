//! What runs and attempts add to the trace, the metrics and the log.
//!
//! A job's root span ends at once, and the store keeps its id. Runs and attempts all hang from it, so the trace is one
//! tree while the job runs, after a rerun, and after a crash that loses the spans that were open.

use std::collections::HashMap;
use std::time::Instant;

use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;
use rowcall_common::report::Report;
use rowcall_common::spec::Side;
use rowcall_common::{Code, Result};
use rowcall_proto::trace::{Summary, Traced, count};

use super::Dispatcher;
use super::metrics::Metrics;
use crate::scheduler::{AttemptId, SlotId, Work, WorkerId};
use crate::store::JobKey;

#[derive(Default)]
pub(super) struct Telemetry {
    pub metrics: Metrics,
    runs: HashMap<JobKey, RunSpan>,
    attempts: HashMap<AttemptId, Attempt>,
}

struct RunSpan {
    /// The `traceparent` of the job's root span.
    root: String,
    span: Traced,
}

struct Attempt {
    job: String,
    shard: u64,
    place: (WorkerId, SlotId),
    started: Instant,
    span: Traced,
}

impl Dispatcher {
    pub(crate) fn running_attempts(&self) -> usize {
        self.telemetry.attempts.len()
    }

    pub(super) fn observe_run(&mut self, key: JobKey, job: &str, run: i64) -> Result<()> {
        let id = KeyValue::new("rowcall.job", job.to_owned());
        let mut root = self.store.trace(key)?;
        if root.is_empty() {
            let span = Traced::start("job", SpanKind::Server, "", vec![id.clone()]);
            span.end([], None);
            root = span.traceparent();
            self.store.save_trace(key, &root)?;
        }
        tracing::info!(job, run, trace_id = root.split('-').nth(1), "job started");
        let span = Traced::start("run", SpanKind::Internal, &root, vec![id, KeyValue::new("rowcall.run", run)]);
        self.telemetry.runs.insert(key, RunSpan { root, span });
        Ok(())
    }

    /// Returns the `traceparent` for the worker's span.
    pub(super) fn observe_attempt(
        &mut self,
        key: JobKey,
        attempt: AttemptId,
        place: (WorkerId, SlotId),
        shard: u64,
        work: &Work,
    ) -> Result<String> {
        let run = self.run(key)?;
        let label =
            |side: &Side| Some(run.spec.databases.get(*side).filter(|_| run.spec.kind().compares())?.label.as_str());
        let attributes = vec![
            KeyValue::new("rowcall.job", run.id.clone()),
            KeyValue::new("rowcall.run", run.number),
            KeyValue::new(
                "rowcall.table",
                run.plans.get(&work.plan).map(|plan| plan.table.clone()).unwrap_or_default(),
            ),
            KeyValue::new("rowcall.targets", work.lanes.iter().filter_map(label).collect::<Vec<_>>().join(",")),
            count("rowcall.shard", shard),
            count("rowcall.attempt", attempt),
        ];
        let job = run.id.clone();
        let root = self.telemetry.runs.get(&key).map_or("", |run| &run.root);
        let span = Traced::start("attempt", SpanKind::Producer, root, attributes);
        let traceparent = span.traceparent();
        self.telemetry.attempts.insert(attempt, Attempt { job, shard, place, started: Instant::now(), span });
        Ok(traceparent)
    }
}

impl Telemetry {
    pub(super) fn attempt_ended(&mut self, attempt: AttemptId, summary: &Summary) {
        let Some(Attempt { job, shard, place, started, span }) = self.attempts.remove(&attempt) else { return };
        span.end_attempt(summary);
        let (rows, differences, outcome) = (summary.source_rows, summary.differences(), summary.outcome());
        match &summary.error {
            Some(error) => {
                let sqlstate = &error.sqlstate;
                tracing::info!(job, shard, attempt, worker = place.0, code = outcome, sqlstate, "attempt failed");
            }
            None => tracing::debug!(job, shard, attempt, worker = place.0, rows, differences, "attempt ended"),
        }
        self.metrics.rows.inc_by(rows);
        self.metrics.differences.inc_by(differences);
        self.metrics.attempts.get_or_create(&[("outcome", outcome)]).inc();
        self.metrics.durations.observe(started.elapsed().as_secs_f64());
    }

    /// Ends the attempts at some places, from which no answer will count.
    pub(super) fn attempts_lost(&mut self, code: Code, is_lost: impl Fn((WorkerId, SlotId)) -> bool) {
        let summary = Summary::of(&Err(code.error("")));
        let lost: Vec<_> = self.attempts.iter().filter(|(_, it)| is_lost(it.place)).map(|(id, _)| *id).collect();
        lost.into_iter().for_each(|attempt| self.attempt_ended(attempt, &summary));
    }

    pub(super) fn run_ended(&mut self, key: JobKey, report: &Report, differences: u64) {
        let verdict = rowcall_common::text::word(report.verdict);
        tracing::info!(job = report.job, verdict, differences, "job ended");
        self.metrics.runs.get_or_create(&[("verdict", verdict.clone())]).inc();
        let Some(run) = self.runs.remove(&key) else { return };
        let attributes = [
            KeyValue::new("rowcall.verdict", verdict),
            count("rowcall.differences", differences),
            count("rowcall.shards.total", report.shards.total),
            count("rowcall.shards.done", report.shards.done),
            count("rowcall.shards.failed", report.shards.failed),
        ];
        let of_a_result = || report.results.iter().find_map(|result| result.error.as_ref());
        run.span.end(attributes, report.error.as_ref().or_else(of_a_result));
    }
}
