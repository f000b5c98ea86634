//! `a2a.task.update`, `a2a.task.reply`, `a2a.task.cancel` and `a2a.task.watch`.

use futures_util::future::try_join_all;
use serde::Serialize;

use super::{Call, processing::Summary};
use crate::{
    access::Action,
    directory::Entry,
    model::{
        Error, Result,
        a2a::{Message, Role, Task, check_parts},
        command::{TaskCancel, TaskReply, TaskUpdate, TaskWatch},
    },
    tasks::{Audience, Chunk, Report, Reporter},
};

impl Call {
    pub(super) fn reporter(&self, agent: &Entry, attempt: Option<u32>, sequence: Option<u64>) -> Reporter {
        let address = self.session.seated(agent.profile.id().as_str()).map(|own| own.address);
        Reporter { agent: agent.profile.key(), address, attempt, sequence, metadata: None }
    }
}

pub(super) async fn update(call: &Call, command: TaskUpdate) -> Result<()> {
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
    let by = Reporter { metadata, ..call.reporter(&call.agent(Action::Represent, &target)?, attempt, sequence) };
    let says_more = checkpoint.is_none() || state.is_some() || message.is_some() || chunk.is_some();
    let reports = checkpoint.map(Report::Checkpoint).into_iter().chain(says_more.then_some(Report::Update {
        state,
        message,
        chunk,
    }));
    let tasks = try_join_all(reports.map(|report| call.services().tasks.report(&task_id, by.clone(), report))).await?;
    call.ack(tasks.last().map(|task| Summary::of(task)))
}

pub(super) async fn reply(call: &Call, TaskReply { target, task_id, attempt, message }: TaskReply) -> Result<()> {
    check_parts(&message.parts, "message.parts")?;
    let by = call.reporter(&call.agent(Action::Represent, &target)?, attempt, None);
    call.ack(Summary::of(&*call.services().tasks.report(&task_id, by, Report::Reply(message)).await?))
}

pub(super) async fn cancel(call: &Call, TaskCancel { task_id }: TaskCancel) -> Result<()> {
    call.ack(Summary::of(&*call.services().tasks.cancel(call.who()?, &task_id).await?))
}

pub(super) async fn watch(call: &Call, TaskWatch { task_id, after }: TaskWatch) -> Result<()> {
    #[derive(Serialize)]
    struct Watching<'a> {
        target: &'a crate::model::AgentId,
        task: Task,
        /// The last event that the snapshot includes.
        event: u64,
    }
    let tasks = &call.services().tasks;
    let task = tasks.watch(call.who()?, &task_id).await?;
    let event = after.unwrap_or(task.events);
    call.ack(Watching { target: &task.agent.id, task: tasks.snapshot(&task, event).await?, event })?;
    tasks.relay(task, event, Audience { outbox: call.session.outbox.clone(), requester: None }, true);
    Ok(())
}
