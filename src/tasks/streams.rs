//! The streams that this node has open. A chunk is shown to its watchers at once, and acknowledged once it is stored.
//! The chunks of all streams are stored in one write.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot};

use super::{request::Request, stream::Stream};
use crate::{
    background,
    mesh::{Mesh, Method},
    model::{
        TaskId, Timestamp,
        task::{Event, Segment, StreamProgress},
    },
    queue::{Listeners, coalesce, every},
    store::{SegmentRow, Store},
};

/// The least time between two writes, unless somebody is held up. A write costs as much as a dozen chunks.
const WRITE_PERIOD: Duration = Duration::from_millis(100);
const WRITE_BYTES: usize = 4 << 20;
/// A stream with no chunk for this long is closed.
const IDLE: Duration = Duration::from_secs(5);
/// How many of the latest chunks a watching node is sent and keeps, and how many bytes. It reads the rest in the store.
pub const RECENT_CHUNKS: usize = 64;
pub const RECENT_BYTES: usize = 64 << 10;

/// A stream's latest chunks, which may not be stored yet.
#[derive(Serialize, Deserialize)]
pub struct Shown(pub TaskId, pub u64, pub Segment);

struct Open {
    stream: Stream,
    /// Whether it is among those to write, or in the write in progress.
    is_queued: bool,
    /// Whether it takes no more chunks: a write of its failed or was refused, or it is about to be removed.
    has_ended: bool,
    /// Who waits to close it.
    closer: Option<oneshot::Sender<()>>,
}

#[derive(Default)]
struct State {
    open: HashMap<TaskId, Open>,
    to_write: VecDeque<TaskId>,
    is_pressing: bool,
}

pub(super) struct Streams {
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    state: Mutex<State>,
    wake: Notify,
    /// The chunks that this node is to show, from whichever node.
    pub shown: Listeners<Shown>,
    /// Each stream that is idle or broken.
    pub to_close: Listeners<TaskId>,
}

impl Streams {
    pub fn new(mesh: Arc<Mesh>, store: Arc<dyn Store>) -> Arc<Self> {
        let (state, wake, shown, to_close) = Default::default();
        let streams = Arc::new(Self { mesh, store, state, wake, shown, to_close });
        let this = streams.clone();
        streams.mesh.serve(Method::Chunks, move |_, shown, _| this.shown.tell(&shown));
        background::spawn("stream writer", streams.clone().keep_writing());
        background::spawn("idle streams", streams.clone().close_idle());
        streams
    }

    pub fn open(&self, stream: Stream) {
        let (id, open) = (stream.task.id.clone(), Open { stream, is_queued: false, has_ended: false, closer: None });
        self.state.lock().open.insert(id, open);
    }

    pub fn ids(&self) -> Vec<TaskId> {
        self.state.lock().open.keys().cloned().collect()
    }

    /// Gives the request back unless it is the next chunk of an open stream.
    pub fn append(&self, id: &TaskId, request: Request) -> Option<Request> {
        let state = &mut *self.state.lock();
        let takes = |open: &&mut Open| !open.has_ended && open.closer.is_none() && open.stream.takes(&request.change);
        let Some(open) = state.open.get_mut(id).filter(takes) else { return Some(request) };
        open.stream.append(request, Instant::now(), Timestamp::now());
        let stored = open.stream.stored;
        self.show(&mut open.stream, &stored);
        let mut wakes = open.stream.is_pressing() && !std::mem::replace(&mut state.is_pressing, true);
        if !std::mem::replace(&mut open.is_queued, true) {
            wakes |= state.to_write.is_empty();
            state.to_write.push_back(id.clone());
        }
        if wakes {
            self.wake.notify_one();
        }
        None
    }

    /// Stores what it can of a stream, and gives it up. What is then unstored may or may not be in the store.
    pub async fn close(&self, id: &TaskId) -> Option<Stream> {
        let (closer, closed) = oneshot::channel();
        {
            let state = &mut *self.state.lock();
            let Some(open) = state.open.get_mut(id).filter(|open| open.is_queued) else {
                return state.open.remove(id).map(|open| open.stream);
            };
            (open.closer, state.is_pressing) = (Some(closer), true);
            self.wake.notify_one();
        }
        _ = closed.await;
        self.state.lock().open.remove(id).map(|open| open.stream)
    }

    fn show(&self, stream: &mut Stream, stored: &StreamProgress) {
        let (task, series, mut bytes) = (stream.task.clone(), stream.lease.series, 0);
        let chunks = stream.show(stored);
        let is_recent = |chunk: &&Event| {
            bytes += chunk.size;
            bytes <= RECENT_BYTES
        };
        let Some(first) = chunks.clone().rev().take(RECENT_CHUNKS).take_while(is_recent).last() else { return };
        let shown = Shown(task.id.clone(), series, Segment::of_chunks(chunks.filter(|it| it.number >= first.number)));
        let me = self.mesh.me();
        self.mesh.tell(task.watchers.iter().copied().filter(|node| *node != me), Method::Chunks, &shown);
        if task.watchers.contains(&me) {
            self.shown.tell(&shown);
        }
    }

    async fn keep_writing(self: Arc<Self>) {
        let mut earliest = tokio::time::Instant::now();
        loop {
            let (has_work, is_pressing) = {
                let state = self.state.lock();
                (!state.to_write.is_empty(), state.is_pressing)
            };
            if !has_work {
                self.wake.notified().await;
            } else if is_pressing || tokio::time::timeout_at(earliest, self.wake.notified()).await.is_err() {
                earliest = tokio::time::Instant::now() + WRITE_PERIOD;
                self.write().await;
            }
        }
    }

    async fn write(&self) {
        let (written, rows): (Vec<_>, _) = self.next_write().into_iter().unzip();
        let outcomes = self.store.add_segments(rows).await;
        background::report(outcomes.as_ref());
        let outcomes = outcomes.unwrap_or_default();
        for (place, (id, progress)) in written.into_iter().enumerate() {
            let is_stored = matches!(outcomes.get(place), Some(Ok(true)));
            // Its acks leave in one write, once the lock is free.
            coalesce(|| self.note_write(&id, is_stored.then_some(progress)));
            if !is_stored {
                self.to_close.tell(&id);
            }
        }
    }

    /// `stored` is `None` if the stream's segment was not.
    fn note_write(&self, id: &TaskId, stored: Option<StreamProgress>) {
        let state = &mut *self.state.lock();
        let Some(open) = state.open.get_mut(id) else { return };
        if let Some(progress) = stored {
            self.show(&mut open.stream, &progress);
            open.stream.confirm(progress, Instant::now());
        }
        open.is_queued = stored.is_some() && !open.stream.is_stored();
        if open.is_queued {
            state.is_pressing |= open.stream.is_pressing() || open.closer.is_some();
            state.to_write.push_back(id.clone());
        } else {
            open.has_ended = stored.is_none() || open.closer.is_some();
            open.closer.take().map(|closer| closer.send(()));
        }
    }

    fn next_write(&self) -> Vec<((TaskId, StreamProgress), SegmentRow)> {
        let (state, mut rows, mut bytes) = (&mut *self.state.lock(), Vec::new(), 0);
        while bytes < WRITE_BYTES
            && let Some(id) = state.to_write.pop_front()
        {
            let Some(Open { stream, .. }) = state.open.get(&id) else { continue };
            if let Some(segment @ Segment { progress: Some(progress), .. }) = stream.segment() {
                let row = SegmentRow::new(&id, stream.lease.series, &segment);
                bytes += row.bytes();
                rows.push(((id, progress), row));
            }
        }
        state.is_pressing = !state.to_write.is_empty();
        rows
    }

    async fn close_idle(self: Arc<Self>) {
        let mut ticker = every(IDLE / 5);
        loop {
            ticker.tick().await;
            let is_idle = |open: &&Open| !open.is_queued && open.stream.acknowledged.elapsed() > IDLE;
            let idle: Vec<_> =
                self.state.lock().open.values().filter(is_idle).map(|open| open.stream.task.id.clone()).collect();
            idle.iter().for_each(|id| self.to_close.tell(id));
        }
    }
}
