//! As much of a task as routing needs. It is what queries return, and what nodes tell each other.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{EventLog, Place, TaskQueue, is_default};
use crate::model::{
    Address, AgentId, AgentKey, ContextId, NodeId, TaskId, Timestamp, UserId, a2a::TaskState, ack, trace,
};

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskHeader {
    pub id: TaskId,
    /// Counts the writes, from 1.
    pub version: u64,
    /// The version with which the details were last written, or 0 while they are empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub details_version: u64,
    pub context_id: ContextId,
    pub agent: AgentKey,
    /// The agent's owner.
    pub owner: UserId,
    pub caller: UserId,
    /// The agent that sent it, if one did.
    pub requester: Option<Requester>,
    /// The scoped idempotency key.
    pub key: Option<String>,
    /// Whether it waits for an agent that is offline.
    #[serde(default, skip_serializing_if = "is_default")]
    pub durable: bool,
    pub timeout_ms: Option<u64>,
    /// That of the task's own span if it has one, and else the caller's.
    pub traceparent: Option<String>,
    /// If it has a span, that of the span's parent.
    pub span_parent: Option<String>,
    pub created_at: Timestamp,

    pub state: TaskState,
    pub status_at: Timestamp,
    /// When it times out if it is open, and when it is deleted if it has ended.
    pub due: Timestamp,
    pub asks: Asks,
    pub attempt: Attempt,
    pub webhooks: Option<Webhooks>,
    /// The nodes to tell of each change.
    pub watchers: Vec<NodeId>,
    pub log: EventLog,
}

/// The caller's messages, by the numbers of their events.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Asks {
    /// Those that the agent has yet to answer.
    #[serde(skip_serializing_if = "is_default")]
    pub open: Vec<u64>,
    /// How many of them the current attempt has been given.
    #[serde(skip_serializing_if = "is_default")]
    pub handed: usize,
    pub last: u64,
}

impl Asks {
    /// The agent has been handed every message up to this number.
    pub fn handed_up_to(&self) -> u64 {
        self.open.get(self.handed).map_or(self.last, |next| next - 1)
    }
}

/// The agent's current try at the task.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    /// 0 until the task is first handed over.
    pub number: u32,
    pub holder: Option<Holder>,
    /// The latest addresses that have lost the task.
    #[serde(skip_serializing_if = "is_default")]
    pub former: Vec<Address>,
    /// Whether the agent has reported anything.
    #[serde(skip_serializing_if = "is_default")]
    pub reported: bool,
    /// The highest `sequence` among those reports.
    pub sequence: Option<u64>,
    /// Whether the agent has given its last word, even if the task had ended before that.
    #[serde(skip_serializing_if = "is_default")]
    pub answered: bool,
}

/// The registration that has the task.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub address: Address,
    pub generation: u64,
}

/// Whom a task waits for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    /// Any registration of its agent.
    Ready,
    /// Its holder, which has yet to be given a follow-up.
    Asked(Holder),
    Working(Holder),
    /// Its caller.
    Paused(Option<Holder>),
    Ended,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Requester {
    pub agent: AgentKey,
    /// Where its updates go.
    pub address: Address,
    /// Whether it has read the result.
    pub informed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Webhooks {
    /// The node that posts to them.
    pub node: NodeId,
    pub progress: Vec<HookProgress>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct HookProgress {
    /// That of a hook in the details.
    pub key: u64,
    /// The last event that it has been sent, or `u64::MAX` once it has been given up.
    pub sent: u64,
}

impl TaskHeader {
    /// A task as it is before its first message.
    pub fn new(id: TaskId, context_id: ContextId, agent: AgentKey, owner: UserId, caller: UserId) -> Self {
        let now = Timestamp::now();
        Self {
            id,
            version: 1,
            details_version: 0,
            context_id,
            agent,
            owner,
            caller,
            requester: None,
            key: None,
            durable: false,
            timeout_ms: None,
            traceparent: None,
            span_parent: None,
            created_at: now,
            state: TaskState::Submitted,
            status_at: now,
            due: now,
            asks: Asks::default(),
            attempt: Attempt::default(),
            webhooks: None,
            watchers: Vec::new(),
            log: EventLog::default(),
        }
    }

    pub fn stage(&self) -> Stage {
        let has_news = self.state == TaskState::Submitted || self.asks.handed < self.asks.open.len();
        match self.attempt.holder {
            _ if self.state.is_terminal() => Stage::Ended,
            holder if self.state.is_paused() && !has_news => Stage::Paused(holder),
            None => Stage::Ready,
            Some(holder) if has_news => Stage::Asked(holder),
            Some(holder) => Stage::Working(holder),
        }
    }

    /// Whether there is something to hand to the agent.
    pub fn is_waiting(&self) -> bool {
        matches!(self.stage(), Stage::Ready | Stage::Asked(_))
    }

    pub fn held_at(&self) -> Option<Address> {
        self.attempt.holder.map(|holder| holder.address)
    }

    /// `None` once it has ended.
    pub fn queue(&self) -> Option<TaskQueue> {
        let place = match self.stage() {
            Stage::Ready if self.durable => Place::ReadyDurable,
            Stage::Ready => Place::Ready,
            Stage::Asked(holder) => Place::Asked(holder.address),
            Stage::Working(holder) => Place::Working(holder.address),
            Stage::Paused(_) => Place::Paused(self.held_at()),
            Stage::Ended => return None,
        };
        Some(TaskQueue { agent: self.agent.clone(), place })
    }

    /// The agent that has yet to read the result.
    pub fn owed_to(&self) -> Option<&AgentKey> {
        self.requester.as_ref().filter(|requester| !requester.informed).map(|requester| &requester.agent)
    }

    /// The webhooks that have events to come.
    pub fn owed_hooks(&self) -> impl Iterator<Item = &HookProgress> {
        let last = if self.state.is_terminal() { self.log.events } else { u64::MAX };
        self.webhooks.iter().flat_map(|webhooks| &webhooks.progress).filter(move |hook| hook.sent < last)
    }

    /// The node that posts to the webhooks, for as long as it has work.
    pub fn webhook_node(&self) -> Option<NodeId> {
        self.owed_hooks().next().and(self.webhooks.as_ref()).map(|webhooks| webhooks.node)
    }

    pub fn summary(&self) -> TaskSummary {
        TaskSummary {
            task_id: self.id.clone(),
            context_id: self.context_id.to_string(),
            agent_id: self.agent.id.clone(),
            caller: self.caller.clone(),
            from: self.requester.as_ref().map(|requester| requester.agent.id.clone()),
            state: self.state,
            created_at: self.created_at,
            status_at: self.status_at,
            trace_id: trace::trace_id_of(self.traceparent.as_deref()),
            text: self.log.opening(),
        }
    }

    /// What an `ack` says of it.
    pub fn ack(&self) -> ack::TaskSummary {
        let (target, task_id, context_id) = (self.agent.id.clone(), self.id.clone(), self.context_id.clone());
        ack::TaskSummary { target, task_id, context_id, state: self.state, duplicate: false }
    }
}

/// As much of a task as a list shows.
#[skip_serializing_none]
#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskSummary {
    pub task_id: TaskId,
    pub context_id: String,
    pub agent_id: AgentId,
    /// The user who sent it, and its agent if one did.
    pub caller: UserId,
    pub from: Option<AgentId>,
    pub state: TaskState,
    pub created_at: Timestamp,
    pub status_at: Timestamp,
    pub trace_id: Option<String>,
    /// The start of the caller's first message.
    pub text: Option<String>,
}
