//! What can happen to a task.

use crate::{
    access::inspection::{Content, Finding, Visit},
    model::{
        Address, AgentKey, NodeId,
        a2a::{Message, TaskState},
        json::{self, Json},
        task::{Chunk, Extras, Holder, Hook},
    },
};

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
        hook: String,
        up_to: u64,
    },
    WebhookNode(NodeId),
}

#[derive(Debug, Clone)]
pub struct Reporter {
    pub agent: AgentKey,
    /// The agent's address on the socket that reports, if it has one.
    pub address: Option<Address>,
    pub attempt: Option<u32>,
    pub sequence: Option<u64>,
    /// For the report's last event.
    pub metadata: Option<Json>,
}

#[derive(Debug, Clone)]
pub enum Report {
    Update { state: Option<TaskState>, message: Option<Message>, chunk: Option<Chunk> },
    Checkpoint(Json),
    Reply(Message),
    Finish(Result<Option<Json>, String>),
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
