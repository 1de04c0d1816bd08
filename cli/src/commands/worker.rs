//! `rowcall worker`.

use rowcall_common::{Code, Result};
use rowcall_worker::Settings;

use crate::{Exit, cluster, signals};

#[derive(clap::Args)]
pub struct Arguments {
    /// How many shards to run at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=1024))]
    slots: u32,

    /// Names this worker in the coordinator's log [default: worker-PID]
    #[arg(long)]
    name: Option<String>,
}

pub async fn run(Arguments { slots, name }: Arguments, url: Option<&str>) -> Result<Exit> {
    let url = url.ok_or_else(|| Code::Invalid.error("a worker needs --coordinator URL, or ROWCALL_COORDINATOR"))?;
    let name = name.unwrap_or_else(|| format!("worker-{}", std::process::id()));
    rowcall_worker::run(cluster::dial(url).await?, Settings { name, slots }, signals::listen()?).await?;
    Ok(Exit::Success)
}
