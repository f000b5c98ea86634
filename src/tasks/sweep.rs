//! The leader's maintenance jobs: ends the tasks whose time is up, and moves on those that a failure has stranded.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use futures_util::future::join_all;

use super::{Tasks, change::Change, dispatcher::DispatchCommand};
use crate::{
    background,
    model::{Address, AgentKey, DECISION_AGENT, Result, TaskId, Timestamp},
    queue::AbsenceTimer,
    store::TaskQuery,
};

/// How long a replica that has gone may take to come back, before its tasks move to another.
const REPLICA_GRACE: Duration = Duration::from_secs(5);
const DUE_AT_ONCE: usize = 500;

/// How long each task has been stranded, by its holder and by whether its agent is online.
pub type Stranded = AbsenceTimer<(TaskId, Option<Address>, bool)>;

impl Tasks {
    /// Fails the open tasks that are due, and deletes the ended ones.
    pub async fn expire(&self) -> Result<()> {
        loop {
            let due = self.store.tasks(TaskQuery::Due { by: Timestamp::now(), limit: DUE_AT_ONCE }).await?;
            let (ended, open): (Vec<_>, Vec<_>) = due.iter().partition(|task| task.state.is_terminal());
            join_all(open.iter().map(|task| self.log.apply(&task.id, Change::Expire))).await;
            if !ended.is_empty() {
                self.store.delete_tasks(&ended.iter().map(|task| task.id.clone()).collect::<Vec<_>>()).await?;
            }
            if ended.len() < DUE_AT_ONCE {
                return Ok(());
            }
        }
    }

    /// `elapsed` is how long all has been well since the last sweep.
    pub async fn sweep(&self, stranded: &mut Stranded, elapsed: Duration) -> Result<()> {
        let open = self.store.open_tasks(None).await?;
        stranded.begin(elapsed);
        let (mut changes, mut nudged, mut unknown) = (Vec::new(), HashSet::default(), HashSet::default());
        for task in open {
            let Some(agent) = self.directory.entry_of(&task.agent) else {
                unknown.extend(Some(task.agent).filter(|agent| agent.id.as_str() != DECISION_AGENT));
                continue;
            };
            let (holder, online) = (task.holder.map(|holder| holder.address), !agent.presences.is_empty());
            let is_held = agent.presences.iter().any(|presence| Some(presence.address) == holder);
            if !task.waiting && task.state.is_paused() {
                continue;
            }
            // One that is seen for the first time is most likely just on its way.
            let away = stranded.note((task.id.clone(), holder, online));
            // A take that failed may land later, and its dispatcher then knows nothing of it. So even a task that is held
            // is checked, though ever more rarely.
            let doubled = away.as_secs().checked_ilog2() > away.saturating_sub(elapsed).as_secs().checked_ilog2();
            if !away.is_zero() && (task.waiting || !is_held || doubled) {
                nudged.extend(agent.presences.iter().map(|presence| presence.address));
            }
            let grace = if online { self.grace.min(REPLICA_GRACE) } else { self.grace };
            match holder {
                _ if is_held || away < grace => {}
                Some(from) if online || task.durable => changes.push((task.id, Change::Release { from })),
                _ if online || task.durable => {}
                _ => {
                    let reason = format!(
                        "agent `{}` was offline for more than {}",
                        task.agent.id,
                        humantime::format_duration(grace)
                    );
                    changes.push((task.id, Change::FailStranded { reason, holder: task.holder }));
                }
            }
        }
        for applied in
            join_all(changes.into_iter().map(|(id, change)| self.log.apply(&id, change))).await.into_iter().flatten()
        {
            drop(self.offer(&applied.task));
        }
        nudged.into_iter().for_each(|address| drop(self.dispatchers.send(address, DispatchCommand::Reconcile)));
        self.webhook_senders.adopt_orphans().await?;
        match &self.directory.gone(unknown.into_iter().collect()).await?[..] {
            [] => Ok(()),
            gone => self.abandon(gone).await,
        }
    }

    /// Fails the open tasks of agents that have been removed, and frees their contexts.
    pub async fn abandon(&self, agents: &[AgentKey]) -> Result<()> {
        let fail = |task: &crate::model::task::TaskBrief| {
            self.log.apply(&task.id, Change::Fail(format!("agent `{}` was removed", task.agent.id)))
        };
        let failed = join_all(self.store.open_tasks(Some(agents)).await?.iter().map(fail)).await;
        failed.into_iter().try_for_each(|failed| failed.map(drop))?;
        self.store.forget_contexts(agents).await
    }

    /// Every node's maintenance job: heals whatever announcements it has missed.
    pub(super) async fn keep_fresh(self: Arc<Self>) {
        const PERIOD: Duration = Duration::from_secs(5);
        loop {
            _ = tokio::time::timeout(PERIOD, self.missed_news.notified()).await;
            background::report(self.followed.refresh().await);
            background::report(self.dispatchers.refresh().await);
        }
    }
}
