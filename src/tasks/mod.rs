//! The one task engine, in A2A 1.0's model. Every edge creates the same task.

mod agent_commands;
mod audit;
mod change;
mod dispatch;
mod dispatcher;
mod follow;
mod hooks;
mod lifecycle;
mod log;
mod measures;
mod notify;
mod read;
mod reports;
mod snapshot;
mod start;
mod sweep;

use std::{sync::Arc, time::Duration};

use change::Change;
pub use change::{Report, Reporter};
use dispatch::Dispatchers;
use dispatcher::DispatchCommand;
use follow::Followed;
pub use follow::Follower;
use futures_util::future::try_join_all;
use hooks::WebhookSenders;
pub use log::Commit;
use log::Log;
use notify::Notifiers;
pub use notify::Watcher;
pub use start::{NewTask, Started};
use tokio::sync::Notify;

pub use crate::model::task::Chunk;
use crate::{
    access::Access,
    background,
    directory::{Directory, Entry, Presence},
    mesh::Mesh,
    model::{Code, Error, Result, TaskId, task::TaskRecord},
    outbound::Outbound,
    queue::{Amount, Batcher, CapacityLimiter, Job},
    store::Store,
};

#[derive(Debug, Clone, Copy)]
pub struct TaskSettings {
    /// How long an agent may stay away before its tasks fail.
    pub grace: Duration,
    pub retention: Duration,
    /// How many open tasks one agent may have.
    pub limit: u64,
}

struct Registered(Arc<Presence>);

impl Job for Registered {}

pub struct Tasks {
    grace: Duration,
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    directory: Arc<Directory>,
    access: Arc<Access>,
    log: Arc<Log>,
    dispatchers: Arc<Dispatchers>,
    followed: Arc<Followed>,
    notifiers: Arc<Notifiers>,
    webhook_senders: Arc<WebhookSenders>,
    /// The sizes of long listings.
    totals: moka::sync::Cache<String, u64>,
    starts: Batcher<crate::model::AgentKey, NewTask, Started>,
    arrivals: Batcher<(), Registered, ()>,
    room: CapacityLimiter<crate::model::AgentKey>,
    missed_news: Notify,
}

impl Tasks {
    pub fn new(
        settings: TaskSettings,
        mesh: Arc<Mesh>,
        store: Arc<dyn Store>,
        directory: Arc<Directory>,
        access: Arc<Access>,
        outbound: Outbound,
    ) -> Arc<Self> {
        let log = Log::new(mesh.clone(), store.clone(), access.clone(), settings.retention);
        let dispatchers = Dispatchers::new(mesh.clone(), store.clone(), directory.clone(), log.clone());
        let followed = Followed::new(log.clone());
        let notifiers = Notifiers::new(mesh.clone(), store.clone(), directory.clone(), log.clone(), followed.clone());
        let webhook_senders = WebhookSenders::new(mesh.clone(), store.clone(), log.clone(), followed.clone(), outbound);
        let (grace, (starts, arrivals, missed_news)) = (settings.grace, Default::default());
        let tasks = Arc::new(Self {
            grace,
            mesh,
            store,
            directory,
            access,
            log,
            dispatchers,
            followed,
            notifiers,
            webhook_senders,
            totals: moka::sync::Cache::builder().max_capacity(10_000).time_to_live(Duration::from_mins(1)).build(),
            starts,
            arrivals,
            room: CapacityLimiter::new(Amount { items: settings.limit, bytes: u64::MAX }),
            missed_news,
        });
        let this = tasks.clone();
        tasks.mesh.events.add(move |_| this.missed_news.notify_one());
        let access = tasks.access.clone();
        tasks.on_commit(move |commit| audit::record(&access.audit, commit));
        tasks.on_commit(measures::record);
        background::spawn("task refresh", tasks.clone().keep_fresh());
        tasks
    }

    /// Calls `listener` after each write that this node makes.
    pub fn on_commit(&self, listener: impl Fn(&Commit) + Send + Sync + 'static) {
        self.log.committed.add(listener);
    }

    /// Gives an agent that has just registered here its open tasks, and the results that it missed.
    pub fn resume_agent(self: &Arc<Self>, presence: &Arc<Presence>) {
        if presence.connection.as_ref().is_some_and(|connection| !connection.running.lock().is_empty()) {
            // At once, so that the dispatcher knows of them by the agent's next command.
            drop(self.dispatchers.send(presence.address, DispatchCommand::Resume));
        } else {
            drop(self.arrivals.submit((), Registered(presence.clone()), self, Self::resume_agents));
        }
        self.notifiers.resume(presence.clone());
    }

    /// One query says which of many agents have open tasks. If it fails, the leader's sweep makes up for it.
    async fn resume_agents(self: Arc<Self>, (): (), arrivals: Vec<Registered>) -> Result<Vec<Result<()>>> {
        let agents: Vec<_> = arrivals.iter().map(|Registered(presence)| presence.profile.key()).collect();
        let busy: foldhash::HashSet<_> =
            self.store.open_tasks(Some(&agents)).await?.into_iter().map(|task| task.agent).collect();
        for (Registered(presence), _) in arrivals.iter().zip(&agents).filter(|(_, agent)| busy.contains(agent)) {
            drop(self.dispatchers.send(presence.address, DispatchCommand::Reconcile));
        }
        Ok(Vec::new())
    }

    /// Reports on one task are applied in the order of these calls, whenever their answers are awaited.
    pub fn report(
        &self,
        id: &TaskId,
        by: Reporter,
        report: Report,
    ) -> impl Future<Output = Result<Arc<TaskRecord>>> + use<> {
        let (dispatchers, id, address) = (self.dispatchers.clone(), id.clone(), by.address);
        let applied = self.log.apply(&id, Change::Report(by, report));
        async move {
            let applied = applied.await;
            if let (Err(Error { code: Code::StaleAttempt, .. }), Some(address)) = (&applied, address) {
                drop(dispatchers.send(address, DispatchCommand::Disown(id)));
            }
            let applied = applied?;
            crate::access::inspection::Finding::refusal(&applied.effect.findings).map_or(Ok(applied.task), Err)
        }
    }

    /// The one task that these presences of an agent have been given and have not answered, if there is one.
    pub async fn only_unanswered(&self, agent: &Entry) -> Result<Option<TaskId>> {
        if agent.presences.is_empty() {
            return Err(
                Code::AgentOffline.because(format!("agent `{}` is down, so `taskId` is needed", agent.profile.id()))
            );
        }
        let lists = try_join_all(
            agent.presences.iter().map(|presence| self.dispatchers.send(presence.address, DispatchCommand::List)),
        )
        .await?;
        match &lists.concat()[..] {
            [] => Ok(None),
            [only] => Ok(Some(only.clone())),
            _ => Err(Code::AmbiguousTask
                .because(format!("agent `{}` has several unanswered tasks; name one in `taskId`", agent.profile.id()))),
        }
    }

    /// Sends a socket the events after number `after`, and then the result.
    /// `task` must come from [`Self::watch`] or [`Self::start`] on this node.
    pub fn notify(&self, task: Arc<TaskRecord>, after: u64, to: Watcher, anew: bool) {
        self.notifiers.start(task, after, to, anew);
    }
}
