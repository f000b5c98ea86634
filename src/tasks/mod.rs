//! The one task engine, in A2A 1.0's model. Every edge creates the same task.

mod agent_commands;
mod audit;
mod change;
mod classify;
mod commit;
mod dispatch;
mod dispatcher;
mod dispatchers;
mod events;
mod fence;
mod follow;
mod hand_over;
mod hooks;
mod lifecycle;
mod log;
mod measures;
mod notify;
mod read;
mod records;
mod refresh;
mod reports;
mod request;
mod resends;
mod snapshot;
mod start;
mod stranded;
mod stream;
mod streams;
mod sweep;
mod updates;
mod upgrade;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use change::Change;
pub use change::{Report, Reporter};
use commit::Committer;
use dispatcher::DispatchCommand;
use dispatchers::Dispatchers;
use foldhash::{HashMap, HashSet};
use follow::Followed;
pub use follow::Follower;
use futures_util::future::try_join_all;
use hooks::WebhookSenders;
use log::Log;
use notify::Notifiers;
use parking_lot::Mutex;
pub use records::Commit;
use request::Answer;
pub use snapshot::{Include, Piece, Snapshot};
pub use start::{NewTask, Started};
pub use sweep::Sweep;
use tokio::sync::{Notify, oneshot};
pub use updates::Watcher;
pub use upgrade::upgrade;

pub use crate::model::task::Chunk;
use crate::{
    access::{Access, inspection::Finding},
    background,
    budget::Budget,
    directory::{self, Directory, Entry, Presence},
    files::Files,
    mesh::Mesh,
    model::{AgentKey, Code, Error, Result, TaskId, task::TaskHeader},
    outbound::Outbound,
    queue::{Amount, Batcher, CapacityLimiter, Job},
    store::{QueueQuery, Store},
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
    budget: Arc<Budget>,
    log: Arc<Log>,
    dispatchers: Arc<Dispatchers>,
    followed: Arc<Followed>,
    notifiers: Arc<Notifiers>,
    webhook_senders: Arc<WebhookSenders>,
    /// The sizes of long listings.
    totals: moka::sync::Cache<String, u64>,
    starts: Batcher<AgentKey, NewTask, start::Starting>,
    arrivals: Batcher<(), Registered, ()>,
    room: CapacityLimiter<AgentKey>,
    missed_news: Notify,
    /// The agents that have lost an address, and when, until the leader has looked at their tasks.
    departed: Mutex<HashMap<AgentKey, Instant>>,
}

impl Tasks {
    #[expect(clippy::too_many_arguments, reason = "each is a service that it uses")]
    pub fn new(
        settings: TaskSettings,
        mesh: Arc<Mesh>,
        store: Arc<dyn Store>,
        directory: Arc<Directory>,
        access: Arc<Access>,
        budget: Arc<Budget>,
        files: Arc<Files>,
        outbound: Outbound,
    ) -> Arc<Self> {
        let log =
            Log::new(&mesh, Committer::new(mesh.clone(), store.clone(), access.clone(), files, settings.retention));
        let dispatchers = Dispatchers::new(mesh.clone(), store.clone(), directory.clone(), log.clone());
        let followed = Followed::new(log.clone());
        let notifiers = Notifiers::new(mesh.clone(), directory.clone(), log.clone(), followed.clone());
        let webhook_senders =
            WebhookSenders::new(mesh.clone(), access.clone(), budget.clone(), log.clone(), followed.clone(), outbound);
        let (grace, (starts, arrivals, missed_news, departed)) = (settings.grace, Default::default());
        let tasks = Arc::new(Self {
            grace,
            mesh,
            store,
            directory,
            access,
            budget,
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
            departed,
        });
        let this = tasks.clone();
        tasks.mesh.events.add(move |_| this.missed_news.notify_one());
        let this = tasks.clone();
        tasks.directory.events.add(move |event| {
            if let directory::Event::Down(gone) = event {
                this.departed.lock().insert(gone.profile.key(), Instant::now());
            }
        });
        let access = tasks.access.clone();
        tasks.on_commit(move |commit| audit::record(&access.audit, commit));
        tasks.on_commit(measures::record);
        background::spawn("task refresh", tasks.clone().keep_fresh());
        tasks
    }

    /// Calls `listener` after each write that this node makes.
    pub fn on_commit(&self, listener: impl Fn(&Commit) + Send + Sync + 'static) {
        self.log.records.committed.add(listener);
    }

    /// For a node that is about to leave.
    pub async fn close(&self) {
        self.log.flush_all().await;
    }

    /// Gives an agent that has just registered here its open tasks, and the results that it missed.
    pub fn resume_agent(self: &Arc<Self>, presence: &Arc<Presence>) {
        if presence.connection.as_ref().is_some_and(|connection| !connection.running.lock().is_empty()) {
            // At once, so that the dispatcher knows of them by the agent's next command.
            self.dispatchers.tell(presence.address, DispatchCommand::Review);
        } else {
            drop(self.arrivals.submit((), Registered(presence.clone()), self, Self::resume_agents));
        }
        self.notifiers.resume(presence.clone());
    }

    /// One query says which of many agents have open tasks. If it fails, the leader's sweep makes up for it.
    async fn resume_agents(self: Arc<Self>, (): (), arrivals: Vec<Registered>) -> Result<Vec<Result<()>>> {
        let agents: Vec<_> = arrivals.iter().map(|Registered(presence)| presence.profile.key()).collect();
        let queues = self.store.task_queues(QueueQuery::Of(&agents)).await?;
        let busy: HashSet<_> = queues.into_iter().map(|(queue, _)| queue.agent).collect();
        for (Registered(presence), _) in arrivals.iter().zip(&agents).filter(|(_, agent)| busy.contains(agent)) {
            self.dispatchers.tell(presence.address, DispatchCommand::Review);
        }
        Ok(Vec::new())
    }

    /// Reports on one task are applied in the order of these calls, whenever their answers are awaited.
    pub fn report(
        &self,
        id: &TaskId,
        by: Reporter,
        report: Report,
    ) -> impl Future<Output = Result<Arc<TaskHeader>>> + use<> {
        let (answer, answered) = oneshot::channel();
        self.report_then(id, by, report, |outcome| _ = answer.send(outcome));
        async { answered.await.unwrap_or_else(|_| Err(request::overloaded())) }
    }

    fn report_then(
        &self,
        id: &TaskId,
        by: Reporter,
        report: Report,
        then: impl FnOnce(Result<Arc<TaskHeader>>) + Send + Sync + 'static,
    ) {
        let (dispatchers, task_id, address) = (self.dispatchers.clone(), id.clone(), by.address);
        let answer = Answer::new(move |applied| {
            if let (Err(Error { code: Code::StaleAttempt, .. }), Some(address)) = (&applied, address) {
                dispatchers.tell(address, DispatchCommand::Disown(task_id));
            }
            then(applied.and_then(|applied| Finding::refusal(&applied.effect.findings).map_or(Ok(applied.task), Err)));
        });
        self.log.apply_then(id, Change::Report(by, report), answer);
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
    pub fn notify(&self, task: Arc<TaskHeader>, after: u64, to: Watcher, anew: bool) {
        self.notifiers.start(task, after, to, anew);
    }
}
