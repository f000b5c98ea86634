//! A client of the socket protocol that reconnects by itself, and registers its agents again.

mod connect;
mod driver;

use std::sync::Arc;

pub use connect::{Socket, open};
use driver::{Driver, Request};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_tungstenite::tungstenite::Utf8Bytes;

use crate::model::{Code, Error, Result, json::Json};

const QUEUE: usize = 4096;

#[derive(Debug)]
pub enum Event {
    /// Any frame but the answer to a call.
    Frame(Frame),
    /// The socket was lost. Calls that had no answer have failed with `delivery_unknown`.
    Disconnected,
    /// There is a new socket, and the agents are registered on it, at new addresses.
    Reconnected,
}

/// It reads as a JSON value, and keeps its text, in which large integers are exact.
#[derive(Debug)]
pub struct Frame {
    value: Value,
    text: Utf8Bytes,
}

impl Frame {
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.text)
    }
}

impl std::ops::Deref for Frame {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.value
    }
}

/// The socket closes when the last clone is dropped.
#[derive(Clone)]
pub struct Client(mpsc::Sender<Request>);

impl Client {
    /// Connects to the first of `routers` that answers, and to the next whenever the socket is lost.
    /// Events must be taken as they come: while their queue is full, no answers arrive.
    pub async fn connect(routers: &[String], token: &str) -> Result<(Self, mpsc::Receiver<Event>)> {
        let ((requests, requested), (events, received)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
        let driver = Arc::new(Driver::new(routers.to_vec(), token.to_owned(), events));
        let socket = driver.connect().await?;
        tokio::spawn(driver.run(socket, requested));
        Ok((Self(requests), received))
    }

    /// Registers an agent, now and after each reconnection, when it also lists the tasks that it has not finished.
    /// It stops doing so once the agent is stopped, removed or replaced.
    pub async fn start(&self, agent: impl Serialize) -> Result<Value> {
        self.call(json!({"type": "agent.start", "agent": agent})).await
    }

    /// Sends a command, which must have no `id` of its own, and returns its `ack`. While there is no socket, it waits for one.
    pub async fn call(&self, command: impl Serialize) -> Result<Value> {
        self.request(command).await.await
    }

    /// Queues a command, and returns its answer to await, so that many can be in flight in a known order.
    pub async fn request<C: Serialize>(&self, command: C) -> impl Future<Output = Result<Value>> + use<C> {
        let (answer, answered) = oneshot::channel();
        _ = self.0.send(Request { command: Json::of(&command), answer: Some(answer) }).await;
        async { answered.await.unwrap_or_else(|_| Err(lost())) }
    }

    /// Sends a live direct message with no `id`. If it fails, the error comes as an event.
    pub async fn send(&self, command: impl Serialize) {
        _ = self.0.send(Request { command: Json::of(&command), answer: None }).await;
    }

    /// Calls until the router gives an answer that trying again would not change. The command must be safe to repeat.
    pub async fn call_with_retry(&self, command: impl Serialize) -> Result<Value> {
        for failures in 0.. {
            match self.call(&command).await {
                Err(Error { retry_after_ms: Some(ms), .. }) => {
                    tokio::time::sleep(std::time::Duration::from_millis(ms.into())).await
                }
                Err(error) if is_retryable(&error) && !self.0.is_closed() => driver::back_off(failures).await,
                answer => return answer,
            }
        }
        Err(lost())
    }
}

/// Whether trying again may help.
pub fn is_retryable(error: &Error) -> bool {
    matches!(error.code, Code::Unavailable | Code::DeliveryUnknown)
}

/// The error of a call whose socket was lost first.
pub fn lost() -> Error {
    Code::DeliveryUnknown.because("the socket was lost before the router answered")
}
