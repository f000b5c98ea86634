//! The part of a task's life that its agent drives: updates, chunks and the last word, each through inspection.

use super::{
    change::{Report, Reporter},
    lifecycle::Lifecycle,
};
use crate::{
    access::inspection::Finding,
    model::{
        Code, Error, Result,
        a2a::{Artifact, Message, Part, TaskState, new_id},
        json::Json,
        limits,
        task::{Chunk, EventKind, TaskHeader},
    },
};

/// The name of the artifact that holds a `result`.
pub const RESULT: &str = "result";

const MOST_WITHHELD_BYTES: usize = 1 << 20;

impl Report {
    pub(super) fn is_last_word(&self) -> bool {
        match self {
            Self::Update { state, .. } => state.is_some_and(TaskState::is_terminal),
            report => !matches!(report, Self::Checkpoint(_)),
        }
    }
}

impl Lifecycle<'_> {
    /// A report that is blocked fails the task, which would otherwise wait for an answer that cannot come.
    pub(super) fn inspected_report(&mut self, by: &Reporter, report: &Report) -> Result<bool> {
        if self.task.state.is_terminal() || (self.scanner.is_empty() && self.scanner.findings.is_empty()) {
            return self.report(by, report);
        }
        let (before, mut by, mut report) = ((self.task.clone(), self.details.clone()), by.clone(), report.clone());
        self.scanner.scan(&mut (&mut report, &mut by.metadata));
        let changed = self.report(&by, &report)?;
        if let Some(refusal) = Finding::refusal(&self.scanner.findings).filter(|_| changed) {
            (*self.task, *self.details) = before;
            self.task.attempt.answered = report.is_last_word();
            self.fail(&refusal.message);
        }
        Ok(changed)
    }

    fn report(&mut self, by: &Reporter, report: &Report) -> Result<bool> {
        let task = &mut *self.task;
        if task.agent != by.agent {
            return Err(Error::unknown_task(&task.id));
        }
        let is_last_word = report.is_last_word();
        check_attempt(task, by)?;
        if by.sequence.is_some() && by.sequence <= task.attempt.sequence {
            return Ok(false);
        }
        if task.state.is_terminal() {
            return if is_last_word {
                Ok(!std::mem::replace(&mut task.attempt.answered, true))
            } else {
                Err(self.has_ended())
            };
        }
        let mut metadata = by.metadata.clone();
        match report {
            Report::Checkpoint(note) if note.get().len() > limits::CHECKPOINT_BYTES => {
                return Err(
                    Code::TooLarge.because(format!("a checkpoint is at most {} bytes", limits::CHECKPOINT_BYTES))
                );
            }
            // It is no answer, and makes no event.
            Report::Checkpoint(note) => return Ok(self.details.checkpoint.replace(note.clone()).as_ref() != Some(note)),
            Report::Reply(_) if task.attempt.reported || task.asks.last > 1 => {
                return Err(Error::field("message", "a reply must be the first answer to a task's first message"));
            }
            Report::Reply(message) => {
                let status = self.enter(TaskState::Completed, Some(message));
                self.record(EventKind::Replied(status), message.size());
            }
            Report::Update { state: None, message: None, chunk: Some(chunk) } => {
                self.update(None, None, Some(Chunk { metadata: metadata.take(), ..chunk.clone() }))?;
            }
            Report::Update { state, message, chunk } => self.update(*state, message.as_ref(), chunk.clone())?,
            Report::Finish(Err(reason)) => {
                self.release_withheld();
                self.fail(reason);
            }
            Report::Finish(Ok(result)) => {
                self.release_withheld();
                if let Some(result) = result {
                    let parts = vec![Part::value(result.clone())];
                    let artifact = Artifact { name: Some(RESULT.to_owned()), parts, ..Artifact::default() };
                    self.add(Chunk { artifact, append: false, last: true, metadata: None });
                }
                self.set(TaskState::Completed, None);
            }
        }
        self.annotate(metadata);
        let attempt = &mut self.task.attempt;
        (attempt.reported, attempt.answered, attempt.sequence) = (true, is_last_word, by.sequence.or(attempt.sequence));
        Ok(true)
    }

    fn update(&mut self, state: Option<TaskState>, message: Option<&Message>, chunk: Option<Chunk>) -> Result<()> {
        let is_new = |chunk: &Chunk| !self.details.artifacts.contains(&chunk.artifact.artifact_id);
        if self.details.artifacts.len() >= limits::TASK_ARTIFACTS && chunk.as_ref().is_some_and(is_new) {
            return Err(Code::TooLarge.because(format!("a task has at most {} artifacts", limits::TASK_ARTIFACTS)));
        }
        if chunk.as_ref().is_some_and(|chunk| chunk.artifact.artifact_id.len() > limits::ARTIFACT_ID_BYTES) {
            return Err(Error::field("artifact.artifactId", format!("is at most {} bytes", limits::ARTIFACT_ID_BYTES)));
        }
        let only_a_chunk = chunk.is_some() && state.is_none() && message.is_none();
        if let Some(chunk) = chunk {
            self.add(chunk);
        }
        // Only a take ends the wait for a holder, so that a task is never WORKING with nobody to answer for it.
        let is_allowed = |state: &TaskState| {
            *state != TaskState::Submitted && (*state != TaskState::Working || self.task.attempt.holder.is_some())
        };
        let state = state.filter(is_allowed).unwrap_or(self.task.state);
        if state.is_settled() && !only_a_chunk {
            self.release_withheld();
        }
        let asks = &mut self.task.asks;
        if state.is_paused() {
            asks.open.drain(..std::mem::take(&mut asks.handed));
            (self.details.kept, self.details.reopened) = (self.details.artifacts.len(), Vec::new());
        } else if state == TaskState::Working && asks.open.is_empty() {
            // It went on by itself after a pause. Should it die now, the last message is what to send again.
            (asks.open, asks.handed) = (vec![asks.last], 1);
        }
        if only_a_chunk {
            self.task.due = self.due_from(self.now);
        } else {
            self.set(state, message);
        }
        Ok(())
    }

    fn add(&mut self, mut chunk: Chunk) {
        let (known, append, artifact) = (&mut self.details.artifacts, chunk.append, &mut chunk.artifact);
        if artifact.artifact_id.is_empty() {
            artifact.artifact_id = known.last().filter(|_| append).cloned().unwrap_or_else(new_id);
        }
        let is_known = known.contains(&artifact.artifact_id);
        if !is_known {
            known.push(artifact.artifact_id.clone());
        }
        if known[..self.details.kept].contains(&artifact.artifact_id)
            && !self.details.reopened.contains(&artifact.artifact_id)
        {
            self.details.reopened.push(artifact.artifact_id.clone());
        }
        chunk.append &= is_known;
        let mut waiting = self.take_withheld(&chunk.artifact.artifact_id);
        let mut ready =
            if chunk.append && !self.scanner.is_empty() { Vec::new() } else { self.scanner.finish(&mut waiting) };
        match self.scanner.is_empty() {
            true => ready.push(chunk),
            false => ready.extend(self.scanner.stream(&mut waiting, chunk)),
        }
        // A paused task has no later chunk to wait for, and many artifacts at once must not swell the details.
        let withheld: usize = self.details.withheld.iter().map(|chunk| chunk.artifact.size()).sum();
        if self.task.state.is_paused() || withheld > MOST_WITHHELD_BYTES {
            ready.extend(self.scanner.finish(&mut waiting));
        }
        self.details.withheld.extend(waiting);
        self.emit(ready);
    }

    fn take_withheld(&mut self, id: &str) -> Vec<Chunk> {
        self.details.withheld.extract_if(.., |chunk| chunk.artifact.artifact_id == id).collect()
    }

    fn release_withheld(&mut self) {
        while let Some(id) = self.details.withheld.first().map(|chunk| chunk.artifact.artifact_id.clone()) {
            let mut waiting = self.take_withheld(&id);
            let ready = self.scanner.finish(&mut waiting);
            self.emit(ready);
        }
    }

    fn emit(&mut self, chunks: Vec<Chunk>) {
        chunks.into_iter().for_each(|chunk| self.record_chunk(chunk));
    }

    fn annotate(&mut self, metadata: Option<Json>) {
        let log = &mut self.task.log;
        if let (Some(metadata), Some(event)) = (metadata, log.tail.last_mut()) {
            (event.size, log.bytes) = (event.size + metadata.get().len(), log.bytes + metadata.get().len());
            event.metadata = Some(metadata);
        }
    }
}

/// Refuses a report from an earlier attempt, or from a socket that has lost the task to another.
fn check_attempt(task: &TaskHeader, by: &Reporter) -> Result<()> {
    let (attempt, id) = (&task.attempt, &task.id);
    if by.attempt.is_some_and(|number| number != attempt.number) {
        return Err(Code::StaleAttempt.because(format!("task `{id}` is now in attempt {}", attempt.number)));
    }
    let has_lost = by.address.zip(task.held_at()).is_some_and(|(address, holder)| {
        attempt.former.contains(&address) || (by.is_displaced && address == holder && !task.state.is_terminal())
    });
    if has_lost {
        return Err(Code::StaleAttempt.because(format!("task `{id}` has gone to another socket of its agent")));
    }
    Ok(())
}
