//! `loadtest chaos`: three nodes under mixed load, while nodes, Redis and MongoDB are killed, paused, restarted
//! and cut off.

mod actor;
mod faults;
mod history;
mod streamed;
mod watcher;
mod writer;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actor::{ACTORS, Actor, Scenario};
use anyhow::Result;
use clap::{Args, ValueEnum};
use history::History;
use mongodb::bson::{Document, doc};
use streamed::{CHECKS, StreamFindings};
use tokio::time::{sleep, timeout};
use writer::{WRITERS, Writer};

use crate::{
    cluster::Binary,
    report::{Plot, Report, Table},
};

const NODES: usize = 3;
const HEAD_START: Duration = Duration::from_secs(3);
/// Long enough for every client to be back after the last fault.
const RECOVERY: Duration = Duration::from_secs(10);
/// Long enough for a replica that was cut off to miss its pings, and for its tasks to be done again by another.
const SETTLING: Duration = Duration::from_secs(75);

#[derive(Args)]
pub struct Chaos {
    /// Decides the faults, their order and their lengths
    #[arg(long, default_value = "1")]
    seed: u64,
    #[arg(long, default_value = "50")]
    faults: usize,
    /// Only faults of these kinds, with commas between them
    #[arg(long, value_delimiter = ',')]
    only: Vec<faults::Kind>,
    /// Live messages a second
    #[arg(long, default_value = "7000")]
    rate: u32,
    /// Tasks a second
    #[arg(long, default_value = "60", value_parser = clap::value_parser!(u32).range(1..))]
    task_rate: u32,
    /// Streamed tasks a second. Each takes about 5 s, and has a watcher
    #[arg(long, default_value = "4", value_parser = clap::value_parser!(u32).range(1..))]
    stream_rate: u32,
    #[command(flatten)]
    binary: Binary,
}

/// The same URLs, beginning with another.
fn starting_at(index: usize, mut urls: Vec<String>) -> Vec<String> {
    let first = index % urls.len();
    urls.rotate_left(first);
    urls
}

/// Whether something is missing that may yet arrive.
fn has_loose_ends(scenario: &Scenario) -> bool {
    let (history, streams) = (scenario.history.lock(), scenario.streams.lock());
    history.check().has_loose_ends() || streams.values().any(|stream| !stream.has_single_end(&history.ends))
}

/// Also prints the first few that fail a check.
fn check_streams(scenario: &Scenario) -> StreamFindings {
    let (history, streams) = (scenario.history.lock(), scenario.streams.lock());
    for (key, stream) in streams.iter().filter(|(_, stream)| stream.failures(&history.ends).contains(&true)).take(5) {
        let failed = CHECKS.into_iter().zip(stream.failures(&history.ends)).filter(|(_, fails)| *fails);
        eprintln!("{key} is among {:?}:\n  {stream:?}", failed.map(|(check, _)| check).collect::<Vec<_>>());
    }
    StreamFindings::of(streams.values(), &history.ends)
}

impl Chaos {
    /// Whether every kind of fault comes up.
    fn is_full(&self) -> bool {
        self.only.is_empty() && self.faults >= faults::Kind::value_variants().len()
    }

    pub async fn run(self) -> Result<Report> {
        let mut cluster = self.binary.cluster(NODES, None).await?;
        let network = faults::Network::insert(&mut cluster).await?;
        let mut history = History::default();
        history.live.resize_with(ACTORS, Default::default);
        history.durable.resize_with(ACTORS, Default::default);
        let (stop, sending) = Default::default();
        let scenario = Arc::new(Scenario {
            began: Instant::now(),
            history: history.into(),
            streams: Default::default(),
            stop,
            sending,
            messages_per_second: self.rate,
            tasks_per_second: self.task_rate,
        });
        let mut actors = Vec::new();
        for index in 0..ACTORS {
            actors.push(Actor::connect(index, network.urls(), scenario.clone()).await?);
        }
        for index in 0..WRITERS {
            Writer::start(index, network.urls(), scenario.clone()).await?;
        }
        actors.iter().for_each(Actor::act);
        scenario.sending.spawn(watcher::start_streams(actors, network.urls(), scenario.clone(), self.stream_rate));
        // So that even the first fault meets streams in progress.
        sleep(HEAD_START).await;
        let (began, mut delivered) = (Instant::now(), vec![(0., 0.)]);
        let is_wanted = |fault: &faults::Fault| self.only.is_empty() || self.only.contains(&fault.kind);
        for (fault, number) in faults::schedule(self.seed, NODES).filter(is_wanted).take(self.faults).zip(1..) {
            let node = if ["Node", "Cut"].iter().any(|part| format!("{:?}", fault.kind).contains(part)) {
                format!(" n{}", fault.node + 1)
            } else {
                String::new()
            };
            eprintln!(
                "{:>4.0} s  fault {number} of {}: {:?}{node} for {:.1?}",
                began.elapsed().as_secs_f64(),
                self.faults,
                fault.kind,
                fault.lasts
            );
            fault.inject(&mut cluster, &network).await?;
            let received: usize = scenario.history.lock().live.iter().map(|stream| stream.received.len()).sum();
            delivered.push((began.elapsed().as_secs_f64(), received as f64));
        }
        sleep(RECOVERY).await;
        scenario.stop.cancel();
        scenario.sending.close();
        let settle = async {
            scenario.sending.wait().await;
            while has_loose_ends(&scenario) {
                sleep(Duration::from_secs(1)).await;
            }
        };
        _ = timeout(SETTLING, settle).await;

        let loose: Vec<_> = scenario
            .history
            .lock()
            .loose_tasks()
            .take(5)
            .map(|(story, ends)| (format!("{story:?} {ends:?}"), story.ids.first().cloned()))
            .collect();
        for (story, id) in loose {
            let tasks = cluster.mongo.database("a2a").await?.collection::<Document>("a2a_tasks");
            eprintln!(
                "No single end: {story}\n  stored as {}",
                tasks.find_one(doc! {"_id": id}).projection(doc! {"json": 0}).await?.unwrap_or_default()
            );
        }
        let findings = scenario.history.lock().check();
        watcher::read_stored(&cluster, &scenario).await?;
        let streams = check_streams(&scenario);
        let counts = [
            ("Faults", self.faults as u64),
            ("Live messages sent", findings.live_sent),
            ("Live: delivered", findings.live_delivered),
            ("Live: not delivered, and the sender was told", findings.live_refused),
            ("Live: not delivered, and the sender had gone", findings.live_sender_gone),
            ("Durable messages accepted", findings.durable_accepted),
            ("Durable: delivered again before confirmation", findings.durable_redelivered),
            ("Tasks", findings.tasks),
            ("Tasks: failed", findings.tasks_failed),
            ("Tasks: moved to another replica", findings.tasks_moved),
            ("Streams", streams.tasks),
            ("Streams: failed", streams.failed),
            ("Streams: moved to another replica", streams.moved),
            ("Streams: chunks acknowledged", streams.chunks_acknowledged),
        ];
        let checks: Vec<(&str, u64)> = findings.faults().into_iter().chain(streams.faults.clone()).collect();
        let mut faults: Vec<_> =
            checks.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}")).collect();
        if self.is_full() && streams.moved == 0 {
            faults.push("no streamed task moved to another replica, so moving was not tested".to_owned());
        }
        let mut figures = serde_json::to_value(&findings)?;
        figures["streams"] = serde_json::to_value(&streams)?;
        let crashed = cluster
            .nodes
            .iter()
            .flat_map(|node| node.log().lines().find(|line| line.contains("panicked")).map(str::to_owned));
        faults.extend(crashed);
        Ok(Report {
            title: "Chaos run".to_owned(),
            method: format!(
                "{NODES} nodes, {ACTORS} clients and {WRITERS} agents that stream, for {:.0?}, with seed {}. Judged from the \
                 clients' own histories, and from the streamed tasks as a new node reads them.",
                began.elapsed(),
                self.seed
            ),
            tables: vec![Table::of_pairs(counts.into_iter().chain(checks).map(|(name, count)| (name, count as f64)))],
            plots: vec![Plot {
                title: "Live messages delivered, at the end of each fault".to_owned(),
                x: "seconds",
                lines: vec![("delivered".to_owned(), delivered)],
            }],
            figures,
            faults,
        })
    }
}
