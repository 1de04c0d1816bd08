//! The metrics of schedules and alerts. Their labels are names from `rowcall.yaml`, so their number is bounded.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use rowcall_common::Result;
use rowcall_common::alert::DeliveryState;
use rowcall_common::report::Grade;
use rowcall_common::schedule::ScheduleStatus;

use crate::Coordinator;
use rowcall_common::text::word;

type Gauges = Family<Vec<(&'static str, String)>, Gauge>;

impl Coordinator {
    pub(crate) async fn add_schedule_metrics(&self, registry: &mut Registry) -> Result<()> {
        let list = self.schedules().await?;
        let is_in_force = i64::from(list.config_error.is_none());
        registry.register("config_ok", "Whether rowcall.yaml, as it is now, is in force", ConstGauge::new(is_in_force));

        let mut each = |name: &str, help: &str, value: fn(&ScheduleStatus) -> Option<i64>| {
            let gauges = Gauges::default();
            for (schedule, value) in list.schedules.iter().filter_map(|it| Some((it, value(it)?))) {
                gauges.get_or_create(&vec![("schedule", schedule.name.clone())]).set(value);
            }
            registry.register(format!("schedule_{name}"), help, gauges);
        };
        each("last_status", "The last run's exit status", |it| Some(exit_status(it.last_verdict?.grade())));
        each("last_run_timestamp_seconds", "When the last run ended", |it| Some(it.last_ended?.as_second()));
        each("next_run_timestamp_seconds", "When the next run is due", |it| Some(it.next_run?.as_second()));
        each("skipped_runs", "How often it was due and did not start", |it| Some(it.skipped as i64));

        let verdicts = Gauges::default();
        for (schedule, verdict) in list.schedules.iter().filter_map(|it| Some((it, it.last_verdict?))) {
            verdicts.get_or_create(&vec![("schedule", schedule.name.clone()), ("verdict", word(verdict))]).set(1);
        }
        registry.register("schedule_last_verdict", "The last run's verdict", verdicts);
        registry.register("alerts", "The alerts of stored jobs", self.alert_gauges().await?);
        Ok(())
    }

    async fn alert_gauges(&self) -> Result<Gauges> {
        let (file, channels) = self.channels().await?;
        let counts = self.read(move |_, store| store.delivery_counts(&file)).await?;
        // A series that starts at zero lets a rule see its first rise.
        let states = [DeliveryState::Pending, DeliveryState::Delivered, DeliveryState::Failed];
        let names = channels.into_iter().flatten().map(|(name, _)| name);
        let zeros = names.flat_map(|name| states.map(|state| (name.clone(), state, 0)));
        let gauges = Gauges::default();
        for (channel, state, count) in zeros.chain(counts) {
            gauges.get_or_create(&vec![("channel", channel), ("state", state.name().into())]).set(count as i64);
        }
        Ok(gauges)
    }
}

fn exit_status(grade: Grade) -> i64 {
    match grade {
        Grade::Good => 0,
        Grade::Bad => 1,
        Grade::Unchecked => 2,
    }
}
