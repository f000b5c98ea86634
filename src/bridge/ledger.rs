//! The live messages that this node has sent, and that their recipients have not read yet.
//!
//! They are kept on the sender's node, so that it can tell the sender even if the recipient's node dies.

use std::{
    collections::{VecDeque, hash_map},
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    time::Instant,
};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{message::Destination, sender::Sender};
use crate::{
    model::{
        Address, AgentId, Code, Error, NodeId, Result, TopicName, agent::Profile, frame::Undelivered, json::Json,
        live::MessageKind,
    },
    monitor::{Content, Monitor},
    sink::{Failure, MessageRange, Outcome},
    telemetry::{METRICS, TraceSpan},
};

const SHARDS: usize = 16;
/// Once a shard holds this many messages, a recipient that is far behind gets no more.
const SHARD_ENTRIES: usize = 32 << 10;
const FAR_BEHIND: usize = 1 << 10;

pub struct Entry {
    pub sender: Arc<Sender>,
    pub kind: MessageKind,
    pub is_by_address: bool,
    /// That of its command.
    pub id: Option<Json>,
    pub extra: Option<Box<Extra>>,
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
    pub id: Json,
    pub failure: OnceLock<Error>,
}

impl Drop for Publication {
    fn drop(&mut self) {
        match self.failure.take() {
            None => self.sender.sink.acknowledge(Some(&self.id), MessageKind::Topic.name()),
            Some(error) => self.sender.refuse(MessageKind::Topic, Some(self.id.clone()), None, error),
        }
    }
}

struct Numbered {
    number: u64,
    is_written: bool,
    entry: Entry,
}

/// The messages to one address, or to one node's subscribers, by their numbers.
struct Channel {
    to: Option<AgentId>,
    messages: VecDeque<Numbered>,
}

#[derive(Default)]
struct Shard {
    channels: HashMap<Address, Channel>,
    entries: usize,
    last_number: u64,
}

pub struct Ledger {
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

impl Entry {
    /// Whether its sender gets an `ack`.
    pub fn is_acknowledged(&self) -> bool {
        self.id.is_some() || self.kind == MessageKind::Resource
    }
}

impl Ledger {
    pub fn new(monitor: Arc<Monitor>) -> Self {
        Self { monitor, shards: Default::default() }
    }

    fn shard(&self, address: Address) -> &Mutex<Shard> {
        &self.shards[usize::from(address.key[0]) % SHARDS]
    }

    /// Numbers a message, and keeps it if `transmit` sends it. Messages to one address leave in the order of their numbers.
    #[inline]
    pub fn send(
        &self,
        address: Address,
        to: Option<&AgentId>,
        entry: Entry,
        transmit: impl FnOnce(u64, &Entry) -> Result<()>,
    ) -> Result<()> {
        let Shard { channels, entries, last_number } = &mut *self.shard(address).lock();
        let is_far_behind = |channel: &Channel| channel.messages.len() > FAR_BEHIND && channel.to.is_some();
        if *entries > SHARD_ENTRIES && channels.get(&address).is_some_and(is_far_behind) {
            return Err(error_of(Failure::Busy, address, None));
        }
        *last_number += 1;
        transmit(*last_number, &entry).inspect_err(|error| entry.fail_span(error))?;
        entry.sender.unsettled.fetch_add(1, Relaxed);
        *entries += 1;
        let channel = channels.entry(address).or_insert_with(|| Channel { to: to.cloned(), messages: VecDeque::new() });
        channel.messages.push_back(Numbered { number: *last_number, is_written: false, entry });
        Ok(())
    }

    /// Takes what `node` says of messages to its agents.
    pub fn settle(&self, node: NodeId, outcomes: impl Iterator<Item = (MessageRange, Outcome)>) {
        let (mut notices, mut written) = (Notices::default(), 0);
        for (range, outcome) in outcomes {
            let address = Address { node, key: range.recipient };
            let Shard { channels, entries, .. } = &mut *self.shard(address).lock();
            let hash_map::Entry::Occupied(mut slot) = channels.entry(address) else { continue };
            let Channel { to, messages } = slot.get_mut();
            let start = messages.partition_point(|message| message.number < range.first);
            let count = messages.range(start..).take_while(|message| message.number <= range.last).count();
            let which = start..start + count;
            match outcome {
                Outcome::Written => messages.range_mut(which).for_each(|message| written += self.written(message)),
                Outcome::Read => messages.drain(which).for_each(drop),
                Outcome::Failed(failure) => {
                    messages.drain(which).for_each(|message| notices.fail(message, address, to.as_ref(), failure));
                }
            }
            *entries -= if outcome == Outcome::Written { 0 } else { count };
            if messages.is_empty() {
                slot.remove();
            }
        }
        METRICS.messages.inc_by(written);
        self.tell(notices);
    }

    /// All that `node` had not confirmed as read is in doubt.
    pub fn lose(&self, node: NodeId) {
        let mut notices = Notices::default();
        for shard in &self.shards {
            let Shard { channels, entries, .. } = &mut *shard.lock();
            for (address, Channel { to, messages }) in channels.extract_if(|address, _| address.node == node) {
                *entries -= messages.len();
                messages.into_iter().for_each(|message| notices.fail(message, address, to.as_ref(), Failure::NodeLost));
            }
        }
        self.tell(notices);
    }

    /// Returns how many direct messages and resources that is.
    #[inline]
    fn written(&self, Numbered { is_written, entry, .. }: &mut Numbered) -> u64 {
        *is_written = true;
        let sender = &entry.sender;
        if entry.is_acknowledged() {
            sender.sink.acknowledge(entry.id.take().as_ref(), entry.kind.name());
        }
        sender.unsettled.fetch_sub(1, Relaxed);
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
        u64::from(entry.kind != MessageKind::Topic)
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
    fn fail_span(&self, error: &Error) {
        self.extra.iter().flat_map(|extra| &extra.span).for_each(|span| span.fail(error));
    }
}

impl Notices {
    fn fail(&mut self, message: Numbered, address: Address, to: Option<&AgentId>, failure: Failure) {
        let Numbered { is_written, entry, .. } = message;
        let named = to.filter(|_| !entry.is_by_address);
        let (error, is_answered) = (error_of(failure, address, named), !is_written && entry.is_acknowledged());
        entry.fail_span(&error);
        let Entry { sender, kind, id, extra, .. } = entry;
        let Extra { topic, publication, .. } = extra.map(|extra| *extra).unwrap_or_default();
        if is_answered {
            sender.refuse(kind, id, None, error.clone());
        }
        publication.iter().for_each(|publication| _ = publication.failure.set(error.clone()));
        sender.unsettled.fetch_sub((!is_written).into(), Relaxed);

        let address = address.to_string();
        let by_name = named.map_or(Destination::Address(&address), |id| Destination::Agent(id.as_str()));
        let names = topic.as_ref().map_or(by_name, Destination::Topic).undelivered(sender.id().map(AgentId::as_str));
        let key = NoticeKey { sink: sender.sink.id(), kind, code: error.code, names };
        self.0.entry(key).or_insert(Notice { sender, error, count: 0 }).count +=
            u64::from(!is_answered && publication.is_none());
    }
}

/// A sender that `named` an agent knows of no address, so to it a dead one means that the agent went down.
fn error_of(failure: Failure, address: Address, named: Option<&AgentId>) -> Error {
    match failure {
        Failure::Unread => Code::DeliveryUnknown.because("the recipient's socket closed before delivery was confirmed"),
        Failure::NodeLost => {
            Code::DeliveryUnknown.because("contact with the recipient's node was lost before it confirmed")
        }
        Failure::Busy => Code::RecipientBusy.because("the recipient is not reading its messages fast enough"),
        Failure::Stalled => Code::RecipientBusy.because("the recipient stopped reading, and its socket was closed"),
        Failure::Superseded => Code::Forbidden.because("`from` has been started again since this was sent"),
        Failure::NoAddress => named.map_or_else(|| Error::unknown_address(address), Error::agent_offline),
    }
}
