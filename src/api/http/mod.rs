//! The plain HTTP reads, and what every request passes through.

mod agents;
mod audit;
mod body;
mod body_budget;
mod caller;
mod files;
mod gate;
mod manifest;
mod readiness;
mod tasks;

use std::sync::Arc;

use axum::{
    Json,
    extract::{Query, State, rejection::QueryRejection},
    http::header,
    response::IntoResponse,
};
pub use body::{read_body, text, traceparent};
pub use body_budget::charge_body;
pub use caller::{Admission, Caller, identify};
pub use gate::{Origins, admit, cors};
pub use readiness::{Readiness, healthz, readyz};
use serde::Deserialize;

use super::{Api, refusal::HttpResult};
use crate::{
    model::{
        Code, Result, Timestamp,
        agent::{DirectoryEntry, DirectoryPage},
    },
    monitor::Overview,
};

pub fn routes(routes: &mut super::openapi::Routes) {
    let any = |it: super::openapi::Described| _ = it.open().gives::<crate::model::json::Json>();

    any(routes.add(
        "GET /api/agent/manifest",
        "Endpoints, limits, and each socket command's schema",
        manifest::manifest,
    ));
    any(routes.add("GET /api/agent/conversation", "The `state` document", conversation));
    routes
        .add("GET /api/agent/directory", "A page of the directory", agents::directory)
        .open()
        .query::<agents::Listing>()
        .gives::<DirectoryPage>();
    routes.add("GET /api/agent/directory/{id}", "One agent", agents::entry).open().gives::<DirectoryEntry>();
    routes
        .add("GET /api/agent/search", "Searches the directory", agents::search)
        .open()
        .query::<agents::Wanted>()
        .gives::<agents::FoundAgents>();
    routes
        .add("POST /api/advice", "Recommends a team for a project", agents::advise)
        .takes::<agents::Project>()
        .gives::<crate::model::json::Json>();
    routes
        .add("GET /api/cluster", "The nodes, and the cluster's rates", cluster)
        .open()
        .query::<Since>()
        .gives::<Overview>();
    routes
        .add("GET /api/tasks", "The caller's latest tasks", tasks::list)
        .query::<tasks::Paging>()
        .gives::<tasks::RecentTasks>();
    routes.add("GET /api/tasks/{id}", "A task's timeline", tasks::get).gives::<tasks::TaskTimeline>();
    files::routes(routes);
    let trail = routes.add("GET /api/audit", "A page of the audit trail, for admins", audit::audit);
    trail.query::<crate::model::audit::Filter>().query::<audit::Paging>().gives::<audit::AuditPage>();
    routes.describe("GET /healthz", "Whether the process serves").open().gives_as::<String>("text/plain");
    routes.describe("GET /readyz", "Whether the node should get traffic").open().gives_as::<String>("text/plain");
}

/// Turns a faulty query string into our own error.
pub fn query<T>(query: Result<Query<T>, QueryRejection>) -> Result<T> {
    query.map(|Query(query)| query).map_err(|fault| {
        Code::InvalidCommand.because(fault.body_text().replace("Failed to deserialize query string", "in the query"))
    })
}

pub async fn conversation(State(api): State<Arc<Api>>, Caller(viewer): Caller) -> HttpResult<impl IntoResponse> {
    api.services.access.check_viewing(viewer.as_deref())?;
    Ok(([(header::CONTENT_TYPE, "application/json")], api.services.monitor.state(viewer.as_deref())))
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Since {
    /// The `at` of the last sample that the caller has.
    after: Option<Timestamp>,
}

async fn cluster(
    State(api): State<Arc<Api>>,
    Caller(viewer): Caller,
    since: Result<Query<Since>, QueryRejection>,
) -> HttpResult<Json<Overview>> {
    api.services.access.check_viewing(viewer.as_deref())?;
    Ok(Json(api.services.monitor.overview(query(since)?.after)))
}
