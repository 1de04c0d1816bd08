//! Limits on what a coordinator takes on, and on how long it keeps it.

use crate::support::{Cluster, DRIFTED, Rowcall, Side, drifted_pair, wait_until};

#[test]
fn a_job_that_runs_out_of_time_is_incomplete_and_reruns_finish_it() {
    let ((source, target), rowcall) = (drifted_pair(), Rowcall::new());
    let limits = ["--max-rows-per-second", "200", "--max-duration", "3s"];
    let mut outcome = rowcall.compare(&source, &target).args(limits).run().fails_with("--max-duration");
    assert_eq!(outcome.report()["error"]["code"], "out-of-time");
    assert!(outcome.total("source_rows") <= 601, "{outcome}");
    wait_until("a rerun finishes the job", || {
        outcome = rowcall.job("rerun", &outcome.job()).json().diffs().run();
        outcome.status == Some(1)
    });
    assert_eq!((outcome.listed(), outcome.total("source_rows")), (DRIFTED.map(String::from).into(), 1000));
}

#[test]
fn a_full_queue_refuses_a_new_job_but_not_a_repeat_under_its_idempotency_key() {
    let (source, target) = drifted_pair();
    let cluster = Cluster::start_with(0, &["--max-jobs", "1"]);
    let args = [&source.url(), &target.url(), "--idempotency-key", "nightly"];
    let job = cluster.submit(&args);
    assert_eq!(cluster.submit(&args), job);
    cluster.client.command(["compare"]).args(args).args(["--ignore", "held"]).run().exits(2).says(&job);
    let refused = cluster.client.compare(&source, &target).run().exits(2);
    assert_eq!(refused.report()["error"]["code"], "exhausted");

    wait_until("the job says what it lacks", || cluster.client.job("show", &job).run().mentions("worker"));
    cluster.client.job("prune", &job).run().exits(2).says("still running");
}

#[test]
fn prune_deletes_old_jobs_with_their_values_and_spares_young_ones() {
    let ((source, target), rowcall) = (drifted_pair(), Rowcall::new());
    let job = rowcall.compare(&source, &target).run().exits(1).job();
    rowcall.command(["job", "prune"]).run().exits(0).says("Deleted 0 jobs");
    assert!(rowcall.stored_text().contains("edited"));
    rowcall.command(["job", "prune", "--older-than", "0"]).run().exits(0).says("Deleted 1 job");
    rowcall.job("report", &job).run().exits(2).says("no job");
    assert!(!rowcall.stored_text().contains("edited"));
}

#[test]
fn a_coordinator_deletes_its_jobs_after_their_retention() {
    let (source, target) = drifted_pair();
    let cluster = Cluster::start_with(1, &["--retention", "2s"]);
    let job = cluster.submit(&[&source.url(), &target.url()]);
    wait_until("the job is gone", || cluster.client.job("show", &job).run().mentions("no job"));
}
