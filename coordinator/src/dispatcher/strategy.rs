//! Chooses how to read a table's next shard, from what its earlier shards showed.

use rowcall_common::plan::Plan;
use rowcall_common::shard::{Pass, Shard};
use rowcall_common::spec::Method;

/// Below this, a digest saves less than its extra query costs.
const SMALL_SHARD_BYTES: u64 = 256 << 10;
/// A digest costs more than half of what reading rows does, so past this part it is a wasted scan.
const MOSTLY_UNPROVEN: f64 = 0.4;
/// Differences cluster, so among bad shards a digest is tried now and then.
const SHARDS_BETWEEN_TRIES: u32 = 16;
/// One digest is a little cheaper than buckets, and costs a second scan when it differs.
const EQUAL_SHARDS_TO_TRUST: u32 = 2;

pub(super) struct Strategy {
    method: Method,
    row_bytes: u64,
    equal_shards: u32,
    has_differed: bool,
    shards_to_read_whole: u32,
}

impl Strategy {
    pub(super) fn new(plan: &Plan) -> Self {
        let method = if plan.digest.is_some() { plan.method } else { Method::Rows };
        let row_bytes = plan.source().table.estimated_row_bytes;
        Self { method, row_bytes, equal_shards: 0, has_differed: false, shards_to_read_whole: 0 }
    }

    pub(super) fn next_pass(&mut self, shard: &Shard) -> Pass {
        match self.method {
            Method::Rows => Pass::Rows,
            Method::Auto if shard.rows.saturating_mul(self.row_bytes) < SMALL_SHARD_BYTES => Pass::Rows,
            Method::Auto if self.shards_to_read_whole > 0 => {
                self.shards_to_read_whole -= 1;
                Pass::Rows
            }
            _ if self.equal_shards >= EQUAL_SHARDS_TO_TRUST && !self.has_differed => Pass::Whole,
            _ => Pass::Buckets,
        }
    }

    pub(super) fn learn(&mut self, unproven: Option<f64>) {
        let Some(unproven) = unproven else { return };
        self.equal_shards += u32::from(unproven == 0.0);
        self.has_differed |= unproven > 0.0;
        self.shards_to_read_whole = if unproven > MOSTLY_UNPROVEN { SHARDS_BETWEEN_TRIES } else { 0 };
    }
}
