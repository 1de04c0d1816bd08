//! `rowcall schedule`.

use rowcall_common::Result;

use super::flags::FormatFlag;
use crate::Exit;
use crate::cluster::{Needs, with_client};
use crate::output::{Format, schedules, terminal};
use crate::remote::Remote;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the jobs of rowcall.yaml that have a schedule, with their last verdicts and next runs
    #[command(after_help = "Examples:\n  rowcall schedule list --coordinator http://127.0.0.1:7460")]
    List {
        #[command(flatten)]
        format: FormatFlag,
    },
}

pub async fn run(Command::List { format }: Command, remote: Option<&Remote>) -> Result<Exit> {
    let list = with_client(remote, Needs::Store, async |client| client.schedules().await).await?;
    match format.format {
        Format::Text => terminal::print(&schedules::list(&list))?,
        Format::Json => terminal::print_json(&list)?,
    }
    if remote.is_none() && !list.schedules.is_empty() && format.format == Format::Text {
        terminal::note("These start only while `rowcall coordinator` runs with this rowcall.yaml.");
    }
    Ok(Exit::Success)
}
