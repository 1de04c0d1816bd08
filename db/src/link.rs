use std::future::Future;
use std::time::Duration;

use rowcall_common::spec::Database;
use rowcall_common::{Code, Result};
use socket2::TcpKeepalive;

use crate::address::{Address, Engine};
use crate::mysql::MySqlSession;
use crate::postgres::PostgresSession;
use crate::session::Session;

/// A peer that vanished is noticed after about a minute.
pub(crate) const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10)).with_retries(3);

/// At most one connection to a database, made when it is needed. There is no pool: every open connection
/// counts against the cap, so each has an owner that the coordinator knows of.
pub struct Link {
    database: Database,
    session: Option<Box<dyn Session>>,
}

impl Link {
    pub fn new(database: Database) -> Self {
        Self { database, session: None }
    }

    pub fn label(&self) -> &str {
        &self.database.label
    }

    /// Connects, unless there is a live connection.
    pub async fn connect(&mut self) -> Result<&mut Box<dyn Session>> {
        if self.session.as_ref().is_none_or(|session| session.is_closed()) {
            let address = Address::parse(&self.database)?;
            self.session = Some(match address.engine {
                Engine::Postgres | Engine::OpenGauss | Engine::Kingbase => {
                    Box::new(PostgresSession::open(&address, &self.database.secrets).await?)
                }
                Engine::MySql => Box::new(MySqlSession::open(&address, &self.database.secrets).await?),
            });
        }
        self.session()
    }

    /// The connection as it is. A new one would not have the old one's snapshot.
    pub fn session(&mut self) -> Result<&mut Box<dyn Session>> {
        self.session.as_mut().ok_or_else(|| Code::Connection.error("the connection is closed"))
    }

    pub async fn close(&mut self) {
        if let Some(session) = self.session.take() {
            session.close().await;
        }
    }

    /// A snapshot that was left open belongs to a query that failed or was dropped.
    pub async fn close_unless_at_rest(&mut self) {
        if self.session.as_ref().is_some_and(|session| session.in_snapshot()) {
            self.close().await;
        }
    }
}

/// Gives up on a server that stays silent.
pub async fn within<T>(patience: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(patience, call).await.unwrap_or_else(|_| {
        Err(Code::Stalled.error(format!("sent nothing for {patience:.0?}; if it is only slow, raise --stall-timeout")))
    })
}
