//! Logs, traces and metrics. None of them ever holds content.

mod export;
mod metrics;
mod setup;
mod span;

pub use export::{record_long_span, reserve_span};
pub use metrics::{METRICS, Metrics, Readings};
pub use opentelemetry::KeyValue;
pub use setup::{Telemetry, TelemetrySettings};
pub use span::{Role, TraceSpan, is_recorded, samples_message};
use tracing::{Instrument, Span};

pub use crate::model::trace::trace_id_of;

tokio::task_local! {
    static TRACEPARENT: Option<String>;
}

/// Runs one command or request, so that its logs and audit entries name its trace. `traceparent` must be well-formed.
pub fn within<F: Future>(traceparent: Option<String>, work: F) -> impl Future<Output = F::Output> {
    // At the highest level, so that no filter takes it from a warning.
    let logged = trace_id_of(traceparent.as_deref())
        .map_or(Span::none(), |id| tracing::error_span!(parent: None, "trace", trace_id = %id));
    TRACEPARENT.scope(traceparent, work.instrument(logged))
}

pub fn during<T>(traceparent: Option<String>, work: impl FnOnce() -> T) -> T {
    TRACEPARENT.sync_scope(traceparent, work)
}

/// That of the work in hand.
pub fn traceparent() -> Option<String> {
    TRACEPARENT.try_with(Clone::clone).ok()?
}

pub fn trace_id() -> Option<String> {
    trace_id_of(traceparent().as_deref())
}
