//! `agent.start`, `agent.stop`, `agent.remove`, `a2a.agent.free` and `a2a.directory.request`.

use serde_json::json;

use super::{CommandContext, Done};
use crate::{
    access::Action,
    directory::{Entry, LocalConnection},
    model::{
        AgentId, Result,
        agent::Activity,
        command::{AgentFree, AgentRemove, AgentStart, AgentStop, DirectoryRequest},
    },
    monitor::{ChatKind, Content, Parties},
};

pub(super) async fn start(context: &CommandContext, AgentStart { agent, running }: AgentStart) -> Result<()> {
    let services = context.services();
    let who = context.who()?;
    services.access.check(who, Action::Register, &agent.owned_by(&who.user))?;
    let connection = LocalConnection {
        who: context.session.identity.get().cloned(),
        outbox: context.session.outbox.clone(),
        running: parking_lot::Mutex::new(running.into_iter().flatten().collect()),
    };
    let presence = services.directory.start(&who.user, agent, connection).await?;
    context.session.connection(presence.clone());
    context.audit(presence.id())?;
    context.ack(json!({"agentId": presence.id(), "connectionId": presence.address}))?;
    services.resume_agent(&presence);
    Ok(())
}

pub(super) async fn stop(context: &CommandContext, AgentStop { target }: AgentStop) -> Result<()> {
    context
        .services()
        .directory
        .stop(&context.own_replica_of(Action::Manage, &target)?, &context.session.outbox)
        .await?;
    context.audit(&target)?;
    context.ack(Done {})
}

pub(super) async fn remove(context: &CommandContext, AgentRemove { target }: AgentRemove) -> Result<()> {
    context.services().remove_agent(context.agent(Action::Manage, &target)?.profile).await?;
    context.audit(&target)?;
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

pub(super) async fn list(
    context: &CommandContext,
    DirectoryRequest { requester, mode, limit, cursor }: DirectoryRequest,
) -> Result<()> {
    context.agent(Action::Represent, &requester)?;
    context.ack(context.services().directory.page(
        Some(&context.who()?.through(Some(&requester))),
        mode,
        limit,
        cursor.as_deref(),
    )?)
}

impl CommandContext {
    /// The agent, narrowed to this socket's own replica if it has one.
    pub(super) fn own_replica_of(&self, action: Action, id: &AgentId) -> Result<Entry> {
        let mut agent = self.agent(action, id)?;
        if let Some(own) = self.session.hosted(id.as_str()).filter(|own| own.is_live()) {
            agent.presences = vec![own];
        }
        Ok(agent)
    }
}
