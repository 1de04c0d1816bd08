//! A bare gRPC client, and a receiver of traces.

use std::sync::{Arc, LazyLock, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response, Status};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Sends one empty message to a method such as `/rowcall.v1.Jobs/ListJobs`, and reads the first of its reply.
pub fn call<T: prost::Message + Default + 'static>(
    url: &str,
    method: &str,
    authorization: Option<&str>,
) -> Result<Option<T>, Status> {
    RUNTIME.block_on(async {
        let channel = Endpoint::from_shared(url.to_owned()).unwrap().connect().await.unwrap();
        let mut client = tonic::client::Grpc::new(channel);
        let mut request = Request::new(());
        if let Some(header) = authorization {
            request.metadata_mut().insert("authorization", header.parse().unwrap());
        }
        client.ready().await.unwrap();
        let reply = client.server_streaming(request, method.parse().unwrap(), tonic_prost::ProstCodec::default());
        reply.await?.into_inner().message().await
    })
}

#[derive(Clone)]
pub struct Collector {
    pub url: String,
    spans: Arc<Mutex<Vec<Received>>>,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub service: Value,
    pub span: Span,
}

impl Received {
    pub fn get(&self, name: &str) -> Value {
        attribute(&self.span.attributes, name)
    }
}

impl Collector {
    pub fn start() -> Self {
        let _runtime = RUNTIME.enter();
        let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let collector = Self { url: format!("http://{}", incoming.local_addr().unwrap()), spans: Arc::default() };
        RUNTIME.spawn(Server::builder().serve_with_incoming(TraceServiceServer::new(collector.clone()), incoming));
        collector
    }

    pub fn spans(&self) -> Vec<Received> {
        self.spans.lock().unwrap().clone()
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let service = attribute(&batch.resource.unwrap().attributes, "service.name");
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.spans.lock().unwrap().extend(spans.map(|span| Received { service: service.clone(), span }));
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

fn attribute(attributes: &[KeyValue], name: &str) -> Value {
    match attributes.iter().find(|it| it.key == name).and_then(|it| it.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => json!(text),
        Some(any_value::Value::IntValue(number)) => json!(number),
        _ => Value::Null,
    }
}
