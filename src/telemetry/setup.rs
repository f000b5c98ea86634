//! Sets logging and tracing up for the process.

use std::{io::IsTerminal, time::Duration};

use clap::{Args, ValueEnum};
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Level;
use tracing_subscriber::{EnvFilter, Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{export, span};

/// The exporter's own complaints show too, since a wrong endpoint has no other sign.
const USUAL_LOGS: &str = "a2a_router=info,opentelemetry=warn";
/// A collector that is away must not hold a node's exit up.
const LAST_EXPORT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Telemetry")]
pub struct TelemetrySettings {
    /// Serves /metrics, for Prometheus
    #[arg(long, env = "A2A_METRICS_LISTEN")]
    pub metrics_listen: Option<std::net::SocketAddr>,
    /// The form of the logs. RUST_LOG chooses what is logged
    #[arg(long, env = "A2A_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// The share of messages that are traced although they have no `traceparent`. OTEL_EXPORTER_OTLP_ENDPOINT turns tracing on
    #[arg(long, env = "A2A_TRACE_MESSAGES", default_value = "0.001", value_parser = share)]
    trace_messages: f64,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0. ..=1.).contains(share)).ok_or("expected a number from 0 to 1")
}

pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// `node` is the settings and the name of the node, if the process is one. It needs a runtime.
    pub fn start(node: Option<(&TelemetrySettings, String)>) -> anyhow::Result<Self> {
        let logs = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
        let logs = match node.as_ref().is_some_and(|(settings, _)| settings.log_format == LogFormat::Json) {
            true => logs.json().flatten_event(true).with_span_list(false).boxed(),
            false => logs.with_ansi(std::io::stderr().is_terminal()).boxed(),
        };
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(USUAL_LOGS));
        let provider = node.map(|(settings, name)| export::start(name, settings.trace_messages)).transpose()?.flatten();
        let traces = export::TRACING.get().map(|tracing| {
            let layer =
                tracing_opentelemetry::layer().with_tracer(tracing.tracer.clone()).with_context_activation(false);
            let layer =
                layer.with_location(false).with_threads(false).with_target(false).with_tracked_inactivity(false);
            layer.with_filter(Targets::new().with_target(span::TARGET, Level::INFO))
        });
        tracing_subscriber::registry().with(logs.with_filter(filter)).with(traces).init();
        if provider.is_some() {
            tracing::info!("traces are exported over OTLP");
        }
        Ok(Self(provider))
    }

    /// Exports the spans that wait.
    pub async fn stop(self) {
        if let Some(provider) = self.0 {
            _ = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(LAST_EXPORT)).await;
        }
    }
}
