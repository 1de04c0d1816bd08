//! Every kind of job has a result for each lane of each table. Only their JSON form differs.

use std::ops::Deref;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use super::TableResult;
use super::moves::MoveResult;
use super::rule::RuleResult;
use super::vote::VoteResult;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobKind {
    #[default]
    Compare,
    Vote,
    Check,
    Archive,
    Restore,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Results {
    pub kind: JobKind,
    /// By table, then by lane, in the order given.
    #[serde(rename = "results")]
    pub lanes: Vec<TableResult>,
}

impl Results {
    pub fn by_table(&self) -> impl Iterator<Item = &[TableResult]> {
        self.lanes.chunk_by(|a, b| (&a.schema, &a.table) == (&b.schema, &b.table))
    }
}

impl Deref for Results {
    type Target = [TableResult];

    fn deref(&self) -> &[TableResult] {
        &self.lanes
    }
}

impl Serialize for Results {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(2))?;
        map.serialize_entry("kind", &self.kind)?;
        match self.kind {
            JobKind::Compare => map.serialize_entry("results", &self.lanes)?,
            JobKind::Vote => map.serialize_entry("results", &Vec::from_iter(self.by_table().map(VoteResult::of)))?,
            JobKind::Check => {
                map.serialize_entry("results", &Vec::from_iter(self.iter().filter_map(RuleResult::of)))?
            }
            JobKind::Archive | JobKind::Restore => {
                map.serialize_entry("results", &Vec::from_iter(self.iter().map(MoveResult::of)))?
            }
        }
        map.end()
    }
}
