//! What a job's first run found it to mean. A rerun keeps that, so its tables and window stay the same.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rowcall_common::check::Rule;
use rowcall_common::plan::Clock;
use rowcall_common::schema::{ListedTable, TableName};
use rowcall_common::spec::{JobSpec, Lane, NO_MAJORITY, Side, Work};
use rowcall_common::{Result, names};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Survey {
    pub clock: Clock,
    pub tables: Vec<TablePair>,
    pub source_schema: Option<String>,
    pub schemas_not_compared: Vec<String>,
    pub excluded: Vec<TableName>,
    pub target_only_tables: BTreeMap<Side, Vec<TableName>>,
    /// A check's, by lane.
    pub rules: Vec<SurveyedRule>,
    /// An archive's or a restore's, by lane.
    pub moves: Vec<SurveyedMove>,
    /// From when relative times count.
    pub now: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SurveyedMove {
    /// Of its own table, or of the one that it follows.
    pub position: usize,
    pub table: TablePair,
    /// To restore: its folder within the archive.
    pub shelf: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SurveyedRule {
    /// Of its table.
    pub position: usize,
    /// Empty for the table's own.
    pub key: Vec<String>,
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct TablePair {
    pub source: TableName,
    /// `None` for each target's default schema.
    pub target_schema: Option<String>,
    /// The user named the target's schema, rather than the source's carrying over.
    pub schema_is_named: bool,
    pub target_name: String,
    /// Places in the job's settings for tables.
    #[serde(default)]
    pub settings: Vec<usize>,
    /// What is wrong with the job's words for this table. If they match none, `source` holds the words.
    #[serde(default)]
    pub fault: Option<String>,
}

impl Survey {
    /// Each table's place, with each of its lanes.
    pub(crate) fn lanes(&self, spec: &JobSpec) -> Vec<(usize, Lane)> {
        let lanes = match spec.work {
            Work::Compare => 1..spec.databases.len(),
            Work::Vote(_) => 0..spec.databases.len() + 1,
            Work::Check(_) => return self.rules.iter().map(|rule| rule.position).zip(0..).collect(),
            Work::Archive(_) | Work::Restore(_) => return self.moves.iter().map(|it| it.position).zip(0..).collect(),
        };
        (0..self.tables.len()).flat_map(|position| lanes.clone().map(move |lane| (position, lane))).collect()
    }

    pub(crate) fn label<'a>(&'a self, spec: &'a JobSpec, lane: Lane) -> &'a str {
        match &spec.work {
            Work::Compare | Work::Vote(_) => spec.databases.get(lane).map_or(NO_MAJORITY, |database| &database.label),
            Work::Check(_) => &self.rules[lane].rule.name,
            Work::Archive(moving) if !moving.to_database => "files",
            Work::Archive(_) => &spec.databases[1].label,
            Work::Restore(_) => &spec.databases[0].label,
        }
    }

    pub(crate) fn table(&self, position: usize, lane: Lane) -> &TableName {
        &self.moves.get(lane).map_or(&self.tables[position], |it| &it.table).source
    }

    /// The label that a user means.
    pub(crate) fn find_label<'a>(&'a self, spec: &'a JobSpec, wanted: &str) -> Result<&'a str> {
        let labels: BTreeSet<_> = self.lanes(spec).into_iter().map(|(_, lane)| self.label(spec, lane)).collect();
        let (what, labels) = (spec.kind().lane(), labels.iter().copied());
        let found = names::find(what, wanted, labels.clone())?.and_then(|place| labels.clone().nth(place));
        found.ok_or_else(|| names::not_found(what, wanted, labels))
    }

    pub(crate) fn select(&self, pattern: &str) -> Result<Vec<TableName>> {
        let listed = self.tables.iter().map(|pair| ListedTable { name: pair.source.clone(), is_base: true });
        names::select_tables(pattern, None, &listed.collect::<Vec<_>>())
    }
}
