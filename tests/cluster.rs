//! A coordinator and workers as separate processes.

use crate::support::{
    Address, Cluster, DRIFT, DRIFTED, Gate, ITEMS, PASSWORD_PREFIX, Postgres, Rowcall, Schema, Side, drifted_pair,
    wait_until,
};

/// How many statements of this account read the rows of `items`, by the server's log.
fn logged_reads(account: &Address) -> usize {
    let log = Postgres::shared().server.log();
    let prefix = format!("{}: LOG:", account.user);
    log.lines().filter(|line| line.starts_with(&prefix) && line.contains("payload")).count()
}

fn logged_reader(schema: &Schema) -> Address {
    let account = schema.reader();
    schema.sql(&format!("ALTER ROLE {} SET log_statement = 'all'", account.user));
    account
}

#[test]
fn a_rerun_reads_only_the_target_that_was_down_and_ends_with_a_clean_runs_report() {
    let (source, drifted) = drifted_pair();
    let intact = Postgres::shared().schema().with(ITEMS);
    let mut late_server = Postgres::private();
    let late = late_server.schema().with(ITEMS).with(DRIFT);
    let healthy = [&intact, &drifted].map(logged_reader);
    let urls = [
        format!("main={}", source.url()),
        format!("intact={}", healthy[0].url()),
        format!("late={}", late.url()),
        format!("drifted={}", healthy[1].url()),
    ];
    let cluster = Cluster::start(2);
    let compare = || cluster.client.compare_urls(&urls).args(["--shard-rows", "100"]).run();

    late_server.server.stop();
    let first = compare().fails_with(&late.address.port.to_string());
    assert_eq!(first.each("target"), ["intact", "late", "drifted"]);
    assert_eq!(first.each("verdict"), ["equal", "incomplete", "different"]);
    assert_eq!(first.listed(), DRIFTED);
    let reads = healthy.each_ref().map(logged_reads);
    assert!(reads.iter().all(|&count| count >= 10), "the log must show the first run's ten shards: {reads:?}");

    late_server.server.start();
    let rerun = cluster.client.job("rerun", &first.job()).json().diffs().run().exits(1);
    assert_eq!(healthy.each_ref().map(logged_reads), reads, "the rerun read a healthy target again");

    let clean = compare().exits(1);
    assert_eq!(clean.each("verdict"), ["equal", "different", "different"]);
    assert_eq!(rerun.findings(), clean.findings());
    assert_eq!(rerun.differences(), clean.differences());
    assert!(!(cluster.logs() + &cluster.host.stored_text()).contains(PASSWORD_PREFIX), "a password leaked");
}

#[test]
fn a_detached_job_waits_for_a_worker_and_job_wait_exits_as_compare_would() {
    let (source, target) = drifted_pair();
    let mut cluster = Cluster::start(0);
    let job = cluster.submit(&[&source.url(), &target.url()]);
    assert_eq!(cluster.client.job("show", &job).json().run().exits(0).report()["state"], "running");

    cluster.add_worker();
    assert_eq!(cluster.client.job("wait", &job).json().diffs().run().exits(1).listed(), DRIFTED);
}

#[test]
fn job_cancel_ends_the_queries_and_job_rerun_finishes() {
    let (source, target) = drifted_pair();
    target.sql("UPDATE items SET held = true WHERE id = 700");
    let (gate, cluster) = (Gate::closed(), Cluster::start(2));
    let flags = ["--where", &gate.filter(), "--ignore", "held", "--shard-rows", "100"];
    let job = cluster.submit(&[&[source.url().as_str(), &target.url()], &flags[..]].concat());
    wait_until("a query waits at the gate", || gate.has_waiting_query());

    cluster.client.job("cancel", &job).run().exits(0);
    wait_until("the queries end", || !gate.has_running_query());
    let cancelled = cluster.client.job("wait", &job).json().run().exits(2).report();
    assert_eq!([&cancelled["state"], &cancelled["verdict"]], ["cancelled", "incomplete"]);

    gate.open();
    assert_eq!(cluster.client.job("rerun", &job).json().diffs().run().exits(1).listed(), DRIFTED);
}

#[test]
fn a_coordinator_does_not_lend_its_own_password_file_to_a_client() {
    let (source, target) = drifted_pair();
    let cluster = Cluster::start(1);
    cluster.host.write_private(".pgpass", &format!("*:*:*:*:{}\n", source.address.password));
    let urls = [source, target].map(|side| side.address.with_password("").url());
    cluster.client.compare_urls(urls).run().fails_with("password");
}

#[test]
fn detach_is_refused_without_a_coordinator() {
    let (source, target) = drifted_pair();
    Rowcall::new().command(["compare", &source.url(), &target.url(), "--detach"]).run().exits(2).says("coordinator");
}
