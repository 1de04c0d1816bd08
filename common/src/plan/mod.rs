//! How one table is compared: its columns, its key, how it is cut, and what each side can do for itself.
//!
//! Targets that agree on a [`Layout`] share a plan, and so one read of the source.

mod layout;
mod preview;
mod sharding;
pub mod structure;
pub mod types;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

pub use layout::{Layout, Pairing, SourceColumns, require_column};
pub use preview::{Preview, TablePreview};
pub use sharding::Sharding;

use crate::archive::MovePlan;
use crate::check::CheckPlan;
use crate::merge::{Judge, Panel};
use crate::schema::{Column, DigestOffer, Index, Order, Server, Table};
use crate::spec::{DEFAULT_STALL_TIMEOUT, JobSpec, Method, SOURCE, ShardBy, Side, Work};
use crate::value::{ColumnTolerances, KeyCodec, KeyColumn, Kind, Tolerances};
use crate::window::{Window, time_zone};
use crate::{Code, Result};

/// A shard is a second or two of work for a server: little to repeat after a failure, and enough to repay
/// compiling its query.
const SHARD_ROWS: u64 = 2_500_000;
const SHARD_BYTES: u64 = 512 << 20;
/// Any range of a scattered index touches most of a table's pages, so there fewer and larger shards cost less.
const SCATTERED_SHARD_FACTOR: u64 = 10;
/// A table starts with a few small shards, which show how best to read the others.
const TRIAL_SHARDS: u64 = 4;
const TRIAL_SHARD_DIVISOR: u64 = 100;
/// There each row of a small shard is on a page of its own.
const SCATTERED_TRIAL_SHARD_DIVISOR: u64 = 500;
/// In bytes a second.
const SLOWEST_SCAN: u64 = 20 << 20;
const LONGEST_PATIENCE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    #[serde(default)]
    pub purpose: Purpose,
    /// The side whose rows cut the shards: the source, or a vote's largest node.
    #[serde(default)]
    pub lead: Side,
    pub layout: Layout,
    pub sharding: Sharding,
    pub sides: BTreeMap<Side, SidePlan>,
    /// One for each column.
    pub tolerances: Vec<ColumnTolerances>,
    /// Whether every side's index gives rows in the merge's order. If not, the worker sorts them.
    pub server_sorted: bool,
    /// A digest that every side computes alike.
    pub digest: Option<DigestOffer>,
    /// Why there is none.
    pub no_digest_because: Option<String>,
    pub method: Method,
    #[serde(default)]
    pub counts_only: bool,
    shard_rows: u64,
    /// `None` if the user chose the size of every shard.
    pub trial_shard_rows: Option<u64>,
    pub filter: Option<String>,
    pub window: Option<Window>,
    pub time_zone: String,
    pub no_values: bool,
    pub settle: Option<Duration>,
    pub stall_timeout: Duration,
    /// For each side of one shard.
    pub rows_per_second: Option<u64>,
}

/// What a worker does with a shard, and what it needs for only that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    #[default]
    Compare,
    /// With the labels of all configured nodes, whether or not they can vote.
    Vote(Vec<String>),
    Check(CheckPlan),
    Move(MovePlan),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SidePlan {
    pub table: Table,
    /// This side's columns, in the layout's order.
    pub columns: Vec<Column>,
    pub shard_columns: Vec<Column>,
    pub window_column: Option<Column>,
    /// Whether an index finds all the rows of a key, however another side spells it.
    pub can_look_up: bool,
    pub key_is_unique: bool,
    /// What the server's write mark was when the run began.
    pub write_mark: Option<String>,
}

/// What a job's first run settles once for all its tables and reruns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    /// `None` if the source's zone is unknown to rowcall, which matters only once a plan needs it.
    pub time_zone: Option<String>,
    pub window: Option<Window>,
}

/// One side of a table, as planning finds it.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub side: Side,
    pub server: &'a Server,
    pub write_mark: Option<&'a str>,
    pub table: &'a Table,
    pub pairing: &'a Pairing,
}

impl Plan {
    /// Plans for `members`, the lead first, which share a layout. `sharding` must suit them all.
    pub fn new(spec: &JobSpec, clock: &Clock, members: &[Member], sharding: Sharding) -> Result<Self> {
        let source = members[0];
        let layout = source.pairing.layout.clone();
        let tolerances = layout.tolerances(&Tolerances::parse(&spec.tolerate)?, members)?;
        let digest = shared_digest(members);
        let scattered = sharding.is_scattered(members);
        let usual_rows = (SHARD_BYTES / source.table.estimated_row_bytes.max(1)).clamp(1, SHARD_ROWS);
        let rows_per_second = spec.limits.pace().map(|(_, rate)| rate);
        // A digest cannot be slowed down, so under a limit a shard is a second's worth of rows.
        let most_rows = rows_per_second.unwrap_or(u64::MAX);
        let full_rows = if scattered { usual_rows * SCATTERED_SHARD_FACTOR } else { usual_rows };
        let trial_divisor = if scattered { SCATTERED_TRIAL_SHARD_DIVISOR } else { TRIAL_SHARD_DIVISOR };
        let shard_rows = spec.shard_rows.unwrap_or(full_rows.min(most_rows));
        let server_sorted = !scattered
            && (sharding.by == ShardBy::Key || sharding.columns.is_empty())
            && members.iter().all(|member| member.sorts_like_the_merge(&layout));
        let sides = members.iter().map(|member| (member.side, member.side_plan(members, &sharding))).collect();
        Ok(Self {
            purpose: match spec.work {
                Work::Vote(_) => Purpose::Vote(spec.databases.iter().map(|node| node.label.clone()).collect()),
                _ => Purpose::Compare,
            },
            lead: source.side,
            time_zone: zone_for(clock, members)?,
            layout,
            sharding,
            sides,
            tolerances,
            server_sorted,
            no_digest_because: digest.as_ref().err().cloned(),
            digest: digest.ok(),
            method: spec.method,
            counts_only: spec.counts,
            shard_rows,
            trial_shard_rows: spec.shard_rows.is_none().then(|| usual_rows.div_ceil(trial_divisor).min(most_rows)),
            filter: spec.filter.clone(),
            window: clock.window.clone(),
            no_values: spec.no_values,
            settle: spec.settle,
            rows_per_second,
            stall_timeout: spec.limits.stall_timeout.unwrap_or(DEFAULT_STALL_TIMEOUT),
        })
    }

    /// For work that does not compare, and so has no use for digests.
    pub fn serving(self, purpose: Purpose, most_rows: u64) -> Self {
        let is_chosen = self.trial_shard_rows.is_none();
        let shard_rows = if is_chosen { self.shard_rows } else { self.shard_rows.min(most_rows) };
        Self { purpose, digest: None, shard_rows, ..self }
    }

    pub fn led_by(self, lead: Side) -> Self {
        Self { lead, ..self }
    }

    /// For the store: a repair also needs the sides that only an earlier run read.
    pub fn with_sides_of(self, earlier: Self) -> Self {
        Self { sides: earlier.sides.into_iter().chain(self.sides).collect(), ..self }
    }

    /// The lead's.
    pub fn source(&self) -> &SidePlan {
        &self.sides[&self.lead]
    }

    /// Whether a shard's lanes stand or fall together, since each one's answer rests on all the others.
    pub fn lanes_are_joint(&self) -> bool {
        matches!(self.purpose, Purpose::Vote(_))
    }

    pub fn judge(&self, source: Side, target: Side) -> Result<Judge> {
        Ok(Judge::new(&self.sides[&source].kinds(), &self.sides[&target].kinds(), &self.tolerances, &self.zone()?))
    }

    /// Of a vote's nodes.
    pub fn panel(&self) -> Result<Panel> {
        let nodes = if let Purpose::Vote(labels) = &self.purpose { labels.len() } else { self.sides.len() };
        let kinds = self.sides.iter().map(|(side, own)| (*side, own.kinds()));
        Ok(Panel::new(nodes, kinds, &self.tolerances, &self.zone()?))
    }

    /// The columns of a side's key, which may have been read under an earlier plan.
    pub fn key_columns(&self, side: Side) -> Result<&[Column]> {
        let gone = || Code::Conflict.error("a node that held one of these keys cannot be read now; vote again");
        Ok(&self.sides.get(&side).ok_or_else(gone)?.columns[..self.layout.key_len()])
    }

    /// The size of the shard that follows this many rows.
    pub fn shard_rows(&self, rows_before: u64) -> u64 {
        self.trial_shard_rows.filter(|rows| rows_before < rows * TRIAL_SHARDS).unwrap_or(self.shard_rows)
    }

    /// By the source's statistics, and as if there were no filter.
    pub fn estimated_shards(&self) -> u64 {
        let rows = self.source().table.estimated_rows;
        if self.sharding.columns.is_empty() {
            return 1;
        }
        let trials = self.trial_shard_rows.map_or(0, |each| rows.div_ceil(each).min(TRIAL_SHARDS));
        let rest = rows.saturating_sub(trials * self.trial_shard_rows.unwrap_or(0));
        let ranges = (trials + rest.div_ceil(self.shard_rows)).max(1);
        ranges + u64::from(ranges > 1 && self.sharding.has_null_shard)
    }

    pub fn is_cut_by_an_integer(&self) -> bool {
        self.sides.values().all(|side| matches!(&side.shard_columns[..], [column] if column.kind == Kind::Int))
    }

    /// Whether each value of the shard columns is at most one row, and every row is wanted.
    pub fn key_counts_rows(&self) -> bool {
        self.source().key_is_unique
            && self.sharding.columns == self.layout.key()
            && self.filter.is_none()
            && self.window.is_none()
    }

    pub fn zone(&self) -> Result<TimeZone> {
        time_zone(&self.time_zone)
    }

    /// Whether the rows of one key can fall into different shards, so that several may report it.
    pub fn keys_straddle_shards(&self) -> bool {
        !self.layout.keyless && self.sharding.splits_keys(self.source().shard_columns.iter())
    }

    /// Whether a key may have rows that its shard's scan does not see.
    pub fn scan_may_miss_rows(&self) -> bool {
        let filtered =
            self.filter.is_some() || self.window.as_ref().is_some_and(|w| w.from.is_some() || w.to.is_some());
        self.keys_straddle_shards() || (filtered && !self.layout.keyless)
    }

    /// How long a side may be silent over this many rows: a digest sends nothing until it has read them all.
    /// Each stall that the table has had makes it four times as long.
    pub fn patience(&self, side: &SidePlan, rows: u64, stalls: u32) -> Duration {
        let scanning = scan_time(&side.table, rows);
        self.stall_timeout.saturating_add(scanning).saturating_mul(4_u32.saturating_pow(stalls)).min(LONGEST_PATIENCE)
    }

    /// The kinds of the source's key cells, and of this target's.
    pub fn key_kinds(&self, target: Side) -> [Vec<Kind>; 2] {
        [if self.lanes_are_joint() { target } else { SOURCE }, target].map(|side| {
            self.sides[&side].columns[..self.layout.key_len()].iter().map(|column| column.kind.clone()).collect()
        })
    }

    pub fn key_codec(&self, side: Side) -> Result<KeyCodec> {
        let columns = self.key_columns(side)?.iter().zip(&self.layout.key_kinds).zip(&self.tolerances);
        let columns = columns.map(|((column, common), tolerances)| KeyColumn {
            kind: column.kind.clone(),
            common: common.clone(),
            tolerances: *tolerances,
        });
        Ok(KeyCodec::new(columns.collect(), self.zone()?))
    }
}

impl SidePlan {
    pub fn kinds(&self) -> Vec<Kind> {
        self.columns.iter().map(|column| column.kind.clone()).collect()
    }
}

impl Member<'_> {
    fn key(&self) -> &[Column] {
        &self.pairing.columns[..self.pairing.layout.key_len()]
    }

    fn sorts_like_the_merge(&self, layout: &Layout) -> bool {
        let in_order =
            |(column, common): (&Column, &Kind)| column.order == Order::Natural && keeps_order(&column.kind, common);
        let names = || self.key().iter().map(|column| &column.name);
        !layout.keyless
            && self.key().iter().zip(&layout.key_kinds).all(in_order)
            && self.table.indexes.iter().any(|index| index.columns.iter().take(self.key().len()).eq(names()))
    }

    fn within_key(&self, columns: &[String]) -> bool {
        !columns.is_empty() && columns.iter().all(|name| self.key().iter().any(|column| column.name == *name))
    }

    fn spells_keys_like(&self, members: &[Member]) -> bool {
        members.iter().all(|other| self.key().iter().zip(other.key()).all(|(a, b)| interchangeable(a, b)))
    }

    fn has_unique_index(&self) -> bool {
        self.table.indexes.iter().any(|index| index.unique && self.within_key(&index.columns))
    }

    fn can_look_up(&self, members: &[Member]) -> bool {
        let leads_with_key =
            |index: &Index| index.columns.get(..self.key().len()).is_some_and(|lead| self.within_key(lead));
        !self.pairing.layout.keyless
            && self.key().iter().all(|column| column.order != Order::Unknown)
            && self.spells_keys_like(members)
            && (self.has_unique_index() || self.table.indexes.iter().any(leads_with_key))
    }

    fn side_plan(&self, members: &[Member], sharding: &Sharding) -> SidePlan {
        SidePlan {
            table: self.table.clone(),
            columns: self.pairing.columns.clone(),
            shard_columns: sharding.columns_of(self).unwrap_or_default().into_iter().cloned().collect(),
            window_column: self.pairing.window_column.clone(),
            can_look_up: self.can_look_up(members),
            key_is_unique: self.has_unique_index()
                && self.spells_keys_like(members)
                && self.key().iter().all(|column| !column.nullable),
            write_mark: self.write_mark.map(str::to_owned),
        }
    }
}

/// The longest that a server should take to scan this many of a table's rows.
pub fn scan_time(table: &Table, rows: u64) -> Duration {
    Duration::from_secs(rows.saturating_mul(table.estimated_row_bytes) / SLOWEST_SCAN)
}

/// Whether a value of one column, put in a condition on the other, selects exactly its equals.
fn interchangeable(a: &Column, b: &Column) -> bool {
    let both = |kinds: [Kind; 2]| kinds.contains(&a.kind) && kinds.contains(&b.kind);
    a.repertoire == b.repertoire
        && (a.kind == b.kind || both([Kind::Int, Kind::Decimal]) || both([Kind::Date, Kind::Timestamp]))
}

fn keeps_order(kind: &Kind, common: &Kind) -> bool {
    kind == common || matches!((kind, common), (Kind::Int | Kind::Bool, Kind::Decimal) | (Kind::Date, Kind::Timestamp))
}

fn shared_digest(members: &[Member]) -> Result<DigestOffer, String> {
    let source = members[0];
    let shared = |offer: &&DigestOffer| members.iter().all(|member| member.server.digests.contains(offer));
    let mut offers: Vec<_> = source.server.digests.iter().filter(shared).collect();
    let pairs = members.iter().flat_map(|member| source.pairing.columns.iter().zip(&member.pairing.columns));
    for (a, b) in pairs.filter(|(a, b)| a.kind != b.kind) {
        let is_date_and_timestamp = [a, b].iter().all(|column| matches!(column.kind, Kind::Date | Kind::Timestamp));
        offers.retain(|offer| is_date_and_timestamp && offer.widens_dates);
        if offers.is_empty() {
            return Err(format!("{} is {} on one side and {} on another", a.name, a.declared_type, b.declared_type));
        }
    }
    offers.first().copied().cloned().ok_or_else(|| "the servers share no hash function".to_owned())
}

fn zone_for(clock: &Clock, members: &[Member]) -> Result<String> {
    if let Some(zone) = &clock.time_zone {
        return Ok(zone.clone());
    }
    let mixes_zones = members.iter().any(|member| {
        let mut pairs = members[0].pairing.columns.iter().zip(&member.pairing.columns);
        pairs.any(|(a, b)| a.kind != b.kind && (a.kind.is_zoned() || b.kind.is_zoned()))
    });
    if mixes_zones {
        return Err(unknown_zone(members[0].server));
    }
    Ok("UTC".to_owned())
}

pub fn unknown_zone(source: &Server) -> crate::Error {
    Code::Invalid
        .error(format!("the source's time zone, {}, is not a known one; name it with --time-zone", source.time_zone))
}
