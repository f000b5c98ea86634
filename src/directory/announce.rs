//! Announces this node's addresses: first in Redis, then to the other nodes. If Redis loses them, it writes them all again.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};

use super::{Directory, Presence, Registration, Update};
use crate::{
    cluster::PresenceUpdate,
    mesh::{CLUSTER_WAIT, Method},
    model::{Address, NodeId, Result, json},
    queue::{Job, every},
};

const CHECK: Duration = Duration::from_millis(500);
/// Each full announcement raises the revision by this, far more than a hash that was lost can count up to.
const FULL_STEP: u64 = 1 << 32;
const ENTRIES_PER_WRITE: usize = 500;

pub(super) enum Announcement {
    Up(Arc<Presence>),
    Down(Address),
    /// Only checks that Redis still has it all, and waits for the announcements before it.
    Nothing,
}

impl Job for Announcement {
    fn size(&self) -> usize {
        match self {
            Self::Up(presence) => presence.profile.agent.size(),
            _ => 0,
        }
    }
}

/// Ends when the other nodes have heard.
pub(super) type Heard = Shared<BoxFuture<'static, ()>>;

#[derive(Default)]
pub(super) struct Revision {
    /// What Redis should have.
    current: u64,
    /// Whether it does, as far as we know.
    intact: bool,
    last: Option<Heard>,
}

fn entry(presence: &Presence) -> (Address, String) {
    (presence.address, json::encode::<Registration>(presence))
}

impl Directory {
    /// Queues the announcement at once. The future ends when the other nodes have heard, or have had long enough to.
    pub(super) fn announce(self: &Arc<Self>, announce: Announcement) -> impl Future<Output = ()> + use<> {
        let stated = self.announcements.submit((), announce, self, Self::announce_all);
        async {
            if let Ok(heard) = stated.await {
                _ = tokio::time::timeout(CLUSTER_WAIT, heard).await;
            }
        }
    }

    pub(super) async fn keep_announced(self: Arc<Self>) {
        let mut ticker = every(CHECK);
        loop {
            ticker.tick().await;
            _ = self.announcements.submit((), Announcement::Nothing, &self, Self::announce_all).await;
        }
    }

    /// Tells a peer that has just come up where to read this node's addresses.
    pub(super) fn tell_revision(&self, peer: NodeId) {
        let revision = self.revision.lock();
        if revision.intact {
            self.mesh.tell([peer], Method::Directory, &Update::Announced { revision: revision.current });
        }
    }

    async fn announce_all(self: Arc<Self>, (): (), announcements: Vec<Announcement>) -> Result<Vec<Result<Heard>>> {
        let (mut up, mut down, count) = (Vec::new(), Vec::new(), announcements.len());
        for announce in announcements {
            match announce {
                Announcement::Up(presence) if presence.is_live() => up.push(presence),
                Announcement::Down(address) => down.push(address),
                _ => {}
            }
        }
        let changed = !up.is_empty() || !down.is_empty();
        let update =
            PresenceUpdate { put: up.iter().map(|up| entry(up)).collect(), remove: down.clone(), step: changed.into() };
        let expected = self.revision.lock().current + update.step;
        let intact = self.mesh.bus_works() && self.cluster.update_presence(update).await == Ok(expected);

        let (intact, heard) = {
            let mut revision = self.revision.lock();
            (revision.current, revision.intact) = (expected, revision.intact && intact);
            if changed {
                let up = up.iter().map(|up| Registration::clone(up)).collect();
                revision.last =
                    Some(self.mesh.broadcast(Method::Directory, &Update::Changed { up, down }).boxed().shared());
            }
            (revision.intact, revision.last.get_or_insert_with(|| async {}.boxed().shared()).clone())
        };
        if !intact && self.mesh.bus_works() {
            _ = self.announce_again(expected + FULL_STEP).await;
        }
        Ok(vec![Ok(heard); count])
    }

    async fn announce_again(&self, revision: u64) -> Result<()> {
        self.revision.lock().current = revision;
        self.cluster.clear_presence().await?;
        // Each write counts one, so a loss among them shows in the sum.
        let (local, mut writes) = (self.local(), 0);
        for some in local.chunks(ENTRIES_PER_WRITE) {
            let put = some.iter().map(|presence| entry(presence)).collect();
            self.cluster.update_presence(PresenceUpdate { put, remove: Vec::new(), step: 1 }).await?;
            writes += 1;
        }
        if self.cluster.update_presence(PresenceUpdate { step: revision - writes, ..PresenceUpdate::default() }).await?
            == revision
        {
            self.revision.lock().intact = true;
            self.mesh.peers().into_iter().for_each(|peer| self.tell_revision(peer));
        }
        Ok(())
    }
}
