//! What a caller does with its tasks once they exist: reads, lists, follows and cancels them, and sets webhooks.

use std::sync::Arc;

use super::{Follower, Include, Snapshot, Tasks, change::Change, fence::with_stored_chunks};
use crate::{
    budget::{ANSWER_COPIES, Charge, Pool},
    model::{
        Error, Result, TaskId,
        a2a::{Dialect, HookConfig, Task, new_id},
        task::{Event, Hook, TaskHeader, TaskSummary},
        user::Identity,
    },
    store::{Listing, TaskQuery},
};

/// A listing with more tasks than this has its total counted at most once a minute.
const COUNTED_EACH_TIME: u64 = 1000;

impl Tasks {
    /// The task as it is stored now.
    pub async fn get(&self, who: &Identity, id: &TaskId) -> Result<Arc<TaskHeader>> {
        let (task, _) = self.log.records.load(id).await?;
        self.access.check_task(who, &task)?;
        self.current(task).await
    }

    /// A header to read by, with all that its open stream has stored.
    pub async fn current(&self, task: Arc<TaskHeader>) -> Result<Arc<TaskHeader>> {
        with_stored_chunks(&*self.store, task).await
    }

    /// The task as it was at some time, which is enough to tell whose it is.
    pub async fn recall(&self, who: &Identity, id: &TaskId) -> Result<Arc<TaskHeader>> {
        let task = self.log.records.recall(id).await?;
        self.access.check_task(who, &task).map(|()| task)
    }

    pub async fn cancel(&self, who: &Identity, id: &TaskId) -> Result<Arc<TaskHeader>> {
        let task = self.change(who, id, Change::Cancel).await?;
        self.access.audit.record(super::audit::audit_event("task.cancel", &task).by(who));
        Ok(task)
    }

    /// The task as it is stored now. This node hears of each change from then on.
    pub async fn watch(&self, who: &Identity, id: &TaskId) -> Result<Arc<TaskHeader>> {
        self.change(who, id, Change::Watch { node: self.mesh.me(), among: self.mesh.peers() }).await
    }

    /// `task` must come from [`Self::watch`] or [`Self::start`] on this node.
    pub fn follow(&self, who: &Identity, task: Arc<TaskHeader>, after: u64) -> Follower {
        self.followed.follow(task, after, self.budget.share(Some(&who.user)))
    }

    /// The task as it was after event number `until`, to be read piece by piece.
    pub async fn open_snapshot(&self, task: &TaskHeader, until: u64, include: Include) -> Result<Snapshot> {
        if until > task.log.events {
            return Err(Error::field("after", format!("the task has only {} events", task.log.events)));
        }
        Snapshot::open(&self.log.events, task, until, include).await
    }

    /// The same in one piece, once `who` has room for it. Keep the charge for as long as the task.
    pub async fn snapshot(
        &self,
        who: &Identity,
        task: &TaskHeader,
        until: u64,
        include: Include,
    ) -> Result<(Task, Charge)> {
        let mut charge = self.budget.share(Some(&who.user)).charge(Pool::Unread, 0);
        charge.grow_when_free(ANSWER_COPIES * task.log.bytes).await;
        Ok((self.open_snapshot(task, until, include).await?.whole().await?, charge))
    }

    /// Newest status first, with the total.
    pub async fn list(
        &self,
        listing: &Listing,
        after: Option<&(crate::model::Timestamp, TaskId)>,
        limit: usize,
    ) -> Result<(Vec<Arc<TaskHeader>>, u64)> {
        let total = async {
            let key = format!("{listing:?}");
            if let Some(total) = self.totals.get(&key) {
                return Ok(total);
            }
            self.store.count_tasks(listing).await.inspect(|total| {
                if *total > COUNTED_EACH_TIME {
                    self.totals.insert(key, *total);
                }
            })
        };
        tokio::try_join!(self.log.records.find(TaskQuery::Listed { listing, after }, limit), total)
    }

    /// The tasks that `who` has sent, or `all`, newest first.
    pub async fn recent(
        &self,
        who: &Identity,
        all: bool,
        before: Option<&TaskId>,
        limit: usize,
    ) -> Result<Vec<TaskSummary>> {
        if all {
            self.access.check_admin(who, "task.read")?;
        }
        let tasks = self.store.tasks(TaskQuery::Recent { caller: (!all).then_some(&who.user), before }, limit).await?;
        Ok(tasks.iter().map(TaskHeader::summary).collect())
    }

    /// The next entries of the log after event number `after`: at least one, if there is one. Some may be stubs.
    pub async fn entries(&self, task: &TaskHeader, after: u64) -> Result<Vec<Event>> {
        self.log.events.entries(task, after).await
    }

    /// A task's webhooks, with their secrets.
    pub async fn hooks(&self, id: &TaskId) -> Result<Vec<HookConfig>> {
        let (task, details) = self.log.records.load(id).await?;
        details.hooks.iter().map(|hook| self.access.vault.open_webhook(&task.caller, hook)).collect()
    }

    /// Checks a webhook for a task of `who`, gives it an id if it has none, and encrypts its secrets.
    pub fn hook(&self, who: &Identity, mut config: HookConfig, dialect: Dialect) -> Result<Hook> {
        const MOST_BYTES: usize = 8 << 10;
        self.webhook_senders.outbound.check(&config.url).map_err(|fault| Error::field("url", fault))?;
        let secrets = config
            .token
            .iter()
            .chain(config.authentication.iter().flat_map(|given| given.credentials.iter().chain([&given.scheme])));
        if secrets.into_iter().any(|text| reqwest::header::HeaderValue::from_str(text).is_err()) {
            return Err(Error::field("token", "it and `authentication` must be fit for an HTTP header"));
        }
        if crate::model::json::encode(&config).len() > MOST_BYTES {
            return Err(crate::model::Code::TooLarge
                .because(format!("a push notification config is at most {MOST_BYTES} bytes")));
        }
        if config.id.is_empty() {
            config.id = new_id();
        }
        let mut hook = Hook { key: rand::random(), config, dialect, secrets: None };
        self.access.vault.seal_webhook(&who.user, &mut hook).map(|()| hook)
    }

    /// Posts the task's events to `hook` from now on, in place of any with its id.
    pub async fn set_hook(&self, who: &Identity, id: &TaskId, hook: Hook) -> Result<()> {
        self.change(who, id, Change::Hook { hook, webhook_node: self.mesh.me() }).await.map(drop)
    }

    pub async fn remove_hook(&self, who: &Identity, id: &TaskId, hook: String) -> Result<()> {
        self.change(who, id, Change::Unhook(hook)).await.map(drop)
    }

    async fn change(&self, who: &Identity, id: &TaskId, change: Change) -> Result<Arc<TaskHeader>> {
        self.recall(who, id).await?;
        Ok(self.log.apply(id, change).await?.task)
    }
}
