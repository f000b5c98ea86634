//! Applies the changes of each task in order: chunks to its open stream, and all else to its header.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::{
    change::{Change, StreamEnd},
    commit::{Committed, Committer, Draft},
    events::INLINE_BYTES,
    request::{Answer, Applied, Request, overloaded},
    resends::Resends,
};
use crate::{
    mesh::{Mesh, Method},
    model::{
        Result, TaskId,
        task::{Event, TaskHeader},
    },
    queue::Batcher,
};

/// About the most that one write adds to the tail.
const WRITE_BYTES: usize = 16 << 10;
const STORE_WAIT: Duration = Duration::from_millis(25);
const STORE_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Log {
    committer: Committer,
    requests: Batcher<TaskId, Request, ()>,
    resends: Resends,
}

impl std::ops::Deref for Log {
    type Target = Committer;

    fn deref(&self) -> &Committer {
        &self.committer
    }
}

impl Log {
    pub fn new(mesh: &Mesh, committer: Committer) -> Arc<Self> {
        let log = Arc::new(Self { committer, requests: Batcher::default(), resends: Resends::new() });
        let this = log.clone();
        log.streams.to_close.add(move |id| drop(this.apply(id, Change::Flush)));
        let this = log.clone();
        mesh.serve(Method::CloseStream, move |_, id: TaskId, reply| {
            this.give_way(&id);
            let closed = this.apply(&id, Change::Flush);
            reply.later(async { closed.await.map(drop) });
        });
        log
    }

    /// Puts off storing a draft until its first change, or for [`STORE_WAIT`]. So one that is answered at once is written
    /// once, which costs MongoDB a fifth of an insert and an update. Until then its header has version 0.
    pub fn create_soon(self: &Arc<Self>, drafts: Vec<Draft>) -> Vec<Arc<TaskHeader>> {
        let unstored = |draft: Draft| Arc::new(TaskHeader { version: 0, ..draft.task });
        let tasks: Vec<_> = drafts.into_iter().map(unstored).collect();
        self.unstored.lock().extend(tasks.iter().map(|task| (task.id.clone(), task.clone())));
        let (this, mut ids) = (self.clone(), tasks.iter().map(|task| task.id.clone()).collect::<Vec<_>>());
        tokio::spawn(async move {
            let mut wait = STORE_WAIT;
            while !ids.is_empty() {
                tokio::time::sleep(std::mem::replace(&mut wait, STORE_RETRY)).await;
                ids.retain(|id| this.unstored.lock().contains_key(id));
                join_all(ids.iter().map(|id| this.apply(id, Change::Flush))).await;
                ids.retain(|id| this.unstored.lock().contains_key(id));
            }
        });
        tasks
    }

    /// Changes to one task are applied in the order of these calls, whenever their answers are awaited.
    pub fn apply(self: &Arc<Self>, id: &TaskId, change: Change) -> impl Future<Output = Result<Applied>> + use<> {
        let (answer, answered) = oneshot::channel();
        self.apply_then(id, change, Answer::new(|outcome| _ = answer.send(outcome)));
        async { answered.await.unwrap_or_else(|_| Err(overloaded())) }
    }

    pub fn apply_then(self: &Arc<Self>, id: &TaskId, change: Change, answer: Answer) {
        let mut request = Some(Request { change, answer });
        if !self.requests.is_busy(id) {
            request = request.and_then(|request| self.append(id, request));
        }
        if let Some(request) = request {
            drop(self.requests.submit(id.clone(), request, self, Self::apply_all));
        }
    }

    /// Stores all that only this node has, so that nothing has to be recovered once it is gone.
    pub async fn flush_all(self: &Arc<Self>) {
        let unstored: Vec<_> = self.unstored.lock().keys().cloned().collect();
        join_all(self.streams.ids().iter().chain(&unstored).map(|id| self.apply(id, Change::Flush))).await;
    }

    /// Gives the request back unless an open stream takes it.
    fn append(&self, id: &TaskId, request: Request) -> Option<Request> {
        if self.may_stream(&request.change) && !self.resends.is_waiting(id) {
            self.streams.append(id, request)
        } else {
            Some(request)
        }
    }

    async fn apply_all(self: Arc<Self>, id: TaskId, requests: Vec<Request>) -> Result<Vec<Result<()>>> {
        let (mut queue, mut may_open) = (VecDeque::from(requests), true);
        while let Some(first) = queue.pop_front() {
            let Some(first) = self.append(&id, first) else { continue };
            let closes = first.change.closes_stream();
            queue.push_front(first);
            let end = if closes { self.close_own_stream(&id, &mut queue).await } else { Ok(None) };
            let count = if end.is_ok() { self.next_write(&queue, may_open) } else { queue.len() };
            let (mut changes, mut answers) = (Vec::new(), Vec::new());
            for Request { change, answer } in queue.drain(..count) {
                match self.resends.admit(&id, &change) {
                    Ok(()) => {
                        changes.push(change);
                        answers.push(answer);
                    }
                    Err(error) => answer.send(Err(error)),
                }
            }
            match async { self.commit(&id, &changes, end?).await }.await {
                Ok(Committed { task, effects }) => {
                    may_open &= task.log.stream.is_some() || !changes.last().is_some_and(|last| self.may_stream(last));
                    for (answer, effect) in answers.into_iter().zip(effects) {
                        answer.send(effect.map(|effect| Applied { task: task.clone(), effect }));
                    }
                }
                Err(error) => {
                    if error.is_retryable() {
                        changes.iter().for_each(|change| self.resends.note_failure(&id, change));
                    }
                    answers.into_iter().for_each(|answer| answer.send(Err(error.clone())));
                }
            }
        }
        Ok(Vec::new())
    }

    /// How many requests from the front of the queue go into one write.
    fn next_write(&self, queue: &VecDeque<Request>, may_open: bool) -> usize {
        if queue.front().is_some_and(|first| !first.change.closes_stream()) {
            return queue.iter().take_while(|request| !request.change.closes_stream()).count();
        }
        let mut bytes = 0;
        let fits = |request: &&Request| {
            bytes += Event::FRAMING + request.change.size().min(INLINE_BYTES);
            bytes <= WRITE_BYTES
        };
        // A take comes first in its write, since it may have to read what is stored before it.
        let is_take = |request: &&Request| matches!(request.change, Change::Take { .. });
        let before_take = 1 + queue.iter().skip(1).take_while(|request| !is_take(request)).count();
        let fitting = queue.iter().take(before_take).take_while(fits).count();
        // Of the chunks at the end, the first opens a stream for the others.
        let chunks = queue.iter().rev().take_while(|request| may_open && self.may_stream(&request.change)).count();
        fitting.min(queue.len() - chunks.saturating_sub(1))
    }

    /// Puts the chunks that the stream could not store back at the front of the queue.
    async fn close_own_stream(&self, id: &TaskId, queue: &mut VecDeque<Request>) -> Result<Option<StreamEnd>> {
        let Some(mut stream) = self.streams.close(id).await else { return Ok(None) };
        if stream.is_stored() {
            let preview = Some(stream.text_end.into_part());
            return Ok(Some(StreamEnd {
                series: stream.lease.series,
                progress: stream.stored,
                correction: None,
                preview,
            }));
        }
        let end = self.seal(&stream.task, &stream.lease).await;
        if let Ok(end) = &end {
            stream.confirm(end.progress, Instant::now());
        }
        stream.into_unstored().rev().for_each(|request| queue.push_front(request));
        end.map(Some)
    }
}
