//! `rowcall job`.

use std::path::PathBuf;
use std::pin::pin;

use futures::TryStreamExt;
use rowcall_common::Result;
use rowcall_common::report::Verdict;
use rowcall_proto::v1;

use super::flags::FormatFlag;
use crate::Exit;
use crate::client::Client;
use crate::cluster::{Needs, with_client};
use crate::follow::{self, OutputArguments, RunArguments, Start};
use crate::output::export::{Export, LineFormat};
use crate::output::summary::{self, Detail};
use crate::output::{Format, jobs, terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List jobs, newest first
    List {
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Show a job's state and progress
    Show {
        #[command(flatten)]
        id: JobId,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Wait for a job to end, then report and exit as its own command would. Ctrl-C does not cancel it
    Wait {
        #[command(flatten)]
        id: JobId,
        #[command(flatten)]
        output: OutputArguments,
    },
    /// Print every difference that a job found
    Diffs(DiffsArguments),
    /// Print a job's whole report
    Report {
        #[command(flatten)]
        id: JobId,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Cancel a job, and wait until its queries have stopped
    Cancel {
        #[command(flatten)]
        id: JobId,
    },
    /// Finish a job by reading only the shards that are not done
    Rerun {
        #[command(flatten)]
        id: JobId,
        #[command(flatten)]
        run: RunArguments,
    },
}

#[derive(clap::Args)]
pub struct JobId {
    /// The job's id, or a unique start of it
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    job: String,
}

#[derive(clap::Args)]
pub struct DiffsArguments {
    #[command(flatten)]
    id: JobId,

    /// Only this table, as TABLE or SCHEMA.TABLE
    #[arg(long, value_name = "NAME")]
    table: Option<String>,

    /// Only this target
    #[arg(long, value_name = "LABEL")]
    target: Option<String>,

    /// How to print them [default: text on a terminal, else jsonl]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<LineFormat>,

    /// Write them to this .jsonl or .csv file instead
    #[arg(long, value_name = "FILE", conflicts_with = "format")]
    diffs: Option<PathBuf>,
}

pub async fn run(command: Command, url: Option<&str>) -> Result<Exit> {
    let needs = Needs::Store;
    match command {
        Command::Wait { id, output } => {
            return follow::run(Ok(Start::Await(id.job)), RunArguments { output, detach: false }, url).await;
        }
        Command::Rerun { id, run } => return follow::run(Ok(Start::Rerun(id.job)), run, url).await,
        Command::List { limit, format } => {
            with_client(url, needs, async |c| list(&c, limit, format.format).await).await
        }
        Command::Show { id, format } => with_client(url, needs, async |c| show(&c, &id.job, format.format).await).await,
        Command::Diffs(arguments) => with_client(url, needs, async |c| diffs(&c, arguments).await).await,
        Command::Report { id, format } => {
            with_client(url, needs, async |c| report(&c, &id.job, format.format).await).await
        }
        Command::Cancel { id } => with_client(url, needs, async |c| cancel(&c, &id.job).await).await,
    }?;
    Ok(Exit::Success)
}

async fn list(client: &Client, limit: u32, format: Format) -> Result<()> {
    let statuses = client.list(limit).await?;
    match format {
        Format::Text => terminal::print(&jobs::list(&statuses)),
        Format::Json => terminal::print_json(&statuses),
    }
}

async fn show(client: &Client, job: &str, format: Format) -> Result<()> {
    let status = client.status(job).await?;
    match format {
        Format::Text => terminal::print(&jobs::show(&status, |verb| client.command(verb, &status.job))),
        Format::Json => terminal::print_json(&status),
    }
}

async fn report(client: &Client, job: &str, format: Format) -> Result<()> {
    summary::print(client, &client.report(job).await?, format, Detail::Whole).await
}

async fn diffs(client: &Client, DiffsArguments { id, table, target, format, diffs }: DiffsArguments) -> Result<()> {
    let status = client.status(&id.job).await?;
    let export = match diffs {
        Some(path) => Export::to_file(&path)?,
        None => Export::to_stdout(format),
    };
    let request = v1::ListDifferencesRequest { job: status.job.clone(), table, target, ..Default::default() };
    export.write_all(client, request).await?;
    if matches!(status.verdict, None | Some(Verdict::Incomplete)) {
        terminal::note(&format!("Job {} has not read everything, so there may be more differences.", status.job));
    }
    Ok(())
}

async fn cancel(client: &Client, job: &str) -> Result<()> {
    client.cancel(job).await?;
    let mut statuses = pin!(client.watch(job).await?);
    while statuses.try_next().await?.is_some() {}
    show(client, job, Format::Text).await
}
