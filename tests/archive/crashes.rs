//! A kill or a lost reply at each step, after which the same command finishes the move.

use super::*;
use crate::support::wait_until;

const STEPS: [&str; 5] = ["FOR UPDATE", "INSERT INTO", "FROM STDIN", "DELETE FROM", "COMMIT"];

/// Strikes at the first statement with one of these words, then in a new scene at the second, and so on through a
/// whole run. The count starts at the first lock, since only planning comes before it. Returns how often it struck.
fn at_each(
    scene: impl Fn() -> Scene,
    words: &'static [&str],
    at_reply: bool,
    strike: impl Fn(&Scene, Running),
) -> usize {
    for place in 0.. {
        let (scene, mut has_begun, mut seen) = (scene(), false, 0);
        scene.wire.hold_when(at_reply, move |_, text| {
            has_begun |= text.contains("FOR UPDATE");
            seen += usize::from(has_begun && words.iter().any(|it| text.contains(it)));
            seen > place
        });
        let mut running = scene.archive().spawn();
        wait_until("it is held, or ends", || scene.wire.is_tripped() || running.has_ended());
        if !scene.wire.is_tripped() {
            running.finish().exits(0);
            scene.assert_moved("with no fault");
            return place;
        }
        strike(&scene, running);
        let anywhere = [rows(&*scene.source, "items"), scene.archived()].concat();
        assert!(scene.original.iter().all(|row| anywhere.contains(row)), "after fault {place}: {anywhere:?}");
        scene.archive().run().exits(0);
        scene.assert_moved(&format!("after fault {place}"));
    }
    unreachable!()
}

fn kill(scene: &Scene, mut running: Running) {
    running.kill();
    scene.wire.cut();
}

fn lose_reply(scene: &Scene, running: Running) {
    scene.wire.cut();
    let outcome = running.finish();
    assert!(matches!(outcome.status, Some(0 | 2)), "{outcome}");
}

// A kill just after a commit is one just before the next step. The least counts show that the steps were recognised.

#[test]
fn postgres_survives_a_kill_at_every_step() {
    assert!(at_each(|| Scene::to_table(Engine::Postgres), &STEPS, false, kill) >= 9);
}

#[test]
fn mysql_survives_a_kill_at_every_step() {
    assert!(at_each(|| Scene::to_table(Engine::MySql), &STEPS, false, kill) >= 9);
}

#[test]
fn postgres_survives_the_loss_of_any_commits_reply() {
    assert!(at_each(|| Scene::to_table(Engine::Postgres), &["COMMIT"], true, lose_reply) >= 3);
}

#[test]
fn mysql_survives_the_loss_of_any_commits_reply() {
    assert!(at_each(|| Scene::to_table(Engine::MySql), &["COMMIT"], true, lose_reply) >= 3);
}

#[test]
fn files_survive_a_kill_at_every_step_and_a_lost_reply() {
    for engine in ENGINES {
        assert!(at_each(|| Scene::to_files(engine), &STEPS, false, kill) >= 3);
        assert!(at_each(|| Scene::to_files(engine), &["COMMIT"], true, kill) >= 1);
        assert!(at_each(|| Scene::to_files(engine), &["COMMIT"], true, lose_reply) >= 1);
    }
}

#[test]
fn a_rerun_may_cut_its_batches_and_shards_elsewhere() {
    for scene in [Scene::to_table(Engine::Postgres), Scene::to_table(Engine::MySql), Scene::to_files(Engine::Postgres)]
    {
        scene.kill_at(&[LOCK, DELETE]);
        scene.archive().args(["--batch-rows", "1", "--shard-rows", "2"]).run().exits(0);
        scene.assert_moved("in small batches");
    }
}

#[test]
fn a_part_that_was_written_but_not_listed_counts_for_nothing() {
    let scene = Scene::to_files(Engine::Postgres);
    let mut running = scene.held_at(&[LOCK], &[]);
    // Listing a part takes this lock.
    let manifest = File::open(&files_in(&scene.vault(), "manifest.jsonl")[0]).unwrap();
    manifest.lock().unwrap();
    scene.wire.release();
    running.wait_until("a part is written", |_| !files_in(&scene.vault(), ".tmp").is_empty());
    running.kill();
    drop(manifest);
    scene.assert_source_intact();
    assert!(scene.restored().is_empty());
    scene.archive().run().exits(0);
    scene.assert_moved("after an unlisted part");
}

#[test]
fn a_part_that_was_listed_but_not_renamed_is_adopted() {
    let scene = Scene::to_files(Engine::Postgres);
    scene.kill_at(&[LOCK, DELETE]);
    let part = files_in(&scene.vault(), ".jsonl.gz").remove(0);
    fs::rename(&part, part.with_added_extension("tmp")).unwrap();
    scene.archive().run().exits(0);
    scene.assert_moved("after a part that was not renamed");
    assert_eq!(files_in(&scene.vault(), ".jsonl.gz"), [part]);
}

#[test]
fn a_row_that_changes_between_the_commits_replaces_its_copy_which_is_kept() {
    let change = "UPDATE items SET note = 'new' WHERE id = 1";
    for engine in ENGINES {
        for scene in [Scene::to_table(engine), Scene::to_files(engine)] {
            scene.kill_at(&[LOCK, DELETE, COMMIT_DELETE]);
            scene.source.sql(change);
            assert_both_versions_survive(&scene, "1|new|1.25");
        }
    }
}

#[test]
fn a_key_that_is_reused_before_its_move_is_confirmed_loses_neither_row() {
    for engine in ENGINES {
        for scene in [Scene::to_table(engine), Scene::to_files(engine)] {
            scene.wire.hold_at(true, &[LOCK, DELETE, COMMIT_DELETE]);
            let mut running = scene.archive().spawn();
            running.wait_until("the delete is committed", |_| scene.wire.is_tripped());
            kill(&scene, running);
            scene.source.sql("INSERT INTO items VALUES (1, 'reborn', 9)");
            assert_both_versions_survive(&scene, "1|reborn|9.00");
        }
    }
}

#[track_caller]
fn assert_both_versions_survive(scene: &Scene, first_row: &str) {
    scene.archive().run().exits(0);
    assert_eq!(rows(&*scene.source, "items"), scene.original[6..]);
    let latest = [&[first_row.to_owned()], &scene.original[1..6]].concat();
    if let Some(table) = &scene.table {
        assert_eq!((scene.archived(), replaced_copies(&**table)), (latest, scene.original[..1].to_vec()));
    } else {
        assert_eq!(scene.restored(), latest);
        assert_eq!(scene.archived(), sorted([&latest, &scene.original[..1]].concat()));
    }
}

#[test]
fn a_key_that_is_reused_after_a_finished_move_never_replaces_the_archived_row() {
    for scene in ENGINES.map(Scene::to_table) {
        scene.archive().run().exits(0);
        scene.source.sql("INSERT INTO items VALUES (1, 'reborn', 9), (5, 'five', 5)");
        assert_left(scene.archive().run(), &["1", "5"], "already has its key");
        assert_eq!(scene.archived(), scene.original[..6]);
        assert_eq!(scene.source.number("SELECT count(*) FROM items"), 4);
    }
}
