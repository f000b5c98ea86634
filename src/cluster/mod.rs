//! The port to what nodes share but can state again: the bus, the roll of nodes, presence and the lease.
//!
//! Any of it may be lost at any moment, and a call that failed may still have taken effect.

mod memory;
mod redis;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;

pub use self::{memory::MemoryCluster, redis::RedisCluster};
use crate::model::{Address, NodeId, Result};

/// How long a node's presence outlives its last amendment.
pub const PRESENCE_LIFE: Duration = Duration::from_secs(15);

/// Takes each batch that is published to this node. It must not block.
pub type Inbox = Arc<dyn Fn(Bytes) + Send + Sync>;

/// A change to the addresses that this node owns.
#[derive(Debug, Default)]
pub struct PresenceUpdate {
    pub put: Vec<(Address, String)>,
    pub remove: Vec<Address>,
    /// Added to the revision. The revision starts from 0 again when presence is lost, which is how a loss shows.
    pub step: u64,
}

/// One node's handle on the cluster.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Subscribes this node, and keeps it subscribed through any outage.
    async fn listen(&self, inbox: Inbox) -> Result<()>;

    /// At most once, with no receipt. Batches that do arrive keep their order.
    async fn publish(&self, to: NodeId, batch: Vec<u8>);

    /// Whether something that this node published to itself has come back within the last second.
    fn is_connected(&self) -> bool;

    /// Whether something that this node publishes to itself now comes back.
    async fn round_trip(&self) -> bool;

    /// Answers the roll, and lists the nodes that did so `within` this long.
    async fn roll_call(&self, within: Duration) -> Result<Vec<NodeId>>;

    /// Changes this node's presence, renews its life, and returns its revision.
    async fn update_presence(&self, update: PresenceUpdate) -> Result<u64>;

    async fn clear_presence(&self) -> Result<()>;

    /// A node's entries, and the lowest revision that it had while they were read.
    async fn presence(&self, node: NodeId) -> Result<(u64, Vec<String>)>;

    /// Takes the lease if it is free, renews it if it is this node's, and returns its holder.
    /// A failover can leave two holders for a while.
    async fn claim_lease(&self, life: Duration) -> Result<NodeId>;

    /// Frees the lease if it is this node's.
    async fn release_lease(&self) -> Result<()>;
}
