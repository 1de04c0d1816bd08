//! MariaDB or MySQL servers, and databases in them.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use super::server::Server;
use super::{PASSWORD_PREFIX, Side, literal, unique};

pub struct MySql {
    pub server: Server,
}

impl MySql {
    /// The server for every test that leaves it running and configured as it is.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<MySql> = LazyLock::new(|| MySql::private(&[]));
        &SHARED
    }

    /// Shared too, but it syncs its commits, as an archive's destination must.
    pub fn durable() -> &'static Self {
        static DURABLE: LazyLock<MySql> = LazyLock::new(|| MySql::private(&["innodb-flush-log-at-trx-commit=1"]));
        &DURABLE
    }

    pub fn private(settings: &[&str]) -> Self {
        Self { server: Server::launch("mariadb", settings) }
    }

    pub fn database(&self) -> Database {
        let (login, place) = self.server.url.trim_end_matches('/').split_once('@').unwrap();
        let [password, port] = [login, place].map(|part| part.rsplit_once(':').unwrap().1.to_owned());
        let (mut database, name) = (Database { name: "mysql".into(), password, port }, unique("database"));
        database.sql(&format!("CREATE DATABASE {name}"));
        database.name = name;
        database
    }

    pub fn is_mariadb() -> bool {
        static ANSWER: LazyLock<bool> =
            LazyLock::new(|| MySql::shared().database().column("SELECT VERSION()")[0].contains("MariaDB"));
        *ANSWER
    }
}

/// Each call of `sql` is a session of its own, in which a backslash is plain text.
pub struct Database {
    pub name: String,
    password: String,
    port: String,
}

impl Database {
    pub fn with(self, sql: &str) -> Self {
        self.sql(sql);
        self
    }

    /// The URL of a new account. `grant` is such as `SELECT ON t`, and `options` follow `CREATE USER`.
    pub fn account(&self, grant: &str, options: &str) -> String {
        let user = unique("reader");
        let password = format!("{PASSWORD_PREFIX}-{user}");
        self.sql(&format!("CREATE USER {user} IDENTIFIED BY '{password}' {options}; GRANT {grant} TO {user}"));
        self.url_of(&user, &password)
    }

    pub fn url_of(&self, user: &str, password: &str) -> String {
        format!("mysql://{user}:{password}@127.0.0.1:{}/{}", self.port, self.name)
    }
}

impl Side for Database {
    fn url(&self) -> String {
        self.url_of("admin", &self.password)
    }

    fn sql(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let mut client = Command::new("mariadb")
            .args([
                "--no-defaults",
                "--batch",
                "--skip-column-names",
                "--binary-mode",
                "--default-character-set=utf8mb4",
            ])
            .arg("--init-command=SET sql_mode = 'STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES', time_zone = '+00:00'")
            .args(["-h127.0.0.1", "-uadmin", "-P", &self.port, &self.name])
            .env("MYSQL_PWD", &self.password)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("the mariadb client; scripts/test installs it");
        // If the client stops reading, its message says why.
        let _ = client.stdin.take().unwrap().write_all(sql.as_bytes());
        let output = client.wait_with_output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{:?}\nin {sql:.2000}", complaint.lines().last());
        let cell = |text: &str| (text != "NULL").then(|| text.to_owned());
        String::from_utf8_lossy(&output.stdout).lines().map(|line| line.split('\t').map(cell).collect()).collect()
    }
}

/// A type of PostgreSQL, its like in MySQL, and distinct values that both hold, as PostgreSQL prints them.
pub type LikeTypes = (&'static str, &'static str, &'static [&'static str]);

pub const LIKE_TYPES: &[LikeTypes] = &[
    ("boolean", "tinyint(1)", &["true", "false"]),
    ("boolean", "bit(1)", &["true", "false"]),
    ("smallint", "tinyint", &["-128", "0", "127"]),
    ("smallint", "tinyint unsigned", &["0", "128", "255"]),
    ("smallint", "smallint", &["-32768", "-1", "32767"]),
    ("smallint", "year", &["1901", "2031", "2155"]),
    ("int", "smallint unsigned", &["0", "32768", "65535"]),
    ("int", "mediumint", &["-8388608", "-1", "8388607"]),
    ("int", "mediumint unsigned zerofill", &["0", "8388608", "16777215"]),
    ("int", "int", &["-2147483648", "0", "2147483647"]),
    ("bigint", "int unsigned", &["0", "2147483648", "4294967295"]),
    ("bigint", "bigint", &["-9223372036854775808", "-1", "4294967297", "9223372036854775807"]),
    ("numeric(20)", "bigint unsigned", &["0", "10000", "9223372036854775808", "18446744073709551615"]),
    ("numeric(12,2)", "decimal(12,2) zerofill", &["0.00", "0.01", "10000.00", "9999999999.99"]),
    ("numeric(65,30)", "decimal(65,30)", &["-1", "1", "0.000000000000000000000000000001", "1e34"]),
    ("real", "float", &["0", "0.1", "16777214", "16777215", "-3.4e+38", "1.1754944e-38"]),
    (
        "float8",
        "double",
        &[
            "0",
            "-1.0000000000000002e-100",
            "-1.0000000000000004e-100",
            "0.3",
            "0.30000000000000004",
            "-1.7976931348623157e+308",
            "-1.7976931348623155e+308",
        ],
    ),
    ("char(4)", "char(4)", &["", " a", "a", "A", "山水"]),
    ("varchar(20)", "varchar(20)", &["", " ", "N", "a", "A", "a ", "1:a,", "'\\", "😀", "😁"]),
    ("text", "text charset latin1", &["e", "é", "€", "?"]),
    ("text", "mediumtext charset gbk", &["", "山", "水", "?"]),
    ("text", "varchar(9) charset utf16", &["", "a", "😀"]),
    ("text", "enum('z','a','')", &["z", "a", ""]),
    ("text", "set('z','a')", &["", "z", "z,a"]),
    ("bytea", "varbinary(9)", &["\\x", "\\x00", "\\x0000", "\\x20", "\\xfe", "\\xff"]),
    ("bytea", "longblob", &["\\x", "\\xfb", "\\xc328"]),
    ("bit(9)", "bit(9)", &["000000000", "000000001", "100000000"]),
    ("bit(64)", "bit(64)", &[ONES, "0111111111111111111111111111111111111111111111111111111111111111"]),
    ("date", "date", &["0001-01-01", "1999-12-31", "2000-02-29", "9999-12-31"]),
    ("time", "time(6)", &["00:00:00", "00:00:00.000001", "23:59:59.999999", "24:00:00"]),
    ("interval", "time(1)", &["-838:59:59", "-00:00:00.5", "00:00:00.5", "838:59:59"]),
    ("timestamp", "datetime(6)", &["1000-01-01 00:00:00", "2031-01-01 08:00:00", "2031-01-01 08:00:00.000001"]),
    ("timestamptz", "timestamp(6)", &["1970-01-01 00:00:01", "2031-10-26 00:30:00.5", "2031-10-26 01:30:00.5"]),
    ("jsonb", "json", &["null", "[1, 2]", "[2, 1]", "{\"b\": \"山\", \"aa\": 9007199254740993}", "0.1"]),
];
const ONES: &str = "1111111111111111111111111111111111111111111111111111111111111111";

/// A value that PostgreSQL printed, for MySQL.
pub fn mysql_literal(postgres_type: &str, text: Option<&str>) -> String {
    match (postgres_type, text) {
        ("boolean", Some(flag)) => flag.into(),
        ("bytea", Some(bytes)) => format!("x'{}'", &bytes[2..]),
        ("bit(9)" | "bit(64)", Some(bits)) => format!("b'{bits}'"),
        ("timestamptz", Some(instant)) => literal(Some(instant.trim_end_matches("+00"))),
        _ => literal(text),
    }
}
