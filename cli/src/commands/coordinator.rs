//! `rowcall coordinator`.

use std::path::PathBuf;
use std::time::Duration;

use rowcall_common::{Code, Result};
use rowcall_coordinator::api::{Server, Tokens};
use rowcall_coordinator::{Coordinator, Keeping};
use rowcall_proto::Role;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;

use super::flags::{ArchiveRootFlag, duration};
use crate::remote::given_token;
use crate::telemetry::logs::LogFormat;
use crate::telemetry::metrics::MetricsFlags;
use crate::{Exit, cluster, signals, tls};

pub const DEFAULT_RETENTION: &str = "30d";

/// How long running attempts get to end after a signal. With the last spans, it fits in Docker's 10 s.
const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// Beyond loopback it needs TLS or --mesh. Port 0 takes any free port
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7460")]
    listen: String,

    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    #[command(flatten)]
    metrics: MetricsFlags,

    /// Refuse a job while this many are running or waiting
    #[arg(long, value_name = "N", default_value_t = Keeping::default().max_jobs)]
    max_jobs: usize,

    /// Delete a job this long after it ended; 0 keeps every job
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_RETENTION)]
    retention: String,

    #[command(flatten)]
    archives: ArchiveRootFlag,
}

pub async fn run(arguments: Arguments, mesh: bool, log: LogFormat) -> Result<Exit> {
    let Arguments { listen, tls_cert, tls_key, metrics, max_jobs, retention, archives } = arguments;
    let retention = Some(duration("--retention", &retention)?).filter(|retention| !retention.is_zero());
    let stop = signals::listen()?;
    let identity = tls_cert.zip(tls_key).map(|(certificate, key)| tls::identity(&certificate, &key)).transpose()?;
    let is_encrypted = mesh || identity.is_some();
    let server = Server::new(identity)?;
    let (client, worker) = (given_token(Role::Client)?, given_token(Role::Worker)?);

    let refused = |error| Code::Invalid.error(format!("cannot listen on {listen}: {error}; choose another --listen"));
    let addresses: Vec<_> = tokio::net::lookup_host(&listen).await.map_err(refused)?.collect();
    if !is_encrypted && !addresses.iter().all(|address| address.ip().is_loopback()) {
        return Err(Code::Invalid.error(format!(
            "{listen} is not a loopback address, and tokens and passwords would travel unencrypted; give --tls-cert \
             and --tls-key, or --mesh if a service mesh encrypts the connections"
        )));
    }
    let listener = TcpListener::bind(&addresses[..]).await.map_err(refused)?;
    let address = listener.local_addr().map_err(refused)?;

    let coordinator = cluster::start_coordinator(Some(Keeping { max_jobs, retention }), archives.archive_root)?;
    let or_generated = |given: Option<_>, role| given.map_or_else(|| coordinator.generated_token(role), Ok);
    let tokens = Tokens::new(or_generated(client, Role::Client)?, or_generated(worker, Role::Worker)?)?;
    let shown = coordinator.clone();
    metrics.serve(log, move || shown.clone().metrics()).await?;
    log.announce(&format!("listening on {address}"));

    let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
    let served = tokio::select! {
        served = server.serve(coordinator.clone(), tokens, connections) => served,
        () = drain_when(&stop, &coordinator) => Ok(()),
    };
    coordinator.shutdown().await;
    served.map(|()| Exit::Success)
}

async fn drain_when(stop: &CancellationToken, coordinator: &Coordinator) {
    stop.cancelled().await;
    tracing::info!("stopping; running jobs resume at the next start");
    if !matches!(tokio::time::timeout(GRACE, coordinator.drain()).await, Ok(Ok(()))) {
        tracing::info!("some attempts did not end in time, and will run again");
    }
}
