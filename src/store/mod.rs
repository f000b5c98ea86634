//! The port to all that must last.
//!
//! A write that returns `Ok` is journaled, by a majority where there are replicas, and every later read sees it.
//! One that fails may still have taken effect. A message or a task that a read returns is journaled too.
//! Each record changes atomically, but a batch does not.

mod change_log;
mod mongo;
mod sqlite;

use std::time::Duration;

use async_trait::async_trait;
use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    change_log::{Change, ChangeLog, Missed},
    mongo::{MongoSettings, MongoStore},
    sqlite::SqliteStore,
};
use crate::model::{
    Address, AgentId, AgentKey, ContextId, Error, NodeId, Result, TaskId, Timestamp, UserId,
    a2a::TaskState,
    agent::Profile,
    json,
    message::{MessageNumber, MessageOutcome, MessageRef, StoredMessage},
    task::{Event, TaskBrief, TaskRecord, TaskSummary},
    user::{User, UserChange},
};

/// The format of what this build stores.
pub const FORMAT: i64 = 1;

fn check_format(found: i64) -> anyhow::Result<()> {
    anyhow::ensure!(
        found <= FORMAT,
        "its data is in format {found}, but this a2a-router reads up to {FORMAT}; upgrade it"
    );
    Ok(())
}

fn away() -> Error {
    Error::unavailable("the store is unavailable; try again")
}

/// A node's sign of life.
#[derive(Debug, Clone, PartialEq)]
pub struct Heartbeat {
    pub node: NodeId,
    pub name: String,
    /// Whether it has heard the other nodes, and serves.
    pub joined: bool,
    /// Whether its bus works.
    pub hears: bool,
}

#[async_trait]
pub trait Store: Users + Profiles + Mail + Tasks + Records {
    /// Whether the last call got an answer.
    fn is_healthy(&self) -> bool;

    /// Reserves `count` numbers and returns the first. They only ever rise.
    async fn take_numbers(&self, count: u64) -> Result<u64>;

    /// Records a heartbeat, and lists those that were made `within` this long, by the store's clock.
    async fn beat(&self, beat: Heartbeat, within: Duration) -> Result<Vec<Heartbeat>>;

    /// Frees the idempotency keys, and deletes the settled messages, whose time has come.
    async fn purge(&self, now: Timestamp) -> Result<()>;
}

#[async_trait]
pub trait Users: Send + Sync {
    /// Up to two users who have this token, in plain or as `hash`.
    async fn users_with_token(&self, token: &str, hash: &str) -> Result<Vec<User>>;

    /// All users, or those `among` these.
    async fn users(&self, among: Option<&[UserId]>) -> Result<Vec<User>>;
    /// Returns false, and changes nothing, if the id is taken.
    async fn add_user(&self, user: &User) -> Result<bool>;
    /// Returns whether there is such a user.
    async fn change_user(&self, id: &UserId, change: UserChange) -> Result<bool>;
}

#[async_trait]
pub trait Profiles: Send + Sync {
    /// Writes each profile, unless the stored one has another owner or a higher generation. A stored incarnation
    /// is kept, with its time. Returns what is then stored for those ids, in any order.
    async fn claim_profiles(&self, profiles: &[Profile]) -> Result<Vec<Profile>>;

    /// A page in the order of ids.
    async fn profiles_after(&self, after: Option<&AgentId>, limit: usize) -> Result<Vec<Profile>>;

    async fn profiles(&self, ids: &[AgentId]) -> Result<Vec<Profile>>;

    /// Deletes each profile, unless it has since reached a higher generation.
    async fn remove_profiles(&self, profiles: &[(AgentId, u64)]) -> Result<()>;
}

/// Messages of up to this many bytes together may be stored as one.
pub const BUCKET_BYTES: usize = 16 << 10;

/// Which pending messages to drop.
#[derive(Debug, Clone, Copy)]
pub enum MessageSelection<'a> {
    In(&'a [AgentKey]),
    AcceptedBefore(Timestamp),
    /// One that is larger than [`BUCKET_BYTES`].
    Large(MessageNumber),
}

#[async_trait]
pub trait Mail: Send + Sync {
    /// Adds messages in order. For each, says whether it was added, which it is not if its key is taken.
    async fn add_messages(&self, messages: &[&StoredMessage]) -> Result<Vec<bool>>;

    async fn message_with_key(&self, key: &str) -> Result<Option<MessageRef>>;

    /// The first pending messages but for those in `skip`, with their frames, until `count` or `bytes` is reached.
    async fn messages(
        &self,
        mailbox: &AgentKey,
        skip: &[MessageNumber],
        count: usize,
        bytes: usize,
    ) -> Result<Vec<(MessageNumber, String)>>;

    /// The number of pending messages, and their bytes.
    async fn mailbox_size(&self, mailbox: &AgentKey) -> Result<[u64; 2]>;

    /// Those of these mailboxes that have pending messages.
    async fn mailboxes(&self, among: &[AgentKey]) -> Result<Vec<AgentKey>>;

    /// The next mailboxes with pending messages, in the order of their keys as text: at most `limit`, and at least
    /// one if there is one.
    async fn mailboxes_after(&self, after: Option<&AgentKey>, limit: usize) -> Result<Vec<AgentKey>>;

    /// Changes whenever the oldest pending messages leave, at next to no cost.
    async fn mailbox_head(&self, mailbox: &AgentKey) -> Result<Option<MessageNumber>>;

    /// Deletes pending messages, each only from the mailbox named. Their keys stay taken.
    async fn confirm_messages(&self, messages: &[(&AgentKey, &[MessageNumber])]) -> Result<()>;

    /// Deletes pending messages, but remembers the reason `until` then.
    async fn drop_messages(&self, which: MessageSelection<'_>, reason: &str, until: Timestamp) -> Result<()>;

    /// A message's sender and outcome. A confirmed one may have left no trace.
    async fn message_outcome(&self, id: MessageNumber) -> Result<Option<(UserId, MessageOutcome)>>;
}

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
fn listing_key(agent: &AgentKey, caller: &UserId) -> String {
    format!("{}/{caller}", agent.incarnation)
}

#[derive(Debug, Clone, Copy)]
pub enum TaskQuery<'a> {
    /// By the time of their status and their id, newest first.
    Listed {
        listing: &'a Listing,
        after: Option<&'a (Timestamp, TaskId)>,
        limit: usize,
    },
    /// Those with webhooks still to call, and a webhook node that is none of these.
    WebhookNodeNotAmong(&'a [NodeId]),
    Ids(&'a [TaskId]),
    Key(&'a str),
    /// The oldest waiting tasks of an agent that have no holder, or this one.
    Waiting {
        agent: &'a AgentKey,
        holder: Address,
        limit: usize,
    },
    /// Those whose result one of these agents has yet to read.
    OwedTo(&'a [AgentKey]),
    Due {
        by: Timestamp,
        limit: usize,
    },
}

#[async_trait]
pub trait Tasks: Send + Sync {
    /// Writes each record if the stored one is the version before, or if it is version 1 and its key is free.
    /// For each, says whether it was written.
    async fn put_tasks(&self, tasks: &[&TaskRecord]) -> Result<Vec<bool>>;

    async fn tasks(&self, query: TaskQuery<'_>) -> Result<Vec<TaskRecord>>;

    /// By their ids, newest first: a caller's, or everyone's.
    async fn task_summaries(
        &self,
        caller: Option<&UserId>,
        before: Option<&TaskId>,
        limit: usize,
    ) -> Result<Vec<TaskSummary>>;

    /// The tasks that have not ended: all, or those of these `agents`.
    async fn open_tasks(&self, agents: Option<&[AgentKey]>) -> Result<Vec<TaskBrief>>;

    async fn count_tasks(&self, listing: &Listing) -> Result<u64>;

    async fn count_open_tasks(&self, agent: &AgentKey) -> Result<u64>;

    /// Keeps events outside their record. Doing so twice is harmless.
    async fn archive_events(&self, task: &TaskId, events: &[Event]) -> Result<()>;

    /// The first archived events after number `after`, in order: at least one, if there is one.
    async fn events(&self, task: &TaskId, after: u64) -> Result<Vec<Event>>;

    /// Deletes tasks with their events.
    async fn delete_tasks(&self, ids: &[TaskId]) -> Result<()>;

    /// Gives a context to `user` unless it has an owner, and returns its owner.
    async fn claim_context(&self, agent: &AgentKey, context: &ContextId, user: &UserId) -> Result<UserId>;

    async fn forget_contexts(&self, agents: &[AgentKey]) -> Result<()>;
}

#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    pub id: String,
    /// Another at each write.
    pub stamp: i64,
    pub json: String,
}

/// What is read whole and changes seldom: JSON by its kind and id, and bytes by their key.
#[async_trait]
pub trait Records: Send + Sync {
    /// Writes a `new` stamp and JSON, or else deletes, if the stored stamp is `old`. Says whether it was.
    async fn swap_record(&self, kind: &str, id: &str, old: Option<i64>, new: Option<(i64, String)>) -> Result<bool>;

    async fn records(&self, kind: &str, ids: &[String]) -> Result<Vec<Record>>;

    /// A page in the order of ids.
    async fn records_after(&self, kind: &str, after: &str, limit: usize) -> Result<Vec<Record>>;

    /// A page in the reverse order of ids.
    async fn records_before(&self, kind: &str, before: &str, limit: usize) -> Result<Vec<Record>>;
    async fn delete_records_before(&self, kind: &str, before: &str) -> Result<()>;
    /// The id and the stamp of each record.
    async fn stamps(&self, kind: &str) -> Result<Vec<(String, i64)>>;
    /// A blob never changes, so one whose key is taken is left out. Together they are at most 15 MiB.
    async fn put_blobs(&self, blobs: Vec<(String, Vec<u8>)>) -> Result<()>;

    async fn blobs(&self, keys: &[String]) -> Result<Vec<(String, Vec<u8>)>>;

    async fn delete_blobs(&self, keys: &[String]) -> Result<()>;
}

/// Replaces a record with what `change` makes of it, and tries again whenever another writer came between.
pub async fn amend<T: Serialize + DeserializeOwned>(
    store: &dyn Store,
    kind: &str,
    id: &str,
    mut change: impl FnMut(Option<T>) -> Result<Option<T>>,
) -> Result<Option<T>> {
    const TRIES: usize = 50;
    for _ in 0..TRIES {
        let old = store.records(kind, &[id.to_owned()]).await?.pop();
        let new = change(old.as_ref().map(|old| json::parse(&old.json, kind)).transpose()?)?;
        let stamped = new.as_ref().map(|new| (rand::random(), json::encode(new)));
        if (old.is_none() && new.is_none()) || store.swap_record(kind, id, old.map(|old| old.stamp), stamped).await? {
            return Ok(new);
        }
    }
    Err(Error::unavailable(format!("the {kind} is being changed too often; try again")))
}

/// How much [`Tasks::events`] reads at once.
const EVENT_PAGE: (usize, usize) = (1000, 4 << 20);

/// Counts the bytes of a page, which ends with the item that reaches the limit.
struct PageBudget {
    left: usize,
}

impl PageBudget {
    fn new(bytes: usize) -> Self {
        Self { left: bytes }
    }

    fn fits(&mut self, bytes: usize) -> bool {
        let fits = self.left > 0;
        self.left = self.left.saturating_sub(bytes);
        fits
    }
}
