//! `loadtest scale`: what large crowds need, and what a message costs as nodes are added or Redis moves away.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use testbed::{Cluster, Node, TOKEN, free_port};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    cluster::{Binary, SERVER_CORE, Timing, pin_generator},
    delay,
    report::{Report, Table, figure, median},
    share::Share,
    traffic::{AgentPool, Load, Outcome, Target},
};

const CROWD_NODES: usize = 3;
const AGENTS_PER_SHARED_SOCKET: usize = 100;
/// The files that a generator needs besides its sockets.
const SPARE_FILES: u64 = 64;

const CROWD_HEAD: [&str; 11] = [
    "Sockets",
    "Agents",
    "Load",
    "Seconds to register",
    "Node MiB, empty",
    "Node MiB, registered",
    "Node MiB, loaded",
    "Redis MiB",
    "Messages/s",
    "p50 ms",
    "p99 ms",
];
const COST_HEAD: [&str; 10] = [
    "Nodes",
    "Round trip to Redis, ms",
    "Load",
    "Messages/s",
    "µs CPU/message, all nodes",
    "In the busiest node",
    "In Redis",
    "Core in use, %",
    "p50 ms",
    "p99 ms",
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Many sockets on three nodes, with an agent each
    Sockets,
    /// Many agents on three nodes, 100 to a socket
    Agents,
    /// CPU for each message, by the number of nodes
    Nodes,
    /// The same on two nodes, by the delay to Redis
    Delay,
}

#[derive(Args)]
#[command(mut_arg("runs", |runs| runs.default_value("3")))]
#[command(mut_arg("duration", |duration| duration.default_value("1500ms")))]
pub struct Scale {
    #[arg(long, value_enum, value_delimiter = ',', default_value = "sockets,agents,nodes,delay")]
    parts: Vec<Part>,
    /// For the part `sockets`
    #[arg(long, default_value = "30000", value_parser = value_parser!(u32).range(2..))]
    sockets: u32,
    /// For the part `agents`
    #[arg(long, default_value = "100000", value_parser = value_parser!(u32).range(200..))]
    agents: u32,
    /// How long the traffic of those two parts is measured, once
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    crowd_duration: Duration,
    /// The cluster sizes of the part `nodes`
    #[arg(long, value_delimiter = ',', default_value = "2,4,8", value_parser = value_parser!(u8).range(2..=32))]
    nodes: Vec<u8>,
    /// The round trips that the part `delay` adds
    #[arg(long, value_delimiter = ',', default_value = "1ms,10ms", value_parser = humantime::parse_duration)]
    delays: Vec<Duration>,
    /// Messages in flight for each pair, which saturate the servers in those two parts
    #[arg(long, default_value = "4", value_parser = value_parser!(u16).range(1..))]
    in_flight: u16,
    /// The fixed rate, in messages a second
    #[arg(long, default_value = "5000", value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    binary: Binary,
}

#[derive(Default)]
struct Results {
    crowds: Vec<Vec<String>>,
    costs: Vec<Vec<String>>,
    figures: Vec<Value>,
    faults: Vec<String>,
}

impl Scale {
    pub async fn run(self) -> Result<Report> {
        pin_generator()?;
        let mut results = Results::default();
        let crowds = [(Part::Sockets, self.sockets, 1), (Part::Agents, self.agents, AGENTS_PER_SHARED_SOCKET)];
        for (_, agents, agents_per_socket) in crowds.into_iter().filter(|(part, ..)| self.parts.contains(part)) {
            let sockets = (agents as usize).div_ceil(agents_per_socket);
            for load in self.paces(Load { sockets, agents_per_socket, ..Load::many(self.crowd_duration) }) {
                self.crowd(load, &mut results).await?;
            }
        }
        for nodes in self.nodes.iter().filter(|_| self.parts.contains(&Part::Nodes)) {
            self.cost(usize::from(*nodes), None, &mut results).await?;
        }
        for round_trip in self.delays.iter().filter(|_| self.parts.contains(&Part::Delay)) {
            self.cost(2, Some(*round_trip), &mut results).await?;
        }
        let tables = [
            Table { head: CROWD_HEAD.to_vec(), rows: results.crowds },
            Table { head: COST_HEAD.to_vec(), rows: results.costs },
        ];
        Ok(Report {
            title: "Scale".to_owned(),
            method: format!(
                "All servers share one core; the generators and the delaying proxy have another. Every message is 200 \
                 bytes, crosses nodes and is checked, and every pair of nodes carries traffic. A crowd is one run on \
                 {CROWD_NODES} new nodes, with the resident memory of the largest and the latency of the slowest \
                 generator. CPU is the median of {} runs of {}, with 1,000 sockets.",
                self.timing.runs,
                humantime::format_duration(self.timing.duration)
            ),
            tables: tables.into_iter().filter(|table| !table.rows.is_empty()).collect(),
            plots: Vec::new(),
            figures: results.figures.into(),
            faults: results.faults,
        })
    }

    /// `load` as fast as it goes, and at the fixed rate.
    fn paces(&self, load: Load) -> [Load; 2] {
        [load.clone(), Load { rate: Some(f64::from(self.rate)), ..load }]
    }

    /// It meets servers that have just started, so that no memory is left over from another crowd.
    async fn crowd(&self, load: Load, results: &mut Results) -> Result<()> {
        let files = rlimit::increase_nofile_limit(u64::MAX)?.saturating_sub(SPARE_FILES) as usize;
        ensure!(load.sockets.div_ceil(CROWD_NODES) <= files, "a node's sockets do not fit the limit on open files");
        // The generators can share the ephemeral ports, since each node's address has the whole range to itself.
        let generators = load.sockets.div_ceil(files);
        let each = Load {
            sockets: load.sockets.div_ceil(generators).next_multiple_of(2),
            rate: load.rate.map(|rate| rate / generators as f64),
            ..load.clone()
        };
        let sockets = each.sockets * generators;
        let agents = sockets * load.agents_per_socket;

        let cluster = self.binary.cluster(CROWD_NODES, Some(SERVER_CORE)).await?;
        let (empty, began) = (largest_node_mib(&cluster)?, Instant::now());
        let mut shares =
            try_join_all((0..generators).map(|_| Share::connect(all_pairs(&cluster.urls()), each.clone()))).await?;
        let (seconds, registered) = (began.elapsed().as_secs_f64(), largest_node_mib(&cluster)?);
        // The traffic outlasts this by its warm-up.
        let under_load = async {
            tokio::time::sleep(load.duration).await;
            anyhow::Ok((largest_node_mib(&cluster)?, mib(cluster.redis.memory()?)))
        };
        let (outcomes, (loaded, redis)) =
            tokio::try_join!(try_join_all(shares.iter_mut().map(Share::drive)), under_load)?;

        let samples = || outcomes.iter().map(|outcome| &outcome.overall);
        let measures = [
            seconds,
            empty,
            registered,
            loaded,
            redis,
            samples().map(|sample| sample.per_second).sum::<f64>(),
            largest(samples().map(|sample| sample.p50_us)) / 1e3,
            largest(samples().map(|sample| sample.p99_us)) / 1e3,
        ];
        results.crowds.push(row([sockets as f64, agents as f64], &load, &measures));
        results.check(&format!("{agents} agents on {sockets} sockets, {}", pace(&load)), &outcomes);
        results.figures.push(json!({
            "sockets": sockets, "agents": agents, "eachGenerator": each, "secondsToRegister": seconds,
            "nodeMib": {"empty": empty, "registered": registered, "loaded": loaded}, "redisMib": redis,
            "outcomes": outcomes,
        }));
        Ok(())
    }

    async fn cost(&self, nodes: usize, round_trip: Option<Duration>, results: &mut Results) -> Result<()> {
        let launch = self.binary.launch()?.core(Some(SERVER_CORE));
        let mut cluster = Cluster::start(launch.clone(), std::iter::empty::<u16>()).await?;
        let port = match round_trip {
            Some(round_trip) => delay::proxy(cluster.redis.port, round_trip)?,
            None => cluster.redis.port,
        };
        let ping_ms = ping_ms(port).await?;
        let launch = launch.args("serve").env("MONGODB_URI", cluster.mongo.uri());
        let launch = launch.env("REDIS_URL", format!("redis://127.0.0.1:{port}"));
        for _ in 0..nodes {
            cluster.nodes.push(Node::start(launch.clone(), free_port()).await?);
        }
        let target = Target::router(all_pairs(&cluster.urls()), TOKEN);
        for load in self.paces(Load { in_flight: usize::from(self.in_flight), ..Load::many(self.timing.duration) }) {
            let mut outcomes = Vec::new();
            for _ in 0..self.timing.runs {
                let crowd = AgentPool::connect(&target, &load, 200).await?;
                outcomes.push(crowd.drive(&load, &cluster.processes(), |_| {}).await?);
            }
            let runs: Vec<[f64; 7]> = outcomes.iter().map(|outcome| costs(outcome, nodes)).collect();
            let medians: [f64; 7] = std::array::from_fn(|measure| median(runs.iter().map(|run| run[measure])));
            results.costs.push(row([nodes as f64, ping_ms], &load, &medians));
            results.check(&format!("{nodes} nodes, {ping_ms:.1} ms to Redis, {}", pace(&load)), &outcomes);
            results.figures.push(json!({"nodes": nodes, "roundTripMs": ping_ms, "load": load, "outcomes": outcomes}));
        }
        Ok(())
    }
}

impl Results {
    fn check(&mut self, case: &str, outcomes: &[Outcome]) {
        eprintln!("{case}: {} messages", outcomes.iter().map(|outcome| outcome.received).sum::<u64>());
        self.faults.extend(outcomes.iter().flat_map(Outcome::faults).map(|fault| format!("{case}: {fault}")));
    }
}

/// A crowd's sockets take these in turn and talk two by two, so each pair of nodes gets a like share.
fn all_pairs(urls: &[String]) -> Vec<String> {
    let pairs = (0..urls.len()).flat_map(|first| (0..first).flat_map(move |second| [first, second]));
    pairs.map(|node| urls[node].clone()).collect()
}

/// The measured columns of `COST_HEAD`.
fn costs(outcome: &Outcome, nodes: usize) -> [f64; 7] {
    let (overall, each) = (&outcome.overall, &outcome.cpu_us_each);
    [
        overall.per_second,
        each[..nodes].iter().sum::<f64>(),
        largest(each[..nodes].iter().copied()),
        each[nodes],
        each.iter().sum::<f64>() * overall.per_second / 1e4,
        overall.p50_us / 1e3,
        overall.p99_us / 1e3,
    ]
}

/// The median round trip to Redis, as it really is.
async fn ping_ms(port: u16) -> Result<f64> {
    let (mut redis, mut times) = (TcpStream::connect(("127.0.0.1", port)).await?, Vec::new());
    for _ in 0..21 {
        let (began, mut pong) = (Instant::now(), *b"+PONG\r\n");
        redis.write_all(b"PING\r\n").await?;
        redis.read_exact(&mut pong).await?;
        times.push(began.elapsed().as_secs_f64() * 1e3);
    }
    Ok(median(times))
}

fn row(case: [f64; 2], load: &Load, measures: &[f64]) -> Vec<String> {
    case.into_iter().map(figure).chain([pace(load)]).chain(measures.iter().copied().map(figure)).collect()
}

fn pace(load: &Load) -> String {
    load.rate.map_or_else(|| format!("{} in flight a pair", load.in_flight), |rate| format!("{}/s", figure(rate)))
}

fn largest_node_mib(cluster: &Cluster) -> Result<f64> {
    cluster.nodes.iter().try_fold(0_f64, |most, node| anyhow::Ok(most.max(mib(node.memory()?))))
}

fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0., f64::max)
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

#[cfg(test)]
mod tests {
    use super::all_pairs;

    #[test]
    fn every_pair_of_nodes_talks() {
        assert_eq!(all_pairs(&["a", "b", "c", "d"].map(str::to_owned)).concat(), "bacacbdadbdc");
    }
}
