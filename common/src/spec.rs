//! What a user asks for. The job store keeps it, less its secrets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::archive::MoveSpec;
use crate::check::CheckSpec;
use crate::report::JobKind;
use crate::{Code, Result};

/// A database's place in [`JobSpec::databases`].
pub type Side = usize;
pub const SOURCE: Side = 0;
/// One of the results that a read of a table serves. A target's or a node's lane is its side, and a vote has one
/// more after those, for what has no majority. In a check, a lane is a rule's number, and in a move a table's.
pub type Lane = usize;
/// Stands for a node's label in that lane.
pub const NO_MAJORITY: &str = "(no majority)";

pub const MAX_DATABASES: usize = 256;
const LONGEST_IDEMPOTENCY_KEY: usize = 256;
/// Fewer than any one connection can read.
const ROWS_PER_SECOND_IN_A_SLOT: u64 = 200_000;
pub const DEFAULT_MAX_CONNECTIONS: u32 = 4;
pub const DEFAULT_SETTLE: Duration = Duration::from_secs(3);
pub const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSpec {
    pub work: Work,
    /// The source, then the targets; or the nodes.
    pub databases: Vec<Database>,
    /// The sides that were given by name. The coordinator fills in their URLs, and at each run their secrets.
    pub names: BTreeMap<Side, String>,
    /// Empty means every table of the source's schema.
    pub tables: Vec<TableSpec>,
    pub all_schemas: bool,
    /// Empty means the primary key, else a non-null unique index, else the whole row.
    pub key: Vec<String>,
    /// Empty means every column.
    pub columns: Vec<String>,
    pub ignore: Vec<String>,
    /// A SQL condition that every side applies.
    pub filter: Option<String>,
    pub window: Option<WindowSpec>,
    pub time_zone: Option<String>,
    /// Each is `RULE` or `COLUMN:RULE`.
    pub tolerate: Vec<String>,
    /// By default time, where a window's column is indexed on every side, and otherwise key.
    pub shard_by: Option<ShardBy>,
    pub shard_rows: Option<u64>,
    pub method: Method,
    /// Compare only how many rows there are.
    pub counts: bool,
    pub fail_on: Vec<FailOn>,
    /// Present if the job is one of `rowcall.yaml`.
    pub named: Option<Arc<NamedJob>>,
    /// From the source's names to the targets'.
    pub renamed_columns: BTreeMap<String, String>,
    pub no_values: bool,
    /// How long a target may lag. By default [`DEFAULT_SETTLE`], and only where the source is being written to.
    pub settle: Option<Duration>,
    /// The job whose differing keys are all that this one reads.
    pub recheck_of: Option<String>,
    pub limits: Limits,
    /// Submitting the same job under the same key again gives the first one.
    pub idempotency_key: Option<String>,
}

/// The kind of job, with what only that kind takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Work {
    #[default]
    Compare,
    Vote(VoteSpec),
    Check(CheckSpec),
    Archive(MoveSpec),
    Restore(MoveSpec),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct VoteSpec {
    /// A query whose rows are voted on, in place of tables.
    pub sql: Option<String>,
    /// The name of a command in the coordinator's `rowcall.yaml`, which decides in place of the majority.
    pub judge: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Database {
    /// Names it in reports.
    pub label: String,
    /// Complete in itself: it holds no password and refers to no file or variable.
    pub url: String,
    #[serde(skip)]
    pub secrets: Secrets,
}

/// What the client read from its URL, variables and files. Certificates and keys are PEM.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    pub password: Option<SecretString>,
    pub root_certificates: Option<String>,
    pub client_certificate: Option<String>,
    pub client_key: Option<SecretString>,
}

impl Secrets {
    pub fn has_certificates(&self) -> bool {
        self.root_certificates.is_some() || self.client_certificate.is_some() || self.client_key.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableSpec {
    /// As the source calls it. May be schema-qualified, quoted or a glob.
    pub name: String,
    /// As the targets call it, if otherwise.
    pub target_name: Option<String>,
}

/// What only a job of `rowcall.yaml` can say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedJob {
    pub name: String,
    /// Where tables are sought, instead of the source's default schema.
    pub schemas: Vec<String>,
    pub renamed_schemas: BTreeMap<String, String>,
    pub exclude: Vec<String>,
    /// Where several match a table, the later one wins.
    pub settings: Vec<TableSettings>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableSettings {
    pub tables: TableSpec,
    pub renamed_columns: BTreeMap<String, String>,
    pub key: Vec<String>,
    pub columns: Vec<String>,
    pub ignore: Vec<String>,
    pub filter: Option<String>,
    pub tolerate: Vec<String>,
}

/// Findings that are only noted unless a job asks for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FailOn {
    Structure,
    Sequences,
}

/// A half-open time window, as typed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSpec {
    pub column: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ShardBy {
    Key,
    Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    #[default]
    Auto,
    Rows,
    Hash,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// For each database, over all workers together.
    pub max_connections: Option<u32>,
    /// How long a side may send nothing, beyond what its shard's size explains, before it is tried again.
    pub stall_timeout: Option<Duration>,
    /// On each side, over all workers together.
    pub max_rows_per_second: Option<u64>,
    /// For each run.
    pub max_duration: Option<Duration>,
}

/// Which jobs to delete.
pub enum Pruning {
    Jobs(Vec<String>),
    OlderThan(Duration),
}

impl Limits {
    /// Under a limit on the rate: how many shards may run at once, and how many rows a second each may read.
    pub fn pace(&self) -> Option<(u32, u64)> {
        let rate = self.max_rows_per_second?;
        let most = self.max_connections.unwrap_or(DEFAULT_MAX_CONNECTIONS);
        let slots = rate.div_ceil(ROWS_PER_SECOND_IN_A_SLOT).clamp(1, most.max(1).into());
        Some((slots as u32, rate / slots))
    }
}

impl JobSpec {
    pub fn names_by_side(names: Vec<Option<String>>) -> BTreeMap<Side, String> {
        names.into_iter().enumerate().filter_map(|(side, name)| Some((side, name?))).collect()
    }

    pub fn kind(&self) -> JobKind {
        match self.work {
            Work::Compare => JobKind::Compare,
            Work::Vote(_) => JobKind::Vote,
            Work::Check(_) => JobKind::Check,
            Work::Archive(_) => JobKind::Archive,
            Work::Restore(_) => JobKind::Restore,
        }
    }

    pub fn vote(&self) -> Option<&VoteSpec> {
        if let Work::Vote(vote) = &self.work { Some(vote) } else { None }
    }

    pub fn check(&self) -> Option<&CheckSpec> {
        if let Work::Check(check) = &self.work { Some(check) } else { None }
    }

    pub fn moving(&self) -> Option<&MoveSpec> {
        if let Work::Archive(moving) | Work::Restore(moving) = &self.work { Some(moving) } else { None }
    }

    /// Whether there is a window, and it has an end.
    pub fn is_bounded_in_time(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.from.is_some() || window.to.is_some())
    }

    /// The entries at these places in [`NamedJob::settings`].
    pub fn settings<'a>(&'a self, places: &'a [usize]) -> impl Iterator<Item = &'a TableSettings> {
        places.iter().filter_map(|place| self.named.as_ref()?.settings.get(*place))
    }

    /// The job as it applies to a table that has these settings of its own.
    pub fn for_table(&self, settings: &[usize]) -> Self {
        let mut spec = Self { tables: Vec::new(), ..self.clone() };
        for own in self.settings(settings) {
            for (list, own) in [(&mut spec.key, &own.key), (&mut spec.columns, &own.columns)] {
                if !own.is_empty() {
                    list.clone_from(own);
                }
            }
            spec.ignore.extend(own.ignore.clone());
            spec.tolerate.extend(own.tolerate.clone());
            spec.renamed_columns.extend(own.renamed_columns.clone());
            spec.filter = match (spec.filter, &own.filter) {
                (Some(general), Some(own)) => Some(format!("({general}\n) AND ({own}\n)")),
                (general, own) => general.or(own.clone()),
            };
        }
        spec
    }

    /// Refuses what is wrong whatever the databases hold.
    pub fn validate(&self) -> Result<()> {
        let invalid = |message: String| Err(Code::Invalid.error(message));
        match self.work {
            _ if (2..=MAX_DATABASES).contains(&self.databases.len()) => {}
            Work::Compare => {
                return invalid(format!("a comparison takes one source and 1 to {} targets", MAX_DATABASES - 1));
            }
            Work::Vote(_) => return invalid(format!("a vote takes 2 to {MAX_DATABASES} nodes")),
            _ if self.databases.len() > MAX_DATABASES => {
                return invalid(format!("a job takes at most {MAX_DATABASES} databases"));
            }
            _ => {}
        }
        for (side, Database { label, .. }) in self.databases.iter().enumerate() {
            if !is_label(label) {
                return invalid(format!("the label {label:?} may hold only letters, digits, _ and -"));
            }
            if self.databases[..side].iter().any(|earlier| earlier.label == *label) {
                return invalid(format!("the label {label} names two databases; give each its own"));
            }
        }
        if self.shard_rows == Some(0)
            || self.limits.max_connections == Some(0)
            || self.limits.max_rows_per_second == Some(0)
        {
            return invalid("--shard-rows, --max-connections and --max-rows-per-second must be at least 1".into());
        }
        if self.idempotency_key.as_ref().is_some_and(|key| !(1..=LONGEST_IDEMPOTENCY_KEY).contains(&key.len())) {
            return invalid(format!("an idempotency key takes 1 to {LONGEST_IDEMPOTENCY_KEY} bytes"));
        }
        if self.filter.as_ref().is_some_and(|filter| filter.trim().is_empty()) {
            return invalid("--where is empty; leave it out to compare every row".into());
        }
        if self.shard_by == Some(ShardBy::Time) && self.window.is_none() {
            return invalid("--shard-by time needs --time-column".into());
        }
        match &self.work {
            Work::Compare => Ok(()),
            Work::Vote(vote) => vote.validate(self),
            Work::Check(check) => check.validate(self),
            Work::Archive(moving) => moving.validate_archive(self),
            Work::Restore(moving) => moving.validate_restore(self),
        }
    }
}

impl VoteSpec {
    fn validate(&self, spec: &JobSpec) -> Result<()> {
        let own_settings = spec.named.iter().flat_map(|named| &named.settings);
        let is_renamed = spec.tables.iter().any(|table| table.target_name.is_some())
            || spec.named.as_ref().is_some_and(|named| !named.renamed_schemas.is_empty())
            || own_settings.clone().any(|own| own.tables.target_name.is_some() || !own.renamed_columns.is_empty());
        let names_tables = !spec.tables.is_empty() || spec.all_schemas || own_settings.count() > 0;
        let fault = match self {
            _ if is_renamed => "a vote has no source whose names could differ from the others'; rename nothing",
            Self { sql: Some(sql), .. } if sql.trim().is_empty() => "--sql is empty",
            Self { sql: Some(_), .. } if names_tables => {
                "--sql names its own tables; leave out --table and --all-schemas"
            }
            Self { sql: None, judge: Some(_) } => "--judge needs --sql, the query whose rows it judges",
            Self { judge: Some(_), .. } if spec.counts || !spec.tolerate.is_empty() => {
                "a judge decides by itself what is equal; leave out --counts and --tolerate"
            }
            _ => return Ok(()),
        };
        Err(Code::Invalid.error(fault))
    }
}

pub fn is_label(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
}
