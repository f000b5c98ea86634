//! The trace that the work in hand belongs to.

mod metrics;

pub use metrics::METRICS;

tokio::task_local! {
    static TRACEPARENT: Option<String>;
}

/// Runs one command or request. `traceparent` must be well-formed.
pub fn within<F: Future>(traceparent: Option<String>, work: F) -> impl Future<Output = F::Output> {
    TRACEPARENT.scope(traceparent, work)
}

pub fn during<T>(traceparent: Option<String>, work: impl FnOnce() -> T) -> T {
    TRACEPARENT.sync_scope(traceparent, work)
}

pub fn trace_id_of(traceparent: Option<&str>) -> Option<String> {
    traceparent?.split('-').nth(1).map(str::to_owned)
}

pub fn trace_id() -> Option<String> {
    TRACEPARENT.try_with(|traceparent| trace_id_of(traceparent.as_deref())).ok()?
}
