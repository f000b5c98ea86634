//! The commands of the socket protocol. The manifest's schemas are made from these types.

use std::{borrow::Cow, num::NonZeroU32};

use schemars::{JsonSchema, Schema, schema_for};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    AgentId, Code, ContextId, Error, IdempotencyKey, Result, TaskId,
    a2a::{Artifact, Message, TaskState},
    agent::{AgentSpec, DirectoryMode},
    excerpt,
    json::{self, Json, RawText},
    limits,
    message::MessageId,
};

pub const DIRECT: &str = "a2a.message.direct";

macro_rules! commands {
    ($($name:literal => $kind:ident,)*) => {
        /// Every command but [`Direct`], which borrows from its frame.
        #[derive(Debug)]
        #[expect(clippy::large_enum_variant, reason = "it lives only until it is boxed with its handler")]
        pub enum Command {
            $($kind($kind),)*
        }

        impl Command {
            /// The name as a constant, if it is a command's. Only such a name is fit for a log.
            pub fn known(name: &str) -> Option<&'static str> {
                [DIRECT, $($name,)*].into_iter().find(|known| *known == name)
            }

            pub fn parse(name: &str, frame: &str) -> Result<Self> {
                match name {
                    $($name => json::parse(frame, "").map(Self::$kind),)*
                    _ => Err(unknown(name)),
                }
            }

            pub fn schemas() -> Vec<(&'static str, Schema)> {
                vec![$(($name, schema_for!($kind)),)* (DIRECT, schema_for!(Direct))]
            }
        }
    };
}

commands! {
    "auth" => Auth,
    "agent.start" => AgentStart,
    "agent.stop" => AgentStop,
    "agent.remove" => AgentRemove,
    "a2a.agent.free" => AgentFree,
    "a2a.directory.request" => DirectoryRequest,
    "a2a.resource.deliver" => ResourceDeliver,
    "a2a.message.ack" => MessageAck,
    "a2a.message.status" => MessageStatus,
    "a2a.decision.advise" => DecisionAdvise,
    "a2a.processing.start" => ProcessingStart,
    "a2a.processing.finish" => ProcessingFinish,
    "chat.send" => ChatSend,
    "a2a.task.update" => TaskUpdate,
    "a2a.task.reply" => TaskReply,
    "a2a.task.cancel" => TaskCancel,
    "a2a.task.watch" => TaskWatch,
    "channel.connect" => ChannelConnect,
}

pub fn unknown(name: &str) -> Error {
    Code::UnknownCommand.because(format!("there is no command `{}`", excerpt(name, 80)))
}

/// A string that is copied only if it has escapes.
#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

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

pub fn check_id(id: Option<&RawValue>) -> Result<()> {
    match id.map(RawValue::get) {
        Some(id)
            if id.len() - 2 * usize::from(id.starts_with('"')) > limits::COMMAND_ID_BYTES
                || id.starts_with(['{', '[', 't', 'f']) =>
        {
            Err(Error::field("id", format!("must be a string or number of at most {} bytes", limits::COMMAND_ID_BYTES)))
        }
        _ => Ok(()),
    }
}

/// A well-formed W3C `traceparent`. As that standard asks, any other value is ignored.
pub fn traceparent(raw: Option<&RawValue>) -> Option<&str> {
    raw?.get().strip_prefix('"')?.strip_suffix('"').filter(|text| is_traceparent(text))
}

pub fn trace_id_of(traceparent: Option<&str>) -> Option<String> {
    traceparent?.split('-').nth(1).map(str::to_owned)
}

pub fn is_traceparent(text: &str) -> bool {
    let hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.split('-').map(str::len).eq([2, 32, 16, 2])
        && text.split('-').all(hex)
        && !text.starts_with("ff")
        && text.split('-').skip(1).take(2).all(|id| id.contains(|digit| digit != '0'))
}

/// Sends a message from one agent to another.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Direct<'a> {
    /// Fails on any other command, so that the usual frame is recognised and read in one pass.
    #[serde(rename = "type")]
    #[schemars(skip)]
    _kind: DirectTag,
    #[serde(borrow)]
    #[schemars(skip)]
    pub id: Option<&'a RawValue>,
    #[serde(borrow)]
    #[schemars(skip)]
    pub traceparent: Option<&'a RawValue>,
    /// An agent that was started on this socket.
    #[serde(borrow)]
    pub from: Str<'a>,
    /// The recipient's `connectionId`, or `server://decision-agent`.
    #[serde(borrow)]
    pub to_address: Option<Str<'a>>,
    /// The recipient's id, in place of `toAddress`.
    #[serde(borrow)]
    pub to: Option<Str<'a>>,
    #[serde(borrow)]
    #[schemars(with = "String")]
    pub text: RawText<'a>,
    #[serde(borrow)]
    #[schemars(with = "Option<Json>")]
    pub data: Option<&'a RawValue>,
    /// Keeps the message until the recipient confirms it.
    pub durable: Option<bool>,
    pub idempotency_key: Option<IdempotencyKey>,
}

#[derive(Debug, Deserialize)]
#[serde(variant_identifier)]
enum DirectTag {
    #[serde(rename = "a2a.message.direct")]
    Direct,
}

/// Signs in on a socket that could not send a header.
#[derive(Deserialize, JsonSchema)]
pub struct Auth {
    pub token: String,
}

impl std::fmt::Debug for Auth {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Auth")
    }
}

/// Registers an agent, and puts it online at a new address.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct AgentStart {
    pub agent: AgentSpec,
    /// The tasks that it is still working on, which are not sent again.
    pub running: Option<Vec<TaskId>>,
}

/// Takes an agent offline.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct AgentStop {
    pub target: AgentId,
}

/// Deletes an agent's profile and mailbox, and fails its open tasks.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct AgentRemove {
    pub target: AgentId,
}

/// Shows an agent as idle. It never ends a task.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct AgentFree {
    pub target: AgentId,
    pub note: Option<String>,
}

/// Lists agents, a page at a time.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct DirectoryRequest {
    pub requester: AgentId,
    #[serde(default)]
    pub mode: DirectoryMode,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

/// Hands an agent something to work with.
#[derive(Debug, Deserialize, JsonSchema)]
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

/// It reaches the agent as it was sent, with any other fields.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(expecting = "an object with a `kind`")]
pub struct Resource<'a> {
    pub kind: ResourceKind,
    pub name: Option<String>,
    #[serde(borrow)]
    #[schemars(with = "Json")]
    pub content: &'a RawValue,
}

#[derive(Debug, Deserialize, JsonSchema)]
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
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MessageAck {
    pub target: AgentId,
    #[schemars(with = "String")]
    pub message_id: MessageId,
}

/// Says what became of a durable message that this user sent.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MessageStatus {
    #[schemars(with = "String")]
    pub message_id: MessageId,
}

/// Asks the Decision Agent which agents suit a project.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct DecisionAdvise {
    pub requester: AgentId,
    pub project: String,
    pub limit: Option<usize>,
}

/// Gives an agent a task, or follows one up.
#[derive(Debug, Deserialize, JsonSchema)]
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

/// Completes a task with `result`, or fails it with `error`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProcessingFinish {
    pub target: AgentId,
    /// May be left out when the agent has one unanswered task.
    pub task_id: Option<TaskId>,
    pub attempt: Option<u32>,
    pub result: Option<Json>,
    pub error: Option<String>,
}

/// Gives an agent a task, with suggestions of whom to ask for help.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChatSend {
    pub text: String,
    /// Without it, the Decision Agent picks among the user's own online agents.
    pub target: Option<AgentId>,
    pub from: Option<AgentId>,
    pub context_id: Option<ContextId>,
    pub idempotency_key: Option<IdempotencyKey>,
}

/// Reports progress, a question or an artifact.
#[derive(Debug, Deserialize, JsonSchema)]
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

/// Answers a task with a bare message. It must be the agent's first answer.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskReply {
    pub target: AgentId,
    pub task_id: TaskId,
    pub attempt: Option<u32>,
    pub message: Message,
}

/// Cancels a task, and tells its agent.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskCancel {
    pub task_id: TaskId,
}

/// Gives a snapshot of a task, and then its events.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskWatch {
    pub task_id: TaskId,
    /// The snapshot is as of this event, and every later one follows.
    pub after: Option<u64>,
}

/// Proves the bus with a round trip.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct ChannelConnect {}
