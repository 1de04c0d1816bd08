//! Plans the rules of one table: one scan for all that look at a row alone, and a plan each for the others.
//! Whatever is wrong with a rule is its own error.

mod binding;
mod survey;

use std::collections::BTreeMap;

use binding::{Binding, Seen};
use rowcall_common::check::{CheckPlan, PlannedRule, Test, second};
use rowcall_common::plan::{Layout, Pairing, Plan, Purpose, Sharding, SourceColumns, require_column};
use rowcall_common::report::StructureKind;
use rowcall_common::spec::{JobSpec, Lane, SOURCE, ShardBy};
use rowcall_common::{Code, Result};
pub(super) use survey::survey;

use super::election::note;
use super::probe::Probe;
use super::{Planner, Sighting};
use crate::store::{Paired, ResultRow, Survey};

/// Smaller than a comparison's, since every row is sent.
const SHARD_ROWS: u64 = 500_000;

/// What becomes of some of a table's rules.
pub(super) enum Arrangement<'a> {
    /// The catalog has answered, with a fault or none.
    Answered(&'a ResultRow, Option<String>),
    Failed(&'a ResultRow, rowcall_common::Error),
    Planned(Box<Plan>, Vec<(&'a ResultRow, Paired)>),
}

impl Planner {
    pub(super) async fn plan_check(
        &mut self,
        survey: &Survey,
        results: &[ResultRow],
        sighting: &Sighting,
    ) -> Result<()> {
        for arrangement in arrange(&self.spec.clone(), &mut self.probes, survey, results, sighting).await {
            match arrangement {
                Arrangement::Answered(result, fault) => {
                    let structure = Vec::from_iter(fault.map(|fault| note(StructureKind::Rule, fault, true)));
                    self.conclude(result, Paired { structure, ..Paired::default() }).await;
                }
                Arrangement::Failed(result, error) => self.fail(vec![result.key], error).await?,
                Arrangement::Planned(plan, lanes) => self.resume_or_run(*plan, lanes).await?,
            }
        }
        Ok(())
    }
}

pub(super) async fn arrange<'a>(
    spec: &JobSpec,
    probes: &mut [Probe],
    survey: &Survey,
    results: &'a [ResultRow],
    sighting: &Sighting,
) -> Vec<Arrangement<'a>> {
    let pair = &survey.tables[results[0].position];
    let seen = binding::see(spec, probes, pair, sighting).await;
    let (mut arrangements, mut groups) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for result in results {
        let surveyed = &survey.rules[result.side];
        let rule = &surveyed.rule;
        if rule.test.reads_no_rows() {
            arrangements.push(match binding::answer(rule, &mut probes[SOURCE], pair, &sighting[&SOURCE]).await {
                Ok(fault) => Arrangement::Answered(result, fault),
                Err(error) => Arrangement::Failed(result, error),
            });
            continue;
        }
        let bound = async { binding::bind(rule, survey, probes, seen.as_ref().map_err(Clone::clone)?).await };
        match bound.await {
            Ok(binding) => {
                let group = (rule.test.stands_alone().then_some(result.side), &surveyed.key, result.plan);
                groups.entry(group).or_default().push((result, binding));
            }
            Err(error) => arrangements.push(Arrangement::Failed(result, error)),
        }
    }
    for ((_, key, _), group) in groups {
        match plan(spec, survey, seen.as_deref().unwrap_or_default(), key, &group) {
            Ok((plan, check)) => {
                let lanes = group.iter().map(|(result, _)| (*result, paired(&check, result.side))).collect();
                arrangements
                    .push(Arrangement::Planned(Box::new(plan.serving(Purpose::Check(check), SHARD_ROWS)), lanes));
            }
            Err(error) => {
                arrangements.extend(group.iter().map(|(result, _)| Arrangement::Failed(result, error.clone())))
            }
        }
    }
    arrangements
}

/// A violation has the row's key, then the rule's columns.
fn paired(check: &CheckPlan, lane: Lane) -> Paired {
    let key = &check.row_key[&SOURCE];
    let columns = key.iter().chain(&check.rules[&lane].columns[&SOURCE]).map(|column| column.name.clone()).collect();
    let layout = Layout { columns, key_kinds: key.iter().map(|column| column.kind.clone()).collect(), keyless: false };
    Paired { layout: Some(layout), ..Paired::default() }
}

fn plan(
    spec: &JobSpec,
    survey: &Survey,
    seen: &[Seen],
    key: &[String],
    group: &[(&ResultRow, Binding)],
) -> Result<(Plan, CheckPlan)> {
    let (first, binding) = &group[0];
    let rule = &survey.rules[first.side].rule;
    let is_query = matches!(rule.test, Test::Query { .. });
    let pairings_by = |key: &[String]| {
        let chosen = SourceColumns::choose(seen[0].table, &JobSpec { key: key.to_vec(), ..spec.clone() })?.key_only();
        let pair = |Seen { table, label, .. }: &Seen| {
            chosen
                .key()
                .iter()
                .try_for_each(|column| require_column(table, &column.name).map(drop))
                .and_then(|()| chosen.pair_with(table))
                .map(|(_, pairing)| pairing)
                .map_err(|error| error.within(label))
        };
        seen.iter().map(pair).collect::<Result<Vec<_>>>()
    };
    let by_row = pairings_by(key)?;
    let row_key =
        seen.iter().zip(&by_row).map(|(own, it)| (own.side, if is_query { Vec::new() } else { it.columns.clone() }));
    let planned = |(result, binding): &(&ResultRow, Binding)| {
        (result.side, PlannedRule { rule: survey.rules[result.side].rule.clone(), columns: binding.columns.clone() })
    };
    let check = CheckPlan { now: survey.now, row_key: row_key.collect(), rules: group.iter().map(planned).collect() };

    let is_cut_by_value = rule.test.stands_alone() && !is_query;
    let mut pairings = if is_cut_by_value { pairings_by(&rule.columns)? } else { by_row };
    let layout = if is_query {
        Layout { columns: Vec::new(), key_kinds: Vec::new(), keyless: true }
    } else {
        pairings[0].layout.clone()
    };
    pairings.iter_mut().for_each(|pairing| pairing.layout = layout.clone());
    let seconds = binding.seconds.iter().map(|(_, columns)| columns.clone());
    pairings.extend(seconds.map(|columns| Pairing {
        layout: layout.clone(),
        columns,
        window_column: None,
        structure: Vec::new(),
    }));
    Pairing::unite(&mut pairings);
    let tables = seen.iter().map(|own| (own, own.side, own.table));
    let tables =
        tables.chain(seen.iter().zip(&binding.seconds).map(|(own, (table, _))| (own, second(own.side), table)));
    let members: Vec<_> =
        tables.zip(&pairings).map(|((own, side, table), pairing)| own.facts.member(side, table, pairing)).collect();

    // Rows that have to meet, for a rule or with their baseline's, may lie at different times.
    let rows_must_meet = is_cut_by_value || seen.len() > 1;
    let spec = &JobSpec { shard_by: if rows_must_meet { Some(ShardBy::Key) } else { spec.shard_by }, ..spec.clone() };
    let sharding = if is_query { Sharding::WHOLE } else { Sharding::choose(spec, &members) };
    let mut plan = Plan::new(spec, &survey.clock, &members, sharding)?;
    if seen.len() > 1 && plan.keys_straddle_shards() {
        plan = Plan::new(spec, &survey.clock, &members, Sharding::WHOLE)?;
    }
    if is_query && (plan.filter.is_some() || spec.is_bounded_in_time()) {
        return Err(
            Code::Invalid.error("--where and a window cannot narrow a rule's own query; write it as a violation")
        );
    }
    Ok((plan, check))
}
