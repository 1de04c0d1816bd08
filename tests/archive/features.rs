//! What the flags do.

use super::*;
use crate::support::Cluster;

#[test]
fn without_apply_rows_are_counted_and_nothing_is_written() {
    for engine in ENGINES {
        let scene = Scene::new(engine.side(&format!("{ITEMS}{ROWS}")), Some(engine.durable("SELECT 1")));
        scene.rehearsal().run().fails_with("--create");
        let outcome = scene.rehearsal().args(["--create", "--via", "vault"]).run().exits(0);
        assert_eq!((outcome.each("verdict"), outcome.total("matching")), (vec!["planned".into()], 6));
        let own = engine.pick("current_schema()", "database()");
        let tables = format!("SELECT count(*) FROM information_schema.tables WHERE table_schema = {own}");
        assert_eq!((scene.destination().number(&tables), outcome.total("moved")), (0, 0));
        assert!(!scene.vault().exists());
        scene.assert_source_intact();
    }
}

#[test]
fn a_real_run_after_keep_finishes_the_move() {
    for scene in [Scene::to_table(Engine::Postgres), Scene::to_table(Engine::MySql), Scene::to_files(Engine::MySql)] {
        for _ in 0..2 {
            assert_eq!(scene.archive().args(["--keep"]).run().exits(0).each("verdict"), ["copied"]);
            scene.assert_source_intact();
            assert_eq!(scene.archived(), scene.original[..6]);
        }
        assert_eq!(scene.archive().args(["--shard-rows", "2"]).run().exits(0).total("moved"), 6);
        scene.assert_moved("after --keep");
    }
}

#[test]
fn via_keeps_files_as_well_even_across_a_kill() {
    let scene = Scene::to_table(Engine::Postgres);
    scene.held_at(&[LOCK, DELETE], &["--via", "vault"]).kill();
    scene.wire.cut();
    scene.archive().args(["--via", "vault"]).run().exits(0);
    scene.assert_moved("with --via");
    assert_eq!(rows_in_parts(&scene.vault()), scene.original[..6]);
    assert_eq!(scene.restored(), scene.original[..6]);
}

#[test]
fn rows_move_between_any_engines_into_a_table_that_exists_or_is_made() {
    for (from, to) in ENGINES.into_iter().flat_map(|from| ENGINES.map(|to| (from, to))) {
        for (definition, flags) in [(ITEMS, &[][..]), ("SELECT 1", &["--create"])] {
            let scene = Scene::new(from.side(&format!("{ITEMS}{ROWS}")), Some(to.durable(definition)));
            let outcome = scene.archive().args(flags).run().exits(0);
            assert_eq!((outcome.each("verdict"), outcome.total("moved")), (vec!["moved".into()], 6));
            scene.assert_moved(&format!("from {from:?} to {to:?}"));
        }
    }
}

#[test]
fn a_column_is_left_behind_or_renamed_only_by_name() {
    for engine in ENGINES {
        let narrow = "CREATE TABLE items (id int PRIMARY KEY, price decimal(12,2))";
        let scene = Scene::new(engine.side(&format!("{ITEMS}{ROWS}")), Some(engine.durable(narrow)));
        let archive = || scene.archive().args(["--rename", "amount=price"]);
        archive().args(["--columns", "id,amount"]).run().fails_with("note would be left behind");
        archive().args(["--ignore", "nite"]).run().exits(2).says("nite");
        scene.assert_source_intact();
        archive().args(["--columns", "id,amount", "--ignore", "note"]).run().exits(0);
        assert_eq!(scene.archived(), ["1|1.25", "2|0.00", "3|<null>", "4|-4.50", "5|5.00", "6|6.00"]);
    }
}

#[test]
fn partitioned_tables_move() {
    for engine in ENGINES {
        let partitions = engine.pick(
            " PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (4);
             CREATE TABLE high PARTITION OF items DEFAULT;",
            " PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (4), PARTITION high VALUES LESS THAN MAXVALUE);",
        );
        let table = ITEMS.replace(';', partitions);
        let scene = Scene::new(engine.side(&format!("{table}{ROWS}")), Some(engine.durable(&table)));
        scene.archive().run().exits(0);
        scene.assert_moved("in partitions");
    }
}

#[test]
fn text_and_composite_keys_move_and_those_that_collide_in_the_destination_are_left() {
    let table =
        |collation| format!("CREATE TABLE t (name varchar(9) {collation}, n int, v int, PRIMARY KEY (name, n));");
    let fill = "INSERT INTO t VALUES ('a', 1, 1), ('A', 1, 2), ('a ', 1, 3), ('a', 2, 4), ('', 1, 5), ('山''', 1, 6)";
    let exact = if MySql::is_mariadb() { "COLLATE utf8mb4_nopad_bin" } else { "COLLATE utf8mb4_0900_bin" };
    for engine in ENGINES {
        let source = engine.side(&(table(engine.pick("", exact)) + fill));
        let (original, blurring) = (rows(&*source, "t"), Engine::MySql.durable(&table("COLLATE utf8mb4_general_ci")));
        let outcome = move_all(&*source, &blurring.url()).args(["--table", "t"]).run().exits(1);
        assert_eq!((outcome.total("moved"), outcome.total("left")), (4, 2));

        let made = Engine::MySql.durable("SELECT 1");
        move_all(&*source, &made.url()).args(["--table", "t", "--create", "--shard-rows", "1"]).run().exits(0);
        assert_eq!(sorted([rows(&*blurring, "t"), rows(&*made, "t")].concat()), original);
        assert!(rows(&*source, "t").is_empty());
    }
}

#[test]
fn a_cluster_keeps_files_within_its_root() {
    let (scene, outside) = (Scene::to_files(Engine::Postgres), Rowcall::new());
    let (root, elsewhere) = (scene.rowcall.path(""), outside.path(""));
    std::os::unix::fs::symlink(&elsewhere, root.join("link")).unwrap();
    let cluster = Cluster::start_on(Rowcall::new(), 1, &[("ROWCALL_ARCHIVE_ROOT", root.to_str().unwrap())]);
    let run = |folder: &str| {
        archive(&cluster.client, &scene.urls[0], &format!("file:{folder}")).args(OLD).args(["--apply"]).run()
    };
    let (whole, upward) = (elsewhere.display().to_string(), format!("../{}", elsewhere.file_name().unwrap().display()));
    let load =
        |folder: &str, place: &dyn Side| cluster.client.command(["restore", folder, &place.url(), "--create"]).run();
    let place = Postgres::shared().schema();
    for folder in [&whole, &upward, "link/vault"] {
        run(folder).exits(2).says("archive root");
        load(folder, &place).exits(2).says("archive root");
    }
    assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);
    scene.assert_source_intact();
    run("vault").exits(0);
    scene.assert_moved("on a cluster");
    load("vault", &place).exits(0);
    assert_eq!(rows(&place, "items"), scene.original[..6]);
}

#[test]
fn a_named_job_archives() {
    let source = Postgres::shared().schema().with(&format!("{ITEMS}{ROWS}"));
    let (url, password) = (source.address.with_password("").url(), source.address.password.clone());
    let scene = Scene::new(Box::new(source), None);
    let yaml = format!(
        "databases:\n  live: {{url: '{url}', password: {{env: SECRET}}}}\njobs:\n  old:
    archive: {{source: live, destination: 'file:vault', include: [items], where: id <= 6, apply: true}}\n"
    );
    scene.rowcall.write_private("rowcall.yaml", &yaml);
    scene.rowcall.command(["run", "old", "--dry-run"]).env("SECRET", &password).run().exits(0);
    scene.assert_source_intact();
    scene.rowcall.command(["run", "old"]).env("SECRET", &password).run().exits(0);
    scene.assert_moved("by a named job");
}

#[test]
fn no_values_keeps_a_refused_rows_values_out_of_its_reason() {
    for engine in ENGINES {
        let taken = format!("{} INSERT INTO items VALUES (100, 'classified', 0)", ITEMS.replace("(40)", "(40) UNIQUE"));
        let source = engine.side(&format!("{ITEMS} INSERT INTO items VALUES (1, 'classified', 0)"));
        let scene = Scene::new(source, Some(engine.durable(&taken)));
        let outcome = scene.archive().args(["--no-values"]).run().exits(1);
        assert!(!format!("{outcome}{}{}", outcome.diffs, scene.rowcall.stored_text()).contains("classified"));
        assert_left(outcome, &["1"], "refused");
    }
}

#[test]
fn a_folder_without_its_prefix_is_told_how_to_write_it() {
    archive(&Rowcall::new(), "live", "./vault").args(["--keep", "--table", "items"]).run().fails_with("file:DIR");
}
