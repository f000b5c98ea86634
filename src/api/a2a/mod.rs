//! Every agent as a standard A2A agent. Each binding turns a request into 1.0's JSON, `operations` does it, and the
//! binding renders the answer.

mod card;
mod grpc;
mod jsonrpc;
mod operations;
mod rest;
mod streams;

use std::{convert::Infallible, time::Duration};

use axum::{
    Router,
    http::request::Parts,
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
    routing::{any, get, post},
};
pub use card::render as published_card;
use futures_util::{StreamExt, stream::BoxStream};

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
