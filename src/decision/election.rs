//! Keeps asking for the lease, and knows who has it.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::lease::{LIFE, Lease, RENEWAL};
use crate::{
    cluster::Cluster,
    model::NodeId,
    queue::{Listeners, every},
};

pub struct Election {
    me: NodeId,
    cluster: Arc<dyn Cluster>,
    lease: Mutex<Lease>,
    pub changes: Listeners<Option<NodeId>>,
}

impl Election {
    pub fn new(me: NodeId, cluster: Arc<dyn Cluster>) -> Arc<Self> {
        Arc::new(Self { me, cluster, lease: Mutex::default(), changes: Listeners::default() })
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.lease.lock().holder(Instant::now())
    }

    /// By this node's own clock, so a node that was paused does not believe that it still leads.
    pub fn leads(&self) -> bool {
        self.leader() == Some(self.me)
    }

    pub async fn claim(&self) {
        let asked = Instant::now();
        if let Ok(holder) = self.cluster.claim_lease(LIFE).await {
            self.lease.lock().answered(holder, asked);
        }
    }

    /// Stands until `resign`, then hands the lease over.
    pub async fn run(self: Arc<Self>, resign: CancellationToken) {
        let (mut ticker, mut known) = (every(RENEWAL), None);
        while resign.run_until_cancelled(ticker.tick()).await.is_some() {
            self.claim().await;
            if std::mem::replace(&mut known, self.leader()) != known {
                if self.leads() {
                    tracing::info!("this node runs the Decision Agent");
                }
                self.changes.tell(&known);
            }
        }
        self.lease.lock().forget(self.me);
        _ = self.cluster.release_lease().await;
    }
}
