//! How to say the same thing to our router and to NATS.

use std::{fmt::Write, sync::Arc};

use a2a_router_client as client;
use a2a_router_client::Socket;
use anyhow::{Result, bail};
use bytes::{Buf, BytesMut};
use futures_util::{SinkExt, StreamExt};
use memchr::memmem;
use serde_json::{Value, json};
use tokio_rustls::rustls::ClientConfig;
use tokio_tungstenite::{
    Connector, connect_async_tls_with_config,
    tungstenite::{ClientRequestBuilder, Message, protocol::WebSocketConfig},
};

/// How the router's frames begin that are heard as messages.
const DELIVERIES: [&str; 4] = [
    r#"{"type":"a2a.message.direct""#,
    r#"{"type":"a2a.topic.publish""#,
    r#"{"type":"a2a.task.update""#,
    r#"{"type":"a2a.processing.finish""#,
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum System {
    Router,
    Nats,
}

#[derive(Debug, Clone)]
pub struct Target {
    pub system: System,
    pub urls: Vec<String>,
    pub token: String,
    /// For servers with a certificate of their own making.
    pub tls: Option<Arc<ClientConfig>>,
}

impl Target {
    pub fn router(urls: Vec<String>, token: &str) -> Self {
        Self { system: System::Router, urls, token: token.to_owned(), tls: None }
    }

    pub fn nats(urls: Vec<String>, token: &str) -> Self {
        Self { system: System::Nats, ..Self::router(urls, token) }
    }
}

#[derive(Clone)]
pub struct Agent {
    pub id: String,
    pub address: String,
}

/// What a socket has heard.
pub enum Heard<'a> {
    /// The JSON of a message.
    Message(&'a [u8]),
    Ack,
    /// The code, and how many messages it is about.
    Error(String, u64),
}

/// A socket with its agents.
pub struct Wire {
    pub socket: Socket,
    system: System,
    pub agents: Vec<Agent>,
    /// NATS speaks a stream, which its frames cut anywhere.
    unread: BytesMut,
    /// As its own clients do, we put all that is ready for NATS in one frame.
    unsent: String,
}

impl Wire {
    /// Each agent subscribes to `topic`, if there is one. NATS acknowledges all of a socket's messages, or none.
    pub async fn open(
        target: &Target,
        url: &str,
        ids: Vec<String>,
        topic: Option<String>,
        is_acknowledged: bool,
    ) -> Result<Self> {
        let dial = |request: ClientRequestBuilder| {
            let config = WebSocketConfig::default().read_buffer_size(16 << 10);
            connect_async_tls_with_config(request, Some(config), true, target.tls.clone().map(Connector::Rustls))
        };
        let socket = match target.system {
            System::Router if target.tls.is_none() => client::open(url, Some(&target.token), false).await?,
            System::Router => {
                let url = format!("{}/ws/a2a?state=off", url.replacen("http", "ws", 1));
                dial(ClientRequestBuilder::new(url.parse()?).with_header("x-a2a-token", &target.token)).await?.0
            }
            System::Nats => dial(ClientRequestBuilder::new(url.parse()?)).await?.0,
        };
        let agents = ids.into_iter().map(|id| Agent { address: id.clone(), id }).collect();
        let mut wire = Self { socket, system: target.system, agents, unread: BytesMut::new(), unsent: String::new() };
        match target.system {
            System::Router => wire.register(topic.as_deref()).await?,
            System::Nats => wire.subscribe(&target.token, topic.as_deref(), is_acknowledged).await?,
        }
        Ok(wire)
    }

    async fn register(&mut self, topic: Option<&str>) -> Result<()> {
        let mut waiting = 0;
        for (number, Agent { id, .. }) in self.agents.iter().enumerate() {
            let agent = json!({"id": id, "name": id, "description": "A load-test agent.", "ephemeral": true});
            let subscribe =
                topic.map(|topic| json!({"type": "a2a.topic.subscribe", "id": number, "target": id, "topic": topic}));
            for command in [json!({"type": "agent.start", "id": number, "agent": agent})].into_iter().chain(subscribe) {
                self.socket.feed(Message::text(command.to_string())).await?;
                waiting += 1;
            }
        }
        self.socket.flush().await?;
        while waiting > 0 {
            let answer: Value = serde_json::from_slice(&self.next_data().await?)?;
            let Some(agent) = answer["id"].as_u64().and_then(|number| self.agents.get_mut(number as usize)) else {
                continue;
            };
            if answer["type"] != "ack" {
                bail!("{}", answer["message"].as_str().unwrap_or_default());
            }
            answer["connectionId"].as_str().into_iter().for_each(|address| agent.address = address.to_owned());
            waiting -= 1;
        }
        Ok(())
    }

    async fn subscribe(&mut self, token: &str, topic: Option<&str>, verbose: bool) -> Result<()> {
        write!(self.unsent, "CONNECT {}\r\n", json!({"verbose": verbose, "pedantic": false, "auth_token": token}))?;
        for (number, Agent { id, .. }) in self.agents.iter().enumerate() {
            write!(self.unsent, "SUB {} {number}\r\n", topic.unwrap_or(id))?;
        }
        self.unsent += "PING\r\n";
        self.flush().await?;
        while memmem::find(&self.next_data().await?, b"PONG").is_none() {}
        Ok(())
    }

    pub async fn next_data(&mut self) -> Result<bytes::Bytes> {
        loop {
            match self.socket.next().await.transpose()? {
                Some(message) if message.is_text() || message.is_binary() => return Ok(message.into_data()),
                Some(_) => {}
                None => bail!("the server closed the socket"),
            }
        }
    }

    /// Queues a message's JSON for the agent at `address`.
    pub async fn send(&mut self, address: &str, json: String) -> Result<()> {
        match self.system {
            System::Router => self.socket.feed(Message::text(json)).await?,
            System::Nats => write!(self.unsent, "PUB {address} {}\r\n{json}\r\n", json.len())?,
        }
        Ok(())
    }

    /// As [`Self::send`], but NATS is asked to answer with a message to this socket's first agent.
    pub async fn request(&mut self, subject: &str, json: String) -> Result<()> {
        if self.system == System::Router {
            return self.send(subject, json).await;
        }
        write!(self.unsent, "PUB {subject} {} {}\r\n{json}\r\n", self.agents[0].id, json.len())?;
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        if !self.unsent.is_empty() {
            self.socket.feed(Message::binary(std::mem::take(&mut self.unsent))).await?;
        }
        Ok(self.socket.flush().await?)
    }

    pub fn hear(&mut self, message: Message, mut on: impl FnMut(Heard)) {
        match message {
            Message::Text(frame) if DELIVERIES.iter().any(|it| frame.starts_with(it)) => {
                on(Heard::Message(frame.as_bytes()))
            }
            Message::Text(frame) if frame.starts_with(r#"{"type":"ack""#) => on(Heard::Ack),
            Message::Text(frame) => {
                let frame: Value = serde_json::from_str(&frame).unwrap_or_default();
                let missed = (frame["type"] == "a2a.topic.missed").then_some("missed");
                if let Some(code) = frame["code"].as_str().or(missed) {
                    let is_send = frame["command"] == "a2a.message.direct";
                    on(Heard::Error(code.to_owned(), frame["count"].as_u64().unwrap_or(is_send.into())));
                }
            }
            Message::Binary(bytes) => {
                self.unread.extend_from_slice(&bytes);
                while let Some(used) = self.hear_nats(&mut on) {
                    self.unread.advance(used);
                }
            }
            _ => {}
        }
    }

    fn hear_nats(&mut self, on: &mut impl FnMut(Heard)) -> Option<usize> {
        let start = memchr::memchr(b'\n', &self.unread)? + 1;
        let line = str::from_utf8(&self.unread[..start]).ok()?.trim_end();
        if line.starts_with("MSG ") {
            let end = start + line.rsplit(' ').next()?.parse::<usize>().ok()?;
            on(Heard::Message(self.unread.get(start..end + 2)?));
            return Some(end + 2);
        }
        match line {
            "+OK" => on(Heard::Ack),
            "PING" => self.unsent += "PONG\r\n",
            _ if line.starts_with("-ERR") => on(Heard::Error(line.to_owned(), 0)),
            _ => {}
        }
        Some(start)
    }
}
