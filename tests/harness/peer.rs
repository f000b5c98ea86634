//! A plain socket that never reconnects, and reads only when asked to.

use std::collections::VecDeque;

use a2a_router_client as client;
use a2a_router_client::Socket;
use futures_util::{SinkExt, StreamExt};
use testbed::Node;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;

use super::{PATIENCE, Value, json};

pub struct Peer {
    pub socket: Socket,
    /// What has been read, and not yet asked for.
    pub unread: VecDeque<Value>,
    /// Of the agent that was started last.
    pub address: String,
    numbered: u64,
}

impl Peer {
    pub async fn connect(node: &Node, token: Option<&str>, state: bool) -> Self {
        let socket = client::open(&node.url(), token, state).await.unwrap();
        Self::on(socket)
    }

    /// A socket of the example user, through a proxy.
    pub async fn behind(proxy: &testbed::Proxy) -> Self {
        Self::on(client::open(&format!("http://127.0.0.1:{}", proxy.port), Some(testbed::TOKEN), false).await.unwrap())
    }

    /// Reads all that the router has queued for it so far.
    pub async fn catch_up(&mut self) {
        self.call(json!({"type": "channel.connect"})).await;
    }

    pub fn on(socket: Socket) -> Self {
        Self { socket, unread: VecDeque::new(), address: String::new(), numbered: 0 }
    }

    pub async fn send(&mut self, frame: impl ToString) {
        self.socket.send(Message::text(frame.to_string())).await.unwrap();
    }

    /// Sends a command, and returns its `id`.
    pub async fn request(&mut self, mut command: Value) -> u64 {
        self.numbered += 1;
        command["id"] = self.numbered.into();
        self.send(command).await;
        self.numbered
    }

    pub async fn answer(&mut self, id: u64) -> Value {
        self.frame(|frame| frame["id"] == id).await
    }

    pub async fn ask(&mut self, command: Value) -> Value {
        let id = self.request(command).await;
        self.answer(id).await
    }

    /// The `ack` of a command that must work.
    pub async fn call(&mut self, command: Value) -> Value {
        let answer = self.ask(command).await;
        assert_eq!(answer["type"], "ack", "{answer}");
        answer
    }

    /// Repeats a command until it works.
    pub async fn call_with_retry(&mut self, command: Value) -> Value {
        let insisting = async {
            loop {
                match self.ask(command.clone()).await {
                    ack if ack["type"] == "ack" => return ack,
                    _ => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
                }
            }
        };
        timeout(PATIENCE, insisting).await.unwrap_or_else(|_| panic!("never worked: {command}"))
    }

    /// Repeats a command until it fails with `code`, as it does once new rules have reached the node.
    pub async fn until_refused(&mut self, command: Value, code: &str) -> Value {
        let began = std::time::Instant::now();
        loop {
            let answer = self.ask(command.clone()).await;
            if answer["code"] == code {
                return answer;
            }
            assert!(began.elapsed() < PATIENCE, "never {code}: {answer}");
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }

    /// The message of the error with which a command must fail.
    pub async fn refused(&mut self, command: Value, code: &str) -> String {
        let answer = self.ask(command).await;
        assert_eq!((&answer["type"], &answer["code"]), (&json!("error"), &json!(code)), "{answer}");
        answer["message"].as_str().unwrap().to_owned()
    }

    pub async fn start(&mut self, id: &str) -> String {
        self.start_with(json!({"id": id, "name": id}), &[]).await
    }

    pub async fn start_with(&mut self, agent: Value, running: &[&Value]) -> String {
        let ack = self.call(json!({"type": "agent.start", "agent": agent, "running": running})).await;
        self.address = ack["connectionId"].as_str().unwrap().to_owned();
        self.address.clone()
    }

    pub async fn next(&mut self, kind: &str) -> Value {
        self.frame(|frame| frame["type"] == kind).await
    }

    pub async fn frame(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(index) = self.unread.iter().position(&wanted) {
            return self.unread.remove(index).unwrap();
        }
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            match tokio::time::timeout_at(deadline, self.socket.next()).await {
                Ok(Some(Ok(Message::Text(text)))) => match serde_json::from_str(&text).unwrap() {
                    frame if wanted(&frame) => return frame,
                    frame => self.unread.push_back(frame),
                },
                Ok(Some(Ok(Message::Ping(_) | Message::Pong(_)))) => {}
                other => panic!(
                    "{other:?} after {:.2000}",
                    format!("{:?}", self.unread.iter().rev().take(5).collect::<Vec<_>>())
                ),
            }
        }
    }

    /// How many frames of this kind have been read, and not asked for.
    pub fn count(&self, kind: &str) -> usize {
        self.unread.iter().filter(|frame| frame["type"] == kind).count()
    }

    /// Reads to the end, and returns the close code.
    pub async fn closed(&mut self) -> Option<u16> {
        while let Some(Ok(message)) = timeout(PATIENCE, self.socket.next()).await.unwrap() {
            match message {
                Message::Close(close) => {
                    _ = self.socket.flush().await;
                    return close.map(|close| close.code.into());
                }
                Message::Text(text) => self.unread.push_back(serde_json::from_str(&text).unwrap()),
                _ => {}
            }
        }
        None
    }
}
