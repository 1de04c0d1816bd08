//! Processes, servers and connections that fail under a running job, whose report must equal a clean run's.

use crate::support::{Cluster, DRIFT, DRIFTED, ITEMS, Postgres, Relay, Rowcall, Side, drifted_pair, wait_until};

struct Scene<'a> {
    cluster: &'a mut Cluster,
    target_server: &'a mut Postgres,
    relay: &'a Relay,
    job: &'a str,
}

fn shards_done(client: &Rowcall, job: &str) -> u64 {
    client.job("show", job).json().run().exits(0).report()["shards"]["done"].as_u64().unwrap()
}

/// Strikes once three of ten shards are done. The limit on the rate leaves time for that.
fn recovers_from(strike: impl FnOnce(Scene)) {
    let mut target_server = Postgres::private();
    let (source, target) = (Postgres::shared().schema().with(ITEMS), target_server.schema().with(ITEMS).with(DRIFT));
    let (reader, relay) = (source.reader(), Relay::to(target.address.port));
    source.sql(&format!("ALTER ROLE {} SET log_statement = 'all'", reader.user));
    let mut cluster = Cluster::start(1);
    let urls = [reader.url(), target.address.with_port(relay.port).url()];
    let job =
        cluster.submit(&[&urls[0], &urls[1], "--shard-rows", "100", "--max-rows-per-second", "100", "--settle", "0"]);
    wait_until("three shards are done", || shards_done(&cluster.client, &job) >= 3);

    strike(Scene { cluster: &mut cluster, target_server: &mut target_server, relay: &relay, job: &job });
    let mut recovered = cluster.client.job("wait", &job).json().diffs().run();
    if recovered.status == Some(2) {
        recovered = cluster.client.job("rerun", &job).json().diffs().run();
    }

    let log = Postgres::shared().server.log();
    for border in [101, 201, 301] {
        let is_read = |line: &&str| line.starts_with(&reader.user) && line.contains(&format!("(\"id\") < ({border})"));
        assert_eq!(log.lines().filter(is_read).count(), 1, "reads of the finished shard that ends at {border}");
    }
    let clean = cluster.client.compare_urls(&urls).args(["--shard-rows", "100"]).run().exits(1);
    assert_eq!(recovered.exits(1).findings(), clean.findings());
    assert_eq!(cluster.client.stored_differences(&job), clean.differences());
    assert_eq!(clean.listed(), DRIFTED);
}

#[test]
fn a_killed_workers_shard_goes_to_another() {
    recovers_from(|Scene { cluster, .. }| {
        cluster.workers[0].signal("KILL");
        cluster.add_worker();
    });
}

#[test]
fn a_worker_that_is_frozen_past_its_lease_and_thaws_changes_nothing() {
    recovers_from(|Scene { cluster, job, .. }| {
        cluster.workers[0].signal("STOP");
        let done = shards_done(&cluster.client, job);
        cluster.add_worker();
        cluster.coordinator.wait_until("the lease ends", |it| it.stderr().contains("worker left"));
        wait_until("the other worker goes on", || shards_done(&cluster.client, job) > done + 1);
        cluster.workers[0].signal("CONT");
    });
}

#[test]
fn a_killed_coordinator_resumes_its_job_without_a_rerun() {
    recovers_from(|Scene { cluster, job, .. }| {
        cluster.kill_and_restart_coordinator();
        cluster.client.job("wait", job).run().exits(1);
    });
}

#[test]
fn a_restarted_database_costs_only_the_shard_under_way() {
    recovers_from(|Scene { target_server, .. }| {
        target_server.server.stop();
        target_server.server.start();
    });
}

#[test]
fn a_connection_that_is_cut_in_mid_stream_is_made_again_without_a_rerun() {
    recovers_from(|Scene { cluster, relay, job, .. }| {
        relay.cut_inside_rows();
        cluster.client.job("wait", job).run().exits(1);
        assert!(cluster.logs().contains("attempt failed"), "{}", cluster.logs());
    });
}

#[test]
fn a_paused_job_starts_no_more_shards_and_resumes_where_it_stopped() {
    recovers_from(|Scene { cluster, job, .. }| {
        cluster.client.job("pause", job).run().exits(0).says("paused");
        assert!(shards_done(&cluster.client, job) < 10);
        cluster.client.command(["job", "prune", "--older-than", "0"]).run().exits(0).says("Deleted 0 jobs");
        cluster.client.job("resume", job).run().exits(1);
    });
}

#[test]
fn a_full_disk_fails_the_job_plainly_and_a_rerun_finishes_it() {
    let (source, target) = drifted_pair();
    source.sql("INSERT INTO items SELECT g, 'x' FROM generate_series(200001, 260000) g");
    let cluster = Cluster::start(1);
    cluster.coordinator.limit_file_size("400000");
    let full = cluster.client.compare(&source, &target).run().fails_with("the job store failed");

    cluster.coordinator.limit_file_size("unlimited");
    let rerun = cluster.client.job("rerun", &full.job()).json().run().exits(1);
    assert_eq!(["missing", "extra", "changed"].map(|kind| rerun.total(kind)), [60_001, 1, 1]);
    assert_eq!(cluster.client.job("diffs", &full.job()).run().exits(0).stdout.lines().count(), 60_003);
}
