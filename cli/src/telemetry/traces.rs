//! Sends spans over OTLP/gRPC, if the standard variables ask for it.

use std::path::PathBuf;
use std::time::Duration;

use opentelemetry::{KeyValue, global};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use rowcall_common::{Code, Result};

use crate::cluster::variable;
use crate::tls;

/// All that a dead collector can add to a command.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

/// Sends the last spans when it is dropped, which must happen while the runtime lives, and outside it.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// Call within the runtime.
    pub fn start(service: &'static str) -> Result<Option<Self>> {
        let says = |name, word: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        let is_off = says("OTEL_SDK_DISABLED", "true") || says("OTEL_TRACES_EXPORTER", "none");
        let Some(endpoint) = setting("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
        if setting("PROTOCOL").is_some_and(|protocol| protocol != "grpc") {
            tracing::error!("no traces are sent: OTEL_EXPORTER_OTLP_PROTOCOL must be grpc, usually on port 4317");
            return Ok(None);
        }
        let mut exporter = SpanExporter::builder().with_tonic();
        if endpoint.starts_with("https:") {
            let config = tls::trusting(setting("CERTIFICATE").map(PathBuf::from).as_deref());
            exporter =
                exporter.with_tls_config(config.map_err(|error| error.within("OTEL_EXPORTER_OTLP_CERTIFICATE"))?);
        }
        let exporter = exporter.build().map_err(|error| Code::Invalid.error(format!("cannot send traces: {error}")))?;

        let mut resource =
            Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
        if variable("OTEL_SERVICE_NAME").is_none() && !attributes.to_string_lossy().contains("service.name=") {
            resource = resource.with_service_name(service);
        }
        let provider =
            SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build();
        global::set_text_map_propagator(TraceContextPropagator::new());
        global::set_tracer_provider(provider.clone());
        Ok(Some(Self(provider)))
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown_with_timeout(FLUSH_PATIENCE) {
            tracing::warn!("the last spans were not sent: {error}");
        }
    }
}

fn setting(name: &str) -> Option<String> {
    let value = ["TRACES_", ""].into_iter().find_map(|signal| variable(&format!("OTEL_EXPORTER_OTLP_{signal}{name}")));
    value.map(|value| value.to_string_lossy().into_owned())
}
