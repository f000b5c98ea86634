//! What the router knows of one socket: its user, its agents, and its commands in progress.

use std::{
    net::IpAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;

use super::queues::CommandQueues;
use crate::{
    access::Login,
    api::Api,
    directory::Presence,
    model::{
        AgentId, Code, Error, Result, excerpt,
        frame::{Ack, Frame},
        json::Json,
        user::Identity,
    },
    services::Services,
    socket::Outbox,
    telemetry::METRICS,
};

pub(super) struct Session {
    pub api: Arc<Api>,
    pub outbox: Arc<Outbox>,
    pub identity: OnceLock<Arc<Identity>>,
    /// The latest that it has shown for that identity.
    login: Mutex<Option<Arc<Login>>>,
    pub from: IpAddr,
    pub wants_state: bool,
    /// The latest registration of each agent that was started here, which may have died since.
    agents: Mutex<HashMap<AgentId, Arc<Presence>>>,
    pub queues: Arc<CommandQueues>,
    /// The live messages that await their outcome.
    pub unsettled: AtomicUsize,
}

/// Whom to answer, and about what.
#[derive(Clone)]
pub(super) struct CommandInfo {
    pub id: Option<Json>,
    pub command: &'static str,
    /// The agent to name in the log.
    pub subject: Option<AgentId>,
    pub traceparent: Option<String>,
}

impl Session {
    pub fn new(api: Arc<Api>, outbox: Arc<Outbox>, from: IpAddr, wants_state: bool) -> Arc<Self> {
        let (identity, login, agents, queues, unsettled) = Default::default();
        Arc::new(Self { api, outbox, identity, login, from, wants_state, agents, queues, unsettled })
    }

    pub fn services(&self) -> &Services {
        &self.api.services
    }

    /// Says whose socket this is, or that it has no token so far, and shows it what that entitles it to.
    pub fn admit(&self, login: Option<Arc<Login>>) {
        let viewer = login.as_ref().map(|login| self.identity.get_or_init(|| login.identity.clone()).clone());
        *self.login.lock() = login;
        if self.is_revoked() {
            self.outbox.wake();
        }
        if self.wants_state && self.services().access.check_viewing(viewer.as_deref()).is_ok() {
            self.services().monitor.attach(&self.outbox, viewer);
        }
    }

    pub fn is_revoked(&self) -> bool {
        self.login.lock().as_ref().is_some_and(|login| login.revoked.is_cancelled())
    }

    pub fn who(&self) -> Result<&Identity> {
        let identity = self.identity.get().map(Arc::as_ref);
        identity.ok_or_else(|| Code::Unauthorized.because("this socket has no token, so it can only watch"))
    }

    pub fn connection(&self, presence: Arc<Presence>) {
        let mut agents = self.agents.lock();
        if agents.len() == agents.capacity() && agents.len() > 64 {
            agents.retain(|_, agent| agent.is_live());
        }
        agents.insert(presence.id().clone(), presence);
    }

    /// The latest registration of `id` on this socket.
    pub fn hosted(&self, id: &str) -> Option<Arc<Presence>> {
        self.agents.lock().get(id).cloned()
    }

    /// The agent that a `from` names.
    pub fn sender(&self, id: &str) -> Result<Arc<Presence>> {
        self.hosted(id).filter(|presence| presence.is_live()).ok_or_else(|| {
            let known =
                self.who().and_then(|who| self.services().directory.find(who, crate::access::Action::Represent, id));
            known.err().unwrap_or_else(|| {
                Code::Forbidden
                    .because(format!("`from` must be online on this socket, and `{}` is not", excerpt(id, 128)))
            })
        })
    }

    pub fn ack(&self, info: &CommandInfo, fields: impl Serialize) {
        self.outbox.send(&Ack { id: info.id.as_ref(), command: info.command, fields });
        self.note(info.command, info.subject.as_ref(), None);
    }

    pub fn refuse(&self, info: &CommandInfo, error: &Error) {
        self.send_error(info.id.as_ref(), Some(info.command), error);
        self.note(info.command, info.subject.as_ref(), Some(error.code));
    }

    pub fn send_error(&self, id: Option<&Json>, command: Option<&str>, error: &Error) {
        self.outbox.send(&Frame::Error { id, command, error, undelivered: None });
        METRICS.error(error.code, 1);
    }

    /// Logs a command, and sees that this socket is among the first to get the `state` that follows.
    pub fn note(&self, command: &'static str, subject: Option<&AgentId>, code: Option<Code>) {
        // Those without a token must not be able to push others' lines out of the log.
        if self.identity.get().is_some() {
            self.services().monitor.log(command, subject, code);
            self.attend();
        }
    }

    pub fn attend(&self) {
        if self.wants_state {
            self.services().monitor.attend(&self.outbox);
        }
    }

    /// Waits until every command so far has its answer.
    pub async fn settled(&self) -> bool {
        while !self.queues.is_idle() || self.unsettled.load(Relaxed) > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        true
    }

    /// Takes this socket's agents offline.
    pub fn withdraw(&self) {
        let agents: Vec<_> = std::mem::take(&mut *self.agents.lock()).into_values().collect();
        if !agents.is_empty() {
            drop(self.services().directory.withdraw(&agents));
        }
    }
}
