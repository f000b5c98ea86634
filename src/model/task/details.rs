//! What only a change of a task, or its hand-over, needs. It is stored beside the header, and written only when it changes.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::model::{
    a2a::{Artifact, Dialect, HookConfig},
    advice::Candidate,
    json::Json,
};

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskDetails {
    pub suggestions: Option<Vec<Candidate>>,
    pub follow_up_keys: Vec<String>,
    /// The ids of the artifacts. Those from `kept` on are of the turn in progress.
    pub artifacts: Vec<String>,
    pub kept: usize,
    /// Those from before `kept` that the turn in progress has changed.
    pub reopened: Vec<String>,
    /// Chunks that wait for the next one, since a match of an inspection rule may have begun in them.
    pub withheld: Vec<Chunk>,
    /// The end of the text so far, which the classifier is shown with the next chunk.
    pub recent: Option<String>,
    /// The agent's own note on how far it has got.
    pub checkpoint: Option<Json>,
    pub hooks: Vec<Hook>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    /// Tells it from an earlier one with the same id.
    pub key: u64,
    pub config: HookConfig,
    pub dialect: Dialect,
    /// The token and the credentials, encrypted, which `config` then lacks.
    pub secrets: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub artifact: Artifact,
    pub append: bool,
    pub last: bool,
    /// For its event.
    pub metadata: Option<Json>,
}
