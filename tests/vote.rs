//! Votes among nodes, and repairs from them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::{Cluster, ITEMS, MySql, Outcome, Postgres, Rowcall, Schema, Side, wait_until};

const LABELS: [&str; 9] = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];

fn nodes<const N: usize>(sql: &str) -> [Schema; N] {
    [(); N].map(|()| Postgres::shared().schema().with(sql))
}

fn arguments(nodes: &[&dyn Side]) -> Vec<String> {
    let labelled = nodes.iter().zip(LABELS).map(|(node, label)| format!("{label}={}", node.url()));
    ["vote".to_owned(), "--settle=0".to_owned()].into_iter().chain(labelled).collect()
}

fn vote_as(user: &Rowcall, nodes: &[&dyn Side], flags: &[&str]) -> Outcome {
    user.command(arguments(nodes)).args(flags).json().diffs().run()
}

fn vote(nodes: &[&dyn Side], flags: &[&str]) -> Outcome {
    vote_as(&Rowcall::new(), nodes, flags)
}

/// Each difference as `node kind key`, sorted.
fn blamed(outcome: &Outcome) -> Vec<String> {
    let mut lines: Vec<_> =
        outcome.differences().iter().map(|it| format!("{} {} {}", it.target, it.kind, it.key_text())).collect();
    lines.sort();
    lines
}

fn outliers(outcome: &Outcome) -> Value {
    outcome.results()[0]["outliers"].clone()
}

#[test]
fn five_nodes_outvote_two_different_outliers_and_repair_follows_the_majority() {
    let [a, b, c, d, e] = nodes(ITEMS);
    let all: [&dyn Side; 5] = [&a, &b, &c, &d, &e];
    assert_eq!(vote(&all, &[]).exits(0).each("verdict"), ["equal"]);
    a.sql("UPDATE items SET payload = 'edited' WHERE id = 2; DELETE FROM items WHERE id = 500");
    d.sql("UPDATE items SET payload = 'other' WHERE id IN (2, 3); INSERT INTO items VALUES (100000, 'stray')");
    let wanted = ["a changed 2", "a missing 500", "d changed 2", "d changed 3", "d extra 100000"];
    for flags in [&["--method=rows"][..], &["--method=hash", "--shard-rows=70"], &["--where=id > 0"]] {
        let outcome = vote(&all, flags).exits(1);
        assert_eq!((blamed(&outcome), outliers(&outcome)), (wanted.map(String::from).into(), json!(["a", "d"])));
        assert_eq!(outcome.results().len(), 1);
        assert_eq!(outcome.results()[0]["nodes"][0]["rows"], 999);
        assert_eq!(outcome.differences()[0].columns["payload"]["target"], "edited");
    }
    let user = Rowcall::new();
    user.command(arguments(&all)).run().exits(1).says("5 differences in 1 table; outvoted: a, d");
    let job = vote_as(&user, &all, &[]).job();
    assert_eq!(blamed(&user.job("recheck", &job).json().diffs().run().exits(1)), wanted);
    user.job("report", &job).args(["--format=html"]).run().exits(0).says("badge outvoted");
    user.command(["repair", &job, "--apply", "--delete-extra"]).run().exits(0);
    assert_eq!(user.job("recheck", &job).json().run().exits(0).report()["verdict"], "rechecked");
    vote(&all, &[]).exits(0);
    assert_eq!(a.number("SELECT count(*) FROM items WHERE payload = md5(id::text)"), 1000);
}

#[test]
fn two_against_two_is_a_split_that_blames_nobody_and_is_not_repaired() {
    let [a, b, c, d] = nodes(ITEMS);
    for node in [&c, &d] {
        node.sql("UPDATE items SET payload = 'half' WHERE id = 7; DELETE FROM items WHERE id = 8");
    }
    let user = Rowcall::new();
    let outcome = vote_as(&user, &[&a, &b, &c, &d], &[]).exits(1);
    assert_eq!(outcome.listed(), ["split 7", "split 8"]);
    assert_eq!((outliers(&outcome), outcome.total("split")), (json!([]), 2));
    let first: Value = serde_json::from_str(outcome.diffs.lines().next().unwrap()).unwrap();
    assert_eq!(first["versions"][1], json!({"nodes": ["c", "d"], "rows": 1, "values": {"payload": "half"}}));
    user.command(["repair", &outcome.job(), "--apply", "--delete-extra"]).run().exits(1).says("has a majority");
    assert_eq!([&a, &c].map(|node| node.number("SELECT count(*) FROM items")), [1000, 999]);
}

#[test]
fn a_node_that_is_down_is_named_never_agrees_and_votes_on_the_rerun() {
    let mut server = Postgres::private();
    let ([a, b], c) = (nodes(ITEMS), server.schema().with(ITEMS).with("CREATE TABLE only_here (id int)"));
    b.sql("UPDATE items SET payload = 'edited' WHERE id = 2");
    server.server.stop();
    let user = Rowcall::new();
    // First, where a comparison has its source.
    let outcome = vote_as(&user, &[&c, &a, &b], &["--shard-rows=300"]).fails_with("a: ");
    assert_eq!((outcome.listed(), &outcome.results()[0]["unread"]), (vec!["split 2".into()], &json!(["a"])));
    server.server.start();
    let rerun = user.job("rerun", &outcome.job()).json().diffs().run().exits(1);
    assert_eq!(
        (blamed(&rerun), rerun.each("table")),
        (vec!["c changed 2".into()], vec!["items".into(), "only_here".into()])
    );

    b.sql("UPDATE items SET payload = md5('2') WHERE id = 2");
    server.server.stop();
    assert!(vote(&[&a, &b, &c], &[]).fails_with("c: ").listed().is_empty());
}

#[test]
fn a_node_that_fails_in_one_shard_spoils_only_its_own_part_of_it() {
    let [a, b, c, d] = nodes(
        "CREATE TABLE base AS SELECT g AS id, 1 AS d FROM generate_series(1, 100) g; ALTER TABLE base ADD PRIMARY KEY (id)",
    );
    a.sql("UPDATE base SET d = 0 WHERE id = 50; INSERT INTO base VALUES (101, 1), (102, 1); ANALYZE base");
    let user = Rowcall::new();
    let outcome = vote_as(&user, &[&b, &a, &c, &d], &["--where=id <> 50 OR 1 / d = 1"]).fails_with("division by zero");
    assert_eq!(outcome.results()[0]["unread"], json!(["b"]));
    assert_eq!(outcome.results()[0]["nodes"][0]["rows"], 100);
    a.sql("UPDATE base SET d = 1");
    assert_eq!(
        blamed(&user.job("rerun", &outcome.job()).json().diffs().run().exits(1)),
        ["b extra 101", "b extra 102"]
    );
}

#[test]
fn structure_is_voted_on_first() {
    let [a, b, c, d, e] = nodes(ITEMS);
    vote(&[&a, &b, &c], &["--table=nowhere"]).fails_with("no table named nowhere");
    a.sql("DROP TABLE items");
    b.sql("ALTER TABLE items DROP held");
    let outcome = vote(&[&a, &b, &c, &d, &e], &[]).exits(1).says("a has no table items").says("b has no column held");
    assert_eq!((outliers(&outcome), blamed(&outcome)), (json!(["a", "b"]), vec![]));
    // Two of five are no majority, whatever the nodes that cast no vote hold.
    e.sql("ALTER TABLE items ADD note text; UPDATE items SET payload = 'edited' WHERE id = 2");
    assert_eq!(vote(&[&a, &b, &c, &d, &e], &["--ignore=note"]).exits(1).listed(), ["split 2"]);
    assert_eq!(blamed(&vote(&[&c, &d, &e], &[]).exits(1).says("c has a column note")), ["c changed 2"]);
    let tie = vote(&[&c, &e], &[]).exits(1).says("no set of columns has a majority");
    assert_eq!(outliers(&tie), json!([]));
    Rowcall::new().command(arguments(&[&a, &c, &d])).args(["--dry-run"]).run().exits(0).says("a has no table items");
}

#[test]
fn the_same_node_twice_is_refused() {
    let [a, b] = nodes(ITEMS);
    vote(&[&a, &b, &a], &[]).fails_with("a and c are the same node");
    vote(&[&a, &b, &a], &["--sql=SELECT 1 AS one"]).fails_with("a and c are the same node");
    vote(&[&a, &b], &["--table=items=other"]).fails_with("rename nothing");
}

#[test]
fn postgres_and_mariadb_vote_together() {
    let rows =
        "INSERT INTO t VALUES (1, 'é', 1.50, '2031-03-01 08:00:00'), (2, '中文', 2, NULL), (3, NULL, NULL, NULL)";
    let [a, b] =
        nodes(&format!("CREATE TABLE t (id bigint PRIMARY KEY, name text, price numeric, at timestamp); {rows}"));
    let [c, d, e] = [(); 3].map(|()| {
        let table =
            "CREATE TABLE t (id int PRIMARY KEY, name varchar(9), price decimal(9, 3), at datetime) CHARSET utf8mb4";
        MySql::shared().database().with(table).with(rows)
    });
    let all: [&dyn Side; 5] = [&a, &b, &c, &d, &e];
    vote(&all, &[]).exits(0);
    a.sql("UPDATE t SET price = 1.51 WHERE id = 1; INSERT INTO t VALUES (9)");
    c.sql("DELETE FROM t WHERE id = 2");
    let user = Rowcall::new();
    let outcome = vote_as(&user, &all, &["--shard-rows=1"]).exits(1);
    assert_eq!(blamed(&outcome), ["a changed 1", "a extra 9", "c missing 2"]);
    let sums = [
        "--sql=SELECT count(*) AS n, sum(price) AS total, max(name) AS last FROM t WHERE id <> 9;",
        "--key=n",
        "--ignore=last",
    ];
    assert_eq!(blamed(&vote(&all, &sums).exits(1)), ["a changed 3", "c extra 2", "c missing 3"]);
    user.command(["repair", &outcome.job(), "--apply", "--delete-extra"]).run().exits(0);
    vote(&all, &[]).exits(0);
}

#[test]
fn counts_are_voted_on_as_wholes() {
    let [a, b, c] = nodes(ITEMS);
    let counts =
        || Rowcall::new().command(arguments(&[&a, &b, &c])).args(["--counts", "--shard-rows=300"]).json().run();
    b.sql("UPDATE items SET id = 5000 WHERE id = 1");
    assert_eq!(counts().exits(0).report()["verdict"], "counts-equal");
    a.sql("DELETE FROM items WHERE id = 1");
    assert_eq!(outliers(&counts().exits(1)), json!(["a"]));
    c.sql("DELETE FROM items WHERE id < 3");
    assert_eq!(outliers(&counts().exits(1).says("no count of rows has a majority")), json!([]));
}

#[test]
fn a_query_is_voted_on_with_tolerances_and_cannot_write() {
    let [a, b, c] = nodes("CREATE TABLE m (k text, v float8); INSERT INTO m VALUES ('x', 100), ('y', 1)");
    let all: [&dyn Side; 3] = [&a, &b, &c];
    let query = "--sql=SELECT k, sum(v) AS v, random() AS noise FROM m GROUP BY k -- each";
    b.sql("UPDATE m SET v = 100.8 WHERE k = 'x'");
    assert_eq!(blamed(&vote(&all, &[query, "--key=k", "--columns=v"]).exits(1)), ["b changed x"]);
    let tolerant = [query, "--key=k", "--columns=v", "--tolerate=float=0.01"];
    vote(&all, &tolerant).exits(0);
    c.sql("UPDATE m SET v = 101.6 WHERE k = 'x'");
    assert_eq!(vote(&all, &tolerant).exits(1).listed(), ["split x"]);
    vote(&all, &[query, "--columns=w"]).fails_with("no column named w");
    for sql in [
        "DELETE FROM m RETURNING k",
        "WITH d AS (DELETE FROM m RETURNING k) SELECT * FROM d",
        "SELECT 1) x, (SELECT 2",
        "SELECT 1; DELETE FROM m",
    ] {
        vote(&all, &["--sql", sql]).exits(2);
    }
    assert_eq!(a.number("SELECT count(*) FROM m"), 2);
}

#[test]
fn a_judge_from_the_servers_configuration_decides() {
    let [a, b, c] = nodes("CREATE TABLE m (v int); INSERT INTO m VALUES (10)");
    let user = Rowcall::new();
    let script = "import json, sys\n\
        low = [it['node'] for it in json.load(sys.stdin)['nodes'] if int(it['rows'][0][0]) < 5]\n\
        print(json.dumps({'verdict': 'different' if low else 'equal', 'outliers': low, 'message': 'too low'}))";
    user.write_private("judge.py", script);
    user.write_private(
        "rowcall.yaml",
        "judges:\n  floor: {command: [python3, judge.py]}\n  mute: {command: ['true']}\n",
    );
    let ask = |judge: &str| vote_as(&user, &[&a, &b, &c], &["--sql=SELECT v FROM m", "--judge", judge]);
    a.sql("UPDATE m SET v = 11");
    assert_eq!(ask("floor").exits(0).results()[0]["nodes"][0]["rows"], 1);
    b.sql("UPDATE m SET v = 1");
    assert_eq!(outliers(&ask("floor").exits(1).says("too low")), json!(["b"]));
    ask("mute").fails_with("it must print");
    ask("python3").fails_with("no judge named python3");
    c.sql("DROP TABLE m");
    ask("floor").exits(2);
}

#[test]
fn a_lagging_node_is_waited_for_on_a_cluster() {
    let [a, b, c] = nodes(ITEMS);
    for node in [&a, &b] {
        node.sql("UPDATE items SET payload = 'new' WHERE id = 2");
    }
    let cluster = Cluster::start(2);
    let mut command = arguments(&[&a, &b, &c]);
    command[1] = "--settle=60s".into();
    let running = cluster.client.command(command).json().diffs().spawn();
    let lookups = "SELECT coalesce(sum(idx_scan), 0) FROM pg_stat_user_tables WHERE relid = 'items'::regclass";
    wait_until("the key has been looked up", || c.number(lookups) > 3);
    c.sql("UPDATE items SET payload = 'new' WHERE id = 2");
    running.finish().exits(0);
}

#[test]
fn the_differences_are_those_of_a_plain_vote() {
    let servers: Vec<_> = (0..6).map(|_| Postgres::shared().schema()).collect();
    for seed in 0..16 {
        let mut random = fastrand::Rng::with_seed(seed);
        let nodes: Vec<&dyn Side> = servers[..random.usize(2..=6)].iter().map(|node| node as _).collect();
        let mut held = BTreeMap::<u32, Vec<Option<u8>>>::new();
        for key in 0..60 {
            let (usual, noise) =
                (random.choice([None, Some(0), Some(0)]).unwrap(), random.choice([0.0, 0.2, 0.7]).unwrap());
            let version =
                |_| if random.f64() < noise { random.choice([None, Some(1), Some(2)]).unwrap() } else { usual };
            held.insert(key, nodes.iter().map(version).collect());
        }
        for (place, node) in nodes.iter().enumerate() {
            let rows = held.iter().filter_map(|(key, versions)| Some(format!(", ({key}, {})", versions[place]?)));
            let index = if random.usize(..5) > 0 { "PRIMARY KEY" } else { "" };
            let rows: String = rows.collect();
            node.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id int {index}, v int); INSERT INTO t VALUES (-1, 0){rows}; ANALYZE t"));
        }
        let mut wanted = BTreeSet::new();
        for (key, versions) in &held {
            let votes = |version: &&Option<u8>| versions.iter().filter(|other| other == version).count();
            let Some(majority) = versions.iter().find(|version| votes(version) * 2 > nodes.len()) else {
                wanted.insert(format!("(no majority) split {key}"));
                continue;
            };
            for (label, version) in LABELS.iter().zip(versions).filter(|(_, version)| *version != majority) {
                let kind = if version.is_none() {
                    "missing"
                } else if majority.is_none() {
                    "extra"
                } else {
                    "changed"
                };
                wanted.insert(format!("{label} {kind} {key}"));
            }
        }
        let (method, rows) = (random.choice(["rows", "hash"]).unwrap(), random.u32(1..40).to_string());
        let settle = random.choice(["0", "1ms"]).unwrap();
        let outcome = vote(&nodes, &["--key=id", "--method", method, "--shard-rows", &rows, "--settle", settle]);
        assert_eq!(blamed(&outcome.exits(i32::from(!wanted.is_empty()))), Vec::from_iter(wanted), "seed {seed}");
    }
}
