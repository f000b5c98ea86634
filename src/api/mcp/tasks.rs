//! The tools that give out tasks and follow them.

use std::{sync::Arc, time::Duration};

use rmcp::model::ProgressNotificationParam;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::ToolRequest;
use crate::{
    model::{
        AgentId, ContextId, Error, IdempotencyKey, Result, TaskId,
        a2a::{Artifact, Message, Part, Role, TaskState},
        json::Json,
        task::TaskHeader,
    },
    tasks::{Include, NewTask},
};

/// Many clients give a call up after a minute.
const USUAL_WAIT: u32 = 45;
const LONGEST_WAIT: u32 = 3600;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Send {
    /// The agent's id, as `search` or `advise` gives it.
    agent: String,
    /// What to do, or the answer to the agent's question.
    text: String,
    /// Structured input, beside the text.
    data: Option<serde_json::Map<String, serde_json::Value>>,
    /// Makes this a follow-up to a task that is still open.
    task_id: Option<TaskId>,
    /// Goes on with the conversation of an earlier task.
    context_id: Option<ContextId>,
    /// How long to wait for the task: 45 by default, and at most 3600. With 0 it returns at once.
    wait_seconds: Option<u32>,
    /// With the same key, a repeated call gives the same task.
    idempotency_key: Option<IdempotencyKey>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Get {
    task_id: TaskId,
    /// How long to wait for it to end or to ask something: 0 by default, and at most 3600.
    wait_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cancel {
    task_id: TaskId,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    task_id: TaskId,
    context_id: String,
    agent: AgentId,
    state: TaskState,
    /// The text of its artifacts, or else what the agent last said.
    text: Option<String>,
    /// A question, a reason for failing, or progress, where `text` is something else.
    said: Option<String>,
    /// Only if they hold more than text.
    artifacts: Option<Vec<Artifact>>,
    next: Option<&'static str>,
}

fn wait(seconds: u32) -> Result<Duration> {
    let too_long = || Error::field("waitSeconds", format!("is at most {LONGEST_WAIT}"));
    (seconds <= LONGEST_WAIT).then(|| Duration::from_secs(seconds.into())).ok_or_else(too_long)
}

pub async fn send(call: ToolRequest, given: Send) -> Result<Outcome> {
    let (services, wait) = (&call.api.services, wait(given.wait_seconds.unwrap_or(USUAL_WAIT))?);
    let mut message = Message::text(Role::User, given.text);
    message.parts.extend(given.data.map(|data| Part::value(Json::of(&data))));
    let new = NewTask {
        task_id: given.task_id,
        context_id: given.context_id,
        key: given.idempotency_key,
        traceparent: crate::telemetry::traceparent(),
        ..NewTask::new(services.callee(&call.who, &given.agent)?, call.who.user.clone(), message)
    };
    call.follow(services.start_task(&call.who, new).await?.task, wait).await
}

pub async fn get(call: ToolRequest, Get { task_id, wait_seconds }: Get) -> Result<Outcome> {
    let tasks = &call.api.services.tasks;
    match wait(wait_seconds.unwrap_or(0))? {
        Duration::ZERO => call.outcome(&*tasks.get(&call.who, &task_id).await?).await,
        wait => call.follow(tasks.watch(&call.who, &task_id).await?, wait).await,
    }
}

pub async fn cancel(call: ToolRequest, Cancel { task_id }: Cancel) -> Result<Outcome> {
    call.outcome(&*call.api.services.tasks.cancel(&call.who, &task_id).await?).await
}

impl ToolRequest {
    /// Reports each event as progress, until the task rests, the wait is over, or the client leaves. The task goes on.
    async fn follow(&self, task: Arc<TaskHeader>, wait: Duration) -> Result<Outcome> {
        let (tasks, token) = (&self.api.services.tasks, self.context.meta.get_progress_token());
        let mut follower = tasks.follow(&self.who, task.clone(), task.log.events).until_settled();
        follower.skip_contents();
        let report = async |number: u64, text: String| {
            if let Some(token) = token.clone() {
                let progress = ProgressNotificationParam::new(token, number as f64).with_message(text);
                _ = self.context.peer.notify_progress(progress).await;
            }
        };
        let watch = async {
            // So that a client which gives up waiting still has the id.
            report(task.log.events, format!("task {}", task.id)).await;
            while !task.state.is_settled()
                && let events = follower.next().await?
                && !events.is_empty()
            {
                for event in events {
                    let said = event.status().map(|status| match &status.message {
                        Some(message) => message.opening(),
                        None => status.state.name(),
                    });
                    report(event.number, said.unwrap_or_else(|| "a part of the answer has come".to_owned())).await;
                }
            }
            Ok::<_, Error>(())
        };
        let ended = tokio::time::timeout(wait, self.context.ct.run_until_cancelled(watch)).await;
        ended.ok().flatten().transpose()?;
        self.outcome(&*tasks.current(follower.task()).await?).await
    }

    async fn outcome(&self, record: &TaskHeader) -> Result<Outcome> {
        let (task, _charge) =
            self.api.services.tasks.snapshot(&self.who, record, record.log.events, Include::NO_HISTORY).await?;
        let (text, state) = (task.text(), record.state);
        let has_more = task.artifacts.iter().flat_map(|artifact| &artifact.parts).any(|part| part.text.is_none());
        Ok(Outcome {
            said: task.said().filter(|said| Some(said) != text.as_ref()),
            next: match state {
                _ if state.is_terminal() => None,
                _ if state.is_paused() => Some("The agent is waiting. Answer with send_task and this taskId."),
                _ => Some("It is still running. Call get_task with this taskId and waitSeconds."),
            },
            task_id: task.id,
            context_id: task.context_id,
            agent: record.agent.id.clone(),
            artifacts: has_more.then_some(task.artifacts),
            state,
            text,
        })
    }
}
