//! A coordinator in another process: where it is, how the way there is protected, and the token to present.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use rowcall_common::{Code, Result};
use rowcall_proto::{Connection, Credential, Role};
use secrecy::SecretString;
use tonic::transport::{Endpoint, Uri};

use crate::{cluster, tls};

pub const COORDINATOR_VARIABLE: &str = "ROWCALL_COORDINATOR";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct RemoteFlags {
    /// The coordinator to use, such as https://rowcall.example:7460. Without one, everything runs in this process
    #[arg(long, global = true, value_name = "URL", env = COORDINATOR_VARIABLE, hide_env_values = true)]
    coordinator: Option<String>,

    /// The PEM certificates to trust for an https:// coordinator [default: the system's]
    #[arg(long, global = true, value_name = "FILE", env = "ROWCALL_CA_FILE")]
    ca_file: Option<String>,

    /// A service mesh encrypts the connections, so allow plain text beyond loopback
    #[arg(long, global = true, env = "ROWCALL_MESH", value_parser = BoolishValueParser::new())]
    pub mesh: bool,
}

impl RemoteFlags {
    pub fn remote(&self) -> Option<Remote> {
        let given = |flag: &Option<String>| flag.clone().filter(|text| !text.is_empty());
        Some(Remote { url: given(&self.coordinator)?, ca_file: given(&self.ca_file).map(Into::into), mesh: self.mesh })
    }
}

pub struct Remote {
    pub url: String,
    ca_file: Option<PathBuf>,
    mesh: bool,
}

impl Remote {
    /// Connects at the first call, and again after a failure.
    pub fn dial(&self, role: Role) -> Result<Connection> {
        let uri = self.uri().ok_or_else(|| {
            Code::Invalid.error("--coordinator takes https://HOST:PORT, or such as http://127.0.0.1:7460")
        })?;
        let is_local = uri.host().is_some_and(is_loopback);
        let is_encrypted = uri.scheme_str() == Some("https");
        if !(is_encrypted || is_local || self.mesh) {
            return Err(Code::Invalid.error(format!(
                "{} is not a loopback address, and tokens and passwords would travel unencrypted; use https://, or \
                 --mesh if a service mesh encrypts the connection",
                self.url
            )));
        }
        let credential = match given_token(role)? {
            Some(token) => Credential::Token(token),
            None if is_local => Credential::Generated { role, state_dir: cluster::state_dir()? },
            None => return Err(Code::Invalid.error(format!("set {} to the coordinator's", role.variable()))),
        };
        let mut endpoint =
            Endpoint::from(uri).connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(KEEPALIVE_INTERVAL);
        if is_encrypted {
            endpoint = encrypt(endpoint, self.ca_file.as_deref())?;
        }
        Ok(Connection::new(endpoint.connect_lazy(), credential))
    }

    fn uri(&self) -> Option<Uri> {
        let (scheme, rest) = self.url.split_once("://").unwrap_or(("http", &self.url));
        let (scheme, authority) = (scheme.to_ascii_lowercase(), rest.trim_end_matches('/'));
        let is_sound = ["http", "https"].contains(&&*scheme) && !authority.contains(['/', '@', '?', '#']);
        format!("{scheme}://{authority}").parse().ok().filter(|_| is_sound)
    }
}

fn encrypt(endpoint: Endpoint, ca_file: Option<&Path>) -> Result<Endpoint> {
    let host = unbracketed(endpoint.uri().host().unwrap_or_default()).to_owned();
    let config = tls::trusting(ca_file).map_err(|error| error.within("--ca-file"))?;
    endpoint.tls_config(config.domain_name(host).timeout(CONNECT_TIMEOUT)).map_err(|error| {
        let cause = rowcall_proto::root_cause(&error).unwrap_or(&error);
        Code::Invalid.error(format!("cannot set up TLS: {cause}; check --coordinator and --ca-file"))
    })
}

pub fn given_token(role: Role) -> Result<Option<SecretString>> {
    cluster::variable(role.variable()).map(|text| role.read_token(&text.to_string_lossy())).transpose()
}

/// Goes by spelling, since what another name resolves to can change between this check and the connection.
fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || unbracketed(host).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn unbracketed(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}
