//! What is particular to MySQL and MariaDB: their types, settings, privileges and connections.

use std::fs;

use crate::support::{
    Database, LIKE_TYPES, MySql, Outcome, Postgres, Rowcall, Side, issue, literal, mysql_literal, wait_until,
};

const METHODS: [[&str; 2]; 2] = [["--method", "rows"], ["--method", "hash"]];
const TWO_ROWS: &str = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2);";

fn database(sql: &str) -> Database {
    MySql::shared().database().with(sql)
}

fn compare(source: &dyn Side, target: &dyn Side, args: &[&str]) -> Outcome {
    Rowcall::new().compare(source, target).args(args).run()
}

/// A table for each type, with a row for each value and for NULL. `shift` moves each value to another row.
fn tables_of_types(in_mysql: bool, shift: usize) -> String {
    let table = |(number, (postgres, mysql, values)): (usize, &(&str, &str, &[&str]))| {
        let row = |id: usize| {
            let value = values.get((id + shift) % (values.len() + 1)).copied();
            format!("({id}, {})", if in_mysql { mysql_literal(postgres, value) } else { literal(value) })
        };
        let rows = Vec::from_iter((0..=values.len()).map(row)).join(", ");
        let own = if in_mysql { mysql } else { postgres };
        format!("CREATE TABLE t{number} (id int PRIMARY KEY, v {own} NULL); INSERT INTO t{number} VALUES {rows};\n")
    };
    LIKE_TYPES.iter().enumerate().map(table).collect()
}

#[test]
fn every_type_equals_its_like_in_postgres_and_no_other_value() {
    let postgres = Postgres::shared().schema().with(&tables_of_types(false, 0));
    let [same, shifted] = [0, 1].map(|shift| database(&tables_of_types(true, shift)));
    let rows: u64 = LIKE_TYPES.iter().map(|(.., values)| values.len() as u64 + 1).sum();
    assert_eq!(compare(&postgres, &same, &["--time-zone", "Europe/Berlin"]).exits(0).total("matched"), rows);
    assert_eq!(compare(&shifted, &postgres, &[]).exits(1).total("changed"), rows);
    // With one row in each digest, no other row can give a collision away.
    let by_digest = compare(&same, &shifted, &["--method", "hash", "--shard-rows", "1"]);
    assert_eq!(by_digest.exits(1).total("changed"), rows);
}

#[test]
fn values_that_only_mysql_holds_are_told_apart_in_both_methods() {
    let changes = [
        ("date", "'0000-00-00'", "'2031-00-00'"),
        ("datetime(6)", "'2031-02-30 08:00:00.000001'", "'2031-02-30 08:00:00'"),
        ("timestamp", "'0000-00-00'", "NULL"),
        ("float(9,2)", "1.01", "1.02"),
        // Unicode has neither, and the server would send both as a question mark.
        ("varchar(4) charset gbk", "x'aaa1'", "x'aaa2'"),
        ("point", "POINT(1, 2)", "POINT(1, 2.0000000001)"),
        ("int INVISIBLE", "1", "2"),
        (if MySql::is_mariadb() { "inet6" } else { "text" }, "'::1'", "'::2'"),
    ];
    let load = |changed: bool| {
        let table = |(number, (kind, old, new)): (usize, &(&str, &str, &str))| {
            format!(
                "CREATE TABLE t{number} (id int PRIMARY KEY, twice int AS (id * 2), v {kind} NULL);
                 INSERT INTO t{number} (id, v) VALUES (1, {old}), (2, {});",
                if changed { new } else { old }
            )
        };
        database(&format!(
            "SET sql_mode = ALLOW_INVALID_DATES; {}",
            String::from_iter(changes.iter().enumerate().map(table))
        ))
    };
    let (source, target) = (load(false), load(true));
    for method in METHODS {
        assert_eq!(compare(&source, &target, &method).exits(1).listed(), vec!["changed 2"; changes.len()]);
    }
}

#[test]
fn a_digest_sees_the_borders_of_columns_and_pairs_of_copies() {
    let table = "CREATE TABLE t (a text, b text); INSERT INTO t VALUES";
    for (ours, theirs, lines) in
        [("('a,', 'b')", "('a', ',b')", 2), ("('a', 'a'), ('a', 'a')", "('b', 'b'), ('b', 'b')", 4)]
    {
        let [source, target] = [ours, theirs].map(|rows| database(&format!("{table} {rows}")));
        assert_eq!(compare(&source, &target, &METHODS[1]).exits(1).listed().len(), lines);
    }
}

#[test]
fn a_zero_date_is_in_one_shard_only() {
    let rows = "INSERT INTO t VALUES (1, '0000-00-00'), (2, '2031-01-01'), (3, '2031-01-02')";
    let [source, target] = ["NULL", "NOT NULL"].map(|nulls| {
        database(&format!(
            "SET sql_mode = ''; CREATE TABLE t (id int PRIMARY KEY, made date {nulls}, KEY (made)); {rows}"
        ))
    });
    let outcome = compare(&source, &target, &["--time-column", "made", "--shard-by", "time", "--shard-rows", "1"]);
    assert_eq!(outcome.exits(0).total("target_rows"), 3);
}

#[test]
fn a_filter_means_the_jobs_zone_or_is_refused() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, made timestamp NULL);";
    let source = database(&format!("{table} INSERT INTO t VALUES (1, '2031-02-28 15:59:59'), (2, '2031-02-28 16:00')"));
    let target = database(table);
    let in_zone = |zone| compare(&source, &target, &["--where", "\"made\" >= '2031-03-01'", "--time-zone", zone]);
    assert_eq!(in_zone("Asia/Shanghai").exits(1).listed(), ["missing 2"]);
    in_zone("Europe/Berlin").fails_with("--time-column");
}

#[test]
fn a_filter_that_is_not_one_condition_is_refused() {
    let (source, target) = (database(TWO_ROWS), database(TWO_ROWS));
    for filter in ["id = 1) OR (id = 2", "true; SELECT 1", "true /*! AND false */", "id = ?", "true LIMIT 1"] {
        compare(&source, &target, &["--where", filter]).fails_with("--where");
    }
    compare(&source, &source, &[]).fails_with("same table");
}

#[test]
fn privileges_that_hide_columns_or_tables_shrink_no_comparison() {
    let tables = format!("{TWO_ROWS} CREATE TABLE u (id int); CREATE TABLE w (id int, hidden int INVISIBLE)");
    let (source, target) = (database(&tables), database(&tables));
    let with_grant = |grant: &str, args: &[&str]| {
        Rowcall::new().compare_urls([source.account(grant, ""), target.url()]).args(args).run()
    };
    with_grant("SELECT (id) ON t", &["--table", "t"]).fails_with("hides the others");
    with_grant("SELECT (id), DELETE ON t", &["--table", "t"]).fails_with("hides the others");
    with_grant("SELECT (id) ON w", &["--table", "w"]).fails_with("hides the others");
    with_grant("SELECT ON t", &[]).fails_with("--table");
    with_grant("SELECT ON t", &["--table", "t"]).exits(0);
    assert_eq!(with_grant("SELECT ON *", &[]).exits(0).results().len(), 3);
}

#[test]
fn ctrl_c_ends_the_query_on_the_server() {
    let (source, target) = (database(TWO_ROWS), database(TWO_ROWS));
    // Unlike SLEEP, this never notices that its client has gone.
    let mut running = Rowcall::new().compare(&source, &target).args(["--where", "BENCHMARK(1e15, id) = 0"]).spawn();
    let queries = format!(
        "SELECT count(*) FROM information_schema.processlist WHERE db = '{}' AND command = 'Execute'",
        source.name
    );
    running.wait_until("the query runs", |_| source.number(&queries) > 0);
    running.signal("INT");
    running.finish().exits(2);
    wait_until("the query ends", || source.number(&queries) == 0);
}

/// One server serves for all that needs settings of its own.
#[test]
fn a_server_with_tls_and_unhelpful_defaults_gives_the_right_answers() {
    let rowcall = Rowcall::new();
    let certificates = tempfile::tempdir().unwrap();
    for (name, issuer) in [("ca", None), ("other-ca", None), ("server", Some("ca")), ("client", Some("ca"))] {
        issue(certificates.path(), name, name, issuer, None);
    }
    let mut server = MySql::private(&[
        "sql-mode=ANSI,PAD_CHAR_TO_FULL_LENGTH,NO_BACKSLASH_ESCAPES",
        "default-time-zone=+08:00",
        "max-allowed-packet=16K",
        "max-join-size=1",
        "transaction-isolation=READ-UNCOMMITTED",
    ]);
    let table = "CREATE TABLE t (id int PRIMARY KEY, a text, b text); INSERT INTO t VALUES (1, '', ''), (2, '', '');
                 UPDATE t SET a = REPEAT('a', 9000), b = REPEAT('b', 9000) WHERE id = 2;";
    let source = server.database().with(table);
    let target = server.database().with(table).with("UPDATE t SET b = REPEAT('c', 9000) WHERE id = 2");
    let run = |url: &str, parameters: &str| {
        let urls = [source.url(), format!("{url}?{parameters}")];
        rowcall.compare_urls(urls).args(METHODS[1]).run()
    };
    source.sql("SET GLOBAL sql_select_limit = 1");
    assert_eq!(run(&target.url(), "").exits(1).listed(), ["changed 2"], "rows too long to hash are not equal");
    run(&target.url(), &format!("socket={}", server.server.folder.join("socket").display())).exits(1);

    let refusals = || {
        source.sql("SET sql_big_selects = 1; SHOW GLOBAL STATUS LIKE 'Aborted_connects'")[0][1]
            .clone()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = refusals();
    rowcall
        .compare_urls([&source, &target].map(|side| side.url_of("admin", "hush-wrong")))
        .run()
        .fails_with("password");
    wait_until("the server counts the refusal", || refusals() > before);
    assert_eq!(refusals(), before + 1);

    server.server.stop();
    for (from, to) in [("ca.crt", "ca.pem"), ("server.crt", "server-cert.pem"), ("server.key", "server-key.pem")] {
        fs::copy(certificates.path().join(from), server.server.folder.join("data").join(to)).unwrap();
    }
    fs::write(
        server.server.folder.join("my.cnf"),
        "[mysqld]\nssl-ca=ca.pem\nssl-cert=server-cert.pem\nssl-key=server-key.pem\n",
    )
    .unwrap();
    server.server.start();
    let file = |name: &str| certificates.path().join(name).display().to_string();
    let secure = target.account("SELECT ON *", "REQUIRE SSL");
    run(&secure, "").exits(1);
    run(&secure, "useSSL=false").fails_with("sslmode");
    run(&secure, &format!("ssl-mode=VERIFY_CA&ssl-ca={}", file("ca.crt"))).exits(1);
    run(&secure, &format!("ssl-mode=VERIFY_CA&ssl-ca={}", file("other-ca.crt"))).fails_with("no trusted root");
    run(&secure, &format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={}", file("ca.crt"))).fails_with("another host name");
    let certified = target.account("SELECT ON *", "REQUIRE X509");
    run(&certified, "").exits(2);
    run(&certified, &format!("ssl-cert={}&ssl-key={}", file("client.crt"), file("client.key"))).exits(1);
    // On MySQL, an account's first login in plain text needs the server's public key.
    run(&target.account("SELECT ON *", ""), "sslmode=disable").exits(1);
}
