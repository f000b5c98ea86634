//! Durable messages, as they wait in a mailbox.

pub use a2a_router_protocol::ack::MessageOutcome;
use serde::{Deserialize, Serialize};

use super::{AgentKey, Timestamp, UserId};

/// It comes from the store's counter, so it also gives the order of delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MessageNumber(pub u64);

/// What a durable message's `messageId` is made from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MessageRef {
    pub number: MessageNumber,
    pub accepted_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StoredMessage {
    pub id: MessageNumber,
    pub mailbox: AgentKey,
    pub sender: UserId,
    /// The frame that the recipient gets.
    pub frame: String,
    pub accepted_at: Timestamp,
    /// The scoped idempotency key.
    pub key: Option<String>,
}
