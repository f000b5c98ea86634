//! What the clients saw, and the checker that judges it. It knows nothing of the router's insides.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use crate::sequence::{Arrival, Sequence};

/// What the sender of a live message heard.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Answer {
    /// It had no `id`, so only a failure is told, as a count.
    NotAsked,
    /// It had an `id`, and no answer came although the socket stayed open.
    Missing,
    Ack,
    Error,
    SocketLost,
}

/// A live message as it arrived.
#[derive(Debug, Clone, PartialEq)]
pub struct Received {
    pub number: u64,
    /// Each changes when that end has a new socket.
    pub sender_life: u64,
    pub receiver_life: u64,
}

#[derive(Debug, Default)]
pub struct LiveStream {
    /// By number.
    pub answers: Vec<Answer>,
    /// How many of those with no `id` were reported to have failed.
    pub failures: u64,
    pub received: Vec<Received>,
}

#[derive(Debug, Default)]
pub struct DurableStream {
    /// The numbers that were acknowledged, with whether that was at the first try.
    pub accepted: BTreeMap<u64, bool>,
    /// Number and `messageId`.
    pub received: Vec<(u64, String)>,
}

#[derive(Debug, Default)]
pub struct TaskTimeline {
    /// Every `taskId` under which it was acknowledged or delivered.
    pub ids: BTreeSet<String>,
    pub accepted: bool,
    /// The processes that began it, once for each time.
    pub workers: Vec<usize>,
}

#[derive(Debug, Default)]
pub struct History {
    pub live: Vec<LiveStream>,
    pub durable: Vec<DurableStream>,
    /// By idempotency key.
    pub tasks: HashMap<String, TaskTimeline>,
    /// The different ends that each task's requester was told of: state, and result.
    pub ends: HashMap<String, BTreeSet<(String, String)>>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub silent_losses: u64,
    pub duplicates: u64,
    pub reordered: u64,
    pub tasks_without_single_end: u64,

    pub live_sent: u64,
    pub live_delivered: u64,
    /// Not delivered, and the sender was told.
    pub live_refused: u64,
    /// Not delivered, and in flight on a socket that died.
    pub live_in_doubt: u64,
    pub durable_accepted: u64,
    /// Delivered again under the same `messageId`, as is promised until one is confirmed.
    pub durable_redelivered: u64,
    pub tasks: u64,
    pub tasks_failed: u64,
    /// Begun by a second replica, after the first had gone.
    pub tasks_moved: u64,
}

impl History {
    fn ends_of(&self, story: &TaskTimeline) -> Option<&BTreeSet<(String, String)>> {
        story.ids.first().and_then(|id| self.ends.get(id))
    }

    /// The tasks with no single end, each with the ends that it has.
    pub fn loose_tasks(&self) -> impl Iterator<Item = (&TaskTimeline, Option<&BTreeSet<(String, String)>>)> {
        let all = self.tasks.values().map(|story| (story, self.ends_of(story)));
        all.filter(|(story, ends)| !story.accepted || ends.map(BTreeSet::len) != Some(1))
    }

    pub fn check(&self) -> Findings {
        let mut findings =
            Findings { tasks_without_single_end: self.loose_tasks().count() as u64, ..Findings::default() };
        self.live.iter().for_each(|stream| findings.check_live(stream));
        self.durable.iter().for_each(|stream| findings.check_durable(stream));
        for story in self.tasks.values() {
            let (ends, workers) = (self.ends_of(story), BTreeSet::from_iter(&story.workers));
            findings.tasks += 1;
            findings.duplicates += (story.ids.len().saturating_sub(1) + story.workers.len() - workers.len()) as u64;
            findings.tasks_moved += u64::from(workers.len() > 1);
            findings.tasks_failed +=
                u64::from(ends.into_iter().flatten().any(|(state, _)| state != "TASK_STATE_COMPLETED"));
        }
        findings
    }
}

impl Findings {
    fn count(&mut self, arrival: Arrival) {
        self.duplicates += u64::from(arrival == Arrival::Duplicate);
        self.reordered += u64::from(arrival == Arrival::Reordered);
    }

    /// A run ends with messages over a cluster that is well, so a gap at the end has no excuse.
    fn check_live(&mut self, stream: &LiveStream) {
        let mut sequence = Sequence::default();
        stream.received.iter().for_each(|received| self.count(sequence.arrived(received.number)));
        let mut arrivals: Vec<_> = stream.received.iter().collect();
        arrivals.sort_by_key(|received| received.number);
        // Of the missing ones with no `id`: those that no socket's death explains, and those that one does.
        let (mut unexplained, mut doubtful) = (0_u64, 0_u64);
        for (number, answer) in (0..).zip(&stream.answers) {
            self.live_sent += 1;
            self.silent_losses += u64::from(*answer == Answer::Missing);
            if sequence.has(number) {
                self.live_delivered += 1;
                continue;
            }
            let (before, after) = arrivals.split_at(arrivals.partition_point(|received| received.number < number));
            let (receiver_died, sender_died) = match (before.last(), after.first()) {
                (Some(before), Some(after)) => {
                    (before.receiver_life != after.receiver_life, before.sender_life != after.sender_life)
                }
                (None, Some(after)) => (after.receiver_life > 0, after.sender_life > 0),
                (_, None) => (false, false),
            };
            match answer {
                Answer::Missing => {}
                Answer::Error => self.live_refused += 1,
                Answer::SocketLost => self.live_in_doubt += 1,
                Answer::Ack if receiver_died => self.live_in_doubt += 1,
                Answer::Ack => self.silent_losses += 1,
                Answer::NotAsked if receiver_died || sender_died => doubtful += 1,
                Answer::NotAsked => unexplained += 1,
            }
        }
        let refused = stream.failures.min(unexplained + doubtful);
        self.silent_losses += unexplained.saturating_sub(refused);
        self.live_in_doubt += doubtful - refused.saturating_sub(unexplained);
        self.live_refused += refused;
    }

    /// A message that had to be sent again may follow those that were sent after its first try.
    fn check_durable(&mut self, stream: &DurableStream) {
        let (mut ids, mut order) = (HashMap::new(), Sequence::default());
        for (number, id) in &stream.received {
            match ids.insert(number, id) {
                Some(earlier) if earlier == id => self.durable_redelivered += 1,
                Some(_) => self.duplicates += 1,
                None if stream.accepted.get(number) == Some(&true) => self.count(order.arrived(*number)),
                None => {}
            }
        }
        self.durable_accepted += stream.accepted.len() as u64;
        self.silent_losses += stream.accepted.keys().filter(|number| !ids.contains_key(number)).count() as u64;
    }

    /// Whether something is missing that may yet arrive.
    pub fn has_loose_ends(&self) -> bool {
        self.silent_losses + self.tasks_without_single_end > 0
    }

    /// The four counts that must be zero.
    pub fn faults(&self) -> [(&'static str, u64); 4] {
        [
            ("Silent losses", self.silent_losses),
            ("Duplicates", self.duplicates),
            ("Out of order", self.reordered),
            ("Tasks with no single end", self.tasks_without_single_end),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Five messages of each kind and one task, with nothing wrong.
    fn clean() -> History {
        let received = || (0..5).map(|number| Received { number, sender_life: 0, receiver_life: 0 }).collect();
        let live = [Answer::Ack, Answer::NotAsked].map(|answer| LiveStream {
            answers: vec![answer; 5],
            failures: 0,
            received: received(),
        });
        let durable = DurableStream {
            accepted: (0..5).map(|n| (n, true)).collect(),
            received: (0..5).map(|n| (n, n.to_string())).collect(),
        };
        let story = TaskTimeline { ids: ["t".to_owned()].into(), accepted: true, workers: vec![0] };
        let ends = [("t".to_owned(), [("TASK_STATE_COMPLETED".to_owned(), "ok".to_owned())].into())].into();
        History { live: live.into(), durable: vec![durable], tasks: [("key".to_owned(), story)].into(), ends }
    }

    fn faults(plant: impl FnOnce(&mut History)) -> [u64; 4] {
        let mut history = clean();
        plant(&mut history);
        history.check().faults().map(|(_, count)| count)
    }

    #[test]
    fn a_planted_loss_is_caught() {
        assert_eq!(faults(|_| {}), [0; 4]);
        for place in [0, 2, 4] {
            assert_eq!(faults(|history| _ = history.live[0].received.remove(place)), [1, 0, 0, 0]);
            assert_eq!(faults(|history| _ = history.live[1].received.remove(place)), [1, 0, 0, 0]);
            assert_eq!(faults(|history| _ = history.durable[0].received.remove(place)), [1, 0, 0, 0]);
        }
    }

    #[test]
    fn planted_duplicates_reordering_and_bad_ends_are_caught() {
        assert_eq!(faults(|history| history.live[0].received.extend_from_within(..1)), [0, 1, 0, 0]);
        assert_eq!(faults(|history| history.durable[0].received.push((1, "other".to_owned()))), [0, 1, 0, 0]);
        assert_eq!(faults(|history| history.tasks.get_mut("key").unwrap().workers.push(0)), [0, 1, 0, 0]);
        assert_eq!(faults(|history| history.live[1].received.swap(1, 2)), [0, 0, 1, 0]);
        assert_eq!(faults(|history| history.durable[0].received.swap(1, 2)), [0, 0, 1, 0]);
        assert_eq!(faults(|history| history.ends.clear()), [0, 0, 0, 1]);
        assert_eq!(faults(|history| _ = history.ends.get_mut("t").unwrap().insert(Default::default())), [0, 0, 0, 1]);
    }

    #[test]
    fn a_loss_is_excused_only_by_an_error_or_a_dead_socket() {
        let mut history = clean();
        history.live.iter_mut().for_each(|stream| _ = stream.received.remove(2));
        history.live[0].received[2..].iter_mut().for_each(|received| received.receiver_life = 1);
        history.live[1].failures = 1;
        let findings = history.check();
        assert_eq!((findings.silent_losses, findings.live_in_doubt, findings.live_refused), (0, 1, 1));
    }
}
