//! `restore`, of sound files and of damaged ones.

use super::*;

fn in_three_parts() -> Scene {
    let scene = Scene::to_files(Engine::Postgres);
    scene.archive().args(["--batch-rows", "2"]).run().exits(0);
    scene
}

#[test]
fn a_truncated_altered_or_missing_file_is_refused_and_nothing_is_loaded() {
    let (scene, place) = (in_three_parts(), Postgres::shared().schema().with(ITEMS));
    let files = [".jsonl.gz", "manifest.jsonl"].map(|ending| files_in(&scene.vault(), ending).pop().unwrap());
    for file in files {
        let whole = fs::read(&file).unwrap();
        let mut altered = whole.clone();
        altered[whole.len() / 2] ^= 1;
        let last_part = whole.windows(8).rposition(|it| it == br#"{"part":"#);
        let cuts = [0, whole.len() / 2].into_iter().chain(last_part).map(|length| Some(&whole[..length]));
        for damaged in cuts.chain([Some(&altered[..]), None]) {
            damaged.map_or_else(|| fs::remove_file(&file), |bytes| fs::write(&file, bytes)).unwrap();
            restore(&scene.vault(), &place).run().fails_with("damaged");
            assert!(rows(&place, "items").is_empty());
        }
        fs::write(&file, whole).unwrap();
    }
    scene.assert_moved("once the files are mended");
}

#[test]
fn a_restore_is_safe_to_repeat_and_replaces_nothing() {
    let scene = in_three_parts();
    for place in ENGINES.map(|engine| engine.side("SELECT 1")) {
        let restore = || restore(&scene.vault(), &*place).args(["--create"]);
        assert_eq!(restore().args(["--dry-run"]).run().exits(0).total("matching"), 6);
        for _ in 0..2 {
            assert_eq!(restore().run().exits(0).each("verdict"), ["restored"]);
            assert_eq!(rows(&*place, "items"), scene.original[..6]);
        }
        place.sql("DELETE FROM items WHERE id = 2; UPDATE items SET note = 'new' WHERE id = 1");
        assert_left(restore().run(), &["1"], "another row");
        assert_eq!(rows(&*place, "items"), [&["1|new|1.25".to_owned()], &scene.original[1..6]].concat());
    }
}

/// The fixture is never written anew. It was made by `--keep`, a change to row 1, and then a move.
#[test]
fn an_archive_of_the_first_format_still_restores() {
    let place = Postgres::shared().schema();
    restore(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/archive/format-1"), &place)
        .args(["--create"])
        .run()
        .exits(0);
    let wanted = [
        r#"1|second "version" 山|1.50|2031-03-01 08:00:00.25+00|\xdeadbeef|{1,NULL}|{"a": 1}|t|0.1"#,
        r"2||-0.01|infinity|\x|{}|null|f|NaN",
        "3|<null>|<null>|<null>|<null>|<null>|<null>|<null>|<null>",
    ];
    assert_eq!(rows(&place, "samples"), wanted);
}
