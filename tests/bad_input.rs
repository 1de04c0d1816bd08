//! Bad input exits 2 and names its cause. The harness also checks every command's output for passwords.

use std::net::{Ipv4Addr, TcpListener};

use crate::support::{ITEMS, PASSWORD_PREFIX, Postgres, Relay, Rowcall, Side, pair};

/// Compares two equal tables with each set of flags, which must fail with that cause.
#[track_caller]
fn assert_refused(cases: &[(&[&str], &str)]) {
    let (source, target) = pair(&format!("{ITEMS} ALTER TABLE items ADD made timestamp"));
    let rowcall = Rowcall::new();
    for (args, cause) in cases {
        rowcall.compare(&source, &target).args(*args).run().fails_with(cause);
    }
}

#[test]
fn an_unknown_table_is_refused() {
    assert_refused(&[
        (&["--table", "itmes"], "itmes"),
        (&["--table", "items", "--table", "ghost"], "ghost"),
        (&["--table", "log_*"], "log_*"),
        (&["--table", "nowhere.items"], "nowhere"),
    ]);
}

#[test]
fn an_unknown_column_is_refused() {
    for flag in ["--key", "--columns", "--ignore", "--time-column"] {
        assert_refused(&[(&["--table", "items", flag, "paylaod"], "paylaod")]);
    }
    assert_refused(&[(&["--table", "items", "--tolerate", "paylaod:case"], "paylaod")]);
}

#[test]
fn a_bad_window_is_refused() {
    assert_refused(&[
        (&["--time-column", "made", "--from", "2031-03-02", "--to", "2031-03-01"], "2031-03-02"),
        (&["--time-column", "made", "--from", "2031-02-30"], "2031-02-30"),
        (&["--time-column", "made", "--to", "soon"], "soon"),
        (&["--time-column", "made", "--from", "-5m"], "min"),
        (&["--time-column", "payload", "--from", "2031-03-01"], "payload"),
        (&["--time-column", "made", "--time-zone", "Mars/Olympus"], "Mars/Olympus"),
        (&["--from", "2031-03-01"], "--time-column"),
    ]);
}

#[test]
fn bad_sql_is_refused() {
    assert_refused(&[
        (&["--where", "id >"], "syntax error"),
        (&["--where", "colour = 'red'"], "colour"),
        (&["--where", "payload"], "boolean"),
        (&["--where", "1 / (id - 900) = 0"], "division by zero"),
        (&["--where", " "], "--where"),
    ]);
}

#[test]
fn a_filter_cannot_write() {
    let (source, target) = pair(ITEMS);
    let schema = source.name();
    source.sql(&format!(
        "CREATE FUNCTION wipe() RETURNS boolean LANGUAGE sql AS 'DELETE FROM {schema}.items; SELECT true'"
    ));
    Rowcall::new()
        .compare(&source, &target)
        .args(["--where", &format!("{schema}.wipe()")])
        .run()
        .fails_with("read-only");
    assert_eq!(source.number("SELECT count(*) FROM items"), 1000);
}

#[test]
fn a_bad_url_is_refused() {
    let (source, target) = pair(ITEMS);
    let url = target.url();
    for (url, cause) in [
        (target.address.url_with("sslmood=require"), "parameter"),
        (target.address.url_with("sslmode=always"), "sslmode"),
        (url.replace("/postgres?", "/no_such_database?"), "no_such_database"),
        (url.replace("postgres://", "oracle://"), "postgres"),
    ] {
        Rowcall::new().compare_urls([source.url(), url]).run().fails_with(cause);
    }
}

#[test]
fn a_url_that_names_an_unknown_schema_is_refused() {
    let (source, target) = pair(ITEMS);
    let misspelt = target.url().replace(target.name(), "nowhere");
    for urls in [[&misspelt, &source.url()], [&source.url(), &misspelt]] {
        Rowcall::new().compare_urls(urls).run().fails_with("nowhere");
    }
}

#[test]
fn a_wrong_password_is_tried_once() {
    let (source, target) = pair(ITEMS);
    for wrong_side in [0, 1] {
        let mut accounts = [source.reader(), target.reader()];
        accounts[wrong_side].password += "-wrong";
        let urls = accounts.each_ref().map(|account| account.url());
        Rowcall::new().compare_urls(urls).args(["--shard-rows", "10"]).run().fails_with("password");
        let refusal = format!("password authentication failed for user \"{}\"", accounts[wrong_side].user);
        assert_eq!(Postgres::shared().server.log().matches(&refusal).count(), 1);
    }
}

#[test]
fn a_port_where_nothing_listens_is_named() {
    let (source, target) = pair(ITEMS);
    // Bound and not listening, so it refuses connections and no other test can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    let closed = target.address.with_port(port).url();
    for urls in [[source.url(), closed.clone()], [closed, source.url()]] {
        Rowcall::new().compare_urls(urls).run().fails_with(&port.to_string());
    }
}

#[test]
fn a_host_that_never_answers_is_given_up_on() {
    let (source, target) = pair(ITEMS);
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = silent.local_addr().unwrap().port();
    let urls = [source.url(), target.address.with_port(port).url_with("connect_timeout=2")];
    Rowcall::new().compare_urls(urls).run().fails_with(&port.to_string());
}

#[test]
fn the_same_table_on_both_sides_is_refused_however_it_is_addressed() {
    let (source, other) = pair(ITEMS);
    let rowcall = Rowcall::new();
    let relay = Relay::to(source.address.port);
    for url in [source.url(), source.reader().url(), source.address.with_port(relay.port).url()] {
        rowcall.compare_urls([source.url(), url]).run().fails_with("same table");
    }
    let qualified = format!("{}.items", source.name());
    rowcall.compare(&source, &other).args(["--table", &format!("items={qualified}")]).run().fails_with("same table");
}

#[test]
fn rows_hidden_by_row_security_are_an_error_on_either_side() {
    let (open, guarded) = pair(ITEMS);
    open.sql("DELETE FROM items WHERE id > 10");
    guarded.sql("ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON items USING (id <= 10)");
    let [open, guarded] = [open.url(), guarded.reader().url()];
    for urls in [[&open, &guarded], [&guarded, &open]] {
        Rowcall::new().compare_urls(urls).run().fails_with("security");
    }
}

#[test]
fn a_table_that_the_account_may_not_read_is_incomplete_and_the_others_are_compared() {
    let (source, target) = pair(ITEMS);
    let reader = target.reader();
    for side in [&source, &target] {
        side.sql("CREATE TABLE salaries (id int PRIMARY KEY)");
    }
    let outcome = Rowcall::new().compare_urls([source.url(), reader.url()]).run().fails_with("salaries");
    assert_eq!(outcome.each("verdict"), ["equal", "incomplete"]);
}

#[test]
fn no_password_reaches_the_state_folder_or_the_most_verbose_log() {
    let (source, target) = pair(ITEMS);
    let rowcall = Rowcall::new();
    let reader = target.reader();
    let in_parameter = reader.with_password("").url_with(&format!("password={}", reader.password));
    let job = rowcall.compare_urls([source.url(), in_parameter]).env("RUST_LOG", "trace").run().exits(0).job();
    let wrong = reader.with_password(&format!("{PASSWORD_PREFIX}-wrong")).url();
    rowcall.command(["compare", &source.url(), &wrong]).env("RUST_LOG", "trace").run().exits(2);
    for verb in ["show", "report"] {
        rowcall.job(verb, &job).json().run().exits(0);
    }
    let stored = rowcall.stored_text();
    assert!(stored.contains(&reader.user) && !stored.contains(PASSWORD_PREFIX));
}
