//! Every agent as a standard A2A agent. Each binding turns a request into 1.0's JSON, `operations` does it, and the
//! binding renders the answer.

mod card;
mod grpc;
mod jsonrpc;
mod operations;
mod rest;
mod streams;

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, StatusCode, header, request::Parts},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
    routing::{any, get, post},
};
use futures_util::{StreamExt, stream::BoxStream};
use serde_json::{Value, json};

use super::Api;
use crate::model::{
    Code, Error, Result,
    a2a::{DOMAIN, GRPC_SERVICE},
    json::{self, Json},
    limits,
};

const KEEP_ALIVE: Duration = Duration::from_secs(4);
const BODY_TIMEOUT: Duration = Duration::from_mins(2);

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/.well-known/agent-card.json", get(card::root))
        .route("/a2a/{agent}/.well-known/agent-card.json", get(card::serve))
        .route("/a2a/.well-known/agent-card.json", get(card::misplaced))
        .route("/a2a/{agent}/.well-known/agent.json", get(card::serve))
        .route("/a2a/{agent}", post(jsonrpc::serve).get(card::serve))
        .route("/a2a/{agent}/", post(jsonrpc::serve).get(card::serve))
        .route("/a2a/{agent}/{*path}", any(rest::serve))
        .route(&format!("{GRPC_SERVICE}{{method}}"), post(grpc::serve))
}

/// An error, as a `google.rpc.Status` over HTTP.
pub struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl Refusal {
    fn details(&self) -> Value {
        json!([{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": self.0.code.in_a2a().reason, "domain": DOMAIN}])
    }

    fn body(&self) -> String {
        let fault = self.0.code.in_a2a();
        json!({"error": {"code": fault.http, "status": fault.status.0, "message": self.0.message, "details": self.details()}}).to_string()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        respond(self.0.code.in_a2a().http, self.body())
    }
}

fn respond(status: u16, json: String) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut response = (status, [(header::CONTENT_TYPE, "application/json")], json).into_response();
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn event_stream(
    events: BoxStream<'static, Result<Json>>,
    render: impl Fn(Result<Json>) -> String + Send + 'static,
) -> Response {
    let events = events.map(move |event| {
        let kind = if event.is_ok() { Event::default() } else { Event::default().event("error") };
        // In JSON a line break can only be white space, and not every client joins the lines of an event.
        Ok::<_, Infallible>(kind.data(render(event).replace(['\n', '\r'], " ")))
    });
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE))).into_response()
}

pub async fn body(request: Request) -> Result<String> {
    let (head, body) = request.into_parts();
    read_body(&head, body).await
}

async fn read_body(head: &Parts, body: axum::body::Body) -> Result<String> {
    let bytes = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, limits::FRAME_BYTES)).await;
    let bytes = bytes.map_err(|_| Code::InvalidRequest.because("the request's body did not arrive in time"))?;
    let bytes = bytes.map_err(|_| {
        Code::TooLarge.because(format!("a request is at most {} bytes; send larger files as URLs", limits::FRAME_BYTES))
    })?;
    if !bytes.is_empty() && text(head, "content-type").is_some_and(|kind| !kind.contains("json")) {
        return Err(
            Code::UnsupportedContent.because("the Content-Type must be application/json or application/a2a+json")
        );
    }
    let text =
        String::from_utf8(bytes.into()).map_err(|_| Code::InvalidJson.because("not JSON: the body is not UTF-8"))?;
    json::check_depth(&text).map(|()| text)
}

fn text<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok().filter(|text| !text.is_empty())
}

/// Whether the request says that it speaks 1.0. A method's name and a path show their version by themselves.
fn asks_for_current(head: &Parts) -> Result<bool> {
    let in_query = || {
        url::form_urlencoded::parse(head.uri.query()?.as_bytes())
            .find(|(key, _)| key.eq_ignore_ascii_case("a2a-version"))
    };
    let version = text(head, "a2a-version")
        .map(Into::into)
        .or_else(|| in_query().map(|(_, version)| version))
        .unwrap_or_default();
    match version.trim().split('.').take(2).collect::<Vec<_>>()[..] {
        [""] | ["0", "3"] => Ok(false),
        ["1", "0"] => Ok(true),
        _ => Err(Code::UnsupportedVersion.because("this router speaks A2A 1.0 and 0.3")),
    }
}
