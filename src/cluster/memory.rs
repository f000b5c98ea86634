//! The cluster within one process.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Cluster, Inbox, PresenceUpdate};
use crate::model::{Address, NodeId, Result};

pub struct MemoryCluster {
    me: NodeId,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    inboxes: HashMap<NodeId, Inbox>,
    roll: HashMap<NodeId, Instant>,
    presence: HashMap<NodeId, (u64, HashMap<Address, String>)>,
    lease: Option<(NodeId, Instant)>,
}

impl MemoryCluster {
    pub fn new(me: NodeId) -> Self {
        Self { me, shared: Arc::default() }
    }

    /// Another node's handle on the same cluster.
    pub fn join(&self, me: NodeId) -> Self {
        Self { me, shared: self.shared.clone() }
    }
}

#[async_trait]
impl Cluster for MemoryCluster {
    async fn listen(&self, inbox: Inbox) -> Result<()> {
        self.shared.lock().inboxes.insert(self.me, inbox);
        Ok(())
    }

    async fn publish(&self, to: NodeId, batch: Vec<u8>) {
        let inbox = self.shared.lock().inboxes.get(&to).cloned();
        if let Some(inbox) = inbox {
            inbox(batch.into());
        }
    }

    fn is_connected(&self) -> bool {
        true
    }

    async fn round_trip(&self) -> bool {
        true
    }

    async fn roll_call(&self, within: Duration) -> Result<Vec<NodeId>> {
        let roll = &mut self.shared.lock().roll;
        roll.retain(|_, answered| answered.elapsed() < within);
        roll.insert(self.me, Instant::now());
        Ok(roll.keys().copied().collect())
    }

    async fn update_presence(&self, update: PresenceUpdate) -> Result<u64> {
        let mut shared = self.shared.lock();
        let (revision, entries) = shared.presence.entry(self.me).or_default();
        entries.extend(update.put);
        update.remove.iter().for_each(|address| _ = entries.remove(address));
        *revision += update.step;
        Ok(*revision)
    }

    async fn clear_presence(&self) -> Result<()> {
        self.shared.lock().presence.remove(&self.me);
        Ok(())
    }

    async fn presence(&self, node: NodeId) -> Result<(u64, Vec<String>)> {
        let (revision, entries) = self.shared.lock().presence.get(&node).cloned().unwrap_or_default();
        Ok((revision, entries.into_values().collect()))
    }

    async fn claim_lease(&self, life: Duration) -> Result<NodeId> {
        let lease = &mut self.shared.lock().lease;
        lease.take_if(|(holder, until)| *holder == self.me || *until <= Instant::now());
        Ok(lease.get_or_insert((self.me, Instant::now() + life)).0)
    }

    async fn release_lease(&self) -> Result<()> {
        self.shared.lock().lease.take_if(|(holder, _)| *holder == self.me);
        Ok(())
    }
}
