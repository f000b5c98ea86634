//! One command on its way through a handler. A handler that succeeds has seen to its own `ack`.

use std::sync::Arc;

use crate::{
    access::Action,
    api::ws::session::{CommandInfo, Session},
    bridge::Sender,
    directory::{Entry, Presence},
    model::{Address, AgentId, Result, user::Identity},
    services::Services,
};

pub(super) struct CommandContext {
    pub session: Arc<Session>,
    pub info: CommandInfo,
    /// The `from` agent as it was when the command arrived, so that a later `agent.stop` does not undo the command.
    pub from: Option<Arc<Presence>>,
}

impl CommandContext {
    pub fn services(&self) -> &Services {
        self.session.services()
    }

    pub fn who(&self) -> Result<&Identity> {
        self.session.who()
    }

    pub fn agent(&self, action: Action, id: &AgentId) -> Result<Entry> {
        self.services().directory.find(self.who()?, action, id.as_str())
    }

    /// The agent, narrowed to this socket's own replica if it has one.
    pub fn own_replica_of(&self, action: Action, id: &AgentId) -> Result<Entry> {
        let mut agent = self.agent(action, id)?;
        if let Some(own) = self.session.hosted(id.as_str()).filter(|own| own.is_live()) {
            agent.presences = vec![own];
        }
        Ok(agent)
    }

    /// The latest address that the agent had on this socket.
    pub fn own_address(&self, id: &AgentId) -> Option<Address> {
        self.session.hosted(id.as_str()).map(|own| own.address)
    }

    /// The agent that the command's `from` names.
    pub fn presence(&self, from: impl AsRef<str>) -> Result<Arc<Presence>> {
        self.from.clone().map_or_else(|| self.session.online("from", from.as_ref()), Ok)
    }

    pub fn sender(&self, from: Option<&str>) -> Result<Arc<Sender>> {
        self.session.sender(from.map(|from| self.presence(from)).transpose()?)
    }

    pub fn ack(&self, fields: impl serde::Serialize) -> Result<()> {
        self.session.ack(&self.info, fields);
        Ok(())
    }
}
