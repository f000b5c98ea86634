//! One open stream, as a pure state machine: which chunks it takes, which may be shown, and how soon to store them.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    change::{Change, Effect, Report, Reporter, STREAMED_CHUNK_BYTES},
    lifecycle::SHOWN_AHEAD,
    request::{Answer, Applied, Request},
};
use crate::{
    files::TextEnd,
    model::{
        Timestamp, limits,
        task::{Chunk, Event, EventKind, Segment, StreamLease, StreamProgress, TaskHeader},
    },
};

/// Past this size of its task, a chunk is shown only once it is stored, so that a correction is never larger.
const SHOWN_AHEAD_TASK_BYTES: usize = 16 << 20;
const SEGMENT_BYTES: usize = 256 << 10;
/// An agent waits for each `ack` if this many chunks in a row come so soon after one.
const PROMPT_CHUNKS: u8 = 2;
const PROMPT: Duration = Duration::from_millis(25);
/// One whose next chunk takes this long would not have been held up by a later `ack`.
const SLOW: Duration = Duration::from_millis(80);
/// Chunks that come within this long were sent together.
const TOGETHER: Duration = Duration::from_millis(5);

/// Whether a stream of `task` that is stored as far as `stored` shows chunks before they are stored.
fn shows_ahead(task: &TaskHeader, stored: &StreamProgress) -> bool {
    task.log.bytes + stored.bytes <= SHOWN_AHEAD_TASK_BYTES
}

/// The same for a stream that has ended. Chunks that were shown below the limit may have been stored past it.
pub fn may_have_shown_ahead(task: &TaskHeader, stored: &StreamProgress) -> bool {
    let shown_bytes = SHOWN_AHEAD as usize * (STREAMED_CHUNK_BYTES + limits::ARTIFACT_ID_BYTES + Event::FRAMING);
    task.log.bytes + stored.bytes <= SHOWN_AHEAD_TASK_BYTES + shown_bytes
}

/// That of a stream with no chunk.
pub fn no_progress(task: &TaskHeader) -> StreamProgress {
    StreamProgress { last: task.log.events, bytes: 0, sequence: task.attempt.sequence, at: task.status_at }
}

struct Unstored {
    event: Event,
    /// Its own, which `progress` has too unless it is `None`.
    sequence: Option<u64>,
    progress: StreamProgress,
    came: Instant,
    answer: Answer,
}

pub struct Stream {
    /// As of the lease.
    pub task: Arc<TaskHeader>,
    pub lease: StreamLease,
    by: Reporter,
    /// As its chunks give it, which may be not at all.
    artifact_id: String,
    pub stored: StreamProgress,
    unstored: VecDeque<Unstored>,
    shown: u64,
    /// When it was opened, or last had chunks stored.
    pub acknowledged: Instant,
    prompt_chunks: u8,
    pub text_end: TextEnd,
}

impl Stream {
    /// `task` has the lease, which this chunk opened.
    pub fn new(task: Arc<TaskHeader>, lease: StreamLease, (by, chunk): (&Reporter, &Chunk), now: Instant) -> Self {
        let (by, artifact_id) = (by.clone(), chunk.artifact.artifact_id.clone());
        let mut text_end = TextEnd::default();
        task.log.tail.iter().filter(|event| event.status().is_none()).for_each(|chunk| text_end.push(chunk.parts()));
        let (stored, unstored) = (no_progress(&task), VecDeque::new());
        Self {
            task,
            lease,
            by,
            artifact_id,
            stored,
            unstored,
            shown: stored.last,
            acknowledged: now,
            prompt_chunks: 0,
            text_end,
        }
    }

    pub fn is_stored(&self) -> bool {
        self.unstored.is_empty()
    }

    fn progress(&self) -> StreamProgress {
        self.unstored.back().map_or(self.stored, |last| last.progress)
    }

    /// Whether the task's lifecycle would do nothing with this change but add it to the stream's artifact.
    pub fn takes(&self, change: &Change) -> bool {
        let Some((by, chunk)) = change.as_stream_chunk() else { return false };
        let (id, progress) = (&chunk.artifact.artifact_id, self.progress());
        by.is_same_as(&self.by)
            && *id == self.artifact_id
            && self.text_end.split_link(&chunk.artifact.parts).is_none()
            && (by.sequence.is_none() || by.sequence > progress.sequence)
            && self.task.log.bytes + progress.bytes + change.size() <= limits::TASK_BYTES
    }

    /// Adds a change that it [takes](Self::takes).
    pub fn append(&mut self, Request { change, answer }: Request, now: Instant, at: Timestamp) {
        let Change::Report(by, Report::Update { chunk: Some(mut chunk), .. }) = change else { return };
        match self.unstored.front() {
            None if now - self.acknowledged < PROMPT => self.prompt_chunks = self.prompt_chunks.saturating_add(1),
            None if self.prompt_chunks < PROMPT_CHUNKS || now - self.acknowledged > SLOW => self.prompt_chunks = 0,
            Some(first) if now - first.came > TOGETHER => self.prompt_chunks = 0,
            _ => {}
        }
        self.text_end.push(&chunk.artifact.parts);
        chunk.artifact.artifact_id.clone_from(&self.lease.artifact_id);
        let before = self.progress();
        let event = Event::chunk(before.last + 1, self.lease.attempt, Chunk { metadata: by.metadata, ..chunk });
        let sequence = by.sequence.or(before.sequence);
        let progress = StreamProgress { last: event.number, bytes: before.bytes + event.size, sequence, at };
        self.unstored.push_back(Unstored { event, sequence: by.sequence, progress, came: now, answer });
    }

    /// Whether its agent or its watchers are held up until its chunks are stored.
    pub fn is_pressing(&self) -> bool {
        !self.is_stored() && (self.prompt_chunks >= PROMPT_CHUNKS || self.shown < self.progress().last)
    }

    /// The chunks to show now, if all up to number `stored` is stored.
    pub fn show(&mut self, stored: &StreamProgress) -> impl DoubleEndedIterator<Item = &Event> + Clone {
        let ahead = if shows_ahead(&self.task, stored) { SHOWN_AHEAD } else { 0 };
        let last = self.progress().last.min(stored.last + ahead).max(self.shown);
        let after = std::mem::replace(&mut self.shown, last);
        let places = Range { start: (after - self.stored.last) as usize, end: (last - self.stored.last) as usize };
        self.unstored.range(places).map(|chunk| &chunk.event)
    }

    /// The next chunks to store.
    pub fn segment(&self) -> Option<Segment> {
        let fits = |chunk: &&Unstored| chunk.progress.bytes - self.stored.bytes <= SEGMENT_BYTES;
        let chunks = self.unstored.iter().take_while(fits);
        let mut segment = Segment::of_chunks(chunks.clone().map(|chunk| &chunk.event));
        segment.progress = Some(chunks.last()?.progress);
        Some(segment)
    }

    /// Acknowledges the chunks as far as `stored`.
    pub fn confirm(&mut self, stored: StreamProgress, now: Instant) {
        for chunk in self.unstored.drain(..(stored.last - self.stored.last) as usize) {
            let effect = Effect { changed: true, ..Effect::default() };
            chunk.answer.send(Ok(Applied { task: self.task.clone(), effect }));
        }
        (self.stored, self.shown, self.acknowledged) = (stored, self.shown.max(stored.last), now);
    }

    /// The chunks that it did not store, as they came.
    pub fn into_unstored(self) -> impl DoubleEndedIterator<Item = Request> {
        self.unstored.into_iter().filter_map(move |Unstored { event, sequence, answer, .. }| {
            let EventKind::Artifact { artifact, append, last_chunk: last } = event.kind else { return None };
            let by = Reporter { sequence, metadata: event.metadata, ..self.by.clone() };
            let chunk = Some(Chunk { artifact, append, last, metadata: None });
            Some(Request { change: Change::Report(by, Report::Update { state: None, message: None, chunk }), answer })
        })
    }
}
