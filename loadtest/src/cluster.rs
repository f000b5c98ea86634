//! `loadtest cluster`, and what the other modes share in starting one.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use testbed::{Cluster, Launch, Node, TOKEN, free_port};
use tokio::signal::unix::{SignalKind, signal};

pub const SERVER_CORE: usize = 0;
const GENERATOR_CORE: usize = 1;

pub fn pin_generator() -> Result<()> {
    let pin = ["-a", "-p", "-c", &GENERATOR_CORE.to_string(), &std::process::id().to_string()].map(str::to_owned);
    let pinned = std::process::Command::new("taskset").args(pin).output();
    anyhow::ensure!(pinned.is_ok_and(|pinned| pinned.status.success()), "this needs Linux, taskset and two cores");
    Ok(())
}

#[derive(Args, Clone, Copy)]
pub struct Timing {
    /// Each figure is the median of this many runs
    #[arg(long, default_value = "5", value_parser = clap::value_parser!(u32).range(1..))]
    pub runs: u32,
    /// How long each run measures
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    pub duration: std::time::Duration,
}

impl Timing {
    /// Which of some `sides` to measure next. Each has a turn in each run, and they take it in turn to be first.
    pub fn turns(self, sides: usize) -> impl Iterator<Item = usize> {
        (0..self.runs as usize).flat_map(move |run| (0..sides).map(move |turn| (run + turn) % sides))
    }
}

#[derive(Args)]
pub struct Binary {
    /// The router to start [default: a2a-router beside this program]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

impl Binary {
    pub fn launch(&self) -> Result<Launch> {
        let beside = std::env::current_exe()?.with_file_name("a2a-router");
        Ok(Launch::new(std::path::absolute(self.binary.clone().unwrap_or(beside))?))
    }

    /// For loads in which one user makes more calls than the default quota allows.
    pub fn launch_with_raised_quota(&self) -> Result<Launch> {
        Ok(self.launch()?.env("A2A_QUOTA_CALLS_PER_S", 10_000_000))
    }

    /// A node with no Redis, which stores in SQLite.
    pub async fn embedded(&self) -> Result<Node> {
        Node::start(self.launch()?.args("dev"), free_port()).await
    }

    /// A cluster with default settings, on free ports.
    pub async fn cluster(&self, nodes: usize, core: Option<usize>) -> Result<Cluster> {
        Cluster::start(self.launch()?.core(core), std::iter::repeat_with(free_port).take(nodes)).await
    }
}

#[derive(Args)]
pub struct Local {
    #[arg(long, default_value = "3")]
    nodes: u16,
    /// The first node's port. The others follow it
    #[arg(long, default_value = "3000")]
    port: u16,
    #[command(flatten)]
    binary: Binary,
}

impl Local {
    pub async fn run(self) -> Result<()> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut router = self.binary.launch()?.env("A2A_SECRET_KEY", format!("{:032x}", rand::random::<u128>()));
        router.env.extend(
            std::env::vars()
                .filter(|(name, _)| name.starts_with("A2A_") || name.starts_with("HF_") || name == "RUST_LOG"),
        );
        let ports = (self.port..=u16::MAX).take(self.nodes.into());
        for port in ports.clone() {
            anyhow::ensure!(
                std::net::TcpListener::bind(("127.0.0.1", port)).is_ok(),
                "port {port} is in use; try --port"
            );
        }
        let mut cluster = Cluster::start(router, ports).await?;
        println!("The cluster is ready. Ctrl-C stops it, and deletes its data.\n");
        for (node, number) in cluster.nodes.iter().zip(1..) {
            println!(
                "  n{number:<8} ws://127.0.0.1:{}/ws/a2a  pid {}  log {}/log",
                node.port,
                node.id(),
                node.folder().display()
            );
        }
        println!(
            "  Token     x-a2a-token: {TOKEN}\n  Redis     {}\n  MongoDB   {}",
            cluster.redis.url(),
            cluster.mongo.uri()
        );
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        cluster.nodes.iter_mut().for_each(|node| node.terminate());
        for node in &mut cluster.nodes {
            node.exit().await?;
        }
        Ok(())
    }
}
