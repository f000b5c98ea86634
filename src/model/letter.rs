//! Durable messages, as they wait in a mailbox.

use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, serde_as};

use super::{AgentKey, Timestamp, UserId};

/// A durable message's `messageId`. It comes from the store's counter, so it also gives the order of delivery.
#[serde_as]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LetterId(#[serde_as(as = "DisplayFromStr")] pub u64);

#[derive(Debug, Clone, PartialEq)]
pub struct Letter {
    pub id: LetterId,
    pub mailbox: AgentKey,
    pub sender: UserId,
    /// The frame that the recipient gets.
    pub frame: String,
    pub accepted_at: Timestamp,
    /// The scoped idempotency key.
    pub key: Option<String>,
}

/// What became of a durable message.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum Fate {
    Pending,
    Confirmed,
    Dropped { reason: String },
}

impl Fate {
    pub fn of(pending: bool, dropped_because: Option<String>) -> Self {
        dropped_because.map_or(if pending { Self::Pending } else { Self::Confirmed }, |reason| Self::Dropped { reason })
    }
}
