//! The commands of the socket protocol. The manifest's schemas are made from these types.

use std::num::NonZeroU32;

use schemars::{JsonSchema, Schema, schema_for};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;

use super::{
    AgentId, Code, ContextId, Error, IdempotencyKey, MessageId, Result, TaskId, TopicName,
    a2a::{Artifact, Message, TaskState},
    ack,
    agent::{AgentSpec, DirectoryMode, DirectoryPage},
    excerpt,
    json::{self, Json, RawJson, RawText},
    limits,
};

pub const DIRECT: &str = "a2a.message.direct";
pub const PUBLISH: &str = "a2a.topic.publish";
pub const RESOURCE: &str = "a2a.resource.deliver";

/// A command, and what its `ack` holds.
pub trait Acknowledged {
    type Ack: DeserializeOwned;

    fn into_command(self) -> Result<Command>;
}

/// For commands that a program has as JSON already.
impl Acknowledged for serde_json::Value {
    type Ack = Self;

    fn into_command(self) -> Result<Command> {
        Command::parse(self["type"].as_str().unwrap_or_default(), &self.to_string())
    }
}

macro_rules! commands {
    ($($name:literal => $kind:ident -> $ack:ty,)*) => {
        #[derive(Debug, Clone, Serialize)]
        #[serde(tag = "type")]
        #[expect(clippy::large_enum_variant, reason = "it lives only until it is sent, or boxed with its handler")]
        pub enum Command {
            $(#[serde(rename = $name)] $kind($kind),)*
        }

        impl Command {
            /// The name as a constant, if it is a command's. Only such a name is fit for a log.
            pub fn known(name: &str) -> Option<&'static str> {
                [$($name,)*].into_iter().find(|known| *known == name)
            }

            pub fn parse(name: &str, frame: &str) -> Result<Self> {
                match name {
                    $($name => json::parse(frame, "").map(Self::$kind),)*
                    _ => Err(unknown(name)),
                }
            }

            pub fn schemas() -> Vec<(&'static str, Schema)> {
                vec![$(($name, schema_for!($kind)),)*]
            }
        }

        $(
            impl From<$kind> for Command {
                fn from(command: $kind) -> Self {
                    Self::$kind(command)
                }
            }

            impl Acknowledged for $kind {
                type Ack = $ack;

                fn into_command(self) -> Result<Command> {
                    Ok(self.into())
                }
            }
        )*
    };
}

commands! {
    "auth" => Auth -> ack::SignedIn,
    "agent.start" => AgentStart -> ack::Started,
    "agent.stop" => AgentStop -> ack::Done,
    "agent.remove" => AgentRemove -> ack::Done,
    "a2a.agent.free" => AgentFree -> ack::Done,
    "a2a.directory.request" => DirectoryRequest -> DirectoryPage,
    "a2a.message.direct" => Direct -> ack::Sent,
    "a2a.resource.deliver" => ResourceDeliver -> ack::Sent,
    "a2a.message.ack" => MessageAck -> ack::Done,
    "a2a.message.status" => MessageStatus -> ack::MessageOutcome,
    "a2a.topic.subscribe" => TopicSubscribe -> ack::Done,
    "a2a.topic.unsubscribe" => TopicUnsubscribe -> ack::Done,
    "a2a.topic.publish" => TopicPublish -> ack::Done,
    "a2a.decision.advise" => DecisionAdvise -> ack::Advised,
    "a2a.processing.start" => ProcessingStart -> ack::TaskSummary,
    "a2a.processing.finish" => ProcessingFinish -> ack::Finished,
    "chat.send" => ChatSend -> ack::TaskSummary,
    "a2a.task.update" => TaskUpdate -> ack::TaskSummary,
    "a2a.task.reply" => TaskReply -> ack::TaskSummary,
    "a2a.task.cancel" => TaskCancel -> ack::TaskSummary,
    "a2a.task.watch" => TaskWatch -> ack::Watching,
    "channel.connect" => ChannelConnect -> ack::Connected,
}

pub fn unknown(name: &str) -> Error {
    Code::UnknownCommand.because(format!("there is no command `{}`", excerpt(name, 80)))
}

/// The fields that any command may have. They are read loosely, so that an error can still carry the `id`.
#[derive(Debug, Deserialize)]
#[serde(expecting = "a JSON object with a `type`")]
pub struct Envelope<'a> {
    #[serde(borrow, rename = "type")]
    pub kind: Option<&'a RawValue>,
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    #[serde(borrow)]
    pub traceparent: Option<&'a RawValue>,
}

#[inline]
pub fn check_id(id: Option<&str>) -> Result<()> {
    match id {
        Some(id)
            if id.len() - 2 * usize::from(id.starts_with('"')) > limits::COMMAND_ID_BYTES
                || id.starts_with(['{', '[', 't', 'f']) =>
        {
            Err(Error::field("id", format!("must be a string or number of at most {} bytes", limits::COMMAND_ID_BYTES)))
        }
        _ => Ok(()),
    }
}

/// Sends a message from one agent to another.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Direct {
    /// An agent that was started on this socket.
    pub from: String,
    /// The recipient's `connectionId`, or `server://decision-agent`.
    pub to_address: Option<String>,
    /// The recipient's id, in place of `toAddress`.
    pub to: Option<String>,
    #[serde(deserialize_with = "json::owned_text")]
    #[schemars(with = "String")]
    pub text: RawText<'static>,
    pub data: Option<Json>,
    /// Keeps the message until the recipient confirms it.
    pub durable: Option<bool>,
    pub idempotency_key: Option<IdempotencyKey>,
}

impl Direct {
    pub fn new(from: &AgentId, to: &AgentId, text: &str) -> Self {
        Self {
            from: from.to_string(),
            to_address: None,
            to: Some(to.to_string()),
            text: RawText::of(text),
            data: None,
            durable: None,
            idempotency_key: None,
        }
    }
}

/// Has an agent on this socket get what is published to a topic.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TopicSubscribe {
    pub target: AgentId,
    pub topic: TopicName,
}

/// Ends a subscription.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TopicUnsubscribe {
    pub target: AgentId,
    pub topic: TopicName,
}

/// Sends a live message to each subscriber of a topic.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TopicPublish {
    /// An agent that was started on this socket.
    pub from: AgentId,
    pub topic: TopicName,
    #[schemars(with = "String")]
    #[serde(deserialize_with = "json::owned_text")]
    pub text: RawText<'static>,
    pub data: Option<Json>,
    /// Topics are live only, so `true` is refused.
    #[schemars(skip)]
    pub durable: Option<bool>,
}

impl TopicPublish {
    pub fn new(from: AgentId, topic: TopicName, text: &str) -> Self {
        Self { from, topic, text: RawText::of(text), data: None, durable: None }
    }
}

/// Signs in on a socket that could not send a header.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Auth {
    pub token: String,
}

impl std::fmt::Debug for Auth {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Auth")
    }
}

/// Registers an agent, and puts it online at a new address.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AgentStart {
    pub agent: AgentSpec,
    /// The tasks that it is still working on, which are not sent again.
    pub running: Option<Vec<TaskId>>,
}

/// Takes an agent offline.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AgentStop {
    pub target: AgentId,
}

/// Deletes an agent's profile and mailbox, and fails its open tasks.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AgentRemove {
    pub target: AgentId,
}

/// Shows an agent as idle. It never ends a task.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AgentFree {
    pub target: AgentId,
    pub note: Option<String>,
}

/// Lists agents, a page at a time.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DirectoryRequest {
    pub requester: AgentId,
    #[serde(default)]
    pub mode: DirectoryMode,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

/// Hands an agent something to work with.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceDeliver {
    pub target: AgentId,
    #[schemars(with = "Resource")]
    pub resource: Json,
    pub from: Option<AgentId>,
    /// Keeps the resource until the recipient confirms it.
    pub durable: Option<bool>,
    pub idempotency_key: Option<IdempotencyKey>,
}

impl ResourceDeliver {
    pub fn new(target: AgentId, resource: Json) -> Self {
        Self { target, resource, from: None, durable: None, idempotency_key: None }
    }
}

/// It reaches the agent as it was sent, with any other fields.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object with a `kind`")]
pub struct Resource<'a> {
    pub kind: ResourceKind,
    pub name: Option<String>,
    #[serde(borrow)]
    #[schemars(with = "Json")]
    pub content: RawJson<'a>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ResourceKind {
    Text,
    Json,
    File,
    Url,
    Element,
    Resource,
}

/// Confirms a durable delivery.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MessageAck {
    pub target: AgentId,
    pub message_id: MessageId,
}

/// Says what became of a durable message that this user sent.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MessageStatus {
    pub message_id: MessageId,
}

/// Asks the Decision Agent which agents suit a project.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct DecisionAdvise {
    pub requester: AgentId,
    pub project: String,
    pub limit: Option<usize>,
}

/// Gives an agent a task, or follows one up.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProcessingStart {
    pub target: AgentId,
    pub task: String,
    /// Files and data, as A2A parts, which follow the text.
    pub parts: Option<Vec<super::a2a::Part>>,
    pub from: Option<AgentId>,
    pub context_id: Option<ContextId>,
    /// Makes this a follow-up to an open task.
    pub task_id: Option<TaskId>,
    /// Waits for an agent that is offline.
    pub durable: Option<bool>,
    /// How long the task may go without an update.
    pub timeout_ms: Option<NonZeroU32>,
    pub idempotency_key: Option<IdempotencyKey>,
}

impl ProcessingStart {
    pub fn new(target: AgentId, task: String) -> Self {
        Self {
            target,
            task,
            parts: None,
            from: None,
            context_id: None,
            task_id: None,
            durable: None,
            timeout_ms: None,
            idempotency_key: None,
        }
    }
}

/// Completes a task with `result`, or fails it with `error`.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProcessingFinish {
    pub target: AgentId,
    /// May be left out when the agent has one unanswered task.
    pub task_id: Option<TaskId>,
    pub attempt: Option<u32>,
    pub result: Option<Json>,
    pub error: Option<String>,
}

impl ProcessingFinish {
    pub fn new(target: AgentId) -> Self {
        Self { target, task_id: None, attempt: None, result: None, error: None }
    }
}

/// Gives an agent a task, with suggestions of whom to ask for help.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChatSend {
    pub text: String,
    /// Without it, the Decision Agent picks among the user's own online agents.
    pub target: Option<AgentId>,
    pub from: Option<AgentId>,
    pub context_id: Option<ContextId>,
    pub idempotency_key: Option<IdempotencyKey>,
}

impl ChatSend {
    pub fn new(text: String) -> Self {
        Self { text, target: None, from: None, context_id: None, idempotency_key: None }
    }
}

/// Reports progress, a question or an artifact.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskUpdate {
    pub target: AgentId,
    pub task_id: TaskId,
    pub attempt: Option<u32>,
    /// Rises with each update of an attempt. An update whose number was seen before is ignored, so a retry is safe.
    pub sequence: Option<u64>,
    pub state: Option<TaskState>,
    pub text: Option<String>,
    pub message: Option<Message>,
    pub artifact: Option<Artifact>,
    pub append: Option<bool>,
    pub last_chunk: Option<bool>,
    /// An object that goes with this update's events.
    pub metadata: Option<Json>,
    /// Kept with the task, unseen by its caller, and given to the agent with each later frame about it.
    pub checkpoint: Option<Json>,
}

impl TaskUpdate {
    pub fn new(target: AgentId, task_id: TaskId) -> Self {
        Self {
            target,
            task_id,
            attempt: None,
            sequence: None,
            state: None,
            text: None,
            message: None,
            artifact: None,
            append: None,
            last_chunk: None,
            metadata: None,
            checkpoint: None,
        }
    }
}

/// Answers a task with a bare message. It must be the agent's first answer.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskReply {
    pub target: AgentId,
    pub task_id: TaskId,
    pub attempt: Option<u32>,
    pub message: Message,
}

/// Cancels a task, and tells its agent.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskCancel {
    pub task_id: TaskId,
}

/// Gives a snapshot of a task, and then its events.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskWatch {
    pub task_id: TaskId,
    /// The snapshot is as of this event, and every later one follows.
    pub after: Option<u64>,
}

/// Proves the bus with a round trip.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ChannelConnect {}
