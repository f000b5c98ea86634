//! The one error type. Each edge maps it to its own form in one place.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidJson,
    InvalidCommand,
    UnknownCommand,
    InvalidRequest,
    Unauthorized,
    Forbidden,
    UnknownAgent,
    AgentOffline,
    UnknownAddress,
    RecipientBusy,
    DeliveryUnknown,
    UnknownMessage,
    UnknownTask,
    AmbiguousTask,
    StaleAttempt,
    TaskEnded,
    NotCancelable,
    UnsupportedContent,
    UnsupportedVersion,
    InvalidResponse,
    NotFound,
    AlreadyExists,
    TooLarge,
    QuotaExceeded,
    Blocked,
    #[serde(other)]
    Unavailable,
}

impl Code {
    pub fn name(self) -> String {
        super::json::Json::of(&self).as_text().unwrap_or_default()
    }

    pub fn because(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into(), retry_after_ms: None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// Past a quota on a rate, when to try again.
    #[serde(rename = "retryAfterMs", default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u32>,
}

impl Error {
    /// Whether trying again may help.
    pub fn is_retryable(&self) -> bool {
        matches!(self.code, Code::Unavailable | Code::DeliveryUnknown)
    }

    /// A field of a command is missing or wrong.
    pub fn field(name: impl Display, fault: impl Display) -> Self {
        Code::InvalidCommand.because(format!("`{name}`: {fault}"))
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Code::Unavailable.because(message)
    }

    pub fn unknown_agent(id: impl Display) -> Self {
        Code::UnknownAgent.because(format!("no agent `{id}` is registered"))
    }

    pub fn agent_offline(id: impl Display) -> Self {
        Code::AgentOffline.because(format!("agent `{id}` is down"))
    }

    pub fn unknown_address(address: impl Display) -> Self {
        Code::UnknownAddress
            .because(format!("no agent is at `{address}`; an address dies when its agent stops or starts again"))
    }

    pub fn unknown_task(id: impl Display) -> Self {
        Code::UnknownTask.because(format!("there is no task `{id}`"))
    }
}
