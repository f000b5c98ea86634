//! `loadtest durable`: durable messages against bare inserts into the same MongoDB.

use std::time::{Duration, Instant};

use a2a_router_client as client;
use anyhow::{Context, Result, ensure};
use clap::Args;
use futures_util::{FutureExt, SinkExt, StreamExt, future::try_join_all};
use mongodb::{
    bson::{Document, RawDocumentBuf, doc, rawdoc},
    options::{Acknowledgment, WriteConcern},
};
use serde_json::json;
use testbed::{Cluster, Mongo, TOKEN};
use tokio_tungstenite::tungstenite::Message;

use crate::{
    cluster::{Binary, Timing},
    report::{Plot, Report, Table, median},
    traffic::{AgentPool, Load, Target},
};

const NODES: usize = 2;
const BATCH: usize = 1000;

#[derive(Args)]
pub struct Durable {
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    binary: Binary,
}

impl Durable {
    pub async fn run(self) -> Result<Report> {
        // A durable message counts as a call, and one user sends them all.
        let router = self.binary.launch_with_raised_quota()?;
        let cluster = Cluster::start(router, std::iter::repeat_with(testbed::free_port).take(NODES)).await?;
        let target = Target::router(cluster.urls(), TOKEN);
        let load = Load { durable: true, in_flight: 128, ..Load::pipelined(self.timing.duration) };
        let (mut bare, mut stored, mut ours, mut faults) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for run in 1..=self.timing.runs {
            bare.push(bare_inserts(&cluster.mongo, load.bytes, self.timing.duration).await?);
            stored.push(store_only(&cluster, &load).await?);
            let outcome =
                AgentPool::connect(&target, &load, 200).await?.drive(&load, &cluster.processes(), |_| {}).await?;
            eprintln!("Run {run}: {:.0} inserts/s, {:.0} messages/s", bare[bare.len() - 1], outcome.overall.per_second);
            ours.push(outcome.overall.per_second);
            faults.extend(outcome.faults());
        }
        let rates = [
            ("Bare inserts a second", &bare),
            ("Messages stored a second", &stored),
            ("Messages stored, delivered and confirmed a second", &ours),
        ];
        let medians = rates.map(|(name, runs)| (name, median(runs.iter().copied())));
        let lines = rates
            .map(|(name, runs)| (name.to_owned(), (1..).map(f64::from).zip(runs.iter().copied()).collect()))
            .into();
        Ok(Report {
            title: "Durable messages against bare inserts".to_owned(),
            method: format!(
                "Bare: {NODES} writers, each inserting journaled batches of {BATCH} documents. Durable: {NODES} nodes and {} sockets, {} in \
                 flight for each recipient or pair; recipients are offline, or on the other node. Both carry {} bytes. Median of {} \
                 interleaved runs.",
                load.sockets, load.in_flight, load.bytes, self.timing.runs
            ),
            tables: vec![Table::of_pairs(medians.into_iter().chain([
                ("Share: stored", medians[1].1 / medians[0].1),
                ("Share: stored, delivered and confirmed", medians[2].1 / medians[0].1),
            ]))],
            plots: vec![Plot { title: "Rate".to_owned(), x: "run", lines }],
            figures: serde_json::json!({"bareInsertsPerSecond": bare, "storedPerSecond": stored, "confirmedPerSecond": ours}),
            faults,
        })
    }
}

/// Messages to agents that are offline, each sent when an earlier one is acknowledged.
async fn store_only(cluster: &Cluster, load: &Load) -> Result<f64> {
    let urls = cluster.urls();
    let open = async |pair: usize| {
        let (mut socket, [from, to]) = (
            client::open(&urls[pair % NODES], Some(TOKEN), false).await?,
            ["sender", "away"].map(|role| format!("{role}-{pair}")),
        );
        let start = |id: &str| json!({"type": "agent.start", "agent": {"id": id, "name": id}});
        for command in [start(&from), start(&to), json!({"type": "agent.stop", "target": to})] {
            socket.send(Message::text(command.to_string())).await?;
            socket.next().await.context("the socket closed")??;
        }
        let message = |text: &str| {
            json!({"type": "a2a.message.direct", "from": from, "to": to, "durable": true, "text": text}).to_string()
        };
        anyhow::Ok((socket, Message::text(message(&"x".repeat(load.bytes - message("").len())))))
    };
    let (sockets, began) = (try_join_all((0..load.sockets / 2).map(open)).await?, Instant::now());
    let send = async |(mut socket, message): (client::Socket, Message)| {
        let (mut sent, mut acknowledged) = (0, 0);
        while began.elapsed() < load.duration || acknowledged < sent {
            while sent < acknowledged + load.in_flight && began.elapsed() < load.duration {
                socket.feed(message.clone()).await?;
                sent += 1;
            }
            socket.flush().await?;
            let mut next = Some(socket.next().await);
            while let Some(answer) = next {
                let answer = answer.context("the socket closed")??.into_text()?;
                ensure!(answer.starts_with(r#"{"type":"ack""#), "a message was refused: {answer}");
                (acknowledged, next) = (acknowledged + 1, socket.next().now_or_never());
            }
        }
        Ok(acknowledged as u64)
    };
    let acknowledged: u64 = try_join_all(sockets.into_iter().map(send)).await?.iter().sum();
    let (seconds, mail) =
        (began.elapsed().as_secs_f64(), cluster.mongo.database("a2a").await?.collection::<Document>("a2a_mail"));
    let count = [doc! {"$group": {"_id": null, "letters": {"$sum": {"$size": "$letters"}}}}];
    let found = mail.aggregate(count).await?.next().await.context("nothing is stored")??.get_i32("letters")? as u64;
    mail.delete_many(doc! {}).await?;
    ensure!(found == acknowledged, "{acknowledged} messages were acknowledged, but {found} are stored");
    Ok(acknowledged as f64 / seconds)
}

async fn bare_inserts(mongo: &Mongo, bytes: usize, duration: Duration) -> Result<f64> {
    let collection = mongo.database("bare").await?.collection::<RawDocumentBuf>("inserts");
    // With `majority`, a standalone server would not wait for its journal.
    let (journaled, began) =
        (WriteConcern::builder().w(Acknowledgment::Nodes(1)).journal(true).build(), Instant::now());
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
