//! A relay's way to the router.

use a2a_router_client::Client;
use async_trait::async_trait;

use crate::model::{Code, Result, command::Command};

#[async_trait]
pub trait Router: Send + Sync {
    /// Makes a report, a confirmation or a live message of the agent's. Only a message is not tried again.
    async fn call(&self, command: Command) -> Result<()>;
}

#[async_trait]
impl Router for Client {
    async fn call(&self, command: Command) -> Result<()> {
        match command {
            Command::TaskUpdate(it) => self.call_with_retry(it).await.map(drop),
            Command::TaskReply(it) => self.call_with_retry(it).await.map(drop),
            Command::MessageAck(it) => self.call_with_retry(it).await.map(drop),
            Command::Direct(it) => self.send(it).await,
            _ => Err(unsupported()),
        }
    }
}

pub fn unsupported() -> crate::model::Error {
    Code::UnknownCommand.because("a relay makes no such command")
}
