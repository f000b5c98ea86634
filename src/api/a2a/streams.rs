//! Waiting on a task for an A2A client: for its outcome, or for each of its events.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};

use super::document::{Document, TaskWriter};
use crate::{
    model::{
        Result,
        a2a::StreamEvent,
        task::{Event, EventKind, TaskHeader},
        user::Identity,
    },
    tasks::{Follower, Include},
};

/// A stream is one message or else a task with updates, so it waits this long to learn which.
const FIRST_ANSWER: Duration = Duration::from_millis(500);

type Events = BoxStream<'static, Result<Document>>;

fn is_reply(event: &Event) -> bool {
    matches!(event.kind, EventKind::Replied(_))
}

/// Waits until the task ends or asks for something.
pub async fn outcome(writer: &TaskWriter, mut follower: Follower, include: Include) -> Result<Document> {
    let (last, task) = (follower.outcome().await?, follower.task());
    if let Some(message) = last.as_ref().filter(|last| is_reply(last)).and_then(Event::message) {
        return Ok(Document::of(&StreamEvent::Message(message.clone())));
    }
    let until = last.map_or(task.log.events, |last| last.number);
    Ok(writer.write(task, until, include).await?.into_event())
}

pub async fn from_start(
    writer: &TaskWriter,
    who: &Identity,
    task: Arc<TaskHeader>,
    include: Include,
) -> Result<Events> {
    let mut follower = writer.tasks.follow(who, task.clone(), task.asks.last);
    let has_answer = |task: &TaskHeader| task.attempt.reported || task.state.is_terminal();
    _ = tokio::time::timeout(FIRST_ANSWER, follower.until(has_answer)).await;
    if follower.task().log.tail.last().is_some_and(is_reply) {
        return Ok(stream::iter([outcome(writer, follower, include).await]).boxed());
    }
    from_snapshot(writer, follower, include).await
}

/// The task as of where the follower is, and then each event until it ends or asks for something.
pub async fn from_snapshot(writer: &TaskWriter, follower: Follower, include: Include) -> Result<Events> {
    let first = writer.write(follower.task(), follower.position(), include).await?.into_event();
    let batches = stream::try_unfold(follower.until_settled(), async |mut follower| {
        let (events, task) = (follower.next().await?, follower.task());
        let goes_on = !events.is_empty();
        let rendered = events.into_iter().map(move |event| Ok(Document::of(&event.streamed(&task))));
        Result::Ok(goes_on.then_some((stream::iter(rendered), follower)))
    });
    Ok(stream::iter([Ok(first)]).chain(batches.try_flatten()).boxed())
}
