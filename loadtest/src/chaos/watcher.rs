//! Starts the streamed tasks of a chaos run, watches each to its end, and at last reads what is stored.

use std::{sync::Arc, time::Duration};

use a2a_router_client::{Client, Event, back_off};
use a2a_router_protocol::{Result, TaskId, command::TaskWatch, frame::Frame};
use serde_json::json;
use testbed::{Cluster, Node, TOKEN, free_port};
use tokio::time::{sleep, timeout};

use super::{
    actor::{Actor, Scenario},
    starting_at,
    streamed::Assembled,
    writer::{SHARED_AGENT, sole_agent},
};
use crate::stopwatch::PATIENCE;

/// A watcher joins up to this long after the start, so that its snapshot often holds some chunks.
const LATEST_JOIN: Duration = Duration::from_secs(1);

/// The actors are the requesters, in turn. Two tasks in three are for the shared agent.
pub async fn start_streams(actors: Vec<Actor>, urls: Vec<String>, scenario: Arc<Scenario>, per_second: u32) {
    let mut number = 0_usize;
    while scenario.rest(Duration::from_secs(1) / per_second).await {
        number += 1;
        let target = if number.is_multiple_of(3) { sole_agent(number / 3) } else { SHARED_AGENT.to_owned() };
        let watcher = Watcher {
            key: format!("stream-{number}"),
            urls: starting_at(rand::random_range(0..urls.len()), urls.clone()),
            scenario: scenario.clone(),
        };
        scenario.note_stream(&watcher.key, |_| {});
        scenario.sending.spawn(watcher.run(actors[number % actors.len()].clone(), target));
    }
}

struct Watcher {
    key: String,
    urls: Vec<String>,
    scenario: Arc<Scenario>,
}

impl Watcher {
    async fn run(mut self, requester: Actor, target: String) {
        let Some(id) = requester.start_task(&target, &self.key).await else { return };
        self.scenario.note_stream(&self.key, |stream| stream.ids.insert(id.clone()));
        sleep(LATEST_JOIN.mul_f64(rand::random::<f64>())).await;
        for failures in 0_u32.. {
            match self.watch(&id).await {
                Ok(()) => return,
                Err(error) if !error.is_retryable() => eprintln!("a watch of task {} was refused: {error}", self.key),
                Err(_) => {}
            }
            self.urls.rotate_left(1);
            back_off(failures).await;
        }
    }

    /// Watches on one socket, until the task ends. Only its first snapshot is used: after that, it keeps its own text.
    async fn watch(&self, id: &TaskId) -> Result<()> {
        let (client, mut events) = Client::connect(&self.urls, TOKEN).await?;
        let after = self.scenario.note_stream(&self.key, |stream| stream.watched.as_ref().map(|seen| seen.event));
        let snapshot = client.call(TaskWatch { task_id: id.clone(), after }).await?;
        if after.is_none() {
            self.scenario.note_stream(&self.key, |stream| stream.watched = Some(Assembled::of(&snapshot)));
        }
        while let Some(Event::Frame(frame)) = events.recv().await {
            match frame {
                Frame::TaskUpdate(event) => self.scenario.note_stream(&self.key, |stream| stream.see(&event)),
                Frame::TaskFinish(finish) => {
                    let end = (finish.state.name(), json!(finish.result).to_string());
                    self.scenario.note_stream(&self.key, |stream| stream.watched_end = Some(end));
                    return Ok(());
                }
                _ => {}
            }
        }
        Err(a2a_router_client::lost())
    }
}

/// It asks a node that it starts for this, which can know the tasks only from the store.
pub async fn read_stored(cluster: &Cluster, scenario: &Scenario) -> anyhow::Result<()> {
    let launch = cluster.nodes[0].launch.clone().env("A2A_NODE_NAME", "reader");
    let node = Node::start(launch, free_port()).await?;
    let (client, mut events) = Client::connect(&[node.url()], TOKEN).await?;
    tokio::spawn(async move { while events.recv().await.is_some() {} });
    let ids: Vec<(String, Option<TaskId>)> =
        scenario.streams.lock().iter().map(|(key, stream)| (key.clone(), stream.ids.first().cloned())).collect();
    for (key, id) in ids {
        let Some(task_id) = id else { continue };
        match timeout(PATIENCE, client.call_with_retry(TaskWatch { task_id, after: None })).await? {
            Ok(snapshot) => scenario.note_stream(&key, |stream| stream.stored = Some(Assembled::of(&snapshot))),
            Err(error) => eprintln!("task {key} cannot be read: {error}"),
        }
    }
    Ok(())
}
