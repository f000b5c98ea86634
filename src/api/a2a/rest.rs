//! The HTTP+JSON binding, in 1.0, and in 0.3 under `/v1`.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    extract::{Path, Request, State},
    http::{HeaderValue, header},
    response::Response,
};

use super::{
    Refusal, answer, event_stream,
    operations::{Answer, Call},
    read_body, text,
};
use crate::{
    api::{Api, http::Caller, openapi::Routes, refusal::HttpResult},
    model::{
        Code, Result,
        a2a::{Dialect, HookConfig, Operation, Query, SendRequest, StreamEvent, Task, TaskPage},
        json::{self, Json},
    },
};

const MEDIA_TYPE: &str = "application/a2a+json";

pub async fn serve(
    State(api): State<Arc<Api>>,
    Path((agent, path)): Path<(String, String)>,
    caller: HttpResult<Caller>,
    request: Request,
) -> Result<Response, Refusal> {
    let (who, (head, body)) = (caller.map_err(|refused| refused.0)?.required()?, request.into_parts());
    let (dialect, path) = match path.strip_prefix("v1/") {
        Some("card") => (Dialect::LegacyHttp, Operation::Card.route().1),
        Some(path) => (Dialect::LegacyHttp, path),
        None => (Dialect::Current, &*path),
    };
    let routed = Operation::routed(head.method.as_str(), path.trim_end_matches('/'));
    let (operation, ids) =
        routed.ok_or_else(|| Code::UnknownCommand.because("A2A has no operation at this verb and path"))?;

    let body = read_body(&head, body, crate::model::limits::FRAME_BYTES).await?;
    let mut params: BTreeMap<String, Json> =
        if body.trim().is_empty() { BTreeMap::new() } else { json::parse(&body, "")? };
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
        .filter(|(_, value)| !value.is_empty());
    params.extend(query.map(|(key, value)| (key.into_owned(), Json::of(&value))));
    let names = if path.contains("/pushNotificationConfigs") { &["taskId", "id"][..] } else { &["id"] };
    params.remove("task_id");
    params.extend(names.iter().zip(ids).map(|(name, id)| ((*name).to_owned(), Json::of(&id))));

    let render =
        |outcome: Result<Json>| outcome.map_or_else(|error| Refusal(error).body(), |json| json.get().to_owned());
    Ok(match Call::new(api, who, &agent, &head, dialect)?.perform(operation, Json::of(&params)).await? {
        Answer::Stream(events) => event_stream(events, render),
        Answer::One(document) => {
            let mut response = answer(document, render);
            if text(&head, "accept").is_some_and(|accepted| accepted.contains(MEDIA_TYPE)) {
                response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
            }
            response
        }
    })
}

pub fn describe(routes: &mut Routes) {
    for operation in Operation::all() {
        let (verb, path) = operation.route();
        let first = if path.contains("/pushNotificationConfigs") { "{taskId}" } else { "{id}" };
        let route = format!("{verb} /a2a/{{agent}}/{}", path.replacen('*', first, 1).replace('*', "{id}"));
        let it = routes.describe(&route, operation.name(false));
        match operation {
            Operation::Send => it.takes::<SendRequest>().gives::<StreamEvent>(),
            Operation::Stream => it.takes::<SendRequest>().gives_as::<StreamEvent>("text/event-stream"),
            Operation::Subscribe => it.gives_as::<StreamEvent>("text/event-stream"),
            Operation::Get => it.query::<Query>().gives::<Task>(),
            Operation::Cancel => it.gives::<Task>(),
            Operation::List => it.query::<Query>().gives::<TaskPage>(),
            Operation::CreateHook => it.takes::<HookConfig>().gives::<HookConfig>(),
            Operation::GetHook => it.gives::<HookConfig>(),
            Operation::ListHooks | Operation::DeleteHook | Operation::Card => it.gives::<Json>(),
        };
    }
}
