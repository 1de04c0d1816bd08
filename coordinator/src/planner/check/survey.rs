//! Settles a check's tables and rules: those of its file, then those that a target's columns ask for.

use std::collections::HashSet;

use jiff::Timestamp;
use rowcall_common::check::fits::{self, Home};
use rowcall_common::check::{CheckSpec, Rule};
use rowcall_common::schema::TableName;
use rowcall_common::spec::{JobSpec, SOURCE, Side};
use rowcall_common::{Code, Result, names};

use crate::planner::probe::Probe;
use crate::planner::survey::{clock, default_schema, target_table};
use crate::planner::{TABLES_DESCRIBED_AT_ONCE, selection};
use crate::store::{Survey, SurveyedRule, TablePair};

pub(in crate::planner) async fn survey(spec: &JobSpec, check: &CheckSpec, probes: &mut [Probe]) -> Result<Survey> {
    let facts = probes[SOURCE].facts()?;
    let source_schema = default_schema(&facts)?;
    let mut survey =
        Survey { clock: clock(spec, &facts.server)?, source_schema, now: Timestamp::now(), ..Survey::default() };
    for written in check.tables()? {
        let (schema, name) = names::split_qualified(&written.table);
        let found = match names::select_tables(&written.table, survey.source_schema.as_deref(), &facts.tables) {
            Err(error) if error.code != Code::NotFound => return Err(error),
            // Each of its rules will say so.
            Err(_) => {
                vec![TableName { schema: schema.clone().or(survey.source_schema.clone()).unwrap_or_default(), name }]
            }
            Ok(found) => found,
        };
        for table in found {
            add(&mut survey, selection::pair(table, schema.is_some()), &written.key, written.rules.clone());
        }
    }
    if let Some(target) = check.target() {
        add_fits(&mut survey, spec, probes, target).await?;
    }

    survey.rules.sort_by_key(|surveyed| surveyed.position);
    let mut taken = HashSet::new();
    for SurveyedRule { position, rule, .. } in &mut survey.rules {
        let numbered = (2..).map(|number| format!("{} ({number})", rule.name));
        let free = [rule.name.clone()].into_iter().chain(numbered).find(|name| taken.insert((*position, name.clone())));
        rule.name = free.unwrap_or_default();
    }
    Ok(survey)
}

fn add(survey: &mut Survey, pair: TablePair, key: &[String], rules: Vec<Rule>) {
    let position = survey.tables.iter().position(|known| known.source == pair.source).unwrap_or_else(|| {
        survey.tables.push(pair);
        survey.tables.len() - 1
    });
    survey.rules.extend(rules.into_iter().map(|rule| SurveyedRule { position, key: key.to_vec(), rule }));
}

async fn add_fits(survey: &mut Survey, spec: &JobSpec, probes: &mut [Probe], side: Side) -> Result<()> {
    let (own, theirs) = (probes[SOURCE].facts()?, probes[side].facts()?);
    let (tables, _) =
        selection::tables(&JobSpec { named: None, ..spec.clone() }, survey.source_schema.as_deref(), &own)
            .map_err(|error| error.within(&spec.databases[SOURCE].label))?;
    let moving = Survey { tables, source_schema: survey.source_schema.clone(), ..Survey::default() };
    for positions in Vec::from_iter(0..moving.tables.len()).chunks(TABLES_DESCRIBED_AT_ONCE) {
        let sources: Vec<_> = positions.iter().map(|position| moving.tables[*position].source.clone()).collect();
        let names = positions
            .iter()
            .map(|position| target_table(&moving, &moving.tables[*position], &probes[side]))
            .collect::<Result<Vec<_>>>()?;
        let mut targets = probes[side].describe(&Vec::from_iter(names.iter().flatten().cloned())).await?.into_iter();
        for ((position, source), name) in positions.iter().zip(probes[SOURCE].describe(&sources).await?).zip(names) {
            let pair = &moving.tables[*position];
            let rules = match (&source, &name.and_then(|_| targets.next()?)) {
                (Some(source), Some(target)) => fits::derive(
                    Home { server: &own.server, table: source },
                    Home { server: &theirs.server, table: target },
                )?,
                (None, _) => return Err(Code::Altered.error(format!("{} was dropped", pair.source))),
                (_, None) => vec![fits::structure(Some(format!("the target has no table {}", pair.target_name)))],
            };
            // A rename is the target's, and not the baseline's.
            add(survey, selection::pair(pair.source.clone(), pair.target_schema.is_some()), &[], rules);
        }
    }
    Ok(())
}
