//! Tokens, TLS, and what a client's URL or filter may not do.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::Code;

use crate::support::{
    CLIENT_TOKEN, Cluster, DRIFTED, ITEMS, MySql, PASSWORD_PREFIX, Postgres, Rowcall, Side, WORKER_TOKEN, announced,
    drifted_pair, grpc, issue, pair,
};

const COORDINATOR: [&str; 3] = ["coordinator", "--listen", "127.0.0.1:0"];

fn methods(descriptors: &[u8]) -> Vec<String> {
    let mut paths = Vec::new();
    for file in FileDescriptorSet::decode(descriptors).unwrap().file {
        for service in &file.service {
            let prefix = format!("/{}.{}", file.package(), service.name());
            paths.extend(service.method.iter().map(|method| format!("{prefix}/{}", method.name())));
        }
    }
    assert!(!paths.is_empty());
    paths
}

#[test]
fn every_call_but_health_refuses_a_missing_wrong_or_other_role_token() {
    let cluster = Cluster::start(0);
    let code = |method: &str, header: Option<&str>| {
        grpc::call::<()>(&cluster.url, method, header).map_or_else(|status| status.code(), |_| Code::Ok)
    };
    let guarded = [
        rowcall_proto::DESCRIPTORS,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    for method in guarded.into_iter().flat_map(methods) {
        let (own, other) =
            if method.contains(".Workers/") { (WORKER_TOKEN, CLIENT_TOKEN) } else { (CLIENT_TOKEN, WORKER_TOKEN) };
        assert_eq!(code(&method, None), Code::Unauthenticated, "{method}");
        for wrong in ["Bearer".into(), format!("Bearer {own}x"), format!("Bearer {}", &own[..20]), own.into()] {
            assert_eq!(code(&method, Some(&wrong)), Code::Unauthenticated, "{method} with {wrong}");
        }
        assert_eq!(code(&method, Some(&format!("Bearer {other}"))), Code::PermissionDenied, "{method}");
        let admitted = code(&method, Some(&format!("Bearer {own}")));
        assert!(matches!(admitted, Code::Ok | Code::InvalidArgument | Code::NotFound), "{method}: {admitted:?}");
    }
    assert_eq!(code("/rowcall.v2.Future/Call", None), Code::Unauthenticated);
    for method in methods(tonic_health::pb::FILE_DESCRIPTOR_SET) {
        assert_eq!(code(&method, None), Code::Ok, "{method}");
    }

    cluster.client.command(["job", "list"]).env("ROWCALL_TOKEN", WORKER_TOKEN).run().exits(2).says("ROWCALL_TOKEN");
    let worker = cluster.client.command(["worker"]).env("ROWCALL_WORKER_TOKEN", CLIENT_TOKEN);
    worker.run().exits(2).says("ROWCALL_WORKER_TOKEN");
}

#[test]
fn with_no_token_set_only_the_coordinators_own_user_gets_in_and_only_over_loopback() {
    let (source, target) = drifted_pair();
    let user = Rowcall::new();
    let mut coordinator = user.command(COORDINATOR).spawn();
    let url = format!("http://{}", announced(&mut coordinator, "listening on"));
    let _worker = user.command(["worker", "--coordinator", &url]).spawn();
    assert_eq!(user.compare(&source, &target).args(["--coordinator", &url]).run().exits(1).listed(), DRIFTED);
    for file in ["state/client.token", "state/worker.token"] {
        assert_eq!(fs::metadata(user.path(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    Rowcall::client_of(&url).command(["job", "list"]).run().exits(2).says("ROWCALL_TOKEN is not set");
    let anonymous = grpc::call::<()>(&url, "/rowcall.v1.Jobs/ListJobs", None);
    assert_eq!(anonymous.unwrap_err().code(), Code::Unauthenticated);

    // This address reaches the same listener, but is not spelled as loopback.
    let list = || user.command(["job", "list", "--coordinator", &url.replace("127.0.0.1", "0.0.0.0")]);
    let token = fs::read_to_string(user.path("state/client.token")).unwrap() + "\r\n";
    list().env("ROWCALL_TOKEN", &token).run().exits(2).says("unencrypted");
    list().env("ROWCALL_MESH", "1").run().exits(2).says("set ROWCALL_TOKEN");
    list().env("ROWCALL_MESH", "1").env("ROWCALL_TOKEN", &token).run().exits(0);
}

#[test]
fn a_coordinator_does_not_start_unprotected() {
    let user = Rowcall::new();
    let start = || user.command(COORDINATOR);
    user.command(["coordinator", "--listen", "0.0.0.0:0"]).run().exits(2).says("--tls-cert");
    start().env("ROWCALL_TOKEN", "hush").run().exits(2).says("at least 16");
    start().env("ROWCALL_TOKEN", CLIENT_TOKEN).env("ROWCALL_WORKER_TOKEN", CLIENT_TOKEN).run().exits(2).says("differ");
    for name in ["a", "b"] {
        issue(&user.path(""), name, name, None, None);
    }
    start().args(["--tls-cert", "a.crt"]).run().exits(2).says("--tls-key");
    start().args(["--tls-cert", "a.key", "--tls-key", "a.crt"]).run().exits(2).says("no certificate");
    start().args(["--tls-cert", "a.crt", "--tls-key", "b.key"]).run().exits(2).says("and its key");
}

#[test]
fn a_job_runs_over_tls_and_only_with_a_trusted_certificate_for_that_name() {
    let (source, target) = drifted_pair();
    let user = Rowcall::new();
    for authority in ["ca", "other-ca"] {
        issue(&user.path(""), authority, authority, None, None);
    }
    issue(&user.path(""), "server", "server", Some("ca"), Some("IP:127.0.0.1"));
    let mut coordinator =
        user.command(COORDINATOR).args(["--tls-cert", "server.crt", "--tls-key", "server.key"]).spawn();
    let url = format!("https://{}", announced(&mut coordinator, "listening on"));
    let _worker = user.command(["worker", "--coordinator", &url]).env("ROWCALL_CA_FILE", "ca.crt").spawn();
    let compare = user.compare(&source, &target).args(["--coordinator", &url, "--ca-file", "ca.crt"]);
    assert_eq!(compare.run().exits(1).listed(), DRIFTED);

    let list = |url: &str| user.command(["job", "list", "--coordinator", url]);
    list(&url).env("SSL_CERT_FILE", "ca.crt").run().exits(0);
    list(&url).env("SSL_CERT_FILE", "other-ca.crt").run().exits(2).says("UnknownIssuer");
    list(&url).env("SSL_CERT_FILE", "ca.crt").args(["--ca-file", "other-ca.crt"]).run().exits(2).says("UnknownIssuer");
    let other_name = list(&url.replace("127.0.0.1", "localhost")).args(["--ca-file", "ca.crt"]);
    other_name.run().exits(2).says("not valid for name");
    list(&url.replace("https", "http")).run().exits(2);
}

#[test]
fn a_coordinator_opens_no_unix_socket_for_a_client_but_does_for_its_own_configuration() {
    let (source, target) = drifted_pair();
    let folder = Postgres::shared().server.folder.to_str().unwrap().replace('/', "%2F");
    let socket = source.address.with_password("").url().replace("127.0.0.1", &folder);
    let host = Rowcall::new();
    host.write_private("password", &source.address.password);
    host.write_private(
        "rowcall.yaml",
        &format!("databases: {{own: {{url: '{socket}', password: {{file: password}}}}}}"),
    );
    let cluster = Cluster::start_on(host, 1, &[]);
    let client = &cluster.client;
    client.command(["db", "add", "copy", &target.url()]).run().exits(0);
    for args in [
        &["compare", &socket, "copy"][..],
        &["db", "test", &socket],
        &["db", "add", "main", &socket],
        &["db", "edit", "copy", "--url", &socket],
    ] {
        client.command(args).run().exits(2).says("no Unix socket");
    }
    assert_eq!(client.compare_urls(["own", "copy"]).run().exits(1).listed(), DRIFTED);
}

#[track_caller]
fn assert_filters_fail(source: &dyn Side, target: &dyn Side, filters: &[&str]) {
    let rowcall = Rowcall::new();
    let compare = |filter| rowcall.compare(source, target).args(["--table", "items", "--where", filter]).run();
    let rows = source.number("SELECT count(*) FROM items");
    compare("id > 0").exits(0);
    for filter in filters {
        let outcome = compare(filter);
        assert!(outcome.status == Some(2) && outcome.report()["verdict"] == "incomplete", "{filter}: {outcome}");
        assert_eq!([source, target].map(|side| side.number("SELECT count(*) FROM items")), [rows; 2], "{filter}");
    }
}

const SECOND_STATEMENTS: [&str; 3] = [
    "true; DELETE FROM items",
    "true); COMMIT; SET SESSION TRANSACTION READ WRITE; DELETE FROM items; COMMIT; SELECT (1",
    "true) OR (true",
];

#[test]
fn a_filter_neither_writes_nor_runs_a_second_statement_on_postgres() {
    let (source, target) = pair(&format!(
        "{ITEMS} CREATE SEQUENCE numbers;
         CREATE FUNCTION wipe() RETURNS boolean LANGUAGE sql AS 'DELETE FROM items; SELECT true'"
    ));
    let writes = [
        "nextval('numbers') > 0",
        "CASE WHEN set_config('transaction_read_only', 'off', true) = 'off' THEN wipe() END",
        "id IN (WITH gone AS (DELETE FROM items RETURNING id) SELECT id FROM gone)",
        "id IN (SELECT id FROM items FOR UPDATE)",
    ];
    assert_filters_fail(&source, &target, &[&SECOND_STATEMENTS[..], &writes].concat());
    assert_eq!(source.number("SELECT nextval('numbers')"), 1);
}

#[test]
fn a_filter_neither_writes_nor_runs_a_second_statement_on_mysql() {
    let [source, target] = [(); 2].map(|()| {
        MySql::shared().database().with(
            "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1), (2);
             CREATE TABLE notes (id int) ENGINE = MyISAM;\nDELIMITER //
             CREATE FUNCTION note() RETURNS int DETERMINISTIC BEGIN INSERT INTO notes VALUES (1); RETURN 1; END//",
        )
    });
    let writes = [&format!("{}.note()", source.name), "true) INTO OUTFILE 'copied' #"];
    assert_filters_fail(&source, &target, &[&SECOND_STATEMENTS[..], &writes].concat());
    assert_eq!(source.number("SELECT count(*) FROM notes"), 0);
}

#[test]
fn a_client_generated_in_python_runs_a_job_and_no_reply_holds_a_password() {
    let (source, target) = drifted_pair();
    let cluster = Cluster::start(1);
    let folders = std::env::var_os("PATH").unwrap();
    let tools = std::env::split_paths(&folders).find(|folder| folder.join("python-grpc-tools-protoc").exists());
    let output = Command::new(tools.expect("grpcio-tools; scripts/test installs it").join("python"))
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients/client.py"))
        .args([cluster.url.trim_start_matches("http://"), &source.url(), &target.url()])
        .env("ROWCALL_TOKEN", CLIENT_TOKEN)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let replies = String::from_utf8(output.stdout).unwrap();
    assert!(replies.contains("127.0.0.1") && !replies.contains(PASSWORD_PREFIX), "{replies}");
}
