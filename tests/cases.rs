//! The small tables with known answers in `tests/cases/`.

use serde::Deserialize;

use crate::support::{MySql, Outcome, Postgres, Rowcall, Side, assert_no_faults, pair};

/// The answer must not depend on any of these.
const SETTINGS: [&[&str]; 5] = [
    &[],
    &["--shard-rows", "1"],
    &["--shard-rows", "2"],
    &["--method", "rows", "--shard-rows", "3"],
    &["--method", "hash"],
];

#[derive(Deserialize)]
struct Suite {
    case: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    both: String,
    source: String,
    target: String,
    then: String,
    tables: Option<Vec<String>>,
    args: Vec<String>,
    missing: Vec<String>,
    extra: Vec<String>,
    changed: Vec<String>,
    rows: Option<[u64; 2]>,
    exit: Option<i32>,
    says: String,
}

impl Case {
    fn fault(&self, outcome: &Outcome) -> Option<String> {
        let kinds = [("missing", &self.missing), ("extra", &self.extra), ("changed", &self.changed)];
        let mut wanted: Vec<_> =
            kinds.iter().flat_map(|(kind, keys)| keys.iter().map(move |key| format!("{kind} {key}"))).collect();
        wanted.sort();
        let status = self.exit.unwrap_or(i32::from(!wanted.is_empty()));
        if outcome.status != Some(status) || !outcome.mentions(&self.says) {
            return Some(format!("wanted exit {status} and the words {:?}, got {outcome}", self.says));
        }
        if self.exit.is_some() {
            return None;
        }
        if outcome.listed() != wanted {
            return Some(format!("listed {:?}, wanted {wanted:?}", outcome.listed()));
        }
        if let Some((kind, keys)) = kinds.iter().find(|(kind, keys)| outcome.total(kind) != keys.len() as u64) {
            return Some(format!("counted {} {kind}, wanted {}", outcome.total(kind), keys.len()));
        }
        let rows = [outcome.total("source_rows"), outcome.total("target_rows")];
        self.rows.filter(|wanted| *wanted != rows).map(|wanted| format!("read {rows:?} rows, wanted {wanted:?}"))
    }
}

/// Runs every case of a suite under every setting, each on a new pair of sides.
pub fn run_suite<S: Side, T: Side>(suite: &str, new_sides: impl Fn() -> (S, T)) {
    let suite: Suite = toml::from_str(suite).unwrap();
    assert!(!suite.case.is_empty());
    let rowcall = Rowcall::new();
    let mut faults = Vec::new();
    for case in &suite.case {
        let (source, target) = new_sides();
        source.sql(&[&*case.both, &case.source, &case.then].join("\n"));
        target.sql(&[&*case.both, &case.target, &case.then].join("\n"));
        let tables = case.tables.clone().unwrap_or(vec!["t".into()]);
        faults.extend(SETTINGS.iter().find_map(|setting| {
            let tables = tables.iter().flat_map(|table| ["--table", table]);
            let outcome = rowcall.compare(&source, &target).args(tables).args(&case.args).args(*setting).run();
            case.fault(&outcome).map(|fault| format!("{} {setting:?}: {fault}", case.name))
        }));
    }
    assert_no_faults(&faults);
}

#[test]
fn every_postgres_case_has_its_known_answer_at_every_setting() {
    run_suite(include_str!("cases/postgres.toml"), || pair(""));
}

#[test]
fn every_mysql_case_has_its_known_answer_at_every_setting() {
    run_suite(include_str!("cases/mysql.toml"), || (Postgres::shared().schema(), MySql::shared().database()));
}
