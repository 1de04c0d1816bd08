//! The unit of result: one shard for one target.

use jiff::Timestamp;
use rowcall_common::report::{Counts, ShardCounts, ShardEvent};
use rowcall_common::shard::{Details, Tally};
use rowcall_common::spec::Side;
use rowcall_common::{Error, Result};
use rusqlite::{Row, params};

use super::{JobKey, JobRow, Json, ResultKey, ResultRow, ShardKey, Store, count, json};

pub(crate) struct UnitEnd<'a> {
    pub shard: ShardKey,
    pub result: ResultKey,
    pub attempt: Option<u64>,
    pub read: Result<&'a Reading, &'a Error>,
}

/// What all the attempts of one unit read.
pub(crate) struct Reading {
    pub tally: Tally,
    pub from: Timestamp,
    pub until: Timestamp,
    pub source_written: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ShardState {
    Pending,
    Done,
    Failed,
}

/// The sum of a result's done units.
#[derive(Default)]
pub(crate) struct Totals {
    pub tally: Tally,
    pub read_from: Option<Timestamp>,
    pub read_until: Option<Timestamp>,
    pub source_written: bool,
    /// Of the first unit that failed.
    pub error: Option<Error>,
}

pub(crate) const SHARD_EVENTS_AT_ONCE: usize = 1_000;
pub(super) const UNREAD: &str = "state = 0, ending = NULL, source_rows = 0, target_rows = 0, matched = 0, missing = 0,
    extra = 0, changed = 0, tolerated = 0, unsettled = 0, flagged = 0, changes = NULL, error = NULL";
const UNITS_OF_RESULT: &str = "FROM shards s JOIN units u ON u.shard = s.key AND u.result = ?2 WHERE s.plan = ?1";

impl Store {
    pub(crate) fn result_of(&self, shard: ShardKey, side: Side) -> Result<ResultKey> {
        let sql = "SELECT r.key FROM shards s JOIN results r ON r.plan = s.plan AND r.side = ? WHERE s.key = ?";
        self.row(sql, [side as i64, shard], |row| row.get(0))
    }

    /// `ending` is its place among the job's ended units. A unit that is done stays as it is.
    pub(crate) fn end_unit(&self, end: &UnitEnd, ending: i64) -> Result<()> {
        let nothing = Tally::default();
        let Tally { counts, details } = end.read.map_or(&nothing, |reading| &reading.tally);
        let sql = "UPDATE units SET state = ?, ending = ?, attempt = ?, source_rows = ?, target_rows = ?, matched = ?,
                       missing = ?, extra = ?, changed = ?, tolerated = ?, unsettled = ?, flagged = ?, source_written = ?,
                       changes = ?, read_from = ?, read_until = ?, error = ?
                   WHERE shard = ? AND result = ? AND state <> 1";
        let values = params![
            if end.read.is_ok() { 1 } else { 2 },
            ending,
            end.attempt.map(|attempt| attempt as i64),
            counts.source_rows as i64,
            counts.target_rows as i64,
            counts.matched as i64,
            counts.missing as i64,
            counts.extra as i64,
            counts.changed as i64,
            counts.tolerated as i64,
            counts.unsettled as i64,
            counts.flagged as i64,
            end.read.is_ok_and(|reading| reading.source_written),
            (*details != nothing.details).then_some(Json(details)),
            end.read.ok().map(|reading| reading.from.as_microsecond()),
            end.read.ok().map(|reading| reading.until.as_microsecond()),
            end.read.err().map(Json),
            end.shard,
            end.result,
        ];
        self.write(sql, values).map(drop)
    }

    /// Makes all of a shard's units pending, for lanes that have to be read together.
    pub(crate) fn reopen_shard(&self, shard: ShardKey) -> Result<()> {
        self.drop_claims(shard)?;
        self.write(&format!("UPDATE units SET {UNREAD} WHERE shard = ?"), [shard]).map(drop)
    }

    pub(crate) fn last_ending(&self, job: JobKey) -> Result<i64> {
        self.row("SELECT coalesce(max(ending), 0) FROM units WHERE job = ? AND ending IS NOT NULL", [job], |row| {
            row.get(0)
        })
    }

    pub(crate) fn shard_state(&self, shard: ShardKey) -> Result<ShardState> {
        self.row("SELECT min(state), max(state) FROM units WHERE shard = ?", [shard], |row| {
            Ok(match (row.get(0)?, row.get(1)?) {
                (_, 2) => ShardState::Failed,
                (1, _) => ShardState::Done,
                _ => ShardState::Pending,
            })
        })
    }

    /// Also the number of differences.
    pub(crate) fn shard_counts(&self, job: JobKey, run: i64) -> Result<(ShardCounts, u64)> {
        let sql = "SELECT count(*) AS total, sum(least = 1 AND most = 1) AS done, sum(most = 2) AS failed,
                          sum(run = ?2) AS run, sum(differences) AS differences
                   FROM (SELECT s.run, min(u.state) AS least, max(u.state) AS most, 
                                sum(missing + extra + changed + flagged) AS differences
                         FROM plans p JOIN shards s ON s.plan = p.key JOIN units u ON u.shard = s.key
                         WHERE p.job = ?1 GROUP BY p.key, s.key)";
        self.row(sql, [job, run], |row| {
            let [total, done, failed, run] = ["total", "done", "failed", "run"].map(|column| count(row, column));
            Ok((ShardCounts { total: total?, done: done?, failed: failed?, run: run? }, count(row, "differences")?))
        })
    }

    pub(crate) fn totals(&self, result: &ResultRow) -> Result<Totals> {
        let keys = params![result.plan, result.key];
        let sql = format!(
            "SELECT sum(source_rows) AS source_rows, sum(target_rows) AS target_rows, sum(matched) AS matched,
                    sum(missing) AS missing, sum(extra) AS extra, sum(changed) AS changed, sum(tolerated) AS tolerated,
                    sum(unsettled) AS unsettled, sum(flagged) AS flagged, max(source_written) AS source_written,
                    min(read_from) AS read_from, max(read_until) AS read_until {UNITS_OF_RESULT}"
        );
        let mut totals = self.row(&sql, keys, |row| {
            let time = |column| {
                row.get::<_, Option<i64>>(column).map(|at| at.and_then(|at| Timestamp::from_microsecond(at).ok()))
            };
            let tally = Tally { counts: counts(row)?, details: Details::default() };
            Ok(Totals {
                tally,
                read_from: time("read_from")?,
                read_until: time("read_until")?,
                source_written: count(row, "source_written")? == 1,
                error: None,
            })
        })?;
        if totals.read_from.is_some() {
            let sql = format!("SELECT changes {UNITS_OF_RESULT} AND changes IS NOT NULL");
            self.rows(&sql, keys, |row| json(row, "changes").map(|changes| totals.tally.details.add(changes)))?;
        }
        if !result.complete {
            let sql = format!("SELECT error {UNITS_OF_RESULT} AND state = 2 ORDER BY ending LIMIT 1");
            totals.error = self.first_row(&sql, keys, |row| json(row, "error"))?;
        }
        Ok(totals)
    }

    /// The next few units that ended after `ending`, each with its own.
    pub(crate) fn shard_events(&self, job: &JobRow, ending: i64) -> Result<Vec<(i64, ShardEvent)>> {
        let Some(survey) = &job.survey else { return Ok(Vec::new()) };
        let sql = "SELECT u.*, s.number, r.position, r.side
                   FROM units u JOIN shards s ON s.key = u.shard JOIN results r ON r.key = u.result
                   WHERE u.job = ? AND u.ending > ? ORDER BY u.ending LIMIT ?";
        self.rows(sql, [job.key, ending, SHARD_EVENTS_AT_ONCE as i64], |row| {
            let table = &survey.tables[count(row, "position")? as usize].source;
            let event = ShardEvent {
                schema: table.schema.clone(),
                table: table.name.clone(),
                target: survey.label(&job.spec, count(row, "side")? as Side).to_owned(),
                shard: count(row, "number")?,
                attempt: count(row, "attempt")?,
                counts: counts(row)?,
                error: json(row, "error")?,
            };
            Ok((row.get("ending")?, event))
        })
    }
}

fn counts(row: &Row) -> rusqlite::Result<Counts> {
    Ok(Counts {
        source_rows: count(row, "source_rows")?,
        target_rows: count(row, "target_rows")?,
        matched: count(row, "matched")?,
        missing: count(row, "missing")?,
        extra: count(row, "extra")?,
        changed: count(row, "changed")?,
        tolerated: count(row, "tolerated")?,
        unsettled: count(row, "unsettled")?,
        flagged: count(row, "flagged")?,
    })
}
