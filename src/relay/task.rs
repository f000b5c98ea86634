//! One task, as it runs on a remote agent and is mirrored on the router.
//!
//! Before each message is sent, a checkpoint in the router's task says so. Whoever is given the task again then
//! follows the remote task, and never starts another.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::router::Router;
use crate::{
    budget::Charge,
    model::{
        AgentId, Code, Error, Result, TaskId, Timestamp,
        a2a::{
            Artifact, Message, Operation, Part, Role, SendConfiguration, SendRequest, StreamEvent, Task, TaskPage,
            TaskState, TaskStatus,
        },
        command::{TaskReply, TaskUpdate},
        frame::{TaskCanceled, TaskStart},
        json::Json,
        limits,
    },
    outbound::a2a::{Events, Remote},
};

/// How long an agent may be out of reach before its task fails.
const PATIENCE: Duration = Duration::from_secs(60);
const FIRST_POLL: Duration = Duration::from_millis(50);
const LAST_POLL: Duration = Duration::from_secs(2);
const EVENTS_AT_ONCE: usize = 256;

/// A task's message, or with no `message` its cancellation.
pub struct Given {
    target: AgentId,
    pub task_id: TaskId,
    attempt: Option<u32>,
    message: Option<Message>,
    metadata: Option<Json>,
    accepted_output_modes: Option<Vec<String>>,
    extensions: Option<Vec<String>>,
    traceparent: Option<String>,
    checkpoint: Option<Checkpoint>,
    /// Counts the message until the remote agent has it.
    pub charge: Option<Charge>,
}

impl From<TaskCanceled> for Given {
    fn from(TaskCanceled { target, task_id, checkpoint }: TaskCanceled) -> Self {
        let (attempt, message, metadata, accepted_output_modes, extensions, traceparent) = Default::default();
        let checkpoint = checkpoint.and_then(|checkpoint| serde_json::from_str(checkpoint.get()).ok());
        Self {
            target,
            task_id,
            attempt,
            message,
            metadata,
            accepted_output_modes,
            extensions,
            traceparent,
            checkpoint,
            charge: None,
        }
    }
}

impl From<TaskStart> for Given {
    fn from(task: TaskStart) -> Self {
        let TaskStart { target, task_id, checkpoint, metadata, accepted_output_modes, extensions, traceparent, .. } =
            task;
        let (attempt, message, about) =
            (Some(task.attempt), Some(task.message), TaskCanceled { target, task_id, checkpoint });
        Self { attempt, message, metadata, accepted_output_modes, extensions, traceparent, ..about.into() }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Checkpoint {
    /// The ids of the latest messages that may have been sent.
    sent: Vec<String>,
    /// The remote task's id and context.
    task: Option<(String, String)>,
}

pub struct RelayedTask {
    router: Arc<dyn Router>,
    remote: Arc<Remote>,
    target: AgentId,
    id: TaskId,
    attempt: Option<u32>,
    sequence: u64,
    checkpoint: Checkpoint,
    /// What the router has been told.
    artifacts: HashMap<String, Vec<Part>>,
    status: Option<(TaskState, Option<Message>)>,
}

impl RelayedTask {
    pub async fn run(router: Arc<dyn Router>, remote: Arc<Remote>, first: Given, mut inbox: mpsc::Receiver<Given>) {
        let (target, id, checkpoint) =
            (first.target.clone(), first.task_id.clone(), first.checkpoint.clone().unwrap_or_default());
        // It must rise from one turn to the next, and nothing is kept between turns.
        let (sequence, artifacts) = (Timestamp::now().0 as u64 * 1000, HashMap::new());
        let mut task =
            Self { router, remote, target, id, attempt: first.attempt, sequence, checkpoint, artifacts, status: None };
        let mut next = Some(first);
        while let Some(given) = next {
            next = match task.take(given, &mut inbox).await {
                Ok(next) => next,
                Err(error) => return task.give_up(error).await,
            };
            // An answer may have come while the question was still being reported. A later one starts afresh.
            next = next.or_else(|| inbox.try_recv().ok()).or_else(|| {
                inbox.close();
                inbox.try_recv().ok()
            });
        }
    }

    /// Returns what has come for the task meanwhile, or `None` when the remote task rests.
    async fn take(&mut self, given: Given, inbox: &mut mpsc::Receiver<Given>) -> Result<Option<Given>> {
        let Some(message) = given.message.clone() else { return self.cancel().await.map(|()| None) };
        self.attempt = given.attempt;
        let events = if self.was_sent(&message).await? { None } else { Some(self.send(message, given).await?) };
        let mut events = events.map(|events| events.ready_chunks(EVENTS_AT_ONCE));
        let (mut pause, mut heard) = (FIRST_POLL, Instant::now());
        while !self.status.as_ref().is_some_and(|(state, _)| state.is_settled()) {
            let (remote, task) = (self.remote.clone(), self.checkpoint.task.clone());
            let news = async {
                if let Some(stream) = &mut events {
                    return stream
                        .next()
                        .await
                        .unwrap_or_else(|| vec![Err(Code::DeliveryUnknown.because("the agent's stream ended early"))]);
                }
                sleep(pause).await;
                pause = LAST_POLL.min(pause * 2);
                let id = json!({"id": task.as_ref().map(|(id, _)| id), "historyLength": 0});
                if remote.streams
                    && let Ok(stream) = remote.events(Operation::Subscribe, json!({"id": id["id"]})).await
                {
                    events = Some(stream.ready_chunks(EVENTS_AT_ONCE));
                }
                vec![remote.call(Operation::Get, id).await.map(StreamEvent::Task)]
            };
            let news = tokio::select! {
                // Until the remote task has an id, there is nothing to cancel or to follow up.
                Some(given) = inbox.recv(), if task.is_some() => return Ok(Some(given)),
                news = news => news,
            };
            let (good, faults): (Vec<_>, Vec<_>) = news.into_iter().partition(Result::is_ok);
            heard = if good.is_empty() { heard } else { Instant::now() };
            self.mirror(good.into_iter().flatten()).await?;
            if let Some(Err(error)) = faults.into_iter().next() {
                // What a broken stream meant is found out by asking for the task.
                let was_streaming = events.take().is_some() && self.remote.streams && self.status.is_some();
                if self.checkpoint.task.is_none()
                    || !(was_streaming || (error.is_retryable() && heard.elapsed() < PATIENCE))
                {
                    return if self.status.as_ref().is_some_and(|(state, _)| state.is_settled()) {
                        Ok(None)
                    } else {
                        Err(error)
                    };
                }
            }
        }
        Ok(None)
    }

    /// Whether an earlier relay got this message to the agent.
    async fn was_sent(&mut self, message: &Message) -> Result<bool> {
        if !self.checkpoint.sent.contains(&message.message_id) {
            return Ok(false);
        }
        let has_it = |task: &Task| task.history.iter().any(|earlier| earlier.message_id == message.message_id);
        if let Some((id, _)) = &self.checkpoint.task {
            let task = self.remote.call::<Task>(Operation::Get, json!({"id": id})).await;
            return Ok(
                !task.is_ok_and(|task| task.status.state.is_paused() && !task.history.is_empty() && !has_it(&task))
            );
        }
        let page = self
            .remote
            .call::<TaskPage>(Operation::List, json!({"contextId": message.context_id, "historyLength": 100}))
            .await;
        let found = page.ok().and_then(|page| page.tasks.into_iter().find(has_it));
        let doubt =
            "the relay died while it started the remote task, which is not started again since it may be running";
        let task = found.ok_or_else(|| Code::InvalidResponse.because(doubt))?;
        self.learn_id(task.id.as_str(), &task.context_id).await.map(|()| true)
    }

    async fn send(&mut self, mut message: Message, given: Given) -> Result<Events> {
        let sent = &mut self.checkpoint.sent;
        sent.push(message.message_id.clone());
        sent.drain(..sent.len().saturating_sub(limits::FOLLOW_UP_KEYS));
        self.save().await?;
        let (task_id, context_id) = self.checkpoint.task.clone().unzip();
        let follows_up = task_id.is_some();
        if follows_up
            && self.artifacts.is_empty()
            && let Ok(paused) =
                self.remote.call::<Task>(Operation::Get, json!({"id": task_id, "historyLength": 0})).await
            && paused.status.state.is_paused()
        {
            // The router has these from the earlier turns.
            self.artifacts.extend(paused.artifacts.into_iter().map(|artifact| (artifact.artifact_id, artifact.parts)));
        }
        (message.task_id, message.context_id) = (task_id, context_id.or(message.context_id));
        // Asked at once after a follow-up, an agent may still show the question that it answers.
        let return_immediately = Some(!follows_up && !self.remote.streams);
        let configuration = SendConfiguration {
            return_immediately,
            accepted_output_modes: given.accepted_output_modes,
            ..Default::default()
        };
        let request = SendRequest { message, configuration: Some(configuration), metadata: given.metadata };
        let (operation, began) =
            (if self.remote.streams { Operation::Stream } else { Operation::Send }, Instant::now());
        self.status = None;
        let remote = self.remote.passing(given.traceparent, given.extensions);
        let open = async move {
            loop {
                match remote.events(operation, &request).await {
                    Err(error) if error.code == Code::Unavailable && began.elapsed() < LAST_POLL * 2 => {
                        sleep(LAST_POLL / 4).await
                    }
                    events => break events,
                }
            }
        };
        // A follow-up may block until the agent rests, so it is made where a cancel can interrupt it.
        let events = if follows_up { stream::once(open).try_flatten().boxed() } else { open.await? };
        let is_old = move |event: &Result<_>| {
            std::future::ready(
                follows_up
                    && operation.streams()
                    && matches!(event, Ok(StreamEvent::Task(task)) if task.status.state.is_paused()),
            )
        };
        Ok(events.skip_while(is_old).boxed())
    }

    /// Chunks of one artifact that arrive together are stored together.
    async fn mirror(&mut self, events: impl Iterator<Item = StreamEvent>) -> Result<()> {
        let mut events = events.peekable();
        while let Some(event) = events.next() {
            match event {
                StreamEvent::Message(message) if self.checkpoint.task.is_none() => {
                    self.status = Some((TaskState::Completed, None));
                    let (target, task_id, attempt) = (self.target.clone(), self.id.clone(), self.attempt);
                    self.router.call(TaskReply { target, task_id, attempt, message }.into()).await?;
                }
                StreamEvent::Message(message) => {
                    self.show(
                        TaskStatus { state: TaskState::Completed, message: Some(message), timestamp: None },
                        None,
                    )
                    .await?;
                }
                StreamEvent::Task(task) => {
                    self.learn_id(task.id.as_str(), &task.context_id).await?;
                    for mut artifact in task.artifacts {
                        let known =
                            self.artifacts.get(&artifact.artifact_id).filter(|known| artifact.parts.starts_with(known));
                        let append = artifact.parts.drain(..known.map_or(0, Vec::len)).count() > 0;
                        self.add(artifact, append, task.status.state.is_settled(), None).await?;
                    }
                    self.show(task.status, None).await?;
                }
                StreamEvent::StatusUpdate { task_id, context_id, status, metadata } => {
                    self.learn_id(&task_id, &context_id).await?;
                    self.show(status, metadata).await?;
                }
                StreamEvent::ArtifactUpdate { task_id, context_id, mut artifact, append, mut last_chunk, metadata } => {
                    self.learn_id(&task_id, &context_id).await?;
                    let id = artifact.artifact_id.clone();
                    let goes_on = |next: &StreamEvent| matches!(next, StreamEvent::ArtifactUpdate { artifact, append: Some(true), metadata: None, .. } if artifact.artifact_id == id && artifact.metadata.is_none());
                    while let Some(StreamEvent::ArtifactUpdate { artifact: more, last_chunk: last, .. }) =
                        events.next_if(goes_on)
                    {
                        artifact.parts.extend(more.parts);
                        last_chunk = last;
                    }
                    self.add(artifact, append == Some(true), last_chunk == Some(true), metadata).await?;
                }
            }
        }
        Ok(())
    }

    /// In as many updates as it takes for each to fit a frame.
    async fn add(
        &mut self,
        mut artifact: Artifact,
        mut append: bool,
        last: bool,
        mut metadata: Option<Json>,
    ) -> Result<()> {
        let known = self.artifacts.entry(artifact.artifact_id.clone()).or_default();
        known.truncate(if append { usize::MAX } else { 0 });
        known.extend(artifact.parts.iter().cloned());
        let mut rest = std::mem::take(&mut artifact.parts);
        while !rest.is_empty() {
            let mut bytes = 0;
            let fitting = rest.iter().take_while(|part| {
                bytes += part.size();
                bytes < limits::FRAME_BYTES / 4
            });
            let count = fitting.count().max(1);
            let artifact = Some(Artifact { parts: rest.drain(..count).collect(), ..artifact.clone() });
            let (append, last_chunk) = (Some(std::mem::replace(&mut append, true)), Some(last && rest.is_empty()));
            self.report(TaskUpdate { artifact, append, last_chunk, metadata: metadata.take(), ..self.blank_update() })
                .await?;
        }
        Ok(())
    }

    async fn show(&mut self, TaskStatus { state, message, .. }: TaskStatus, metadata: Option<Json>) -> Result<()> {
        let message = message.filter(|message| !message.parts.is_empty());
        let is_repeat = self.status.replace((state, message.clone())) == self.status && metadata.is_none();
        if is_repeat || (state == TaskState::Submitted && message.is_none()) {
            return Ok(());
        }
        self.report(TaskUpdate { state: Some(state), message, metadata, ..self.blank_update() }).await
    }

    async fn learn_id(&mut self, task: &str, context: &str) -> Result<()> {
        if self.checkpoint.task.is_some() {
            return Ok(());
        }
        self.checkpoint.task = Some((task.to_owned(), context.to_owned()));
        self.save().await
    }

    async fn save(&mut self) -> Result<()> {
        self.report(TaskUpdate { checkpoint: Some(Json::of(&self.checkpoint)), ..self.blank_update() }).await
    }

    async fn cancel(&self) -> Result<()> {
        let Some((id, _)) = &self.checkpoint.task else { return Ok(()) };
        self.remote.call::<Json>(Operation::Cancel, json!({"id": id})).await.map(drop)
    }

    /// Unless another relay has the task now, nobody will use the remote one's work.
    async fn give_up(&mut self, error: Error) {
        if error.code != Code::StaleAttempt {
            let message = Some(Message::text(Role::Agent, format!("The remote agent failed: {error}")));
            _ = self.report(TaskUpdate { state: Some(TaskState::Failed), message, ..self.blank_update() }).await;
            _ = self.cancel().await;
        }
    }

    fn blank_update(&self) -> TaskUpdate {
        TaskUpdate { attempt: self.attempt, ..TaskUpdate::new(self.target.clone(), self.id.clone()) }
    }

    async fn report(&mut self, update: TaskUpdate) -> Result<()> {
        self.sequence += 1;
        self.router.call(TaskUpdate { sequence: Some(self.sequence), ..update }.into()).await
    }
}
