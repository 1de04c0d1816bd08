//! Keys that wait for another look. Like differences, they are dropped unless their unit becomes done.

use std::time::Duration;

use jiff::Timestamp;
use rowcall_common::Result;
use rowcall_common::merge::Doubt;
use rowcall_common::spec::Lane;
use rusqlite::params;

use super::differences::claim;
use super::{ResultKey, ShardKey, Store};

/// In one attempt.
const LOOK_BYTES: usize = 16 << 20;

impl Store {
    pub(crate) fn add_doubts(&self, result: ResultKey, shard: ShardKey, batch: &[u8], wait: Duration) -> Result<()> {
        let due = Timestamp::now().as_millisecond().saturating_add(wait.as_millis() as i64);
        self.write(
            "INSERT INTO doubts (result, shard, due, batch) VALUES (?, ?, ?, ?)",
            params![result, shard, due, batch],
        )
        .map(drop)
    }

    /// How long until the first is due, if there are any.
    pub(crate) fn next_look(&self, result: ResultKey, shard: ShardKey) -> Result<Option<Duration>> {
        let due: Option<i64> =
            self.row("SELECT min(due) FROM doubts WHERE result = ? AND shard = ?", [result, shard], |row| row.get(0))?;
        Ok(due.map(|due| Duration::from_millis((due - Timestamp::now().as_millisecond()).max(0) as u64)))
    }

    /// Removes and returns those that are due first.
    pub(crate) fn take_doubts(&self, result: ResultKey, shard: ShardKey) -> Result<Vec<u8>> {
        let mut doubts = Vec::new();
        let sql = "SELECT key, batch FROM doubts WHERE result = ? AND shard = ? ORDER BY due LIMIT 1";
        while doubts.len() < LOOK_BYTES {
            let Some((key, batch)): Option<(i64, Vec<u8>)> =
                self.first_row(sql, [result, shard], |row| row.try_into())?
            else {
                break;
            };
            self.write("DELETE FROM doubts WHERE key = ?", [key])?;
            doubts.extend(batch);
        }
        Ok(doubts)
    }

    /// Makes a doubt of each key that the `earlier` result reported. Joint lanes make one between them.
    pub(crate) fn doubt_differences(
        &self,
        earlier: ResultKey,
        (result, lane): (ResultKey, Lane),
        shard: ShardKey,
        is_joint: bool,
    ) -> Result<()> {
        let mut last = Doubt::default();
        let sql = "SELECT key FROM differences WHERE result = ? ORDER BY shard, key";
        for key in self.rows(sql, [earlier], |row| row.get(0))? {
            let mut batch = Vec::new();
            for difference in self.batch(key)? {
                let sql = "INSERT OR IGNORE INTO claims SELECT max(result), ?2, ?1 FROM units WHERE shard = ?1";
                if is_joint && self.write(sql, params![shard, claim(&difference)])? == 0 {
                    continue;
                }
                let doubt =
                    Doubt { speller: difference.speller(lane), key_cells: difference.key_cells, ..Doubt::default() };
                // The surplus copies of a row are neighbours.
                if doubt.key_cells != last.key_cells {
                    doubt.encode(&mut batch);
                    last = doubt;
                }
            }
            self.add_doubts(result, shard, &batch, Duration::ZERO)?;
        }
        Ok(())
    }
}
