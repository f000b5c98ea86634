//! The stored records of one kind, of which every node has a copy in memory.
//!
//! A writer tells the other nodes only which record changed, and each reads it from the store. A node's reads happen
//! in order, so a late one can never undo a newer one.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::{
    access::{Access, Reservation, Target},
    background,
    mesh::{CLUSTER_WAIT, Mesh, Method},
    model::{Result, json},
    queue::{Batcher, Job, Listeners},
    store::{self, Change, ChangeLog, Missed, Record, Store},
};

/// Of the largest records, this many take about 128 MiB.
const PAGE: usize = 32;

pub trait Replicated: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The kind of its records in the store.
    const KIND: &str;
    const METHOD: Method;

    /// Its owner and id, if it counts against a user's quota of bytes.
    fn owned_as(&self) -> Option<Target<'_>> {
        None
    }

    /// What it has stored outside its record.
    fn blob_bytes(&self) -> usize {
        0
    }

    /// What a node keeps of it in memory.
    fn resident(self) -> Self {
        self
    }
}

struct Replica<T> {
    stamp: i64,
    stored_bytes: usize,
    value: Arc<T>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Written {
    id: String,
    /// Its entry in the change log, unless the write may yet take effect.
    number: Option<u64>,
}

/// Asks for some records to be read again, or for all.
struct Reread(Option<Vec<String>>);

impl Job for Reread {}

pub struct ReplicatedTable<T> {
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    access: Arc<Access>,
    log: ChangeLog,
    copies: RwLock<HashMap<String, Replica<T>>>,
    rereads: Batcher<(), Reread, ()>,
    /// What has been replaced or removed, and what has come.
    pub changes: Listeners<Arc<T>>,
}

impl<T: Replicated> ReplicatedTable<T> {
    pub fn new(mesh: &Arc<Mesh>, store: &Arc<dyn Store>, access: &Arc<Access>) -> Arc<Self> {
        let ((copies, rereads, changes), log) = (Default::default(), ChangeLog::new(T::KIND, store.clone()));
        let (mesh, store, access) = (mesh.clone(), store.clone(), access.clone());
        let table = Arc::new(Self { mesh, store, access, log, copies, rereads, changes });
        let this = table.clone();
        table.mesh.serve(T::METHOD, move |_, written, reply| reply.later(this.clone().apply(written)));
        let this = table.clone();
        table.mesh.events.add(move |_| this.log.mark_stale());
        table
    }

    /// Loads the records, and keeps the copy whole from then on.
    pub async fn open(self: &Arc<Self>) -> Result<()> {
        self.log.catch_up(|missed| self.read(missed)).await?;
        let this = self.clone();
        background::spawn("registry changes", async move { this.log.follow(|missed| this.read(missed)).await });
        Ok(())
    }

    pub fn get(&self, id: &str) -> Option<Arc<T>> {
        self.copies.read().get(id).map(|copy| copy.value.clone())
    }

    pub fn all(&self) -> Vec<(String, Arc<T>)> {
        self.copies.read().iter().map(|(id, copy)| (id.clone(), copy.value.clone())).collect()
    }

    /// Makes room in its owner's quota for `new` to take the place of what is stored.
    pub fn reserve(&self, new: &T) -> Result<Option<Reservation>> {
        let Some(target) = new.owned_as() else { return Ok(None) };
        let before = self.copies.read().get(target.id).map_or(0, |copy| copy.stored_bytes);
        let growth = (json::encode(new).len() + new.blob_bytes()).saturating_sub(before);
        self.access.reserve_bytes(&target, growth).map(Some)
    }

    /// Replaces what is stored with what `change` makes of it. By the time that this returns, every node has that.
    pub async fn change(
        self: &Arc<Self>,
        id: &str,
        mut change: impl FnMut(Option<T>) -> Result<Option<T>> + Send,
    ) -> Result<Option<T>> {
        let number = self.log.record(vec![Change { id: id.to_owned(), generation: None }]).await?;
        let mut reservation = None;
        let within_quota = |old| {
            reservation.take();
            let new = change(old)?;
            reservation = new.as_ref().map(|new| self.reserve(new)).transpose()?;
            Ok(new)
        };
        let outcome = store::amend(&*self.store, T::KIND, id, within_quota).await;
        // Even after a failure, since the write may have happened, or an earlier one that failed may have.
        let written = Written { id: id.to_owned(), number: outcome.is_ok().then_some(number) };
        let told = self.mesh.broadcast(T::METHOD, &written);
        let applied = self.clone().apply(written.clone());
        _ = timeout(CLUSTER_WAIT, async { tokio::join!(applied, told) }).await;
        outcome
    }

    async fn apply(self: Arc<Self>, Written { id, number }: Written) -> Result<()> {
        self.reread(Some(vec![id])).await.inspect_err(|_| self.log.mark_stale())?;
        number.into_iter().for_each(|number| self.log.mark_applied(number));
        Ok(())
    }

    fn read(self: &Arc<Self>, missed: Missed) -> impl Future<Output = Result<()>> + use<T> {
        self.reread(match missed {
            Missed::Everything => None,
            Missed::Changes(changes) => Some(changes.into_iter().map(|change| change.id).collect()),
        })
    }

    fn reread(self: &Arc<Self>, ids: Option<Vec<String>>) -> impl Future<Output = Result<()>> + use<T> {
        self.rereads.submit((), Reread(ids), self, Self::reread_all)
    }

    async fn reread_all(self: Arc<Self>, (): (), rereads: Vec<Reread>) -> Result<Vec<Result<()>>> {
        let done = vec![Ok(()); rereads.len()];
        match rereads.into_iter().map(|Reread(ids)| ids).collect::<Option<Vec<_>>>() {
            Some(ids) => self.load_some(&ids.concat()).await?,
            None => self.load_all().await?,
        }
        Ok(done)
    }

    async fn load_some(&self, ids: &[String]) -> Result<()> {
        for ids in ids.chunks(PAGE) {
            let mut absent: HashSet<_> = ids.iter().collect();
            for record in self.store.records(T::KIND, ids).await? {
                absent.remove(&record.id);
                self.put(record);
            }
            absent.into_iter().for_each(|id| self.set(id, None));
        }
        Ok(())
    }

    async fn load_all(&self) -> Result<()> {
        let (mut absent, mut after): (HashSet<_>, _) = (self.copies.read().keys().cloned().collect(), String::new());
        loop {
            let page = self.store.records_after(T::KIND, &after, PAGE).await?;
            let Some(last) = page.last() else { break };
            after.clone_from(&last.id);
            for record in page {
                absent.remove(&record.id);
                self.put(record);
            }
        }
        absent.iter().for_each(|id| self.set(id, None));
        Ok(())
    }

    fn put(&self, Record { id, stamp, json }: Record) {
        if self.copies.read().get(&id).is_some_and(|known| known.stamp == stamp) {
            return;
        }
        let Ok(new) = json::parse::<T>(&json, "") else {
            return tracing::error!("the stored {} `{id}` cannot be read", T::KIND);
        };
        let stored_bytes = json.len() + new.blob_bytes();
        self.set(&id, Some(Replica { stamp, stored_bytes, value: Arc::new(new.resident()) }));
    }

    fn set(&self, id: &str, new: Option<Replica<T>>) {
        let (totals, value) = (&self.access.stored_bytes, new.as_ref().map(|new| new.value.clone()));
        let old = match new {
            Some(new) => {
                new.value.owned_as().inspect(|target| _ = totals.add(target.owner, new.stored_bytes));
                self.copies.write().insert(id.to_owned(), new)
            }
            None => self.copies.write().remove(id),
        };
        if let Some(old) = old {
            old.value.owned_as().inspect(|target| totals.remove(target.owner, old.stored_bytes));
            self.changes.tell(&old.value);
        }
        value.iter().for_each(|value| self.changes.tell(value));
    }
}
