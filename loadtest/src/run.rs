//! `loadtest run`: one load against nodes that are running.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::{
    report::{Plot, Report, Table, figure},
    traffic::{AgentPool, Load, Recipients, Sample, Target},
};

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// 1,000 sockets, one message in flight for each pair
    Many,
    /// 100 sockets, 64 messages in flight for each pair
    Pipelined,
    /// 10,000 messages a second over 1,000 sockets
    Steady,
}

#[derive(Args)]
pub struct Run {
    /// The nodes, with commas between them. Sockets take them in turn
    #[arg(long, env = "A2A_URL", value_delimiter = ',', default_value = "http://127.0.0.1:3000", value_name = "URL")]
    router: Vec<String>,
    #[arg(long, env = "A2A_TOKEN", default_value = testbed::TOKEN, hide_env_values = true)]
    token: String,
    /// Sets the defaults of --sockets, --in-flight and --rate
    #[arg(long, value_enum, default_value = "many")]
    scenario: Scenario,
    /// Whom the messages are for
    #[arg(long, value_enum, default_value = "scattered")]
    recipients: Recipients,
    /// An even number
    #[arg(long)]
    sockets: Option<usize>,
    #[arg(long, default_value = "1")]
    agents_per_socket: usize,
    /// Messages in flight for each pair of agents
    #[arg(long, conflicts_with = "rate")]
    in_flight: Option<usize>,
    /// Messages a second in all. Latency then counts from when each was due
    #[arg(long)]
    rate: Option<f64>,
    /// The mean size of a message's JSON, which is never less than about 200 [default: 250; with pairs, 200]
    #[arg(long)]
    bytes: Option<usize>,
    /// Gives each message an `id`, so that it is acknowledged [default: true, but with pairs]
    #[arg(long, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    with_id: Option<bool>,
    /// Sends durable messages, and confirms them
    #[arg(long)]
    durable: bool,
    /// Sockets that watch `state` meanwhile
    #[arg(long, default_value = "0")]
    screens: usize,
    /// How long to measure, after a second's warm-up
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// The generator's threads
    #[arg(long, default_value = "1")]
    pub threads: usize,
}

impl Run {
    fn load(&self) -> Result<Load> {
        let usual = match self.scenario {
            Scenario::Many => Load::many(self.duration),
            Scenario::Pipelined => Load::pipelined(self.duration),
            Scenario::Steady => Load::steady(self.duration),
        };
        let Self { recipients, agents_per_socket, durable, screens, duration, .. } = *self;
        let usual = if recipients == Recipients::Pairs { usual } else { usual.realistic() };
        let (bytes, with_id) = (self.bytes.unwrap_or(usual.bytes), self.with_id.unwrap_or(usual.with_id));
        let (sockets, in_flight) = (self.sockets.unwrap_or(usual.sockets), self.in_flight.unwrap_or(usual.in_flight));
        let rate = self.rate.or(usual.rate.filter(|_| self.in_flight.is_none()));
        ensure!(sockets >= 2 && sockets % 2 == 0, "--sockets must be an even number, since they work in pairs");
        ensure!((1..=100_000).contains(&agents_per_socket), "--agents-per-socket must be from 1 to 100000");
        ensure!(in_flight > 0 && rate.is_none_or(|rate| rate >= 0.01), "--in-flight and --rate must be positive");
        let longest = if recipients == Recipients::Pairs { bytes } else { 2 * bytes };
        ensure!(
            longest <= a2a_router_protocol::limits::FRAME_BYTES,
            "with --bytes, some messages would not fit a frame"
        );
        ensure!(
            recipients != Recipients::Topic || (agents_per_socket == 1 && !durable && in_flight <= 1000),
            "a topic takes one agent for each socket, at most 1000 in flight, and no durable messages"
        );
        Ok(Load { recipients, sockets, agents_per_socket, in_flight, rate, bytes, with_id, durable, screens, duration })
    }

    pub async fn run(self) -> Result<Report> {
        let (load, target) = (self.load()?, Target::router(self.router, &self.token));
        let agents = load.sockets * load.agents_per_socket;
        eprintln!("Registering {agents} agents on {} sockets", load.sockets);
        let crowd = AgentPool::connect(&target, &load, 1000).await?;
        let registering = crowd.took.as_secs_f64();
        let show = |at: &Sample| {
            eprintln!(
                "{:>5.0} s {:>11} messages/s   p50 {:>7} µs   p99 {:>7} µs",
                at.seconds,
                figure(at.per_second),
                figure(at.p50_us),
                figure(at.p99_us)
            );
        };
        let outcome = crowd.drive(&load, &[], show).await?;
        let (overall, pace) = (
            &outcome.overall,
            load.rate.map_or(format!("{} in flight for each pair", load.in_flight), |rate| format!("{rate} a second")),
        );
        let measures = [
            ("Seconds to register", registering),
            ("Messages a second", overall.per_second),
            ("Latency p50, µs", overall.p50_us),
            ("Latency p90, µs", overall.p90_us),
            ("Latency p99, µs", overall.p99_us),
            ("Latency p99.9, µs", overall.p999_us),
            ("Latency max, µs", overall.max_us),
            ("Sent, with the warm-up", outcome.sent as f64),
            ("Received", outcome.received as f64),
            ("Lost", outcome.lost as f64),
            ("Duplicated", outcome.duplicates as f64),
            ("Out of order", outcome.reordered as f64),
            ("Errors", outcome.errors.values().sum::<u64>() as f64),
        ];
        let line = |name: &str, value: fn(&Sample) -> f64| {
            (name.to_owned(), outcome.timeline.iter().map(|at| (at.seconds, value(at))).collect())
        };
        Ok(Report {
            title: "a2a-router load test".to_owned(),
            method: format!(
                "{agents} agents on {} sockets and {} nodes; {:?} messages of {} bytes, {pace}.",
                load.sockets,
                target.urls.len(),
                load.recipients,
                load.bytes
            ),
            tables: vec![Table::of_pairs(measures)],
            plots: vec![
                Plot {
                    title: "Messages a second".to_owned(),
                    x: "seconds",
                    lines: vec![line("delivered", |at| at.per_second)],
                },
                Plot {
                    title: "Latency, µs".to_owned(),
                    x: "seconds",
                    lines: vec![line("p50", |at| at.p50_us), line("p99", |at| at.p99_us)],
                },
            ],
            faults: outcome.faults(),
            figures: serde_json::json!({"load": load, "secondsToRegister": registering, "outcome": outcome}),
        })
    }
}
