//! Load generator, benchmarks and chaos runs for a2a-router.

mod advice;
mod backlog;
mod bare_agent;
mod calls;
mod chaos;
mod chunks;
mod cluster;
mod compare;
mod cpu;
mod delay;
mod durable;
mod echo;
mod nats;
mod overhead;
mod pacing;
mod payload;
mod registry;
mod report;
mod run;
mod scale;
mod sequence;
mod share;
mod soak;
mod stopwatch;
mod streams;
mod survey;
mod targets;
mod traffic;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};
use report::Report;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Load generator, benchmarks and chaos runs for a2a-router. It exits with 1 if a check fails.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Also writes the report to this file, as JSON
    #[arg(long, global = true, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also writes the report to this file, as a page with plots
    #[arg(long, global = true, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Drives agents against nodes that are running, and checks every message
    Run(run::Run),
    /// Starts a cluster of ours and one of NATS, and measures them in turn
    Compare(compare::Compare),
    /// Starts a cluster, and measures durable messages against bare inserts into its MongoDB
    Durable(durable::Durable),
    /// Starts a cluster, and measures A2A calls against the official SDKs' servers
    A2a(calls::Calls),
    /// Starts a cluster, and measures tasks that stream small chunks against JetStream
    Streams(streams::Streams),
    /// Starts a cluster, and times a large task against a durable message of the same size
    Payload(payload::Payload),
    /// Starts clusters, and measures what waiting tasks cost and how fast they drain
    Backlog(backlog::Backlog),
    /// Starts two clusters, and measures live messages with a feature and without it
    Overhead(overhead::Overhead),
    /// Starts clusters, and measures large crowds, more nodes and a distant Redis
    Scale(scale::Scale),
    /// One of the generators of `scale`
    #[command(hide = true)]
    Share,
    /// Starts a cluster, and times the registry at a small and a large size
    Registry(registry::Registry),
    /// Starts an embedded node and a cluster, and times every feature through every interface
    Survey(survey::Survey),
    /// Starts a cluster, and scores or times the Decision Agent on a folder of labelled queries
    Advice(advice::Evaluation),
    /// Starts a cluster, breaks it again and again under load, and checks that nothing is lost
    Chaos(chaos::Chaos),
    /// Starts a cluster, and watches its memory while agents come and go
    Soak(soak::Soak),
    /// Starts Redis, MongoDB and some nodes on this machine, until Ctrl-C
    Cluster(cluster::Local),
}

fn main() -> ExitCode {
    _ = tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().install_default();
    match run(Cli::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<bool> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let mut runtime = match &cli.command {
        Command::Run(run) if run.threads > 1 => {
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            runtime.worker_threads(run.threads);
            runtime
        }
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let report: Option<Report> = runtime.enable_all().build()?.block_on(async {
        match cli.command {
            Command::Run(run) => run.run().await.map(Some),
            Command::Compare(compare) => compare.run().await.map(Some),
            Command::Durable(durable) => durable.run().await.map(Some),
            Command::A2a(calls) => calls.run().await.map(Some),
            Command::Streams(streams) => streams.run().await.map(Some),
            Command::Payload(payload) => payload.run().await.map(Some),
            Command::Backlog(backlog) => backlog.run().await.map(Some),
            Command::Overhead(overhead) => overhead.run().await.map(Some),
            Command::Scale(scale) => scale.run().await.map(Some),
            Command::Share => share::serve().await.map(|()| None),
            Command::Registry(registry) => registry.run().await.map(Some),
            Command::Survey(survey) => survey.run().await.map(Some),
            Command::Advice(advice) => advice.run().await.map(Some),
            Command::Chaos(chaos) => chaos.run().await.map(Some),
            Command::Soak(soak) => soak.run().await.map(Some),
            Command::Cluster(local) => local.run().await.map(|()| None),
        }
    })?;
    report.map_or(Ok(true), |report| report.publish(cli.json.as_deref(), cli.html.as_deref()))
}
