//! `loadtest durable`: durable messages against bare inserts into the same MongoDB.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use futures_util::future::try_join_all;
use mongodb::{
    bson::{RawDocumentBuf, rawdoc},
    options::{Acknowledgment, WriteConcern},
};
use testbed::{Mongo, TOKEN};

use crate::{
    cluster::Binary,
    report::{Plot, Report, Table, median},
    traffic::{Crowd, Load, System, Target},
};

const NODES: usize = 2;
const BATCH: usize = 1000;

#[derive(Args)]
pub struct Durable {
    /// Each figure is the median of this many runs
    #[arg(long, default_value = "5", value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How long each run measures
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    duration: Duration,
    #[command(flatten)]
    binary: Binary,
}

impl Durable {
    pub async fn run(self) -> Result<Report> {
        let cluster = self.binary.cluster(NODES, None).await?;
        let target = Target { system: System::Router, urls: cluster.urls(), token: TOKEN.to_owned() };
        let load = Load { durable: true, in_flight: 128, ..Load::pipelined(self.duration) };
        let (mut bare, mut ours, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        for run in 1..=self.runs {
            bare.push(bare_inserts(&cluster.mongo, load.bytes, self.duration).await?);
            let outcome = Crowd::connect(&target, &load, 200).await?.drive(&load, &cluster.processes(), |_| {}).await?;
            eprintln!("Run {run}: {:.0} inserts/s, {:.0} messages/s", bare[bare.len() - 1], outcome.overall.per_second);
            ours.push(outcome.overall.per_second);
            faults.extend(outcome.faults());
        }
        let rates = [("Bare inserts a second", &bare), ("Durable messages a second", &ours)];
        let medians = rates.map(|(name, runs)| (name, median(runs.iter().copied())));
        let lines = rates
            .map(|(name, runs)| (name.to_owned(), (1..).map(f64::from).zip(runs.iter().copied()).collect()))
            .into();
        Ok(Report {
            title: "Durable messages against bare inserts".to_owned(),
            method: format!(
                "Bare: {NODES} writers, each inserting journaled batches of {BATCH} documents. Durable: {NODES} nodes and {} sockets, {} in \
                 flight for each pair, each message stored, delivered across nodes and confirmed. Both carry {} bytes. Median of {} \
                 interleaved runs.",
                load.sockets, load.in_flight, load.bytes, self.runs
            ),
            tables: vec![Table::of_pairs(medians.into_iter().chain([("Share", medians[1].1 / medians[0].1)]))],
            plots: vec![Plot { title: "Rate".to_owned(), x: "run", lines }],
            figures: serde_json::json!({"bareInsertsPerSecond": bare, "durablePerSecond": ours}),
            faults,
        })
    }
}

async fn bare_inserts(mongo: &Mongo, bytes: usize, duration: Duration) -> Result<f64> {
    let collection = mongo.database("bare").await?.collection::<RawDocumentBuf>("inserts");
    let (journaled, began) =
        (WriteConcern::builder().w(Acknowledgment::Majority).journal(true).build(), Instant::now());
    let batch = vec![rawdoc! {"text": "x".repeat(bytes)}; BATCH];
    let writer = async |_| {
        let mut inserted = 0;
        while began.elapsed() < duration {
            inserted += collection
                .insert_many(&batch)
                .ordered(false)
                .write_concern(journaled.clone())
                .await?
                .inserted_ids
                .len();
        }
        anyhow::Ok(inserted)
    };
    let rate = try_join_all((0..NODES).map(writer)).await?.iter().sum::<usize>() as f64 / began.elapsed().as_secs_f64();
    collection.drop().await?;
    Ok(rate)
}
