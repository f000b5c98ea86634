//! What writers and watchers saw of the streamed tasks, and the checker that judges it against what is stored.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use a2a_router_protocol::{TaskId, a2a::TaskState, ack::Watching, frame::TaskEvent};
use serde::Serialize;

use super::history::{End, Ends};
use crate::chunks::{self, ArtifactTexts};

/// A task's artifacts as of one event.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Assembled {
    pub event: u64,
    pub texts: ArtifactTexts,
}

impl Assembled {
    pub fn of(snapshot: &Watching) -> Self {
        Self { event: snapshot.event, texts: ArtifactTexts::of(&snapshot.task.artifacts) }
    }
}

#[derive(Debug, Default)]
struct Attempt {
    /// The replicas that began it, once for each time.
    replicas: Vec<u64>,
    acknowledged: BTreeSet<u64>,
}

#[derive(Debug, Default)]
pub struct StreamedTask {
    /// Every `taskId` under which it was acknowledged or delivered.
    pub ids: BTreeSet<TaskId>,
    /// Those that a writer or the watcher has heard of.
    attempts: BTreeMap<u32, Attempt>,
    pub watched: Option<Assembled>,
    /// The events whose number was not the one after the last.
    misnumbered: u64,
    pub watched_end: Option<End>,
    pub stored: Option<Assembled>,
}

impl StreamedTask {
    pub fn begin(&mut self, id: &TaskId, attempt: u32, replica: u64) {
        self.ids.insert(id.clone());
        self.attempts.entry(attempt).or_default().replicas.push(replica);
    }

    pub fn acknowledge(&mut self, attempt: u32, number: u64) {
        self.attempts.entry(attempt).or_default().acknowledged.insert(number);
    }

    /// The watcher has got an event.
    pub fn see(&mut self, event: &TaskEvent) {
        self.attempts.entry(event.attempt).or_default();
        let watched = self.watched.get_or_insert_default();
        self.misnumbered += u64::from(event.event != watched.event + 1);
        watched.event = event.event;
        for id in event.discarded_artifacts.iter().flatten() {
            watched.texts.discard(id);
        }
        if let Some(artifact) = &event.artifact {
            watched.texts.add(artifact, event.append == Some(true));
        }
    }

    /// Whether its requester was told of one end, and its watcher of the same.
    pub fn has_single_end(&self, ends: &Ends) -> bool {
        let told = self.ids.first().and_then(|id| ends.get(id.as_str()));
        told.is_some_and(|told| told.len() == 1 && told.first() == self.watched_end.as_ref())
    }

    /// Whether the stored text is the final attempt's chunks from the first on, with all that were acknowledged.
    fn has_its_chunks_stored(&self) -> bool {
        let Some(stored) = &self.stored else { return false };
        let text = stored.texts.streamed();
        let Some((attempt, seen)) = self.attempts.last_key_value() else { return text.is_empty() };
        let count = text.matches(' ').count() as u64;
        text == chunks::joined(*attempt, count) && seen.acknowledged.last().is_none_or(|last| *last < count)
    }

    /// Which of the checks in [`CHECKS`] it fails.
    pub fn failures(&self, ends: &Ends) -> [bool; 5] {
        let (watched, stored) = (self.watched.as_ref(), self.stored.as_ref());
        [
            self.misnumbered > 0 || watched.map(|it| it.event) != stored.map(|it| it.event),
            watched.map(|it| &it.texts) != stored.map(|it| &it.texts),
            !self.has_its_chunks_stored(),
            self.ids.len() > 1 || self.attempts.values().any(|attempt| attempt.replicas.len() > 1),
            !self.has_single_end(ends),
        ]
    }
}

pub const CHECKS: [&str; 5] = [
    "Streams with events missing, repeated or out of order",
    "Streams whose watcher's text is not what is stored",
    "Streams with chunks lost, repeated or out of order in the store",
    "Streams started twice",
    "Streams with no single end",
];

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StreamFindings {
    pub tasks: u64,
    pub failed: u64,
    /// Begun by a second replica, after the first had gone.
    pub moved: u64,
    pub chunks_acknowledged: u64,
    /// For each of [`CHECKS`], the tasks that fail it. All must be zero.
    pub faults: BTreeMap<&'static str, u64>,
}

impl StreamFindings {
    pub fn of<'a>(tasks: impl Iterator<Item = &'a StreamedTask>, ends: &Ends) -> Self {
        let (mut findings, completed) = (Self::default(), TaskState::Completed.name());
        for task in tasks {
            let replicas: HashSet<_> = task.attempts.values().flat_map(|attempt| &attempt.replicas).collect();
            findings.tasks += 1;
            findings.failed += u64::from(task.watched_end.as_ref().is_some_and(|(state, _)| *state != completed));
            findings.moved += u64::from(replicas.len() > 1);
            findings.chunks_acknowledged += task.attempts.values().map(|it| it.acknowledged.len() as u64).sum::<u64>();
            for (check, fails) in CHECKS.into_iter().zip(task.failures(ends)) {
                *findings.faults.entry(check).or_default() += u64::from(fails);
            }
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::chunks::tests::artifact;

    fn event(number: u64, attempt: u32, mut fields: Value) -> TaskEvent {
        (fields["target"], fields["taskId"], fields["contextId"]) = ("agent".into(), "t".into(), "c".into());
        (fields["event"], fields["attempt"]) = (number.into(), attempt.into());
        serde_json::from_str(&fields.to_string()).unwrap()
    }

    fn chunk(number: u64, attempt: u32, text: &str, append: bool) -> TaskEvent {
        event(number, attempt, json!({"artifact": artifact(text), "append": append}))
    }

    fn stored(event: u64, text: &str) -> Option<Assembled> {
        Some(Assembled { event, texts: ArtifactTexts::of(&[artifact(text)]) })
    }

    /// A task that moved after one chunk, and then got two more, with nothing wrong.
    fn clean() -> (StreamedTask, Ends) {
        let (id, end) = ("t".parse::<TaskId>().unwrap(), (TaskState::Completed.name(), "null".to_owned()));
        let mut task =
            StreamedTask { watched_end: Some(end.clone()), stored: stored(4, "2.0 2.1 "), ..Default::default() };
        task.begin(&id, 1, 10);
        task.acknowledge(1, 0);
        task.see(&chunk(1, 1, "1.0 ", true));
        task.begin(&id, 2, 20);
        task.see(&event(2, 2, json!({"discardedArtifacts": ["out"]})));
        for number in 0..2 {
            task.acknowledge(2, number);
            task.see(&chunk(3 + number, 2, &chunks::text(2, number), true));
        }
        (task, Ends::from([("t".to_owned(), BTreeSet::from([end]))]))
    }

    /// The places in `CHECKS` of those that fail.
    fn failures(plant: impl FnOnce(&mut StreamedTask)) -> Vec<usize> {
        let (mut task, ends) = clean();
        plant(&mut task);
        let fails = task.failures(&ends);
        (0..fails.len()).filter(|check| fails[*check]).collect()
    }

    #[test]
    fn a_task_that_moved_whole_is_counted_and_passes() {
        let (task, ends) = clean();
        let findings = StreamFindings::of(std::iter::once(&task), &ends);
        assert_eq!((findings.moved, findings.failed, findings.faults.values().sum::<u64>()), (1, 0, 0));
    }

    #[test]
    fn a_replacement_may_correct_what_a_watcher_was_shown() {
        let corrected = failures(|task| {
            task.see(&chunk(5, 2, "2.2 ", true));
            task.see(&chunk(6, 2, "", true));
            task.see(&chunk(7, 2, "2.0 2.1 ", false));
            task.stored = stored(7, "2.0 2.1 ");
        });
        assert!(corrected.is_empty(), "{corrected:?}");
    }

    #[test]
    fn each_planted_fault_is_caught() {
        assert_eq!(failures(|task| task.see(&chunk(4, 2, "", true))), [0]);
        assert_eq!(failures(|task| task.stored = stored(5, "2.0 2.1 ")), [0]);
        assert_eq!(failures(|task| task.stored = stored(4, "2.0 2.1 2.2 ")), [1]);
        assert_eq!(failures(|task| task.acknowledge(2, 2)), [2]);
        for text in ["2.1 2.0 ", "2.0 2.0 2.1 ", "1.0 2.0 2.1 "] {
            assert_eq!(failures(|task| (task.watched, task.stored) = (stored(4, text), stored(4, text))), [2]);
        }
        assert_eq!(failures(|task| task.begin(&"t".parse().unwrap(), 2, 30)), [3]);
        assert_eq!(failures(|task| task.watched_end = None), [4]);
    }
}
