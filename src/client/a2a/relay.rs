//! Stands on a socket for an A2A agent that has a URL. `connect` and the registry both run this.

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

/// Relays for agent `id`, which `client` has started, until it is stopped, removed or replaced.
pub async fn relay(client: Client, mut events: mpsc::Receiver<Event>, id: &str, remote: Remote) {
    let (remote, mut work, mut open) =
        (Arc::new(remote), JoinSet::new(), HashMap::<String, mpsc::Sender<Given>>::new());
    let (notes, noted) = mpsc::channel(QUEUE);
    work.spawn(pass_notes(client.clone(), id.to_owned(), remote.clone(), noted));
    while let Some(event) = events.recv().await {
        let Event::Frame(frame) = event else { continue };
        match frame["type"].as_str() {
            Some("agent.stopped" | "agent.replaced") => return,
            Some("a2a.message.direct" | "a2a.resource.deliver") => {
                let Ok(note) = frame.parse() else { continue };
                // A durable one that finds no room comes again.
                if let Err(TrySendError::Full(Note { from: Some(from), message_id: None, .. })) = notes.try_send(note) {
                    answer(&client, id, &from, Err(Code::RecipientBusy.because(format!("{QUEUE} others are waiting"))))
                        .await;
                }
            }
            Some("a2a.processing.start" | "a2a.task.cancel") => {
                let Ok(mut given) = frame.parse::<Given>() else { continue };
                while work.try_join_next().is_some() {}
                if open.len() == open.capacity() {
                    open.retain(|_, task| !task.is_closed());
                }
                if let Some(task) = open.get(&given.task_id) {
                    let Err(mpsc::error::SendError(back)) = task.send(given).await else { continue };
                    given = back;
                }
                let (task, inbox) = mpsc::channel(QUEUE);
                open.insert(given.task_id.clone(), task);
                work.spawn(Relayed::run(client.clone(), remote.clone(), given, inbox));
            }
            _ => {}
        }
    }
}

/// A2A has only calls, so each note becomes one, and what the agent says goes back to the sender.
async fn pass_notes(client: Client, id: String, remote: Arc<Remote>, mut notes: mpsc::Receiver<Note>) {
    let mut confirmed = VecDeque::new();
    while let Some(Note { from, message_id, text, data }) = notes.recv().await {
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
            _ = client.insist(json!({"type": "a2a.message.ack", "target": id, "messageId": message_id})).await;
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
