//! What an engine's catalog says of a table, in words that every engine shares.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::value::Kind;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// One line of a database's list of tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedTable {
    pub name: TableName,
    /// False for views, foreign tables and partitions, which are compared only when named.
    pub is_base: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The valid, ordered indexes that cover every row, the primary key first.
    pub indexes: Vec<Index>,
    /// Changes when a column is added, dropped or retyped. Each shard checks it.
    pub fingerprint: String,
    /// Equal on two sides only if they are one and the same table.
    pub identity: Option<String>,
    /// Whether a reader can lock it before taking its snapshot, so that no rewrite slips between the two.
    pub lockable: bool,
    /// From the server's statistics, so fit only for choosing a method.
    pub estimated_rows: u64,
    pub estimated_row_bytes: u64,
    /// A user's query, whose rows stand in for a table's. The name's schema is where it looks for tables.
    #[serde(default)]
    pub query: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// The type as the engine prints it, such as `character varying(16)`.
    pub declared_type: String,
    /// The type beneath any domain, spelt so that it can follow a cast. Only the column's own engine reads it.
    pub base_type: String,
    pub kind: Kind,
    pub nullable: bool,
    pub order: Order,
    /// Columns of one kind and one repertoire accept each other's values in a condition: a character set,
    /// an enum's labels, or the name of a type of no known kind. Empty where the kind says it all.
    pub repertoire: String,
}

/// How the server sorts a column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    /// As the merge does, with NULL last.
    Natural,
    /// By a collation, an enum's labels or a type's own rule. Sides with one name sort alike, or nearly so:
    /// their collation libraries may be of different versions.
    Named(String),
    /// In no way that a range or a look-up can rely on.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// The leading plain columns, as far as they are in their own order.
    pub columns: Vec<String>,
    /// Whether `columns` alone are unique.
    pub unique: bool,
    pub primary: bool,
    /// Rows lie on disk in another order, so reading a range through this index is slower than a scan.
    pub scattered: bool,
    /// By the statistics, few rows share a value of the first column.
    #[serde(default)]
    pub has_selective_lead: bool,
}

/// A foreign key, as the table that it points at sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Referrer {
    pub table: TableName,
    /// Each of its columns, with the one that it refers to.
    pub columns: Vec<(String, String)>,
    /// Whether a delete would remove or change the rows that refer, instead of being refused.
    pub cascades: bool,
}

/// Any index of a table, whether or not it is of use.
#[derive(Clone, Debug)]
pub struct IndexState {
    pub name: String,
    /// The leading plain columns.
    pub columns: Vec<String>,
    /// Whether the server keeps it up and uses it.
    pub is_valid: bool,
}

/// What numbers a column's new rows: a sequence, an identity or AUTO_INCREMENT.
#[derive(Clone, Debug)]
pub struct Sequence {
    pub table: TableName,
    pub column: String,
    /// Such as `the sequence public.orders_id_seq`.
    pub title: String,
    pub standing: Result<Standing>,
}

#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub next: i128,
    pub descends: bool,
    /// The column's last value in the sequence's direction. `None` if it has none.
    pub furthest: Option<i128>,
}

/// What a connection has learnt of its server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    /// Such as `PostgreSQL` or `MariaDB`.
    pub engine: String,
    pub version: String,
    /// Its compatibility mode, if the engine has several.
    pub mode: Option<String>,
    pub encrypted: bool,
    /// Where unqualified names are looked for.
    pub default_schema: Option<String>,
    pub time_zone: String,
    /// The digests that it can compute, the cheapest first. Servers that share a name agree on every value.
    pub digests: Vec<DigestOffer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DigestOffer {
    pub name: String,
    /// Whether it costs the server less than sending the rows. If not, it pays only over a slow link.
    pub is_cheap: bool,
    /// Whether it hashes a date as the timestamp of its midnight.
    #[serde(default)]
    pub widens_dates: bool,
}

impl Server {
    pub fn is_mysql(&self) -> bool {
        matches!(&*self.engine, "MySQL" | "MariaDB")
    }

    /// Whether it is in its mode for Oracle's applications.
    pub fn takes_empty_for_null(&self) -> bool {
        self.mode.as_ref().is_some_and(|mode| mode == "A" || mode.eq_ignore_ascii_case("oracle"))
    }

    /// As the n of `varchar(n)`.
    pub fn counts_text_in_bytes(&self) -> bool {
        self.engine == "openGauss" && self.takes_empty_for_null()
    }
}

impl TableName {
    /// As a pattern that matches this table alone.
    pub fn pattern(&self) -> String {
        [&self.schema, &self.name].map(|part| format!("\"{}\"", part.replace('"', "\"\""))).join(".")
    }
}

impl Table {
    /// What a query's rows are called.
    pub const QUERY: &str = "query";

    pub fn has_index_on(&self, column: &str) -> bool {
        self.indexes.iter().any(|index| index.columns.first().is_some_and(|first| first == column))
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }
}
