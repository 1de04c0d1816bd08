//! `rowcall repair`.

use std::collections::BTreeMap;
use std::pin::pin;

use futures::TryStreamExt;
use rowcall_common::report::FORMAT_VERSION;
use rowcall_common::{Error, Result};
use rowcall_proto::v1;
use rowcall_proto::v1::repair_event::Event;
use serde_json::{Value, json};

use super::flags::FormatFlag;
use crate::Exit;
use crate::client::Client;
use crate::cluster::{Needs, with_client};
use crate::output::text::{count, number, printable};
use crate::output::{Format, terminal};
use crate::remote::Remote;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rowcall repair 3f9a --target replica > repair.sql
  rowcall repair 3f9a --apply --delete-extra")]
pub struct Arguments {
    /// The job's id, or a unique start of it
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    job: String,

    /// Run the SQL in batches, and read each key again. Without this nothing is written
    #[arg(long)]
    apply: bool,

    /// Only this target. Repeatable
    #[arg(long = "target", value_name = "LABEL")]
    targets: Vec<String>,

    /// Only this table, as the source names it. Repeatable; may be schema-qualified or a glob
    #[arg(long = "table", value_name = "NAME")]
    tables: Vec<String>,

    /// Also delete the rows that only the target has, unless other rows refer to them
    #[arg(long)]
    delete_extra: bool,

    /// Go on with a target that is being replicated to
    #[arg(long)]
    force: bool,

    /// Print the SQL, with its values, for a job that ran with --no-values
    #[arg(long)]
    show_values: bool,

    #[command(flatten)]
    format: FormatFlag,
}

#[derive(Default)]
struct Summary {
    start: v1::RepairStart,
    results: Vec<v1::RepairResult>,
    /// By target. The text is kept only for JSON.
    scripts: BTreeMap<String, String>,
}

pub async fn run(arguments: Arguments, remote: Option<&Remote>) -> Result<Exit> {
    let Arguments { job, apply, targets, tables, delete_extra, force, show_values, format } = arguments;
    let request = v1::RepairRequest { job, targets, tables, apply, delete_extra, force, show_values };
    let mut summary = Summary::default();
    let ended =
        with_client(remote, Needs::Store, async |client| summary.gather(&client, request, format.format).await).await;
    match format.format {
        Format::Json => terminal::print_json(&summary.json(apply, ended.as_ref().err()))?,
        Format::Text if ended.is_err() && summary.results.is_empty() => {}
        Format::Text if apply => terminal::print(&(summary.text(apply) + "\n"))?,
        // Standard output is the script.
        Format::Text => terminal::note(&summary.text(apply)),
    }
    ended.map(|()| summary.exit())
}

impl Summary {
    async fn gather(&mut self, client: &Client, request: v1::RepairRequest, format: Format) -> Result<()> {
        let mut events = pin!(client.repair(request).await?);
        while let Some(event) = events.try_next().await? {
            match event.event {
                Some(Event::Start(start)) => self.start = start,
                Some(Event::Result(result)) => self.results.push(result),
                Some(Event::Sql(sql)) => {
                    let script = self.scripts.entry(sql.target).or_default();
                    match format {
                        Format::Text => terminal::print(&sql.text)?,
                        Format::Json => *script += &sql.text,
                    }
                }
                None => {}
            }
        }
        Ok(())
    }

    fn exit(&self) -> Exit {
        if self.results.iter().any(|result| result.error.is_some()) {
            Exit::Trouble
        } else if self.results.iter().any(|result| result.left > 0 || !result.reasons.is_empty()) {
            Exit::Different
        } else {
            Exit::Success
        }
    }

    fn json(&self, applied: bool, error: Option<&Error>) -> Value {
        let reason = |it: &v1::RepairReason| json!({"reason": it.reason, "rows": it.rows, "keys": it.keys});
        let result = |it: &v1::RepairResult| {
            json!({
                "schema": it.schema, "table": it.table, "target": it.target,
                "repaired": repaired(it), "inserted": it.inserted, "updated": it.updated, "deleted": it.deleted,
                "already_equal": it.already_equal, "left": it.left,
                "reasons": Vec::from_iter(it.reasons.iter().map(reason)), "error": it.error.clone().map(Error::from),
            })
        };
        json!({
            "format_version": FORMAT_VERSION, "job": self.start.job, "applied": applied,
            "job_incomplete": self.start.incomplete, "results": Vec::from_iter(self.results.iter().map(result)),
            "sql": self.scripts, "error": error,
        })
    }

    fn text(&self, applied: bool) -> String {
        let verbs = if applied { ["inserted", "updated", "deleted"] } else { ["to insert", "to update", "to delete"] };
        let mut lines = Vec::new();
        for result in &self.results {
            let counts = [result.inserted, result.updated, result.deleted, result.already_equal, result.left];
            let parts = counts.into_iter().zip(verbs.into_iter().chain(["already equal", "left"]));
            let parts: Vec<_> =
                parts.filter(|(n, _)| *n > 0).map(|(n, verb)| format!("{} {verb}", number(n))).collect();
            lines.push(format!("{}.{} on {}: {}", result.schema, result.table, result.target, parts.join(", ")));
            lines.extend(result.reasons.iter().map(|v1::RepairReason { reason, rows, keys }| {
                match (rows, keys.first()) {
                    (0, _) => format!("  not repaired: {reason}"),
                    (_, None) => format!("  {} left: {reason}", number(*rows)),
                    (_, Some(key)) => format!("  {} left, such as key {key}: {reason}", number(*rows)),
                }
            }));
            lines.extend(result.error.iter().map(|error| format!("  error: {}", error.message)));
        }
        let done = count(self.results.iter().map(repaired).sum(), "row");
        let left = number(self.results.iter().map(|result| result.left).sum());
        lines.push(match applied {
            _ if self.results.is_empty() => "Nothing to repair.".to_owned(),
            true => format!("Repaired {done}; {left} left."),
            false => format!("The SQL repairs {done} and leaves {left}. Nothing was written; --apply runs it."),
        });
        if self.scripts.len() > 1 {
            lines.push("It holds a script for each target; choose one with --target before you run it.".to_owned());
        }
        if self.start.incomplete {
            lines.push(format!("Job {} is incomplete, so there may be more differences.", self.start.job));
        }
        lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
    }
}

fn repaired(result: &v1::RepairResult) -> u64 {
    result.inserted + result.updated + result.deleted
}
