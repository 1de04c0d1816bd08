//! Conversions for what a job would do.

use rowcall_common::plan::{Preview, TablePreview};

use crate::field::each_into;
use crate::v1;

impl From<Preview> for v1::Preview {
    fn from(Preview { tables, excluded_tables, schemas_not_compared, .. }: Preview) -> Self {
        Self { tables: each_into(tables), excluded_tables, schemas_not_compared }
    }
}

impl From<v1::Preview> for Preview {
    fn from(v1::Preview { tables, excluded_tables, schemas_not_compared }: v1::Preview) -> Self {
        Self { tables: each_into(tables), excluded_tables, schemas_not_compared, error: None }
    }
}

impl From<TablePreview> for v1::TablePreview {
    fn from(table: TablePreview) -> Self {
        Self {
            schema: table.schema,
            table: table.table,
            target: table.target,
            target_table: table.target_table,
            key: table.key,
            method: table.method,
            shard_columns: table.shard_columns,
            estimated_rows: table.estimated_rows,
            estimated_shards: table.estimated_shards,
            warnings: table.warnings,
            error: table.error.map(Into::into),
        }
    }
}

impl From<v1::TablePreview> for TablePreview {
    fn from(table: v1::TablePreview) -> Self {
        Self {
            schema: table.schema,
            table: table.table,
            target: table.target,
            target_table: table.target_table,
            key: table.key,
            method: table.method,
            shard_columns: table.shard_columns,
            estimated_rows: table.estimated_rows,
            estimated_shards: table.estimated_shards,
            warnings: table.warnings,
            error: table.error.map(Into::into),
        }
    }
}
