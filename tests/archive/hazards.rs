//! Each known way to lose data is refused, or leaves its row in the source.

use super::*;

const CHILDREN: &str =
    "CREATE TABLE children (id int PRIMARY KEY, item int, FOREIGN KEY (item) REFERENCES items (id) ACTION);
    INSERT INTO children VALUES (1, 5);";
const BYSTANDERS: &str = "CREATE TABLE bystanders (id int PRIMARY KEY); INSERT INTO bystanders VALUES (1);";

#[track_caller]
fn assert_refused(engine: Engine, in_source: &str, destination: &str, cause: &str) {
    let scene = Scene::new(engine.side(&format!("{ITEMS}{ROWS}{in_source}")), Some(engine.durable(destination)));
    scene.archive().run().fails_with(cause);
    scene.assert_source_intact();
}

#[test]
fn a_source_whose_delete_could_do_more_than_remove_the_copied_rows_is_refused() {
    for engine in ENGINES {
        let keyless = engine.pick("ALTER TABLE items DROP CONSTRAINT items_pkey", "ALTER TABLE items DROP PRIMARY KEY");
        assert_refused(engine, keyless, ITEMS, "key");
        assert_refused(engine, &CHILDREN.replace("ACTION", "ON DELETE CASCADE"), ITEMS, "cascade");
        assert_refused(engine, &CHILDREN.replace("ACTION", "ON DELETE SET NULL"), ITEMS, "NULL");
        let trigger = engine.trigger("AFTER DELETE", "DELETE FROM bystanders");
        assert_refused(engine, &format!("{BYSTANDERS}{trigger}"), ITEMS, "the trigger meddle");
    }
    let rule = format!("{BYSTANDERS} CREATE RULE also AS ON DELETE TO items DO ALSO DELETE FROM bystanders");
    assert_refused(Engine::Postgres, &rule, ITEMS, "the rule also");
    assert_refused(Engine::MySql, "ALTER TABLE items ENGINE = MyISAM", ITEMS, "InnoDB");
}

#[test]
fn an_inheriting_tables_own_columns_are_not_left_behind_unasked() {
    let heir = "CREATE TABLE heir (secret text) INHERITS (items); INSERT INTO heir VALUES (0, 'heir', 0, 'only here')";
    assert_refused(Engine::Postgres, heir, ITEMS, "heir");
}

#[test]
fn a_destination_that_could_lose_a_column_or_a_commit_is_refused() {
    for engine in ENGINES {
        assert_refused(engine, "ALTER TABLE items ADD extra int DEFAULT 1", ITEMS, "extra");
        let zoned = engine.pick("ALTER TABLE items ADD seen timestamptz", "ALTER TABLE items ADD seen timestamp NULL");
        let plain = format!("{ITEMS} ALTER TABLE items ADD seen {}", engine.pick("timestamp", "datetime"));
        assert_refused(engine, zoned, &plain, "time zone");
        let scene = Scene::new(engine.side(&format!("{ITEMS}{ROWS}")), Some(engine.side(ITEMS)));
        scene.archive().run().fails_with(engine.pick("fsync", "innodb_flush_log_at_trx_commit"));
        scene.assert_source_intact();
    }
    assert_refused(Engine::Postgres, "", &ITEMS.replace("TABLE", "UNLOGGED TABLE"), "unlogged");
    for storage in ["MyISAM", "MEMORY"] {
        assert_refused(Engine::MySql, "", &ITEMS.replace(';', &format!(" ENGINE = {storage}")), "InnoDB");
    }
}

#[test]
fn the_source_under_another_name_is_no_destination() {
    for engine in ENGINES {
        let heir = engine.pick("CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (items);", "");
        let source = engine.durable(&format!("{ITEMS}{ROWS}{heir} CREATE VIEW mirror AS SELECT * FROM items"));
        let scene = Scene::new(source, None);
        for name in ["items", "mirror"].into_iter().chain(engine.pick(Some("heir"), None)) {
            // By another port, too.
            move_all(&*scene.source, &scene.urls[0])
                .args(["--table", &format!("items={name}")])
                .run()
                .fails_with("refused");
            scene.assert_source_intact();
        }
    }
}

/// Once resumed, replication would repeat the source's deletes on the copies.
#[test]
fn a_replica_is_no_destination_even_while_it_is_stopped() {
    let source =
        Postgres::shared().database("").with(&format!("{ITEMS}{ROWS} CREATE PUBLICATION everything FOR TABLE items"));
    let subscriber = Postgres::durable().database("").with(ITEMS).with(&format!(
        "CREATE SUBSCRIPTION everything CONNECTION '{}' PUBLICATION everything
         WITH (enabled = false, create_slot = false, slot_name = NONE)",
        source.url().split_once('?').unwrap().0
    ));
    let scene = Scene::new(Box::new(source), Some(Box::new(subscriber)));
    scene.archive().run().fails_with("subscription");
    scene.assert_source_intact();

    let server = MySql::private(&["innodb-flush-log-at-trx-commit=1", "server-id=2"]);
    let follow = match MySql::is_mariadb() {
        true => "CHANGE MASTER TO MASTER_HOST = '127.0.0.1'",
        false => "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1'",
    };
    let replica = server.database().with(ITEMS).with(follow);
    let scene = Scene::new(Engine::MySql.side(&format!("{ITEMS}{ROWS}")), Some(Box::new(replica)));
    scene.archive().run().fails_with("replica");
    scene.assert_source_intact();
}

#[test]
fn a_row_that_the_destination_would_alter_or_refuse_is_left_while_the_rest_move() {
    for engine in ENGINES {
        let altering = |body| format!("{ITEMS}{}", engine.trigger("BEFORE INSERT", body));
        let undone = "CREATE FUNCTION undo() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
            AS $$ BEGIN DELETE FROM items WHERE id = 5; RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER undo AFTER INSERT ON items INITIALLY DEFERRED FOR EACH ROW EXECUTE PROCEDURE undo()";
        let cases = [
            (ITEMS.replace("12,2", "12,1"), "1"),
            (ITEMS.replace("varchar(40)", "varchar(6)"), "4"),
            (ITEMS.replace("varchar(40)", "char(40)"), "4"),
            (ITEMS.replace("varchar(40)", "varchar(40) NOT NULL"), "3"),
            (ITEMS.replace("12,2)", "12,2), CHECK (id <> 6)"), "6"),
            (altering("SET NEW.note = NULLIF(NEW.note, '')"), "2"),
            (altering("SET NEW.id = CASE NEW.id WHEN 5 THEN 50 ELSE NEW.id END"), "5"),
        ];
        for (destination, key) in cases.into_iter().chain(engine.pick(Some((format!("{ITEMS}{undone}"), "5")), None)) {
            let scene = Scene::new(engine.side(&format!("{ITEMS}{ROWS}")), Some(engine.durable(&destination)));
            let outcome = scene.archive().run();
            let left = Vec::from_iter(outcome.differences().iter().map(|it| it.key_text()));
            // PostgreSQL pads char(n), and so alters every text that is shorter.
            let is_padded = engine == Engine::Postgres && destination.contains(" char(40)");
            assert!(left == [key] || (is_padded && left.contains(&key.into())), "{destination}: {left:?} {outcome}");
            assert_left(outcome, &Vec::from_iter(left.iter().map(String::as_str)), "destination");
            let stays = |row: &&String| left.contains(&row[..1].to_owned()) || row.contains("stays");
            assert_eq!(rows(&*scene.source, "items"), Vec::from_iter(scene.original.iter().filter(stays).cloned()));
            assert_eq!(scene.archived().len(), 6 - left.len(), "{destination}");
        }
    }
}

#[test]
fn a_row_that_a_staying_row_refers_to_is_left() {
    for scene in ENGINES.map(Scene::to_table) {
        scene.source.sql(&CHILDREN.replace("ACTION", ""));
        assert_left(scene.archive().run(), &["5"], "children");
        assert_eq!(scene.source.column("SELECT id FROM items ORDER BY id"), ["5", "7", "8"]);
    }
}

/// Changes a table after the plan is made and the keys are listed, and before the batch begins.
#[track_caller]
fn changed_in_mid_run(engine: Engine, change: impl Fn(&Scene)) -> Scene {
    let scene = Scene::to_table(engine);
    scene.source.sql(BYSTANDERS);
    let running = scene.held_at(&[("destination", "FOR UPDATE"), ("source", "READ WRITE")], &[]);
    change(&scene);
    scene.wire.release();
    running.finish().exits(2);
    assert_eq!(scene.source.number("SELECT count(*) FROM items"), 8, "{engine:?}");
    scene
}

#[test]
fn a_column_that_is_added_in_mid_run_stops_the_job() {
    for engine in ENGINES {
        changed_in_mid_run(engine, |scene| drop(scene.source.sql("ALTER TABLE items ADD extra int DEFAULT 1")));
    }
}

#[test]
fn a_trigger_that_is_added_in_mid_run_deletes_nothing() {
    for engine in ENGINES {
        let trigger = engine.trigger("AFTER DELETE", "DELETE FROM bystanders");
        let scene = changed_in_mid_run(engine, |scene| drop(scene.source.sql(&trigger)));
        assert_eq!(rows(&*scene.source, "bystanders"), ["1"]);
    }
}

#[test]
fn a_cascading_key_that_is_added_in_mid_run_neither_deletes_nor_orphans_a_child() {
    for engine in ENGINES {
        let children = CHILDREN.replace("ACTION", "ON DELETE CASCADE");
        let scene = changed_in_mid_run(engine, |scene| drop(scene.source.sql(&children)));
        assert_eq!(rows(&*scene.source, "children"), ["1|5"]);
    }
}

#[test]
fn an_heir_that_is_added_in_mid_run_stops_the_job() {
    let heir = "CREATE TABLE heir (secret text) INHERITS (items); DELETE FROM items WHERE id = 1;
        INSERT INTO heir VALUES (1, 'heir', 0, 'only here')";
    changed_in_mid_run(Engine::Postgres, |scene| drop(scene.source.sql(heir)));
}

#[test]
fn a_destination_that_stops_being_durable_in_mid_run_stops_the_job() {
    for engine in ENGINES {
        let change = engine.pick("ALTER TABLE items SET UNLOGGED", "ALTER TABLE items ENGINE = MyISAM");
        changed_in_mid_run(engine, |scene| drop(scene.destination().sql(change)));
    }
}

#[test]
fn a_source_that_stops_being_transactional_in_mid_run_stops_the_job() {
    changed_in_mid_run(Engine::MySql, |scene| drop(scene.source.sql("ALTER TABLE items ENGINE = MyISAM")));
}

#[test]
fn hidden_children_and_uncounted_changes_are_refused() {
    let source =
        Postgres::shared().schema().with(&format!("{ITEMS}{ROWS}{}", CHILDREN.replace("ACTION", "ON DELETE CASCADE")));
    let (account, destination) = (source.reader(), Engine::Postgres.durable(ITEMS));
    let user = &account.user;
    source.sql(&format!("GRANT ALL ON items, children TO {user}; ALTER TABLE children ENABLE ROW LEVEL SECURITY"));
    let run = || {
        archive(&Rowcall::new(), &account.url(), &destination.url())
            .args(OLD)
            .args(["--apply", "--follow", "--create"])
            .run()
    };
    run().fails_with("security");
    source.sql(&format!("ALTER TABLE children DISABLE ROW LEVEL SECURITY; ALTER ROLE {user} SET track_counts = off"));
    run().fails_with("track_counts");
    assert_eq!((rows(&source, "items").len(), rows(&source, "children").len()), (8, 1));
}

#[test]
fn a_commit_is_synchronous_even_where_the_account_has_that_off() {
    let witness =
        Engine::Postgres.trigger("BEFORE INSERT", "INSERT INTO seen VALUES (current_setting('synchronous_commit'))");
    let destination =
        Postgres::durable().schema().with(&format!("{ITEMS} CREATE TABLE seen (setting text); {witness}"));
    let account = destination.reader();
    destination.sql(&format!("ALTER ROLE {0} SUPERUSER; ALTER ROLE {0} SET synchronous_commit = off", account.user));
    move_all(&*Engine::Postgres.side(&format!("{ITEMS}{ROWS}")), &account.url())
        .args(["--table", "items"])
        .run()
        .exits(0);
    assert_eq!(destination.column("SELECT DISTINCT setting FROM seen"), ["on"]);
}

#[test]
fn a_folder_in_memory_is_refused() {
    let (scene, folder) = (Scene::to_files(Engine::Postgres), tempfile::tempdir_in("/dev/shm").unwrap());
    let destination = format!("file:{}", folder.path().display());
    move_all(&*scene.source, &destination).args(["--table", "items"]).run().fails_with("does not outlive");
    scene.assert_source_intact();
}
