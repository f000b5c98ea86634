//! `a2a.task.update`, `a2a.task.reply`, `a2a.task.cancel` and `a2a.task.watch`.

use super::context::CommandContext;
use crate::{
    api::ws::queues::InProgress,
    files::TaskUse,
    model::{
        Result,
        a2a::Part,
        ack::Watching,
        command::{TaskCancel, TaskReply, TaskUpdate, TaskWatch},
    },
    tasks::{Include, Watcher},
};

pub(super) async fn update(context: &CommandContext, command: TaskUpdate) -> Result<()> {
    let address = context.own_address(&command.target);
    context.ack(context.services().tasks.update(context.who()?, address, command).await?.ack())
}

pub(super) fn is_chunk(update: &TaskUpdate) -> bool {
    let says_more = update.state.is_some() || update.text.is_some() || update.message.is_some();
    update.append == Some(true) && update.artifact.is_some() && update.checkpoint.is_none() && !says_more
}

/// What a chunk takes until it is stored, which is less than a command that runs.
pub(super) fn waiting_bytes(chunk: &TaskUpdate) -> usize {
    const FIXED_BYTES: usize = 1 << 10;
    let content = chunk.artifact.as_ref().map_or(0, |it| it.size() + it.parts.len() * size_of::<Part>());
    FIXED_BYTES + 2 * (content + chunk.metadata.as_ref().map_or(0, |metadata| metadata.get().len()))
}

/// Like [`update`], but it returns once the chunk has its place, and answers when it is stored.
pub(super) fn append(context: CommandContext, chunk: TaskUpdate, in_progress: InProgress) {
    let (address, CommandContext { session, info, .. }) = (context.own_address(&chunk.target), context);
    let who = match session.who() {
        Ok(who) => who,
        Err(error) => return session.refuse(&info, error),
    };
    let asker = session.clone();
    session.services().tasks.update_then(who, address, chunk, move |outcome| {
        match outcome {
            Ok(task) => asker.ack(&info, task.ack()),
            Err(error) => asker.refuse(&info, error),
        }
        drop(in_progress);
    });
}

pub(super) async fn reply(context: &CommandContext, command: TaskReply) -> Result<()> {
    let address = context.own_address(&command.target);
    context.ack(context.services().tasks.reply(context.who()?, address, command).await?.ack())
}

pub(super) async fn cancel(context: &CommandContext, TaskCancel { task_id }: TaskCancel) -> Result<()> {
    context.ack(context.services().tasks.cancel(context.who()?, &task_id).await?.ack())
}

pub(super) async fn watch(context: &CommandContext, TaskWatch { task_id, after }: TaskWatch) -> Result<()> {
    let (tasks, _turn) = (&context.services().tasks, context.session.turn_for_large_answer().await?);
    let task = tasks.watch(context.who()?, &task_id).await?;
    let event = after.unwrap_or(task.log.events);
    // It keeps what is streamed while the snapshot is read.
    let _follower = tasks.follow(context.who()?, task.clone(), event);
    let (snapshot, _charge) = tasks.snapshot(context.who()?, &task, event, Include::ALL).await?;
    let (ack, sink) =
        (Watching { target: task.agent.id.clone(), task: snapshot, event, task_url: None }, context.session.sink());
    context.ack(context.services().files.fit_snapshot(&TaskUse::of(&task), ack, sink.max_frame_bytes()).await?)?;
    tasks.notify(task, event, Watcher { sink, requester: None }, true);
    Ok(())
}
