//! The one task engine, in A2A 1.0's model. Every edge creates the same task.

mod audit;
mod change;
mod desk;
mod errands;
mod follow;
mod hooks;
mod lifecycle;
mod log;
mod measures;
mod read;
mod relay;
mod reports;
mod snapshot;
mod start;
mod sweep;

use std::{sync::Arc, time::Duration};

use change::Change;
pub use change::{Report, Reporter};
use desk::Errand;
use errands::Desks;
use follow::Followed;
pub use follow::Follower;
use futures_util::future::try_join_all;
use hooks::Couriers;
pub use log::Commit;
use log::Log;
pub use relay::Audience;
use relay::Relays;
pub use start::{NewTask, Started};
use tokio::sync::Notify;

pub use crate::model::task::Chunk;
use crate::{
    access::Access,
    client::outbound::Outbound,
    directory::{Directory, Entry, Presence},
    mesh::Mesh,
    model::{Code, Error, Result, TaskId, task::TaskRecord},
    queue::{Batcher, Job, Room},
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

struct Arrival(Arc<Presence>);

impl Job for Arrival {}

pub struct Tasks {
    grace: Duration,
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    directory: Arc<Directory>,
    access: Arc<Access>,
    log: Arc<Log>,
    desks: Arc<Desks>,
    followed: Arc<Followed>,
    relays: Arc<Relays>,
    couriers: Arc<Couriers>,
    /// The sizes of long listings.
    totals: moka::sync::Cache<String, u64>,
    starts: Batcher<crate::model::AgentKey, NewTask, Started>,
    arrivals: Batcher<(), Arrival, ()>,
    room: Room<crate::model::AgentKey>,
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
        let desks = Desks::new(mesh.clone(), store.clone(), directory.clone(), log.clone());
        let followed = Followed::new(log.clone());
        let relays = Relays::new(mesh.clone(), store.clone(), directory.clone(), log.clone(), followed.clone());
        let couriers = Couriers::new(mesh.clone(), store.clone(), log.clone(), followed.clone(), outbound);
        let (grace, (starts, arrivals, missed_news)) = (settings.grace, Default::default());
        let tasks = Arc::new(Self {
            grace,
            mesh,
            store,
            directory,
            access,
            log,
            desks,
            followed,
            relays,
            couriers,
            totals: moka::sync::Cache::builder().max_capacity(10_000).time_to_live(Duration::from_mins(1)).build(),
            starts,
            arrivals,
            room: Room::new([settings.limit, u64::MAX]),
            missed_news,
        });
        let this = tasks.clone();
        tasks.mesh.events.add(move |_| this.missed_news.notify_one());
        let access = tasks.access.clone();
        tasks.on_commit(move |commit| audit::record(&access.audit, commit));
        tasks.on_commit(measures::record);
        tokio::spawn(tasks.clone().keep_fresh());
        tasks
    }

    /// Calls `listener` after each write that this node makes.
    pub fn on_commit(&self, listener: impl Fn(&Commit) + Send + Sync + 'static) {
        self.log.committed.add(listener);
    }

    /// Gives an agent that has just registered here its open tasks, and the results that it missed.
    pub fn welcome(self: &Arc<Self>, presence: &Arc<Presence>) {
        if presence.seat.as_ref().is_some_and(|seat| !seat.running.lock().is_empty()) {
            // At once, so that the desk knows of them by the agent's next command.
            drop(self.desks.send(presence.address, Errand::Resume));
        } else {
            drop(self.arrivals.submit((), Arrival(presence.clone()), self, Self::welcome_all));
        }
        self.relays.resume(presence.clone());
    }

    /// One query says which of many agents have open tasks. If it fails, the leader's sweep makes up for it.
    async fn welcome_all(self: Arc<Self>, (): (), arrivals: Vec<Arrival>) -> Result<Vec<Result<()>>> {
        let agents: Vec<_> = arrivals.iter().map(|Arrival(presence)| presence.profile.key()).collect();
        let busy: foldhash::HashSet<_> =
            self.store.open_tasks(Some(&agents)).await?.into_iter().map(|task| task.agent).collect();
        for (Arrival(presence), _) in arrivals.iter().zip(&agents).filter(|(_, agent)| busy.contains(agent)) {
            drop(self.desks.send(presence.address, Errand::Reconcile));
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
        let (desks, id, address) = (self.desks.clone(), id.clone(), by.address);
        let applied = self.log.apply(&id, Change::Report(by, report));
        async move {
            let applied = applied.await;
            if let (Err(Error { code: Code::StaleAttempt, .. }), Some(address)) = (&applied, address) {
                drop(desks.send(address, Errand::Disown(id)));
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
        let lists =
            try_join_all(agent.presences.iter().map(|presence| self.desks.send(presence.address, Errand::List)))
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
    pub fn relay(&self, task: Arc<TaskRecord>, after: u64, to: Audience, anew: bool) {
        self.relays.start(task, after, to, anew);
    }
}
