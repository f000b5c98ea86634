//! One place in which to find agents, MCP servers, endpoints and skills. The agents are the directory's.

mod credentials;
mod fields;
mod index;
mod item;
mod refresh;
mod remote;
mod replicated_table;
mod services;
mod skills;

use std::sync::{Arc, OnceLock};

pub use credentials::CredentialsChange;
use index::Index;
pub use index::{Page, Search};
pub use item::Item;
pub use remote::{CardSource, Relays, RemoteAgent};
use replicated_table::ReplicatedTable;
pub use services::ToolSource;
pub use skills::Upload;
use tokio::sync::Semaphore;

use crate::{
    access::{Access, Action},
    directory::{self, Directory},
    mesh::Mesh,
    model::{
        Code, Error, Result,
        catalog::{Key, Kind, RefreshFailure, Service, Skill},
        excerpt,
        user::Identity,
    },
    outbound::Outbound,
    queue::{DirtySet, Listeners},
    store::Store,
};

/// From this many entries on, the first search would otherwise take over a second.
const INDEXED_AHEAD: usize = 20_000;

pub struct Registry {
    directory: Arc<Directory>,
    access: Arc<Access>,
    store: Arc<dyn Store>,
    outbound: Outbound,
    relays: OnceLock<Arc<dyn Relays>>,
    services: Arc<ReplicatedTable<Service>>,
    skills: Arc<ReplicatedTable<Skill>>,
    /// By the uid of what is in trouble.
    refresh_failures: Arc<ReplicatedTable<RefreshFailure>>,
    /// Its lock is the queue of searches.
    index: Arc<tokio::sync::Mutex<Index>>,
    unindexed: DirtySet<Key>,
    /// Unpacking takes a whole core, so only one archive is open at a time.
    unpacking: Arc<Semaphore>,
    /// An entry was written or removed.
    pub changes: Listeners<Key>,
}

impl Registry {
    pub fn new(
        mesh: Arc<Mesh>,
        store: Arc<dyn Store>,
        directory: Arc<Directory>,
        access: Arc<Access>,
        outbound: Outbound,
    ) -> Arc<Self> {
        let (index, unindexed, changes) = Default::default();
        let registry = Arc::new(Self {
            services: ReplicatedTable::new(&mesh, &store, &access),
            skills: ReplicatedTable::new(&mesh, &store, &access),
            refresh_failures: ReplicatedTable::new(&mesh, &store, &access),
            relays: OnceLock::new(),
            unpacking: Semaphore::new(1).into(),
            directory,
            access,
            store,
            outbound,
            index,
            unindexed,
            changes,
        });
        let this = registry.clone();
        registry.directory.events.add(move |event| match event {
            directory::Event::Profile(id) => this.changed(Key::new(Kind::Agent, id.as_str())),
            directory::Event::Up(presence) | directory::Event::Down(presence) => {
                this.unindexed.mark(|| Key::new(Kind::Agent, presence.id().as_str()))
            }
            directory::Event::Activity => {}
        });
        let this = registry.clone();
        registry.services.changes.add(move |service| this.changed(Key::new(service.kind, &service.label.id)));
        let this = registry.clone();
        registry.skills.changes.add(move |skill| this.changed(Key::new(Kind::Skill, &skill.label.id)));
        registry
    }

    /// Loads the entries. The directory must be open.
    pub async fn open(self: &Arc<Self>) -> Result<()> {
        tokio::try_join!(self.services.open(), self.skills.open(), self.refresh_failures.open())?;
        // A small registry is indexed at its first search, so one that nobody searches costs no memory.
        if self.items().nth(INDEXED_AHEAD).is_some() {
            let this = self.clone();
            tokio::task::spawn_blocking(move || this.catch_up(&mut this.index.blocking_lock()));
        }
        Ok(())
    }

    pub fn use_relays(&self, relays: Arc<dyn Relays>) {
        _ = self.relays.set(relays);
    }

    fn changed(&self, key: Key) {
        self.changes.tell(&key);
        self.unindexed.mark(|| key);
    }

    /// Whoever asks.
    pub fn item(&self, Key { id, kind }: &Key) -> Option<Item> {
        match kind {
            Kind::Agent => self.directory.entry(id).map(|entry| Item::Agent(entry.profile)),
            Kind::Skill => self.skills.get(id).map(Item::Skill),
            kind => self.services.get(id).filter(|service| service.kind == *kind).map(Item::Service),
        }
    }

    pub fn items(&self) -> impl Iterator<Item = Item> + use<> {
        let services = self.services.all().into_iter().map(|(_, service)| Item::Service(service));
        let skills = self.skills.all().into_iter().map(|(_, skill)| Item::Skill(skill));
        self.directory.profiles().into_iter().map(Item::Agent).chain(services).chain(skills)
    }

    /// The entry, if `who` may do this to it.
    pub fn find(&self, who: &Identity, action: Action, kind: Kind, id: &str) -> Result<Item> {
        let item = self.item(&Key::new(kind, id)).ok_or_else(|| kind.unknown(id))?;
        self.access.check(who, action, &item).map(|()| item)
    }

    /// The MCP server, the endpoint or the remote agent with this id.
    pub fn find_service(&self, who: &Identity, action: Action, id: &str) -> Result<Item> {
        let item = self.services.get(id).map(Item::Service).or_else(|| self.item(&Key::new(Kind::Agent, id)));
        let missing = || Code::NotFound.because(format!("there is no service `{}`", excerpt(id, 128)));
        let item = item.filter(|item| self.access.allows(Some(who), Action::Find, item)).ok_or_else(missing)?;
        if !item.is_service() {
            return Err(Code::NotFound.because(format!("`{id}` is a socket agent, not a service; see `agent.remove`")));
        }
        self.access.check(who, action, &item).map(|()| item)
    }

    /// With what the copy in memory leaves out. Show and change only what this gives.
    pub async fn whole(&self, item: Item) -> Result<Item> {
        match &item {
            Item::Agent(profile) => self.directory.whole(profile).await.map(Item::Agent),
            Item::Service(service) if service.is_abridged => {
                let stored = Item::stored(&*self.store, &item.key()).await?;
                stored
                    .filter(|stored| stored.uid() == item.uid())
                    .ok_or_else(|| service.kind.unknown(&service.label.id))
            }
            Item::Service(_) | Item::Skill(_) => Ok(item),
        }
    }

    fn check_free(&self, id: &str) -> Result<()> {
        if self.services.get(id).is_some() || self.directory.entry(id).is_some() { Err(taken(id)) } else { Ok(()) }
    }

    /// Why its card or its tools could not be read the last time.
    pub fn refresh_failure(&self, item: &Item) -> Option<Arc<RefreshFailure>> {
        self.refresh_failures.get(&item.uid().to_string())
    }
}

fn taken(id: &str) -> Error {
    Code::AlreadyExists.because(format!("the id `{id}` is taken"))
}
