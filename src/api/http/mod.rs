//! The plain HTTP reads, and what every request passes through.

mod gate;
mod manifest;

use std::sync::Arc;

use axum::{
    Json,
    extract::{Query, State, rejection::QueryRejection},
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
pub use gate::{Caller, Origins, Readiness, admit, cors, readyz};
pub use manifest::manifest;
use serde::Deserialize;

use super::Api;
use crate::model::{
    Code, Error, Result,
    agent::{DirectoryMode, DirectoryPage},
};

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.code.in_a2a().http).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, Json(self)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Turns a faulty query string into our own error.
pub fn query<T>(query: Result<Query<T>, QueryRejection>) -> Result<T> {
    query.map(|Query(query)| query).map_err(|fault| Code::InvalidCommand.because(fault.body_text()))
}

pub async fn conversation(State(api): State<Arc<Api>>, Caller(viewer): Caller) -> Result<impl IntoResponse> {
    api.services.access.check_looking(viewer.as_deref())?;
    Ok(([(header::CONTENT_TYPE, "application/json")], api.services.monitor.state(viewer.as_deref())))
}

#[derive(Deserialize)]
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
