//! The task behind a client: it owns the socket, pairs answers with calls, and reconnects.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures_util::{
    SinkExt, StreamExt,
    future::join_all,
    stream::{SplitSink, SplitStream},
};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::{MissedTickBehavior, interval, sleep, timeout},
};
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_util::sync::CancellationToken;

use crate::{
    call::Call,
    connect::{Socket, open},
    events::{Event, EventSender},
    protocol::{AgentId, Error, Result, frame::Frame},
    session::{Outgoing, Session, lost},
};

const PING: Duration = Duration::from_secs(2);
/// A node that is paused or cut off closes nothing, so silence is the only sign.
const SILENCE: Duration = Duration::from_secs(7);
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5);

/// Full jitter, so that a node's clients do not all come back at once.
pub async fn back_off(failures: u32) {
    sleep(LONGEST_BACK_OFF.min(FIRST_BACK_OFF * 2_u32.pow(failures.min(10))).mul_f64(rand::random())).await;
}

pub(crate) struct Driver {
    routers: Vec<String>,
    next_router: AtomicUsize,
    token: String,
    events: EventSender,
    session: Mutex<Session>,
}

impl Driver {
    pub fn new(routers: Vec<String>, token: String, events: EventSender) -> Self {
        Self { routers, next_router: AtomicUsize::new(0), token, events, session: Mutex::default() }
    }

    /// Tries each router once.
    pub async fn connect(&self) -> Result<Socket> {
        let mut outcome = Err(Error::unavailable("no router was named"));
        for _ in &self.routers {
            outcome = open(
                &self.routers[self.next_router.fetch_add(1, Relaxed) % self.routers.len()],
                Some(&self.token),
                false,
            )
            .await;
            if !outcome.as_ref().is_err_and(Error::is_retryable) {
                break;
            }
        }
        outcome
    }

    pub async fn run(self, mut socket: Socket, mut requests: mpsc::Receiver<Outgoing>) {
        let mut again = false;
        loop {
            let ((sink, stream), draining) = (socket.split(), CancellationToken::new());
            tokio::select! {
                () = self.read(stream, &draining) => {}
                written = self.write(sink, &mut requests, again, &draining) => {
                    if written.is_ok() {
                        return;
                    }
                }
            }
            self.session.lock().fail_calls();
            tracing::info!("lost the socket to the router; reconnecting");
            self.events.send(0, || Some(Event::Disconnected)).await;
            let mut failures = 0;
            (socket, again) = loop {
                back_off(failures).await;
                match self.connect().await {
                    Ok(socket) => break (socket, true),
                    Err(error) if error.is_retryable() && !requests.is_closed() => failures += 1,
                    Err(error) => return tracing::error!("gave up reconnecting: {error}"),
                }
            };
        }
    }

    /// Ends well when the client has been dropped.
    async fn write(
        &self,
        mut sink: SplitSink<Socket, Message>,
        requests: &mut mpsc::Receiver<Outgoing>,
        again: bool,
        draining: &CancellationToken,
    ) -> tungstenite::Result<()> {
        let (own, mut own_requests) = mpsc::channel(1);
        let mut registering = std::pin::pin!(self.register_again(own));
        let (mut pings, mut registered, mut batch) = (interval(PING), !again, Vec::new());
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = pings.tick() => sink.feed(Message::Ping(Default::default())).await?,
                // What is asked of a node that is going away would be in doubt, so it waits for the next one.
                () = draining.cancelled() => std::future::pending().await,
                () = &mut registering, if !registered => registered = true,
                Some(request) = own_requests.recv() => batch.push(request),
                count = requests.recv_many(&mut batch, 256), if registered => {
                    if count == 0 {
                        return sink.close().await.or(Ok(()));
                    }
                }
            }
            for request in batch.drain(..) {
                let Some(frame) = self.session.lock().begin_call(request) else { continue };
                sink.feed(Message::text(frame)).await?;
            }
            sink.flush().await?;
        }
    }

    async fn register_again(&self, own: mpsc::Sender<Outgoing>) {
        let send = async |command| {
            let (answer, answered) = oneshot::channel();
            _ = own.send(Outgoing { call: Call { command, traceparent: None }, answer: Some(answer) }).await;
            answered.await.unwrap_or_else(|_| Err(lost())).map(drop)
        };
        let restore = async |id: &AgentId| {
            let commands = self.session.lock().restoring(id);
            // The router has an agent's other commands wait for its start.
            join_all(commands.into_iter().map(send)).await.into_iter().collect::<Result<()>>()
        };
        let register = async |id: AgentId| {
            for failures in 0.. {
                match restore(&id).await {
                    Ok(()) => return,
                    Err(error) if error.is_retryable() || error.retry_after_ms.is_some() => back_off(failures).await,
                    Err(error) => return tracing::error!("cannot register `{id}` again: {error}"),
                }
            }
        };
        let ids = self.session.lock().agent_ids();
        join_all(ids.into_iter().map(register)).await;
        tracing::info!("reconnected to the router");
        self.events.send(0, || Some(Event::Reconnected)).await;
    }

    async fn read(&self, mut stream: SplitStream<Socket>, draining: &CancellationToken) {
        while let Ok(Some(Ok(message))) = timeout(SILENCE, stream.next()).await {
            let Message::Text(text) = message else { continue };
            let size = text.len();
            let receive = || {
                let frame = self.session.lock().receive(text)?;
                if matches!(frame, Frame::Draining) {
                    draining.cancel();
                }
                Some(Event::Frame(frame))
            };
            self.events.send(size, receive).await;
        }
    }
}
