//! A worker's Prometheus metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rowcall_proto::trace::Summary;

/// Clones share their numbers.
#[derive(Clone, Default)]
pub struct Metrics {
    pub(crate) connected: Gauge,
    pub(crate) running: Gauge,
    rows: Counter,
    attempts: Family<[(&'static str, String); 1], Counter>,
}

impl Metrics {
    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("rowcall_worker");
        registry.register("connected", "1 while it has a coordinator", self.connected.clone());
        registry.register("running_shards", "Shard attempts under way", self.running.clone());
        registry.register("rows", "Source rows that attempts compared", self.rows.clone());
        registry.register("attempts", "Shard attempts that ran to their end", self.attempts.clone());
        registry
    }

    pub(crate) fn attempt_ended(&self, summary: &Summary) {
        self.rows.inc_by(summary.source_rows);
        self.attempts.get_or_create(&[("outcome", summary.outcome())]).inc();
    }
}
