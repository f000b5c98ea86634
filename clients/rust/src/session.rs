//! What a client must remember: the calls that await their answers, and what to tell a new socket.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio_tungstenite::tungstenite::Utf8Bytes;

use crate::{
    call::Call,
    protocol::{
        AgentId, Code, Error, Result, TaskId, TopicName,
        a2a::TaskState,
        ack::Finished,
        agent::AgentSpec,
        command::{AgentStart, Command, TopicSubscribe},
        frame::{ErrorFrame, Frame},
        json, limits,
    },
};

pub(crate) struct Outgoing {
    pub call: Call,
    /// It gets the text of the `ack`.
    pub answer: Option<oneshot::Sender<Result<Utf8Bytes>>>,
}

/// The error of a call whose socket was lost first.
pub fn lost() -> Error {
    Code::DeliveryUnknown.because("the socket was lost before the router answered")
}

#[derive(Default)]
struct Agent {
    /// `None` until its start has been answered. A task may come just before that.
    spec: Option<AgentSpec>,
    /// The tasks that it is working on, with their attempts.
    running: BTreeMap<TaskId, u32>,
    topics: BTreeSet<TopicName>,
}

#[derive(Default)]
pub(crate) struct Session {
    agents: BTreeMap<AgentId, Agent>,
    calls: BTreeMap<u64, Outgoing>,
    last_id: u64,
}

impl Session {
    pub fn agent_ids(&self) -> Vec<AgentId> {
        self.agents.keys().cloned().collect()
    }

    /// The commands that bring an agent back on a new socket.
    pub fn restoring(&self, id: &AgentId) -> Vec<Command> {
        let Some(Agent { spec: Some(spec), running, topics }) = self.agents.get(id) else { return Vec::new() };
        let start = AgentStart { agent: spec.clone(), running: Some(running.keys().cloned().collect()) };
        let subscribe = |topic: &TopicName| TopicSubscribe { target: id.clone(), topic: topic.clone() }.into();
        [start.into()].into_iter().chain(topics.iter().map(subscribe)).collect()
    }

    pub fn fail_calls(&mut self) {
        self.calls.clear();
    }

    /// Returns the frame to send. One that is too large gets its error here, since the router's would have no `id`.
    pub fn begin_call(&mut self, outgoing: Outgoing) -> Option<String> {
        #[derive(Serialize)]
        struct Numbered<'a> {
            id: u64,
            #[serde(flatten)]
            call: &'a Call,
        }
        if outgoing.answer.is_none() {
            return Some(json::encode(&outgoing.call));
        }
        self.last_id += 1;
        let frame = json::encode(&Numbered { id: self.last_id, call: &outgoing.call });
        if frame.len() > limits::FRAME_BYTES {
            let refusal = Code::TooLarge.because(format!("a frame is at most {} bytes", limits::FRAME_BYTES));
            _ = outgoing.answer?.send(Err(refusal));
            return None;
        }
        self.calls.insert(self.last_id, outgoing);
        Some(frame)
    }

    /// Returns the frame unless it answers a call.
    pub fn receive(&mut self, text: Utf8Bytes) -> Option<Frame> {
        #[derive(Deserialize)]
        struct Head<'a> {
            r#type: &'a str,
            id: Option<u64>,
        }
        let head: Head = serde_json::from_str(&text).ok()?;
        let Some(Outgoing { call, answer }) = head.id.and_then(|id| self.calls.remove(&id)) else {
            let frame = Frame::parse(&text).inspect_err(|error| tracing::error!("cannot read a frame: {error}"));
            return frame.ok()?.inspect(|frame| self.note_frame(frame));
        };
        let outcome = match head.r#type {
            "ack" => Ok(text),
            _ => Err(json::parse::<ErrorFrame>(&text, "").map_or_else(|_| lost(), |frame| frame.error)),
        };
        match &outcome {
            Ok(ack) => self.note_ack(call.command, ack),
            Err(error) if error.code == Code::StaleAttempt => self.note_stale(&call.command),
            Err(_) => {}
        }
        _ = answer?.send(outcome);
        None
    }

    fn note_frame(&mut self, frame: &Frame) {
        match frame {
            Frame::TaskStart(task) => {
                self.agents.entry(task.target.clone()).or_default().running.insert(task.task_id.clone(), task.attempt);
            }
            Frame::TaskCancel(task) => self.end_task(&task.target, &task.task_id),
            Frame::Replaced(notice) | Frame::Stopped(notice) => _ = self.agents.remove(&notice.target),
            _ => {}
        }
    }

    fn note_ack(&mut self, command: Command, ack: &str) {
        match command {
            Command::AgentStart(AgentStart { agent, .. }) => {
                let known = self.agents.entry(agent.id.clone()).or_default();
                known.spec = Some(agent);
            }
            Command::AgentStop(it) => _ = self.agents.remove(&it.target),
            Command::AgentRemove(it) => _ = self.agents.remove(&it.target),
            Command::TopicSubscribe(it) => _ = self.agents.entry(it.target).or_default().topics.insert(it.topic),
            Command::TopicUnsubscribe(it) => _ = self.agents.entry(it.target).or_default().topics.remove(&it.topic),
            Command::TaskReply(it) => self.end_task(&it.target, &it.task_id),
            Command::TaskUpdate(it) if it.state.is_some_and(TaskState::is_settled) => {
                self.end_task(&it.target, &it.task_id)
            }
            Command::ProcessingFinish(_) => {
                if let Ok(Finished { task: Some(task) }) = json::parse(ack, "") {
                    self.end_task(&task.target, &task.task_id);
                }
            }
            _ => {}
        }
    }

    /// A task has moved on only if the report was on the latest attempt that its agent was given.
    fn note_stale(&mut self, report: &Command) {
        let (agent, task, attempt) = match report {
            Command::TaskUpdate(it) => (&it.target, &it.task_id, it.attempt),
            Command::TaskReply(it) => (&it.target, &it.task_id, it.attempt),
            Command::ProcessingFinish(it) if let Some(task) = &it.task_id => (&it.target, task, it.attempt),
            _ => return,
        };
        if self.agents.get(agent).and_then(|agent| agent.running.get(task)) == attempt.as_ref() {
            self.end_task(agent, task);
        }
    }

    fn end_task(&mut self, agent: &AgentId, task: &TaskId) {
        self.agents.get_mut(agent).into_iter().for_each(|agent| _ = agent.running.remove(task));
    }
}
