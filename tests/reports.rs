//! What a comparison prints and writes.

use serde_json::json;

use crate::support::{Rowcall, Side, drifted_pair, pair};

#[test]
fn the_json_report_has_the_documented_fields() {
    let (source, target) = drifted_pair();
    let urls = [format!("main={}", source.url()), format!("replica={}", target.url())];
    let outcome = Rowcall::new().compare_urls(urls).args(["--shard-rows", "100"]).run().exits(1);
    let (report, result) = (outcome.report(), &outcome.results()[0]);
    let wanted_report = json!({"format_version": 1, "verdict": "different", "scope": "full", "ignored": [],
        "tolerated": [], "shards": {"total": 10, "done": 10, "failed": 0, "run": 10}});
    let wanted_result = json!({"schema": source.name(), "table": "items", "target": "replica", "verdict": "different",
        "source_rows": 1000, "target_rows": 1000, "matched": 998, "missing": 1, "extra": 1, "changed": 1, "error": null});
    for (found, wanted) in [(&report, wanted_report), (result, wanted_result)] {
        for (field, value) in wanted.as_object().unwrap() {
            assert_eq!(found.get(field), Some(value), "{field}");
        }
    }
    let time = |field: &str| result[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time("read_from") <= time("read_until"));
    let changed = outcome.differences().into_iter().find(|line| line.kind == "changed").unwrap();
    let before = &source.column("SELECT payload FROM items WHERE id = 2")[0];
    assert_eq!(json!(changed.columns), json!({"payload": {"source": before, "target": "edited"}}));
}

#[test]
fn a_filtered_job_says_that_its_scope_was_filtered() {
    let (source, target) = drifted_pair();
    let outcome = Rowcall::new().compare(&source, &target).args(["--where", "id BETWEEN 10 AND 19"]).run().exits(0);
    assert_eq!((&outcome.report()["scope"], outcome.total("matched")), (&json!("filtered"), 10));
}

#[test]
fn a_piped_summary_names_the_next_command_and_shows_no_values() {
    let (source, target) = drifted_pair();
    let outcome = Rowcall::new().command(["compare", &source.url(), &target.url()]).run().exits(1);
    assert!(outcome.stdout.contains("items") && outcome.stdout.contains("rowcall job diffs"), "{outcome}");
    assert!(!outcome.mentions("edited") && !outcome.mentions("\x1b"), "{outcome}");
}

#[test]
fn values_of_many_megabytes_are_compared_whole_and_shortened_with_length_and_checksum() {
    let (source, target) = pair(
        "CREATE TABLE t (id int PRIMARY KEY, body text);
         INSERT INTO t SELECT g, repeat('山x', 750000) || 'a' FROM generate_series(1, 2) g",
    );
    target.sql("UPDATE t SET body = left(body, -1) || 'b' WHERE id = 2");
    for method in ["rows", "hash"] {
        let outcome = Rowcall::new().compare(&source, &target).args(["--method", method]).run().exits(1);
        assert_eq!(outcome.listed(), ["changed 2"]);
        assert!(outcome.diffs.len() < 20_000);
        for (name, side) in [("source_shortened", &source), ("target_shortened", &target)] {
            let md5 = &side.column("SELECT md5(body) FROM t WHERE id = 2")[0];
            assert_eq!(outcome.differences()[0].columns["body"][name], json!({"length": 3_000_001, "md5": md5}));
        }
    }
}

#[test]
fn a_long_key_is_never_shortened() {
    let (source, target) = pair("CREATE TABLE t (k text PRIMARY KEY)");
    let key = "k".repeat(50_000);
    source.sql(&format!("INSERT INTO t VALUES ('{key}')"));
    assert!(Rowcall::new().compare(&source, &target).run().exits(1).listed() == [format!("missing {key}")]);
}

#[test]
fn no_values_keeps_values_out_of_every_output_and_the_store() {
    let (source, target) = pair("CREATE TABLE keyed (id int PRIMARY KEY, v text); CREATE TABLE keyless (v text)");
    for (side, value) in [(&source, "private-a"), (&target, "private-b")] {
        side.sql(&format!("INSERT INTO keyed VALUES (7, '{value}'); INSERT INTO keyless VALUES ('{value}')"));
    }
    let leaks = |args: &[&str]| {
        let rowcall = Rowcall::new();
        let outcome = rowcall.compare(&source, &target).args(args).run().exits(1);
        let differences = outcome.differences();
        assert_eq!((differences.len(), differences[0].key_text()), (3, "7".into()));
        assert!(differences[0].columns.contains_key("v"));
        assert!(!outcome.mentions("private-"));
        let listed = rowcall.job("diffs", &outcome.job()).run().exits(0).stdout;
        [outcome.diffs, listed, rowcall.stored_text()].map(|text| text.contains("private-"))
    };
    assert_eq!(leaks(&[]), [true; 3], "the search must be able to find a value");
    assert_eq!(leaks(&["--no-values"]), [false; 3]);
}

#[test]
fn a_csv_file_holds_each_difference_with_its_values_intact() {
    let (source, target) = pair("CREATE TABLE t (k text PRIMARY KEY, v text)");
    source.sql("INSERT INTO t VALUES ('=1+1', E'a,\"b\"\\nc'), ('gone', '')");
    target.sql("INSERT INTO t VALUES ('=1+1', NULL)");
    let rowcall = Rowcall::new();
    rowcall.command(["compare", &source.url(), &target.url(), "--diffs", "out.csv"]).run().exits(1);
    let mut file = csv::Reader::from_path(rowcall.path("out.csv")).unwrap();
    let mut rows: Vec<std::collections::HashMap<String, String>> = file.deserialize().map(Result::unwrap).collect();
    rows.sort_by_key(|row| row["kind"].clone());
    assert_eq!(rows.iter().map(|row| &row["kind"]).collect::<Vec<_>>(), ["changed", "missing"]);
    let cell = |name: &str| serde_json::from_str::<serde_json::Value>(&rows[0][name]).unwrap();
    assert_eq!(
        ["key", "source_values", "target_values"].map(cell),
        [json!({"k": "=1+1"}), json!({"v": "a,\"b\"\nc"}), json!({"v": null})]
    );
}
