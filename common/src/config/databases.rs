//! The `databases` section.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{SecretSource, at_line, secret};
use crate::names::fold_case;
use crate::registry::check_name;
use crate::{Code, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct ConfiguredDatabase {
    pub name: String,
    /// As written. It holds no password, but is not yet known to be valid.
    pub url: String,
    pub url_line: u64,
    pub schema: Option<String>,
    pub description: Option<String>,
    pub enabled: bool,
    pub password: Option<SecretSource>,
}

pub(super) type Section = BTreeMap<String, Written>;

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Database")]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    /// Without a password.
    #[schemars(with = "String")]
    url: Spanned<String>,
    schema: Option<String>,
    description: Option<String>,
    #[serde(default = "enabled_by_default")]
    enabled: bool,
    #[schemars(with = "Option<secret::Written>")]
    password: Option<Spanned<secret::Written>>,
}

fn enabled_by_default() -> bool {
    true
}

pub(super) fn validate(section: Section, folder: &Path) -> Result<Vec<ConfiguredDatabase>> {
    let mut names = HashMap::new();
    let mut databases = Vec::new();
    for (name, Written { url, schema, description, enabled, password }) in section {
        let url_line = url.referenced.line();
        check_name(&name).and_then(|()| check_url(&url.value)).map_err(|error| at_line(url_line, error))?;
        if let Some(twin) = names.insert(fold_case(&name), name.clone()) {
            let message = format!("the names {twin} and {name} differ only in letter case; rename one");
            return Err(at_line(url_line, Code::Invalid.error(message)));
        }
        let password = password
            .map(|written| written.value.validate(folder).map_err(|error| at_line(written.referenced.line(), error)))
            .transpose()?;
        databases.push(ConfiguredDatabase {
            name,
            url: url.value.trim().to_owned(),
            url_line,
            schema: schema.filter(|schema| !schema.is_empty()),
            description: description.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()),
            enabled,
            password,
        });
    }
    Ok(databases)
}

/// Clients are shown the URL as it is written, so it must not hold even what might be a password.
fn check_url(url: &str) -> Result<()> {
    let (_, rest) = url.split_once("://").unwrap_or(("", url));
    let in_login = rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'));
    if in_login || rest.to_ascii_lowercase().contains("password=") {
        return Err(Code::Invalid.error(
            "the URL holds a password; take it out, and add password: {env: VARIABLE} or password: {file: PATH} \
             (write any other @ as %40)",
        ));
    }
    if url.contains("${") {
        return Err(Code::Invalid.error("variables are not expanded in a URL; write it out"));
    }
    if url.trim().contains(char::is_whitespace) {
        return Err(Code::Invalid.error("the URL holds a blank; remove it, or write it as %20"));
    }
    Ok(())
}
