//! An agent of a chaos run that answers each task with a stream of chunks. Every writer is a replica of one shared agent.
//!
//! Some reconnect and go on with their tasks. The others act as a process that dies with its socket, so that their tasks
//! must move to another replica.

use std::{sync::Arc, time::Duration};

use a2a_router_client::{Client, Event, Events};
use a2a_router_protocol::{
    Code, Error,
    frame::{Frame, TaskStart},
};
use anyhow::Result;
use serde_json::{Value, json};
use testbed::TOKEN;
use tokio::{task::JoinSet, time::sleep};

use super::{NODES, actor::Scenario, starting_at};
use crate::{bare_agent::FINISH, chunks};

/// On each node, one that reconnects and one that dies.
pub const WRITERS: usize = 2 * NODES;
pub const SHARED_AGENT: &str = "writers";
const CHUNKS: u64 = 100;
const CHUNK_INTERVAL: Duration = Duration::from_millis(50);
const MOST_IN_FLIGHT: u64 = 5;
/// Longer than the router waits for a replica to come back.
const AWAY: Duration = Duration::from_secs(8);

/// An agent that is not shared, on one of the writers that reconnect.
pub fn sole_agent(number: usize) -> String {
    format!("writer-{}", number % NODES)
}

pub struct Writer {
    index: usize,
    urls: Vec<String>,
    scenario: Arc<Scenario>,
}

impl Writer {
    pub async fn start(index: usize, urls: Vec<String>, scenario: Arc<Scenario>) -> Result<()> {
        let mut writer = Self { index, urls: starting_at(index, urls), scenario };
        if !writer.reconnects() {
            writer.urls.truncate(1);
        }
        let (client, events) = writer.connect().await?;
        tokio::spawn(writer.run(client, events));
        Ok(())
    }

    fn reconnects(&self) -> bool {
        self.index < NODES
    }

    async fn connect(&self) -> Result<(Client, Events)> {
        let (client, events) = Client::connect(&self.urls, TOKEN).await?;
        let start = |id: &str, shared: bool| json!({"type": "agent.start", "agent": {"id": id, "name": "Chaos writer", "shared": shared}});
        client.call(start(SHARED_AGENT, true)).await?;
        if self.reconnects() {
            client.call(start(&sole_agent(self.index), false)).await?;
        }
        Ok((client, events))
    }

    async fn run(self, client: Client, events: Events) {
        self.serve(client, events).await;
        loop {
            sleep(AWAY).await;
            let Ok((client, events)) = self.connect().await else { continue };
            self.serve(client, events).await;
        }
    }

    /// The life of one replica. Its work stops when this returns.
    async fn serve(&self, client: Client, mut events: Events) {
        let (replica, mut attempts) = (rand::random::<u64>(), JoinSet::new());
        while let Some(event) = events.recv().await {
            match event {
                Event::Frame(Frame::TaskStart(task)) => {
                    self.scenario.note_stream(&task.task, |stream| stream.begin(&task.task_id, task.attempt, replica));
                    attempts.spawn(Attempt { client: client.clone(), task, scenario: self.scenario.clone() }.run());
                }
                Event::Disconnected if !self.reconnects() => return,
                _ => {}
            }
            while attempts.try_join_next().is_some() {}
        }
    }
}

/// It ignores `a2a.task.cancel`, so the router must refuse the chunks of an attempt that was superseded.
struct Attempt {
    client: Client,
    task: TaskStart,
    scenario: Arc<Scenario>,
}

impl Attempt {
    async fn run(self) {
        if let Err(error) = self.write().await
            && !matches!(error.code, Code::StaleAttempt | Code::TaskEnded)
        {
            eprintln!("a report on attempt {} of task {} was refused: {error}", self.task.attempt, self.task.task);
        }
    }

    async fn write(&self) -> Result<(), Error> {
        let mut next = 0_u64;
        while next < CHUNKS {
            let count: u64 = rand::random_range(1..=MOST_IN_FLIGHT.min(CHUNKS - next));
            sleep(CHUNK_INTERVAL * count as u32).await;
            next = self.send_chunks(next, next + count).await?;
        }
        let TaskStart { target, task_id, attempt, .. } = &self.task;
        let finish = json!({"type": FINISH, "target": target, "taskId": task_id, "attempt": attempt});
        self.client.call_with_retry(finish).await.map(drop)
    }

    /// Returns the first chunk that has no `ack`, from which all are to be sent again.
    ///
    /// They are queued together, so they leave on one socket. A chunk that was queued later could leave on the next
    /// socket, and overtake those that were lost.
    async fn send_chunks(&self, first: u64, end: u64) -> Result<u64, Error> {
        let (task, mut answers) = (&self.task, Vec::new());
        for number in first..end {
            let update = chunks::update(task.target.as_str(), task.task_id.as_str(), task.attempt, number);
            let update: Value = a2a_router_protocol::json::parse(&update, "")?;
            answers.push((number, self.client.request(update).await));
        }
        let (mut next, mut refusal) = (end, None);
        for (number, answer) in answers {
            match answer.await {
                Ok(_) => self.scenario.note_stream(&task.task, |stream| stream.acknowledge(task.attempt, number)),
                Err(error) if error.is_retryable() => next = next.min(number),
                Err(error) => refusal = Some(error),
            }
        }
        match refusal {
            Some(error) => Err(error),
            None => Ok(next),
        }
    }
}
