//! Applies the changes of each task in order: chunks to its open stream, and all else to its header.
//!
//! Any node may change any task. The header's version decides between two that try at once, and the loser applies
//! its change again to what the winner wrote.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::future::join_all;
use moka::sync::Cache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::{
    audit,
    change::{Change, Effect, StreamEnd},
    classify::{INSPECTED, answers_of, classify, is_inspected},
    events::{EventStore, INLINE_BYTES},
    fence,
    lifecycle::Lifecycle,
    records::Records,
    request::{Answer, Applied, Request, overloaded},
    resends::Resends,
    snapshot::{Include, Snapshot},
    stream::Stream,
    streams::Streams,
};
use crate::{
    access::{
        Access,
        inspection::{Finding, Scanner},
    },
    files::{Files, TaskUse, names_a_file},
    mesh::{Mesh, Method},
    model::{
        Error, Result, TaskId, Timestamp,
        a2a::{Artifact, TaskState},
        task::{Event, EventKind, StreamLease, TaskDetails, TaskHeader},
    },
    queue::Batcher,
    store::Store,
};

/// A tail larger than this is archived before the next write, which so costs no more for a long task.
const TAIL_BYTES: usize = 6 << 10;
/// About the most that one write adds to the tail.
const WRITE_BYTES: usize = 16 << 10;
const TRIES: usize = 50;
/// How long another node has to close its stream, before the stream is sealed.
const CLOSE_WAIT: Duration = Duration::from_secs(2);
/// After a stream was closed for another node, that node has this long for its change.
const REOPEN_AFTER: Duration = Duration::from_millis(250);
const STORE_WAIT: Duration = Duration::from_millis(25);
const STORE_RETRY: Duration = Duration::from_secs(1);

/// A task that has not been stored yet, though its large message has.
#[derive(Clone, Serialize, Deserialize)]
pub struct Draft {
    pub task: TaskHeader,
    pub details: TaskDetails,
}

/// The outcome of each of some changes, and the header with all of them.
struct Committed {
    task: Arc<TaskHeader>,
    effects: Vec<Result<Effect>>,
}

pub(super) struct Log {
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    access: Arc<Access>,
    retention: Duration,
    pub files: Arc<Files>,
    pub records: Arc<Records>,
    pub events: Arc<EventStore>,
    pub streams: Arc<Streams>,
    requests: Batcher<TaskId, Request, ()>,
    /// The tasks that have been handed over before they were stored.
    unstored: Mutex<HashMap<TaskId, Arc<TaskHeader>>>,
    resends: Resends,
    /// The tasks that another node is about to change.
    yielded: Cache<TaskId, ()>,
}

impl Log {
    pub fn new(
        mesh: Arc<Mesh>,
        store: Arc<dyn Store>,
        access: Arc<Access>,
        files: Arc<Files>,
        retention: Duration,
    ) -> Arc<Self> {
        let log = Arc::new(Self {
            records: Records::new(mesh.clone(), store.clone()),
            events: EventStore::new(store.clone()),
            streams: Streams::new(mesh.clone(), store.clone()),
            requests: Batcher::default(),
            unstored: Mutex::default(),
            resends: Resends::new(),
            yielded: Cache::builder().time_to_live(REOPEN_AFTER).build(),
            mesh,
            store,
            access,
            files,
            retention,
        });
        let this = log.clone();
        log.streams.to_close.add(move |id| drop(this.apply(id, Change::Flush)));
        let this = log.clone();
        log.mesh.serve(Method::CloseStream, move |_, id: TaskId, reply| {
            this.yielded.insert(id.clone(), ());
            let closed = this.apply(&id, Change::Flush);
            reply.later(async { closed.await.map(drop) });
        });
        log
    }

    /// Applies the first changes of a task, and stores what is large in them.
    pub async fn draft(&self, draft: Draft, changes: impl IntoIterator<Item = Change>) -> Result<Draft> {
        let mut draft = self.amend(draft, changes)?;
        self.store_contents(&mut draft.task, 0).await?;
        Ok(draft)
    }

    pub fn amend(&self, mut draft: Draft, changes: impl IntoIterator<Item = Change>) -> Result<Draft> {
        for change in changes {
            self.lifecycle(&mut draft.task, &mut draft.details, Scanner::default()).apply(&change)?;
        }
        Ok(draft)
    }

    /// `None` means that the draft's id or its idempotency key is taken.
    pub async fn create(&self, Draft { task, details }: Draft) -> Result<Option<Arc<TaskHeader>>> {
        self.records.write(task, Some(details).filter(|details| *details != TaskDetails::default()), 0).await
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

    fn lifecycle<'a>(
        &self,
        task: &'a mut TaskHeader,
        details: &'a mut TaskDetails,
        scanner: Scanner<'a>,
    ) -> Lifecycle<'a> {
        Lifecycle { task, details, now: Timestamp::now(), retention: self.retention, scanner }
    }

    /// Inspection needs the task's details with each chunk, and a file has to be kept before the chunk that names it.
    fn may_stream(&self, change: &Change) -> bool {
        change.as_stream_chunk().is_some_and(|(by, chunk)| {
            !is_inspected(&self.access.inspector(), &by.agent.id) && !names_a_file(&chunk.artifact.parts)
        })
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
            return Ok(Some(StreamEnd { series: stream.lease.series, progress: stream.stored, correction: None }));
        }
        let end = fence::seal(&*self.store, &self.events, &stream.task, &stream.lease).await;
        if let Ok(end) = &end {
            stream.confirm(end.progress, Instant::now());
        }
        stream.into_unstored().rev().for_each(|request| queue.push_front(request));
        end.map(Some)
    }

    /// `end` is that of this node's own stream.
    async fn commit(&self, id: &TaskId, changes: &[Change], mut end: Option<StreamEnd>) -> Result<Committed> {
        let unstored = self.unstored.lock().get(id).map(|task| (task.clone(), Arc::default()));
        let mut guess = unstored.or_else(|| self.records.guess(id));
        let (inspector, mut verdict, mut asked_to_close) = (self.access.inspector(), None::<Finding>, None);
        for _ in 0..TRIES {
            let is_guess = guess.is_some();
            let (before, old_details) = match guess.take() {
                Some(known) => known,
                None => self.records.load(id).await?,
            };
            if let Some(lease) = self.lease_in_the_way(&before, changes, end.as_ref()) {
                if is_guess {
                    continue;
                }
                if lease.node != self.mesh.me() && asked_to_close.replace(lease.series) != Some(lease.series) {
                    let closed = self.mesh.call::<_, ()>(lease.node, Method::CloseStream, id);
                    _ = tokio::time::timeout(CLOSE_WAIT, closed).await;
                    continue;
                }
                end = Some(fence::seal(&*self.store, &self.events, &before, lease).await?);
            }
            let (mut task, mut details) = (TaskHeader::clone(&before), TaskDetails::clone(&old_details));
            let archives = before.log.tail_bytes() > TAIL_BYTES;
            if archives {
                task.log.clear_tail();
            }
            let end_stream = |end| self.lifecycle(&mut task, &mut details, Scanner::default()).end_stream(end);
            let ended_stream = end.as_ref().is_some_and(end_stream);
            let streamed = task.log.events;
            let mut reopened = self.reopened_artifacts(&before, &old_details, changes).await?;
            let mut apply = |change| {
                let mut scanner = inspector.scanner(answers_of(&before.agent.id));
                scanner.findings.extend(verdict.clone());
                let mut lifecycle = self.lifecycle(&mut task, &mut details, scanner);
                let effect = lifecycle.apply(change);
                if lifecycle.task.attempt.number > before.attempt.number {
                    reopened.drain(..).for_each(|artifact| lifecycle.replace(artifact));
                }
                effect
            };
            let effects: Vec<_> = changes.iter().map(&mut apply).collect();
            if verdict.is_none() && changes.iter().any(|change| matches!(change, Change::Report(..))) {
                let recent = old_details.recent.as_deref();
                verdict = classify(&self.access, &inspector, (&mut task, &mut details), streamed, recent).await?;
                if verdict.is_some() {
                    guess = (before.version == 0).then_some((before, old_details));
                    continue;
                }
            }
            let written =
                if before.version == 0 || ended_stream || effects.iter().flatten().any(|effect| effect.changed) {
                    if archives {
                        self.events.archive_tail(&before).await?;
                    }
                    let last =
                        changes.last().filter(|_| matches!(effects.last(), Some(Ok(Effect { changed: true, .. }))));
                    self.write(&before, task, Some(details).filter(|details| *details != *old_details), last).await?
                } else {
                    // Without a write, nothing has shown the guess to be right.
                    (!is_guess).then_some(before)
                };
            if let Some(task) = written {
                let found = effects.iter().flatten().flat_map(|effect| &effect.findings);
                let found: Vec<_> = found.filter(|it| Some(*it) != verdict.as_ref()).cloned().collect();
                self.access.note_findings(&found, || audit::audit_event(INSPECTED, &task));
                return Ok(Committed { task, effects });
            }
        }
        Err(Error::unavailable("the task is being changed too often; try again"))
    }

    /// A new attempt puts the artifacts of earlier turns back as they were, which their watchers have to be told.
    async fn reopened_artifacts(
        &self,
        task: &TaskHeader,
        details: &TaskDetails,
        changes: &[Change],
    ) -> Result<Vec<Artifact>> {
        if details.reopened.is_empty() || !matches!(changes.first(), Some(Change::Take { holding: false, .. })) {
            return Ok(Vec::new());
        }
        let paused = Snapshot::as_of_pause(&self.events, task, task.log.events, Include::NO_HISTORY).await?;
        paused.artifacts(&details.reopened).await
    }

    /// A stream that has to end before these changes, and has not ended with `end`.
    fn lease_in_the_way<'a>(
        &self,
        task: &'a TaskHeader,
        changes: &[Change],
        end: Option<&StreamEnd>,
    ) -> Option<&'a StreamLease> {
        let lease = task.log.stream.as_ref().filter(|lease| end.is_none_or(|end| end.series != lease.series))?;
        let closes = |change: &Change| match change {
            Change::Flush => lease.node == self.mesh.me(),
            Change::Report(by, _) => by.agent == task.agent,
            change => change.closes_stream(),
        };
        changes.iter().any(closes).then_some(lease)
    }

    /// Stores the version after `before`. If its `last` change was a chunk, the next ones will be a stream.
    async fn write(
        &self,
        before: &TaskHeader,
        mut task: TaskHeader,
        details: Option<TaskDetails>,
        last: Option<&Change>,
    ) -> Result<Option<Arc<TaskHeader>>> {
        task.version += 1;
        let opener = last.filter(|last| self.may_stream(last)).and_then(Change::as_stream_chunk);
        let opener = opener.filter(|_| task.state == TaskState::Working && !self.yielded.contains_key(&task.id));
        let lease = opener.and_then(|opener| Some((self.new_lease(&task)?, opener)));
        if let Some((lease, _)) = &lease {
            task.log.stream = Some(lease.clone());
        }
        let series = self.store_contents(&mut task, before.log.events).await?;
        let is_new = before.version == 0;
        let written = self.records.write(task, details, if is_new { 0 } else { before.log.events }).await?;
        if is_new {
            self.unstored.lock().remove(&before.id);
        }
        match (&written, lease) {
            (None, _) => self.events.discard(&before.id, &series).await,
            (Some(task), Some((lease, opener))) => {
                self.streams.open(Stream::new(task.clone(), lease, opener, Instant::now()))
            }
            (Some(_), None) => {}
        }
        Ok(written)
    }

    fn new_lease(&self, task: &TaskHeader) -> Option<StreamLease> {
        let EventKind::Artifact { artifact, .. } = &task.log.tail.last()?.kind else { return None };
        let (node, artifact_id) = (self.mesh.me(), artifact.artifact_id.clone());
        Some(StreamLease { node, series: rand::random(), attempt: task.attempt.number, artifact_id })
    }

    /// Stores what the events after number `after` keep outside the header. Returns the series that it made.
    async fn store_contents(&self, task: &mut TaskHeader, after: u64) -> Result<Vec<u64>> {
        let new = task.log.tail.iter().filter(|event| event.number > after && names_a_file(event.parts()));
        let parts: Vec<_> = new.flat_map(Event::parts).collect();
        if !parts.is_empty() {
            self.files.attach(&TaskUse::of(task), &parts).await?;
        }
        self.events.store_apart(task, |_| rand::random()).await
    }
}
