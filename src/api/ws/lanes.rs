//! The order of a socket's commands. Those for one target take effect in the order sent, a command waits for the
//! `agent.start` that it depends on, and nothing else waits.

use std::{
    collections::{BTreeSet, VecDeque, hash_map::Entry},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use foldhash::HashMap;
use futures_util::{future::BoxFuture, poll};
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet};

use super::session::Session;
use crate::model::AgentId;

/// A socket is not read while this many bytes of its commands are in progress. Each counts for at least `LEAST_BYTES`.
const MOST_BYTES: usize = 32 << 20;
const LEAST_BYTES: usize = 8 << 10;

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
}

pub(super) struct Turn {
    pub target: Option<AgentId>,
    pub kind: Kind,
    /// Whether it waits for the socket's earlier starts.
    pub after_starts: bool,
    pub bytes: usize,
}

struct Job {
    kind: Kind,
    after_starts: bool,
    number: u64,
    /// It gives its service the work when it is first polled.
    run: BoxFuture<'static, ()>,
}

struct Lane {
    jobs: VecDeque<Job>,
    arrived: Arc<Notify>,
    /// The number of the latest start in it.
    start: Option<u64>,
}

#[derive(Default)]
struct State {
    lanes: HashMap<AgentId, Lane>,
    starts: BTreeSet<u64>,
    numbered: u64,
}

#[derive(Default)]
pub(super) struct Lanes {
    /// Of the commands in progress.
    bytes: AtomicUsize,
    state: Mutex<State>,
    started: Notify,
}

impl Lanes {
    pub fn is_idle(&self) -> bool {
        self.bytes.load(Ordering::Acquire) == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) >= MOST_BYTES
    }

    pub fn is_busy(&self, target: &str) -> bool {
        !self.is_idle() && self.state.lock().lanes.contains_key(target)
    }

    pub fn is_starting(&self, agent: &str) -> bool {
        !self.is_idle() && {
            let state = self.state.lock();
            state.lanes.get(agent).and_then(|lane| lane.start).is_some_and(|start| state.starts.contains(&start))
        }
    }

    async fn starts_before(&self, number: u64) {
        loop {
            let started = pin!(self.started.notified());
            if self.state.lock().starts.first().is_none_or(|first| *first >= number) {
                return;
            }
            started.await;
        }
    }
}

impl Session {
    pub fn enqueue(
        self: &Arc<Self>,
        Turn { target, kind, after_starts, bytes }: Turn,
        run: impl Future<Output = ()> + Send + 'static,
    ) {
        let (session, bytes, mut state) = (self.clone(), bytes.max(LEAST_BYTES), self.lanes.state.lock());
        self.lanes.bytes.fetch_add(bytes, Ordering::AcqRel);
        state.numbered += 1;
        let number = state.numbered;
        let start = (kind == Kind::Start).then_some(number);
        state.starts.extend(start);
        let run = Box::pin(async move {
            run.await;
            if start.is_some() {
                session.lanes.state.lock().starts.remove(&number);
                session.lanes.started.notify_waiters();
            }
            session.lanes.bytes.fetch_sub(bytes, Ordering::AcqRel);
        });
        let (session, job) = (self.clone(), Job { kind, after_starts, number, run });
        match target.map(|target| state.lanes.entry(target)) {
            Some(Entry::Occupied(mut lane)) => {
                let lane = lane.get_mut();
                lane.jobs.push_back(job);
                lane.start = start.or(lane.start);
                lane.arrived.notify_one();
            }
            Some(Entry::Vacant(slot)) => {
                let (target, arrived) = (slot.key().clone(), Arc::new(Notify::new()));
                slot.insert(Lane { jobs: VecDeque::from([job]), arrived: arrived.clone(), start });
                tokio::spawn(async move { session.work(target, &arrived).await });
            }
            None => drop(tokio::spawn(async move {
                if job.after_starts {
                    session.lanes.starts_before(job.number).await;
                }
                job.run.await;
            })),
        }
    }

    async fn work(&self, target: AgentId, arrived: &Notify) {
        let (mut running, mut kind) = (JoinSet::new(), Kind::Alone);
        loop {
            while running.try_join_next().is_some() {}
            let Some(next) = self.next_job(&target, running.is_empty()) else { return };
            let Some(mut job) = next else {
                tokio::select! {
                    () = arrived.notified() => {}
                    _ = running.join_next() => {}
                }
                continue;
            };
            if std::mem::replace(&mut kind, job.kind) != job.kind || matches!(kind, Kind::Alone | Kind::Start) {
                while running.join_next().await.is_some() {}
            }
            if job.after_starts {
                self.lanes.starts_before(job.number).await;
            }
            if poll!(&mut job.run).is_pending() {
                running.spawn(job.run);
            }
        }
    }

    /// `None` when the lane has closed, as it does once it has nothing left to do.
    fn next_job(&self, target: &AgentId, idle: bool) -> Option<Option<Job>> {
        let mut state = self.lanes.state.lock();
        let job = state.lanes.get_mut(target)?.jobs.pop_front();
        if job.is_some() || !idle {
            return Some(job);
        }
        state.lanes.remove(target);
        if state.lanes.is_empty() && state.starts.is_empty() {
            // An idle socket keeps no memory here.
            (state.lanes, state.starts) = Default::default();
        }
        None
    }
}
