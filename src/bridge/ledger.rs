//! The live messages that this node has sent, and that their recipients have not read yet.
//!
//! They are kept on the sender's node, so that it can tell the sender even if the recipient's node dies.

use std::{
    collections::hash_map,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    time::Instant,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::{
    envelope::{Envelope, Item, SUBSCRIBERS},
    message::{Destination, Message},
    sender::Sender,
    unread::{Run, Tracked, Unread},
};
use crate::{
    directory::Presence,
    mesh::{self, Mesh, Method, Urgency},
    model::{Address, AgentId, Code, Error, NodeId, TopicName, agent::Profile, frame::Undelivered, live::MessageKind},
    monitor::{Content, Monitor},
    sink::{Failure, MessageRange, Outcome},
    telemetry::{METRICS, TraceSpan},
};

/// By the recipients' node.
const SHARDS: usize = 16;
/// Once the ledger holds this many runs for a node, a recipient there that is far behind gets no more.
const CROWDED_RUNS: usize = 256 << 10;
const FAR_BEHIND: usize = 1 << 10;

/// A message that may pass.
pub struct Outgoing<'a> {
    pub message: &'a Message<'a>,
    /// `None` for a topic's subscribers.
    pub to: Option<&'a Presence>,
    pub extra: Option<Box<Extra>>,
}

struct Entry {
    sender: Arc<Sender>,
    kind: MessageKind,
    is_by_address: bool,
    /// That of its command, as JSON, until that is answered.
    id: Option<SmolStr>,
    extra: Option<Box<Extra>>,
}

/// What few messages have.
#[derive(Default)]
pub struct Extra {
    pub span: Option<TraceSpan>,
    pub timed_from: Option<Instant>,
    pub preview: Option<Preview>,
    pub topic: Option<TopicName>,
    pub publication: Option<Arc<Publication>>,
}

/// For the chat, once the message has been written.
pub struct Preview {
    pub to: Arc<Profile>,
    pub content: Content,
}

/// A message to a topic that has an `id`. It is answered when it is dropped, which is once each node has passed it on.
pub struct Publication {
    pub sender: Arc<Sender>,
    pub id: SmolStr,
    pub failure: OnceLock<Error>,
}

impl Drop for Publication {
    fn drop(&mut self) {
        match self.failure.take() {
            None => self.sender.sink.acknowledge(Some(&self.id), MessageKind::Topic.name()),
            Some(error) => self.sender.refuse(MessageKind::Topic, Some(&self.id), None, error),
        }
    }
}

/// The messages to one address, or to one node's subscribers.
struct Channel {
    to: Option<AgentId>,
    unread: Unread<Entry>,
}

#[derive(Default)]
struct Shard {
    channels: HashMap<Address, Channel>,
    runs: usize,
    /// A new channel numbers from here on, so a late report about an earlier one matches nothing.
    sent: u64,
}

pub struct Ledger {
    mesh: Arc<Mesh>,
    monitor: Arc<Monitor>,
    shards: [Mutex<Shard>; SHARDS],
}

/// The failures that have no `id` to be told by. Those that are alike are told together, as a count.
#[derive(Default)]
struct Notices(HashMap<NoticeKey, Notice>);

#[derive(PartialEq, Eq, Hash)]
struct NoticeKey {
    sink: u64,
    kind: MessageKind,
    code: Code,
    names: Undelivered,
}

struct Notice {
    sender: Arc<Sender>,
    error: Error,
    count: u64,
}

impl Tracked for Entry {
    fn twin(&self) -> Self {
        Self { sender: self.sender.clone(), id: None, extra: None, ..*self }
    }
}

impl Outgoing<'_> {
    fn is_by_address(&self) -> bool {
        matches!(self.message.to, Destination::Address(_))
    }

    #[inline]
    fn item(&self, recipient: [u8; 16], number: u64) -> Item<'_> {
        let (message, extra) = (self.message, self.extra.as_deref());
        let span = extra.and_then(|extra| extra.span.as_ref());
        Item {
            recipient,
            number,
            is_awaited: message.id.is_some() || message.kind() == MessageKind::Resource,
            traceparent: span.map_or(message.traceparent, TraceSpan::traceparent),
        }
    }

    #[inline]
    fn entry(&mut self, sender: &Arc<Sender>) -> Entry {
        // A publication answers for all the nodes.
        let id = self.to.and(self.message.id).map(SmolStr::new);
        let (kind, is_by_address) = (self.message.kind(), self.is_by_address());
        Entry { sender: sender.clone(), kind, is_by_address, id, extra: self.extra.take() }
    }
}

impl Channel {
    /// Keeps a message under the next number.
    #[inline]
    fn keep(&mut self, sender: &Arc<Sender>, outgoing: &mut Outgoing) {
        let is_plain = outgoing.message.id.is_none() && outgoing.extra.is_none();
        let (kind, is_by_address) = (outgoing.message.kind(), outgoing.is_by_address());
        let is_like = |last: &Entry| {
            is_plain
                && Arc::ptr_eq(&last.sender, sender)
                && (last.kind, last.is_by_address) == (kind, is_by_address)
                && !last.is_acknowledged()
                && last.extra.is_none()
        };
        self.unread.push(is_like, || outgoing.entry(sender));
    }
}

impl Ledger {
    pub fn new(mesh: Arc<Mesh>, monitor: Arc<Monitor>) -> Self {
        Self { mesh, monitor, shards: Default::default() }
    }

    fn shard(&self, node: NodeId) -> &Mutex<Shard> {
        &self.shards[node.0 as usize % SHARDS]
    }

    /// Numbers and keeps messages of one kind, and sends them to `node` in one record. From here on, their sender hears
    /// of them through its sink.
    pub fn send(&self, sender: &Arc<Sender>, node: NodeId, messages: &mut [Outgoing]) {
        let Some(first) = messages.first().map(|first| first.message) else { return };
        let envelope = Envelope {
            kind: first.kind(),
            from: sender.origin(),
            generation: sender.profile().map_or(0, |profile| profile.generation),
            topic: if let Destination::Topic(topic) = first.to { topic.as_str() } else { "" },
        };
        let content_bytes = |outgoing: &Outgoing| outgoing.message.body.pieces().map(str::len).iter().sum::<usize>();
        let mut record = Vec::with_capacity(128 + messages.iter().map(|it| 32 + content_bytes(it)).sum::<usize>());
        envelope.write(&mut record);
        sender.unsettled.fetch_add(messages.len(), Relaxed);

        let mut failed = Vec::new();
        // Held until the record is on the link, so that messages leave in the order of their numbers.
        let mut shard = self.shard(node).lock();
        for alike in
            messages.chunk_by_mut(|one, next| one.to.map(std::ptr::from_ref) == next.to.map(std::ptr::from_ref))
        {
            let (Shard { channels, runs, sent }, to) = (&mut *shard, alike[0].to);
            let recipient = to.map_or(SUBSCRIBERS, |to| to.address.key);
            let new = || Channel { to: to.map(|to| to.id().clone()), unread: Unread::starting_at(*sent) };
            let channel = channels.entry(Address { node, key: recipient }).or_insert_with(new);
            let (runs_before, first) = (channel.unread.runs(), channel.unread.next_number());
            let is_refused = *runs > CROWDED_RUNS && runs_before > FAR_BEHIND && to.is_some();
            for outgoing in &mut *alike {
                if !is_refused {
                    let item = outgoing.item(recipient, channel.unread.next_number());
                    item.write(outgoing.message.body.pieces(), &mut record);
                }
                channel.keep(sender, outgoing);
            }
            (*runs, *sent) = (*runs + channel.unread.runs() - runs_before, *sent + alike.len() as u64);
            if is_refused {
                let range = MessageRange { recipient, first, last: first + alike.len() as u64 - 1, is_awaited: false };
                failed.push((range, Outcome::Failed(Failure::Busy)));
            }
        }
        let is_sent = self.mesh.send(node, Method::Deliver, &[&record], Urgency::Now, Some(&sender.share)).is_ok();
        if !is_sent {
            let mut unsent = &record[..];
            Envelope::read(node, &mut unsent);
            let ranges = std::iter::from_fn(|| Item::read(&mut unsent)).map(|(item, _)| item.range());
            failed.extend(ranges.map(|range| (range, Outcome::Failed(Failure::Unreachable))));
        }
        if !failed.is_empty() {
            let notices = self.apply(&mut shard, node, failed.into_iter());
            drop(shard);
            self.tell(notices);
        }
    }

    /// Takes what `node` says of messages to its agents.
    pub fn settle(&self, node: NodeId, outcomes: impl Iterator<Item = (MessageRange, Outcome)>) {
        let notices = self.apply(&mut self.shard(node).lock(), node, outcomes);
        self.tell(notices);
    }

    fn apply(
        &self,
        shard: &mut Shard,
        node: NodeId,
        outcomes: impl Iterator<Item = (MessageRange, Outcome)>,
    ) -> Notices {
        let (mut notices, mut written) = (Notices::default(), 0);
        for (MessageRange { recipient, first, last, .. }, outcome) in outcomes {
            let address = Address { node, key: recipient };
            let hash_map::Entry::Occupied(mut slot) = shard.channels.entry(address) else { continue };
            let Channel { to, unread } = slot.get_mut();
            shard.runs -= unread.runs();
            match outcome {
                Outcome::Written => unread.mark_written(first, last, |run| written += self.written(run)),
                Outcome::Read => unread.remove(first, last).for_each(drop),
                Outcome::Failed(failure) => {
                    unread.remove(first, last).for_each(|run| notices.fail(run, address, to.as_ref(), failure));
                }
            }
            shard.runs += unread.runs();
            if unread.runs() == 0 {
                slot.remove();
            }
        }
        METRICS.messages.inc_by(written);
        notices
    }

    /// All that `node` had not confirmed as read is in doubt.
    pub fn lose(&self, node: NodeId) {
        let (mut notices, mut shard) = (Notices::default(), self.shard(node).lock());
        let Shard { channels, runs, .. } = &mut *shard;
        for (address, Channel { to, mut unread }) in channels.extract_if(|address, _| address.node == node) {
            *runs -= unread.runs();
            unread.remove(0, u64::MAX).for_each(|run| notices.fail(run, address, to.as_ref(), Failure::NodeLost));
        }
        drop(shard);
        self.tell(notices);
    }

    /// Returns how many direct messages and resources that is.
    #[inline]
    fn written(&self, Run { count, entry, .. }: &mut Run<Entry>) -> u64 {
        let sender = &entry.sender;
        if entry.is_acknowledged() {
            sender.sink.acknowledge(entry.id.take().as_deref(), entry.kind.name());
        }
        sender.unsettled.fetch_sub(*count as usize, Relaxed);
        if let Some(extra) = &mut entry.extra {
            let Extra { timed_from, preview, topic, .. } = std::mem::take(&mut **extra);
            timed_from.iter().for_each(|began| METRICS.delivery_seconds.observe(began.elapsed().as_secs_f64()));
            if let Some(Preview { to, content }) = preview {
                self.monitor.show_message(entry.kind, sender.who(), sender.profile(), Some(&to), content);
                self.monitor.attend(sender.sink.id());
            }
            extra.topic = topic;
        }
        entry.extra.take_if(|extra| extra.topic.is_none());
        if entry.kind == MessageKind::Topic { 0 } else { u64::from(*count) }
    }

    fn tell(&self, Notices(notices): Notices) {
        for (NoticeKey { kind, code, names, .. }, Notice { sender, error, count }) in notices {
            self.monitor.log(kind.name(), sender.id(), Some(code));
            if count > 0 {
                sender.refuse(kind, None, Some(Undelivered { count, ..names }), error);
            }
        }
    }
}

impl Entry {
    /// Whether its sender gets an `ack`.
    fn is_acknowledged(&self) -> bool {
        self.id.is_some() || self.kind == MessageKind::Resource
    }

    fn fail_span(&self, error: &Error) {
        self.extra.iter().flat_map(|extra| &extra.span).for_each(|span| span.fail(error));
    }
}

impl Notices {
    fn fail(&mut self, run: Run<Entry>, address: Address, to: Option<&AgentId>, failure: Failure) {
        let Run { count, is_written, entry, .. } = run;
        let named = to.filter(|_| !entry.is_by_address);
        // Other nodes' subscribers may have had it.
        let failure = if to.is_none() && failure == Failure::Unreachable { Failure::NodeLost } else { failure };
        let (error, is_answered) = (error_of(failure, address, named), !is_written && entry.is_acknowledged());
        entry.fail_span(&error);
        let Entry { sender, kind, id, extra, .. } = entry;
        let Extra { topic, publication, .. } = extra.map(|extra| *extra).unwrap_or_default();
        if is_answered {
            sender.refuse(kind, id.as_deref(), None, error.clone());
        }
        publication.iter().for_each(|publication| _ = publication.failure.set(error.clone()));
        sender.unsettled.fetch_sub(if is_written { 0 } else { count as usize }, Relaxed);

        let address = address.to_string();
        let by_name = named.map_or(Destination::Address(&address), |id| Destination::Agent(id.as_str()));
        let names = topic.as_ref().map_or(by_name, Destination::Topic).undelivered(sender.id().map(AgentId::as_str));
        let key = NoticeKey { sink: sender.sink.id(), kind, code: error.code, names };
        self.0.entry(key).or_insert(Notice { sender, error, count: 0 }).count +=
            if is_answered || publication.is_some() { 0 } else { u64::from(count) };
    }
}

/// A sender that `named` an agent knows of no address, so to it a dead one means that the agent went down.
fn error_of(failure: Failure, address: Address, named: Option<&AgentId>) -> Error {
    match failure {
        Failure::Unread => Code::DeliveryUnknown.because("the recipient's socket closed before delivery was confirmed"),
        Failure::NodeLost => mesh::in_doubt(),
        Failure::Unreachable => mesh::unreachable(),
        Failure::Busy => Code::RecipientBusy.because("the recipient is not reading its messages fast enough"),
        Failure::Stalled => Code::RecipientBusy.because("the recipient stopped reading, and its socket was closed"),
        Failure::Superseded => Code::Forbidden.because("`from` has been started again since this was sent"),
        Failure::NoAddress => named.map_or_else(|| Error::unknown_address(address), Error::agent_offline),
    }
}
