//! What the router knows of one socket: its user, its agents, and its commands in progress.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::queues::CommandQueues;
use crate::{
    access::{Action, Login},
    api::Api,
    bridge::Sender,
    budget::Share,
    directory::Presence,
    model::{
        AgentId, Code, Error, Result,
        ack::Ack,
        excerpt,
        frame::{ErrorFrame, Frame, Undelivered},
        json::Json,
        user::Identity,
    },
    monitor::Display,
    services::Services,
    sink::Sink,
    socket::Outbox,
    telemetry::METRICS,
};

/// How many answers that may be large are put together for one socket at once.
const LARGE_ANSWERS: usize = 4;

pub(super) struct Session {
    pub api: Arc<Api>,
    pub outbox: Arc<Outbox>,
    signed_in: OnceLock<SignedIn>,
    /// The latest that it has shown for that identity.
    login: Mutex<Option<Arc<Login>>>,
    pub from: IpAddr,
    wants_state: bool,
    agents: Mutex<HashMap<AgentId, Hosted>>,
    /// For resources that have no `from`.
    user_sender: OnceLock<Arc<Sender>>,
    pub queues: Arc<CommandQueues>,
    large_answers: Semaphore,
}

struct SignedIn {
    identity: Arc<Identity>,
    share: Arc<Share>,
}

/// The latest registration of an agent that was started here, which may have died since.
struct Hosted {
    presence: Arc<Presence>,
    /// Once it has sent a message.
    sender: Option<Arc<Sender>>,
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

struct Screen(Arc<Outbox>);

impl Display for Screen {
    fn show(&self, document: Bytes) {
        self.0.show(document);
    }
}

impl CommandInfo {
    pub fn id_json(&self) -> Option<&str> {
        self.id.as_ref().map(Json::get)
    }
}

impl Session {
    pub fn new(api: Arc<Api>, outbox: Arc<Outbox>, from: IpAddr, wants_state: bool) -> Arc<Self> {
        let (signed_in, login, agents, user_sender, queues) = Default::default();
        let large_answers = Semaphore::new(LARGE_ANSWERS);
        Arc::new(Self { api, outbox, signed_in, login, from, wants_state, agents, user_sender, queues, large_answers })
    }

    pub fn services(&self) -> &Services {
        &self.api.services
    }

    pub fn sink(&self) -> Arc<dyn Sink> {
        self.outbox.clone()
    }

    /// Says whose socket this is, or that it has no token so far, and shows it what that entitles it to.
    pub fn admit(&self, login: Option<Arc<Login>>) {
        if let Some(Login { identity, .. }) = login.as_deref() {
            let share = self.services().budget.share(Some(&identity.user));
            self.outbox.charge_to(&share);
            _ = self.signed_in.set(SignedIn { identity: identity.clone(), share });
        }
        *self.login.lock() = login;
        if self.is_revoked() {
            self.outbox.wake();
        }
        let viewer = self.identity().ok().cloned();
        if self.wants_state && self.services().access.check_viewing(viewer.as_deref()).is_ok() {
            self.services().monitor.attach(self.outbox.id(), Arc::new(Screen(self.outbox.clone())), viewer);
        }
    }

    pub fn is_revoked(&self) -> bool {
        self.login.lock().as_ref().is_some_and(|login| login.revoked.is_cancelled())
    }

    pub fn is_signed_in(&self) -> bool {
        self.signed_in.get().is_some()
    }

    pub fn identity(&self) -> Result<&Arc<Identity>> {
        let identity = self.signed_in.get().map(|signed_in| &signed_in.identity);
        identity.ok_or_else(|| Code::Unauthorized.because("this socket has no token, so it can only watch"))
    }

    pub fn who(&self) -> Result<&Identity> {
        self.identity().map(Arc::as_ref)
    }

    pub fn share(&self) -> Arc<Share> {
        self.signed_in.get().map_or_else(|| self.outbox.share(), |signed_in| signed_in.share.clone())
    }

    pub fn host(&self, presence: Arc<Presence>) {
        let mut agents = self.agents.lock();
        if agents.len() == agents.capacity() && agents.len() > 64 {
            agents.retain(|_, agent| agent.presence.is_live());
        }
        agents.insert(presence.id().clone(), Hosted { presence, sender: None });
    }

    /// The latest registration of `id` on this socket.
    pub fn hosted(&self, id: &str) -> Option<Arc<Presence>> {
        self.agents.lock().get(id).map(|hosted| hosted.presence.clone())
    }

    pub fn presences(&self) -> Vec<Arc<Presence>> {
        self.agents.lock().values().map(|hosted| hosted.presence.clone()).collect()
    }

    /// The agent that a command's `field` names, which must be online here.
    pub fn online(&self, field: &str, id: &str) -> Result<Arc<Presence>> {
        self.hosted(id).filter(|presence| presence.is_live()).ok_or_else(|| {
            let known = self.who().and_then(|who| self.services().directory.find(who, Action::Represent, id));
            let id = excerpt(id, 128);
            known.err().unwrap_or_else(|| {
                Code::Forbidden.because(format!("`{field}` must be online on this socket, and `{id}` is not"))
            })
        })
    }

    /// The sender for one of this socket's agents, or for its user.
    pub fn sender(&self, from: Option<Arc<Presence>>) -> Result<Arc<Sender>> {
        let who = self.who()?;
        let new = |from| self.services().messaging.sender(who, from, self.sink());
        let Some(from) = from else { return Ok(self.user_sender.get_or_init(|| new(None)).clone()) };
        Ok(match self.agents.lock().get_mut(from.id()).filter(|hosted| hosted.presence.address == from.address) {
            Some(hosted) => hosted.sender.get_or_insert_with(|| new(Some(from))).clone(),
            None => new(Some(from)),
        })
    }

    /// A small command may have an answer of megabytes, so it waits until the client has read the earlier ones.
    pub async fn turn_for_large_answer(&self) -> Result<SemaphorePermit<'_>> {
        let turn = self.large_answers.acquire().await.ok();
        let has_credit = self.sink().wait_for_credit().await;
        turn.filter(|_| has_credit).ok_or_else(|| Error::unavailable("the socket has closed"))
    }

    pub fn ack(&self, info: &CommandInfo, fields: impl Serialize) {
        self.outbox.send_json(&Ack { id: info.id.as_ref(), command: info.command, fields });
        self.note(info.command, info.subject.as_ref(), None);
    }

    pub fn refuse(&self, info: &CommandInfo, error: Error) {
        self.note(info.command, info.subject.as_ref(), Some(error.code));
        self.send_error(info.id.clone(), Some(info.command), error);
    }

    /// For live messages that have no `id`.
    pub fn refuse_messages(&self, command: &'static str, names: Undelivered, error: Error) {
        let from = names.from.as_deref().and_then(|from| self.hosted(from));
        self.note(command, from.as_ref().map(|from| from.id()), Some(error.code));
        METRICS.error(error.code, names.count);
        let command = Some(command.to_owned());
        self.outbox.send(Frame::Error(ErrorFrame { id: None, command, error, undelivered: Some(names) }));
    }

    pub fn send_error(&self, id: Option<Json>, command: Option<&str>, error: Error) {
        METRICS.error(error.code, 1);
        self.outbox.send(Frame::Error(ErrorFrame {
            id,
            command: command.map(str::to_owned),
            error,
            undelivered: None,
        }));
    }

    /// Logs a command, and sees that this socket is among the first to get the `state` that follows.
    fn note(&self, command: &'static str, subject: Option<&AgentId>, code: Option<Code>) {
        // Those without a token must not be able to push others' lines out of the log.
        if self.is_signed_in() {
            self.services().monitor.log(command, subject, code);
            if self.wants_state {
                self.services().monitor.attend(self.outbox.id());
            }
        }
    }

    /// Waits until every command so far has its answer.
    pub async fn settled(&self) {
        let is_settled = || {
            let agents = self.agents.lock();
            let senders = agents.values().filter_map(|hosted| hosted.sender.as_ref());
            senders.chain(self.user_sender.get()).all(|sender| sender.is_settled())
        };
        while !self.queues.is_idle() || !is_settled() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Takes this socket's agents offline.
    pub fn withdraw(&self) {
        let agents: Vec<_> = std::mem::take(&mut *self.agents.lock()).into_values().map(|it| it.presence).collect();
        if !agents.is_empty() {
            drop(self.services().directory.withdraw(&agents));
        }
    }
}
