//! Keeps this node's copy whole: it reads a peer's addresses from Redis when they meet, and the profiles that have
//! changed from the store whenever it may have missed news.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Directory, Presence, Registration};
use crate::{
    background,
    mesh::PeerEvent,
    model::{Address, AgentId, NodeId, Result, agent::Profile},
    store::Missed,
};

/// Of the largest profiles, this many take 64 MiB.
const PROFILE_PAGE: usize = 250;
const RETRY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Progress {
    peers: Mutex<HashMap<NodeId, PeerCopy>>,
}

#[derive(Default)]
struct PeerCopy {
    whole: bool,
    reading: Option<Reading>,
}

struct Reading {
    token: u64,
    /// What the peer has told us since the reading began, which is newer than the reading.
    told: HashSet<Address>,
}

impl Directory {
    /// Loads the profiles, and keeps the copy whole from then on.
    pub async fn open(self: &Arc<Self>) -> Result<()> {
        self.changes.catch_up(|missed| self.read_profiles(missed)).await?;
        background::spawn("presence announcements", self.clone().keep_announced());
        background::spawn("activity reports", self.clone().share_work());
        let this = self.clone();
        background::spawn(
            "profile changes",
            async move { this.changes.follow(|missed| this.read_profiles(missed)).await },
        );
        Ok(())
    }

    /// Whether this node has all the addresses of `node`.
    pub fn knows(&self, node: NodeId) -> bool {
        node == self.me() || self.sync.peers.lock().get(&node).is_some_and(|copy| copy.whole)
    }

    /// One of this node's presences, for handing it work that lasts. A node that is out of contact would not have
    /// heard that the agent has moved, so it asks the store.
    pub async fn still_at(self: &Arc<Self>, address: Address) -> Result<Option<Arc<Presence>>> {
        if let Some(presence) = self.at(address).filter(|_| !self.mesh.bus_works() || self.mesh.was_paused()) {
            let stored = self.store.profiles(std::slice::from_ref(presence.id())).await?;
            self.put_stored(stored);
        }
        Ok(self.at(address))
    }

    /// Soon reads the profiles that have changed.
    pub fn catch_up(&self) {
        self.changes.mark_stale();
    }

    pub(super) fn on_peer(self: &Arc<Self>, event: PeerEvent) {
        self.catch_up();
        match event {
            PeerEvent::Up(peer) => self.tell_revision(peer),
            PeerEvent::Down(peer) => {
                self.sync.peers.lock().remove(&peer);
                self.change(|table| table.remove_presences(|address| address.node == peer));
            }
        }
    }

    pub(super) fn heard_changes(self: &Arc<Self>, from: NodeId, mut up: Vec<Registration>, down: &[Address]) {
        if let Some((first, rest)) = up.split_first_mut() {
            // They share one copy of their node's name, and of their owner's.
            for other in rest {
                other.node = first.node.clone();
                if other.profile.owner == first.profile.owner {
                    Arc::make_mut(&mut other.profile).owner = first.profile.owner.clone();
                }
            }
        }
        if let Some(PeerCopy { reading: Some(reading), .. }) = self.sync.peers.lock().get_mut(&from) {
            reading.told.extend(up.iter().map(|up| &up.address).chain(down));
        }
        self.change(|table| {
            up.into_iter().for_each(|up| table.put_presence(Presence::new(up, None)));
            down.iter().for_each(|address| table.remove_presence(*address));
        });
    }

    pub(super) fn read_presence(self: &Arc<Self>, peer: NodeId, revision: u64) {
        let (this, token) = (self.clone(), rand::random());
        self.sync.peers.lock().entry(peer).or_default().reading = Some(Reading { token, told: HashSet::default() });
        let is_current = move |copy: &PeerCopy| copy.reading.as_ref().is_some_and(|reading| reading.token == token);
        tokio::spawn(async move {
            while this.sync.peers.lock().get(&peer).is_some_and(is_current) {
                // A lower revision means that Redis has lost some of it. The peer will state it again.
                let Some((_, entries)) = this.cluster.presence(peer).await.ok().filter(|(found, _)| *found >= revision)
                else {
                    sleep(RETRY).await;
                    continue;
                };
                let stated = entries.iter().filter_map(|entry| serde_json::from_str::<Registration>(entry).ok());
                let stated: HashMap<_, _> = stated.map(|stated| (stated.address, stated)).collect();
                this.change(|table| {
                    let mut peers = this.sync.peers.lock();
                    let Some(copy) = peers.get_mut(&peer).filter(|copy| is_current(copy)) else { return };
                    let told = copy.reading.take().map(|reading| reading.told).unwrap_or_default();
                    table.remove_presences(|at| at.node == peer && !stated.contains_key(at) && !told.contains(at));
                    let untold = stated.into_values().filter(|stated| !told.contains(&stated.address));
                    untold.for_each(|stated| table.put_presence(Presence::new(stated, None)));
                    copy.whole = true;
                });
                this.ask_for_work(peer);
            }
        });
    }

    pub(super) fn put_stored(self: &Arc<Self>, profiles: Vec<Profile>) {
        let profiles: Vec<_> = profiles.into_iter().map(|profile| Arc::new(profile.abridged())).collect();
        self.change(|table| profiles.iter().for_each(|profile| table.put_profile(profile)));
    }

    async fn read_profiles(self: &Arc<Self>, missed: Missed) -> Result<()> {
        let began = Instant::now();
        self.table.write().forget_old_removals();
        let absent = match missed {
            Missed::Everything => self.read_all_profiles().await?,
            Missed::Changes(mut changes) => {
                changes
                    .retain(|change| !change.generation.is_some_and(|it| self.table.read().has_seen(&change.id, it)));
                self.read_some_profiles(changes.iter().filter_map(|change| change.id.parse().ok()).collect()).await?
            }
        };
        // What we knew before the reading began had been stored by then, so its absence is a removal.
        let removal = |id: AgentId| {
            let entry = self.entry(id.as_str()).filter(|entry| entry.learned < began)?;
            Some((id, entry.profile.generation))
        };
        self.forget(&absent.into_iter().filter_map(removal).collect::<Vec<_>>());
        Ok(())
    }

    /// Returns the known ids that are not stored.
    async fn read_all_profiles(self: &Arc<Self>) -> Result<HashSet<AgentId>> {
        let (mut absent, mut last): (HashSet<_>, _) = (self.table.read().agents.keys().cloned().collect(), None);
        loop {
            let page = self.store.profiles_after(last.as_ref(), PROFILE_PAGE).await?;
            let Some(end) = page.last() else { return Ok(absent) };
            last = Some(end.id().clone());
            page.iter().for_each(|profile| _ = absent.remove(profile.id()));
            self.put_stored(page);
        }
    }

    /// Returns those of the ids that are not stored.
    async fn read_some_profiles(self: &Arc<Self>, ids: Vec<AgentId>) -> Result<HashSet<AgentId>> {
        let mut absent: HashSet<_> = ids.iter().cloned().collect();
        for ids in ids.chunks(PROFILE_PAGE) {
            let page = self.store.profiles(ids).await?;
            page.iter().for_each(|profile| _ = absent.remove(profile.id()));
            self.put_stored(page);
        }
        Ok(absent)
    }
}
