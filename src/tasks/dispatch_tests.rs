//! Replicas of one agent and a leader, whose news is lost, repeated and reordered, and whose nodes die.

use std::{collections::BTreeMap, time::Duration};

use rand::{SeedableRng, rngs::StdRng};

use super::*;
use crate::{
    access::inspection::Scanner,
    model::{
        Code, NodeId, Result, Timestamp, UserId,
        a2a::{Message, Role},
        task::{Extras, TaskDetails},
    },
    tasks::{Report, Reporter, change::Effect, lifecycle::Lifecycle, stranded::Absence},
};

const GRACE: Duration = Duration::from_secs(30);
const CREDIT: usize = 3000;

struct Replica {
    dispatch: Dispatch,
    /// What its process is working on, with the attempt.
    working: BTreeMap<TaskId, u32>,
}

struct World {
    rng: StdRng,
    limit: Option<usize>,
    /// How often news is lost, and a write's answer.
    faults: f64,
    store: BTreeMap<TaskId, (TaskHeader, TaskDetails)>,
    replicas: BTreeMap<Address, Replica>,
    generation: u64,
    news: Vec<(Address, Arc<TaskHeader>)>,
    stranded: Vec<(Place, Absence)>,
    /// Each start that an agent was given: the task, the attempt and the message.
    started: HashSet<(TaskId, u32, u64)>,
}

fn ask() -> Change {
    Change::Ask { message: Message::text(Role::User, "go"), extras: Extras::default(), key: None, durable: true }
}

impl World {
    fn new(seed: u64) -> Self {
        let (store, replicas, news, stranded, started) = Default::default();
        let (rng, limit) = (StdRng::seed_from_u64(seed), [None, Some(1), Some(3)][seed as usize % 3]);
        Self { rng, limit, faults: 0.2, store, replicas, generation: 0, news, stranded, started }
    }

    fn pick<T: Clone>(&mut self, all: Vec<T>) -> Option<T> {
        all.get(self.rng.random_range(..all.len().max(1))).cloned()
    }

    fn addresses(&self) -> Vec<Address> {
        self.replicas.keys().copied().collect()
    }

    fn tasks_in(&self, places: &[Place]) -> Vec<Arc<TaskHeader>> {
        let is_in = |task: &&TaskHeader| task.queue().is_some_and(|queue| places.contains(&queue.place));
        self.store.values().map(|(task, _)| task).filter(is_in).cloned().map(Arc::new).collect()
    }

    fn places(&self) -> Vec<Place> {
        self.store.values().filter_map(|(task, _)| Some(task.queue()?.place)).collect()
    }

    fn apply(&mut self, id: &TaskId, change: &Change) -> Result<(Arc<TaskHeader>, Effect)> {
        let (task, details) = self.store.get_mut(id).unwrap();
        let mut lifecycle =
            Lifecycle { task, details, now: Timestamp(0), retention: GRACE, scanner: Scanner::default() };
        let effect = lifecycle.apply(change)?;
        task.version += u64::from(effect.changed);
        let task = Arc::new(task.clone());
        let offered = self.pick(self.addresses()).filter(|_| task.stage() == Stage::Ready);
        for to in task.held_at().into_iter().chain(task.attempt.former.last().copied()).chain(offered) {
            self.news.extend(effect.changed.then(|| (to, task.clone())));
        }
        Ok((task, effect))
    }

    fn submit(&mut self) {
        let (id, user) =
            (format!("{:04}", self.store.len()).parse::<TaskId>().unwrap(), "u".parse::<UserId>().unwrap());
        let task = TaskHeader::new(id.clone(), "c".parse().unwrap(), "a/1".parse().unwrap(), user.clone(), user);
        self.store.insert(id.clone(), (task, TaskDetails::default()));
        self.apply(&id, &ask()).unwrap();
    }

    /// A process registers, with what it is still working on.
    fn register(&mut self, working: BTreeMap<TaskId, u32>) {
        self.generation += 1;
        let holder =
            Holder { address: Address { node: NodeId(self.generation), key: [0; 16] }, generation: self.generation };
        let mut dispatch = Dispatch::new(holder, self.limit, true, working.keys().cloned());
        dispatch.needs_review = true;
        self.replicas.insert(holder.address, Replica { dispatch, working });
        self.work(holder.address, None);
    }

    /// What a dispatcher does with one batch of commands.
    fn work(&mut self, at: Address, news: Option<Arc<TaskHeader>>) {
        let Some(mut replica) = self.replicas.remove(&at) else { return };
        replica.dispatch.credit = CREDIT;
        let mut steps = Vec::from_iter(news.and_then(|task| replica.dispatch.see(task)));
        self.carry_out(at, &mut replica, std::mem::take(&mut steps));
        if std::mem::take(&mut replica.dispatch.needs_review) {
            replica.dispatch.has_backlog = true;
            let running: Vec<_> = replica.dispatch.running().cloned().collect();
            for (id, (task, _)) in self.store.clone() {
                if running.contains(&id) && task.state.is_terminal() && replica.dispatch.call_off(&id) {
                    replica.working.remove(&id);
                } else if running.contains(&id)
                    || task.queue().is_some_and(|queue| replica.dispatch.reviews(queue.place))
                {
                    steps.extend(
                        replica.dispatch.review(Arc::new(task), |address| self.replicas.contains_key(&address)),
                    );
                }
            }
            self.carry_out(at, &mut replica, steps);
        }
        if let wanted @ 1.. = replica.dispatch.wanted(self.replicas.len()) {
            let mut waiting = self.tasks_in(&replica.dispatch.backlog_places());
            waiting.truncate(wanted);
            let (before, credit) = (replica.dispatch.load(), replica.dispatch.credit);
            let steps = replica.dispatch.choose(waiting, wanted, &mut self.rng);
            let bytes = |step: &Step| if let Step::Apply(task, _) = step { start_bytes(task) } else { 0 };
            assert!(
                steps.iter().rev().skip(1).map(bytes).sum::<usize>() < credit,
                "more than one task past the credit"
            );
            assert!(self.limit.is_none_or(|limit| before + steps.len() <= limit), "past the limit");
            self.carry_out(at, &mut replica, steps);
        }
        self.replicas.insert(at, replica);
    }

    fn carry_out(&mut self, at: Address, replica: &mut Replica, steps: Vec<Step>) {
        for step in steps {
            let (task, change) = match step {
                Step::Cancel(task) => {
                    let (stored, _) = &self.store[&task.id];
                    assert!(stored.state.is_terminal() || stored.held_at() != Some(at), "stopped for no reason");
                    replica.working.remove(&task.id);
                    continue;
                }
                Step::Apply(task, change) => (task, change),
            };
            let (task, effect) = self.apply(&task.id, &change).unwrap();
            // The write took effect, but its node never learns that it did.
            if self.rng.random_bool(self.faults / 4.0) {
                continue;
            }
            for number in effect.hand {
                assert_eq!(task.held_at(), Some(at));
                assert!(self.started.insert((task.id.clone(), task.attempt.number, number)), "started twice");
                replica.working.insert(task.id.clone(), task.attempt.number);
            }
            replica.dispatch.applied(&task);
        }
    }

    fn deliver_news(&mut self) {
        if self.news.is_empty() {
            return;
        }
        let (to, task) = self.news.swap_remove(self.rng.random_range(..self.news.len()));
        if self.rng.random_bool(self.faults) {
            self.news.push((to, task.clone()));
        }
        if !self.rng.random_bool(self.faults) {
            self.work(to, Some(task));
        }
    }

    /// An agent ends one of its tasks, or asks a question.
    fn answer(&mut self, at: Address, asks: bool) {
        let Some((id, attempt)) = self.replicas.get_mut(&at).unwrap().working.pop_first() else { return };
        let by = Reporter { address: Some(at), attempt: Some(attempt), ..Reporter::new("a/1".parse().unwrap()) };
        let question = Report::Update { state: Some(TaskState::InputRequired), message: None, chunk: None };
        let report = Change::Report(by, if asks { question } else { Report::Finish(Ok(None)) });
        if self.apply(&id, &report).is_err_and(|error| error.code == Code::StaleAttempt) {
            self.replicas.get_mut(&at).unwrap().dispatch.disown(&id);
        }
    }

    /// A second's maintenance: the leader's round, and each node's reading of what it holds.
    fn maintain(&mut self) {
        let (addresses, places) = (self.addresses(), self.places());
        self.stranded.retain_mut(|(place, absence)| absence.go_on(*place, &addresses, Duration::from_secs(1)));
        let due = self.stranded.iter().filter_map(|(place, absence)| Some((*place, absence.remedy(GRACE)?)));
        for (place, remedy) in due.collect::<Vec<_>>() {
            self.tasks_in(&[place]).iter().for_each(|task| drop(self.apply(&task.id, &remedy.change(task))));
        }
        for place in places.iter().copied() {
            if self.stranded.iter().all(|(known, _)| *known != place) {
                self.stranded.extend(Absence::of(place, &addresses).map(|absence| (place, absence)));
            }
        }
        for at in addresses {
            let dispatch = &mut self.replicas.get_mut(&at).unwrap().dispatch;
            dispatch.has_backlog |= dispatch.backlog_places().iter().any(|place| places.contains(place));
            dispatch.expect(places.iter().filter(|place| **place == Place::Working(at)).count());
            let mut held: Vec<_> = dispatch.open_tasks().cloned().collect();
            held.sort();
            held.iter().for_each(|id| self.work(at, Some(Arc::new(self.store[id].0.clone()))));
            self.work(at, None);
        }
    }

    fn step(&mut self) {
        let (replica, task) = (self.pick(self.addresses()), self.pick(self.store.keys().cloned().collect()));
        match (self.rng.random_range(0..100), replica, task) {
            (0..12, ..) => self.submit(),
            (12..15, ..) if self.replicas.len() < 3 => self.register(BTreeMap::new()),
            (15..17, Some(at), _) => drop(self.replicas.remove(&at)),
            (17..20, Some(at), _) => {
                let working = self.replicas.remove(&at).unwrap().working;
                self.register(working);
            }
            (20, _, Some(id)) => drop(self.apply(&id, &Change::Cancel)),
            (21..26, _, Some(id)) => drop(self.apply(&id, &ask())),
            (choice @ 26..38, Some(at), _) => self.answer(at, choice < 30),
            (38..45, ..) => self.maintain(),
            _ => self.deliver_news(),
        }
    }
}

#[test]
fn every_task_ends_and_none_starts_twice_whatever_news_is_lost_and_whichever_node_dies() {
    let (mut moved, mut completed) = (0, 0);
    for seed in 0..300 {
        let mut world = World::new(seed);
        (0..250).for_each(|_| world.step());
        world.faults = 0.0;
        world.register(BTreeMap::new());
        for _ in 0..200 {
            for place in world.places().into_iter().filter(|place| matches!(place, Place::Paused(_))) {
                world.tasks_in(&[place]).iter().for_each(|task| drop(world.apply(&task.id, &ask())));
            }
            while !world.news.is_empty() {
                world.deliver_news();
            }
            world.addresses().into_iter().for_each(|at| world.answer(at, false));
            world.maintain();
            if world.places().is_empty() {
                break;
            }
        }
        assert_eq!(world.places(), [], "seed {seed}");
        assert!(world.replicas.values().all(|replica| replica.dispatch.load() == 0), "seed {seed}");
        let done = || world.store.values().map(|(task, _)| task).filter(|task| task.state == TaskState::Completed);
        (moved, completed) =
            (moved + done().filter(|task| task.attempt.number > 1).count(), completed + done().count());
    }
    assert!(moved > 100 && completed > 10 * moved / 8, "{moved} of {completed} had a second attempt");
}

#[test]
fn a_backlog_is_handed_over_in_order_and_a_new_task_waits_its_turn() {
    let mut world = World { faults: 0.0, ..World::new(0) };
    (0..20).for_each(|_| world.submit());
    world.register(BTreeMap::new());
    let at = world.addresses()[0];
    while world.tasks_in(&[Place::ReadyDurable]).len() > 1 && world.store.len() < 30 {
        world.submit();
        world.deliver_news();
        let working: Vec<_> = world.replicas[&at].working.keys().collect();
        assert!(working.iter().copied().eq(world.store.keys().take(working.len())), "{working:?}");
    }
    assert!(world.replicas[&at].working.len() >= 20);
}
