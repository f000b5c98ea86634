//! Reading and searching the directory, and asking for advice.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, Query, Request, State, rejection::QueryRejection},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, query, read_body};
use crate::{
    api::{Api, refusal::HttpResult},
    model::{
        self, Result,
        advice::Advice,
        agent::{DirectoryEntry, DirectoryMode, DirectoryPage},
        catalog::{Key, Kind},
        json, limits,
    },
    registry::Search,
    telemetry::{Role, TraceSpan},
};

const FOUND_AT_ONCE: usize = 50;

#[derive(Deserialize, JsonSchema)]
pub struct Listing {
    mode: Option<DirectoryMode>,
    limit: Option<usize>,
    cursor: Option<String>,
}

pub async fn directory(
    State(api): State<Arc<Api>>,
    Caller(viewer): Caller,
    listing: Result<Query<Listing>, QueryRejection>,
) -> HttpResult<Json<DirectoryPage>> {
    api.services.access.check_viewing(viewer.as_deref())?;
    let Listing { mode, limit, cursor } = query(listing)?;
    Ok(Json(api.services.directory.page(viewer.as_deref(), mode.unwrap_or_default(), limit, cursor.as_deref()).await?))
}

pub async fn entry(
    State(api): State<Arc<Api>>,
    Caller(viewer): Caller,
    Path(id): Path<String>,
) -> HttpResult<Json<DirectoryEntry>> {
    let (services, viewer) = (&api.services, viewer.as_deref());
    services.access.check_viewing(viewer)?;
    Ok(Json(services.directory.render_whole(viewer, &services.visible(viewer, &id)?).await?))
}

#[derive(Deserialize, JsonSchema)]
pub struct Wanted {
    /// In the registry's search syntax.
    #[serde(default)]
    q: String,
    /// The `agentId` of the last that was found.
    after: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FoundAgents {
    /// Up to 50, in the order of their ids, as brief as in `state`.
    agents: Vec<DirectoryEntry>,
    has_more: bool,
}

pub async fn search(
    State(api): State<Arc<Api>>,
    Caller(viewer): Caller,
    wanted: Result<Query<Wanted>, QueryRejection>,
) -> HttpResult<Json<FoundAgents>> {
    let (services, Wanted { q, after }) = (&api.services, query(wanted)?);
    services.access.check_viewing(viewer.as_deref())?;
    let (query, after) = (model::query::Query::parse(&q, "q")?, after.map(|id| Key::new(Kind::Agent, &id)));
    let search = Search { kind: Some(Kind::Agent), query, only: None, after, limit: FOUND_AT_ONCE };
    let page = services.registry.search(viewer.clone(), search).await?;
    let entries = page.items.iter().filter_map(|item| services.visible(viewer.as_deref(), &item.key().id).ok());
    let agents = entries.map(|entry| services.directory.render_brief(viewer.as_deref(), &entry));
    Ok(Json(FoundAgents { agents: agents.collect(), has_more: page.has_more }))
}

#[derive(Deserialize, JsonSchema)]
pub struct Project {
    project: String,
    limit: Option<usize>,
}

pub async fn advise(State(api): State<Arc<Api>>, caller: Caller, request: Request) -> HttpResult<Json<Advice>> {
    let (who, (head, body)) = (caller.required()?, request.into_parts());
    let Project { project, limit } = json::parse(&read_body(&head, body, limits::FRAME_BYTES).await?, "")?;
    api.services.decision.check_advice(&who)?;
    let span = TraceSpan::new(Role::Server, "POST /api/advice", super::traceparent(&head).as_deref(), true);
    Ok(Json(span.run(api.services.decision.advise(&who, project, limit)).await?))
}
