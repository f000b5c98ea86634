//! The stored records of one kind, of which every node has a copy in memory.
//!
//! A writer tells the other nodes only which record changed, and each reads it from the store. A node's reads happen
//! in order, so a late one can never undo a newer one.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    mesh::{CLUSTER_WAIT, Mesh, Method},
    model::{Result, json},
    queue::{Batcher, Job, Listeners},
    store::{self, Record, Store},
};

const PAGE: usize = 1000;
const RELOAD_PAUSE: Duration = Duration::from_secs(1);

/// Asks for one record to be read again, or for all.
struct Reread(Option<String>);

impl Job for Reread {}

pub struct ReplicatedTable<T> {
    kind: &'static str,
    method: Method,
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    /// Each with its stamp.
    copies: RwLock<HashMap<String, (i64, Arc<T>)>>,
    rereads: Batcher<(), Reread, ()>,
    stale: Notify,
    /// What has been replaced or removed, and what has come.
    pub changes: Listeners<Arc<T>>,
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> ReplicatedTable<T> {
    pub fn new(kind: &'static str, method: Method, mesh: &Arc<Mesh>, store: &Arc<dyn Store>) -> Arc<Self> {
        let ((copies, rereads, stale, changes), mesh, store) = (Default::default(), mesh.clone(), store.clone());
        let replicated_table = Arc::new(Self { kind, method, mesh, store, copies, rereads, stale, changes });
        let this = replicated_table.clone();
        replicated_table.mesh.serve(method, move |_, id, reply| reply.later(this.reread(Some(id))));
        let this = replicated_table.clone();
        // News may have been lost.
        replicated_table.mesh.events.add(move |_| this.stale.notify_one());
        replicated_table
    }

    /// Loads the records, and keeps the copy whole from then on.
    pub async fn open(self: &Arc<Self>) -> Result<()> {
        self.reread(None).await?;
        let this = self.clone();
        tokio::spawn(async move {
            loop {
                this.stale.notified().await;
                _ = this.reread(None).await;
                sleep(RELOAD_PAUSE).await;
            }
        });
        Ok(())
    }

    pub fn get(&self, id: &str) -> Option<Arc<T>> {
        self.copies.read().get(id).map(|(_, copy)| copy.clone())
    }

    pub fn all(&self) -> Vec<(String, Arc<T>)> {
        self.copies.read().iter().map(|(id, (_, copy))| (id.clone(), copy.clone())).collect()
    }

    /// Replaces what is stored with what `change` makes of it. By the time that this returns, every node has that.
    pub async fn change(
        self: &Arc<Self>,
        id: &str,
        change: impl FnMut(Option<T>) -> Result<Option<T>> + Send,
    ) -> Result<Option<T>> {
        let outcome = store::amend(&*self.store, self.kind, id, change).await;
        // Even after a failure, since the write may have happened, or an earlier one that failed may have.
        _ = timeout(CLUSTER_WAIT, async {
            tokio::join!(self.reread(Some(id.to_owned())), self.mesh.broadcast(self.method, &id))
        })
        .await;
        outcome
    }

    fn reread(self: &Arc<Self>, id: Option<String>) -> impl Future<Output = Result<()>> + use<T> {
        self.rereads.submit((), Reread(id), self, Self::reread_all)
    }

    async fn reread_all(self: Arc<Self>, (): (), rereads: Vec<Reread>) -> Result<Vec<Result<()>>> {
        let done = vec![Ok(()); rereads.len()];
        let ids: Option<Vec<_>> = rereads.into_iter().map(|Reread(id)| id).collect();
        self.load(ids).await.inspect_err(|_| self.stale.notify_one()).map(|()| done)
    }

    async fn load(&self, ids: Option<Vec<String>>) -> Result<()> {
        let mut unseen: HashSet<_> = match &ids {
            Some(ids) => ids.iter().cloned().collect(),
            None => self.copies.read().keys().cloned().collect(),
        };
        let mut after = String::new();
        loop {
            let page = match &ids {
                Some(ids) => self.store.records(self.kind, ids).await?,
                None => self.store.records_after(self.kind, &after, PAGE).await?,
            };
            let is_last = ids.is_some() || page.len() < PAGE;
            for record in page {
                unseen.remove(&record.id);
                after.clone_from(&record.id);
                self.put(record);
            }
            if is_last {
                break;
            }
        }
        for id in unseen {
            let removed = self.copies.write().remove(&id);
            removed.iter().for_each(|(_, old)| self.changes.tell(old));
        }
        Ok(())
    }

    fn put(&self, Record { id, stamp, json }: Record) {
        if self.copies.read().get(&id).is_some_and(|(known, _)| *known == stamp) {
            return;
        }
        let Ok(new) = json::parse::<Arc<T>>(&json, "") else {
            return tracing::error!("the stored {} `{id}` cannot be read", self.kind);
        };
        let old = self.copies.write().insert(id, (stamp, new.clone()));
        old.iter().map(|(_, old)| old).chain([&new]).for_each(|changed| self.changes.tell(changed));
    }
}
