//! Registered databases.

use jiff::Timestamp;
use rowcall_common::Result;
use rusqlite::params;

use super::{Json, Store, json};

pub(crate) struct DatabaseRow {
    pub name: String,
    /// Canonical, and without the schema.
    pub url: String,
    pub schema: Option<String>,
    pub description: Option<String>,
    pub enabled: bool,
    pub has_password: bool,
    pub sealed_secrets: Vec<u8>,
    pub created: Timestamp,
    pub updated: Timestamp,
}

impl Store {
    pub(crate) fn databases(&self) -> Result<Vec<DatabaseRow>> {
        self.rows("SELECT * FROM databases", [], |row| {
            Ok(DatabaseRow {
                name: row.get("name")?,
                url: row.get("url")?,
                schema: row.get("schema")?,
                description: row.get("description")?,
                enabled: row.get("enabled")?,
                has_password: row.get("has_password")?,
                sealed_secrets: row.get("secrets")?,
                created: json(row, "created")?,
                updated: json(row, "updated")?,
            })
        })
    }

    pub(crate) fn save_database(&self, row: &DatabaseRow) -> Result<()> {
        let DatabaseRow { name, url, schema, description, enabled, has_password, sealed_secrets, .. } = row;
        let (created, updated) = (Json(row.created), Json(row.updated));
        self.write(
            "REPLACE INTO databases (name, url, schema, description, enabled, has_password, secrets, created, updated)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![name, url, schema, description, enabled, has_password, sealed_secrets, created, updated],
        )
        .map(drop)
    }

    pub(crate) fn delete_database(&self, name: &str) -> Result<()> {
        self.write("DELETE FROM databases WHERE name = ?", [name]).map(drop)
    }
}
