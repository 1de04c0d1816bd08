//! The plain HTTP listener for Prometheus and for probes.

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::registry::Registry;
use rowcall_common::{Code, Result};
use tokio::net::TcpListener;

use super::logs::LogFormat;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct MetricsFlags {
    /// Serve /metrics and /healthz here, over plain HTTP and without a token
    #[arg(long, value_name = "HOST:PORT")]
    metrics_listen: Option<String>,
}

impl MetricsFlags {
    /// Serves in the background. The process is healthy while `gather` answers.
    pub async fn serve<F>(self, log: LogFormat, gather: impl Fn() -> F + Clone + Send + Sync + 'static) -> Result<()>
    where
        F: Future<Output = Result<Registry>> + Send + 'static,
    {
        let Some(listen) = self.metrics_listen else { return Ok(()) };
        let refused =
            |error| Code::Invalid.error(format!("cannot listen on {listen}: {error}; choose another --metrics-listen"));
        let listener = TcpListener::bind(&listen).await.map_err(refused)?;
        log.announce(&format!("metrics on {}", listener.local_addr().map_err(refused)?));
        let probe = gather.clone();
        let routes =
            Router::new().route("/healthz", get(move || async move { text(probe()).await.map(|_| "ok\n") })).route(
                "/metrics",
                get(move || async move { text(gather()).await.map(|it| ([(CONTENT_TYPE, OPEN_METRICS)], it)) }),
            );
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }
}

async fn text(gathering: impl Future<Output = Result<Registry>>) -> Result<String, StatusCode> {
    let Ok(Ok(registry)) = tokio::time::timeout(PATIENCE, gathering).await else {
        return Err(StatusCode::SERVICE_UNAVAILABLE);
    };
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(text)
}
