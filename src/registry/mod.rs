//! Agents that join by their card. Each is stood for by a relay on one of the nodes, which is a socket client like
//! any other. So its tasks wait, move and recover just as a socket agent's do.

use std::{
    hash::BuildHasher,
    sync::{Arc, OnceLock},
    time::Duration,
};

use foldhash::{HashSet, quality::FixedState};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    access::Access,
    client::{
        Client,
        a2a::{Remote, fetch_card, relay},
        outbound::Outbound,
    },
    directory::Directory,
    mesh::Mesh,
    model::{AgentId, Error, Result, UserId, a2a::Card, agent::AgentSpec},
    queue::every,
};

const CHECK: Duration = Duration::from_millis(500);

pub struct Registry {
    mesh: Arc<Mesh>,
    directory: Arc<Directory>,
    access: Arc<Access>,
    outbound: Outbound,
    /// Where this node can reach itself, and what ends its relays.
    home: OnceLock<(String, CancellationToken)>,
    starting: Mutex<HashSet<AgentId>>,
}

impl Registry {
    pub fn new(mesh: Arc<Mesh>, directory: Arc<Directory>, access: Arc<Access>, outbound: Outbound) -> Arc<Self> {
        Arc::new(Self { mesh, directory, access, outbound, home: OnceLock::new(), starting: Mutex::default() })
    }

    pub async fn fetch_card(&self, url: &str) -> Result<String> {
        fetch_card(&self.outbound, url).await
    }

    /// Registers the agent that a card describes, or replaces the user's own such agent with that id.
    pub async fn add(&self, owner: &UserId, id: AgentId, card: &str) -> Result<AgentSpec> {
        let own = self.directory.entry(id.as_str()).filter(|known| known.profile.owner == *owner);
        if own.is_some_and(|own| !own.profile.agent.is_remote()) {
            return Err(Error::field(
                "serviceId",
                format!("`{id}` is a socket agent; remove it first, or choose another id"),
            ));
        }
        let agent = AgentSpec { remote: Some(true), ..AgentSpec::from_card(id, card)? };
        self.start_relay(owner, &agent).await.map(|()| agent)
    }

    /// Why the router may not call the agent of a card, if that shows without resolving its name.
    pub fn obstacle(&self, card: &str) -> Option<Error> {
        Card::parse(card).and_then(|card| self.outbound.check(&card.interface()?.url)).err()
    }

    /// Relays for the remote agents that have no relay, and that fall to this node, until `stop`.
    pub fn keep_relaying(self: &Arc<Self>, own_url: String, stop: CancellationToken) {
        let (this, mut ticker) = (self.clone(), every(CHECK));
        _ = self.home.set((own_url, stop.clone()));
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            loop {
                ticker.tick().await;
                let nodes: Vec<_> = this.mesh.peers().into_iter().chain([this.mesh.me()]).collect();
                for profile in this.directory.remote_and_down() {
                    // Every node works out the same one, which spreads the agents without any talk.
                    let chosen = nodes.iter().max_by_key(|node| FixedState::default().hash_one((node, profile.id())));
                    if chosen == Some(&this.mesh.me())
                        && !this.mesh.was_paused()
                        && this.starting.lock().insert(profile.id().clone())
                    {
                        let this = this.clone();
                        tokio::spawn(async move {
                            if let Err(error) = this.start_relay(&profile.owner, &profile.agent).await {
                                tracing::warn!("cannot relay for `{}`: {error}", profile.id());
                                tokio::time::sleep(10 * CHECK).await;
                            }
                            this.starting.lock().remove(profile.id());
                        });
                    }
                }
            }
        }));
    }

    async fn start_relay(&self, owner: &UserId, agent: &AgentSpec) -> Result<()> {
        let (own_url, stop) = self.home.get().cloned().ok_or_else(|| Error::unavailable("the node is starting"))?;
        let remote = Remote::new(self.outbound.clone(), &Card::parse(agent.card.as_deref().unwrap_or_default())?)?;
        // The token works once, so a relay that loses its socket ends, and is started afresh from the directory.
        let (client, events) = Client::connect(&[own_url], &self.access.tokens.lend(owner).await).await?;
        client.start(agent).await?;
        let id = agent.id.clone();
        tokio::spawn(stop.run_until_cancelled_owned(async move { relay(client, events, id.as_str(), remote).await }));
        Ok(())
    }
}
