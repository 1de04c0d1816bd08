//! The connection parameters, their other spellings and their variables.

use std::collections::HashMap;
use std::fmt;

use rowcall_common::{Code, Error, Result};

use super::{Engine, mysql};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Host,
    HostAddr,
    Port,
    User,
    Password,
    Dbname,
    UseSsl,
    RequireSsl,
    VerifyCertificate,
    SslMode,
    SslRootCert,
    SslCert,
    SslKeyFile,
    Passfile,
    ConnectTimeout,
    ConnectMilliseconds,
    Options,
    ApplicationName,
    TargetSessionAttrs,
    ChannelBinding,
    Schema,
}

/// A key's first name is libpq's, and a second is JDBC's.
const NAMES: &[(&str, Key)] = &[
    ("host", Key::Host),
    ("hostaddr", Key::HostAddr),
    ("port", Key::Port),
    ("user", Key::User),
    ("password", Key::Password),
    ("dbname", Key::Dbname),
    ("ssl", Key::UseSsl),
    ("sslmode", Key::SslMode),
    ("sslrootcert", Key::SslRootCert),
    ("sslcert", Key::SslCert),
    ("sslkey", Key::SslKeyFile),
    ("passfile", Key::Passfile),
    ("connect_timeout", Key::ConnectTimeout),
    ("connectTimeout", Key::ConnectTimeout),
    ("options", Key::Options),
    ("application_name", Key::ApplicationName),
    ("ApplicationName", Key::ApplicationName),
    ("target_session_attrs", Key::TargetSessionAttrs),
    ("channel_binding", Key::ChannelBinding),
    ("channelBinding", Key::ChannelBinding),
    ("schema", Key::Schema),
    ("currentSchema", Key::Schema),
];

/// Every engine's names for the parameters that refer to a file.
pub fn file_parameters() -> Vec<&'static str> {
    let names_a_file = |key| matches!(key, Key::SslRootCert | Key::SslCert | Key::SslKeyFile | Key::Passfile);
    NAMES.iter().chain(mysql::NAMES).filter(|(_, key)| names_a_file(*key)).map(|(name, _)| *name).collect()
}

pub const VARIABLES: &[(&str, Key)] = &[
    ("PGHOST", Key::Host),
    ("PGHOSTADDR", Key::HostAddr),
    ("PGPORT", Key::Port),
    ("PGUSER", Key::User),
    ("PGPASSWORD", Key::Password),
    ("PGDATABASE", Key::Dbname),
    ("PGSSLMODE", Key::SslMode),
    ("PGSSLROOTCERT", Key::SslRootCert),
    ("PGSSLCERT", Key::SslCert),
    ("PGSSLKEY", Key::SslKeyFile),
    ("PGPASSFILE", Key::Passfile),
    ("PGCONNECT_TIMEOUT", Key::ConnectTimeout),
    ("PGOPTIONS", Key::Options),
    ("PGAPPNAME", Key::ApplicationName),
    ("PGTARGETSESSIONATTRS", Key::TargetSessionAttrs),
    ("PGCHANNELBINDING", Key::ChannelBinding),
];

pub fn names(engine: Engine) -> Vec<(&'static str, Key)> {
    [if engine == Engine::MySql { mysql::NAMES } else { &[] }, NAMES].concat()
}

impl Key {
    pub const FILES: [Self; 4] = [Self::SslRootCert, Self::SslCert, Self::SslKeyFile, Self::Passfile];

    pub fn named(engine: Engine, name: &str) -> Option<Self> {
        value_of(&names(engine), name)
    }

    pub fn must_be(self, expected: impl fmt::Display) -> Error {
        match VARIABLES.iter().find(|(_, key)| *key == self) {
            Some((variable, _)) => Code::Invalid.error(format!("{self} (or {variable}) must be {expected}")),
            None => Code::Invalid.error(format!("{self} must be {expected}")),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(name_of(&[NAMES, mysql::NAMES].concat(), *self))
    }
}

/// Not `Debug`: it may hold a password.
#[derive(Default)]
pub struct Parameters(HashMap<Key, String>);

impl Parameters {
    /// As in libpq, an empty value asks for the built-in default.
    pub fn get(&self, key: Key) -> Option<&str> {
        self.0.get(&key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn list(&self, key: Key) -> Vec<&str> {
        self.get(key).map(|list| list.split(',').map(str::trim).collect()).unwrap_or_default()
    }

    pub fn set(&mut self, key: Key, value: impl Into<String>) {
        self.0.insert(key, value.into());
    }

    pub fn set_if_absent(&mut self, key: Key, value: &str) {
        self.0.entry(key).or_insert_with(|| value.to_owned());
    }
}

pub fn choose<T: Copy>(parameters: &Parameters, key: Key, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(name) = parameters.get(key) else { return Ok(None) };
    let names = || Vec::from_iter(choices.iter().map(|(name, _)| *name)).join(", ");
    value_of(choices, name).map(Some).ok_or_else(|| key.must_be(format!("one of {}", names())))
}

pub fn value_of<T: Copy>(choices: &[(&str, T)], wanted: &str) -> Option<T> {
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| *value)
}

pub fn name_of<T: PartialEq>(choices: &[(&'static str, T)], wanted: T) -> &'static str {
    choices.iter().find(|(_, value)| *value == wanted).expect("every choice has a name").0
}
