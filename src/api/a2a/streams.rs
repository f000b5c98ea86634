//! Waiting on a task for an A2A client: for its outcome, or for each of its events.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};

use crate::{
    model::{
        Result,
        a2a::StreamEvent,
        json::Json,
        task::{Event, EventKind, TaskRecord},
    },
    tasks::Tasks,
};

/// A stream is one message or else a task with updates, so it waits this long to learn which.
const FIRST_ANSWER: Duration = Duration::from_millis(500);

type Events = BoxStream<'static, Result<Json>>;

fn is_settled(event: &Event) -> bool {
    event.status().is_some_and(|status| status.state.is_settled())
}

/// Waits until the task ends or asks for something, after its latest message.
pub async fn outcome(tasks: &Tasks, task: Arc<TaskRecord>, history: Option<usize>) -> Result<StreamEvent> {
    let mut follower = tasks.follow(task.clone(), task.last_ask);
    let last = loop {
        let events = follower.next().await?;
        if events.is_empty() || events.iter().any(is_settled) {
            break events.into_iter().find(is_settled);
        }
    };
    let task = follower.task();
    match &last {
        Some(Event { kind: EventKind::Replied(status), .. }) if let Some(message) = &status.message => {
            Ok(StreamEvent::Message(message.clone()))
        }
        last => Ok(StreamEvent::Task(
            tasks.snapshot(&task, last.as_ref().map_or(task.events, |last| last.number)).await?.with_history(history),
        )),
    }
}

pub async fn from_start(tasks: &Tasks, task: Arc<TaskRecord>, history: Option<usize>) -> Result<Events> {
    let mut follower = tasks.follow(task.clone(), 0);
    _ = tokio::time::timeout(FIRST_ANSWER, follower.until(|task| task.reported || task.state.is_terminal())).await;
    let newest = follower.task();
    if let Some(Event { kind: EventKind::Replied(status), .. }) = newest.tail.last()
        && let Some(message) = &status.message
    {
        return Ok(stream::iter([Ok(Json::of(&StreamEvent::Message(message.clone())))]).boxed());
    }
    from_snapshot(tasks, newest, task.last_ask, history).await
}

/// The task as of event number `after`, and then each event until it ends or asks for something.
pub async fn from_snapshot(tasks: &Tasks, task: Arc<TaskRecord>, after: u64, history: Option<usize>) -> Result<Events> {
    let follower = tasks.follow(task.clone(), after);
    let first = Json::of(&StreamEvent::Task(tasks.snapshot(&task, after).await?.with_history(history)));
    let batches = stream::try_unfold(Some(follower), |follower| async {
        let Some(mut follower) = follower else { return Ok(None) };
        let (mut events, task) = (follower.next().await?, follower.task());
        let end = events.iter().position(is_settled);
        events.truncate(end.map_or(usize::MAX, |end| end + 1));
        let goes_on = end.is_none() && !events.is_empty();
        let rendered = events.into_iter().map(move |event| Ok(Json::of(&event.streamed(&task))));
        Result::Ok(Some((stream::iter(rendered), goes_on.then_some(follower))))
    });
    Ok(stream::iter([Ok(first)]).chain(batches.try_flatten()).boxed())
}
