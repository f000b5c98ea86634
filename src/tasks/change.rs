//! What can happen to a task.

use crate::{
    access::inspection::{Content, Finding, Visit},
    model::{
        Address, AgentKey, NodeId,
        a2a::{Artifact, Message, Part, TaskState},
        json::{self, Json},
        task::{Chunk, Extras, Holder, Hook, StreamProgress},
    },
};

/// A larger chunk is stored like any other report.
pub const STREAMED_CHUNK_BYTES: usize = 16 << 10;

#[derive(Debug, Clone)]
pub enum Change {
    /// The caller's message: the first, or a follow-up.
    Ask {
        message: Message,
        extras: Extras,
        key: Option<String>,
        durable: bool,
    },
    /// A registration takes the task, and whatever waits to be handed over. `holding` says that its process is
    /// working on it already. It may take it from an older registration only by naming it in `from`.
    Take {
        by: Holder,
        holding: bool,
        from: Option<Address>,
        /// The last message that it has really been given, if it has the task. A take whose answer was lost counts more.
        given: Option<u64>,
    },
    /// The holder is gone, and the task waits for another.
    Release {
        from: Address,
    },
    Report(Reporter, Report),
    Cancel,
    Fail(String),
    /// Fails it, unless it has changed hands from `holder`.
    FailStranded {
        reason: String,
        holder: Option<Holder>,
    },
    /// Fails it if it is due.
    Expire,
    /// Adds a node to tell of changes, and forgets those that are not `among` the living.
    Watch {
        node: NodeId,
        among: Vec<NodeId>,
    },
    /// The requester is now at another address.
    Adopt(Address),
    /// The requester has read the result.
    Informed,
    /// Adds a webhook, which gets the events from now on.
    Hook {
        hook: Hook,
        webhook_node: NodeId,
    },
    Unhook(String),
    Posted {
        hook: u64,
        up_to: u64,
    },
    WebhookNode(NodeId),
    /// Stores what only this node has of the task: its open stream, or the task itself.
    Flush,
}

#[derive(Debug, Clone)]
pub struct Reporter {
    pub agent: AgentKey,
    /// The agent's address on the socket that reports, if it has one.
    pub address: Option<Address>,
    /// Whether another socket has since taken the agent over.
    pub is_displaced: bool,
    pub attempt: Option<u32>,
    pub sequence: Option<u64>,
    /// For the report's last event.
    pub metadata: Option<Json>,
}

impl Reporter {
    pub fn new(agent: AgentKey) -> Self {
        Self { agent, address: None, is_displaced: false, attempt: None, sequence: None, metadata: None }
    }

    /// Whether a task that takes the reports of one takes those of the other.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.agent, self.address, self.is_displaced, self.attempt)
            == (&other.agent, other.address, other.is_displaced, other.attempt)
    }
}

#[derive(Debug, Clone)]
pub enum Report {
    Update { state: Option<TaskState>, message: Option<Message>, chunk: Option<Chunk> },
    Checkpoint(Json),
    Reply(Message),
    Finish(Result<Option<Json>, String>),
}

/// How a stream came to its end.
#[derive(Debug, Clone)]
pub struct StreamEnd {
    pub series: u64,
    /// As far as it is stored.
    pub progress: StreamProgress,
    /// Its artifact as stored, if watchers may have been shown more than that.
    pub correction: Option<Artifact>,
    /// The end of its text, which its stub keeps for whatever chunk comes next.
    pub preview: Option<Part>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Effect {
    pub changed: bool,
    /// The events whose messages the taker must now be given.
    pub hand: Vec<u64>,
    /// What inspection found in a report.
    pub findings: Vec<Finding>,
}

impl Change {
    pub fn size(&self) -> usize {
        match self {
            Self::Ask { message, extras, .. } => message.size() + json::encode(extras).len(),
            Self::Report(_, Report::Reply(message)) => message.size(),
            Self::Report(by, Report::Update { message, chunk, .. }) => {
                by.metadata.as_ref().map_or(0, |metadata| metadata.get().len())
                    + message.as_ref().map_or(0, Message::size)
                    + chunk.as_ref().map_or(0, |chunk| chunk.artifact.size())
            }
            Self::Report(_, Report::Finish(Ok(result))) => result.as_ref().map_or(0, |result| result.get().len()),
            Self::Report(_, Report::Finish(Err(reason))) => reason.len(),
            _ => 0,
        }
    }

    /// A report that only appends a little to an artifact, as those of a stream do.
    pub fn as_stream_chunk(&self) -> Option<(&Reporter, &Chunk)> {
        let Self::Report(by, Report::Update { state: None, message: None, chunk: Some(chunk) }) = self else {
            return None;
        };
        let is_light = chunk.append && !chunk.last && self.size() <= STREAMED_CHUNK_BYTES;
        is_light.then_some((by, chunk))
    }

    /// Whether it has to come after a stream's chunks, or changes who is shown them.
    pub fn closes_stream(&self) -> bool {
        !matches!(self, Self::Posted { .. } | Self::Informed | Self::Unhook(_))
    }
}

/// All but its artifact, which is inspected as a part of a stream.
impl Content for Report {
    fn visit(&mut self, visit: Visit) {
        match self {
            Self::Update { message, .. } => message.visit(visit),
            Self::Reply(message) => message.visit(visit),
            Self::Finish(Err(reason)) => reason.visit(visit),
            Self::Finish(Ok(_)) | Self::Checkpoint(_) => {}
        }
    }
}
