//! The server side of RFC 6455 on a TCP stream that we own.
//!
//! Owning it lets a thread share one read buffer among its sockets, and lets whoever has a delivery write it
//! straight to the kernel. Frame headers are tungstenite's work.

mod decoder;
mod outbox;
mod ping_allowance;
mod read_tracker;
pub mod wire;
mod write_queue;

pub use decoder::{Decoder, Incoming, Partial};
pub use outbox::Outbox;
pub use read_tracker::Reading;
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
    /// A client's, when a frame is larger than it takes.
    pub const TOO_BIG: u16 = 1009;
    pub const DRAINING: Self = Self { code: 1012, reason: "the node is shutting down; reconnect" };
    pub const NO_TOKEN: Self = Self { code: 4001, reason: "no token was sent in time" };
    pub const SILENT: Self = Self { code: 4002, reason: "pings went unanswered" };
    pub const STALLED: Self = Self { code: 4003, reason: "the client stopped reading" };

    pub const REVOKED: Self = Self { code: 4004, reason: "the token or its user was revoked, expired or changed" };
    pub const ALL: [Self; 7] =
        [Self::PROTOCOL, Self::NOT_UTF8, Self::DRAINING, Self::NO_TOKEN, Self::SILENT, Self::STALLED, Self::REVOKED];
}
