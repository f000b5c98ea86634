//! Takes commands to the dispatchers, on whichever node. All that happens at one dispatcher happens in order.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use futures_util::{TryFutureExt, future::Either};
use parking_lot::Mutex;

use super::{
    dispatch::Dispatch,
    dispatcher::{DispatchCommand, Dispatcher},
    hand_over::HandOver,
    log::Log,
};
use crate::{
    directory::{self, Directory, LocalConnection, Presence},
    mesh::{Mesh, Method},
    model::{
        Address, Result, TaskId,
        task::{Holder, Stage, TaskHeader},
    },
    queue::Batcher,
    sink::Sink,
    store::Store,
    telemetry::TraceSpan,
};

const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Dispatchers {
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    directory: Arc<Directory>,
    log: Arc<Log>,
    /// Of those that are not at work just now.
    states: Mutex<HashMap<Address, Dispatch>>,
    /// Those that wait for credit, or to try again.
    waiting: Mutex<HashSet<Address>>,
    commands: Batcher<Address, DispatchCommand, Vec<TaskId>>,
}

fn new_dispatch(presence: &Presence, connection: &LocalConnection) -> Dispatch {
    let (profile, running) = (&presence.profile, std::mem::take(&mut *connection.running.lock()));
    let holder = Holder { address: presence.address, generation: profile.generation };
    let limit = profile.agent.max_concurrent_tasks.map(|limit| limit.get() as usize);
    let mut dispatch = Dispatch::new(holder, limit, profile.agent.is_shared(), running);
    let is_resuming = dispatch.running().next().is_some();
    dispatch.needs_review = is_resuming;
    dispatch
}

impl Dispatchers {
    pub fn new(mesh: Arc<Mesh>, store: Arc<dyn Store>, directory: Arc<Directory>, log: Arc<Log>) -> Arc<Self> {
        let (states, waiting, commands) = Default::default();
        let dispatchers = Arc::new(Self { mesh, store, directory, log, states, waiting, commands });
        let this = dispatchers.clone();
        dispatchers.mesh.serve(Method::Dispatcher, move |_, (address, command), reply| {
            reply.later(this.run_here(address, command))
        });
        let this = dispatchers.clone();
        dispatchers.log.records.learned.add(move |task| this.pass_on(task));
        let this = dispatchers.clone();
        dispatchers.directory.events.add(move |event| {
            if let directory::Event::Down(gone) = event {
                this.states.lock().remove(&gone.address);
            }
        });
        dispatchers
    }

    /// Sends a command to a dispatcher on any node, at once.
    pub fn send(
        self: &Arc<Self>,
        to: Address,
        command: DispatchCommand,
    ) -> impl Future<Output = Result<Vec<TaskId>>> + use<> {
        if to.node == self.mesh.me() {
            return Either::Left(self.run_here(to, command));
        }
        let task = match &command {
            DispatchCommand::See(task) => Some(&**task),
            command => command.draft().map(|draft| &draft.task),
        };
        let span = task.filter(|task| task.span_parent.is_some());
        let span = span.map(|task| TraceSpan::send(task.agent.id.as_str(), true, task.traceparent.as_deref()));
        let answer = self.mesh.call(to.node, Method::Dispatcher, &(to, command));
        Either::Right(answer.inspect_err(move |error| span.iter().for_each(|span| span.fail(error))))
    }

    /// The same, with no answer.
    pub fn tell(self: &Arc<Self>, to: Address, command: DispatchCommand) {
        if to.node == self.mesh.me() {
            drop(self.run_here(to, command));
        } else {
            self.mesh.tell([to.node], Method::Dispatcher, &(to, command));
        }
    }

    /// The open tasks that this node's agents hold.
    pub fn held(&self) -> Vec<TaskId> {
        self.states.lock().values().flat_map(Dispatch::open_tasks).cloned().collect()
    }

    /// Gives news of a task to those on this node who hold it, or did.
    fn pass_on(self: &Arc<Self>, task: &Arc<TaskHeader>) {
        let is_just_taken = matches!(task.stage(), Stage::Working(_)) && !task.attempt.reported;
        let holders = task.held_at().filter(|_| !is_just_taken).into_iter().chain(task.attempt.former.iter().copied());
        for address in holders.filter(|address| address.node == self.mesh.me()) {
            drop(self.run_here(address, DispatchCommand::See(task.clone())));
        }
    }

    fn run_here(
        self: &Arc<Self>,
        address: Address,
        command: DispatchCommand,
    ) -> impl Future<Output = Result<Vec<TaskId>>> + use<> {
        self.commands.submit(address, command, self, Self::run_all)
    }

    /// Has a dispatcher go on once `sink` has credit, or else review its tasks in a moment.
    fn resume_later(self: &Arc<Self>, address: Address, sink: Option<Arc<dyn Sink>>) {
        if !self.waiting.lock().insert(address) {
            return;
        }
        let this = self.clone();
        tokio::spawn(async move {
            let command = match sink {
                Some(sink) => sink.wait_for_credit().await.then_some(DispatchCommand::Continue),
                None => {
                    tokio::time::sleep(RETRY).await;
                    Some(DispatchCommand::Review)
                }
            };
            this.waiting.lock().remove(&address);
            command.into_iter().for_each(|command| this.tell(address, command));
        });
    }

    async fn run_all(
        self: Arc<Self>,
        address: Address,
        commands: Vec<DispatchCommand>,
    ) -> Result<Vec<Result<Vec<TaskId>>>> {
        let presence = self.directory.still_at(address).await.inspect_err(|_| self.resume_later(address, None))?;
        let Some((presence, connection)) =
            presence.as_ref().and_then(|presence| Some((presence, presence.connection.as_ref()?)))
        else {
            return Ok(vec![Ok(Vec::new()); commands.len()]);
        };
        let known = self.states.lock().remove(&address);
        let dispatch = known.unwrap_or_else(|| new_dispatch(presence, connection));
        let to = HandOver { directory: &self.directory, log: &self.log, presence, connection };
        let mut dispatcher = Dispatcher { store: &*self.store, to, dispatch, began: false };
        let worked = dispatcher.work(&commands).await;
        let Dispatcher { mut dispatch, began, .. } = dispatcher;
        if worked.is_err() {
            // A take may have been stored although it failed.
            dispatch.needs_review = true;
            self.resume_later(address, None);
        } else if dispatch.is_pending() {
            self.resume_later(address, Some(connection.sink.clone()));
        }
        self.directory.show_load(presence, dispatch.load() as u32, began);
        let answer = |command: &DispatchCommand| match command {
            DispatchCommand::List => dispatch.unanswered().take(2).cloned().collect(),
            command => {
                Vec::from_iter(command.draft().map(|draft| &draft.task.id).filter(|id| dispatch.holds(id)).cloned())
            }
        };
        let answers = commands.iter().map(answer).map(Ok).collect();
        let mut states = self.states.lock();
        if presence.is_live() && !dispatch.is_blank() {
            states.insert(address, dispatch);
        }
        Ok(answers)
    }
}
