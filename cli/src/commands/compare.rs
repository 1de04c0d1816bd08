//! `rowcall compare`.

use clap::ValueEnum;
use rowcall_common::Result;
use rowcall_common::spec::{Database, FailOn, JobSpec, Method};
use rowcall_db::address::Environment;
use rowcall_proto::v1::preview_job_request::Job;

use super::database;
use super::dry_run::{self, DryRunFlag};
use super::flags::{self, LoadFlags, RowFlags};
use crate::Exit;
use crate::follow::{self, RunArguments, Start};
use crate::remote::Remote;

const AFTER_HELP: &str = "\
Examples:
  rowcall compare postgres://db1/shop postgres://db2/shop
  rowcall compare main replica
  rowcall compare main replica --dry-run
  rowcall compare old new --all-schemas --fail-on structure,sequences
  rowcall compare main=$SOURCE replica=$TARGET --table orders --diffs orders.csv
  rowcall compare $SOURCE $TARGET --table events --time-column created --from -24h

Exit status:
  0  everything was read and is equal
  1  everything was read and something differs
  2  something was not checked, or the command was wrong";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    /// The database that is right: a URL, or a name from `rowcall db list`. LABEL= before it names it in reports
    source: String,

    /// Its copies, in the same form
    #[arg(required = true, value_name = "TARGET")]
    targets: Vec<String>,

    /// A table or a glob; OTHER is its name in the targets. Repeatable [default: all of the source's schema]
    #[arg(long = "table", value_name = "NAME[=OTHER]", help_heading = "Tables and columns")]
    tables: Vec<String>,

    /// Compare every schema
    #[arg(long, help_heading = "Tables and columns")]
    all_schemas: bool,

    /// The columns that identify a row [default: the primary key, else a non-null unique index, else the whole row]
    #[arg(long, value_name = "A,B", help_heading = "Tables and columns")]
    key: Vec<String>,

    /// Compare only these columns
    #[arg(long, value_name = "A,B", help_heading = "Tables and columns")]
    columns: Vec<String>,

    /// Leave these columns out
    #[arg(long, value_name = "A,B", help_heading = "Tables and columns")]
    ignore: Vec<String>,

    /// Accept these changes: newlines, trailing-spaces, empty-is-null, case, float=1e-9, time=1ms.
    /// COLUMN:RULE limits one to a column
    #[arg(long, value_name = "LIST", help_heading = "Tables and columns")]
    tolerate: Vec<String>,

    /// Count these as differences too, instead of only noting them
    #[arg(long, value_enum, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    #[arg(help_heading = "Tables and columns")]
    fail_on: Vec<FailOnFlag>,

    /// Compare only how many rows each table has
    #[arg(long, conflicts_with = "diffs", help_heading = "Rows")]
    counts: bool,

    #[command(flatten)]
    rows: RowFlags,

    #[command(flatten)]
    settle: flags::SettleFlag,

    #[command(flatten)]
    load: LoadFlags,

    /// Whether the databases send rows or hashes. The answer is the same
    #[arg(long, value_enum, default_value_t, ignore_case = true, help_heading = "Shards and load")]
    method: MethodFlag,

    #[command(flatten)]
    run: RunArguments,

    #[command(flatten)]
    dry: DryRunFlag,

    /// Keep row values out of the store and every output
    #[arg(long, help_heading = "Output")]
    no_values: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum MethodFlag {
    #[default]
    Auto,
    Rows,
    Hash,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailOnFlag {
    Structure,
    Sequences,
}

pub async fn run(arguments: Arguments, remote: Option<&Remote>) -> Result<Exit> {
    if arguments.dry.dry_run {
        let job = arguments.spec().map(|spec| Job::Request(spec.into()));
        return dry_run::run(job, arguments.run.output.format, remote).await;
    }
    let start = arguments.spec().map(|spec| Start::Submit(Box::new(spec)));
    follow::run(start, arguments.run, remote).await
}

impl Arguments {
    fn spec(&self) -> Result<JobSpec> {
        let (names, databases) = self.databases()?;
        let spec = JobSpec {
            databases,
            names: JobSpec::names_by_side(names),
            tables: self.tables.iter().map(|text| flags::table(text)).collect::<Result<_>>()?,
            all_schemas: self.all_schemas,
            key: flags::list("--key", &self.key)?,
            columns: flags::list("--columns", &self.columns)?,
            ignore: flags::list("--ignore", &self.ignore)?,
            filter: self.rows.filter.clone(),
            window: self.rows.window()?,
            time_zone: self.rows.time_zone.clone(),
            tolerate: flags::list("--tolerate", &self.tolerate)?,
            shard_by: self.load.shard_by(),
            shard_rows: self.load.shard_rows,
            method: match self.method {
                MethodFlag::Auto => Method::Auto,
                MethodFlag::Rows => Method::Rows,
                MethodFlag::Hash => Method::Hash,
            },
            counts: self.counts,
            fail_on: (self.fail_on.iter())
                .map(|flag| match flag {
                    FailOnFlag::Structure => FailOn::Structure,
                    FailOnFlag::Sequences => FailOn::Sequences,
                })
                .collect(),
            named: None,
            renamed_columns: Default::default(),
            no_values: self.no_values,
            settle: self.settle.duration()?,
            recheck_of: None,
            limits: self.load.limits()?,
            idempotency_key: self.load.idempotency_key.clone(),
        };
        spec.validate()?;
        Ok(spec)
    }

    fn databases(&self) -> Result<(Vec<Option<String>>, Vec<Database>)> {
        let environment = Environment::of_process();
        let resolve = |(side, text): (usize, &String)| {
            let default_label = match side {
                0 => "source".to_owned(),
                _ if self.targets.len() == 1 => "target".to_owned(),
                _ => format!("target{side}"),
            };
            database::read(text, &default_label, &environment)
        };
        std::iter::once(&self.source).chain(&self.targets).enumerate().map(resolve).collect()
    }
}
