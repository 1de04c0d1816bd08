//! `rowcall repair`: compare, repair, and compare again.

use crate::support::{
    DRIFT, ITEMS, LIKE_TYPES, MySql, Outcome, Postgres, Rowcall, Side, column_types, create_user_types, drifted_pair,
    literal, mysql_literal, pair, wait_until,
};

const APPLY: &[&str] = &["--apply", "--delete-extra", "--format", "json"];

/// A comparison that found differences.
struct Job<'a> {
    user: Rowcall,
    id: String,
    sides: [&'a dyn Side; 2],
    flags: &'a [&'a str],
}

impl<'a> Job<'a> {
    #[track_caller]
    fn new(source: &'a dyn Side, target: &'a dyn Side, flags: &'a [&'a str]) -> Self {
        let user = Rowcall::new();
        let id = user.compare(source, target).args(flags).args(["--settle", "0s"]).run().exits(1).job();
        Self { user, id, sides: [source, target], flags }
    }

    fn repair(&self, flags: &[&str]) -> Outcome {
        self.user.command(["repair", &self.id]).args(flags).run()
    }

    fn differences_now(&self) -> Vec<String> {
        let outcome = self.user.compare(self.sides[0], self.sides[1]).args(self.flags).args(["--settle", "0s"]).run();
        assert_ne!(outcome.status, Some(2), "{outcome}");
        outcome.listed()
    }

    #[track_caller]
    fn is_repaired(&self, by_script: bool) {
        if by_script {
            self.sides[1].sql(&self.repair(&["--delete-extra"]).exits(0).stdout);
        } else {
            let outcome = self.repair(APPLY);
            let left: Vec<_> = outcome.results().into_iter().filter(|result| result["left"] != 0).collect();
            assert!(left.is_empty() && outcome.exits(0).total("repaired") > 0, "{left:?}");
        }
        assert_eq!(self.differences_now(), [""; 0]);
    }
}

struct Url(String);

impl Side for Url {
    fn url(&self) -> String {
        self.0.clone()
    }

    fn sql(&self, _: &str) -> Vec<Vec<Option<String>>> {
        unreachable!("only rowcall logs in as this account")
    }
}

fn on_each_engine(sql: &str, test: impl Fn(&dyn Side, &dyn Side)) {
    let (source, target) = pair(sql);
    test(&source, &target);
    test(&MySql::shared().database().with(sql), &MySql::shared().database().with(sql));
}

/// Each side gets its own random rows under keys above 2^53.
pub fn random_drift_is_repaired(source: &dyn Side, target: &dyn Side, seed: u64) {
    let choices: [&[&str]; 5] = [
        &["'a'", "'A'", "'a '", "'it''s'", r"'\'", r"'\''; --'", "'/* :x */ $$ ?'", "'a\r\nb\u{1b}'", "'山😀'", "NULL"],
        &["0", "-0.01", "1234567890.12", "NULL"],
        &["0.3e0", "0.30000000000000004e0", "-1e300", "NULL"],
        &["'2031-03-01 08:00:00'", "'2031-03-01 08:00:00.000001'", "NULL"],
        &["'x'", "'X'", "NULL"],
    ];
    let mut random = fastrand::Rng::with_seed(seed);
    let mut row = || (random.u8(..5) > 0).then(|| choices.map(|values| *random.choice(values).unwrap()).join(", "));
    let rows: Vec<_> = (0..150).map(|_| [row(), row()]).collect();
    let moment = if target.url().starts_with("mysql") { "datetime(6)" } else { "timestamp" };
    for (place, side) in [source, target].into_iter().enumerate() {
        let values = rows.iter().enumerate().filter_map(|(n, versions)| {
            let version = versions[if n % 4 == 0 { 0 } else { place }].as_ref()?;
            Some(format!("({}, 'k''{}', {version})", (1_u64 << 53) + n as u64 / 2, n % 2))
        });
        side.sql(&format!(
            "DROP TABLE IF EXISTS t;
             CREATE TABLE t (id bigint, part varchar(9), a varchar(30), b numeric(12, 2), c double precision,
                             d {moment}, e char(3), PRIMARY KEY (id, part));
             INSERT INTO t VALUES {}",
            values.collect::<Vec<_>>().join(", ")
        ));
    }
    Job::new(source, target, &[]).is_repaired(seed % 2 == 1);
}

#[test]
fn random_drift_is_repaired_by_applying_and_by_the_printed_script() {
    on_each_engine("SELECT 1", |source, target| (0..4).for_each(|seed| random_drift_is_repaired(source, target, seed)));
}

/// A table whose columns take their values in turn. `shift` gives each row its neighbour's, and moves the keys.
fn rotated(columns: &[(String, Vec<String>)], shift: usize) -> String {
    let rows = columns.iter().map(|(_, values)| values.len()).max().unwrap() + 2;
    let names = columns.iter().enumerate().map(|(place, (kind, _))| format!(", c{place} {kind} NULL"));
    let row = |id: usize| {
        let cell = |(_, values): &(_, Vec<String>)| values.get((id + shift) % (values.len() + 1)).cloned();
        let cells = columns.iter().map(|column| format!(", {}", cell(column).unwrap_or("NULL".into())));
        format!("({id}{})", cells.collect::<String>())
    };
    let values: Vec<_> = (shift..rows + shift).map(row).collect();
    format!(
        "CREATE TABLE t (id int PRIMARY KEY{}); INSERT INTO t VALUES {}",
        names.collect::<String>(),
        values.join(",")
    )
}

#[test]
fn every_postgres_type_and_its_array_is_written_and_guarded_exactly() {
    let types = column_types().iter().flat_map(|it| [it.clone(), it.array()]).filter(|it| !it.name.ends_with("[][]"));
    let columns: Vec<_> =
        types.map(|it| (it.name.clone(), it.values.iter().map(|value| it.cast(Some(value))).collect())).collect();
    let (source, target) = pair(create_user_types());
    source.sql(&rotated(&columns, 0));
    target.sql(&rotated(&columns, 1));
    Job::new(&source, &target, &[]).is_repaired(false);
}

#[test]
fn like_types_are_converted_exactly_between_postgres_and_mysql_in_both_directions() {
    let columns = |in_mysql: bool| -> Vec<_> {
        let column = |(own, theirs, values): &(&str, &str, &[&str])| {
            let spell = |value: &&str| if in_mysql { mysql_literal(own, Some(value)) } else { literal(Some(value)) };
            (if in_mysql { theirs } else { own }.to_string(), values.iter().map(spell).collect())
        };
        LIKE_TYPES.iter().map(column).collect()
    };
    let postgres = |shift| Postgres::shared().schema().with(&rotated(&columns(false), shift));
    let mysql = |shift| MySql::shared().database().with(&rotated(&columns(true), shift));
    Job::new(&postgres(0), &mysql(1), &[]).is_repaired(false);
    Job::new(&mysql(0), &postgres(1), &[]).is_repaired(false);
}

#[test]
fn a_wall_clock_becomes_an_instant_in_the_jobs_zone_and_back() {
    let table = |a, b| format!("CREATE TABLE t (id int PRIMARY KEY, a {a}, b {b});");
    let source = Postgres::shared().schema().with(&table("timestamp", "timestamptz"));
    source.sql("INSERT INTO t VALUES (1, '2031-07-01 12:00', '2031-01-01 12:00+00')");
    let target = Postgres::shared().schema().with(&table("timestamptz", "timestamp"));
    Job::new(&source, &target, &["--time-zone", "Europe/Berlin"]).is_repaired(false);
    assert_eq!(target.column("SELECT a || ' ' || b FROM t"), ["2031-07-01 10:00:00+00 2031-01-01 13:00:00"]);
}

#[test]
fn writes_that_are_newer_than_the_script_survive_it() {
    on_each_engine("CREATE TABLE t (id int PRIMARY KEY, v varchar(9))", |source, target| {
        source.sql("INSERT INTO t VALUES (1, 'right'), (2, 'right'), (3, 'right'), (5, 'right')");
        target.sql("INSERT INTO t VALUES (1, 'old'), (2, 'old'), (4, 'old'), (5, 'old')");
        let script = Job::new(source, target, &[]).repair(&["--delete-extra"]).exits(0).stdout;
        target.sql("UPDATE t SET v = 'OLD' WHERE id IN (1, 4); UPDATE t SET v = 'old ' WHERE id = 2");
        target.sql("INSERT INTO t VALUES (3, 'new')");
        target.sql(&script);
        assert_eq!(target.column("SELECT v FROM t ORDER BY id"), ["OLD", "old ", "new", "OLD", "right"]);
    });
}

#[test]
fn a_write_that_commits_while_the_repair_waits_for_its_row_survives() {
    let (source, target) = drifted_pair();
    let job = Job::new(&source, &target, &[]);
    let writer = Postgres::shared().open("postgres", target.name());
    let pid = writer.number("SELECT pg_backend_pid()");
    writer.sql("BEGIN; UPDATE items SET payload = 'newer' WHERE id = 2");
    let repairing = job.user.command(["repair", &job.id]).args(APPLY).spawn();
    let blocked = format!("SELECT count(*) FROM pg_stat_activity WHERE {pid} = ANY (pg_blocking_pids(pid))");
    wait_until("the repair waits", || target.number(&blocked) > 0);
    writer.sql("COMMIT");
    assert_eq!(repairing.finish().exits(1).says("meanwhile").total("repaired"), 2);
    assert_eq!(target.column("SELECT payload FROM items WHERE id = 2"), ["newer"]);
}

#[test]
fn values_are_fresh_and_extra_rows_stay_unless_asked() {
    let (source, target) = drifted_pair();
    let job = Job::new(&source, &target, &["--no-values"]);
    source.sql("UPDATE items SET payload = repeat('fresh', 9999) WHERE id = 2");
    assert_eq!(job.repair(&[]).exits(2).says("--show-values").stdout, "");
    job.repair(&["--show-values"]).exits(1).says("freshfresh");
    job.repair(&["--apply", "--target", "nobody"]).exits(2).says("nobody");
    assert_eq!(job.differences_now().len(), 3);
    job.repair(&["--apply", "--table", "items"]).exits(1).says("--delete-extra");
    assert_eq!(job.differences_now(), ["extra 100000"]);
    assert_eq!(job.repair(APPLY).exits(0).total("already_equal"), 2);
}

#[test]
fn ignored_and_generated_columns_are_left_alone_and_identities_are_kept() {
    let check = |source: &dyn Side, target: &dyn Side, overriding: &str| {
        source.sql(&format!("INSERT INTO t (id, v, note) {overriding} VALUES (0, 1, 'source'), (7, 2, 'source')"));
        target.sql(&format!("INSERT INTO t (id, v, note, seen) {overriding} VALUES (7, 9, 'own', '2001-01-01')"));
        Job::new(source, target, &["--ignore", "note,seen"]).is_repaired(false);
        assert_eq!(target.column("SELECT concat(id, note, twice) FROM t ORDER BY id"), ["0source2", "7own4"]);
        assert_eq!(target.column("SELECT seen FROM t WHERE id = 7"), ["2001-01-01 00:00:00"]);
    };
    let rest = "v int, note text NOT NULL, twice int GENERATED ALWAYS AS (v * 2) STORED";
    let (source, target) =
        pair(&format!("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, {rest}, seen timestamp)"));
    check(&source, &target, "OVERRIDING SYSTEM VALUE");
    let table = format!("CREATE TABLE t (id int PRIMARY KEY, {rest}, seen timestamp NULL ON UPDATE now())");
    let mysql = || MySql::shared().database().with(&table);
    let numbered = mysql().with("ALTER TABLE t MODIFY id int AUTO_INCREMENT");
    check(&mysql(), &numbered, "");
}

const FAMILY: &str = "CREATE TABLE parent (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES parent (id));
    CREATE TABLE child (id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE);";

#[test]
fn parents_are_written_before_their_children_and_deleted_after_them() {
    on_each_engine(FAMILY, |source, target| {
        source.sql("INSERT INTO parent VALUES (1, NULL); INSERT INTO child VALUES (1, 1), (2, 1)");
        target.sql("INSERT INTO parent VALUES (9, NULL); INSERT INTO child VALUES (2, 9), (9, 9)");
        Job::new(source, target, &[]).is_repaired(true);
        source.sql("INSERT INTO parent VALUES (4, 1), (3, 4), (2, 3)");
        target.sql("INSERT INTO parent VALUES (6, 1), (7, 6), (8, 7)");
        Job::new(source, target, &[]).is_repaired(false);
    });
}

pub fn no_delete_cascades(source: &dyn Side, target: &dyn Side) {
    source.sql(FAMILY);
    target.sql(&format!("{FAMILY} INSERT INTO parent VALUES (1, NULL), (2, NULL); INSERT INTO child VALUES (1, 1)"));
    let job = Job::new(source, target, &["--table", "parent"]);
    assert_eq!(job.repair(APPLY).exits(1).says("refer to it").total("deleted"), 1);
    target.sql(&job.repair(&["--delete-extra"]).stdout);
    assert_eq!(target.number("SELECT count(*) FROM child"), 1);
}

#[test]
fn an_extra_row_with_a_cascading_child_is_left() {
    on_each_engine("SELECT 1", no_delete_cascades);
}

#[test]
fn children_that_the_account_cannot_see_keep_their_parent() {
    let rows = "INSERT INTO parent VALUES (1, NULL); INSERT INTO child VALUES (1, 1);";
    let (source, target) = pair(FAMILY);
    let account = target.reader();
    target.sql(&format!("{rows} ALTER TABLE child ENABLE ROW LEVEL SECURITY; GRANT ALL ON parent TO {}", account.user));
    Job::new(&source, &Url(account.url()), &["--table", "parent"]).repair(APPLY).exits(1).says("row security");
    assert_eq!(target.number("SELECT count(*) FROM child"), 1);

    let target = MySql::shared().database().with(FAMILY).with(rows);
    for (grant, reason) in [("ALL ON parent", "every foreign key"), ("SELECT, DELETE ON *.*", "refer to it")] {
        Job::new(&source, &Url(target.account(grant, "")), &["--table", "parent"]).repair(APPLY).exits(1).says(reason);
        assert_eq!(target.number("SELECT count(*) FROM child"), 1);
    }
}

#[test]
fn a_value_that_does_not_fit_is_left_uncut_and_the_other_rows_are_repaired() {
    on_each_engine("SELECT 1", |source, target| {
        source.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'long'), (3, 'c')");
        target.sql("CREATE TABLE t (id int PRIMARY KEY, v varchar(2))");
        let job = Job::new(source, target, &[]);
        job.repair(APPLY).exits(1).says("too long");
        assert_eq!(job.differences_now(), ["missing 2"]);
    });
}

#[test]
fn keyless_tables_and_repeated_keys_are_left_by_name() {
    on_each_engine("CREATE TABLE t (id int, v int)", |source, target| {
        source.sql("INSERT INTO t VALUES (1, 1), (2, 2), (NULL, 3)");
        target.sql("INSERT INTO t VALUES (1, 1), (1, 1), (2, 0), (NULL, 0)");
        assert_eq!(Job::new(source, target, &[]).repair(APPLY).exits(1).says("has no key").total("repaired"), 0);
        let job = Job::new(source, target, &["--key", "id"]);
        job.repair(APPLY).exits(1).says("several rows");
        assert_eq!(job.differences_now(), ["extra 1"]);
    });
}

#[test]
fn a_target_that_is_one_of_the_sources_tables_is_refused() {
    let schema = Postgres::shared().schema().with(
        "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1);
         CREATE TABLE b (LIKE a INCLUDING ALL); CREATE TABLE c (LIKE a INCLUDING ALL)",
    );
    Job::new(&schema, &schema, &["--table", "a=b", "--table", "b=c"]).repair(APPLY).exits(2).says("never written to");
    assert_eq!(schema.number("SELECT count(*) FROM b"), 0);
}

#[test]
fn a_subscriber_and_a_standby_are_refused_unless_forced() {
    let (source, server) = (Postgres::shared().schema().with(ITEMS), Postgres::private());
    let target = server.schema().with(ITEMS).with(DRIFT);
    // Its publisher is the same server, so that it reaches nothing else.
    let url = &server.server.url;
    target.sql(&format!("CREATE SUBSCRIPTION feed CONNECTION '{url}' PUBLICATION p WITH (connect = false)"));
    target.sql(
        "INSERT INTO pg_subscription_rel SELECT oid, 'items'::regclass, 'r', '0/0' FROM pg_subscription;
         UPDATE pg_subscription SET subenabled = true",
    );
    let standby = server.standby();
    Job::new(&source, &standby.open("postgres", target.name()), &[]).repair(APPLY).exits(2).says("it is a standby");
    let job = Job::new(&source, &target, &[]);
    job.repair(APPLY).exits(2).says("subscription feed");
    assert_eq!(job.differences_now().len(), 3);
    job.repair(&[APPLY, &["--force"]].concat()).exits(0);
}

#[test]
fn a_running_mysql_replica_is_refused() {
    let server = MySql::private(&[]);
    let source = Postgres::shared().schema().with("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let target = server.database().with("CREATE TABLE t (id int PRIMARY KEY)");
    let (role, primary) =
        if MySql::is_mariadb() { ("SLAVE", "MASTER TO MASTER") } else { ("REPLICA", "REPLICATION SOURCE TO SOURCE") };
    // Only the thread that applies is started, so nothing connects.
    target.sql(&format!("CHANGE {primary}_HOST = '127.0.0.1'; START {role} SQL_THREAD"));
    let job = Job::new(&source, &target, &[]);
    job.repair(APPLY).exits(2).says("running replica");
    target.sql(&format!("STOP {role}"));
    job.is_repaired(false);
}

#[test]
fn an_incomplete_job_is_repaired_as_far_as_it_goes_before_and_after_a_rerun() {
    let (source, target) = drifted_pair();
    let other = Postgres::shared().schema().with(ITEMS);
    let (account, user) = (other.reader(), Rowcall::new());
    other.sql(&format!("ALTER ROLE {} NOLOGIN", account.user));
    let job = user.compare_urls([source.url(), target.url(), account.url()]).run().exits(2).job();
    user.command(["repair", &job, "--delete-extra"]).run().exits(0).says("is incomplete");
    other.sql(&format!("ALTER ROLE {} LOGIN", account.user));
    user.job("rerun", &job).run().exits(1);
    assert_eq!(user.command(["repair", &job]).args(APPLY).run().exits(0).total("repaired"), 3);
}
