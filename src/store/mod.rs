//! The port to all that must last.
//!
//! A write that returns `Ok` is journaled, by a majority where there are replicas, and every later read sees it.
//! One that fails may still have taken effect. A message or a task that a read returns is journaled too.
//! Each record changes atomically, but a batch does not.

mod change_log;
mod files;
mod mongo;
mod sqlite;
mod tasks;

use std::time::Duration;

use async_trait::async_trait;
use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    change_log::{Change, ChangeLog, Missed},
    files::StoredFiles,
    mongo::{MongoSettings, MongoStore},
    sqlite::SqliteStore,
    tasks::{
        Format1Task, Listing, QueueQuery, SEGMENT_BYTES, SegmentQuery, SegmentRow, TaskQuery, TaskRow, Tasks, Upgrades,
    },
};
use crate::model::{
    AgentId, AgentKey, Error, NodeId, Result, Timestamp, UserId,
    agent::Profile,
    json,
    message::{MessageNumber, MessageOutcome, MessageRef, StoredMessage},
    user::{User, UserChange},
};

/// The format of what this build stores.
pub const FORMAT: i64 = 2;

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
pub trait Store: Users + Profiles + Mail + Tasks + Upgrades + Records + StoredFiles {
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

/// How many events or segments are read at once, and how many bytes.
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
