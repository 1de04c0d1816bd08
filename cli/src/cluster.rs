//! Reaches a coordinator: the one that the user named, or one in this process. Both speak the same gRPC.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use futures::StreamExt;
use hyper_util::rt::TokioIo;
use rowcall_common::{Code, Result};
use rowcall_coordinator::{Coordinator, Keeping, Settings, api};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint, Uri};

use crate::client::Client;

pub const COORDINATOR_VARIABLE: &str = "ROWCALL_COORDINATOR";

/// More than a job will use: its cap on connections is the real limit.
const EMBEDDED_SLOTS: u32 = 256;
const PIPE_BYTES: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// What a command needs of an embedded cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Store,
    Worker,
}

/// Runs `command` as a client of the coordinator at `url`, or else of one that lives as long as the command.
pub async fn with_client<T>(
    url: Option<&str>,
    needs: Needs,
    command: impl AsyncFnOnce(Client) -> Result<T>,
) -> Result<T> {
    if let Some(url) = url {
        return command(Client::new(dial(url).await?, Some(url))).await;
    }
    let coordinator = start_coordinator(None)?;
    let (pipes, incoming) = mpsc::unbounded_channel();
    let mut parts = JoinSet::new();
    parts.spawn(api::serve(coordinator.clone(), UnboundedReceiverStream::new(incoming).map(Ok)));
    if needs == Needs::Worker {
        let settings = rowcall_worker::Settings { name: "embedded".into(), slots: EMBEDDED_SLOTS };
        parts.spawn(rowcall_worker::run(dial_in_memory(pipes.clone()), settings, CancellationToken::new()));
    }
    let outcome = tokio::select! {
        outcome = command(Client::new(dial_in_memory(pipes), None)) => outcome,
        // Without this a job would wait for ever for a worker that has failed.
        Some(ended) = parts.join_next() => Err(match ended {
            Ok(Err(error)) => error,
            _ => Code::Internal.error("the embedded cluster stopped"),
        }),
    };
    coordinator.shutdown().await;
    outcome
}

/// With no `keeping` it is an embedded one.
pub fn start_coordinator(keeping: Option<Keeping>) -> Result<Coordinator> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let state_dir = variable("ROWCALL_STATE")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("rowcall")))
        .ok_or_else(|| Code::Invalid.error("there is no home folder to keep jobs in; set ROWCALL_STATE to a folder"))?;
    let secret_key = variable("ROWCALL_SECRET_KEY")
        .map(|key| key.into_string().map_err(|_| Code::Invalid.error("ROWCALL_SECRET_KEY is not UTF-8 text")))
        .transpose()?;
    let config = variable("ROWCALL_CONFIG").map(PathBuf::from);
    Coordinator::start(Settings {
        state_dir,
        secret_key: secret_key.map(Into::into),
        config,
        standalone: keeping.is_some(),
        keeping: keeping.unwrap_or_default(),
    })
}

/// Connects at the first call, and again after a failure.
pub async fn dial(url: &str) -> Result<Channel> {
    let malformed = || Code::Invalid.error("--coordinator takes http://HOST:PORT, such as http://127.0.0.1:7460");
    let authority = url.strip_prefix("http://").unwrap_or(url).trim_end_matches('/');
    if authority.contains(['/', '@']) {
        return Err(malformed());
    }
    loopback_addresses(authority).await.map_err(|error| error.within("--coordinator"))?;
    let endpoint = Endpoint::from_shared(format!("http://{authority}")).map_err(|_| malformed())?;
    Ok(endpoint.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(KEEPALIVE_INTERVAL).connect_lazy())
}

/// Refuses any other address: passwords cross these connections unencrypted.
pub async fn loopback_addresses(host_and_port: &str) -> Result<Vec<SocketAddr>> {
    let addresses: Vec<_> = tokio::net::lookup_host(host_and_port)
        .await
        .map_err(|error| Code::Invalid.error(format!("cannot use {host_and_port} as HOST:PORT: {error}")))?
        .collect();
    if !addresses.iter().all(|address| address.ip().is_loopback()) {
        return Err(Code::Invalid.error(format!(
            "{host_and_port} is not a loopback address, and the API has neither TLS nor authentication; \
             use 127.0.0.1, and an SSH tunnel from other machines"
        )));
    }
    Ok(addresses)
}

fn dial_in_memory(pipes: mpsc::UnboundedSender<tokio::io::DuplexStream>) -> Channel {
    let connector = tower::service_fn(move |_: Uri| {
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        let sent = pipes.send(far).map_err(|_| io::Error::from(io::ErrorKind::ConnectionRefused));
        std::future::ready(sent.map(|()| TokioIo::new(near)))
    });
    Endpoint::from_static("http://embedded").connect_with_connector_lazy(connector)
}
