//! An agent on a bare socket, which reads only when it is told to and, unlike `Client`, can ask for `state`.

use a2a_router::model::command::DIRECT;
use a2a_router_client::{Socket, open};
use anyhow::{Result, bail, ensure};
use futures_util::{SinkExt, TryStreamExt};
use serde_json::{Value, json};
use testbed::{Node, TOKEN};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;

use crate::stopwatch::PATIENCE;

pub const START: &str = "a2a.processing.start";
pub const FINISH: &str = "a2a.processing.finish";

pub async fn send(socket: &mut Socket, command: Value) -> Result<()> {
    Ok(socket.send(Message::text(command.to_string())).await?)
}

/// Skips frames of other kinds, and fails at an error.
pub async fn next_frame(socket: &mut Socket, kind: &str) -> Result<Value> {
    while let Some(message) = socket.try_next().await? {
        let Message::Text(text) = message else { continue };
        let frame: Value = serde_json::from_str(&text)?;
        ensure!(frame["type"] != "error", "{frame}");
        if frame["type"] == kind {
            return Ok(frame);
        }
    }
    bail!("the socket closed")
}

/// Skips the answers to other kinds of command.
pub async fn next_ack(socket: &mut Socket, command: &str) -> Result<Value> {
    loop {
        let ack = next_frame(socket, "ack").await?;
        if ack["command"] == command {
            return Ok(ack);
        }
    }
}

pub struct BareAgent {
    socket: Socket,
    id: String,
}

impl BareAgent {
    pub async fn start(node: &Node, id: String, state: bool) -> Result<Self> {
        let mut socket = open(&node.url(), Some(TOKEN), state).await?;
        send(&mut socket, json!({"type": "agent.start", "agent": {"id": id, "name": id}})).await?;
        timeout(PATIENCE, next_ack(&mut socket, "agent.start")).await??;
        Ok(Self { socket, id })
    }

    /// Returns once `to` has the message, and a durable one is acknowledged too.
    pub async fn message(&mut self, to: &mut Self, text: &str, durable: bool) -> Result<()> {
        let message = json!({"type": DIRECT, "from": self.id, "to": to.id, "text": text, "durable": durable});
        send(&mut self.socket, message).await?;
        let got = next_frame(&mut to.socket, DIRECT).await?;
        ensure!(got["text"] == text, "the text changed");
        if durable {
            let ack = next_ack(&mut self.socket, DIRECT).await?;
            ensure!(ack["messageId"] == got["messageId"], "another message came");
            let confirm = json!({"type": "a2a.message.ack", "target": to.id, "messageId": got["messageId"]});
            send(&mut to.socket, confirm).await?;
        }
        Ok(())
    }

    /// Returns once the result, which is the task's own text, is back.
    pub async fn task(&mut self, to: &mut Self, text: &str) -> Result<()> {
        send(&mut self.socket, json!({"type": START, "from": self.id, "target": to.id, "task": text})).await?;
        next_ack(&mut self.socket, START).await?;
        let got = next_frame(&mut to.socket, START).await?;
        let finish = json!({"type": FINISH, "target": to.id, "taskId": got["taskId"], "result": got["task"]});
        send(&mut to.socket, finish).await?;
        ensure!(next_frame(&mut self.socket, FINISH).await?["result"] == text, "the result is wrong");
        Ok(())
    }
}
