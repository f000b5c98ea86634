//! This node's copy of the directory. Changes may reach it in any order, so the higher generation always wins.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};

use super::{Event, Presence};
use crate::{
    access::StoredBytes,
    model::{Address, AgentId, UserId, agent::Profile},
};

/// How long a removal is remembered, to keep a late copy of the profile out.
const REMOVAL_MEMORY: Duration = Duration::from_mins(2);

#[derive(Clone)]
pub struct Entry {
    pub profile: Arc<Profile>,
    /// Oldest first. Only a shared agent has several.
    pub presences: Vec<Arc<Presence>>,
    /// When this node learned of the profile.
    pub(super) learned: Instant,
}

#[derive(Default)]
pub(super) struct Table {
    pub agents: BTreeMap<AgentId, Entry>,
    pub addresses: HashMap<Address, Arc<Presence>>,
    /// For the agents with just one, so that a message finds it in one step.
    pub only_presences: HashMap<AgentId, Arc<Presence>>,
    pub online: BTreeSet<AgentId>,
    pub by_owner: HashMap<UserId, Owned>,
    pub private: HashSet<AgentId>,
    pub ephemeral_down: HashSet<AgentId>,
    pub remote_down: HashSet<AgentId>,
    removed: HashMap<AgentId, (u64, Instant)>,
    stored_bytes: Arc<StoredBytes>,
    /// What has changed since it was last taken.
    pub events: Vec<Event>,
}

#[derive(Default)]
pub(super) struct Owned {
    pub all: BTreeSet<AgentId>,
    pub online: BTreeSet<AgentId>,
}

impl Table {
    pub fn new(stored_bytes: Arc<StoredBytes>) -> Self {
        Self { stored_bytes, ..Self::default() }
    }

    /// Whether it has, or has seen the removal of, this generation or a later one.
    pub fn has_seen(&self, id: &str, generation: u64) -> bool {
        let known = self.agents.get(id).map(|entry| entry.profile.generation);
        known.max(self.removed.get(id).map(|(generation, _)| *generation)) >= Some(generation)
    }

    pub fn put_profile(&mut self, profile: &Arc<Profile>) {
        let id = profile.id();
        if self.has_seen(id.as_str(), profile.generation) {
            return;
        }
        self.stored_bytes.add(&profile.owner, profile.stored_bytes());
        let before = self.discard(id);
        let (presences, displaced): (Vec<_>, Vec<_>) = before.into_iter().partition(|old| old.is_valid_under(profile));
        self.insert(Entry { profile: profile.clone(), presences, learned: Instant::now() });
        displaced.into_iter().for_each(|presence| self.end_presence(presence));
        self.events.push(Event::Profile(id.clone()));
    }

    pub fn remove_profile(&mut self, id: &AgentId, generation: u64) {
        self.removed.insert(id.clone(), (generation, Instant::now()));
        if self.agents.get(id).is_some_and(|entry| entry.profile.generation <= generation) {
            self.discard(id).into_iter().for_each(|presence| self.end_presence(presence));
            self.events.push(Event::Profile(id.clone()));
        }
    }

    pub fn put_presence(&mut self, presence: Arc<Presence>) {
        if self.addresses.contains_key(&presence.address) {
            return;
        }
        self.put_profile(&presence.profile);
        if !self.agents.get(presence.id()).is_some_and(|entry| presence.is_valid_under(&entry.profile)) {
            return self.end_presence(presence);
        }
        self.amend(presence.id(), |presences| {
            let place = presences.partition_point(|other| other.profile.generation < presence.profile.generation);
            presences.reserve_exact(1);
            presences.insert(place, presence.clone());
        });
        self.addresses.insert(presence.address, presence.clone());
        self.events.push(Event::Up(presence));
    }

    pub fn remove_presence(&mut self, address: Address) {
        if let Some(presence) = self.addresses.get(&address).cloned() {
            self.amend(presence.id(), |presences| presences.retain(|other| other.address != address));
            self.end_presence(presence);
        }
    }

    pub fn remove_presences(&mut self, which: impl Fn(&Address) -> bool) {
        let addresses: Vec<_> = self.addresses.keys().copied().filter(which).collect();
        addresses.into_iter().for_each(|address| self.remove_presence(address));
    }

    pub fn forget_old_removals(&mut self) {
        self.removed.retain(|_, (_, at)| at.elapsed() < REMOVAL_MEMORY);
    }

    fn end_presence(&mut self, presence: Arc<Presence>) {
        self.addresses.remove(&presence.address);
        presence.end();
        self.events.push(Event::Down(presence));
    }

    fn amend(&mut self, id: &AgentId, change: impl FnOnce(&mut Vec<Arc<Presence>>)) {
        if let Some(mut entry) = self.take(id) {
            change(&mut entry.presences);
            self.insert(entry);
        }
    }

    fn insert(&mut self, entry: Entry) {
        let (id, agent) = (entry.profile.id().clone(), &entry.profile.agent);
        let owned = self.by_owner.entry(entry.profile.owner.clone()).or_default();
        owned.all.insert(id.clone());
        if !entry.presences.is_empty() {
            owned.online.insert(id.clone());
            self.online.insert(id.clone());
        } else if agent.is_remote() {
            self.remote_down.insert(id.clone());
        } else if agent.ephemeral == Some(true) {
            self.ephemeral_down.insert(id.clone());
        }
        if let [only] = &entry.presences[..] {
            self.only_presences.insert(id.clone(), only.clone());
        }
        if agent.is_private() {
            self.private.insert(id.clone());
        }
        self.agents.insert(id, entry);
    }

    /// Drops a profile for good, and returns its presences.
    fn discard(&mut self, id: &AgentId) -> Vec<Arc<Presence>> {
        let Some(Entry { profile, presences, .. }) = self.take(id) else { return Vec::new() };
        self.stored_bytes.remove(&profile.owner, profile.stored_bytes());
        presences
    }

    fn take(&mut self, id: &AgentId) -> Option<Entry> {
        let entry = self.agents.remove(id)?;
        if let Some(owned) = self.by_owner.get_mut(&entry.profile.owner) {
            owned.all.remove(id);
            owned.online.remove(id);
            if owned.all.is_empty() {
                self.by_owner.remove(&entry.profile.owner);
            }
        }
        self.online.remove(id);
        self.only_presences.remove(id);
        self.private.remove(id);
        self.ephemeral_down.remove(id);
        self.remote_down.remove(id);
        Some(entry)
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.events)
    }
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

    use super::*;
    use crate::{directory::Registration, model::NodeId};

    fn presence(generation: u64, incarnation: u64, shared: bool) -> Arc<Presence> {
        let agent = serde_json::from_value(serde_json::json!({"id": "a", "name": "A", "shared": shared})).unwrap();
        let profile = Arc::new(Profile { incarnation, ..Profile::new(agent, "u".parse().unwrap(), generation) });
        Presence::new(Registration { address: Address::generate(NodeId(generation)), node: "n".into(), profile }, None)
    }

    #[test]
    fn the_same_registrations_stand_in_whichever_order_they_arrive() {
        for seed in 0..100 {
            // A replica of a removed agent, its removal, an exclusive start, and two replicas.
            let mut changes = [Some((1, 1, true)), None, Some((2, 2, false)), Some((3, 2, true)), Some((4, 2, true))];
            changes.shuffle(&mut StdRng::seed_from_u64(seed));
            let mut table = Table::default();
            for change in changes {
                match change {
                    Some((generation, incarnation, shared)) => {
                        table.put_presence(presence(generation, incarnation, shared))
                    }
                    None => table.remove_profile(&"a".parse().unwrap(), 1),
                }
            }
            let standing: Vec<_> = table.agents["a"].presences.iter().map(|one| one.profile.generation).collect();
            assert_eq!((standing, table.addresses.len(), table.online.len()), (vec![3, 4], 2, 1), "seed {seed}");
        }
    }
}
