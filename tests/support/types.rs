//! The column types of `tests/cases/types.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use super::{Postgres, Side, literal};

#[derive(Deserialize)]
struct Catalog {
    create: String,
    types: Vec<ColumnType>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ColumnType {
    pub name: String,
    /// No two are the same value.
    pub values: Vec<String>,
    /// Pairs that are one value.
    #[serde(default)]
    pub spellings: Vec<[String; 2]>,
    /// It cannot be a primary key.
    #[serde(default)]
    pub unordered: bool,
    /// The first major version that has the type and these values.
    #[serde(default)]
    since: u64,
}

impl ColumnType {
    /// A value as SQL.
    pub fn cast(&self, value: Option<&str>) -> String {
        format!("{}::{}", literal(value), self.name)
    }

    /// The array of this type, each value and spelling as its one element.
    pub fn array(&self) -> Self {
        let wrap = |value: &String| {
            let escaped = value.replace('\\', r"\\").replace('"', r#"\""#);
            format!(r#"{{"{escaped}"}}"#)
        };
        Self {
            name: format!("{}[]", self.name),
            values: self.values.iter().map(wrap).chain(["{NULL}".into(), "{}".into()]).collect(),
            spellings: self.spellings.iter().map(|pair| pair.each_ref().map(wrap)).collect(),
            ..self.clone()
        }
    }
}

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let mut catalog: Catalog = toml::from_str(include_str!("../cases/types.toml")).unwrap();
    let version = Postgres::shared().schema().number("SHOW server_version_num") / 10_000;
    let try_xml = "DO $$ BEGIN PERFORM xmlcomment('a'); CREATE TABLE has_xml (); EXCEPTION WHEN feature_not_supported THEN END $$";
    let has_xml = Postgres::shared().schema().with(try_xml).number("SELECT count(to_regclass('has_xml'))") > 0;
    catalog.types.retain(|it| it.since <= version && (has_xml || it.name != "xml"));
    catalog
});

/// Those that the server under test has.
pub fn column_types() -> &'static [ColumnType] {
    &CATALOG.types
}

/// SQL that creates the enums, domains and composites among them.
pub fn create_user_types() -> &'static str {
    &CATALOG.create
}
