//! Servers that fail in the middle of a job, and users who interrupt one.

use crate::support::{DRIFT, DRIFTED, Gate, ITEMS, Postgres, Relay, Rowcall, Side, drifted_pair, wait_until};

/// Makes each half of `items` 16 MB on the wire, more than the sockets between a server and rowcall can buffer.
const WIDEN: &str = "UPDATE items SET payload = repeat(payload, 1000);";

/// Strikes one of three targets while it is sending rows, then mends it and reruns the job.
fn strike_in_mid_stream(strike: fn(&mut Postgres), mend: fn(&mut Postgres), args: &[&str]) {
    let mut server = Postgres::private();
    let [source, intact, drifted] = [(); 3].map(|()| Postgres::shared().schema().with(ITEMS).with(WIDEN));
    let victim = server.schema().with(ITEMS).with(WIDEN).with(DRIFT);
    drifted.sql(DRIFT);
    let relay = Relay::to(victim.address.port);
    relay.hold_after(1 << 20);
    let urls =
        [source.url(), intact.url(), victim.address.with_port(relay.port).url_with("connect_timeout=3"), drifted.url()];
    let rowcall = Rowcall::new();

    let mut running = rowcall.compare_urls(urls).args(["--method", "rows", "--shard-rows", "500"]).args(args).spawn();
    running.wait_until("the target sent its first megabyte", |_| relay.is_holding());
    strike(&mut server);
    relay.release();
    let struck = running.finish().exits(2);
    assert_eq!(struck.each("verdict"), ["equal", "incomplete", "different"], "{struck}");
    let results = struck.results();
    assert!(results[1]["error"]["message"].is_string(), "{struck}");
    assert_eq!([&results[0]["matched"], &results[2]["matched"]], [1000, 998]);
    assert_eq!(results[1]["missing"], 0, "rows that never arrived are not missing");

    mend(&mut server);
    let rerun = rowcall.job("rerun", &struck.job()).json().diffs().run().exits(1);
    assert_eq!(rerun.each("verdict"), ["equal", "different", "different"]);
    assert_eq!(rerun.listed(), DRIFTED.map(|line| [line; 2]).concat());
    assert_eq!([rerun.total("source_rows"), rerun.total("target_rows")], [3000, 3000]);
}

#[test]
fn a_target_killed_in_mid_stream_spoils_only_its_own_result() {
    strike_in_mid_stream(|it| it.server.kill(), |it| it.server.start(), &[]);
}

#[test]
fn a_target_frozen_in_mid_stream_spoils_only_its_own_result() {
    strike_in_mid_stream(|it| it.server.freeze(), |it| it.server.thaw(), &["--stall-timeout", "3s"]);
}

/// Signals a job while a query runs on the source (side 0) or the target (side 1), then reruns it.
fn interrupt(signal: &str, held_side: usize) {
    let (source, target) = drifted_pair();
    [&source, &target][held_side].sql("UPDATE items SET held = true WHERE id = 700");
    let (gate, rowcall) = (Gate::closed(), Rowcall::new());
    let flags = ["--where", &gate.filter(), "--ignore", "held", "--shard-rows", "100"];

    let mut running = rowcall.compare(&source, &target).args(flags).spawn();
    running.wait_until("a query waits at the gate", |_| gate.has_waiting_query());
    running.signal(signal);
    let interrupted = running.finish().exits(2);
    wait_until("the queries end", || !gate.has_running_query());
    assert_eq!(interrupted.report()["verdict"], "incomplete");

    gate.open();
    let rerun = rowcall.job("rerun", &interrupted.job()).json().diffs().run().exits(1);
    assert_eq!(rerun.listed(), DRIFTED);
    assert_eq!(rerun.findings(), rowcall.compare(&source, &target).args(flags).run().findings());
}

#[test]
fn ctrl_c_cancels_a_query_on_the_target_and_job_rerun_finishes() {
    interrupt("INT", 1);
}

#[test]
fn sigterm_cancels_a_query_on_the_source_and_job_rerun_finishes() {
    interrupt("TERM", 0);
}
