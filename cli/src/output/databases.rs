//! What `rowcall db` prints.

use rowcall_common::registry::{Entry, Login, Origin};
use rowcall_common::{Error, Result};
use serde::Serialize;

use super::text::{self, printable};

/// The JSON of `db test`.
#[derive(Serialize)]
pub struct Tested<'a> {
    ok: bool,
    #[serde(flatten)]
    login: Option<&'a Login>,
    error: Option<&'a Error>,
}

impl<'a> From<&'a Result<Login>> for Tested<'a> {
    fn from(login: &'a Result<Login>) -> Self {
        Self { ok: login.is_ok(), login: login.as_ref().ok(), error: login.as_ref().err() }
    }
}

pub fn list(entries: &[Entry]) -> String {
    if entries.is_empty() {
        return "No databases yet. `rowcall db add NAME URL` adds one.\n".into();
    }
    let mut rows =
        vec![text::header(&["name", "engine", "state", "url", "schema", "password", "changed", "description"])];
    rows.extend(entries.iter().map(|entry| {
        let password = match (entry.has_password, entry.origin) {
            (false, _) => "-",
            (true, Origin::Registry) => "sealed",
            (true, Origin::Config) => "external",
        };
        vec![
            printable(&entry.name).into_owned(),
            printable(&entry.engine).into_owned(),
            if entry.enabled { "enabled" } else { "disabled" }.into(),
            printable(&entry.url).into_owned(),
            or_dash(&entry.schema),
            password.into(),
            entry.updated.map_or("in rowcall.yaml".into(), text::local_time),
            or_dash(&entry.description),
        ]
    }));
    text::table(&rows, &[])
}

/// `done` is such as "Added".
pub fn changed(done: &str, entry: &Entry) -> String {
    let schema = entry.schema.as_ref().map(|schema| format!(", schema {schema}")).unwrap_or_default();
    let password = if entry.has_password { "with a sealed password" } else { "with no password" };
    format!("{}\n", printable(&format!("{done} {}: {}{schema}, {password}", entry.name, entry.url)))
}

pub fn login(login: &Login) -> String {
    text::fields(vec![
        ("engine", printable(&login.engine).into_owned()),
        ("version", printable(&login.version).into_owned()),
        ("mode", or_dash(&login.mode)),
        ("schema", or_dash(&login.schema)),
        ("TLS", if login.tls { "on" } else { "off" }.into()),
        ("latency", format!("{:.1} ms to connect and log in", login.latency_ms)),
    ])
}

fn or_dash(text: &Option<String>) -> String {
    printable(text.as_deref().unwrap_or("-")).into_owned()
}
