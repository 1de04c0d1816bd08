//! What a coordinator needs to run as a service: tokens, metrics and an orderly stop.

use std::time::Duration;

use prometheus_client::registry::Registry;
use rowcall_common::{Code, Result};
use rowcall_proto::Role;
use secrecy::SecretString;

use crate::Coordinator;

const DRAIN_POLL: Duration = Duration::from_millis(20);

impl Coordinator {
    /// The same at every start, and readable only by this user.
    pub fn generated_token(&self, role: Role) -> Result<SecretString> {
        self.folder.generated_secret(role.file_name())
    }

    /// Answers only if the dispatcher does.
    pub async fn metrics(self) -> Result<Registry> {
        let mut registry = self.dispatcher.call(|dispatcher| Ok(dispatcher.metrics())).await?;
        if let Err(error) = self.add_schedule_metrics(&mut registry).await {
            tracing::warn!("the metrics lack schedules and alerts: {error}");
        }
        Ok(registry)
    }

    /// Fails health checks, starts no more attempts, and returns when those under way are stored.
    pub async fn drain(&self) -> Result<()> {
        self.stopping.cancel();
        while self.dispatcher.call(|dispatcher| Ok(dispatcher.drain_workers())).await? > 0 {
            tokio::time::sleep(DRAIN_POLL).await;
        }
        Ok(())
    }

    /// A server trusts a Unix socket's peer, which would be this coordinator or a worker, and not the client.
    pub(crate) fn check_client_url(&self, url: &str) -> Result<()> {
        if self.standalone && rowcall_db::address::names_socket(url) {
            return Err(Code::Invalid.error(
                "a coordinator opens no Unix socket for a client; use a host and port, or define the database in the \
                 coordinator's rowcall.yaml",
            ));
        }
        Ok(())
    }
}
