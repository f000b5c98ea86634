//! Receives real OTLP, over gRPC and over HTTP.

use std::sync::Arc;

use axum::{Router, body::Body, extract::Request, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{ExportTraceServiceRequest as Export, ExportTraceServiceResponse as Exported},
    common::v1::{KeyValue, any_value},
};
use parking_lot::Mutex;
use prost::Message;
use testbed::Launch;

use super::{Value, json, with};

#[derive(Clone)]
pub struct Collector {
    /// Each has `name`, `trace`, `id`, `parent` and `failed`, beside its own and its node's attributes.
    spans: Arc<Mutex<Vec<Value>>>,
    port: u16,
}

fn fields(attributes: &[KeyValue]) -> Value {
    let field = |pair: &KeyValue| match pair.value.clone().and_then(|value| value.value) {
        Some(any_value::Value::StringValue(text)) => (pair.key.clone(), json!(text)),
        other => (pair.key.clone(), json!(format!("{other:?}"))),
    };
    attributes.iter().map(field).collect()
}

impl Collector {
    pub async fn start() -> Self {
        let spans = Arc::new(Mutex::new(Vec::new()));
        let all = spans.clone();
        let take = move |export: Export| {
            for node in export.resource_spans {
                for span in node.scope_spans.iter().flat_map(|scope| &scope.spans) {
                    let [trace, id, parent] = [&span.trace_id, &span.span_id, &span.parent_span_id].map(hex::encode);
                    let failed = span.status.as_ref().is_some_and(|status| status.code == 2);
                    let own = json!({"name": span.name, "trace": trace, "id": id, "parent": parent, "failed": failed, "events": span.events.len()});
                    all.lock().push(with(
                        with(own, fields(&span.attributes)),
                        fields(&node.resource.as_ref().unwrap().attributes),
                    ));
                }
            }
        };
        let over_http = take.clone();
        let over_grpc = async move |request: Request| {
            let service = tower::service_fn(|export: tonic::Request<Export>| {
                take(export.into_inner());
                std::future::ready(Ok::<_, tonic::Status>(tonic::Response::new(Exported::default())))
            });
            tonic::server::Grpc::new(tonic_prost::ProstCodec::default()).unary(service, request).await.map(Body::new)
        };
        let over_http = async move |body: bytes::Bytes| over_http(Export::decode(body).unwrap());
        let routes = Router::new().route("/v1/traces", post(over_http)).fallback(over_grpc);
        Self { spans, port: crate::outbound::serve("127.0.0.1", routes).await }
    }

    pub fn of(&self, launch: Launch) -> Launch {
        launch
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", self.port))
            .env("OTEL_BSP_SCHEDULE_DELAY", 50)
    }

    pub fn all(&self) -> Vec<Value> {
        self.spans.lock().clone()
    }

    pub async fn span(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let found = testbed::wait_for("a span", async || self.all().into_iter().find(&wanted)).await;
        found.unwrap_or_else(|_| panic!("not among {:#}", json!(self.all())))
    }

    /// The names and nodes of the spans from a root, or from `top`, down to that of a `traceparent`.
    pub async fn path(&self, top: &str, traceparent: &Value) -> Vec<String> {
        let parts: Vec<_> = traceparent.as_str().unwrap().split('-').collect();
        let (mut id, mut path) = (parts[2].to_owned(), Vec::new());
        while id != top {
            let span = self.span(|span| span["id"] == id && span["trace"] == parts[1]).await;
            path.insert(
                0,
                format!("{}: {}", span["service.instance.id"].as_str().unwrap(), span["name"].as_str().unwrap()),
            );
            id = span["parent"].as_str().unwrap().to_owned();
        }
        path
    }
}
