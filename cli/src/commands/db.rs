//! `rowcall db`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use console::Term;
use rowcall_common::config::read_password;
use rowcall_common::registry::{Change, Entry, check_name};
use rowcall_common::{Code, Result};
use rowcall_db::address::{self, Environment};
use secrecy::SecretString;

use super::database;
use super::flags::FormatFlag;
use crate::Exit;
use crate::cluster::{Needs, with_client};
use crate::output::{Format, databases, terminal};
use crate::remote::Remote;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give a database a name, and store its password sealed
    #[command(after_help = "Examples:\n  rowcall db add main postgres://app@db1/shop")]
    Add {
        #[command(flatten)]
        named: Named,
        /// Where it is. A password in it, or in PGPASSWORD or ~/.pgpass, is stored too
        url: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a database's URL, password, schema or description
    #[command(after_help = "Examples:\n  rowcall db edit main --schema sales")]
    Edit {
        #[command(flatten)]
        named: Named,
        /// Another user, host, port or TLS setting needs the password again
        #[arg(long)]
        url: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the registered databases, and those of rowcall.yaml
    #[command(after_help = "Examples:\n  rowcall db list --format json")]
    List(FormatFlag),
    /// Log in once, and report the engine, version, mode, TLS and latency
    #[command(after_help = "Examples:\n  rowcall db test main\n  rowcall db test mysql://app@db2/shop")]
    Test {
        /// A name or a URL
        database: String,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Refuse new jobs and reruns that use a database
    #[command(after_help = "Examples:\n  rowcall db disable main")]
    Disable(Named),
    /// Allow them again
    #[command(after_help = "Examples:\n  rowcall db enable main")]
    Enable(Named),
    /// Forget a database and its password
    #[command(after_help = "Examples:\n  rowcall db remove main")]
    Remove(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// Letters, digits, _ and -
    name: String,
    #[command(flatten)]
    format: FormatFlag,
}

#[derive(clap::Args)]
pub struct Settings {
    /// The schema of unqualified table names. '' removes it
    #[arg(long, value_name = "NAME")]
    schema: Option<String>,

    /// What it is for. '' removes it
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,

    #[command(flatten)]
    password: PasswordFlags,
}

#[derive(clap::Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Password")]
struct PasswordFlags {
    /// Ask for it on the terminal
    #[arg(long)]
    password_prompt: bool,

    /// Read it from standard input
    #[arg(long)]
    password_stdin: bool,

    /// Read it from this file, once
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// Store none
    #[arg(long)]
    no_password: bool,
}

pub async fn run(command: Command, remote: Option<&Remote>) -> Result<Exit> {
    let needs = Needs::Store;
    let switch = |enabled| Change { enabled: Some(enabled), ..Change::default() };
    let edit = async |named: Named, change: Change, done: &str| {
        named.print(done, &with_client(remote, needs, async |c| c.edit_database(&named.name, change).await).await?)
    };
    match command {
        Command::Add { named, url, settings } => {
            let change = settings.change(&named.name, Some(url))?;
            let entry = with_client(remote, needs, async |c| c.add_database(&named.name, change).await).await?;
            named.print("Added", &entry)
        }
        Command::Edit { named, url, settings } => {
            let change = settings.change(&named.name, url)?;
            edit(named, change, "Changed").await
        }
        Command::Disable(named) => edit(named, switch(false), "Disabled").await,
        Command::Enable(named) => edit(named, switch(true), "Enabled").await,
        Command::Remove(named) => {
            let entry = with_client(remote, needs, async |c| c.remove_database(&named.name).await).await?;
            named.print("Removed", &entry)
        }
        Command::List(FormatFlag { format }) => {
            let entries = with_client(remote, needs, async |c| c.databases().await).await?;
            match format {
                Format::Text => terminal::print(&databases::list(&entries)),
                Format::Json => terminal::print_json(&entries),
            }
        }
        Command::Test { database, format } => test(&database, format.format, remote).await,
    }?;
    Ok(Exit::Success)
}

async fn test(argument: &str, format: Format, remote: Option<&Remote>) -> Result<()> {
    let login = async {
        let (name, database) = database::read(argument, "database", &Environment::of_process())?;
        with_client(remote, Needs::Store, async |client| client.test_database(name, database).await).await
    };
    let login = login.await;
    match format {
        Format::Text => terminal::print(&databases::login(&login?)),
        Format::Json => terminal::print_json(&databases::Tested::from(&login)).and(login.map(drop)),
    }
}

impl Named {
    fn print(&self, done: &str, entry: &Entry) -> Result<()> {
        match self.format.format {
            Format::Text => terminal::print(&databases::changed(done, entry)),
            Format::Json => terminal::print_json(entry),
        }
    }
}

impl Settings {
    fn change(self, name: &str, url: Option<String>) -> Result<Change> {
        check_name(name)?;
        let Self { schema, description, password } = self;
        let mut change = Change { schema, description, no_password: password.no_password, ..Change::default() };
        if let Some(url) = url {
            let database = address::resolve(name, &url, &Environment::of_process())?;
            (change.url, change.secrets) = (Some(database.url), database.secrets);
        }
        change.secrets.password = password.read(name)?.or(change.secrets.password).filter(|_| !password.no_password);
        let sets_login = change.url.is_some() || change.secrets.password.is_some() || change.no_password;
        if !sets_login && change.schema.is_none() && change.description.is_none() {
            return Err(
                Code::Invalid.error("nothing to change; give --url, --schema, --description or a password flag")
            );
        }
        Ok(change)
    }
}

impl PasswordFlags {
    fn read(&self, name: &str) -> Result<Option<SecretString>> {
        let (flag, password) = match &self.password_file {
            Some(path) => (
                "--password-file",
                File::open(path).map_err(|error| Code::Invalid.error(error)).and_then(read_password),
            ),
            None if self.password_prompt => ("--password-prompt", prompt(name)),
            // A terminal would show what is typed.
            None if self.password_stdin && io::stdin().is_terminal() => ("--password-stdin", prompt(name)),
            None if self.password_stdin => ("--password-stdin", read_password(io::stdin())),
            None => return Ok(None),
        };
        password.map(Some).map_err(|error| error.within(flag))
    }
}

fn prompt(name: &str) -> Result<SecretString> {
    let terminal = Term::stderr();
    if !terminal.is_term() {
        return Err(
            Code::Invalid.error("there is no terminal to ask on; pipe it to --password-stdin, or use --password-file")
        );
    }
    let line = terminal.write_str(&format!("Password for {name}: ")).and_then(|()| terminal.read_secure_line());
    read_password(line.map_err(|error| Code::Invalid.error(error))?.as_bytes())
}
