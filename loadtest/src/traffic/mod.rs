//! Drives agents that write to each other, and measures what arrives.

mod compose;
mod dialect;
mod load_socket;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use compose::Composer;
pub use dialect::{Heard, System, Target, Wire};
use futures_util::{StreamExt, TryStreamExt, stream};
use hdrhistogram::Histogram;
pub use load_socket::histogram;
use load_socket::{LoadSocket, Shared};
use serde::{Deserialize, Serialize};
use testbed::Process;
use tokio::{sync::mpsc, task::JoinSet, time::sleep};

use crate::{cpu::CpuMeter, pacing::wait_until};

pub const WARM_UP: Duration = Duration::from_secs(1);
/// After the last send, what has not come within this long of anything else counts as lost.
const QUIET: Duration = Duration::from_secs(5);

/// Whom a message is for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
pub enum Recipients {
    /// Each names a new agent on another node by its id, has `data`, and varies in key order, spacing and length
    Scattered,
    /// Each agent keeps to one partner, by its address, and its frames differ only in their text
    Pairs,
    /// One agent publishes, and all subscribe
    Topic,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub recipients: Recipients,
    pub sockets: usize,
    pub agents_per_socket: usize,
    /// For each two agents, or for the topic. Each arrival causes the next message.
    pub in_flight: usize,
    /// Messages a second in all, whatever arrives.
    pub rate: Option<f64>,
    pub bytes: usize,
    pub with_id: bool,
    pub durable: bool,
    /// Sockets that only watch `state`.
    pub screens: usize,
    #[serde(skip)]
    pub duration: Duration,
}

impl Load {
    pub fn many(duration: Duration) -> Self {
        Self {
            recipients: Recipients::Pairs,
            sockets: 1000,
            agents_per_socket: 1,
            in_flight: 1,
            rate: None,
            bytes: 200,
            with_id: false,
            durable: false,
            screens: 0,
            duration,
        }
    }

    pub fn pipelined(duration: Duration) -> Self {
        Self { sockets: 100, in_flight: 64, ..Self::many(duration) }
    }

    /// As real agents send: scattered, and acknowledged.
    pub fn realistic(self) -> Self {
        Self { recipients: Recipients::Scattered, with_id: true, bytes: 250, ..self }
    }

    pub fn topic(duration: Duration) -> Self {
        Self { recipients: Recipients::Topic, ..Self::many(duration).realistic() }
    }

    pub fn steady(duration: Duration) -> Self {
        Self { rate: Some(10_000.), ..Self::many(duration) }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub seconds: f64,
    pub per_second: f64,
    pub p50_us: f64,
    pub p90_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub max_us: f64,
}

impl Sample {
    pub fn of(latency: &Histogram<u64>, span: Duration, seconds: f64) -> Self {
        let [p50_us, p90_us, p99_us, p999_us, max_us] =
            [0.5, 0.9, 0.99, 0.999, 1.].map(|at| latency.value_at_quantile(at) as f64 / 1e3);
        Self { seconds, per_second: latency.len() as f64 / span.as_secs_f64(), p50_us, p90_us, p99_us, p999_us, max_us }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// After the warm-up.
    pub overall: Sample,
    pub timeline: Vec<Sample>,
    /// Of all the servers together, for each delivered message.
    pub cpu_us: Option<f64>,
    /// The same for each server, in the order given.
    pub cpu_us_each: Vec<f64>,
    pub sent: u64,
    pub received: u64,
    /// Neither delivered nor refused.
    pub lost: u64,
    pub duplicates: u64,
    pub reordered: u64,
    pub unanswered: i64,
    pub errors: BTreeMap<String, u64>,
}

impl Outcome {
    pub fn faults(&self) -> Vec<String> {
        let counts = [
            (self.lost, "lost"),
            (self.duplicates, "duplicated"),
            (self.reordered, "out of order"),
            (self.unanswered.unsigned_abs(), "unanswered"),
        ];
        let counts = counts.into_iter().chain(self.errors.iter().map(|(code, count)| (*count, code.as_str())));
        counts.filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect()
    }
}

/// Registered agents on open sockets. Neighbouring sockets are on different nodes.
pub struct AgentPool {
    target: Target,
    wires: Vec<Wire>,
    topic: String,
    pub took: Duration,
}

impl AgentPool {
    /// `at_once` sockets connect at a time.
    pub async fn connect(target: &Target, load: &Load, at_once: usize) -> Result<Self> {
        let (began, run) = (Instant::now(), rand::random::<u32>() >> 8);
        let topic = format!("load-{run:06x}");
        let open = |socket: usize| {
            let ids = (0..load.agents_per_socket)
                .map(|agent| format!("load-{run:06x}-{}", socket * load.agents_per_socket + agent))
                .collect();
            let (target, is_acknowledged) = (target.clone(), load.with_id);
            let topic = (load.recipients == Recipients::Topic).then(|| topic.clone());
            async move {
                let opening = tokio::spawn(async move {
                    Wire::open(&target, &target.urls[socket % target.urls.len()], ids, topic, is_acknowledged).await
                });
                opening.await?.with_context(|| format!("socket {socket} failed"))
            }
        };
        let wires = stream::iter(0..load.sockets).map(open).buffered(at_once).try_collect().await?;
        Ok(Self { target: target.clone(), wires, topic, took: began.elapsed() })
    }

    /// `servers` are measured if they are known. `progress` gets each second's figures.
    pub async fn drive(self, load: &Load, servers: &[&Process], mut progress: impl FnMut(&Sample)) -> Result<Outcome> {
        let mut running = JoinSet::new();
        for url in self.target.urls.iter().cycle().take(load.screens) {
            let mut screen = a2a_router_client::open(url, None, true).await?;
            running.spawn(async move {
                while screen.try_next().await?.is_some() {}
                anyhow::bail!("the server closed a screen")
            });
        }
        if self.target.system == System::Nats {
            // NATS gives no sign when a subscription has reached the other server.
            sleep(Duration::from_millis(300)).await;
        }
        let (due, dues): (Vec<_>, Vec<_>) = self.wires.iter().map(|_| mpsc::channel(1024)).unzip();
        let agents = self.wires.iter().map(|wire| wire.agents.clone()).collect();
        let shared = Shared::new(load.clone(), Composer::new(load, agents, self.topic), due);
        for (index, (wire, due)) in self.wires.into_iter().zip(dues).enumerate() {
            running.spawn(LoadSocket::new(wire, index, shared.clone()).run(due));
        }
        if let Some(rate) = load.rate {
            running.spawn(pace(shared.clone(), rate));
        }
        let mut outcome = tokio::select! {
            outcome = measure(&shared, servers, &mut progress) => outcome?,
            Some(ended) = running.join_next() => return Err(ended?.err().context("a socket ended early")?),
        };
        running.shutdown().await;
        let tally = shared.tally.lock();
        (outcome.sent, outcome.received, outcome.lost) =
            (tally.sent, tally.received, tally.sent.saturating_sub(tally.received + tally.refused));
        (outcome.duplicates, outcome.reordered, outcome.unanswered) =
            (tally.duplicates, tally.reordered, tally.unanswered);
        Ok(Outcome { errors: tally.errors.clone(), ..outcome })
    }
}

async fn measure(shared: &Shared, servers: &[&Process], progress: &mut impl FnMut(&Sample)) -> Result<Outcome> {
    let take = || std::mem::replace(&mut shared.tally.lock().latency, histogram());
    sleep(WARM_UP).await;
    take();
    let (began, meter, mut all, mut timeline) = (Instant::now(), CpuMeter::start(servers)?, histogram(), Vec::new());
    while let Some(left) =
        shared.load.duration.checked_sub(began.elapsed()).filter(|left| timeline.is_empty() || left.as_millis() > 100)
    {
        let second = Instant::now();
        sleep(left.min(Duration::from_secs(1))).await;
        let latency = take();
        let sample = Sample::of(&latency, second.elapsed(), began.elapsed().as_secs_f64());
        progress(&sample);
        timeline.push(sample);
        all += latency;
    }
    let (span, cpu_us_each) = (began.elapsed(), meter.micros_per(all.len() as f64)?);
    shared.sending.store(false, Relaxed);
    let (mut open, mut changed) = (i64::MAX, Instant::now());
    while open > 0 && changed.elapsed() < QUIET {
        sleep(Duration::from_millis(50)).await;
        let tally = shared.tally.lock();
        if std::mem::replace(
            &mut open,
            tally.sent.saturating_sub(tally.received + tally.refused) as i64 + tally.unanswered,
        ) != open
        {
            changed = Instant::now();
        }
    }
    let cpu_us = (!servers.is_empty()).then(|| cpu_us_each.iter().sum::<f64>());
    let overall = Sample::of(&all, span, span.as_secs_f64());
    Ok(Outcome { overall, timeline, cpu_us, cpu_us_each, ..Outcome::default() })
}

/// Has the agents send in turn, at evenly spaced times.
async fn pace(shared: Arc<Shared>, rate: f64) -> Result<()> {
    let began = Instant::now();
    let sockets_due = &shared.due[..if shared.load.recipients == Recipients::Topic { 1 } else { shared.due.len() }];
    for number in (0_usize..).take_while(|_| shared.sending.load(Relaxed)) {
        let due = began + Duration::from_secs_f64(number as f64 / rate);
        wait_until(due).await;
        let agent = number / sockets_due.len() % shared.load.agents_per_socket;
        sockets_due[number % sockets_due.len()].send((agent, due)).await?;
    }
    std::future::pending().await
}
