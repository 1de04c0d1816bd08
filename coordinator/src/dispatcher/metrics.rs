//! The coordinator's Prometheus metrics. No label names a job or a table, so their number is bounded.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::Dispatcher;

pub(super) struct Metrics {
    pub rows: Counter,
    pub differences: Counter,
    pub attempts: Family<[(&'static str, String); 1], Counter>,
    pub runs: Family<[(&'static str, String); 1], Counter>,
    pub durations: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            rows: Counter::default(),
            differences: Counter::default(),
            attempts: Family::default(),
            runs: Family::default(),
            durations: Histogram::new(exponential_buckets(1.0 / 64.0, 2.0, 18)),
        }
    }
}

impl Dispatcher {
    pub(crate) fn metrics(&self) -> Registry {
        let running = self.running_attempts() as u64;
        let shards = self.runs.values().map(|run| &run.progress.shards);
        let unfinished: u64 = shards.map(|shards| shards.total.saturating_sub(shards.done + shards.failed)).sum();
        let mut registry = Registry::with_prefix("rowcall");
        for (name, help, value) in [
            ("pending_shards", "Planned shards that wait for a slot", unfinished.saturating_sub(running)),
            ("running_shards", "Shard attempts under way", running),
            ("jobs", "Jobs that are running or waiting", self.runs.len() as u64),
            ("workers", "Connected workers", self.workers.len() as u64),
        ] {
            registry.register(name, help, ConstGauge::new(value as i64));
        }
        let Metrics { rows, differences, attempts, runs, durations } = &self.telemetry.metrics;
        registry.register("rows", "Source rows that attempts compared", rows.clone());
        registry.register("differences", "Differences that attempts found", differences.clone());
        registry.register("attempts", "Ended shard attempts", attempts.clone());
        registry.register("runs", "Ended runs of jobs", runs.clone());
        registry.register("shard_duration_seconds", "How long shard attempts took", durations.clone());
        registry
    }
}
