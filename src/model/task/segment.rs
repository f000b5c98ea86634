//! Consecutive events that are stored together, and never change: one that is large, or some chunks of a stream.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Chunk, Event, EventKind, is_default};
use crate::model::{
    Timestamp,
    a2a::{Artifact, Part},
};

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Segment {
    /// The number of its first event.
    pub first: u64,
    /// The chunks that are nothing but text, joined.
    #[serde(skip_serializing_if = "is_default")]
    text: String,
    /// Their lengths, in bytes.
    #[serde(skip_serializing_if = "is_default")]
    lengths: Vec<usize>,
    /// All other events.
    #[serde(skip_serializing_if = "is_default")]
    events: Vec<Event>,
    /// Of its stream, with this segment.
    pub progress: Option<StreamProgress>,
}

/// What a stream has added to its task.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct StreamProgress {
    /// The number of its last chunk, or else of the event before it.
    pub last: u64,
    pub bytes: usize,
    pub sequence: Option<u64>,
    pub at: Timestamp,
}

/// The text of a chunk that says nothing else.
fn plain_text(event: &Event) -> Option<&str> {
    let EventKind::Artifact { artifact, append: true, last_chunk: false } = &event.kind else { return None };
    let Artifact { name: None, description: None, metadata: None, extensions: None, parts, .. } = artifact else {
        return None;
    };
    match &parts[..] {
        [Part { text, raw: None, url: None, data: None, filename: None, media_type: None, metadata: None }] => {
            text.as_deref().filter(|_| event.metadata.is_none())
        }
        _ => None,
    }
}

impl Segment {
    pub fn of_event(event: Event) -> Self {
        Self { first: event.number, events: vec![event], ..Self::default() }
    }

    /// `chunks` are consecutive, and of one artifact.
    pub fn of_chunks<'a>(chunks: impl IntoIterator<Item = &'a Event>) -> Self {
        let mut segment = Self::default();
        for chunk in chunks {
            if segment.is_empty() {
                segment.first = chunk.number;
            }
            match plain_text(chunk) {
                Some(text) => {
                    segment.text.push_str(text);
                    segment.lengths.push(text.len());
                }
                None => segment.events.push(chunk.clone()),
            }
        }
        segment
    }

    /// An empty segment that takes the place of a stream's next one, and so ends the stream.
    pub fn seal(progress: StreamProgress) -> Self {
        Self { first: progress.last + 1, progress: Some(progress), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty() && self.events.is_empty()
    }

    /// `stub` says whose the joined chunks are.
    pub fn into_events(self, stub: &Event) -> Vec<Event> {
        let id = if let EventKind::Artifact { artifact, .. } = &stub.kind { &*artifact.artifact_id } else { "" };
        let (mut text, mut lengths) = (self.text.as_str(), self.lengths.into_iter());
        let mut others = self.events.into_iter().peekable();
        let event = |number| {
            others.next_if(|other| other.number == number).or_else(|| {
                let (own, rest) = text.split_at_checked(lengths.next()?)?;
                text = rest;
                let artifact =
                    Artifact { artifact_id: id.to_owned(), parts: vec![Part::text(own)], ..Artifact::default() };
                Some(Event::chunk(number, stub.attempt, Chunk { artifact, append: true, last: false, metadata: None }))
            })
        };
        (self.first..).map_while(event).collect()
    }
}
