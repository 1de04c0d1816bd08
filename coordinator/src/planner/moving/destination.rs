//! A move's destination table: finding or making it, and what forbids trusting it.

use std::collections::BTreeSet;

use rowcall_common::archive::{Mode, Target};
use rowcall_common::check::fits;
use rowcall_common::plan::SourceColumns;
use rowcall_common::schema::{Column, Index, Order, Table, TableName};
use rowcall_common::spec::JobSpec;
use rowcall_common::{Code, Result};
use rowcall_db::moving::{Ledger, Traits, table_definition};

use super::refused;
use super::source::Way;
use crate::planner::probe::Probe;
use crate::planner::probe::ask;
use crate::planner::survey::{find_schema, target_table, wanted_schema};
use crate::store::Survey;

/// Gives the route its target, unless that is yet to be made and nothing may be written.
pub(super) async fn arrange(
    spec: &JobSpec,
    probe: &mut Probe,
    survey: &Survey,
    way: &mut Way,
    mode: Mode,
) -> Result<()> {
    let (route, pair) = (&way.route, &survey.moves[way.route.lane].table);
    let (create, apply) = spec.moving().map_or((false, false), |moving| (moving.create, moving.apply));
    let chosen = SourceColumns::choose(&route.source, &way.spec)?;
    let (facts, from) = (probe.facts()?, route.server.server());
    let name = match target_table(survey, pair, probe)? {
        Some(name) => name,
        None if !create => {
            return Err(refused(format!(
                "the destination has no table {}; make it, or use --create",
                pair.target_name
            )));
        }
        None => {
            let schema = wanted_schema(survey, pair, probe, &facts).ok_or_else(|| {
                Code::Invalid.error("the destination has no current schema; add ?schema=NAME to its URL")
            })?;
            let name = TableName {
                schema: find_schema(&facts, schema)?.unwrap_or(schema).clone(),
                name: pair.target_name.clone(),
            };
            let renamed = |column: &Column| Column { name: chosen.name_in_target(column).to_owned(), ..column.clone() };
            let columns: Vec<_> = chosen.all().map(renamed).collect();
            let sql = ask!(probe, |session| table_definition(session, &name, &from, &columns, route.key_len))?;
            if !apply {
                return Ok(());
            }
            ask!(probe, |session| session.define(&sql).await)?;
            probe.refresh().await?;
            name
        }
    };
    let table = probe.describe(std::slice::from_ref(&name)).await?.remove(0);
    let table = table.ok_or_else(|| Code::NotFound.error(format!("the destination no longer has {name}")))?;
    let traits = ask!(probe, |session| session.traits(&table).await)?;
    if let Some(why) = why_not_trust(&table, &traits, &way.family, mode) {
        return Err(refused(format!("the destination {name} cannot be trusted with the rows, because {why}")));
    }

    let (_, pairing) = chosen.pair_with(&table)?;
    if let Some(lack) = pairing.structure.iter().find(|note| note.is_difference) {
        let lack = lack.message.replacen("the target", "the destination", 1);
        return Err(refused(format!("{lack}; add it, use --rename, or leave it behind with --ignore")));
    }
    let columns = pairing.columns;
    if BTreeSet::from_iter(columns.iter().map(|column| &column.name)).len() < columns.len() {
        return Err(refused("two columns are renamed to one"));
    }
    let drops_zone = |(own, theirs): &(&Column, &Column)| own.kind.is_zoned() && theirs.kind.is_plain_time();
    if let Some((own, theirs)) = route.columns.iter().zip(&columns).find(drops_zone) {
        return Err(refused(format!(
            "{} has a time zone, which the destination's {} would drop",
            own.name, theirs.declared_type
        )));
    }
    let key = &columns[..route.key_len];
    let is_in_key = |name: &String| key.iter().any(|column| column.name == *name);
    let finds_keys = |index: &Index| {
        let leading = index.columns.iter().take_while(|name| is_in_key(name)).count();
        leading == key.len() || (index.unique && leading > 0 && leading == index.columns.len())
    };
    if !table.indexes.iter().any(finds_keys) || key.iter().any(|column| column.order == Order::Unknown) {
        let key = Vec::from_iter(key.iter().map(|column| column.name.as_str())).join(", ");
        return Err(refused(format!(
            "the destination {name} has no index on ({key}), by which to read the copies back"
        )));
    }
    let rules = fits::for_columns([&from, &facts.server], [&route.columns, &columns]);
    let Traits { destination, largest_row, .. } = traits;
    way.route.target = Some(Target {
        table,
        columns,
        generated: destination.generated,
        rules,
        referrers: destination.referrers,
        largest_row,
    });
    Ok(())
}

/// A restore deletes nothing, so its commits need not be durable.
fn why_not_trust(table: &Table, traits: &Traits, source_family: &[String], mode: Mode) -> Option<String> {
    let shares_rows = table.identity.as_ref().is_some_and(|identity| source_family.contains(identity));
    let Traits { destination, not_transactional, replicated, not_durable, .. } = traits;
    let reasons = [&destination.unwritable, not_transactional, &destination.replication, replicated];
    let reasons = reasons.into_iter().chain((mode != Mode::Restore).then_some(not_durable));
    shares_rows
        .then(|| "it is the source, or shares rows with it".to_owned())
        .or_else(|| reasons.flatten().next().cloned())
}

pub(super) async fn prepare_ledger(probe: &mut Probe, ways: &[Way]) -> Result<()> {
    let schemas: BTreeSet<_> =
        ways.iter().filter_map(|way| Some(&way.route.target.as_ref()?.table.name.schema)).collect();
    for schema in schemas {
        let present = probe.facts()?.by_schema.get(schema).cloned().unwrap_or_default();
        if Ledger::TABLES.iter().any(|name| !present.iter().any(|it| it == name)) {
            let made = ask!(probe, |session| Ledger::create(session, schema, &present).await);
            made.map_err(|error| error.within("the ledger could not be made"))?;
            probe.refresh().await?;
        }
    }
    Ok(())
}
