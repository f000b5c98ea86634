//! Takes errands to the desks, on whichever node. All that happens at one desk happens in order.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::{TryFutureExt, future::Either};
use parking_lot::Mutex;

use super::{
    desk::{Desk, Errand, Held, Hold},
    log::Log,
};
use crate::{
    directory::{self, Directory},
    mesh::{Mesh, Topic},
    model::{Address, Result, TaskId, a2a::TaskState},
    queue::Batcher,
    store::Store,
    telemetry::Step,
};

const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Desks {
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    directory: Arc<Directory>,
    log: Arc<Log>,
    held: Mutex<HashMap<Address, Held>>,
    errands: Batcher<Address, Errand, Vec<TaskId>>,
}

impl Desks {
    pub fn new(mesh: Arc<Mesh>, store: Arc<dyn Store>, directory: Arc<Directory>, log: Arc<Log>) -> Arc<Self> {
        let desks = Arc::new(Self { mesh, store, directory, log, held: Mutex::default(), errands: Batcher::default() });
        let this = desks.clone();
        desks.mesh.serve(Topic::Desk, move |_, (address, errand), reply| reply.later(this.run_here(address, errand)));
        let this = desks.clone();
        desks.log.learned.add(move |task| {
            if let Some(holder) = task.holder.filter(|holder| holder.address.node == this.mesh.me()) {
                drop(this.run_here(holder.address, Errand::See(task.clone())));
            }
        });
        let this = desks.clone();
        desks.directory.events.add(move |event| {
            if let directory::Event::Down(gone) = event {
                this.held.lock().remove(&gone.address);
            }
        });
        desks
    }

    /// Sends an errand to a desk on any node, at once. The answer to [`Errand::List`] is two of its unanswered tasks.
    pub fn send(self: &Arc<Self>, to: Address, errand: Errand) -> impl Future<Output = Result<Vec<TaskId>>> + use<> {
        if to.node == self.mesh.me() {
            Either::Left(self.run_here(to, errand))
        } else {
            let step = match &errand {
                Errand::Create(task) | Errand::See(task) if task.span_parent.is_some() => {
                    Some(Step::send(task.agent.id.as_str(), true, task.traceparent.as_deref()))
                }
                _ => None,
            };
            Either::Right(
                self.mesh
                    .call(to.node, Topic::Desk, &(to, errand))
                    .inspect_err(move |error| step.iter().for_each(|step| step.fail(error))),
            )
        }
    }

    /// Reads again the open tasks that the desks hold, in case news of one was lost.
    pub async fn refresh(self: &Arc<Self>) -> Result<()> {
        let open = |(address, held): (&Address, &Held)| {
            held.iter()
                .filter(|(_, hold)| **hold == Hold::Working)
                .map(|(id, _)| (id.clone(), *address))
                .collect::<Vec<_>>()
        };
        let desks: HashMap<_, _> = self.held.lock().iter().flat_map(open).collect();
        for task in self.log.load_all(&desks.keys().cloned().collect::<Vec<_>>()).await? {
            let address = desks[&task.id];
            if task.state != TaskState::Working || task.is_waiting() || !task.is_held_at(address) {
                drop(self.run_here(address, Errand::See(task)));
            }
        }
        Ok(())
    }

    fn run_here(
        self: &Arc<Self>,
        address: Address,
        errand: Errand,
    ) -> impl Future<Output = Result<Vec<TaskId>>> + use<> {
        self.errands.submit(address, errand, self, Self::run_all)
    }

    fn reconcile_later(self: &Arc<Self>, address: Address) {
        let this = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(RETRY).await;
            drop(this.run_here(address, Errand::Reconcile));
        });
    }

    async fn run_all(self: Arc<Self>, address: Address, errands: Vec<Errand>) -> Result<Vec<Result<Vec<TaskId>>>> {
        let presence = self.directory.still_at(address).await.inspect_err(|_| self.reconcile_later(address))?;
        let Some((presence, seat)) = presence.as_ref().and_then(|presence| Some((presence, presence.seat.as_ref()?)))
        else {
            return Ok(vec![Ok(Vec::new()); errands.len()]);
        };
        let held = self.held.lock().get_mut(&address).map(std::mem::take).unwrap_or_default();
        let mut desk = Desk {
            store: &*self.store,
            directory: &self.directory,
            log: &self.log,
            presence,
            seat,
            held,
            began: false,
        };
        if desk.work(&errands).await.is_err() {
            // A take may have been stored although it failed.
            self.reconcile_later(address);
        }
        self.directory.show_load(presence, desk.load() as u32, desk.began);
        let list = |errand: &Errand| match errand {
            Errand::List => {
                desk.held.iter().filter(|(_, hold)| **hold != Hold::Paused).map(|(id, _)| id.clone()).take(2).collect()
            }
            Errand::Create(draft) if desk.held.contains_key(&draft.id) => vec![draft.id.clone()],
            _ => Vec::new(),
        };
        let answers = errands.iter().map(list).map(Ok).collect();
        let mut all = self.held.lock();
        if presence.is_live() && !desk.held.is_empty() {
            all.insert(address, desk.held);
        } else {
            all.remove(&address);
        }
        Ok(answers)
    }
}
