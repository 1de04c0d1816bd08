//! Opens, cancels and closes one connection, choosing among hosts and between TLS and plain text as libpq does.
//!
//! A password that a server refused is never sent again, to that server or another: repeats can lock an account.

use std::io;
use std::time::Duration;

use deadpool_postgres::ClientWrapper;
use rowcall_common::spec::Secrets;
use rowcall_common::{Code, Error, Result};
use secrecy::ExposeSecret;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_postgres::{Client, Config, SimpleQueryMessage, config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::{classify, classify_handshake, classify_login};
use super::login::{self, Opening, Protocol};
use super::socket::{Endpoint, Negotiated, Stream, Tls};
use crate::address::{Address, ChannelBinding, Host, SessionKind, SslMode};

const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// Dropping it closes the socket at once, but does not stop a running query.
pub struct Connection {
    client: ClientWrapper,
    /// Arrives when the driver lets go of it.
    stream: oneshot::Receiver<Stream>,
    endpoint: Endpoint,
    tls: Option<Tls>,
}

impl Connection {
    pub async fn open(address: &Address, secrets: &Secrets) -> Result<Self> {
        let connector = address.tls_config(secrets)?.map(MakeRustlsConnect::new);
        let dialler = Dialler { address, secrets, config: driver_config(address, secrets), connector };
        if address.session_kind != SessionKind::PreferStandby {
            return dialler.any_host(address.session_kind).await;
        }
        match dialler.any_host(SessionKind::Standby).await {
            Err(error) if error.code == Code::Connection => dialler.any_host(SessionKind::Any).await,
            outcome => outcome,
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// Asks the server to stop the running query. It hangs up once it has passed the request on, and waiting for
    /// that keeps the request from hitting a later query.
    pub async fn cancel(&self) {
        if !matches!(timeout(CANCEL_TIMEOUT, self.request_cancel()).await, Ok(Ok(()))) {
            tracing::debug!("the server did not confirm a request to cancel");
        }
    }

    async fn request_cancel(&self) -> io::Result<()> {
        let socket = self.endpoint.dial().await?;
        let stream = match &self.tls {
            Some(tls) => socket.negotiate(tls).await?,
            None => socket.plain(),
        };
        if stream.is_encrypted() != self.is_encrypted() {
            return Err(io::Error::other("the server no longer offers TLS"));
        }
        let (loan, returned) = stream.lend();
        self.client.cancel_token().cancel_query_raw(loan, Negotiated).await.map_err(io::Error::other)?;
        returned.await.map_err(io::Error::other)?.wait_for_end().await
    }

    /// Ends the session, and waits briefly for the server to free its slot. Cancel a running query first: the server
    /// notices the end only when it next reads or writes.
    pub async fn close(self) {
        drop(self.client);
        let terminate = async { self.stream.await.ok()?.terminate().await.ok() };
        // However this ends, the socket is closed.
        let _ = timeout(CLOSE_TIMEOUT, terminate).await;
    }

    async fn is_of_kind(&self, kind: SessionKind) -> Result<bool> {
        const IS_STANDBY: &str = "SELECT pg_catalog.pg_is_in_recovery()";
        const IS_READ_ONLY: &str = "SHOW transaction_read_only";
        let (question, wanted) = match kind {
            SessionKind::Any | SessionKind::PreferStandby => return Ok(true),
            SessionKind::ReadWrite => (IS_READ_ONLY, "off"),
            SessionKind::ReadOnly => (IS_READ_ONLY, "on"),
            SessionKind::Primary => (IS_STANDBY, "f"),
            SessionKind::Standby => (IS_STANDBY, "t"),
        };
        let answer = self.client.simple_query(question).await.map_err(classify)?;
        Ok(answer.iter().any(|message| matches!(message, SimpleQueryMessage::Row(row) if row.get(0) == Some(wanted))))
    }
}

fn driver_config(address: &Address, secrets: &Secrets) -> Config {
    let mut config = Config::new();
    // For MD5's salt. The startup message is not the driver's.
    config.user(&address.user);
    // With these the driver sends no TLS request of its own, and hands every stream to `Negotiated`.
    config.ssl_mode(config::SslMode::Require).ssl_negotiation(config::SslNegotiation::Direct);
    config.channel_binding(match address.channel_binding {
        ChannelBinding::Disable => config::ChannelBinding::Disable,
        ChannelBinding::Prefer => config::ChannelBinding::Prefer,
        ChannelBinding::Require => config::ChannelBinding::Require,
    });
    if let Some(password) = &secrets.password {
        config.password(password.expose_secret());
    }
    config
}

struct Dialler<'a> {
    address: &'a Address,
    secrets: &'a Secrets,
    config: Config,
    connector: Option<MakeRustlsConnect>,
}

struct Failure {
    error: Error,
    /// No password was sent, and the server may accept the other choice between TLS and plain text.
    may_switch: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, may_switch: false }
    }
}

impl Dialler<'_> {
    /// Tries each address of each host in turn, until one accepts or refuses the login.
    async fn any_host(&self, kind: SessionKind) -> Result<Connection> {
        let mut causes = Vec::new();
        let mut last = Code::Connection.error("");
        'hosts: for host in &self.address.hosts {
            let mut note = |error: Error| {
                causes.push(format!("cannot connect to {host}: {error}"));
                last = error;
            };
            let endpoints = self.in_time(look_up(host)).await.map_err(&mut note).unwrap_or_default();
            for endpoint in endpoints {
                let error = match self.in_time(self.session(host, &endpoint, kind)).await {
                    Ok(connection) => return Ok(connection),
                    Err(error) => error,
                };
                let is_final = error.code != Code::Connection;
                note(error);
                if is_final {
                    break 'hosts;
                }
            }
        }
        causes.dedup();
        Err(Error { message: causes.join("; "), ..last })
    }

    async fn in_time<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.address.connect_timeout();
        timeout(limit, step).await.unwrap_or_else(|_| {
            Err(Code::Connection.error(format!(
                "timed out after {} s; check the host, the port and any firewall, or raise connect_timeout",
                limit.as_secs()
            )))
        })
    }

    async fn session(&self, host: &Host, endpoint: &Endpoint, kind: SessionKind) -> Result<Connection> {
        let connection = self.log_in_by_ssl_mode(host, endpoint).await?;
        if !connection.is_of_kind(kind).await? {
            connection.close().await;
            return Err(Code::Connection.error("the server is not of the kind that target_session_attrs asks for"));
        }
        Ok(connection)
    }

    async fn log_in_by_ssl_mode(&self, host: &Host, endpoint: &Endpoint) -> Result<Connection> {
        let connector = self.connector.clone().filter(|_| !host.is_socket());
        let tls = connector.map(|connector| Tls { connector, host_name: host.name.clone() });
        let (first, second) = match (self.address.ssl_mode, tls.as_ref()) {
            (SslMode::Allow, Some(tls)) => (None, Some(Some(tls))),
            (SslMode::Prefer, Some(tls)) => (Some(tls), Some(None)),
            (_, tls) => (tls, None),
        };
        let (earlier, second) = match (self.log_in(endpoint, first).await, second) {
            (Err(Failure { error, may_switch: true }), Some(second)) => (error, second),
            (outcome, _) => return outcome.map_err(|failure| failure.error),
        };
        self.log_in(endpoint, second).await.map_err(|Failure { mut error, .. }| {
            if error.message != earlier.message {
                let way = if first.is_some() { "with" } else { "without" };
                error.message += &format!(" (the first try, {way} TLS: {earlier})");
            }
            error
        })
    }

    async fn dial(&self, endpoint: &Endpoint, tls: Option<&Tls>) -> Result<Stream, Failure> {
        let socket = endpoint.dial().await.map_err(|error| {
            Code::Connection.error(format!("{error}; check that the server is running and listens there"))
        })?;
        let stream = match tls {
            Some(tls) => socket
                .negotiate(tls)
                .await
                .map_err(|error| Failure { error: classify_handshake(&error), may_switch: true })?,
            None => socket.plain(),
        };
        if stream.is_encrypted() != tls.is_some() && !matches!(self.address.ssl_mode, SslMode::Allow | SslMode::Prefer)
        {
            let cause = "the server offers no TLS, which sslmode demands; turn ssl on there, or use sslmode=prefer";
            return Err(Code::Connection.error(cause).into());
        }
        Ok(stream)
    }

    async fn log_in(&self, endpoint: &Endpoint, tls: Option<&Tls>) -> Result<Connection, Failure> {
        let [mut protocol, other] = Protocol::guesses(self.address.engine);
        let (is_encrypted, returned, login) = loop {
            let stream = self.dial(endpoint, tls).await?;
            let is_encrypted = stream.is_encrypted();
            let (mut loan, returned) = stream.lend();
            let login = match login::open(&mut loan, protocol, self.address, self.secrets).await {
                Ok(Opening::WrongProtocol(_)) if protocol != other => {
                    protocol = other;
                    continue;
                }
                Ok(Opening::Continue(unread) | Opening::WrongProtocol(unread)) => {
                    self.config.connect_raw(loan.resume(unread), Negotiated).await.map_err(classify_login)
                }
                Err(error) => Err(error),
            };
            break (is_encrypted, returned, login);
        };
        let is_as_asked = is_encrypted == tls.is_some();
        let tls = tls.filter(|_| is_encrypted).cloned();
        let (client, driver) = match login {
            Ok(parts) => parts,
            Err(error) => {
                let has_sent_password = returned.await.is_ok_and(|stream| stream.has_sent_password());
                // PgBouncer says "SSL required" with 08P01.
                let is_refusal = error.code == Code::Login || error.sqlstate.as_deref() == Some("08P01");
                return Err(Failure { error, may_switch: is_refusal && is_as_asked && !has_sent_password });
            }
        };
        let task = tokio::spawn(async move {
            if let Err(error) = driver.await.map_err(classify) {
                tracing::debug!(code = ?error.code, sqlstate = error.sqlstate, "a connection ended");
            }
        });
        Ok(Connection { client: ClientWrapper::new(client, task), stream: returned, endpoint: endpoint.clone(), tls })
    }
}

async fn look_up(host: &Host) -> Result<Vec<Endpoint>> {
    Endpoint::all_of(host).await.map_err(|error| Code::Connection.error(format!("{error}; check the host name")))
}
