//! One numbered step in a task's life.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Chunk, TaskHeader, is_default};
use crate::model::{
    a2a::{Artifact, Message, Part, StreamEvent, TaskStatus},
    excerpt,
    json::Json,
    limits,
};

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub number: u64,
    pub attempt: u32,
    pub size: usize,
    pub kind: EventKind,
    /// The agent's own, which is an object.
    pub metadata: Option<Json>,
    /// Makes this a stub: it stands for the events from `first` to `number`, and has only a preview of their content.
    pub stored: Option<SegmentRef>,
}

/// Where the events behind a stub are.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SegmentRef {
    pub series: u64,
    pub first: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
#[expect(clippy::large_enum_variant, reason = "a header holds only a few events")]
pub enum EventKind {
    /// The caller sent a message: the first, or a follow-up.
    Asked {
        status: TaskStatus,
        message: Message,
        #[serde(default, skip_serializing_if = "is_default")]
        extras: Extras,
    },
    Status(TaskStatus),
    /// A new attempt began, which voids the artifacts that the one before left unfinished.
    Restarted {
        status: TaskStatus,
        discarded: Vec<String>,
    },
    Artifact {
        artifact: Artifact,
        append: bool,
        last_chunk: bool,
    },
    /// The agent answered with a bare message, which completes the task.
    Replied(TaskStatus),
}

/// What an A2A request says besides its message. The agent gets it unchanged.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Extras {
    pub metadata: Option<Json>,
    pub accepted_output_modes: Option<Vec<String>>,
    pub extensions: Option<Vec<String>>,
}

/// The start of the text in `parts`, or else of their data.
fn preview(parts: &[Part]) -> Vec<Part> {
    let text = parts.iter().find_map(|part| part.text.as_deref());
    let text = text.or_else(|| parts.iter().find_map(|part| Some(part.data.as_ref()?.get())));
    text.map(|text| Part::text(excerpt(text, limits::STATE_TEXT_CHARS))).into_iter().collect()
}

impl Event {
    /// What an event weighs besides its content.
    pub const FRAMING: usize = 200;

    pub fn new(number: u64, attempt: u32, kind: EventKind, content_bytes: usize) -> Self {
        Self { number, attempt, size: Self::FRAMING + content_bytes, kind, metadata: None, stored: None }
    }

    pub fn chunk(number: u64, attempt: u32, Chunk { artifact, append, last, metadata }: Chunk) -> Self {
        let bytes = artifact.size() + metadata.as_ref().map_or(0, |metadata| metadata.get().len());
        Self {
            metadata,
            ..Self::new(number, attempt, EventKind::Artifact { artifact, append, last_chunk: last }, bytes)
        }
    }

    /// The number of the first event that it stands for.
    pub fn first(&self) -> u64 {
        self.stored.map_or(self.number, |stored| stored.first)
    }

    /// What stands in the log for this event, once it is stored in `series`.
    pub fn stub(&self, series: u64) -> Self {
        let brief = |message: &Message| Message { parts: preview(&message.parts), ..Message::default() };
        let status = |status: &TaskStatus| TaskStatus { message: status.message.as_ref().map(brief), ..*status };
        let kind = match &self.kind {
            EventKind::Asked { status: given, message, .. } => {
                EventKind::Asked { status: status(given), message: brief(message), extras: Extras::default() }
            }
            EventKind::Status(given) => EventKind::Status(status(given)),
            EventKind::Replied(given) => EventKind::Replied(status(given)),
            EventKind::Restarted { status: given, .. } => {
                EventKind::Restarted { status: status(given), discarded: Vec::new() }
            }
            EventKind::Artifact { artifact, append, last_chunk } => {
                let (artifact_id, parts) = (artifact.artifact_id.clone(), preview(&artifact.parts));
                let artifact = Artifact { artifact_id, parts, ..Artifact::default() };
                EventKind::Artifact { artifact, append: *append, last_chunk: *last_chunk }
            }
        };
        Self { kind, metadata: None, stored: Some(SegmentRef { series, first: self.number }), ..*self }
    }

    /// Roughly its own bytes, which for a stub are not those of its events.
    pub fn inline_bytes(&self) -> usize {
        match self.stored {
            Some(_) => Self::FRAMING + self.parts().iter().map(Part::size).sum::<usize>(),
            None => self.size,
        }
    }

    /// What the caller or the agent said.
    pub fn message(&self) -> Option<&Message> {
        match &self.kind {
            EventKind::Asked { message, .. } => Some(message),
            _ => self.status()?.message.as_ref(),
        }
    }

    /// Those of its message or its artifact.
    pub fn parts(&self) -> &[Part] {
        match &self.kind {
            EventKind::Artifact { artifact, .. } => &artifact.parts,
            _ => self.message().map_or(&[], |message| &message.parts),
        }
    }

    /// Whether nothing more happens after it until the caller acts, if ever.
    pub fn settles(&self) -> bool {
        self.status().is_some_and(|status| status.state.is_settled())
    }

    /// As A2A streams it. What A2A has no field for is in its metadata.
    pub fn streamed(&self, task: &TaskHeader) -> StreamEvent {
        let (task_id, context_id, mut ours) =
            (task.id.to_string(), task.context_id.to_string(), serde_json::json!({"event": self.number}));
        if let EventKind::Restarted { discarded, .. } = &self.kind {
            ours["discardedArtifacts"] = discarded.clone().into();
        }
        let given = self.metadata.as_ref().and_then(|given| serde_json::from_str(given.get()).ok());
        let mut metadata: std::collections::BTreeMap<String, Json> = given.unwrap_or_default();
        metadata.insert("a2a-router".to_owned(), Json::of(&ours));
        let metadata = Some(Json::of(&metadata));
        match self.kind.clone() {
            EventKind::Artifact { artifact, append, last_chunk } => StreamEvent::ArtifactUpdate {
                task_id,
                context_id,
                artifact,
                append: Some(append),
                last_chunk: Some(last_chunk),
                metadata,
            },
            EventKind::Asked { status, .. }
            | EventKind::Status(status)
            | EventKind::Restarted { status, .. }
            | EventKind::Replied(status) => StreamEvent::StatusUpdate { task_id, context_id, status, metadata },
        }
    }

    pub fn status(&self) -> Option<&TaskStatus> {
        match &self.kind {
            EventKind::Asked { status, .. }
            | EventKind::Status(status)
            | EventKind::Restarted { status, .. }
            | EventKind::Replied(status) => Some(status),
            EventKind::Artifact { .. } => None,
        }
    }
}
