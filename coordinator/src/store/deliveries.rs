//! The queue of alerts, and what became of each.

use jiff::Timestamp;
use rowcall_common::Result;
use rowcall_common::alert::{Delivery, DeliveryState};
use rusqlite::{Row, params};

use super::{JobKey, JobName, Json, Store, count, json, time};
use crate::notice::Notice;

/// How long an alert that cannot be delivered is tried, and keeps its job from being pruned.
pub(crate) const GIVE_UP_AFTER: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

const DELIVERY: &str = "SELECT j.id, d.run, channel, d.state, attempts, tried, due, d.error
                        FROM deliveries d JOIN jobs j ON j.key = d.job";

/// The oldest pending delivery of a channel. Those behind it wait.
pub(crate) struct Head {
    pub key: i64,
    pub channel: String,
    pub attempts: u64,
    pub queued: Timestamp,
    pub due: Timestamp,
    /// When anything was last sent to the channel.
    pub channel_tried: Option<Timestamp>,
}

/// What an attempt came to.
#[derive(Debug, PartialEq)]
pub(crate) enum Fate {
    Delivered,
    Retry { error: String, due: Timestamp },
    Failed { error: String },
}

impl Store {
    pub(crate) fn queue_delivery(&self, job: JobKey, file: &str, channel: &str, notice: &Notice) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO deliveries (job, run, file, channel, state, queued, due, notice)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, ?7)";
        let (state, now) = (Json(DeliveryState::Pending), notice.ended.as_millisecond());
        self.write(sql, params![job, notice.run, file, channel, state, now, Json(notice)]).map(drop)
    }

    pub(crate) fn delivery_heads(&self, file: &str) -> Result<Vec<Head>> {
        let sql = "SELECT min(key) AS key, channel, attempts, queued, due,
                          (SELECT max(tried) FROM deliveries WHERE file = ?1 AND channel = d.channel) AS channel_tried
                   FROM deliveries d INDEXED BY pending_deliveries WHERE file = ?1 AND due IS NOT NULL GROUP BY channel";
        self.rows(sql, [file], |row| {
            Ok(Head {
                key: row.get("key")?,
                channel: row.get("channel")?,
                attempts: count(row, "attempts")?,
                queued: time(row, "queued")?.unwrap_or_default(),
                due: time(row, "due")?.unwrap_or_default(),
                channel_tried: time(row, "channel_tried")?,
            })
        })
    }

    /// Counts the attempt first, so that one that a crash cuts short still holds the next one back.
    pub(crate) fn begin_attempt(&self, delivery: i64, now: Timestamp) -> Result<Option<Notice>> {
        let sql = "UPDATE deliveries SET attempts = attempts + 1, tried = ? WHERE key = ?";
        self.write(sql, [now.as_millisecond(), delivery])?;
        let sql = "SELECT notice FROM deliveries WHERE key = ?";
        self.first_row(sql, [delivery], |row| json(row, "notice")).map(Option::flatten)
    }

    pub(crate) fn end_attempt(&self, delivery: i64, fate: &Fate, now: Timestamp) -> Result<()> {
        let (state, error, due) = match fate {
            Fate::Delivered => (DeliveryState::Delivered, None, None),
            Fate::Retry { error, due } => (DeliveryState::Pending, Some(error), Some(due.as_millisecond())),
            Fate::Failed { error } => (DeliveryState::Failed, Some(error), None),
        };
        let sql = "UPDATE deliveries SET state = ?2, error = ?3, due = ?4, tried = ?5,
                       notice = iif(?4 IS NULL, NULL, notice) WHERE key = ?1";
        self.write(sql, params![delivery, Json(state), error, due, now.as_millisecond()]).map(drop)
    }

    pub(crate) fn deliveries(&self, job: JobKey) -> Result<Vec<Delivery>> {
        self.rows(&format!("{DELIVERY} WHERE d.job = ? ORDER BY d.key"), [job], delivery)
    }

    /// One for each channel.
    pub(crate) fn latest_deliveries(&self, JobName { file, name }: &JobName) -> Result<Vec<Delivery>> {
        let latest = "SELECT max(key) FROM named_runs r CROSS JOIN deliveries USING (job)
                      WHERE r.file = ? AND name = ? GROUP BY channel";
        self.rows(&format!("{DELIVERY} WHERE d.key IN ({latest}) ORDER BY channel"), (file, name), delivery)
    }

    pub(crate) fn delivery_counts(&self, file: &str) -> Result<Vec<(String, DeliveryState, u64)>> {
        let sql = "SELECT channel, state, count(*) AS count FROM deliveries WHERE file = ? GROUP BY channel, state";
        self.rows(sql, [file], |row| Ok((row.get("channel")?, json(row, "state")?, count(row, "count")?)))
    }
}

fn delivery(row: &Row) -> rusqlite::Result<Delivery> {
    Ok(Delivery {
        job: row.get("id")?,
        run: count(row, "run")?,
        channel: row.get("channel")?,
        state: json(row, "state")?,
        attempts: count(row, "attempts")?,
        last_attempt: time(row, "tried")?,
        next_attempt: time(row, "due")?,
        error: row.get("error")?,
    })
}
