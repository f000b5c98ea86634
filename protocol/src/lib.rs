//! The socket protocol of a2a-router: commands, frames, ids and errors. There is no I/O here.
//!
//! A client sends a [`command::Command`], and gets one [`ack`] or error for it. All else that it gets is a [`frame::Frame`].

pub mod a2a;
pub mod ack;
pub mod advice;
pub mod agent;
pub mod command;
mod error;
pub mod frame;
mod ids;
pub mod json;
pub mod limits;
pub mod live;
mod time;
pub mod trace;

pub use error::{Code, Error, Result};
pub use ids::{
    Address, AgentId, AgentKey, ContextId, IdempotencyKey, InvalidId, MessageId, NodeId, TaskId, TopicName, UserId,
};
pub use time::Timestamp;

/// The reserved id of the Decision Agent.
pub const DECISION_AGENT: &str = "decision-agent";
/// Its fixed address.
pub const DECISION_ADDRESS: &str = "server://decision-agent";

/// The first `chars` characters of `text`.
pub fn excerpt(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}
