//! Folds a task's events into what A2A calls a Task.

use super::reports::RESULT;
use crate::model::{
    a2a::{Artifact, Task, TaskState, TaskStatus},
    json::Json,
    task::{Event, EventKind, TaskRecord},
};

pub struct Snapshot {
    task: Task,
    /// The chunks of the turn in progress, which a restart voids, with whether each appends.
    unsettled: Vec<(Artifact, bool)>,
}

impl Snapshot {
    pub fn new(record: &TaskRecord) -> Self {
        let status = TaskStatus { state: TaskState::Submitted, message: None, timestamp: Some(record.created_at) };
        let (artifacts, history, unsettled) = Default::default();
        let task = Task {
            id: record.id.clone(),
            context_id: record.context_id.to_string(),
            status,
            artifacts,
            history,
            metadata: None,
        };
        Self { task, unsettled }
    }

    pub fn add(&mut self, event: Event) {
        let (status, asked) = match event.kind {
            EventKind::Artifact { artifact, append, .. } => return self.unsettled.push((artifact, append)),
            EventKind::Restarted { status, .. } => {
                self.unsettled.clear();
                (status, None)
            }
            EventKind::Asked { status, message, .. } => (status, Some(message)),
            EventKind::Status(status) | EventKind::Replied(status) => (status, None),
        };
        if status.state.is_paused() {
            self.settle();
        }
        // What the agent said joins the history once it is no longer the status.
        let before = std::mem::replace(&mut self.task.status, status);
        self.task.history.extend(before.message.into_iter().chain(asked));
    }

    pub fn finish(mut self) -> Task {
        self.settle();
        self.task
    }

    fn settle(&mut self) {
        let artifacts = &mut self.task.artifacts;
        for (chunk, append) in self.unsettled.drain(..) {
            match artifacts.iter_mut().rfind(|artifact| artifact.artifact_id == chunk.artifact_id) {
                Some(artifact) if append => {
                    artifact.parts.extend(chunk.parts);
                    artifact.metadata = chunk.metadata.or(artifact.metadata.take());
                }
                Some(artifact) => *artifact = chunk,
                None => artifacts.push(chunk),
            }
        }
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
