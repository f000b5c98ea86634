//! What a caller does with its tasks once they exist: reads, lists, follows and cancels them, and sets webhooks.

use std::sync::Arc;

use super::{Follower, Tasks, change::Change};
use crate::{
    model::{
        Error, Result, TaskId,
        a2a::{Dialect, HookConfig, Task, new_id},
        task::{Event, Hook, TaskRecord, TaskSummary},
        user::Identity,
    },
    store::{Listing, TaskQuery},
};

/// A listing with more tasks than this has its total counted at most once a minute.
const COUNTED_EACH_TIME: u64 = 1000;

impl Tasks {
    /// The task as it is stored now.
    pub async fn get(&self, who: &Identity, id: &TaskId) -> Result<Arc<TaskRecord>> {
        let task = self.log.load(id).await?;
        self.access.check_task(who, &task).map(|()| task)
    }

    /// The task as it was at some time, which is enough to tell whose it is.
    pub async fn recall(&self, who: &Identity, id: &TaskId) -> Result<Arc<TaskRecord>> {
        let task = self.log.recall(id).await?;
        self.access.check_task(who, &task).map(|()| task)
    }

    pub async fn cancel(&self, who: &Identity, id: &TaskId) -> Result<Arc<TaskRecord>> {
        let task = self.change(who, id, Change::Cancel).await?;
        self.access.audit.record(super::audit::audit_event("task.cancel", &task).by(who));
        Ok(task)
    }

    /// The task as it is stored now. This node hears of each change from then on.
    pub async fn watch(&self, who: &Identity, id: &TaskId) -> Result<Arc<TaskRecord>> {
        self.change(who, id, Change::Watch { node: self.mesh.me(), among: self.mesh.peers() }).await
    }

    /// `task` must come from [`Self::watch`] or [`Self::start`] on this node.
    pub fn follow(&self, task: Arc<TaskRecord>, after: u64) -> Follower {
        self.followed.follow(task, after)
    }

    /// The task as it was after event number `until`.
    pub async fn snapshot(&self, task: &TaskRecord, until: u64) -> Result<Task> {
        if until > task.events {
            return Err(Error::field("after", format!("the task has only {} events", task.events)));
        }
        self.log.snapshot(task, until).await
    }

    /// Newest status first, with the total.
    pub async fn list(
        &self,
        listing: &Listing,
        after: Option<&(crate::model::Timestamp, TaskId)>,
        limit: usize,
    ) -> Result<(Vec<TaskRecord>, u64)> {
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
        tokio::try_join!(self.store.tasks(TaskQuery::Listed { listing, after, limit }), total)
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
        self.store.task_summaries((!all).then_some(&who.user), before, limit).await
    }

    /// The next events after number `after`: at least one, if the record has one.
    pub async fn events(&self, task: &TaskRecord, after: u64) -> Result<Vec<Event>> {
        self.log.events(task, after).await
    }

    /// Checks a webhook, and gives it an id if it has none.
    pub fn hook(&self, mut config: HookConfig, dialect: Dialect) -> Result<Hook> {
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
        Ok(Hook { config, dialect, sent: 0 })
    }

    /// Posts the task's events to `hook` from now on, in place of any with its id.
    pub async fn set_hook(&self, who: &Identity, id: &TaskId, hook: Hook) -> Result<()> {
        self.change(who, id, Change::Hook { hook, webhook_node: self.mesh.me() }).await.map(drop)
    }

    pub async fn remove_hook(&self, who: &Identity, id: &TaskId, hook: String) -> Result<()> {
        self.change(who, id, Change::Unhook(hook)).await.map(drop)
    }

    async fn change(&self, who: &Identity, id: &TaskId, change: Change) -> Result<Arc<TaskRecord>> {
        self.recall(who, id).await?;
        Ok(self.log.apply(id, change).await?.task)
    }
}
