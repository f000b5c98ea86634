//! `loadtest streams`: tasks that stream small chunks to a watcher on another node, against JetStream.

mod jetstream;
mod round;
mod schedule;
mod stream;

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use jetstream::JetStream;
use round::Round;
use schedule::CHUNKS_PER_SECOND;
use serde_json::json;
use stream::UNANSWERED;
use testbed::{Cluster, TOKEN, free_port};

use crate::{
    cluster::{Binary, Timing},
    cpu::by_process,
    nats,
    report::{Report, Table, figure, median},
    targets::{self, Comparison, Limit},
    traffic::Target,
};

/// From this many streams, the targets are those for a large load.
const MANY: usize = 1000;
/// Lets the servers get over the closing of the sockets.
const REST: Duration = Duration::from_millis(500);

#[derive(Args)]
#[command(mut_arg("runs", |arg| arg.default_value("3")), mut_arg("duration", |arg| arg.default_value("4s")))]
pub struct Streams {
    /// The numbers of streams to measure, with commas between them
    #[arg(long, value_delimiter = ',', default_value = "20,100,1000")]
    streams: Vec<NonZeroUsize>,
    /// The nats-server to compare with. Without it, only our cluster is measured
    #[arg(long, value_name = "FILE")]
    nats: Option<PathBuf>,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    binary: Binary,
}

/// The runs with one number of streams.
struct Case {
    streams: usize,
    ours: Vec<Round>,
    peer: Vec<Round>,
}

impl Streams {
    pub async fn run(mut self) -> Result<Report> {
        self.nats = self.nats.take().map(std::path::absolute).transpose()?;
        let title = match &self.nats {
            Some(program) => format!("Streams, against JetStream in NATS {}", nats::version(program)?),
            None => "Streams".to_owned(),
        };
        let mut cases = Vec::new();
        for streams in &self.streams {
            cases.push(self.measure(streams.get()).await?);
        }
        let comparisons: Vec<_> = cases.iter().flat_map(Case::comparisons).collect();
        let cpu = |case: &Case| vec![figure(case.streams as f64), by_process(&case.ours, |round| &round.cpu_us_each)];
        Ok(Report {
            title,
            method: format!(
                "Each stream is {CHUNKS_PER_SECOND} chunks a second, from an agent on n1 to its requester on n2, each on its own \
                 WebSocket. CPU is that of both nodes, Redis and MongoDB, for each chunk that was acknowledged and shown. The peer \
                 is one server with a file stream, `sync_interval: always` and `republish`, and gets the same JSON. Times count \
                 from when a chunk was due. A stream to the peer waits once it has its share of {UNANSWERED} unanswered chunks, so \
                 that it runs at the rate that it can. Nothing is pinned. Median of {} interleaved runs of {}.",
                self.timing.runs,
                humantime::format_duration(self.timing.duration)
            ),
            tables: vec![
                targets::table("JetStream", &comparisons),
                Table { head: vec!["Streams", "Our µs CPU/chunk, by process"], rows: cases.iter().map(cpu).collect() },
            ],
            plots: Vec::new(),
            figures: cases
                .iter()
                .map(|case| json!({"streams": case.streams, "router": case.ours, "nats": case.peer}))
                .collect(),
            faults: cases.iter().flat_map(Case::faults).collect(),
        })
    }

    /// Each number of streams meets servers that have just started.
    async fn measure(&self, streams: usize) -> Result<Case> {
        let cluster = Cluster::start(self.binary.launch_with_raised_quota()?, [free_port(), free_port()]).await?;
        let jetstream = match &self.nats {
            Some(program) => Some(JetStream::start(program).await?),
            None => None,
        };
        let mut systems = vec![(Target::router(cluster.urls(), TOKEN), cluster.processes())];
        if let Some(jetstream) = &jetstream {
            systems.push((jetstream.target.clone(), vec![&jetstream.server]));
        }
        let mut rounds = [Vec::new(), Vec::new()];
        for side in self.timing.turns(systems.len()) {
            let (target, servers) = &systems[side];
            let name = format!("{:?}, {streams} streams", target.system);
            let round = Round::run(target, servers, streams, self.timing.duration).await.context(name.clone())?;
            let [rate, cpu, p50, p99] =
                [round.per_second, round.cpu_us(), round.shown.p50_us / 1e3, round.shown.p99_us / 1e3].map(figure);
            eprintln!("{name:<22} {rate:>7} chunks/s {cpu:>6} µs CPU   p50 {p50} ms   p99 {p99} ms");
            rounds[side].push(round);
            tokio::time::sleep(REST).await;
        }
        let [ours, peer] = rounds;
        Ok(Case { streams, ours, peer })
    }
}

impl Case {
    fn compare(&self, measure: &str, limit: Option<Limit>, of: impl Fn(&Round) -> f64) -> Comparison {
        Comparison {
            measure: format!("{} streams: {measure}", figure(self.streams as f64)),
            ours: median(self.ours.iter().map(&of)),
            peer: (!self.peer.is_empty()).then(|| median(self.peer.iter().map(&of))),
            limit,
        }
    }

    fn comparisons(&self) -> Vec<Comparison> {
        let (cpu, p50, p99) = if self.streams < MANY {
            (Limit::TimesPeer(1.), Some(Limit::TimesPeer(2.)), None)
        } else {
            (Limit::TimesPeer(0.5), None, Some(Limit::Fixed(100.)))
        };
        let offered = figure((self.streams as u64 * CHUNKS_PER_SECOND) as f64);
        vec![
            self.compare(&format!("chunks/s, of {offered} offered"), None, |round| round.per_second),
            self.compare("µs CPU/chunk", Some(cpu), Round::cpu_us),
            self.compare("p50 ms", p50, |round| round.shown.p50_us / 1e3),
            self.compare("p99 ms", p99, |round| round.shown.p99_us / 1e3),
            self.compare("ack p50 ms", None, |round| round.acknowledged.p50_us / 1e3),
            self.compare("ack p99 ms", None, |round| round.acknowledged.p99_us / 1e3),
            self.compare("wait before sending, p99 ms", None, |round| round.sent.p99_us / 1e3),
            Comparison { peer: None, ..self.compare("µs CPU to end a task", None, |round| round.finish_cpu_us) },
        ]
    }

    fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        for (system, rounds) in [("a2a-router", &self.ours), ("JetStream", &self.peer)] {
            let wrong: usize = rounds.iter().map(|round| self.streams - round.intact).sum();
            if wrong > 0 {
                faults.push(format!("{system}, {} streams: {wrong} watchers' texts are wrong", self.streams));
            }
        }
        faults
    }
}
