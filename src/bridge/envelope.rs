//! Live messages between nodes. One record has what a sender has just sent of one kind to one node: an envelope that
//! names the sender, and then the messages. Their content crosses as it was written, and the recipient's node adds the names.

use bytes::{Buf, BufMut};

use crate::{
    model::{
        Address, NodeId,
        live::{MessageKind, Origin},
    },
    sink::MessageRange,
};

const ENVELOPE_BYTES: usize = 29;
const ITEM_BYTES: usize = 30;

/// In place of a recipient's key, for a message to a topic.
pub const SUBSCRIBERS: [u8; 16] = [0; 16];

pub struct Envelope<'a> {
    pub kind: MessageKind,
    pub from: Option<Origin<'a>>,
    /// That of the sender's registration.
    pub generation: u64,
    pub topic: &'a str,
}

/// What precedes each message's content.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub recipient: [u8; 16],
    /// Rises among the messages from one node to one recipient.
    pub number: u64,
    pub is_awaited: bool,
    pub traceparent: Option<&'a str>,
}

#[inline]
fn take_text<'a>(record: &mut &'a [u8], length: usize) -> Option<&'a str> {
    if length == 0 { Some("") } else { str::from_utf8(record.split_off(..length)?).ok() }
}

impl<'a> Envelope<'a> {
    pub fn write(&self, record: &mut Vec<u8>) {
        let (id, key) = self.from.map_or((&[][..], [0; 16]), |from| (from.id, from.address.key));
        let mut head = [0; ENVELOPE_BYTES];
        let mut out = &mut head[..];
        out.put_u8(self.kind as u8);
        out.put_u16(id.len() as u16);
        out.put_u16(self.topic.len() as u16);
        out.put_u64(self.generation);
        out.put_slice(&key);
        [&head, id, self.topic.as_bytes()].into_iter().for_each(|part| record.extend_from_slice(part));
    }

    /// Leaves the messages in `record`.
    pub fn read(node: NodeId, record: &mut &'a [u8]) -> Option<Self> {
        let mut head = record.split_off(..ENVELOPE_BYTES)?;
        let (kind, id_bytes, topic_bytes, generation) = (head.get_u8(), head.get_u16(), head.get_u16(), head.get_u64());
        let (address, id) = (Address { node, key: *head.first_chunk()? }, record.split_off(..usize::from(id_bytes))?);
        Some(Self {
            kind: *MessageKind::ALL.get(usize::from(kind))?,
            from: (!id.is_empty()).then_some(Origin { id, address }),
            generation,
            topic: take_text(record, topic_bytes.into())?,
        })
    }
}

impl<'a> Item<'a> {
    #[inline]
    pub fn range(&self) -> MessageRange {
        MessageRange { recipient: self.recipient, first: self.number, last: self.number, is_awaited: self.is_awaited }
    }

    #[inline]
    pub fn write(&self, content: [&str; 5], record: &mut Vec<u8>) {
        let (trace, mut head) = (self.traceparent.unwrap_or_default(), [0; ITEM_BYTES]);
        let mut out = &mut head[..];
        out.put_slice(&[self.is_awaited.into(), trace.len() as u8]);
        out.put_u32(content.iter().map(|piece| piece.len() as u32).sum());
        out.put_u64(self.number);
        out.put_slice(&self.recipient);
        record.extend_from_slice(&head);
        let pieces = [trace].into_iter().chain(content).filter(|piece| !piece.is_empty());
        pieces.for_each(|piece| record.extend_from_slice(piece.as_bytes()));
    }

    /// The next message, and its content.
    #[inline]
    pub fn read(record: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut head = record.split_off(..ITEM_BYTES)?;
        let (is_awaited, trace_bytes, content_bytes) = (head.get_u8() == 1, head.get_u8(), head.get_u32());
        let (number, recipient) = (head.get_u64(), *head.first_chunk()?);
        let traceparent = Some(take_text(record, trace_bytes.into())?).filter(|trace| !trace.is_empty());
        Some((Self { recipient, number, is_awaited, traceparent }, record.split_off(..content_bytes as usize)?))
    }
}
