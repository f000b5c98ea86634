//! `loadtest chaos`: three nodes under mixed load, while nodes, Redis and MongoDB are killed, paused, restarted
//! and cut off.

mod actor;
mod faults;
mod history;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actor::{ACTORS, Actor, Scenario};
use anyhow::Result;
use clap::Args;
use history::History;
use mongodb::bson::{Document, doc};
use tokio::time::{sleep, timeout};

use crate::{
    cluster::Binary,
    report::{Plot, Report, Table},
};

const NODES: usize = 3;
/// Long enough for every client to be back after the last fault.
const RECOVERY: Duration = Duration::from_secs(10);
const SETTLING: Duration = Duration::from_secs(45);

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
    #[command(flatten)]
    binary: Binary,
}

impl Chaos {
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
            stop,
            sending,
            messages_per_second: self.rate,
            tasks_per_second: self.task_rate,
        });
        let mut actors = Vec::new();
        for index in 0..ACTORS {
            actors.push(Actor::connect(index, network.urls(), scenario.clone()).await?);
        }
        actors.iter().for_each(Actor::act);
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
            while scenario.history.lock().check().has_loose_ends() {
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
        ];
        let mut faults: Vec<_> = findings
            .faults()
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(what, count)| format!("{what}: {count}"))
            .collect();
        let crashed = cluster
            .nodes
            .iter()
            .flat_map(|node| node.log().lines().find(|line| line.contains("panicked")).map(str::to_owned));
        faults.extend(crashed);
        Ok(Report {
            title: "Chaos run".to_owned(),
            method: format!(
                "{NODES} nodes and {ACTORS} clients for {:.0?}, with seed {}. Judged from the clients' own histories.",
                began.elapsed(),
                self.seed
            ),
            tables: vec![Table::of_pairs(
                counts.into_iter().chain(findings.faults()).map(|(name, count)| (name, count as f64)),
            )],
            plots: vec![Plot {
                title: "Live messages delivered, at the end of each fault".to_owned(),
                x: "seconds",
                lines: vec![("delivered".to_owned(), delivered)],
            }],
            figures: serde_json::to_value(&findings)?,
            faults,
        })
    }
}
