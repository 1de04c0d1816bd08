//! Sources that are being written to, targets that lag, and rechecks.

use std::process::{Child, Command, Stdio};

use crate::support::{Cluster, DRIFTED, Postgres, Rowcall, Schema, Side, drifted_pair, pair, wait_until};

/// Runs with the default `--settle`.
fn compare(source: &Schema, target: &Schema) -> crate::support::Outcome {
    Rowcall::new().command(["compare", &source.url(), &target.url()]).json().diffs().run()
}

struct Writer(Child);

impl Writer {
    /// `pgbench`, from beside the server's own program.
    fn start(on: &Schema, args: &[&str]) -> Self {
        let pgbench = format!("{}/pgbench", on.column("SELECT setting FROM pg_config WHERE name = 'BINDIR'")[0]);
        let url = on.url().split('?').next().unwrap().to_owned();
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig", "KILL", &pgbench])
            .args(args)
            .arg(url)
            .env("PGOPTIONS", format!("-c search_path={}", on.name()));
        Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_logical_replica_under_pgbench_is_equal_and_a_planted_difference_is_found() {
    let (mut primary, replica) = (Postgres::private(), Postgres::private());
    primary.schema().sql("ALTER SYSTEM SET wal_level = logical");
    primary.server.stop();
    primary.server.start();
    let (source, target) = (primary.open("postgres", "public"), replica.open("postgres", "public"));
    for (side, steps) in [(&source, "dtGvp"), (&target, "dtp")] {
        assert!(Writer::start(side, &["-i", "-I", steps]).0.wait().unwrap().success());
    }
    source.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    let url = source.url();
    target.sql(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION '{}' PUBLICATION everything",
        url.split('?').next().unwrap()
    ));
    wait_until("the replica has its first copy", || {
        target.number("SELECT count(*) FROM pg_subscription_rel WHERE srsubstate IN ('r', 's')") == 4
    });
    let _writer = Writer::start(&source, &["-n", "-c", "2", "-R", "300", "-T", "600"]);
    wait_until("writes arrive", || target.number("SELECT count(*) FROM pgbench_history") > 100);

    for _ in 0..10 {
        let outcome = compare(&source, &target);
        assert_eq!(outcome.results()[0]["table"], "pgbench_accounts");
        assert_eq!(outcome.results()[0]["verdict"], "equal", "{outcome}");
        assert_eq!(outcome.results()[0]["source_written"], true);
        assert!(outcome.listed().iter().all(|line| line.starts_with("unsettled")), "{outcome}");
    }
    // No write reaches this key, since a write would carry the whole row over.
    target.sql("INSERT INTO pgbench_accounts VALUES (0, 1, 0, '')");
    for _ in 0..10 {
        let outcome = compare(&source, &target);
        let found: Vec<_> = outcome.listed().into_iter().filter(|line| !line.starts_with("unsettled")).collect();
        assert_eq!(found, ["extra 0"], "{outcome}");
    }
}

#[test]
fn a_busy_key_is_unsettled_unless_it_differs_in_a_column_that_holds_still() {
    let (source, target) =
        pair("CREATE TABLE t (id int PRIMARY KEY, hits int, name text); INSERT INTO t VALUES (1, 0, 'a'), (2, 0, 'b')");
    target.sql("UPDATE t SET hits = -1; UPDATE t SET name = 'wrong' WHERE id = 2");
    let rowcall = Rowcall::new();
    rowcall.write_private("hit.sql", "UPDATE t SET hits = hits + 1");
    let writer =
        Writer::start(&source, &["-n", "-R", "100", "-T", "600", "-f", rowcall.path("hit.sql").to_str().unwrap()]);
    wait_until("the source is busy", || source.number("SELECT max(hits) FROM t") > 0);
    let outcome = rowcall.compare(&source, &target).args(["--settle", "1s"]).run().exits(2);
    assert_eq!(outcome.listed(), ["changed 2", "unsettled 1"]);
    assert_eq!((outcome.total("unsettled"), outcome.total("changed"), outcome.total("matched")), (1, 1, 0));

    drop(writer);
    wait_until("the writer has gone", || {
        source.number("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'UPDATE t SET hits = hits%'") == 0
    });
    let rerun = rowcall.job("rerun", &outcome.job()).json().diffs().run().exits(1);
    assert_eq!((rerun.listed(), rerun.total("source_rows")), (vec!["changed 1".into(), "changed 2".into()], 2));
}

#[test]
fn settle_waits_for_a_lagging_target_without_a_connection_or_a_slot() {
    let (source, target) = drifted_pair();
    let (cluster, reader) = (Cluster::start(1), source.reader());
    let job = cluster.submit(&[&reader.url(), &target.url(), "--settle", "10min"]);
    let connections =
        || source.number(&format!("SELECT count(*) FROM pg_stat_activity WHERE usename = '{}'", reader.user));
    wait_until("the scan is over", || cluster.client.job("show", &job).json().run().report()["rows_read"] == 1000);
    wait_until("the job lets go of the source", || connections() == 0);
    target.sql(&format!("BEGIN; DELETE FROM items; INSERT INTO items SELECT * FROM {}.items; COMMIT", source.name()));
    assert_eq!(cluster.client.job("wait", &job).json().run().exits(0).total("matched"), 1000);
}

#[test]
fn a_recheck_reads_only_the_keys_that_differed_and_never_says_equal() {
    let ((source, target), rowcall) = (drifted_pair(), Rowcall::new());
    let job = rowcall.compare(&source, &target).run().exits(1).job();
    let recheck = || rowcall.job("recheck", &job).json().diffs().run();
    assert_eq!(recheck().exits(1).listed(), DRIFTED);

    target.sql("DELETE FROM items WHERE id IN (7, 100000); UPDATE items SET payload = md5('2') WHERE id = 2");
    assert_eq!(recheck().exits(1).listed(), ["missing 500"]);
    target.sql("INSERT INTO items VALUES (500, md5('500'))");
    let mended = recheck().exits(0);
    assert_eq!([&mended.report()["verdict"], &mended.report()["scope"]], ["rechecked", "recheck"]);
    assert_eq!(mended.total("source_rows"), 2);
    rowcall.job("recheck", &job).run().exits(0).says("only the keys that had differed were read");
}
