//! What a client can send.

use serde::{Serialize, de::DeserializeOwned};

use crate::protocol::{
    Result,
    command::{Acknowledged, Command},
};

/// A command as it is sent, but for its `id`.
#[derive(Debug, Clone, Serialize)]
pub struct Call {
    #[serde(flatten)]
    pub command: Command,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
}

/// One of the types in [`crate::protocol::command`], the same in [`Traced`], or a command in JSON.
pub trait Request {
    type Ack: DeserializeOwned;

    fn into_call(self) -> Result<Call>;
}

impl<C: Acknowledged> Request for C {
    type Ack = C::Ack;

    fn into_call(self) -> Result<Call> {
        Ok(Call { command: self.into_command()?, traceparent: None })
    }
}

/// A command that goes on with a trace.
#[derive(Debug, Clone)]
pub struct Traced<C> {
    pub command: C,
    pub traceparent: Option<String>,
}

impl<C: Request> Request for Traced<C> {
    type Ack = C::Ack;

    fn into_call(self) -> Result<Call> {
        Ok(Call { traceparent: self.traceparent, ..self.command.into_call()? })
    }
}
