//! A cluster with a caller on one node, and on the other an agent whose tasks must wait.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use a2a_router_client::{Client, Event, Events};
use a2a_router_protocol::{
    a2a::TaskState,
    frame::{Frame, TaskResult},
};
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use testbed::{Cluster, Launch, TOKEN, free_port};
use tokio::{sync::mpsc, time::timeout};

use crate::{
    bare_agent::START,
    echo::{self, AGENT},
};

const CALLER: &str = "caller";
pub const IN_FLIGHT: usize = 1000;

/// Why the tasks wait.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    /// The agent takes one at a time, and does not answer the first
    Limited,
    /// They are durable, and the agent is down
    Offline,
}

/// How many tasks went through a step, and how fast.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Throughput {
    pub tasks: usize,
    pub per_second: f64,
}

impl Throughput {
    fn since(began: Instant, tasks: usize) -> Self {
        Self { tasks, per_second: tasks as f64 / began.elapsed().as_secs_f64() }
    }
}

pub struct Queue {
    pub cluster: Cluster,
    reason: Reason,
    caller: Client,
    /// It closes if the caller loses its socket.
    results: mpsc::Receiver<TaskResult>,
    agent: Client,
    /// Left unread until the tasks are to be drained.
    agent_events: Events,
}

fn agent_start(reason: Reason) -> Value {
    let mut agent = json!({"id": AGENT, "name": "Echo"});
    if reason == Reason::Limited {
        agent["maxConcurrentTasks"] = 1.into();
    }
    json!({"type": "agent.start", "agent": agent})
}

async fn pass_results(mut events: Events, results: mpsc::Sender<TaskResult>) {
    while let Some(Event::Frame(frame)) = events.recv().await {
        if let Frame::TaskFinish(result) = frame {
            _ = results.send(result).await;
        }
    }
}

impl Queue {
    pub async fn start(router: Launch, reason: Reason) -> Result<Self> {
        let cluster = Cluster::start(router, [free_port(), free_port()]).await?;
        let (caller, caller_events) = Client::connect(&[cluster.nodes[0].url()], TOKEN).await?;
        let (passed, results) = mpsc::channel(IN_FLIGHT);
        tokio::spawn(pass_results(caller_events, passed));
        caller.call(json!({"type": "agent.start", "agent": {"id": CALLER, "name": "Caller"}})).await?;
        let (agent, agent_events) = Client::connect(&[cluster.nodes[1].url()], TOKEN).await?;
        agent.call(agent_start(reason)).await?;
        if reason == Reason::Offline {
            agent.call(json!({"type": "agent.stop", "target": AGENT})).await?;
        }
        Ok(Self { cluster, reason, caller, results, agent, agent_events })
    }

    /// Each task's text is its number.
    pub async fn fill(&self, tasks: usize) -> Result<Throughput> {
        let (began, caller, durable) = (Instant::now(), &self.caller, self.reason == Reason::Offline);
        let add = |number: usize| async move {
            let text = number.to_string();
            let start = json!({"type": START, "from": CALLER, "target": AGENT, "task": text, "durable": durable});
            caller.call(start).await.map(drop)
        };
        stream::iter(0..tasks).map(Ok).try_for_each_concurrent(IN_FLIGHT, add).await.context("a task was refused")?;
        Ok(Throughput::since(began, tasks))
    }

    /// Has the agent answer, until the caller has `tasks` results or `limit` has passed.
    pub async fn drain(mut self, tasks: usize, limit: Duration) -> Result<Throughput> {
        ensure!(!self.results.is_closed(), "the caller lost its socket while its tasks waited");
        ensure!(self.results.is_empty(), "a task ended while it should have waited");
        let (began, mut answered) = (Instant::now(), HashSet::new());
        tokio::spawn(echo::serve(self.agent.clone(), self.agent_events));
        if self.reason == Reason::Offline {
            self.agent.call(agent_start(self.reason)).await?;
        }
        while answered.len() < tasks && began.elapsed() < limit {
            let Ok(next) = timeout(limit.saturating_sub(began.elapsed()), self.results.recv()).await else { break };
            let end = next.context("the caller lost its socket")?;
            let text = end.result.as_ref().and_then(|result| result.as_text());
            let number = text.and_then(|text| text.parse::<usize>().ok());
            let is_right = end.state == TaskState::Completed && number.is_some_and(|number| answered.insert(number));
            ensure!(is_right, "a result is wrong or came twice: {end:?}");
        }
        ensure!(tasks == 0 || !answered.is_empty(), "no task was drained");
        Ok(Throughput::since(began, answered.len()))
    }
}
