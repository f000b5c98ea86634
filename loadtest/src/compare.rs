//! `loadtest compare`: our cluster and NATS's, in turn, with the servers on one core and the generator on another.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use clap::{Args, ValueEnum};
use testbed::{Process, TOKEN};

use crate::{
    cluster::{Binary, SERVER_CORE, Timing, pin_generator},
    nats::{self, Nats},
    report::{Plot, Report, Table, figure, median},
    traffic::{AgentPool, Load, System, Target},
};

const CROWD: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    Many,
    Pipelined,
    Steady,
    /// Memory for each registered socket, and the time for a crowd to register
    Idle,
}

#[derive(Args)]
pub struct Compare {
    #[arg(long, value_enum, value_delimiter = ',', default_value = "many,pipelined,steady,idle")]
    scenarios: Vec<Scenario>,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    binary: Binary,
}

/// Each run's value, by case and measure, for us and for NATS.
#[derive(Default)]
struct Results {
    cases: Vec<String>,
    values: BTreeMap<String, BTreeMap<&'static str, [Vec<f64>; 2]>>,
    faults: Vec<String>,
}

const RATE: &str = "messages/s";
const CPU: &str = "µs CPU/message";
const P50: &str = "p50 µs";
const P99: &str = "p99 µs";
const MEMORY: &str = "KiB/socket";
const SECONDS: &str = "seconds";

impl Compare {
    pub async fn run(self) -> Result<Report> {
        let version = nats::version()?;
        pin_generator()?;
        let mut results = Results::default();
        for run in 1..=self.timing.runs {
            eprintln!("Run {run} of {}", self.timing.runs);
            self.traffic(&mut results, run % 2 == 0).await?;
            if self.scenarios.contains(&Scenario::Idle) {
                self.crowds(&mut results).await?;
            }
        }
        let method = format!(
            "Two nodes each. All servers, Redis and MongoDB included, share one core, and the generator has another. Every message \
             is 200 bytes of JSON and crosses nodes. Median of {} interleaved runs of {}. Rows with `id` or screens are set against \
             plain NATS.",
            self.timing.runs,
            humantime::format_duration(self.timing.duration)
        );
        Ok(results.report(format!("a2a-router against NATS {version}"), method))
    }

    /// Each case's name, its load, and the case of NATS that it is set against.
    fn cases(&self) -> Vec<(String, Load, &'static str)> {
        let plain = [
            (Scenario::Many, "many", Load::many(self.timing.duration)),
            (Scenario::Pipelined, "pipelined", Load::pipelined(self.timing.duration)),
            (Scenario::Steady, "steady", Load::steady(self.timing.duration)),
        ];
        let mut cases = Vec::new();
        for (scenario, name, load) in plain.into_iter().filter(|(scenario, ..)| self.scenarios.contains(scenario)) {
            cases.push((name.to_owned(), load.clone(), name));
            if scenario == Scenario::Many {
                cases.push((format!("{name}, 20 screens"), Load { screens: 20, ..load.clone() }, name));
            }
            cases.push((format!("{name}, with id"), Load { with_id: true, ..load }, name));
        }
        cases
    }

    async fn traffic(&self, results: &mut Results, nats_first: bool) -> Result<()> {
        let cases = self.cases();
        if cases.is_empty() {
            return Ok(());
        }
        let (ours, nats) = (self.binary.cluster(2, Some(SERVER_CORE)).await?, Nats::start(SERVER_CORE).await?);
        let mut systems = [
            (target(System::Router, ours.urls()), ours.processes()),
            (target(System::Nats, nats.urls.clone()), nats.servers.iter().collect()),
        ];
        systems.rotate_left(nats_first.into());
        for (name, load, peer) in &cases {
            for (target, servers) in
                systems.iter().filter(|(target, _)| target.system == System::Router || name == peer)
            {
                let outcome = AgentPool::connect(target, load, 200).await?.drive(load, servers, |_| {}).await?;
                results
                    .faults
                    .extend(outcome.faults().iter().map(|fault| format!("{:?}, {name}: {fault}", target.system)));
                let measures = match load.rate {
                    None => vec![(RATE, outcome.overall.per_second)],
                    Some(_) => vec![(P50, outcome.overall.p50_us), (P99, outcome.overall.p99_us)],
                };
                let measures = [measures, vec![(CPU, outcome.cpu_us.unwrap_or(f64::NAN))]].concat();
                let rows = cases
                    .iter()
                    .filter(|case| if target.system == System::Nats { case.2 == name } else { case.0 == *name });
                rows.for_each(|(row, ..)| results.add(row, target.system, &measures));
                // The servers get over the closing of the sockets.
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
        }
        Ok(())
    }

    /// Each crowd meets servers that have just started, so that no memory is left over from another.
    async fn crowds(&self, results: &mut Results) -> Result<()> {
        for sockets in [CROWD / 10, CROWD] {
            let ours = self.binary.cluster(2, Some(SERVER_CORE)).await?;
            // MongoDB's cache follows its own settings rather than the number of sockets.
            let servers: Vec<_> = ours.nodes.iter().map(|node| &**node).chain([&*ours.redis]).collect();
            crowd(results, target(System::Router, ours.urls()), &servers, sockets).await?;
            drop(ours);
            let nats = Nats::start(SERVER_CORE).await?;
            crowd(results, target(System::Nats, nats.urls.clone()), &nats.servers.iter().collect::<Vec<_>>(), sockets)
                .await?;
        }
        Ok(())
    }
}

fn target(system: System, urls: Vec<String>) -> Target {
    Target { system, urls, token: TOKEN.to_owned() }
}

async fn crowd(results: &mut Results, target: Target, servers: &[&Process], sockets: usize) -> Result<()> {
    let memory = || servers.iter().map(|server| server.memory()).sum::<Result<u64>>().map(|bytes| bytes as f64 / 1024.);
    let before = memory()?;
    let crowd = AgentPool::connect(&target, &Load { sockets, ..Load::many(Duration::ZERO) }, sockets).await?;
    results.add(
        &format!("{} register at once", figure(sockets as f64)),
        target.system,
        &[(SECONDS, crowd.took.as_secs_f64())],
    );
    if sockets == CROWD {
        tokio::time::sleep(Duration::from_secs(3)).await;
        results.add("idle", target.system, &[(MEMORY, (memory()? - before) / sockets as f64)]);
    }
    Ok(())
}

impl Results {
    fn add(&mut self, case: &str, system: System, measures: &[(&'static str, f64)]) {
        if !self.values.contains_key(case) {
            self.cases.push(case.to_owned());
        }
        for (measure, value) in measures {
            eprintln!("  {case:<26} {:<7} {:>10} {measure}", format!("{system:?}"), figure(*value));
            self.values.entry(case.to_owned()).or_default().entry(measure).or_default()
                [usize::from(system == System::Nats)]
            .push(*value);
        }
    }

    fn report(self, title: String, method: String) -> Report {
        let (mut rows, mut plots, mut figures) = (Vec::new(), Vec::new(), Vec::new());
        for case in &self.cases {
            for (measure, runs) in &self.values[case] {
                let [ours, nats] = runs.each_ref().map(|runs| median(runs.iter().copied()));
                let lead = if *measure == RATE { ours / nats } else { nats / ours };
                rows.push(vec![case.clone(), (*measure).to_owned(), figure(ours), figure(nats), format!("{lead:.2}×")]);
                figures.push(serde_json::json!({"case": case, "measure": measure, "router": runs[0], "nats": runs[1], "lead": lead}));
                let line = |(name, runs): (&str, &Vec<f64>)| {
                    (name.to_owned(), (1..).map(f64::from).zip(runs.iter().copied()).collect())
                };
                let lines = ["a2a-router", "NATS"].into_iter().zip(runs).map(line).collect();
                plots.push(Plot { title: format!("{case}: {measure}"), x: "run", lines });
            }
        }
        let tables = vec![Table { head: vec!["Scenario", "Measure", "a2a-router", "NATS", "Our lead"], rows }];
        Report { title, method, tables, plots, figures: figures.into(), faults: self.faults }
    }
}
