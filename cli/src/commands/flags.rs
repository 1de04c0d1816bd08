//! Flags that several commands take.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use rowcall_common::spec::{JobSpec, Limits, ShardBy, TableSpec, WindowSpec};
use rowcall_common::window::parse_duration;
use rowcall_common::{Code, Result};

use crate::cluster::ARCHIVE_ROOT_VARIABLE;
use crate::output::Format;

#[derive(clap::Args)]
pub struct FormatFlag {
    /// How to print it
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rows")]
pub struct RowFlags {
    /// A SQL condition that every side applies
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    filter: Option<String>,

    /// The column that --from and --to apply to
    #[arg(long, value_name = "COLUMN")]
    time_column: Option<String>,

    /// Only rows from this time on: 2031-03-01, "2031-03-01 08:00:00", RFC 3339, or relative, as in -24h
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,

    /// Only rows before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,

    /// For times without an offset, and to compare a zoned column with a plain one [default: the source's]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<String>,
}

impl RowFlags {
    pub fn apply(&self, job: JobSpec) -> Result<JobSpec> {
        Ok(JobSpec { filter: self.filter.clone(), window: self.window()?, time_zone: self.time_zone.clone(), ..job })
    }

    fn window(&self) -> Result<Option<WindowSpec>> {
        match self.time_column.clone() {
            Some(column) => Ok(Some(WindowSpec { column, from: self.from.clone(), to: self.to.clone() })),
            None if self.from.is_none() && self.to.is_none() => Ok(None),
            None => Err(Code::Invalid.error("--from and --to need --time-column, the column that they apply to")),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shards and load")]
pub struct LoadFlags {
    /// What to split tables by [default: time, if --time-column is indexed on every side, else key]
    #[arg(long, value_enum, value_name = "WHAT", ignore_case = true)]
    shard_by: Option<ShardByFlag>,

    /// Rows in a shard. Any number gives the same answer
    #[arg(long, value_name = "N")]
    shard_rows: Option<u64>,

    /// Connections to each database, over all workers together [default: 4]
    #[arg(long, value_name = "N")]
    max_connections: Option<u32>,

    /// Retry a side that sends nothing for this long, beyond what its shard's size explains [default: 20s]
    #[arg(long, value_name = "DURATION")]
    stall_timeout: Option<String>,

    /// Read at most this many rows a second from each database
    #[arg(long, value_name = "N")]
    max_rows_per_second: Option<u64>,

    /// Stop after this long, such as 2h. The job is then incomplete, and `job rerun` goes on
    #[arg(long, value_name = "DURATION")]
    max_duration: Option<String>,

    /// Submitting the same job again under this key follows the first one instead of starting another
    #[arg(long, value_name = "KEY", help_heading = "Cluster")]
    idempotency_key: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ShardByFlag {
    Key,
    Time,
}

impl LoadFlags {
    pub fn apply(&self, job: JobSpec) -> Result<JobSpec> {
        let (shard_by, shard_rows, idempotency_key) = (self.shard_by(), self.shard_rows, self.idempotency_key.clone());
        Ok(JobSpec { shard_by, shard_rows, idempotency_key, limits: self.limits()?, ..job })
    }

    fn shard_by(&self) -> Option<ShardBy> {
        self.shard_by.map(|flag| match flag {
            ShardByFlag::Key => ShardBy::Key,
            ShardByFlag::Time => ShardBy::Time,
        })
    }

    fn limits(&self) -> Result<Limits> {
        let positive =
            |flag, text: &Option<String>| match text.as_deref().map(|text| duration(flag, text)).transpose()? {
                Some(Duration::ZERO) => Err(Code::Invalid.error(format!("{flag} must be more than zero"))),
                duration => Ok(duration),
            };
        Ok(Limits {
            max_connections: self.max_connections,
            stall_timeout: positive("--stall-timeout", &self.stall_timeout)?,
            max_rows_per_second: self.max_rows_per_second,
            max_duration: positive("--max-duration", &self.max_duration)?,
        })
    }
}

#[derive(clap::Args)]
pub struct SettleFlag {
    /// How long a lagging target may take to catch up [default: 3s, and only if the source is being written to]
    #[arg(long, value_name = "DURATION", overrides_with = "settle", help_heading = "Rows")]
    settle: Option<String>,
}

impl SettleFlag {
    pub fn duration(&self) -> Result<Option<Duration>> {
        self.settle.as_deref().map(|text| duration("--settle", text)).transpose()
    }
}

#[derive(clap::Args)]
pub struct ArchiveRootFlag {
    /// The volume of file archives, within which a job may name a folder
    #[arg(long, value_name = "DIR", env = ARCHIVE_ROOT_VARIABLE)]
    pub archive_root: Option<PathBuf>,
}

pub fn duration(flag: &str, text: &str) -> Result<Duration> {
    parse_duration(text).map_err(|error| error.within(flag))
}

/// Reads `NAME` or `NAME=OTHER`.
pub fn table(text: &str) -> Result<TableSpec> {
    match split_outside_quotes(text, '=')[..] {
        [name] if !name.is_empty() => Ok(TableSpec { name: name.into(), target_name: None }),
        [name, other] if !name.is_empty() && !other.is_empty() => {
            Ok(TableSpec { name: name.into(), target_name: Some(other.into()) })
        }
        _ => Err(Code::Invalid.error(format!("--table takes NAME or NAME=OTHER, not {text:?}"))),
    }
}

/// Joins the comma-separated lists of a repeated flag. An item in double quotes may hold commas.
pub fn list(flag: &str, lists: &[String]) -> Result<Vec<String>> {
    let items: Vec<_> = lists.iter().flat_map(|list| split_outside_quotes(list, ',')).map(unquote).collect();
    if items.iter().any(String::is_empty) {
        return Err(Code::Invalid.error(format!("{flag} has an empty item; separate items with single commas")));
    }
    Ok(items)
}

pub fn unquote(item: &str) -> String {
    let quoted = item.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.map_or_else(|| item.to_owned(), |name| name.replace(r#""""#, r#"""#))
}

fn split_outside_quotes(text: &str, separator: char) -> Vec<&str> {
    let mut quoted = false;
    let is_separator = |c| {
        quoted ^= c == '"';
        c == separator && !quoted
    };
    text.split(is_separator).map(str::trim).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_separator_inside_quotes_is_part_of_the_name() {
        assert_eq!(table(r#""a=b"=c"#), Ok(TableSpec { name: r#""a=b""#.into(), target_name: Some("c".into()) }));
        assert_eq!(list("--key", &[r#"a, "b,c""#.into(), "d".into()]).unwrap(), ["a", "b,c", "d"]);
    }

    #[test]
    fn an_empty_name_is_refused_rather_than_read_as_everything() {
        for text in ["", "=b", "a=", "a=b=c"] {
            assert_eq!(table(text).unwrap_err().code, Code::Invalid);
        }
        assert_eq!(list("--columns", &[String::new()]).unwrap_err().code, Code::Invalid);
    }
}
