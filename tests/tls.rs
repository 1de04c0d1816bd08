//! Every `sslmode`, and client certificates, with certificates made by `openssl` as an administrator's are.

use std::fs;

use crate::support::{Address, DRIFT, DRIFTED, ITEMS, Outcome, Postgres, Rowcall, Schema, Side, drifted_pair, issue};

/// A target that takes only TLS connections, and its user, whose home holds the authorities `ca` and `other-ca`.
struct Secured {
    rowcall: Rowcall,
    source: Schema,
    target: Address,
    postgres: Postgres,
}

impl Secured {
    /// `login` is the method in pg_hba.conf.
    fn start(login: &str) -> Self {
        let (rowcall, mut postgres) = (Rowcall::new(), Postgres::private());
        let target = postgres.schema().with(ITEMS).with(DRIFT).reader();
        for authority in ["ca", "other-ca"] {
            issue(&rowcall.path(""), authority, authority, None, None);
        }
        postgres.server.stop();
        let data = postgres.server.folder.join("data");
        fs::copy(rowcall.path("ca.crt"), data.join("ca.crt")).unwrap();
        fs::write(data.join("postgresql.auto.conf"), "ssl = on\nssl_ca_file = 'ca.crt'\n").unwrap();
        fs::write(data.join("pg_hba.conf"), format!("hostssl all all 127.0.0.1/32 {login}\n")).unwrap();
        let mut secured = Self { rowcall, source: Postgres::shared().schema().with(ITEMS), target, postgres };
        secured.restart_as("IP:127.0.0.1");
        secured
    }

    fn restart_as(&mut self, name: &str) {
        let server = &mut self.postgres.server;
        server.stop();
        issue(&self.rowcall.path(""), "server", "server", Some("ca"), Some(name));
        for file in ["server.crt", "server.key"] {
            fs::copy(self.rowcall.path(file), server.folder.join("data").join(file)).unwrap();
        }
        server.start();
    }

    fn compare(&self, parameters: &str) -> Outcome {
        self.rowcall.compare_urls([self.source.url(), self.target.url_with(parameters)]).run()
    }

    #[track_caller]
    fn assert_connects(&self, parameters: &str) {
        let outcome = self.compare(parameters);
        assert_eq!(outcome.listed(), DRIFTED, "with {parameters}: {outcome}");
    }
}

#[test]
fn each_sslmode_checks_what_psql_checks() {
    let mut secured = Secured::start("scram-sha-256");
    secured.compare("sslmode=disable").fails_with("pg_hba.conf");
    for mode in ["allow", "prefer", "require"] {
        secured.assert_connects(&format!("sslmode={mode}"));
    }
    for mode in ["require", "verify-ca", "verify-full"] {
        secured.assert_connects(&format!("sslmode={mode}&sslrootcert=ca.crt"));
        secured.compare(&format!("sslmode={mode}&sslrootcert=other-ca.crt")).fails_with("certificate");
    }
    secured.compare("sslmode=verify-ca").fails_with("sslrootcert");
    secured.compare("sslmode=verify-ca&sslrootcert=absent.crt").fails_with("absent.crt");

    secured.restart_as("DNS:elsewhere.invalid");
    secured.assert_connects("sslmode=verify-ca&sslrootcert=ca.crt");
    secured.compare("sslmode=verify-full&sslrootcert=ca.crt").fails_with("certificate");
}

#[test]
fn a_server_without_tls_is_refused_by_the_modes_that_need_it() {
    let (source, target) = drifted_pair();
    let rowcall = Rowcall::new();
    let compare = |mode| rowcall.compare(&source, &target).env("PGSSLMODE", mode).run();
    for mode in ["disable", "allow", "prefer"] {
        compare(mode).exits(1);
    }
    compare("require").fails_with("TLS");
}

#[test]
fn a_client_certificate_logs_in_and_its_key_is_stored_sealed() {
    let mut secured = Secured::start("cert");
    secured.target.password.clear();
    let home = secured.rowcall.path("");
    issue(&home, "client", &secured.target.user, Some("ca"), None);
    issue(&home, "stranger", "stranger", Some("ca"), None);
    secured.compare("sslmode=require").fails_with("certificate");
    secured.compare("sslmode=require&sslcert=stranger.crt&sslkey=stranger.key").fails_with("certificate");
    secured.assert_connects("sslmode=verify-full&sslrootcert=ca.crt&sslcert=client.crt&sslkey=client.key");
    assert!(!secured.rowcall.stored_text().contains("PRIVATE KEY"));

    fs::create_dir(home.join(".postgresql")).unwrap();
    for (file, default) in [("ca.crt", "root.crt"), ("client.crt", "postgresql.crt"), ("client.key", "postgresql.key")]
    {
        fs::rename(home.join(file), home.join(".postgresql").join(default)).unwrap();
    }
    secured.assert_connects("sslmode=verify-full");
}
