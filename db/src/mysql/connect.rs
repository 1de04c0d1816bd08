//! Opens, cancels and closes one connection. A password is sent once, and never in the clear.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use mysql_common::collations::CollationId;
use mysql_common::constants::CapabilityFlags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest};
use rowcall_common::spec::Secrets;
use rowcall_common::{Code, Result};
use secrecy::{ExposeSecret, SecretString};
use socket2::{SockRef, Socket};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use super::error::{broken, malformed};
use super::wire::{CAPABILITIES, MAX_PACKET_BYTES, OK, Stream, Wire, serialized};
use crate::address::{Address, Host, SslMode};
use crate::link::KEEPALIVE;

const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
/// Tells one run of one server from any other. `UUID_SHORT` holds the time of its start, and `UUID` its network card.
const SERVER_ID: &str = "SELECT CONCAT_WS('/', HEX(@@hostname), @@port, UUID_SHORT() >> 24, RIGHT(UUID(), 12)) AS id";

const MORE_DATA: u8 = 1;
const SWITCH_PLUGIN: u8 = 0xFE;
const ASK_FOR_PUBLIC_KEY: u8 = 2;
const PASSWORD_WAS_CACHED: u8 = 3;
const PASSWORD_IS_NEEDED: u8 = 4;
const NONCE_BYTES: usize = 20;

pub(super) struct Connection {
    pub wire: Wire,
    pub is_encrypted: bool,
    pub server_id: String,
    id: u32,
    /// The socket beneath the wire.
    socket: Socket,
    dialler: Dialler,
}

#[derive(Clone)]
struct Dialler {
    address: Address,
    password: Option<SecretString>,
    tls: Option<Arc<rustls::ClientConfig>>,
}

impl Connection {
    pub(super) async fn open(address: &Address, secrets: &Secrets) -> Result<Self> {
        let tls = address.tls_config(secrets)?.map(Arc::new);
        let dialler = Dialler { address: address.clone(), password: secrets.password.clone(), tls };
        let (host, limit) = (&address.hosts[0], address.connect_timeout());
        let opened = timeout(limit, dialler.connect()).await.unwrap_or_else(|_| {
            Err(Code::Connection.error(format!(
                "timed out after {} s; check the host, the port and any firewall, or raise connect_timeout",
                limit.as_secs()
            )))
        });
        let place = if host.is_socket() { host.name.clone() } else { host.to_string() };
        opened.map_err(|error| error.within(format!("cannot connect to {place}")))
    }

    /// Between commands, a server speaks only to say that it is hanging up.
    pub(super) fn is_closed(&self) -> bool {
        let is_silent = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
        !self.wire.is_busy() && !self.socket.peek(&mut [MaybeUninit::uninit()]).is_err_and(is_silent)
    }

    pub(super) async fn close(self) {
        if !self.wire.is_busy() {
            let _ = timeout(CLOSE_TIMEOUT, self.wire.quit()).await;
        } else if !matches!(timeout(CANCEL_TIMEOUT, self.dialler.kill(&self.server_id, self.id)).await, Ok(Ok(()))) {
            tracing::debug!("the server did not confirm a request to cancel");
        }
    }
}

impl Dialler {
    async fn kill(&self, server_id: &str, id: u32) -> Result<()> {
        let mut other = self.connect().await?;
        // Behind a load balancer, or after a restart, the number could be another client's.
        if other.server_id == server_id {
            other.wire.query(&format!("KILL QUERY {id}")).await?;
        }
        other.wire.quit().await;
        Ok(())
    }

    async fn connect(&self) -> Result<Connection> {
        let (address, host) = (&self.address, &self.address.hosts[0]);
        let (socket, stream) = dial(host).await.map_err(broken)?;
        let mut wire = Wire::new(stream);
        let greeting = ParseBuf(wire.read().await?).parse::<HandshakePacket>(()).map_err(|_| malformed())?.into_owned();

        let mut capabilities = CAPABILITIES & greeting.capabilities();
        let tls = self.tls.clone().filter(|_| greeting.capabilities().contains(CapabilityFlags::CLIENT_SSL));
        let is_encrypted = tls.is_some();
        if let Some(config) = tls {
            capabilities |= CapabilityFlags::CLIENT_SSL;
            let request = SslRequest::new(capabilities, MAX_PACKET_BYTES, CollationId::UTF8MB4_GENERAL_CI as u8);
            wire.write(&serialized(&request)).await?;
            wire = wire.encrypt(config, &host.name).await?;
        } else if self.tls.is_some() && !matches!(address.ssl_mode, SslMode::Allow | SslMode::Prefer) {
            return Err(Code::Login.error("the server offers no TLS; turn it on there, or use sslmode=prefer"));
        }

        let plugin = greeting.auth_plugin().filter(|plugin| *plugin == AuthPlugin::CachingSha2Password);
        let login = Login {
            plugin: plugin.map_or(AuthPlugin::MysqlNativePassword, AuthPlugin::into_owned),
            nonce: greeting.nonce(),
            password: self.password.as_ref().map_or("", |password| password.expose_secret()),
            is_private: is_encrypted || host.is_socket(),
        };
        let takes_attributes = greeting.capabilities().contains(CapabilityFlags::CLIENT_CONNECT_ATTRS);
        let response = HandshakeResponse::new(
            Some(login.proof()?),
            greeting.server_version_parsed().unwrap_or_default(),
            Some(address.user.as_bytes()),
            address.schema.as_ref().map(String::as_bytes),
            Some(login.plugin.clone()),
            capabilities,
            takes_attributes.then(|| HashMap::from([("program_name".to_owned(), address.application_name.clone())])),
            MAX_PACKET_BYTES,
        );
        wire.write(&serialized(&response)).await?;
        login.finish(&mut wire).await?;
        let server_id = wire.one_record(&format!("{SERVER_ID} LIMIT 1")).await?.text("id").to_owned();
        Ok(Connection { wire, is_encrypted, server_id, id: greeting.connection_id(), socket, dialler: self.clone() })
    }
}

async fn dial(host: &Host) -> io::Result<(Socket, Box<dyn Stream>)> {
    if host.is_socket() {
        let stream = UnixStream::connect(&host.name).await?;
        return Ok((SockRef::from(&stream).try_clone()?, Box::new(stream)));
    }
    let stream = TcpStream::connect((host.name.as_str(), host.port)).await?;
    stream.set_nodelay(true)?;
    let socket = SockRef::from(&stream).try_clone()?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    Ok((socket, Box::new(stream)))
}

struct Login<'a> {
    plugin: AuthPlugin<'static>,
    nonce: Vec<u8>,
    password: &'a str,
    /// Nobody can listen in.
    is_private: bool,
}

impl Login<'_> {
    fn nonce(&self) -> Result<&[u8]> {
        self.nonce.get(..NONCE_BYTES).ok_or_else(malformed)
    }

    fn proof(&self) -> Result<Vec<u8>> {
        let nonce = match self.plugin {
            AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password => self.nonce()?,
            AuthPlugin::Ed25519 => &self.nonce,
            _ => {
                return Err(Code::Login.error(format!(
                    "the account logs in by {}; rowcall knows caching_sha2_password, mysql_native_password and ed25519",
                    self.plugin.as_bytes().escape_ascii()
                )));
            }
        };
        Ok(self.plugin.gen_data(Some(self.password), nonce).map(|proof| proof.to_vec()).unwrap_or_default())
    }

    async fn finish(mut self, wire: &mut Wire) -> Result<()> {
        loop {
            let packet = wire.read().await?.to_vec();
            let password = || self.password.bytes().chain([0]);
            let answer = match &packet[..] {
                [OK, ..] => return Ok(()),
                [SWITCH_PLUGIN, ..] => {
                    let request: AuthSwitchRequest = ParseBuf(&packet).parse(()).map_err(|_| malformed())?;
                    self.plugin = request.auth_plugin().into_owned();
                    // The parsed nonce has lost any final zero, which in Ed25519's is data.
                    self.nonce = packet.splitn(2, |byte| *byte == 0).nth(1).unwrap_or_default().to_vec();
                    self.proof()?
                }
                _ if self.plugin != AuthPlugin::CachingSha2Password => return Err(malformed()),
                [MORE_DATA, PASSWORD_WAS_CACHED] => continue,
                [MORE_DATA, PASSWORD_IS_NEEDED] if self.is_private => password().collect(),
                [MORE_DATA, PASSWORD_IS_NEEDED] => vec![ASK_FOR_PUBLIC_KEY],
                [MORE_DATA, key @ ..] if key.starts_with(b"-----BEGIN") => {
                    let masked: Vec<_> = password().zip(self.nonce()?.iter().cycle()).map(|(a, b)| a ^ b).collect();
                    // The library panics at a damaged key, and at a password that is too long for it.
                    std::panic::catch_unwind(|| mysql_common::crypto::encrypt(&masked, key)).map_err(|_| {
                        Code::Login.error("the server's public key cannot carry the password; use sslmode=require")
                    })?
                }
                _ => return Err(malformed()),
            };
            wire.write(&answer).await?;
        }
    }
}
