//! Whether the node should get traffic.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode, response::IntoResponse};

use crate::api::Api;

#[derive(Debug, Clone, PartialEq)]
pub enum Readiness {
    Ready,
    /// Something is away for every node, so this one is as good as any.
    Degraded(String),
    /// It serves whoever comes, but other nodes would do better.
    Impaired(String),
    /// It lets nobody in.
    Refusing(String),
}

impl Readiness {
    pub fn passes(&self) -> bool {
        matches!(self, Self::Ready | Self::Degraded(_))
    }
}

pub async fn readyz(State(api): State<Arc<Api>>) -> impl IntoResponse {
    let readiness = api.readiness.lock();
    let text = match &*readiness {
        Readiness::Ready => "ready\n".to_owned(),
        Readiness::Degraded(reason) => format!("degraded: {reason}\n"),
        Readiness::Impaired(reason) | Readiness::Refusing(reason) => format!("not ready: {reason}\n"),
    };
    (if readiness.passes() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, text)
}

/// A node that has lost one of its background jobs should be replaced.
pub async fn healthz() -> impl IntoResponse {
    match &crate::background::dead()[..] {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        dead => (StatusCode::SERVICE_UNAVAILABLE, format!("these background jobs have died: {}\n", dead.join(", "))),
    }
}
