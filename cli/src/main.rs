//! The `rowcall` command.

mod client;
mod cluster;
mod commands;
mod follow;
mod output;
mod remote;
mod signals;
mod telemetry;
mod tls;

use std::process;

use clap::{Parser, Subcommand};
use rowcall_common::report::{Grade, Verdict};
use rowcall_common::{Code, Result};

use crate::commands::{
    archive, check, compare, completions, coordinator, db, job, repair, run, schedule, vote, worker,
};
use crate::remote::RemoteFlags;
use crate::telemetry::logs::LogFormat;
use crate::telemetry::traces::Traces;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Proves that copies of a database hold the same rows.
#[derive(Parser)]
#[command(name = "rowcall", version, max_term_width = 110)]
#[command(after_help = "\
Examples:
  rowcall compare postgres://db1/shop postgres://db2/shop
  rowcall job report e765 --format html > sign-off.html")]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    remote: RemoteFlags,

    /// How to write the log
    #[arg(long, global = true, value_enum, default_value_t, ignore_case = true, env = "ROWCALL_LOG_FORMAT")]
    #[arg(help_heading = "Cluster")]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Is every target a true copy of the source?
    Compare(Box<compare::Arguments>),
    /// Do these peer copies agree, and which is the odd one out?
    Vote(Box<vote::Arguments>),
    /// Does the data obey these rules?
    Check(Box<check::Arguments>),
    /// Print or run the SQL that makes a job's targets match its source, or its nodes the majority
    Repair(repair::Arguments),
    /// Move old rows to another database or to files, losing none
    Archive(Box<archive::ArchiveArguments>),
    /// Load a file archive into a database
    Restore(Box<archive::RestoreArguments>),
    /// Run a job that rowcall.yaml defines
    Run(run::Arguments),
    /// List, follow, cancel and rerun jobs, and read their results
    #[command(subcommand)]
    #[command(after_help = "Examples:\n  rowcall job list\n  rowcall job report e765 --format html > sign-off.html")]
    Job(job::Command),
    /// Give databases names, for jobs to use in place of URLs
    #[command(subcommand)]
    #[command(after_help = "Examples:\n  rowcall db add main postgres://app@db1/shop\n  rowcall db test main")]
    Db(db::Command),
    /// See when the jobs of rowcall.yaml run, and how they last ended
    #[command(subcommand)]
    #[command(after_help = "Examples:\n  rowcall schedule list")]
    Schedule(schedule::Command),
    /// Serve the API, keep the schedules, and hand shards to workers
    #[command(after_help = "\
Examples:
  rowcall coordinator
  rowcall coordinator --listen 0.0.0.0:7460 --tls-cert cert.pem --tls-key key.pem")]
    Coordinator(coordinator::Arguments),
    /// Run a coordinator's shards
    #[command(after_help = "Examples:\n  rowcall worker --coordinator http://127.0.0.1:7460 --slots 4")]
    Worker(worker::Arguments),
    /// Print a shell's completion script
    Completions(completions::Arguments),
}

#[derive(Clone, Copy)]
pub enum Exit {
    Success = 0,
    /// Everything was read, and something differs.
    Different = 1,
    /// Something was not checked, or the command was wrong.
    Trouble = 2,
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict.grade() {
            Grade::Good => Self::Success,
            Grade::Bad => Self::Different,
            Grade::Unchecked => Self::Trouble,
        }
    }
}

impl Exit {
    /// Does not wait for the runtime's tasks to end.
    pub fn now(self) -> ! {
        process::exit(self as i32)
    }
}

fn main() {
    let arguments = Arguments::try_parse().unwrap_or_else(|error| exit_with_usage(error));
    let log = arguments.log_format;
    let (service, level) = match arguments.command {
        Command::Coordinator(_) => ("rowcall-coordinator", "info"),
        Command::Worker(_) => ("rowcall-worker", "info"),
        // A client's report already says what went wrong.
        // A move that waits for a replica would otherwise seem to hang.
        _ => ("rowcall", "error,rowcall_worker::archive::pace=warn"),
    };
    log.start(level);
    let runtime = tokio::runtime::Runtime::new();
    let outcome = match &runtime {
        Ok(runtime) => {
            runtime.block_on(async { Traces::start(service) }).and_then(|_traces| runtime.block_on(run(arguments)))
        }
        Err(error) => Err(Code::Internal.error(format!("cannot start threads: {error}"))),
    };
    let exit = outcome.unwrap_or_else(|error| {
        log.fail(&error);
        Exit::Trouble
    });
    exit.now()
}

async fn run(Arguments { command, remote: flags, log_format }: Arguments) -> Result<Exit> {
    let remote = flags.remote();
    let remote = remote.as_ref();
    match command {
        Command::Compare(arguments) => compare::run(*arguments, remote).await,
        Command::Vote(arguments) => vote::run(*arguments, remote).await,
        Command::Check(arguments) => check::run(*arguments, remote).await,
        Command::Archive(arguments) => archive::archive(*arguments, remote).await,
        Command::Restore(arguments) => archive::restore(*arguments, remote).await,
        Command::Repair(arguments) => repair::run(arguments, remote).await,
        Command::Run(arguments) => run::run(arguments, remote).await,
        Command::Job(command) => job::run(command, remote).await,
        Command::Db(command) => db::run(command, remote).await,
        Command::Schedule(command) => schedule::run(command, remote).await,
        Command::Coordinator(arguments) => coordinator::run(arguments, flags.mesh, log_format).await,
        Command::Completions(arguments) => completions::run(arguments),
        Command::Worker(arguments) => worker::run(arguments, remote, log_format).await,
    }
}

/// clap quotes the argument that it refuses, and a misplaced URL may hold a password.
fn exit_with_usage(error: clap::Error) -> ! {
    let message = error.render().to_string();
    let mut redacted = message.clone();
    for argument in std::env::args_os() {
        let argument = argument.to_string_lossy();
        let value = argument.strip_prefix("--").and_then(|flag| flag.split_once('=')).map_or(&*argument, |flag| flag.1);
        if ["://", "@", "password="].iter().any(|sign| value.contains(sign)) {
            redacted = redacted.replace(value, "<URL>");
        }
    }
    if redacted == message || !error.use_stderr() {
        error.exit()
    }
    eprint!("{redacted}");
    Exit::Trouble.now()
}
