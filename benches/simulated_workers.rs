//! Workers that answer every shard at once without reading anything, to measure the coordinator alone.
//!
//! Usage: `simulated_workers URL COUNT`, with `ROWCALL_WORKER_TOKEN` set. It runs until it is killed.

use std::error::Error;

use jiff::Timestamp;
use rowcall_common::shard::{Outcome, Tally, Task};
use rowcall_proto::v1::coordinator_message::Message as Order;
use rowcall_proto::v1::worker_message::Message;
use rowcall_proto::v1::workers_client::WorkersClient;
use rowcall_proto::v1::{AttemptEnded, Hello, WorkerMessage};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;

type Failure = Box<dyn Error + Send + Sync>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let [_, url, count] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("give URL and COUNT".into()) };
    futures::future::try_join_all((0..count.parse()?).map(|_: u32| tokio::spawn(work(url.clone()))))
        .await?
        .into_iter()
        .collect()
}

async fn work(url: String) -> Result<(), Failure> {
    let (outbox, messages) = tokio::sync::mpsc::unbounded_channel();
    outbox.send(Message::Hello(Hello {
        name: "simulated".into(),
        slots: 1,
        version: env!("CARGO_PKG_VERSION").into(),
    }))?;
    let mut request = tonic::Request::new(
        UnboundedReceiverStream::new(messages).map(|message| WorkerMessage { message: Some(message) }),
    );
    request
        .metadata_mut()
        .insert("authorization", format!("Bearer {}", std::env::var("ROWCALL_WORKER_TOKEN")?).parse()?);
    let mut orders = WorkersClient::connect(url).await?.work(request).await?.into_inner();
    while let Some(order) = orders.message().await? {
        match order.message {
            Some(Order::RunShard(order)) => {
                let task: Task = serde_json::from_slice(&order.task)?;
                let lanes = task.lanes.iter().map(|side| (*side, Ok(Tally::default()))).collect();
                let outcome = Outcome {
                    lanes,
                    read_from: Timestamp::now(),
                    read_until: Timestamp::now(),
                    unproven: None,
                    source_written: false,
                };
                let outcome = serde_json::to_vec(&Ok::<_, rowcall_common::Error>(outcome))?;
                outbox.send(Message::Ended(AttemptEnded { attempt: order.attempt, outcome }))?;
            }
            Some(Order::CloseSlot(slot)) => outbox.send(Message::SlotClosed(slot))?,
            _ => {}
        }
    }
    Ok(())
}
