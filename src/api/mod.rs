//! The edges. They parse, call a service, and render.

mod a2a;
mod http;
mod mcp;
pub mod metrics;
mod openapi;
mod refusal;
mod registry;
mod server;
mod tls;
mod web;
mod ws;

use std::{sync::Arc, time::Duration};

use axum::{Router, http::HeaderName, middleware, routing::get};
pub use http::{Origins, Readiness};
use parking_lot::Mutex;
pub use server::{bind, serve};
pub use tls::Tls;
use tokio_util::task::TaskTracker;
use url::Url;
pub use ws::Sockets;

use crate::{
    model::{AgentId, Code, path_segment},
    services::Services,
};

pub const SOCKET_PATH: &str = "/ws/a2a";

#[derive(Debug, Clone)]
pub struct ApiSettings {
    pub public_url: Url,
    pub origins: Origins,
    /// Whether it has the well-known token of `dev`, and so must answer only to loopback host names.
    pub has_demo_token: bool,
    /// A trace's page in a viewer, with `{traceId}` in it.
    pub trace_url: Option<String>,
    /// Serves the root card, and gRPC calls that name no agent.
    pub default_agent: AgentId,
    pub token_header: HeaderName,
    pub max_sockets: usize,
    pub max_screens: usize,
    pub mailbox_limit: u64,
    pub ping_interval: Duration,
    pub read_timeout: Duration,
}

impl ApiSettings {
    /// The public URL of a path.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.public_url.as_str().trim_end_matches('/'))
    }

    pub fn agent_url(&self, id: &AgentId) -> String {
        self.url(&format!("/a2a/{}", path_segment(id.as_str())))
    }

    pub fn socket_url(&self) -> String {
        self.url(SOCKET_PATH).replacen("http", "ws", 1)
    }
}

pub struct Api {
    pub settings: ApiSettings,
    pub services: Services,
    pub sockets: Sockets,
    /// The A2A calls that have yet to be answered.
    pub calls: TaskTracker,
    pub readiness: Mutex<Readiness>,
}

fn unserved() -> refusal::Refusal {
    Code::NotFound.because(format!("nothing is at this path; {} lists those that there are", openapi::PATH)).into()
}

impl Api {
    pub fn new(settings: ApiSettings, services: Services) -> Arc<Self> {
        let readiness = Mutex::new(Readiness::Refusing("the node is starting".to_owned()));
        let api =
            Arc::new(Self { settings, services, sockets: Sockets::default(), calls: TaskTracker::new(), readiness });
        let this = api.clone();
        api.services.access.revocations.add(move |()| this.sockets.expel_revoked());
        api
    }

    pub fn routes(self: &Arc<Self>) -> Router {
        let mut routes = openapi::Routes::new();
        routes.add(&format!("GET {SOCKET_PATH}"), "Upgrades to the socket protocol", ws::upgrade).open();
        http::routes(&mut routes);
        a2a::routes(&mut routes);
        registry::routes(&mut routes);
        mcp::routes(&mut routes, self);
        web::routes(&mut routes);
        routes
            .finish(&self.settings.url(""), self.settings.token_header.as_str())
            .fallback(async || unserved())
            .layer(middleware::from_fn_with_state(self.clone(), http::charge_body))
            .layer(middleware::from_fn_with_state(self.clone(), http::identify))
            .layer(middleware::from_fn_with_state(self.clone(), http::admit))
            .layer(http::cors(&self.settings))
            .route("/healthz", get(http::healthz))
            .route("/readyz", get(http::readyz))
            .with_state(self.clone())
    }
}
