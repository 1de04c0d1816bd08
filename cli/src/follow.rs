//! Follows a job to its end and reports it: what every command that runs or awaits a job shares.

use std::path::PathBuf;
use std::pin::pin;

use futures::TryStreamExt;
use rowcall_common::report::{FORMAT_VERSION, JobState, Report, Results, Scope, ShardCounts, Verdict};
use rowcall_common::spec::JobSpec;
use rowcall_common::{Code, Error, Result};
use rowcall_proto::v1;
use tokio_util::sync::CancellationToken;

use crate::client::Client;
use crate::cluster::{self, Needs};
use crate::output::export::Export;
use crate::output::progress::Progress;
use crate::output::summary::{self, Detail};
use crate::output::{Format, terminal};
use crate::remote::Remote;
use crate::{Exit, signals};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArguments {
    /// How to print the report
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,

    /// Write every difference to this .jsonl or .csv file
    #[arg(long, value_name = "FILE")]
    diffs: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub output: OutputArguments,

    /// Print only the job's id, and leave it running on the coordinator
    #[arg(long, conflicts_with = "diffs", help_heading = "Cluster")]
    pub detach: bool,
}

pub enum Start {
    Submit(Box<JobSpec>),
    /// A job of the coordinator's `rowcall.yaml`.
    Named(v1::RunJobRequest),
    Rerun(String),
    Recheck(v1::RecheckJobRequest),
    /// Somebody else runs the job, so a signal does not cancel it.
    Await(String),
}

pub async fn submit(spec: Result<JobSpec>, arguments: RunArguments, remote: Option<&Remote>) -> Result<Exit> {
    run(spec.and_then(|spec| spec.validate().map(|()| Start::Submit(Box::new(spec)))), arguments, remote).await
}

/// Prints a report whatever happens, even if `start` is already a refusal.
pub async fn run(start: Result<Start>, arguments: RunArguments, remote: Option<&Remote>) -> Result<Exit> {
    let mut run = Run { arguments, job: String::new(), reported: false };
    let outcome = async { run.in_cluster(start?, remote).await }.await;
    if let Err(error) = &outcome
        && run.arguments.output.format == Format::Json
        && !run.reported
    {
        terminal::print_json(&report_of_failure(run.job, error.clone()))?;
    }
    outcome
}

struct Run {
    arguments: RunArguments,
    /// Empty until the job has an id.
    job: String,
    reported: bool,
}

impl Run {
    async fn in_cluster(&mut self, start: Start, remote: Option<&Remote>) -> Result<Exit> {
        if self.arguments.detach && remote.is_none() {
            return Err(
                Code::Invalid.error("--detach needs --coordinator: without one, the job ends with this command")
            );
        }
        let needs = if matches!(start, Start::Await(_)) { Needs::Store } else { Needs::Worker };
        cluster::with_client(remote, needs, async |client| self.follow(&client, start).await).await
    }

    async fn follow(&mut self, client: &Client, start: Start) -> Result<Exit> {
        let export = self.arguments.output.diffs.as_deref().map(Export::to_file).transpose()?;
        let stop = signals::listen()?;
        let owns_job = !matches!(start, Start::Await(_));
        self.job = match start {
            Start::Submit(spec) => client.submit(*spec).await?,
            Start::Named(request) => client.run_job(request).await?,
            Start::Rerun(job) => client.rerun(&job).await?,
            Start::Recheck(request) => client.recheck(request).await?,
            Start::Await(job) => client.status(&job).await?.job,
        };
        if self.arguments.detach {
            terminal::print(&format!("{}\n", self.job))?;
            return Ok(Exit::Success);
        }

        wait(client, &self.job, owns_job, &stop).await?;
        let report = client.report(&self.job).await?;
        // A script that has read the report may go on to the file, so the file comes first.
        let exported = match export {
            Some(export) => export_all(client, &self.job, export, &stop).await,
            None => Ok(()),
        };
        self.reported = true;
        summary::print(client, &report, self.arguments.output.format, Detail::Glance).await?;
        exported.map(|()| report.verdict.into())
    }
}

/// Returns once the job has ended.
async fn wait(client: &Client, job: &str, owns_job: bool, stop: &CancellationToken) -> Result<()> {
    let mut progress = Progress::new();
    let mut statuses = pin!(client.watch(job).await?);
    let mut cancelling = false;
    let not_followed = |error: Error| Error {
        message: format!("{error}. To follow the job again: {}", client.command("wait", job)),
        ..error
    };
    loop {
        tokio::select! {
            status = statuses.try_next() => match status.map_err(not_followed)? {
                Some(status) if status.state == JobState::Running => progress.show(&status),
                Some(_) => return Ok(()),
                None => return Err(not_followed(Code::Connection.error("the coordinator has stopped"))),
            },
            () = stop.cancelled(), if !cancelling => {
                if !owns_job {
                    return Err(not_followed(Code::Cancelled.error("stopped waiting; the job goes on")));
                }
                cancelling = true;
                progress.note("Cancelling the job's queries. Press Ctrl-C again to exit without waiting.");
                match client.cancel(job).await {
                    // A conflict means that the job ended first.
                    Err(error) if error.code != Code::Conflict => return Err(error),
                    _ => {}
                }
            }
        }
    }
}

async fn export_all(client: &Client, job: &str, export: Export, stop: &CancellationToken) -> Result<()> {
    let writing = export.write_all(client, v1::ListDifferencesRequest { job: job.into(), ..Default::default() });
    // A signal that cancelled the job still leaves the differences that were found.
    if stop.is_cancelled() {
        return writing.await;
    }
    stop.run_until_cancelled(writing).await.unwrap_or_else(|| {
        let command = client.command("diffs", job);
        Err(Code::Cancelled.error(format!("the --diffs file is cut short. To write it again: {command} --diffs FILE")))
    })
}

/// Stands in where the coordinator gave no report.
pub fn report_of_failure(job: String, error: Error) -> Report {
    Report {
        format_version: FORMAT_VERSION,
        state: if job.is_empty() { JobState::Finished } else { JobState::Running },
        job,
        verdict: Verdict::Incomplete,
        scope: Scope::Full,
        databases: Vec::new(),
        filter: None,
        window: None,
        time_zone: None,
        ignored: Vec::new(),
        tolerated: Vec::new(),
        hints: Vec::new(),
        schemas_not_compared: Vec::new(),
        target_only_tables: Vec::new(),
        shards: ShardCounts::default(),
        results: Results::default(),
        started: None,
        finished: None,
        error: Some(error),
    }
}
