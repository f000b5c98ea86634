//! The one way in for a message: who gets it, whether it may pass, and then its path.

use std::sync::{Arc, OnceLock};

use super::{
    deliver::Deliveries,
    ledger::{Extra, Ledger, Outgoing, Preview, Publication},
    mailbox::{Mailboxes, Post},
    message::{Destination, Message, OwnedBody},
    message_ids::MessageIds,
    outcomes,
    sender::Sender,
    subscriptions::Subscriptions,
};
use crate::{
    access::{Access, Action, Recipient, Verdict},
    decision::Decision,
    directory::{Directory, Presence},
    files::{Files, MessageUse},
    mesh::{Mesh, Method, PeerEvent},
    model::{
        Address, AgentId, Code, Error, Result, TopicName, UserId,
        ack::Sent,
        excerpt,
        live::{FrameOpening, MessageFrame, MessageKind},
        message::MessageNumber,
        user::Identity,
    },
    monitor::Monitor,
    queue::coalesce,
    sink::Sink,
    telemetry::{self, METRICS, Metrics, TraceSpan},
};

pub struct Messaging {
    pub mailboxes: Arc<Mailboxes>,
    pub subscriptions: Arc<Subscriptions>,
    pub(super) access: Arc<Access>,
    pub(super) monitor: Arc<Monitor>,
    pub(super) decision: Arc<Decision>,
    mesh: Arc<Mesh>,
    directory: Arc<Directory>,
    files: Arc<Files>,
    ledger: Ledger,
}

/// Why a message has not gone out at once.
pub enum Unsent {
    /// It needs [`Messaging::send`].
    MustWait,
    Refused(Error),
}

/// Where a live message goes.
enum Route<'a> {
    Agent(Arc<Presence>),
    Topic(&'a TopicName),
}

impl Route<'_> {
    fn recipient(&self) -> Recipient<'_> {
        match self {
            Self::Agent(presence) => Recipient::Agent(&presence.profile),
            Self::Topic(name) => Recipient::Topic(name),
        }
    }
}

impl Messaging {
    pub fn new(
        mesh: Arc<Mesh>,
        directory: Arc<Directory>,
        access: Arc<Access>,
        monitor: Arc<Monitor>,
        decision: Arc<Decision>,
        mailboxes: Arc<Mailboxes>,
        files: Arc<Files>,
    ) -> Arc<Self> {
        let subscriptions = Subscriptions::new(mesh.clone(), &directory, access.clone());
        Deliveries::serve(mesh.clone(), directory.clone(), access.clone(), subscriptions.clone());
        let ledger = Ledger::new(mesh.clone(), monitor.clone());
        let messaging =
            Arc::new(Self { mailboxes, subscriptions, access, monitor, decision, mesh, directory, files, ledger });
        let this = messaging.clone();
        messaging
            .mesh
            .serve_bytes(Method::Outcomes, move |node, record, _| this.ledger.settle(node, outcomes::read(&record)));
        let this = messaging.clone();
        messaging.mesh.events.add(move |event| {
            if let PeerEvent::Down(node) = *event {
                this.ledger.lose(node);
            }
        });
        messaging
    }

    /// `who` sending as `agent`, with its answers going to `sink`.
    pub fn sender(&self, who: &Identity, agent: Option<Arc<Presence>>, sink: Arc<dyn Sink>) -> Arc<Sender> {
        let permits = self.access.permits(who.through(agent.as_ref().map(|agent| agent.id())));
        Arc::new(Sender { agent, permits, share: sink.share(), sink, unsettled: 0.into() })
    }

    /// Sends messages of one kind at once, and returns those that it could not. The others are answered through the
    /// sender's sink, by the `id` of their commands. One that names a file needs [`Self::send`].
    pub fn try_send<'a>(&self, sender: &Arc<Sender>, messages: &'a [Message<'a>]) -> Vec<(usize, Unsent)> {
        let (mut admitted, mut unsent, mut index) = (Vec::with_capacity(messages.len()), Vec::new(), 0);
        let mut admission = self.access.admission(&sender.permits);
        for alike in messages.chunk_by(|one, next| one.to == next.to && one.is_durable == next.is_durable) {
            let (to, end) = (alike[0].to, index + alike.len());
            let route = (!alike[0].is_durable && !to.is_decision_agent()).then(|| self.route(sender, to));
            let verdict = match route {
                None => Verdict::MustWait,
                Some(Err(error)) => Verdict::Refused { admitted: 0, error },
                Some(Ok(route)) => {
                    let verdict = admission.try_admit(route.recipient(), alike.len());
                    admitted.push((route, &alike[..verdict.admitted(alike.len())]));
                    verdict
                }
            };
            match verdict {
                Verdict::Admitted => {}
                Verdict::MustWait => unsent.extend((index..end).map(|index| (index, Unsent::MustWait))),
                Verdict::Refused { admitted, error } => {
                    let error = hide(to, error);
                    unsent.extend((index + admitted..end).map(|index| (index, Unsent::Refused(error.clone()))));
                }
            }
            index = end;
        }
        drop(admission);
        self.send_live(sender, &admitted);
        unsent
    }

    /// Sends any message. Those to one recipient keep the order in which these futures are first polled, unless a
    /// classifier inspects them or they name a file. `accept` gets the `ack` of one that is not live.
    pub async fn send(&self, sender: &Arc<Sender>, message: Message<'_>, accept: impl FnOnce(Sent)) -> Result<()> {
        let names_a_file = message.body.names_a_file();
        if message.is_durable || message.to.is_decision_agent() {
            self.access.charge_call(sender.who())?;
        } else if !names_a_file {
            match self.try_send(sender, &[message]).pop() {
                None => return Ok(()),
                Some((_, Unsent::Refused(error))) => return Err(error),
                Some((_, Unsent::MustWait)) => {}
            }
        }
        if message.kind() == MessageKind::Direct && message.to.is_decision_agent() {
            return Box::pin(self.ask_decision_agent(sender, message)).await;
        }
        if message.is_durable {
            return self.send_durable(sender, message, names_a_file, accept).await;
        }
        let (route, mut body) = (self.route(sender, message.to)?, OwnedBody::of(message.body)?);
        let subscribers = match route {
            Route::Topic(topic) => self.subscribing_among(topic, self.access.inspector().named_agents()),
            Route::Agent(_) => Vec::new(),
        };
        self.access.admit(&sender.permits, route.recipient(), true, &subscribers, &mut body).await?;
        if names_a_file {
            // Each such message costs writes to the store, as a durable one does.
            self.access.charge_call(sender.who())?;
            // A topic's subscribers are not known here, and read the file by its URL.
            let recipient = match &route {
                Route::Agent(to) => &to.profile.owner,
                Route::Topic(_) => &sender.who().user,
            };
            self.keep_files(sender, recipient, None, &body).await?;
        }
        self.send_live(sender, &[(route, &[Message { body: body.as_body(), ..message }])]);
        Ok(())
    }

    /// The agent that a message is for, whoever may write to it.
    pub fn agent_at(&self, to: Destination) -> Option<AgentId> {
        match to {
            Destination::Address(address) => Some(self.directory.at(address.parse().ok()?)?.id().clone()),
            Destination::Agent(id) if !to.is_decision_agent() => id.parse().ok(),
            Destination::Agent(_) | Destination::Topic(_) => None,
        }
    }

    #[inline]
    fn route<'a>(&self, sender: &Sender, to: Destination<'a>) -> Result<Route<'a>> {
        match to {
            Destination::Topic(name) => Ok(Route::Topic(name)),
            Destination::Address(address) => self.presence_at(address).map(Route::Agent),
            Destination::Agent(id) => match self.directory.only_presence(id) {
                Some(presence) => Ok(Route::Agent(presence)),
                None => {
                    let agent = self.directory.find(sender.who(), Action::Call, id)?;
                    agent.least_busy(sender.sink.id()).cloned().map(Route::Agent)
                }
            },
        }
    }

    fn presence_at(&self, address: &str) -> Result<Arc<Presence>> {
        let parsed = address.parse::<Address>().ok();
        parsed.and_then(|address| self.directory.at(address)).ok_or_else(|| {
            let address = excerpt(address, 80);
            if parsed.is_some_and(|address| !self.directory.knows(address.node)) && !self.mesh.bus_works() {
                Error::unavailable("Redis is unavailable, and the recipient is on another node")
            } else if !address.starts_with("addr_") {
                Code::UnknownAddress.because(format!("`{address}` is not an address; an agent's id goes in `to`"))
            } else {
                Error::unknown_address(address)
            }
        })
    }

    fn subscribing_among(&self, topic: &TopicName, mut agents: Vec<AgentId>) -> Vec<AgentId> {
        let presences =
            |id: &AgentId| self.directory.entry(id.as_str()).map(|entry| entry.presences).unwrap_or_default();
        agents.retain(|id| presences(id).iter().any(|presence| self.subscriptions.has(topic, presence.address)));
        agents
    }

    async fn send_durable(
        &self,
        sender: &Sender,
        message: Message<'_>,
        names_a_file: bool,
        accept: impl FnOnce(Sent),
    ) -> Result<()> {
        let to = match message.to {
            Destination::Agent(id) => self.directory.find(sender.who(), Action::Call, id)?.profile,
            Destination::Address(address) => self.presence_at(address)?.profile.clone(),
            Destination::Topic(_) => return Err(Error::field("durable", "topics are live only")),
        };
        let mut body = OwnedBody::of(message.body)?;
        let admitted = self.access.admit(&sender.permits, Recipient::Agent(&to), false, &[], &mut body).await;
        admitted.map_err(|error| hide(message.to, error))?;
        let (kind, traceparent, content) = (message.kind(), message.traceparent, body.as_body().pieces().concat());
        let frame = MessageFrame {
            opening: &FrameOpening::new(kind, sender.origin()),
            to: to.id().as_str(),
            traceparent,
            content: content.as_bytes(),
        };
        let post = Post {
            mailbox: to.key(),
            sender: sender.who().user.clone(),
            socket: sender.sink.id(),
            frame: frame.to_json(),
            key: message.key.cloned(),
        };
        let preview = self.monitor.has_room_in_chat().then(|| body.as_body().preview());
        drop(content);
        // The recipient may get it before its number is known here, so its files are first kept as a live one's are.
        let with_files = names_a_file.then_some(body);
        if let Some(body) = &with_files {
            self.keep_files(sender, &to.owner, None, body).await?;
        }
        let posted = self.mailboxes.post(post).await?;
        if let Some(body) = &with_files {
            let number = MessageIds::parse(&posted.id)?.number;
            self.keep_files(sender, &to.owner, Some(number), body).await?;
        }
        if !posted.duplicate {
            METRICS.messages.inc();
            preview
                .into_iter()
                .for_each(|it| self.monitor.chat_message(kind, sender.who(), sender.profile(), Some(&to), it));
        }
        accept(Sent { message_id: Some(posted.id), duplicate: posted.duplicate });
        // A command of another kind must not overtake it.
        posted.offered.await;
        Ok(())
    }

    /// Keeps the files that a message names, and lets its recipient's user read them.
    async fn keep_files(
        &self,
        sender: &Sender,
        recipient: &UserId,
        number: Option<MessageNumber>,
        body: &OwnedBody,
    ) -> Result<()> {
        let message = MessageUse { sender: sender.who().user.clone(), recipient: recipient.clone(), number };
        let content = body.as_body().pieces();
        Box::pin(self.files.attach_to_message(&message, &content)).await
    }

    fn send_live(&self, sender: &Arc<Sender>, admitted: &[(Route, &[Message])]) {
        let mut outgoing = Vec::with_capacity(admitted.iter().map(|(_, messages)| messages.len()).sum());
        coalesce(|| {
            for (route, messages) in admitted {
                match route {
                    Route::Topic(topic) => messages.iter().for_each(|message| self.publish(sender, topic, message)),
                    Route::Agent(to) => {
                        outgoing.extend(messages.iter().map(|message| Outgoing { message, to: Some(to), extra: None }))
                    }
                }
            }
            self.observe(&mut outgoing);
            let node = |outgoing: &Outgoing| outgoing.to.map_or(self.mesh.me(), |to| to.address.node);
            outgoing.sort_by_key(|outgoing| node(outgoing).0);
            for together in outgoing.chunk_by_mut(|one, next| node(one) == node(next)) {
                self.ledger.send(sender, node(&together[0]), together);
            }
        });
    }

    /// Picks the messages that are traced, timed or shown in the chat.
    #[inline]
    fn observe(&self, outgoing: &mut [Outgoing]) {
        let Some(kind) = outgoing.first().map(|first| first.message.kind()) else { return };
        let shown = self.monitor.sample(kind, outgoing.len());
        for (index, Outgoing { message, to, extra }) in outgoing.iter_mut().enumerate() {
            let (timed_from, is_traced, is_shown) = (Metrics::stopwatch(), is_traced(message), index < shown);
            let Some(to) = to.filter(|_| timed_from.is_some() || is_traced || is_shown) else { continue };
            let crosses = to.address.node != self.mesh.me();
            let span = is_traced.then(|| TraceSpan::send(to.id().as_str(), crosses, message.traceparent));
            let preview = is_shown.then(|| Preview { to: to.profile.clone(), content: message.body.preview() });
            *extra = Some(Box::new(Extra { span, timed_from, preview, ..Extra::default() }));
        }
    }

    /// The message crosses once to each node with subscribers.
    fn publish(&self, sender: &Arc<Sender>, topic: &TopicName, message: &Message) {
        let (kind, nodes) = (MessageKind::Topic, self.subscriptions.nodes(topic));
        let crosses = nodes.iter().any(|node| *node != self.mesh.me());
        let span = is_traced(message).then(|| TraceSpan::send(topic.as_str(), crosses, message.traceparent));
        let message =
            &Message { traceparent: span.as_ref().map_or(message.traceparent, TraceSpan::traceparent), ..*message };
        let publication = message
            .id
            .map(|id| Arc::new(Publication { sender: sender.clone(), id: id.into(), failure: OnceLock::new() }));
        for node in nodes {
            let extra = Extra { topic: Some(topic.clone()), publication: publication.clone(), ..Extra::default() };
            self.ledger.send(sender, node, &mut [Outgoing { message, to: None, extra: Some(extra.into()) }]);
        }
        METRICS.messages.inc();
        if self.monitor.sample(kind, 1) > 0 {
            self.monitor.show_message(kind, sender.who(), sender.profile(), None, message.body.preview());
        }
    }
}

#[inline]
fn is_traced(message: &Message) -> bool {
    message.traceparent.map_or_else(telemetry::samples_message, telemetry::is_recorded)
}

/// One who may not find an agent must not learn its id from its address.
fn hide(to: Destination, error: Error) -> Error {
    match to {
        Destination::Address(address) if error.code == Code::UnknownAgent => Error::unknown_address(address),
        _ => error,
    }
}
