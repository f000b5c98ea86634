//! The agent's side of tasks. Each presence has a dispatcher on its own node, which takes tasks for it, hands them over,
//! and knows which it holds.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{
    change::{Change, Effect},
    log::{Applied, Log},
};
use crate::{
    access::Action,
    directory::{Directory, LocalConnection, Presence},
    model::{
        Result, TaskId,
        a2a::{TaskState, text_of},
        advice::Candidate,
        frame::{Caller, Frame, TaskCanceled, TaskStart},
        json::Json,
        task::{EventKind, Holder, TaskRecord},
    },
    queue::Job,
    store::{Store, TaskQuery},
    telemetry::TraceSpan,
};

const TAKEN_AT_ONCE: usize = 500;
const MOST_LOTS: usize = 32;
const REDRAWS: usize = 3;
/// How many tasks that ended without the agent's answer are remembered.
const MOST_UNANSWERED: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum DispatchCommand {
    /// Here is a task that waits, or news of one that the dispatcher holds.
    See(Arc<TaskRecord>),
    /// Store this draft as taken, and hand it over. The answer has its id if that was done.
    Create(Arc<TaskRecord>),
    /// Compare what the dispatcher holds with the store.
    Reconcile,
    /// The same, for an agent that has just registered with tasks that it is still working on.
    Resume,
    /// The agent has reported on an old attempt of this task. If that is what it listed as running, it lacks the
    /// current one.
    Disown(TaskId),
    /// Only answer.
    List,
}

impl Job for DispatchCommand {
    fn size(&self) -> usize {
        if let Self::Create(draft) = self { draft.size() } else { 0 }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hold {
    Working,
    /// The agent has asked a question, and is still to be told if the task ends.
    Paused,
    /// It ended without the agent's answer.
    Cancelled,
}

pub(super) type Held = HashMap<TaskId, Hold>;

pub(super) struct Dispatcher<'a> {
    pub store: &'a dyn Store,
    pub directory: &'a Directory,
    pub log: &'a Arc<Log>,
    pub presence: &'a Arc<Presence>,
    pub connection: &'a LocalConnection,
    pub held: Held,
    /// Whether the agent has been given new work.
    pub began: bool,
}

impl Dispatcher<'_> {
    pub async fn work(&mut self, dispatch: &[DispatchCommand]) -> Result<()> {
        let (before, mut wanted, mut reconcile) = (self.load(), Vec::new(), false);
        for command in dispatch {
            match command {
                DispatchCommand::See(task) => wanted.extend(self.see(self.log.remember(task.clone()))),
                DispatchCommand::Reconcile => reconcile = true,
                DispatchCommand::Resume => {
                    self.resume().await?;
                    reconcile = true;
                }
                DispatchCommand::Disown(id) if self.connection.running.lock().remove(id) => {
                    self.held.remove(id);
                    reconcile = true;
                }
                DispatchCommand::Create(_) | DispatchCommand::Disown(_) | DispatchCommand::List => {}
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
            if others > 0 || freed || reconcile {
                self.fill(limit.get() as usize).await?;
            }
        }
        self.take(wanted).await?;
        let drafts = dispatch.iter().filter_map(|command| {
            if let DispatchCommand::Create(draft) = command { Some(draft.clone()) } else { None }
        });
        self.create(drafts.collect()).await
    }

    /// Takes the oldest waiting tasks, up to `limit` in all. Replicas draw lots among the oldest, or they would all
    /// race for the same few.
    async fn fill(&mut self, limit: usize) -> Result<()> {
        let (agent, holder) = (&self.presence.profile.key(), self.presence.address);
        let rivals = self.directory.entry_of(agent).map_or(0, |entry| entry.presences.len().saturating_sub(1));
        for _ in 0..=rivals.min(REDRAWS) {
            let free @ 1.. = limit.saturating_sub(self.load()) else { break };
            let limit = free + (free * rivals).min(MOST_LOTS);
            let mut waiting = self.store.tasks(TaskQuery::Waiting { agent, holder, limit }).await?;
            let is_all = waiting.len() <= free;
            while waiting.len() > free {
                waiting.remove(rand::random_range(..waiting.len()));
            }
            self.take(waiting.into_iter().map(Arc::new).collect()).await?;
            if is_all {
                break;
            }
        }
        Ok(())
    }

    async fn create(&mut self, drafts: Vec<Arc<TaskRecord>>) -> Result<()> {
        let (log, take) = (self.log, Change::Take { by: self.holder(), holding: false, from: None });
        let drafts =
            drafts.iter().filter(|_| self.has_room()).map(|draft| log.draft(TaskRecord::clone(draft), [take.clone()]));
        let (drafts, mut outcome) = (drafts.collect::<Result<Vec<_>>>()?, Ok(()));
        for created in join_all(drafts.into_iter().map(|draft| log.create(draft))).await {
            let hand_over = async {
                let Some(task) = created? else { return Ok(()) };
                self.hand_over(
                    &task.clone(),
                    Applied { effect: Effect { changed: true, hand: task.asks.clone(), ..Effect::default() }, task },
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
        self.connection.sink.credit() > 0
    }

    pub fn load(&self) -> usize {
        self.held.values().filter(|hold| **hold == Hold::Working).count()
    }

    fn is_holding(&self, task: &TaskRecord) -> bool {
        self.held.get(&task.id) == Some(&Hold::Working) || self.connection.running.lock().contains(&task.id)
    }

    /// Acts on news of a task. Returns it if there is something to take.
    fn see(&mut self, task: Arc<TaskRecord>) -> Option<Arc<TaskRecord>> {
        let mine = task.is_held_at(self.presence.address);
        let lost = task.holder.is_some() && !mine;
        if task.answered && !lost {
            self.held.remove(&task.id);
        } else if task.state.is_terminal() || lost {
            self.cancel_on_agent(&task.id, task.checkpoint.as_ref());
        } else if mine && (task.state.is_paused() || (task.state == TaskState::Submitted && task.handed == 0)) {
            self.held.insert(task.id.clone(), Hold::Paused);
        } else if mine && task.state == TaskState::Working && task.reported {
            self.held.insert(task.id.clone(), Hold::Working);
        }
        (task.is_waiting() && !lost).then_some(task)
    }

    /// Tells the agent to stop. The task stays unanswered, so that a late `finish` is not taken for another's.
    fn cancel_on_agent(&mut self, id: &TaskId, checkpoint: Option<&Json>) {
        let Some(hold) = self.held.get(id).copied().filter(|hold| *hold != Hold::Cancelled) else { return };
        let canceled =
            TaskCanceled { target: self.presence.id().clone(), task_id: id.clone(), checkpoint: checkpoint.cloned() };
        self.connection.sink.send(Frame::TaskCancel(canceled));
        if hold == Hold::Working
            && self.held.values().filter(|hold| **hold == Hold::Cancelled).count() < MOST_UNANSWERED
        {
            self.held.insert(id.clone(), Hold::Cancelled);
        } else {
            self.held.remove(id);
        }
    }

    /// Calls off those of the agent's running tasks that ended while it was away.
    async fn resume(&mut self) -> Result<()> {
        let running: Vec<_> = self.connection.running.lock().iter().cloned().collect();
        let tasks = self.log.load_all(&running).await?;
        let own = tasks.iter().filter(|task| task.agent == self.presence.profile.key());
        let own: HashMap<_, _> = own.map(|task| (&task.id, task)).collect();
        for id in &running {
            if own.get(id).is_none_or(|task| task.state.is_terminal() && !task.answered) {
                self.held.entry(id.clone()).or_insert(Hold::Working);
                self.cancel_on_agent(id, own.get(id).and_then(|task| task.checkpoint.as_ref()));
            }
        }
        Ok(())
    }

    /// Returns the tasks to take, oldest first.
    async fn reconcile(&mut self) -> Result<Vec<Arc<TaskRecord>>> {
        let (profile, log) = (&self.presence.profile, self.log);
        let mut briefs = self.store.open_tasks(Some(&[profile.key()])).await?;
        briefs.sort_unstable_by(|one, other| one.id.cmp(&other.id));
        let (mut ids, mut releases, mut room) = (Vec::new(), Vec::new(), TAKEN_AT_ONCE);
        for brief in briefs {
            let running = self.connection.running.lock().contains(&brief.id);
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
                && self.directory.at(holder.address).is_some()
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
            let from =
                task.holder.filter(|_| self.connection.running.lock().contains(&task.id)).map(|holder| holder.address);
            let holding = self.is_holding(task);
            self.log.apply(&self.log.remember(task.clone()).id, Change::Take { by, holding, from })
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
            Some(first) => Some(self.log.snapshot(&task, *first).await?.history),
            None => None,
        };
        history.iter_mut().for_each(|history| _ = history.pop());
        // Only this node knows the groups of the agent's user, on which a policy may depend.
        let may_call = |it: &&Candidate| {
            let who = self.connection.who.through(Some(self.presence.id()));
            self.directory.allows(Some(&who), Action::Call, &it.agent_id)
        };
        let suggestions = task.suggestions.as_ref().map(|all| all.iter().filter(may_call).cloned().collect::<Vec<_>>());
        for number in &hand {
            // The record from before the take is the more likely to have the message in its tail.
            let source = if *number <= before.events { before } else { &task };
            let event = self.log.events(source, number - 1).await?.into_iter().next();
            if let Some(EventKind::Asked { message, extras, .. }) = event.map(|event| event.kind) {
                let crossed = task.watchers.first() != Some(&self.presence.address.node);
                let span = TraceSpan::deliver(self.presence.id().as_str(), crossed, task.traceparent.as_deref())
                    .with("a2a.task.id", &task.id);
                self.connection.sink.send(Frame::TaskStart(TaskStart {
                    target: self.presence.id().clone(),
                    task: text_of(&message.parts),
                    task_id: task.id.clone(),
                    context_id: task.context_id.clone(),
                    attempt: task.attempt,
                    message,
                    metadata: extras.metadata,
                    accepted_output_modes: extras.accepted_output_modes,
                    extensions: extras.extensions,
                    checkpoint: task.checkpoint.clone(),
                    history: history.take(),
                    caller: Caller {
                        user_id: task.caller.clone(),
                        agent_id: task.requester.as_ref().map(|from| from.agent.id.clone()),
                    },
                    suggestions: suggestions.clone(),
                    traceparent: span.traceparent().map(str::to_owned),
                }));
            }
        }
        self.began |= self.held.insert(task.id.clone(), Hold::Working) != Some(Hold::Working) || !hand.is_empty();
        Ok(())
    }
}
