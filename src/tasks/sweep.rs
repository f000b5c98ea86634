//! The leader's maintenance jobs: ends the tasks whose time is up, and moves on those that a failure has stranded.
//! It looks at queues, and reads tasks only to change them.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_util::future::join_all;

use super::{
    Tasks,
    change::Change,
    dispatcher::DispatchCommand,
    records::PAGE,
    stranded::{Absence, Remedy},
};
use crate::{
    directory::Entry,
    model::{
        Address, AgentKey, DECISION_AGENT, Result, Timestamp,
        task::{Place, TaskHeader, TaskQueue},
    },
    store::{QueueQuery, TaskQuery},
};

/// Each round goes on through all queues by this many steps of this many tasks. A long queue is one step.
const STEPS: usize = 4;
const STEP_TASKS: usize = 250;
/// How many pages of one stranded queue are changed in a round.
const PAGES_AT_ONCE: usize = 4;

/// What the leader keeps from one round to the next.
#[derive(Default)]
pub struct Sweep {
    /// The last queue that it has come to.
    after: Option<TaskQueue>,
    stranded: HashMap<TaskQueue, Absence>,
}

fn addresses(agent: &Entry) -> Vec<Address> {
    agent.presences.iter().map(|presence| presence.address).collect()
}

impl Tasks {
    /// Fails the open tasks that are due, and deletes the ended ones.
    pub async fn expire(&self) -> Result<()> {
        loop {
            let due = self.log.records.find(TaskQuery::DueBy(Timestamp::now()), PAGE).await?;
            let (ended, open): (Vec<_>, Vec<_>) = due.into_iter().partition(|task| task.state.is_terminal());
            let expire = |task| self.log.apply(&self.log.records.remember(task).id, Change::Expire);
            join_all(open.into_iter().map(expire)).await;
            let ended: Vec<_> = ended.iter().map(|task| task.id.clone()).collect();
            if !ended.is_empty() {
                self.store.delete_tasks(&ended).await?;
                self.log.files.release(&ended).await?;
            }
            if ended.len() < PAGE {
                return Ok(());
            }
        }
    }

    /// `elapsed` is how long all has been well since the last round.
    pub async fn sweep(&self, sweep: &mut Sweep, elapsed: Duration) -> Result<()> {
        self.move_stranded(sweep, elapsed).await?;
        let mut unknown = HashSet::default();
        for (queue, length) in self.next_queues(sweep).await? {
            let Some(addresses) = self.directory.entry_of(&queue.agent).as_ref().map(addresses) else {
                unknown.extend(Some(queue.agent).filter(|agent| agent.id.as_str() != DECISION_AGENT));
                continue;
            };
            match (Absence::of(queue.place, &addresses), queue.place) {
                (Some(absence), _) => _ = sweep.stranded.entry(queue).or_insert(absence),
                (None, Place::Working(holder)) => {
                    self.dispatchers.tell(holder, DispatchCommand::Expect(length as usize))
                }
                (None, Place::Asked(holder)) => self.dispatchers.tell(holder, DispatchCommand::Backlog),
                (None, Place::Paused(_)) => {}
                (None, _) => addresses.into_iter().for_each(|to| self.dispatchers.tell(to, DispatchCommand::Backlog)),
            }
        }
        self.webhook_senders.adopt_orphans().await?;
        match &self.directory.gone(unknown.into_iter().collect()).await?[..] {
            [] => Ok(()),
            gone => self.abandon(gone).await,
        }
    }

    /// Those of the agents that have just lost an address, and the next few of all.
    async fn next_queues(&self, sweep: &mut Sweep) -> Result<HashMap<TaskQueue, u64>> {
        let (departed, mut queues) = (self.departed.lock().keys().cloned().collect::<Vec<_>>(), HashMap::default());
        for agents in departed.chunks(PAGE) {
            agents.iter().for_each(|agent| _ = self.departed.lock().remove(agent));
            queues.extend(self.store.task_queues(QueueQuery::Of(agents)).await?);
        }
        for _ in 0..STEPS {
            let step =
                self.store.task_queues(QueueQuery::After { queue: sweep.after.as_ref(), tasks: STEP_TASKS }).await?;
            let is_last = step.iter().map(|(_, length)| *length as usize).sum::<usize>() < STEP_TASKS;
            sweep.after = step.last().filter(|_| !is_last).map(|(queue, _)| queue.clone());
            queues.extend(step);
            if is_last {
                break;
            }
        }
        Ok(queues)
    }

    async fn move_stranded(&self, sweep: &mut Sweep, elapsed: Duration) -> Result<()> {
        let mut due = Vec::new();
        sweep.stranded.retain(|queue, absence| {
            let Some(agent) = self.directory.entry_of(&queue.agent) else { return false };
            let lasts = absence.go_on(queue.place, &addresses(&agent), elapsed);
            due.extend(absence.remedy(self.grace).filter(|_| lasts).map(|remedy| (queue.clone(), remedy)));
            lasts
        });
        for some in due.chunks(PAGE / 10) {
            let moved = join_all(some.iter().map(|(queue, remedy)| self.move_queue(queue, *remedy))).await;
            for ((queue, _), is_empty) in some.iter().zip(moved) {
                if is_empty? {
                    sweep.stranded.remove(queue);
                }
            }
        }
        Ok(())
    }

    /// Returns whether that has emptied the queue.
    async fn move_queue(&self, queue: &TaskQueue, remedy: Remedy) -> Result<bool> {
        for _ in 0..PAGES_AT_ONCE {
            if self.change_first(queue, |task| remedy.change(task)).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Changes the first page of a queue. Returns whether that was all of it.
    async fn change_first(&self, queue: &TaskQueue, change: impl Fn(&TaskHeader) -> Change) -> Result<bool> {
        let (records, queues) = (&self.log.records, std::slice::from_ref(queue));
        let tasks = records.find(TaskQuery::Queued { queues, after: None }, PAGE).await?;
        let applied = tasks.iter().map(|task| self.log.apply(&records.remember(task.clone()).id, change(task)));
        for applied in join_all(applied.collect::<Vec<_>>()).await {
            drop(self.offer(&applied?.task));
        }
        Ok(tasks.len() < PAGE)
    }

    /// Fails the open tasks of agents that have been removed, and frees their contexts.
    pub async fn abandon(&self, agents: &[AgentKey]) -> Result<()> {
        for (queue, _) in self.store.task_queues(QueueQuery::Of(agents)).await? {
            let fail = |_: &TaskHeader| Change::Fail(format!("agent `{}` was removed", queue.agent.id));
            while !self.change_first(&queue, fail).await? {}
        }
        self.store.forget_contexts(agents).await
    }
}
