//! Exports spans over OTLP, as the `OTEL_*` variables say. That happens on a thread of its own, which drops what it
//! cannot send.

use std::{
    cell::Cell,
    collections::HashMap,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use anyhow::Context as _;
use opentelemetry::{
    Context, KeyValue, SpanId, TraceId,
    propagation::TextMapPropagator,
    trace::{Span, SpanBuilder, SpanKind, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig, tonic_types::transport::ClientTlsConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{IdGenerator, RandomIdGenerator, SdkTracer, SdkTracerProvider},
};

use crate::model::Timestamp;

const NAME: &str = env!("CARGO_PKG_NAME");
const HEADER: &str = "traceparent";

pub(super) static TRACING: OnceLock<Tracing> = OnceLock::new();

pub(super) struct Tracing {
    pub tracer: SdkTracer,
    pub message_share: f64,
}

thread_local! {
    /// The id of the next span on this thread, where that was given out before.
    static RESERVED: Cell<Option<SpanId>> = const { Cell::new(None) };
}

#[derive(Debug, Default)]
struct Ids(RandomIdGenerator);

impl IdGenerator for Ids {
    fn new_trace_id(&self) -> TraceId {
        self.0.new_trace_id()
    }

    fn new_span_id(&self) -> SpanId {
        RESERVED.take().unwrap_or_else(|| self.0.new_span_id())
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.is_empty())
}

/// `None` unless an endpoint is set.
pub(super) fn start(node: String, message_share: f64) -> anyhow::Result<Option<SdkTracerProvider>> {
    let otlp = |name: &str| {
        variable(&format!("EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("EXPORTER_OTLP_{name}")))
    };
    let is = |name, wanted| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(wanted));
    let Some(endpoint) = otlp("ENDPOINT").filter(|_| !is("SDK_DISABLED", "true") && !is("TRACES_EXPORTER", "none"))
    else {
        return Ok(None);
    };
    let exporter = match otlp("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => SpanExporter::builder().with_http().build(),
        Some("grpc") if endpoint.starts_with("http://") => SpanExporter::builder().with_tonic().build(),
        // Left to itself, it would trust no certificate.
        Some("grpc") => {
            SpanExporter::builder().with_tonic().with_tls_config(ClientTlsConfig::new().with_native_roots()).build()
        }
        Some(_) => anyhow::bail!("OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf"),
    };
    let given = Resource::builder().build();
    let ours = [
        ("service.name", NAME.to_owned()),
        ("service.version", env!("CARGO_PKG_VERSION").to_owned()),
        ("service.instance.id", node),
    ];
    let is_unset = |(key, _): &(&'static str, _)| {
        given.get(&(*key).into()).is_none_or(|value| value.as_str().starts_with("unknown_service"))
    };
    let resource = Resource::builder()
        .with_attributes(ours.into_iter().filter(is_unset).map(|(key, value)| KeyValue::new(key, value)));
    let provider = SdkTracerProvider::builder().with_resource(resource.build()).with_id_generator(Ids::default());
    let provider =
        provider.with_batch_exporter(exporter.context("the OTEL_EXPORTER_OTLP_* settings are wrong")?).build();
    _ = TRACING.set(Tracing { tracer: provider.tracer(NAME), message_share });
    Ok(Some(provider))
}

pub(super) fn context_of(traceparent: &str) -> Context {
    TraceContextPropagator::new().extract(&HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]))
}

pub(super) fn traceparent_of(context: &Context) -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(context, &mut headers);
    headers.remove(HEADER)
}

/// The `traceparent` of a span that may outlast this node, if its parent is recorded. Whichever node sees it end calls
/// [`record_long_span`].
pub fn reserve_span(parent: &str) -> Option<String> {
    let trace = super::trace_id_of(Some(parent)).filter(|_| super::is_recorded(parent))?;
    Some(format!("00-{trace}-{}-01", RandomIdGenerator::default().new_span_id()))
}

pub fn record_long_span(
    name: String,
    [parent, own]: [&str; 2],
    began: Timestamp,
    attributes: Vec<KeyValue>,
    has_failed: bool,
) {
    let Some(Tracing { tracer, .. }) = TRACING.get() else { return };
    let began = SystemTime::UNIX_EPOCH + Duration::from_millis(began.0.max(0) as u64);
    let span =
        SpanBuilder::from_name(name).with_kind(SpanKind::Client).with_start_time(began).with_attributes(attributes);
    RESERVED.set(Some(context_of(own).span().span_context().span_id()));
    let mut span = tracer.build_with_context(span, &context_of(parent));
    RESERVED.set(None);
    if has_failed {
        span.set_status(Status::error(""));
    }
}
