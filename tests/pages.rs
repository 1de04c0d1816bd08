//! Reports as HTML, Markdown and JUnit, the coordinator's web pages, and shell completions.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::{CLIENT_TOKEN, Cluster, Rowcall, Schema, Side, WORKER_TOKEN, drifted_pair, pair};

const TABLE: &str = "\"=<img src=x>|`\u{1}\u{ffff}]]>\"";
const COLUMN: &str = "\"@</table><script>alert(1)</script>\"";

fn hostile_pair() -> (Schema, Schema) {
    let (source, target) = pair(&format!(
        "CREATE TABLE {TABLE} (id text PRIMARY KEY, {COLUMN} text);
         INSERT INTO {TABLE} VALUES ('=private<iframe>', '+private'), ('same', '')"
    ));
    target.sql(&format!("UPDATE {TABLE} SET {COLUMN} = '<svg onload=alert(2)>private' WHERE id <> 'same'"));
    (source, target)
}

fn render(user: &Rowcall, job: &str, format: &str) -> String {
    user.job("report", job).args(["--format", format]).run().exits(0).stdout
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

/// The attributes of the JUnit suite, which its test cases must bear out.
fn junit_counts(xml: &str) -> [usize; 3] {
    let document = roxmltree::Document::parse(xml).unwrap();
    [("tests", "testcase"), ("failures", "failure"), ("errors", "error")].map(|(attribute, element)| {
        let found = document.descendants().filter(|node| node.has_tag_name(element)).count();
        assert_eq!(document.root_element().attribute(attribute), Some(&*found.to_string()));
        found
    })
}

fn request(cluster: &Cluster, method_and_path: &str, password: &str) -> String {
    let mut socket = TcpStream::connect(cluster.url.trim_start_matches("http://")).unwrap();
    let login = BASE64_STANDARD.encode(format!("anyone:{password}"));
    let headers = format!("Host: localhost\r\nAuthorization: Basic {login}\r\nConnection: close");
    socket.write_all(format!("{method_and_path} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn a_browser_logs_in_and_shows_hostile_names_and_values_as_text() {
    let (source, target) = hostile_pair();
    let cluster = Cluster::start(1);
    let job = cluster.client.compare(&source, &target).run().exits(1).job();
    let url = format!("{}/jobs/{job}", cluster.url.replace("//", &format!("//anyone:{CLIENT_TOKEN}@")));
    let mut browser = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/test-browser"));
    let browser = browser.args(["--enable-logging=stderr", "--dump-dom", &url]).output().unwrap();
    let (dom, log) = (String::from_utf8_lossy(&browser.stdout), String::from_utf8_lossy(&browser.stderr));
    assert!(browser.status.success() && !log.contains("Content Security Policy"), "{log}");
    assert_holds(
        &dom,
        &[
            "<h1>different</h1>",
            r"<th>=&lt;img src=x&gt;|`\u{1}\u{ffff}]]&gt;</th>",
            "<th>@&lt;/table&gt;&lt;script&gt;alert(1)&lt;/script&gt;</th>",
            "<td>'=private&lt;iframe&gt;'</td><td>'+private' → <mark>'&lt;svg onload=alert(2)&gt;private'</mark>",
        ],
    );
    assert!(["<img", "<script", "<iframe", "<svg onload"].iter().all(|tag| !dom.contains(tag)), "{dom}");

    let live = request(&cluster, &format!("GET /jobs/{job}"), CLIENT_TOKEN);
    let live = live.split_once("\r\n\r\n").unwrap().1.replace(r#"<a href="../">All jobs</a>"#, "");
    assert_eq!(live, render(&cluster.client, &job, "html"));
    let list = request(&cluster, "GET /", CLIENT_TOKEN);
    assert_holds(&list, &[&format!("/jobs/{job}"), "badge different", "<th>Joined</th>"]);
    assert!(!list.contains("<img"), "{list}");
}

#[test]
fn the_pages_need_the_client_token_and_follow_a_running_job() {
    let (source, target) = drifted_pair();
    let cluster = Cluster::start(0);
    let job = cluster.submit(&[&source.url(), &target.url()]);
    let page = format!("GET /jobs/{job}");
    for (path, password) in [("GET /", ""), (&page, "wrong"), (&page, WORKER_TOKEN), ("GET /before/0", "")] {
        assert_holds(&request(&cluster, path, password), &["HTTP/1.1 401", "www-authenticate: Basic"]);
    }
    assert_holds(&request(&cluster, &page, CLIENT_TOKEN), &["<h1>incomplete</h1>", "still running", "\"refresh\""]);
    assert_holds(&request(&cluster, "GET /", CLIENT_TOKEN), &["badge running", "No worker", "no-store"]);
    assert_holds(&request(&cluster, "GET /jobs/none", CLIENT_TOKEN), &["HTTP/1.1 404"]);
    assert_holds(&request(&cluster, "POST /", CLIENT_TOKEN), &["HTTP/1.1 405"]);
    assert_holds(&request(&cluster, "POST /rowcall.v1.Jobs/ListJobs", CLIENT_TOKEN), &["grpc-status: 16"]);
    assert_eq!(junit_counts(&render(&cluster.client, &job, "junit")), [1, 0, 1]);
}

#[test]
fn markdown_junit_and_csv_keep_hostile_text_as_text() {
    let ((source, target), user) = (hostile_pair(), Rowcall::new());
    let job = user.compare(&source, &target).run().exits(1).job();
    let (markdown, junit) = (render(&user, &job, "markdown"), render(&user, &job, "junit"));
    assert_holds(&markdown, &["# rowcall: different", r"| `` =<img src=x>\|`\\u{1}\\u{ffff}]]> `` | "]);
    assert_eq!(junit_counts(&junit), [1, 1, 0]);
    assert!(!markdown.contains("private") && !junit.contains("private"), "{markdown}{junit}");

    let csv = user.job("diffs", &job).args(["--format", "csv"]).run().exits(0).stdout;
    let record = csv::Reader::from_reader(csv.as_bytes()).records().next().unwrap().unwrap();
    assert_holds(record.as_slice(), &["=<img", "@</table>", "=private", "+private"]);
    assert!(record.iter().all(|cell| !cell.starts_with(['=', '+', '-', '@', '\t', '\r'])), "{csv}");
}

#[test]
fn an_unread_table_is_no_pass_in_any_format_and_its_error_quotes_no_value_where_none_may_show() {
    let (source, target) = pair("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, '1')");
    target.sql("UPDATE t SET v = 'private'");
    let user = Rowcall::new();
    let job = user.compare(&source, &target).args(["--where", "v::int > 0"]).run().exits(2).job();
    let [html, markdown, junit] = ["html", "markdown", "junit"].map(|format| render(&user, &job, format));
    assert_holds(&html, &["<h1>incomplete</h1>", "not a pass", "Not checked", "shade0 unread", "private"]);
    assert_holds(&markdown, &["# rowcall: incomplete", "22P02", "v::int > 0"]);
    assert!(junit_counts(&junit)[2] > 0);
    assert!(!markdown.contains("private") && !junit.contains("private"), "{markdown}{junit}");
}

#[test]
fn the_shard_map_is_bounded_and_no_values_leaves_only_the_mark() {
    let ((source, target), user) = (drifted_pair(), Rowcall::new());
    let job = user.compare(&source, &target).args(["--shard-rows", "10", "--no-values"]).run().exits(1).job();
    let html = render(&user, &job, "html");
    assert_eq!(html.matches("title=\"shard").count(), 64);
    assert_holds(&html, &["shade3\" title=\"shards 1 to 2", "3 of 3 differences", "<mark>differs</mark>"]);
    assert!(!html.contains("edited"), "{html}");
}

#[test]
fn bash_completes_commands() {
    let script = Rowcall::new().command(["completions", "bash"]).run().exits(0).stdout;
    let user = Rowcall::new();
    let complete = "COMP_WORDS=(rowcall job repo) COMP_CWORD=2; _rowcall rowcall repo job; echo \"${COMPREPLY[@]}\"";
    user.write_private("complete", &format!("{script}\n{complete}"));
    assert_eq!(Command::new("bash").arg(user.path("complete")).output().unwrap().stdout, b"report\n");
}

#[test]
fn counts_and_rechecks_say_how_little_they_read() {
    let ((source, target), user) =
        (pair("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"), Rowcall::new());
    target.sql("UPDATE t SET id = 2");
    let counted = user.command(["compare", &source.url(), &target.url(), "--counts"]).json().run().exits(0).job();
    let html = render(&user, &counted, "html");
    assert_holds(&html, &["<h1>counts-equal</h1>", "Only row counts were compared", "source rows counted"]);
    assert!(!html.contains("</b>missing"), "{html}");

    let job = user.compare(&source, &target).run().exits(1).job();
    target.sql("UPDATE t SET id = 1");
    let rechecked = user.job("recheck", &job).json().run().exits(0).job();
    assert_holds(&render(&user, &rechecked, "html"), &["<h1>rechecked</h1>", "Only the keys that had differed"]);
}

#[test]
fn junit_fails_where_only_the_job_as_a_whole_differs() {
    let ((source, target), user) = (pair("CREATE TABLE t (id int PRIMARY KEY)"), Rowcall::new());
    target.sql("CREATE TABLE surplus ()");
    let job = user.compare(&source, &target).args(["--fail-on", "structure"]).run().exits(1).job();
    assert_eq!(junit_counts(&render(&user, &job, "junit")), [2, 1, 0]);
}
