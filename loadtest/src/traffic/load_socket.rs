//! One socket's part in a run: it sends numbered, timed messages, and checks those that it gets.

use std::{
    cmp::Ordering,
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use anyhow::{Context, Result};
use foldhash::HashMap;
use futures_util::{FutureExt, StreamExt};
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use tokio::sync::mpsc;

use super::{
    Load, Recipients,
    compose::{Composer, Stamp},
    dialect::{Heard, Wire},
};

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
    composer: Composer,
    /// For each socket: an agent that is to send, and the time at which it should have.
    pub due: Vec<mpsc::Sender<(usize, Instant)>>,
    pub epoch: Instant,
    pub sending: AtomicBool,
    pub tally: Mutex<Tally>,
}

pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_bounds(100, 3_600_000_000_000, 3).expect("valid bounds")
}

impl Shared {
    pub fn new(load: Load, composer: Composer, due: Vec<mpsc::Sender<(usize, Instant)>>) -> Arc<Self> {
        let (sent, received, duplicates, reordered, refused, unanswered, errors) = Default::default();
        let tally = Tally { sent, received, duplicates, reordered, refused, unanswered, errors, latency: histogram() };
        Arc::new(Self { load, composer, due, epoch: Instant::now(), sending: true.into(), tally: Mutex::new(tally) })
    }
}

pub struct LoadSocket {
    wire: Wire,
    index: usize,
    shared: Arc<Shared>,
    rng: SmallRng,
    /// How many each agent has sent.
    sent: Vec<u64>,
    /// The number of the latest message, by its recipient here and its sender.
    latest: HashMap<[u32; 2], u32>,
    /// The agents that are to send, and the durable messages that they are to confirm.
    to_send: Vec<usize>,
    to_confirm: Vec<(usize, String)>,
}

impl LoadSocket {
    pub fn new(wire: Wire, index: usize, shared: Arc<Shared>) -> Self {
        let (load, agents) = (&shared.load, wire.agents.len());
        let opens = if load.recipients == Recipients::Topic { index == 0 } else { index.is_multiple_of(2) };
        let first = if opens && load.rate.is_none() { load.in_flight } else { 0 };
        let to_send = (0..agents).flat_map(|agent| std::iter::repeat_n(agent, first)).collect();
        let (rng, (latest, to_confirm)) = (Composer::random_source(index), Default::default());
        Self { wire, index, shared, rng, sent: vec![0; agents], latest, to_send, to_confirm }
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
        let (load, time) = (&self.shared.load, (time - self.shared.epoch).as_nanos() as u64);
        if !self.shared.sending.load(Relaxed) {
            self.to_send.clear();
        }
        {
            let mut tally = self.shared.tally.lock();
            let copies = if load.recipients == Recipients::Topic { load.sockets } else { 1 };
            tally.sent += (self.to_send.len() * copies) as u64;
            tally.unanswered +=
                (self.to_confirm.len() + if load.with_id || load.durable { self.to_send.len() } else { 0 }) as i64;
        }
        for (index, message_id) in self.to_confirm.drain(..) {
            let id = &self.wire.agents[index].id.clone();
            self.wire
                .send(id, format!(r#"{{"type":"a2a.message.ack","target":"{id}","messageId":"{message_id}"}}"#))
                .await?;
        }
        for index in self.to_send.drain(..) {
            let (json, subject) =
                self.shared.composer.compose(self.index, index, self.sent[index], time, &mut self.rng);
            self.sent[index] += 1;
            self.wire.send(subject, json).await?;
        }
        self.wire.flush().await
    }

    /// Takes `first` and whatever else has arrived. Returns the time.
    fn listen(&mut self, first: tokio_tungstenite::tungstenite::Message) -> Result<Instant> {
        let mut messages = vec![first];
        while let Some(Some(message)) = self.wire.socket.next().now_or_never() {
            messages.push(message?);
        }
        let (now, Shared { load, epoch, tally, due, .. }) = (Instant::now(), &*self.shared);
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
                    let stamp = Stamp::find(json).filter(|stamp| stamp.recipient < self.sent.len() as u64);
                    let Some(Stamp { recipient: index, sender, number, nanos }) = stamp else {
                        return *tally.errors.entry("garbled".to_owned()).or_default() += 1;
                    };
                    let before = self.latest.insert([index as u32, sender as u32], number as u32);
                    match before.cmp(&Some(number as u32)) {
                        Ordering::Equal => return tally.duplicates += 1,
                        Ordering::Greater => tally.reordered += 1,
                        Ordering::Less => {}
                    }
                    tally.received += 1;
                    tally.latency.saturating_record(((now - *epoch).as_nanos() as u64).saturating_sub(nanos));
                    match load.recipients {
                        _ if load.rate.is_some() => {}
                        Recipients::Topic if tally.received % load.sockets as u64 == 0 => _ = due[0].try_send((0, now)),
                        Recipients::Topic => {}
                        Recipients::Scattered | Recipients::Pairs => self.to_send.push(index as usize),
                    }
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
