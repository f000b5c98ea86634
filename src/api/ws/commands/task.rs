//! `a2a.task.update`, `a2a.task.reply`, `a2a.task.cancel` and `a2a.task.watch`.

use futures_util::future::try_join_all;
use serde::Serialize;

use super::{CommandContext, processing::Summary};
use crate::{
    access::Action,
    directory::Entry,
    model::{
        Error, Result,
        a2a::{Message, Role, Task, check_parts},
        command::{TaskCancel, TaskReply, TaskUpdate, TaskWatch},
    },
    tasks::{Chunk, Report, Reporter, Watcher},
};

impl CommandContext {
    pub(super) fn reporter(&self, agent: &Entry, attempt: Option<u32>, sequence: Option<u64>) -> Reporter {
        let address = self.session.hosted(agent.profile.id().as_str()).map(|own| own.address);
        Reporter { agent: agent.profile.key(), address, attempt, sequence, metadata: None }
    }
}

pub(super) async fn update(context: &CommandContext, command: TaskUpdate) -> Result<()> {
    let TaskUpdate {
        target,
        task_id,
        attempt,
        sequence,
        state,
        text,
        message,
        artifact,
        append,
        last_chunk,
        metadata,
        checkpoint,
    } = command;
    let message = match (text, message) {
        (Some(_), Some(_)) => return Err(Error::field("text", "cannot come with a `message`")),
        (text, message) => message.or_else(|| Some(Message::text(Role::Agent, text?))),
    };
    message.iter().try_for_each(|message| check_parts(&message.parts, "message.parts"))?;
    artifact.iter().try_for_each(|artifact| check_parts(&artifact.parts, "artifact.parts"))?;
    let chunk = artifact.map(|artifact| Chunk {
        artifact,
        append: append == Some(true),
        last: last_chunk == Some(true),
        metadata: None,
    });
    if metadata.as_ref().is_some_and(|metadata| !metadata.get().starts_with('{')) {
        return Err(Error::field("metadata", "must be an object"));
    }
    let by = Reporter { metadata, ..context.reporter(&context.agent(Action::Represent, &target)?, attempt, sequence) };
    let says_more = checkpoint.is_none() || state.is_some() || message.is_some() || chunk.is_some();
    let reports = checkpoint.map(Report::Checkpoint).into_iter().chain(says_more.then_some(Report::Update {
        state,
        message,
        chunk,
    }));
    let tasks =
        try_join_all(reports.map(|report| context.services().tasks.report(&task_id, by.clone(), report))).await?;
    context.ack(tasks.last().map(|task| Summary::of(task)))
}

pub(super) async fn reply(
    context: &CommandContext,
    TaskReply { target, task_id, attempt, message }: TaskReply,
) -> Result<()> {
    check_parts(&message.parts, "message.parts")?;
    let by = context.reporter(&context.agent(Action::Represent, &target)?, attempt, None);
    context.ack(Summary::of(&*context.services().tasks.report(&task_id, by, Report::Reply(message)).await?))
}

pub(super) async fn cancel(context: &CommandContext, TaskCancel { task_id }: TaskCancel) -> Result<()> {
    context.ack(Summary::of(&*context.services().tasks.cancel(context.who()?, &task_id).await?))
}

pub(super) async fn watch(context: &CommandContext, TaskWatch { task_id, after }: TaskWatch) -> Result<()> {
    #[derive(Serialize)]
    struct Watching<'a> {
        target: &'a crate::model::AgentId,
        task: Task,
        /// The last event that the snapshot includes.
        event: u64,
    }
    let tasks = &context.services().tasks;
    let task = tasks.watch(context.who()?, &task_id).await?;
    let event = after.unwrap_or(task.events);
    context.ack(Watching { target: &task.agent.id, task: tasks.snapshot(&task, event).await?, event })?;
    tasks.notify(task, event, Watcher { outbox: context.session.outbox.clone(), requester: None }, true);
    Ok(())
}
