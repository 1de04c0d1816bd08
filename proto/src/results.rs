//! Conversions for `results.proto`.

use std::fmt;

use rowcall_common::report::Counts;
use rowcall_common::spec::{Database, Secrets};
use secrecy::{ExposeSecret, SecretString};

use crate::v1;

impl From<Counts> for v1::Counts {
    fn from(counts: Counts) -> Self {
        let Counts { source_rows, target_rows, matched, missing, extra, changed, tolerated } = counts;
        Self { source_rows, target_rows, matched, missing, extra, changed, tolerated }
    }
}

impl From<v1::Counts> for Counts {
    fn from(counts: v1::Counts) -> Self {
        let v1::Counts { source_rows, target_rows, matched, missing, extra, changed, tolerated } = counts;
        Self { source_rows, target_rows, matched, missing, extra, changed, tolerated }
    }
}

impl From<Database> for v1::Database {
    fn from(Database { label, url, secrets }: Database) -> Self {
        let expose = |secret: SecretString| secret.expose_secret().to_owned();
        Self {
            label,
            url,
            password: secrets.password.map(expose),
            root_certificates: secrets.root_certificates,
            client_certificate: secrets.client_certificate,
            client_key: secrets.client_key.map(expose),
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

/// Leaves out the URL too, where a client may have put a password.
impl fmt::Debug for v1::Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").field("label", &self.label).finish_non_exhaustive()
    }
}
