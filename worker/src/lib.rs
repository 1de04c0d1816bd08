//! Runs shards and keeps nothing.
//!
//! A worker dials the coordinator and holds one stream open. Everything that it does belongs to that stream:
//! when the stream ends its queries are cancelled, and the coordinator gives their shards to others.

mod archive;
mod check;
mod compare;
mod findings;
mod metrics;
mod reader;
mod slot;
mod sort;

use std::collections::HashMap;
use std::time::{Duration, Instant};

pub use metrics::Metrics;
use rowcall_common::{Code, Result};
use rowcall_files::Access;
use rowcall_proto::Connection;
use rowcall_proto::v1::coordinator_message::Message as Order;
use rowcall_proto::v1::worker_message::Message;
use rowcall_proto::v1::workers_client::WorkersClient;
use rowcall_proto::v1::{CoordinatorMessage, Heartbeat, Hello, WorkerMessage};
use slot::{Outbox, Slot};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

const HEARTBEAT_EVERY: Duration = Duration::from_millis(500);
const REDIAL_AFTER: Duration = Duration::from_millis(500);
/// How long a stopping worker with no shard left waits to be dismissed.
const DISMISSAL_PATIENCE: Duration = Duration::from_secs(3);
/// Few, so that a coordinator that stores slowly holds the merge back instead of filling this process.
const QUEUED_MESSAGES: usize = 8;

#[derive(Clone)]
pub struct Settings {
    pub name: String,
    /// How many shards it runs at once.
    pub slots: u32,
    pub metrics: Metrics,
    pub archives: Access,
}

/// Works until `stop`, and then until the shards that it has are done. Redials whenever the stream ends.
pub async fn run(channel: Connection, settings: Settings, stop: CancellationToken) -> Result<()> {
    let limit = rowcall_proto::MAX_MESSAGE_BYTES;
    let mut client = WorkersClient::new(channel).max_decoding_message_size(limit).max_encoding_message_size(limit);
    let mut warned = false;
    while !stop.is_cancelled() {
        let (outbox, messages) = mpsc::channel(QUEUED_MESSAGES);
        let version = env!("CARGO_PKG_VERSION").to_owned();
        let hello = Message::Hello(Hello { name: settings.name.clone(), slots: settings.slots, version });
        let messages = tokio_stream::once(hello).chain(ReceiverStream::new(messages));
        let call = client.work(messages.map(|message| WorkerMessage { message: Some(message) }));
        let ended = match stop.run_until_cancelled(call).await {
            None => break,
            Some(Err(status)) => Err(status),
            Some(Ok(orders)) => {
                tracing::info!(slots = settings.slots, "joined the coordinator");
                warned = false;
                serve(orders.into_inner(), outbox, &settings, &stop).await
            }
        };
        match ended {
            Err(status) if is_refusal(&status) => {
                return Err(Code::Invalid.error(format!("the coordinator refused this worker: {}", status.message())));
            }
            Err(status) if !stop.is_cancelled() && !std::mem::replace(&mut warned, true) => {
                let cause = rowcall_proto::root_cause(&status).map_or(status.message().into(), ToString::to_string);
                tracing::warn!(cause, "no coordinator; dialling until there is one");
            }
            _ => {}
        }
        stop.run_until_cancelled(tokio::time::sleep(REDIAL_AFTER)).await;
    }
    Ok(())
}

fn is_refusal(status: &Status) -> bool {
    use tonic::Code::{FailedPrecondition, PermissionDenied, Unauthenticated};
    matches!(status.code(), FailedPrecondition | PermissionDenied | Unauthenticated)
}

async fn serve(
    mut orders: Streaming<CoordinatorMessage>,
    outbox: Outbox,
    settings: &Settings,
    stop: &CancellationToken,
) -> Result<(), Status> {
    let metrics = &settings.metrics;
    let mut slots: HashMap<u64, Slot> = HashMap::new();
    let mut heartbeat = tokio::time::interval(HEARTBEAT_EVERY);
    heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut draining = false;
    let mut last_needed = Instant::now();
    metrics.connected.set(1);
    let ended = loop {
        tokio::select! {
            order = orders.message() => match order {
                Ok(Some(order)) => obey(order, &mut slots, &outbox, settings),
                ended => break ended.map(drop),
            },
            _ = heartbeat.tick() => {
                slots.retain(|_, slot| !slot.is_closed());
                let rows_read: HashMap<_, _> = slots.values().filter_map(Slot::progress).collect();
                metrics.running.set(rows_read.len() as i64);
                if !stop.is_cancelled() || !rows_read.is_empty() {
                    last_needed = Instant::now();
                } else if last_needed.elapsed() > DISMISSAL_PATIENCE {
                    tracing::warn!("the coordinator did not answer; stopping without it");
                    break Ok(());
                }
                // A full queue renews the lease by itself.
                let _ = outbox.try_send(Message::Heartbeat(Heartbeat { rows_read }));
            }
            Ok(permit) = async { stop.cancelled().await; outbox.reserve().await }, if !draining => {
                draining = true;
                permit.send(Message::Draining(true));
            }
        }
    };
    drop(orders);
    metrics.connected.set(0);
    metrics.running.set(0);
    futures::future::join_all(slots.into_values().map(Slot::abandon)).await;
    ended
}

fn obey(order: CoordinatorMessage, slots: &mut HashMap<u64, Slot>, outbox: &Outbox, settings: &Settings) {
    match order.message {
        Some(Order::OpenSlot(order)) => {
            slots.insert(order.slot, Slot::open(order, outbox.clone(), settings.clone()));
        }
        Some(Order::RunShard(order)) => {
            if let Some(slot) = slots.get(&order.slot) {
                slot.run(order);
            }
        }
        Some(Order::CloseSlot(slot)) => {
            if let Some(slot) = slots.get(&slot) {
                slot.close();
            }
        }
        None => {}
    }
}
