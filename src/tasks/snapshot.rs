//! Folds a task's events into what A2A calls a Task. It first goes through the log's entries, and reads what is
//! behind their stubs only when that is asked for, so a large task can be sent on piece by piece.

use std::{collections::VecDeque, sync::Arc};

use super::{
    events::{EventStore, read_bytes},
    reports::RESULT,
};
use crate::model::{
    Result, TaskId,
    a2a::{Artifact, Message, Part, Task, TaskState, TaskStatus},
    json::Json,
    task::{Event, EventKind, TaskHeader},
};

/// Appended text is joined until its part has this many bytes.
const JOINED_BYTES: usize = 1 << 20;

/// How much of a task to show.
#[derive(Debug, Clone, Copy)]
pub struct Include {
    /// How many of its latest messages. `None` means all.
    pub history: Option<usize>,
    pub artifacts: bool,
}

impl Include {
    pub const ALL: Self = Self::history(None);
    pub const NO_HISTORY: Self = Self::history(Some(0));

    pub const fn history(history: Option<usize>) -> Self {
        Self { history, artifacts: true }
    }
}

pub enum Piece {
    /// The next parts of an artifact.
    Parts(Vec<Part>),
    /// The rest of that artifact.
    ArtifactEnd(Artifact),
    /// The next message of the history, which comes after all artifacts.
    Message(Message),
}

fn joins(last: &Part, next: &Part) -> bool {
    let is_text = |part: &Part| part.text.is_some() && part.filename.is_none() && part.metadata.is_none();
    is_text(last) && is_text(next) && last.media_type == next.media_type && last.size() + next.size() <= JOINED_BYTES
}

fn append(artifact: &mut Artifact, chunk: Artifact) {
    let mut parts = chunk.parts.into_iter().peekable();
    if let Some(last) = artifact.parts.last_mut()
        && let Some(first) = parts.next_if(|first| joins(last, first))
    {
        last.text.get_or_insert_default().push_str(first.text.as_deref().unwrap_or_default());
    }
    artifact.parts.extend(parts);
    artifact.metadata = chunk.metadata.or(artifact.metadata.take());
}

fn chunk_of(entry: &Event) -> Option<(&str, bool)> {
    match &entry.kind {
        EventKind::Artifact { artifact, append, .. } => Some((&artifact.artifact_id, *append)),
        _ => None,
    }
}

/// Which entries make up the task.
#[derive(Default)]
pub struct Outline {
    status: Option<Event>,
    history: VecDeque<Event>,
    /// For each, the chunk that began it and those appended to that.
    artifacts: VecDeque<VecDeque<Event>>,
    /// The chunks of the turn in progress, which a restart voids.
    unsettled: Vec<Event>,
}

impl Outline {
    pub fn add(&mut self, entry: Event) {
        let Some(status) = entry.status() else { return self.add_chunk(entry) };
        if matches!(entry.kind, EventKind::Restarted { .. }) {
            self.unsettled.clear();
        } else if status.state.is_paused() {
            self.settle();
        }
        // What the agent said joins the history once it is no longer the status.
        self.history.extend(self.status.take().filter(|before| before.message().is_some()));
        if let EventKind::Asked { status, .. } = &entry.kind {
            self.status = Some(Event::new(entry.number, entry.attempt, EventKind::Status(status.clone()), 0));
            self.history.push_back(entry);
        } else {
            self.status = Some(entry);
        }
    }

    fn add_chunk(&mut self, entry: Event) {
        let extends = |last: &&mut Event| {
            let id = chunk_of(last).map(|(id, _)| id);
            last.stored.is_none() && entry.stored.is_none() && chunk_of(&entry) == id.zip(Some(true))
        };
        match (self.unsettled.last_mut().filter(extends).map(|last| &mut last.kind), entry) {
            (
                Some(EventKind::Artifact { artifact, .. }),
                Event { kind: EventKind::Artifact { artifact: chunk, .. }, .. },
            ) => {
                append(artifact, chunk);
            }
            (_, entry) => self.unsettled.push(entry),
        }
    }

    fn settle(&mut self) {
        for entry in self.unsettled.drain(..) {
            let Some((id, appends)) = chunk_of(&entry) else { continue };
            let has_id = |chunks: &&mut VecDeque<Event>| chunks.front().and_then(chunk_of).is_some_and(|it| it.0 == id);
            match self.artifacts.iter_mut().rfind(has_id) {
                Some(chunks) if appends => chunks.push_back(entry),
                Some(chunks) => *chunks = [entry].into(),
                None => self.artifacts.push_back([entry].into()),
            }
        }
    }
}

pub struct Snapshot {
    events: Arc<EventStore>,
    /// With no artifacts and no history.
    bare: Task,
    outline: Outline,
    /// What has been read of the first artifact, less the parts that have been given out.
    artifact: Option<Artifact>,
    /// The number of the last event in that.
    read: u64,
}

impl Snapshot {
    /// The task as it was after event number `until`.
    pub(super) async fn open(
        events: &Arc<EventStore>,
        task: &TaskHeader,
        until: u64,
        include: Include,
    ) -> Result<Self> {
        let mut snapshot = Self::as_of_pause(events, task, until, include).await?;
        snapshot.outline.settle();
        Ok(snapshot)
    }

    /// The same, but with its artifacts as they were at the last pause.
    pub(super) async fn as_of_pause(
        events: &Arc<EventStore>,
        task: &TaskHeader,
        until: u64,
        include: Include,
    ) -> Result<Self> {
        let (mut outline, mut after, until) = (Outline::default(), 0, until.min(task.log.events));
        while after < until {
            for mut entry in events.entries(task, after).await?.into_iter().take_while(|entry| entry.first() <= until) {
                entry.number = entry.number.min(until);
                after = entry.number;
                if include.artifacts || entry.status().is_some() {
                    outline.add(entry);
                }
            }
            outline.history.drain(..outline.history.len().saturating_sub(include.history.unwrap_or(usize::MAX)));
        }
        let status = match outline.status.take() {
            Some(entry) => events.whole(&task.id, entry).await?.status().cloned(),
            None => None,
        };
        let first = TaskStatus { state: TaskState::Submitted, message: None, timestamp: Some(task.created_at) };
        let bare = Task {
            id: task.id.clone(),
            context_id: task.context_id.to_string(),
            status: status.unwrap_or(first),
            artifacts: Vec::new(),
            history: Vec::new(),
            metadata: None,
        };
        Ok(Self { events: events.clone(), bare, outline, artifact: None, read: 0 })
    }

    /// The task with no artifacts and no history.
    pub fn bare(&self) -> &Task {
        &self.bare
    }

    pub(super) async fn artifacts(mut self, ids: &[String]) -> Result<Vec<Artifact>> {
        let is_wanted = |(id, _): (&str, bool)| ids.iter().any(|wanted| wanted == id);
        self.outline.artifacts.retain(|chunks| chunks.front().and_then(chunk_of).is_some_and(is_wanted));
        Ok(self.whole().await?.artifacts)
    }

    /// About how large the next piece is.
    pub fn next_bytes(&self) -> usize {
        let next = self.outline.artifacts.front().map_or(self.outline.history.front(), VecDeque::front);
        next.map_or(0, read_bytes)
    }

    pub async fn next(&mut self) -> Result<Option<Piece>> {
        let id: &TaskId = &self.bare.id;
        let Some(chunks) = self.outline.artifacts.front_mut() else {
            let Some(entry) = self.outline.history.pop_front() else { return Ok(None) };
            return Ok(match self.events.whole(id, entry).await?.kind {
                EventKind::Asked { message, .. } => Some(message),
                EventKind::Status(status) | EventKind::Replied(status) => status.message,
                _ => None,
            }
            .map(Piece::Message));
        };
        let Some(entry) = chunks.pop_front() else {
            self.outline.artifacts.pop_front();
            self.read = 0;
            return Ok(self.artifact.take().map(Piece::ArtifactEnd));
        };
        let events = match entry.stored {
            None => vec![entry],
            Some(_) => {
                let events = self.events.read_stored(id, &entry, self.read).await?;
                if events.last().is_some_and(|last| last.number < entry.number) {
                    chunks.push_front(entry);
                }
                events
            }
        };
        for event in events {
            self.read = event.number;
            match (&mut self.artifact, event.kind) {
                (Some(artifact), EventKind::Artifact { artifact: chunk, .. }) => append(artifact, chunk),
                (None, EventKind::Artifact { artifact, .. }) => self.artifact = Some(artifact),
                _ => {}
            }
        }
        let parts = &mut self.artifact.get_or_insert_default().parts;
        let may_grow = !chunks.is_empty() && parts.last().is_some_and(|last| last.size() < JOINED_BYTES);
        Ok(Some(Piece::Parts(parts.drain(..parts.len() - usize::from(may_grow)).collect())))
    }

    pub async fn whole(mut self) -> Result<Task> {
        let (mut parts, mut artifacts, mut history) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(piece) = self.next().await? {
            match piece {
                Piece::Parts(more) => parts.extend(more),
                Piece::ArtifactEnd(artifact) => {
                    artifacts.push(Artifact { parts: std::mem::take(&mut parts), ..artifact })
                }
                Piece::Message(message) => history.push(message),
            }
        }
        Ok(Task { artifacts, history, ..self.bare })
    }
}

/// What a task that has ended comes to, for those who do not speak A2A.
pub struct Outcome {
    pub result: Option<Json>,
    pub error: Option<String>,
    /// Unless `result` is all there is to them.
    pub artifacts: Option<Vec<Artifact>>,
}

impl Outcome {
    pub fn of(task: Task) -> Self {
        let given = task.artifacts.last().filter(|last| last.name.as_deref() == Some(RESULT)).and_then(|last| {
            match &last.parts[..] {
                [part] => part.data.clone().or_else(|| part.text.as_ref().map(Json::of)),
                _ => None,
            }
        });
        let has_more = task.artifacts.len() > usize::from(given.is_some());
        let (result, error) = match task.status.state {
            TaskState::Completed => (given.or_else(|| task.text().map(|text| Json::of(&text))), None),
            _ => (None, task.said()),
        };
        Self { result, error, artifacts: has_more.then_some(task.artifacts) }
    }
}
