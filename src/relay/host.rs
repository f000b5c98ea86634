//! Runs the relays of the agents that join by their card, each on one of the nodes. A relay is its agent's sink, so its
//! tasks wait, move and recover just as a socket agent's do.

use std::{
    hash::BuildHasher,
    sync::{Arc, Weak},
    time::Duration,
};

use a2a_router_client::back_off;
use async_trait::async_trait;
use foldhash::{HashMap, fast::FixedState};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::{
    agent::Relay,
    router::{Router, unsupported},
    sink::RelaySink,
};
use crate::{
    background,
    bridge::{Message, Sender},
    directory::{self, LocalConnection},
    model::{
        Address, AgentId, Code, Error, Result, UserId,
        agent::{AgentSpec, Profile},
        command::Command,
        user::Identity,
    },
    queue::every,
    registry::Relays,
    services::Services,
};

const CHECK: Duration = Duration::from_millis(500);
const STARTED_AT_ONCE: usize = 1000;

pub struct RelayHost {
    services: Services,
    running: Mutex<HashMap<Address, Running>>,
    stop: CancellationToken,
}

struct Running {
    relay: Arc<Relay>,
    /// The relay's router has no hold on it, since it has one on the relay.
    _sender: Arc<Sender>,
}

/// Calls the services, as one registration of an agent.
struct LocalRouter {
    services: Services,
    /// A task may come just before the start has returned.
    sender: SetOnce<Weak<Sender>>,
}

#[async_trait]
impl Router for LocalRouter {
    async fn call(&self, command: Command) -> Result<()> {
        let Services { tasks, messaging, .. } = &self.services;
        let sender = self.sender.wait().await.upgrade().ok_or_else(|| Error::unavailable("the relay has ended"))?;
        let (who, address) = (sender.who(), sender.agent.as_ref().map(|agent| agent.address));
        let mut failures = 0;
        loop {
            let outcome = match command.clone() {
                Command::TaskUpdate(it) => tasks.update(who, address, it).await.map(drop),
                Command::TaskReply(it) => tasks.reply(who, address, it).await.map(drop),
                Command::MessageAck(it) => messaging.mailboxes.confirm(who, &it.target, &it.message_id).await,
                Command::Direct(it) => return messaging.send(&sender, Message::direct(&it, None, None)?, drop).await,
                _ => Err(unsupported()),
            };
            if !outcome.as_ref().is_err_and(Error::is_retryable) {
                return outcome;
            }
            back_off(failures).await;
            failures += 1;
        }
    }
}

#[async_trait]
impl Relays for RelayHost {
    async fn start(&self, owner: &UserId, agent: AgentSpec) -> Result<()> {
        let services = &self.services;
        let router = Arc::new(LocalRouter { services: services.clone(), sender: SetOnce::new() });
        let relay = Relay::new(agent.id.clone(), router.clone(), services.registry.remote(owner, &agent)?);
        let sink =
            Arc::new(RelaySink { id: rand::random(), relay: relay.clone(), share: services.budget.share(Some(owner)) });
        let who = Arc::new(Identity::of(owner.clone()));
        let presence = services.start_agent(agent, LocalConnection::new(sink.clone(), who.clone(), Vec::new())).await?;
        let sender = services.messaging.sender(&who, Some(presence.clone()), sink);
        _ = router.sender.set(Arc::downgrade(&sender));
        self.running.lock().insert(presence.address, Running { relay, _sender: sender });
        services.monitor.log("agent.start", Some(presence.id()), None);
        if presence.is_live() && !self.stop.is_cancelled() {
            services.resume_agent(&presence);
        } else {
            self.end(presence.address);
            drop(services.directory.withdraw(&[presence]));
        }
        Ok(())
    }
}

impl RelayHost {
    pub fn new(services: Services) -> Arc<Self> {
        let host = Arc::new(Self { services, running: Mutex::default(), stop: CancellationToken::new() });
        host.services.registry.use_relays(host.clone());
        let this = host.clone();
        host.services.directory.events.add(move |event| {
            if let directory::Event::Down(gone) = event {
                this.end(gone.address);
            }
        });
        host
    }

    /// Takes up the remote agents that are down and fall to this node, until [`Self::stop`].
    pub fn run(self: &Arc<Self>) {
        let work = self.stop.clone().run_until_cancelled_owned(self.clone().keep_relaying());
        background::spawn("relays", async { _ = work.await });
    }

    /// Ends this node's relays, which the other nodes then take up.
    pub fn stop(&self) {
        self.stop.cancel();
        let addresses: Vec<_> = self.running.lock().keys().copied().collect();
        let presences: Vec<_> =
            addresses.into_iter().filter_map(|address| self.services.directory.at(address)).collect();
        drop(self.services.directory.withdraw(&presences));
    }

    fn end(&self, address: Address) {
        let ended = self.running.lock().remove(&address);
        ended.iter().for_each(|running| running.relay.stop());
    }

    async fn keep_relaying(self: Arc<Self>) {
        let (Services { mesh, directory, registry, .. }, mut ticker) = (&self.services, every(CHECK));
        // The generations that have an obstacle, so that their cards are not read again and again.
        let mut uncallable = HashMap::<AgentId, u64>::default();
        loop {
            ticker.tick().await;
            let (mut down, before) = (directory.remote_and_down(), std::mem::take(&mut uncallable));
            let nodes: Vec<_> = mesh.peers().into_iter().chain([mesh.me()]).collect();
            down.retain(|profile| {
                // Every node works out the same one, which spreads the agents without any talk.
                let chosen = nodes.iter().max_by_key(|node| FixedState::default().hash_one((node, profile.id())));
                if chosen != Some(&mesh.me()) {
                    return false;
                }
                let is_uncallable = before.get(profile.id()) == Some(&profile.generation)
                    || registry.obstacle(&profile.agent).is_some();
                uncallable.extend(is_uncallable.then(|| (profile.id().clone(), profile.generation)));
                !is_uncallable
            });
            let restarts = futures_util::stream::iter(down).map(|profile| self.restart(profile));
            let outcomes: Vec<_> = restarts.buffer_unordered(STARTED_AT_ONCE).collect().await;
            if !background::report(outcomes.into_iter().collect::<Result<()>>()) {
                tokio::time::sleep(10 * CHECK).await;
            }
        }
    }

    async fn restart(&self, profile: Arc<Profile>) -> Result<()> {
        let profile = match self.services.directory.whole(&profile).await {
            Err(removed) if removed.code == Code::UnknownAgent => return Ok(()),
            whole => whole?,
        };
        let entry = self.services.directory.entry(profile.id().as_str());
        let is_still_down =
            entry.is_some_and(|entry| entry.presences.is_empty() && entry.profile.generation == profile.generation);
        if is_still_down && !self.services.mesh.was_paused() {
            self.start(&profile.owner, profile.agent.clone()).await
        } else {
            Ok(())
        }
    }
}
