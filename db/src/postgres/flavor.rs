//! What one server of the PostgreSQL family is and can do, learnt in one round trip on connect.
//!
//! The URL's scheme is not consulted, and a version number only where no catalog has the answer. The other files
//! ask the flavor for the words in which servers differ.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use rowcall_common::schema::Server;
use rowcall_common::{Code, Error, Result};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::dialect::string;
use super::error::classify;
use super::session::text;
use super::{digest, portable_digest};
use crate::sql::join;

/// Each is set on the servers that have it.
const SETTINGS: [(&str, &str); 19] = [
    // Fail where a policy would hide rows.
    ("row_security", "off"),
    ("statement_timeout", "0"),
    ("transaction_timeout", "0"),
    ("session_timeout", "0"),
    ("lock_timeout", "'5s'"),
    // What a value prints as, and what a filter means.
    ("DateStyle", "'ISO, YMD'"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("standard_conforming_strings", "on"),
    ("ora_input_emptystr_isnull", "off"),
    ("explain_perf_mode", "normal"),
    // An order is asked for only where an index has it, and buckets are few whatever the planner guesses.
    ("enable_sort", "off"),
    ("work_mem", "'32MB'"),
    // Shards are the parallelism, and the cap on connections bounds it.
    ("max_parallel_workers_per_gather", "0"),
    ("query_dop", "1"),
    (COMPILER, "-1"),
    ("jit_inline_above_cost", "-1"),
    (IDLE_TIMEOUT, "0"),
];
const FACTS: [&str; 9] = [
    "server_version",
    "server_version_num",
    "server_encoding",
    "search_path",
    "TimeZone",
    "sql_compatibility",
    "behavior_compat_options",
    "database_mode",
    "enable_ci",
];
pub(super) const COMPILER: &str = "jit_above_cost";
const IDLE_TIMEOUT: &str = "idle_in_transaction_session_timeout";
/// The most that openGauss accepts.
const LONGEST_IDLE_SECONDS: u64 = 86_400;
const UNDEFINED_TABLE_OR_SCHEMA: [&str; 2] = ["42P01", "3F000"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Product {
    #[default]
    PostgreSql,
    OpenGauss,
    Kingbase,
}

#[derive(Default)]
pub(super) struct Flavor {
    pub product: Product,
    /// What the names of the catalogs and their functions start with.
    pub prefix: &'static str,
    /// The PostgreSQL that it is or descends from, as in `server_version_num`.
    pub version: u32,
    /// The literal `''`, and most empty results, are NULL.
    pub empty_is_null: bool,
    /// By name: settings, with their values; the catalog columns and functions that exist; the probe's other answers.
    facts: HashMap<String, String>,
}

impl Flavor {
    /// `schema` is looked for, ignoring case.
    pub(super) async fn probe(client: &Client, schema: Option<&str>) -> Result<Self> {
        let lacks_catalog =
            |error: &Error| UNDEFINED_TABLE_OR_SCHEMA.contains(&error.sqlstate.as_deref().unwrap_or(""));
        let flavor = match Self::ask(client, "pg_", schema).await {
            Err(error) if lacks_catalog(&error) => Self::ask(client, "sys_", schema).await?,
            answer => answer?,
        };
        match schema.filter(|_| !flavor.has("schema")) {
            Some(schema) => {
                Err(Code::NotFound
                    .error(format!("the database has no schema {schema}; check the URL's schema parameter")))
            }
            None => Ok(flavor),
        }
    }

    async fn ask(client: &Client, pg: &'static str, schema: Option<&str>) -> Result<Self> {
        // The digest comes last, since a server in FIPS mode refuses it and the answers before it must stand.
        let sql = format!(
            "SELECT name, setting FROM {pg}catalog.{pg}settings WHERE name IN ({});
             SELECT lower(attname), NULL FROM {pg}attribute
             WHERE attrelid IN ('{pg}class'::regclass, '{pg}index'::regclass, '{pg}constraint'::regclass)
               AND lower(attname) IN ('relispartition', 'indnkeyatts', 'indisusable', 'condisable');
             SELECT proname, NULL FROM {pg}proc WHERE proname IN ('txid_current_snapshot', 'gs_get_next_xid_csn')
               AND has_function_privilege(oid, 'EXECUTE');
             SELECT 'schema', NULL FROM {pg}namespace WHERE lower(nspname) = lower({});
             SELECT 'current_schema', current_schema(); SELECT 'version', version(); SELECT 'md5', ({})",
            join(SETTINGS.iter().map(|(name, _)| name).chain(&FACTS).map(string), ", "),
            schema.map_or("NULL".to_owned(), string),
            portable_digest::test_query(),
        );
        let mut facts = HashMap::new();
        let mut answers = pin!(client.simple_query_raw(&sql).await.map_err(classify)?);
        let failure = loop {
            match answers.try_next().await {
                Ok(Some(SimpleQueryMessage::Row(row))) => facts.insert(text(&row, 0).into(), text(&row, 1).into()),
                Ok(Some(_)) => continue,
                Ok(None) => break None,
                Err(error) => break Some(classify(error)),
            };
        };
        // A mode that is refused is the better explanation of any failure.
        let flavor = Self::from_facts(pg, facts)?;
        failure.filter(|error| error.code == Code::Connection || !flavor.has("version")).map_or(Ok(flavor), Err)
    }

    fn from_facts(prefix: &'static str, facts: HashMap<String, String>) -> Result<Self> {
        let mut flavor = Self { prefix, facts, ..Self::default() };
        flavor.version = flavor.fact("server_version_num").parse().unwrap_or_default();
        if flavor.has("database_mode") || flavor.fact("version").starts_with("Kingbase") {
            flavor.product = Product::Kingbase;
        } else if flavor.has("sql_compatibility") {
            let mode = flavor.fact("sql_compatibility");
            if !matches!(mode, "A" | "PG") {
                return Err(Code::Unsupported.error(format!(
                    "this openGauss database is in compatibility mode {mode}, which rowcall does not read; \
                     it reads databases made with DBCOMPATIBILITY 'A' or 'PG'"
                )));
            }
            (flavor.product, flavor.empty_is_null) = (Product::OpenGauss, mode == "A");
        }
        Ok(flavor)
    }

    /// Whether the server has this setting, catalog column or function. It must be one that the probe asks about.
    pub(super) fn has(&self, name: &str) -> bool {
        self.facts.contains_key(name)
    }

    fn fact(&self, name: &str) -> &str {
        self.facts.get(name).map_or("", String::as_str)
    }

    pub(super) fn encoding(&self) -> &str {
        self.fact("server_encoding")
    }

    pub(super) fn search_path(&self) -> &str {
        self.fact("search_path")
    }

    pub(super) fn has_lateral(&self) -> bool {
        self.version >= 90_300
    }

    /// Its cast to `numeric` can drop the cents of a large amount.
    pub(super) fn may_round_money(&self) -> bool {
        self.version < 110_000
    }

    pub(super) fn has_infinite_decimals(&self) -> bool {
        self.version >= 140_000
    }

    /// Where policies cannot be made to raise an error, a query's plan says whether one applies.
    pub(super) fn hides_rows_silently(&self) -> bool {
        self.product == Product::OpenGauss
    }

    /// Whether a column's collation tells how its text compares. KingbaseES has switches that overrule it.
    pub(super) fn obeys_collations(&self) -> bool {
        self.fact("enable_ci") != "on" && matches!(&*self.fact("database_mode").to_lowercase(), "" | "pg" | "oracle")
    }

    /// SQL for a text that changes whenever a write commits, or NULL.
    pub(super) fn write_mark(&self) -> &'static str {
        match self.product {
            // Its snapshots list no running transactions, and their lower end creeps on while nothing is written.
            Product::OpenGauss if self.has("gs_get_next_xid_csn") => {
                "CASE WHEN NOT pg_is_in_recovery() THEN (SELECT next_csn::text FROM gs_get_next_xid_csn()) END"
            }
            Product::PostgreSql | Product::Kingbase if self.has("txid_current_snapshot") => {
                "txid_current_snapshot()::text"
            }
            _ => "NULL",
        }
    }

    /// Every setting is local to a transaction, so that it holds behind a pooler and leaks to no other client.
    /// The server ends the transaction if the client is silent for longer than `patience`.
    pub(super) fn settings(&self, patience: Option<Duration>) -> String {
        let idle = patience.map(|time| time.as_secs().max(1)).filter(|seconds| *seconds <= LONGEST_IDLE_SECONDS);
        let own = SETTINGS.iter().filter(|(name, _)| self.has(name)).map(|(name, value)| match idle {
            Some(seconds) if *name == IDLE_TIMEOUT => format!("{name} = '{seconds}s'"),
            _ => format!("{name} = {value}"),
        });
        // Or openGauss prints 0.5 as .5.
        let leading_zero = self.facts.get("behavior_compat_options").map(|options| {
            let options = options.split(',').map(str::trim).filter(|option| !option.is_empty());
            let options = options.chain(["display_leading_zero"]).map(str::to_owned);
            format!("behavior_compat_options = {}", string(join(options, ",")))
        });
        // Such a database holds bytes of any encoding, and refuses to send them as UTF-8.
        let raw_text = (self.encoding() == "SQL_ASCII").then(|| "client_encoding = SQL_ASCII".to_owned());
        own.chain(leading_zero).chain(raw_text).map(|setting| format!("SET LOCAL {setting};")).collect()
    }

    pub(super) fn server(&self, schema: Option<&str>, encrypted: bool) -> Server {
        let (engine, mode) = match self.product {
            Product::PostgreSql => ("PostgreSQL", None),
            Product::OpenGauss => ("openGauss", self.facts.get("sql_compatibility")),
            Product::Kingbase => ("KingbaseES", self.facts.get("database_mode")),
        };
        // The others give the version of their ancestor in `server_version`, and their own after their name.
        let own_version = self.fact("version").split_whitespace().skip_while(|word| !word.contains(engine)).nth(1);
        let is_postgres = self.product == Product::PostgreSql;
        let mut digests = if is_postgres { digest::offers(self.version, self.encoding()) } else { Vec::new() };
        digests.extend(portable_digest::offer(self.fact("md5")));
        Server {
            engine: engine.to_owned(),
            version: own_version.filter(|_| !is_postgres).unwrap_or(self.fact("server_version")).to_owned(),
            mode: mode.cloned(),
            encrypted,
            default_schema: schema.or(Some(self.fact("current_schema")).filter(|it| !it.is_empty())).map(Into::into),
            time_zone: posix_zone(self.fact("TimeZone")),
            digests,
        }
    }
}

/// To the server, a bare offset counts hours west, as in a POSIX zone.
fn posix_zone(setting: &str) -> String {
    let is_bare = setting.starts_with(|first: char| first.is_ascii_digit() || first == '+' || first == '-');
    if is_bare { format!("UTC{setting}") } else { setting.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KINGBASE: (&str, &str) = ("version", "KingbaseES V008R006C008B0014 on x86_64-pc-linux-gnu");

    fn flavor(facts: &[(&str, &str)]) -> Result<Flavor> {
        Flavor::from_facts("pg_", facts.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect())
    }

    #[test]
    fn opengauss_is_read_in_modes_a_and_pg_only() {
        let version = ("version", "(openGauss-lite 6.0.2 build 6285c0ef) compiled at");
        let in_mode = |mode| flavor(&[("sql_compatibility", mode), ("server_version", "9.2.4"), version]);
        assert!(in_mode("A").unwrap().empty_is_null && !in_mode("PG").unwrap().empty_is_null);
        let server = in_mode("A").unwrap().server(None, false);
        assert_eq!((&*server.engine, &*server.version, server.mode.as_deref()), ("openGauss", "6.0.2", Some("A")));
        for mode in ["B", "C", "D"] {
            assert!(in_mode(mode).err().unwrap().message.contains(&format!("mode {mode}")));
        }
    }

    #[test]
    fn only_the_settings_that_a_server_has_are_set() {
        let minute = Some(Duration::from_secs(60));
        assert_eq!(flavor(&[("row_security", "on")]).unwrap().settings(minute), "SET LOCAL row_security = off;");
        let gauss = flavor(&[(IDLE_TIMEOUT, "0"), ("behavior_compat_options", "end_month_calculate")]).unwrap();
        assert_eq!(
            gauss.settings(minute),
            "SET LOCAL idle_in_transaction_session_timeout = '60s';\
             SET LOCAL behavior_compat_options = E'end_month_calculate,display_leading_zero';"
        );
        assert!(gauss.settings(Some(Duration::from_secs(86_401))).contains("timeout = 0;"));
    }

    #[test]
    fn kingbase_keeps_empty_strings_and_is_not_trusted_with_postgresqls_own_hashes() {
        let mode = ("database_mode", "oracle");
        let facts = [KINGBASE, mode, ("server_version_num", "120001"), ("ora_input_emptystr_isnull", "on")];
        let kingbase = flavor(&facts).unwrap();
        assert_eq!(kingbase.settings(None), "SET LOCAL ora_input_emptystr_isnull = off;");
        assert_eq!(kingbase.write_mark(), "NULL");
        let server = kingbase.server(None, false);
        assert_eq!((&*server.engine, &*server.version), ("KingbaseES", "V008R006C008B0014"));
        assert_eq!((server.mode.as_deref(), server.digests), (Some("oracle"), vec![]));
    }

    #[test]
    fn kingbase_has_no_known_order_of_text_where_it_may_ignore_case() {
        let obeys = |fact| flavor(&[KINGBASE, fact]).unwrap().obeys_collations();
        assert!(obeys(("database_mode", "pg")) && obeys(("database_mode", "oracle")) && obeys(("enable_ci", "off")));
        assert!(!obeys(("database_mode", "mysql")) && !obeys(("database_mode", "sqlserver")));
        assert!(!obeys(("enable_ci", "on")));
    }

    #[test]
    fn a_server_with_no_md5_or_a_wrong_one_offers_only_its_other_digests() {
        let names = |answer: &str| {
            let server = flavor(&[("server_version_num", "110000"), ("md5", answer)]).unwrap().server(None, false);
            server.digests.into_iter().map(|offer| offer.name).collect::<Vec<_>>()
        };
        assert_eq!(names(""), ["postgres11/"]);
        assert_eq!(names("1"), ["postgres11/"]);
        assert_eq!(names(&portable_digest::test_answer().to_string()), ["postgres11/", portable_digest::NAME]);
    }
}
