//! The JSON-RPC binding, in 1.0 and 0.3.

use std::sync::Arc;

use axum::{
    extract::{Path, Request, State},
    response::Response,
};
use serde::Deserialize;
use serde_json::json;

use super::{
    Refusal, event_stream,
    operations::{Answer, Call},
    read_body, refuse,
};
use crate::{
    api::{Api, http::Caller, refusal::HttpResult},
    model::{
        Code, Result,
        a2a::{Dialect, Fault, Operation},
        excerpt,
        json::{self, Json},
    },
};

#[derive(Deserialize)]
struct Envelope {
    jsonrpc: Option<Json>,
    id: Option<Json>,
    method: Option<Json>,
    params: Option<Json>,
}

pub async fn serve(
    State(api): State<Arc<Api>>,
    Path(agent): Path<String>,
    caller: HttpResult<Caller>,
    request: Request,
) -> Response {
    let mut id = "null".to_owned();
    let answer = async {
        let (who, (head, body)) = (caller.map_err(|refused| refused.0)?.required()?, request.into_parts());
        let (text, invalid) = (read_body(&head, body, crate::model::limits::FRAME_BYTES).await?, |fault: &str| {
            Code::InvalidRequest.because(fault)
        });
        let envelope = json::parse::<Envelope>(if json::is_array(&text) { "0" } else { &text }, "");
        let envelope = envelope.map_err(|error| {
            if error.code == Code::InvalidJson { error } else { invalid("a request is one JSON object") }
        })?;
        if let Some(given) = envelope.id {
            if given.get().starts_with(['{', '[', 't', 'f']) {
                return Err(invalid("`id` must be a string or a number"));
            }
            id = given.get().to_owned();
        }
        let method = envelope
            .method
            .and_then(|method| method.as_text())
            .filter(|_| envelope.jsonrpc.is_some_and(|version| version.get() == r#""2.0""#));
        let method = method.ok_or_else(|| invalid(r#"a request needs "jsonrpc": "2.0" and a `method`"#))?;
        let (operation, legacy) = Operation::named(&method)
            .ok_or_else(|| Code::UnknownCommand.because(format!("there is no method `{}`", excerpt(&method, 80))))?;
        let dialect = if legacy { Dialect::LegacyRpc } else { Dialect::Current };
        Call::new(api, who, &agent, &head, dialect)?
            .perform(operation, envelope.params.unwrap_or_else(|| Json::of(&json!({}))))
            .await
    }
    .await;
    let render = move |outcome: Result<Json>| match outcome {
        Ok(result) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{}}}"#, result.get()),
        Err(error) => {
            let error = json!({"code": Fault::of(error.code).rpc, "message": error.message, "data": Refusal(error.clone()).details()});
            format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
        }
    };
    match answer {
        Ok(Answer::One(result)) => super::answer(result, render),
        Ok(Answer::Stream(events)) => event_stream(events, render),
        Err(error) => {
            // What JSON-RPC or A2A has no code for is told by the status, which proxies and clients act on.
            let fault = Fault::of(error.code);
            let status = if fault.rpc == -32000 || matches!(fault.http, 413 | 503) { fault.http } else { 200 };
            refuse(&error, status, render(Err(error.clone())))
        }
    }
}
