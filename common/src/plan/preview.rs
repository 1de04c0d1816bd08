//! What a job would do. Its JSON form is what `--dry-run --format json` prints.

use serde::Serialize;

use crate::Error;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Preview {
    /// By table, then by target.
    pub tables: Vec<TablePreview>,
    /// Each as `schema.table`.
    pub excluded_tables: Vec<String>,
    pub schemas_not_compared: Vec<String>,
    /// Why the job as a whole would fail.
    pub error: Option<Error>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TablePreview {
    pub schema: String,
    pub table: String,
    pub target: String,
    /// As `schema.table`, if the target has it.
    pub target_table: Option<String>,
    /// Empty where the whole row is the key.
    pub key: Vec<String>,
    /// `auto`, `rows`, `hash` or `counts`. `None` if the table would not be read.
    pub method: Option<String>,
    /// Empty if the table is one shard.
    pub shard_columns: Vec<String>,
    pub estimated_rows: u64,
    pub estimated_shards: u64,
    pub warnings: Vec<String>,
    /// Why its result would be incomplete.
    pub error: Option<Error>,
}

impl Preview {
    pub fn is_sound(&self) -> bool {
        self.error.is_none() && self.tables.iter().all(|table| table.error.is_none())
    }
}
