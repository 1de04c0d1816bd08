//! Databases by name: `rowcall db`, and `rowcall.yaml`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Cluster, DRIFTED, ITEMS, PASSWORD_PREFIX, Relay, Rowcall, Side, drifted_pair, pair};

#[track_caller]
fn db(rowcall: &Rowcall, args: &[&str]) -> Value {
    rowcall.command(["db"]).args(args).json().run().exits(0).report()
}

#[track_caller]
fn refused(rowcall: &Rowcall, args: &[&str], cause: &str) {
    rowcall.command(args).run().exits(2).says(cause);
}

#[test]
fn a_name_is_added_used_disabled_and_removed_alike_with_and_without_a_coordinator() {
    let (source, target) = drifted_pair();
    let (embedded, cluster) = (Rowcall::new(), Cluster::start(1));
    for (rowcall, host) in [(&embedded, &embedded), (&cluster.client, &cluster.host)] {
        let added = db(rowcall, &["add", "main", &source.url(), "--description", "Orders"]);
        let url = format!("postgres://{}@127.0.0.1:{}/postgres", source.address.user, source.address.port);
        let expected = json!({"name": "main", "engine": "postgres", "url": url, "schema": source.name(),
            "description": "Orders", "enabled": true, "has_password": true, "origin": "registry",
            "created": added["created"].as_str().unwrap(), "updated": added["created"]});
        assert_eq!(db(rowcall, &["list"]), json!([expected]));
        db(rowcall, &["add", "copy", &target.url()]);
        refused(rowcall, &["db", "add", "MAIN", &target.url()], "db edit main");

        let login = db(rowcall, &["test", "main"]);
        assert_eq!(json!([login["ok"], login["engine"], login["tls"]]), json!([true, "PostgreSQL", false]));
        assert!(source.column("SHOW server_version")[0].starts_with(login["version"].as_str().unwrap()));
        assert!(login["latency_ms"].as_f64().unwrap() > 0.0);

        let outcome = rowcall.compare_urls(["main", "copy"]).run().exits(1);
        assert_eq!(outcome.listed(), DRIFTED);
        assert_eq!(outcome.each("target"), ["copy"]);
        assert_eq!(rowcall.compare_urls([&source.url(), "other=Copy"]).run().exits(1).each("target"), ["other"]);
        rowcall.compare_urls(["mian", "copy"]).run().fails_with("did you mean main?");

        let disabled = db(rowcall, &["disable", "main"]);
        assert!(disabled["created"] == added["created"] && disabled["updated"] != added["updated"]);
        rowcall.command(["db", "list"]).run().exits(0).says("disabled").says("Orders");
        rowcall.compare_urls(["main", "copy"]).run().fails_with("rowcall db enable main");
        db(rowcall, &["enable", "main"]);
        rowcall.command(["db", "test", "main"]).env("RUST_LOG", "trace").run().exits(0).says("PostgreSQL");
        db(rowcall, &["remove", "main"]);
        refused(rowcall, &["db", "test", "main"], "no database named main");
        assert!(!(host.stored_text() + &cluster.logs()).contains(PASSWORD_PREFIX), "a password leaked");
    }
}

#[test]
fn a_rerun_takes_the_current_password_and_refuses_a_name_that_is_disabled_moved_or_removed() {
    let (source, target) = drifted_pair();
    let (rowcall, reader) = (Rowcall::new(), target.reader());
    db(&rowcall, &["add", "copy", &reader.with_password(&format!("{PASSWORD_PREFIX}-old")).url()]);
    let login = rowcall.command(["db", "test", "copy"]).json().run().exits(2).report();
    assert_eq!(json!([login["ok"], login["error"]["code"]]), json!([false, "login"]));
    let job = rowcall.compare_urls([&source.url(), "copy"]).run().fails_with("password").job();
    let rerun = || rowcall.job("rerun", &job).json().diffs().run();

    rowcall.write_private("password", &format!("{}\r\n", reader.password));
    db(&rowcall, &["edit", "copy", "--password-file", "password", "--schema", source.name()]);
    rerun().fails_with("another database");
    db(&rowcall, &["edit", "copy", "--schema", target.name()]);
    db(&rowcall, &["disable", "copy"]);
    rerun().fails_with("disabled");
    db(&rowcall, &["enable", "copy"]);
    assert_eq!(rerun().exits(1).listed(), DRIFTED);
    db(&rowcall, &["remove", "copy"]);
    rerun().fails_with("no database named copy");
}

#[test]
fn a_restarted_coordinator_does_not_resume_a_job_whose_name_was_disabled() {
    let (source, target) = pair(ITEMS);
    let cluster = Cluster::start(0);
    db(&cluster.client, &["add", "copy", &target.url()]);
    let job = cluster.submit(&[&source.url(), "copy"]);
    db(&cluster.client, &["disable", "copy"]);
    let Cluster { coordinator, host, .. } = cluster;
    drop(coordinator);
    let mut restarted = host.command(["coordinator", "--listen", "127.0.0.1:0"]).spawn();
    restarted.wait_until("the coordinator listens", |it| it.stderr().contains("listening on"));
    host.job("wait", &job).json().run().fails_with("disabled");
}

#[test]
fn a_stored_password_does_not_follow_its_url_to_another_server() {
    let (source, _) = pair(ITEMS);
    let (rowcall, reader) = (Rowcall::new(), source.reader());
    let relay = Relay::to(reader.port);
    let here = reader.with_password("");
    let elsewhere = here.with_port(relay.port).url();
    db(&rowcall, &["add", "main", &reader.url()]);
    db(&rowcall, &["edit", "main", "--url", &here.url_with("connect_timeout=30")]);
    refused(&rowcall, &["db", "edit", "main", "--url", &elsewhere], "give the password again");
    db(&rowcall, &["test", "main"]);

    assert_eq!(db(&rowcall, &["edit", "main", "--url", &elsewhere, "--no-password"])["has_password"], false);
    refused(&rowcall, &["db", "test", "main"], "password");
    db(&rowcall, &["edit", "main", "--url", &reader.with_port(relay.port).url()]);
    db(&rowcall, &["test", "main"]);
}

#[test]
fn a_mysql_url_and_its_schema_stay_in_step() {
    let rowcall = Rowcall::new();
    let place = |entry: Value| json!([entry["engine"], entry["url"], entry["schema"]]);
    let added = db(&rowcall, &["add", "main", "jdbc:mariadb://app:hush@127.0.0.1/shop?ssl-mode=required"]);
    assert_eq!(place(added), json!(["mysql", "mysql://app@127.0.0.1:3306/shop?sslmode=require", "shop"]));
    let edited = db(&rowcall, &["edit", "main", "--schema", "old_shop"]);
    assert_eq!(place(edited), json!(["mysql", "mysql://app@127.0.0.1:3306/old_shop?sslmode=require", "old_shop"]));
}

/// The harness fails any command whose output holds a password.
#[test]
fn a_mistyped_url_is_never_quoted() {
    let rowcall = Rowcall::new();
    for typo in ["postgres:/app:hush@db/shop", "app:hush@db", "password=hush", "host=db password=hush"] {
        refused(&rowcall, &["compare", typo, "copy"], "not a database URL");
        refused(&rowcall, &["db", "test", typo], "not a database URL");
        refused(&rowcall, &["db", "add", typo, "main"], "letters, digits");
        refused(&rowcall, &["db", "remove", typo], "letters, digits");
        refused(&rowcall, &["db", "edit", "main", typo], "unexpected argument");
    }
    refused(&rowcall, &["db", "edit", "main"], "nothing to change");
    refused(&rowcall, &["db", "edit", "main", "--password-stdin"], "empty");
    refused(&rowcall, &["db", "edit", "main", "--password-prompt"], "no terminal");
}

#[test]
fn the_databases_of_the_config_file_are_read_only_and_their_secrets_are_read_when_used() {
    let (source, target) = drifted_pair();
    let rowcall = Rowcall::new();
    let [main, copy] = [&source, &target].map(|side| side.address.with_password("").url());
    let yaml = format!(
        "databases:
           main: {{url: '{main}', password: {{env: MAIN_PASSWORD}}}}
           copy: {{url: '{}', schema: {}, password: {{file: password}}}}
           old: {{url: '{main}', enabled: false}}
           pinned: {{url: '{main}&sslmode=verify-full&sslrootcert=ca.pem'}}",
        copy.split('?').next().unwrap(),
        target.name()
    );
    fs::create_dir(rowcall.path("etc")).unwrap();
    rowcall.write_private("etc/rowcall.yaml", &yaml);
    db(&rowcall, &["add", "extra", &source.url()]);
    let command = |args: &[&str]| rowcall.command(args).env("ROWCALL_CONFIG", "etc/rowcall.yaml");

    let listed = command(&["db", "list"]).json().run().exits(0).report();
    let each = |field| Vec::from_iter(listed.as_array().unwrap().iter().map(|entry| entry[field].as_str().unwrap()));
    assert_eq!(each("name"), ["copy", "extra", "main", "old", "pinned"]);
    assert_eq!(each("origin"), ["config", "registry", "config", "config", "config"]);
    for (name, cause) in
        [("main", "MAIN_PASSWORD"), ("copy", "etc/password"), ("old", "disabled"), ("pinned", "etc/ca.pem")]
    {
        command(&["db", "test", name]).run().exits(2).says(cause);
    }
    rowcall.write_private("etc/password", &format!("{}\n", target.address.password));
    let compare = command(&["compare", "main", "copy"]).env("MAIN_PASSWORD", &source.address.password);
    assert_eq!(compare.diffs().run().exits(1).listed(), DRIFTED);
    for args in [&["db", "disable", "main"][..], &["db", "remove", "main"], &["db", "add", "Main", &main]] {
        command(args).run().exits(2).says("change it there");
    }

    rowcall.write_private("rowcall.yaml", &format!("databases: {{Extra: {{url: '{main}'}}}}"));
    refused(&rowcall, &["db", "list"], "both registered and defined");
    refused(&rowcall, &["db", "test", "extra"], "both registered and defined");
    db(&rowcall, &["remove", "extra"]);
    assert_eq!(db(&rowcall, &["list"])[0]["name"], "Extra");
}

#[test]
fn a_broken_config_file_stops_only_names_unless_the_variable_names_it() {
    let (source, target) = pair(ITEMS);
    let rowcall = Rowcall::new();
    rowcall
        .write_private("rowcall.yaml", "databases:\n  main:\n    url: postgres://app@127.0.0.1/shop?sslmood=require\n");
    assert_eq!(rowcall.compare(&source, &target).run().exits(0).stderr, "");
    rowcall.compare_urls([&source.url(), "main"]).run().fails_with("rowcall.yaml: line 3: ");
    for (path, cause) in [("rowcall.yaml", "did you mean sslmode?"), ("absent.yaml", "absent.yaml")] {
        rowcall.compare(&source, &target).env("ROWCALL_CONFIG", path).run().fails_with(cause);
    }
}

#[test]
fn hints_count_each_kind_of_near_miss_and_name_the_tolerance_that_accepts_it() {
    let (source, target) = pair(
        r"CREATE TABLE t (id int PRIMARY KEY, a text, b text, c text, made timestamp);
          INSERT INTO t SELECT g, '', E'x\r\ny', 'z  ', '2031-03-01 08:00:00.123456' FROM generate_series(1, 20) g",
    );
    target.sql(
        r"UPDATE t SET a = NULL WHERE id <= 4; UPDATE t SET b = E'x\ny' WHERE id IN (4, 9, 15);
          UPDATE t SET c = 'z' WHERE id IN (10, 20); UPDATE t SET made = made::timestamp(3) WHERE id = 12",
    );
    let hints = [
        "4 values differ only by being empty on one side and NULL on the other; --tolerate empty-is-null accepts that",
        "3 values differ only in line ends; --tolerate newlines accepts that",
        "1 value differs only by the rounding of a time; --tolerate time=1ms accepts that",
        "2 values differ only in trailing blanks; --tolerate trailing-spaces accepts that",
    ];
    let rowcall = Rowcall::new();
    let outcome = rowcall.compare(&source, &target).args(["--shard-rows", "3"]).run().exits(1);
    assert_eq!((&outcome.report()["hints"], outcome.total("changed")), (&json!(hints), 9));
    let summary = rowcall.command(["compare", &source.url(), &target.url()]).run().exits(1);
    assert!(hints.iter().all(|hint| summary.stdout.contains(hint)), "{summary}");
    let all = ["--tolerate", "empty-is-null,newlines,time=1ms,trailing-spaces"];
    assert_eq!(rowcall.compare(&source, &target).args(all).run().exits(0).total("tolerated"), 9);
}
