//! `--dry-run`.

use rowcall_common::Result;
use rowcall_common::plan::Preview;
use rowcall_common::spec::JobSpec;
use rowcall_proto::v1::preview_job_request::Job;

use crate::Exit;
use crate::cluster::{self, Needs};
use crate::follow::{self, RunArguments};
use crate::output::{Format, preview};
use crate::remote::Remote;

#[derive(clap::Args)]
pub struct DryRunFlag {
    /// Print the plan and its warnings; read no table through, and store no job
    #[arg(long, conflicts_with_all = ["diffs", "detach"], help_heading = "Output")]
    pub dry_run: bool,
}

pub async fn or_submit(
    spec: Result<JobSpec>,
    dry: &DryRunFlag,
    arguments: RunArguments,
    remote: Option<&Remote>,
) -> Result<Exit> {
    if dry.dry_run {
        let job = spec.and_then(|spec| spec.validate().map(|()| Job::Request(spec.into())));
        return run(job, arguments.output.format, remote).await;
    }
    follow::submit(spec, arguments, remote).await
}

pub async fn run(job: Result<Job>, format: Format, remote: Option<&Remote>) -> Result<Exit> {
    let planned = async {
        let job = job?;
        cluster::with_client(remote, Needs::Store, async |client| client.preview(job).await).await
    };
    let plan = planned.await.unwrap_or_else(|error| Preview { error: Some(error), ..Preview::default() });
    preview::print(&plan, format)?;
    Ok(if plan.is_sound() { Exit::Success } else { Exit::Trouble })
}
