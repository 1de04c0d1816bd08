//! `rowcall run`.

use rowcall_common::Result;
use rowcall_proto::v1::RunJobRequest;
use rowcall_proto::v1::preview_job_request::Job;

use super::dry_run::{self, DryRunFlag};
use crate::Exit;
use crate::follow::{self, RunArguments, Start};
use crate::remote::Remote;

const AFTER_HELP: &str = "\
Examples:
  rowcall run migration --dry-run
  rowcall run migration --diffs differences.csv

It exits as `rowcall compare` does.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    /// Its name under `jobs` in rowcall.yaml; with --coordinator, in the coordinator's
    name: String,

    #[command(flatten)]
    run: RunArguments,

    #[command(flatten)]
    dry: DryRunFlag,

    /// Running the same job again under this key follows the first one instead of starting another
    #[arg(long, value_name = "KEY", help_heading = "Cluster")]
    idempotency_key: Option<String>,
}

pub async fn run(Arguments { name, run, dry, idempotency_key }: Arguments, remote: Option<&Remote>) -> Result<Exit> {
    if dry.dry_run {
        return dry_run::run(Ok(Job::Name(name)), run.output.format, remote).await;
    }
    follow::run(Ok(Start::Named(RunJobRequest { name, idempotency_key })), run, remote).await
}
