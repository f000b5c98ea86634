//! One socket's part in a run: it sends numbered, timed messages, and checks those that it gets.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use anyhow::{Context, Result};
use futures_util::{FutureExt, StreamExt};
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    Load,
    dialect::{Heard, Wire},
};
use crate::sequence::{Arrival, Sequence};

/// A message's text opens with this, and then its agent's index, its number and its time, in hexadecimal.
const MARK: u8 = b'~';
const STAMP: [usize; 3] = [5, 9, 12];

pub struct Tally {
    pub sent: u64,
    pub received: u64,
    pub duplicates: u64,
    pub reordered: u64,
    /// The messages that an error was about.
    pub refused: u64,
    /// The commands with an `id` that have had no answer yet.
    pub unanswered: i64,
    pub errors: BTreeMap<String, u64>,
    /// In nanoseconds, since it was last taken.
    pub latency: Histogram<u64>,
}

pub struct Shared {
    pub load: Load,
    pub epoch: Instant,
    pub sending: AtomicBool,
    pub tally: Mutex<Tally>,
}

pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_bounds(100, 3_600_000_000_000, 3).expect("valid bounds")
}

impl Shared {
    pub fn new(load: Load) -> Arc<Self> {
        let (sent, received, duplicates, reordered, refused, unanswered, errors) = Default::default();
        let tally = Tally { sent, received, duplicates, reordered, refused, unanswered, errors, latency: histogram() };
        Arc::new(Self { load, epoch: Instant::now(), sending: true.into(), tally: Mutex::new(tally) })
    }
}

struct Agent {
    id: String,
    /// Its partner's address.
    to: String,
    /// Its messages up to their text.
    opening: String,
    sent: u64,
    received: Sequence,
}

pub struct LoadSocket {
    wire: Wire,
    agents: Vec<Agent>,
    shared: Arc<Shared>,
    /// The agents that are to send, and the durable messages that they are to confirm.
    to_send: Vec<usize>,
    to_confirm: Vec<(usize, String)>,
    padding: String,
}

impl LoadSocket {
    /// Each agent of `wire` writes to the address with the same index.
    pub fn new(wire: Wire, partners: Vec<String>, shared: Arc<Shared>, opens: bool) -> Self {
        let load = &shared.load;
        let agent = |((id, _), to): (&(String, String), String)| {
            let durable = if load.durable { r#""durable":true,"# } else { "" };
            let opening = format!(r#"{{"type":"a2a.message.direct",{durable}"from":"{id}","toAddress":"{to}","#);
            Agent { id: id.clone(), to, opening, sent: 0, received: Sequence::default() }
        };
        let agents: Vec<_> = wire.agents.iter().zip(partners).map(agent).collect();
        let first = if opens && load.rate.is_none() { load.in_flight } else { 0 };
        let to_send = (0..agents.len()).flat_map(|agent| std::iter::repeat_n(agent, first)).collect();
        Self { wire, agents, padding: "x".repeat(load.bytes), shared, to_send, to_confirm: Vec::new() }
    }

    /// `due` brings the agents that are to send at a fixed rate, each with the time at which it should have.
    pub async fn run(mut self, mut due: mpsc::Receiver<(usize, Instant)>) -> Result<()> {
        let mut time = Instant::now();
        loop {
            self.speak(time).await?;
            tokio::select! {
                biased;
                message = self.wire.socket.next() => time = self.listen(message.context("the server closed a socket")??)?,
                Some((agent, scheduled)) = due.recv() => {
                    self.to_send.push(agent);
                    time = scheduled;
                }
            }
        }
    }

    async fn speak(&mut self, time: Instant) -> Result<()> {
        let (load, time) = (&self.shared.load, (time - self.shared.epoch).as_nanos());
        if !self.shared.sending.load(Relaxed) {
            self.to_send.clear();
        }
        {
            let mut tally = self.shared.tally.lock();
            tally.sent += self.to_send.len() as u64;
            tally.unanswered +=
                (self.to_confirm.len() + if load.with_id || load.durable { self.to_send.len() } else { 0 }) as i64;
        }
        for (index, message_id) in self.to_confirm.drain(..) {
            let id = &self.agents[index].id;
            self.wire
                .send(id, format!(r#"{{"type":"a2a.message.ack","target":"{id}","messageId":"{message_id}"}}"#))
                .await?;
        }
        for index in self.to_send.drain(..) {
            let (agent, mut json) = (&mut self.agents[index], String::with_capacity(load.bytes + 64));
            json += &agent.opening;
            if load.with_id {
                json += &format!(r#""id":{},"#, agent.sent);
            }
            json += r#""text":""#;
            json.push(MARK.into());
            for (field, digits) in [index as u64, agent.sent, time as u64].into_iter().zip(STAMP) {
                json.extend(
                    (0..digits)
                        .rev()
                        .map(|digit| char::from(b"0123456789abcdef"[(field >> (4 * digit)) as usize & 15])),
                );
            }
            json += &self.padding[..load.bytes.saturating_sub(json.len() + 2)];
            json += r#""}"#;
            agent.sent += 1;
            self.wire.send(&agent.to, json).await?;
        }
        self.wire.flush().await
    }

    /// Takes `first` and whatever else has arrived. Returns the time.
    fn listen(&mut self, first: tokio_tungstenite::tungstenite::Message) -> Result<Instant> {
        let mut messages = vec![first];
        while let Some(Some(message)) = self.wire.socket.next().now_or_never() {
            messages.push(message?);
        }
        let (now, Shared { load, epoch, tally, .. }) = (Instant::now(), &*self.shared);
        let mut tally = tally.lock();
        for message in messages {
            self.wire.hear(message, |heard| match heard {
                Heard::Ack => tally.unanswered -= 1,
                Heard::Error(code, count) => {
                    tally.unanswered -= i64::from(load.with_id || load.durable);
                    tally.refused += count;
                    *tally.errors.entry(code).or_default() += count.max(1);
                }
                Heard::Message(json) => {
                    let Some([index, number, time]) =
                        stamp(json).filter(|[index, ..]| *index < self.agents.len() as u64)
                    else {
                        return *tally.errors.entry("garbled".to_owned()).or_default() += 1;
                    };
                    match self.agents[index as usize].received.arrived(number) {
                        Arrival::Duplicate => return tally.duplicates += 1,
                        Arrival::Reordered => tally.reordered += 1,
                        Arrival::InOrder => {}
                    }
                    tally.received += 1;
                    tally.latency.saturating_record(((now - *epoch).as_nanos() as u64).saturating_sub(time));
                    self.to_send.extend(load.rate.is_none().then_some(index as usize));
                    if load.durable {
                        let message_id = json.rsplit(|byte| *byte == b'"').nth(1).unwrap_or_default();
                        self.to_confirm.push((index as usize, String::from_utf8_lossy(message_id).into_owned()));
                    }
                }
            });
        }
        Ok(now)
    }
}

fn stamp(json: &[u8]) -> Option<[u64; 3]> {
    let mut rest = &json[memchr::memchr(MARK, json)? + 1..];
    let [index, number, time] =
        STAMP.map(|digits| u64::from_str_radix(str::from_utf8(rest.split_off(..digits)?).ok()?, 16).ok());
    Some([index?, number?, time?])
}
