//! Plans, their shards, and the results that they serve.

use rowcall_common::plan::{Layout, Plan, structure};
use rowcall_common::report::StructureNote;
use rowcall_common::shard::Shard;
use rowcall_common::spec::{JobSpec, Side};
use rowcall_common::value::Kind;
use rowcall_common::{Error, Result};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{JobKey, Json, PlanKey, ResultKey, ShardKey, Store, count, json};

/// One table against one target.
#[derive(Clone, Debug, Default)]
pub(crate) struct ResultRow {
    pub key: ResultKey,
    pub position: usize,
    pub side: Side,
    pub plan: Option<PlanKey>,
    pub paired: Option<Paired>,
    pub error: Option<Error>,
    /// Nothing is left to read: done shards tile the whole range, or the target has no such table.
    pub complete: bool,
    pub moved: u64,
}

/// What planning saw of the target's table. The report needs no more than this of a plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Paired {
    /// `None` if the target has no such table.
    pub layout: Option<Layout>,
    pub fingerprint: String,
    /// Of the source's key cells, and of the target's.
    pub key_kinds: [Vec<Kind>; 2],
    pub structure: Vec<StructureNote>,
    pub ignored: Vec<String>,
    /// How the table was read, where that is not as the user asked.
    pub hints: Vec<String>,
    /// Read by the planner itself, for a result that has no shards.
    pub rows: u64,
}

impl Paired {
    /// Of a side that the plan reads, as yet with no notes on structure.
    pub(crate) fn of(spec: &JobSpec, plan: &Plan, side: Side, ignored: &[&str]) -> Self {
        Self {
            layout: Some(plan.layout.clone()),
            fingerprint: plan.sides[&side].table.fingerprint.clone(),
            key_kinds: plan.key_kinds(side),
            ignored: ignored.iter().map(|name| (*name).to_owned()).collect(),
            hints: structure::hints(spec, plan),
            ..Self::default()
        }
    }
}

impl Store {
    /// By table, then by target.
    pub(crate) fn results(&self, job: JobKey) -> Result<Vec<ResultRow>> {
        let sql = "SELECT r.*, (SELECT tiled FROM plans WHERE key = r.plan) AND NOT EXISTS (
                       SELECT 1 FROM shards s LEFT JOIN units u ON u.shard = s.key AND u.result = r.key
                       WHERE s.plan = r.plan AND u.state IS NOT 1) AS read_through
                   FROM results r WHERE job = ? ORDER BY position, side";
        self.rows(sql, [job], |row| {
            let paired: Option<Paired> = json(row, "pairing")?;
            Ok(ResultRow {
                key: row.get("key")?,
                position: count(row, "position")? as usize,
                side: count(row, "side")? as Side,
                plan: row.get("plan")?,
                error: json(row, "error")?,
                complete: count(row, "read_through")? == 1
                    || paired.as_ref().is_some_and(|paired| paired.layout.is_none()),
                paired,
                moved: count(row, "moved")?,
            })
        })
    }

    /// Another job's result for the same table and target.
    pub(crate) fn same_result_in(&self, job: &str, result: ResultKey) -> Result<ResultKey> {
        let sql = "SELECT other.key FROM results r JOIN results other USING (position, side) WHERE r.key = ? AND other.job = ?";
        self.row(sql, [result, self.find_job(job)?.0], |row| row.get(0))
    }

    pub(crate) fn paired_and_differs(&self, result: ResultKey) -> Result<(Paired, bool)> {
        let sql =
            "SELECT pairing, EXISTS (SELECT 1 FROM differences WHERE result = r.key) FROM results r WHERE key = ?";
        self.row(sql, [result], |row| Ok((json(row, "pairing")?, row.get(1)?)))
    }

    pub(crate) fn save_paired(&self, result: ResultKey, paired: &Paired) -> Result<()> {
        self.write("UPDATE results SET pairing = ? WHERE key = ?", params![Json(paired), result]).map(drop)
    }

    pub(crate) fn add_moved(&self, result: ResultKey, rows: u64) -> Result<()> {
        self.write("UPDATE results SET moved = moved + ? WHERE key = ?", [rows as i64, result]).map(drop)
    }

    pub(crate) fn save_planning_error(&self, result: ResultKey, error: &Error) -> Result<()> {
        self.write("UPDATE results SET error = ? WHERE key = ?", params![Json(error), result]).map(drop)
    }

    pub(crate) fn insert_plan(&self, job: JobKey, plan: &Plan, results: &[ResultKey]) -> Result<PlanKey> {
        let key = self.insert("INSERT INTO plans (job, plan) VALUES (?, ?)", params![job, Json(plan)])?;
        for result in results {
            self.write("UPDATE results SET plan = ? WHERE key = ?", [key, *result])?;
        }
        Ok(key)
    }

    pub(crate) fn replace_plan(&self, key: PlanKey, plan: &Plan) -> Result<()> {
        self.write("UPDATE plans SET plan = ? WHERE key = ?", params![Json(plan), key]).map(drop)
    }

    /// The plan, and whether its shards tile the whole range.
    pub(crate) fn plan(&self, key: PlanKey) -> Result<(Plan, bool)> {
        self.row("SELECT plan, tiled FROM plans WHERE key = ?", [key], |row| {
            Ok((json(row, "plan")?, row.get("tiled")?))
        })
    }

    pub(crate) fn mark_tiled(&self, plan: PlanKey) -> Result<()> {
        self.write("UPDATE plans SET tiled = 1 WHERE key = ?", [plan]).map(drop)
    }

    /// Forgets all that was read for a result whose plan no longer fits it.
    pub(crate) fn leave_plan(&self, result: ResultKey, plan: PlanKey) -> Result<()> {
        self.write(
            "DELETE FROM units WHERE result = ? AND shard IN (SELECT key FROM shards WHERE plan = ?)",
            [result, plan],
        )?;
        self.write("DELETE FROM differences WHERE result = ?", [result])?;
        self.write("DELETE FROM claims WHERE result = ?", [result])?;
        self.write("UPDATE results SET plan = NULL, pairing = NULL WHERE key = ?", [result])?;
        if self
            .write("DELETE FROM plans WHERE key = ?1 AND NOT EXISTS (SELECT 1 FROM results WHERE plan = ?1)", [plan])?
            > 0
        {
            self.write("DELETE FROM shards WHERE plan = ?", [plan])?;
        }
        Ok(())
    }

    /// With a pending unit for each of the plan's results.
    pub(crate) fn insert_shard(&self, plan: PlanKey, number: u64, shard: &Shard) -> Result<ShardKey> {
        let key = self.insert(
            "INSERT INTO shards (plan, number, shard) VALUES (?, ?, ?)",
            params![plan, number as i64, Json(shard)],
        )?;
        self.write(
            "INSERT INTO units (shard, result, job) SELECT ?, key, job FROM results WHERE plan = ?",
            [key, plan],
        )?;
        Ok(key)
    }

    pub(crate) fn last_shard_number(&self, job: JobKey) -> Result<u64> {
        let sql = "SELECT max(number) AS last FROM plans p JOIN shards s ON s.plan = p.key WHERE p.job = ?";
        self.row(sql, [job], |row| count(row, "last"))
    }

    /// The next few of a plan's shards, each with the targets that it is not done for.
    pub(crate) fn shards_after(&self, plan: PlanKey, after: ShardKey) -> Result<Vec<(ShardKey, Shard, Vec<Side>)>> {
        let sql = "SELECT key, shard, (SELECT json_group_array(r.side) FROM units u JOIN results r ON r.key = u.result
                                       WHERE u.shard = s.key AND u.state <> 1) AS sides
                   FROM shards s WHERE plan = ? AND key > ? ORDER BY key LIMIT 1000";
        self.rows(sql, [plan, after], |row| Ok((row.get("key")?, json(row, "shard")?, json(row, "sides")?)))
    }

    /// Notes that this run executes the shard. Returns it, and whether that is news.
    pub(crate) fn start_shard(&self, key: ShardKey, run: i64) -> Result<(Shard, u64, bool)> {
        let first = self.write("UPDATE shards SET run = ?1 WHERE key = ?2 AND run IS NOT ?1", [run, key])? > 0;
        self.row("SELECT shard, number FROM shards WHERE key = ?", [key], |row| {
            Ok((json(row, "shard")?, row.get::<_, i64>("number")? as u64, first))
        })
    }
}
