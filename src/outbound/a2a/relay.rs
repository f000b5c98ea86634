//! Stands on a socket for A2A agents that have a URL. `connect` and the registry both run this.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::mpsc::{self, error::TrySendError},
    task::JoinSet,
    time::sleep,
};

use super::{
    Remote,
    relayed::{Given, Relayed},
};
use crate::{
    client::{Client, Event},
    model::{
        Code, Result,
        a2a::{Message, Operation, Part, Role, SendRequest, StreamEvent, TaskState, text_of},
        json::Json,
    },
};

const QUEUE: usize = 1000;
const RETRY: Duration = Duration::from_secs(2);

/// A direct message or a resource.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Note {
    from: Option<String>,
    message_id: Option<String>,
    text: Option<String>,
    #[serde(alias = "resource")]
    data: Option<Json>,
}

/// What is in progress for one agent. It is all dropped when the agent is stopped, removed or replaced.
#[derive(Default)]
struct AgentRelay {
    work: JoinSet<()>,
    tasks: HashMap<String, mpsc::Sender<Given>>,
    notes: Option<mpsc::Sender<(Note, Arc<Remote>)>>,
}

/// Relays for the agents that `client` starts. `remote_of` says where one is. When one is stopped, removed or replaced,
/// `goes_on` says whether to go on with the others.
pub async fn relay(
    client: Client,
    mut events: mpsc::Receiver<Event>,
    remote_of: impl Fn(&str) -> Result<Remote>,
    goes_on: impl Fn() -> bool,
) {
    let mut agents = HashMap::<String, AgentRelay>::new();
    while let Some(event) = events.recv().await {
        let Event::Frame(frame) = event else { continue };
        let id = frame.get("target").unwrap_or(&frame["to"]).as_str().unwrap_or_default();
        match frame["type"].as_str() {
            Some("agent.stopped" | "agent.replaced") if goes_on() => _ = agents.remove(id),
            Some("agent.stopped" | "agent.replaced") => return,
            Some("a2a.message.direct" | "a2a.resource.deliver") => {
                if let (Ok(note), Ok(remote)) = (frame.parse(), remote_of(id)) {
                    agents.entry(id.to_owned()).or_default().take_note(&client, id, note, remote.into()).await;
                }
            }
            Some("a2a.processing.start" | "a2a.task.cancel") => {
                if let (Ok(given), Ok(remote)) = (frame.parse(), remote_of(id)) {
                    agents.entry(id.to_owned()).or_default().take_task(&client, given, remote.into()).await;
                }
            }
            _ => {}
        }
    }
}

impl AgentRelay {
    async fn take_note(&mut self, client: &Client, id: &str, note: Note, remote: Arc<Remote>) {
        let notes = self.notes.get_or_insert_with(|| {
            let (notes, noted) = mpsc::channel(QUEUE);
            self.work.spawn(pass_notes(client.clone(), id.to_owned(), noted));
            notes
        });
        // A durable one that finds no room comes again.
        if let Err(TrySendError::Full((Note { from: Some(from), message_id: None, .. }, _))) =
            notes.try_send((note, remote))
        {
            answer(client, id, &from, Err(Code::RecipientBusy.because(format!("{QUEUE} others are waiting")))).await;
        }
    }

    async fn take_task(&mut self, client: &Client, mut given: Given, remote: Arc<Remote>) {
        while self.work.try_join_next().is_some() {}
        if self.tasks.len() == self.tasks.capacity() {
            self.tasks.retain(|_, task| !task.is_closed());
        }
        if let Some(task) = self.tasks.get(&given.task_id) {
            let Err(mpsc::error::SendError(back)) = task.send(given).await else { return };
            given = back;
        }
        let (task, inbox) = mpsc::channel(QUEUE);
        self.tasks.insert(given.task_id.clone(), task);
        self.work.spawn(Relayed::run(client.clone(), remote, given, inbox));
    }
}

/// A2A has only calls, so each note becomes one, and what the agent says goes back to the sender.
async fn pass_notes(client: Client, id: String, mut notes: mpsc::Receiver<(Note, Arc<Remote>)>) {
    let mut confirmed = VecDeque::new();
    while let Some((Note { from, message_id, text, data }, remote)) = notes.recv().await {
        // One that waited here for long has been delivered again meanwhile.
        if message_id.as_ref().is_some_and(|message_id| confirmed.contains(message_id)) {
            continue;
        }
        let is_answer = data.as_ref().is_some_and(|data| data.get() == r#"{"relayed":true}"#);
        let parts = text.map(Part::text).into_iter().chain(data.map(Part::value)).collect();
        let message = Message { parts, ..Message::text(Role::User, "") };
        let outcome = loop {
            match ask(&remote, message.clone()).await {
                Err(error) if error.code == Code::Unavailable && message_id.is_some() => sleep(RETRY).await,
                outcome => break outcome,
            }
        };
        if let Some(message_id) = message_id {
            _ = client.call_with_retry(json!({"type": "a2a.message.ack", "target": id, "messageId": message_id})).await;
            confirmed.push_front(message_id);
            confirmed.truncate(2 * QUEUE);
        }
        if let Some(from) = from.filter(|_| !is_answer) {
            answer(&client, &id, &from, outcome).await;
        }
    }
}

async fn answer(client: &Client, id: &str, to: &str, outcome: Result<String>) {
    let text = outcome.unwrap_or_else(|error| format!("The message was not relayed: {error}"));
    client
        .send(json!({"type": "a2a.message.direct", "from": id, "to": to, "text": text, "data": {"relayed": true}}))
        .await;
}

async fn ask(remote: &Remote, message: Message) -> Result<String> {
    Ok(match remote.call(Operation::Send, SendRequest { message, ..SendRequest::default() }).await? {
        StreamEvent::Message(message) => text_of(&message.parts),
        StreamEvent::Task(task) if task.status.state == TaskState::Completed => task.text().unwrap_or_default(),
        StreamEvent::Task(task) => format!("{}: {}", task.status.state.name(), task.said().unwrap_or_default()),
        _ => String::new(),
    })
}
