//! Conversions for `results.proto`.

use std::fmt;

use rowcall_common::Result;
use rowcall_common::registry::check_name;
use rowcall_common::report::Counts;
use rowcall_common::spec::{Database, Secrets};
use secrecy::SecretString;

use crate::field::{invalid, secret_out};
use crate::v1;

impl From<Counts> for v1::Counts {
    fn from(counts: Counts) -> Self {
        let Counts { source_rows, target_rows, matched, missing, extra, changed, tolerated, unsettled, flagged } =
            counts;
        Self { source_rows, target_rows, matched, missing, extra, changed, tolerated, unsettled, flagged }
    }
}

impl From<v1::Counts> for Counts {
    fn from(counts: v1::Counts) -> Self {
        let v1::Counts { source_rows, target_rows, matched, missing, extra, changed, tolerated, unsettled, flagged } =
            counts;
        Self { source_rows, target_rows, matched, missing, extra, changed, tolerated, unsettled, flagged }
    }
}

impl From<Database> for v1::Database {
    fn from(Database { label, url, secrets }: Database) -> Self {
        Self {
            label,
            url,
            password: secrets.password.map(secret_out),
            root_certificates: secrets.root_certificates,
            client_certificate: secrets.client_certificate,
            client_key: secrets.client_key.map(secret_out),
            name: None,
        }
    }
}

impl From<v1::Database> for Database {
    fn from(database: v1::Database) -> Self {
        let secrets = Secrets {
            password: database.password.map(SecretString::from),
            root_certificates: database.root_certificates,
            client_certificate: database.client_certificate,
            client_key: database.client_key.map(SecretString::from),
        };
        Self { label: database.label, url: database.url, secrets }
    }
}

impl v1::Database {
    /// With a name, the database has only its label.
    pub fn into_named(mut self) -> Result<(Option<String>, Database)> {
        let name = self.name.take();
        let mut database = Database::from(self);
        if let Some(name) = &name {
            check_name(name)?;
            if !database.url.is_empty() || database.secrets.password.is_some() || database.secrets.has_certificates() {
                return Err(invalid("name", "of a database goes with neither a url nor secrets"));
            }
            if database.label.is_empty() {
                database.label = name.clone();
            }
        }
        Ok((name, database))
    }
}

/// Leaves out the URL too, where a client may have put a password.
impl fmt::Debug for v1::Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").field("label", &self.label).finish_non_exhaustive()
    }
}
