//! Which tasks one registration of an agent gets, as a pure state machine: headers and credit go in, and steps come
//! out. A header may come late, twice or never, since each step is checked again when it is stored.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rand::{Rng, RngExt};

use super::change::Change;
use crate::model::{
    Address, TaskId,
    a2a::TaskState,
    task::{Holder, Place, Stage, TaskHeader},
};

const TAKEN_AT_ONCE: usize = 500;
const MOST_LOTS: usize = 32;
/// How many tasks that ended without the agent's answer are remembered.
const MOST_UNANSWERED: usize = 100;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all steps are changes")]
pub enum Step {
    /// Store this change, and report back with [`Dispatch::applied`].
    Apply(Arc<TaskHeader>, Change),
    /// Tell the agent to stop working on it.
    Cancel(Arc<TaskHeader>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Hold {
    Working,
    /// The agent has asked a question, and is still to be told if the task ends.
    Paused,
    /// It ended without the agent's answer.
    Cancelled,
}

#[derive(Clone, Copy)]
struct Held {
    hold: Hold,
    /// That of the header which showed it.
    version: u64,
    /// The number of the last message that the agent has been given.
    given: u64,
}

pub struct Dispatch {
    holder: Holder,
    limit: Option<usize>,
    is_shared: bool,
    /// The tasks that the agent was working on when it registered, less those that turn out to be of an old attempt.
    running: HashSet<TaskId>,
    held: HashMap<TaskId, Held>,
    /// How many are held in each way.
    counts: [usize; 3],
    /// How many more bytes the agent takes. One task may go past it.
    pub credit: usize,
    /// Whether tasks may be waiting in the store.
    pub has_backlog: bool,
    /// Whether the store may have tasks for this registration that it does not know of, or has put off.
    pub needs_review: bool,
    /// Whether the store last had more tasks in progress here than are held.
    was_short: bool,
}

impl Dispatch {
    pub fn new(
        holder: Holder,
        limit: Option<usize>,
        is_shared: bool,
        running: impl IntoIterator<Item = TaskId>,
    ) -> Self {
        let (held, counts, credit, has_backlog, needs_review, was_short) = Default::default();
        let running = running.into_iter().collect();
        Self { holder, limit, is_shared, running, held, counts, credit, has_backlog, needs_review, was_short }
    }

    /// The number of tasks in progress.
    pub fn load(&self) -> usize {
        self.counts[Hold::Working as usize]
    }

    /// Whether a new one would do as well.
    pub fn is_blank(&self) -> bool {
        self.held.is_empty() && self.running.is_empty() && !self.has_backlog && !self.needs_review && !self.was_short
    }

    pub fn holds(&self, id: &TaskId) -> bool {
        self.held.contains_key(id)
    }

    pub fn open_tasks(&self) -> impl Iterator<Item = &TaskId> {
        self.held.iter().filter(|(_, held)| held.hold != Hold::Cancelled).map(|(id, _)| id)
    }

    pub fn unanswered(&self) -> impl Iterator<Item = &TaskId> {
        self.held.iter().filter(|(_, held)| held.hold != Hold::Paused).map(|(id, _)| id)
    }

    pub fn running(&self) -> impl Iterator<Item = &TaskId> {
        self.running.iter()
    }

    /// Where its waiting tasks are.
    pub fn backlog_places(&self) -> [Place; 3] {
        [Place::Ready, Place::ReadyDurable, Place::Asked(self.holder.address)]
    }

    /// Whether a review has to go through the tasks in this place.
    pub fn reviews(&self, place: Place) -> bool {
        match place.holder() {
            Some(address) => address == self.holder.address || !self.is_shared,
            None => place == Place::Paused(None),
        }
    }

    /// Acts on news of a task.
    pub fn see(&mut self, task: Arc<TaskHeader>) -> Option<Step> {
        if self.held.get(&task.id).is_some_and(|held| task.version < held.version) {
            return None;
        }
        let is_own = task.held_at() == Some(self.holder.address);
        let is_lost = task.attempt.holder.is_some() && !is_own;
        if is_lost
            && !task.state.is_terminal()
            && self.running.contains(&task.id)
            && !task.attempt.former.contains(&self.holder.address)
        {
            // It has yet to be resumed, which a review sees to.
            self.needs_review |= self.holds(&task.id);
            self.set(&task.id, None);
            return None;
        }
        if task.state.is_terminal() {
            self.running.remove(&task.id);
        }
        if task.attempt.answered && !is_lost {
            self.set(&task.id, None);
        } else if task.state.is_terminal() || is_lost {
            return self.stop(&task.id).then_some(Step::Cancel(task));
        } else if self.lacks_message(&task) {
            return self.take_or_put_off(task);
        } else if is_own && (task.state.is_paused() || (task.state == TaskState::Submitted && task.asks.handed == 0)) {
            self.note(&task, Hold::Paused);
        } else if is_own && task.state == TaskState::Working && self.hold(&task.id) == Some(Hold::Paused) {
            // The agent went on by itself.
            self.note(&task, Hold::Working);
        }
        task.is_waiting().then(|| self.offered(task)).flatten()
    }

    /// Compares a task in the store with what is held. `is_live` says whether an address is still there.
    pub fn review(&mut self, task: Arc<TaskHeader>, is_live: impl Fn(Address) -> bool) -> Option<Step> {
        let is_running = self.running.contains(&task.id);
        let Some(holder) = task.attempt.holder.filter(|holder| holder.address != self.holder.address) else {
            return match task.stage() {
                Stage::Ready | Stage::Asked(_) => self.offered(task),
                Stage::Working(_) if self.hold(&task.id) == Some(Hold::Working) && !self.lacks_message(&task) => None,
                Stage::Working(_) => self.take_or_put_off(task),
                Stage::Paused(None) => Some(self.take(task)),
                Stage::Paused(Some(_)) | Stage::Ended => self.see(task),
            };
        };
        // After a second attempt, `running` could be from the first, so it does not take a task from a live holder.
        let is_contested = task.attempt.number > 1 && is_live(holder.address);
        if task.state.is_terminal() || holder.generation > self.holder.generation {
            None
        } else if is_running {
            (!is_contested).then(|| self.take(task))
        } else {
            // The leader gives a replica that has gone a moment to come back.
            (!self.is_shared).then_some(Step::Apply(task, Change::Release { from: holder.address }))
        }
    }

    /// One of the agent's running tasks ended while it was away, or never was. Returns whether to tell it so.
    pub fn call_off(&mut self, id: &TaskId) -> bool {
        self.running.remove(id);
        if !self.holds(id) {
            self.set(id, Some(Held { hold: Hold::Working, version: 0, given: 0 }));
        }
        self.stop(id)
    }

    /// The agent has reported on an old attempt of this task. If that is what it listed as running, it lacks the
    /// current one.
    pub fn disown(&mut self, id: &TaskId) {
        if self.running.remove(id) {
            self.set(id, None);
            self.needs_review = true;
        }
    }

    /// The store has this many tasks in progress here. A take that failed may have landed later, so if that is
    /// twice more than are held, it is time for a review.
    pub fn expect(&mut self, count: usize) {
        let was_short = std::mem::replace(&mut self.was_short, count > self.counts[Hold::Working as usize]);
        self.needs_review |= was_short && self.was_short;
    }

    /// The change that takes a new task before it is stored, unless it has to wait its turn.
    pub fn admit(&mut self, draft: &TaskHeader) -> Option<Change> {
        let is_next = self.limit.is_none() && !self.has_backlog && self.spend(draft);
        is_next.then_some(Change::Take { by: self.holder, holding: false, from: None, given: None })
    }

    /// How many of the oldest waiting tasks to read now. Replicas draw lots among more than they can take, or they
    /// would all race for the same few.
    pub fn wanted(&self, rivals: usize) -> usize {
        let free = if self.has_backlog && self.credit > 0 { self.free() } else { 0 };
        free + (free * rivals).min(MOST_LOTS)
    }

    /// Takes what it can of the oldest waiting tasks, of which `wanted` were asked for.
    pub fn choose(&mut self, mut waiting: Vec<Arc<TaskHeader>>, wanted: usize, rng: &mut impl Rng) -> Vec<Step> {
        let found = waiting.len();
        while waiting.len() > self.free() {
            waiting.remove(rng.random_range(..waiting.len()));
        }
        let steps: Vec<_> = waiting.into_iter().map_while(|task| self.spend(&task).then(|| self.take(task))).collect();
        self.has_backlog = found == wanted || steps.len() < found;
        steps
    }

    /// Whether it could go on as soon as it has credit.
    pub fn is_pending(&self) -> bool {
        self.needs_review || (self.has_backlog && self.free() > 0)
    }

    /// A step has been stored, and the agent has been given what it had to be. Returns whether the task is new work.
    pub fn applied(&mut self, task: &TaskHeader) -> bool {
        let is_own = task.held_at() == Some(self.holder.address);
        let hold = match task.stage() {
            Stage::Working(_) | Stage::Asked(_) if is_own && task.state == TaskState::Working => Hold::Working,
            Stage::Paused(_) if is_own => Hold::Paused,
            _ => return false,
        };
        let held = Held { hold, version: task.version, given: task.asks.handed_up_to() };
        self.set(&task.id, Some(held)) != Some(Hold::Working) && hold == Hold::Working
    }

    fn offered(&mut self, task: Arc<TaskHeader>) -> Option<Step> {
        if self.is_holding(&task.id) {
            return self.take_or_put_off(task);
        }
        // Where tasks may have to wait, the store says whose turn it is.
        self.has_backlog = self.has_backlog || self.limit.is_some() || !self.spend(&task);
        (!self.has_backlog).then(|| self.take(task))
    }

    fn take_or_put_off(&mut self, task: Arc<TaskHeader>) -> Option<Step> {
        let has_room = (self.is_holding(&task.id) && !task.is_waiting()) || self.spend(&task);
        self.needs_review |= !has_room;
        has_room.then(|| self.take(task))
    }

    fn take(&mut self, task: Arc<TaskHeader>) -> Step {
        // Another replica may have taken it since it was seen waiting. Only a running task is taken from anyone.
        let (is_running, holding) = (self.running.contains(&task.id), self.is_holding(&task.id));
        // If it has been elsewhere since, what the agent holds is of an earlier attempt.
        let holding = holding && (is_running || !task.attempt.former.contains(&self.holder.address));
        if is_running && !self.holds(&task.id) {
            self.note(&task, Hold::Working);
        }
        let (from, given) = (task.held_at().filter(|_| is_running), self.given(&task.id));
        Step::Apply(task, Change::Take { by: self.holder, holding, from, given })
    }

    fn given(&self, id: &TaskId) -> Option<u64> {
        self.held.get(id).filter(|held| held.hold != Hold::Cancelled).map(|held| held.given)
    }

    /// Whether a follow-up counts as handed over here, by a take whose answer was lost.
    fn lacks_message(&self, task: &TaskHeader) -> bool {
        task.stage() == Stage::Working(self.holder) && self.given(&task.id).is_some_and(|given| given < task.asks.last)
    }

    fn note(&mut self, task: &TaskHeader, hold: Hold) {
        let given = self.given(&task.id).unwrap_or_else(|| task.asks.handed_up_to());
        self.set(&task.id, Some(Held { hold, version: task.version, given }));
    }

    fn spend(&mut self, task: &TaskHeader) -> bool {
        let had_credit = self.credit > 0;
        self.credit = self.credit.saturating_sub(start_bytes(task));
        had_credit
    }

    fn free(&self) -> usize {
        self.limit.map_or(TAKEN_AT_ONCE, |limit| limit.saturating_sub(self.load()).min(TAKEN_AT_ONCE))
    }

    fn is_holding(&self, id: &TaskId) -> bool {
        self.hold(id) == Some(Hold::Working) || self.running.contains(id)
    }

    /// Returns whether the agent has yet to be told to stop. The task stays unanswered, so that a late `finish` is
    /// not taken for another's.
    fn stop(&mut self, id: &TaskId) -> bool {
        let Some(held) = self.held.get(id).copied().filter(|held| held.hold != Hold::Cancelled) else { return false };
        let is_remembered = held.hold == Hold::Working && self.counts[Hold::Cancelled as usize] < MOST_UNANSWERED;
        self.running.remove(id);
        self.set(id, is_remembered.then_some(Held { hold: Hold::Cancelled, ..held }));
        true
    }

    fn hold(&self, id: &TaskId) -> Option<Hold> {
        self.held.get(id).map(|held| held.hold)
    }

    /// Returns how it was held before.
    fn set(&mut self, id: &TaskId, held: Option<Held>) -> Option<Hold> {
        let before = match held {
            Some(held) => self.held.insert(id.clone(), held),
            None => self.held.remove(id),
        };
        let (before, hold) = (before.map(|before| before.hold), held.map(|held| held.hold));
        before.inspect(|before| self.counts[*before as usize] -= 1);
        hold.inspect(|hold| self.counts[*hold as usize] += 1);
        self.has_backlog |= self.limit.is_some() && before == Some(Hold::Working) && hold != before;
        before
    }
}

/// About the most that a task's start takes. It has the text twice, and may have the history.
pub fn start_bytes(task: &TaskHeader) -> usize {
    2 * task.log.bytes
}

#[cfg(test)]
#[path = "dispatch_tests.rs"]
mod tests;
