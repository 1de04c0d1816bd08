use secrecy::ExposeSecret;

use super::*;

const SAMPLE: &str = "databases:
  main:
    url: postgres://app@db1/shop
    schema: 2024
    description: Orders
    enabled: no
    password: {file: secrets/main}
";

fn parse(yaml: impl AsRef<[u8]>) -> Result<Config> {
    Config::parse(yaml.as_ref(), Path::new("/etc/rowcall"))
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let main = ConfiguredDatabase {
        name: "main".into(),
        url: "postgres://app@db1/shop".into(),
        url_line: 3,
        schema: Some("2024".into()),
        description: Some("Orders".into()),
        enabled: false,
        password: Some(SecretSource::File("/etc/rowcall/secrets/main".into())),
    };
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [SAMPLE.into(), windows.into_bytes(), utf16] {
        assert_eq!(parse(bytes).unwrap().databases, std::slice::from_ref(&main));
    }
    for empty in ["", "# nothing yet\n", "databases:\n"] {
        assert_eq!(parse(empty).unwrap().databases, []);
    }
}

#[test]
fn an_error_gives_the_line_and_the_fix_and_never_a_password() {
    let mut faults = Vec::new();
    for (right, wrong, line, fix) in [
        ("{file: secrets/main}", "hush", 7, "{env: VARIABLE}"),
        ("{file: secrets/main}", "{value:hush}", 7, "env, file"),
        ("{file: secrets/main}", "{env: $hush}", 7, "without $"),
        ("{file: secrets/main}", "{env: A, file: b}", 7, "either"),
        ("{file: secrets/main}", "*hush", 7, "not valid YAML"),
        ("{file: secrets/main}", "!hush", 7, "not valid YAML"),
        ("password: {file: secrets/main}", "pasword: hush", 7, "did you mean password?"),
        ("app@", "app:hush@", 3, "holds a password"),
        ("/shop", "/shop?Password=hush", 3, "holds a password"),
        ("/shop", "/${NAME}", 3, "not expanded"),
        ("enabled: no", "enabled: hush", 6, "true or false"),
        ("enabled: no", "enabled:", 6, "true or false"),
        ("enabled: no", "schema: hush", 6, "twice"),
        ("    schema", "\tschema", 3, "this line or the next"),
        ("  main:", "  app:hush@db:", 3, "letters, digits"),
        ("databases:", "database:", 1, "did you mean databases?"),
        ("databases:", "databases:\n  MAIN: {url: u}", 4, "letter case"),
    ] {
        let message = parse(SAMPLE.replace(right, wrong)).err().map(|error| error.message).unwrap_or_default();
        if !message.starts_with(&format!("line {line}: ")) || !message.contains(fix) || message.contains("hush") {
            faults.push((wrong, message));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn a_password_is_one_line_with_its_blanks() {
    for saved in [" a b ", " a b \n", "\u{feff} a b \r\n\r\n"] {
        assert_eq!(read_password(saved.as_bytes()).unwrap().expose_secret(), " a b ");
    }
    for refused in [&b"\n"[..], b"a\nb", b"\xff\xfea\0", b"a\0b\0", &[b'a'; 20_000]] {
        assert!(read_password(refused).is_err());
    }
}

const JOB: &str = "jobs:
  nightly:
    compare:
      source: main
      targets: [copy]
      method: rows
      shard_rows: 10
      max_duration: 2h
      tables:
        orders:
          tolerate: [case]
";

#[test]
fn an_error_in_a_job_gives_the_line_and_the_fix() {
    assert_eq!(parse(JOB).unwrap().job("NIGHTLY").unwrap().shard_rows, Some(10));
    let mut faults = Vec::new();
    for (right, wrong, line, fix) in [
        ("source: main", "source: postgres://app:hush@db/shop", 4, "under databases"),
        ("[copy]", "copy", 5, "[a, b]"),
        ("[copy]", "[]", 5, "at least one"),
        ("method: rows", "method: hush", 6, "auto, rows, hash"),
        ("method: rows", "exlude: [a]", 6, "did you mean exclude?"),
        ("method: rows", "include: []", 6, "at least one"),
        ("method: rows", "from: -1d", 6, "time_column"),
        ("method: rows", "where: ''", 6, "empty"),
        ("rows: 10", "rows: 1,000", 7, "whole number"),
        ("rows: 10", "rows: 0", 7, "at least 1"),
        ("2h", "hush", 8, "such as 90s"),
        ("[case]", "[hush]", 11, "trailing-spaces"),
    ] {
        let message = parse(JOB.replace(right, wrong)).err().map(|error| error.message).unwrap_or_default();
        if !message.starts_with(&format!("line {line}: ")) || !message.contains(fix) || message.contains("hush") {
            faults.push((wrong, message));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

const ROUTINE: &str = "jobs:
  nightly:
    compare: {source: main, targets: [copy]}
    schedule: {cron: 0 2 * * *, time_zone: Asia/Shanghai, missed: skip}
    alerts: {chat: [difference, recovery], mail: [always]}
channels:
  chat: {feishu: {url: {env: CHAT}}}
  mail: {email: {host: smtp.example, user: me, password: {file: mail}, from: a@example, to: [b@example]}}
judges:
  sums: {command: [./judge, 5], timeout: 2min}
";

#[test]
fn an_error_in_a_schedule_channel_or_judge_gives_the_line_and_the_fix() {
    let judge = parse(ROUTINE).unwrap().judge("SUMS").unwrap();
    assert_eq!((&*judge.program, &*judge.arguments[0], judge.timeout.as_secs()), ("./judge", "5", 120));
    let mut faults = Vec::new();
    for (right, wrong, line, fix) in [
        ("0 2 * * *", "hush", 4, "not a cron expression"),
        ("0 2 * * *", "0 24 * * *", 4, "not a cron expression"),
        ("0 2 * * *", "0 2 30 2 *", 4, "matches no date"),
        ("0 2 * * *", "0 0 2 * * 1", 4, "ambiguous"),
        ("{cron: 0 2 * * *, time_zone: Asia/Shanghai, missed: skip}", "0 2 * * *", 4, "{cron: "),
        ("Asia/Shanghai", "hush", 4, "unknown time zone"),
        ("skip", "hush", 4, "run-once, skip"),
        ("{chat: [", "{hush: [", 5, "under channels"),
        ("[always]", "[]", 5, "at least one"),
        ("[always]", "[hush]", 5, "difference, error, recovery, always"),
        ("{env: CHAT}", "'https://chat.example/hush'", 7, "{env: VARIABLE}"),
        ("{feishu:", "{command: [a], feishu:", 7, "one of feishu"),
        ("{feishu:", "{timeout: 1s, feishu:", 7, "only to a command"),
        ("smtp.example", "'smtp.example:25'", 8, "port as port"),
        ("user: me", "user: me, port: 70000", 8, "65535"),
        ("user: me", "user: me, tls: none", 8, "unencrypted"),
        ("user: me", "port: 25", 8, "both user and password"),
        ("[./judge, 5]", "[]", 10, "PROGRAM"),
        ("2min", "hush", 10, "such as 90s"),
    ] {
        let message = parse(ROUTINE.replace(right, wrong)).err().map(|error| error.message).unwrap_or_default();
        if !message.starts_with(&format!("line {line}: ")) || !message.contains(fix) || message.contains("hush") {
            faults.push((wrong, message));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_committed_json_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../rowcall.schema.json");
    let schema = serde_json::to_string_pretty(&schemars::schema_for!(Written)).unwrap() + "\n";
    if std::env::var_os("ROWCALL_RECORD").is_some() {
        std::fs::write(path, &schema).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == schema, "run this test with ROWCALL_RECORD=1");
}
