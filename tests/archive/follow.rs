//! `--follow` moves a parent with its children, or neither.

use super::*;

const TABLES: [&str; 4] = ["items", "parts", "labels", "marks"];
/// A diamond: a mark refers to a part and to a label.
const FAMILY: &str = "
    CREATE TABLE parts (id int PRIMARY KEY, item int, size varchar(4), FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE);
    CREATE TABLE labels (id int PRIMARY KEY, item int, FOREIGN KEY (item) REFERENCES items (id));
    CREATE TABLE marks (id int PRIMARY KEY, part int, label int,
        FOREIGN KEY (part) REFERENCES parts (id) ON DELETE CASCADE, FOREIGN KEY (label) REFERENCES labels (id));";
/// The rows whose ids start with 7 belong to an item that stays.
const MEMBERS: &str = "INSERT INTO parts VALUES (10, 1, 'S'), (11, 1, 'M'), (20, 2, 'huge'), (70, 7, 'L');
    INSERT INTO labels VALUES (10, 1), (20, 2), (70, 7);
    INSERT INTO marks VALUES (10, 10, 10), (11, NULL, 10), (20, 20, 20), (70, 70, 70);";

fn family(engine: Engine, destination: Option<&str>) -> (Scene, [Vec<String>; 4]) {
    let destination = destination.map(|family| engine.durable(&format!("{ITEMS}{family}")));
    let scene = Scene::new(engine.side(&format!("{ITEMS}{ROWS}{FAMILY}{MEMBERS}")), destination);
    let original = TABLES.map(|table| rows(&*scene.source, table));
    (scene, original)
}

#[track_caller]
fn assert_split(original: &[Vec<String>; 4], source: &dyn Side, destination: &dyn Side, staying: &[char]) {
    for (table, original) in TABLES.iter().zip(original) {
        let split: (Vec<_>, Vec<_>) = original.iter().cloned().partition(|row| row.starts_with(staying));
        assert_eq!((rows(source, table), rows(destination, table)), split, "{table}");
    }
}

#[test]
fn a_diamond_with_cascades_moves_whole_across_a_kill_and_a_change() {
    for engine in ENGINES {
        let (scene, _) = family(engine, Some(FAMILY));
        scene.held_at(&[LOCK, DELETE, COMMIT_DELETE], &["--follow"]).kill();
        scene.wire.cut();
        scene.source.sql("UPDATE items SET note = 'new' WHERE id = 1");
        let original = TABLES.map(|table| rows(&*scene.source, table));
        scene.archive().args(["--follow", "--shard-rows", "2"]).run().exits(0);
        assert_split(&original, &*scene.source, scene.destination(), &['7', '8']);
    }
}

#[test]
fn a_child_that_cannot_move_keeps_its_whole_family_and_no_other() {
    for engine in ENGINES {
        // The one is foreseen from the types, and the other is seen only in the copy.
        let trigger = engine.trigger("BEFORE INSERT", "SET NEW.size = upper(NEW.size)").replace("ON items", "ON parts");
        for destination in [FAMILY.replace("varchar(4)", "varchar(3)"), format!("{FAMILY}{trigger}")] {
            let (scene, original) = family(engine, Some(&destination));
            assert_left(scene.archive().args(["--follow"]).run(), &["2"], "size");
            assert_split(&original, &*scene.source, scene.destination(), &['2', '7', '8']);
        }
    }
}

#[test]
fn a_family_is_restored_from_files_parents_first() {
    for engine in ENGINES {
        let ((scene, original), place) = (family(engine, None), engine.side(&format!("{ITEMS}{FAMILY}")));
        scene.archive().args(["--follow"]).run().exits(0);
        restore(&scene.vault(), &*place).run().exits(0);
        assert_split(&original, &*scene.source, &*place, &['7', '8']);
    }
}
