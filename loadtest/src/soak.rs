//! `loadtest soak`: memory over time, while agents come and go.

use std::time::{Duration, Instant};

use a2a_router_client::{Client, Event};
use a2a_router_protocol::{
    AgentId,
    agent::AgentSpec,
    command::{ChatSend, Direct, MessageAck, ProcessingFinish},
    frame::{DirectMessage, Frame},
    json::Json,
};
use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use testbed::TOKEN;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    cluster::Binary,
    report::{Plot, Report, Table, figure, median},
    traffic::{AgentPool, Load, Sample, Target},
};

/// The last quarter of the run may use this much more than the one before, as a share and in MiB.
const FLAT: (f64, f64) = (0.05, 1.);

#[derive(Args)]
pub struct Soak {
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// New agents a second. Each connects, registers, gets a durable message and a task, and leaves
    #[arg(long, default_value = "50", value_parser = clap::value_parser!(u32).range(1..))]
    churn: u32,
    #[command(flatten)]
    binary: Binary,
}

impl Soak {
    pub async fn run(self) -> Result<Report> {
        let cluster = self.binary.cluster(3, None).await?;
        let target = Target::router(cluster.urls(), TOKEN);
        let load = Load { sockets: 200, rate: Some(400.), screens: 3, ..Load::steady(self.duration) };
        let (names, processes, mut samples) = (["n1", "n2", "n3", "Redis"], cluster.processes(), Vec::new());
        let sample = |at: &Sample| {
            let mib: Vec<_> = processes[..names.len()]
                .iter()
                .map(|process| process.memory().unwrap_or(0) as f64 / f64::from(1 << 20))
                .collect();
            if samples.len() % 30 == 0 {
                eprintln!(
                    "{:>5.0} s  {}",
                    at.seconds,
                    names.iter().zip(&mib).map(|(name, mib)| format!("{name} {mib:.1} MiB  ")).collect::<String>()
                );
            }
            samples.push((at.seconds, mib));
        };
        let traffic = async { AgentPool::connect(&target, &load, 200).await?.drive(&load, &[], sample).await };
        let (outcome, visits) = tokio::try_join!(traffic, churn(&target.urls, self.churn, self.duration))?;

        let (mut faults, mut rows, mut lines) = (outcome.faults(), Vec::new(), Vec::new());
        for (index, name) in names.into_iter().enumerate() {
            let line: Vec<_> = samples.iter().map(|(seconds, mib)| (*seconds, mib[index])).collect();
            let quarters = [0, 1, 2, 3].map(|quarter| {
                median(line[line.len() * quarter / 4..line.len() * (quarter + 1) / 4].iter().map(|at| at.1))
            });
            if quarters[3] > quarters[2] * (1. + FLAT.0) + FLAT.1 {
                faults.push(format!("{name} is still growing"));
            }
            rows.push([name.to_owned()].into_iter().chain(quarters.map(figure)).collect());
            lines.push((name.to_owned(), line));
        }
        Ok(Report {
            title: "Soak".to_owned(),
            method: format!(
                "Three nodes for {}. {visits} agents came and went, beside {} live messages and {} screens. Median resident MiB in each quarter.",
                humantime::format_duration(self.duration),
                outcome.received,
                load.screens
            ),
            tables: vec![Table { head: vec!["Process", "First", "Second", "Third", "Last"], rows }],
            figures: json!({"visits": visits, "residentMib": lines}),
            plots: vec![Plot { title: "Resident memory, MiB".to_owned(), x: "seconds", lines }],
            faults,
        })
    }
}

async fn churn(urls: &[String], per_second: u32, duration: Duration) -> Result<usize> {
    let (began, mut visits, mut count) = (Instant::now(), JoinSet::new(), 0);
    let mut ticker = tokio::time::interval(Duration::from_secs(1) / per_second);
    while began.elapsed() < duration {
        ticker.tick().await;
        let visit = visit(urls[count % urls.len()].clone(), format!("visitor-{count}"));
        visits.spawn(async { timeout(Duration::from_secs(30), visit).await.context("a visitor got no answer")? });
        count += 1;
        while let Some(ended) = visits.try_join_next() {
            ended??;
        }
    }
    visits.join_all().await.into_iter().collect::<Result<()>>().map(|()| count)
}

async fn visit(url: String, id: String) -> Result<()> {
    let ((client, mut events), id) = (Client::connect(&[url], TOKEN).await?, id.parse::<AgentId>()?);
    let (description, named) = (Some(format!("Visits as {id}.")), AgentSpec::named(id.clone(), id.to_string()));
    client.start(AgentSpec { description, ephemeral: Some(true), ..named }).await?;
    client.call(Direct { durable: Some(true), ..Direct::new(&id, &id, "hello") }).await?;
    client
        .call(ChatSend { from: Some(id.clone()), target: Some(id.clone()), ..ChatSend::new("work".to_owned()) })
        .await?;
    while let Some(Event::Frame(frame)) = events.recv().await {
        match frame {
            Frame::Direct(DirectMessage { message_id: Some(message_id), .. }) => {
                client.call(MessageAck { target: id.clone(), message_id }).await?;
            }
            Frame::TaskStart(_) => {
                client
                    .call(ProcessingFinish { result: Some(Json::of(&"done")), ..ProcessingFinish::new(id.clone()) })
                    .await?;
            }
            Frame::TaskFinish(_) => return Ok(()),
            _ => {}
        }
    }
    anyhow::bail!("{id} lost its socket")
}
