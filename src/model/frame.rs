//! The frames that the router sends, but for `state`.

use std::fmt::Display;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;

use super::{
    Address, AgentId, ContextId, Error, TaskId, UserId,
    a2a::{Artifact, Message, TaskState},
    advice::Candidate,
    command::{Direct, traceparent},
    json::{self, Json, RawText},
    message::MessageId,
    task::Extras,
};

#[skip_serializing_none]
#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Frame<'a> {
    #[serde(rename = "error")]
    Error {
        id: Option<&'a Json>,
        command: Option<&'a str>,
        #[serde(flatten)]
        error: &'a Error,
        #[serde(flatten)]
        undelivered: Option<Undelivered<'a>>,
    },
    #[serde(rename = "agent.replaced")]
    Replaced { target: &'a AgentId },
    #[serde(rename = "agent.stopped")]
    Stopped { target: &'a AgentId },
    #[serde(rename = "node.draining")]
    Draining,
    #[serde(rename = "a2a.resource.deliver")]
    Resource {
        target: &'a AgentId,
        from: Option<&'a AgentId>,
        from_address: Option<Address>,
        resource: &'a Json,
        traceparent: Option<&'a str>,
    },
    #[serde(rename = "a2a.processing.start")]
    TaskStart {
        target: &'a AgentId,
        task: String,
        task_id: &'a TaskId,
        context_id: &'a ContextId,
        attempt: u32,
        message: &'a Message,
        /// The turns before this one, when the task is sent again.
        history: Option<&'a [Message]>,
        #[serde(flatten)]
        extras: &'a Extras,
        checkpoint: Option<&'a Json>,
        caller: Caller<'a>,
        suggestions: Option<&'a [Candidate]>,
        traceparent: Option<&'a str>,
    },
    #[serde(rename = "a2a.task.cancel")]
    TaskCancel { target: &'a AgentId, task_id: &'a TaskId, checkpoint: Option<&'a Json> },
    #[serde(rename = "a2a.task.update")]
    TaskUpdate {
        #[serde(flatten)]
        about: About<'a>,
        event: u64,
        attempt: u32,
        state: Option<TaskState>,
        text: Option<String>,
        message: Option<&'a Message>,
        artifact: Option<&'a Artifact>,
        append: Option<bool>,
        last_chunk: Option<bool>,
        metadata: Option<&'a Json>,
        discarded_artifacts: Option<&'a [String]>,
    },
    #[serde(rename = "a2a.processing.finish")]
    TaskFinish {
        #[serde(flatten)]
        about: About<'a>,
        state: TaskState,
        result: Option<Json>,
        error: Option<String>,
        artifacts: Option<&'a [Artifact]>,
        traceparent: Option<&'a str>,
    },
}

/// The answer to a command that worked. `fields` is what the command adds.
#[derive(Debug, Serialize)]
#[serde(tag = "type", rename = "ack")]
pub struct Ack<'a, T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<&'a Json>,
    pub command: &'a str,
    #[serde(flatten)]
    pub fields: T,
}

/// Which live messages failed, when they had no `id`.
#[skip_serializing_none]
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Undelivered<'a> {
    pub from: &'a str,
    pub to_address: Option<&'a str>,
    pub to: Option<&'a str>,
    pub count: u32,
}

#[skip_serializing_none]
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Caller<'a> {
    pub user_id: &'a UserId,
    pub agent_id: Option<&'a AgentId>,
}

/// Which task a frame to its requester or watcher is about.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct About<'a> {
    pub target: &'a AgentId,
    /// The requester, when the frame is for it.
    pub to: Option<&'a AgentId>,
    pub task_id: &'a TaskId,
    pub context_id: &'a ContextId,
}

/// A direct message as its recipient gets it. It is joined from pieces that are JSON already, since serialising
/// would be most of the router's work on it.
pub struct DirectFrame<'a> {
    pub text: RawText<'a>,
    pub data: Option<&'a str>,
    pub traceparent: Option<&'a str>,
}

impl<'a> DirectFrame<'a> {
    /// How every message from one registration to one agent begins.
    pub fn opening(from: &str, address: impl Display, to: &AgentId) -> String {
        let (from, to) = (json::encode(&from), json::encode(to));
        format!(r#"{{"type":"a2a.message.direct","from":{from},"fromAddress":"{address}","to":{to},"text":"#)
    }

    pub fn of(direct: &Direct<'a>) -> Self {
        Self { text: direct.text, data: direct.data.map(RawValue::get), traceparent: traceparent(direct.traceparent) }
    }

    /// What follows the opening.
    pub fn rest(&self) -> [&'a str; 6] {
        let [data_key, data] = self.data.map_or([""; 2], |data| [r#","data":"#, data]);
        let [trace_key, trace, end] = self.traceparent.map_or(["", "", "}"], |id| [r#","traceparent":""#, id, "\"}"]);
        [self.text.get(), data_key, data, trace_key, trace, end]
    }
}

/// Adds the `messageId` that makes a frame a durable delivery.
pub fn numbered(mut frame: String, id: MessageId) -> String {
    frame.pop();
    frame + &format!(r#","messageId":"{id}"}}"#)
}
