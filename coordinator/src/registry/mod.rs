//! Databases by name: those registered in the store, and beside them those of `rowcall.yaml`.
//!
//! Any client may use or edit a name, and none may learn its password. So no answer holds one, and a stored password
//! never follows its URL to another listener.

mod configured;
mod url;

use std::time::{Duration, Instant};

pub(crate) use configured::check as check_configured;
use jiff::Timestamp;
use rowcall_common::config::ConfiguredDatabase;
use rowcall_common::registry::{Change, Entry, Login, Origin, check_name};
use rowcall_common::spec::{Database, Secrets};
use rowcall_common::{Code, Error, Result, names};
use rowcall_db::{Link, address};

use crate::config::ConfigFile;
use crate::seal::Seal;
use crate::store::{DatabaseRow, Store};

const TEST_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Registry<'a> {
    pub store: &'a Store,
    pub seal: &'a Seal,
    pub config: &'a ConfigFile,
}

enum Found<'a> {
    Registered(DatabaseRow),
    Configured(&'a ConfiguredDatabase),
}

impl Registry<'_> {
    pub(crate) fn list(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for row in self.store.databases()? {
            if self.configured(&row.name)?.is_some() {
                return Err(self.clash(&row.name));
            }
            entries.push(entry(row)?);
        }
        for database in &self.config.contents()?.databases {
            entries.push(configured::entry(database)?);
        }
        entries.sort_by_cached_key(|entry| entry.name.to_lowercase());
        Ok(entries)
    }

    pub(crate) fn add(&self, name: &str, change: Change) -> Result<Entry> {
        self.store.begin()?;
        if let Some(row) = self.registered(name)? {
            let message = format!("a database named {0} exists; change it with `rowcall db edit {0}`", row.name);
            return Err(Code::Conflict.error(message));
        }
        if let Some(database) = self.configured(name)? {
            return Err(self.read_only(database));
        }
        if change.url.is_none() {
            return Err(Code::Invalid.error("a new database needs a URL"));
        }
        let now = Timestamp::now();
        let blank = DatabaseRow {
            name: name.to_owned(),
            url: String::new(),
            schema: None,
            description: None,
            enabled: true,
            has_password: false,
            sealed_secrets: Vec::new(),
            created: now,
            updated: now,
        };
        self.save(blank, change)
    }

    pub(crate) fn edit(&self, name: &str, change: Change) -> Result<Entry> {
        self.store.begin()?;
        match self.find(name)? {
            Found::Registered(row) => self.save(DatabaseRow { updated: Timestamp::now(), ..row }, change),
            Found::Configured(database) => Err(self.read_only(database)),
        }
    }

    /// It works on a name that clashes too, being one way to end the clash.
    pub(crate) fn remove(&self, name: &str) -> Result<Entry> {
        self.store.begin()?;
        match self.registered(name)?.map_or_else(|| self.find(name), |row| Ok(Found::Registered(row)))? {
            Found::Registered(row) => self.store.delete_database(&row.name).and_then(|()| entry(row)),
            Found::Configured(database) => Err(self.read_only(database)),
        }
    }

    /// The database as it is now, with its secrets.
    pub(crate) fn open(&self, name: &str, label: &str) -> Result<Database> {
        let disabled = |fix: String| Err(Code::Conflict.error(format!("the database {name} is disabled; {fix}")));
        let database = match self.find(name)? {
            Found::Registered(row) if !row.enabled => return disabled(format!("run `rowcall db enable {name}`")),
            Found::Configured(database) if !database.enabled => {
                return disabled(format!("enable it in {}", self.config.path.display()));
            }
            Found::Registered(row) => self.secrets(&row).and_then(|secrets| {
                let url = url::with(&row.url, url::SCHEMA, row.schema.as_deref());
                address::accept(Database { label: row.name, url, secrets })
            }),
            Found::Configured(database) => configured::open(database, self.config.folder()),
        };
        Ok(Database { label: label.to_owned(), ..database.map_err(|error| error.within(name))? })
    }

    /// For a job that has read from `before`. One verdict must not rest on the rows of two databases.
    pub(crate) fn reopen(&self, name: &str, before: &Database) -> Result<Database> {
        if before.url.is_empty() {
            return Err(Code::Conflict.error("the job never started; start it anew with `rowcall run`"));
        }
        let now = self.open(name, &before.label)?;
        if !url::is_same_database(&before.url, &now.url)? {
            return Err(Code::Conflict.error(format!(
                "{name} now points at another database than the job read, which was {}; point it back, or start a \
                 new job",
                before.url
            )));
        }
        Ok(now)
    }

    fn save(&self, mut row: DatabaseRow, change: Change) -> Result<Entry> {
        let Change { url, secrets, no_password, mut schema, description, enabled } = change;
        if url.is_none() && secrets.has_certificates() {
            return Err(Code::Invalid.error("certificates and keys are given together with a URL"));
        }
        if schema.as_ref().is_some_and(|schema| schema.contains('\0')) {
            return Err(Code::Invalid.error("a schema's name cannot hold a NUL character"));
        }
        let secrets = match url {
            Some(url) => {
                let mut new = address::accept(Database { label: row.name.clone(), url, secrets })?;
                if row.has_password && new.secrets.password.is_none() && !no_password {
                    new.secrets.password = self.secrets_for_same_login(&row, &new)?.password;
                }
                schema = url::one_schema(&new.url, schema)?;
                row.url = new.url;
                Some(new.secrets)
            }
            None if secrets.password.is_some() || no_password => {
                Some(Secrets { password: secrets.password, ..self.secrets(&row)? })
            }
            None => None,
        };
        if let Some(secrets) = secrets {
            row.has_password = secrets.password.is_some();
            if row.has_password && no_password {
                return Err(Code::Invalid.error("a password was given together with no_password; leave out one"));
            }
            row.sealed_secrets = self.seal.close(&owner(&row), [&secrets].into_iter())?;
        }
        row.schema = schema.or(row.schema).filter(|text| !text.is_empty());
        row.url = url::beside_schema(&row.url, row.schema.as_deref())?;
        row.description = description.or(row.description).filter(|text| !text.is_empty());
        row.enabled = enabled.unwrap_or(row.enabled);
        self.store.save_database(&row)?;
        entry(row)
    }

    fn secrets_for_same_login(&self, row: &DatabaseRow, new: &Database) -> Result<Secrets> {
        let stored = self.secrets(row)?;
        if url::is_same_login(&row.url, &new.url) && stored.root_certificates == new.secrets.root_certificates {
            return Ok(stored);
        }
        Err(Code::Invalid.error(
            "the stored password does not follow a URL to another engine, user, host, port or TLS setting; give the \
             password again, or drop it with --no-password",
        ))
    }

    fn secrets(&self, row: &DatabaseRow) -> Result<Secrets> {
        Ok(self.seal.open(&owner(row), &row.sealed_secrets)?.pop().unwrap_or_default())
    }

    fn find(&self, name: &str) -> Result<Found<'_>> {
        match (self.registered(name)?, self.configured(name)?) {
            (Some(row), None) => Ok(Found::Registered(row)),
            (None, Some(database)) => Ok(Found::Configured(database)),
            (Some(row), Some(_)) => Err(self.clash(&row.name)),
            (None, None) => {
                let rows = self.store.databases()?;
                let configured = self.config.contents()?.databases.iter().map(|database| &*database.name);
                let error = names::not_found("database", name, rows.iter().map(|row| &*row.name).chain(configured));
                Err(Error { message: format!("{error} (`rowcall db list` shows the names)"), ..error })
            }
        }
    }

    fn registered(&self, name: &str) -> Result<Option<DatabaseRow>> {
        check_name(name)?;
        let mut rows = self.store.databases()?;
        let place = names::find("database", name, rows.iter().map(|row| &*row.name))?;
        Ok(place.map(|place| rows.swap_remove(place)))
    }

    fn configured(&self, name: &str) -> Result<Option<&ConfiguredDatabase>> {
        let databases = &self.config.contents()?.databases;
        let place = names::find("database", name, databases.iter().map(|database| &*database.name))?;
        Ok(place.map(|place| &databases[place]))
    }

    fn clash(&self, name: &str) -> Error {
        Code::Conflict.error(format!(
            "{name} is both registered and defined in {}; rename it there, or run `rowcall db remove {name}`",
            self.config.path.display()
        ))
    }

    fn read_only(&self, database: &ConfiguredDatabase) -> Error {
        Code::Conflict.error(format!("{} is defined in {}; change it there", database.name, self.config.path.display()))
    }
}

/// Unlike any job's id.
fn owner(row: &DatabaseRow) -> String {
    format!("database {}", row.name)
}

fn entry(row: DatabaseRow) -> Result<Entry> {
    let DatabaseRow { name, url, schema, description, enabled, has_password, created, updated, .. } = row;
    let (engine, created, updated) = (url::engine(&url)?, Some(created), Some(updated));
    Ok(Entry {
        name,
        engine,
        url,
        schema,
        description,
        enabled,
        has_password,
        origin: Origin::Registry,
        created,
        updated,
    })
}

pub(crate) async fn log_in(database: Database) -> Result<Login> {
    let mut link = Link::new(database);
    let started = Instant::now();
    let silent = |_| Code::Stalled.error(format!("the login did not finish within {TEST_PATIENCE:?}"));
    let server = tokio::time::timeout(TEST_PATIENCE, link.connect()).await.map_err(silent)??.server().clone();
    let latency_ms = started.elapsed().as_micros() as f64 / 1000.0;
    link.close().await;
    Ok(Login {
        engine: server.engine,
        version: server.version,
        mode: server.mode,
        tls: server.encrypted,
        schema: server.default_schema,
        latency_ms,
    })
}
