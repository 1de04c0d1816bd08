//! The application goes on writing the rows that are being moved.

use std::collections::BTreeMap;

use super::*;

const KEYS: u32 = 300;

/// Commits each statement alone, and says whether it changed a row.
fn write(engine: Engine, source: &dyn Side, statements: &[String]) -> Vec<bool> {
    let counted = |sql: &String| match engine {
        Engine::Postgres => format!("BEGIN; WITH done AS ({sql} RETURNING 1) SELECT count(*) FROM done; COMMIT;"),
        Engine::MySql => format!("{sql}; SELECT ROW_COUNT();"),
    };
    source.column(&String::from_iter(statements.iter().map(counted))).iter().map(|count| count == "1").collect()
}

fn no_write_is_lost(engine: Engine, to_table: bool) {
    let row = |id: u32, note: u32| format!("{id}|{note}|0.00");
    let values = Vec::from_iter((0..KEYS).map(|id| format!("({id}, '0', 0)"))).join(", ");
    let source = engine.side(&format!("{ITEMS} INSERT INTO items VALUES {values}"));
    let scene = Scene::new(source, to_table.then(|| engine.durable(ITEMS)));
    let flags =
        ["--table", "items", "--where", "id >= 0", "--apply", "--batch-rows", "25", "--max-rows-per-second", "200"];
    let mut running = archive(&scene.rowcall, &scene.urls[0], &scene.urls[1]).args(flags).spawn();

    // The writer's log: the last version under each key, and those that had left when their key was used again.
    let (mut latest, mut earlier) = (BTreeMap::from_iter((0..KEYS).map(|id| (id, 0))), Vec::new());
    let (mut random, mut version) = (fastrand::Rng::with_seed(8), 0);
    while !running.has_ended() {
        let writes = Vec::from_iter((0..40).map(|_| {
            version += 1;
            (random.u8(..8), random.u32(..KEYS), version)
        }));
        let statement = |&(sort, id, version): &(u8, u32, u32)| match sort {
            0 => format!("DELETE FROM items WHERE id = {id}"),
            1 | 2 => engine.pick(
                format!("INSERT INTO items VALUES ({id}, '{version}', 0) ON CONFLICT DO NOTHING"),
                format!("INSERT IGNORE INTO items VALUES ({id}, '{version}', 0)"),
            ),
            _ => format!("UPDATE items SET note = '{version}' WHERE id = {id}"),
        };
        let done = write(engine, &*scene.source, &Vec::from_iter(writes.iter().map(statement)));
        for ((sort, id, version), _) in writes.into_iter().zip(done).filter(|it| it.1) {
            match sort {
                0 => drop(latest.remove(&id)),
                1 | 2 => earlier.extend(latest.insert(id, version).map(|old| row(id, old))),
                _ => drop(latest.insert(id, version)),
            }
        }
    }
    let outcome = running.finish();
    assert!(matches!(outcome.status, Some(0 | 1)), "{outcome}");

    let archived = scene.archived();
    assert!(archived.iter().any(|it| !it.contains("|0|")) && !earlier.is_empty(), "the writer never met the move");
    let replaced = scene.table.as_deref().map(replaced_copies).unwrap_or_default();
    let logged = sorted(latest.into_iter().map(|(id, version)| row(id, version)).chain(earlier));
    assert_eq!(sorted([rows(&*scene.source, "items"), archived, replaced].concat()), logged);
}

#[test]
fn no_committed_write_is_lost_on_postgres() {
    no_write_is_lost(Engine::Postgres, true);
    no_write_is_lost(Engine::Postgres, false);
}

#[test]
fn no_committed_write_is_lost_on_mysql() {
    no_write_is_lost(Engine::MySql, true);
    no_write_is_lost(Engine::MySql, false);
}

#[test]
fn a_row_cannot_be_written_between_its_read_and_its_delete() {
    for engine in ENGINES {
        let scene = Scene::to_table(engine);
        let running = scene.held_at(&[LOCK, DELETE], &[]);
        assert_eq!(scene.source.column("SELECT id FROM items ORDER BY id FOR UPDATE SKIP LOCKED"), ["7", "8"]);
        // It matches, but was not copied, so a delete by the condition would lose it.
        scene.source.sql("INSERT INTO items VALUES (0, 'late', 0)");
        scene.wire.release();
        running.finish().exits(0);
        assert_eq!(scene.source.column("SELECT id FROM items ORDER BY id"), ["0", "7", "8"]);
    }
}

#[test]
fn a_row_that_no_longer_matches_when_it_is_locked_stays() {
    for scene in ENGINES.map(Scene::to_table) {
        scene.wire.hold_at(false, &[LOCK]);
        let flags = ["--table", "items", "--where", "amount > 5", "--apply"];
        let mut running = archive(&scene.rowcall, &scene.urls[0], &scene.urls[1]).args(flags).spawn();
        running.wait_until("its keys are listed", |_| scene.wire.is_tripped());
        scene.source.sql("UPDATE items SET amount = 0 WHERE id = 6; UPDATE items SET note = 'new' WHERE id = 7");
        scene.wire.release();
        running.finish().exits(0);
        assert_eq!(scene.archived(), ["7|new|7.00", "8|stays too|8.00"]);
        assert_eq!(scene.source.number("SELECT count(*) FROM items"), 6);
    }
}

#[test]
fn a_locked_row_holds_up_no_other_and_moves_once_it_is_free() {
    let scene = Scene::to_table(Engine::Postgres);
    scene.source.sql("BEGIN; UPDATE items SET note = 'new' WHERE id = 1");
    assert_left(scene.archive().args(["--stall-timeout", "2s"]).run(), &["1"], "another transaction holds it");
    assert_eq!(scene.archived(), scene.original[1..6]);

    let running = scene.held_at(&[LOCK, LOCK], &[]);
    scene.source.sql("COMMIT");
    scene.wire.release();
    running.finish().exits(0);
    assert_eq!(scene.archived()[0], "1|new|1.25");
}
