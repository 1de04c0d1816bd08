//! What a dry run prints.

use console::Alignment::{Left, Right};
use console::style;
use rowcall_common::Result;
use rowcall_common::plan::{Preview, TablePreview};
use rowcall_common::report::FORMAT_VERSION;
use serde::Serialize;

use super::text::{self, count, number, printable, some_of};
use super::{Format, terminal};

#[derive(Serialize)]
struct Versioned<'a> {
    format_version: u32,
    dry_run: bool,
    #[serde(flatten)]
    preview: &'a Preview,
}

pub fn print(preview: &Preview, format: Format) -> Result<()> {
    preview.error.iter().for_each(terminal::error);
    match format {
        Format::Json => terminal::print_json(&Versioned { format_version: FORMAT_VERSION, dry_run: true, preview }),
        Format::Text if preview.error.is_some() => Ok(()),
        Format::Text => terminal::print(&describe(preview)),
    }
}

fn describe(preview: &Preview) -> String {
    let name = |table: &TablePreview| printable(&format!("{}.{}", table.schema, table.table)).into_owned();
    let or =
        |columns: &[String], none: &str| if columns.is_empty() { none.into() } else { some_of(columns, usize::MAX) };
    let mut rows = vec![text::header(&["table", "target", "key", "method", "sharded by", "~rows", "~shards"])];
    let mut notes = String::new();
    for table in &preview.tables {
        let mut row = vec![name(table), table.target.clone()];
        row.extend(match &table.method {
            Some(method) => [
                or(&table.key, "(whole row)"),
                method.clone(),
                or(&table.shard_columns, "(nothing)"),
                number(table.estimated_rows),
                number(table.estimated_shards),
            ],
            None => ["-"; 5].map(str::to_owned),
        });
        rows.push(row);
        let errors = table.error.iter().map(|error| (style("error").red(), &error.message));
        let lines = errors.chain(table.warnings.iter().map(|warning| (style("warning").yellow(), warning)));
        let lines: String = lines.map(|(level, message)| format!("  {level}: {}\n", printable(message))).collect();
        if !lines.is_empty() {
            notes += &format!("\n{}\n{lines}", style(format!("{} in {}", name(table), table.target)).bold());
        }
    }
    let lists = [("excluded", &preview.excluded_tables), ("schemas not compared", &preview.schemas_not_compared)];
    let lists = lists.iter().filter(|(_, items)| !items.is_empty()).map(|(title, items)| (*title, or(items, "")));
    let warnings = count(preview.tables.iter().map(|table| table.warnings.len() as u64).sum(), "warning");
    let errors = count(preview.tables.iter().filter(|table| table.error.is_some()).count() as u64, "error");
    format!(
        "{}{notes}\n{}{}: no rows were compared; {warnings}, {errors}\n",
        text::table(&rows, &[Left, Left, Left, Left, Left, Right, Right]),
        text::fields(lists.collect()),
        style("dry run").bold()
    )
}
