//! `loadtest compare`: our cluster and NATS's, in turn, with the servers on one core and the generator on another.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use clap::{Args, ValueEnum};
use testbed::{Cluster, Process, TOKEN, free_port};
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::{
    cluster::{Binary, SERVER_CORE, Timing, pin_generator},
    nats::{self, Nats},
    report::{Plot, Report, Table, figure, median},
    traffic::{AgentPool, Load, System, Target},
};

const CROWD: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// Scattered and acknowledged, over 1,000 sockets
    Many,
    /// The same over 100 sockets, with 64 in flight for each two
    Pipelined,
    /// The same at 10,000 a second, and also with no acknowledgements
    Steady,
    /// As many, over TLS
    Tls,
    /// As many, with messages of about 32 kB over 100 sockets
    Large,
    /// To a topic with 1,000 subscribers
    Topic,
    /// Many, pipelined and steady, with one recipient for each sender and no acknowledgements
    Pairs,
    /// Memory for each registered socket, and the time for a crowd to register
    Idle,
}

#[derive(Args)]
pub struct Compare {
    #[arg(long, value_enum, value_delimiter = ',', default_value = "many,pipelined,steady,tls,large,topic,pairs,idle")]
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
        let version = nats::version(Path::new("nats-server"))?;
        pin_generator()?;
        let (mut results, folder) = (Results::default(), tempfile::tempdir()?);
        let certificate = testbed::certificate(folder.path())?;
        for run in 1..=self.timing.runs {
            eprintln!("Run {run} of {}", self.timing.runs);
            self.traffic(&mut results, run % 2 == 0, None).await?;
            self.traffic(&mut results, run % 2 == 0, Some(&certificate)).await?;
            if self.scenarios.contains(&Scenario::Idle) {
                self.crowds(&mut results).await?;
            }
        }
        let method = format!(
            "Two nodes each. All servers, Redis and MongoDB included, share one core, and the generator has another. Unless a row \
             says otherwise, each message names a new recipient on the other node, has `data`, is acknowledged, and is about 250 \
             bytes of JSON in varying order and spacing. Median of {} interleaved runs of {}.",
            self.timing.runs,
            humantime::format_duration(self.timing.duration)
        );
        Ok(results.report(format!("a2a-router against NATS {version}"), method))
    }

    /// The names and loads of the cases with TLS, or of those without.
    fn cases(&self, has_tls: bool) -> Vec<(&'static str, Load)> {
        let duration = self.timing.duration;
        let (many, pipelined, steady) = (Load::many(duration), Load::pipelined(duration), Load::steady(duration));
        let all = [
            (Scenario::Many, "many", many.clone().realistic()),
            (Scenario::Pipelined, "pipelined", pipelined.clone().realistic()),
            (Scenario::Steady, "steady", steady.clone().realistic()),
            (Scenario::Steady, "steady, no acks", Load { with_id: false, ..steady.clone().realistic() }),
            (Scenario::Tls, "many, over TLS", many.clone().realistic()),
            (Scenario::Large, "32 kB", Load { sockets: 100, bytes: 32_000, ..many.clone().realistic() }),
            (Scenario::Topic, "topic", Load::topic(duration)),
            (Scenario::Topic, "topic, 16 in flight", Load { in_flight: 16, ..Load::topic(duration) }),
            (Scenario::Pairs, "pairs: many", many.clone()),
            (Scenario::Pairs, "pairs: many, 20 screens", Load { screens: 20, ..many }),
            (Scenario::Pairs, "pairs: pipelined", pipelined),
            (Scenario::Pairs, "pairs: steady", steady),
        ];
        let is_wanted = |scenario| self.scenarios.contains(&scenario) && (scenario == Scenario::Tls) == has_tls;
        all.into_iter().filter(|(scenario, ..)| is_wanted(*scenario)).map(|(_, name, load)| (name, load)).collect()
    }

    /// `tls` is the paths of a certificate and its key.
    async fn traffic(&self, results: &mut Results, nats_first: bool, tls: Option<&[String; 2]>) -> Result<()> {
        let cases = self.cases(tls.is_some());
        if cases.is_empty() {
            return Ok(());
        }
        let mut router = self.binary.launch()?.core(Some(SERVER_CORE));
        if let Some([cert, key]) = tls {
            router = router.env("A2A_TLS_CERT", cert).env("A2A_TLS_KEY", key);
        }
        let (ours, nats) =
            (Cluster::start(router, [free_port(), free_port()]).await?, Nats::start(SERVER_CORE, tls).await?);
        let tls = tls.map(|[cert, _]| trusting(cert)).transpose()?;
        let mut systems = [
            (Target { tls: tls.clone(), ..target(System::Router, ours.urls()) }, ours.processes()),
            (Target { tls, ..target(System::Nats, nats.urls.clone()) }, nats.servers.iter().collect()),
        ];
        systems.rotate_left(nats_first.into());
        for (name, load) in &cases {
            for (target, servers) in &systems {
                let load =
                    &Load { screens: if target.system == System::Nats { 0 } else { load.screens }, ..load.clone() };
                let outcome = AgentPool::connect(target, load, 200).await?.drive(load, servers, |_| {}).await?;
                results
                    .faults
                    .extend(outcome.faults().iter().map(|fault| format!("{:?}, {name}: {fault}", target.system)));
                let measures = match load.rate {
                    None => vec![(RATE, outcome.overall.per_second)],
                    Some(_) => vec![(P50, outcome.overall.p50_us), (P99, outcome.overall.p99_us)],
                };
                results.add(name, target.system, &[measures, vec![(CPU, outcome.cpu_us.unwrap_or(f64::NAN))]].concat());
                eprintln!("  {:<34} by process: {:.2?}", "", outcome.cpu_us_each);
                // The servers get over the closing of the sockets.
                tokio::time::sleep(Duration::from_millis(500)).await;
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
            let nats = Nats::start(SERVER_CORE, None).await?;
            crowd(results, target(System::Nats, nats.urls.clone()), &nats.servers.iter().collect::<Vec<_>>(), sockets)
                .await?;
        }
        Ok(())
    }
}

fn target(system: System, urls: Vec<String>) -> Target {
    Target { system, ..Target::router(urls, TOKEN) }
}

fn trusting(certificate: &str) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificate)?)?;
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    Ok(config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth().into())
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
