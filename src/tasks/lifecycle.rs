//! The rules of a task's life, as a pure state machine: a task, a change and the time go in.

use std::time::Duration;

use super::change::{Change, Effect, Report, StreamEnd};
use crate::{
    access::inspection::Scanner,
    model::{
        Address, Code, Error, NodeId, Result, Timestamp,
        a2a::{Artifact, Message, Part, Role, TaskState, TaskStatus, new_id},
        json, limits,
        task::{Chunk, Event, EventKind, Extras, Holder, Hook, HookProgress, TaskDetails, TaskHeader, Webhooks},
    },
};

/// How many of a stream's chunks watchers may be shown ahead of what is stored.
pub const SHOWN_AHEAD: u64 = 16;
/// A correction comes in chunks of about this size.
const CORRECTION_BYTES: usize = 1 << 20;
const FORMER_HOLDERS: usize = 16;

/// A task while changes are applied to it.
pub struct Lifecycle<'a> {
    pub task: &'a mut TaskHeader,
    pub details: &'a mut TaskDetails,
    pub now: Timestamp,
    /// How long a task is kept after its end.
    pub retention: Duration,
    /// The inspection rules for the agent's answers.
    pub scanner: Scanner<'a>,
}

impl Lifecycle<'_> {
    /// On an error, the task is as it was.
    pub fn apply(&mut self, change: &Change) -> Result<Effect> {
        let ended = self.task.state.is_terminal();
        let changed = match change {
            Change::Ask { key: Some(key), .. } if self.details.follow_up_keys.contains(key) => false,
            Change::Ask { .. } | Change::Report(_, Report::Update { .. })
                if self.task.log.bytes + change.size() > limits::TASK_BYTES =>
            {
                return Err(Code::TooLarge.because(format!("a task holds at most {} bytes", limits::TASK_BYTES)));
            }
            Change::Report(by, report) => {
                let changed = self.inspected_report(by, report)?;
                let findings = if changed && !ended { std::mem::take(&mut self.scanner.findings) } else { Vec::new() };
                return Ok(Effect { changed, findings, ..Effect::default() });
            }
            Change::Watch { node, among } => self.watch(*node, among),
            Change::Adopt(address) => self.adopt(*address),
            Change::Informed => {
                self.task.requester.as_mut().is_some_and(|to| !std::mem::replace(&mut to.informed, true))
            }
            Change::Hook { hook, webhook_node } => self.add_hook(hook, *webhook_node)?,
            Change::Unhook(id) => self.remove_hook(id),
            Change::Posted { hook, up_to } => self.note_posted(*hook, *up_to),
            Change::WebhookNode(node) => self.set_webhook_node(*node),
            Change::Flush => false,
            Change::Cancel if self.task.state == TaskState::Canceled => false,
            Change::Ask { .. } | Change::Cancel if ended => return Err(self.has_ended()),
            _ if ended => false,
            Change::Ask { message, extras, key, durable } => self.ask(message, extras.clone(), key.clone(), *durable),
            Change::Take { by, holding, from, given } => return Ok(self.take(*by, *holding, *from, *given)),
            Change::Release { from } => self.task.held_at() == Some(*from) && self.release(),
            Change::Cancel => self.set(TaskState::Canceled, None),
            Change::Fail(reason) => self.fail(reason),
            Change::FailStranded { reason, holder } => *holder == self.task.attempt.holder && self.fail(reason),
            Change::Expire => {
                self.task.due <= self.now && self.fail("the task timed out: it had no update for too long")
            }
        };
        Ok(Effect { changed, ..Effect::default() })
    }

    /// Makes a stream's chunks a part of the log, if that stream is still open.
    pub fn end_stream(&mut self, end: &StreamEnd) -> bool {
        if self.task.log.stream.as_ref().is_none_or(|lease| lease.series != end.series) {
            return false;
        }
        if end.progress.last > self.task.log.events {
            self.task.attempt.sequence = end.progress.sequence;
            self.task.due = self.due_from(end.progress.at);
        }
        self.task.log.close_stream(&end.progress, end.preview.clone());
        if let Some(artifact) = &end.correction {
            self.correct(artifact.clone());
        }
        true
    }

    /// A watcher may have seen chunks that were never stored, and reads on from their numbers. So empty chunks use up
    /// those numbers, and then the artifact is replaced by what is stored of it.
    fn correct(&mut self, artifact: Artifact) {
        let artifact_id = artifact.artifact_id.clone();
        let empty = Artifact { artifact_id, parts: vec![Part::text("")], ..Artifact::default() };
        for _ in 0..SHOWN_AHEAD {
            self.record_chunk(Chunk { artifact: empty.clone(), append: true, last: false, metadata: None });
        }
        self.replace(artifact);
    }

    /// Tells watchers all of an artifact anew.
    pub fn replace(&mut self, mut artifact: Artifact) {
        let chunk = |artifact, append| Chunk { artifact, append, last: false, metadata: None };
        let bare = Artifact { artifact_id: artifact.artifact_id.clone(), ..Artifact::default() };
        let (mut append, mut bytes) = (false, 0);
        for part in std::mem::take(&mut artifact.parts) {
            if bytes > 0 && bytes + part.size() > CORRECTION_BYTES {
                self.record_chunk(chunk(std::mem::replace(&mut artifact, bare.clone()), append));
                (append, bytes) = (true, 0);
            }
            bytes += part.size();
            artifact.parts.push(part);
        }
        self.record_chunk(chunk(artifact, append));
    }

    fn ask(&mut self, message: &Message, extras: Extras, key: Option<String>, durable: bool) -> bool {
        let keys = &mut self.details.follow_up_keys;
        keys.extend(key);
        keys.drain(..keys.len().saturating_sub(limits::FOLLOW_UP_KEYS));
        self.task.durable |= durable;
        let state = if self.task.state == TaskState::Working { TaskState::Working } else { TaskState::Submitted };
        let size = message.size() + json::encode(&extras).len();
        let kind =
            EventKind::Asked { extras, status: self.enter(state, None), message: self.stamped(message, Role::User) };
        self.record(kind, size);
        self.task.asks.last = self.task.log.events;
        self.task.asks.open.push(self.task.log.events);
        true
    }

    fn take(&mut self, by: Holder, holding: bool, from: Option<Address>, given: Option<u64>) -> Effect {
        if let Some(given) = given.filter(|_| self.task.attempt.holder == Some(by)) {
            let asks = &mut self.task.asks;
            asks.handed = asks.handed.min(asks.open.partition_point(|number| *number <= given));
        }
        let (holder, restart) = (self.task.attempt.holder, self.task.asks.handed > 0 && !holding);
        let may = |holder: Holder| holder == by || (Some(holder.address) == from && holder.generation < by.generation);
        if !holder.is_none_or(may) || (holder == Some(by) && !restart && !self.task.is_waiting()) {
            return Effect::default();
        }
        if restart && self.task.attempt.number >= limits::TASK_ATTEMPTS {
            let changed = self.fail(&format!("the task used up its {} attempts", limits::TASK_ATTEMPTS));
            return Effect { changed, ..Effect::default() };
        }
        self.set_holder(Some(by));
        if restart {
            self.restart();
        } else if self.task.is_waiting() && self.task.state != TaskState::Working {
            self.task.attempt.number = self.task.attempt.number.max(1);
            self.set(TaskState::Working, None);
        }
        let asks = &mut self.task.asks;
        let hand = asks.open[asks.handed..].to_vec();
        asks.handed = asks.open.len();
        Effect { changed: true, hand, ..Effect::default() }
    }

    fn restart(&mut self) {
        let attempt = &mut self.task.attempt;
        (attempt.number, attempt.reported, attempt.sequence) = (attempt.number + 1, false, None);
        self.task.asks.handed = 0;
        (self.details.withheld, self.details.recent, self.details.reopened) = Default::default();
        let discarded = self.details.artifacts.split_off(self.details.kept);
        let (status, size) = (self.enter(TaskState::Working, None), discarded.iter().map(String::len).sum());
        self.record(EventKind::Restarted { status, discarded }, size);
    }

    fn release(&mut self) -> bool {
        self.set_holder(None);
        if self.task.asks.handed > 0 {
            self.set(TaskState::Submitted, None);
        }
        true
    }

    fn set_holder(&mut self, holder: Option<Holder>) {
        let before = self.task.held_at();
        self.task.attempt.holder = holder;
        let (now, former) = (self.task.held_at(), &mut self.task.attempt.former);
        former.extend(before);
        former.retain(|former| Some(*former) != now);
        former.drain(..former.len().saturating_sub(FORMER_HOLDERS));
    }

    fn adopt(&mut self, address: Address) -> bool {
        let requester = self.task.requester.as_mut();
        let moved = requester.is_some_and(|to| std::mem::replace(&mut to.address, address) != address);
        self.watch(address.node, &self.task.watchers.clone()) || moved
    }

    fn add_hook(&mut self, hook: &Hook, node: NodeId) -> Result<bool> {
        if self.details.hooks.iter().filter(|other| other.config.id != hook.config.id).count() >= limits::TASK_HOOKS {
            return Err(
                Code::TooLarge.because(format!("a task has at most {} push notification configs", limits::TASK_HOOKS))
            );
        }
        let node = self.task.webhook_node().unwrap_or(node);
        self.remove_hook(&hook.config.id);
        self.details.hooks.push(hook.clone());
        let webhooks = self.task.webhooks.get_or_insert(Webhooks { node, progress: Vec::new() });
        webhooks.progress.push(HookProgress { key: hook.key, sent: self.task.log.events });
        Ok(self.set_webhook_node(node))
    }

    fn remove_hook(&mut self, id: &str) -> bool {
        let Some(hook) = self.details.hooks.extract_if(.., |hook| hook.config.id == id).next() else { return false };
        self.task.webhooks.iter_mut().for_each(|webhooks| webhooks.progress.retain(|other| other.key != hook.key));
        true
    }

    fn note_posted(&mut self, key: u64, up_to: u64) -> bool {
        let mut hooks = self.task.webhooks.iter_mut().flat_map(|webhooks| &mut webhooks.progress);
        hooks.find(|hook| hook.key == key && hook.sent < up_to).map(|hook| hook.sent = up_to).is_some()
    }

    fn set_webhook_node(&mut self, node: NodeId) -> bool {
        self.task.webhooks.iter_mut().for_each(|webhooks| webhooks.node = node);
        self.watch(node, &self.task.watchers.clone());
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

    pub(super) fn fail(&mut self, reason: &str) -> bool {
        self.set(TaskState::Failed, Some(&Message::text(Role::Agent, reason)))
    }

    pub(super) fn set(&mut self, state: TaskState, message: Option<&Message>) -> bool {
        let status = self.enter(state, message);
        self.record(EventKind::Status(status), message.map_or(0, Message::size));
        true
    }

    pub(super) fn enter(&mut self, state: TaskState, message: Option<&Message>) -> TaskStatus {
        (self.task.state, self.task.status_at) = (state, self.now);
        self.task.due = self.due_from(self.now);
        if state.is_terminal() {
            (self.task.asks.open, self.task.asks.handed) = (Vec::new(), 0);
            let TaskDetails { follow_up_keys, checkpoint, hooks, .. } = std::mem::take(self.details);
            *self.details = TaskDetails { follow_up_keys, checkpoint, hooks, ..TaskDetails::default() };
        }
        TaskStatus {
            state,
            message: message.map(|message| self.stamped(message, Role::Agent)),
            timestamp: Some(self.now),
        }
    }

    pub(super) fn due_from(&self, time: Timestamp) -> Timestamp {
        let task = &*self.task;
        if task.state.is_terminal() {
            return time + self.retention;
        }
        let waits = task.state.is_paused() || (task.durable && task.state == TaskState::Submitted);
        let default = if waits { limits::TASK_WAIT } else { limits::TASK_TIMEOUT };
        time + task.timeout_ms.map_or(default, Duration::from_millis)
    }

    fn stamped(&self, message: &Message, role: Role) -> Message {
        let message_id = if message.message_id.is_empty() { new_id() } else { message.message_id.clone() };
        let (task_id, context_id) = (Some(self.task.id.to_string()), Some(self.task.context_id.to_string()));
        Message { message_id, task_id, context_id, role, ..message.clone() }
    }

    pub(super) fn record(&mut self, kind: EventKind, content_bytes: usize) {
        self.task.log.push(Event::new(self.task.log.events + 1, self.task.attempt.number, kind, content_bytes));
    }

    pub(super) fn record_chunk(&mut self, chunk: Chunk) {
        self.task.log.push(Event::chunk(self.task.log.events + 1, self.task.attempt.number, chunk));
    }

    pub(super) fn has_ended(&self) -> Error {
        Code::TaskEnded.because(format!("task `{}` has ended as {}", self.task.id, self.task.state.name()))
    }
}

#[cfg(test)]
#[path = "lifecycle_tests.rs"]
mod tests;
