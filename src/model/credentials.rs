//! What the router shows to a remote agent or an MCP server, as given and as stored.

pub use a2a_router_protocol::agent::Sealed;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Secret {
    Bearer {
        token: String,
    },
    ApiKey {
        key: String,
        /// By default, x-api-key.
        header: Option<String>,
    },
    /// OAuth 2.0's client credentials grant.
    Oauth {
        token_url: String,
        client_id: String,
        client_secret: String,
        scope: Option<String>,
        audience: Option<String>,
    },
}

impl Secret {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Bearer { .. } => "bearer",
            Self::ApiKey { .. } => "apiKey",
            Self::Oauth { .. } => "oauth",
        }
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(expecting = "an object with a `type`")]
pub struct Credentials {
    #[serde(flatten)]
    pub secret: Secret,
    /// The only origin that they are sent to. By default, that of the URL which is given with them.
    pub origin: Option<String>,
}
