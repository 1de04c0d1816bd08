//! What a page shows of a result beyond its counts. Neither part grows with the number of shards or differences.

use rowcall_common::Result;
use rowcall_proto::v1::Difference;
use rowcall_proto::v1::difference::Kind;
use rusqlite::params;

use super::{ResultRow, Store, count};

const STRETCHES: i64 = 64;
const SAMPLES_OF_A_KIND: usize = 4;

/// Neighbouring shards, counted from 1 within their table.
pub(crate) struct Stretch {
    pub first: u64,
    pub last: u64,
    /// How many are not done, or hold unsettled keys.
    pub unread: u64,
    pub differences: u64,
}

impl Store {
    /// The result's shards in order, and whether they cover the whole table.
    pub(crate) fn shard_map(&self, result: &ResultRow) -> Result<(Vec<Stretch>, bool)> {
        let sql = "SELECT min(place) AS first, max(place) AS last, sum(state IS NOT 1 OR unsettled > 0) AS unread,
                          sum(differences) AS differences
                   FROM (SELECT row_number() OVER shards AS place, ntile(?3) OVER shards AS stretch, u.state, u.unsettled,
                                u.missing + u.extra + u.changed + u.flagged AS differences
                         FROM shards s LEFT JOIN units u ON u.shard = s.key AND u.result = ?2
                         WHERE s.plan = ?1 WINDOW shards AS (ORDER BY s.key))
                   GROUP BY stretch ORDER BY stretch";
        let stretches = self.rows(sql, params![result.plan, result.key, STRETCHES], |row| {
            Ok(Stretch {
                first: count(row, "first")?,
                last: count(row, "last")?,
                unread: count(row, "unread")?,
                differences: count(row, "differences")?,
            })
        })?;
        let tiled = self.first_row("SELECT tiled FROM plans WHERE key = ?", [result.plan], |row| row.get(0))?;
        Ok((stretches, tiled.unwrap_or(false)))
    }

    /// A few differences of each kind, from the first batches of the shards that have the most of it.
    pub(crate) fn samples(&self, result: &ResultRow) -> Result<Vec<Difference>> {
        let mut samples = Vec::new();
        for column in ["changed", "missing", "extra", "unsettled", "flagged"] {
            let is_counted_there = |it: &Difference| match it.kind() {
                kind @ (Kind::Changed | Kind::Missing | Kind::Extra | Kind::Unsettled) => {
                    kind.as_str_name().eq_ignore_ascii_case(column)
                }
                _ => column == "flagged",
            };
            let sql = format!(
                "SELECT d.key FROM differences d JOIN units u ON u.shard = d.shard AND u.result = d.result
                 WHERE d.result = ? AND u.state = 1 AND u.{column} > 0 ORDER BY u.{column} DESC, d.shard, d.key LIMIT ?"
            );
            let enough = samples.len() + SAMPLES_OF_A_KIND;
            for batch in self.rows(&sql, [result.key, SAMPLES_OF_A_KIND as i64], |row| row.get(0))? {
                let room = enough - samples.len();
                if room > 0 {
                    samples.extend(self.batch(batch)?.into_iter().filter(is_counted_there).take(room));
                }
            }
        }
        Ok(samples)
    }
}
