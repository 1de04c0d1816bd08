//! Which columns a table is cut by. Ranges need an index and an order that every side shares; without them
//! the table is one shard, which each side reads once.

use serde::{Deserialize, Serialize};

use super::{Member, interchangeable};
use crate::schema::{Column, Index, Order};
use crate::spec::{JobSpec, ShardBy, Work};
use crate::value::Kind;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharding {
    pub by: ShardBy,
    /// As the source names them. Empty if the table is one shard.
    pub columns: Vec<String>,
    /// Whether rows with NULL in the one column have a shard of their own.
    pub has_null_shard: bool,
}

impl Sharding {
    pub const WHOLE: Self = Self { by: ShardBy::Key, columns: Vec::new(), has_null_shard: false };

    pub fn choose(spec: &JobSpec, members: &[Member]) -> Self {
        if spec.recheck_of.is_some() {
            return Self::WHOLE;
        }
        let source = members[0];
        let by_time = source.pairing.window_column.iter().map(|column| (ShardBy::Time, vec![column.name.clone()]));
        let by_key = source.table.indexes.iter().flat_map(|index| {
            (1..=index.columns.len()).rev().map(|length| (ShardBy::Key, index.columns[..length].to_vec()))
        });
        // Buckets that are ranges of an integer need no second scan to find their rows.
        let has_digests = matches!(spec.work, Work::Compare | Work::Vote(_)) && spec.shard_rows.is_none();
        let is_integer = |name: &String| source.key().iter().any(|it| it.name == *name && it.kind == Kind::Int);
        let leads =
            source.table.indexes.iter().filter(|index| has_digests && index.has_selective_lead && !index.scattered);
        let by_lead = leads.filter_map(|index| index.columns.first()).filter(|name| is_integer(name));
        by_time
            .filter(|_| spec.shard_by != Some(ShardBy::Key))
            .chain(by_lead.map(|name| (ShardBy::Key, vec![name.clone()])))
            .chain(by_key)
            .flat_map(|(by, columns)| {
                [false, true].map(|has_null_shard| Self { by, columns: columns.clone(), has_null_shard })
            })
            .find(|sharding| sharding.suits(spec, members))
            .unwrap_or(Self::WHOLE)
    }

    /// Whether the borders of these columns cut every member into ranges that an index reads.
    pub fn suits(&self, spec: &JobSpec, members: &[Member]) -> bool {
        let source = members[0];
        let Some(source_columns) = self.columns_of(&source) else { return false };
        let bounded = spec.is_bounded_in_time();
        let nulls_have_a_home =
            (self.has_null_shard && self.columns.len() == 1) || (self.by == ShardBy::Time && bounded);
        // Nothing brings a keyless table's rows back together, so equal rows must meet in one shard.
        let keyless = source.pairing.layout.keyless;
        let equal_rows_meet = |column: &Column| {
            column.order == Order::Natural
                && spec.tolerate.is_empty()
                && source.pairing.layout.columns.contains(&column.name)
        };
        let suits_member = |member: &Member| {
            let Some(columns) = self.columns_of(member) else { return false };
            let cuts_alike = |(own, source): (&&Column, &&Column)| {
                own.order != Order::Unknown
                    && own.order == source.order
                    && interchangeable(own, source)
                    && (!own.nullable || nulls_have_a_home)
                    && (!keyless || equal_rows_meet(source))
            };
            columns.is_empty()
                || (self.index_of(member).is_some() && columns.iter().zip(&source_columns).all(cuts_alike))
        };
        // Without an index, bringing a split key's rows together would take a scan for every shard.
        let keys_stay_whole = keyless || !self.splits_keys(source_columns.iter().copied());
        members.iter().all(|member| suits_member(member) && (keys_stay_whole || member.can_look_up(members)))
    }

    /// A row's time can differ between sides, and so can two versions of one collation.
    pub(super) fn splits_keys<'a>(&self, mut columns: impl Iterator<Item = &'a Column>) -> bool {
        columns.any(|column| self.by == ShardBy::Time || column.order != Order::Natural)
    }

    pub(super) fn is_scattered(&self, members: &[Member]) -> bool {
        members.iter().any(|member| self.index_of(member).is_some_and(|index| index.scattered))
    }

    pub(super) fn columns_of<'a>(&self, member: &Member<'a>) -> Option<Vec<&'a Column>> {
        let pairing = member.pairing;
        let column = |name: &String| match self.by {
            ShardBy::Time => pairing.window_column.as_ref(),
            ShardBy::Key => {
                let place = pairing.layout.columns[..pairing.layout.key_len()].iter().position(|key| key == name)?;
                Some(&pairing.columns[place])
            }
        };
        self.columns.iter().map(column).collect()
    }

    fn index_of<'a>(&self, member: &Member<'a>) -> Option<&'a Index> {
        let columns = self.columns_of(member).filter(|columns| !columns.is_empty())?;
        let names = || columns.iter().map(|column| &column.name);
        member.table.indexes.iter().find(|index| index.columns.iter().take(columns.len()).eq(names()))
    }
}
