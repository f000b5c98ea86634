//! Keeps this node's copy whole: it reads a peer's addresses from Redis when they meet, and the profiles from the
//! store whenever it may have missed a change.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::{Directory, Presence, Registration};
use crate::{
    mesh::PeerEvent,
    model::{Address, AgentId, NodeId, Result},
    queue::every,
};

const PROFILE_PAGE: usize = 1000;
const RETRY: Duration = Duration::from_millis(250);
/// The least time between two readings of all profiles.
const RELOAD_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Progress {
    peers: Mutex<HashMap<NodeId, PeerCopy>>,
    profiles_stale: Notify,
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
        self.load_profiles().await?;
        tokio::spawn(self.clone().keep_announced());
        tokio::spawn(self.clone().share_work());
        tokio::spawn(self.clone().keep_profiles());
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
            self.change(|table| stored.into_iter().for_each(|profile| table.put_profile(&Arc::new(profile))));
        }
        Ok(self.at(address))
    }

    pub fn reload_profiles(&self) {
        self.sync.profiles_stale.notify_one();
    }

    pub(super) fn on_peer(self: &Arc<Self>, event: PeerEvent) {
        self.reload_profiles();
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
            // They share one copy of their node's name.
            rest.iter_mut().for_each(|other| other.node = first.node.clone());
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

    async fn keep_profiles(self: Arc<Self>) {
        let mut tidy = every(Duration::from_secs(10));
        loop {
            tokio::select! {
                _ = tidy.tick() => self.table.write().forget_old_removals(),
                () = self.sync.profiles_stale.notified() => {
                    if self.load_profiles().await.is_err() {
                        self.reload_profiles();
                    }
                    sleep(RELOAD_PAUSE).await;
                }
            }
        }
    }

    async fn load_profiles(self: &Arc<Self>) -> Result<()> {
        let (began, mut stored, mut last) = (Instant::now(), HashSet::<AgentId>::default(), None);
        loop {
            let page = self.store.profiles_after(last.as_ref(), PROFILE_PAGE).await?;
            let Some(end) = page.last() else { break };
            last = Some(end.id().clone());
            stored.extend(page.iter().map(|profile| profile.id().clone()));
            self.change(|table| page.into_iter().for_each(|profile| table.put_profile(&Arc::new(profile))));
        }
        // What we knew before the reading began had been stored by then, so its absence is a removal.
        let missing = |entry: &&super::Entry| entry.learned < began && !stored.contains(entry.profile.id());
        let removal = |entry: &super::Entry| (entry.profile.id().clone(), entry.profile.generation);
        let removed: Vec<_> = self.table.read().agents.values().filter(missing).map(removal).collect();
        self.forget(&removed);
        Ok(())
    }
}
