use rowcall_common::report::Verdict;

use super::*;

/// As the first release wrote them.
const FIRST_JOB: &str = r#"
    PRAGMA user_version = 1;
    INSERT INTO jobs (id, title, spec, secrets, standalone, state, verdict, survey, progress, run, submitted) VALUES (
        '0123456789ab', 'nightly: main against copy',
        '{"databases": [{"label": "main", "url": "postgres://db1/shop"}, {"label": "copy", "url": "postgres://db2/shop"}],
          "named": {"name": "nightly"}}',
        x'', 1, '"finished"', '"different"',
        '{"tables": [{"source": {"schema": "public", "name": "orders"}, "schema_is_named": false,
                      "target_name": "orders"}]}',
        '{"differences": 1}', 1, '"2031-03-01T00:00:00Z"');
    INSERT INTO plans (job, plan, tiled) VALUES (1, '{}', 1);
    INSERT INTO results (job, position, side, plan) VALUES (1, 0, 1, 1);
    INSERT INTO shards (plan, number, shard, run) VALUES (1, 1, '{}', 1);
    INSERT INTO units (shard, result, state, job, ending, source_rows, target_rows, matched, missing)
        VALUES (1, 1, 1, 1, 1, 5, 4, 4, 1);"#;

#[test]
fn a_store_of_the_first_schema_opens_whole_and_deleting_its_job_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let first = Connection::open(folder.path().join("jobs.db")).unwrap();
    first.execute_batch(include_str!("1.sql")).and_then(|()| first.execute_batch(FIRST_JOB)).unwrap();
    drop(first);

    let (_, store) = Folder::prepare(folder.path()).unwrap();
    let (key, _) = store.find_job("0123").unwrap();
    assert_eq!(store.status(key).unwrap().verdict, Some(Verdict::Different));
    let report = crate::report::build(&store, store.job(key).unwrap()).unwrap();
    let json = serde_json::json!(report);
    assert_eq!(
        [&json["results"][0]["source_rows"], &json["results"][0]["missing"], &json["shards"]["done"]],
        [5, 1, 1]
    );

    let name = JobName { file: "/etc/rowcall.yaml".into(), name: "nightly".into() };
    let event = rowcall_common::alert::Event::Difference;
    let notice = crate::notice::Notice::new(&name.name, 1, event, &report, Timestamp::now());
    store.save_name(key, &name).and_then(|()| store.queue_delivery(key, &name.file, "ops", &notice)).unwrap();
    assert_eq!(store.latest_deliveries(&name).unwrap().len(), 1);
    assert!(store.jobs_older_than(Timestamp::MAX, false).unwrap().is_empty(), "its alert is still on its way");

    store.delete_job(key).unwrap();
    let sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'";
    for table in store.rows(sql, [], |row| row.get::<_, String>(0)).unwrap() {
        let rows: i64 = store.row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap();
        assert_eq!(rows, 0, "{table}");
    }
}
