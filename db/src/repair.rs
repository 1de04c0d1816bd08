//! What a repair writes, in no engine's words. Every statement is guarded, so running it late or twice is harmless.

use async_trait::async_trait;
use rowcall_common::Result;
use rowcall_common::schema::{Column, Referrer, TableName};
use rowcall_common::value::Value;

/// What must be known of a table before it is written to.
#[derive(Debug, Default)]
pub struct Destination {
    /// Why nothing may be written to it.
    pub unwritable: Option<String>,
    /// What is seen to replicate into it.
    pub replication: Option<String>,
    /// Why rows that refer to its rows could go unseen.
    pub hidden_referrers: Option<String>,
    /// Columns that the server computes.
    pub generated: Vec<String>,
    /// Columns that the server stamps in any update that does not set them.
    pub stamped: Vec<String>,
    pub referrers: Vec<Referrer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Delete,
    Update,
    Insert,
}

/// One statement, less its rows.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub action: Action,
    pub table: &'a TableName,
    pub destination: &'a Destination,
    /// Each key column, and whether it is NULL in these rows.
    pub key: &'a [(&'a Column, bool)],
    /// The columns that must still hold their old values.
    pub guarded: &'a [&'a Column],
    pub written: &'a [&'a Column],
}

/// Literals from [`Writer::literal`], for the like-named columns of a [`Change`].
#[derive(Default)]
pub struct Literals {
    pub key: Vec<String>,
    pub guarded: Vec<String>,
    pub written: Vec<String>,
}

/// Writes a repair. Use it between snapshots.
#[async_trait]
pub trait Writer: Send {
    /// One answer for each name.
    async fn destinations(&mut self, tables: &[TableName]) -> Result<Vec<Destination>>;

    /// `None` if the engine has no such value. It holds no control character.
    fn literal(&self, value: &Value, column: &Column) -> Option<String>;

    /// Whether the engine would store NULL in place of this value.
    fn takes_for_null(&self, value: &Value) -> bool;

    fn rows_per_statement(&self) -> usize;

    fn statement(&self, change: Change, rows: &[&Literals]) -> String;

    /// The statements that open a transaction in which [`Self::statement`] means what it should.
    fn opening(&self) -> Vec<String>;

    /// Commits one statement, or rolls it back.
    async fn commit(&mut self, statement: &str) -> Result<()>;
}

impl Change<'_> {
    /// The foreign keys through which the change could reach other rows. It must skip a row that they refer to.
    pub(crate) fn referrers(&self) -> impl Iterator<Item = &Referrer> {
        let is_written = |name: &String| self.written.iter().any(|column| column.name == *name);
        self.destination.referrers.iter().filter(move |referrer| match self.action {
            Action::Delete => true,
            Action::Update => referrer.columns.iter().any(|(_, referred)| is_written(referred)),
            Action::Insert => false,
        })
    }
}

impl Literals {
    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.key.iter().chain(&self.guarded).chain(&self.written)
    }
}
