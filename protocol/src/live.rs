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

/// A frame up to its recipient's id, which is the same for all that one agent sends of one kind.
#[derive(Debug)]
pub struct FrameOpening {
    kind: MessageKind,
    json: Vec<u8>,
}

impl FrameOpening {
    pub fn new(kind: MessageKind, from: Option<Origin>) -> Self {
        let mut json = Vec::with_capacity(256);
        let mut write = |pieces: &[&[u8]]| pieces.iter().for_each(|piece| json.extend_from_slice(piece));
        write(&[br#"{"type":""#, kind.name().as_bytes()]);
        if let Some(Origin { id, address }) = from {
            write(&[br#"","from":""#, &escaped(id), br#"","fromAddress":""#, &address.to_ascii()]);
        }
        write(&[if kind == MessageKind::Resource { br#"","target":""# } else { br#"","to":""# }]);
        Self { kind, json }
    }
}

/// What a recipient gets. All its bytes are UTF-8.
#[derive(Debug, Clone, Copy)]
pub struct MessageFrame<'a> {
    pub opening: &'a FrameOpening,
    pub to: &'a str,
    pub traceparent: Option<&'a str>,
    /// What the sender gave, as in `"text":"hi","data":{}}`, up to the frame's end.
    pub content: &'a [u8],
}

impl MessageFrame<'_> {
    /// Gives `use_pieces` the frame's JSON. For a topic, whose subscribers may share it, the last piece is `content`.
    #[inline]
    pub fn with_pieces<T>(&self, use_pieces: impl FnOnce(&[&[u8]]) -> T) -> T {
        let (opening, to) = (&self.opening.json, escaped(self.to.as_bytes()));
        let Some(trace) = self.traceparent.map(str::as_bytes) else {
            return use_pieces(&[opening, &to, b"\",", self.content]);
        };
        match self.content.strip_suffix(b"}").filter(|_| self.opening.kind != MessageKind::Topic) {
            Some(fields) => use_pieces(&[opening, &to, b"\",", fields, br#","traceparent":""#, trace, b"\"}"]),
            None => use_pieces(&[opening, &to, br#"","traceparent":""#, trace, b"\",", self.content]),
        }
    }

    pub fn to_json(self) -> String {
        String::from_utf8(self.with_pieces(|pieces| pieces.concat())).unwrap_or_default()
    }
}

/// An id within a JSON string. It has no control character.
#[inline]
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
                let opening = &FrameOpening::new(kind, from);
                let joined = MessageFrame { opening, to: id, traceparent, content: content.as_bytes() }.to_json();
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
            assert_eq!(Ack::pieces(id.map(Json::get), DIRECT).concat(), encode(&ack));
        }
    }
}
