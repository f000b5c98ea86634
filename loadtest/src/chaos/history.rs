//! What the clients saw, and the checker that judges it. It knows nothing of the router's insides.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use serde::Serialize;

use crate::sequence::{Arrival, Sequence};

/// A notice covers no message older than this: the 30 s that messages wait for Redis, and a pause.
const NOTICE_WITHIN: Duration = Duration::from_secs(45);
/// A sender that loses its own socket this soon may miss the notice of a dead recipient: the 15 s that finding that one
/// may take, and the 7 s that the sender's client takes to find its own loss.
const GONE_WITHIN: Duration = Duration::from_secs(22);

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

/// Times count from the start of the run.
#[derive(Debug, Clone, Copy)]
pub struct Sent {
    pub answer: Answer,
    pub at: Duration,
}

/// An error with no `id`.
#[derive(Debug, Clone, Copy)]
pub struct Notice {
    pub at: Duration,
    pub count: u64,
    /// Only such a one can be about messages that were acknowledged.
    pub is_in_doubt: bool,
}

#[derive(Debug, Default)]
pub struct LiveStream {
    /// By number.
    pub sent: Vec<Sent>,
    pub notices: Vec<Notice>,
    /// When the sender found that it had lost a socket.
    pub sockets_lost: Vec<Duration>,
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

/// A task's state, and its result.
pub type End = (String, String);
/// By `taskId`, the different ends that each task's requester was told of.
pub type Ends = HashMap<String, BTreeSet<End>>;

#[derive(Debug, Default)]
pub struct History {
    pub live: Vec<LiveStream>,
    pub durable: Vec<DurableStream>,
    /// By idempotency key.
    pub tasks: HashMap<String, TaskTimeline>,
    pub ends: Ends,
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
    /// Not delivered, and the sender lost its own socket before it could be told.
    pub live_sender_gone: u64,
    pub durable_accepted: u64,
    /// Delivered again under the same `messageId`, as is promised until one is confirmed.
    pub durable_redelivered: u64,
    pub tasks: u64,
    pub tasks_failed: u64,
    /// Begun by a second replica, after the first had gone.
    pub tasks_moved: u64,
}

impl History {
    fn ends_of(&self, story: &TaskTimeline) -> Option<&BTreeSet<End>> {
        story.ids.first().and_then(|id| self.ends.get(id))
    }

    /// The tasks with no single end, each with the ends that it has.
    pub fn loose_tasks(&self) -> impl Iterator<Item = (&TaskTimeline, Option<&BTreeSet<End>>)> {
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
        let mut notices = stream.notices.clone();
        for (number, &Sent { answer, at }) in (0..).zip(&stream.sent) {
            self.live_sent += 1;
            self.silent_losses += u64::from(answer == Answer::Missing);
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
            let is_gone_soon = stream.sockets_lost.iter().any(|lost| (at..at + GONE_WITHIN).contains(lost));
            let mut take_notice = || {
                let first = notices.partition_point(|notice| notice.at < at);
                let mut timely = notices[first..].iter_mut().take_while(|notice| notice.at < at + NOTICE_WITHIN);
                let covering =
                    timely.find(|notice| notice.count > 0 && (notice.is_in_doubt || answer == Answer::NotAsked));
                covering.map(|notice| notice.count -= 1).is_some()
            };
            match answer {
                Answer::Missing => {}
                Answer::Error => self.live_refused += 1,
                Answer::SocketLost => self.live_sender_gone += 1,
                _ if sender_died || (receiver_died && is_gone_soon) => self.live_sender_gone += 1,
                _ if take_notice() => self.live_refused += 1,
                _ => self.silent_losses += 1,
            }
        }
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
            sent: vec![Sent { answer, at: Duration::from_secs(10) }; 5],
            received: received(),
            ..LiveStream::default()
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
    fn a_loss_is_excused_only_by_a_timely_notice_or_by_the_senders_own_loss() {
        let judge = |stream: usize, notices: &[(u64, u64, bool)], sockets_lost: &[u64]| {
            let mut history = clean();
            let stream = &mut history.live[stream];
            stream.received.drain(1..3);
            stream.received[1..].iter_mut().for_each(|received| received.receiver_life = 1);
            let notice = |&(at, count, is_in_doubt)| Notice { at: Duration::from_secs(at), count, is_in_doubt };
            stream.notices = notices.iter().map(notice).collect();
            stream.sockets_lost = sockets_lost.iter().copied().map(Duration::from_secs).collect();
            let findings = history.check();
            [findings.silent_losses, findings.live_refused, findings.live_sender_gone]
        };
        assert_eq!([0, 1].map(|stream| judge(stream, &[], &[])), [[2, 0, 0]; 2], "a dead recipient is no excuse");
        assert_eq!(judge(0, &[(22, 5, true)], &[]), [0, 2, 0]);
        assert_eq!(judge(0, &[(22, 1, true)], &[]), [1, 1, 0]);
        assert_eq!(judge(0, &[(9, 5, true), (11, 5, false), (99, 5, true)], &[5, 99]), [2, 0, 0]);
        assert_eq!(judge(1, &[(11, 2, false)], &[]), [0, 2, 0]);
        assert_eq!(judge(0, &[], &[15]), [0, 0, 2]);
    }
}
