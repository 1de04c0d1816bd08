//! Data-quality rules: what they say, and what each means for a value.
//!
//! A server only sends cells, and evaluates the user's own SQL. Every other rule is decided by [`Tester`], so it means
//! the same whatever the server's patterns, escapes or collations.

mod date_format;
mod file;
pub mod fits;
mod pattern;
mod tester;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use file::{parse_rules, rule_text};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
pub use tester::{Sentence, Tester};

use crate::schema::Column;
use crate::spec::{JobSpec, Lane, MAX_DATABASES, Side};
use crate::text::{count, number};
use crate::value::{Decimal, Kind};
use crate::{Code, Result};

/// The job's first database is the one that is checked. The baseline comes next, then the target of `fits`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckSpec {
    /// The text of a rule file.
    pub rules: Option<String>,
    /// Where a job of `rowcall.yaml` reads that text at each start.
    pub rules_file: Option<PathBuf>,
    pub has_baseline: bool,
    pub fits: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableRules {
    /// May be schema-qualified or a glob.
    pub table: String,
    pub key: Vec<String>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub name: String,
    pub test: Test,
    pub columns: Vec<String>,
    pub severity: Severity,
    /// A SQL condition on the rows to examine.
    pub filter: Option<String>,
    pub threshold: Threshold,
    /// Otherwise a NULL is skipped.
    pub nulls_fail: bool,
    pub empty_is_null: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Severity {
    #[default]
    Block,
    Warn,
    Info,
}

/// How many violations still pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Threshold {
    Rows(u64),
    /// Of the rows examined.
    Billionths(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Test {
    NotNull,
    RegexMatch {
        pattern: String,
    },
    LengthRange {
        min: Option<u64>,
        max: Option<u64>,
        unit: Unit,
    },
    EnumIn {
        values: Vec<String>,
    },
    Range {
        min: Option<String>,
        max: Option<String>,
    },
    ValidDate {
        formats: Vec<String>,
    },
    /// Digits after the point, of a number or of a time's seconds.
    Scale {
        max: u32,
    },
    /// Has an equal of this kind.
    Converts {
        to: Kind,
    },
    /// SQL that is true of a violating row.
    Condition {
        violation: String,
    },
    /// SQL that returns the violating rows.
    Query {
        sql: String,
    },
    Unique,
    ForeignKey {
        table: String,
        columns: Vec<String>,
    },
    RowCount {
        min: Option<u64>,
        max: Option<u64>,
    },
    Freshness {
        max_age: Duration,
    },
    TableExists,
    IndexValid {
        index: Option<String>,
    },
    /// What two catalogs say between them, with no row read.
    Given {
        fault: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Characters,
    /// In UTF-8.
    Bytes,
    /// One for ASCII and two for the rest, as in GBK.
    DoubleBytes,
}

/// What a worker needs beyond a plan's shards. Each map has the checked side and the baseline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckPlan {
    /// For relative bounds.
    pub now: Timestamp,
    /// What names a row in a violation. Empty where the table has no key.
    pub row_key: BTreeMap<Side, Vec<Column>>,
    pub rules: BTreeMap<Lane, PlannedRule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedRule {
    pub rule: Rule,
    /// Those that a violation shows.
    pub columns: BTreeMap<Side, Vec<Column>>,
}

/// The place in a plan's sides of a second table in the same database: a foreign key's parent, or a rule's query.
pub fn second(side: Side) -> Side {
    side + MAX_DATABASES
}

impl CheckSpec {
    pub fn baseline(&self) -> Option<Side> {
        self.has_baseline.then_some(1)
    }

    pub fn target(&self) -> Option<Side> {
        self.fits.then_some(1 + usize::from(self.has_baseline))
    }

    pub fn tables(&self) -> Result<Vec<TableRules>> {
        self.rules.as_deref().map_or(Ok(Vec::new()), parse_rules)
    }

    pub(crate) fn validate(&self, spec: &JobSpec) -> Result<()> {
        let fault = if spec.databases.len() != 1 + usize::from(self.has_baseline) + usize::from(self.fits) {
            "a check takes one database, then one each for --baseline and --fits if it has them"
        } else if self.rules.is_none() && self.rules_file.is_none() && !self.fits {
            "there is nothing to check; give --rules FILE, or --fits DB"
        } else if !self.fits && (!spec.tables.is_empty() || spec.all_schemas) {
            "--table and --all-schemas choose the tables for --fits; a rule file names its own"
        } else {
            return self.tables().map(drop);
        };
        Err(Code::Invalid.error(fault))
    }
}

impl Rule {
    pub fn new(name: String, test: Test, columns: Vec<String>) -> Self {
        let (severity, threshold) = (Severity::Block, Threshold::Rows(0));
        Self { name, test, columns, severity, filter: None, threshold, nulls_fail: false, empty_is_null: false }
    }

    /// Whether it holds SQL of the user's, which may fail or take any time.
    pub fn has_sql(&self) -> bool {
        self.filter.is_some() || matches!(self.test, Test::Condition { .. })
    }

    /// Why a rule on a table as a whole fails, given the rows that were examined and the newest one's time.
    pub fn fault_of_table(&self, rows: u64, newest: Option<Timestamp>, now: Timestamp) -> Option<String> {
        match self.test {
            Test::RowCount { min: Some(min), .. } if rows < min => {
                Some(format!("{}, fewer than {}", count(rows, "row"), number(min)))
            }
            Test::RowCount { max: Some(max), .. } if rows > max => {
                Some(format!("{}, more than {}", count(rows, "row"), number(max)))
            }
            Test::Freshness { max_age } => match newest.map(|newest| now.duration_since(newest)) {
                None => Some("no row has a time".to_owned()),
                Some(age) if age.is_negative() || age.unsigned_abs() <= max_age => None,
                Some(age) => {
                    Some(format!("the newest row is {:#} old", jiff::SignedDuration::from_secs(age.as_secs().max(1))))
                }
            },
            _ => None,
        }
    }
}

impl Threshold {
    fn parse(text: &str) -> Option<Self> {
        let Some(percent) = text.trim().strip_suffix('%') else { return text.trim().parse().ok().map(Self::Rows) };
        let billionths = Decimal::parse(&format!("{}e7", percent.trim())).ok()?.to_int()?;
        (0..=1_000_000_000).contains(&billionths).then_some(Self::Billionths(billionths as u64))
    }

    pub fn allows(self, violations: u64, rows: u64) -> bool {
        match self {
            Self::Rows(most) => violations <= most,
            Self::Billionths(part) => u128::from(violations) * 1_000_000_000 <= u128::from(rows) * u128::from(part),
        }
    }
}

impl Test {
    /// As a rule file spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::NotNull => "NotNull",
            Self::RegexMatch { .. } => "RegexMatch",
            Self::LengthRange { .. } => "LengthRange",
            Self::EnumIn { .. } => "EnumIn",
            Self::Range { .. } => "Range",
            Self::ValidDate { .. } => "ValidDate",
            Self::Scale { .. } => "Scale",
            Self::Converts { .. } => "Converts",
            Self::Condition { .. } | Self::Query { .. } => "CustomSql",
            Self::Unique => "Unique",
            Self::ForeignKey { .. } => "ForeignKey",
            Self::RowCount { .. } => "RowCount",
            Self::Freshness { .. } => "Freshness",
            Self::TableExists => "TableExists",
            Self::IndexValid { .. } => "IndexValid",
            Self::Given { .. } => "Structure",
        }
    }

    /// Whether the catalog alone answers it.
    pub fn reads_no_rows(&self) -> bool {
        matches!(self, Self::TableExists | Self::IndexValid { .. } | Self::Given { .. })
    }

    /// Whether it passes or fails as a whole, with no row to blame.
    pub fn is_on_the_table(&self) -> bool {
        self.reads_no_rows() || matches!(self, Self::RowCount { .. } | Self::Freshness { .. })
    }

    /// Whether it needs shards of its own, instead of the scan that a table's other rules share.
    pub fn stands_alone(&self) -> bool {
        matches!(self, Self::Query { .. } | Self::Unique | Self::ForeignKey { .. })
    }
}
