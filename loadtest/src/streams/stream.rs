//! One stream: an agent that sends its chunks when they are due, and a watcher that puts them together.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use a2a_router_protocol::{
    TaskId,
    a2a::{Artifact, TaskState},
    ack::Watching,
    frame::TaskStart,
};
use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use hdrhistogram::Histogram;
use memchr::memmem;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Notify;
use tokio_tungstenite::tungstenite::Message;

use super::{jetstream, schedule::Schedule};
use crate::{
    bare_agent::{FINISH, START, next_ack, next_frame, send},
    chunks::{self, ArtifactTexts},
    traffic::{Heard, System, Target, Wire, histogram},
};

/// The chunks of all streams that may await their answers from JetStream. It drops what its own queue has no room for,
/// and the CPU that it spent on those would count against it. The router is sent each chunk when it is due.
pub const UNANSWERED: u64 = 8000;
const WATCH: &str = "a2a.task.watch";

/// For each chunk, the nanoseconds from when it was due until each step.
pub struct Delays {
    pub sent: Histogram<u64>,
    pub acknowledged: Histogram<u64>,
    pub shown: Histogram<u64>,
}

impl Default for Delays {
    fn default() -> Self {
        Self { sent: histogram(), acknowledged: histogram(), shown: histogram() }
    }
}

pub struct Shared {
    pub schedule: Schedule,
    /// For each stream, tells it that a chunk is due or that sending has stopped.
    pub wakers: Vec<Notify>,
    pub has_stopped: AtomicBool,
    pub delays: Mutex<Delays>,
}

impl Shared {
    fn delay(&self, stream: usize, number: u64) -> u64 {
        self.schedule.due(stream, number).elapsed().as_nanos() as u64
    }
}

/// What is read of a frame from the router, or of the agent's own command as NATS passes it on.
#[derive(Deserialize)]
struct Update {
    r#type: String,
    state: Option<TaskState>,
    artifact: Option<Artifact>,
    append: Option<bool>,
}

pub struct Stream {
    index: usize,
    system: System,
    agent: Wire,
    watcher: Wire,
    agent_id: String,
    /// Where NATS is sent the chunks.
    subject: String,
    task_id: TaskId,
    attempt: u32,
    sent: u64,
    acknowledged: u64,
    shown: u64,
    texts: ArtifactTexts,
    end: Option<TaskState>,
}

impl Stream {
    /// The agent uses the first of the target's URLs, and the watcher the last.
    pub async fn open(target: &Target, run: u32, index: usize) -> Result<Self> {
        let [agent_id, watcher_id] = ["agent", "watcher"].map(|role| format!("{role}-{run:08x}-{index}"));
        let last = target.urls.len() - 1;
        let mut agent = Wire::open(target, &target.urls[0], vec![agent_id.clone()], None, false).await?;
        let mut watcher = Wire::open(target, &target.urls[last], vec![watcher_id.clone()], None, false).await?;
        let (task_id, attempt) = match target.system {
            System::Nats => (TaskId::generate(), 1),
            System::Router => {
                let start = json!({"type": START, "from": watcher_id, "target": agent_id, "task": "Write at length."});
                send(&mut watcher.socket, start).await?;
                next_ack(&mut watcher.socket, START).await?;
                let task: TaskStart = serde_json::from_str(&next_frame(&mut agent.socket, START).await?.to_string())?;
                (task.task_id, task.attempt)
            }
        };
        Ok(Self {
            index,
            system: target.system,
            agent,
            watcher,
            agent_id,
            subject: jetstream::subject(&watcher_id),
            task_id,
            attempt,
            sent: 0,
            acknowledged: 0,
            shown: 0,
            texts: ArtifactTexts::default(),
            end: None,
        })
    }

    /// Returns once sending has stopped, and all that was sent is acknowledged and shown.
    pub async fn run(mut self, shared: Arc<Shared>) -> Result<Self> {
        loop {
            if !shared.has_stopped.load(Relaxed) {
                self.send_due(&shared).await?;
            } else if self.acknowledged >= self.sent && self.shown >= self.sent {
                return Ok(self);
            }
            tokio::select! {
                biased;
                message = self.watcher.socket.next() => {
                    let before = self.shown;
                    self.hear_updates(message.context("the server closed a watcher's socket")??).await?;
                    for number in before..self.shown {
                        shared.delays.lock().shown.saturating_record(shared.delay(self.index, number));
                    }
                }
                message = self.agent.socket.next() => {
                    let before = self.acknowledged;
                    self.hear_answers(message.context("the server closed an agent's socket")??)?;
                    for number in before..self.acknowledged {
                        shared.delays.lock().acknowledged.saturating_record(shared.delay(self.index, number));
                    }
                }
                () = shared.wakers[self.index].notified() => {}
            }
        }
    }

    async fn send_due(&mut self, shared: &Shared) -> Result<()> {
        let window = match self.system {
            System::Nats => (UNANSWERED / shared.schedule.streams as u64).max(1),
            System::Router => u64::MAX / 2,
        };
        while self.sent < self.acknowledged + window && shared.schedule.due(self.index, self.sent) <= Instant::now() {
            let update = chunks::update(&self.agent_id, self.task_id.as_str(), self.attempt, self.sent);
            self.agent.request(&self.subject, update).await?;
            shared.delays.lock().sent.saturating_record(shared.delay(self.index, self.sent));
            self.sent += 1;
        }
        self.agent.flush().await
    }

    /// Both systems store a stream's chunks in order, so the answers are only counted.
    fn hear_answers(&mut self, message: Message) -> Result<()> {
        let (mut count, mut refusal) = (0, None);
        self.agent.hear(message, |heard| match heard {
            Heard::Ack => count += 1,
            Heard::Message(json) if memmem::find(json, br#""error""#).is_none() => count += 1,
            Heard::Message(json) => refusal = Some(String::from_utf8_lossy(json).into_owned()),
            Heard::Error(code, _) => refusal = Some(code),
        });
        if let Some(refusal) = refusal {
            bail!("a chunk was refused: {refusal}");
        }
        self.acknowledged += count;
        Ok(())
    }

    async fn hear_updates(&mut self, message: Message) -> Result<()> {
        let (mut updates, mut error) = (Vec::new(), None);
        self.watcher.hear(message, |heard| match heard {
            Heard::Message(json) => updates.push(serde_json::from_slice::<Update>(json)),
            Heard::Error(code, _) => error = Some(code),
            Heard::Ack => {}
        });
        if let Some(error) = error {
            bail!("a watcher got an error: {error}");
        }
        for update in updates {
            self.apply(update?);
        }
        // NATS may have pinged.
        self.watcher.flush().await
    }

    fn apply(&mut self, update: Update) {
        if update.r#type == FINISH {
            self.end = update.state;
        }
        let Some(artifact) = update.artifact else { return };
        let append = update.append == Some(true);
        let counted = if append { self.texts.streamed().len() } else { 0 };
        self.texts.add(&artifact, append);
        let chunks = self.texts.streamed()[counted..].matches(' ').count() as u64;
        self.shown = if append { self.shown + chunks } else { chunks };
    }

    /// Completes the task, and waits until the watcher is told. NATS has nothing to end.
    pub async fn finish(&mut self) -> Result<()> {
        if self.system == System::Nats {
            return Ok(());
        }
        let finish = json!({"type": FINISH, "target": self.agent_id, "taskId": self.task_id, "attempt": self.attempt});
        send(&mut self.agent.socket, finish).await?;
        next_ack(&mut self.agent.socket, FINISH).await?;
        while self.end.is_none() {
            let message = self.watcher.socket.next().await.context("the server closed a watcher's socket")??;
            self.hear_updates(message).await?;
        }
        ensure!(self.end == Some(TaskState::Completed), "a task ended as {:?}", self.end);
        Ok(())
    }

    /// Whether the watcher's text is all that was sent and, with the router, also what is stored.
    pub async fn is_intact(&mut self) -> Result<bool> {
        let sent = chunks::joined(self.attempt, self.sent);
        let is_as_sent = self.texts.streamed() == sent && self.acknowledged == self.sent;
        if self.system == System::Nats {
            return Ok(is_as_sent);
        }
        send(&mut self.agent.socket, json!({"type": WATCH, "taskId": self.task_id})).await?;
        let stored: Watching = serde_json::from_str(&next_ack(&mut self.agent.socket, WATCH).await?.to_string())?;
        Ok(is_as_sent && self.texts == ArtifactTexts::of(&stored.task.artifacts))
    }
}
