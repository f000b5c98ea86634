//! The rules of a task's life, as a pure state machine: a record, a change and the time go in.

use std::time::Duration;

use crate::model::{
    Address, AgentKey, Code, Error, NodeId, Result, Timestamp,
    a2a::{Artifact, Message, Part, Role, TaskState, TaskStatus, new_id},
    json::{self, Json},
    limits,
    task::{Event, EventKind, Extras, Holder, Hook, TaskRecord},
};

/// The name of the artifact that holds a `result`.
pub const RESULT: &str = "result";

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
    /// Fails it, unless it has changed hands from `holder`.
    Fail {
        reason: String,
        holder: Option<Option<Holder>>,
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
        courier: NodeId,
    },
    Unhook(String),
    Posted {
        hook: String,
        up_to: u64,
    },
    Courier(NodeId),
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

#[derive(Debug, Clone)]
pub struct Chunk {
    pub artifact: Artifact,
    pub append: bool,
    pub last: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Effect {
    pub changed: bool,
    /// The events whose messages the taker must now be given.
    pub hand: Vec<u64>,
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

/// A record while changes are applied to it.
pub struct Life<'a> {
    pub task: &'a mut TaskRecord,
    pub now: Timestamp,
    /// How long a task is kept after its end.
    pub retention: Duration,
}

impl Life<'_> {
    /// On an error, the record is as it was.
    pub fn apply(&mut self, change: &Change) -> Result<Effect> {
        let ended = self.task.state.is_terminal();
        let changed = match change {
            Change::Ask { key: Some(key), .. } if self.task.follow_up_keys.contains(key) => false,
            Change::Ask { .. } | Change::Report(_, Report::Update { .. })
                if self.task.bytes + change.size() > limits::TASK_BYTES =>
            {
                return Err(Code::TooLarge.because(format!("a task holds at most {} bytes", limits::TASK_BYTES)));
            }
            Change::Report(by, report) => self.report(by, report)?,
            Change::Watch { node, among } => self.watch(*node, among),
            Change::Adopt(address) => {
                let moved = self
                    .task
                    .requester
                    .as_mut()
                    .is_some_and(|to| std::mem::replace(&mut to.address, *address) != *address);
                self.watch(address.node, &self.task.watchers.clone()) || moved
            }
            Change::Informed => {
                self.task.requester.as_mut().is_some_and(|to| !std::mem::replace(&mut to.informed, true))
            }
            Change::Hook { hook, courier } => self.hook(hook, *courier)?,
            Change::Unhook(id) => self.task.hooks.extract_if(.., |hook| hook.config.id == *id).count() > 0,
            Change::Posted { hook: id, up_to } => {
                let hook = self.task.hooks.iter_mut().find(|hook| hook.config.id == *id && hook.sent < *up_to);
                hook.map(|hook| hook.sent = *up_to).is_some()
            }
            Change::Courier(node) => self.carry(*node),
            Change::Cancel if self.task.state == TaskState::Canceled => false,
            Change::Ask { .. } | Change::Cancel if ended => return Err(self.has_ended()),
            _ if ended => false,
            Change::Ask { message, extras, key, durable } => self.ask(message, extras.clone(), key.clone(), *durable),
            Change::Take { by, holding, from } => return Ok(self.take(*by, *holding, *from)),
            Change::Release { from } => self.task.is_held_at(*from) && self.release(*from),
            Change::Cancel => self.set(TaskState::Canceled, None),
            Change::Fail { reason, holder } => {
                holder.is_none_or(|holder| holder == self.task.holder) && self.fail(reason)
            }
            Change::Expire => {
                self.task.due <= self.now && self.fail("the task timed out: it had no update for too long")
            }
        };
        Ok(Effect { changed, hand: Vec::new() })
    }

    fn ask(&mut self, message: &Message, extras: Extras, key: Option<String>, durable: bool) -> bool {
        let keys = &mut self.task.follow_up_keys;
        keys.extend(key);
        keys.drain(..keys.len().saturating_sub(limits::FOLLOW_UP_KEYS));
        self.task.durable |= durable;
        let state = if self.task.state == TaskState::Working { TaskState::Working } else { TaskState::Submitted };
        let size = message.size() + json::encode(&extras).len();
        let kind =
            EventKind::Asked { extras, status: self.enter(state, None), message: self.stamped(message, Role::User) };
        self.record(kind, size);
        self.task.last_ask = self.task.events;
        self.task.asks.push(self.task.events);
        true
    }

    fn take(&mut self, by: Holder, holding: bool, from: Option<Address>) -> Effect {
        let task = &mut *self.task;
        let may = |holder: Holder| holder == by || (Some(holder.address) == from && holder.generation < by.generation);
        let restart = task.handed > 0 && !holding;
        if !task.holder.is_none_or(may) || (task.holder == Some(by) && !restart && !task.is_waiting()) {
            return Effect::default();
        }
        if restart && task.attempt >= limits::TASK_ATTEMPTS {
            let changed = self.fail(&format!("the task used up its {} attempts", limits::TASK_ATTEMPTS));
            return Effect { changed, hand: Vec::new() };
        }
        let before = task.holder.replace(by).map(|holder| holder.address);
        task.former.extend(before.filter(|_| restart));
        task.former.retain(|former| *former != by.address);
        if restart {
            (task.attempt, task.handed, task.reported, task.sequence) = (task.attempt + 1, 0, false, None);
            let discarded = task.artifacts.split_off(task.kept);
            let status = self.enter(TaskState::Working, None);
            self.record(EventKind::Restarted { status, discarded }, 0);
        } else if task.is_waiting() && task.state != TaskState::Working {
            task.attempt = task.attempt.max(1);
            self.set(TaskState::Working, None);
        }
        let hand = self.task.asks[self.task.handed..].to_vec();
        self.task.handed = self.task.asks.len();
        Effect { changed: true, hand }
    }

    fn release(&mut self, from: Address) -> bool {
        self.task.holder = None;
        if self.task.handed > 0 {
            self.task.former.push(from);
            self.set(TaskState::Submitted, None);
        }
        true
    }

    fn report(&mut self, by: &Reporter, report: &Report) -> Result<bool> {
        let task = &mut *self.task;
        if task.agent != by.agent {
            return Err(Error::unknown_task(&task.id));
        }
        let is_last_word = match report {
            Report::Update { state, .. } => state.is_some_and(TaskState::is_terminal),
            report => !matches!(report, Report::Checkpoint(_)),
        };
        let moved_on = task.holder.is_some() && by.address.is_some_and(|address| task.former.contains(&address));
        if by.attempt.map_or(moved_on, |attempt| attempt != task.attempt) {
            return Err(Code::StaleAttempt.because(format!("task `{}` is now in attempt {}", task.id, task.attempt)));
        }
        if by.sequence.is_some() && by.sequence <= task.sequence {
            return Ok(false);
        }
        if task.state.is_terminal() {
            return if is_last_word { Ok(!std::mem::replace(&mut task.answered, true)) } else { Err(self.has_ended()) };
        }
        match report {
            Report::Checkpoint(note) if note.get().len() > limits::CHECKPOINT_BYTES => {
                return Err(
                    Code::TooLarge.because(format!("a checkpoint is at most {} bytes", limits::CHECKPOINT_BYTES))
                );
            }
            // It is no answer, and makes no event.
            Report::Checkpoint(note) => return Ok(task.checkpoint.replace(note.clone()).as_ref() != Some(note)),
            Report::Reply(_) if task.reported || task.last_ask > 1 => {
                return Err(Error::field("message", "a reply must be the first answer to a task's first message"));
            }
            Report::Reply(message) => {
                let status = self.enter(TaskState::Completed, Some(message));
                self.record(EventKind::Replied(status), message.size());
            }
            Report::Update { state, message, chunk } => self.update(*state, message.as_ref(), chunk.clone())?,
            Report::Finish(Err(reason)) => _ = self.fail(reason),
            Report::Finish(Ok(result)) => {
                if let Some(result) = result {
                    let parts = vec![Part::value(result.clone())];
                    let artifact = Artifact { name: Some(RESULT.to_owned()), parts, ..Artifact::default() };
                    self.add(Chunk { artifact, append: false, last: true });
                }
                self.set(TaskState::Completed, None);
            }
        }
        let task = &mut *self.task;
        if let (Some(metadata), Some(event)) = (&by.metadata, task.tail.last_mut()) {
            (event.metadata, event.size) = (Some(metadata.clone()), event.size + metadata.get().len());
            task.bytes += metadata.get().len();
        }
        (task.reported, task.answered, task.sequence) = (true, is_last_word, by.sequence.or(task.sequence));
        Ok(true)
    }

    fn update(&mut self, state: Option<TaskState>, message: Option<&Message>, chunk: Option<Chunk>) -> Result<()> {
        let is_new = |chunk: &Chunk| !self.task.artifacts.contains(&chunk.artifact.artifact_id);
        if self.task.artifacts.len() >= limits::TASK_ARTIFACTS && chunk.as_ref().is_some_and(is_new) {
            return Err(Code::TooLarge.because(format!("a task has at most {} artifacts", limits::TASK_ARTIFACTS)));
        }
        if chunk.as_ref().is_some_and(|chunk| chunk.artifact.artifact_id.len() > limits::ARTIFACT_ID_BYTES) {
            return Err(Error::field("artifact.artifactId", format!("is at most {} bytes", limits::ARTIFACT_ID_BYTES)));
        }
        let only_a_chunk = chunk.is_some() && state.is_none() && message.is_none();
        if let Some(chunk) = chunk {
            self.add(chunk);
        }
        // Only a take ends the wait for a holder, so that a task is never WORKING with nobody to answer for it.
        let is_allowed = |state: &TaskState| {
            *state != TaskState::Submitted && (*state != TaskState::Working || self.task.holder.is_some())
        };
        let state = state.filter(is_allowed).unwrap_or(self.task.state);
        let task = &mut *self.task;
        if state.is_paused() {
            task.asks.drain(..std::mem::take(&mut task.handed));
            task.kept = task.artifacts.len();
        } else if state == TaskState::Working && task.asks.is_empty() {
            // It went on by itself after a pause. Should it die now, the last message is what to send again.
            (task.asks, task.handed) = (vec![task.last_ask], 1);
        }
        if only_a_chunk {
            self.task.due = self.due();
        } else {
            self.set(state, message);
        }
        Ok(())
    }

    fn add(&mut self, Chunk { mut artifact, append, last }: Chunk) {
        let known = &mut self.task.artifacts;
        if artifact.artifact_id.is_empty() {
            artifact.artifact_id = known.last().filter(|_| append).cloned().unwrap_or_else(new_id);
        }
        let is_known = known.contains(&artifact.artifact_id);
        if !is_known {
            known.push(artifact.artifact_id.clone());
        }
        let size = artifact.size();
        self.record(EventKind::Artifact { artifact, append: append && is_known, last_chunk: last }, size);
    }

    fn hook(&mut self, hook: &Hook, courier: NodeId) -> Result<bool> {
        let others = || self.task.hooks.iter().filter(|other| other.config.id != hook.config.id);
        if others().count() >= limits::TASK_HOOKS {
            return Err(
                Code::TooLarge.because(format!("a task has at most {} push notification configs", limits::TASK_HOOKS))
            );
        }
        let courier = self.task.busy_courier().unwrap_or(courier);
        self.task.hooks = others().cloned().chain([Hook { sent: self.task.events, ..hook.clone() }]).collect();
        Ok(self.carry(courier))
    }

    fn carry(&mut self, courier: NodeId) -> bool {
        self.task.courier = Some(courier);
        self.watch(courier, &self.task.watchers.clone());
        true
    }

    fn watch(&mut self, node: NodeId, among: &[NodeId]) -> bool {
        let watchers = &mut self.task.watchers;
        let is_new = !watchers.contains(&node) && !self.task.state.is_terminal();
        if is_new {
            watchers.retain(|watcher| among.contains(watcher));
            watchers.push(node);
        }
        is_new
    }

    fn fail(&mut self, reason: &str) -> bool {
        self.set(TaskState::Failed, Some(&Message::text(Role::Agent, reason)))
    }

    fn set(&mut self, state: TaskState, message: Option<&Message>) -> bool {
        let status = self.enter(state, message);
        self.record(EventKind::Status(status), message.map_or(0, Message::size));
        true
    }

    fn enter(&mut self, state: TaskState, message: Option<&Message>) -> TaskStatus {
        (self.task.state, self.task.status_at) = (state, self.now);
        self.task.due = self.due();
        if state.is_terminal() {
            (self.task.asks, self.task.handed, self.task.suggestions) = (Vec::new(), 0, None);
        }
        TaskStatus {
            state,
            message: message.map(|message| self.stamped(message, Role::Agent)),
            timestamp: Some(self.now),
        }
    }

    fn due(&self) -> Timestamp {
        let task = &*self.task;
        let waits = task.state.is_paused() || (task.durable && task.state == TaskState::Submitted);
        let default = if waits { limits::TASK_WAIT } else { limits::TASK_TIMEOUT };
        self.now
            + if task.state.is_terminal() {
                self.retention
            } else {
                task.timeout_ms.map_or(default, Duration::from_millis)
            }
    }

    fn stamped(&self, message: &Message, role: Role) -> Message {
        let message_id = if message.message_id.is_empty() { new_id() } else { message.message_id.clone() };
        let (task_id, context_id) = (Some(self.task.id.to_string()), Some(self.task.context_id.to_string()));
        Message { message_id, task_id, context_id, role, ..message.clone() }
    }

    fn record(&mut self, kind: EventKind, content: usize) {
        const FRAMING: usize = 200;
        let (task, size) = (&mut *self.task, FRAMING + content);
        task.events += 1;
        task.bytes += size;
        task.tail.push(Event { number: task.events, attempt: task.attempt, size, kind, metadata: None });
    }

    fn has_ended(&self) -> Error {
        Code::TaskEnded.because(format!("task `{}` has ended as {}", self.task.id, self.task.state.name()))
    }
}

#[cfg(test)]
#[path = "lifecycle_tests.rs"]
mod tests;
