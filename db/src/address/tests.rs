use std::fs;
use std::os::unix::fs::PermissionsExt;

use secrecy::ExposeSecret;
use tempfile::TempDir;

use super::*;

fn environment(variables: &[(&str, &str)]) -> Environment {
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Environment { variables, home: None, user: Some("me".into()) }
}

/// A home folder that holds these files, each with its contents and mode.
fn home(files: &[(&str, &str, u32)]) -> (TempDir, Environment) {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join(".postgresql")).unwrap();
    for (name, contents, mode) in files {
        let path = folder.path().join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(*mode)).unwrap();
    }
    let environment = Environment { home: Some(folder.path().into()), ..environment(&[]) };
    (folder, environment)
}

fn resolved(url: &str) -> Database {
    resolve("a", url, &environment(&[])).unwrap_or_else(|error| panic!("{url}: {error}"))
}

fn refusal(url: &str, environment: &Environment) -> String {
    resolve("a", url, environment).expect_err(url).message
}

fn password(database: &Database) -> Option<&str> {
    database.secrets.password.as_ref().map(|password| password.expose_secret())
}

fn sent(url: &str) -> Result<Database> {
    accept(Database { url: url.into(), ..Database::default() })
}

#[test]
fn every_spelling_gives_a_canonical_url_that_the_server_leaves_alone() {
    for (typed, canonical) in [
        ("postgres://h", "me@h:5432/me"),
        (" JDBC:PostgreSQL://H.Example:1/Db? ", "me@h.example:1/Db"),
        ("postgresql://u%40x:pw@h/d%2F%C3%A9+", "u%40x@h:5432/d%2F%C3%A9%2B"),
        ("postgres://u@corp:pw@h/d", "u%40corp@h:5432/d"),
        ("postgres://[::1]:7,b,[2001:db8::1]/d", "me@[::1]:7,b:5432,[2001:db8::1]:5432/d"),
        ("postgres://%2Fmy%20dir:9/d", "me@%2Fmy%20dir:9/d"),
        ("postgres:///d?host=/Run/pg&port=9", "me@%2FRun%2Fpg:9/d"),
        ("postgres://:1/d", "me@%2Fvar%2Frun%2Fpostgresql:1/d"),
        ("postgres://x@y:1/z?host=a,::1&port=2&user=u@v&dbname=d", "u%40v@a:2,[::1]:2/d"),
        ("postgres:///d?hostaddr=10.0.0.1", "me@10.0.0.1:5432/d?hostaddr=10.0.0.1"),
        ("postgres://a,b/d?hostaddr=,::1", "me@a:5432,b:5432/d?hostaddr=%2C%3A%3A1"),
        ("jdbc:postgresql://h/d?ssl=true&currentSchema=S", "me@h:5432/d?schema=S&sslmode=require"),
        ("postgres://h/d?sslmode=disable&ssl=true", "me@h:5432/d?sslmode=disable"),
        ("postgres://h/d?ssl=false&sslmode=&", "me@h:5432/d"),
        ("postgres://h/d?options=-c%20a=b&application_name=x", "me@h:5432/d?options=-c%20a%3Db&application_name=x"),
        ("postgres://h/d?connect_timeout=0", "me@h:5432/d?connect_timeout=0"),
        ("postgres://h/d?channel_binding=require", "me@h:5432/d?channel_binding=require"),
        ("postgres://h/d?target_session_attrs=standby", "me@h:5432/d?target_session_attrs=standby"),
    ] {
        let database = resolved(typed);
        assert_eq!(database.url, format!("postgres://{canonical}"));
        let accepted = accept(database.clone()).unwrap();
        assert_eq!((&accepted.url, password(&accepted)), (&database.url, password(&database)));
    }
}

#[test]
fn a_password_need_not_be_encoded() {
    for typed in ["p@ss", "p#ss", "p/ss", "p?ss", "p:ss", "12/ss", "p?s=s", "p?s&s", "@/?#:@", "p@s/s", "[p],ß"] {
        for query in ["", "?application_name=a@b"] {
            let database = resolved(&format!("postgres://u:{typed}@h:1/d{query}"));
            assert_eq!(password(&database), Some(typed));
            assert_eq!(database.url, resolved(&format!("postgres://u@h:1/d{query}")).url);
        }
    }
    assert_eq!(password(&resolved("postgres://u:p/ss@h")), Some("p/ss"));
    assert_eq!(password(&resolved("postgres://h:1/d?password=p@s/s?#")), Some("p@s/s?#"));
    assert_eq!(password(&resolved("postgres://u:%25%40@h")), Some("%@"));
}

#[test]
fn no_error_quotes_a_part_of_a_password() {
    for url in [
        "postgres://u:SECRET/d",
        "postgres://u:SECRET%zz@h/d",
        "postgres://u:SECRET%00@h/d",
        "postgres://u:1/SECRET@h",
        "postgres://u:SECRET@SECRET?SECRET=SECRET@h/d",
        "postgres://u:1?SECRET=SECRET@h/d",
        "postgres://u:SECRET@h:SECRET/d",
        "postgres://h/d?password=SECRET&SECRET",
        "postgres://h/d?password=SECRET&SECRET=SECRET",
        "postgres://h/d?password=SECRET&sslmode=SECRET",
        "postgres://h/d?pasword=SECRET@SECRET",
        "postgres://h;password=SECRET",
        "u:SECRET@h/d",
        "u:SECRET://@h/d",
        "host=h password=SECRET",
        "oracle://u:SECRET@h/d",
    ] {
        for message in [refusal(url, &environment(&[])), sent(url).unwrap_err().message] {
            assert!(!message.to_uppercase().contains("SECRET"), "{message}");
        }
    }
}

#[test]
fn a_bad_url_is_refused_with_the_fix() {
    for (url, advice) in [
        ("postgres://h/d?sslmdoe=require", "\"sslmdoe\"; did you mean sslmode?"),
        ("postgres://h/d?colour=red", "the known ones are host,"),
        ("postgres://h/d?useUnicode=true", "unknown parameter"),
        ("mysql://h/d?options=x", "no parameter options"),
        ("mysql://a,b/d", "one host"),
        ("mysql://h/d?verifyServerCertificate=true", "sslrootcert"),
        ("oracle://h/d", "mariadb://"),
        ("postgres://h/d?sslmode", "NAME=VALUE"),
        ("postgres://h/d?sslmode=on", "one of disable, allow"),
        ("postgres://h/d?connect_timeout=5s", "a number of seconds"),
        ("postgres://h:65536/d", "from 1 to 65535"),
        ("postgres://h/d?port=0", "from 1 to 65535"),
        ("postgres://::1/d", "[brackets]"),
        ("postgres://[::1/d", "[ADDRESS]:PORT"),
        ("postgres://a,b/d?port=1,2,3", "one for each host"),
        ("postgres://a,b/d?hostaddr=::1", "one address for each host"),
        ("postgres://a/d?hostaddr=b", "numeric"),
        ("postgres://u:p@h/d@x", "write @ as %40"),
        ("postgres://h/d?sslmode=verify-ca", "sslrootcert"),
        ("postgres://h/d?sslrootcert=system&sslmode=require", "verify-full"),
        ("postgres://h/d?sslrootcert=/absent/root.crt", "/absent/root.crt"),
    ] {
        let message = refusal(url, &environment(&[]));
        assert!(message.contains(advice), "{url}: {message}");
    }
}

#[test]
fn each_engine_has_its_own_port_and_parameters() {
    for (typed, canonical) in [
        ("jdbc:opengauss://h/d", "opengauss://me@h:5432/d"),
        ("jdbc:kingbase8://h/d?currentSchema=s", "kingbase://me@h:54321/d?schema=s"),
        ("mariadb://h", "mysql://me@h:3306/"),
        ("mysql://h/d?schema=s&ssl-mode=REQUIRED", "mysql://me@h:3306/s?sslmode=require"),
        ("mysql://localhost/d?socket=/run/my.sock", "mysql://me@%2Frun%2Fmy.sock:3306/d"),
        ("jdbc:MySQL://h:1/d?useSSL=false&serverTimezone=GMT%2B8&useUnicode=true", "mysql://me@h:1/d?sslmode=disable"),
        ("jdbc:mysql://h/d?useSSL=true&connectTimeout=1500", "mysql://me@h:3306/d?sslmode=require&connect_timeout=2"),
    ] {
        let database = resolved(typed);
        assert_eq!(database.url, canonical);
        assert_eq!(accept(database).unwrap().url, canonical);
    }
    assert_eq!(Address::parse(&resolved("mysql://h/d")).unwrap().database_id(), "h:3306/");
}

#[test]
fn mysql_takes_nothing_from_the_variables_and_files_of_postgres() {
    let (_folder, mut user) = home(&[(".pgpass", "*:*:*:*:stored", 0o600), (".postgresql/root.crt", "root", 0o644)]);
    user.variables = environment(&[("PGPORT", "9"), ("PGPASSWORD", "theirs")]).variables;
    let database = resolve("a", "mysql://h/d", &user).unwrap();
    assert_eq!((database.url.as_str(), password(&database)), ("mysql://me@h:3306/d", None));
    let database = resolve("a", "mysql://h/d", &environment(&[("MYSQL_PWD", "ours")])).unwrap();
    assert_eq!(password(&database), Some("ours"));
}

#[test]
fn variables_fill_in_only_what_the_url_leaves_out() {
    let variables = environment(&[
        ("PGHOST", "vh"),
        ("PGPORT", "9"),
        ("PGUSER", "vu"),
        ("PGPASSWORD", "vp"),
        ("PGDATABASE", "vd"),
        ("PGSSLMODE", "allow"),
        ("PGOPTIONS", ""),
    ]);
    for (url, canonical, expected) in [
        ("postgres://", "postgres://vu@vh:9/vd?sslmode=allow", "vp"),
        ("postgres://a,b", "postgres://vu@a:9,b:9/vd?sslmode=allow", "vp"),
        ("postgres://u:p@h:1/d?sslmode=prefer", "postgres://u@h:1/d", "p"),
    ] {
        let database = resolve("a", url, &variables).unwrap();
        assert_eq!((database.url.as_str(), password(&database)), (canonical, Some(expected)));
    }
    assert!(refusal("postgres:///d", &environment(&[("PGSERVICE", "prod")])).contains("PGSERVICE"));
}

#[test]
fn the_first_matching_line_of_the_password_file_wins() {
    let lines = "\u{feff}a:1:d:u:first\r\n#b:*:*:*:comment\r\nb:*:*\r\n\\*:*:*:*:star\r\n\
                 \\:\\:1:*:*:*:v6\r\nlocalhost:*:*:*:local\r\n*:*:*:u:a\\:b\\\\c :rest\r\n";
    let (_folder, environment) = home(&[(".pgpass", lines, 0o600)]);
    for (url, expected) in [
        ("postgres://u@a:1/d", Some("first")),
        ("postgres://u@a:2/d", Some("a:b\\c ")),
        ("postgres://u@b,c/d", Some("a:b\\c ")),
        ("postgres://other@b/d", None),
        ("postgres://[::1]/d", Some("v6")),
        ("postgres:///d?host=/sockets", Some("local")),
        ("postgres://u:typed@a:1/d", Some("typed")),
        ("postgres://u@a:1/d?passfile=/absent", None),
    ] {
        assert_eq!(password(&resolve("a", url, &environment).unwrap()), expected, "{url}");
    }
    assert!(refusal("postgres://u@a:1,b/d", &environment).contains("same password"));
}

#[test]
fn a_password_file_that_others_can_read_is_ignored() {
    let (_folder, environment) = home(&[(".pgpass", "*:*:*:*:open", 0o640), ("own", "*:*:*:*:own", 0o400)]);
    assert_eq!(password(&resolve("a", "postgres://h", &environment).unwrap()), None);
    assert_eq!(password(&resolve("a", "postgres://h?passfile=~/own", &environment).unwrap()), Some("own"));
}

#[test]
fn certificates_come_from_the_home_folder_unless_the_url_names_others() {
    let (_folder, environment) = home(&[
        (".postgresql/root.crt", "\u{feff}root", 0o644),
        (".postgresql/postgresql.crt", "certificate", 0o644),
        (".postgresql/postgresql.key", "key", 0o600),
        ("other", "other", 0o644),
    ]);
    let secrets = |url| {
        let (engine, parameters) = url::parse(url).unwrap();
        environment.secrets(&Address::from_parameters(engine, &parameters).unwrap(), &parameters).unwrap()
    };
    let found = secrets("postgres://u@h");
    assert_eq!(found.root_certificates.as_deref(), Some("root"));
    assert_eq!(found.client_certificate.as_deref(), Some("certificate"));
    assert_eq!(found.client_key.unwrap().expose_secret(), "key");
    assert_eq!(secrets("postgres://u@h?sslrootcert=~/other").root_certificates.as_deref(), Some("other"));
    assert!(secrets("postgres://u@h?sslmode=disable").client_key.is_none());
    assert!(secrets("postgres://u@%2Fsockets").client_key.is_none());
    assert!(refusal("postgres://h?sslkey=~/other", &environment).contains("chmod 600"));
    assert!(refusal("postgres://h", &environment).contains("not in PEM"));
}

#[test]
fn the_server_adds_nothing_of_its_own_to_a_url() {
    for key in Key::FILES {
        assert!(sent(&format!("postgres://u@h/d?{key}=/file")).unwrap_err().message.contains("reads no files"));
    }
    assert!(sent("postgres://h/d").unwrap_err().message.contains("no user"));
    assert!(sent("postgres://u@/d").unwrap_err().message.contains("no host"));
    let database = sent("postgres://u:p@h/d").unwrap();
    assert_eq!((database.url.as_str(), password(&database)), ("postgres://u@h:5432/d", Some("p")));
}

#[test]
fn spellings_of_one_database_share_an_id() {
    let address = |url| Address::parse(&resolved(url)).unwrap();
    for url in [
        "postgres://a@LocalHost/d?schema=s",
        "postgres://b@127.0.0.1:5432/d",
        "postgres://[::1],localhost./d",
        "postgres:///d?host=/tmp/",
        "postgres://name/d?hostaddr=127.0.0.1",
    ] {
        assert_eq!(address(url).database_id(), "localhost:5432/d", "{url}");
    }
    assert_eq!(address("postgres://u@b:2,a:1/d").database_id(), "a:1,b:2/d");
    assert_eq!(address("postgres://u@b:2,a:1/d").account_id(), "u@a:1,b:2");
}

#[test]
fn only_a_leading_name_is_a_label() {
    assert_eq!(split_label("eu-2_b=postgres://h?a=b"), (Some("eu-2_b"), "postgres://h?a=b"));
    for argument in ["postgres://h?a=b", "postgres://u:p=w@h", "=postgres://h", "name"] {
        assert_eq!(split_label(argument), (None, argument));
    }
}

#[test]
fn a_url_is_refused_if_it_or_its_canonical_form_is_too_long() {
    assert!(sent(&format!("postgres://u:{}@h/d", "x".repeat(4000))).is_ok());
    for database in ["?".repeat(1 << 20), "+".repeat(4000)] {
        assert!(sent(&format!("postgres://u@h/{database}")).unwrap_err().message.contains("over 8 KB"));
    }
}

#[test]
fn a_host_is_judged_in_the_lower_case_that_workers_get() {
    assert_eq!(sent("postgres://u@É/d").unwrap().url, "postgres://u@é:5432/d");
    assert!(sent("postgres://u@İ/d").unwrap_err().message.contains("a host name"));
}
