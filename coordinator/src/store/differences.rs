//! Differences are stored in the batches that workers send, and read a page at a time.

use prost::Message;
use rowcall_common::report::Counts;
use rowcall_common::shard::Tally;
use rowcall_common::{Code, Result};
use rowcall_proto::v1::{Difference, DifferenceBatch};
use rusqlite::params;

use super::{JobKey, JobRow, ResultKey, ShardKey, Store, count, failed, json};
use crate::store::Paired;

const PAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct DifferenceQuery {
    pub job: String,
    /// The source's name for it, with or without its schema.
    pub table: Option<String>,
    pub target: Option<String>,
    /// Zero for as many as fit about a megabyte.
    pub page_size: u32,
    pub page_token: String,
}

#[derive(Debug, Default)]
pub struct DifferencePage {
    pub groups: Vec<DifferenceGroup>,
    /// Empty at the end.
    pub next_page_token: String,
}

#[derive(Debug)]
pub struct DifferenceGroup {
    pub schema: String,
    pub table: String,
    pub target: String,
    /// The key's first.
    pub columns: Vec<String>,
    pub differences: Vec<Difference>,
}

/// Where a page starts. Result keys ascend by table, then by target.
#[derive(Clone, Copy, Default)]
struct Cursor {
    result: ResultKey,
    shard: ShardKey,
    batch: i64,
    offset: usize,
}

impl Store {
    pub(crate) fn add_differences(&self, result: ResultKey, shard: ShardKey, batch: &[u8]) -> Result<()> {
        self.write("INSERT INTO differences (result, shard, batch) VALUES (?, ?, ?)", params![result, shard, batch])
            .map(drop)
    }

    /// Drops what an earlier attempt sent before it failed.
    pub(crate) fn discard_differences(&self, result: ResultKey, shard: ShardKey) -> Result<()> {
        self.write("DELETE FROM doubts WHERE result = ? AND shard = ?", [result, shard])?;
        self.write("DELETE FROM differences WHERE result = ? AND shard = ?", [result, shard]).map(drop)
    }

    pub(super) fn discard_uncounted_differences(&self, job: JobKey) -> Result<()> {
        self.write("DELETE FROM doubts WHERE result IN (SELECT key FROM results WHERE job = ?)", [job])?;
        let sql = "DELETE FROM differences AS d WHERE result IN (SELECT key FROM results WHERE job = ?)
                   AND NOT EXISTS (SELECT 1 FROM units u WHERE u.shard = d.shard AND u.result = d.result AND state = 1)";
        self.write(sql, [job]).map(drop)
    }

    /// Keeps only the differences whose keys no other shard has reported, and counts them again.
    pub(crate) fn claim_differences(&self, result: ResultKey, shard: ShardKey, tally: &mut Tally) -> Result<()> {
        *tally = Tally {
            counts: Counts { missing: 0, extra: 0, changed: 0, unsettled: 0, flagged: 0, ..tally.counts },
            ..Tally::default()
        };
        let sql = "SELECT key FROM differences WHERE result = ? AND shard = ?";
        for key in self.rows(sql, [result, shard], |row| row.get::<_, i64>(0))? {
            let (mut kept, mut all_kept) = (DifferenceBatch::default(), true);
            for difference in self.batch(key)? {
                let sql =
                    "INSERT INTO claims VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET shard = ?3 WHERE shard = ?3";
                if self.write(sql, params![result, claim(&difference), shard])? > 0 {
                    difference.count_in(tally);
                    kept.differences.push(difference);
                } else {
                    all_kept = false;
                }
            }
            if !all_kept {
                self.write("UPDATE differences SET batch = ? WHERE key = ?", params![kept.encode_to_vec(), key])?;
            }
        }
        Ok(())
    }

    pub(crate) fn drop_claims(&self, shard: ShardKey) -> Result<()> {
        self.write("DELETE FROM claims WHERE shard = ?", [shard]).map(drop)
    }

    pub(crate) fn batch(&self, key: i64) -> Result<Vec<Difference>> {
        let sql = "SELECT batch FROM differences WHERE key = ?";
        let batch = self.row(sql, [key], |row| Ok(DifferenceBatch::decode(row.get_ref(0)?.as_blob()?)))?;
        Ok(batch.map_err(failed)?.differences)
    }

    pub(crate) fn differences(&self, job: &JobRow, query: &DifferenceQuery) -> Result<DifferencePage> {
        let mut page = DifferencePage::default();
        let Some(survey) = &job.survey else { return Ok(page) };
        let wanted_label = query.target.as_ref().map(|label| survey.find_label(&job.spec, label)).transpose()?;
        let wanted_tables = query.table.as_deref().map(|pattern| survey.select(pattern)).transpose()?;
        let mut cursor = Cursor::parse(&query.page_token)?;
        let mut room = (PAGE_BYTES, if query.page_size == 0 { usize::MAX } else { query.page_size as usize });

        let sql = "SELECT key, position, side FROM results r WHERE job = ? AND key >= ?
                   AND EXISTS (SELECT 1 FROM differences WHERE result = r.key) ORDER BY key";
        let results = self.rows(sql, [job.key, cursor.result], |row| {
            Ok((row.get::<_, ResultKey>("key")?, count(row, "position")? as usize, count(row, "side")? as usize))
        })?;
        for (result, position, side) in results {
            let table = &survey.tables[position].source;
            if wanted_label.is_some_and(|wanted| wanted != survey.label(&job.spec, side))
                || wanted_tables.as_ref().is_some_and(|all| !all.contains(table))
            {
                continue;
            }
            if cursor.result != result {
                cursor = Cursor { result, ..Cursor::default() };
            }
            let mut differences = Vec::new();
            let is_full = self.fill(&mut cursor, &mut room, &mut differences)?;
            if !differences.is_empty() {
                let paired: Paired =
                    self.row("SELECT pairing FROM results WHERE key = ?", [result], |row| json(row, "pairing"))?;
                let layout = paired.layout.ok_or_else(|| failed("differences have no columns"))?;
                let columns = layout.columns_of_differences(job.spec.no_values);
                room.0 = room.0.saturating_sub(columns.iter().map(|name| name.len() + 2).sum());
                let target = survey.label(&job.spec, side).to_owned();
                page.groups.push(DifferenceGroup {
                    schema: table.schema.clone(),
                    table: table.name.clone(),
                    target,
                    columns,
                    differences,
                });
            }
            if is_full {
                page.next_page_token = format!("{}.{}.{}.{}", cursor.result, cursor.shard, cursor.batch, cursor.offset);
                break;
            }
        }
        Ok(page)
    }

    /// Takes one result's differences while there is `room`, in bytes and in number. Returns whether any are left.
    fn fill(&self, cursor: &mut Cursor, room: &mut (usize, usize), differences: &mut Vec<Difference>) -> Result<bool> {
        let sql = "SELECT d.shard, d.key FROM differences d JOIN units u ON u.shard = d.shard AND u.result = d.result
                   WHERE d.result = ? AND (d.shard, d.key) >= (?, ?) AND u.state = 1 ORDER BY d.shard, d.key LIMIT 1";
        while let Some((shard, batch)) =
            self.first_row(sql, [cursor.result, cursor.shard, cursor.batch], |row| row.try_into())?
        {
            (cursor.shard, cursor.batch) = (shard, batch);
            for difference in self.batch(batch)?.into_iter().skip(cursor.offset) {
                let size = difference.encoded_len() + 4;
                if room.1 == 0 || (size > room.0 && room.0 < PAGE_BYTES) {
                    return Ok(true);
                }
                *room = (room.0.saturating_sub(size), room.1 - 1);
                cursor.offset += 1;
                differences.push(difference);
            }
            (cursor.batch, cursor.offset) = (batch + 1, 0);
        }
        Ok(false)
    }
}

/// The difference's key, however its side spelt the cells.
pub(super) fn claim(difference: &Difference) -> Vec<u8> {
    difference.key.iter().flat_map(Message::encode_length_delimited_to_vec).collect()
}

impl Cursor {
    fn parse(token: &str) -> Result<Self> {
        if token.is_empty() {
            return Ok(Self::default());
        }
        match token.split('.').map(str::parse).collect::<Result<Vec<i64>, _>>().as_deref() {
            Ok(&[result, shard, batch, offset]) => Ok(Self { result, shard, batch, offset: offset as usize }),
            _ => Err(Code::Invalid.error("page_token is not one that an earlier page gave")),
        }
    }
}
