//! `loadtest survey`: every feature through every interface, on small and large inputs, to show the worst gap.

use std::{collections::HashSet, time::Duration};

use a2a_router::{
    model::{
        a2a::{Binding, Dialect, Interface, Part},
        command::DIRECT,
    },
    outbound::{Allowed, Outbound, a2a::Remote},
};
use a2a_router_client::{Client, Event, protocol::frame::Frame};
use a2a_router_protocol::agent::AgentSpec;
use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use testbed::{Node, TOKEN, wait_for};
use tokio::{process::Command, sync::mpsc};

use crate::{
    bare_agent::{BareAgent, START},
    calls::send,
    cluster::Binary,
    echo::{AGENT, echo},
    registry::prose,
    report::{Report, Table, figure},
    stopwatch::median_time,
};

const BUDGET: Duration = Duration::from_millis(200);
const CROWD: usize = 1000;
/// The live messages of one pair in a round.
const BURST: usize = 10;
/// One agent meets this need, and all the others have one of its words.
const NEED: &str = "weather forecasts for customers";
const WANTED: &str = "agent-00007";

#[derive(Args)]
pub struct Survey {
    #[command(flatten)]
    binary: Binary,
}

impl Survey {
    pub async fn run(self) -> Result<Report> {
        let mut sheets = [
            vec!["ms", "Embedded 20 B", "1 MiB", "1 MiB non-ASCII", "Cluster 20 B", "1 MiB", "1 MiB non-ASCII"],
            vec!["ms", "Embedded 1,000 agents", "10,000", "Cluster 1,000 agents", "10,000"],
            vec!["A second", "Embedded", "Cluster"],
        ]
        .map(|head| Sheet { head, rows: Vec::new(), faults: Vec::new() });
        let embedded = self.binary.embedded().await?;
        survey(&embedded, &embedded, &mut sheets).await.context("on the embedded node")?;
        drop(embedded);
        let cluster = self.binary.cluster(2, None).await?;
        survey(&cluster.nodes[0], &cluster.nodes[1], &mut sheets).await.context("on the cluster")?;
        Ok(Report {
            title: "Every feature through every interface".to_owned(),
            method: format!(
                "Medians of {BUDGET:?} of tries, and of at least three, after a warm-up. In the cluster, callers are on \
                 one node and agents on the other. `send` takes 1 MiB as a file. Each of a thousand has its own socket."
            ),
            tables: sheets.iter().map(Sheet::table).collect(),
            plots: Vec::new(),
            figures: sheets.iter().map(|sheet| json!({"head": sheet.head, "rows": sheet.rows})).collect(),
            faults: sheets.into_iter().flat_map(|sheet| sheet.faults).collect(),
        })
    }
}

async fn survey(near: &Node, far: &Node, [texts, reads, crowds]: &mut [Sheet; 3]) -> Result<()> {
    let (arrivals, arrived) = mpsc::channel(CROWD * BURST);
    let mut site = Site { near, far, http: reqwest::Client::builder().no_proxy().build()?, arrivals, arrived };
    let host = site.agent(far, AGENT).await?;
    site.time_texts(texts).await?;
    for numbers in [0..1000_usize, 1000..10_000] {
        let size = numbers.end;
        let add = |number: usize| {
            let host = &host;
            async move { host.call(json!({"type": "agent.start", "agent": profile(number)})).await.map(drop) }
        };
        stream::iter(numbers).map(Ok).try_for_each_concurrent(256, add).await?;
        site.time_reads(size, reads).await?;
    }
    site.time_crowds(crowds).await
}

fn profile(number: usize) -> Value {
    let id = format!("agent-{number:05}");
    let work = if id == WANTED { "Gives weather forecasts".to_owned() } else { prose(number + 1, 14) };
    json!({"id": id, "name": prose(number, 2), "description": format!("{work} for customers group{}", number / 10)})
}

fn tool(name: &str, arguments: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}})
}

/// The median, in milliseconds.
async fn time(work: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
    median_time(BUDGET, work).await
}

/// A table whose rows fill from the left. A cell that fails is a fault, and the survey goes on.
struct Sheet {
    head: Vec<&'static str>,
    rows: Vec<(String, Vec<f64>)>,
    faults: Vec<String>,
}

impl Sheet {
    fn put(&mut self, name: &str, cell: Result<f64>) {
        let at = self.rows.iter().position(|row| row.0 == name).unwrap_or(self.rows.len());
        if at == self.rows.len() {
            self.rows.push((name.to_owned(), Vec::new()));
        }
        if let Err(error) = &cell {
            self.faults.push(format!("{name}, column {}: {:.300}", self.rows[at].1.len() + 1, format!("{error:#}")));
        }
        self.rows[at].1.push(cell.unwrap_or(f64::NAN));
    }

    fn table(&self) -> Table {
        let row = |(name, cells): &(String, Vec<f64>)| -> Vec<String> {
            std::iter::once(name.clone()).chain(cells.iter().copied().map(figure)).collect()
        };
        Table { head: self.head.clone(), rows: self.rows.iter().map(row).collect() }
    }
}

/// Callers use `near` and agents `far`, which may be one node.
struct Site<'a> {
    near: &'a Node,
    far: &'a Node,
    http: reqwest::Client,
    /// The messages, results and errors that any `agent` gets.
    arrivals: mpsc::Sender<Frame>,
    arrived: mpsc::Receiver<Frame>,
}

impl Site<'_> {
    /// An agent that echoes tasks, on a socket of its own, which closes when the site is dropped.
    async fn agent(&self, node: &Node, id: &str) -> Result<Client> {
        let (client, mut events) = Client::connect(&[node.url()], TOKEN).await?;
        client.start(AgentSpec::named(id.parse()?, id.to_owned())).await?;
        let (agent, arrivals) = (client.clone(), self.arrivals.clone());
        tokio::spawn(async move {
            let serve = async {
                while let Some(Event::Frame(frame)) = events.recv().await {
                    match frame {
                        Frame::TaskStart(task) => drop(tokio::spawn(echo(agent.clone(), task))),
                        Frame::Direct(_) | Frame::TaskFinish(_) | Frame::Error(_) => _ = arrivals.send(frame).await,
                        _ => {}
                    }
                }
            };
            tokio::select! {
                () = serve => {}
                () = arrivals.closed() => {}
            }
        });
        Ok(client)
    }

    /// Posts `body` unless it is null. The answer must have `expected` at `pointer`, or anything if that is empty.
    async fn ask(&self, path: &str, body: &Value, pointer: &str, expected: &str) -> Result<()> {
        let url = format!("{}{path}", self.near.url());
        let request = if body.is_null() { self.http.get(url) } else { self.http.post(url).json(body) };
        let request = request.bearer_auth(TOKEN).header("accept", "application/json, text/event-stream");
        let answer: Value = request.send().await?.error_for_status()?.json().await?;
        let is_right = answer.pointer(pointer).is_some_and(|found| expected.is_empty() || *found == expected);
        ensure!(is_right, "{pointer} is wrong in {answer}");
        Ok(())
    }

    /// Runs a client command, which must print `expected`.
    async fn command(&self, args: &[&str], expected: &str) -> Result<()> {
        let mut command = Command::new(&self.near.launch.program);
        command.args(args).env_clear().env("A2A_URL", self.near.url()).env("A2A_TOKEN", TOKEN);
        let output = command.current_dir(self.near.folder()).kill_on_drop(true).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        ensure!(std::str::from_utf8(&output.stdout)?.contains(expected), "the output is wrong");
        Ok(())
    }

    async fn time_texts(&self, sheet: &mut Sheet) -> Result<()> {
        let mebibyte = |unit: &str| unit.repeat((1 << 20) / unit.len());
        let texts = ["twenty bytes of text".to_owned(), mebibyte("some plain words"), mebibyte("ñú日本語🙂")];
        for (state, label) in [(false, "off"), (true, "on")] {
            let mut from = BareAgent::start(self.near, format!("from-{label}"), state).await?;
            let mut to = BareAgent::start(self.far, format!("to-{label}"), state).await?;
            for text in &texts {
                for (durable, kind) in [(false, "Live"), (true, "Durable")] {
                    let cell = time(async || from.message(&mut to, text, durable).await).await;
                    sheet.put(&format!("{kind} message, state {label}"), cell);
                }
                sheet.put(&format!("Task, state {label}"), time(async || from.task(&mut to, text).await).await);
            }
        }
        let (outbound, url) = (Outbound::new(Allowed::loopback()), format!("{}/a2a/{AGENT}", self.near.url()));
        for text in &texts {
            for (binding, name) in Binding::ALL.into_iter().zip(["JSON-RPC", "HTTP+JSON", "gRPC"]) {
                let tenant = (binding == Binding::Grpc).then(|| AGENT.to_owned());
                let interface = Interface { url: url.clone(), binding, dialect: Dialect::Current, tenant };
                let remote = Remote::with_token(outbound.clone(), interface, TOKEN);
                let cell = time(async || {
                    let task = send(&remote, Part::text(text.as_str())).await?;
                    ensure!(task.text().as_deref() == Some(text.as_str()), "the result is wrong");
                    Ok(())
                });
                sheet.put(&format!("Task, {name}"), cell.await);
            }
            let call = tool("send_task", json!({"agent": AGENT, "text": text}));
            let cell = time(async || self.ask("/mcp", &call, "/result/structuredContent/text", text).await).await;
            sheet.put("Task, MCP", cell);
            // An argument holds at most 128 KiB. Given no text, the agent echoes the file.
            let (args, expected) = if text.len() < 1 << 16 {
                (vec!["send", AGENT, text.as_str()], text.clone())
            } else {
                std::fs::write(self.near.folder().join("text.txt"), text)?;
                (vec!["send", AGENT, "", "--file", "text.txt", "--json"], BASE64_STANDARD.encode(text))
            };
            sheet.put("Task, `send`", time(async || self.command(&args, &expected).await).await);
        }
        Ok(())
    }

    async fn time_reads(&self, size: usize, sheet: &mut Sheet) -> Result<()> {
        let (last, group) = (format!("agent-{:05}", size - 1), format!("group{}", size / 10 - 1));
        let (last, registry) = (last.as_str(), "/v1/projects/p/locations/l");
        let (search, get) = (format!("/api/agent/search?q={group}"), format!("{registry}/agents/{last}"));
        let (by_keyword, ranked) = (format!("{registry}/agents:search"), format!("{registry}/entries:search"));
        let (none, mcp) = (Value::Null, tool("search", json!({"query": NEED})));
        wait_for("the last agent", || async { self.ask(&search, &none, "/agents/9/agentId", last).await.ok() }).await?;
        let reads: [(&str, &str, &Value, &str, &str); 10] = [
            ("State", "/api/agent/conversation", &none, "/directory/available/199/agentId", ""),
            ("Directory page", "/api/agent/directory", &none, "/agents/199/agentId", "agent-00199"),
            ("Directory search", &search, &none, "/agents/9/agentId", last),
            ("Cluster", "/api/cluster", &none, "/nodes/0", ""),
            ("Tasks", "/api/tasks", &none, "/tasks/9/taskId", ""),
            ("Registry get", &get, &none, "/agentId", last),
            ("Registry search", &by_keyword, &json!({"searchString": group}), "/agents/9/agentId", last),
            ("Registry ranked search", &ranked, &json!({"searchString": NEED}), "/results/0/id", WANTED),
            ("MCP search", "/mcp", &mcp, "/result/structuredContent/results/0/id", WANTED),
            ("Advice, no model", "/api/advice", &json!({"project": NEED}), "/ranking/0/agentId", WANTED),
        ];
        for (name, path, body, pointer, expected) in reads {
            sheet.put(name, time(async || self.ask(path, body, pointer, expected).await).await);
        }
        sheet.put("`agents`", time(async || self.command(&["agents"], last).await).await);
        sheet.put("`registry search`", time(async || self.command(&["registry", "search", NEED], WANTED).await).await);
        Ok(())
    }

    async fn time_crowds(&mut self, sheet: &mut Sheet) -> Result<()> {
        let (mut senders, mut takers) = (Vec::new(), Vec::new());
        for number in 0..CROWD {
            let (sender, taker) = (format!("sender-{number}"), format!("taker-{number}"));
            let (client, _) = tokio::try_join!(self.agent(self.near, &sender), self.agent(self.far, &taker))?;
            senders.push((sender, client));
            takers.push(taker);
        }
        for (shape, from_many) in [("1,000 to one", true), ("one to 1,000", false)] {
            for (name, is_task, count) in [("Messages", false, CROWD * BURST), ("Tasks", true, CROWD)] {
                let cell = time(async || {
                    let mut awaited = HashSet::new();
                    for number in 0..count {
                        let (sender, taker) = if from_many { (number % CROWD, 0) } else { (0, number % CROWD) };
                        let ((from, client), to, text) = (&senders[sender], &takers[taker], format!("{number:020}"));
                        let command = if is_task {
                            json!({"type": START, "from": from, "target": to, "task": text})
                        } else {
                            json!({"type": DIRECT, "from": from, "to": to, "text": text})
                        };
                        client.send(command).await?;
                        awaited.insert(text);
                    }
                    while !awaited.is_empty() {
                        let frame = self.arrived.recv().await.context("nothing more can arrive")?;
                        let text = match &frame {
                            Frame::TaskFinish(task) if is_task => {
                                task.result.as_ref().and_then(|result| result.as_text())
                            }
                            Frame::Direct(message) if !is_task => Some(message.text.clone()),
                            _ => None,
                        };
                        ensure!(text.is_some_and(|text| awaited.remove(&text)), "unexpected: {frame:?}");
                    }
                    Ok(())
                });
                sheet.put(&format!("{name}, {shape}"), cell.await.map(|ms| count as f64 * 1e3 / ms));
            }
        }
        Ok(())
    }
}
