//! PostgreSQL against a real openGauss. These run only when asked for: docs/engines.md says how.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use rowcall_db::address::{self, Environment};
use rowcall_db::{Link, PostgresConnection};
use tokio::runtime::Runtime;
use tokio_postgres::SimpleQueryMessage;

use crate::cases::run_suite;
use crate::support::{
    DRIFT, DRIFTED, ITEMS, PASSWORD_PREFIX, Postgres, Relay, Rowcall, Side, assert_no_faults, pair, wait_until,
};

const MODES: [&str; 2] = ["A", "PG"];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// The stock driver cannot log in, so fixtures are loaded through rowcall's own login.
struct Session {
    url: String,
    connection: PostgresConnection,
}

impl Session {
    fn open(url: String) -> Self {
        let database = address::resolve("", &url, &Environment::default()).unwrap();
        let address = address::Address::parse(&database).unwrap();
        Self { connection: RUNTIME.block_on(PostgresConnection::open(&address, &database.secrets)).unwrap(), url }
    }
}

impl Side for Session {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn sql(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let messages = RUNTIME.block_on(self.connection.client().simple_query(sql));
        let messages = messages.unwrap_or_else(|error| panic!("{error:?}\nin {sql:.2000}"));
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        rows.map(|row| (0..row.len()).map(|index| row.get(index).map(str::to_owned)).collect()).collect()
    }
}

/// The administrator's URL, up to the database. The databases are kept between runs, since they are slow to make.
static SERVER: LazyLock<String> = LazyLock::new(|| {
    let url = std::env::var("ROWCALL_TEST_OPENGAUSS").expect("ROWCALL_TEST_OPENGAUSS, an administrator's URL");
    let session = Session::open(url);
    for mode in ["A", "PG", "B"] {
        let name = database(mode);
        if session.sql(&format!("SELECT 1 FROM pg_database WHERE datname = '{name}'")).is_empty() {
            session.sql(&format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8' DBCOMPATIBILITY '{mode}'"));
        }
    }
    session.url.rsplit_once('/').unwrap().0.to_owned()
});

fn database(mode: &str) -> String {
    format!("rowcall_test_{}", mode.to_lowercase())
}

fn host_and_port() -> &'static str {
    SERVER.rsplit_once('@').unwrap().1
}

/// A schema that is dropped with this, as is the user of the same name.
struct Gauss {
    session: Session,
    database: String,
    name: String,
}

impl Gauss {
    fn schema(mode: &str) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("rowcall_{}_{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let session = Session::open(format!("{}/{}?schema={name}_tables", *SERVER, database(mode)));
        session.sql(&format!("CREATE SCHEMA {name}_tables; SET search_path = {name}_tables; SET session_timeout = 0"));
        Self { session, database: database(mode), name }
    }

    fn with(self, sql: &str) -> Self {
        self.sql(sql);
        self
    }

    /// The URL of an ordinary user with a sha256 password, who may only read the tables that the schema holds now.
    fn reader(&self) -> String {
        let Self { database, name, .. } = self;
        let password = format!("{PASSWORD_PREFIX}-Right-1");
        self.sql(&format!(
            "CREATE ROLE {name} LOGIN PASSWORD '{password}'; GRANT USAGE ON SCHEMA {name}_tables TO {name};
             GRANT SELECT ON ALL TABLES IN SCHEMA {name}_tables TO {name}"
        ));
        format!("opengauss://{name}:{password}@{}/{database}?schema={name}_tables", host_and_port())
    }

    fn failed_logins(&self) -> u64 {
        let role = format!("(SELECT oid FROM pg_roles WHERE rolname = '{}')", self.name);
        self.number(&format!("SELECT coalesce(sum(failcount), 0) FROM pg_user_status WHERE roloid = {role}"))
    }
}

impl Side for Gauss {
    fn url(&self) -> String {
        self.session.url()
    }

    fn sql(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        self.session.sql(sql)
    }
}

impl Drop for Gauss {
    fn drop(&mut self) {
        let sql = format!("DROP SCHEMA {0}_tables CASCADE; DROP ROLE IF EXISTS {0}", self.name);
        let _ = RUNTIME.block_on(self.session.connection.client().simple_query(&sql));
    }
}

fn postgres(sql: &str) -> crate::support::Schema {
    Postgres::shared().schema().with(sql)
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn every_case_for_mode_a_has_its_known_answer() {
    run_suite(include_str!("cases/opengauss-a.toml"), || (postgres(""), Gauss::schema("A")));
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn every_postgres_case_has_its_known_answer_in_mode_pg() {
    run_suite(include_str!("cases/postgres.toml"), || (postgres(""), Gauss::schema("PG")));
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn another_mode_is_refused_by_name() {
    let urls = [postgres(ITEMS).url(), format!("{}/{}", *SERVER, database("B"))];
    Rowcall::new().compare_urls(urls).run().fails_with("compatibility mode B");
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn either_scheme_logs_in_with_or_without_tls_and_a_wrong_password_is_spent_once() {
    let (source, target) = (Gauss::schema("A").with(ITEMS), postgres(ITEMS).with(DRIFT));
    let reader = source.reader();
    let compare = |url: String| Rowcall::new().compare_urls([url, target.url()]).run();
    let urls = [reader.clone(), reader.replacen("opengauss", "postgres", 1)];
    for url in &urls {
        for ssl_mode in ["require", "disable"] {
            assert_eq!(compare(format!("{url}&sslmode={ssl_mode}")).exits(1).listed(), DRIFTED);
        }
    }
    compare(format!("{reader}&channel_binding=require")).fails_with("channel_binding=require");
    for (spent, url) in (1..).zip(&urls) {
        compare(url.replace("Right", "Wrong")).fails_with("check the user name and the password");
        assert_eq!(source.failed_logins(), spent);
    }
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS_SM3"]
fn a_user_with_an_sm3_password_logs_in() {
    let url = std::env::var("ROWCALL_TEST_OPENGAUSS_SM3").expect("ROWCALL_TEST_OPENGAUSS_SM3, the URL of such a user");
    let (user, target) = (Session::open(url).column("SELECT current_user").remove(0), Gauss::schema("A"));
    let stored = target.column(&format!("SELECT substr(rolpassword, 1, 3) FROM pg_authid WHERE rolname = '{user}'"));
    assert_eq!(stored, ["sm3"]);
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn row_security_is_an_error_through_views_too_and_only_for_whom_it_applies() {
    let sql = format!("{ITEMS} CREATE VIEW shown AS SELECT * FROM items;");
    let (source, target) = (postgres(&sql), Gauss::schema("A").with(&sql));
    let reader = target.reader();
    target.sql("INSERT INTO items VALUES (0, 'hidden'); ALTER TABLE items ENABLE ROW LEVEL SECURITY");
    target.sql("CREATE ROW LEVEL SECURITY POLICY positive ON items USING (id > 0)");
    for table in ["items", "shown"] {
        for method in ["rows", "hash"] {
            let flags = ["--table", table, "--method", method];
            Rowcall::new().compare_urls([&source.url(), &reader]).args(flags).run().fails_with("row security");
        }
    }
    assert_eq!(Rowcall::new().compare(&source, &target).run().exits(1).listed(), ["extra 0"]);
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn ctrl_c_cancels_the_query_on_the_server() {
    let (source, target) = (postgres(ITEMS), Gauss::schema("PG").with(ITEMS));
    target.sql("UPDATE items SET held = true WHERE id = 700");
    let flags = ["--where", "pg_sleep(held::int * 300)::text IS DISTINCT FROM 'x'"];
    let sleepers = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'COPY%{}_tables%'",
        target.name
    );
    for ssl_mode in ["require", "disable"] {
        let urls = [source.url(), format!("{}&sslmode={ssl_mode}", target.url())];
        let mut running = Rowcall::new().compare_urls(urls).args(flags).spawn();
        running.wait_until("a query sleeps", |_| target.number(&sleepers) > 0);
        running.signal("INT");
        running.finish().exits(2);
        wait_until("the query ends", || target.number(&sleepers) == 0);
    }
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn the_servers_own_schemas_are_not_listed() {
    let (source, target) = (Gauss::schema("A").with(ITEMS), postgres(ITEMS));
    let outcome = Rowcall::new().compare(&source, &target).run().exits(0);
    assert!(["db4ai", "dbe_pldeveloper", "coverage"].iter().all(|schema| !outcome.mentions(schema)), "{outcome}");
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn the_write_mark_moves_with_a_commit_and_not_with_a_login() {
    let side = Gauss::schema("A").with(ITEMS);
    let database = address::resolve("", &side.reader(), &Environment::default()).unwrap();
    let mark = || {
        let mut link = Link::new(database.clone());
        RUNTIME.block_on(async { link.connect().await?.write_mark().await }).unwrap().unwrap()
    };
    // Other tests write meanwhile, but not all the time.
    wait_until("two logins see one mark", || mark() == mark());
    let before = mark();
    side.sql(DRIFT);
    assert_ne!(mark(), before);
}

/// PostgreSQL's type, openGauss's if it is another, and two values that are easily confused.
const TYPES: [(&str, &str, [&str; 2]); 27] = [
    ("boolean", "", ["true", "false"]),
    ("smallint", "tinyint", ["200", "72"]),
    ("smallint[]", "tinyint[]", ["'{200}'", "'{72}'"]),
    ("integer", "bigint", ["1", "-1"]),
    ("bigint", "", ["0", "4294967297"]),
    ("numeric(9,2)", "", ["0.5", "-0.5"]),
    ("numeric", "", ["'NaN'", "0"]),
    ("money", "", ["'92233720368547758.07'", "'92233720368547758.06'"]),
    ("real", "", ["0.1", "0.10000001"]),
    ("float8", "", ["0.3", "0.30000000000000004"]),
    ("text", "", ["convert_from('\\x', 'UTF8')", "NULL"]),
    ("text", "clob", ["'a'", "'a '"]),
    ("varchar(9)", "nvarchar2(9)", ["'山'", "'水'"]),
    ("char(2)", "char(8)", ["'中文'", "'中'"]),
    ("char(2)", "", ["' '", "NULL"]),
    ("bytea", "", ["'\\x'", "'\\x00'"]),
    ("uuid", "", ["'00000000-0000-0000-0000-000000000000'", "'00000000-0000-0001-0000-000000000001'"]),
    ("date", "", ["'2000-01-01'", "'1999-12-31'"]),
    ("time", "", ["'00:00:00.000001'", "'00:00'"]),
    ("timestamp", "", ["'infinity'", "'2000-01-01 01:11:34.967297'"]),
    ("timestamp", "smalldatetime", ["'2031-01-01 00:01'", "'2031-01-01 00:02'"]),
    ("timestamptz", "", ["'2031-01-01 00:00+00'", "'2031-01-01 00:00+08'"]),
    ("interval", "", ["'1 month'", "'30 days'"]),
    ("jsonb", "", [r#"'{"a":0.5}'"#, r#"'{"a":-0.5}'"#]),
    ("text[]", "", [r#"'{""}'"#, "'{NULL}'"]),
    ("numrange", "", ["'[0.5,1)'", "'[0.5,1]'"]),
    ("tsvector", "", ["to_tsvector('english', 'the')", "NULL"]),
];

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn both_methods_see_a_lone_change_in_each_type_and_nothing_else() {
    for mode in MODES {
        let (source, target) = (postgres(""), Gauss::schema(mode));
        for (index, (ours, theirs, [a, b])) in TYPES.into_iter().enumerate() {
            let table = |type_name, last| {
                format!(
                    "CREATE TABLE t{index} (id int PRIMARY KEY, v {type_name}); INSERT INTO t{index} VALUES (1, {a});
                     INSERT INTO t{index} VALUES (2, {b}); INSERT INTO t{index} VALUES (3, {last})"
                )
            };
            source.sql(&table(ours, a));
            target.sql(&table(if theirs.is_empty() { ours } else { theirs }, b));
        }
        for method in ["rows", "hash"] {
            let outcome = Rowcall::new().compare(&source, &target).args(["--method", method]).run().exits(1);
            assert!(!outcome.mentions("falls back"), "{outcome}");
            let differences = outcome.differences();
            let faults = TYPES.iter().enumerate().filter_map(|(index, it)| {
                let lines: Vec<_> = differences.iter().filter(|line| line.table == format!("t{index}")).collect();
                let is_right = matches!(&lines[..], [line] if line.kind == "changed" && line.key_text() == "3");
                (!is_right).then(|| format!("{mode} {method} {it:?}: {lines:?}"))
            });
            assert_no_faults(&faults.collect::<Vec<_>>());
        }
    }
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn equal_rows_of_every_type_and_of_hundreds_of_columns_stay_in_the_database() {
    const ROWS: usize = 400;
    for mode in MODES {
        let (source, target) = (postgres(""), Gauss::schema(mode));
        for (side, is_gauss) in [(&source as &dyn Side, false), (&target, true)] {
            let types = TYPES.iter().cycle().take(12 * TYPES.len()).enumerate();
            let columns = types.map(|(index, (ours, theirs, [value, _]))| {
                format!("({value})::{} AS c{index}", if is_gauss && !theirs.is_empty() { theirs } else { ours })
            });
            let (columns, bytes) =
                (Vec::from_iter(columns).join(", "), if is_gauss { "'00ff'::raw" } else { "'\\x00ff'::bytea" });
            side.sql(&format!(
                "CREATE TABLE t AS SELECT g AS id, {bytes} AS r, {columns} FROM generate_series(1, {ROWS}) g;
                 ALTER TABLE t ADD PRIMARY KEY (id)"
            ));
        }
        let [by_rows, by_hash] = ["rows", "hash"].map(|method| {
            let relay = Relay::to(source.address.port);
            let urls = [source.address.with_port(relay.port).url(), target.url()];
            let outcome = Rowcall::new().compare_urls(urls).args(["--method", method]).run().exits(0);
            assert_eq!(outcome.total("matched"), ROWS as u64);
            relay.bytes()
        });
        assert!(by_hash * 4 < by_rows, "in mode {mode}, rows sent {by_rows} bytes and hash {by_hash}");
    }
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn hashes_narrow_sparse_drift_down_in_every_kind_of_storage() {
    let rows = "INSERT INTO t SELECT g, md5(g::text), g * 0.25 FROM generate_series(1, 6000) g";
    let partitions = "PARTITION BY HASH (id) (PARTITION even, PARTITION odd)";
    let table = |storage| format!("CREATE TABLE t (id int PRIMARY KEY, v text, n numeric(9,2)) {storage}; {rows}");
    let source = postgres(&table(""));
    for storage in ["", "WITH (storage_type = ustore)", "WITH (orientation = column)", partitions] {
        let target = Gauss::schema("A").with(&table(storage));
        target.sql("UPDATE t SET n = -n WHERE id = 7; DELETE FROM t WHERE id = 3000");
        let relay = Relay::to(source.address.port);
        let urls = [source.address.with_port(relay.port).url(), target.url()];
        let outcome = Rowcall::new().compare_urls(urls).args(["--method", "hash", "--shard-rows", "2000"]).run();
        assert_eq!(outcome.exits(1).listed(), ["changed 7", "missing 3000"], "{storage}");
        assert!(relay.bytes() < 6000 * 25, "{storage}: {} bytes", relay.bytes());
    }
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn drift_is_repaired_without_a_cascade_or_a_null_for_an_empty_string() {
    for (seed, mode) in (0..).zip(MODES) {
        crate::repair::random_drift_is_repaired(&postgres(""), &Gauss::schema(mode), seed);
        crate::repair::no_delete_cascades(&postgres(""), &Gauss::schema(mode));
    }
    let table = "CREATE TABLE t (id int PRIMARY KEY, v text, twice int GENERATED ALWAYS AS (id * 2) STORED);";
    let source = postgres(table).with("INSERT INTO t VALUES (1, ''), (2, 'a')");
    let (target, user) = (Gauss::schema("A").with(table), Rowcall::new());
    let job = user.compare(&source, &target).run().exits(1).job();
    user.command(["repair", &job, "--apply"]).run().exits(1).says("cannot hold");
    assert_eq!(target.column("SELECT twice FROM t"), ["4"]);

    target
        .sql("INSERT INTO t VALUES (3); CREATE TABLE c (p int REFERENCES t); ALTER TABLE c ENABLE ROW LEVEL SECURITY");
    let job = user.compare(&source, &target).run().exits(1).job();
    user.command(["repair", &job, "--apply", "--delete-extra"]).run().exits(1).says("row security");
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn every_rule_means_the_same_in_mode_a() {
    crate::check::every_rule::holds_on(&Gauss::schema("A"), "timestamp", "");
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn fits_counts_bytes_and_empty_strings_where_the_mode_does() {
    let source = Postgres::shared().schema().with(
        "CREATE TABLE t (id int PRIMARY KEY, name text, wide text, small int);
         INSERT INTO t VALUES (1, 'abcd', '张三', 255), (2, '张三', 'a', 0), (3, '', 'a', 0), (4, 'a', 'a', -1), (5, 'a', 'abc', 0)",
    );
    for (mode, misfits) in [("A", &["2", "3", "4", "5"][..]), ("PG", &["4", "5"])] {
        let target = Gauss::schema(mode)
            .with("CREATE TABLE t (id int PRIMARY KEY, name varchar(4) NOT NULL, wide nvarchar2(2), small tinyint)");
        let user = Rowcall::new();
        let found = user.command(["check", &source.url(), "--fits", &target.url()]).json().diffs().run().exits(1);
        assert_eq!(found.listed(), Vec::from_iter(misfits.iter().map(|key| format!("violation {key}"))), "mode {mode}");
        user.command(["repair", &user.compare(&source, &target).run().job(), "--apply"]).run().exits(1);
        assert_eq!(target.number("SELECT 5 - count(*) FROM t"), misfits.len() as u64, "mode {mode}");
    }
}

#[test]
#[ignore = "needs ROWCALL_TEST_OPENGAUSS"]
fn rows_that_are_archived_to_opengauss_compare_as_equal() {
    const ORDERS: &str = "CREATE TABLE orders (id bigint PRIMARY KEY, note text, amount numeric(12,2), day date,
            seen timestamptz, paid boolean, scan bytea, ratio float8);
        INSERT INTO orders SELECT g, nullif('山 ' || g, '山 2'), g / 4.0, date '2031-01-01' + g,
            timestamptz '2031-01-01 08:00:00.5+00' + g * interval '1 hour', g % 2 = 0, decode(md5(g::text), 'hex'), g / 3.0
        FROM generate_series(1, 500) g;
        UPDATE orders SET note = '' WHERE id = 7";
    for mode in MODES {
        let ((source, twin), gauss, rowcall) = (pair(ORDERS), Gauss::schema(mode), Rowcall::new());
        let flags = ["--table", "orders", "--where", "id > 0", "--create", "--apply"];
        let outcome = rowcall.command(["archive", &source.url(), &gauss.url()]).args(flags).json().run();
        // Mode A would turn the empty text into NULL.
        let left = if mode == "A" { vec!["7"] } else { vec![] };
        outcome.exits(left.len() as i32);
        assert_eq!(source.column("SELECT id FROM orders"), left);
        twin.sql(&format!("DELETE FROM orders WHERE id IN (SELECT id FROM {}.orders)", source.name()));
        rowcall.compare(&twin, &gauss).args(["--table", "orders"]).run().exits(0);
    }
}
