//! Database URLs, read by libpq's rules.
//!
//! A client [`resolve`]s what the user typed against its own variables and files. A server only [`accept`]s URLs, so
//! that it never lends its own passwords or keys to a client. Both give one canonical URL that holds no secret.
//!
//! A password that was not percent-encoded can end up in any part of a URL, so errors name parts and do not quote them.

mod environment;
#[cfg(test)]
mod fuzz;
mod mysql;
mod parameters;
mod passfile;
#[cfg(test)]
mod tests;
mod url;

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use rowcall_common::spec::{Database, Secrets};
use rowcall_common::{Code, Result};

pub use self::environment::Environment;
use self::parameters::{Key, Parameters, choose, name_of};
use crate::tls;
pub use parameters::file_parameters;

const DEFAULT_CONNECT_SECONDS: i32 = 5;
const DEFAULT_APPLICATION_NAME: &str = "rowcall";
/// Where Linux distributions, and PostgreSQL's own builds, keep the server's socket.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// Splits `LABEL=URL`. An `=` within a URL is left alone.
pub fn split_label(argument: &str) -> (Option<&str>, &str) {
    let is_label = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    match argument.split_once('=') {
        Some((label, url)) if is_label(label) => (Some(label), url),
        _ => (None, argument),
    }
}

/// Completes a URL that the user typed from the user's variables and files.
pub fn resolve(label: &str, url: &str, environment: &Environment) -> Result<Database> {
    let (engine, mut parameters) = url::parse(url)?;
    environment.fill_in(engine, &mut parameters)?;
    let address = Address::from_parameters(engine, &parameters)?;
    let secrets = environment.secrets(&address, &parameters)?;
    address.into_database(label.to_owned(), secrets)
}

/// Checks a database that a client sent, consulting nothing on this machine.
pub fn accept(database: Database) -> Result<Database> {
    let (address, parameters) = parse_complete(&database.url)?;
    let mut secrets = database.secrets;
    if let Some(password) = parameters.get(Key::Password) {
        secrets.password = Some(password.into());
    }
    address.into_database(database.label, secrets)
}

/// False for a URL that [`accept`] refuses.
pub fn names_socket(url: &str) -> bool {
    parse_complete(url).is_ok_and(|(address, _)| address.hosts.iter().any(Host::is_socket))
}

fn parse_complete(url: &str) -> Result<(Address, Parameters)> {
    let (engine, parameters) = url::parse(url)?;
    if let Some(key) = Key::FILES.into_iter().find(|key| parameters.get(*key).is_some()) {
        return Err(Code::Invalid.error(format!(
            "the coordinator reads no files for a client; drop {key} from the URL and send the contents as secrets"
        )));
    }
    Ok((Address::from_parameters(engine, &parameters)?, parameters))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    OpenGauss,
    Kingbase,
    /// MariaDB too.
    MySql,
}

/// An engine's first scheme is the canonical one.
const SCHEMES: &[(&str, Engine)] = &[
    ("postgres", Engine::Postgres),
    ("postgresql", Engine::Postgres),
    ("opengauss", Engine::OpenGauss),
    ("kingbase", Engine::Kingbase),
    ("kingbase8", Engine::Kingbase),
    ("mysql", Engine::MySql),
    ("mariadb", Engine::MySql),
];

impl Engine {
    pub fn scheme(self) -> &'static str {
        name_of(SCHEMES, self)
    }

    fn default_port(self) -> u16 {
        match self {
            Self::Postgres | Self::OpenGauss => 5432,
            Self::Kingbase => 54321,
            Self::MySql => 3306,
        }
    }
}

/// Where a database is and how to log in to it, without the secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub engine: Engine,
    /// The schema of unqualified names, if not the connection's current one.
    pub schema: Option<String>,
    pub(crate) hosts: Vec<Host>,
    pub(crate) user: String,
    /// Empty for MySQL, whose databases are schemas of one server.
    pub(crate) database: String,
    pub(crate) ssl_mode: SslMode,
    pub(crate) channel_binding: ChannelBinding,
    pub(crate) session_kind: SessionKind,
    pub(crate) options: Option<String>,
    pub(crate) application_name: String,
    connect_seconds: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    /// A host name, an IP address, or the folder of a Unix socket (for MySQL, the socket itself).
    pub name: String,
    /// Dialled instead of looking the name up.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

/// libpq's `target_session_attrs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SessionKind {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

const SSL_MODES: &[(&str, SslMode)] = &[
    ("disable", SslMode::Disable),
    ("allow", SslMode::Allow),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-full", SslMode::VerifyFull),
];
const CHANNEL_BINDINGS: &[(&str, ChannelBinding)] =
    &[("disable", ChannelBinding::Disable), ("prefer", ChannelBinding::Prefer), ("require", ChannelBinding::Require)];
const SESSION_KINDS: &[(&str, SessionKind)] = &[
    ("any", SessionKind::Any),
    ("read-write", SessionKind::ReadWrite),
    ("read-only", SessionKind::ReadOnly),
    ("primary", SessionKind::Primary),
    ("standby", SessionKind::Standby),
    ("prefer-standby", SessionKind::PreferStandby),
];

impl Address {
    pub fn parse(database: &Database) -> Result<Self> {
        Ok(parse_complete(&database.url)?.0)
    }

    /// The same for all URLs that plainly name one database. The connection cap counts by it.
    pub fn database_id(&self) -> String {
        format!("{}/{}", self.servers_id(), self.database)
    }

    /// The same for all URLs that log in as one user on the same servers.
    pub fn account_id(&self) -> String {
        format!("{}@{}", self.user, self.servers_id())
    }

    fn servers_id(&self) -> String {
        let servers: BTreeSet<String> = self.hosts.iter().map(Host::id).collect();
        Vec::from_iter(servers).join(",")
    }

    /// How long one server may take over the connection, TLS and the login together.
    pub(crate) fn connect_timeout(&self) -> Duration {
        match self.connect_seconds {
            ..=0 => Duration::MAX,
            seconds => Duration::from_secs(seconds as u64),
        }
    }

    /// As in libpq, a Unix socket never carries TLS.
    pub(crate) fn may_use_tls(&self) -> bool {
        self.ssl_mode != SslMode::Disable && !self.hosts.iter().all(Host::is_socket)
    }

    /// The TLS settings, unless no connection will use them.
    pub(crate) fn tls_config(&self, secrets: &Secrets) -> Result<Option<rustls::ClientConfig>> {
        if !self.may_use_tls() {
            return Ok(None);
        }
        let check = match (self.ssl_mode, &secrets.root_certificates) {
            (SslMode::VerifyCa | SslMode::VerifyFull, None) => {
                return Err(Code::Invalid.error(format!(
                    "sslmode={} needs a root certificate; name its file with sslrootcert, {}or trust the system's \
                     with sslrootcert=system",
                    name_of(SSL_MODES, self.ssl_mode),
                    if self.engine == Engine::MySql { "" } else { "save it as ~/.postgresql/root.crt, " }
                )));
            }
            (_, None) => tls::Check::Nothing,
            (SslMode::VerifyFull, Some(roots)) => tls::Check::IssuerAndName(roots),
            (_, Some(roots)) => tls::Check::Issuer(roots),
        };
        tls::client_config(check, secrets).map(Some)
    }

    fn from_parameters(engine: Engine, parameters: &Parameters) -> Result<Self> {
        let text = |key| parameters.get(key).map(str::to_owned);
        let hosts = hosts(engine, parameters)?;
        let user = text(Key::User)
            .ok_or_else(|| Code::Invalid.error("the URL names no user; write postgres://USER@HOST/DATABASE"))?;
        let connect_seconds = match parameters.get(Key::ConnectTimeout) {
            Some(seconds) => seconds.trim().parse().map_err(|_| Key::ConnectTimeout.must_be("a number of seconds"))?,
            None => DEFAULT_CONNECT_SECONDS,
        };
        Ok(Self {
            engine,
            schema: text(Key::Schema),
            hosts,
            database: match engine {
                Engine::MySql => String::new(),
                _ => text(Key::Dbname).unwrap_or_else(|| user.clone()),
            },
            user,
            ssl_mode: choose(parameters, Key::SslMode, SSL_MODES)?.unwrap_or(SslMode::Prefer),
            channel_binding: choose(parameters, Key::ChannelBinding, CHANNEL_BINDINGS)?
                .unwrap_or(ChannelBinding::Prefer),
            session_kind: choose(parameters, Key::TargetSessionAttrs, SESSION_KINDS)?.unwrap_or(SessionKind::Any),
            options: text(Key::Options),
            application_name: text(Key::ApplicationName).unwrap_or_else(|| DEFAULT_APPLICATION_NAME.to_owned()),
            connect_seconds,
        })
    }

    fn into_database(self, label: String, secrets: Secrets) -> Result<Database> {
        // A bad certificate or key is refused now, not by each worker.
        self.tls_config(&secrets)?;
        let url = self.canonical_url();
        url::check_length(&url)?;
        Ok(Database { label, url, secrets })
    }

    fn canonical_url(&self) -> String {
        let ips = self.hosts.iter().map(|host| host.ip.map(|ip| ip.to_string()).unwrap_or_default());
        let (path, schema) = match self.engine {
            Engine::MySql => (self.schema.as_deref().unwrap_or_default(), None),
            _ => (self.database.as_str(), self.schema.clone()),
        };
        let settings = [
            (Key::HostAddr, self.hosts.iter().any(|host| host.ip.is_some()).then(|| Vec::from_iter(ips).join(","))),
            (Key::Schema, schema),
            (Key::SslMode, unless(name_of(SSL_MODES, self.ssl_mode), "prefer")),
            (Key::ChannelBinding, unless(name_of(CHANNEL_BINDINGS, self.channel_binding), "prefer")),
            (Key::TargetSessionAttrs, unless(name_of(SESSION_KINDS, self.session_kind), "any")),
            (Key::ConnectTimeout, unless(self.connect_seconds, DEFAULT_CONNECT_SECONDS)),
            (Key::Options, self.options.clone()),
            (Key::ApplicationName, unless(self.application_name.as_str(), DEFAULT_APPLICATION_NAME)),
        ];
        let hosts = self.hosts.iter().map(|host| match host.name.starts_with('/') {
            true => with_port(&url::encode(&host.name), host.port),
            false => with_port(&host.name, host.port),
        });
        let hosts = Vec::from_iter(hosts).join(",");
        let mut url = format!("{}://{}@{hosts}/{}", self.engine.scheme(), url::encode(&self.user), url::encode(path));
        let settings = settings.into_iter().filter_map(|(key, value)| Some((key, value?)));
        for (index, (key, value)) in settings.enumerate() {
            url += &format!("{}{key}={}", if index == 0 { '?' } else { '&' }, url::encode(&value));
        }
        url
    }
}

fn unless<T: PartialEq + ToString>(value: T, default: T) -> Option<String> {
    (value != default).then(|| value.to_string())
}

fn with_port(name: &str, port: u16) -> String {
    if name.contains(':') { format!("[{name}]:{port}") } else { format!("{name}:{port}") }
}

/// Pairs up the lists `host`, `hostaddr` and `port`.
fn hosts(engine: Engine, parameters: &Parameters) -> Result<Vec<Host>> {
    let (names, ips, ports) = (parameters.list(Key::Host), parameters.list(Key::HostAddr), parameters.list(Key::Port));
    let count = names.len().max(ips.len()).max(1);
    if !names.is_empty() && !ips.is_empty() && names.len() != ips.len() {
        return Err(Key::HostAddr.must_be("one address for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(Key::Port.must_be("one port, or one for each host"));
    }
    (0..count)
        .map(|index| {
            let item = |list: &[&str]| list.get(index).map_or(String::new(), |item| (*item).to_owned());
            Host::new(&item(&names), &item(&ips), port_of(engine, &ports, index)?)
        })
        .collect()
}

fn port_of(engine: Engine, ports: &[&str], host: usize) -> Result<u16> {
    Ok(parse_port(ports.get(host).or(ports.first()).unwrap_or(&""))?.unwrap_or(engine.default_port()))
}

fn parse_port(port: &str) -> Result<Option<u16>> {
    if port.is_empty() {
        return Ok(None);
    }
    port.parse().ok().filter(|port| *port != 0).map(Some).ok_or_else(|| Key::Port.must_be("a number from 1 to 65535"))
}

impl Host {
    fn new(name: &str, ip: &str, port: u16) -> Result<Self> {
        let ip: Option<IpAddr> = match ip {
            "" => None,
            _ => Some(ip.parse().map_err(|_| Key::HostAddr.must_be("a numeric IP address"))?),
        };
        let lower = name.to_lowercase();
        let name = match (name, ip) {
            ("", None) => return Err(Code::Invalid.error("the URL names no host; write postgres://USER@HOST/DATABASE")),
            ("", Some(ip)) => ip.to_string(),
            _ if name.starts_with('/') => name.to_owned(),
            _ if lower.parse::<IpAddr>().is_ok() || lower.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) => {
                lower
            }
            _ => return Err(Key::Host.must_be("a host name, an IP address or the absolute path of a socket's folder")),
        };
        Ok(Self { name, ip, port })
    }

    pub fn is_socket(&self) -> bool {
        self.ip.is_none() && self.name.starts_with('/')
    }

    pub fn socket_path(&self) -> String {
        format!("{}/.s.PGSQL.{}", self.name.trim_end_matches('/'), self.port)
    }

    fn id(&self) -> String {
        let name = self.name.trim_end_matches(['/', '.']);
        let name = match self.ip.or_else(|| name.parse().ok()).map(|ip: IpAddr| ip.to_canonical()) {
            Some(IpAddr::V4(ip)) if ip == std::net::Ipv4Addr::LOCALHOST => "localhost".to_owned(),
            Some(IpAddr::V6(ip)) if ip.is_loopback() => "localhost".to_owned(),
            Some(ip) => ip.to_string(),
            None if name == "/run/postgresql" || SOCKET_FOLDERS.contains(&name) => "localhost".to_owned(),
            None => name.to_owned(),
        };
        with_port(&name, self.port)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.is_socket() { self.socket_path() } else { with_port(&self.name, self.port) })
    }
}
