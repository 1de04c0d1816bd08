//! The `rowcall` command.

mod client;
mod cluster;
mod commands;
mod follow;
mod output;
mod signals;

use std::io::IsTerminal;
use std::process;

use clap::{Parser, Subcommand};
use rowcall_common::report::Verdict;
use rowcall_common::{Code, Result};
use tracing_subscriber::EnvFilter;

use crate::commands::{compare, coordinator, db, job, worker};
use crate::output::terminal;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Proves that copies of a database hold the same rows.
#[derive(Parser)]
#[command(name = "rowcall", version, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    /// The coordinator to use, such as http://127.0.0.1:7460. Without one, everything runs in this process
    #[arg(long, global = true, value_name = "URL", env = cluster::COORDINATOR_VARIABLE, hide_env_values = true)]
    #[arg(help_heading = "Cluster")]
    coordinator: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Is every target a true copy of the source?
    Compare(Box<compare::Arguments>),
    /// List, follow, cancel and rerun jobs, and read their results
    #[command(subcommand)]
    Job(job::Command),
    /// Give databases names, for jobs to use in place of URLs
    #[command(subcommand)]
    Db(db::Command),
    /// Serve the API, and hand shards to workers
    Coordinator(coordinator::Arguments),
    /// Run a coordinator's shards
    Worker(worker::Arguments),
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
        match verdict {
            Verdict::Equal | Verdict::Rechecked => Self::Success,
            Verdict::Different => Self::Different,
            Verdict::Incomplete => Self::Trouble,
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
    start_logging(&arguments.command);
    let runtime = tokio::runtime::Runtime::new();
    let outcome = match &runtime {
        Ok(runtime) => runtime.block_on(run(arguments)),
        Err(error) => Err(Code::Internal.error(format!("cannot start threads: {error}"))),
    };
    let exit = outcome.unwrap_or_else(|error| {
        terminal::error(&error);
        Exit::Trouble
    });
    exit.now()
}

async fn run(Arguments { command, coordinator }: Arguments) -> Result<Exit> {
    let url = coordinator.as_deref().filter(|url| !url.is_empty());
    match command {
        Command::Compare(arguments) => compare::run(*arguments, url).await,
        Command::Job(command) => job::run(command, url).await,
        Command::Db(command) => db::run(command, url).await,
        Command::Coordinator(arguments) => coordinator::run(arguments).await,
        Command::Worker(arguments) => worker::run(arguments, url).await,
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

fn start_logging(command: &Command) {
    // A client's report already says what went wrong.
    let level = if matches!(command, Command::Coordinator(_) | Command::Worker(_)) { "info" } else { "error" };
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level)))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal() && console::colors_enabled_stderr())
        .log_internal_errors(false)
        .init();
}
