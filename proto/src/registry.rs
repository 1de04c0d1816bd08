//! Conversions for `databases.proto`.

use std::fmt;

use rowcall_common::registry::{Change, Entry, Login, Origin};
use rowcall_common::spec::Secrets;
use rowcall_common::{Error, Result};

use crate::field::{secret_out, time_in, time_out};
use crate::v1;

impl From<Change> for v1::DatabaseSettings {
    fn from(Change { url, secrets, no_password, schema, description, enabled }: Change) -> Self {
        Self {
            url,
            password: secrets.password.map(secret_out),
            no_password,
            root_certificates: secrets.root_certificates,
            client_certificate: secrets.client_certificate,
            client_key: secrets.client_key.map(secret_out),
            schema,
            description,
            enabled,
        }
    }
}

impl From<v1::DatabaseSettings> for Change {
    fn from(settings: v1::DatabaseSettings) -> Self {
        let v1::DatabaseSettings { url, no_password, schema, description, enabled, .. } = settings;
        let secrets = Secrets {
            password: settings.password.map(Into::into),
            root_certificates: settings.root_certificates,
            client_certificate: settings.client_certificate,
            client_key: settings.client_key.map(Into::into),
        };
        Self { url, secrets, no_password, schema, description, enabled }
    }
}

impl fmt::Debug for v1::DatabaseSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatabaseSettings").finish_non_exhaustive()
    }
}

impl From<Entry> for v1::DatabaseEntry {
    fn from(entry: Entry) -> Self {
        let Entry { name, engine, url, schema, description, enabled, has_password, origin, created, updated } = entry;
        let (from_config, created, updated) = (origin == Origin::Config, created.map(time_out), updated.map(time_out));
        Self { name, engine, url, schema, description, enabled, has_password, from_config, created, updated }
    }
}

impl TryFrom<v1::DatabaseEntry> for Entry {
    type Error = Error;

    fn try_from(entry: v1::DatabaseEntry) -> Result<Self> {
        let v1::DatabaseEntry { name, engine, url, schema, description, enabled, has_password, .. } = entry;
        let origin = if entry.from_config { Origin::Config } else { Origin::Registry };
        let (created, updated) = (time_in("created", entry.created)?, time_in("updated", entry.updated)?);
        Ok(Self { name, engine, url, schema, description, enabled, has_password, origin, created, updated })
    }
}

impl From<Login> for v1::TestDatabaseResponse {
    fn from(Login { engine, version, mode, tls, schema, latency_ms }: Login) -> Self {
        Self { engine, version, mode, tls, schema, latency_ms }
    }
}

impl From<v1::TestDatabaseResponse> for Login {
    fn from(response: v1::TestDatabaseResponse) -> Self {
        let v1::TestDatabaseResponse { engine, version, mode, tls, schema, latency_ms } = response;
        Self { engine, version, mode, tls, schema, latency_ms }
    }
}
