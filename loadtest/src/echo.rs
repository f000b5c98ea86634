//! An agent that answers each task with what it was given.

use a2a_router_client::{Client, Event, Events};
use a2a_router_protocol::{
    a2a::{Artifact, Part},
    command::{ProcessingFinish, TaskUpdate},
    frame::{Frame, TaskStart},
    json::Json,
};
use anyhow::Result;

pub const AGENT: &str = "echo";

/// Answers every task, until the socket is lost.
pub async fn serve(agent: Client, mut events: Events) {
    while let Some(Event::Frame(frame)) = events.recv().await {
        if let Frame::TaskStart(task) = frame {
            tokio::spawn(echo(agent.clone(), task));
        }
    }
}

pub async fn echo(agent: Client, TaskStart { target, task_id, task: text, message, .. }: TaskStart) -> Result<()> {
    let (count, parts) = match text.strip_prefix("chunks ") {
        Some(count) => (count.parse()?, vec![Part::text("a few words ")]),
        None => (usize::from(text.is_empty()), message.parts),
    };
    for _ in 0..count {
        let artifact = Some(Artifact { artifact_id: "out".to_owned(), parts: parts.clone(), ..Artifact::default() });
        drop(
            agent
                .request(TaskUpdate {
                    artifact,
                    append: Some(true),
                    ..TaskUpdate::new(target.clone(), task_id.clone())
                })
                .await,
        );
    }
    let result = (count == 0).then(|| Json::of(&text));
    Ok(agent
        .call(ProcessingFinish { task_id: Some(task_id), result, ..ProcessingFinish::new(target) })
        .await
        .map(drop)?)
}
