//! States this node's addresses: first in Redis, then to the other nodes. If Redis forgets, it states them all again.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};

use super::{Call, Directory, Presence, Registration, register::CLUSTER_WAIT};
use crate::{
    cluster::Amendment,
    mesh::Topic,
    model::{Address, NodeId, Result, json},
    queue::{Job, every},
};

const CHECK: Duration = Duration::from_millis(500);
/// Each full statement raises the revision by this, far more than a hash that was lost can count up to.
const FULL_STEP: u64 = 1 << 32;
const ENTRIES_PER_WRITE: usize = 500;

pub(super) enum Statement {
    Up(Arc<Presence>),
    Down(Address),
    /// Only checks that Redis still has it all, and waits for the statements before it.
    Nothing,
}

impl Job for Statement {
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
    /// Queues the statement at once. The future ends when the other nodes have heard, or have had long enough to.
    pub(super) fn state(self: &Arc<Self>, statement: Statement) -> impl Future<Output = ()> + use<> {
        let stated = self.statements.submit((), statement, self, Self::state_all);
        async {
            if let Ok(heard) = stated.await {
                _ = tokio::time::timeout(CLUSTER_WAIT, heard).await;
            }
        }
    }

    pub(super) async fn keep_stated(self: Arc<Self>) {
        let mut ticker = every(CHECK);
        loop {
            ticker.tick().await;
            _ = self.statements.submit((), Statement::Nothing, &self, Self::state_all).await;
        }
    }

    /// Tells a peer that has just come up where to read this node's addresses.
    pub(super) fn point_to_statement(&self, peer: NodeId) {
        let revision = self.revision.lock();
        if revision.intact {
            self.mesh.tell([peer], Topic::Directory, &Call::Stated { revision: revision.current });
        }
    }

    async fn state_all(self: Arc<Self>, (): (), statements: Vec<Statement>) -> Result<Vec<Result<Heard>>> {
        let (mut up, mut down, count) = (Vec::new(), Vec::new(), statements.len());
        for statement in statements {
            match statement {
                Statement::Up(presence) if presence.is_live() => up.push(presence),
                Statement::Down(address) => down.push(address),
                _ => {}
            }
        }
        let changed = !up.is_empty() || !down.is_empty();
        let amendment =
            Amendment { put: up.iter().map(|up| entry(up)).collect(), remove: down.clone(), step: changed.into() };
        let expected = self.revision.lock().current + amendment.step;
        let intact = self.mesh.bus_works() && self.cluster.amend_presence(amendment).await == Ok(expected);

        let (intact, heard) = {
            let mut revision = self.revision.lock();
            (revision.current, revision.intact) = (expected, revision.intact && intact);
            if changed {
                let up = up.iter().map(|up| Registration::clone(up)).collect();
                revision.last =
                    Some(self.mesh.broadcast(Topic::Directory, &Call::Changed { up, down }).boxed().shared());
            }
            (revision.intact, revision.last.get_or_insert_with(|| async {}.boxed().shared()).clone())
        };
        if !intact && self.mesh.bus_works() {
            _ = self.restate(expected + FULL_STEP).await;
        }
        Ok(vec![Ok(heard); count])
    }

    async fn restate(&self, revision: u64) -> Result<()> {
        self.revision.lock().current = revision;
        self.cluster.clear_presence().await?;
        // Each write counts one, so a loss among them shows in the sum.
        let (local, mut writes) = (self.local(), 0);
        for some in local.chunks(ENTRIES_PER_WRITE) {
            let put = some.iter().map(|presence| entry(presence)).collect();
            self.cluster.amend_presence(Amendment { put, remove: Vec::new(), step: 1 }).await?;
            writes += 1;
        }
        if self.cluster.amend_presence(Amendment { step: revision - writes, ..Amendment::default() }).await? == revision
        {
            self.revision.lock().intact = true;
            self.mesh.peers().into_iter().for_each(|peer| self.point_to_statement(peer));
        }
        Ok(())
    }
}
