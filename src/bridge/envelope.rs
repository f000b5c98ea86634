//! A live message between nodes. Its content crosses as the sender wrote it, and the recipient's node adds the names.

use bytes::{Buf, BufMut};

use crate::model::{
    Address, NodeId,
    live::{MessageFrame, MessageKind, Origin},
};

const HEAD_BYTES: usize = 55;

/// In place of a recipient's key, for a message to a topic.
pub const SUBSCRIBERS: [u8; 16] = [0; 16];

pub struct Envelope<'a> {
    pub kind: MessageKind,
    /// Rises among the messages from one node to one recipient.
    pub number: u64,
    pub is_awaited: bool,
    pub recipient: [u8; 16],
    pub from: Option<Origin<'a>>,
    /// That of the sender's registration.
    pub generation: u64,
    pub topic: &'a str,
    pub traceparent: Option<&'a str>,
}

impl<'a> Envelope<'a> {
    /// Gives `send` the record, in parts.
    #[inline]
    pub fn with_parts<T>(&self, content: [&str; 5], send: impl FnOnce(&[&[u8]]) -> T) -> T {
        let (id, key) = self.from.map_or((&[][..], [0; 16]), |from| (from.id, from.address.key));
        let (trace, mut head) = (self.traceparent.unwrap_or_default(), [0; HEAD_BYTES]);
        let mut out = &mut head[..];
        out.put_slice(&[self.kind as u8, self.is_awaited.into(), trace.len() as u8]);
        out.put_u16(id.len() as u16);
        out.put_u16(self.topic.len() as u16);
        out.put_u64(self.number);
        out.put_u64(self.generation);
        out.put_slice(&self.recipient);
        out.put_slice(&key);
        let [a, b, c, d, e] = content.map(str::as_bytes);
        send(&[&head, id, trace.as_bytes(), self.topic.as_bytes(), a, b, c, d, e])
    }

    /// Leaves the content in `record`.
    pub fn read(node: NodeId, record: &mut &'a [u8]) -> Option<Self> {
        let mut head = record.split_off(..HEAD_BYTES)?;
        let (kind, is_awaited, trace_bytes) = (head.get_u8(), head.get_u8() == 1, head.get_u8());
        let (id_bytes, topic_bytes, number, generation) =
            (head.get_u16(), head.get_u16(), head.get_u64(), head.get_u64());
        let (recipient, key) = (*head.first_chunk()?, *head.last_chunk()?);
        let id = record.split_off(..usize::from(id_bytes))?;
        let mut text =
            |length: usize| if length == 0 { Some("") } else { str::from_utf8(record.split_off(..length)?).ok() };
        let (trace, topic) = (text(trace_bytes.into())?, text(topic_bytes.into())?);
        Some(Self {
            kind: *MessageKind::ALL.get(usize::from(kind))?,
            number,
            is_awaited,
            recipient,
            from: (!id.is_empty()).then_some(Origin { id, address: Address { node, key } }),
            generation,
            topic,
            traceparent: (!trace.is_empty()).then_some(trace),
        })
    }

    pub fn frame<'b>(&'b self, to: &'b str, traceparent: Option<&'b str>, content: &'b [u8]) -> MessageFrame<'b> {
        MessageFrame { kind: self.kind, from: self.from, to, traceparent, content }
    }
}
