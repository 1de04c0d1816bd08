//! A worker that wakes after another has done its work, and must change nothing.

use std::thread;

use super::*;
use crate::support::{Cluster, wait_until};

const BEFORE_INSERT: &[Step] = &[LOCK, BEGIN_WRITE];
const BEFORE_TAKING_OUT: &[Step] = &[LOCK, BEGIN_WRITE, COMMIT_COPY, BEGIN_WRITE];

/// Until [`mend`], the destination spoils the copy of the first row.
fn spoiling(engine: Engine) -> Scene {
    let scene = Scene::to_table(engine);
    let body = "SET NEW.amount = NEW.amount + (SELECT count(*) FROM spoilt WHERE spoilt.id = NEW.id)";
    let trigger = engine.trigger("BEFORE INSERT", body);
    scene.destination().sql(&format!("CREATE TABLE spoilt (id int); INSERT INTO spoilt VALUES (1); {trigger}"));
    scene
}

fn mend(scene: &Scene) {
    scene.destination().sql("DELETE FROM spoilt");
}

/// The first run loses its locks but is told nothing and has time to spare, so only the ledger can stop it.
fn overtake(scene: &Scene, steps: &[Step], meanwhile: impl Fn(&Scene)) {
    let stale = scene.held_at(steps, &["--stall-timeout", "10min"]);
    scene.wire.sever("source");
    meanwhile(scene);
    archive(&Rowcall::new(), &scene.urls[0], &scene.urls[1]).args(OLD).args(["--apply"]).run().exits(0);
    scene.wire.release();
    stale.finish().exits(2);
}

#[test]
fn an_overtaken_run_cannot_insert_a_row_that_has_since_been_deleted() {
    for engine in ENGINES {
        let scene = Scene::to_table(engine);
        overtake(&scene, BEFORE_INSERT, |scene| drop(scene.source.sql("DELETE FROM items WHERE id = 1")));
        assert_eq!(scene.archived(), scene.original[1..6]);
    }
}

#[test]
fn an_overtaken_run_cannot_take_out_the_good_copy_that_replaced_its_bad_one() {
    for scene in ENGINES.map(spoiling) {
        overtake(&scene, BEFORE_TAKING_OUT, mend);
        scene.assert_moved("after the first run woke");
    }
}

#[test]
fn an_overtaken_run_cannot_adopt_a_line_that_has_since_been_replaced() {
    let scene = Scene::to_files(Engine::Postgres);
    let keep = || {
        let folder = format!("file:{}", scene.vault().display());
        archive(&Rowcall::new(), &scene.urls[0], &folder).args(OLD).args(["--keep", "--apply"]).run().exits(0)
    };
    keep();
    let stale = scene.held_at(&[LOCK], &[]);
    scene.source.sql("UPDATE items SET note = 'passing' WHERE id = 1");
    keep();
    scene.source.sql("UPDATE items SET note = 'one' WHERE id = 1");
    scene.wire.release();
    stale.finish().exits(2);
    scene.archive().run().exits(0);
    assert_eq!(scene.restored(), scene.original[..6]);
}

fn freeze_and_thaw(scene: Scene, steps: &[Step], meanwhile: fn(&Scene)) {
    let root = scene.rowcall.path("");
    let mut cluster = Cluster::start_on(Rowcall::new(), 1, &[("ROWCALL_ARCHIVE_ROOT", root.to_str().unwrap())]);
    scene.wire.hold_at(false, steps);
    let flags = ["--apply", "--stall-timeout", "10s"];
    let mut client = archive(&cluster.client, &scene.urls[0], &scene.urls[1]).args(OLD).args(flags).spawn();
    client.wait_until(&format!("it came to {steps:?}"), |_| scene.wire.is_tripped());
    cluster.workers[0].signal("STOP");
    scene.wire.release();
    cluster.coordinator.wait_until("the lease ends", |it| it.stderr().contains("worker left"));
    meanwhile(&scene);
    cluster.add_worker();
    client.finish().exits(0);
    scene.assert_moved(&format!("frozen at {steps:?}"));

    // Once it alone has served another job, it is surely done with the old one.
    cluster.workers[1].signal("TERM");
    wait_until("the second worker ends", || cluster.workers[1].has_ended());
    cluster.workers[0].signal("CONT");
    archive(&cluster.client, &scene.urls[0], &scene.urls[1]).args(OLD).run().exits(0);
    scene.assert_moved(&format!("thawed at {steps:?}"));
}

/// All at once, since each waits out a lease.
#[test]
fn a_worker_that_is_frozen_past_its_lease_at_any_step_and_thaws_changes_nothing() {
    const EITHER: [&[Step]; 3] = [&[LOCK], &[LOCK, DELETE], &[LOCK, DELETE, COMMIT_DELETE]];
    const OF_A_TABLE: [&[Step]; 3] = [BEFORE_INSERT, &[LOCK, ("destination", "INSERT INTO")], &[LOCK, COMMIT_COPY]];
    thread::scope(|scope| {
        for engine in ENGINES {
            for steps in EITHER.into_iter().chain(OF_A_TABLE) {
                scope.spawn(move || freeze_and_thaw(Scene::to_table(engine), steps, |_| ()));
            }
            scope.spawn(move || freeze_and_thaw(spoiling(engine), BEFORE_TAKING_OUT, mend));
        }
        for steps in EITHER {
            scope.spawn(move || freeze_and_thaw(Scene::to_files(Engine::Postgres), steps, |_| ()));
        }
    });
}
