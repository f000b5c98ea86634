//! The answers to commands that worked.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Address, AgentId, ContextId, MessageId, TaskId, UserId,
    a2a::{Task, TaskState},
    advice::Advice,
    json::Json,
};

/// `fields` is what the command adds, which is one of the other types here.
#[derive(Debug, Serialize)]
#[serde(tag = "type", rename = "ack")]
pub struct Ack<'a, T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<&'a Json>,
    pub command: &'a str,
    #[serde(flatten)]
    pub fields: T,
}

impl<'a> Ack<'a, Done> {
    /// Its JSON in pieces, for the `ack` that every live message may have. `id` is JSON, and `command` needs no escapes.
    #[inline]
    pub fn pieces(id: Option<&'a str>, command: &'a str) -> [&'a str; 6] {
        let [key, id] = id.map_or([""; 2], |id| [r#","id":"#, id]);
        [r#"{"type":"ack""#, key, id, r#","command":""#, command, "\"}"]
    }
}

/// For a command that adds nothing.
#[derive(Debug, Serialize, Deserialize)]
pub struct Done {}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SignedIn {
    pub user_id: UserId,
    pub admin: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub agent_id: AgentId,
    pub connection_id: Address,
}

#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sent {
    /// Of a durable message.
    pub message_id: Option<MessageId>,
    /// Whether its idempotency key had been used, so that nothing was added.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
}

/// What became of a durable message.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum MessageOutcome {
    Pending,
    Confirmed,
    Dropped { reason: String },
}

impl MessageOutcome {
    pub fn of(pending: bool, dropped_because: Option<String>) -> Self {
        dropped_because.map_or(if pending { Self::Pending } else { Self::Confirmed }, |reason| Self::Dropped { reason })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Advised {
    pub advice: Advice,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskSummary {
    pub target: AgentId,
    pub task_id: TaskId,
    pub context_id: ContextId,
    pub state: TaskState,
    /// Whether its idempotency key had been used, so that this is the earlier task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finished {
    /// `None` if the result belonged to no task.
    #[serde(flatten)]
    pub task: Option<TaskSummary>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Watching {
    pub target: AgentId,
    pub task: Task,
    /// The last event that the snapshot includes.
    pub event: u64,
    /// Where all of the snapshot is, if `task` has only its ids and state for being too large.
    #[serde(rename = "taskUrl", default, skip_serializing_if = "Option::is_none")]
    pub task_url: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Connected {
    pub connected: bool,
}
