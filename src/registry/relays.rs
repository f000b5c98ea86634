//! Stands for the agents that join by their card. Each is relayed by one of the nodes, through a socket client like
//! any other. So its tasks wait, move and recover just as a socket agent's do. A node has one such socket for each owner.

use std::{
    hash::BuildHasher,
    sync::{Arc, OnceLock},
    time::Duration,
};

use foldhash::{HashMap, fast::FixedState};
use futures_util::StreamExt;
use tokio_util::sync::CancellationToken;

use crate::{
    access::{Access, Protected},
    client::Client,
    directory::Directory,
    mesh::Mesh,
    model::{
        AgentId, Error, Result, UserId,
        a2a::Card,
        agent::{AgentSpec, Profile},
    },
    outbound::{
        Outbound,
        a2a::{Remote, relay},
    },
    queue::every,
};

const CHECK: Duration = Duration::from_millis(500);
const STARTED_AT_ONCE: usize = 1000;

pub(super) struct Relays {
    mesh: Arc<Mesh>,
    directory: Arc<Directory>,
    access: Arc<Access>,
    outbound: Outbound,
    /// Where this node can reach itself, and what ends its relays.
    home: OnceLock<(String, CancellationToken)>,
    sockets: moka::future::Cache<UserId, Client>,
}

impl Relays {
    pub fn new(mesh: Arc<Mesh>, directory: Arc<Directory>, access: Arc<Access>, outbound: Outbound) -> Arc<Self> {
        let sockets = moka::future::Cache::builder().build();
        Arc::new(Self { mesh, directory, access, outbound, home: OnceLock::new(), sockets })
    }

    /// Why the router cannot call the agent of a card, if that shows without resolving its name.
    pub fn obstacle(&self, agent: &AgentSpec) -> Option<Error> {
        Card::of(agent).and_then(|card| self.outbound.check(&card.interface()?.url)).err()
    }

    pub fn keep(self: &Arc<Self>, own_url: String, stop: CancellationToken) {
        let (this, mut ticker) = (self.clone(), every(CHECK));
        _ = self.home.set((own_url, stop.clone()));
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            // The generations that have an obstacle, so that their cards are not read again and again.
            let mut uncallable = HashMap::<AgentId, u64>::default();
            loop {
                ticker.tick().await;
                let (mut down, before) = (this.directory.remote_and_down(), std::mem::take(&mut uncallable));
                let nodes: Vec<_> = this.mesh.peers().into_iter().chain([this.mesh.me()]).collect();
                down.retain(|profile| {
                    // Every node works out the same one, which spreads the agents without any talk.
                    let chosen = nodes.iter().max_by_key(|node| FixedState::default().hash_one((node, profile.id())));
                    if chosen != Some(&this.mesh.me()) {
                        return false;
                    }
                    let is_uncallable = before.get(profile.id()) == Some(&profile.generation)
                        || this.obstacle(&profile.agent).is_some();
                    uncallable.extend(is_uncallable.then(|| (profile.id().clone(), profile.generation)));
                    !is_uncallable
                });
                let restarts = futures_util::stream::iter(down).map(|profile| this.restart(profile));
                let failures =
                    restarts.buffer_unordered(STARTED_AT_ONCE).filter_map(|outcome| std::future::ready(outcome.err()));
                if let Some(error) = failures.collect::<Vec<_>>().await.first() {
                    tracing::warn!("cannot relay for a remote agent: {error}");
                    tokio::time::sleep(10 * CHECK).await;
                }
            }
        }));
    }

    async fn restart(self: &Arc<Self>, profile: Arc<Profile>) -> Result<()> {
        let is_still_down = self
            .directory
            .entry(profile.id().as_str())
            .is_some_and(|entry| entry.presences.is_empty() && entry.profile.generation == profile.generation);
        if is_still_down && !self.mesh.was_paused() { self.start(&profile.owner, &profile.agent).await } else { Ok(()) }
    }

    /// Registers the agent, and relays for it from this node.
    pub async fn start(self: &Arc<Self>, owner: &UserId, agent: &AgentSpec) -> Result<()> {
        let client = self.sockets.try_get_with_by_ref(owner, self.connect(owner)).await;
        client.map_err(Arc::unwrap_or_clone)?.start(agent).await.map(drop)
    }

    async fn connect(self: &Arc<Self>, owner: &UserId) -> Result<Client> {
        let (own_url, stop) = self.home.get().cloned().ok_or_else(|| Error::unavailable("the node is starting"))?;
        // The token works once, so relays that lose their socket end, and are started afresh from the directory.
        let (client, events) = Client::connect(&[own_url], &self.access.tokens.lend(owner).await).await?;
        let (this, owner, relaying) = (self.clone(), owner.clone(), client.clone());
        tokio::spawn(async move {
            let remote = |id: &str| {
                let agent = this.directory.entry(id).ok_or_else(|| Error::unknown_agent(id))?;
                let (target, spec) = (agent.profile.target(), &agent.profile.agent);
                Remote::new(
                    super::credentials::signing(&this.outbound, &this.access, &target, spec.credentials.as_deref()),
                    &Card::of(spec)?,
                )
            };
            stop.run_until_cancelled(relay(relaying, events, remote, || true)).await;
            this.sockets.invalidate(&owner).await;
            this.sockets.run_pending_tasks().await;
        });
        Ok(client)
    }
}
