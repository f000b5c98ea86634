//! Agents and callers whose changes are lost, repeated and delayed, and agents that restart.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{
    store::SqliteStore,
    tasks::{Include, Reporter, Snapshot, events::EventStore},
};

const STEPS: [&str; 3] = ["one", "two", "three"];

type Task = (TaskHeader, TaskDetails);

fn submitted() -> Task {
    let (agent, user) = ("a/1".parse().unwrap(), "u".parse::<crate::model::UserId>().unwrap());
    let header = TaskHeader::new("t".parse().unwrap(), "c".parse().unwrap(), agent, user.clone(), user);
    let (mut task, message) = ((header, TaskDetails::default()), Message::text(Role::User, "go"));
    apply(&mut task, &Change::Ask { message, extras: Extras::default(), key: None, durable: false }, 0).unwrap();
    task
}

fn apply((task, details): &mut Task, change: &Change, second: i64) -> Result<Effect> {
    let (now, retention) = (Timestamp(second * 1000), Duration::from_hours(1));
    Lifecycle { task, details, now, retention, scanner: Scanner::default() }.apply(change)
}

fn holder(generation: u64) -> Holder {
    Holder { address: Address { node: NodeId(generation), key: [0; 16] }, generation }
}

/// An attempt's report number `step`: a chunk of its artifact, or at the end its finish.
fn report(attempt: u32, step: usize) -> Change {
    let by = Reporter { attempt: Some(attempt), sequence: Some(step as u64), ..Reporter::new("a/1".parse().unwrap()) };
    let chunk = STEPS.get(step).map(|text| Chunk {
        artifact: Artifact { artifact_id: "out".to_owned(), parts: vec![Part::text(*text)], ..Artifact::default() },
        append: true,
        last: false,
        metadata: None,
    });
    Change::Report(
        by,
        if chunk.is_some() { Report::Update { state: None, message: None, chunk } } else { Report::Finish(Ok(None)) },
    )
}

#[tokio::test]
async fn a_task_ends_once_with_each_chunk_once_whatever_goes_wrong() {
    let folder = tempfile::tempdir().unwrap();
    let events = EventStore::new(std::sync::Arc::new(SqliteStore::open(folder.path()).unwrap()));
    let mut ends = Vec::new();
    for seed in 0..2000 {
        let (mut rng, mut task) = (StdRng::seed_from_u64(seed), submitted());
        // Each process that was handed the task works on, unaware of the others: its attempt, and its next step.
        let (mut generation, mut workers, mut delayed) = (1, Vec::<(u32, usize)>::new(), Vec::new());
        for second in 0..60 {
            let (held, worker) = (task.0.held_at(), rng.random_range(0..workers.len().max(1)));
            let choice = rng.random_range(0..100);
            generation += u64::from(choice < 25);
            let change = match (choice, workers.get(worker)) {
                (0..25, _) => Change::Take {
                    by: holder(generation),
                    holding: !workers.is_empty() && choice < 8,
                    from: held,
                    given: None,
                },
                (25..30, _) => Change::Release { from: held.unwrap_or(holder(0).address) },
                (30, _) => Change::Cancel,
                (31..35, _) => Change::Expire,
                (35..55, _) if !delayed.is_empty() => delayed.swap_remove(rng.random_range(0..delayed.len())),
                (_, Some(&(attempt, step))) => report(attempt, step),
                _ => continue,
            };
            if rng.random_bool(0.3) {
                delayed.push(change.clone());
            }
            if rng.random_bool(0.2) {
                continue;
            }
            let before = task.clone();
            let Some(effect) = apply(&mut task, &change, second).ok().filter(|effect| effect.changed) else {
                assert_eq!(task, before, "seed {seed}");
                continue;
            };
            let (before, task) = (before.0, &task.0);
            assert!(
                !before.state.is_terminal() || (task.state, task.log.events) == (before.state, before.log.events),
                "seed {seed}"
            );
            if let Some((old, new)) = before.attempt.holder.zip(task.attempt.holder) {
                assert!(old.generation <= new.generation, "seed {seed}");
            }
            if !effect.hand.is_empty() {
                assert!(workers.iter().all(|(attempt, _)| *attempt < task.attempt.number), "seed {seed}");
                workers.push((task.attempt.number, 0));
            }
            workers
                .iter_mut()
                .filter(|(attempt, _)| *attempt == task.attempt.number)
                .for_each(|(_, step)| *step = task.attempt.sequence.map_or(0, |done| done as usize + 1));
        }
        apply(&mut task, &Change::Expire, 100_000).unwrap();
        let (task, _) = task;
        assert!(task.log.tail.iter().map(|event| event.number).eq(1..=task.log.events), "seed {seed}");
        let terminal: Vec<_> = task
            .log
            .tail
            .iter()
            .filter(|event| event.status().is_some_and(|status| status.state.is_terminal()))
            .collect();
        assert_eq!(terminal, [task.log.tail.last().unwrap()], "seed {seed}");
        assert!(task.attempt.number <= limits::TASK_ATTEMPTS, "seed {seed}");
        if task.state == TaskState::Completed {
            let snapshot = Snapshot::open(&events, &task, u64::MAX, Include::ALL).await.unwrap();
            assert_eq!(snapshot.whole().await.unwrap().artifacts[0].parts, [Part::text(STEPS.concat())], "seed {seed}");
        }
        ends.push((task.state, task.attempt.number > 1));
    }
    for state in [TaskState::Completed, TaskState::Failed, TaskState::Canceled] {
        assert!(ends.contains(&(state, true)), "no run ended as {state:?} after a restart");
    }
}

#[test]
fn the_time_out_counts_from_the_last_update_and_is_longer_while_paused() {
    let (mut task, hour) = (submitted(), 3600);
    let expires = |task: &Task, second| apply(&mut task.clone(), &Change::Expire, second).unwrap().changed;
    apply(&mut task, &Change::Take { by: holder(1), holding: false, from: None, given: None }, 0).unwrap();
    apply(&mut task, &report(1, 0), 100).unwrap();
    assert_eq!([hour + 99, hour + 100].map(|second| expires(&task, second)), [false, true]);

    let Change::Report(by, _) = report(1, 1) else { unreachable!() };
    let question = Report::Update { state: Some(TaskState::InputRequired), message: None, chunk: None };
    apply(&mut task, &Change::Report(by, question), 0).unwrap();
    assert_eq!([7 * 24 * hour - 1, 7 * 24 * hour].map(|second| expires(&task, second)), [false, true]);
}
