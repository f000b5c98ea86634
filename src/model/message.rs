//! Durable messages, as they wait in a mailbox.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{AgentKey, Timestamp, UserId};

/// It comes from the store's counter, so it also gives the order of delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MessageNumber(pub u64);

/// A durable message's `messageId`. A confirmed message leaves no trace, so the id carries the time that tells it
/// from one that is too old to know about.
#[derive(Debug, Clone, Copy, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct MessageId {
    pub message: MessageNumber,
    pub accepted_at: Timestamp,
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "msg_{:x}_{}", self.accepted_at.0, self.message.0)
    }
}

impl FromStr for MessageId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (time, message) = text.strip_prefix("msg_")?.split_once('_')?;
            Some(Self {
                message: MessageNumber(message.parse().ok()?),
                accepted_at: Timestamp(i64::from_str_radix(time, 16).ok()?),
            })
        };
        parse().ok_or("not the id of a durable message")
    }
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

/// What became of a durable message.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum MessageOutcome {
    Pending,
    Confirmed,
    Dropped { reason: String },
}

impl MessageOutcome {
    pub fn of(pending: bool, dropped_because: Option<String>) -> Self {
        dropped_because.map_or(if pending { Self::Pending } else { Self::Confirmed }, |reason| Self::Dropped { reason })
    }
}
