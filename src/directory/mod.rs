//! Who exists, who is online, and at which address.
//!
//! Profiles last in the store. Each node states the addresses that it owns in Redis, and tells the other nodes of
//! each change. So every node has all that routing and search need in memory, and a message costs no look-up.

mod activity;
mod announce;
mod listing;
mod presence;
mod register;
mod sync;
mod table;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
pub use presence::{LocalConnection, Presence, Registration, Work};
use serde::{Deserialize, Serialize};
pub use table::Entry;
use table::Table;

use crate::{
    access::{Access, Action},
    cluster::Cluster,
    mesh::{Mesh, Method},
    model::{
        Address, AgentId, AgentKey, Error, NodeId, Result,
        agent::{Activity, Profile},
        user::Identity,
    },
    queue::{Batcher, Listeners},
    store::{ChangeLog, Store},
    telemetry::METRICS,
};

pub enum Event {
    Up(Arc<Presence>),
    Down(Arc<Presence>),
    /// It was written or removed.
    Profile(AgentId),
    Activity,
}

/// What one node tells another.
#[derive(Serialize, Deserialize)]
enum Update {
    Changed {
        up: Vec<Registration>,
        down: Vec<Address>,
    },
    /// The sender's whole presence is in Redis, from this revision on.
    Announced {
        revision: u64,
    },
    /// A profile that has no presence.
    Listed(Arc<Profile>),
    Removed(Vec<(AgentId, u64)>),
    Working(Vec<activity::ActivityReport>),
    ShareWork,
    /// For the owning node. `by` is the socket that asks, which needs no notice.
    Stop {
        address: Address,
        by: u64,
    },
    Show {
        address: Address,
        activity: Activity,
    },
}

pub struct Directory {
    node_name: Arc<str>,
    mesh: Arc<Mesh>,
    cluster: Arc<dyn Cluster>,
    store: Arc<dyn Store>,
    access: Arc<Access>,
    table: RwLock<Table>,
    changes: ChangeLog,
    generation_requests: Batcher<(), register::GenerationRequest, u64>,
    claims: Batcher<(), Arc<Profile>, Arc<Profile>>,
    announcements: Batcher<(), announce::Announcement, announce::Heard>,
    revision: Mutex<announce::Revision>,
    sync: sync::Progress,
    activities: activity::ActivityTracker,
    /// For each owner, a count of its new agents that are being stored.
    arriving: Mutex<foldhash::HashMap<crate::model::UserId, std::sync::Weak<()>>>,
    pub events: Listeners<Event>,
}

impl Directory {
    pub fn new(
        node_name: &str,
        mesh: Arc<Mesh>,
        cluster: Arc<dyn Cluster>,
        store: Arc<dyn Store>,
        access: Arc<Access>,
    ) -> Arc<Self> {
        let (generation_requests, claims, announcements, revision, sync, activities, arriving, events) =
            Default::default();
        let (node_name, changes) = (node_name.into(), ChangeLog::new("profile", store.clone()));
        let table = RwLock::new(Table::new(access.stored_bytes.clone()));
        let directory = Arc::new(Self {
            node_name,
            mesh,
            cluster,
            store,
            access,
            table,
            changes,
            generation_requests,
            claims,
            announcements,
            revision,
            sync,
            activities,
            arriving,
            events,
        });
        let this = directory.clone();
        directory.mesh.serve(Method::Directory, move |from, call, reply| {
            match call {
                Update::Changed { up, down } => this.heard_changes(from, up, &down),
                Update::Announced { revision } => this.read_presence(from, revision),
                Update::Listed(profile) => this.change(|table| table.put_profile(&profile)),
                Update::Removed(profiles) => this.forget(&profiles),
                Update::Working(all) => this.heard_work(&all),
                Update::ShareWork => this.share_all_work(),
                Update::Stop { address, by } => return reply.later(this.stop_here(address, by)),
                Update::Show { address, activity } => this.show_here(address, activity),
            }
            reply.json(Ok(()));
        });
        let this = directory.clone();
        directory.mesh.events.add(move |event| this.on_peer(*event));
        directory
    }

    pub fn node_name(&self) -> &str {
        &self.node_name
    }

    pub fn me(&self) -> NodeId {
        self.mesh.me()
    }

    pub fn entry(&self, id: &str) -> Option<Entry> {
        self.table.read().agents.get(id).cloned()
    }

    /// The entry of that very life of the agent.
    pub fn entry_of(&self, key: &AgentKey) -> Option<Entry> {
        self.entry(key.id.as_str()).filter(|entry| entry.profile.incarnation == key.incarnation)
    }

    /// The agent, if `who` may do this to it.
    pub fn find(&self, who: &Identity, action: Action, id: &str) -> Result<Entry> {
        let entry = self.entry(id).ok_or_else(|| Error::unknown_agent(crate::model::excerpt(id, 128)))?;
        self.access.check(who, action, &entry.profile).map(|()| entry)
    }

    pub fn allows(&self, viewer: crate::access::Viewer, action: Action, id: &AgentId) -> bool {
        self.entry(id.as_str()).is_some_and(|entry| self.access.allows(viewer, action, &entry.profile))
    }

    pub fn at(&self, address: Address) -> Option<Arc<Presence>> {
        self.table.read().addresses.get(&address).cloned()
    }

    /// `None` unless the agent is at exactly one address.
    pub fn only_presence(&self, id: &str) -> Option<Arc<Presence>> {
        self.table.read().only_presences.get(id).cloned()
    }

    /// Whether a later registration has displaced the one that had this address, generation and id.
    pub fn is_superseded(&self, address: Address, generation: u64, id: &[u8]) -> bool {
        let table = self.table.read();
        let latest = || table.agents.get(str::from_utf8(id).ok()?).map(|entry| &entry.profile);
        !table.addresses.contains_key(&address)
            && latest().is_some_and(|latest| latest.generation > generation && !latest.agent.is_shared())
    }

    /// The agents on this node's sockets.
    pub fn local(&self) -> Vec<Arc<Presence>> {
        self.table.read().addresses.values().filter(|presence| presence.connection.is_some()).cloned().collect()
    }

    /// The agents that joined by their card, and that no node relays for.
    pub fn remote_and_down(&self) -> Vec<Arc<Profile>> {
        let table = self.table.read();
        table.remote_down.iter().filter_map(|id| table.agents.get(id)).map(|entry| entry.profile.clone()).collect()
    }

    /// How many agents are registered, and how many are online.
    pub fn sizes(&self) -> [usize; 2] {
        let table = self.table.read();
        [table.agents.len(), table.online.len()]
    }

    pub fn profiles(&self) -> Vec<Arc<Profile>> {
        self.table.read().agents.values().map(|entry| entry.profile.clone()).collect()
    }

    /// With what the copy in memory leaves out.
    pub async fn whole(&self, profile: &Arc<Profile>) -> Result<Arc<Profile>> {
        if profile.omitted_bytes == 0 {
            return Ok(profile.clone());
        }
        let stored = self.store.profiles(std::slice::from_ref(profile.id())).await?.pop();
        let stored = stored.filter(|stored| stored.incarnation == profile.incarnation);
        stored.map(Arc::new).ok_or_else(|| Error::unknown_agent(profile.id()))
    }

    /// Of these lives of agents, the ones that are over, as the store confirms.
    pub async fn gone(&self, mut keys: Vec<AgentKey>) -> Result<Vec<AgentKey>> {
        keys.retain(|key| self.entry_of(key).is_none());
        if !keys.is_empty() {
            let stored = self.store.profiles(&keys.iter().map(|key| key.id.clone()).collect::<Vec<_>>()).await?;
            let stored: foldhash::HashSet<_> = stored.iter().map(Profile::key).collect();
            keys.retain(|key| !stored.contains(key));
        }
        Ok(keys)
    }

    /// Changes the table, and then acts on what that did.
    fn change(self: &Arc<Self>, change: impl FnOnce(&mut Table)) {
        let mut table = self.table.write();
        change(&mut table);
        let events = table.take_events();
        drop(table);
        for event in &events {
            if let Event::Down(presence) = event {
                self.on_local_down(presence);
            }
            match event {
                Event::Up(presence) if presence.connection.is_some() => _ = METRICS.local_agents.inc(),
                Event::Down(presence) if presence.connection.is_some() => _ = METRICS.local_agents.dec(),
                _ => {}
            }
            self.events.tell(event);
        }
    }
}

impl Entry {
    /// An agent that is part of the router, and so has no socket.
    pub fn built_in(profile: Profile) -> Self {
        Self { profile: Arc::new(profile), presences: Vec::new(), learned: std::time::Instant::now() }
    }

    /// How long this node has had the profile.
    pub fn age(&self) -> std::time::Duration {
        self.learned.elapsed()
    }

    /// The least busy presence. Among equals, one `sender` always gets the same.
    pub fn least_busy(&self, sender: u64) -> Result<&Arc<Presence>> {
        let (before, after) = self.presences.split_at(sender as usize % self.presences.len().max(1));
        let least = after.iter().chain(before).min_by_key(|presence| presence.work().load);
        least.ok_or_else(|| Error::agent_offline(self.profile.id()))
    }
}
