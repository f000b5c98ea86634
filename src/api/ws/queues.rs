//! The order of a socket's commands. Those for one target take effect in the order sent, a command waits for the
//! `agent.start` that it depends on, and nothing else waits.

use std::{
    borrow::Borrow,
    collections::{BTreeSet, VecDeque, hash_map::Entry},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use foldhash::HashMap;
use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    budget::Charge,
    model::{AgentId, TopicName},
};

/// A socket is not read while this many bytes of its commands are in progress, or this many commands.
const MOST_BYTES: usize = 32 << 20;
const MOST_COMMANDS: usize = 4096;

/// An agent's id, or a topic behind a character that no id has.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct QueueKey(Arc<str>);

impl QueueKey {
    pub fn agent(id: &AgentId) -> Self {
        Self(id.as_str().into())
    }

    pub fn topic(name: &TopicName) -> Self {
        Self(format!("\n{name}").into())
    }
}

impl Borrow<str> for QueueKey {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// Commands of one kind may overlap, since the service that they go to keeps their order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// It overlaps with nothing.
    Alone,
    Start,
    Live,
    Durable,
    Confirm,
    NewTask,
    Report,
    Subscription,
}

pub(super) struct Sequencing {
    pub key: Option<QueueKey>,
    pub kind: Kind,
    /// Whether it waits for the socket's earlier starts.
    pub after_starts: bool,
}

struct Job {
    kind: Kind,
    after_starts: bool,
    number: u64,
    /// It gives its service the work when it is first polled.
    run: BoxFuture<'static, ()>,
}

struct CommandQueue {
    jobs: VecDeque<Job>,
    arrived: Arc<Notify>,
    /// The number of the latest start in it.
    start: Option<u64>,
}

#[derive(Default)]
struct State {
    queues: HashMap<QueueKey, CommandQueue>,
    starts: BTreeSet<u64>,
}

#[derive(Default)]
pub(super) struct CommandQueues {
    /// Of the commands in progress.
    bytes: AtomicUsize,
    /// An idle socket keeps no memory here.
    state: Mutex<Option<Box<State>>>,
    numbered: AtomicU64,
    started: Notify,
}

pub(super) struct InProgress {
    queues: Arc<CommandQueues>,
    bytes: usize,
    _charge: Charge,
}

impl Drop for InProgress {
    fn drop(&mut self) {
        self.queues.bytes.fetch_sub(self.bytes, Ordering::AcqRel);
    }
}

impl CommandQueues {
    pub fn is_idle(&self) -> bool {
        self.bytes.load(Ordering::Acquire) == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) >= MOST_BYTES
    }

    pub fn is_busy(&self, key: &QueueKey) -> bool {
        self.holds(|state| state.queues.contains_key(key))
    }

    pub fn is_starting(&self, agent: &str) -> bool {
        self.holds(|state| {
            state.queues.get(agent).and_then(|queue| queue.start).is_some_and(|start| state.starts.contains(&start))
        })
    }

    fn has_starts_before(&self, number: u64) -> bool {
        self.holds(|state| state.starts.first().is_some_and(|first| *first < number))
    }

    fn holds(&self, condition: impl FnOnce(&State) -> bool) -> bool {
        !self.is_idle() && self.state.lock().as_deref().is_some_and(condition)
    }

    async fn starts_before(&self, number: u64) {
        loop {
            let started = pin!(self.started.notified());
            if !self.has_starts_before(number) {
                return;
            }
            started.await;
        }
    }

    /// Counts a command as in progress until this is dropped.
    pub fn begin(self: &Arc<Self>, charge: Charge) -> InProgress {
        let bytes = charge.bytes().max(MOST_BYTES / MOST_COMMANDS);
        self.bytes.fetch_add(bytes, Ordering::AcqRel);
        InProgress { queues: self.clone(), bytes, _charge: charge }
    }

    pub fn enqueue(self: &Arc<Self>, sequencing: Sequencing, charge: Charge, run: BoxFuture<'static, ()>) {
        let Sequencing { key, kind, after_starts } = sequencing;
        let (in_progress, mut state) = (self.begin(charge), self.state.lock());
        let (state, number) = (state.get_or_insert_default(), self.numbered.fetch_add(1, Ordering::Relaxed));
        let start = (kind == Kind::Start).then_some(number);
        state.starts.extend(start);
        let run = Box::pin(async move {
            run.await;
            if start.is_some() {
                let this = &in_progress.queues;
                this.state.lock().iter_mut().for_each(|state| _ = state.starts.remove(&number));
                this.started.notify_waiters();
            }
            drop(in_progress);
        });
        let (this, job) = (self.clone(), Job { kind, after_starts, number, run });
        match key.map(|key| state.queues.entry(key)) {
            Some(Entry::Occupied(mut queue)) => {
                let queue = queue.get_mut();
                queue.jobs.push_back(job);
                queue.start = start.or(queue.start);
                queue.arrived.notify_one();
            }
            Some(Entry::Vacant(slot)) => {
                let (target, arrived) = (slot.key().clone(), Arc::new(Notify::new()));
                slot.insert(CommandQueue { jobs: VecDeque::from([job]), arrived: arrived.clone(), start });
                tokio::spawn(async move { this.work(target, &arrived).await });
            }
            None => drop(tokio::spawn(async move {
                if job.after_starts {
                    this.starts_before(job.number).await;
                }
                job.run.await;
            })),
        }
    }

    async fn work(&self, target: QueueKey, arrived: &Notify) {
        let (mut running, mut kind) = (FuturesUnordered::new(), Kind::Alone);
        loop {
            let Some(mut job) = self.next_job(&target) else {
                if running.is_empty() && self.close_if_empty(&target) {
                    return;
                }
                tokio::select! {
                    biased;
                    _ = running.next() => {}
                    () = arrived.notified() => {}
                }
                continue;
            };
            let changes = std::mem::replace(&mut kind, job.kind) != job.kind;
            if changes
                || matches!(kind, Kind::Alone | Kind::Start)
                || (job.after_starts && self.has_starts_before(job.number))
            {
                while running.next().await.is_some() {}
            }
            if job.after_starts {
                self.starts_before(job.number).await;
            }
            if futures_util::poll!(&mut job.run).is_pending() {
                running.push(job.run);
            }
        }
    }

    fn next_job(&self, target: &QueueKey) -> Option<Job> {
        self.state.lock().as_mut()?.queues.get_mut(target)?.jobs.pop_front()
    }

    /// Returns whether the queue is gone.
    fn close_if_empty(&self, target: &QueueKey) -> bool {
        let mut state = self.state.lock();
        let is_empty = state.as_ref().and_then(|state| state.queues.get(target)).is_none_or(|it| it.jobs.is_empty());
        if is_empty {
            state.take_if(|state| state.queues.remove(target).is_some() && state.queues.is_empty());
        }
        is_empty
    }
}
