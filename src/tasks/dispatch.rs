//! Takes commands to the dispatchers, on whichever node. All that happens at one dispatcher happens in order.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::{TryFutureExt, future::Either};
use parking_lot::Mutex;

use super::{
    dispatcher::{DispatchCommand, Dispatcher, Held, Hold},
    log::Log,
};
use crate::{
    directory::{self, Directory},
    mesh::{Mesh, Method},
    model::{Address, Result, TaskId, a2a::TaskState},
    queue::Batcher,
    store::Store,
    telemetry::TraceSpan,
};

const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Dispatchers {
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    directory: Arc<Directory>,
    log: Arc<Log>,
    held: Mutex<HashMap<Address, Held>>,
    dispatch: Batcher<Address, DispatchCommand, Vec<TaskId>>,
}

impl Dispatchers {
    pub fn new(mesh: Arc<Mesh>, store: Arc<dyn Store>, directory: Arc<Directory>, log: Arc<Log>) -> Arc<Self> {
        let dispatchers =
            Arc::new(Self { mesh, store, directory, log, held: Mutex::default(), dispatch: Batcher::default() });
        let this = dispatchers.clone();
        dispatchers.mesh.serve(Method::Dispatcher, move |_, (address, command), reply| {
            reply.later(this.run_here(address, command))
        });
        let this = dispatchers.clone();
        dispatchers.log.learned.add(move |task| {
            if let Some(holder) = task.holder.filter(|holder| holder.address.node == this.mesh.me()) {
                drop(this.run_here(holder.address, DispatchCommand::See(task.clone())));
            }
        });
        let this = dispatchers.clone();
        dispatchers.directory.events.add(move |event| {
            if let directory::Event::Down(gone) = event {
                this.held.lock().remove(&gone.address);
            }
        });
        dispatchers
    }

    /// Sends a command to a dispatcher on any node, at once. The answer to [`DispatchCommand::List`] is two of its unanswered tasks.
    pub fn send(
        self: &Arc<Self>,
        to: Address,
        command: DispatchCommand,
    ) -> impl Future<Output = Result<Vec<TaskId>>> + use<> {
        if to.node == self.mesh.me() {
            Either::Left(self.run_here(to, command))
        } else {
            let span = match &command {
                DispatchCommand::Create(task) | DispatchCommand::See(task) if task.span_parent.is_some() => {
                    Some(TraceSpan::send(task.agent.id.as_str(), true, task.traceparent.as_deref()))
                }
                _ => None,
            };
            Either::Right(
                self.mesh
                    .call(to.node, Method::Dispatcher, &(to, command))
                    .inspect_err(move |error| span.iter().for_each(|span| span.fail(error))),
            )
        }
    }

    /// Reads again the open tasks that the dispatchers hold, in case news of one was lost.
    pub async fn refresh(self: &Arc<Self>) -> Result<()> {
        let open = |(address, held): (&Address, &Held)| {
            held.iter()
                .filter(|(_, hold)| **hold == Hold::Working)
                .map(|(id, _)| (id.clone(), *address))
                .collect::<Vec<_>>()
        };
        let dispatchers: HashMap<_, _> = self.held.lock().iter().flat_map(open).collect();
        for task in self.log.load_all(&dispatchers.keys().cloned().collect::<Vec<_>>()).await? {
            let address = dispatchers[&task.id];
            if task.state != TaskState::Working || task.is_waiting() || !task.is_held_at(address) {
                drop(self.run_here(address, DispatchCommand::See(task)));
            }
        }
        Ok(())
    }

    fn run_here(
        self: &Arc<Self>,
        address: Address,
        command: DispatchCommand,
    ) -> impl Future<Output = Result<Vec<TaskId>>> + use<> {
        self.dispatch.submit(address, command, self, Self::run_all)
    }

    fn reconcile_later(self: &Arc<Self>, address: Address) {
        let this = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(RETRY).await;
            drop(this.run_here(address, DispatchCommand::Reconcile));
        });
    }

    async fn run_all(
        self: Arc<Self>,
        address: Address,
        dispatch: Vec<DispatchCommand>,
    ) -> Result<Vec<Result<Vec<TaskId>>>> {
        let presence = self.directory.still_at(address).await.inspect_err(|_| self.reconcile_later(address))?;
        let Some((presence, connection)) =
            presence.as_ref().and_then(|presence| Some((presence, presence.connection.as_ref()?)))
        else {
            return Ok(vec![Ok(Vec::new()); dispatch.len()]);
        };
        let held = self.held.lock().get_mut(&address).map(std::mem::take).unwrap_or_default();
        let mut dispatcher = Dispatcher {
            store: &*self.store,
            directory: &self.directory,
            log: &self.log,
            presence,
            connection,
            held,
            began: false,
        };
        if dispatcher.work(&dispatch).await.is_err() {
            // A take may have been stored although it failed.
            self.reconcile_later(address);
        }
        self.directory.show_load(presence, dispatcher.load() as u32, dispatcher.began);
        let list = |command: &DispatchCommand| match command {
            DispatchCommand::List => dispatcher
                .held
                .iter()
                .filter(|(_, hold)| **hold != Hold::Paused)
                .map(|(id, _)| id.clone())
                .take(2)
                .collect(),
            DispatchCommand::Create(draft) if dispatcher.held.contains_key(&draft.id) => vec![draft.id.clone()],
            _ => Vec::new(),
        };
        let answers = dispatch.iter().map(list).map(Ok).collect();
        let mut all = self.held.lock();
        if presence.is_live() && !dispatcher.held.is_empty() {
            all.insert(address, dispatcher.held);
        } else {
            all.remove(&address);
        }
        Ok(answers)
    }
}
