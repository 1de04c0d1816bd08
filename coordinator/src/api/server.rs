//! The server: every service, behind one check of the caller's token.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use rowcall_common::{Code, Error, Result};
use rowcall_proto::v1::databases_server::{self, DatabasesServer};
use rowcall_proto::v1::jobs_server::{self, JobsServer};
use rowcall_proto::v1::repairs_server::{self, RepairsServer};
use rowcall_proto::v1::schedules_server::{self, SchedulesServer};
use rowcall_proto::v1::workers_server;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::service::Routes;
use tonic::transport::server::Connected;
use tonic::transport::{self, Identity, ServerTlsConfig};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::databases::DatabaseService;
use super::schedules::ScheduleService;
use super::{JobService, Tokens, access};
use crate::Coordinator;

/// Finds a peer that vanished without closing its connection.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Server(transport::Server);

impl Server {
    pub fn new(tls: Option<Identity>) -> Result<Self> {
        let server = transport::Server::builder().accept_http1(true).http2_keepalive_interval(Some(KEEPALIVE_INTERVAL));
        let Some(identity) = tls else { return Ok(Self(server)) };
        let config = ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT);
        server.tls_config(config).map(Self).map_err(|error| {
            let cause = rowcall_proto::root_cause(&error).unwrap_or(&error);
            Code::Invalid.error(format!("--tls-cert and --tls-key must be a PEM certificate and its key: {cause}"))
        })
    }

    /// Serves clients and workers on each connection, be it a socket or a pipe in memory.
    pub async fn serve<C>(
        mut self,
        coordinator: Coordinator,
        tokens: Tokens,
        connections: impl Stream<Item = io::Result<C>>,
    ) -> Result<()>
    where
        C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
    {
        let (reporter, health) = tonic_health::server::health_reporter();
        report(&reporter, ServingStatus::Serving).await;
        let stopping = coordinator.stopping.clone();
        tokio::spawn(async move {
            stopping.cancelled().await;
            report(&reporter, ServingStatus::NotServing).await;
        });
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(rowcall_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        };
        let tokens = Arc::new(tokens);
        let pages = crate::pages::live::routes(coordinator.clone(), tokens.clone());
        let services = Routes::new(health)
            .add_service(reflection().build_v1().map_err(failed)?)
            .add_service(reflection().build_v1alpha().map_err(failed)?)
            .add_service(coordinator.workers_service())
            .add_service(DatabasesServer::new(DatabaseService(coordinator.clone())))
            .add_service(RepairsServer::new(crate::repair::RepairService(coordinator.clone())))
            .add_service(SchedulesServer::new(ScheduleService(coordinator.clone())))
            .add_service(JobsServer::new(JobService(coordinator)));
        let checked = services.into_axum_router().layer(axum::middleware::from_fn_with_state(tokens, access::check));
        self.0.add_routes(checked.merge(pages).into()).serve_with_incoming(connections).await.map_err(failed)
    }
}

async fn report(reporter: &HealthReporter, status: ServingStatus) {
    for service in [
        "",
        jobs_server::SERVICE_NAME,
        repairs_server::SERVICE_NAME,
        databases_server::SERVICE_NAME,
        schedules_server::SERVICE_NAME,
        workers_server::SERVICE_NAME,
    ] {
        reporter.set_service_status(service, status).await;
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Code::Internal.error(format!("the gRPC server failed: {error}"))
}
