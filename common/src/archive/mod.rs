//! Moving rows: what a user asks for, and what a worker is told.
//!
//! A source delete commits only if exactly those row versions are already durable in the destination, were written
//! there by this archive, and read back equal, with no tolerance.

mod carrier;
mod row_json;

use std::time::Duration;

pub use carrier::Carrier;
use jiff::Timestamp;
use jiff::tz::TimeZone;
pub use row_json::RowJson;
use serde::{Deserialize, Serialize};

use crate::check::Rule;
use crate::schema::{Column, Referrer, Server, Table};
use crate::spec::{JobSpec, Lane, ShardBy, Side};
use crate::value::{KeyCodec, KeyColumn};
use crate::{Code, Error, Result};

pub const DEFAULT_BATCH_ROWS: u64 = 10_000;
const MOST_BATCH_ROWS: u64 = 100_000;

/// An archive's databases are the source, the destination if it is one, then the replicas. A restore has only one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MoveSpec {
    /// Otherwise nothing is written.
    pub apply: bool,
    /// Of files. With a destination database too, they are a backup.
    pub folder: Option<String>,
    pub to_database: bool,
    pub keep: bool,
    pub create: bool,
    pub follow: bool,
    pub batch_rows: Option<u64>,
    pub max_lag: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Move,
    Copy,
    Restore,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MovePlan {
    pub mode: Mode,
    pub spec: MoveSpec,
    /// Sorts after those of earlier runs, whose workers it fences.
    pub run: String,
    /// No batch begins after this.
    pub stop_at: Option<Timestamp>,
    /// A table, then those that follow it, each after all its parents.
    pub routes: Vec<Route>,
}

/// One table's way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub lane: Lane,
    pub source: Table,
    pub server: Engine,
    /// The key first.
    pub columns: Vec<Column>,
    pub key_len: usize,
    /// Names the source table for good, whatever the URL or the job.
    pub origin: String,
    pub can_skip_locked: bool,
    /// The foreign keys by which its rows follow, each with the place of the parent's route.
    pub parents: Vec<(usize, Referrer)>,
    /// Foreign keys of rows that stay, and so keep the rows that they refer to.
    pub keepers: Vec<Referrer>,
    /// `None` for files alone, and in a rehearsal of `--create`.
    pub target: Option<Target>,
    /// To restore: the table's folder, and the rows of each of its parts.
    pub shelf: Option<(String, Vec<u64>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    pub engine: String,
    pub mode: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub table: Table,
    /// For each of the route's columns.
    pub columns: Vec<Column>,
    /// Those that the server computes are only read back.
    pub generated: Vec<String>,
    /// What a value must obey to arrive unchanged.
    pub rules: Vec<Rule>,
    pub referrers: Vec<Referrer>,
    pub largest_row: u64,
}

impl Engine {
    pub fn of(server: &Server) -> Self {
        Self { engine: server.engine.clone(), mode: server.mode.clone() }
    }

    pub fn server(&self) -> Server {
        Server { engine: self.engine.clone(), mode: self.mode.clone(), ..Server::default() }
    }
}

impl Route {
    pub fn key(&self) -> &[Column] {
        &self.columns[..self.key_len]
    }

    pub fn own_keys(&self) -> KeyCodec {
        let column = |Column { kind, .. }: &Column| KeyColumn {
            kind: kind.clone(),
            common: kind.clone(),
            tolerances: Default::default(),
        };
        KeyCodec::new(self.key().iter().map(column).collect(), TimeZone::UTC)
    }

    /// To its destination table, if it has one.
    pub fn carrier(&self, zone: &TimeZone) -> Result<Option<Carrier<'_>>> {
        self.target
            .as_ref()
            .map(|it| Carrier::new([&self.columns, &it.columns], self.key_len, &it.rules, zone))
            .transpose()
    }
}

impl Target {
    pub fn objection(&self, carrier: &mut Carrier, row: &[u8]) -> Result<Option<String>> {
        if row.len() as u64 > self.largest_row {
            return Ok(Some("it is larger than the destination takes in one statement".to_owned()));
        }
        carrier.objection(row)
    }
}

impl MoveSpec {
    pub fn first_replica(&self) -> Side {
        1 + usize::from(self.to_database)
    }

    pub(crate) fn validate_archive(&self, spec: &JobSpec) -> Result<()> {
        let is_limited = spec.filter.is_some() || spec.window.as_ref().is_some_and(|window| window.to.is_some());
        self.refuse(
            spec,
            match self {
                Self { to_database: false, folder: None, .. } => {
                    "an archive needs a destination: a database or file:DIR"
                }
                _ if spec.databases.len() < self.first_replica() => "an archive takes a source, then a destination",
                _ if spec.tables.is_empty() => "name the tables to archive with --table",
                Self { keep: false, .. } if !is_limited => {
                    "say which rows to move, with --where or with --time-column and --to"
                }
                Self { to_database: false, create: true, .. } => {
                    "--create makes a table, so it needs a database as the destination"
                }
                Self { max_lag: None, .. } if spec.databases.len() > self.first_replica() => {
                    "--replica needs --max-lag"
                }
                _ if spec.shard_by == Some(ShardBy::Time) => "an archive is always sharded by key",
                _ => "",
            },
        )
    }

    pub(crate) fn validate_restore(&self, spec: &JobSpec) -> Result<()> {
        self.refuse(
            spec,
            match self {
                _ if self.folder.is_none() || spec.databases.len() != 1 => "a restore takes a folder and one database",
                _ if spec.filter.is_some() || spec.window.is_some() => {
                    "a restore loads whole files, so it takes no filter"
                }
                _ => "",
            },
        )
    }

    fn refuse(&self, spec: &JobSpec, fault: &str) -> Result<()> {
        let fault = match self.batch_rows {
            _ if !fault.is_empty() => fault.to_owned(),
            Some(rows) if !(1..=MOST_BATCH_ROWS).contains(&rows) => {
                format!("--batch-rows takes 1 to {MOST_BATCH_ROWS}")
            }
            _ if self.folder.as_deref() == Some("") => "the folder has no name; write file:DIR".to_owned(),
            _ if !spec.tolerate.is_empty() => "a move takes no tolerances".to_owned(),
            _ => return Ok(()),
        };
        Err(Code::Invalid.error(fault))
    }
}

pub fn overtaken() -> Error {
    Code::Conflict.error("a later archive of this table has taken over")
}

pub fn fenced() -> Error {
    Code::Busy.error("another attempt has taken over this shard")
}

/// Bounds on some canonical keys, in hexadecimal, short enough for a ledger to hold.
pub fn span<'a>(keys: impl Iterator<Item = &'a [u8]> + Clone) -> [String; 2] {
    const START_BYTES: usize = 100;
    [keys.clone().min(), keys.max()]
        .map(Option::unwrap_or_default)
        .map(|key| hex::encode(&key[..key.len().min(START_BYTES)]))
}
