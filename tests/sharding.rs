//! Tables that are large enough for their statistics and their skew to change how they are cut.

use serde_json::json;

use crate::support::{Rowcall, Side, pair};

#[test]
fn a_key_is_cut_by_its_leading_integer_only_where_few_rows_share_one() {
    for (lines_in_an_order, cut_by) in [(4, json!(["id"])), (40_000, json!(["id", "line"]))] {
        let (source, target) = pair(&format!(
            "CREATE TABLE t (id int, line int, v char(60), PRIMARY KEY (id, line));
             INSERT INTO t SELECT n / {lines_in_an_order}, n % {lines_in_an_order}, n FROM generate_series(0, 159999) n;
             ANALYZE t"
        ));
        target.sql("DELETE FROM t WHERE (id, line) = (3, 1); INSERT INTO t VALUES (99999, 0)");
        target.sql("UPDATE t SET v = 'x' WHERE (id, line) = (2, 3)");
        let plan = Rowcall::new().command(["compare", &source.url(), &target.url(), "--dry-run"]).json().run();
        assert_eq!(plan.exits(0).report()["tables"][0]["shard_columns"], cut_by);
        let outcome = Rowcall::new().compare(&source, &target).run().exits(1);
        assert_eq!(outcome.listed(), ["changed 2|3", "extra 99999|0", "missing 3|1"]);
        assert_eq!(outcome.total("matched"), 159_998);
    }
}

#[test]
fn an_instant_that_holds_most_rows_is_read_whole_wherever_it_lies() {
    for place in ["least", "greatest"] {
        let (source, target) = pair(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, at timestamp NOT NULL, v int); CREATE INDEX ON t (at);
             INSERT INTO t SELECT n, timestamp '2030-01-01' + {place}(n, 60000) * interval '1 s', n
             FROM generate_series(1, 120000) n; ANALYZE t"
        ));
        target.sql("UPDATE t SET v = 0 WHERE id IN (7, 60000, 119000)");
        let window = ["--time-column", "at", "--from", "2029-01-01"];
        let outcome = Rowcall::new().compare(&source, &target).args(window).run().exits(1);
        assert_eq!((outcome.total("changed"), outcome.total("matched")), (3, 119_997));
    }
}
