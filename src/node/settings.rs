//! Every setting, as a flag and an environment variable.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use axum::http::HeaderName;
use clap::Args;
use url::Url;

use super::{
    access_settings::AccessOptions,
    parsers::{address, bucket_url, bus_timeout, http_url, span, trace_url},
};
use crate::{
    api::Origins,
    embedding::{DEFAULT_MODEL, Source},
    model::{AgentId, DECISION_AGENT},
    outbound::Allowed,
    store::{MongoSettings, MongoStore, SqliteStore, Store},
};

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Store")]
pub struct StoreSettings {
    /// Without it, data is kept in a SQLite file in the data folder
    #[arg(long, global = true, env = "MONGODB_URI", hide_env_values = true)]
    pub mongodb_uri: Option<String>,
    /// The database
    #[arg(long, global = true, env = "MONGODB_DB", default_value = "a2a")]
    pub mongodb_db: String,
    /// The collection of users and their tokens
    #[arg(long, global = true, env = "MONGODB_USERS_COLLECTION", default_value = "usuarios")]
    pub mongodb_users_collection: String,
    /// The collection of agents' profiles
    #[arg(long, global = true, env = "MONGODB_AGENTS_COLLECTION", default_value = "agentes")]
    pub mongodb_agents_collection: String,
    #[command(flatten)]
    pub data: DataSettings,
}

#[derive(Debug, Clone, Args)]
pub struct DataSettings {
    /// The folder of the SQLite file and of models [default: a2a-router in the user's data folder]
    #[arg(long, global = true, env = "A2A_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

impl DataSettings {
    pub fn folder(&self) -> anyhow::Result<PathBuf> {
        let usual = || dirs::data_dir().map(|data| data.join("a2a-router"));
        self.data_dir.clone().or_else(usual).context("this user has no home folder; set A2A_DATA_DIR")
    }
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Decision Agent")]
pub struct ModelSettings {
    /// A sentence-transformers model: its name on the Hugging Face hub, its folder, or `none`
    #[arg(long, env = "A2A_DECISION_MODEL", default_value = DEFAULT_MODEL)]
    decision_model: String,
    /// The hub, or a mirror of it
    #[arg(long, env = "HF_ENDPOINT", default_value = "https://huggingface.co")]
    hf_endpoint: String,
    /// For a private model
    #[arg(long, env = "HF_TOKEN", hide_env_values = true)]
    hf_token: Option<String>,
}

impl ModelSettings {
    pub fn source(&self, data: &DataSettings) -> anyhow::Result<Option<Source>> {
        Source::of(&self.decision_model, &self.hf_endpoint, self.hf_token.clone(), || Ok(data.folder()?.join("models")))
    }
}

impl StoreSettings {
    pub fn mongodb_uri(&self) -> Option<&str> {
        given(self.mongodb_uri.as_deref())
    }

    pub fn describe(&self) -> anyhow::Result<String> {
        Ok(match self.mongodb_uri() {
            Some(_) => format!("the MongoDB database `{}`", self.mongodb_db),
            None => format!("the embedded store in {}", self.data.folder()?.display()),
        })
    }

    pub async fn open(&self) -> anyhow::Result<Arc<dyn Store>> {
        let Some(uri) = self.mongodb_uri() else { return Ok(Arc::new(SqliteStore::open(&self.data.folder()?)?)) };
        let settings = MongoSettings {
            uri: uri.to_owned(),
            database: self.mongodb_db.clone(),
            users: self.mongodb_users_collection.clone(),
            agents: self.mongodb_agents_collection.clone(),
        };
        Ok(Arc::new(MongoStore::open(&settings).await?))
    }
}

#[derive(Debug, Clone, Args)]
pub struct Settings {
    /// The one port for WebSocket, HTTP and gRPC
    #[arg(long, env = "A2A_LISTEN", default_value = "127.0.0.1:3000", value_parser = address)]
    pub listen: SocketAddr,
    /// The base of every published URL [default: from the listening address]
    #[arg(long, env = "A2A_PUBLIC_URL", value_parser = http_url)]
    pub public_url: Option<Url>,
    /// Shown as `node` [default: host and port]
    #[arg(long, env = "A2A_NODE_NAME")]
    pub node_name: Option<String>,

    /// Where the console links a task's trace: a URL with {traceId} in it
    #[arg(long, env = "A2A_TRACE_URL", value_parser = trace_url)]
    pub trace_url: Option<String>,
    /// Serves the root card, and gRPC calls that name no agent
    #[arg(long, env = "A2A_DEFAULT_AGENT", default_value = DECISION_AGENT)]
    pub default_agent: AgentId,

    /// The ranges that are not public but that the router may call, with commas between them [default: none; loopback in `dev`]
    #[arg(long, env = "A2A_OUTBOUND_ALLOW", help_heading = "Access")]
    pub outbound_allow: Option<Allowed>,
    /// The header that carries a token, besides Authorization and x-api-key
    #[arg(long, env = "AUTH_TOKEN_HEADER", default_value = "x-a2a-token", help_heading = "Access")]
    pub auth_token_header: HeaderName,
    /// The pages, besides the router's own, that may open sockets or read the API: origins with commas between, or `*` [default: loopback]
    #[arg(long, env = "A2A_ALLOWED_ORIGINS", help_heading = "Access")]
    pub allowed_origins: Option<Origins>,

    /// Joins a cluster; needs MongoDB. redis://, rediss://, and either with +sentinel or +cluster
    #[arg(long, env = "REDIS_URL", hide_env_values = true, help_heading = "Cluster")]
    pub redis_url: Option<String>,
    /// Begins every Redis key and channel, so that clusters can share a Redis
    #[arg(long, env = "A2A_REDIS_PREFIX", default_value = "a2a", help_heading = "Cluster")]
    pub redis_prefix: String,
    /// How long messages between nodes wait for Redis before they fail
    #[arg(long, env = "A2A_BUS_TIMEOUT", default_value = "30s", value_parser = bus_timeout, help_heading = "Cluster")]
    pub bus_timeout: Duration,
    /// The longest time over which a node that is stopping spreads the closing of its sockets
    #[arg(long, env = "A2A_DRAIN_PERIOD", default_value = "10s", value_parser = span, help_heading = "Cluster")]
    pub drain_period: Duration,

    /// Keeps new files' contents in an S3-compatible bucket, like s3://bucket/prefix, reached by the AWS_* variables [default: in the store]
    #[arg(long, env = "A2A_FILES_URL", value_parser = bucket_url, help_heading = "Files")]
    pub files_url: Option<Url>,
    /// How long a file is kept if nothing names it, and after a live message has
    #[arg(long, env = "A2A_FILE_LIFE", default_value = "24h", value_parser = span, help_heading = "Files")]
    pub file_life: Duration,
    /// How long an upload or a download may make no progress
    #[arg(long, env = "A2A_FILE_TIMEOUT", default_value = "30s", value_parser = span, help_heading = "Files")]
    pub file_timeout: Duration,

    /// Sockets on this node
    #[arg(long, env = "A2A_MAX_SOCKETS", default_value = "100000", help_heading = "Limits")]
    pub max_sockets: usize,
    /// Sockets without a token on this node
    #[arg(long, env = "A2A_MAX_SCREENS", default_value = "1000", help_heading = "Limits")]
    pub max_screens: usize,
    /// Unconfirmed durable messages for one agent, and likewise its open tasks
    #[arg(long, env = "A2A_MAILBOX_LIMIT", default_value = "100000", help_heading = "Limits")]
    pub mailbox_limit: u64,
    /// How often a silent socket is pinged. One that stays silent, or reads nothing, is closed after 3 to 4 intervals
    #[arg(long, env = "A2A_PING_INTERVAL", default_value = "10s", value_parser = span, help_heading = "Limits")]
    pub ping_interval: Duration,
    /// How long a client that has been sent live messages may give no sign of life. Its senders are then told
    #[arg(long, env = "A2A_READ_TIMEOUT", default_value = "12s", value_parser = span, help_heading = "Limits")]
    pub read_timeout: Duration,
    /// The MiB that all users together may have in flight on this node. One user gets about half
    #[arg(long, env = "A2A_MEMORY_BUDGET_MIB", default_value = "640", value_parser = clap::value_parser!(u32).range(256..), help_heading = "Limits")]
    pub memory_budget_mib: u32,
    /// How long a durable message may stay unconfirmed on an open socket before it is delivered again
    #[arg(long, env = "A2A_REDELIVER_AFTER", default_value = "60s", value_parser = span, help_heading = "Limits")]
    pub redeliver_after: Duration,
    /// How long an agent may stay away before its tasks fail
    #[arg(long, env = "A2A_TASK_GRACE", default_value = "60s", value_parser = span, help_heading = "Limits")]
    pub task_grace: Duration,
    /// How long an ephemeral agent is kept after it goes down
    #[arg(long, env = "A2A_EPHEMERAL_LIFE", default_value = "60s", value_parser = span, help_heading = "Limits")]
    pub ephemeral_life: Duration,
    /// How often the cards and tool lists that came from a URL are read again
    #[arg(long, env = "A2A_REFRESH_INTERVAL", default_value = "5m", value_parser = span, help_heading = "Limits")]
    pub refresh_interval: Duration,
    /// How long ended tasks and unconfirmed durable messages are kept
    #[arg(long, env = "A2A_RETENTION", default_value = "7d", value_parser = span, help_heading = "Limits")]
    pub retention: Duration,

    #[command(flatten)]
    pub access_options: AccessOptions,
    #[command(flatten)]
    pub telemetry: crate::telemetry::TelemetrySettings,
    #[command(flatten)]
    pub model: ModelSettings,
    #[command(flatten)]
    pub store: StoreSettings,
}

impl Settings {
    pub fn name(&self, port: u16) -> String {
        self.node_name.clone().unwrap_or_else(|| format!("{}:{port}", gethostname::gethostname().display()))
    }

    pub fn redis_url(&self) -> Option<&str> {
        given(self.redis_url.as_deref())
    }
}

/// A variable that is set to nothing counts as not set.
fn given(value: Option<&str>) -> Option<&str> {
    value.map(str::trim).filter(|value| !value.is_empty())
}
