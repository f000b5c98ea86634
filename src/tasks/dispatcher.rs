//! The agent's side of tasks. Each presence has a dispatcher on its own node, which carries out the steps of its
//! [`Dispatch`]: it reads the store, takes tasks, and hands them over.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, future::join_all, stream};
use serde::{Deserialize, Serialize};

use super::{
    change::Change,
    commit::Draft,
    dispatch::{Dispatch, Step, start_bytes},
    hand_over::HandOver,
    records::{PAGE, weight},
};
use crate::{
    budget::{Charge, Pool},
    model::{
        Result, TaskId, Timestamp,
        a2a::TaskState,
        task::{TaskHeader, TaskQueue},
    },
    queue::Job,
    store::{QueueQuery, Store, TaskQuery},
};

/// How many tasks' messages are read at once.
const READ_AT_ONCE: usize = 8;
/// An older draft is stored before it is handed over.
const FRESH: Duration = Duration::from_millis(500);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum DispatchCommand {
    /// Here is a task that waits, or news of one that the dispatcher holds.
    See(Arc<TaskHeader>),
    /// Store this draft as taken, and hand it over. The answer has its id if that was done.
    Create(Arc<Draft>),
    /// The same for a task of which its caller has yet to be told, and which so may be handed over first.
    CreateSoon(Arc<Draft>),
    /// Tasks wait in the store.
    Backlog,
    /// The store has this many tasks in progress here.
    Expect(usize),
    /// Compare what the dispatcher holds with the store.
    Review,
    /// The agent has reported on an old attempt of this task.
    Disown(TaskId),
    /// Go on with what was put off.
    Continue,
    /// Answer with two of the unanswered tasks.
    List,
}

impl Job for DispatchCommand {
    fn size(&self) -> usize {
        self.draft().map_or(0, |draft| weight(&draft.task))
    }
}

impl DispatchCommand {
    pub fn draft(&self) -> Option<&Draft> {
        match self {
            Self::Create(draft) | Self::CreateSoon(draft) => Some(draft),
            _ => None,
        }
    }
}

pub(super) struct Dispatcher<'a> {
    pub store: &'a dyn Store,
    pub to: HandOver<'a>,
    pub dispatch: Dispatch,
    /// Whether the agent has been given new work.
    pub began: bool,
}

impl Dispatcher<'_> {
    pub async fn work(&mut self, commands: &[DispatchCommand]) -> Result<()> {
        self.dispatch.credit = self.to.connection.sink.credit();
        let (mut steps, mut reviews) = (Vec::new(), false);
        for command in commands {
            match command {
                DispatchCommand::See(task) => {
                    steps.extend(self.dispatch.see(self.to.log.records.remember(task.clone())))
                }
                DispatchCommand::Backlog => self.dispatch.has_backlog = true,
                DispatchCommand::Expect(count) => self.dispatch.expect(*count),
                DispatchCommand::Review => reviews = true,
                DispatchCommand::Disown(id) => self.dispatch.disown(id),
                DispatchCommand::Create(_)
                | DispatchCommand::CreateSoon(_)
                | DispatchCommand::Continue
                | DispatchCommand::List => {}
            }
        }
        self.carry_out(steps).await?;
        if reviews || (self.dispatch.needs_review && self.dispatch.credit > 0) {
            self.review().await?;
        }
        self.take_backlog().await?;
        self.create(commands).await
    }

    fn queue(&self, place: crate::model::task::Place) -> TaskQueue {
        TaskQueue { agent: self.to.presence.profile.key(), place }
    }

    /// Takes one page of the oldest waiting tasks.
    async fn take_backlog(&mut self) -> Result<()> {
        let (to, agent) = (self.to, self.to.presence.profile.key());
        let rivals = || to.directory.entry_of(&agent).map_or(0, |entry| entry.presences.len().saturating_sub(1));
        let wanted @ 1.. = self.dispatch.wanted(if self.dispatch.has_backlog { rivals() } else { 0 }) else {
            return Ok(());
        };
        let queues = self.dispatch.backlog_places().map(|place| self.queue(place));
        let waiting = to.log.records.find(TaskQuery::Queued { queues: &queues, after: None }, wanted).await?;
        // The user's other agents may have used up its share meanwhile.
        self.dispatch.credit = to.connection.sink.credit();
        let steps = self.dispatch.choose(waiting, wanted, &mut rand::rng());
        self.carry_out(steps).await
    }

    async fn review(&mut self) -> Result<()> {
        let (records, agent) = (&self.to.log.records, self.to.presence.profile.key());
        // Until the waiting tasks have been read in order, none is taken as it comes.
        (self.dispatch.needs_review, self.dispatch.has_backlog) = (false, true);
        for ids in self.dispatch.running().cloned().collect::<Vec<_>>().chunks(PAGE) {
            let mut tasks = records.find(TaskQuery::Ids(ids), PAGE).await?;
            tasks.retain(|task| task.agent == agent);
            let by_id: HashMap<_, _> = tasks.iter().map(|task| (&task.id, task)).collect();
            for id in ids {
                let task = by_id.get(id).copied();
                if task.is_none_or(|task| task.state.is_terminal() && !task.attempt.answered)
                    && self.dispatch.call_off(id)
                {
                    self.to.cancel(id, task).await;
                }
            }
            self.review_all(tasks).await?;
        }
        for (queue, _) in self.store.task_queues(QueueQuery::Of(std::slice::from_ref(&agent))).await? {
            let (queues, mut after, mut has_more) =
                (std::slice::from_ref(&queue), None, self.dispatch.reviews(queue.place));
            while has_more {
                let tasks = records.find(TaskQuery::Queued { queues, after: after.as_ref() }, PAGE).await?;
                (after, has_more) = (tasks.last().map(|task| task.id.clone()), tasks.len() == PAGE);
                self.review_all(tasks).await?;
            }
        }
        Ok(())
    }

    async fn review_all(&mut self, tasks: Vec<Arc<TaskHeader>>) -> Result<()> {
        let steps = tasks.into_iter().filter_map(|task| self.review_one(task)).collect();
        self.carry_out(steps).await
    }

    fn review_one(&mut self, task: Arc<TaskHeader>) -> Option<Step> {
        let task = self.to.log.records.remember(task);
        self.dispatch.review(task, |address| self.to.directory.at(address).is_some())
    }

    async fn carry_out(&mut self, mut steps: Vec<Step>) -> Result<()> {
        let mut outcome = Ok(());
        while !steps.is_empty() {
            let (mut seen, mut changes, mut cancelled) = (HashSet::default(), Vec::new(), Vec::new());
            for step in std::mem::take(&mut steps) {
                match step {
                    Step::Apply(task, change) if seen.insert(task.id.clone()) => changes.push((task, change)),
                    Step::Apply(..) => {}
                    Step::Cancel(task) => cancelled.push(task),
                }
            }
            let _reserved = self.reserve(changes.iter().map(|(task, _)| &**task));
            for task in cancelled {
                self.to.cancel(&task.id, Some(&task)).await;
            }
            let log = self.to.log;
            let apply = |(task, change): &(Arc<TaskHeader>, Change)| {
                log.apply(&log.records.remember(task.clone()).id, change.clone())
            };
            let (all_applied, mut taken) = (join_all(changes.iter().map(apply)).await, Vec::new());
            for ((_, change), applied) in changes.iter().zip(all_applied) {
                match (applied, change) {
                    (Ok(applied), Change::Take { .. }) => taken.push((applied.task, applied.effect.hand)),
                    (Ok(applied), _) if applied.effect.changed => steps.extend(self.review_one(applied.task)),
                    (Ok(_), _) => {}
                    (Err(error), _) => outcome = Err(error),
                }
            }
            outcome = outcome.and(self.hand_over(taken).await);
        }
        outcome
    }

    async fn create(&mut self, commands: &[DispatchCommand]) -> Result<()> {
        let (log, mut soon, mut drafts) = (self.to.log, Vec::new(), Vec::new());
        // The caller's node stores a task itself if it gets no answer, and it may then have run elsewhere.
        let fresh_since = Timestamp::now().minus(FRESH);
        for command in commands {
            let Some(draft) = command.draft() else { continue };
            let Some(take) = self.dispatch.admit(&draft.task) else { continue };
            let may_wait = matches!(command, DispatchCommand::CreateSoon(_)) && draft.task.created_at > fresh_since;
            if may_wait && self.store.is_healthy() { &mut soon } else { &mut drafts }
                .push(log.amend(draft.clone(), [take])?);
        }
        let _reserved = self.reserve(soon.iter().chain(&drafts).map(|draft| &draft.task));
        let (mut taken, mut outcome) = (Vec::new(), Ok(()));
        if !soon.is_empty() {
            outcome = self.hand_over(log.create_soon(soon).into_iter().map(with_asks).collect()).await;
        }
        for created in join_all(drafts.into_iter().map(|draft| log.create(draft))).await {
            match created {
                Ok(created) => taken.extend(created.map(with_asks)),
                Err(error) => outcome = Err(error),
            }
        }
        outcome.and(self.hand_over(taken).await)
    }

    /// Counts tasks against their user's share until its sink does.
    fn reserve<'t>(&self, tasks: impl Iterator<Item = &'t TaskHeader>) -> Charge {
        let bytes = tasks.filter(|task| task.is_waiting() || task.version == 1).map(start_bytes).sum();
        self.to.connection.sink.share().charge(Pool::Unread, bytes)
    }

    /// Gives the agent these tasks in order, each with the messages of the events that have these numbers.
    async fn hand_over(&mut self, taken: Vec<(Arc<TaskHeader>, Vec<u64>)>) -> Result<()> {
        let (to, mut outcome) = (self.to, Ok(()));
        let read = async move |(task, numbers): (Arc<TaskHeader>, Vec<u64>)| {
            let is_due = task.held_at() == Some(to.presence.address) && task.state == TaskState::Working;
            let frames = if is_due { to.starts(&task, &numbers).await } else { Ok(Vec::new()) };
            (task, frames)
        };
        let reads: Vec<_> = taken.into_iter().map(|taken| read(taken)).collect();
        let mut read = stream::iter(reads).buffered(READ_AT_ONCE);
        while let Some((task, frames)) = read.next().await {
            match frames {
                Ok(frames) => {
                    self.began |= self.dispatch.applied(&task) || !frames.is_empty();
                    frames.into_iter().for_each(|frame| to.connection.sink.send(frame));
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }
}

fn with_asks(task: Arc<TaskHeader>) -> (Arc<TaskHeader>, Vec<u64>) {
    let asks = task.asks.open.clone();
    (task, asks)
}
