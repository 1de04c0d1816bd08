//! One database of a move. Its calls are bounded in time, and its errors name it.

use std::time::Duration;

use rowcall_common::Result;
use rowcall_common::row::leading_cells;
use rowcall_common::schema::{Column, Table};
use rowcall_common::shard::{leading_values, take_integer};
use rowcall_common::value::{KeyCodec, Value};
use rowcall_db::moving::Batch;
use rowcall_db::{Condition, Link, Output, Query, Session, within};

pub(super) struct Station<'a> {
    link: &'a mut Link,
    patience: Duration,
}

/// Rows of a table, by the values of some of its columns.
pub(super) struct Chosen<'a> {
    table: &'a Table,
    conditions: Vec<Condition<'a>>,
}

impl<'a> Chosen<'a> {
    pub(super) fn new(table: &'a Table, columns: &'a [Column], values: Vec<Vec<Value<'a>>>) -> Self {
        Self { table, conditions: Condition::for_keys(columns, values) }
    }

    /// By the leading cells of the table's own rows.
    pub(super) fn rows<R: AsRef<[u8]> + 'a>(
        table: &'a Table,
        key: &'a [Column],
        rows: impl IntoIterator<Item = &'a R>,
    ) -> Result<Self> {
        Ok(Self::new(table, key, rows.into_iter().map(|row| leading_values(row.as_ref(), key)).collect::<Result<_>>()?))
    }

    /// Each also has the conditions of `like`, and its output and lock.
    pub(super) fn queries(&self, like: &Query<'a>) -> Vec<Query<'a>> {
        let query = |condition: &Condition<'a>| {
            let mut query = Query { table: self.table, ..like.clone() };
            query.conditions.push(condition.clone());
            query
        };
        self.conditions.iter().map(query).collect()
    }

    pub(super) fn select(&self, columns: &'a [Column]) -> Vec<Query<'a>> {
        self.queries(&Query::of(self.table, columns))
    }
}

pub(super) fn canonical(codec: &KeyCodec, row: &[u8]) -> Result<Vec<u8>> {
    let mut key = Vec::new();
    codec.write_key(row, &mut key).map(|()| key)
}

pub(super) fn key_cells(row: &[u8], key: &[Column]) -> Result<Vec<u8>> {
    leading_cells(row, key.len()).map(<[u8]>::to_vec)
}

impl<'a> Station<'a> {
    pub(super) fn new(link: &'a mut Link, patience: Duration) -> Self {
        Self { link, patience }
    }

    pub(super) async fn call<'s, T, F: Future<Output = Result<T>>>(
        &'s mut self,
        call: impl FnOnce(&'s mut dyn Session) -> F,
    ) -> Result<T> {
        let label = self.link.label().to_owned();
        let session = self.link.session().map_err(|error| error.within(&label))?;
        within(self.patience, call(session.as_mut())).await.map_err(|error| error.within(&label))
    }

    /// Only between transactions.
    pub(super) async fn connect(&mut self) -> Result<()> {
        within(self.patience, self.link.connect()).await.map(drop).map_err(|error| error.within(self.link.label()))
    }

    pub(super) async fn begin(&mut self, tables: &[&Table], time_zone: &str, writes: bool) -> Result<()> {
        let batch = Batch { tables, time_zone, patience: self.patience, writes };
        self.connect().await?;
        self.call(|session| session.begin_batch(batch)).await
    }

    pub(super) async fn commit(&mut self) -> Result<()> {
        self.call(|session| session.end()).await
    }

    pub(super) async fn roll_back(&mut self) -> Result<()> {
        self.call(|session| session.roll_back()).await
    }

    pub(super) async fn read(
        &mut self,
        queries: &[Query<'_>],
        mut take: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> Result<()> {
        for query in queries {
            self.call(|session| session.start(query)).await?;
            while let Some(rows) = self.call(|session| session.next_batch()).await? {
                rows.iter().try_for_each(&mut take)?;
            }
        }
        Ok(())
    }

    pub(super) async fn count(&mut self, chosen: &Chosen<'_>) -> Result<u64> {
        let (queries, mut count) =
            (chosen.queries(&Query { output: Output::Count, ..Query::of(chosen.table, &[]) }), 0);
        self.read(&queries, |mut row| take_integer(&mut row).map(|rows| count += rows as u64)).await.map(|()| count)
    }

    pub(super) async fn delete(&mut self, chosen: &Chosen<'_>, expected: usize) -> Result<()> {
        let queries = chosen.select(&[]);
        if queries.is_empty() && expected == 0 {
            return Ok(());
        }
        self.call(|session| session.delete(&queries, expected as u64)).await
    }
}
