//! `agent.start`, `agent.stop`, `agent.remove`, `a2a.agent.free` and `a2a.directory.request`.

use serde_json::json;

use super::{Call, Done};
use crate::{
    access::Action,
    directory::{Entry, Seat},
    model::{
        AgentId, Result,
        agent::Activity,
        command::{AgentFree, AgentRemove, AgentStart, AgentStop, DirectoryRequest},
    },
    monitor::{ChatKind, Content, Parties},
};

pub(super) async fn start(call: &Call, AgentStart { agent, running }: AgentStart) -> Result<()> {
    let services = call.services();
    let who = call.who()?;
    services.access.check(who, Action::Register, &agent.owned_by(&who.user))?;
    let seat = Seat {
        who: call.session.identity.get().cloned(),
        outbox: call.session.outbox.clone(),
        running: parking_lot::Mutex::new(running.into_iter().flatten().collect()),
    };
    let presence = services.directory.start(&who.user, agent, seat).await?;
    call.session.seat(presence.clone());
    call.audit(presence.id())?;
    call.ack(json!({"agentId": presence.id(), "connectionId": presence.address}))?;
    services.welcome(&presence);
    Ok(())
}

pub(super) async fn stop(call: &Call, AgentStop { target }: AgentStop) -> Result<()> {
    call.services().directory.stop(&call.meant(Action::Manage, &target)?, &call.session.outbox).await?;
    call.audit(&target)?;
    call.ack(Done {})
}

pub(super) async fn remove(call: &Call, AgentRemove { target }: AgentRemove) -> Result<()> {
    call.services().remove_agent(call.agent(Action::Manage, &target)?.profile).await?;
    call.audit(&target)?;
    call.ack(Done {})
}

pub(super) async fn free(call: &Call, AgentFree { target, note }: AgentFree) -> Result<()> {
    let agent = call.meant(Action::Represent, &target)?;
    call.services().directory.show(&agent, Activity::Idle).await;
    if let Some(note) = note {
        let parties = Parties::of(None, [&*agent.profile]);
        call.services().monitor.chat(ChatKind::Note, [Some(&target), None], parties, || Content::text(&note));
    }
    call.ack(Done {})
}

pub(super) async fn list(
    call: &Call,
    DirectoryRequest { requester, mode, limit, cursor }: DirectoryRequest,
) -> Result<()> {
    call.agent(Action::Represent, &requester)?;
    call.ack(call.services().directory.page(
        Some(&call.who()?.through(Some(&requester))),
        mode,
        limit,
        cursor.as_deref(),
    )?)
}

impl Call {
    /// The agent, narrowed to this socket's own replica if it has one.
    pub(super) fn meant(&self, action: Action, id: &AgentId) -> Result<Entry> {
        let mut agent = self.agent(action, id)?;
        if let Some(own) = self.session.seated(id.as_str()).filter(|own| own.is_live()) {
            agent.presences = vec![own];
        }
        Ok(agent)
    }
}
