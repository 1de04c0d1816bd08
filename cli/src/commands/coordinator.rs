//! `rowcall coordinator`.

use rowcall_common::{Code, Result};
use rowcall_coordinator::{Keeping, api};
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;

use super::flags::duration;
use crate::output::terminal;
use crate::{Exit, cluster, signals};

pub const DEFAULT_RETENTION: &str = "30d";

#[derive(clap::Args)]
pub struct Arguments {
    /// A loopback address. Port 0 takes any free port
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7460")]
    listen: String,

    /// Refuse a job while this many are running or waiting
    #[arg(long, value_name = "N", default_value_t = Keeping::default().max_jobs)]
    max_jobs: usize,

    /// Delete a job this long after it ended; 0 keeps every job
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_RETENTION)]
    retention: String,
}

pub async fn run(Arguments { listen, max_jobs, retention }: Arguments) -> Result<Exit> {
    let retention = Some(duration("--retention", &retention)?).filter(|retention| !retention.is_zero());
    let stop = signals::listen()?;
    let addresses = cluster::loopback_addresses(&listen).await.map_err(|error| error.within("--listen"))?;
    let refused = |error| Code::Invalid.error(format!("cannot listen on {listen}: {error}; choose another --listen"));
    let listener = TcpListener::bind(&addresses[..]).await.map_err(refused)?;
    let address = listener.local_addr().map_err(refused)?;
    let coordinator = cluster::start_coordinator(Some(Keeping { max_jobs, retention }))?;
    terminal::note(&format!("listening on {address}"));

    let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
    // Open connections outlive the listener, so workers still hear of the shutdown.
    let served = stop.run_until_cancelled(api::serve(coordinator.clone(), connections)).await;
    coordinator.shutdown().await;
    served.unwrap_or(Ok(())).map(|()| Exit::Success)
}
