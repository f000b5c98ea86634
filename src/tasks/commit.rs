//! Applies some changes to a task's header, in one write.
//!
//! Any node may change any task. The header's version decides between two that try at once, and the loser applies
//! its changes again to what the winner wrote.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use moka::sync::Cache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    audit,
    change::{Change, Effect, StreamEnd},
    classify::{INSPECTED, answers_of, classify, is_inspected},
    events::EventStore,
    fence,
    lifecycle::Lifecycle,
    records::Records,
    snapshot::{Include, Snapshot},
    stream::Stream,
    streams::Streams,
};
use crate::{
    access::{
        Access,
        inspection::{Finding, Scanner},
    },
    files::{Files, TaskUse, TextEnd, names_a_file},
    mesh::{Mesh, Method},
    model::{
        Error, Result, TaskId, Timestamp,
        a2a::{Artifact, TaskState},
        task::{Event, EventKind, StreamLease, TaskDetails, TaskHeader},
    },
    store::Store,
};

/// A tail larger than this is archived before the next write, which so costs no more for a long task.
const TAIL_BYTES: usize = 6 << 10;
const TRIES: usize = 50;
/// How long another node has to close its stream, before the stream is sealed.
const CLOSE_WAIT: Duration = Duration::from_secs(2);
/// After a stream was closed for another node, that node has this long for its change.
const REOPEN_AFTER: Duration = Duration::from_millis(250);

/// A task that has not been stored yet, though its large message has.
#[derive(Clone, Serialize, Deserialize)]
pub struct Draft {
    pub task: TaskHeader,
    pub details: TaskDetails,
}

/// The outcome of each of some changes, and the header with all of them.
pub(super) struct Committed {
    pub task: Arc<TaskHeader>,
    pub effects: Vec<Result<Effect>>,
}

pub(super) struct Committer {
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    access: Arc<Access>,
    retention: Duration,
    pub files: Arc<Files>,
    pub records: Arc<Records>,
    pub events: Arc<EventStore>,
    pub streams: Arc<Streams>,
    /// The tasks that have been handed over before they were stored. Their next commit stores them.
    pub unstored: Mutex<HashMap<TaskId, Arc<TaskHeader>>>,
    /// The tasks that another node is about to change.
    yielded: Cache<TaskId, ()>,
}

impl Committer {
    pub fn new(
        mesh: Arc<Mesh>,
        store: Arc<dyn Store>,
        access: Arc<Access>,
        files: Arc<Files>,
        retention: Duration,
    ) -> Self {
        Self {
            records: Records::new(mesh.clone(), store.clone()),
            events: EventStore::new(store.clone()),
            streams: Streams::new(mesh.clone(), store.clone()),
            unstored: Mutex::default(),
            yielded: Cache::builder().time_to_live(REOPEN_AFTER).build(),
            mesh,
            store,
            access,
            files,
            retention,
        }
    }

    /// Applies the first changes of a task, and stores what is large in them.
    pub async fn draft(&self, draft: Draft, changes: impl IntoIterator<Item = Change>) -> Result<Draft> {
        let mut draft = self.amend(draft, changes)?;
        self.store_contents(&mut draft.task, None).await?;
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

    /// Opens no stream for this task for a moment, so that another node's change gets its turn.
    pub fn give_way(&self, id: &TaskId) {
        self.yielded.insert(id.clone(), ());
    }

    pub async fn seal(&self, task: &TaskHeader, lease: &StreamLease) -> Result<StreamEnd> {
        fence::seal(&*self.store, &self.events, task, lease).await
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
    pub fn may_stream(&self, change: &Change) -> bool {
        change.as_stream_chunk().is_some_and(|(by, chunk)| {
            !is_inspected(&self.access.inspector(), &by.agent.id) && !names_a_file(&chunk.artifact.parts)
        })
    }

    /// `end` is that of this node's own stream.
    pub async fn commit(&self, id: &TaskId, changes: &[Change], mut end: Option<StreamEnd>) -> Result<Committed> {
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
                end = Some(self.seal(&before, lease).await?);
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
        let series = self.store_contents(&mut task, Some(before)).await?;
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

    /// Stores what the events since `before` keep outside the header. Returns the series that it made.
    async fn store_contents(&self, task: &mut TaskHeader, before: Option<&TaskHeader>) -> Result<Vec<u64>> {
        let (earlier, after) = before.map_or((&[][..], 0), |before| (&before.log.tail, before.log.events));
        let new = || task.log.tail.iter().filter(|event| event.number > after);
        let (mut text_end, mut split_links) = (TextEnd::default(), Vec::new());
        for chunk in earlier.iter().chain(new()).filter(|event| event.status().is_none()) {
            split_links.extend(text_end.split_link(chunk.parts()).filter(|_| chunk.number > after));
            text_end.push(chunk.parts());
        }
        let naming = new().map(Event::parts).filter(|parts| names_a_file(parts));
        let parts: Vec<_> = naming.flatten().chain(&split_links).collect();
        if !parts.is_empty() {
            self.files.attach(&TaskUse::of(task), &parts).await?;
        }
        self.events.store_apart(task, |_| rand::random()).await
    }
}
