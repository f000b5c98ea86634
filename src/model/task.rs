//! A task as it is stored: a small record that changes by compare-and-set, and its numbered events.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Address, AgentId, AgentKey, ContextId, NodeId, TaskId, Timestamp, UserId,
    a2a::{Artifact, Dialect, HookConfig, Message, StreamEvent, TaskState, TaskStatus},
    advice::Candidate,
    json::Json,
};

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskRecord {
    pub id: TaskId,
    /// Counts the writes, from 1.
    pub version: u64,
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
    pub durable: bool,
    pub timeout_ms: Option<u64>,
    /// That of the task's own span if it has one, and else the caller's.
    pub traceparent: Option<String>,
    /// If it has a span, that of the span's parent.
    pub span_parent: Option<String>,
    pub suggestions: Option<Vec<Candidate>>,
    pub created_at: Timestamp,

    pub state: TaskState,
    pub status_at: Timestamp,
    /// When it times out if it is open, and when it is deleted if it has ended.
    pub due: Timestamp,
    /// The numbers of the events that carry the caller's messages which the agent has yet to answer.
    pub asks: Vec<u64>,
    /// How many of `asks` the current attempt has been given.
    pub handed: usize,
    pub last_ask: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub follow_up_keys: Vec<String>,
    pub attempt: u32,
    pub holder: Option<Holder>,
    /// Where the earlier attempts went.
    pub former: Vec<Address>,
    /// Whether the agent has reported anything in this attempt.
    pub reported: bool,
    /// The highest `sequence` among those reports.
    pub sequence: Option<u64>,
    /// Whether the agent has given its last word, even if the task had ended before that.
    pub answered: bool,
    /// The ids of the artifacts. Those from `kept` on are of the turn in progress.
    pub artifacts: Vec<String>,
    pub kept: usize,
    /// Chunks that wait for the next one, since a match of an inspection rule may have begun in them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<Chunk>,
    /// The end of the text so far, which the classifier is shown with the next chunk.
    pub recent: Option<String>,
    /// The agent's own note on how far it has got.
    pub checkpoint: Option<Json>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<Hook>,
    /// The node that posts to the hooks.
    #[serde(rename = "courier")]
    pub webhook_node: Option<NodeId>,
    /// The nodes to tell of each change.
    pub watchers: Vec<NodeId>,

    /// The number of the latest event.
    pub events: u64,
    /// Their size, in all.
    pub bytes: usize,
    /// The latest events. They are written with the record, which makes a change atomic, and later move out of it.
    pub tail: Vec<Event>,
}

impl TaskRecord {
    /// A task as it is before its first message.
    pub fn new(id: TaskId, context_id: ContextId, agent: AgentKey, owner: UserId, caller: UserId) -> Self {
        let now = Timestamp::now();
        Self {
            id,
            version: 1,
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
            suggestions: None,
            created_at: now,
            state: TaskState::Submitted,
            status_at: now,
            due: now,
            asks: Vec::new(),
            handed: 0,
            last_ask: 0,
            follow_up_keys: Vec::new(),
            attempt: 0,
            holder: None,
            former: Vec::new(),
            reported: false,
            sequence: None,
            answered: false,
            artifacts: Vec::new(),
            kept: 0,
            withheld: Vec::new(),
            recent: None,
            checkpoint: None,
            hooks: Vec::new(),
            webhook_node: None,
            watchers: Vec::new(),
            events: 0,
            bytes: 0,
            tail: Vec::new(),
        }
    }

    /// The number of the latest event that has left the tail.
    pub fn archived(&self) -> u64 {
        self.events - self.tail.len() as u64
    }

    /// Whether there is something to hand to the agent.
    pub fn is_waiting(&self) -> bool {
        self.state == TaskState::Submitted || self.handed < self.asks.len()
    }

    pub fn is_held_at(&self, address: Address) -> bool {
        self.holder.is_some_and(|holder| holder.address == address)
    }

    /// The agent that has yet to read the result.
    pub fn owed_to(&self) -> Option<&AgentKey> {
        self.requester.as_ref().filter(|requester| !requester.informed).map(|requester| &requester.agent)
    }

    /// Whether `hook` has events to come.
    pub fn owes(&self, hook: &Hook) -> bool {
        hook.sent < if self.state.is_terminal() { self.events } else { u64::MAX }
    }

    /// The webhook node, for as long as it has work.
    pub fn busy_webhook_node(&self) -> Option<NodeId> {
        self.webhook_node.filter(|_| self.hooks.iter().any(|hook| self.owes(hook)))
    }

    /// It has a `text` only while the first message is in the tail, as it is when the task is first stored.
    pub fn summary(&self) -> TaskSummary {
        let text = match self.tail.first() {
            Some(Event { number: 1, kind: EventKind::Asked { message, .. }, .. }) => Some(message.opening()),
            _ => None,
        };
        TaskSummary {
            task_id: self.id.clone(),
            context_id: self.context_id.to_string(),
            agent_id: self.agent.id.clone(),
            caller: self.caller.clone(),
            from: self.requester.as_ref().map(|requester| requester.agent.id.clone()),
            state: self.state,
            created_at: self.created_at,
            status_at: self.status_at,
            trace_id: super::trace::trace_id_of(self.traceparent.as_deref()),
            text,
        }
    }

    /// What an `ack` says of it.
    pub fn ack(&self) -> super::ack::TaskSummary {
        let (target, task_id, context_id) = (self.agent.id.clone(), self.id.clone(), self.context_id.clone());
        super::ack::TaskSummary { target, task_id, context_id, state: self.state, duplicate: false }
    }

    pub fn brief(&self) -> TaskBrief {
        TaskBrief {
            id: self.id.clone(),
            agent: self.agent.clone(),
            state: self.state,
            waiting: self.is_waiting(),
            holder: self.holder,
            durable: self.durable,
        }
    }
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
pub struct Hook {
    pub config: HookConfig,
    pub dialect: Dialect,
    /// The last event that it has been sent, or `u64::MAX` once it has been given up.
    pub sent: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub artifact: Artifact,
    pub append: bool,
    pub last: bool,
    /// For its event.
    pub metadata: Option<Json>,
}

/// What an A2A request says besides its message. The agent gets it unchanged.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Extras {
    pub metadata: Option<Json>,
    pub accepted_output_modes: Option<Vec<String>>,
    pub extensions: Option<Vec<String>>,
}

/// The registration that has the task.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub address: Address,
    pub generation: u64,
}

/// As much of a task as a list shows. It is stored apart, since a record may hold megabytes.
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

/// As much of an open task as a sweep needs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskBrief {
    pub id: TaskId,
    pub agent: AgentKey,
    pub state: TaskState,
    pub waiting: bool,
    pub holder: Option<Holder>,
    pub durable: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub number: u64,
    pub attempt: u32,
    pub size: usize,
    pub kind: EventKind,
    /// The agent's own, which is an object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Json>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
#[expect(clippy::large_enum_variant, reason = "a record holds only a few events")]
pub enum EventKind {
    /// The caller sent a message: the first, or a follow-up.
    Asked {
        status: TaskStatus,
        message: Message,
        #[serde(default)]
        extras: Extras,
    },
    Status(TaskStatus),
    /// A new attempt began, which voids the artifacts that the one before left unfinished.
    Restarted {
        status: TaskStatus,
        discarded: Vec<String>,
    },
    Artifact {
        artifact: Artifact,
        append: bool,
        last_chunk: bool,
    },
    /// The agent answered with a bare message, which completes the task.
    Replied(TaskStatus),
}

impl Event {
    /// As A2A streams it. What A2A has no field for is in its metadata.
    pub fn streamed(&self, task: &TaskRecord) -> StreamEvent {
        let (task_id, context_id, mut ours) =
            (task.id.to_string(), task.context_id.to_string(), serde_json::json!({"event": self.number}));
        if let EventKind::Restarted { discarded, .. } = &self.kind {
            ours["discardedArtifacts"] = discarded.clone().into();
        }
        let given = self.metadata.as_ref().and_then(|given| serde_json::from_str(given.get()).ok());
        let mut metadata: std::collections::BTreeMap<String, Json> = given.unwrap_or_default();
        metadata.insert("a2a-router".to_owned(), Json::of(&ours));
        let metadata = Some(Json::of(&metadata));
        match self.kind.clone() {
            EventKind::Artifact { artifact, append, last_chunk } => StreamEvent::ArtifactUpdate {
                task_id,
                context_id,
                artifact,
                append: Some(append),
                last_chunk: Some(last_chunk),
                metadata,
            },
            EventKind::Asked { status, .. }
            | EventKind::Status(status)
            | EventKind::Restarted { status, .. }
            | EventKind::Replied(status) => StreamEvent::StatusUpdate { task_id, context_id, status, metadata },
        }
    }

    pub fn status(&self) -> Option<&TaskStatus> {
        match &self.kind {
            EventKind::Asked { status, .. }
            | EventKind::Status(status)
            | EventKind::Restarted { status, .. }
            | EventKind::Replied(status) => Some(status),
            EventKind::Artifact { .. } => None,
        }
    }
}
