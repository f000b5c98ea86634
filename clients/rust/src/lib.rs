//! A client of a2a-router that reconnects by itself, and registers its agents again. `examples/agent.rs` is a whole agent.

mod call;
mod connect;
mod driver;
mod events;
mod session;

use std::time::Duration;

pub use a2a_router_protocol as protocol;
pub use call::{Call, Request, Traced};
pub use connect::{Socket, open};
use driver::Driver;
pub use events::{Event, Events};
use protocol::{Error, Result, ack, agent::AgentSpec, command::AgentStart, json};
use session::Outgoing;
pub use session::lost;
use tokio::sync::{mpsc, oneshot};

const QUEUE: usize = 4096;

/// The socket closes when the last clone is dropped.
#[derive(Clone)]
pub struct Client(mpsc::Sender<Outgoing>);

impl Client {
    /// Connects to the first of `routers` that answers, and to the next whenever the socket is lost.
    /// Events must be taken as they come: while their queue is full, no answers arrive.
    pub async fn connect(routers: &[String], token: &str) -> Result<(Self, Events)> {
        let ((requests, requested), (sender, events)) = (mpsc::channel(QUEUE), events::channel());
        let driver = Driver::new(routers.to_vec(), token.to_owned(), sender);
        let socket = driver.connect().await?;
        tokio::spawn(driver.run(socket, requested));
        Ok((Self(requests), events))
    }

    /// Registers an agent, now and after each reconnection, when it also lists the tasks that it has not finished and
    /// renews its subscriptions. It stops doing so once the agent is stopped, removed or replaced.
    pub async fn start(&self, agent: AgentSpec) -> Result<ack::Started> {
        self.call(AgentStart { agent, running: None }).await
    }

    /// Sends a command, and returns its `ack`. While there is no socket, it waits for one.
    pub async fn call<R: Request>(&self, command: R) -> Result<R::Ack> {
        self.request(command).await.await
    }

    /// Queues a command, and returns its answer to await, so that many can be in flight in a known order.
    pub async fn request<R: Request>(&self, command: R) -> impl Future<Output = Result<R::Ack>> + use<R> {
        let (answer, answered) = oneshot::channel();
        match command.into_call() {
            Ok(call) => _ = self.0.send(Outgoing { call, answer: Some(answer) }).await,
            Err(error) => _ = answer.send(Err(error)),
        }
        async { json::parse(&answered.await.unwrap_or_else(|_| Err(lost()))?, "the ack") }
    }

    /// Sends a live message with no `id`. If the router cannot deliver it, the error comes as an event.
    pub async fn send(&self, command: impl Request) -> Result<()> {
        self.0.send(Outgoing { call: command.into_call()?, answer: None }).await.map_err(|_| lost())
    }

    /// Calls until the router gives an answer that trying again would not change. The command must be safe to repeat.
    pub async fn call_with_retry<R: Request + Clone>(&self, command: R) -> Result<R::Ack> {
        for failures in 0.. {
            match self.call(command.clone()).await {
                Err(Error { retry_after_ms: Some(ms), .. }) => {
                    tokio::time::sleep(Duration::from_millis(ms.into())).await
                }
                Err(error) if error.is_retryable() && !self.0.is_closed() => back_off(failures).await,
                answer => return answer,
            }
        }
        Err(lost())
    }
}

pub use driver::back_off;
