//! Jobs in a state folder, with no coordinator named.

use crate::support::{DRIFTED, Gate, ITEMS, Rowcall, Side, drifted_pair, pair};

fn listed_jobs(rowcall: &Rowcall) -> Vec<String> {
    let list = rowcall.command(["job", "list"]).json().run().exits(0).report();
    list.as_array().unwrap().iter().map(|status| status["job"].as_str().unwrap().into()).collect()
}

#[test]
fn later_commands_find_a_job_as_it_ended() {
    let (source, target) = drifted_pair();
    let rowcall = Rowcall::new();
    let first = rowcall.compare(&source, &target).run().exits(1);
    let second = rowcall.compare(&source, &target).args(["--where", "id = 1"]).run().exits(0);
    assert_eq!(listed_jobs(&rowcall), [second.job(), first.job()]);

    let job = first.job();
    let status = rowcall.job("show", &job).json().run().exits(0).report();
    assert_eq!([&status["state"], &status["verdict"]], ["finished", "different"]);
    assert_eq!(status["differences"], 3);
    assert_eq!(rowcall.job("report", &job).json().run().report(), first.report());
    assert_eq!(rowcall.job("wait", &job).json().run().exits(1).findings(), first.findings());
    assert_eq!(rowcall.stored_differences(&job), first.differences());
    rowcall.job("wait", &second.job()).run().exits(0);
}

#[test]
fn rerunning_a_finished_job_reads_nothing() {
    let (source, target) = drifted_pair();
    let rowcall = Rowcall::new();
    let first = rowcall.compare(&source, &target).run().exits(1);
    target.sql("DELETE FROM items");
    let rerun = rowcall.job("rerun", &first.job()).json().run().exits(1);
    assert_eq!(rerun.report()["shards"]["run"], 0);
    assert_eq!(rerun.findings(), first.findings());
}

#[test]
fn an_unknown_job_is_an_error_for_every_verb() {
    let rowcall = Rowcall::new();
    for verb in ["show", "wait", "diffs", "report", "cancel", "rerun"] {
        rowcall.job(verb, "no-such-job").run().exits(2).says("no-such-job");
    }
}

#[test]
fn many_pages_of_differences_list_each_key_once() {
    let (source, target) = pair("CREATE TABLE t (id int PRIMARY KEY)");
    source.sql("INSERT INTO t SELECT generate_series(1, 30000)");
    let rowcall = Rowcall::new();
    let outcome = rowcall.compare(&source, &target).args(["--shard-rows", "13000"]).run().exits(1);
    let mut keys: Vec<u32> =
        rowcall.stored_differences(&outcome.job()).iter().map(|line| line.key_text().parse().unwrap()).collect();
    keys.sort_unstable();
    assert!(keys.into_iter().eq(1..=30_000));
    assert_eq!(outcome.total("missing"), 30_000);
}

#[test]
fn commands_that_start_at_once_share_a_new_state_folder() {
    let (source, target) = drifted_pair();
    let rowcall = Rowcall::new();
    let running = [(); 4].map(|()| rowcall.compare(&source, &target).args(["--shard-rows", "50"]).spawn());
    let mut jobs = running.map(|running| {
        let outcome = running.finish().exits(1);
        assert_eq!(outcome.listed(), DRIFTED);
        outcome.job()
    });
    let mut listed = listed_jobs(&rowcall);
    jobs.sort();
    listed.sort();
    assert_eq!(listed, jobs);
}

#[test]
fn a_job_belongs_to_its_command_until_that_is_killed() {
    let (source, target) = pair(ITEMS);
    target.sql("UPDATE items SET held = true WHERE id = 700");
    let (gate, rowcall) = (Gate::closed(), Rowcall::new());
    let flags = ["--where", &gate.filter(), "--ignore", "held", "--shard-rows", "100"];
    let mut running = rowcall.compare(&source, &target).args(flags).spawn();
    running.wait_until("a query waits at the gate", |_| gate.has_waiting_query());
    let job = listed_jobs(&rowcall).remove(0);
    let state = || rowcall.job("show", &job).json().run().exits(0).report()["state"].clone();

    rowcall.job("rerun", &job).run().exits(2).says("running");
    rowcall.compare(&source, &target).args(["--ignore", "held"]).run().exits(0);
    assert_eq!(state(), "running");

    drop(running);
    assert_eq!(state(), "interrupted");
    gate.open();
    assert_eq!(rowcall.job("rerun", &job).json().run().exits(0).total("matched"), 1000);
}
