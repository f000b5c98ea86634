//! The requester's side of tasks: sends a task's events and its result to a sink. While a task has nothing to tell,
//! its subscription is only an entry in a table.
//!
//! A result is owed to the agent that asked for it until its client has read it. So an agent that comes back, on
//! any node, gets the results that it missed.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{task::AbortHandle, time::sleep};

use super::{
    change::Change,
    follow::Followed,
    log::Log,
    records::PAGE,
    updates::{Stop, Updates, Watcher},
};
use crate::{
    directory::{self, Directory, Presence},
    mesh::{Mesh, Method, PeerEvent},
    model::{Address, Code, Result, TaskId, task::TaskHeader},
    queue::{Batcher, Job},
    sink::Sink,
    store::TaskQuery,
};

const RETRY: Duration = Duration::from_millis(500);

struct Reconnected(Arc<Presence>);

impl Job for Reconnected {}

/// A sink, and the requester's address.
type Key = (u64, Option<Address>);

fn key(to: &Watcher) -> Key {
    (to.sink.id(), to.requester.as_ref().map(|requester| requester.address))
}

struct Subscription {
    to: Watcher,
    state: State,
}

enum State {
    /// It has sent the events up to this number, as of this version.
    Idle {
        after: u64,
        version: u64,
    },
    Sending(AbortHandle),
}

#[derive(Default)]
struct SinkTasks {
    ids: HashSet<TaskId>,
    /// Taken to send something large, so that the sink's credit is spent once.
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Table {
    by_task: HashMap<TaskId, Vec<Subscription>>,
    by_sink: HashMap<u64, SinkTasks>,
}

impl Table {
    fn find(&mut self, id: &TaskId, wanted: Key) -> Option<&mut Subscription> {
        self.by_task.get_mut(id)?.iter_mut().find(|subscription| key(&subscription.to) == wanted)
    }

    fn remove(&mut self, id: &TaskId, sink: u64, is_meant: impl Fn(&Watcher) -> bool) -> Vec<Subscription> {
        let Some(all) = self.by_task.get_mut(id) else { return Vec::new() };
        let removed = all.extract_if(.., |it| it.to.sink.id() == sink && is_meant(&it.to)).collect();
        if all.iter().all(|it| it.to.sink.id() != sink) {
            self.by_sink.get_mut(&sink).map(|tasks| tasks.ids.remove(id));
        }
        if all.is_empty() {
            self.by_task.remove(id);
        }
        removed
    }
}

pub(super) struct Notifiers {
    mesh: Arc<Mesh>,
    directory: Arc<Directory>,
    log: Arc<Log>,
    followed: Arc<Followed>,
    table: Mutex<Table>,
    returns: Batcher<(), Reconnected, ()>,
}

impl Notifiers {
    /// `followed` must have been made first, so that it has heard of a header by the time that this does.
    pub fn new(mesh: Arc<Mesh>, directory: Arc<Directory>, log: Arc<Log>, followed: Arc<Followed>) -> Arc<Self> {
        let (table, returns) = Default::default();
        let notifiers = Arc::new(Self { mesh, directory, log, followed, table, returns });
        let this = notifiers.clone();
        notifiers.log.records.learned.add(move |task| this.wake(task));
        let this = notifiers.clone();
        notifiers.mesh.serve(Method::Owed, move |_, address, _| {
            this.directory.at(address).into_iter().for_each(|to| this.resume(to))
        });
        let this = notifiers.clone();
        notifiers.mesh.events.add(move |event| {
            if let PeerEvent::Down(_) = event {
                // It may have stored a task for an agent that had moved here already.
                this.directory.local().into_iter().for_each(|presence| this.resume(presence));
            }
        });
        let this = notifiers.clone();
        notifiers.directory.events.add(move |event| {
            if let directory::Event::Down(gone) = event
                && gone.profile.agent.is_shared()
                && let Some(next) = this.successor(gone).filter(|next| next.connection.is_some())
            {
                this.resume(next);
            }
        });
        notifiers
    }

    pub fn ids(&self) -> Vec<TaskId> {
        self.table.lock().by_task.keys().cloned().collect()
    }

    /// Sends the events after number `after`. With `anew`, a subscription for the same task and watcher starts over.
    pub fn start(self: &Arc<Self>, task: Arc<TaskHeader>, after: u64, to: Watcher, anew: bool) {
        let table = &mut *self.table.lock();
        if !anew && table.find(&task.id, key(&to)).is_some() {
            return;
        }
        table.remove(&task.id, to.sink.id(), |other| key(other) == key(&to)).iter().for_each(Subscription::abort);
        let tasks = table.by_sink.entry(to.sink.id()).or_insert_with(|| {
            tokio::spawn(self.clone().end_with(to.sink.clone()));
            SinkTasks::default()
        });
        tasks.ids.insert(task.id.clone());
        let state = self.send(task.clone(), after, to.clone(), tasks.turn.clone());
        let all = table.by_task.entry(task.id.clone()).or_default();
        all.reserve_exact(1);
        all.push(Subscription { to, state });
    }

    fn wake(self: &Arc<Self>, task: &Arc<TaskHeader>) {
        let Table { by_task, by_sink } = &mut *self.table.lock();
        for Subscription { to, state } in by_task.get_mut(&task.id).into_iter().flatten() {
            if let (State::Idle { after, version }, Some(tasks)) = (&*state, by_sink.get(&to.sink.id()))
                && task.version > *version
            {
                *state = self.send(task.clone(), *after, to.clone(), tasks.turn.clone());
            }
        }
    }

    fn send(
        self: &Arc<Self>,
        task: Arc<TaskHeader>,
        after: u64,
        to: Watcher,
        turn: Arc<tokio::sync::Mutex<()>>,
    ) -> State {
        let (this, id, own_key) = (self.clone(), task.id.clone(), key(&to));
        let follower = self.followed.follow(task, after, to.sink.share());
        let mut updates = Updates { log: self.log.clone(), me: self.mesh.me(), follower, to, turn };
        let sending = tokio::spawn(async move {
            loop {
                let stop = updates.send().await;
                let mut table = this.table.lock();
                // Read before the check, so that any later header wakes it.
                let version = updates.follower.task().version;
                let is_own =
                    |it: &&mut Subscription| matches!(&it.state, State::Sending(it) if it.id() == tokio::task::id());
                match (stop, table.find(&id, own_key).filter(is_own)) {
                    (Stop::Idle, Some(_)) if !updates.follower.is_idle() => continue,
                    (Stop::Idle, Some(it)) => it.state = State::Idle { after: updates.follower.position(), version },
                    (Stop::Done, Some(_)) => drop(table.remove(&id, own_key.0, |other| key(other) == own_key)),
                    (Stop::Closed, _) | (_, None) => {}
                }
                return;
            }
        });
        State::Sending(sending.abort_handle())
    }

    /// Ends a sink's subscriptions when it closes, and leaves what is owed to its agents' other replicas.
    async fn end_with(self: Arc<Self>, sink: Arc<dyn Sink>) {
        sink.closed().await;
        let (mut table, mut requesters) = (self.table.lock(), HashMap::default());
        for id in table.by_sink.remove(&sink.id()).unwrap_or_default().ids {
            for subscription in table.remove(&id, sink.id(), |_| true) {
                subscription.abort();
                requesters.extend(subscription.to.requester.map(|requester| (requester.address, requester)));
            }
        }
        drop(table);
        for next in requesters.values().filter_map(|requester| self.successor(requester)) {
            self.mesh.tell([next.address.node], Method::Owed, &next.address);
        }
    }

    fn successor(&self, gone: &Presence) -> Option<Arc<Presence>> {
        self.directory.entry_of(&gone.profile.key())?.presences.into_iter().find(|other| other.address != gone.address)
    }

    /// Takes up what is owed to one of this node's agents.
    pub fn resume(self: &Arc<Self>, presence: Arc<Presence>) {
        drop(self.returns.submit((), Reconnected(presence), self, Self::resume_all));
    }

    async fn resume_all(self: Arc<Self>, (): (), returned: Vec<Reconnected>) -> Result<Vec<Result<()>>> {
        let returned: HashMap<_, _> =
            returned.into_iter().map(|Reconnected(presence)| (presence.profile.key(), presence)).collect();
        let (agents, mut after): (Vec<_>, _) = (returned.keys().cloned().collect(), None);
        loop {
            let query = TaskQuery::OwedTo { agents: &agents, after: after.as_ref() };
            let Ok(owed) = self.log.records.find(query, PAGE).await else {
                sleep(RETRY).await;
                continue;
            };
            let adopt = |task: &Arc<TaskHeader>| {
                let requester = task.requester.as_ref()?;
                let presence = returned.get(&requester.agent)?;
                let is_free = requester.address == presence.address || self.directory.at(requester.address).is_none();
                is_free.then(|| self.adopt(task.clone(), presence.clone()))
            };
            join_all(owed.iter().filter_map(adopt).collect::<Vec<_>>()).await;
            after = owed.last().map(|task| task.id.clone());
            if owed.len() < PAGE {
                return Ok(Vec::new());
            }
        }
    }

    async fn adopt(self: &Arc<Self>, task: Arc<TaskHeader>, presence: Arc<Presence>) {
        while let Some(connection) = presence.connection.as_ref().filter(|_| presence.is_live()) {
            let to = Watcher { sink: connection.sink.clone(), requester: Some(presence.clone()) };
            if self.table.lock().find(&task.id, key(&to)).is_some() {
                return;
            }
            let id = &self.log.records.remember(task.clone()).id;
            match self.log.apply(id, Change::Adopt(presence.address)).await.map(|adopted| adopted.task) {
                Ok(task) if task.owed_to().is_some() => {
                    // A question that waits for its answer is asked again.
                    let after = task.log.events - u64::from(task.state.is_paused());
                    return self.start(task, after, to, false);
                }
                Err(error) if error.code == Code::Unavailable => sleep(RETRY).await,
                _ => return,
            }
        }
    }
}

impl Subscription {
    fn abort(&self) {
        if let State::Sending(sending) = &self.state {
            sending.abort();
        }
    }
}
