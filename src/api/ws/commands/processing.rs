//! `a2a.processing.start`, `chat.send` and `a2a.processing.finish`.

use super::context::CommandContext;
use crate::{
    access::Action,
    directory::Entry,
    model::{
        AgentId, Error, Result,
        a2a::{Message, Role, check_parts},
        ack::{Done, TaskSummary},
        agent::Activity,
        command::{ChatSend, ProcessingFinish, ProcessingStart},
    },
    monitor::{ChatKind, Content, Parties},
    tasks::{NewTask, Report, Watcher},
};

pub(super) async fn start(context: &CommandContext, command: ProcessingStart) -> Result<()> {
    let ProcessingStart { target, task, parts, from, context_id, task_id, durable, timeout_ms, idempotency_key: key } =
        command;
    let mut new = new_task(
        context,
        context.services().callee(&context.who()?.through(from.as_ref()), target.as_str())?,
        from.as_ref(),
        task,
    )?;
    if let Some(parts) = parts.filter(|parts| !parts.is_empty()) {
        check_parts(&parts, "parts")?;
        new.message.parts.extend(parts);
    }
    let (durable, timeout_ms) = (durable == Some(true), timeout_ms.map(|timeout| timeout.get().into()));
    submit(context, NewTask { context_id, task_id, key, durable, timeout_ms, ..new }).await
}

pub(super) async fn chat(
    context: &CommandContext,
    ChatSend { text, target, from, context_id, idempotency_key: key }: ChatSend,
) -> Result<()> {
    let (decision, who) = (&context.services().decision, &context.who()?.through(from.as_ref()));
    let agent = match &target {
        Some(target) => context.services().callee(who, target.as_str())?,
        None if key.is_some() => {
            return Err(Error::field("idempotencyKey", "needs a `target`, as a key is per target"));
        }
        None => {
            context.services().callee(who, decision.pick(who, &text, from.as_ref()).await?.profile.id().as_str())?
        }
    };
    // The suggestions go to the agent, so they are those that its own user may call.
    let owner = crate::model::user::Identity::of(agent.profile.owner.clone()).through(Some(agent.profile.id()));
    let except = from.iter().chain([agent.profile.id()]).cloned().collect();
    let suggestions = Some(decision.suggest(&owner, &text, except).await);
    submit(context, NewTask { context_id, key, suggestions, ..new_task(context, agent, from.as_ref(), text)? }).await
}

fn new_task(context: &CommandContext, agent: Entry, from: Option<&AgentId>, text: String) -> Result<NewTask> {
    let new = NewTask::new(agent, context.who()?.user.clone(), Message::text(Role::User, text));
    Ok(NewTask {
        requester: from.map(|from| context.presence(from)).transpose()?,
        traceparent: context.info.traceparent.clone(),
        ..new
    })
}

async fn submit(context: &CommandContext, new: NewTask) -> Result<()> {
    let (tasks, sender) = (&context.services().tasks, new.requester.clone());
    let started =
        context.services().start_task(&context.who()?.through(sender.as_ref().map(|sender| sender.id())), new).await?;
    let task = started.task;
    context.ack(TaskSummary { duplicate: started.duplicate, ..task.ack() })?;
    let requester = sender.filter(|sender| task.requester.as_ref().is_some_and(|to| to.address == sender.address));
    let after =
        if started.duplicate { task.log.events - u64::from(task.state.is_paused()) } else { task.asks.last - 1 };
    tasks.notify(task, after, Watcher { sink: context.session.sink(), requester }, false);
    // A command of another kind must not overtake it.
    started.offered.await;
    Ok(())
}

pub(super) async fn finish(context: &CommandContext, command: ProcessingFinish) -> Result<()> {
    let ProcessingFinish { target, task_id, attempt, result, error } = command;
    let (services, agent) = (context.services(), context.own_replica_of(Action::Represent, &target)?);
    let outcome = match (result, error) {
        (Some(_), Some(_)) => return Err(Error::field("error", "cannot come with a `result`")),
        (result, error) => error.map_or(Ok(result), Err),
    };
    let task_id = match task_id {
        Some(id) => Some(id),
        None => services.tasks.only_unanswered(&agent).await?,
    };
    let Some(task_id) = task_id else {
        let text = outcome.map_or_else(Some, |result| {
            result.map(|result| result.as_text().unwrap_or_else(|| result.get().to_owned()))
        });
        let content = || text.as_deref().map(Content::text).unwrap_or_default();
        services.monitor.chat(ChatKind::Result, [Some(&target), None], Parties::of(None, [&*agent.profile]), content);
        services.directory.show(&agent, Activity::Reporting).await;
        return context.ack(Done {});
    };
    let by = services.tasks.reporter(context.who()?, &target, context.own_address(&target), attempt)?;
    let task = services.tasks.report(&task_id, by, Report::Finish(outcome)).await?;
    services.directory.show(&agent, Activity::Reporting).await;
    context.ack(task.ack())
}
