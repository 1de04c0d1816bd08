//! The flags of every command that compares rows.

use clap::ValueEnum;
use rowcall_common::Result;
use rowcall_common::spec::{FailOn, JobSpec, Method};

use super::dry_run::{self, DryRunFlag};
use super::flags::{self, LoadFlags, RowFlags};
use crate::Exit;
use crate::follow::RunArguments;
use crate::remote::Remote;

#[derive(clap::Args)]
pub struct ComparisonFlags {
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

impl ComparisonFlags {
    /// `job` has its work and its databases.
    pub async fn run(self, job: Result<JobSpec>, remote: Option<&Remote>) -> Result<Exit> {
        dry_run::or_submit(job.and_then(|job| self.spec(job)), &self.dry, self.run, remote).await
    }

    fn spec(&self, job: JobSpec) -> Result<JobSpec> {
        Ok(JobSpec {
            tables: self.tables.iter().map(|text| flags::table(text)).collect::<Result<_>>()?,
            all_schemas: self.all_schemas,
            key: flags::list("--key", &self.key)?,
            columns: flags::list("--columns", &self.columns)?,
            ignore: flags::list("--ignore", &self.ignore)?,
            tolerate: flags::list("--tolerate", &self.tolerate)?,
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
            no_values: self.no_values,
            settle: self.settle.duration()?,
            ..self.load.apply(self.rows.apply(job)?)?
        })
    }
}
