//! The plain HTTP reads, and what every request passes through.

mod audit;
mod body;
mod caller;
mod gate;
mod manifest;

use std::sync::Arc;

use axum::{
    Json,
    extract::{Query, State, rejection::QueryRejection},
    http::header,
    response::{IntoResponse, Response},
};
pub use body::{read_body, refuse, respond, text, traceparent};
pub use caller::{Admission, Caller, identify};
pub use gate::{Origins, Readiness, admit, cors, readyz};
use serde::Deserialize;

use super::Api;
use crate::model::{
    Code, Error, Result,
    agent::{DirectoryMode, DirectoryPage},
};

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        refuse(&self, self.code.in_a2a().http, crate::model::json::encode(&self))
    }
}

pub fn routes(routes: &mut super::openapi::Routes) {
    let any = |it: super::openapi::Described| _ = it.open().gives::<crate::model::json::Json>();
    any(routes.add("GET /", "The manifest", manifest::manifest));
    any(routes.add(
        "GET /api/agent/manifest",
        "Endpoints, limits, and each socket command's schema",
        manifest::manifest,
    ));
    any(routes.add("GET /api/agent/conversation", "The `state` document", conversation));
    routes
        .add("GET /api/agent/directory", "A page of the directory", directory)
        .open()
        .query::<Listing>()
        .gives::<DirectoryPage>();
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

pub async fn conversation(State(api): State<Arc<Api>>, Caller(viewer): Caller) -> Result<impl IntoResponse> {
    api.services.access.check_looking(viewer.as_deref())?;
    Ok(([(header::CONTENT_TYPE, "application/json")], api.services.monitor.state(viewer.as_deref())))
}

#[derive(Deserialize, schemars::JsonSchema)]
pub struct Listing {
    mode: Option<DirectoryMode>,
    limit: Option<usize>,
    cursor: Option<String>,
}

pub async fn directory(
    State(api): State<Arc<Api>>,
    Caller(viewer): Caller,
    listing: Result<Query<Listing>, QueryRejection>,
) -> Result<Json<DirectoryPage>> {
    api.services.access.check_looking(viewer.as_deref())?;
    let Listing { mode, limit, cursor } = query(listing)?;
    api.services.directory.page(viewer.as_deref(), mode.unwrap_or_default(), limit, cursor.as_deref()).map(Json)
}
