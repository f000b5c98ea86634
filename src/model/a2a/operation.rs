//! A2A's operations, with their requests and stream events in 1.0's JSON. Bindings and versions translate to these.

use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, PickFirst, serde_as, skip_serializing_none};

use super::{Artifact, Message, Task, TaskStatus};
use crate::model::{Timestamp, json::Json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    CreateHook,
    GetHook,
    ListHooks,
    DeleteHook,
    Card,
}

/// Each operation's name in 1.0 and in 0.3's JSON-RPC, and its verb and path over HTTP+JSON.
const NAMES: [(Operation, &str, &str, &str, &str); 11] = [
    (Operation::Send, "SendMessage", "message/send", "POST", "message:send"),
    (Operation::Stream, "SendStreamingMessage", "message/stream", "POST", "message:stream"),
    (Operation::Get, "GetTask", "tasks/get", "GET", "tasks/*"),
    (Operation::List, "ListTasks", "tasks/list", "GET", "tasks"),
    (Operation::Cancel, "CancelTask", "tasks/cancel", "POST", "tasks/*:cancel"),
    (Operation::Subscribe, "SubscribeToTask", "tasks/resubscribe", "GET", "tasks/*:subscribe"),
    (
        Operation::CreateHook,
        "CreateTaskPushNotificationConfig",
        "tasks/pushNotificationConfig/set",
        "POST",
        "tasks/*/pushNotificationConfigs",
    ),
    (
        Operation::GetHook,
        "GetTaskPushNotificationConfig",
        "tasks/pushNotificationConfig/get",
        "GET",
        "tasks/*/pushNotificationConfigs/*",
    ),
    (
        Operation::ListHooks,
        "ListTaskPushNotificationConfigs",
        "tasks/pushNotificationConfig/list",
        "GET",
        "tasks/*/pushNotificationConfigs",
    ),
    (
        Operation::DeleteHook,
        "DeleteTaskPushNotificationConfig",
        "tasks/pushNotificationConfig/delete",
        "DELETE",
        "tasks/*/pushNotificationConfigs/*",
    ),
    (Operation::Card, "GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard", "GET", "extendedAgentCard"),
];

impl Operation {
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.iter().map(|row| row.0)
    }

    /// With whether the name is 0.3's.
    pub fn named(name: &str) -> Option<(Self, bool)> {
        NAMES.iter().find(|row| row.1 == name || row.2 == name).map(|row| (row.0, row.2 == name))
    }

    pub fn name(self, legacy: bool) -> &'static str {
        if legacy { NAMES[self as usize].2 } else { NAMES[self as usize].1 }
    }

    /// The verb, and the path with `*` for each id.
    pub fn route(self) -> (&'static str, &'static str) {
        (NAMES[self as usize].3, NAMES[self as usize].4)
    }

    /// The operation at a verb and a path, with the ids in the path.
    pub fn routed<'a>(verb: &str, path: &'a str) -> Option<(Self, Vec<&'a str>)> {
        let (path, action) = path
            .rsplit_once(':')
            .filter(|(_, action)| ["send", "stream", "cancel", "subscribe"].contains(action))
            .unwrap_or((path, ""));
        let mut segments: Vec<_> = path.split('/').collect();
        let ids = segments.iter_mut().skip(1).step_by(2).map(|id| std::mem::replace(id, "*")).collect();
        let pattern = format!("{}:{action}", segments.join("/"));
        // The specification's text and its proto file differ on this verb.
        let verb = if action == "subscribe" && verb == "POST" { "GET" } else { verb };
        NAMES.iter().find(|row| row.3 == verb && row.4 == pattern.trim_end_matches(':')).map(|row| (row.0, ids))
    }

    pub fn streams(self) -> bool {
        matches!(self, Self::Stream | Self::Subscribe)
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct SendRequest {
    pub message: Message,
    pub configuration: Option<SendConfiguration>,
    pub metadata: Option<Json>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SendConfiguration {
    #[serde(alias = "accepted_output_modes")]
    pub accepted_output_modes: Option<Vec<String>>,
    #[serde(alias = "task_push_notification_config")]
    pub task_push_notification_config: Option<HookConfig>,
    #[serde(alias = "history_length")]
    pub history_length: Option<usize>,
    #[serde(alias = "return_immediately")]
    pub return_immediately: Option<bool>,
}

/// The parameters of the operations that only read or cancel. A query string gives them all as text.
#[serde_as]
#[derive(Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Query {
    pub id: Option<String>,
    #[serde(alias = "task_id")]
    pub task_id: Option<String>,
    #[serde(alias = "context_id")]
    pub context_id: Option<String>,
    pub status: Option<String>,
    #[serde(alias = "history_length")]
    #[serde_as(as = "Option<PickFirst<(_, DisplayFromStr)>>")]
    #[schemars(with = "Option<usize>")]
    pub history_length: Option<usize>,
    #[serde(alias = "page_size")]
    #[serde_as(as = "Option<PickFirst<(_, DisplayFromStr)>>")]
    #[schemars(with = "Option<usize>")]
    pub page_size: Option<usize>,
    #[serde(alias = "page_token")]
    pub page_token: Option<String>,
    #[serde(alias = "status_timestamp_after")]
    pub status_timestamp_after: Option<Timestamp>,
    #[serde(alias = "include_artifacts")]
    #[serde_as(as = "Option<PickFirst<(_, DisplayFromStr)>>")]
    #[schemars(with = "Option<bool>")]
    pub include_artifacts: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskPage<T = Task> {
    pub tasks: Vec<T>,
    pub next_page_token: String,
    pub page_size: usize,
    pub total_size: u64,
}

impl<T> Default for TaskPage<T> {
    fn default() -> Self {
        Self { tasks: Vec::new(), next_page_token: String::new(), page_size: 0, total_size: 0 }
    }
}

/// A push notification config.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookConfig {
    #[serde(default)]
    pub id: String,
    #[serde(default, alias = "task_id")]
    pub task_id: String,
    pub url: String,
    pub token: Option<String>,
    pub authentication: Option<Authentication>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Authentication {
    pub scheme: String,
    pub credentials: Option<String>,
}

/// One event of a stream. The first two are also the answers to SendMessage.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum StreamEvent {
    Task(Task),
    Message(Message),
    StatusUpdate {
        task_id: String,
        #[serde(default)]
        context_id: String,
        status: TaskStatus,
        metadata: Option<Json>,
    },
    ArtifactUpdate {
        task_id: String,
        #[serde(default)]
        context_id: String,
        artifact: Artifact,
        append: Option<bool>,
        last_chunk: Option<bool>,
        metadata: Option<Json>,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operation_is_found_by_its_own_names_and_route() {
        for (operation, ..) in NAMES {
            let (verb, path) = operation.route();
            assert_eq!(
                Operation::routed(verb, &path.replace('*', "a:b")),
                Some((operation, vec!["a:b"; path.matches('*').count()]))
            );
            assert_eq!(
                [false, true].map(|legacy| Operation::named(operation.name(legacy))),
                [false, true].map(|legacy| Some((operation, legacy)))
            );
        }
    }
}
