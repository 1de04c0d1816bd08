//! `rowcall worker`.

use rowcall_common::{Code, Result};
use rowcall_files::Access;
use rowcall_proto::Role;
use rowcall_worker::{Metrics, Settings};

use super::flags::ArchiveRootFlag;
use crate::remote::Remote;
use crate::telemetry::logs::LogFormat;
use crate::telemetry::metrics::MetricsFlags;
use crate::{Exit, signals};

#[derive(clap::Args)]
pub struct Arguments {
    /// How many shards to run at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=1024))]
    slots: u32,

    /// Names this worker in the coordinator's log [default: worker-PID]
    #[arg(long)]
    name: Option<String>,

    #[command(flatten)]
    listener: MetricsFlags,

    #[command(flatten)]
    archives: ArchiveRootFlag,
}

pub async fn run(
    Arguments { slots, name, listener, archives }: Arguments,
    remote: Option<&Remote>,
    log: LogFormat,
) -> Result<Exit> {
    let stop = signals::listen()?;
    let remote =
        remote.ok_or_else(|| Code::Invalid.error("a worker needs --coordinator URL, or ROWCALL_COORDINATOR"))?;
    let name = name.unwrap_or_else(|| format!("worker-{}", std::process::id()));
    let connection = remote.dial(Role::Worker)?;
    let metrics = Metrics::default();
    let shown = metrics.clone();
    listener.serve(log, move || std::future::ready(Ok(shown.registry()))).await?;
    let archives = Access { root: archives.archive_root, is_the_users_own: false };
    rowcall_worker::run(connection, Settings { name, slots, metrics, archives }, stop).await?;
    Ok(Exit::Success)
}
