//! A live message on its recipient's node: to one agent's sink, or to each subscriber's.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::RwLock;

use super::{
    envelope::{Envelope, Item},
    outcomes::Reporter,
    subscriptions::{Subscription, Subscriptions},
};
use crate::{
    access::Access,
    budget::{Charge, Pool, Share},
    directory::{Directory, Presence},
    mesh::{Mesh, Method, PeerEvent},
    model::{
        Address, Code, NodeId, UserId, json,
        live::{FrameOpening, MessageFrame, MessageKind},
    },
    sink::{Delivery, Failure, MessageRange, Outcome, Receipts},
    telemetry::{self, TraceSpan},
};

/// From this size on, a topic message is kept once for each user, and not copied for each subscriber.
const SHARED_BYTES: usize = 4 << 10;

pub struct Deliveries {
    mesh: Arc<Mesh>,
    directory: Arc<Directory>,
    access: Arc<Access>,
    subscriptions: Arc<Subscriptions>,
    /// By the senders' node.
    reporters: RwLock<HashMap<NodeId, Arc<dyn Receipts>>>,
}

/// Each subscriber's sink holds it until it has read the message, so all have when it is dropped.
struct TopicReceipt {
    reporter: Arc<dyn Receipts>,
    range: MessageRange,
    has_failed: AtomicBool,
}

impl Receipts for TopicReceipt {
    fn report(&self, _: MessageRange, outcome: Outcome) {
        if matches!(outcome, Outcome::Failed(_)) && !self.has_failed.swap(true, Relaxed) {
            self.reporter.report(self.range, Outcome::Failed(Failure::Unread));
        }
    }
}

impl Drop for TopicReceipt {
    fn drop(&mut self) {
        if !self.has_failed.load(Relaxed) {
            self.reporter.report(self.range, Outcome::Read);
        }
    }
}

/// Content that counts against a user's share until the last of its sinks has written it.
struct Charged {
    content: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.content
    }
}

/// One message of a record.
struct Arrival<'a> {
    opening: &'a FrameOpening,
    /// Whether it has come from another node.
    has_crossed: bool,
    traceparent: Option<&'a str>,
    content: &'a [u8],
    reporter: &'a Arc<dyn Receipts>,
    range: MessageRange,
}

impl Arrival<'_> {
    #[inline]
    fn span(&self, to: &str) -> Option<TraceSpan> {
        let parent = self.traceparent.filter(|parent| telemetry::is_recorded(parent))?;
        Some(TraceSpan::deliver(to, self.has_crossed, Some(parent)))
    }

    #[inline]
    fn deliver_to(&self, presence: &Presence) -> Result<(), Failure> {
        let (sink, to) = (&presence.connection.as_ref().ok_or(Failure::NoAddress)?.sink, presence.id().as_str());
        let span = self.span(to);
        let traceparent = span.as_ref().map_or(self.traceparent, TraceSpan::traceparent);
        let frame = MessageFrame { opening: self.opening, to, traceparent, content: self.content };
        let delivery = Delivery { frame, shared_content: None, receipts: self.reporter, range: self.range };
        sink.offer(delivery).inspect_err(|_| span.iter().for_each(|span| span.fail(&Code::RecipientBusy.because(""))))
    }
}

impl Deliveries {
    pub fn serve(mesh: Arc<Mesh>, directory: Arc<Directory>, access: Arc<Access>, subscriptions: Arc<Subscriptions>) {
        let deliveries = Arc::new(Self { mesh, directory, access, subscriptions, reporters: RwLock::default() });
        let this = deliveries.clone();
        deliveries.mesh.serve_bytes(Method::Deliver, move |node, record, _| this.receive(node, &record));
        let this = deliveries.clone();
        deliveries.mesh.events.add(move |event| {
            if let PeerEvent::Down(node) = event {
                this.reporters.write().remove(node);
            }
        });
    }

    fn receive(&self, node: NodeId, record: &[u8]) {
        if let Some(reporter) = self.reporters.read().get(&node) {
            return self.deliver(node, record, reporter);
        }
        let new = || Reporter::new(self.mesh.clone(), node) as Arc<dyn Receipts>;
        let reporter = self.reporters.write().entry(node).or_insert_with(new).clone();
        self.deliver(node, record, &reporter);
    }

    fn deliver(&self, node: NodeId, mut record: &[u8], reporter: &Arc<dyn Receipts>) {
        let Some(envelope) = Envelope::read(node, &mut record) else {
            return tracing::error!("cannot read a message from node {node}");
        };
        let Envelope { kind, from, generation, .. } = envelope;
        // What was held up on a socket that its agent has left must not arrive behind what the agent has sent since.
        let is_superseded = from.is_some_and(|from| self.directory.is_superseded(from.address, generation, from.id));
        let (opening, me) = (&FrameOpening::new(kind, from), self.mesh.me());
        let mut presence: Option<Arc<Presence>> = None;
        while let Some((item, content)) = Item::read(&mut record) {
            let (Item { recipient, traceparent, .. }, range) = (item, item.range());
            let arrival = Arrival { opening, has_crossed: node != me, traceparent, content, reporter, range };
            let delivered = if is_superseded {
                Err(Failure::Superseded)
            } else if kind == MessageKind::Topic {
                self.deliver_to_subscribers(&envelope, &arrival);
                Ok(())
            } else {
                if presence.as_ref().is_none_or(|last| last.address.key != recipient) {
                    presence = self.directory.at(Address { node: me, key: recipient });
                    presence.iter().for_each(|presence| self.directory.show_receiving(presence));
                }
                presence.as_ref().map_or(Err(Failure::NoAddress), |presence| arrival.deliver_to(presence))
            };
            if let Err(failure) = delivered {
                reporter.report(range, Outcome::Failed(failure));
            }
        }
    }

    fn deliver_to_subscribers(&self, envelope: &Envelope, arrival: &Arrival) {
        let &Arrival { opening, content: fields, reporter, range, .. } = arrival;
        reporter.report(range, Outcome::Written);
        let receipts: Arc<dyn Receipts> =
            Arc::new(TopicReceipt { reporter: reporter.clone(), range, has_failed: false.into() });
        let sender = envelope.from.and_then(|from| self.directory.entry(str::from_utf8(from.id).ok()?));
        let Some(sender) = sender.filter(|sender| sender.profile.incarnation <= envelope.generation) else {
            // It has been removed, so nobody can tell who may find it.
            return receipts.report(range, Outcome::Failed(Failure::Unread));
        };
        let span = arrival.span(envelope.topic);
        let traceparent = span.as_ref().map_or(arrival.traceparent, TraceSpan::traceparent);
        let content = Bytes::from([br#""topic":"#, json::encode(&envelope.topic).as_bytes(), b",", fields].concat());
        let mut by_user = HashMap::<UserId, Option<Bytes>>::default();
        self.subscriptions.for_each_local(envelope.topic, |subscription: &Arc<Subscription>| {
            subscription.deliver(|permit| {
                let Subscription { presence, who, topic, sink, .. } = &**subscription;
                if !self.access.admit_to_subscriber(permit, who, topic, &sender.profile).map_err(|_| Failure::Busy)? {
                    return Ok(None);
                }
                let mut shared_content = None;
                if content.len() >= SHARED_BYTES {
                    let shared = by_user.entry(who.user.clone()).or_insert_with(|| charged(&content, &sink.share()));
                    shared_content = Some(shared.clone().ok_or(Failure::Busy)?);
                }
                self.directory.show_receiving(presence);
                let frame = MessageFrame { opening, to: presence.id().as_str(), traceparent, content: &content };
                Ok(Some(Delivery { frame, shared_content, receipts: &receipts, range }))
            });
        });
    }
}

/// `None` if the user has no room for it.
fn charged(content: &Bytes, share: &Arc<Share>) -> Option<Bytes> {
    let charge = share.has_spare_room(Pool::Unread).then(|| share.charge(Pool::Unread, content.len()))?;
    Some(Bytes::from_owner(Charged { content: content.clone(), _charge: charge }))
}
