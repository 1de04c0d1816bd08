//! Rules derived from a target's columns. The target itself is the oracle.

use super::summary;
use crate::support::{MySql, Postgres, Rowcall, Side};

#[test]
fn the_rows_that_do_not_fit_are_those_that_the_target_refuses_or_alters() {
    let source = Postgres::shared().schema().with(
        "CREATE TABLE t (id int PRIMARY KEY, name text, n bigint, price numeric, at timestamptz, code text, note text);
         INSERT INTO t SELECT g, '张三丰', 255, 99.99, '2031-03-01 08:00:00.123+00', '7', 'x' FROM generate_series(1, 12) g;
         UPDATE t SET name = 'abcd' WHERE id = 2; UPDATE t SET name = NULL WHERE id = 3; UPDATE t SET name = '😀' WHERE id = 4;
         UPDATE t SET n = -1 WHERE id = 5; UPDATE t SET price = 100 WHERE id = 6; UPDATE t SET price = 1.001 WHERE id = 7;
         UPDATE t SET at = '2040-01-01' WHERE id = 8; UPDATE t SET at = '2031-03-01 08:00:00.1234' WHERE id = 9;
         UPDATE t SET code = 'x' WHERE id = 10; UPDATE t SET note = repeat('é', 128) WHERE id = 11;
         CREATE TABLE unmoved (id int)",
    );
    let target = MySql::shared().database().with(
        "CREATE TABLE t (id bigint PRIMARY KEY, name varchar(3) CHARSET utf8mb3 NOT NULL, n tinyint unsigned,
                         price decimal(4, 2), at timestamp(3) NULL, code int, note tinytext CHARSET utf8mb4)",
    );
    let user = Rowcall::new();
    let outcome = user.command(["check", &source.url(), "--fits", &target.url()]).json().diffs().run().exits(1);
    let failed: Vec<_> = summary(&outcome).into_iter().filter(|line| !line.ends_with("pass")).collect();
    assert_eq!(
        failed.join("\n").replace("(3) unsigned", " unsigned").replace("int(11)", "int"),
        "name is not NULL: fail 3\nname has no character that needs 4 bytes: fail 4\nname has at most 3 characters: fail 2\n\
         n is in the range of tinyint unsigned: fail 5\nprice is in the range of decimal(4,2): fail 6\n\
         price is not rounded by decimal(4,2): fail 7\nat is in the range of timestamp(3): fail 8\n\
         at is not rounded by timestamp(3): fail 9\ncode converts to int: fail 10\ncode is in the range of int: fail 10\n\
         note has at most 255 bytes: fail 11\nthe target has every column: fail"
    );

    // A repair writes whatever the target takes, and only the rows that fit are equal afterwards.
    let compare = || user.compare(&source, &target).args(["--table=t"]).run();
    user.command(["repair", &compare().job(), "--apply"]).run().exits(1);
    let mut unequal: Vec<u32> = compare().differences().iter().map(|it| it.key_text().parse().unwrap()).collect();
    unequal.sort();
    assert_eq!(unequal, Vec::from_iter(2..=11));
}

#[test]
fn a_target_as_wide_as_the_source_needs_no_row_read() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, name varchar(9) NOT NULL, price numeric(9, 2), at timestamp)";
    let (source, target) = crate::support::pair(table);
    let outcome = Rowcall::new().command(["check", &source.url(), "--fits", &target.url()]).json().run().exits(0);
    assert_eq!(
        (summary(&outcome), &outcome.report()["shards"]["total"]),
        (vec!["the target has every column: pass".into()], &0.into())
    );
}
