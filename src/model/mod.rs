//! Data and pure rules, with no I/O: ids, commands, frames, profiles, tasks and errors.

pub mod a2a;
pub mod advice;
pub mod agent;
pub mod archive;
pub mod audit;
pub mod catalog;
pub mod command;
pub mod credentials;
mod error;
pub mod frame;
mod ids;
pub mod json;
pub mod limits;
pub mod message;
pub mod query;
pub mod task;
pub mod text;
mod time;
pub mod user;

pub use error::{Code, Error, Result};
pub use ids::{Address, AgentId, AgentKey, ContextId, IdempotencyKey, NodeId, TaskId, UserId};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use time::Timestamp;

/// The reserved id of the Decision Agent.
pub const DECISION_AGENT: &str = "decision-agent";
/// Its fixed address.
pub const DECISION_ADDRESS: &str = "server://decision-agent";

/// The first `chars` characters of `text`.
pub fn excerpt(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}

/// An id as it stands in the path of a URL.
pub fn path_segment(id: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(id, RESERVED).to_string()
}
