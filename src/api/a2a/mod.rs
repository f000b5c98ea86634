//! Every agent as a standard A2A agent. Each binding turns a request into 1.0's JSON, `operations` does it, and the
//! binding renders the answer.

mod card;
mod document;
mod grpc;
mod jsonrpc;
mod operations;
mod rest;
mod streams;

use std::time::Duration;

use axum::{
    Router,
    body::Body,
    http::request::Parts,
    response::{IntoResponse, Response},
    routing::{any, get, post},
};
pub use card::render as published_card;
use document::Document;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};

use super::{
    http::{read_body, text},
    openapi::Routes,
    refusal::{Refusal, refuse, respond},
};
use crate::model::{Code, Result, a2a::GRPC_SERVICE, json::Json};

pub const KEEP_ALIVE: Duration = Duration::from_secs(4);

pub fn routes(routes: &mut Routes) {
    routes.add("GET /.well-known/agent-card.json", "The default agent's card", card::root).open().gives::<Json>();
    routes.add("GET /a2a/{agent}/.well-known/agent-card.json", "An agent's card", card::serve).open().gives::<Json>();
    routes.add("POST /a2a/{agent}", "A2A 1.0 and 0.3 over JSON-RPC", jsonrpc::serve).takes::<Json>().gives::<Json>();
    rest::describe(routes);
    routes.merge(
        Router::new()
            .route("/a2a/.well-known/agent-card.json", get(card::misplaced))
            .route("/a2a/{agent}/.well-known/agent.json", get(card::serve))
            .route("/a2a/{agent}", get(card::serve))
            .route("/a2a/{agent}/", post(jsonrpc::serve).get(card::serve))
            .route("/a2a/{agent}/{*path}", any(rest::serve))
            .route(&format!("{GRPC_SERVICE}{{method}}"), post(grpc::serve)),
    );
}

/// `render` puts the binding's own around an answer or an error.
fn answer(Document { json, large }: Document, render: impl FnOnce(Result<Json>) -> String) -> Response {
    let text = render(Ok(json));
    if large.is_empty() {
        return respond(200, text);
    }
    respond(200, String::new()).map(|_| Body::from_stream(document::body(text, large)))
}

/// The framing is our own since an event may come in pieces, which axum's `Sse` has no way to send.
fn event_stream(
    events: BoxStream<'static, Result<Document>>,
    render: impl Fn(Result<Json>) -> String + Send + 'static,
) -> Response {
    // In JSON a line break can only be white space, and not every client joins the lines of an event.
    let in_one_line = |text: &[u8]| {
        text.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }).collect::<Vec<_>>()
    };
    let events = stream::unfold(events, async |mut events| {
        let event =
            tokio::time::timeout(KEEP_ALIVE, events.next()).await.ok().map_or(Some(None), |event| event.map(Some))?;
        Some((event, events))
    });
    let body = events.flat_map(move |event| {
        let (start, text, large) = match event {
            None => (":", String::new(), Vec::new()),
            Some(Ok(Document { json, large })) => ("data: ", render(Ok(json)), large),
            Some(Err(error)) => ("event: error\ndata: ", render(Err(error)), Vec::new()),
        };
        if large.is_empty() {
            return stream::iter([Ok([start.as_bytes(), &in_one_line(text.as_bytes()), b"\n\n"].concat())])
                .left_stream();
        }
        let pieces = document::body(start.to_owned() + &text, large).map_ok(move |piece| in_one_line(&piece));
        pieces.chain(stream::iter([Ok(b"\n\n".to_vec())])).right_stream()
    });
    let headers = [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(body)).into_response()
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
