//! The server side of RFC 6455 on a TCP stream that we own.
//!
//! Owning it lets a thread share one read buffer among its sockets, and lets whoever has a delivery write it
//! straight to the kernel. Frame headers are tungstenite's work.

mod decoder;
mod outbox;
pub mod wire;

pub use decoder::{Decoder, Incoming};
pub use outbox::{Outbox, coalesce};
use tokio_tungstenite::tungstenite::protocol::frame::{
    FrameHeader,
    coding::{Data, OpCode},
};

/// Why the router closes a socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Close {
    pub code: u16,
    pub reason: &'static str,
}

impl Close {
    pub const NORMAL: Self = Self { code: 1000, reason: "" };
    pub const PROTOCOL: Self = Self { code: 1002, reason: "the frame breaks RFC 6455" };
    pub const NOT_UTF8: Self = Self { code: 1007, reason: "the text is not UTF-8" };
    pub const DRAINING: Self = Self { code: 1012, reason: "the node is shutting down; reconnect" };
    pub const NO_TOKEN: Self = Self { code: 4001, reason: "no token was sent in time" };
    pub const SILENT: Self = Self { code: 4002, reason: "pings went unanswered" };
    pub const STALLED: Self = Self { code: 4003, reason: "the client stopped reading" };

    pub const REVOKED: Self = Self { code: 4004, reason: "the token or its user was revoked, expired or changed" };
    pub const ALL: [Self; 7] =
        [Self::PROTOCOL, Self::NOT_UTF8, Self::DRAINING, Self::NO_TOKEN, Self::SILENT, Self::STALLED, Self::REVOKED];
}

/// The bytes of a frame with a payload of `length`. A buffer of just the right size becomes `Bytes` for free.
pub fn text_frame_size(length: usize) -> usize {
    FrameHeader::default().len(length as u64) + length
}

fn put_header(out: &mut Vec<u8>, opcode: OpCode, length: usize) {
    out.reserve(text_frame_size(length));
    let header = FrameHeader { opcode, ..FrameHeader::default() };
    header.format(length as u64, out).expect("a Vec takes any write");
}

/// Appends one text frame, made of `pieces`.
pub fn put_text(out: &mut Vec<u8>, pieces: &[impl AsRef<[u8]>]) {
    put_header(out, OpCode::Data(Data::Text), pieces.iter().map(|piece| piece.as_ref().len()).sum());
    for piece in pieces {
        out.extend_from_slice(piece.as_ref());
    }
}

/// One text frame, ready to write.
pub fn text_frame(text: &str) -> bytes::Bytes {
    let mut frame = Vec::new();
    put_text(&mut frame, &[text]);
    frame.into()
}
