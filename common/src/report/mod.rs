//! What a job found. The JSON form of [`Report`] is what `--format json` prints.

mod moves;
mod results;
mod rule;
mod vote;
mod wording;

use jiff::Timestamp;
pub use results::{JobKind, Results};
pub use rule::RuleOutcome;
use serde::{Deserialize, Serialize};

use crate::Error;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub format_version: u32,
    /// Empty if the job was refused before it had an id.
    pub job: String,
    pub state: JobState,
    pub verdict: Verdict,
    pub scope: Scope,
    /// The source, then the targets.
    pub databases: Vec<ReportedDatabase>,
    pub filter: Option<String>,
    pub window: Option<ReportedWindow>,
    pub time_zone: Option<String>,
    /// Columns that `--ignore` or `--columns` left out, each as `table.column`.
    pub ignored: Vec<String>,
    /// The tolerances in force.
    pub tolerated: Vec<String>,
    /// Sentences on what would explain the differences, or on how the job was run.
    pub hints: Vec<String>,
    pub schemas_not_compared: Vec<String>,
    /// Tables that only a target has, each as `target: schema.table`. They are not differences.
    pub target_only_tables: Vec<String>,
    pub shards: ShardCounts,
    #[serde(flatten)]
    pub results: Results,
    /// When the latest run started and ended.
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
    /// Why the job as a whole failed.
    pub error: Option<Error>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportedDatabase {
    pub label: String,
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportedWindow {
    pub column: String,
    /// RFC 3339, with the offset of the report's time zone.
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobState {
    Running,
    /// It ran to its end, which says nothing of its verdict.
    Finished,
    Cancelled,
    /// It finished the shards that it had begun, and waits for a rerun.
    Paused,
    /// The process that ran it is gone.
    Interrupted,
}

/// Ordered from best to worst, so the verdict of a whole is the greatest of its parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Equal,
    /// Only the rows' numbers were compared.
    CountsEqual,
    /// The keys that differed no longer do. Nothing else was read.
    Rechecked,
    Pass,
    /// Without `--apply`: nothing stands in the way, and nothing was written.
    Planned,
    /// Every matching row is in the destination, and still in the source.
    Copied,
    Restored,
    Moved,
    /// Some rows were not moved, each for a listed reason.
    Left,
    Different,
    Fail,
    Incomplete,
    /// Of one rule, what [`Self::Incomplete`] is of a job.
    Error,
}

/// What a verdict comes to, whatever the kind of job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Good,
    /// Everything was read, and something is wrong.
    Bad,
    Unchecked,
}

impl Verdict {
    pub fn grade(self) -> Grade {
        match self {
            Self::Equal | Self::CountsEqual | Self::Rechecked | Self::Pass => Grade::Good,
            Self::Planned | Self::Copied | Self::Restored | Self::Moved => Grade::Good,
            Self::Different | Self::Fail | Self::Left => Grade::Bad,
            Self::Incomplete | Self::Error => Grade::Unchecked,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Full,
    Filtered,
    Counts,
    Recheck,
}

/// A shard is done when it is done for every target, and failed when it failed for any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardCounts {
    pub total: u64,
    pub done: u64,
    pub failed: u64,
    /// How many the latest run or rerun executed.
    pub run: u64,
}

/// One lane of one table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableResult {
    pub schema: String,
    pub table: String,
    pub target: String,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub counts: Counts,
    /// Empty where the whole row is the key.
    pub key: Vec<String>,
    /// The columns that differ, most often first.
    pub changed_columns: Vec<ColumnCount>,
    pub structure: Vec<StructureNote>,
    pub read_from: Option<Timestamp>,
    pub read_until: Option<Timestamp>,
    /// Whether the source's server took writes, to any table, after the run began. True if it cannot tell.
    pub source_written: bool,
    /// Whether a majority, or a judge, found this node wrong.
    #[serde(skip_serializing)]
    pub outvoted: bool,
    /// In a check, where `target` is the rule's name.
    #[serde(skip_serializing)]
    pub rule: Option<RuleOutcome>,
    pub error: Option<Error>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub source_rows: u64,
    pub target_rows: u64,
    /// Source rows that the target holds too, the tolerated ones among them.
    pub matched: u64,
    /// Only the source has the key.
    pub missing: u64,
    /// Only the target has the key.
    pub extra: u64,
    pub changed: u64,
    /// Rows that matched only thanks to a tolerance.
    pub tolerated: u64,
    /// Keys that never held still, of which it is not known whether they differ.
    pub unsettled: u64,
    /// What is listed though it is no difference between two sides: keys with no majority, violations, or rows left.
    #[serde(skip_serializing_if = "is_zero")]
    pub flagged: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl TableResult {
    pub fn structural_differences(&self) -> u64 {
        self.structure.iter().filter(|note| note.is_difference).count() as u64
    }
}

impl Counts {
    pub fn differences(&self) -> u64 {
        self.missing + self.extra + self.changed + self.flagged
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.source_rows += other.source_rows;
        self.target_rows += other.target_rows;
        self.matched += other.matched;
        self.missing += other.missing;
        self.extra += other.extra;
        self.changed += other.changed;
        self.tolerated += other.tolerated;
        self.unsettled += other.unsettled;
        self.flagged += other.flagged;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnCount {
    pub column: String,
    pub rows: u64,
}

/// A way in which a target's table is built otherwise than the source's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StructureNote {
    pub kind: StructureKind,
    /// A whole sentence, such as `the target has no column phone`.
    pub message: String,
    /// Whether it makes the verdict `different`.
    pub is_difference: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StructureKind {
    MissingTable,
    MissingColumn,
    ExtraColumn,
    ColumnType,
    Nullability,
    Key,
    LaggingSequence,
    UnreadSequence,
    /// What a vote's judge said.
    Judged,
    RowCount,
    /// Why a rule on a table as a whole fails.
    Rule,
}

/// A job at a glance, for lists and progress bars.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    pub job: String,
    pub state: JobState,
    /// Known once the job has ended.
    pub verdict: Option<Verdict>,
    /// Such as `orders: main against replica, standby`.
    pub title: String,
    pub submitted: Timestamp,
    /// While true, `shards.total` still grows.
    pub planning: bool,
    pub shards: ShardCounts,
    /// Source rows that the latest run has read, those of shards under way among them.
    pub rows_read: u64,
    /// Source rows that the latest run has to read, by the servers' statistics.
    pub rows_estimated: u64,
    pub differences: u64,
    /// Why a running job makes no progress, such as having no workers.
    pub waiting_for: Option<String>,
}

/// The end of one shard for one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShardEvent {
    pub schema: String,
    pub table: String,
    pub target: String,
    /// Its number within the job.
    pub shard: u64,
    pub attempt: u64,
    pub counts: Counts,
    /// `None` if it is done.
    pub error: Option<Error>,
}
