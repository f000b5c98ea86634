//! `agent.start`, `agent.stop`, `agent.remove`, `a2a.agent.free`, `a2a.directory.request` and `a2a.decision.advise`.

use super::context::CommandContext;
use crate::{
    access::Action,
    directory::LocalConnection,
    model::{
        Result,
        ack::{Advised, Done, Started},
        agent::Activity,
        command::{AgentFree, AgentRemove, AgentStart, AgentStop, DecisionAdvise, DirectoryRequest},
    },
    monitor::{ChatKind, Content, Parties},
};

pub(super) async fn start(context: &CommandContext, AgentStart { agent, running }: AgentStart) -> Result<()> {
    let (services, session) = (context.services(), &context.session);
    let connection = LocalConnection::new(session.sink(), session.identity()?.clone(), running.unwrap_or_default());
    let presence = services.register_agent(agent, connection).await?;
    session.host(presence.clone());
    context.ack(Started { agent_id: presence.id().clone(), connection_id: presence.address })?;
    services.resume_agent(&presence);
    Ok(())
}

pub(super) async fn stop(context: &CommandContext, AgentStop { target }: AgentStop) -> Result<()> {
    let services = context.services();
    services.directory.stop(&context.own_replica_of(Action::Manage, &target)?, &*context.session.outbox).await?;
    services.audit_agent(context.info.command, context.who()?, &target);
    context.ack(Done {})
}

pub(super) async fn remove(context: &CommandContext, AgentRemove { target }: AgentRemove) -> Result<()> {
    context.services().remove_agent(context.agent(Action::Manage, &target)?.profile).await?;
    context.services().audit_agent(context.info.command, context.who()?, &target);
    context.ack(Done {})
}

pub(super) async fn free(context: &CommandContext, AgentFree { target, note }: AgentFree) -> Result<()> {
    let agent = context.own_replica_of(Action::Represent, &target)?;
    context.services().directory.show(&agent, Activity::Idle).await;
    if let Some(note) = note {
        let parties = Parties::of(None, [&*agent.profile]);
        context.services().monitor.chat(ChatKind::Note, [Some(&target), None], parties, || Content::text(&note));
    }
    context.ack(Done {})
}

pub(super) async fn list(context: &CommandContext, command: DirectoryRequest) -> Result<()> {
    let DirectoryRequest { requester, mode, limit, cursor } = command;
    context.agent(Action::Represent, &requester)?;
    let (viewer, _turn) = (context.who()?.through(Some(&requester)), context.session.turn_for_large_answer().await?);
    context.ack(context.services().directory.page(Some(&viewer), mode, limit, cursor.as_deref()).await?)
}

pub(super) async fn advise(context: &CommandContext, command: DecisionAdvise) -> Result<()> {
    let DecisionAdvise { requester, project, limit } = command;
    let requester = context.agent(Action::Represent, &requester)?;
    let advice = context.services().messaging.advise(context.who()?, &requester.profile, project, limit).await?;
    context.ack(Advised { advice })
}
