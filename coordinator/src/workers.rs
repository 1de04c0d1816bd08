//! The gRPC service that workers dial.

use futures::StreamExt;
use futures::stream::BoxStream;
use rowcall_common::Code;
use rowcall_proto::status;
use rowcall_proto::v1::worker_message::Message;
use rowcall_proto::v1::workers_server::Workers;
use rowcall_proto::v1::{CoordinatorMessage, WorkerMessage};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::Coordinator;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) struct WorkerService(pub Coordinator);

#[tonic::async_trait]
impl Workers for WorkerService {
    type WorkStream = BoxStream<'static, Result<CoordinatorMessage, Status>>;

    async fn work(&self, request: Request<Streaming<WorkerMessage>>) -> Result<Response<Self::WorkStream>, Status> {
        let mut messages = request.into_inner();
        let Some(WorkerMessage { message: Some(Message::Hello(hello)) }) = messages.message().await? else {
            return Err(status(Code::Invalid.error("a worker's first message must be hello")));
        };
        if hello.version != VERSION {
            return Err(status(
                Code::Conflict.error(format!("the worker is version {} and the coordinator {VERSION}", hello.version)),
            ));
        }
        if self.0.stopping.is_cancelled() {
            return Err(status(Code::Connection.error("the coordinator is stopping")));
        }
        let (orders, outgoing) = mpsc::unbounded_channel();
        let handle = self.0.dispatcher.clone();
        // Spawned whole, so that a worker that has joined always leaves, whenever its call is dropped.
        tokio::spawn(async move {
            let Ok(worker) = handle.call(move |dispatcher| Ok(dispatcher.worker_joined(&hello, orders))).await else {
                return;
            };
            while let Ok(Some(WorkerMessage { message: Some(message) })) = messages.message().await {
                handle.send(move |dispatcher| dispatcher.worker_said(worker, message)).await;
            }
            handle
                .send(move |dispatcher| {
                    dispatcher.worker_left(worker);
                    Ok(())
                })
                .await;
        });
        let outgoing =
            UnboundedReceiverStream::new(outgoing).map(|order| Ok(CoordinatorMessage { message: Some(order) }));
        Ok(Response::new(outgoing.boxed()))
    }
}
