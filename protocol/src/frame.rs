//! The frames that the router sends, but for `ack` and `state`.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Address, AgentId, ContextId, Error, MessageId, Result, TaskId, TopicName, UserId,
    a2a::{Artifact, Message, TaskState},
    advice::Candidate,
    json::{self, Json},
};

macro_rules! frames {
    ($($(#[$doc:meta])* $name:literal => $variant:ident($body:ty),)*) => {
        #[derive(Debug, Clone, Serialize)]
        #[serde(tag = "type")]
        #[non_exhaustive]
        pub enum Frame {
            /// The node is shutting down.
            #[serde(rename = "node.draining")]
            Draining,
            $($(#[$doc])* #[serde(rename = $name)] $variant($body),)*
        }

        impl Frame {
            /// `None` for a `type` that is not one of these.
            pub fn parse(text: &str) -> Result<Option<Self>> {
                #[derive(Deserialize)]
                struct Head {
                    r#type: String,
                }
                match &*json::parse::<Head>(text, "")?.r#type {
                    "node.draining" => Ok(Some(Self::Draining)),
                    $($name => json::parse(text, "").map(Self::$variant).map(Some),)*
                    _ => Ok(None),
                }
            }
        }
    };
}

frames! {
    "error" => Error(ErrorFrame),
    /// Another socket has started the agent.
    "agent.replaced" => Replaced(AgentNotice),
    /// The agent was stopped from another socket, or removed.
    "agent.stopped" => Stopped(AgentNotice),
    "a2a.message.direct" => Direct(DirectMessage),
    "a2a.resource.deliver" => Resource(ResourceDelivery),
    "a2a.topic.publish" => Published(TopicMessage),
    "a2a.topic.missed" => Missed(TopicMissed),
    "a2a.processing.start" => TaskStart(TaskStart),
    "a2a.task.cancel" => TaskCancel(TaskCanceled),
    "a2a.task.update" => TaskUpdate(TaskEvent),
    "a2a.processing.finish" => TaskFinish(TaskResult),
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ErrorFrame {
    pub id: Option<Json>,
    pub command: Option<String>,
    #[serde(flatten)]
    pub error: Error,
    #[serde(flatten)]
    pub undelivered: Option<Undelivered>,
}

/// Which messages an error with no `id` is about. It names their recipient as the sender did.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Undelivered {
    pub from: Option<String>,
    pub to_address: Option<String>,
    pub to: Option<String>,
    pub topic: Option<TopicName>,
    /// Of a durable message that was dropped.
    pub message_id: Option<MessageId>,
    pub count: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AgentNotice {
    pub target: AgentId,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DirectMessage {
    pub from: AgentId,
    /// An [`Address`], or that of the Decision Agent.
    pub from_address: String,
    pub to: AgentId,
    #[serde(deserialize_with = "json::lossy_text")]
    pub text: String,
    pub data: Option<Json>,
    pub traceparent: Option<String>,
    /// A durable message has one, and comes again until it is confirmed.
    pub message_id: Option<MessageId>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceDelivery {
    pub target: AgentId,
    pub from: Option<AgentId>,
    pub from_address: Option<Address>,
    pub resource: Json,
    pub traceparent: Option<String>,
    pub message_id: Option<MessageId>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicMessage {
    pub topic: TopicName,
    pub from: AgentId,
    pub from_address: Address,
    pub to: AgentId,
    #[serde(deserialize_with = "json::lossy_text")]
    pub text: String,
    pub data: Option<Json>,
    pub traceparent: Option<String>,
}

/// Stands where `count` messages were left out, since the subscriber was too slow for them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TopicMissed {
    pub topic: TopicName,
    pub to: AgentId,
    pub count: u64,
}

/// A task, or a follow-up to one, for its agent.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskStart {
    pub target: AgentId,
    /// The text of `message`.
    pub task: String,
    pub task_id: TaskId,
    pub context_id: ContextId,
    pub attempt: u32,
    pub message: Message,
    /// The turns before this one, when the task is sent again.
    pub history: Option<Vec<Message>>,
    pub metadata: Option<Json>,
    pub accepted_output_modes: Option<Vec<String>>,
    pub extensions: Option<Vec<String>>,
    pub checkpoint: Option<Json>,
    pub caller: Caller,
    pub suggestions: Option<Vec<Candidate>>,
    /// The whole frame, when it is too large for the socket's `maxFrameBytes` and this one has only its ids.
    pub frame_url: Option<String>,
    pub traceparent: Option<String>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Caller {
    pub user_id: UserId,
    pub agent_id: Option<AgentId>,
}

/// Tells an agent to stop working on a task.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskCanceled {
    pub target: AgentId,
    pub task_id: TaskId,
    pub checkpoint: Option<Json>,
}

/// Which task a frame to its requester or watcher is about.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub target: AgentId,
    /// The requester, when the frame is for it.
    pub to: Option<AgentId>,
    pub task_id: TaskId,
    pub context_id: ContextId,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskEvent {
    #[serde(flatten)]
    pub about: About,
    pub event: u64,
    pub attempt: u32,
    pub state: Option<TaskState>,
    pub text: Option<String>,
    pub message: Option<Message>,
    pub artifact: Option<Artifact>,
    pub append: Option<bool>,
    pub last_chunk: Option<bool>,
    pub metadata: Option<Json>,
    pub discarded_artifacts: Option<Vec<String>>,
    /// As in [`TaskStart`].
    pub frame_url: Option<String>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskResult {
    #[serde(flatten)]
    pub about: About,
    pub state: TaskState,
    pub result: Option<Json>,
    /// Stands for a `result` that is too large for the socket's `maxFrameBytes`: its text, or else its JSON.
    pub result_url: Option<String>,
    pub error: Option<String>,
    pub artifacts: Option<Vec<Artifact>>,
    /// As in [`TaskStart`].
    pub frame_url: Option<String>,
    pub traceparent: Option<String>,
}
