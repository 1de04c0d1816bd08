//! Databases that have names: what is said of them, and how they are changed.

use jiff::Timestamp;
use serde::Serialize;

use crate::spec::{Secrets, is_label};
use crate::{Code, Result};

const LONGEST_NAME: usize = 63;

/// What anyone may know of a named database. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry {
    pub name: String,
    /// As the URL's scheme names it.
    pub engine: String,
    pub url: String,
    pub schema: Option<String>,
    pub description: Option<String>,
    pub enabled: bool,
    pub has_password: bool,
    pub origin: Origin,
    /// Neither time is known of a database in the configuration file.
    pub created: Option<Timestamp>,
    pub updated: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Registry,
    Config,
}

/// What is `None` stays as it is, and an empty schema or description is removed. Not `Debug`: the URL may hold a
/// password.
#[derive(Clone, Default)]
pub struct Change {
    pub url: Option<String>,
    /// Certificates and keys come only with a URL, and are replaced with it.
    pub secrets: Secrets,
    pub no_password: bool,
    pub schema: Option<String>,
    pub description: Option<String>,
    pub enabled: Option<bool>,
}

/// What one login showed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Login {
    pub engine: String,
    pub version: String,
    pub mode: Option<String>,
    pub tls: bool,
    pub schema: Option<String>,
    /// To connect and log in.
    pub latency_ms: f64,
}

/// Call it before a name goes into any message: what is not a name may be a URL with its password.
pub fn check_name(name: &str) -> Result<()> {
    if is_label(name) && !name.starts_with('-') && name.chars().count() <= LONGEST_NAME {
        return Ok(());
    }
    Err(Code::Invalid
        .error(format!("a database's name is 1 to {LONGEST_NAME} letters, digits, _ and -, and does not start with -")))
}
