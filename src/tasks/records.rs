//! Reads and writes tasks' headers and details, and tells the nodes that care of each new version.

use std::{sync::Arc, time::Duration};

use foldhash::{HashSet, quality::RandomState};
use moka::{policy::EvictionPolicy, sync::Cache};
use parking_lot::Mutex;

use crate::{
    mesh::{Mesh, Method},
    model::{
        Error, Result, TaskId, Timestamp,
        task::{Event, TaskDetails, TaskHeader},
    },
    queue::{Batcher, Job, Listeners},
    store::{Store, TaskQuery, TaskRow},
};

/// How many headers one query reads.
pub const PAGE: usize = 500;
const HEADER_CACHE_BYTES: u64 = 12 << 20;
const DETAILS_CACHE_BYTES: u64 = 8 << 20;
const CACHE_LIFE: Duration = Duration::from_secs(30);
const STORED_WITHIN: Duration = Duration::from_millis(1500);
const RECHECK: Duration = Duration::from_millis(50);
/// What a header or its details take in memory before any content.
const RECORD_BYTES: usize = 1024;

/// A write that this node has made.
pub struct Commit {
    pub task: Arc<TaskHeader>,
    /// The number of the last event before it.
    pub after: u64,
}

impl Commit {
    /// Those that it added. Of a large one there is only the stub.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.task.log.tail.iter().filter(|event| event.number > self.after)
    }
}

impl Job for TaskRow {
    fn size(&self) -> usize {
        self.bytes()
    }
}

#[derive(Clone)]
struct CachedDetails {
    details: Arc<TaskDetails>,
    bytes: usize,
}

pub(super) struct Records {
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    /// Only a guess at what is stored, which saves reading it before a write.
    headers: Cache<TaskId, Arc<TaskHeader>, RandomState>,
    /// By their version, so never out of date.
    details: Cache<(TaskId, u64), CachedDetails>,
    writes: Batcher<(), TaskRow, bool>,
    /// Those whose write failed, and may yet have taken effect.
    in_doubt: Mutex<HashSet<TaskId>>,
    pub committed: Listeners<Commit>,
    /// Each header that this node hears of, from whichever node.
    pub learned: Listeners<Arc<TaskHeader>>,
}

/// An agent may name a task to any node as soon as it has been handed it, which can be just before it is stored.
fn may_be_unstored(id: &TaskId) -> bool {
    id.made_at().is_some_and(|time| time.0.abs_diff(Timestamp::now().0) < STORED_WITHIN.as_millis() as u64)
}

pub fn weight(task: &TaskHeader) -> usize {
    RECORD_BYTES + task.log.tail.capacity() * size_of::<Event>() + task.log.tail_bytes()
}

impl Records {
    pub fn new(mesh: Arc<Mesh>, store: Arc<dyn Store>) -> Arc<Self> {
        let headers = Cache::builder().eviction_policy(EvictionPolicy::lru()).time_to_live(CACHE_LIFE);
        let headers = headers.weigher(|_, task: &Arc<TaskHeader>| weight(task) as u32).max_capacity(HEADER_CACHE_BYTES);
        let details = Cache::builder().eviction_policy(EvictionPolicy::lru()).time_to_idle(CACHE_LIFE);
        let details = details.weigher(|_, it: &CachedDetails| it.bytes as u32).max_capacity(DETAILS_CACHE_BYTES);
        let (writes, in_doubt, committed, learned) = Default::default();
        let (headers, details) = (headers.build_with_hasher(RandomState::default()), details.build());
        let records = Arc::new(Self { mesh, store, headers, details, writes, in_doubt, committed, learned });
        let this = records.clone();
        records.mesh.serve(Method::Task, move |_, task, _| this.learn(task));
        records
    }

    /// The task as it is stored now.
    pub async fn load(&self, id: &TaskId) -> Result<(Arc<TaskHeader>, Arc<TaskDetails>)> {
        let (task, details) = loop {
            match self.store.task(id).await? {
                Some(stored) => break stored,
                None if may_be_unstored(id) => tokio::time::sleep(RECHECK).await,
                None => return Err(Error::unknown_task(id)),
            }
        };
        let (task, details) = (Arc::new(task), Arc::new(details));
        // Even over a higher version, as after the store has been restored from a backup.
        let known = self.headers.get(id);
        self.headers.insert(id.clone(), task.clone());
        self.remember_details(&task, &details);
        if known.is_some_and(|known| known.version < task.version) {
            self.learned.tell(&task);
        }
        Ok((task, details))
    }

    pub async fn find(&self, query: TaskQuery<'_>, limit: usize) -> Result<Vec<Arc<TaskHeader>>> {
        Ok(self.store.tasks(query, limit).await?.into_iter().map(Arc::new).collect())
    }

    /// The task as it was at some time, if this node knows all of it.
    pub fn guess(&self, id: &TaskId) -> Option<(Arc<TaskHeader>, Arc<TaskDetails>)> {
        let task = self.headers.get(id)?;
        self.known_details(&task).map(|details| (task, details))
    }

    /// The header as it was at some time, which is enough to tell whose it is.
    pub async fn recall(&self, id: &TaskId) -> Result<Arc<TaskHeader>> {
        match self.headers.get(id) {
            Some(task) => Ok(task),
            None => Ok(self.load(id).await?.0),
        }
    }

    /// Those of this header, or of a later one.
    pub async fn details(&self, task: &TaskHeader) -> Result<Arc<TaskDetails>> {
        match self.known_details(task) {
            Some(details) => Ok(details),
            None => Ok(self.load(&task.id).await?.1),
        }
    }

    fn known_details(&self, task: &TaskHeader) -> Option<Arc<TaskDetails>> {
        match task.details_version {
            0 => Some(Arc::default()),
            version => self.details.get(&(task.id.clone(), version)).map(|cached| cached.details),
        }
    }

    fn remember_details(&self, task: &TaskHeader, details: &Arc<TaskDetails>) {
        if task.details_version > 0 {
            let bytes = RECORD_BYTES + crate::model::json::encode(details).len();
            let cached = CachedDetails { details: details.clone(), bytes };
            self.details.insert((task.id.clone(), task.details_version), cached);
        }
    }

    /// Notes a header, and returns the newest that this node knows of the task.
    pub fn remember(&self, task: Arc<TaskHeader>) -> Arc<TaskHeader> {
        self.headers.get(&task.id).filter(|known| known.version >= task.version).unwrap_or_else(|| {
            if task.version > 0 {
                self.headers.insert(task.id.clone(), task.clone());
            }
            task
        })
    }

    /// The same, for one that is not worth keeping.
    pub fn newest(&self, task: Arc<TaskHeader>) -> Arc<TaskHeader> {
        self.headers.get(&task.id).filter(|known| known.version >= task.version).unwrap_or(task)
    }

    fn learn(&self, task: Arc<TaskHeader>) {
        self.learned.tell(&self.remember(task));
    }

    /// Stores the next version of a task, and only then announces it. `None` means that another write came first.
    /// Give `details` if they have changed. `after` is the number of the last event before this version.
    pub async fn write(
        self: &Arc<Self>,
        mut task: TaskHeader,
        details: Option<TaskDetails>,
        after: u64,
    ) -> Result<Option<Arc<TaskHeader>>> {
        if let Some(details) = &details {
            task.details_version = if *details == TaskDetails::default() { 0 } else { task.version };
        }
        let written = self.writes.submit((), TaskRow::new(&task, details.as_ref()), self, Self::write_all).await;
        if !written.inspect_err(|_| _ = self.in_doubt.lock().insert(task.id.clone()))? {
            return Ok(None);
        }
        if let Some(details) = details {
            self.remember_details(&task, &Arc::new(details));
        }
        task.log.tail.shrink_to_fit();
        let task = Arc::new(task);
        self.announce(&task);
        self.committed.tell(&Commit { task: task.clone(), after });
        Ok(Some(task))
    }

    async fn write_all(self: Arc<Self>, (): (), rows: Vec<TaskRow>) -> Result<Vec<Result<bool>>> {
        self.store.put_tasks(rows).await
    }

    fn announce(&self, task: &Arc<TaskHeader>) {
        let holders = task.held_at().into_iter().chain(task.attempt.former.last().copied());
        let mut nodes: Vec<_> = task.watchers.iter().copied().chain(holders.map(|address| address.node)).collect();
        nodes.retain(|node| *node != self.mesh.me());
        nodes.sort_unstable();
        nodes.dedup();
        self.mesh.tell(nodes, Method::Task, task);
        self.learn(task.clone());
    }

    /// Announces the tasks whose writes failed, in case those took effect. It also frees what the caches no longer need.
    pub async fn settle_doubts(&self) -> Result<()> {
        self.headers.run_pending_tasks();
        self.details.run_pending_tasks();
        let ids: Vec<_> = self.in_doubt.lock().iter().cloned().collect();
        for some in ids.chunks(PAGE) {
            self.find(TaskQuery::Ids(some), PAGE).await?.iter().for_each(|task| self.announce(task));
            let mut in_doubt = self.in_doubt.lock();
            some.iter().for_each(|id| _ = in_doubt.remove(id));
        }
        Ok(())
    }
}
