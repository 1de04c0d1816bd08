//! `rowcall check`.

use std::path::PathBuf;

use rowcall_common::Result;
use rowcall_common::check::{CheckSpec, rule_text};
use rowcall_common::spec::{JobSpec, Work};

use super::database;
use super::dry_run::{self, DryRunFlag};
use super::flags::{self, LoadFlags, RowFlags};
use crate::Exit;
use crate::follow::RunArguments;
use crate::remote::Remote;

const AFTER_HELP: &str = "\
Examples:
  rowcall check new --rules people.yaml --diffs violations.csv
  rowcall check new --rules people.yaml --baseline old
  rowcall check old --fits new

A rule file:
  table: people
  rules:
    - {column: phone, type: NotNull, severity: WARN}
    - {column: age, type: Range, min: 0, max: 130}

Exit status:
  0  no BLOCK rule failed
  1  a BLOCK rule failed
  2  some rule could not be checked, or the command was wrong";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    /// The database to check: a URL, or a name from `rowcall db list`
    #[arg(value_name = "DB")]
    database: String,

    /// The rules, in YAML or JSON
    #[arg(long, value_name = "FILE", required_unless_present = "fits", help_heading = "Rules")]
    rules: Option<PathBuf>,

    /// Run the rules on the migration's source too, and label each violation inherited or introduced
    #[arg(long, value_name = "DB", help_heading = "Rules")]
    baseline: Option<String>,

    /// Derive rules from this target's columns, to find the rows that would not survive a migration to it
    #[arg(long, value_name = "DB", help_heading = "Rules")]
    fits: Option<String>,

    /// For --fits: a table or a glob; OTHER is its name in the target. Repeatable [default: all of the schema]
    #[arg(long = "table", value_name = "NAME[=OTHER]", help_heading = "Rules")]
    tables: Vec<String>,

    /// For --fits: every schema
    #[arg(long, help_heading = "Rules")]
    all_schemas: bool,

    #[command(flatten)]
    rows: RowFlags,

    #[command(flatten)]
    load: LoadFlags,

    #[command(flatten)]
    run: RunArguments,

    #[command(flatten)]
    dry: DryRunFlag,

    /// Keep row values out of the store and every output
    #[arg(long, help_heading = "Output")]
    no_values: bool,
}

pub async fn run(arguments: Arguments, remote: Option<&Remote>) -> Result<Exit> {
    dry_run::or_submit(arguments.spec(), &arguments.dry, arguments.run, remote).await
}

impl Arguments {
    fn spec(&self) -> Result<JobSpec> {
        let rules = self.rules.as_deref().map(|path| rule_text(path, std::fs::read_to_string(path))).transpose()?;
        let check =
            CheckSpec { rules, rules_file: None, has_baseline: self.baseline.is_some(), fits: self.fits.is_some() };
        let sides =
            [("database", Some(&self.database)), ("baseline", self.baseline.as_ref()), ("target", self.fits.as_ref())];
        let sides = sides.into_iter().filter_map(|(label, argument)| Some((label.to_owned(), argument?)));
        Ok(JobSpec {
            tables: self.tables.iter().map(|text| flags::table(text)).collect::<Result<_>>()?,
            all_schemas: self.all_schemas,
            no_values: self.no_values,
            ..self.load.apply(self.rows.apply(database::job(Work::Check(check), sides)?)?)?
        })
    }
}
