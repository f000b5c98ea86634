//! The store's port for tasks, and the fields by which it finds them.

use std::ops::RangeInclusive;

use async_trait::async_trait;

use crate::model::{
    AgentKey, ContextId, NodeId, Result, TaskId, Timestamp, UserId,
    a2a::TaskState,
    json, limits,
    task::{Event, Segment, TaskDetails, TaskHeader, TaskQueue},
};

/// The most JSON that one segment may hold.
pub const SEGMENT_BYTES: usize = 15 << 20;

/// One caller's tasks with one agent, or some of them.
#[derive(Debug, Clone)]
pub struct Listing {
    pub agent: AgentKey,
    pub caller: UserId,
    pub context: Option<ContextId>,
    pub state: Option<TaskState>,
    /// The earliest time of their status.
    pub since: Option<Timestamp>,
}

/// What the tasks of one listing share, as one short value to index.
pub(super) fn listing_key(agent: &AgentKey, caller: &UserId) -> String {
    format!("{}/{caller}", agent.incarnation)
}

#[derive(Debug, Clone, Copy)]
pub enum TaskQuery<'a> {
    Ids(&'a [TaskId]),
    Key(&'a str),
    /// By the time of their status and their id, newest first.
    Listed {
        listing: &'a Listing,
        after: Option<&'a (Timestamp, TaskId)>,
    },
    /// By their ids, newest first: a caller's, or everyone's.
    Recent {
        caller: Option<&'a UserId>,
        before: Option<&'a TaskId>,
    },
    /// By their ids, oldest first.
    Queued {
        queues: &'a [TaskQueue],
        after: Option<&'a TaskId>,
    },
    /// Those whose result one of these agents has yet to read, by their ids.
    OwedTo {
        agents: &'a [AgentKey],
        after: Option<&'a TaskId>,
    },
    /// Those with webhooks still to call, and a webhook node that is none of these.
    WebhookNodeNotAmong(&'a [NodeId]),
    /// Soonest first.
    DueBy(Timestamp),
}

#[derive(Debug, Clone, Copy)]
pub enum QueueQuery<'a> {
    Of(&'a [AgentKey]),
    /// The next ones by name, as far as this many tasks reach. The last may be longer than it is said to be.
    After {
        queue: Option<&'a TaskQueue>,
        tasks: usize,
    },
}

#[derive(Debug, Clone)]
pub enum SegmentQuery {
    /// Those whose first event has one of these numbers, in order.
    Starting(RangeInclusive<u64>),
    /// The last one that starts no later than this.
    LastBy(u64),
}

/// A version of a task, encoded, with each field that an index needs.
#[derive(Debug, Clone)]
pub struct TaskRow {
    pub(super) id: TaskId,
    pub(super) version: i64,
    pub(super) due: Timestamp,
    pub(super) state: String,
    pub(super) status_at: Timestamp,
    pub(super) queue: Option<String>,
    pub(super) webhook_node: Option<String>,
    pub(super) owed_to: Option<String>,
    pub(super) header: String,
    /// `None` keeps what is stored.
    pub(super) details: Option<String>,
    /// Only in the first version.
    pub(super) fixed: Option<FixedFields>,
}

#[derive(Debug, Clone)]
pub(super) struct FixedFields {
    pub listing: String,
    pub context: ContextId,
    pub caller: UserId,
    /// With the time until which it stays taken.
    pub key: Option<(String, Timestamp)>,
}

impl TaskRow {
    /// Give `details` only if they have changed.
    pub fn new(task: &TaskHeader, details: Option<&TaskDetails>) -> Self {
        let fixed = || FixedFields {
            listing: listing_key(&task.agent, &task.caller),
            context: task.context_id.clone(),
            caller: task.caller.clone(),
            key: task.key.clone().map(|key| (key, task.created_at + limits::IDEMPOTENCY_KEY_LIFE)),
        };
        Self {
            id: task.id.clone(),
            version: task.version as i64,
            due: task.due,
            state: task.state.name(),
            status_at: task.status_at,
            queue: task.queue().map(|queue| queue.to_string()),
            webhook_node: task.webhook_node().map(|node| node.to_string()),
            owed_to: task.owed_to().map(AgentKey::to_string),
            header: json::encode(task),
            details: details.map(json::encode),
            fixed: (task.version == 1).then(fixed),
        }
    }

    pub fn bytes(&self) -> usize {
        self.header.len() + self.details.as_ref().map_or(0, String::len)
    }
}

/// A segment, encoded.
#[derive(Debug, Clone)]
pub struct SegmentRow {
    pub(super) task: TaskId,
    pub(super) series: u64,
    pub(super) first: u64,
    pub(super) json: String,
    /// When to look whether its task was ever stored.
    pub check_at: Option<Timestamp>,
}

impl SegmentRow {
    pub fn new(task: &TaskId, series: u64, segment: &Segment) -> Self {
        Self { task: task.clone(), series, first: segment.first, json: json::encode(segment), check_at: None }
    }

    pub fn bytes(&self) -> usize {
        self.json.len()
    }
}

/// The key of a segment. Those of a task, and within them those of a series, are one range in the order of their events.
pub(super) fn segment_key(task: &TaskId, series: u64, first: u64) -> String {
    format!("{task}/{series:016x}/{first:016x}")
}

pub(super) fn segment_keys(task: &TaskId) -> RangeInclusive<String> {
    segment_key(task, 0, 0)..=segment_key(task, u64::MAX, u64::MAX)
}

pub(super) fn task_of_segment(key: &str) -> Option<TaskId> {
    key.split_once('/')?.0.parse().ok()
}

#[async_trait]
pub trait Tasks: Send + Sync {
    /// Writes each row if the stored task is the version before, or if it is version 1 and its id and key are free.
    /// For each, says whether it was written. One that cannot be written fails alone.
    async fn put_tasks(&self, rows: Vec<TaskRow>) -> Result<Vec<Result<bool>>>;

    /// A header and its details, as they were at one moment.
    async fn task(&self, id: &TaskId) -> Result<Option<(TaskHeader, TaskDetails)>>;

    /// At most `limit` headers.
    async fn tasks(&self, query: TaskQuery<'_>, limit: usize) -> Result<Vec<TaskHeader>>;

    /// The queues that are not empty, in the order of their names, with their lengths.
    async fn task_queues(&self, query: QueueQuery<'_>) -> Result<Vec<(TaskQueue, u64)>>;

    async fn count_tasks(&self, listing: &Listing) -> Result<u64>;

    /// Keeps events outside their header. Doing so twice is harmless.
    async fn archive_events(&self, task: &TaskId, events: &[Event]) -> Result<()>;

    /// The first archived events after number `after`, in order: at least one, if there is one.
    async fn events(&self, task: &TaskId, after: u64) -> Result<Vec<Event>>;

    /// Adds each segment unless its place is taken, and says whether it was added. One that cannot be written fails alone.
    async fn add_segments(&self, rows: Vec<SegmentRow>) -> Result<Vec<Result<bool>>>;

    /// At least one, if there is one.
    async fn segments(&self, task: &TaskId, series: u64, query: SegmentQuery) -> Result<Vec<Segment>>;

    /// Deletes a series that no header came to refer to.
    async fn delete_series(&self, task: &TaskId, series: u64) -> Result<()>;

    /// Deletes the segments whose time to be checked has come, and whose task is not stored.
    async fn purge_segments(&self, now: Timestamp) -> Result<()>;

    /// Deletes tasks with their events and segments.
    async fn delete_tasks(&self, ids: &[TaskId]) -> Result<()>;

    /// Gives a context to `user` unless it has an owner, and returns its owner.
    async fn claim_context(&self, agent: &AgentKey, context: &ContextId, user: &UserId) -> Result<UserId>;

    async fn forget_contexts(&self, agents: &[AgentKey]) -> Result<()>;

    /// Those of these tasks that are stored.
    async fn existing_tasks(&self, ids: &[TaskId]) -> Result<Vec<TaskId>> {
        Ok(self.tasks(TaskQuery::Ids(ids), ids.len().max(1)).await?.into_iter().map(|task| task.id).collect())
    }
}

/// A task as format 1 stored it.
pub struct Format1Task {
    pub record: String,
    pub summary: String,
}

/// The way from format 1 to format 2. Each step may be done again, and by two nodes at once.
#[async_trait]
pub trait Upgrades: Send + Sync {
    async fn is_upgraded(&self) -> Result<bool>;

    /// From now on a release that knows only format 1 refuses the store.
    async fn begin_upgrade(&self) -> Result<()>;

    /// The next tasks that are still in format 1, by their ids: at least one, if there is one.
    async fn format_1_tasks(&self, after: Option<&TaskId>) -> Result<Vec<Format1Task>>;

    /// Writes each row in the place of its task, if that is still in format 1.
    async fn replace_format_1_tasks(&self, rows: Vec<TaskRow>) -> Result<()>;

    /// Removes what only format 1 needed.
    async fn finish_upgrade(&self) -> Result<()>;
}
