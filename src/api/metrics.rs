//! `/metrics`, on a port of its own, so that it need not be public.

use std::sync::Arc;

use axum::{Router, http::header, routing::get};

use super::Api;
use crate::{
    budget::Pool,
    store::Store,
    telemetry::{METRICS, Readings},
};

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes(api: Arc<Api>, store: Arc<dyn Store>) -> Router {
    let read = async move || {
        let (services, [registered_agents, online_agents]) = (&api.services, api.services.directory.sizes());
        let is_ready = api.readiness.lock().passes();
        let readings = Readings {
            node: services.directory.node_name().to_owned(),
            is_ready,
            leads: services.decision.election.leads(),
            redis_is_up: services.mesh.bus_works(),
            store_is_up: store.is_healthy(),
            peers: services.mesh.peers().len(),
            registered_agents,
            online_agents,
            bus_bytes: services.mesh.backlog(),
            budget_used: Pool::ALL.map(|pool| (pool.name(), services.budget.used(pool))).into(),
            budget_limits: Pool::ALL.map(|pool| (pool.name(), services.budget.limit(pool))).into(),
            socket_bytes: api.sockets.backlog(),
        };
        ([(header::CONTENT_TYPE, MEDIA_TYPE)], METRICS.render(readings))
    };
    Router::new().route("/metrics", get(read))
}
