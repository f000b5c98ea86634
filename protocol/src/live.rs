//! The frame of a message, joined from pieces that are JSON already. Serialising would be most of the router's work on it.

use std::borrow::Cow;

use super::{
    Address,
    command::{DIRECT, PUBLISH, RESOURCE},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum MessageKind {
    Direct,
    Resource,
    Topic,
}

impl MessageKind {
    pub const ALL: [Self; 3] = [Self::Direct, Self::Resource, Self::Topic];

    /// The `type` of its command, and of its frame.
    pub fn name(self) -> &'static str {
        [DIRECT, RESOURCE, PUBLISH][self as usize]
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Origin<'a> {
    pub id: &'a [u8],
    pub address: Address,
}

/// What a recipient gets. All its bytes are UTF-8.
#[derive(Debug, Clone, Copy)]
pub struct MessageFrame<'a> {
    pub kind: MessageKind,
    pub from: Option<Origin<'a>>,
    pub to: &'a str,
    pub traceparent: Option<&'a str>,
    /// What the sender gave, as in `"text":"hi","data":{}}`, up to the frame's end.
    pub content: &'a [u8],
}

impl MessageFrame<'_> {
    /// Gives `use_pieces` the frame's JSON. For a topic, whose subscribers may share it, the last piece is `content`.
    #[inline]
    pub fn with_pieces<T>(&self, use_pieces: impl FnOnce(&[&[u8]]) -> T) -> T {
        let (opening, to_key): (&[u8], &[u8]) = match (self.kind, self.from) {
            (MessageKind::Direct, _) => (br#"{"type":"a2a.message.direct","from":""#, br#"","to":""#),
            (MessageKind::Topic, _) => (br#"{"type":"a2a.topic.publish","from":""#, br#"","to":""#),
            (MessageKind::Resource, Some(_)) => (br#"{"type":"a2a.resource.deliver","from":""#, br#"","target":""#),
            (MessageKind::Resource, None) => (br#"{"type":"a2a.resource.deliver","target":""#, b""),
        };
        let (to, address) = (escaped(self.to.as_bytes()), self.from.map(|from| from.address.to_ascii()));
        let from = escaped(self.from.map_or(b"", |from| from.id));
        let (address_key, address): (&[u8], &[u8]) =
            address.as_ref().map_or((b"", b""), |it| (br#"","fromAddress":""#, it));
        let head = [opening, &from, address_key, address, to_key, &to, b"\","];
        let Some(trace) = self.traceparent.map(str::as_bytes) else {
            let [a, b, c, d, e, f, g] = head;
            return use_pieces(&[a, b, c, d, e, f, g, self.content]);
        };
        let tail: [&[u8]; 4] = match (self.kind, self.content.strip_suffix(b"}")) {
            (MessageKind::Topic, _) | (_, None) => [br#""traceparent":""#, trace, b"\",", self.content],
            (_, Some(fields)) => [fields, br#","traceparent":""#, trace, b"\"}"],
        };
        use_pieces(&[&head[..], &tail].concat())
    }

    pub fn to_json(self) -> String {
        String::from_utf8(self.with_pieces(|pieces| pieces.concat())).unwrap_or_default()
    }
}

/// An id within a JSON string. It has no control character.
fn escaped(id: &[u8]) -> Cow<'_, [u8]> {
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\\');
    // With no early exit, the compiler checks many bytes at a time.
    if !id.iter().fold(false, |found, byte| found | is_special(byte)) {
        return id.into();
    }
    id.iter().flat_map(|byte| is_special(byte).then_some(b'\\').into_iter().chain([*byte])).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        NodeId,
        ack::{Ack, Done},
        frame::Frame,
        json::{Json, encode},
    };

    #[test]
    fn joined_frames_say_the_same_as_typed_ones() {
        let (id, address) = (r#"a "ñ" \"#, Address::generate(NodeId(7)));
        let from = Some(Origin { id: id.as_bytes(), address });
        for (kind, from, content) in [
            (MessageKind::Direct, from, r#""text":"hi","data":[1]}"#),
            (MessageKind::Topic, from, r#""topic":"news","text":"hi"}"#),
            (MessageKind::Resource, from, r#""resource":{}}"#),
            (MessageKind::Resource, None, r#""resource":{}}"#),
        ] {
            for traceparent in [None, Some("00-1-2-01")] {
                let joined = MessageFrame { kind, from, to: id, traceparent, content: content.as_bytes() }.to_json();
                let joined_value: Value = serde_json::from_str(&joined).unwrap();
                assert_eq!(json!(Frame::parse(&joined).unwrap()), joined_value);
                assert_eq!(
                    (&joined_value["type"], &joined_value["from"]),
                    (&json!(kind.name()), &json!(from.and(Some(id))))
                );
            }
        }
        for id in [None, Some(&Json::of(&"7"))] {
            let ack = Ack { id, command: DIRECT, fields: Done {} };
            assert_eq!(ack.pieces().concat(), encode(&ack));
        }
    }
}
