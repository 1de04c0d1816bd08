//! Data-quality rules.

pub mod every_rule;
mod fits;
mod properties;

use serde_json::json;

use crate::support::{Cluster, Gate, ITEMS, MySql, Outcome, Postgres, Rowcall, Side, pair, wait_until};

pub fn check_as(user: &Rowcall, database: &dyn Side, rules: &str, flags: &[&str]) -> Outcome {
    user.write_private("rules.yaml", rules);
    user.command(["check", &database.url(), "--rules=rules.yaml"]).args(flags).json().diffs().run()
}

pub fn check(database: &dyn Side, rules: &str, flags: &[&str]) -> Outcome {
    check_as(&Rowcall::new(), database, rules, flags)
}

/// Each result as `rule: verdict`, then the keys that it lists.
pub fn summary(outcome: &Outcome) -> Vec<String> {
    let differences = outcome.differences();
    let line = |result: &serde_json::Value| {
        let own = differences.iter().filter(|it| it.target == result["rule"] && it.table == result["table"]);
        let mut keys: Vec<_> = own.map(|it| it.key_text()).collect();
        keys.sort_by_key(|key| (key.len(), key.clone()));
        assert!(keys.is_empty() || result["violations"] == keys.len(), "{result}");
        let [rule, verdict] = ["rule", "verdict"].map(|field| result[field].as_str().unwrap());
        format!("{rule}: {verdict} {}", keys.join(" ")).trim_end().to_owned()
    };
    outcome.results().iter().map(line).collect()
}

#[test]
fn every_rule_on_postgres() {
    every_rule::holds_on(&Postgres::shared().schema(), "timestamp", "");
    every_rule::holds_on(&Postgres::shared().schema(), "timestamptz", "COLLATE \"und-x-icu\"");
}

#[test]
fn every_rule_on_mariadb() {
    every_rule::holds_on(&MySql::shared().database(), "datetime", "CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci");
}

#[test]
fn severity_and_thresholds_decide_the_exit_status() {
    let items = Postgres::shared().schema().with(ITEMS);
    let rules = |more: &str| format!("table: items\nrules:\n  - {{column: id, type: Range, min: 11, {more}}}");
    for (more, verdict, exit) in [
        ("severity: block", "fail", 1),
        ("severity: Warn", "fail", 0),
        ("severity: INFO", "fail", 0),
        ("threshold: 10", "pass", 0),
        ("threshold: 9", "fail", 1),
        ("threshold: 1%", "pass", 0),
        ("threshold: 1%, filter: id < 1000", "fail", 1),
    ] {
        let outcome = check(&items, &rules(more), &["--shard-rows=7"]).exits(exit);
        assert_eq!((outcome.each("verdict"), outcome.total("violations")), (vec![verdict.into()], 10), "{more}");
    }
    let none = check(&items, &rules("filter: id < 0"), &[]).exits(0);
    assert_eq!((none.total("rows"), &none.results()[0]["examined_none"]), (0, &json!(true)));
}

#[test]
fn a_rule_that_cannot_run_is_an_error_and_sinks_no_other() {
    let items = Postgres::shared().schema().with(ITEMS);
    let rules = "table: items\nrules:
  - {name: misspelt, column: paylod, type: NotNull}
  - {name: good, column: id, type: Range, max: 999}
  - {name: divides, type: CustomSql, violation: 1 / (id - 500) > 7}
  - {name: unparsed, type: CustomSql, violation: 'id >'}
  - {name: escapes, type: CustomSql, violation: 'true) FROM items; DELETE FROM items; SELECT (1'}
  - {name: writes, type: CustomSql, query: 'DELETE FROM items RETURNING id'}
  - {name: mistyped, column: held, type: Freshness, max_age: 1d}
  - {name: guarded, type: CustomSql, violation: 1 / (id - 500) > 0, filter: id <> 500}
  - {name: orphan, type: ForeignKey, column: id, references: nowhere}";
    let user = Rowcall::new();
    let outcome = check_as(&user, &items, rules, &["--shard-rows=300"]).fails_with("did you mean payload?");
    let errors = ["divides: error", "unparsed: error", "escapes: error", "writes: error", "mistyped: error"];
    assert_eq!(
        summary(&outcome),
        [&["misspelt: error", "good: fail 1000"][..], &errors, &["guarded: fail 501", "orphan: error"]].concat()
    );
    assert_eq!(outcome.results()[2]["violations"], json!(null));
    assert_eq!(items.number("SELECT count(*) FROM items"), 1000);

    items.sql("DELETE FROM items WHERE id = 500");
    let rerun = user.job("rerun", &outcome.job()).json().diffs().run().exits(2);
    assert_eq!((&summary(&rerun)[2], &rerun.report()["shards"]["run"]), (&"divides: pass".to_owned(), &json!(1)));
}

#[test]
fn a_rule_that_hangs_leaves_the_others_their_answers() {
    let (items, gate) = (Postgres::shared().schema().with(ITEMS), Gate::closed());
    let rules = json!({"table": "items", "rules": [
        {"name": "good", "column": "id", "type": "Range", "max": 999},
        {"name": "slow", "type": "CustomSql", "violation": format!("NOT ({})", gate.filter())},
    ]});
    items.sql("UPDATE items SET held = true WHERE id = 5");
    let user = Rowcall::new();
    user.write_private("rules.json", &rules.to_string());
    let running =
        user.command(["check", &items.url(), "--rules=rules.json", "--stall-timeout=1s"]).json().diffs().spawn();
    wait_until("the other rule is done", || {
        user.command(["job", "list"]).json().run().report().get(0).is_some_and(|job| job["differences"] == 1)
    });
    running.signal("INT");
    assert_eq!(summary(&running.finish().exits(2)), ["good: fail 1000", "slow: error"]);
}

#[test]
fn one_scan_serves_all_row_rules() {
    let items = Postgres::shared().schema().with(ITEMS);
    // A view has no index for the planner to walk.
    items.sql("CREATE VIEW seen AS SELECT * FROM items");
    let rule = |n| format!("\n  - {{column: id, type: Range, min: {n}}}\n  - {{type: CustomSql, violation: id = {n}}}");
    let read = || {
        items.sql("SELECT pg_stat_clear_snapshot()");
        items.number(
            "SELECT seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_user_tables WHERE relid = 'items'::regclass",
        )
    };
    let before = read();
    let outcome =
        check(&items, &format!("table: seen\nprimary_key: id\nrules:{}", (1..=10).map(rule).collect::<String>()), &[])
            .exits(1);
    assert_eq!((outcome.total("rows"), outcome.total("violations")), (20_000, 55));
    wait_until("the server has counted the scan", || read() > before);
    assert_eq!(read() - before, 1000);
}

#[test]
fn a_baseline_tells_inherited_violations_from_introduced_ones() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, age int, mail varchar(9)); INSERT INTO t VALUES (1, 200, 'a'), (2, 20, 'a'), (3, 30, 'c')";
    let (old, new) = (MySql::shared().database().with(table), Postgres::shared().schema().with(table));
    new.sql("UPDATE t SET age = age + 900 WHERE id <> 2; UPDATE t SET mail = 'a'");
    let rules = "table: t\nrules: [{column: age, type: Range, max: 130}, {column: mail, type: Unique}]";
    for size in ["--shard-rows=1", "--shard-rows=9"] {
        let outcome = check(&new, rules, &["--baseline", &old.url(), size]).exits(1);
        assert_eq!(outcome.listed(), ["inherited 1", "inherited 1", "inherited 2", "introduced 3", "introduced 3"]);
        assert_eq!((outcome.total("inherited"), outcome.total("introduced")), (3, 2));
    }
    old.sql("ALTER TABLE t DROP age");
    assert_eq!(
        summary(&check(&new, rules, &["--baseline", &old.url()]).exits(2)),
        ["Range age: error", "Unique mail: fail 1 2 3"]
    );
}

#[test]
fn outputs_show_only_a_rules_own_columns_and_a_named_check_runs_on_a_cluster() {
    let (people, _) = pair(
        "CREATE TABLE people (id int PRIMARY KEY, age int, secret text); INSERT INTO people VALUES (1, 31415, 'classified')",
    );
    let rules = "table: people\nrules: [{name: <b>sane</b>, column: age, type: Range, max: 130}, {column: secret, type: LengthRange, min: 1}]";
    let host = Rowcall::new();
    host.write_private("rules.yaml", rules);
    host.write_private("rowcall.yaml", "jobs:\n  quality: {check: {database: shop, rules: rules.yaml}}\n");
    let cluster = Cluster::start_on(host, 1, &[]);
    cluster.client.command(["db", "add", "shop", &people.url()]).run().exits(0);
    cluster.client.command(["run", "quality", "--dry-run"]).run().exits(0).says("sane");
    let outcome = cluster.client.command(["run", "quality"]).json().diffs().run().exits(1);
    assert!(outcome.diffs.contains(r#""values":{"age":"31415"}"#), "{}", outcome.diffs);
    let report = |format| cluster.client.job("report", &outcome.job()).args(["--format", format]).run().exits(0);
    let html = report("html").says("age=31415").says("&#60;b&#62;sane");
    report("junit").says(r#"failures="1""#);
    report("text").says("1 of 2 rules passed, 1 failed as BLOCK");
    assert!(!html.mentions("classified") && !cluster.host.stored_text().contains("classified"));

    let user = Rowcall::new();
    assert!(!check_as(&user, &people, rules, &["--no-values"]).exits(1).diffs.contains("31415"));
    assert!(!user.stored_text().contains("31415"));
    check(&people, "table: people\nrules:\n  - column: age\n    type: Rnage", &[])
        .fails_with("rules.yaml: line 4: unknown type");
}
