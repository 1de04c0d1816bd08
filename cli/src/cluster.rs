//! Reaches a coordinator: the one that the user named, or one in this process. Both speak the same gRPC.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use futures::StreamExt;
use hyper_util::rt::TokioIo;
use rowcall_common::{Code, Result};
use rowcall_coordinator::api::{Server, Tokens};
use rowcall_coordinator::{Coordinator, Keeping, Settings};
use rowcall_files::Access;
use rowcall_proto::{Connection, Credential, Role};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Endpoint, Uri};

use crate::client::Client;
use crate::output::{schedules, terminal};
use crate::remote::Remote;
use crate::signals;

/// More than a job will use: its cap on connections is the real limit.
const EMBEDDED_SLOTS: u32 = 256;
pub const ARCHIVE_ROOT_VARIABLE: &str = "ROWCALL_ARCHIVE_ROOT";
const PIPE_BYTES: usize = 1 << 20;
const ALERT_PATIENCE: Duration = Duration::from_secs(30);

/// What a command needs of an embedded cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Store,
    Worker,
}

/// Runs `command` as a client of the `remote` coordinator, or else of one that lives as long as the command.
pub async fn with_client<T>(
    remote: Option<&Remote>,
    needs: Needs,
    command: impl AsyncFnOnce(Client) -> Result<T>,
) -> Result<T> {
    if let Some(remote) = remote {
        return command(Client::new(remote.dial(Role::Client)?, Some(&remote.url))).await;
    }
    let root = variable(ARCHIVE_ROOT_VARIABLE).map(PathBuf::from);
    let coordinator = start_coordinator(None, root.clone())?;
    let (pipes, incoming) = mpsc::unbounded_channel();
    let tokens = Tokens::random()?;
    let [client, worker] = [Role::Client, Role::Worker]
        .map(|role| dial_in_memory(pipes.clone(), Credential::Token(tokens.of(role).clone())));
    let mut parts = JoinSet::new();
    parts.spawn(Server::new(None)?.serve(coordinator.clone(), tokens, UnboundedReceiverStream::new(incoming).map(Ok)));
    if needs == Needs::Worker {
        let settings = rowcall_worker::Settings {
            name: "embedded".into(),
            slots: EMBEDDED_SLOTS,
            metrics: Default::default(),
            archives: Access { root, is_the_users_own: true },
        };
        parts.spawn(rowcall_worker::run(worker, settings, CancellationToken::new()));
    }
    let outcome = tokio::select! {
        outcome = command(Client::new(client, None)) => outcome,
        // Without this a job would wait for ever for a worker that has failed.
        Some(ended) = parts.join_next() => Err(match ended {
            Ok(Err(error)) => error,
            _ => Code::Internal.error("the embedded cluster stopped"),
        }),
    };
    if needs == Needs::Worker {
        deliver_alerts(&coordinator).await;
    }
    coordinator.shutdown().await;
    outcome
}

/// What becomes of them never changes the exit status. Those that are left wait in the store.
async fn deliver_alerts(coordinator: &Coordinator) {
    let interrupted = async { signals::listen().unwrap_or_default().cancelled().await };
    match coordinator.deliver_alerts(ALERT_PATIENCE, interrupted).await {
        Ok(left) => left.iter().for_each(|it| terminal::note(&format!("warning: alert {}", schedules::delivery(it)))),
        Err(error) => terminal::note(&format!("warning: cannot deliver alerts: {error}")),
    }
}

/// With no `keeping` it is an embedded one.
pub fn start_coordinator(keeping: Option<Keeping>, archive_root: Option<PathBuf>) -> Result<Coordinator> {
    let state_dir = state_dir()?;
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
        archive_root,
    })
}

pub fn state_dir() -> Result<PathBuf> {
    variable("ROWCALL_STATE")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("rowcall")))
        .ok_or_else(|| Code::Invalid.error("there is no home folder to keep jobs in; set ROWCALL_STATE to a folder"))
}

/// An empty variable counts as not set.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn dial_in_memory(pipes: mpsc::UnboundedSender<tokio::io::DuplexStream>, credential: Credential) -> Connection {
    let connector = tower::service_fn(move |_: Uri| {
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        let sent = pipes.send(far).map_err(|_| io::Error::from(io::ErrorKind::ConnectionRefused));
        std::future::ready(sent.map(|()| TokioIo::new(near)))
    });
    Connection::new(Endpoint::from_static("http://embedded").connect_with_connector_lazy(connector), credential)
}
