//! The requester's side of tasks: sends a task's events and its result to a sink.
//!
//! A result is owed to the agent that asked for it until its client has read it. So an agent that comes back, on
//! any node, gets the results that it missed.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{task::AbortHandle, time::sleep};

use super::{
    change::Change,
    follow::{Followed, Follower},
    log::Log,
    snapshot::Outcome,
};
use crate::{
    directory::{self, Directory, Presence},
    mesh::{Mesh, Method, PeerEvent},
    model::{
        Address, Code, Result, TaskId,
        a2a::text_of,
        frame::{About, Frame, TaskEvent, TaskResult},
        task::{Event, EventKind, TaskRecord},
    },
    queue::{Batcher, Job},
    sink::Sink,
    store::{Store, TaskQuery},
    telemetry::TraceSpan,
};

const RETRY: Duration = Duration::from_millis(500);

/// Where a task's events go.
#[derive(Clone)]
pub struct Watcher {
    pub sink: Arc<dyn Sink>,
    /// The agent that sent the task, if the frames are for it.
    pub requester: Option<Arc<Presence>>,
}

struct Reconnected(Arc<Presence>);

impl Job for Reconnected {}

/// A task, a socket, and the requester's address.
type Key = (TaskId, u64, Option<Address>);

pub(super) struct Notifiers {
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    directory: Arc<Directory>,
    log: Arc<Log>,
    followed: Arc<Followed>,
    running: Mutex<HashMap<Key, AbortHandle>>,
    returns: Batcher<(), Reconnected, ()>,
}

impl Notifiers {
    pub fn new(
        mesh: Arc<Mesh>,
        store: Arc<dyn Store>,
        directory: Arc<Directory>,
        log: Arc<Log>,
        followed: Arc<Followed>,
    ) -> Arc<Self> {
        let (running, returns) = Default::default();
        let notifiers = Arc::new(Self { mesh, store, directory, log, followed, running, returns });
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

    fn successor(&self, gone: &Presence) -> Option<Arc<Presence>> {
        self.directory.entry_of(&gone.profile.key())?.presences.into_iter().find(|other| other.address != gone.address)
    }

    /// Sends the events after number `after`. With `anew`, one for the same task and watcher starts over.
    pub fn start(self: &Arc<Self>, task: Arc<TaskRecord>, after: u64, to: Watcher, anew: bool) {
        let key = (task.id.clone(), to.sink.id(), to.requester.as_ref().map(|requester| requester.address));
        let mut running = self.running.lock();
        if !anew && running.contains_key(&key) {
            return;
        }
        let (this, follower, own_key) = (self.clone(), self.followed.follow(task, after), key.clone());
        let notify = tokio::spawn(async move {
            let done = tokio::select! {
                biased;
                done = this.notify(follower, &to) => done,
                () = to.sink.closed() => false,
            };
            this.running.lock().remove(&own_key);
            if let Some(next) = to.requester.filter(|_| !done).and_then(|requester| this.successor(&requester)) {
                this.mesh.tell([next.address.node], Method::Owed, &next.address);
            }
        });
        running.insert(key, notify.abort_handle()).inspect(AbortHandle::abort);
    }

    /// Takes up what is owed to one of this node's agents.
    pub fn resume(self: &Arc<Self>, presence: Arc<Presence>) {
        drop(self.returns.submit((), Reconnected(presence), self, Self::resume_all));
    }

    async fn resume_all(self: Arc<Self>, (): (), returned: Vec<Reconnected>) -> Result<Vec<Result<()>>> {
        let returned: HashMap<_, _> =
            returned.into_iter().map(|Reconnected(presence)| (presence.profile.key(), presence)).collect();
        let agents: Vec<_> = returned.keys().cloned().collect();
        let owed = loop {
            match self.store.tasks(TaskQuery::OwedTo(&agents)).await {
                Ok(owed) => break owed,
                Err(_) => sleep(RETRY).await,
            }
        };
        for task in owed {
            let Some((requester, presence)) =
                task.requester.as_ref().and_then(|to| Some((to, returned.get(&to.agent)?)))
            else {
                continue;
            };
            if requester.address == presence.address || self.directory.at(requester.address).is_none() {
                tokio::spawn(self.clone().adopt(task.id, presence.clone()));
            }
        }
        Ok(Vec::new())
    }

    async fn adopt(self: Arc<Self>, id: TaskId, presence: Arc<Presence>) {
        while let Some(connection) = presence.connection.as_ref().filter(|_| presence.is_live()) {
            match self.log.apply(&id, Change::Adopt(presence.address)).await.map(|adopted| adopted.task) {
                Ok(task) if task.owed_to().is_some() => {
                    // A question that waits for its answer is asked again.
                    let after = task.events - u64::from(task.state.is_paused());
                    let to = Watcher { sink: connection.sink.clone(), requester: Some(presence.clone()) };
                    return self.start(task, after, to, false);
                }
                Err(error) if error.code == Code::Unavailable => sleep(RETRY).await,
                _ => return,
            }
        }
    }

    /// Returns whether there is no more to do for the task.
    async fn notify(&self, mut follower: Follower, to: &Watcher) -> bool {
        loop {
            match self.step(&mut follower, to).await {
                Ok(Some(done)) => return done,
                Ok(None) => {}
                Err(error) if error.code == Code::Unavailable => sleep(RETRY).await,
                Err(_) => return true,
            }
        }
    }

    async fn step(&self, follower: &mut Follower, to: &Watcher) -> Result<Option<bool>> {
        let events = follower.next().await?;
        let task = follower.task();
        if to.requester.as_ref().zip(task.requester.as_ref()).is_some_and(|(ours, now)| ours.address != now.address) {
            return Ok(Some(true));
        }
        if !to.sink.wait_for_credit().await {
            return Ok(Some(false));
        }
        let requester = to.requester.as_ref().map(|requester| requester.id());
        let about = About {
            target: task.agent.id.clone(),
            to: requester.cloned(),
            task_id: task.id.clone(),
            context_id: task.context_id.clone(),
        };
        if !events.is_empty() {
            events.into_iter().for_each(|event| to.sink.send(Frame::TaskUpdate(update(about.clone(), event))));
            return Ok(None);
        }
        let whole = self.log.snapshot(&task, task.events).await?;
        let Outcome { result, error, artifacts } = Outcome::of(whole);
        let crossed = task.holder.is_some_and(|holder| holder.address.node != self.mesh.me());
        let span =
            TraceSpan::deliver(requester.map_or("result", |id| id.as_str()), crossed, task.traceparent.as_deref())
                .with("a2a.task.id", &task.id);
        let traceparent = span.traceparent().map(str::to_owned);
        to.sink.send(Frame::TaskFinish(TaskResult { about, state: task.state, result, error, artifacts, traceparent }));
        drop(span);
        if requester.is_some() && task.owed_to().is_some() {
            if !to.sink.confirm_read().await {
                return Ok(Some(false));
            }
            // If this is lost, the result comes once more, which is the lesser harm.
            _ = self.log.apply(&task.id, Change::Informed).await;
        }
        Ok(Some(true))
    }
}

fn update(about: About, event: Event) -> TaskEvent {
    let message = event.status().and_then(|status| status.message.clone());
    let update = TaskEvent {
        about,
        event: event.number,
        attempt: event.attempt,
        state: event.status().map(|status| status.state),
        text: message.as_ref().map(|message| text_of(&message.parts)),
        message,
        artifact: None,
        append: None,
        last_chunk: None,
        metadata: event.metadata,
        discarded_artifacts: None,
    };
    match event.kind {
        EventKind::Artifact { artifact, append, last_chunk } => {
            TaskEvent { artifact: Some(artifact), append: Some(append), last_chunk: Some(last_chunk), ..update }
        }
        EventKind::Restarted { discarded, .. } => TaskEvent { discarded_artifacts: Some(discarded), ..update },
        _ => update,
    }
}
