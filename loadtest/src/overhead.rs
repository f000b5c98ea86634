//! `loadtest overhead`: what a feature costs the path of live messages, as two clusters in turn show.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::json;
use testbed::{Cluster, Launch, TOKEN, free_port};

use crate::{
    cluster::{Binary, SERVER_CORE, Timing, pin_generator},
    report::{Report, Table, figure, median},
    traffic::{AgentPool, Load, Target},
};

const RULES: usize = 1000;

#[derive(Clone, Copy, ValueEnum)]
enum Feature {
    /// 1,000 policy rules, a user's own quotas and the audit trail, against none of them
    Access,
    /// Tracing 1% of the messages to a collector, and serving metrics, against neither
    Tracing,
    /// The same, with a collector that refuses connections
    DeadCollector,
}

#[derive(Args)]
pub struct Overhead {
    feature: Feature,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    binary: Binary,
}

/// A quarter each name a user, a group and an agent. The rest have only conditions, and so meet every call.
fn policies() -> String {
    let rule = |number: usize| match number % 4 {
        0 => format!(r#"forbid (principal == User::"user-{number}x", action, resource);"#),
        1 => format!(r#"permit (principal in Group::"team-{number}", action == Action::"manage", resource);"#),
        2 => format!(r#"forbid (principal, action, resource == Agent::"agent-{number}");"#),
        _ => format!(
            r#"forbid (principal, action == Action::"call", resource) when {{ resource.id like "p{number}-*" && context.agent != "x" }};"#
        ),
    };
    (0..RULES).map(rule).collect::<Vec<_>>().join("\n")
}

/// Takes whatever it is sent. Returns its port.
async fn collector() -> Result<u16> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async |_: bytes::Bytes| ())).into_future());
    Ok(port)
}

impl Overhead {
    async fn cluster(&self, with_it: bool) -> Result<Cluster> {
        let launch = self.binary.launch()?.core(Some(SERVER_CORE));
        let launch = match self.feature {
            Feature::Access => launch.env("A2A_AUDIT", with_it).env("A2A_AUDIT_PERIOD", "1s"),
            Feature::Tracing | Feature::DeadCollector if with_it => {
                let port = if matches!(self.feature, Feature::Tracing) { collector().await? } else { free_port() };
                let launch = launch.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"));
                launch.env("A2A_TRACE_MESSAGES", 0.01).env("A2A_METRICS_LISTEN", "127.0.0.1:0")
            }
            Feature::Tracing | Feature::DeadCollector => launch,
        };
        let cluster = Cluster::start(launch, [free_port(), free_port()]).await?;
        let commands = ["policy set rules", "quota user user-001 --messages-per-s 50000000 --calls-per-s 100000"];
        for command in commands.into_iter().filter(|_| with_it && matches!(self.feature, Feature::Access)) {
            let launch: Launch = self.binary.launch()?.args(command).env("MONGODB_URI", cluster.mongo.uri());
            let mut process = launch.file("rules", policies()).spawn()?;
            ensure!(process.exit().await?.success(), "{}", process.log());
        }
        // Nodes follow new rules within this time.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        Ok(cluster)
    }

    pub async fn run(self) -> Result<Report> {
        pin_generator()?;
        let (clusters, Timing { runs, duration }) =
            ([self.cluster(false).await?, self.cluster(true).await?], self.timing);
        let (mut rows, mut figures, mut faults) = (Vec::new(), json!({}), Vec::new());
        for (name, load) in
            [("many", Load::many(duration).realistic()), ("pipelined", Load::pipelined(duration).realistic())]
        {
            let mut rates = [Vec::new(), Vec::new()];
            for side in self.timing.turns(2) {
                let target = Target::router(clusters[side].urls(), TOKEN);
                let outcome = AgentPool::connect(&target, &load, 200).await?.drive(&load, &[], |_| {}).await?;
                eprintln!("{name}, {}: {} a second", ["without", "with"][side], figure(outcome.overall.per_second));
                faults.extend(outcome.faults());
                rates[side].push(outcome.overall.per_second);
            }
            let [without, with] = rates.clone().map(median);
            rows.push(vec![name.to_owned(), figure(without), figure(with), format!("{:.2}", with / without)]);
            figures[name] = json!({"without": rates[0], "with": rates[1], "share": with / without});
        }
        let feature = self.feature.to_possible_value().and_then(|value| value.get_help().map(ToString::to_string));
        Ok(Report {
            title: feature.unwrap_or_default(),
            method: format!(
                "Two clusters of two nodes share one core, and the generator has another. Median of {runs} interleaved runs."
            ),
            tables: vec![Table { head: vec!["Scenario", "Without, messages/s", "With, messages/s", "Share"], rows }],
            plots: Vec::new(),
            figures,
            faults,
        })
    }
}
