//! The agent's side of tasks. Each presence has a desk on its own node, which takes tasks for it, hands them over,
//! and knows which it holds. All that happens at one desk happens in order.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    lifecycle::{Change, Effect},
    log::{Applied, Log},
};
use crate::{
    directory::{self, Directory, Presence, Seat},
    mesh::{Mesh, Topic},
    model::{
        Address, Result, TaskId,
        a2a::{TaskState, text_of},
        frame::{Caller, Frame},
        json::Json,
        task::{EventKind, Holder, TaskRecord},
    },
    queue::{Batcher, Job},
    store::{Store, TaskQuery},
};

const RETRY: Duration = Duration::from_secs(1);
const TAKEN_AT_ONCE: usize = 500;
/// How many tasks that ended without the agent's answer are remembered.
const MOST_UNANSWERED: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Errand {
    /// Here is a task that waits, or news of one that the desk holds.
    See(Arc<TaskRecord>),
    /// Store this draft as taken, and hand it over. The answer has its id if that was done.
    Create(Arc<TaskRecord>),
    /// Compare what the desk holds with the store.
    Reconcile,
    /// The same, for an agent that has just registered with tasks that it is still working on.
    Resume,
    /// Only answer.
    List,
}

impl Job for Errand {
    fn size(&self) -> usize {
        if let Self::Create(draft) = self { draft.size() } else { 0 }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Hold {
    Working,
    /// The agent has asked a question, and is still to be told if the task ends.
    Paused,
    /// It ended without the agent's answer.
    CalledOff,
}

type Held = HashMap<TaskId, Hold>;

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
        use futures_util::future::Either;
        if to.node == self.mesh.me() {
            Either::Left(self.run_here(to, errand))
        } else {
            Either::Right(self.mesh.call(to.node, Topic::Desk, &(to, errand)))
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

    async fn run_all(self: Arc<Self>, address: Address, errands: Vec<Errand>) -> Result<Vec<Result<Vec<TaskId>>>> {
        let presence = self.directory.at(address);
        let Some((presence, seat)) = presence.as_ref().and_then(|presence| Some((presence, presence.seat.as_ref()?)))
        else {
            return Ok(vec![Ok(Vec::new()); errands.len()]);
        };
        let held = self.held.lock().get_mut(&address).map(std::mem::take).unwrap_or_default();
        let mut desk = Desk { desks: &self, presence, seat, held, began: false };
        if desk.work(&errands).await.is_err() {
            // A take may have been stored although it failed.
            let this = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(RETRY).await;
                drop(this.run_here(address, Errand::Reconcile));
            });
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

struct Desk<'a> {
    desks: &'a Desks,
    presence: &'a Arc<Presence>,
    seat: &'a Seat,
    held: Held,
    began: bool,
}

impl Desk<'_> {
    async fn work(&mut self, errands: &[Errand]) -> Result<()> {
        let (before, mut wanted, mut reconcile) = (self.load(), Vec::new(), false);
        for errand in errands {
            match errand {
                Errand::See(task) => wanted.extend(self.see(self.desks.log.remember(task.clone()))),
                Errand::Reconcile => reconcile = true,
                Errand::Resume => {
                    self.resume().await?;
                    reconcile = true;
                }
                Errand::Create(_) | Errand::List => {}
            }
        }
        let freed = self.load() < before;
        if reconcile {
            wanted.extend(self.reconcile().await?);
        }
        if let Some(limit) = self.presence.profile.agent.max_concurrent_tasks {
            // Where tasks may have to wait, the store says whose turn it is.
            let others = wanted.extract_if(.., |task| !self.is_holding(task) && task.is_waiting()).count();
            self.take(std::mem::take(&mut wanted)).await?;
            let free = (limit.get() as usize).saturating_sub(self.load());
            if free > 0 && (others > 0 || freed || reconcile) {
                let query = TaskQuery::Waiting {
                    agent: &self.presence.profile.key(),
                    holder: self.presence.address,
                    limit: free,
                };
                wanted = self.desks.store.tasks(query).await?.into_iter().map(Arc::new).collect();
            }
        }
        self.take(wanted).await?;
        let drafts = errands
            .iter()
            .filter_map(|errand| if let Errand::Create(draft) = errand { Some(draft.clone()) } else { None });
        self.create(drafts.collect()).await
    }

    async fn create(&mut self, drafts: Vec<Arc<TaskRecord>>) -> Result<()> {
        let (log, take) = (&self.desks.log, Change::Take { by: self.holder(), holding: false, from: None });
        let drafts =
            drafts.iter().filter(|_| self.has_room()).map(|draft| log.draft(TaskRecord::clone(draft), [take.clone()]));
        let (drafts, mut outcome) = (drafts.collect::<Result<Vec<_>>>()?, Ok(()));
        for created in join_all(drafts.into_iter().map(|draft| log.create(draft))).await {
            let hand_over = async {
                let Some(task) = created? else { return Ok(()) };
                self.hand_over(
                    &task.clone(),
                    Applied { effect: Effect { changed: true, hand: task.asks.clone() }, task },
                )
                .await
            };
            outcome = outcome.and(hand_over.await);
        }
        outcome
    }

    fn holder(&self) -> Holder {
        Holder { address: self.presence.address, generation: self.presence.profile.generation }
    }

    fn has_room(&self) -> bool {
        self.seat.outbox.is_open() && self.seat.outbox.has_room()
    }

    fn load(&self) -> usize {
        self.held.values().filter(|hold| **hold == Hold::Working).count()
    }

    fn is_holding(&self, task: &TaskRecord) -> bool {
        self.held.get(&task.id) == Some(&Hold::Working) || self.seat.running.contains(&task.id)
    }

    /// Acts on news of a task. Returns it if there is something to take.
    fn see(&mut self, task: Arc<TaskRecord>) -> Option<Arc<TaskRecord>> {
        let mine = task.is_held_at(self.presence.address);
        let lost = task.holder.is_some() && !mine;
        if task.answered && !lost {
            self.held.remove(&task.id);
        } else if task.state.is_terminal() || lost {
            self.call_off(&task.id, task.checkpoint.as_ref());
        } else if mine && (task.state.is_paused() || (task.state == TaskState::Submitted && task.handed == 0)) {
            self.held.insert(task.id.clone(), Hold::Paused);
        } else if mine && task.state == TaskState::Working && task.reported {
            self.held.insert(task.id.clone(), Hold::Working);
        }
        (task.is_waiting() && !lost).then_some(task)
    }

    /// Tells the agent to stop. The task stays unanswered, so that a late `finish` is not taken for another's.
    fn call_off(&mut self, id: &TaskId, checkpoint: Option<&Json>) {
        let Some(hold) = self.held.get(id).copied().filter(|hold| *hold != Hold::CalledOff) else { return };
        self.seat.outbox.send(&Frame::TaskCancel { target: self.presence.id(), task_id: id, checkpoint });
        if hold == Hold::Working
            && self.held.values().filter(|hold| **hold == Hold::CalledOff).count() < MOST_UNANSWERED
        {
            self.held.insert(id.clone(), Hold::CalledOff);
        } else {
            self.held.remove(id);
        }
    }

    /// Calls off those of the agent's running tasks that ended while it was away.
    async fn resume(&mut self) -> Result<()> {
        let tasks = self.desks.log.load_all(&self.seat.running.iter().cloned().collect::<Vec<_>>()).await?;
        let own = tasks.iter().filter(|task| task.agent == self.presence.profile.key());
        let own: HashMap<_, _> = own.map(|task| (&task.id, task)).collect();
        for id in &self.seat.running {
            if own.get(id).is_none_or(|task| task.state.is_terminal() && !task.answered) {
                self.held.entry(id.clone()).or_insert(Hold::Working);
                self.call_off(id, own.get(id).and_then(|task| task.checkpoint.as_ref()));
            }
        }
        Ok(())
    }

    /// Returns the tasks to take, oldest first.
    async fn reconcile(&mut self) -> Result<Vec<Arc<TaskRecord>>> {
        let (profile, log) = (&self.presence.profile, &self.desks.log);
        let mut briefs = self.desks.store.open_tasks(Some(&[profile.key()])).await?;
        briefs.sort_unstable_by(|one, other| one.id.cmp(&other.id));
        let (mut ids, mut releases, mut room) = (Vec::new(), Vec::new(), TAKEN_AT_ONCE);
        for brief in briefs {
            let running = self.seat.running.contains(&brief.id);
            let wanted = match brief.holder {
                // Where there is a limit, the store says whose turn it is.
                None if brief.waiting && !running => profile.agent.max_concurrent_tasks.is_none(),
                None => running || brief.state.is_paused(),
                Some(holder) if holder.address == self.presence.address => {
                    brief.waiting
                        || (brief.state == TaskState::Working && self.held.get(&brief.id) != Some(&Hold::Working))
                }
                Some(holder) if holder.generation > profile.generation => false,
                Some(_) if running => true,
                // The leader gives a replica that has gone a moment to come back.
                Some(_) if profile.agent.is_shared() => false,
                Some(holder) => {
                    releases.push(log.apply(&brief.id, Change::Release { from: holder.address }));
                    true
                }
            };
            // The leader's sweep comes back for the rest.
            if wanted && (running || room > 0) {
                room = room.saturating_sub(1);
                ids.push(brief.id);
            }
        }
        join_all(releases).await.into_iter().try_for_each(|released| released.map(drop))?;
        let mut tasks = log.load_all(&ids).await?;
        tasks.sort_unstable_by(|one, other| one.id.cmp(&other.id));
        // After a second attempt, `running` could be from the first, so it does not take a task from a live holder.
        let is_contested = |task: &TaskRecord, holder: Holder| {
            holder.address != self.presence.address
                && !task.former.is_empty()
                && self.desks.directory.at(holder.address).is_some()
        };
        tasks.retain(|task| !task.holder.is_some_and(|holder| is_contested(task, holder)));
        Ok(tasks)
    }

    async fn take(&mut self, mut tasks: Vec<Arc<TaskRecord>>) -> Result<()> {
        let mut seen = foldhash::HashSet::default();
        // What is left waits in the store, where the leader's sweep finds it.
        tasks.retain(|task| seen.insert(task.id.clone()) && self.has_room());
        let by = self.holder();
        let take = |task: &Arc<TaskRecord>| {
            // Another replica may have taken it since it was seen waiting. Only a running task is taken from anyone.
            let from = task.holder.filter(|_| self.seat.running.contains(&task.id)).map(|holder| holder.address);
            let holding = self.is_holding(task);
            self.desks.log.apply(&self.desks.log.remember(task.clone()).id, Change::Take { by, holding, from })
        };
        let (taken, mut outcome) = (join_all(tasks.iter().map(take)).await, Ok(()));
        for (before, taken) in tasks.iter().zip(taken) {
            outcome = outcome.and(async { self.hand_over(before, taken?).await }.await);
        }
        outcome
    }

    async fn hand_over(
        &mut self,
        before: &TaskRecord,
        Applied { task, effect: Effect { hand, .. } }: Applied,
    ) -> Result<()> {
        if !task.is_held_at(self.presence.address) || task.state != TaskState::Working {
            return Ok(());
        }
        let mut history = match hand.first().filter(|first| task.attempt > 1 && **first > 1) {
            Some(first) => Some(self.desks.log.snapshot(&task, *first).await?.history),
            None => None,
        };
        history.iter_mut().for_each(|history| _ = history.pop());
        for number in &hand {
            // The record from before the take is the more likely to have the message in its tail.
            let source = if *number <= before.events { before } else { &task };
            let event = self.desks.log.events(source, number - 1).await?.into_iter().next();
            if let Some(EventKind::Asked { message, extras, .. }) = event.map(|event| event.kind) {
                self.seat.outbox.send(&Frame::TaskStart {
                    target: self.presence.id(),
                    task: text_of(&message.parts),
                    task_id: &task.id,
                    context_id: &task.context_id,
                    attempt: task.attempt,
                    message: &message,
                    extras: &extras,
                    checkpoint: task.checkpoint.as_ref(),
                    history: history.take().as_deref(),
                    caller: Caller {
                        user_id: &task.caller,
                        agent_id: task.requester.as_ref().map(|from| &from.agent.id),
                    },
                    suggestions: task.suggestions.as_deref(),
                    traceparent: task.traceparent.as_deref(),
                });
            }
        }
        self.began |= self.held.insert(task.id.clone(), Hold::Working) != Some(Hold::Working) || !hand.is_empty();
        Ok(())
    }
}
