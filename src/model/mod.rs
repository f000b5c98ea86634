//! Data and pure rules, with no I/O: the socket protocol's types, and what only the router needs.

pub mod a2a;
pub mod advice;
pub mod agent;
pub mod archive;
pub mod audit;
pub mod catalog;
pub mod credentials;
pub mod file;
pub mod json;
pub mod message;
pub mod query;
pub mod task;
pub mod text;
pub mod user;

pub use a2a_router_protocol::{
    Address, AgentId, AgentKey, Code, ContextId, DECISION_ADDRESS, DECISION_AGENT, Error, IdempotencyKey, MessageId,
    NodeId, Result, TaskId, Timestamp, TopicName, UserId, ack, command, excerpt, frame, limits, live, trace,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// An id as it stands in the path of a URL.
pub fn path_segment(id: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(id, RESERVED).to_string()
}
