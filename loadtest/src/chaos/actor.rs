//! One client of a chaos run. It writes live and durable messages to the next, gives out tasks, and works on them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use a2a_router::model::Code;
use a2a_router_client::{Client, Event};
use a2a_router_protocol::TaskId;
use anyhow::Result;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    history::{Answer, History, Notice, Received, Sent},
    starting_at,
    streamed::StreamedTask,
};

pub const ACTORS: usize = 12;
const TICK: Duration = Duration::from_millis(20);
const DURABLE_BURST: u64 = 10;
/// Every actor is one of its replicas.
const POOL: &str = "pool";

pub struct Scenario {
    pub began: std::time::Instant,
    pub history: Mutex<History>,
    /// By idempotency key.
    pub streams: Mutex<BTreeMap<String, StreamedTask>>,
    /// Cancelled when no more is to be sent.
    pub stop: CancellationToken,
    /// The senders, and the answers that they await.
    pub sending: TaskTracker,
    pub messages_per_second: u32,
    pub tasks_per_second: u32,
}

impl Scenario {
    /// Returns whether more is to be sent.
    pub async fn rest(&self, span: Duration) -> bool {
        self.stop.run_until_cancelled(sleep(span)).await.is_some()
    }

    pub fn note_stream<T>(&self, key: &str, note: impl FnOnce(&mut StreamedTask) -> T) -> T {
        let mut streams = self.streams.lock();
        note(streams.entry(key.to_owned()).or_default())
    }
}

#[derive(Clone)]
pub struct Actor {
    index: usize,
    client: Client,
    scenario: Arc<Scenario>,
}

fn name(index: usize) -> String {
    format!("actor-{}", index % ACTORS)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Actor {
    pub async fn connect(index: usize, urls: Vec<String>, scenario: Arc<Scenario>) -> Result<Self> {
        let urls = starting_at(index, urls);
        let (client, events) = Client::connect(&urls, testbed::TOKEN).await?;
        let actor = Self { index, client, scenario };
        tokio::spawn(actor.clone().listen(events));
        actor.client.start(serde_json::from_value(json!({"id": name(index), "name": "Chaos actor"}))?).await?;
        actor
            .client
            .start(serde_json::from_value(
                json!({"id": POOL, "name": "Chaos pool", "shared": true, "maxConcurrentTasks": 4}),
            )?)
            .await?;
        Ok(actor)
    }

    pub fn act(&self) {
        let sending = &self.scenario.sending;
        sending.spawn(self.clone().send_live());
        sending.spawn(self.clone().send_durable());
        sending.spawn(self.clone().give_tasks());
    }

    fn message(&self, number: u64) -> Value {
        json!({"type": "a2a.message.direct", "from": name(self.index), "to": name(self.index + 1), "text": number.to_string()})
    }

    /// Every other actor sends with an `id`.
    async fn send_live(self) {
        let burst = (f64::from(self.scenario.messages_per_second) * TICK.as_secs_f64() / ACTORS as f64).ceil() as usize;
        let with_id = self.index.is_multiple_of(2);
        while self.scenario.rest(TICK).await {
            let mut answers = Vec::new();
            for _ in 0..burst {
                let number = {
                    let sent = &mut self.scenario.history.lock().live[self.index].sent;
                    let answer = if with_id { Answer::Missing } else { Answer::NotAsked };
                    sent.push(Sent { answer, at: self.scenario.began.elapsed() });
                    sent.len() - 1
                };
                if with_id {
                    answers.push((number, self.client.request(self.message(number as u64)).await));
                } else {
                    _ = self.client.send(self.message(number as u64)).await;
                }
            }
            let (scenario, index) = (self.scenario.clone(), self.index);
            self.scenario.sending.spawn(async move {
                for (number, answer) in answers {
                    let answer = match answer.await {
                        Ok(_) => Answer::Ack,
                        Err(error) if error == a2a_router_client::lost() => Answer::SocketLost,
                        Err(_) => Answer::Error,
                    };
                    scenario.history.lock().live[index].sent[number].answer = answer;
                }
            });
        }
    }

    async fn send_durable(self) {
        let mut numbers = 0..DURABLE_BURST;
        while self.scenario.rest(10 * TICK).await {
            let mut tries = Vec::new();
            for number in numbers.clone() {
                let mut command = self.message(number);
                (command["durable"], command["idempotencyKey"]) = (true.into(), number.to_string().into());
                tries.push((number, self.client.request(command.clone()).await, command));
            }
            let settle = async |(number, first_try, command): (u64, _, Value)| {
                let at_once = Result::<Value, _>::is_ok(&first_try.await);
                if at_once || self.client.call_with_retry(command).await.is_ok() {
                    self.scenario.history.lock().durable[self.index].accepted.insert(number, at_once);
                }
            };
            join_all(tries.into_iter().map(settle)).await;
            numbers = numbers.end..numbers.end + DURABLE_BURST;
        }
    }

    /// `key` is the task's text too. Returns its id, unless it was refused.
    pub async fn start_task(&self, target: &str, key: &str) -> Option<TaskId> {
        let command = json!({
            "type": "a2a.processing.start", "from": name(self.index), "target": target, "task": key,
            "idempotencyKey": key, "durable": true,
        });
        let answer = self.client.call_with_retry(command).await;
        let ack = answer.inspect_err(|error| eprintln!("task {key} was refused: {error}")).ok()?;
        ack["taskId"].as_str()?.parse().ok()
    }

    async fn give_tasks(self) {
        let mut number = 0;
        while self.scenario.rest(Duration::from_secs(ACTORS as u64) / self.scenario.tasks_per_second).await {
            number += 1;
            let (this, key) = (self.clone(), format!("{}-{number}", self.index));
            let target = if number % 3 == 0 { POOL.to_owned() } else { name(self.index + number) };
            self.scenario.history.lock().tasks.entry(key.clone()).or_default();
            self.scenario.sending.spawn(async move {
                if let Some(id) = this.start_task(&target, &key).await {
                    let mut history = this.scenario.history.lock();
                    let story = history.tasks.entry(key).or_default();
                    story.accepted = true;
                    story.ids.insert(id.to_string());
                }
            });
        }
    }

    async fn listen(self, mut events: a2a_router_client::Events) {
        let (sender, mut receiver_life, mut sender_addresses) = ((self.index + ACTORS - 1) % ACTORS, 0, Vec::new());
        while let Some(event) = events.recv().await {
            let Event::Frame(frame) = event else {
                if matches!(event, Event::Disconnected) {
                    receiver_life += 1;
                    self.scenario.history.lock().live[self.index].sockets_lost.push(self.scenario.began.elapsed());
                }
                continue;
            };
            let frame = json!(frame);
            let (mut history, number) = (self.scenario.history.lock(), text(&frame["text"]).parse().unwrap_or(0));
            match frame["type"].as_str() {
                Some("a2a.message.direct") if frame["messageId"].is_string() => {
                    let earlier = history.durable[sender]
                        .received
                        .iter()
                        .rev()
                        .take(1000)
                        .find(|(earlier, _)| *earlier == number);
                    if let Some((_, id)) = earlier.filter(|(_, id)| frame["messageId"] != **id) {
                        eprintln!("durable message {number} came as {id} and as {}", frame["messageId"]);
                    }
                    history.durable[sender].received.push((number, text(&frame["messageId"])));
                    let (client, confirm) = (
                        self.client.clone(),
                        json!({"type": "a2a.message.ack", "target": frame["to"], "messageId": frame["messageId"]}),
                    );
                    tokio::spawn(async move { client.call_with_retry(confirm).await });
                }
                Some("a2a.message.direct") => {
                    if sender_addresses.last() != Some(&frame["fromAddress"]) {
                        sender_addresses.push(frame["fromAddress"].clone());
                    }
                    history.live[sender].received.push(Received {
                        number,
                        sender_life: sender_addresses.len() as u64 - 1,
                        receiver_life,
                    });
                }
                Some("error") => history.live[self.index].notices.push(Notice {
                    at: self.scenario.began.elapsed(),
                    count: frame["count"].as_u64().unwrap_or(0),
                    is_in_doubt: frame["code"] == "delivery_unknown",
                }),
                Some("a2a.processing.start") => {
                    let story = history.tasks.entry(text(&frame["task"])).or_default();
                    story.ids.insert(text(&frame["taskId"]));
                    if story.workers.contains(&self.index) || story.ids.len() > 1 {
                        eprintln!("{} was given a task again: {story:?} {}", name(self.index), frame);
                    }
                    story.workers.push(self.index);
                    tokio::spawn(self.clone().work(frame));
                }
                Some("a2a.processing.finish") => {
                    history
                        .ends
                        .entry(text(&frame["taskId"]))
                        .or_default()
                        .insert((text(&frame["state"]), frame["result"].to_string()));
                }
                Some("agent.replaced") => eprintln!("{} was displaced from {}", name(self.index), frame["target"]),
                _ => {}
            }
        }
    }

    async fn work(self, task: Value) {
        let report = |kind: &str| json!({"type": kind, "target": task["target"], "taskId": task["taskId"], "attempt": task["attempt"]});
        let (mut update, mut finish) = (report("a2a.task.update"), report("a2a.processing.finish"));
        (update["sequence"], update["text"], finish["result"]) = (1.into(), "half-way".into(), name(self.index).into());
        for step in [update, finish] {
            sleep(TICK.mul_f64(rand::random_range(0. ..5.))).await;
            if self.client.call_with_retry(step).await.is_err_and(|error| error.code == Code::StaleAttempt) {
                return;
            }
        }
    }
}
