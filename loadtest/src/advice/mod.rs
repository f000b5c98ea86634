//! `loadtest advice`: how good the Decision Agent's advice is on labelled queries, and how quick, through the socket.

mod speed;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use a2a_router::{
    embedding::{DEFAULT_MODEL, Source},
    model::{
        advice::{Advice, Ranker},
        json, text,
    },
};
use a2a_router_client::Client;
use anyhow::{Context, Result, ensure};
use clap::Args;
use futures_util::future::try_join_all;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use testbed::{Cluster, TOKEN, free_port};

use crate::{
    cluster::Binary,
    report::{Report, Table, figure, median},
};

const AGENTS: &str = "agents.jsonl";
const TOP: usize = 5;

#[derive(Args)]
pub struct Evaluation {
    /// It holds agents.jsonl, with `id`, `name` and `description` on each line, and other .jsonl files, with `project`
    /// and the `relevant` ids. An empty list means that nobody fits
    folder: PathBuf,
    /// A name on the hub, a folder, or `none`
    #[arg(long, env = "A2A_DECISION_MODEL", default_value = DEFAULT_MODEL)]
    model: String,
    #[arg(long, env = "HF_ENDPOINT", default_value = "https://huggingface.co")]
    hf_endpoint: String,
    /// Times questions instead: among 200 agents and among this many, and after the leader is killed
    #[arg(long, value_name = "AGENTS")]
    speed: Option<usize>,
    /// With --speed, also times sentence-transformers under this Python
    #[arg(long, requires = "speed")]
    python: Option<PathBuf>,
    #[command(flatten)]
    binary: Binary,
}

#[derive(Deserialize)]
struct Labelled {
    project: String,
    relevant: BTreeSet<String>,
}

/// A cluster with agents on it.
struct Bench {
    cluster: Cluster,
    client: Client,
    requester: Value,
    ranker: Ranker,
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let name = path.display().to_string();
    let text = text::decode(&fs::read(path).with_context(|| format!("cannot read {name}"))?, &name)?;
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    lines.map(|(line, number)| json::parse(line, "").with_context(|| format!("{name}, line {number}"))).collect()
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0., 0.), |(sum, count), value| (sum + value, count + 1.));
    sum / count
}

fn ndcg(advice: &Advice, relevant: &BTreeSet<String>) -> f64 {
    let gain = |place: usize| 1. / (place as f64 + 2.).log2();
    let hits = advice.ranking.iter().take(TOP).enumerate().filter(|(_, it)| relevant.contains(it.agent_id.as_str()));
    hits.map(|(place, _)| gain(place)).sum::<f64>() / (0..relevant.len().min(TOP)).map(gain).sum::<f64>()
}

fn team_f1(advice: &Advice, relevant: &BTreeSet<String>) -> f64 {
    let hits = advice.team.iter().filter(|id| relevant.contains(id.as_str())).count();
    2. * hits as f64 / (advice.team.len() + relevant.len()) as f64
}

impl Bench {
    /// Returns once every agent has its vectors. The client is on the last node, and the first is the leader.
    async fn start(binary: &Binary, model: Option<&Path>, nodes: usize, agents: &[Value]) -> Result<Self> {
        let launch = binary.launch()?.env("A2A_DECISION_MODEL", model.map_or("none".into(), Path::to_string_lossy));
        let cluster = Cluster::start(launch, std::iter::repeat_with(free_port).take(nodes)).await?;
        let (client, mut events) = Client::connect(&cluster.urls()[nodes - 1..], TOKEN).await?;
        tokio::spawn(async move { while events.recv().await.is_some() {} });
        try_join_all(agents.iter().map(|agent| client.call(json!({"type": "agent.start", "agent": agent})))).await?;
        let requester = agents.first().context("there are no agents")?["id"].clone();
        let bench =
            Self { cluster, client, requester, ranker: if model.is_some() { Ranker::Hybrid } else { Ranker::Lexical } };
        let (mut least, mut since) = (usize::MAX, Instant::now());
        loop {
            let advice = bench.ask("ready").await?;
            if advice.pending == 0 && advice.ranker == bench.ranker {
                return Ok(bench);
            }
            if advice.pending < least {
                (least, since) = (advice.pending, Instant::now());
                eprintln!("{least} agents have no vectors yet");
            }
            ensure!(
                since.elapsed() < Duration::from_mins(1),
                "the model is not working: {}",
                bench.cluster.nodes[0].log()
            );
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
    }

    async fn ask(&self, project: &str) -> Result<Advice> {
        let question =
            json!({"type": "a2a.decision.advise", "requester": self.requester, "project": project, "limit": TOP});
        Ok(serde_json::from_value(self.client.call_with_retry(question).await?["advice"].take())?)
    }

    /// With the milliseconds that it took.
    async fn time(&self, project: &str) -> Result<(Advice, f64)> {
        let began = Instant::now();
        Ok((self.ask(project).await?, began.elapsed().as_secs_f64() * 1e3))
    }
}

impl Evaluation {
    pub async fn run(self) -> Result<Report> {
        let agents: Vec<Value> = read(&self.folder.join(AGENTS))?;
        let mut paths = fs::read_dir(&self.folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|end| end == "jsonl") && !path.ends_with(AGENTS));
        paths.sort();
        let sets = paths.iter().map(|path| read::<Labelled>(path)).collect::<Result<Vec<_>>>()?;
        ensure!(sets.iter().any(|set| !set.is_empty()), "{} has no queries", self.folder.display());
        let source = Source::of(&self.model, &self.hf_endpoint, None, || Ok(".cache/models".into()))?;
        let model = match &source {
            Some(source) => Some(std::path::absolute(source.fetch(|_| {}).await?)?),
            None => None,
        };
        if let Some(crowd) = self.speed {
            return speed::run(&self, model.as_deref(), &agents, &sets, crowd).await;
        }
        let (bench, mut rows, mut figures) =
            (Bench::start(&self.binary, model.as_deref(), 1, &agents).await?, Vec::new(), json!({}));
        for (path, set) in paths.iter().zip(&sets) {
            let mut answers = Vec::new();
            for query in set {
                answers.push((bench.time(&query.project).await?, &query.relevant));
            }
            let with = |fit: bool| {
                answers
                    .iter()
                    .filter(move |(_, relevant)| relevant.is_empty() != fit)
                    .map(|((it, _), relevant)| (it, *relevant))
            };
            let empty = |fit| mean(with(fit).map(|(advice, _)| f64::from(advice.team.is_empty())));
            let scores = [
                mean(with(true).map(|(it, relevant)| ndcg(it, relevant))),
                mean(with(true).map(|(it, relevant)| team_f1(it, relevant))),
                empty(true),
                empty(false),
            ];
            let (name, time) = (
                path.file_stem().unwrap_or_default().display().to_string(),
                median(answers.iter().map(|((_, time), _)| *time)),
            );
            let shown = scores.map(|score| if score.is_nan() { "-".to_owned() } else { format!("{score:.3}") });
            figures[&name] = json!({"ndcg": scores[0], "teamF1": scores[1], "wronglyEmpty": scores[2], "rightlyEmpty": scores[3], "ms": time});
            rows.push([name, set.len().to_string()].into_iter().chain(shown).chain([figure(time)]).collect());
        }
        Ok(Report {
            title: "The Decision Agent's advice".to_owned(),
            method: format!(
                "{} agents, and the model {}. Each query is asked once, through the socket.",
                agents.len(),
                self.model
            ),
            tables: vec![Table {
                head: vec![
                    "Set",
                    "Queries",
                    "nDCG@5",
                    "Team F1",
                    "Empty, though some fit",
                    "Empty, as none fits",
                    "ms",
                ],
                rows,
            }],
            plots: Vec::new(),
            figures,
            faults: Vec::new(),
        })
    }
}
