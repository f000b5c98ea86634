//! The registry's `services`, in the shapes of Agent Registry's v1 API.

use std::sync::Arc;

use axum::{
    extract::{Path, Query, Request, State, rejection::QueryRejection},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Api,
    a2a::{Refusal, body},
    http::{Caller, query},
};
use crate::{
    access::Action,
    model::{
        AgentId, Error, Result,
        a2a::new_id,
        json::{self, Json},
    },
};

const CARD: &str = "A2A_AGENT_CARD";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Naming {
    service_id: AgentId,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Service {
    agent_spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[serde(rename = "type")]
    kind: String,
    content: Option<Json>,
    /// Where the router fetches the card, in place of `content`.
    card_url: Option<String>,
}

/// Writes take effect at once, so each operation is done when it is returned.
fn operation(parent: &str, response: Value) -> Response {
    axum::Json(json!({"name": format!("{parent}/operations/{}", new_id()), "done": true, "response": response}))
        .into_response()
}

pub async fn create(
    State(api): State<Arc<Api>>,
    Path((project, location)): Path<(String, String)>,
    caller: Result<Caller>,
    naming: Result<Query<Naming>, QueryRejection>,
    request: Request,
) -> Result<Response, Refusal> {
    let (who, id, registry) = (caller?.required()?, query(naming)?.service_id, &api.services.registry);
    let Spec { kind, content, card_url } = json::parse::<Service>(&body(request).await?, "")?.agent_spec;
    let card = match (content, card_url) {
        _ if kind != CARD => Err(Error::field("agentSpec.type", format!("must be {CARD}"))),
        (Some(card), None) => Ok(card.get().to_owned()),
        (None, Some(url)) => registry.fetch_card(&url).await,
        _ => Err(Error::field("agentSpec", "needs either `content` or `cardUrl`")),
    }?;
    let (agent, parent) =
        (registry.add(&who.user, id, &card).await?, format!("projects/{project}/locations/{location}"));
    let service = json!({
        "@type": "type.googleapis.com/google.cloud.agentregistry.v1.Service",
        "name": format!("{parent}/services/{}", agent.id),
        "displayName": agent.name,
        "description": agent.description.unwrap_or_default(),
        "agentSpec": {"type": CARD, "content": serde_json::from_str::<Value>(&card).ok()},
        "warnings": Vec::from_iter(registry.obstacle(&card).map(|obstacle| format!("calls to it will fail: {obstacle}"))),
        "interfaces": [{"url": api.settings.agent_url(&agent.id), "protocolBinding": "JSONRPC"}],
    });
    Ok(operation(&parent, service))
}

pub async fn delete(
    State(api): State<Arc<Api>>,
    Path((project, location, id)): Path<(String, String, String)>,
    caller: Result<Caller>,
) -> Result<Response, Refusal> {
    let agent = api.services.directory.find(&*caller?.required()?, Action::Manage, &id)?;
    if !agent.profile.agent.is_remote() {
        return Err(Error::field("name", format!("`{id}` is a socket agent, not a service; use `agent.remove`")).into());
    }
    api.services.remove_agent(agent.profile).await?;
    Ok(operation(
        &format!("projects/{project}/locations/{location}"),
        json!({"@type": "type.googleapis.com/google.protobuf.Empty"}),
    ))
}
