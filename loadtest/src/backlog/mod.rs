//! `loadtest backlog`: what waiting tasks cost a cluster, against an idle one, and how fast they drain.

mod queue;

use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::Args;
use queue::{IN_FLIGHT, Queue, Reason, Throughput};
use serde::Serialize;
use testbed::Cluster;
use tokio::time::sleep;

use crate::{
    cluster::{Binary, Timing},
    cpu::{CpuMeter, PROCESS_NAMES, by_process},
    report::{Report, Table, figure, median},
    targets::{self, Comparison, Limit},
};

#[derive(Args)]
#[command(mut_arg("runs", |arg| arg.default_value("3")), mut_arg("duration", |arg| arg.default_value("5s")))]
pub struct Backlog {
    /// How many tasks wait
    #[arg(long, default_value = "100000")]
    tasks: NonZeroUsize,
    /// Why they wait, with commas between the reasons to measure
    #[arg(long, value_enum, value_delimiter = ',', default_value = "limited,offline")]
    reasons: Vec<Reason>,
    /// How long after the last task is queued the measuring begins
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    settle: Duration,
    /// How many of them the agent then answers
    #[arg(long, default_value = "20000")]
    drain: usize,
    /// The longest that draining goes on. The rate is then that of the tasks drained so far
    #[arg(long, default_value = "15s", value_parser = humantime::parse_duration)]
    drain_limit: Duration,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    binary: Binary,
}

/// What one cluster used in one run.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    /// Percent of a core, for each process.
    cpu_percent: Vec<f64>,
    /// For each node.
    resident_kib: Vec<f64>,
}

impl Usage {
    async fn measure(cluster: &Cluster, duration: Duration) -> Result<Self> {
        let (began, meter) = (Instant::now(), CpuMeter::start(&cluster.processes())?);
        sleep(duration).await;
        let cpu_percent = meter.micros_per(began.elapsed().as_micros() as f64 / 100.)?;
        let mut resident_kib = Vec::new();
        for node in &cluster.nodes {
            resident_kib.push(node.memory()? as f64 / 1024.);
        }
        Ok(Self { cpu_percent, resident_kib })
    }

    fn total_cpu(&self) -> f64 {
        self.cpu_percent.iter().sum()
    }
}

#[derive(Serialize)]
struct Case {
    reason: Reason,
    loaded: Vec<Usage>,
    idle: Vec<Usage>,
    queued: Throughput,
    drained: Throughput,
}

impl Backlog {
    pub async fn run(self) -> Result<Report> {
        let mut cases = Vec::new();
        for reason in &self.reasons {
            cases.push(self.measure(*reason).await?);
        }
        let comparisons: Vec<_> = cases.iter().flat_map(Case::comparisons).collect();
        Ok(Report {
            title: format!("{} waiting tasks", figure(self.tasks.get() as f64)),
            method: format!(
                "Two clusters of two nodes, Redis and MongoDB, each with a connected caller on n1 and the agent on n2. One is \
                 given the tasks, {IN_FLIGHT} at a time, with the limit on open tasks and the quota of calls raised. After {}, both \
                 are measured at once in {} runs of {}. The mean also counts work that falls in only some runs. The agent then \
                 answers at once, and a limited one still takes one task at a time.",
                humantime::format_duration(self.settle),
                self.timing.runs,
                humantime::format_duration(self.timing.duration)
            ),
            tables: vec![
                targets::table("Idle cluster", &comparisons),
                Table {
                    head: vec!["Agent", "Cluster", "% of a core, by process"],
                    rows: cases.iter().flat_map(Case::cpu_rows).collect(),
                },
                Table {
                    head: vec!["Agent", "Queued a second", "Tasks drained", "Drained a second", "Drained / queued"],
                    rows: cases.iter().map(Case::rate_row).collect(),
                },
            ],
            plots: Vec::new(),
            figures: serde_json::to_value(&cases)?,
            faults: Vec::new(),
        })
    }

    /// Each reason meets servers that have just started, so that no memory is left over from another.
    async fn measure(&self, reason: Reason) -> Result<Case> {
        let tasks = self.tasks.get();
        let router = self.binary.launch_with_raised_quota()?.env("A2A_MAILBOX_LIMIT", 2 * tasks);
        let (empty, full) = (Queue::start(router.clone(), reason).await?, Queue::start(router, reason).await?);
        let queued = full.fill(tasks).await?;
        eprintln!("{reason:?}: queued {} tasks a second", figure(queued.per_second));
        sleep(self.settle).await;
        let (mut loaded, mut idle, duration) = (Vec::new(), Vec::new(), self.timing.duration);
        for _ in 0..self.timing.runs {
            let (with, without) =
                tokio::try_join!(Usage::measure(&full.cluster, duration), Usage::measure(&empty.cluster, duration))?;
            eprintln!("{reason:?}: {}% of a core, and {}% idle", figure(with.total_cpu()), figure(without.total_cpu()));
            loaded.push(with);
            idle.push(without);
        }
        drop(empty);
        let drained = full.drain(self.drain.min(tasks), self.drain_limit).await?;
        Ok(Case { reason, loaded, idle, queued, drained })
    }
}

impl Case {
    fn name(&self) -> String {
        format!("{:?}", self.reason)
    }

    /// For each run, how much more the cluster with the tasks used.
    fn extra(&self, of: impl Fn(&Usage) -> f64) -> Vec<f64> {
        self.loaded.iter().zip(&self.idle).map(|(loaded, idle)| of(loaded) - of(idle)).collect()
    }

    fn side_by_side(&self, measure: &str, of: impl Fn(&Usage) -> f64) -> Comparison {
        Comparison {
            measure: format!("{}: {measure}", self.name()),
            ours: median(self.loaded.iter().map(&of)),
            peer: Some(median(self.idle.iter().map(&of))),
            limit: None,
        }
    }

    fn under(&self, measure: &str, ours: f64, most: f64) -> Comparison {
        Comparison { measure: format!("{}: {measure}", self.name()), ours, peer: None, limit: Some(Limit::Fixed(most)) }
    }

    fn comparisons(&self) -> Vec<Comparison> {
        let cpu = self.extra(Usage::total_cpu);
        let mean = cpu.iter().sum::<f64>() / cpu.len() as f64;
        let mut comparisons = vec![
            self.side_by_side("% of a core", Usage::total_cpu),
            self.under("extra % of a core, median", median(cpu), 2.),
            self.under("extra % of a core, mean", mean, 2.),
        ];
        for (node, name) in PROCESS_NAMES[..2].iter().enumerate() {
            let each = median(self.extra(|usage| usage.resident_kib[node])) / self.queued.tasks as f64;
            comparisons.push(self.side_by_side(&format!("{name}, MiB"), |usage| usage.resident_kib[node] / 1024.));
            comparisons.push(self.under(&format!("{name}, extra KiB/task"), each, 1.));
        }
        comparisons
    }

    fn cpu_rows(&self) -> [Vec<String>; 2] {
        [("With the tasks", &self.loaded), ("Idle", &self.idle)]
            .map(|(cluster, runs)| vec![self.name(), cluster.to_owned(), by_process(runs, |usage| &usage.cpu_percent)])
    }

    fn rate_row(&self) -> Vec<String> {
        let (queued, drained) = (self.queued.per_second, self.drained.per_second);
        let figures = [queued, self.drained.tasks as f64, drained, drained / queued].map(figure);
        [self.name()].into_iter().chain(figures).collect()
    }
}
