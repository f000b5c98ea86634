//! The one way in for a message: who gets it, whether it may pass, and then its path.

use std::sync::{Arc, OnceLock};

use super::{
    deliver::Deliveries,
    envelope::{Envelope, SUBSCRIBERS},
    ledger::{Entry, Extra, Ledger, Preview, Publication},
    mailbox::{Mailboxes, Post},
    message::{Destination, Message, OwnedBody},
    outcomes,
    sender::Sender,
    subscriptions::Subscriptions,
};
use crate::{
    access::{Access, Action, Recipient},
    decision::Decision,
    directory::{Directory, Presence},
    mesh::{Mesh, Method, PeerEvent, Urgency},
    model::{
        Address, AgentId, Code, Error, Result, TopicName,
        ack::Sent,
        excerpt,
        json::Json,
        live::{MessageFrame, MessageKind},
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
    ledger: Ledger,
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
    ) -> Arc<Self> {
        let subscriptions = Subscriptions::new(mesh.clone(), &directory, access.clone());
        Deliveries::serve(mesh.clone(), directory.clone(), access.clone(), subscriptions.clone());
        let ledger = Ledger::new(monitor.clone());
        let messaging = Arc::new(Self { mailboxes, subscriptions, access, monitor, decision, mesh, directory, ledger });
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

    /// Sends a live message at once, if nothing makes it wait. Otherwise it returns false, and [`Self::send`] is needed.
    /// From here on, the message is answered through the sender's sink, by the `id` of its command.
    #[inline]
    pub fn try_send(&self, sender: &Arc<Sender>, message: &Message, id: Option<Json>) -> Result<bool> {
        if message.is_durable || message.to.is_decision_agent() {
            return Ok(false);
        }
        let route = self.route(sender, message.to)?;
        if !self.access.try_admit(&sender.permits, route.recipient()).map_err(|error| hide(message.to, error))? {
            return Ok(false);
        }
        self.send_live(sender, route, message, id).map(|()| true)
    }

    /// Sends any message. Those to one recipient keep the order in which these futures are first polled, unless a
    /// classifier inspects them. `accept` gets the `ack` of one that is not live.
    pub async fn send(
        &self,
        sender: &Arc<Sender>,
        message: Message<'_>,
        id: Option<Json>,
        accept: impl FnOnce(Sent),
    ) -> Result<()> {
        if self.try_send(sender, &message, id.clone())? {
            return Ok(());
        }
        if message.is_durable || message.to.is_decision_agent() {
            self.access.charge_call(sender.who())?;
        }
        if message.kind() == MessageKind::Direct && message.to.is_decision_agent() {
            return Box::pin(self.ask_decision_agent(sender, message, id)).await;
        }
        if message.is_durable {
            return self.send_durable(sender, message, accept).await;
        }
        let (route, mut body) = (self.route(sender, message.to)?, OwnedBody::of(message.body)?);
        let subscribers = match route {
            Route::Topic(topic) => self.subscribing_among(topic, self.access.inspector().named_agents()),
            Route::Agent(_) => Vec::new(),
        };
        self.access.admit(&sender.permits, route.recipient(), true, &subscribers, &mut body).await?;
        self.send_live(sender, route, &Message { body: body.as_body(), ..message }, id)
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

    async fn send_durable(&self, sender: &Sender, message: Message<'_>, accept: impl FnOnce(Sent)) -> Result<()> {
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
            kind,
            from: sender.origin(),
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
        drop((content, body));
        let posted = self.mailboxes.post(post).await?;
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

    #[inline]
    fn send_live(&self, sender: &Arc<Sender>, route: Route, message: &Message, id: Option<Json>) -> Result<()> {
        coalesce(|| match route {
            Route::Agent(to) => self.send_direct(sender, &to, message, id),
            Route::Topic(topic) => self.publish(sender, topic, message, id),
        })
    }

    #[inline]
    fn send_direct(&self, sender: &Arc<Sender>, to: &Presence, message: &Message, id: Option<Json>) -> Result<()> {
        let (kind, timed_from) = (message.kind(), Metrics::stopwatch());
        let span = is_traced(message)
            .then(|| TraceSpan::send(to.id().as_str(), to.address.node != self.mesh.me(), message.traceparent));
        let preview =
            self.monitor.samples(kind).then(|| Preview { to: to.profile.clone(), content: message.body.preview() });
        let has_extra = span.is_some() || timed_from.is_some() || preview.is_some();
        let extra = has_extra.then(|| Box::new(Extra { span, timed_from, preview, ..Extra::default() }));
        let is_by_address = matches!(message.to, Destination::Address(_));
        self.transmit(
            to.address,
            Some(to.id()),
            message,
            Entry { sender: sender.clone(), kind, is_by_address, id, extra },
        )
    }

    /// The message crosses once to each node with subscribers.
    fn publish(&self, sender: &Arc<Sender>, topic: &TopicName, message: &Message, id: Option<Json>) -> Result<()> {
        let (kind, nodes) = (MessageKind::Topic, self.subscriptions.nodes(topic));
        let crosses = nodes.iter().any(|node| *node != self.mesh.me());
        let span = is_traced(message).then(|| TraceSpan::send(topic.as_str(), crosses, message.traceparent));
        let message =
            Message { traceparent: span.as_ref().map_or(message.traceparent, TraceSpan::traceparent), ..*message };
        let publication = id.map(|id| Arc::new(Publication { sender: sender.clone(), id, failure: OnceLock::new() }));
        let mut failure = None;
        for node in nodes {
            let extra = Extra { topic: Some(topic.clone()), publication: publication.clone(), ..Extra::default() };
            let entry =
                Entry { sender: sender.clone(), kind, is_by_address: false, id: None, extra: Some(extra.into()) };
            failure = failure.or(self.transmit(Address { node, key: SUBSCRIBERS }, None, &message, entry).err());
        }
        METRICS.messages.inc();
        if self.monitor.samples(kind) {
            self.monitor.show_message(kind, sender.who(), sender.profile(), None, message.body.preview());
        }
        let Some(cause) = failure else { return Ok(()) };
        let error = Code::DeliveryUnknown.because(format!("some subscribers did not get it: {cause}"));
        span.iter().for_each(|span| span.fail(&error));
        publication.map_or(Err(error.clone()), |publication| {
            _ = publication.failure.set(error);
            Ok(())
        })
    }

    #[inline]
    fn transmit(&self, address: Address, to: Option<&AgentId>, message: &Message, entry: Entry) -> Result<()> {
        self.ledger.send(address, to, entry, |number, entry| {
            let (sender, extra) = (&entry.sender, entry.extra.as_deref());
            let envelope = Envelope {
                kind: entry.kind,
                number,
                is_awaited: entry.is_acknowledged() || extra.is_some_and(|extra| extra.publication.is_some()),
                recipient: address.key,
                from: sender.origin(),
                generation: sender.profile().map_or(0, |profile| profile.generation),
                topic: if let Destination::Topic(topic) = message.to { topic.as_str() } else { "" },
                traceparent: extra
                    .and_then(|extra| extra.span.as_ref())
                    .map_or(message.traceparent, TraceSpan::traceparent),
            };
            envelope.with_parts(message.body.pieces(), |parts| {
                self.mesh.send(address.node, Method::Deliver, parts, Urgency::Now, Some(&sender.share))
            })
        })
    }
}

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
