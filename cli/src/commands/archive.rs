//! `rowcall archive` and `rowcall restore`.

use rowcall_common::archive::MoveSpec;
use rowcall_common::spec::{JobSpec, TableSpec, Work};
use rowcall_common::{Code, Result};

use super::database;
use super::flags::{self, LoadFlags, RowFlags};
use crate::Exit;
use crate::follow::{self, RunArguments};
use crate::remote::Remote;

const ARCHIVE_HELP: &str = "\
Examples:
  rowcall archive live history --table orders --time-column created --to -1y
  rowcall archive live history --table orders --time-column created --to -1y --create --apply
  rowcall archive live file:/srv/archive --table events --where 'id < 1000000' --apply

Exit status:
  0  every matching row was moved, or without --apply nothing is refused
  1  some rows were left in the source, each listed with its reason
  2  refused or interrupted; running the same command again finishes the job";

const RESTORE_HELP: &str = "\
Examples:
  rowcall restore /srv/archive history --create
  rowcall restore /srv/archive history --table events=events_2030

Exit status:
  0  every row is in the database, and was read back
  1  some rows are not, each listed with its reason
  2  refused or interrupted; it is safe to repeat";

#[derive(clap::Args)]
#[command(after_help = ARCHIVE_HELP)]
pub struct ArchiveArguments {
    /// The database that has the rows: a URL, or a name from `rowcall db list`
    source: String,

    /// Another in the same form, or file:DIR
    #[arg(value_name = "DEST")]
    destination: String,

    /// Move the rows. Without it they are counted and checked, and nothing is written
    #[arg(long, help_heading = "Moving")]
    apply: bool,

    /// Only copy, and delete nothing. A later run without it finishes the move
    #[arg(long, help_heading = "Moving")]
    keep: bool,

    /// Also move the rows that refer to a moved row by a foreign key
    #[arg(long, help_heading = "Moving")]
    follow: bool,

    /// Also keep the rows as files in this folder
    #[arg(long, value_name = "DIR", help_heading = "Moving")]
    via: Option<String>,

    /// Pause while a replica of the source lags by more than this
    #[arg(long, value_name = "DURATION", help_heading = "Moving")]
    max_lag: Option<String>,

    /// A replica for --max-lag. Repeatable [default: those that a PostgreSQL source knows]
    #[arg(long = "replica", value_name = "DB", requires = "max_lag", help_heading = "Moving")]
    replicas: Vec<String>,

    /// The columns of a unique index, by which to know a row [default: the primary key]
    #[arg(long, value_name = "A,B", help_heading = "Tables and columns")]
    key: Vec<String>,

    /// The columns to move. Each of the others must be named in --ignore
    #[arg(long, value_name = "A,B", help_heading = "Tables and columns")]
    columns: Vec<String>,

    #[command(flatten)]
    rows: RowFlags,

    #[command(flatten)]
    flags: MoveFlags,
}

#[derive(clap::Args)]
#[command(after_help = RESTORE_HELP)]
pub struct RestoreArguments {
    /// The folder that an archive was given as file:DIR or --via
    #[arg(value_name = "DIR")]
    folder: String,

    /// A URL, or a name from `rowcall db list`
    #[arg(value_name = "DB")]
    database: String,

    /// Verify the files and count their rows, and write nothing
    #[arg(long, help_heading = "Moving")]
    dry_run: bool,

    /// To load a zoned time into text, or a plain one into a zoned column [default: the database's]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, help_heading = "Moving")]
    time_zone: Option<String>,

    #[command(flatten)]
    flags: MoveFlags,
}

#[derive(clap::Args)]
struct MoveFlags {
    /// A table or a glob; OTHER is its name in the destination. Repeatable
    #[arg(long = "table", value_name = "NAME[=OTHER]", help_heading = "Tables and columns")]
    tables: Vec<String>,

    /// Leave these columns behind
    #[arg(long, value_name = "A,B", help_heading = "Tables and columns")]
    ignore: Vec<String>,

    /// What the destination calls a column. Repeatable
    #[arg(long = "rename", value_name = "OLD=NEW", help_heading = "Tables and columns")]
    renames: Vec<String>,

    /// Make a destination table that is absent, where the types carry over
    #[arg(long, help_heading = "Moving")]
    create: bool,

    /// At most this many rows in a transaction [default: 10000]
    #[arg(long, value_name = "N", help_heading = "Moving")]
    batch_rows: Option<u64>,

    #[command(flatten)]
    load: LoadFlags,

    #[command(flatten)]
    run: RunArguments,

    /// Keep row values out of the store and every output
    #[arg(long, help_heading = "Output")]
    no_values: bool,
}

pub async fn archive(arguments: ArchiveArguments, remote: Option<&Remote>) -> Result<Exit> {
    follow::submit(arguments.spec(remote), arguments.flags.run, remote).await
}

pub async fn restore(arguments: RestoreArguments, remote: Option<&Remote>) -> Result<Exit> {
    follow::submit(arguments.spec(remote), arguments.flags.run, remote).await
}

impl ArchiveArguments {
    fn spec(&self, remote: Option<&Remote>) -> Result<JobSpec> {
        let to_database = !self.destination.starts_with("file:");
        if self.destination.starts_with(['/', '.']) {
            return Err(Code::Invalid.error("the destination looks like a folder; write it as file:DIR"));
        }
        if !to_database && self.via.is_some() {
            return Err(
                Code::Invalid.error("--via is a stop on the way to a database, and this destination is already files")
            );
        }
        let files = if to_database { self.via.as_ref() } else { Some(&self.destination) };
        let moving = MoveSpec {
            apply: self.apply,
            folder: files.map(|text| folder(text, remote)).transpose()?,
            to_database,
            keep: self.keep,
            follow: self.follow,
            max_lag: self.max_lag.as_deref().map(|text| flags::duration("--max-lag", text)).transpose()?,
            ..self.flags.moving()
        };
        let destination = to_database.then(|| ("destination".to_owned(), &self.destination));
        let replicas = (1..).zip(&self.replicas).map(|(place, replica)| (format!("replica{place}"), replica));
        let sides = [("source".to_owned(), &self.source)].into_iter().chain(destination).chain(replicas);
        let job = self.rows.apply(database::job(Work::Archive(moving), sides)?)?;
        self.flags.apply(JobSpec {
            key: flags::list("--key", &self.key)?,
            columns: flags::list("--columns", &self.columns)?,
            ..job
        })
    }
}

impl RestoreArguments {
    fn spec(&self, remote: Option<&Remote>) -> Result<JobSpec> {
        let moving =
            MoveSpec { apply: !self.dry_run, folder: Some(folder(&self.folder, remote)?), ..self.flags.moving() };
        let job = database::job(Work::Restore(moving), [("database".to_owned(), &self.database)])?;
        self.flags.apply(JobSpec { time_zone: self.time_zone.clone(), ..job })
    }
}

impl MoveFlags {
    fn moving(&self) -> MoveSpec {
        MoveSpec { create: self.create, batch_rows: self.batch_rows, ..MoveSpec::default() }
    }

    fn apply(&self, job: JobSpec) -> Result<JobSpec> {
        let rename = |text: &String| match flags::table(text) {
            Ok(TableSpec { name, target_name: Some(other) }) => Ok((flags::unquote(&name), flags::unquote(&other))),
            _ => Err(Code::Invalid.error(format!("--rename takes OLD=NEW, not {text:?}"))),
        };
        Ok(JobSpec {
            tables: self.tables.iter().map(|text| flags::table(text)).collect::<Result<_>>()?,
            ignore: flags::list("--ignore", &self.ignore)?,
            renamed_columns: self.renames.iter().map(rename).collect::<Result<_>>()?,
            no_values: self.no_values,
            ..self.load.apply(job)?
        })
    }
}

/// A cluster's workers find it within their own root. This machine's is made whole, so that a rerun finds it too.
fn folder(text: &str, remote: Option<&Remote>) -> Result<String> {
    let path = text.strip_prefix("file:").unwrap_or(text);
    let path = path.strip_prefix("//").filter(|path| path.starts_with('/')).unwrap_or(path);
    if path.starts_with('~') || path.contains("://") {
        return Err(Code::Invalid.error("write the folder's path out, with no ~ and no scheme but file:"));
    }
    if remote.is_some() || path.is_empty() {
        return Ok(path.to_owned());
    }
    let whole = std::path::absolute(path).map_err(|error| Code::Invalid.error(error).within(path))?;
    whole.into_os_string().into_string().map_err(|_| Code::Invalid.error("the folder's path is not UTF-8"))
}
