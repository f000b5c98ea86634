//! `loadtest a2a`: A2A calls to an agent on another node, against the official SDKs' in-memory servers.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use a2a_router::{
    model::a2a::{
        Binding, Card, Dialect, Interface, Message, Operation, Role, SendRequest, StreamEvent, Task, TaskPage,
        TaskState,
    },
    outbound::{
        Allowed, Outbound,
        a2a::{Remote, fetch_card},
    },
};
use a2a_router_client::Client;
use a2a_router_protocol::{a2a::Part, agent::AgentSpec};
use anyhow::{Result, bail, ensure};
use clap::Args;
use futures_util::{TryStreamExt, future::try_join_all};
use serde::Serialize;
use serde_json::json;
use testbed::{Launch, Node, Process, TOKEN, free_port};

use crate::{
    cluster::{Binary, Timing},
    cpu::{CpuMeter, by_process},
    echo::{self, AGENT},
    report::{Report, Table, figure, median},
    targets::{self, Comparison, Limit},
};

const IN_FLIGHT: usize = 64;
const WARM_UP_CALLS: usize = 1000;
const CLUSTER: &str = "1.0 JSON-RPC";
const EMBEDDED: &str = "1.0 JSON-RPC, embedded";
const RUST_SDK: &str = "Rust SDK, JSON-RPC";
const PYTHON_SDK: &str = "Python SDK, JSON-RPC";

#[derive(Args)]
pub struct Calls {
    /// A Python that has the package a2a-sdk[http-server] 1.x, and uvicorn
    #[arg(long, default_value = ".cache/python/sdk/bin/python")]
    python: PathBuf,
    /// An echo server on the official Rust SDK. Its argument is a port, where it serves JSON-RPC at / on loopback
    #[arg(long, value_name = "FILE")]
    rust_sdk: Option<PathBuf>,
    /// Only SendMessage over 1.0's JSON-RPC: no other binding, no reads, no streams or files, and no Python
    #[arg(long)]
    only_send: bool,
    #[command(flatten)]
    timing: Timing,
    /// How many tasks the store holds for the second timing of reads
    #[arg(long, default_value = "100000")]
    stored: usize,
    #[command(flatten)]
    binary: Binary,
}

/// One way of calling one server, and what it has measured.
struct Case<'a> {
    name: &'static str,
    remote: Remote,
    servers: Vec<&'a Process>,
    runs: Vec<Run>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    calls: usize,
    per_second: f64,
    /// For each call, in each server.
    cpu_us_each: Vec<f64>,
}

impl<'a> Case<'a> {
    fn new(name: &'static str, remote: Remote, servers: Vec<&'a Process>) -> Self {
        Self { name, remote, servers, runs: Vec::new() }
    }

    fn is_cluster(&self) -> bool {
        self.servers.len() > 1
    }

    /// Returns how many calls it made.
    async fn measure(&mut self, duration: Duration) -> Result<usize> {
        let (began, meter) = (Instant::now(), CpuMeter::start(&self.servers)?);
        let calls = flood(&self.remote, |_| began.elapsed() < duration).await?;
        let per_second = calls as f64 / began.elapsed().as_secs_f64();
        let cpu_us_each = meter.micros_per(calls as f64)?;
        eprintln!("{:<22} {:>7} calls/s {:>7} µs CPU", self.name, figure(per_second), figure(cpu_us_each.iter().sum()));
        self.runs.push(Run { calls, per_second, cpu_us_each });
        Ok(calls)
    }

    fn cpu_us(&self) -> f64 {
        median(self.runs.iter().map(|run| run.cpu_us_each.iter().sum::<f64>()))
    }
}

fn tables(cases: &[Case]) -> Vec<Table> {
    let cpu_of = |name: &str| cases.iter().find(|case| case.name == name).map(Case::cpu_us);
    let row = |case: &Case| {
        vec![
            case.name.to_owned(),
            figure(median(case.runs.iter().map(|run| run.per_second))),
            figure(case.cpu_us()),
            if case.is_cluster() { by_process(&case.runs, |run| &run.cpu_us_each) } else { String::new() },
            cpu_of(PYTHON_SDK).map(|python| figure(case.cpu_us() / python)).unwrap_or_default(),
        ]
    };
    let comparisons = [(CLUSTER, 3.), (EMBEDDED, 1.5)].map(|(name, times)| Comparison {
        measure: format!("{name}: µs CPU/call"),
        ours: cpu_of(name).unwrap_or(f64::NAN),
        peer: cpu_of(RUST_SDK),
        limit: Some(Limit::TimesPeer(times)),
    });
    let head = vec!["Server", "Calls a second", "µs CPU/call", "By process", "Share of the Python SDK's"];
    vec![Table { head, rows: cases.iter().map(row).collect() }, targets::table("Rust SDK", &comparisons)]
}

async fn start_echo(node: &Node) -> Result<()> {
    let (agent, events) = Client::connect(&[node.url()], TOKEN).await?;
    agent.start(AgentSpec::named(AGENT.parse()?, "Echo".to_owned())).await?;
    tokio::spawn(echo::serve(agent, events));
    Ok(())
}

async fn start_rust_sdk(program: &Path, outbound: &Outbound) -> Result<(Process, Remote)> {
    let port = free_port();
    let mut server = Launch::new(std::path::absolute(program)?).args(&port.to_string()).spawn()?;
    server.until_listening(port).await?;
    let url = format!("http://127.0.0.1:{port}/");
    let interface = Interface { url, binding: Binding::JsonRpc, dialect: Dialect::Current, tenant: None };
    Ok((server, Remote::with_token(outbound.clone(), interface, TOKEN)))
}

fn request(part: Part) -> SendRequest {
    SendRequest { message: Message { parts: vec![part], ..Message::text(Role::User, "") }, ..SendRequest::default() }
}

pub async fn send(remote: &Remote, part: Part) -> Result<Task> {
    match remote.call(Operation::Send, request(part)).await? {
        StreamEvent::Task(task) if task.status.state == TaskState::Completed => Ok(task),
        other => bail!("a call did not complete: {other:?}"),
    }
}

/// Blocking calls, many at a time, while `goes_on` says so of the number that each caller has made.
async fn flood(remote: &Remote, goes_on: impl Fn(usize) -> bool) -> Result<usize> {
    let caller = async |_| {
        let mut made = 0;
        while goes_on(made) {
            ensure!(send(remote, Part::text("hello")).await?.text().as_deref() == Some("hello"), "an answer is wrong");
            made += 1;
        }
        Ok(made)
    };
    Ok(try_join_all((0..IN_FLIGHT).map(caller)).await?.iter().sum())
}

/// The median, in milliseconds.
async fn time(times: u32, work: impl AsyncFn() -> Result<()>) -> Result<f64> {
    let mut all = Vec::new();
    for _ in 0..times {
        let began = Instant::now();
        work().await?;
        all.push(began.elapsed().as_secs_f64() * 1e3);
    }
    Ok(median(all))
}

impl Calls {
    pub async fn run(self) -> Result<Report> {
        let (cluster, outbound) = (self.binary.cluster(2, None).await?, Outbound::new(Allowed::loopback()));
        let embedded = self.binary.embedded().await?;
        start_echo(&cluster.nodes[1]).await?;
        start_echo(&embedded).await?;
        let ours = |node: &Node, binding: Binding, dialect: Dialect| {
            let (url, tenant) =
                (format!("{}/a2a/{AGENT}", node.url()), (binding == Binding::Grpc).then(|| AGENT.to_owned()));
            Remote::with_token(outbound.clone(), Interface { url, binding, dialect, tenant }, TOKEN)
        };
        let rust_sdk = match &self.rust_sdk {
            Some(program) => Some(start_rust_sdk(program, &outbound).await?),
            None => None,
        };
        let python_sdk = if self.only_send { None } else { Some(self.start_python_sdk(&outbound).await?) };

        let main = ours(&cluster.nodes[0], Binding::JsonRpc, Dialect::Current);
        let mut cases = vec![
            Case::new(CLUSTER, main.clone(), cluster.processes()),
            Case::new(EMBEDDED, ours(&embedded, Binding::JsonRpc, Dialect::Current), vec![&*embedded]),
        ];
        for (name, peer) in [(RUST_SDK, &rust_sdk), (PYTHON_SDK, &python_sdk)] {
            if let Some((server, remote)) = peer {
                cases.push(Case::new(name, remote.clone(), vec![server]));
            }
        }
        let mut stored = 0_usize;
        for case in &cases {
            let calls = flood(&case.remote, |made| made < WARM_UP_CALLS.div_ceil(IN_FLIGHT)).await?;
            stored += if case.is_cluster() { calls } else { 0 };
        }
        let mut timings: Vec<(String, f64)> = Vec::new();
        if !self.only_send {
            timings.extend(self.time_reads(&main, stored).await?);
            for (name, binding, dialect) in [
                ("1.0 HTTP+JSON", Binding::Http, Dialect::Current),
                ("1.0 gRPC", Binding::Grpc, Dialect::Current),
                ("0.3 JSON-RPC", Binding::JsonRpc, Dialect::LegacyRpc),
                ("0.3 HTTP+JSON", Binding::Http, Dialect::LegacyHttp),
            ] {
                cases.push(Case::new(name, ours(&cluster.nodes[0], binding, dialect), cluster.processes()));
            }
        }
        for index in self.timing.turns(cases.len()) {
            let calls = cases[index].measure(self.timing.duration).await?;
            stored += if cases[index].is_cluster() { calls } else { 0 };
        }

        let mut tables = tables(&cases);
        if !self.only_send {
            stored += flood(&main, |made| stored + made * IN_FLIGHT < self.stored).await?;
            timings.extend(self.time_reads(&main, stored).await?);
            timings.extend(self.time_sizes(&main).await?);
            tables.push(Table::of_pairs(timings.iter().map(|(name, ms)| (name.as_str(), *ms))));
        }
        let runs: BTreeMap<_, _> = cases.iter().map(|case| (case.name, &case.runs)).collect();
        Ok(Report {
            title: "A2A calls".to_owned(),
            method: format!(
                "Blocking SendMessage with {IN_FLIGHT} in flight, to an echo agent on another node, stored in MongoDB. CPU is that of \
                 both nodes, Redis and MongoDB. The embedded node is one process, with SQLite. Our agent runs in the generator, \
                 and an SDK's in its server. Median of {} interleaved runs.",
                self.timing.runs
            ),
            tables,
            figures: json!({"runs": runs, "milliseconds": timings}),
            plots: Vec::new(),
            faults: Vec::new(),
        })
    }

    async fn start_python_sdk(&self, outbound: &Outbound) -> Result<(Process, Remote)> {
        let port = free_port();
        let launch =
            Launch::new(std::path::absolute(&self.python)?).file("peer.py", include_str!("../peers/sdk_echo.py"));
        let (mut python, url) = (launch.args(&format!("peer.py {port}")).spawn()?, format!("http://127.0.0.1:{port}"));
        python.until(|| async { fetch_card(outbound, &url).await.is_ok() }).await?;
        Ok((python, Remote::new(outbound.clone(), &Card::parse(&fetch_card(outbound, &url).await?)?)?))
    }

    async fn time_reads(&self, remote: &Remote, stored: usize) -> Result<Vec<(String, f64)>> {
        let (task, stored) = (send(remote, Part::text("hello")).await?, figure(stored as f64));
        let get =
            time(200, async || Ok(remote.call::<Task>(Operation::Get, json!({"id": task.id})).await.map(drop)?))
                .await?;
        let list = time(200, async || Ok(remote.call::<TaskPage>(Operation::List, json!({})).await.map(drop)?)).await?;
        Ok(vec![
            (format!("GetTask with {stored} stored, ms"), get),
            (format!("ListTasks with {stored} stored, ms"), list),
        ])
    }

    async fn time_sizes(&self, remote: &Remote) -> Result<Vec<(String, f64)>> {
        let mut timings = Vec::new();
        for (chunks, kib) in [(1000, 307), (10_000, 3072)] {
            let stream = async || {
                let events = remote.events(Operation::Stream, request(Part::text(format!("chunks {chunks}")))).await?;
                let count = events
                    .try_fold(0, async |count, event| {
                        Ok(count + usize::from(matches!(event, StreamEvent::ArtifactUpdate { .. })))
                    })
                    .await?;
                ensure!(count == chunks, "{count} of {chunks} chunks arrived");
                Ok(())
            };
            let file = Part { raw: Some("QUJD".repeat(kib * 1024 / 3)), ..Part::default() };
            let round_trip = async || {
                ensure!(send(remote, file.clone()).await?.artifacts[0].parts[0] == file, "the file came back changed");
                Ok(())
            };
            timings.push((
                format!("A stream of {} chunks, ms", figure(chunks as f64)),
                time(self.timing.runs, stream).await?,
            ));
            timings.push((
                format!("A file of {} KiB there and back, ms", figure(kib as f64)),
                time(self.timing.runs, round_trip).await?,
            ));
        }
        Ok(timings)
    }
}
