//! The end of a task's log of events, which is a part of its header.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Event, EventKind, SegmentRef, StreamProgress, is_default};
use crate::model::{
    NodeId,
    a2a::{Artifact, Message, Part},
};

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EventLog {
    /// The number of the latest event, not counting those of an open stream.
    pub events: u64,
    /// Their size, in all.
    pub bytes: usize,
    /// How much of that is in segments.
    #[serde(skip_serializing_if = "is_default")]
    pub segment_bytes: usize,
    /// The latest events. They are written with the header, which makes a change atomic, and are later archived.
    pub tail: Vec<Event>,
    /// The start of the first message, once that has been archived.
    pub opening: Option<String>,
    pub stream: Option<StreamLease>,
}

/// While it stands, one node appends the chunks of one artifact to a series of segments, and does not write the header.
/// Any other event has to close it first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StreamLease {
    pub node: NodeId,
    pub series: u64,
    pub attempt: u32,
    pub artifact_id: String,
}

impl EventLog {
    /// The number of the latest event that has left the tail.
    pub fn archived(&self) -> u64 {
        self.tail.first().map_or(self.events, |first| first.first() - 1)
    }

    pub fn tail_bytes(&self) -> usize {
        self.tail.iter().map(Event::inline_bytes).sum()
    }

    /// The start of the caller's first message.
    pub fn opening(&self) -> Option<String> {
        let first = self.tail.first().filter(|first| first.number == 1);
        self.opening.clone().or_else(|| first.and_then(Event::message).map(Message::opening))
    }

    pub fn push(&mut self, event: Event) {
        self.events = event.number;
        self.bytes += event.size;
        self.segment_bytes += event.stored.map_or(0, |_| event.size);
        self.tail.push(event);
    }

    /// Forgets the tail, which has been archived.
    pub fn clear_tail(&mut self) {
        self.opening = self.opening();
        self.tail.clear();
    }

    /// What stands for the open stream's chunks up to number `last`, if there are any.
    pub fn stream_stub(&self, last: u64, size: usize) -> Option<Event> {
        let lease = self.stream.as_ref().filter(|_| last > self.events)?;
        let artifact = Artifact { artifact_id: lease.artifact_id.clone(), ..Artifact::default() };
        let kind = EventKind::Artifact { artifact, append: true, last_chunk: false };
        let stored = Some(SegmentRef { series: lease.series, first: self.events + 1 });
        Some(Event { number: last, attempt: lease.attempt, size, kind, metadata: None, stored })
    }

    /// Makes the stream's chunks, as far as `progress`, a part of the log.
    pub fn close_stream(&mut self, progress: &StreamProgress, preview: Option<Part>) {
        if let Some(mut stub) = self.stream_stub(progress.last, progress.bytes) {
            if let EventKind::Artifact { artifact, .. } = &mut stub.kind {
                artifact.parts.extend(preview);
            }
            self.push(stub);
        }
        self.stream = None;
    }
}
