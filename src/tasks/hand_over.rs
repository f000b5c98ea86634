//! The frames that give an agent a task, or take it away.

use std::{sync::Arc, time::Duration};

use super::{
    log::Log,
    snapshot::{Include, Snapshot},
};
use crate::{
    access::Action,
    directory::{Directory, LocalConnection, Presence},
    files::TaskUse,
    model::{
        Error, Result, TaskId,
        a2a::text_of,
        advice::Candidate,
        frame::{Caller, Frame, TaskCanceled, TaskStart},
        task::{EventKind, TaskHeader},
    },
    telemetry::TraceSpan,
};

const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(super) struct HandOver<'a> {
    pub directory: &'a Directory,
    pub log: &'a Arc<Log>,
    pub presence: &'a Arc<Presence>,
    pub connection: &'a LocalConnection,
}

impl HandOver<'_> {
    /// A start for the message of each of these events.
    pub async fn starts(self, task: &TaskHeader, numbers: &[u64]) -> Result<Vec<Frame>> {
        let (Some(first), events) = (numbers.first(), &self.log.events) else { return Ok(Vec::new()) };
        let mut history = None;
        if task.attempt.number > 1 && *first > 1 {
            let include = Include { history: None, artifacts: false };
            let earlier = history.insert(Snapshot::open(events, task, *first, include).await?.whole().await?.history);
            earlier.pop();
        }
        let details = self.log.records.details(task).await?;
        // Only this node knows the groups of the agent's user, on which a policy may depend.
        let may_call = |it: &&Candidate| {
            let who = self.connection.who.through(Some(self.presence.id()));
            self.directory.allows(Some(&who), Action::Call, &it.agent_id)
        };
        let suggestions =
            details.suggestions.as_ref().map(|all| all.iter().filter(may_call).cloned().collect::<Vec<_>>());
        let mut frames = Vec::new();
        for number in numbers {
            let event = events.whole(&task.id, events.entry(task, *number).await?).await?;
            let EventKind::Asked { message, extras, .. } = event.kind else {
                return Err(Error::unknown_task(&task.id));
            };
            let crossed = task.watchers.first() != Some(&self.presence.address.node);
            let span = TraceSpan::deliver(self.presence.id().as_str(), crossed, task.traceparent.as_deref())
                .with("a2a.task.id", &task.id);
            let agent_id = task.requester.as_ref().map(|from| from.agent.id.clone());
            let start = Frame::TaskStart(TaskStart {
                target: self.presence.id().clone(),
                task: text_of(&message.parts),
                task_id: task.id.clone(),
                context_id: task.context_id.clone(),
                attempt: task.attempt.number,
                message,
                metadata: extras.metadata,
                accepted_output_modes: extras.accepted_output_modes,
                extensions: extras.extensions,
                checkpoint: details.checkpoint.clone(),
                history: history.take(),
                caller: Caller { user_id: task.caller.clone(), agent_id },
                suggestions: suggestions.clone(),
                traceparent: span.traceparent().map(str::to_owned),
                frame_url: None,
            });
            frames.push(self.log.files.fit(&TaskUse::of(task), start, self.connection.sink.max_frame_bytes()).await?);
        }
        Ok(frames)
    }

    /// Tells the agent to stop. It waits out a store that is away, since a relay cannot stop without the checkpoint.
    pub async fn cancel(self, id: &TaskId, task: Option<&Arc<TaskHeader>>) {
        let mut checkpoint = None;
        while let Some(task) = task.filter(|_| self.connection.sink.is_open()) {
            match self.log.records.details(task).await {
                Err(error) if error.is_retryable() => tokio::time::sleep(RETRY).await,
                details => {
                    checkpoint = details.ok().and_then(|details| details.checkpoint.clone());
                    break;
                }
            }
        }
        let canceled = TaskCanceled { target: self.presence.id().clone(), task_id: id.clone(), checkpoint };
        self.connection.sink.send(Frame::TaskCancel(canceled));
    }
}
