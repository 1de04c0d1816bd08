//! Connections work as psql's users expect.

use crate::support::{
    Cluster, DRIFT, DRIFTED, ITEMS, PASSWORD_PREFIX, Postgres, Rowcall, Side, drifted_pair, pair, wait_until,
};

#[test]
fn pg_variables_fill_in_what_a_url_leaves_out() {
    let (source, target) = drifted_pair();
    let reader = target.reader();
    let outcome = Rowcall::new()
        .compare_urls([source.url(), format!("postgres://?schema={}", reader.schema)])
        .env("PGHOST", "127.0.0.1")
        .env("PGPORT", reader.port.to_string())
        .env("PGUSER", &reader.user)
        .env("PGPASSWORD", &reader.password)
        .env("PGDATABASE", &reader.database)
        .run();
    assert_eq!(outcome.exits(1).listed(), DRIFTED);
}

#[test]
fn passwords_come_from_pgpass_or_pgpassfile() {
    let (source, target) = drifted_pair();
    let (admin, reader) = (&source.address, target.reader());
    target.sql(&format!(r"ALTER ROLE {} PASSWORD '{PASSWORD_PREFIX}:a\b'", reader.user));
    let lines = format!(
        "# comment\n127.0.0.1:1:*:*:wrong\n127.0.0.1:{}:postgres:{}:{PASSWORD_PREFIX}\\:a\\\\b\n*:*:*:{}:{}\n",
        reader.port, reader.user, admin.user, admin.password
    );
    let urls = [admin, &reader].map(|account| account.with_password("").url());
    let rowcall = Rowcall::new();
    rowcall.compare_urls(&urls).run().fails_with("password");
    rowcall.write_private("passwords", &lines);
    rowcall.compare_urls(&urls).env("PGPASSFILE", rowcall.path("passwords")).run().exits(1);
    rowcall.write_private(".pgpass", &lines);
    assert_eq!(rowcall.compare_urls(&urls).run().exits(1).listed(), DRIFTED);
}

#[test]
fn a_jdbc_url_with_an_encoded_password_works() {
    let (source, target) = drifted_pair();
    let reader = target.reader();
    target.sql(&format!("ALTER ROLE {} PASSWORD '{PASSWORD_PREFIX}@/&山'", reader.user));
    let url = format!(
        "jdbc:postgresql://127.0.0.1:{}/postgres?user={}&password={PASSWORD_PREFIX}%40%2F%26%E5%B1%B1&currentSchema={}",
        reader.port, reader.user, reader.schema
    );
    assert_eq!(Rowcall::new().compare_urls([source.url(), url]).run().exits(1).listed(), DRIFTED);
}

#[test]
fn a_unix_socket_works_in_both_spellings() {
    let (source, target) = drifted_pair();
    let folder = Postgres::shared().server.folder.to_str().unwrap();
    let urls = [
        source.url().replace("127.0.0.1", &folder.replace('/', "%2F")),
        target
            .address
            .url_with(&format!("host={folder}&port={}", target.address.port))
            .replace(&format!("127.0.0.1:{}", target.address.port), ""),
    ];
    let over_socket = ["--where", "inet_client_addr() IS NULL"];
    assert_eq!(Rowcall::new().compare_urls(urls).args(over_socket).run().exits(1).listed(), DRIFTED);
}

#[test]
fn an_account_that_may_only_select_is_enough() {
    let [source, target] =
        [ITEMS.into(), [ITEMS, DRIFT].concat()].map(|sql| Postgres::shared().database("").with(&sql));
    for side in [&source, &target] {
        side.sql(&format!("REVOKE TEMPORARY ON DATABASE {} FROM PUBLIC", side.address.database));
    }
    let urls = [source.reader().url(), target.reader().url()];
    for method in ["rows", "hash"] {
        let outcome = Rowcall::new().compare_urls(&urls).args(["--method", method, "--shard-rows", "300"]).run();
        assert_eq!(outcome.exits(1).listed(), DRIFTED);
    }
}

/// A standby shares its primary's system identifier and table ids, and yet is another copy.
#[test]
fn a_standby_is_compared_with_its_primary() {
    let primary_server = Postgres::private();
    let primary = primary_server.schema().with(ITEMS);
    let standby_server = primary_server.standby();
    let standby = standby_server.open("postgres", primary.name());
    let rowcall = Rowcall::new();
    assert_eq!(rowcall.compare(&primary, &standby).run().exits(0).total("matched"), 1000);

    standby.sql("SELECT pg_wal_replay_pause()");
    wait_until("replay pauses", || standby.column("SELECT pg_is_wal_replay_paused()") == ["t"]);
    primary.sql(DRIFT);
    for method in ["rows", "hash"] {
        let outcome = rowcall.compare(&standby, &primary).args(["--method", method, "--shard-rows", "300"]).run();
        assert_eq!(outcome.exits(1).listed(), DRIFTED);
    }
}

#[test]
fn a_database_in_another_encoding_holds_the_same_text() {
    let table = "CREATE TABLE t (k text PRIMARY KEY, v text); INSERT INTO t VALUES ('é', 'ü'), ('€', 'ß'), ('z', 'Ø');";
    let source = Postgres::shared().schema().with(table);
    let target =
        Postgres::shared().database("ENCODING 'WIN1252'").with(table).with("UPDATE t SET v = 'O' WHERE k = 'z'");
    for method in ["rows", "hash"] {
        for shard_rows in ["1", "9"] {
            let outcome =
                Rowcall::new().compare(&source, &target).args(["--method", method, "--shard-rows", shard_rows]);
            assert_eq!(outcome.run().exits(1).listed(), ["changed z"]);
        }
    }
}

#[test]
fn an_accounts_own_settings_do_not_change_the_answer() {
    let (source, target) = pair(
        "CREATE TABLE t (k timestamptz PRIMARY KEY, f float8, span interval, raw bytea, days daterange);
         INSERT INTO t SELECT to_timestamp(g * 86400), 0.1 * g, g * interval '-1 day 1 hour', 'a\\\\b', '[2031-02-01,)'
         FROM generate_series(1, 5) g",
    );
    let reader = target.reader();
    for setting in [
        "timezone = 'Asia/Kolkata'",
        "datestyle = 'SQL, DMY'",
        "intervalstyle = sql_standard",
        "extra_float_digits = -5",
        "bytea_output = escape",
        "standard_conforming_strings = off",
        "client_encoding = LATIN1",
    ] {
        target.sql(&format!("ALTER ROLE {} SET {setting}", reader.user));
    }
    for method in ["rows", "hash"] {
        let outcome =
            Rowcall::new().compare_urls([source.url(), reader.url()]).args(["--method", method, "--shard-rows", "2"]);
        assert_eq!(outcome.run().exits(0).total("matched"), 5);
    }
}

/// Compares two databases whose accounts the server limits to `limit` connections, and to which rowcall is held by
/// `args`. A retry could hide a refusal from the verdict, but not from the server's log.
fn assert_stays_within(rowcall: &Rowcall, limit: u32, args: &[&str]) {
    let accounts = [ITEMS.into(), [ITEMS, DRIFT].concat()].map(|sql| {
        let side = Postgres::shared().database("").with(&sql);
        let account = side.reader();
        side.sql(&format!("ALTER ROLE {} CONNECTION LIMIT {limit}", account.user));
        account
    });
    let urls = accounts.each_ref().map(|account| account.url());
    assert_eq!(rowcall.compare_urls(urls).args(["--shard-rows", "20"]).args(args).run().exits(1).listed(), DRIFTED);
    let log = Postgres::shared().server.log();
    for account in accounts {
        assert!(!log.contains(&format!("too many connections for role \"{}\"", account.user)), "over {limit}");
    }
}

#[test]
fn a_job_opens_four_connections_at_most_by_default() {
    assert_stays_within(&Rowcall::new(), 4, &[]);
}

#[test]
fn a_job_runs_on_one_connection_to_each_database() {
    assert_stays_within(&Rowcall::new(), 1, &["--max-connections", "1"]);
}

#[test]
fn max_connections_holds_over_all_workers_together() {
    assert_stays_within(&Cluster::start(2).client, 2, &["--max-connections", "2"]);
}
