//! The services of one node, as the edges see them.

use std::sync::Arc;

use futures_util::future::Either;

use crate::{
    access::{Access, Action, Target, Viewer},
    bridge::Messaging,
    budget::Budget,
    decision::Decision,
    directory::{Directory, Entry, LocalConnection, Presence},
    files::Files,
    mesh::Mesh,
    model::{
        AgentId, Code, DECISION_AGENT, Error, Result,
        agent::{AgentSpec, Profile},
        audit::AuditEvent,
        catalog::Kind,
        command::Command,
        excerpt,
        user::Identity,
    },
    monitor::Monitor,
    registry::Registry,
    tasks::{NewTask, Started, Tasks},
};

#[derive(Clone)]
pub struct Services {
    pub access: Arc<Access>,
    pub mesh: Arc<Mesh>,
    pub directory: Arc<Directory>,
    pub budget: Arc<Budget>,
    pub files: Arc<Files>,
    pub messaging: Arc<Messaging>,
    pub tasks: Arc<Tasks>,
    pub decision: Arc<Decision>,
    pub registry: Arc<Registry>,
    pub monitor: Arc<Monitor>,
}

impl Services {
    /// An agent that `viewer` may find: one in the directory, or the Decision Agent.
    pub fn visible(&self, viewer: Viewer, id: &str) -> Result<Entry> {
        let agent = self.agent(id)?;
        if self.access.allows(viewer, Action::Find, &agent.profile) { Ok(agent) } else { Err(Error::unknown_agent(id)) }
    }

    fn agent(&self, id: &str) -> Result<Entry> {
        let agent = if id == DECISION_AGENT { Some(self.decision.entry.clone()) } else { self.directory.entry(id) };
        agent.ok_or_else(|| Error::unknown_agent(excerpt(id, 128)))
    }

    /// An agent to which `who` may give tasks.
    pub fn callee(&self, who: &Identity, id: &str) -> Result<Entry> {
        let agent = self.agent(id)?;
        self.access.check(who, Action::Call, &agent.profile)?;
        match agent.presences.is_empty().then(|| self.registry.obstacle(&agent.profile.agent)).flatten() {
            Some(obstacle) => Err(Code::Forbidden.because(format!("the router cannot call agent `{id}`: {obstacle}"))),
            None => Ok(agent),
        }
    }

    /// Tasks for one agent reach it in the order of these calls.
    pub fn start_task(&self, who: &Identity, new: NewTask) -> impl Future<Output = Result<Started>> + use<> {
        let started =
            self.access.charge_task(who, new.agent.profile.id()).map(|()| match new.agent.profile.id().as_str() {
                DECISION_AGENT => Either::Left(self.decision.take_task(&self.tasks, who, new)),
                _ => Either::Right(self.tasks.start(new)),
            });
        async { started?.await }
    }

    /// Counts a command against the quota of calls. Answers, confirmations and re-registrations do not count, so that a
    /// user at its limit can still finish what it has begun. Messaging counts messages.
    pub fn charge_command(&self, who: &Identity, command: &Command) -> Result<()> {
        let is_own =
            |id: &AgentId| self.directory.entry(id.as_str()).is_some_and(|known| known.profile.owner == who.user);
        match command {
            Command::AgentStart(it) if is_own(&it.agent.id) => Ok(()),
            Command::Direct(_)
            | Command::ResourceDeliver(_)
            | Command::TopicPublish(_)
            | Command::TopicUnsubscribe(_)
            | Command::ProcessingFinish(_)
            | Command::TaskUpdate(_)
            | Command::TaskReply(_)
            | Command::MessageAck(_)
            | Command::AgentFree(_) => Ok(()),
            _ => self.access.charge_call(who),
        }
    }

    /// Puts a client's agent online. Once the client knows its address, call [`Self::resume_agent`].
    pub async fn register_agent(&self, agent: AgentSpec, connection: LocalConnection) -> Result<Arc<Presence>> {
        if agent.credentials.is_some() {
            return Err(Error::field(
                "agent.credentials",
                "cannot be set here; give them to the registry with a remote agent",
            ));
        }
        self.access.check(&connection.who, Action::Register, &Target::agent(&agent, &connection.who.user))?;
        self.start_agent(agent, connection).await
    }

    /// The same for an agent that was judged when it was added.
    pub async fn start_agent(&self, agent: AgentSpec, connection: LocalConnection) -> Result<Arc<Presence>> {
        let who = connection.who.clone();
        let presence = self.directory.start(agent, connection).await?;
        self.audit_agent("agent.start", &who, presence.id());
        Ok(presence)
    }

    pub fn audit_agent(&self, action: &str, who: &Identity, agent: &AgentId) {
        self.access.audit.record(AuditEvent::new(action).by(who).on(Kind::Agent, agent.as_str()));
    }

    pub async fn remove_agent(&self, profile: Arc<Profile>) -> Result<()> {
        match self.remove_agents(std::slice::from_ref(&profile)).await? {
            0 => Err(Error::unavailable(format!(
                "agent `{}` was started again meanwhile, and was not removed",
                profile.id()
            ))),
            _ => Ok(()),
        }
    }

    /// Gives an agent that has just registered here whatever has waited for it.
    pub fn resume_agent(&self, presence: &Arc<Presence>) {
        let is_new = presence.profile.generation == presence.profile.incarnation;
        if !is_new || presence.connection.as_ref().is_some_and(|connection| !connection.running.lock().is_empty()) {
            self.messaging.mailboxes.resume_agent(presence);
            self.tasks.resume_agent(presence);
        }
    }

    /// Removes agents with all that is theirs, but for any that has been started again since it was `profiles`.
    /// Returns how many are gone. If this fails half-way, the leader's sweeps finish it.
    pub async fn remove_agents(&self, profiles: &[Arc<Profile>]) -> Result<usize> {
        let gone = self.directory.remove(profiles).await?;
        if !gone.is_empty() {
            tokio::try_join!(self.messaging.mailboxes.discard(&gone), self.tasks.abandon(&gone))?;
        }
        Ok(gone.len())
    }
}
