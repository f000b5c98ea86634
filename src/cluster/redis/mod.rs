//! The cluster on Redis or Valkey.
//!
//! | Name, after the prefix | Kind | Holds |
//! |---|---|---|
//! | `inbox:NODE` | channel | batches for one node |
//! | `presence:NODE` | hash | each address that the node owns with its agent, and `revision` |
//! | `nodes` | sorted set | when each node last answered the roll |
//! | `leader` | string | the node that runs the Decision Agent |

mod publisher;
mod supervisor;
mod target;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use async_trait::async_trait;
use redis::{RedisError, RedisResult, Script};
use supervisor::Supervisor;
use target::{Connection, Target};

use super::{Cluster, Inbox, PRESENCE_LIFE, PresenceUpdate};
use crate::model::{Address, Error, NodeId, Result};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(2);
const REVISION: &str = "revision";

static ROLL_CALL: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("roll_call.lua")));
static LEASE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lease.lua")));

pub struct RedisCluster {
    me: NodeId,
    prefix: String,
    supervisor: Arc<Supervisor>,
}

impl RedisCluster {
    /// Checks the URL. Nothing connects before [`Cluster::listen`].
    pub fn new(url: &str, prefix: &str, me: NodeId) -> anyhow::Result<Self> {
        let supervisor = Supervisor::new(Target::parse(url)?, format!("{prefix}:inbox:{me}"));
        Ok(Self { me, prefix: prefix.to_owned(), supervisor })
    }

    fn presence_key(&self, node: NodeId) -> String {
        format!("{}:presence:{node}", self.prefix)
    }

    async fn run<T, F: Future<Output = RedisResult<T>>>(&self, command: impl FnOnce(Connection) -> F) -> Result<T> {
        let connection = self.supervisor.connections.read().as_ref().map(|connections| connections.commands.clone());
        let away = || Error::unavailable("Redis is unavailable");
        let outcome = tokio::time::timeout(COMMAND_TIMEOUT, command(connection.ok_or_else(away)?)).await;
        outcome.map_err(timed_out).flatten().map_err(|error| {
            if self.is_connected() {
                tracing::warn!("a Redis command failed: {error}");
            }
            // A cluster connection finds its own way to a shard that moved.
            if !matches!(self.supervisor.target, Target::Cluster(_)) {
                self.supervisor.failure.notify_waiters();
            }
            away()
        })
    }

    async fn script<T: redis::FromRedisValue>(&self, script: &Script, key: &str, span: Duration) -> Result<T> {
        let mut call = script.key(format!("{}:{key}", self.prefix));
        call.arg(self.me.to_string()).arg(span.as_millis() as u64);
        self.run(|mut redis| async move { call.invoke_async(&mut redis).await }).await
    }

    async fn query<T: redis::FromRedisValue>(&self, pipeline: &redis::Pipeline) -> Result<T> {
        self.run(|mut redis| async move { pipeline.query_async(&mut redis).await }).await
    }
}

#[async_trait]
impl Cluster for RedisCluster {
    async fn listen(&self, inbox: Inbox) -> Result<()> {
        let started = self.supervisor.clone().start(inbox).await;
        started.map_err(|error| {
            Error::unavailable(format!("cannot use Redis at {}: {error}", self.supervisor.target.hosts()))
        })
    }

    async fn publish(&self, to: NodeId, batch: Vec<u8>) {
        self.supervisor.publish(&format!("{}:inbox:{to}", self.prefix), &batch).await;
    }

    fn is_connected(&self) -> bool {
        self.supervisor.is_connected()
    }

    async fn round_trip(&self) -> bool {
        self.supervisor.round_trip().await
    }

    async fn roll_call(&self, within: Duration) -> Result<Vec<NodeId>> {
        let nodes: Vec<String> = self.script(&ROLL_CALL, "nodes", within).await?;
        Ok(nodes.iter().filter_map(|node| node.parse().ok()).collect())
    }

    async fn update_presence(&self, PresenceUpdate { put, remove, step }: PresenceUpdate) -> Result<u64> {
        let (key, mut pipeline) = (self.presence_key(self.me), redis::pipe());
        pipeline.atomic();
        if !put.is_empty() {
            let entries: Vec<_> = put.into_iter().map(|(address, entry)| (address.to_string(), entry)).collect();
            pipeline.cmd("HSET").arg(&key).arg(entries).ignore();
        }
        if !remove.is_empty() {
            pipeline.hdel(&key, remove.iter().map(Address::to_string).collect::<Vec<_>>()).ignore();
        }
        pipeline.hincr(&key, REVISION, step).pexpire(&key, PRESENCE_LIFE.as_millis() as i64).ignore();
        self.query(&pipeline).await.map(|(revision,)| revision)
    }

    async fn clear_presence(&self) -> Result<()> {
        self.query(redis::pipe().unlink(self.presence_key(self.me))).await
    }

    async fn presence(&self, node: NodeId) -> Result<(u64, Vec<String>)> {
        let (key, mut entries, mut lowest, mut cursor) = (self.presence_key(node), HashMap::new(), u64::MAX, 0);
        loop {
            let mut page = redis::pipe();
            page.atomic().hget(&key, REVISION).cmd("HSCAN").arg(&key).arg(cursor).arg("COUNT").arg(1000);
            let (revision, (next, found)): (Option<u64>, (u64, HashMap<String, String>)) = self.query(&page).await?;
            entries.extend(found);
            (lowest, cursor) = (lowest.min(revision.unwrap_or(0)), next);
            if cursor == 0 {
                entries.remove(REVISION);
                return Ok((lowest, entries.into_values().collect()));
            }
        }
    }

    async fn claim_lease(&self, life: Duration) -> Result<NodeId> {
        let holder: String = self.script(&LEASE, "leader", life).await?;
        holder.parse().map_err(|_| Error::unavailable("another program uses this Redis prefix"))
    }

    async fn release_lease(&self) -> Result<()> {
        self.script(&LEASE, "leader", Duration::ZERO).await
    }
}

fn timed_out(_: tokio::time::error::Elapsed) -> RedisError {
    std::io::Error::from(std::io::ErrorKind::TimedOut).into()
}
