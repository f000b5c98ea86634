//! The time for a question: among few agents and among many, against Python, and after the leader is killed.

use std::{path::Path, process::Stdio, time::Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{Bench, Evaluation, Labelled};
use crate::report::{Report, Table, median};

const FEW: usize = 200;
const QUESTIONS: usize = 150;
const PEER: &str = include_str!("../../peers/embed.py");

/// Each is another mix of a name and a description, so none shares its vectors.
fn crowd(agents: &[Value], size: usize) -> Vec<Value> {
    let mixed = |number: usize| {
        let (one, other) = (&agents[number % agents.len()], &agents[(number + number / agents.len()) % agents.len()]);
        let text = |agent: &Value, field: &str| agent[field].as_str().unwrap_or_default().to_owned();
        let description = format!("{} {}", text(one, "description"), text(other, "name"));
        json!({"id": format!("agent-{number}"), "name": format!("{} {number}", text(one, "name")), "description": description})
    };
    (0..size).map(mixed).collect()
}

pub(super) async fn run(
    given: &Evaluation,
    model: Option<&Path>,
    agents: &[Value],
    sets: &[Vec<Labelled>],
    size: usize,
) -> Result<Report> {
    let small = Bench::start(&given.binary, model, 2, &crowd(agents, FEW)).await?;
    let began = Instant::now();
    let mut large = Bench::start(&given.binary, model, 2, &crowd(agents, size)).await?;
    let filling = began.elapsed().as_secs_f64();
    let start_peer = |(python, model): (&std::path::PathBuf, &Path)| {
        let mut command = tokio::process::Command::new(python);
        command.args(["-c", PEER]).arg(model).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().with_context(|| format!("cannot run {}", python.display()))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        anyhow::Ok((pipes.0, BufReader::new(pipes.1).lines(), child))
    };
    let mut peer = given.python.as_ref().zip(model).map(start_peer).transpose()?;

    let (queries, mut times) = (sets.iter().flatten().collect::<Vec<_>>(), [const { Vec::new() }; 4]);
    for Labelled { project, .. } in queries.iter().step_by(queries.len().div_ceil(QUESTIONS)) {
        let (advice, time) = small.time(project).await?;
        times[0].push(time);
        times[1].push(large.time(project).await?.1);
        if let Some((input, output, _)) = &mut peer {
            let clauses: Vec<_> = advice.ranking.iter().flat_map(|it| &it.covers).chain(&advice.uncovered).collect();
            let texts: Vec<_> =
                [project].into_iter().chain(clauses.iter().copied().filter(|_| clauses.len() > 1)).collect();
            input.write_all(format!("{}\n", json!(texts)).as_bytes()).await?;
            let seconds: [f64; 2] = serde_json::from_str(&output.next_line().await?.context("Python has ended")?)?;
            times[2..].iter_mut().zip(seconds).for_each(|(times, seconds)| times.push(seconds * 1e3));
        }
    }
    let [few, many, own_format, float32] = times.map(median);
    let mebibytes =
        |bench: &Bench, node: usize| anyhow::Ok(bench.cluster.nodes[node].memory()? as f64 / f64::from(1 << 20));
    let memory = [mebibytes(&small, 0)?, mebibytes(&large, 0)?, mebibytes(&large, 1)?];

    large.cluster.nodes[0].kill();
    let killed = Instant::now();
    while !large.ask(&queries[0].project).await.map(|it| it.ranker == large.ranker && it.pending == 0)? {}
    let figures = [
        ("Question among 200, ms", few),
        ("Question among many, ms", many),
        ("Many against 200", many / few),
        ("sentence-transformers, in the model's format, ms", own_format),
        ("sentence-transformers, in float32, ms", float32),
        ("200 against the quicker of those", few / own_format.min(float32)),
        ("From killing the leader to a full answer, s", killed.elapsed().as_secs_f64()),
        ("Computing the vectors of many, s", filling),
        ("Leader of 200, MiB", memory[0]),
        ("Leader of many, MiB", memory[1]),
        ("The other node of many, MiB", memory[2]),
    ];
    let figures = figures.into_iter().filter(|(_, figure)| !figure.is_nan());
    Ok(Report {
        title: "The Decision Agent's speed".to_owned(),
        method: format!(
            "{FEW} agents and {size}, each on two nodes. Medians of up to {QUESTIONS} questions, asked in turn."
        ),
        tables: vec![Table::of_pairs(figures.clone())],
        plots: Vec::new(),
        figures: Value::Object(figures.map(|(name, figure)| (name.to_owned(), json!(figure))).collect()),
        faults: Vec::new(),
    })
}
