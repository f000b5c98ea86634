//! The task behind a client: it owns the socket, pairs answers with calls, and reconnects.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{
    SinkExt, StreamExt,
    future::join_all,
    stream::{SplitSink, SplitStream},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_util::sync::CancellationToken;

use super::{Event, Frame, Socket, is_retryable, lost, open};
use crate::{
    model::{Code, Error, Result, a2a::TaskState, json::Json, limits},
    queue::every,
};

const PING: Duration = Duration::from_secs(2);
/// A node that is paused or cut off closes nothing, so silence is the only sign.
const SILENCE: Duration = Duration::from_secs(7);
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5);

pub struct Request {
    pub command: Json,
    pub answer: Option<oneshot::Sender<Result<Value>>>,
}

/// Full jitter, so that a node's clients do not all come back at once.
pub async fn back_off(failures: u32) {
    sleep(LONGEST_BACK_OFF.min(FIRST_BACK_OFF * 2_u32.pow(failures.min(10))).mul_f64(rand::random())).await;
}

#[derive(Default)]
struct RuleSet {
    /// Each agent's profile, and the tasks that it is working on, with their attempts.
    agents: BTreeMap<String, (Option<Json>, BTreeMap<String, Value>)>,
    calls: BTreeMap<u64, Request>,
    numbered: u64,
}

pub struct Driver {
    routers: Vec<String>,
    next_router: AtomicUsize,
    token: String,
    events: mpsc::Sender<Event>,
    rule_set: Mutex<RuleSet>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Driver {
    pub fn new(routers: Vec<String>, token: String, events: mpsc::Sender<Event>) -> Self {
        Self { routers, next_router: AtomicUsize::new(0), token, events, rule_set: Mutex::default() }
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
            if !outcome.as_ref().is_err_and(is_retryable) {
                break;
            }
        }
        outcome
    }

    pub async fn run(self: Arc<Self>, mut socket: Socket, mut requests: mpsc::Receiver<Request>) {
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
            self.rule_set.lock().calls.clear();
            tracing::info!("lost the socket to the router; reconnecting");
            _ = self.events.send(Event::Disconnected).await;
            let mut failures = 0;
            (socket, again) = loop {
                back_off(failures).await;
                match self.connect().await {
                    Ok(socket) => break (socket, true),
                    Err(error) if is_retryable(&error) && !requests.is_closed() => failures += 1,
                    Err(error) => return tracing::error!("gave up reconnecting: {error}"),
                }
            };
        }
    }

    /// Ends well when the client has been dropped.
    async fn write(
        &self,
        mut sink: SplitSink<Socket, Message>,
        requests: &mut mpsc::Receiver<Request>,
        again: bool,
        draining: &CancellationToken,
    ) -> tungstenite::Result<()> {
        let (own, mut own_requests) = mpsc::channel(1);
        let mut registering = std::pin::pin!(self.register_again(own));
        let (mut pings, mut registered, mut batch) = (every(PING), !again, Vec::new());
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
                let Some(frame) = self.rule_set.lock().enter(request) else { continue };
                sink.feed(Message::text(frame)).await?;
            }
            sink.flush().await?;
        }
    }

    async fn register_again(&self, own: mpsc::Sender<Request>) {
        let register = async |id: String| {
            for failures in 0.. {
                let Some((agent, running)) = self.rule_set.lock().agents.get(&id).cloned() else { return };
                let (answer, answered) = oneshot::channel();
                let command =
                    json!({"type": "agent.start", "agent": agent, "running": running.keys().collect::<Vec<_>>()});
                _ = own.send(Request { command: Json::of(&command), answer: Some(answer) }).await;
                match answered.await.unwrap_or_else(|_| Err(lost())) {
                    Ok(_) => return,
                    Err(error) if is_retryable(&error) => back_off(failures).await,
                    Err(error) => return tracing::error!("cannot register `{id}` again: {error}"),
                }
            }
        };
        let ids: Vec<_> = self.rule_set.lock().agents.keys().cloned().collect();
        join_all(ids.into_iter().map(register)).await;
        tracing::info!("reconnected to the router");
        _ = self.events.send(Event::Reconnected).await;
    }

    async fn read(&self, mut stream: SplitStream<Socket>, draining: &CancellationToken) {
        while let Ok(Some(Ok(message))) = timeout(SILENCE, stream.next()).await {
            let Message::Text(text) = message else { continue };
            // This may be dropped at any wait, and a task must not be noted as running without being passed on.
            let place = self.events.reserve().await;
            let Ok(frame) = serde_json::from_str::<Value>(&text) else { continue };
            if frame["type"] == "node.draining" {
                draining.cancel();
            }
            let event = self.rule_set.lock().note(frame);
            if let (Some(value), Ok(place)) = (event, place) {
                place.send(Event::Frame(Frame { value, text }));
            }
        }
    }
}

impl RuleSet {
    /// Returns the frame to send. One that the router could not read gets its error here, since the router's would
    /// have no `id`.
    fn enter(&mut self, request: Request) -> Option<String> {
        if request.answer.is_none() {
            return Some(request.command.get().to_owned());
        }
        self.numbered += 1;
        let fields = request.command.get().strip_prefix('{').filter(|fields| fields.starts_with('"'));
        let refusal = match fields.map(|fields| format!(r#"{{"id":{},{fields}"#, self.numbered)) {
            None => Code::InvalidCommand.because("a command is a JSON object with a `type`"),
            Some(frame) if frame.len() > limits::FRAME_BYTES => {
                Code::TooLarge.because(format!("a frame is at most {} bytes", limits::FRAME_BYTES))
            }
            Some(frame) => {
                self.calls.insert(self.numbered, request);
                return Some(frame);
            }
        };
        _ = request.answer?.send(Err(refusal));
        None
    }

    /// Returns the frame unless it answers a call.
    fn note(&mut self, frame: Value) -> Option<Value> {
        let Some(Request { command, answer }) = frame["id"].as_u64().and_then(|id| self.calls.remove(&id)) else {
            self.follow(&frame);
            return Some(frame);
        };
        let outcome = if frame["type"] == "ack" {
            Ok(frame)
        } else {
            Err(serde_json::from_value(frame).unwrap_or_else(|_| lost()))
        };
        let command: Value = serde_json::from_str(command.get()).unwrap_or_default();
        let state = serde_json::from_value::<TaskState>(command["state"].clone());
        let is_settled = state.is_ok_and(TaskState::is_settled);
        match (command["type"].as_str(), &outcome) {
            (_, Err(error)) if is_retryable(error) => {}
            (_, Err(Error { code: Code::StaleAttempt, .. })) if self.is_running(&command) => {
                self.set_running(&command, false)
            }
            (Some("agent.start"), Ok(_)) => {
                self.agents.entry(text(&command["agent"]["id"])).or_default().0 = Some(Json::of(&command["agent"]))
            }
            (Some("agent.stop" | "agent.remove"), Ok(_)) => _ = self.agents.remove(&text(&command["target"])),
            (Some("a2a.processing.finish" | "a2a.task.reply"), Ok(ack)) => self.set_running(ack, false),
            (Some("a2a.task.update"), Ok(ack)) if is_settled => self.set_running(ack, false),
            _ => {}
        }
        _ = answer?.send(outcome);
        None
    }

    fn follow(&mut self, frame: &Value) {
        match frame["type"].as_str() {
            Some("a2a.processing.start") => self.set_running(frame, true),
            Some("a2a.task.cancel") => self.set_running(frame, false),
            Some("agent.replaced" | "agent.stopped") => _ = self.agents.remove(&text(&frame["target"])),
            _ => {}
        }
    }

    /// Whether a report is on the latest attempt that its agent was given.
    fn is_running(&self, report: &Value) -> bool {
        let tasks = self.agents.get(&text(&report["target"])).map(|(_, tasks)| tasks);
        tasks.and_then(|tasks| tasks.get(&text(&report["taskId"]))) == Some(&report["attempt"])
    }

    fn set_running(&mut self, about: &Value, running: bool) {
        let (agent, task) = (text(&about["target"]), text(&about["taskId"]));
        if running {
            // A task may come just before the answer to the agent's start.
            self.agents.entry(agent).or_default().1.insert(task, about["attempt"].clone());
        } else if let Some((_, tasks)) = self.agents.get_mut(&agent) {
            tasks.remove(&task);
        }
    }
}
