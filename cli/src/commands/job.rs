//! `rowcall job`.

use std::path::PathBuf;
use std::pin::pin;

use futures::TryStreamExt;
use rowcall_common::Result;
use rowcall_common::report::Verdict;
use rowcall_common::spec::Pruning;
use rowcall_proto::v1;

use super::coordinator::DEFAULT_RETENTION;
use super::flags::{FormatFlag, SettleFlag, duration};
use crate::Exit;
use crate::client::Client;
use crate::cluster::{Needs, with_client};
use crate::follow::{self, OutputArguments, RunArguments, Start};
use crate::output::export::{Export, LineFormat};
use crate::output::summary::{self, Detail};
use crate::output::{Format, jobs, terminal, text};
use crate::remote::Remote;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List jobs, newest first
    #[command(after_help = "Examples:\n  rowcall job list --limit 5")]
    List {
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Show a job's state and progress, and what became of its alerts
    #[command(after_help = "Examples:\n  rowcall job show e765 --format json")]
    Show {
        #[command(flatten)]
        id: JobId,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Wait for a job to end, then report and exit as its own command would. Ctrl-C does not cancel it
    #[command(after_help = "Examples:\n  rowcall job wait e765 --diffs differences.csv")]
    Wait {
        #[command(flatten)]
        id: JobId,
        #[command(flatten)]
        output: OutputArguments,
    },
    /// Print every difference that a job found
    #[command(after_help = "\
Examples:
  rowcall job diffs e765 --table orders --target replica
  rowcall job diffs e765 --diffs differences.csv")]
    Diffs(DiffsArguments),
    /// Print a job's whole report
    #[command(after_help = "\
Examples:
  rowcall job report e765 --format html > sign-off.html
  rowcall job report e765 --format junit > rowcall.xml")]
    Report {
        #[command(flatten)]
        id: JobId,
        /// How to print it
        #[arg(long, value_enum, default_value = "text", ignore_case = true)]
        format: ReportFormat,
    },
    /// Cancel a job, and wait until its queries have stopped
    #[command(after_help = "Examples:\n  rowcall job cancel e765")]
    Cancel {
        #[command(flatten)]
        id: JobId,
    },
    /// Let a job end the shards that it has begun and start no more. `job resume` goes on
    #[command(after_help = "Examples:\n  rowcall job pause e765")]
    Pause {
        #[command(flatten)]
        id: JobId,
    },
    /// Delete jobs, with their reports and differences
    #[command(after_help = "Examples:\n  rowcall job prune --older-than 7d\n  rowcall job prune e765")]
    Prune {
        /// These jobs, whatever their age
        #[arg(value_name = "JOB", conflicts_with = "older_than")]
        jobs: Vec<String>,
        /// Every job that ended longer ago than this, but for paused ones
        #[arg(long, value_name = "DURATION", default_value = DEFAULT_RETENTION)]
        older_than: String,
    },
    /// Read again only the keys that differed, as a new job
    #[command(after_help = "Examples:\n  rowcall job recheck e765")]
    Recheck {
        #[command(flatten)]
        id: JobId,
        #[command(flatten)]
        settle: SettleFlag,
        #[command(flatten)]
        run: RunArguments,
    },
    /// Finish a job by reading only the shards that are not done
    #[command(visible_alias = "resume")]
    #[command(after_help = "Examples:\n  rowcall job rerun e765")]
    Rerun {
        #[command(flatten)]
        id: JobId,
        #[command(flatten)]
        run: RunArguments,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    Html,
    Markdown,
    Junit,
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

pub async fn run(command: Command, remote: Option<&Remote>) -> Result<Exit> {
    let needs = Needs::Store;
    match command {
        Command::Wait { id, output } => {
            return follow::run(Ok(Start::Await(id.job)), RunArguments { output, detach: false }, remote).await;
        }
        Command::Rerun { id, run } => return follow::run(Ok(Start::Rerun(id.job)), run, remote).await,
        Command::Recheck { id, settle, run } => {
            let start = settle.duration().map(|settle| Start::Recheck(v1::RecheckJobRequest::new(id.job, settle)));
            return follow::run(start, run, remote).await;
        }
        Command::List { limit, format } => {
            with_client(remote, needs, async |c| list(&c, limit, format.format).await).await
        }
        Command::Show { id, format } => {
            with_client(remote, needs, async |c| show(&c, &id.job, format.format).await).await
        }
        Command::Diffs(arguments) => with_client(remote, needs, async |c| diffs(&c, arguments).await).await,
        Command::Report { id, format } => with_client(remote, needs, async |c| report(&c, &id.job, format).await).await,
        Command::Cancel { id } => {
            with_client(remote, needs, async |c| show_ending(&c, &id.job, c.cancel(&id.job).await).await).await
        }
        Command::Pause { id } => {
            with_client(remote, needs, async |c| show_ending(&c, &id.job, c.pause(&id.job).await).await).await
        }
        Command::Prune { jobs, older_than } => {
            with_client(remote, needs, async |c| prune(&c, jobs, &older_than).await).await
        }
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
    let alerts = client.deliveries(&status.job).await?;
    match format {
        Format::Text => terminal::print(&jobs::show(&status, &alerts, |verb| client.command(verb, &status.job))),
        Format::Json => terminal::print_json(&jobs::Shown { status: &status, alerts: &alerts }),
    }
}

async fn report(client: &Client, job: &str, format: ReportFormat) -> Result<()> {
    let summary = async |format| summary::print(client, &client.report(job).await?, format, Detail::Whole).await;
    let document = async |format| terminal::print(&client.render(job, format).await?);
    match format {
        ReportFormat::Text => summary(Format::Text).await,
        ReportFormat::Json => summary(Format::Json).await,
        ReportFormat::Html => document(v1::ReportFormat::Html).await,
        ReportFormat::Markdown => document(v1::ReportFormat::Markdown).await,
        ReportFormat::Junit => document(v1::ReportFormat::Junit).await,
    }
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

async fn prune(client: &Client, jobs: Vec<String>, older_than: &str) -> Result<()> {
    let pruning =
        if jobs.is_empty() { Pruning::OlderThan(duration("--older-than", older_than)?) } else { Pruning::Jobs(jobs) };
    terminal::print(&format!("Deleted {}.\n", text::count(client.prune(pruning).await?, "job")))
}

/// Waits for the job's end, if it was asked to stop.
async fn show_ending(client: &Client, job: &str, asked: Result<()>) -> Result<()> {
    asked?;
    let mut statuses = pin!(client.watch(job).await?);
    while statuses.try_next().await?.is_some() {}
    show(client, job, Format::Text).await
}
