//! `a2a.task.update`, `a2a.task.reply`, `a2a.task.cancel` and `a2a.task.watch`.

use super::context::CommandContext;
use crate::{
    model::{
        Result,
        ack::Watching,
        command::{TaskCancel, TaskReply, TaskUpdate, TaskWatch},
    },
    tasks::Watcher,
};

pub(super) async fn update(context: &CommandContext, command: TaskUpdate) -> Result<()> {
    let address = context.own_address(&command.target);
    context.ack(context.services().tasks.update(context.who()?, address, command).await?.ack())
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
    let event = after.unwrap_or(task.events);
    context.ack(Watching { target: task.agent.id.clone(), task: tasks.snapshot(&task, event).await?, event })?;
    tasks.notify(task, event, Watcher { sink: context.session.sink(), requester: None }, true);
    Ok(())
}
