//! Stores each change of a task, and only then announces it.
//!
//! Any node may change any task. The record's version decides between two that try at once, and the loser applies
//! its change again to what the winner wrote.

use std::{sync::Arc, time::Duration};

use moka::sync::Cache;

use super::{
    audit,
    change::{Change, Effect},
    lifecycle::Lifecycle,
    snapshot::Snapshot,
};
use crate::{
    access::{
        Access,
        inspection::{Content, Finding, InspectionScope, Inspector, Scanner},
    },
    mesh::{Mesh, Method},
    model::{
        Error, Result, TaskId, Timestamp,
        a2a::Task,
        task::{Event, EventKind, TaskRecord},
    },
    queue::{Batcher, Job, Listeners},
    store::{Store, TaskQuery},
};

/// A tail larger than this is archived before the next write, which so costs no more for a long task.
const TAIL_BYTES: usize = 4 << 10;
const TRIES: usize = 50;
const INSPECTED: &str = "inspect.answer";
/// How much of the earlier text the classifier is shown with a chunk.
const RECENT_BYTES: usize = 2048;
const CACHE_BYTES: u64 = 32 << 20;
const IDS_PER_QUERY: usize = 500;

pub struct Applied {
    pub task: Arc<TaskRecord>,
    pub effect: Effect,
}

/// A write that this node has made.
pub struct Commit {
    pub task: Arc<TaskRecord>,
    /// The number of the last event before it.
    pub after: u64,
}

impl Job for Change {
    fn size(&self) -> usize {
        Change::size(self)
    }
}

impl Job for Arc<TaskRecord> {
    fn size(&self) -> usize {
        2048 + tail_bytes(self)
            + self.withheld.iter().map(|chunk| chunk.artifact.size()).sum::<usize>()
            + self.artifacts.iter().map(String::len).sum::<usize>()
    }
}

fn tail_bytes(task: &TaskRecord) -> usize {
    task.tail.iter().map(|event| event.size).sum()
}

pub(super) struct Log {
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    access: Arc<Access>,
    retention: Duration,
    /// Only a guess at the stored record, which saves reading it before a write.
    cache: Cache<TaskId, Arc<TaskRecord>>,
    changes: Batcher<TaskId, Change, Applied>,
    writes: Batcher<(), Arc<TaskRecord>, bool>,
    pub committed: Listeners<Commit>,
    /// Each record that this node hears of, from whichever node.
    pub learned: Listeners<Arc<TaskRecord>>,
}

impl Log {
    pub fn new(mesh: Arc<Mesh>, store: Arc<dyn Store>, access: Arc<Access>, retention: Duration) -> Arc<Self> {
        let weigh = |_: &TaskId, task: &Arc<TaskRecord>| u32::try_from(task.size()).unwrap_or(u32::MAX);
        let cache = Cache::builder().eviction_policy(moka::policy::EvictionPolicy::lru()).weigher(weigh);
        let cache = cache.max_capacity(CACHE_BYTES).time_to_live(Duration::from_secs(30)).build();
        let (changes, writes, committed, learned) = Default::default();
        let log = Arc::new(Self { mesh, store, access, retention, cache, changes, writes, committed, learned });
        let this = log.clone();
        log.mesh.serve(Method::Task, move |_, task, _| this.learn(task));
        log
    }

    /// Applies changes to a task that has not been stored yet.
    pub fn draft(&self, mut task: TaskRecord, changes: impl IntoIterator<Item = Change>) -> Result<Arc<TaskRecord>> {
        changes.into_iter().try_for_each(|change| self.life(&mut task, Scanner::default()).apply(&change).map(drop))?;
        Ok(Arc::new(task))
    }

    /// Stores a draft. `None` means that its id or its idempotency key is taken.
    pub async fn create(self: &Arc<Self>, task: Arc<TaskRecord>) -> Result<Option<Arc<TaskRecord>>> {
        self.write(task, 0).await
    }

    /// Changes to one task are applied in the order of these calls, whenever their answers are awaited.
    pub fn apply(self: &Arc<Self>, id: &TaskId, change: Change) -> impl Future<Output = Result<Applied>> + use<> {
        self.changes.submit(id.clone(), change, self, Self::apply_all)
    }

    /// The record as it is stored now.
    pub async fn load(&self, id: &TaskId) -> Result<Arc<TaskRecord>> {
        let task = self.store.tasks(TaskQuery::Ids(std::slice::from_ref(id))).await?.pop();
        let task = Arc::new(task.ok_or_else(|| Error::unknown_task(id))?);
        // Even over a higher version, as after the store has been restored from a backup.
        self.cache.insert(id.clone(), task.clone());
        Ok(task)
    }

    /// The record as it was at some time, which is enough to tell whose it is.
    pub async fn recall(&self, id: &TaskId) -> Result<Arc<TaskRecord>> {
        match self.cache.get(id) {
            Some(task) => Ok(task),
            None => self.load(id).await,
        }
    }

    pub async fn load_all(&self, ids: &[TaskId]) -> Result<Vec<Arc<TaskRecord>>> {
        let mut tasks = Vec::new();
        for some in ids.chunks(IDS_PER_QUERY) {
            tasks.extend(self.store.tasks(TaskQuery::Ids(some)).await?.into_iter().map(Arc::new));
        }
        Ok(tasks)
    }

    /// Notes a record, and returns the newest that this node knows of the task.
    pub fn remember(&self, task: Arc<TaskRecord>) -> Arc<TaskRecord> {
        self.cache.get(&task.id).filter(|known| known.version >= task.version).unwrap_or_else(|| {
            self.cache.insert(task.id.clone(), task.clone());
            task
        })
    }

    pub fn learn(&self, task: Arc<TaskRecord>) {
        self.learned.tell(&self.remember(task));
    }

    /// The next events after number `after`, up to those of this record: at least one, if there is one.
    pub async fn events(&self, task: &TaskRecord, after: u64) -> Result<Vec<Event>> {
        if let Some(skip) = after.checked_sub(task.archived()) {
            return Ok(task.tail.iter().skip(skip as usize).cloned().collect());
        }
        let mut events = self.store.events(&task.id, after).await?;
        events.retain(|event| event.number <= task.events);
        events.first().filter(|first| first.number == after + 1).ok_or_else(|| Error::unknown_task(&task.id))?;
        Ok(events)
    }

    /// The task as it was after event number `until`.
    pub async fn snapshot(&self, task: &TaskRecord, until: u64) -> Result<Task> {
        let (mut snapshot, mut after) = (Snapshot::new(task), 0);
        while after < until.min(task.events) {
            for event in self.events(task, after).await?.into_iter().take_while(|event| event.number <= until) {
                after = event.number;
                snapshot.add(event);
            }
        }
        Ok(snapshot.finish())
    }

    fn life<'a>(&self, task: &'a mut TaskRecord, scanner: Scanner<'a>) -> Lifecycle<'a> {
        Lifecycle { task, now: Timestamp::now(), retention: self.retention, scanner }
    }

    async fn apply_all(self: Arc<Self>, id: TaskId, changes: Vec<Change>) -> Result<Vec<Result<Applied>>> {
        let (mut guess, inspector, mut verdict) = (self.cache.get(&id), self.access.inspector(), None::<Finding>);
        for _ in 0..TRIES {
            let is_guess = guess.is_some();
            let before = match guess.take() {
                Some(task) => task,
                None => self.load(&id).await?,
            };
            let mut task = TaskRecord::clone(&before);
            let archives = tail_bytes(&before) > TAIL_BYTES;
            if archives {
                task.tail.clear();
            }
            let scope = InspectionScope { answer_from: Some(&before.agent.id), ..InspectionScope::default() };
            let mut apply = |change| {
                let mut scanner = inspector.scanner(scope);
                scanner.findings.extend(verdict.clone());
                self.life(&mut task, scanner).apply(change)
            };
            let effects: Vec<_> = changes.iter().map(&mut apply).collect();
            if verdict.is_none() && changes.iter().any(|change| matches!(change, Change::Report(..))) {
                verdict = self.classify(&inspector, scope, &mut task, &before).await?;
                if verdict.is_some() {
                    continue;
                }
            }
            let task = if effects.iter().flatten().any(|effect| effect.changed) {
                if archives {
                    self.store.archive_events(&id, &before.tail).await?;
                }
                task.version += 1;
                self.write(Arc::new(task), before.events).await?
            } else {
                // Without a write, nothing has shown the guess to be right.
                (!is_guess).then_some(before)
            };
            if let Some(task) = task {
                let found = effects
                    .iter()
                    .flatten()
                    .flat_map(|effect| &effect.findings)
                    .filter(|it| Some(*it) != verdict.as_ref());
                self.access.note_findings(&found.cloned().collect::<Vec<_>>(), || audit::audit_event(INSPECTED, &task));
                return Ok(effects
                    .into_iter()
                    .map(|effect| Ok(Applied { task: task.clone(), effect: effect? }))
                    .collect());
            }
        }
        Err(Error::unavailable("the task is being changed too often; try again"))
    }

    /// Shows the classifier what the agent says in the events that `before` lacks. Returns its verdict if that is to block.
    async fn classify(
        &self,
        inspector: &Inspector,
        scope: InspectionScope<'_>,
        task: &mut TaskRecord,
        before: &TaskRecord,
    ) -> Result<Option<Finding>> {
        let Some(classifier) = inspector.classifier(scope) else { return Ok(None) };
        let mut text = before.recent.clone().unwrap_or_default();
        let known = text.len();
        for event in task.tail.iter_mut().filter(|event| event.number > before.events) {
            match &mut event.kind {
                EventKind::Artifact { artifact, append, .. } => {
                    text.extend([if *append { "" } else { "\n" }, &artifact.text()])
                }
                EventKind::Status(status) | EventKind::Replied(status) => text.extend(["\n", &status.message.text()]),
                EventKind::Asked { .. } | EventKind::Restarted { .. } => {}
            }
            text.extend(event.metadata.as_ref().map(|metadata| format!("\n{}", metadata.get())));
        }
        if text[known..].trim().is_empty() {
            return Ok(None);
        }
        let finding = self.access.classify(classifier, scope, text.trim(), audit::audit_event(INSPECTED, task)).await?;
        let recent = || text[text.ceil_char_boundary(text.len().saturating_sub(RECENT_BYTES))..].to_owned();
        task.recent = (!task.state.is_terminal()).then(recent);
        Ok(finding.filter(|finding| Finding::refusal(std::slice::from_ref(finding)).is_some()))
    }

    async fn write(self: &Arc<Self>, task: Arc<TaskRecord>, after: u64) -> Result<Option<Arc<TaskRecord>>> {
        if !self.writes.submit((), task.clone(), self, Self::write_all).await? {
            return Ok(None);
        }
        let holder = task.holder.map(|holder| holder.address.node).filter(|node| !task.watchers.contains(node));
        let others = task.watchers.iter().copied().chain(holder).filter(|node| *node != self.mesh.me());
        self.mesh.tell(others, Method::Task, &task);
        self.learn(task.clone());
        self.committed.tell(&Commit { task: task.clone(), after });
        Ok(Some(task))
    }

    async fn write_all(self: Arc<Self>, (): (), tasks: Vec<Arc<TaskRecord>>) -> Result<Vec<Result<bool>>> {
        let written = self.store.put_tasks(&tasks.iter().map(Arc::as_ref).collect::<Vec<_>>()).await?;
        Ok(written.into_iter().map(Ok).collect())
    }
}
