//! Chooses how to read a table's next shard, from what its earlier shards showed.

use rowcall_common::plan::Plan;
use rowcall_common::shard::{Outcome, Pass, Shard};
use rowcall_common::spec::Method;

/// Below this, a digest saves less than its extra query costs.
const SMALL_SHARD_BYTES: u64 = 256 << 10;
/// A digest costs more than half of what reading rows does, so past this part it is a wasted scan.
const MOSTLY_UNPROVEN: f64 = 0.4;
/// Differences cluster, so among bad shards a digest is tried now and then.
const SHARDS_BETWEEN_TRIES: u32 = 16;
/// One digest is a tenth cheaper than buckets, and costs a second scan when it differs. So it is a good bet
/// only after this many times the shard's rows were equal.
const EVIDENCE_FOR_ONE_DIGEST: u64 = 10;

const RACING_SHARDS: u32 = 4;
/// Small shards time poorly, so a costly digest has to win clearly.
const DIGEST_HANDICAP: f64 = 1.5;

pub(super) struct Strategy {
    method: Method,
    counts_only: bool,
    row_bytes: u64,
    /// Past this, one digest would be a burst far above the limit on the rate.
    most_rows_in_a_digest: u64,
    equal_rows: u64,
    has_differed: bool,
    shards_to_read_whole: u32,
    /// Only where the digest costs the servers more than rows do.
    race: Option<Race>,
}

/// Whether a costly digest pays depends on the link, so the first shards try both and the faster takes the rest.
#[derive(Default)]
struct Race {
    started: u32,
    by_rows: Pace,
    by_digest: Pace,
}

#[derive(Default)]
struct Pace {
    seconds: f64,
    rows: f64,
}

impl Race {
    fn next_is_rows(&mut self) -> bool {
        self.started += 1;
        let (rows, digest) = (&self.by_rows, &self.by_digest);
        if self.started <= RACING_SHARDS {
            return self.started % 2 == 1;
        }
        if rows.rows == 0.0 {
            // A digest that ends before the rows that started ahead of it has won.
            return digest.rows == 0.0;
        }
        digest.rows == 0.0 || rows.seconds / rows.rows < DIGEST_HANDICAP * digest.seconds / digest.rows
    }
}

impl Strategy {
    pub(super) fn new(plan: &Plan) -> Self {
        let method = if plan.digest.is_some() { plan.method } else { Method::Rows };
        let race =
            plan.digest.as_ref().filter(|digest| method == Method::Auto && !digest.is_cheap).map(|_| Race::default());
        let row_bytes = plan.source().table.estimated_row_bytes;
        Self {
            method,
            counts_only: plan.counts_only,
            row_bytes,
            most_rows_in_a_digest: plan.rows_per_second.map_or(u64::MAX, |rate| rate.saturating_mul(2)),
            equal_rows: 0,
            has_differed: false,
            shards_to_read_whole: 0,
            race,
        }
    }

    pub(super) fn next_pass(&mut self, shard: &Shard) -> Pass {
        let rows_are_faster = self.race.as_mut().is_some_and(Race::next_is_rows);
        match self.method {
            _ if self.counts_only => Pass::Count,
            Method::Rows => Pass::Rows,
            Method::Auto if shard.rows.saturating_mul(self.row_bytes) < SMALL_SHARD_BYTES => Pass::Rows,
            Method::Auto if rows_are_faster || shard.rows > self.most_rows_in_a_digest => Pass::Rows,
            Method::Auto if self.shards_to_read_whole > 0 => {
                self.shards_to_read_whole -= 1;
                Pass::Rows
            }
            _ if self.equal_rows / EVIDENCE_FOR_ONE_DIGEST >= shard.rows && !self.has_differed => Pass::Whole,
            _ => Pass::Buckets,
        }
    }

    pub(super) fn learn(&mut self, outcome: &Outcome) {
        let unproven = outcome.unproven;
        let rows = outcome.lanes.values().flatten().map(|tally| tally.counts.source_rows).max();
        if let (Some(race), Some(rows)) = (&mut self.race, rows) {
            let pace = if unproven.is_some() { &mut race.by_digest } else { &mut race.by_rows };
            pace.seconds += outcome.read_until.duration_since(outcome.read_from).as_secs_f64();
            pace.rows += rows as f64;
        }
        let Some(unproven) = unproven else { return };
        self.equal_rows += rows.unwrap_or(0);
        self.has_differed |= unproven > 0.0;
        self.shards_to_read_whole = if unproven > MOSTLY_UNPROVEN { SHARDS_BETWEEN_TRIES } else { 0 };
    }
}
