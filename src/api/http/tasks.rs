//! Tasks across all agents, for looking back. A2A itself lists only those of one agent.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, Query, State, rejection::QueryRejection},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Caller, query};
use crate::{
    api::{Api, refusal::HttpResult},
    model::{
        Error, Result, TaskId, Timestamp,
        a2a::{Message, TaskState},
        excerpt, limits,
        task::{Event, EventKind, TaskSummary},
    },
};

const PAGE: usize = 50;

#[skip_serializing_none]
#[derive(Serialize, JsonSchema)]
struct Step {
    event: u64,
    attempt: u32,
    at: Option<Timestamp>,
    state: TaskState,
    /// Whether the caller sent a message, or else the status changed.
    asked: bool,
    /// The start of what was said.
    text: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct TaskTimeline {
    #[serde(flatten)]
    summary: TaskSummary,
    attempt: u32,
    /// The first event, and the latest 200 others that are not artifacts.
    timeline: Vec<Step>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Paging {
    /// Those of every user, for admins.
    #[serde(default)]
    all: bool,
    /// The last `taskId` of the page before.
    before: Option<TaskId>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecentTasks {
    /// Up to 50, newest first.
    tasks: Vec<TaskSummary>,
    has_more: bool,
}

fn step(event: &Event) -> Option<Step> {
    let status = event.status()?;
    let text = event.message().map(Message::opening);
    Some(Step {
        event: event.number,
        attempt: event.attempt,
        at: status.timestamp,
        state: status.state,
        asked: matches!(event.kind, EventKind::Asked { .. }),
        text,
    })
}

pub async fn list(
    State(api): State<Arc<Api>>,
    caller: Caller,
    paging: Result<Query<Paging>, QueryRejection>,
) -> HttpResult<Json<RecentTasks>> {
    let (who, Paging { all, before }, engine) = (caller.required()?, query(paging)?, &api.services.tasks);
    let mut tasks = engine.recent(&who, all, before.as_ref(), PAGE + 1).await?;
    let has_more = tasks.drain(PAGE.min(tasks.len())..).count() > 0;
    Ok(Json(RecentTasks { tasks, has_more }))
}

pub async fn get(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Path(id): Path<String>,
) -> HttpResult<Json<TaskTimeline>> {
    let (who, engine) = (caller.required()?, &api.services.tasks);
    let task = engine.get(&who, &id.parse().map_err(|_| Error::unknown_task(excerpt(&id, 128)))?).await?;
    let (mut timeline, mut after) = (Vec::new(), 0);
    while after < task.log.events {
        let events = engine.entries(&task, after).await?;
        after = events.last().map_or(task.log.events, |last| last.number);
        timeline.extend(events.iter().filter_map(step));
        timeline.drain(1..timeline.len().saturating_sub(limits::STATE_ITEMS).max(1));
    }
    Ok(Json(TaskTimeline { summary: task.summary(), attempt: task.attempt.number, timeline }))
}
