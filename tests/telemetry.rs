//! Traces, logs, metrics, health and an orderly stop.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};
use tonic_health::pb::HealthCheckResponse;
use tonic_health::pb::health_check_response::ServingStatus;

use crate::support::grpc::{self, Collector, Received};
use crate::support::{
    Cluster, DRIFTED, Gate, PASSWORD_PREFIX, Rowcall, Side, announced, drifted_pair, pair, wait_until,
};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

fn get(address: &str, path: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert_eq!(reply.split(' ').nth(1), Some("200"), "{reply}");
    reply
}

fn lacking<'a>(address: &str, samples: &[&'a str]) -> Vec<&'a str> {
    let text = get(address, "/metrics");
    samples.iter().copied().filter(|sample| !text.lines().any(|line| line == *sample)).collect()
}

#[test]
fn a_job_and_its_rerun_are_one_tree_across_processes_and_nothing_shows_a_key_value_or_password() {
    // Keys and values start as passwords do, so that one search finds all three. The server quotes a bad `amount`.
    let (source, target) = pair(&format!(
        "CREATE TABLE t (id text COLLATE \"C\" PRIMARY KEY, amount text);
         INSERT INTO t SELECT '{PASSWORD_PREFIX}' || g, '1' FROM generate_series(100, 399) g"
    ));
    let set_last = |amount: &str| target.sql(&format!("UPDATE t SET amount = '{amount}' WHERE id LIKE '%399'"));
    set_last(PASSWORD_PREFIX);
    let collector = Collector::start();
    let variables = [(ENDPOINT, &*collector.url), ("ROWCALL_LOG_FORMAT", "json"), ("RUST_LOG", "trace")];
    let cluster = Cluster::start_on(Rowcall::new(), 1, &variables);
    let job = cluster.submit(&[
        &source.url(),
        &target.url(),
        "--shard-rows",
        "100",
        "--settle",
        "0",
        "--where",
        "amount::int > 0",
    ]);
    let state = || cluster.client.job("show", &job).json().run().report()["state"].clone();
    wait_until("the first run ends", || state() == "finished");
    set_last("2");
    cluster.client.job("rerun", &job).json().run().exits(1);

    let mut logs = String::new();
    for process in cluster.workers.into_iter().chain([cluster.coordinator]) {
        process.signal("TERM");
        logs += &process.finish().exits(0).stderr;
    }
    let lines: Vec<Value> = logs.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let failed = lines.iter().find(|line| line["message"] == "attempt failed").expect(&logs);
    assert_eq!(json!([failed["job"], failed["shard"], failed["sqlstate"]]), json!([job, 3, "22P02"]));

    let spans = collector.spans();
    assert!(!format!("{spans:?}").contains(PASSWORD_PREFIX), "{spans:?}");
    let named = |name: &str| spans.iter().filter(|it| it.span.name == name).collect::<Vec<_>>();
    let parent = |child: &Received| spans.iter().find(|it| it.span.span_id == child.span.parent_span_id).unwrap();
    let [root] = named("job")[..] else { panic!("{spans:?}") };
    assert!(root.span.parent_span_id.is_empty() && root.get("rowcall.job") == job);
    assert!(spans.iter().all(|it| it.span.trace_id == root.span.trace_id));
    let verdicts: Vec<_> = named("run").iter().map(|run| run.get("rowcall.verdict")).collect();
    assert_eq!(verdicts, ["incomplete", "different"]);
    let mut attempts = Vec::new();
    for shard in named("shard") {
        let attempt = parent(shard);
        assert_eq!([&shard.service, &attempt.service], ["rowcall-worker", "rowcall-coordinator"]);
        assert_eq!(parent(attempt).span, root.span);
        let shared = ["rowcall.shard", "rowcall.source_rows", "rowcall.changed", "error.type", "rowcall.attempt"];
        assert_eq!(shared.map(|name| shard.get(name)), shared.map(|name| attempt.get(name)));
        attempts.push(json!([attempt.get("rowcall.run"), shared.map(|name| attempt.get(name))[..4]]).to_string());
    }
    attempts.sort();
    assert_eq!(attempts, ["[1,[1,100,0,null]]", "[1,[2,100,0,null]]", "[1,[3,0,0,\"query\"]]", "[2,[3,100,1,null]]"]);
}

#[test]
fn an_embedded_job_sends_its_spans_before_it_exits_and_a_silent_collector_does_not_fail_it() {
    let (source, target) = drifted_pair();
    let compare = |url: &str| Rowcall::new().compare(&source, &target).env(ENDPOINT, url).run().exits(1).listed();
    let collector = Collector::start();
    assert_eq!(compare(&collector.url), DRIFTED);
    let names: Vec<_> = collector.spans().into_iter().map(|it| it.span.name).collect();
    assert_eq!(names, ["job", "shard", "attempt", "run"]);

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    assert_eq!(compare(&format!("http://{}", silent.local_addr().unwrap())), DRIFTED);
}

#[test]
fn metrics_show_the_shards_that_wait_and_then_what_was_done() {
    let (source, target) = drifted_pair();
    let mut cluster = Cluster::start(0);
    let address = announced(&mut cluster.coordinator, "metrics on");
    let job = cluster.submit(&[&source.url(), &target.url(), "--shard-rows", "100", "--settle", "0"]);
    let waiting = ["rowcall_pending_shards 10", "rowcall_running_shards 0", "rowcall_jobs 1", "rowcall_workers 0"];
    wait_until("ten shards wait", || lacking(&address, &waiting).is_empty());

    cluster.add_worker();
    cluster.client.job("wait", &job).run().exits(1);
    let done = [
        "rowcall_pending_shards 0",
        "rowcall_jobs 0",
        "rowcall_workers 1",
        "rowcall_rows_total 1000",
        "rowcall_differences_total 3",
        "rowcall_attempts_total{outcome=\"ok\"} 10",
        "rowcall_runs_total{verdict=\"different\"} 1",
        "rowcall_shard_duration_seconds_count 10",
    ];
    assert_eq!(lacking(&address, &done), [""; 0]);
    let worker = announced(&mut cluster.workers[0], "metrics on");
    assert_eq!(lacking(&worker, &["rowcall_worker_connected 1", "rowcall_worker_rows_total 1000"]), [""; 0]);
    assert!([address, worker].iter().all(|address| get(address, "/healthz").ends_with("ok\n")));
}

#[test]
fn on_sigterm_a_coordinator_fails_health_checks_and_stores_the_running_attempt_and_the_job_resumes() {
    let (source, target) = drifted_pair();
    target.sql("UPDATE items SET held = true WHERE id = 350");
    let (gate, cluster) = (Gate::closed(), Cluster::start(1));
    let health = || {
        let reply = grpc::call::<HealthCheckResponse>(&cluster.url, "/grpc.health.v1.Health/Check", None);
        reply.unwrap().unwrap().status()
    };
    let flags = [
        "--where",
        &gate.filter(),
        "--ignore",
        "held",
        "--shard-rows",
        "100",
        "--settle",
        "0",
        "--max-connections",
        "2",
    ];
    let job = cluster.submit(&[&[source.url().as_str(), &target.url()], &flags[..]].concat());
    wait_until("a query waits at the gate", || gate.has_waiting_query());
    assert_eq!(health(), ServingStatus::Serving);

    cluster.coordinator.signal("TERM");
    wait_until("it is not serving", || health() == ServingStatus::NotServing);
    gate.open();
    cluster.coordinator.finish().exits(0);
    assert_eq!(cluster.host.job("report", &job).json().run().report()["shards"]["done"], 4);

    let restarted = Cluster::start_on(cluster.host, 1, &[]);
    assert_eq!(restarted.client.job("wait", &job).json().diffs().run().exits(1).listed(), DRIFTED);
}

#[test]
fn on_sigterm_a_worker_does_not_wait_for_a_frozen_coordinator() {
    let mut cluster = Cluster::start(1);
    let mut worker = cluster.workers.remove(0);
    worker.wait_until("it joins", |it| it.stderr().contains("joined"));
    cluster.coordinator.signal("STOP");
    worker.signal("TERM");
    worker.finish().exits(0).says("did not answer");
}
