//! The relay for one agent. Each task runs by itself, and messages take turns, within a limit of bytes.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::{
    sync::{
        Notify,
        mpsc::{self, error::TrySendError},
    },
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    router::Router,
    task::{Given, RelayedTask},
};
use crate::{
    model::{
        AgentId, Code, MessageId, Result, TaskId,
        a2a::{Message, Operation, Part, Role, SendRequest, StreamEvent, TaskState, text_of},
        command::{Direct, MessageAck},
        frame::Frame,
        json::Json,
        limits,
    },
    outbound::a2a::Remote,
};

const FOLLOW_UPS: usize = 1000;
const RETRY: Duration = Duration::from_secs(2);
const MESSAGE_OVERHEAD: usize = 512;
/// The `data` of what a relay sends back, so that two relays do not answer each other for ever.
const RELAYED: &str = r#"{"relayed":true}"#;

/// A direct message or a resource.
pub struct Incoming {
    from: Option<AgentId>,
    /// Of a durable one.
    message_id: Option<MessageId>,
    parts: Vec<Part>,
    /// Called once the agent has had it. If the relay ends first, it is only dropped.
    pub on_done: Option<Box<dyn FnOnce() + Send>>,
}

impl Incoming {
    pub fn of(frame: Frame) -> Option<Self> {
        let (from, message_id, text, data) = match frame {
            Frame::Direct(it) => (Some(it.from), it.message_id, Some(it.text), it.data),
            Frame::Resource(it) => (it.from, it.message_id, None, Some(it.resource)),
            _ => return None,
        };
        let is_answer = data.as_ref().is_some_and(|data| data.get() == RELAYED);
        let parts = text.map(Part::text).into_iter().chain(data.map(Part::value)).collect();
        Some(Self { from: from.filter(|_| !is_answer), message_id, parts, on_done: None })
    }

    pub fn size(&self) -> usize {
        MESSAGE_OVERHEAD + self.parts.iter().map(Part::size).sum::<usize>()
    }
}

#[derive(Default)]
struct State {
    tasks: HashMap<TaskId, mpsc::Sender<Given>>,
    waiting: VecDeque<Incoming>,
    /// Of those that wait, and the one in progress.
    bytes: usize,
    durable: HashSet<MessageId>,
}

pub struct Relay {
    id: AgentId,
    router: Arc<dyn Router>,
    remote: Arc<Remote>,
    state: Mutex<State>,
    stop: CancellationToken,
    /// Notified when a message is done, and when the relay ends.
    pub changed: Notify,
}

impl Relay {
    pub fn new(id: AgentId, router: Arc<dyn Router>, remote: Remote) -> Arc<Self> {
        let (state, stop, changed) = Default::default();
        Arc::new(Self { id, router, remote: remote.into(), state, stop, changed })
    }

    /// Takes any frame for its agent.
    pub fn take(self: &Arc<Self>, frame: Frame) {
        match frame {
            Frame::Stopped(_) | Frame::Replaced(_) => self.stop(),
            Frame::TaskStart(task) => self.take_task(task.into()),
            Frame::TaskCancel(task) => self.take_task(task.into()),
            frame => match Incoming::of(frame) {
                Some(message) if self.backlog() < limits::UNREAD_BYTES => self.take_message(message),
                // A durable one that finds no room comes again.
                Some(Incoming { from: Some(from), message_id: None, .. }) => {
                    let (this, busy) = (self.clone(), Code::RecipientBusy.because("too many others are waiting"));
                    self.spawn(async move { this.answer(&from, Err(busy)).await });
                }
                _ => {}
            },
        }
    }

    /// Whoever calls this has seen to it that there is room.
    pub fn take_message(self: &Arc<Self>, message: Incoming) {
        let mut state = self.state.lock();
        // One that waits here for long may be delivered again meanwhile.
        if !self.is_running() || message.message_id.as_ref().is_some_and(|id| !state.durable.insert(id.clone())) {
            return;
        }
        if state.bytes == 0 {
            self.spawn(self.clone().pass_on_messages());
        }
        state.bytes += message.size();
        state.waiting.push_back(message);
    }

    /// The bytes of the messages that the agent has yet to take.
    pub fn backlog(&self) -> usize {
        self.state.lock().bytes
    }

    pub fn is_running(&self) -> bool {
        !self.stop.is_cancelled()
    }

    /// Drops all that is in progress.
    pub fn stop(&self) {
        self.stop.cancel();
        let waiting = std::mem::take(&mut self.state.lock().waiting);
        drop(waiting);
        self.changed.notify_waiters();
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    pub fn take_task(&self, given: Given) {
        let tasks = &mut self.state.lock().tasks;
        if tasks.len() == tasks.capacity() {
            tasks.retain(|_, task| !task.is_closed());
        }
        let first = match tasks.get(&given.task_id) {
            None => given,
            Some(task) => match task.try_send(given) {
                Ok(()) => return,
                Err(TrySendError::Closed(given)) => given,
                Err(TrySendError::Full(given)) => {
                    let task = task.clone();
                    return self.spawn(async move { _ = task.send(given).await });
                }
            },
        };
        let (task, inbox) = mpsc::channel(FOLLOW_UPS);
        tasks.insert(first.task_id.clone(), task);
        self.spawn(RelayedTask::run(self.router.clone(), self.remote.clone(), first, inbox));
    }

    /// A2A has only calls, so each message becomes one, and what the agent says goes back to the sender.
    async fn pass_on_messages(self: Arc<Self>) {
        loop {
            let Some(incoming) = self.state.lock().waiting.pop_front() else { return };
            let (size, Incoming { from, message_id, parts, on_done }) = (incoming.size(), incoming);
            let request =
                SendRequest { message: Message { parts, ..Message::text(Role::User, "") }, ..SendRequest::default() };
            let outcome = loop {
                match self.ask(&request).await {
                    Err(error) if error.code == Code::Unavailable && message_id.is_some() => sleep(RETRY).await,
                    outcome => break outcome,
                }
            };
            drop(request);
            if let Some(message_id) = message_id.clone() {
                _ = self.router.call(MessageAck { target: self.id.clone(), message_id }.into()).await;
            }
            if let Some(from) = from {
                self.answer(&from, outcome).await;
            }
            on_done.into_iter().for_each(|done| done());
            let mut state = self.state.lock();
            message_id.iter().for_each(|id| _ = state.durable.remove(id));
            state.bytes -= size;
            self.changed.notify_waiters();
            if state.bytes == 0 {
                return;
            }
        }
    }

    async fn ask(&self, request: &SendRequest) -> Result<String> {
        Ok(match self.remote.call(Operation::Send, request).await? {
            StreamEvent::Message(message) => text_of(&message.parts),
            StreamEvent::Task(task) if task.status.state == TaskState::Completed => task.text().unwrap_or_default(),
            StreamEvent::Task(task) => format!("{}: {}", task.status.state.name(), task.said().unwrap_or_default()),
            _ => String::new(),
        })
    }

    async fn answer(&self, to: &AgentId, outcome: Result<String>) {
        let mut text = outcome.unwrap_or_else(|error| format!("The message was not relayed: {error}"));
        if text.len() > limits::FRAME_BYTES {
            text = format!("The agent's answer was not relayed: it is larger than {} bytes", limits::FRAME_BYTES);
        }
        let data = serde_json::from_str::<Json>(RELAYED).ok();
        _ = self.router.call(Direct { data, ..Direct::new(&self.id, to, &text) }.into()).await;
    }
}
