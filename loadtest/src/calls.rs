//! `loadtest a2a`: A2A calls to an agent on another node, against the official Python SDK's in-memory server.

use std::{
    path::PathBuf,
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
use a2a_router_client::{Client, Event};
use a2a_router_protocol::{
    a2a::{Artifact, Part},
    agent::AgentSpec,
    command::{ProcessingFinish, TaskUpdate},
    frame::{Frame, TaskStart},
    json::Json,
};
use anyhow::{Result, bail, ensure};
use clap::Args;
use futures_util::{TryStreamExt, future::try_join_all};
use serde_json::json;
use testbed::{Launch, Process, TOKEN, free_port};

use crate::{
    cluster::{Binary, Timing},
    report::{Report, Table, figure, median},
};

const IN_FLIGHT: usize = 64;
pub const AGENT: &str = "echo";

#[derive(Args)]
pub struct Calls {
    /// A Python that has the package a2a-sdk[http-server] 1.x, and uvicorn
    #[arg(long, default_value = ".cache/python/sdk/bin/python")]
    python: PathBuf,
    #[command(flatten)]
    timing: Timing,
    /// How many tasks the store holds for the second timing of reads
    #[arg(long, default_value = "100000")]
    stored: usize,
    #[command(flatten)]
    binary: Binary,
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
        let (agent, mut events) = Client::connect(&cluster.urls()[1..], TOKEN).await?;
        agent.start(AgentSpec::named(AGENT.parse()?, "Echo".to_owned())).await?;
        tokio::spawn(async move {
            while let Some(Event::Frame(frame)) = events.recv().await {
                if let Frame::TaskStart(task) = frame {
                    tokio::spawn(echo(agent.clone(), task));
                }
            }
        });
        let ours = |binding, dialect| {
            let (url, tenant) =
                (format!("{}/a2a/{AGENT}", cluster.urls()[0]), (binding == Binding::Grpc).then(|| AGENT.to_owned()));
            Remote::with_token(outbound.clone(), Interface { url, binding, dialect, tenant }, TOKEN)
        };
        let main = ours(Binding::JsonRpc, Dialect::Current);
        let mut stored = flood(&main, |made| made < 1000_usize.div_ceil(IN_FLIGHT)).await?;
        let mut timings = self.time_reads(&main, stored).await?;

        let (python, peer) = self.start_peer(&outbound).await?;
        let cases = [
            ("Python SDK, JSON-RPC", peer, vec![&python]),
            ("1.0 JSON-RPC", ours(Binding::JsonRpc, Dialect::Current), cluster.processes()),
            ("1.0 HTTP+JSON", ours(Binding::Http, Dialect::Current), cluster.processes()),
            ("1.0 gRPC", ours(Binding::Grpc, Dialect::Current), cluster.processes()),
            ("0.3 JSON-RPC", ours(Binding::JsonRpc, Dialect::LegacyRpc), cluster.processes()),
            ("0.3 HTTP+JSON", ours(Binding::Http, Dialect::LegacyHttp), cluster.processes()),
        ];
        let mut runs = vec![Vec::new(); cases.len()];
        for index in (0..self.timing.runs).flat_map(|_| 0..cases.len()) {
            let (name, remote, servers) = &cases[index];
            let cpu = || servers.iter().map(|server| server.cpu()).sum::<Result<Duration>>();
            let (began, before) = (Instant::now(), cpu()?);
            let calls = flood(remote, |_| began.elapsed() < self.timing.duration).await?;
            let run =
                [calls as f64 / began.elapsed().as_secs_f64(), (cpu()? - before).as_secs_f64() * 1e6 / calls as f64];
            eprintln!("{name:<22} {:>7} calls/s {:>7} µs CPU", figure(run[0]), figure(run[1]));
            stored += if index > 0 { calls } else { 0 };
            runs[index].push(run);
        }
        let medians: Vec<_> =
            runs.iter().map(|runs| [0, 1].map(|measure| median(runs.iter().map(|run| run[measure])))).collect();
        let row = |((name, ..), [rate, cpu]): (&(&str, _, _), &[f64; 2])| {
            vec![(*name).to_owned(), figure(*rate), figure(*cpu), figure(cpu / medians[0][1])]
        };
        let rows = cases.iter().zip(&medians).map(row).collect();

        stored += flood(&main, |made| stored + made * IN_FLIGHT < self.stored).await?;
        timings.extend(self.time_reads(&main, stored).await?);
        timings.extend(self.time_sizes(&main).await?);
        Ok(Report {
            title: "A2A calls".to_owned(),
            method: format!(
                "Blocking SendMessage with {IN_FLIGHT} in flight, to an echo agent on another node, stored in MongoDB. CPU is that of \
                 both nodes, Redis and MongoDB. Median of {} interleaved runs.",
                self.timing.runs
            ),
            tables: vec![
                Table { head: vec!["Server", "Calls a second", "µs CPU/call", "Share of the SDK's"], rows },
                Table::of_pairs(timings.iter().map(|(name, ms)| (name.as_str(), *ms))),
            ],
            figures: json!({"ratesAndCpu": cases.iter().map(|case| case.0).zip(&runs).collect::<Vec<_>>(), "milliseconds": timings}),
            plots: Vec::new(),
            faults: Vec::new(),
        })
    }

    async fn start_peer(&self, outbound: &Outbound) -> Result<(Process, Remote)> {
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

pub async fn echo(agent: Client, TaskStart { target, task_id, task: text, message, .. }: TaskStart) -> Result<()> {
    let (count, parts) = match text.strip_prefix("chunks ") {
        Some(count) => (count.parse()?, vec![Part::text("a few words ")]),
        None => (usize::from(text.is_empty()), message.parts),
    };
    for _ in 0..count {
        let artifact = Some(Artifact { artifact_id: "out".to_owned(), parts: parts.clone(), ..Artifact::default() });
        drop(
            agent
                .request(TaskUpdate {
                    artifact,
                    append: Some(true),
                    ..TaskUpdate::new(target.clone(), task_id.clone())
                })
                .await,
        );
    }
    let result = (count == 0).then(|| Json::of(&text));
    Ok(agent
        .call(ProcessingFinish { task_id: Some(task_id), result, ..ProcessingFinish::new(target) })
        .await
        .map(drop)?)
}
