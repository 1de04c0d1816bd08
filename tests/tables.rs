//! Which tables and columns a job compares.

use serde_json::json;

use crate::support::{DRIFT, DRIFTED, ITEMS, Postgres, Rowcall, Side, drifted_pair, pair};

fn one_row_tables(names: &[&str]) -> String {
    names
        .iter()
        .map(|name| format!("CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1);"))
        .collect()
}

#[test]
fn views_and_materialized_views_compare_with_or_without_a_key() {
    let (source, target) = drifted_pair();
    source.sql("CREATE VIEW seen AS SELECT id, upper(payload) AS shout FROM items");
    target.sql("CREATE MATERIALIZED VIEW seen AS SELECT id, upper(payload) AS shout FROM items");
    let rowcall = Rowcall::new();
    let compare = || rowcall.compare(&source, &target).args(["--table", "seen", "--shard-rows", "300"]);
    assert_eq!(compare().args(["--key", "id"]).run().exits(1).listed(), DRIFTED);
    let keyless = compare().run().exits(1);
    assert_eq!(["missing", "extra", "changed"].map(|kind| keyless.total(kind)), [2, 2, 0]);
}

#[test]
fn partitions_count_once_under_their_parent_however_each_side_is_split() {
    let (source, target) = pair("");
    let parent = "CREATE TABLE items (id int PRIMARY KEY, payload text) PARTITION BY";
    source.sql(&format!(
        "{parent} RANGE (id);
         CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (400) PARTITION BY RANGE (id);
         CREATE TABLE lowest PARTITION OF low DEFAULT;
         CREATE TABLE high PARTITION OF items DEFAULT"
    ));
    target.sql(&format!(
        "{parent} HASH (id);
         CREATE TABLE even PARTITION OF items FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF items FOR VALUES WITH (MODULUS 2, REMAINDER 1)"
    ));
    for side in [&source, &target] {
        side.sql("INSERT INTO items SELECT g, 'p' FROM generate_series(1, 1000) g");
    }
    target.sql(DRIFT);
    for method in ["rows", "hash"] {
        let outcome = Rowcall::new().compare(&source, &target).args(["--method", method, "--shard-rows", "300"]).run();
        assert_eq!(outcome.each("table"), ["items"]);
        assert_eq!(outcome.total("source_rows"), 1000);
        assert_eq!(outcome.report()["target_only_tables"], json!([]));
        assert_eq!(outcome.listed(), DRIFTED);
    }
}

#[test]
fn a_whole_schema_gets_one_result_for_each_source_table() {
    let (source, target) = pair(&one_row_tables(&["alike", "changed"]));
    source.sql(&one_row_tables(&["lost"]));
    target.sql(&one_row_tables(&["surplus"]));
    target.sql("DELETE FROM changed");
    let outcome = Rowcall::new().compare(&source, &target).run().exits(1);
    assert_eq!(outcome.each("table"), ["alike", "changed", "lost"]);
    assert_eq!(outcome.each("verdict"), ["equal", "different", "different"]);
    assert!(outcome.report()["target_only_tables"].to_string().contains("surplus"), "{outcome}");
}

#[test]
fn a_table_or_column_that_only_the_target_has_is_listed_and_is_no_difference() {
    let (source, target) = pair(ITEMS);
    target.sql("ALTER TABLE items ADD loaded_at date; CREATE TABLE surplus (id int)");
    Rowcall::new().compare(&source, &target).run().exits(0).says("loaded_at").says("surplus");
}

#[test]
fn other_schemas_are_named_as_not_compared_until_all_schemas_is_given() {
    let sql = format!("CREATE SCHEMA billing; {}", one_row_tables(&["people", "billing.invoices"]));
    let [source, target] = [(); 2].map(|()| Postgres::shared().database("").with(&sql));
    target.sql("DELETE FROM billing.invoices");
    let rowcall = Rowcall::new();
    assert_eq!(rowcall.compare(&source, &target).run().exits(0).report()["schemas_not_compared"], json!(["billing"]));
    let all = rowcall.compare(&source, &target).args(["--all-schemas"]).run().exits(1);
    assert_eq!((all.results().len(), all.listed()), (2, vec!["missing 1".into()]));
    let one = rowcall.compare(&source, &target).args(["--table", "billing.invoices"]).run().exits(1);
    assert_eq!([one.each("schema"), one.each("table")], [["billing"], ["invoices"]]);
}

#[test]
fn tables_come_in_the_order_given_and_a_glob_matches_several() {
    let (source, target) = pair(&one_row_tables(&["log_a", "log_b", "logbook", "people", "\"订单\""]));
    let tables = ["--table", "订单", "--table", "log_*", "--table", "PEOPLE"];
    let outcome = Rowcall::new().compare(&source, &target).args(tables).run().exits(0);
    assert_eq!(outcome.each("table"), ["订单", "log_a", "log_b", "people"]);
}

#[test]
fn a_renamed_table_may_be_in_the_sources_own_schema() {
    let schema = Postgres::shared().schema().with(ITEMS);
    schema.sql("CREATE TABLE backup (LIKE items INCLUDING ALL); INSERT INTO backup TABLE items");
    schema.sql(DRIFT);
    let outcome = Rowcall::new().compare(&schema, &schema).args(["--table", "backup=items"]).run();
    assert_eq!(outcome.exits(1).listed(), DRIFTED);
}

#[test]
fn columns_left_out_are_not_compared_and_the_report_names_them() {
    let (source, target) = pair(ITEMS);
    target.sql("UPDATE items SET payload = NULL");
    for args in [["--ignore", "payload"], ["--columns", "held"]] {
        let outcome = Rowcall::new().compare(&source, &target).args(args).run().exits(0);
        assert_eq!(outcome.report()["ignored"], json!(["items.payload"]));
    }
}

#[test]
fn without_a_primary_key_a_unique_index_is_the_key_only_if_it_covers_every_row() {
    let (source, target) = pair(
        "CREATE TABLE t (maybe int UNIQUE, partly int NOT NULL, code int NOT NULL, v int);
         CREATE UNIQUE INDEX ON t (partly) WHERE partly > 0;
         CREATE UNIQUE INDEX ON t (code) INCLUDE (v);
         INSERT INTO t VALUES (NULL, 0, 1, 0), (NULL, 0, 2, 0)",
    );
    target.sql("UPDATE t SET v = 1 WHERE code = 2");
    assert_eq!(Rowcall::new().compare(&source, &target).run().exits(1).listed(), ["changed 2"]);
}

#[test]
fn a_table_of_the_most_columns_that_postgres_allows_compares_in_both_methods() {
    let columns: String = (1..1600).map(|n| format!(", c{n} smallint DEFAULT 0")).collect();
    let (source, target) =
        pair(&format!("CREATE TABLE t (id int PRIMARY KEY{columns}); INSERT INTO t VALUES (1), (2)"));
    target.sql("UPDATE t SET c1599 = 1 WHERE id = 2");
    for method in ["rows", "hash"] {
        let outcome = Rowcall::new().compare(&source, &target).args(["--method", method]).run();
        assert_eq!(outcome.exits(1).listed(), ["changed 2"]);
    }
}
