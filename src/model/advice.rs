//! What the Decision Agent answers: advice, and the hits of a ranked search.

pub use a2a_router_protocol::advice::*;
use serde::{Deserialize, Serialize};

/// What can be ranked: an entry of the registry, or one of an MCP server's tools.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subject {
    pub key: super::catalog::Key,
    pub tool: Option<std::sync::Arc<str>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    pub subject: Subject,
    pub score: f64,
    pub description: String,
}
