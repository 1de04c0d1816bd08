//! Schedules in a real coordinator. The rules of time are tested beside the timetable, on a clock of its own.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;

use jiff::Timestamp;
use serde_json::Value;

use crate::support::{Cluster, Gate, ITEMS, Rowcall, Side, Site, announced, drifted_pair, pair, wait_until};

const EVERY_SECOND: &str = "schedule: {cron: '* * * * * ?'}";

fn yaml(site: &Site, host: &Rowcall, compare: &str, rest: &str) -> String {
    let job = format!("compare: {{source: main, targets: [copy], settle: 0s, {compare}}}, {rest}");
    format!("{}channels:\n{}jobs:\n  often: {{{job}}}\n", site.databases(), site.channel(host, "webhook/ops"))
}

fn list(user: &Rowcall) -> Value {
    user.command(["schedule", "list"]).json().run().exits(0).report()
}

fn often(user: &Rowcall) -> Value {
    list(user)["schedules"][0].clone()
}

fn jobs(user: &Rowcall) -> Vec<String> {
    let jobs = user.command(["job", "list"]).json().run().exits(0).report();
    jobs.as_array().unwrap().iter().map(|job| job["job"].as_str().unwrap().into()).collect()
}

#[track_caller]
fn assert_metrics(cluster: &mut Cluster, samples: &[&str]) {
    let mut stream = TcpStream::connect(announced(&mut cluster.coordinator, "metrics on")).unwrap();
    write!(stream, "GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    assert!(samples.iter().all(|sample| text.contains(&format!("\nrowcall_{sample}"))), "{text}");
}

/// As the kubelet updates a ConfigMap: `rowcall.yaml` and `..data` are links, and only the second is replaced.
fn publish(host: &Rowcall, version: &str, yaml: &str) {
    fs::create_dir(host.path(version)).unwrap();
    fs::write(host.path(version).join("rowcall.yaml"), yaml).unwrap();
    symlink(version, host.path("..data_tmp")).unwrap();
    fs::rename(host.path("..data_tmp"), host.path("..data")).unwrap();
    if !host.path("rowcall.yaml").exists() {
        symlink("..data/rowcall.yaml", host.path("rowcall.yaml")).unwrap();
    }
}

#[test]
fn a_coordinator_keeps_a_schedule_and_follows_its_file_but_not_into_a_mistake() {
    let site = Site::new(drifted_pair());
    for side in [&site.source, &site.target] {
        side.sql("ALTER TABLE items ADD at timestamptz DEFAULT date_trunc('day', now() - interval '2 days')");
    }
    site.target.sql(&format!("UPDATE items SET at = (SELECT min(at) FROM {}.items)", site.source.name()));
    let host = site.user();
    let rest = format!("{EVERY_SECOND}, alerts: {{webhook-ops: [difference, error, recovery]}}");
    let sound = yaml(&site, &host, "time_column: at, from: -7d", &rest);
    publish(&host, "..1", &site.databases());
    let mut cluster = Cluster::start_on(host, 1, &[]);
    cluster.client.command(["schedule", "list"]).run().exits(0).says("No schedules");

    publish(&cluster.host, "..2", &sound);
    let posts = || site.hooks.posts("webhook/ops");
    wait_until("it has run twice", || posts().len() >= 2);
    let from = |run: usize| posts()[run].body["window"]["from"].as_str().unwrap().parse::<Timestamp>().unwrap();
    assert!(from(0) < from(1), "each start fixes its own window");
    cluster.client.command(["schedule", "list"]).run().exits(0).says("* * * * * ?").says("different");
    assert_metrics(
        &mut cluster,
        &[
            "config_ok 1",
            "schedule_last_verdict{schedule=\"often\",verdict=\"different\"} 1",
            "schedule_last_status{schedule=\"often\"} 1",
            "schedule_last_run_timestamp_seconds{schedule=\"often\"}",
            "alerts{channel=\"webhook-ops\",state=\"failed\"} 0",
        ],
    );

    publish(&cluster.host, "..3", &sound.replace("* ?", "* 99"));
    wait_until("the mistake shows", || list(&cluster.client)["config_error"].is_object());
    cluster.client.command(["schedule", "list"]).run().exits(0).says("rowcall.yaml: line 7");
    assert!(cluster.logs().contains("stays as it was"));
    assert_metrics(&mut cluster, &["config_ok 0"]);
    site.mend();
    let heard = |event: &str| posts().into_iter().find(|post| post.body["alert"]["event"] == event);
    wait_until("the old schedule finds the recovery", || heard("recovery").is_some());

    publish(&cluster.host, "..4", &sound.replacen("{url:", "{enabled: false, url:", 1));
    wait_until("a start fails", || heard("error").is_some());
    let failed = heard("error").unwrap().body["job"].as_str().unwrap().to_owned();
    cluster.client.job("wait", &failed).json().run().fails_with("main is disabled");
    cluster.client.job("rerun", &failed).run().exits(2).says("never started");
    assert!(list(&cluster.client)["config_error"].is_null());

    publish(
        &cluster.host,
        "..5",
        &sound.replace("* * * * * ?", "0 0 0 1 1 ? 2099").replacen("{url:", "{enabled: false, url:", 1),
    );
    wait_until("it rests", || often(&cluster.client)["next_run"] == "2099-01-01T00:00:00Z");
    wait_until("no job is left", || {
        cluster.client.command(["job", "prune", "--older-than", "0"]).run().exits(0);
        jobs(&cluster.client).is_empty()
    });
    // With no coordinator, from the store.
    cluster.coordinator.kill();
    let status = often(&cluster.host);
    assert!(status["last_verdict"] == "incomplete" && status["last_job"].is_null(), "{status}");
}

#[test]
fn a_job_never_runs_twice_at_once_whoever_starts_it() {
    let site = Site::new(pair(ITEMS));
    let (gate, host) = (Gate::closed(), site.user());
    let filter = format!("where: '{}'", gate.filter());
    host.write_private("rowcall.yaml", &yaml(&site, &host, &filter, EVERY_SECOND));
    let earlier = host.command(["run", "often"]).json().run().exits(0).job();
    site.source.sql("UPDATE items SET held = true WHERE id = 1");
    let by_hand = host.command(["run", "often"]).spawn();
    wait_until("the embedded run is under way", || gate.has_waiting_query());

    let mut cluster = Cluster::start_on(host, 1, &[]);
    let skips_twice = |client: &Rowcall| {
        let before = often(client)["skipped"].as_u64().unwrap();
        wait_until("two times are skipped", || often(client)["skipped"].as_u64().unwrap() >= before + 2);
    };
    skips_twice(&cluster.client);
    assert_eq!(jobs(&cluster.client).len(), 2);
    by_hand.signal("TERM");
    by_hand.finish().exits(2);

    wait_until("a scheduled run starts", || jobs(&cluster.client).len() == 3);
    let scheduled = jobs(&cluster.client).remove(0);
    let refusal = format!("often is already running, as job {scheduled}");
    cluster.client.command(["run", "often"]).run().exits(2).says(&refusal);
    cluster.client.job("rerun", &earlier).run().exits(2).says(&refusal);
    cluster.host.command(["run", "often"]).run().exits(2).says(&refusal);

    cluster.kill_and_restart_coordinator();
    skips_twice(&cluster.client);
    assert!(jobs(&cluster.client).len() == 3 && often(&cluster.client)["running_job"] == *scheduled);
    gate.open();
    wait_until("the schedule goes on", || jobs(&cluster.client).len() > 3);
}

#[test]
fn a_time_that_passed_while_the_coordinator_was_down_runs_when_it_is_back() {
    let site = Site::new(pair(ITEMS));
    let host = site.user();
    let due = Timestamp::from_second(Timestamp::now().as_second() + 6).unwrap();
    let schedule = format!("schedule: {{cron: '{}'}}", due.strftime("%S %M %H %d %m ? %Y"));
    host.write_private("rowcall.yaml", &yaml(&site, &host, "", &schedule));
    let mut cluster = Cluster::start_on(host, 1, &[]);
    cluster.coordinator.kill();
    wait_until("the time has passed", || Timestamp::now() > due);

    cluster.kill_and_restart_coordinator();
    wait_until("it has run", || often(&cluster.client)["last_verdict"] == "equal");
    cluster.kill_and_restart_coordinator();
    assert!(often(&cluster.client)["next_run"].is_null());
    assert_eq!(jobs(&cluster.client).len(), 1);
}
