//! The databases of `rowcall.yaml`. Only [`open`] reads a secret.

use std::path::Path;

use percent_encoding::percent_decode_str;
use rowcall_common::Result;
use rowcall_common::config::{ConfiguredDatabase, at_line};
use rowcall_common::registry::{Entry, Origin};
use rowcall_common::spec::Database;
use rowcall_db::address::{self, Environment};

use super::url;
use crate::config::read_secret;

pub(crate) fn check(database: &ConfiguredDatabase) -> Result<()> {
    schema(database).map(drop)
}

fn schema(database: &ConfiguredDatabase) -> Result<Option<String>> {
    url::one_schema(&url::without(&database.url, &address::file_parameters()), database.schema.clone())
        .map_err(|error| at_line(database.url_line, error))
}

pub(super) fn entry(database: &ConfiguredDatabase) -> Result<Entry> {
    Ok(Entry {
        name: database.name.clone(),
        engine: url::engine(&url::without(&database.url, &address::file_parameters()))?,
        url: database.url.clone(),
        schema: schema(database)?,
        description: database.description.clone(),
        enabled: database.enabled,
        has_password: database.password.is_some(),
        origin: Origin::Config,
        created: None,
        updated: None,
    })
}

pub(super) fn open(database: &ConfiguredDatabase, folder: &Path) -> Result<Database> {
    let mut whole_url = url::with(&database.url, url::SCHEMA, database.schema.as_deref());
    for (name, value) in
        url::parameters(&database.url).filter(|(name, _)| url::is_among(name, &address::file_parameters()))
    {
        let path = percent_decode_str(value).decode_utf8_lossy();
        if !matches!(&*path, "" | "system") && !path.starts_with("~/") {
            whole_url = url::with(&whole_url, name, Some(&folder.join(&*path).to_string_lossy()));
        }
    }
    // The file says where a database is, so no variable may point it elsewhere.
    let environment = Environment { home: std::env::home_dir(), ..Environment::default() };
    let mut opened = address::resolve(&database.name, &whole_url, &environment)?;
    if let Some(source) = &database.password {
        opened.secrets.password = Some(read_secret(source)?);
    }
    Ok(opened)
}
