//! The rules of a task's life, as a pure state machine: a record, a change and the time go in.

use std::time::Duration;

use super::change::{Change, Effect, Report};
use crate::{
    access::inspection::Scanner,
    model::{
        Address, Code, Error, NodeId, Result, Timestamp,
        a2a::{Message, Role, TaskState, TaskStatus, new_id},
        json::{self},
        limits,
        task::{Event, EventKind, Extras, Holder, Hook, TaskRecord},
    },
};

/// A record while changes are applied to it.
pub struct Lifecycle<'a> {
    pub task: &'a mut TaskRecord,
    pub now: Timestamp,
    /// How long a task is kept after its end.
    pub retention: Duration,
    /// The inspection rules for the agent's answers.
    pub scanner: Scanner<'a>,
}

impl Lifecycle<'_> {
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
            Change::Report(by, report) => {
                let changed = self.inspected_report(by, report)?;
                let findings = if changed && !ended { std::mem::take(&mut self.scanner.findings) } else { Vec::new() };
                return Ok(Effect { changed, findings, ..Effect::default() });
            }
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
            Change::Hook { hook, webhook_node } => self.hook(hook, *webhook_node)?,
            Change::Unhook(id) => self.task.hooks.extract_if(.., |hook| hook.config.id == *id).count() > 0,
            Change::Posted { hook: id, up_to } => {
                let hook = self.task.hooks.iter_mut().find(|hook| hook.config.id == *id && hook.sent < *up_to);
                hook.map(|hook| hook.sent = *up_to).is_some()
            }
            Change::WebhookNode(node) => self.carry(*node),
            Change::Cancel if self.task.state == TaskState::Canceled => false,
            Change::Ask { .. } | Change::Cancel if ended => return Err(self.has_ended()),
            _ if ended => false,
            Change::Ask { message, extras, key, durable } => self.ask(message, extras.clone(), key.clone(), *durable),
            Change::Take { by, holding, from } => return Ok(self.take(*by, *holding, *from)),
            Change::Release { from } => self.task.is_held_at(*from) && self.release(*from),
            Change::Cancel => self.set(TaskState::Canceled, None),
            Change::Fail(reason) => self.fail(reason),
            Change::FailStranded { reason, holder } => *holder == self.task.holder && self.fail(reason),
            Change::Expire => {
                self.task.due <= self.now && self.fail("the task timed out: it had no update for too long")
            }
        };
        Ok(Effect { changed, ..Effect::default() })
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
            return Effect { changed, ..Effect::default() };
        }
        let before = task.holder.replace(by).map(|holder| holder.address);
        task.former.extend(before.filter(|_| restart));
        task.former.retain(|former| *former != by.address);
        if restart {
            (task.attempt, task.handed, task.reported, task.sequence) = (task.attempt + 1, 0, false, None);
            (task.withheld, task.recent) = Default::default();
            let discarded = task.artifacts.split_off(task.kept);
            let status = self.enter(TaskState::Working, None);
            self.record(EventKind::Restarted { status, discarded }, 0);
        } else if task.is_waiting() && task.state != TaskState::Working {
            task.attempt = task.attempt.max(1);
            self.set(TaskState::Working, None);
        }
        let hand = self.task.asks[self.task.handed..].to_vec();
        self.task.handed = self.task.asks.len();
        Effect { changed: true, hand, ..Effect::default() }
    }

    fn release(&mut self, from: Address) -> bool {
        self.task.holder = None;
        if self.task.handed > 0 {
            self.task.former.push(from);
            self.set(TaskState::Submitted, None);
        }
        true
    }

    fn hook(&mut self, hook: &Hook, webhook_node: NodeId) -> Result<bool> {
        let others = || self.task.hooks.iter().filter(|other| other.config.id != hook.config.id);
        if others().count() >= limits::TASK_HOOKS {
            return Err(
                Code::TooLarge.because(format!("a task has at most {} push notification configs", limits::TASK_HOOKS))
            );
        }
        let webhook_node = self.task.busy_webhook_node().unwrap_or(webhook_node);
        self.task.hooks = others().cloned().chain([Hook { sent: self.task.events, ..hook.clone() }]).collect();
        Ok(self.carry(webhook_node))
    }

    fn carry(&mut self, webhook_node: NodeId) -> bool {
        self.task.webhook_node = Some(webhook_node);
        self.watch(webhook_node, &self.task.watchers.clone());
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
        self.task.due = self.due();
        if state.is_terminal() {
            (self.task.asks, self.task.handed, self.task.suggestions) = (Vec::new(), 0, None);
            (self.task.withheld, self.task.recent) = Default::default();
        }
        TaskStatus {
            state,
            message: message.map(|message| self.stamped(message, Role::Agent)),
            timestamp: Some(self.now),
        }
    }

    pub(super) fn due(&self) -> Timestamp {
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

    pub(super) fn record(&mut self, kind: EventKind, content: usize) {
        const FRAMING: usize = 200;
        let (task, size) = (&mut *self.task, FRAMING + content);
        task.events += 1;
        task.bytes += size;
        task.tail.push(Event { number: task.events, attempt: task.attempt, size, kind, metadata: None });
    }

    pub(super) fn has_ended(&self) -> Error {
        Code::TaskEnded.because(format!("task `{}` has ended as {}", self.task.id, self.task.state.name()))
    }
}

#[cfg(test)]
#[path = "lifecycle_tests.rs"]
mod tests;
