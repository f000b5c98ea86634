//! `loadtest registry`: the same reads of a small and of a large registry, each on a cluster of its own.

use std::time::Instant;

use a2a_router::model::archive;
use a2a_router_client::Client;
use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use testbed::{Cluster, TOKEN};

use crate::{
    cluster::Binary,
    report::{Report, Table, figure, median},
};

const ROUNDS: usize = 300;
const READS: [&str; 4] = ["Get", "List page", "Keyword search", "Search with a filter"];

#[derive(Args)]
pub struct Registry {
    #[arg(long, default_value = "1000", value_parser = clap::value_parser!(u32).range(1000..))]
    small: u32,
    #[arg(long, default_value = "100000", value_parser = clap::value_parser!(u32).range(1000..))]
    large: u32,
    #[command(flatten)]
    binary: Binary,
}

struct Filled {
    cluster: Cluster,
    size: usize,
    http: reqwest::Client,
}

/// Made-up words, a few of them common and most rare, as in real text.
pub fn prose(seed: usize, words: usize) -> String {
    const SYLLABLES: [&str; 12] = ["ba", "ce", "di", "fo", "gu", "la", "me", "ni", "po", "ru", "sa", "te"];
    let mut rng = StdRng::seed_from_u64(seed as u64);
    let word = |_| {
        let rank = 20_000_f64.powf(rng.random()) as usize;
        (0..4).map(|digit| SYLLABLES[rank / 12_usize.pow(digit) % 12]).collect::<String>()
    };
    (0..words).map(word).collect::<Vec<_>>().join(" ")
}

impl Filled {
    async fn call(&self, path: &str, body: Option<Value>) -> Result<Value> {
        let url = format!("{}/v1/projects/p/locations/l/{path}", self.cluster.nodes[0].url());
        let request = body.map_or_else(|| self.http.get(&url), |body| self.http.post(&url).json(&body));
        Ok(request.bearer_auth(TOKEN).send().await?.error_for_status()?.json().await?)
    }

    /// Of ten entries, six are socket agents, two are cards, one is an MCP server and one a skill. Each ten share a word.
    async fn add(&self, client: &Client, number: usize) -> Result<()> {
        let (id, name) = (format!("entry-{number}"), prose(number, 2));
        let description = format!("{} group{}", prose(number + 1, 14), number / 10);
        let skill = |at| json!({"id": prose(number + at, 1), "name": prose(number + at, 2), "description": prose(number + at, 10), "tags": ["common"]});
        let (service, skills) = (format!("services?serviceId={id}"), [skill(2), skill(3)]);
        // The router may not call loopback, so nothing is called.
        let url = "http://127.0.0.1:9/";
        let (path, body) = match number % 10 {
            0..6 => {
                client
                    .start(serde_json::from_value(
                        json!({"id": id, "name": name, "description": description, "skills": skills}),
                    )?)
                    .await?;
                return Ok(());
            }
            6 | 7 => {
                let card = json!({"name": name, "description": description, "url": url, "skills": skills});
                (service, json!({"agentSpec": {"content": card}}))
            }
            8 => {
                let tool = |at| json!({"name": format!("tool{at}"), "description": prose(number + at, 10), "inputSchema": {"type": "object"}});
                let spec = json!({"content": {"tools": [tool(1), tool(2), tool(3)]}});
                (service, json!({"description": description, "mcpServerSpec": spec, "interfaces": [{"url": url}]}))
            }
            _ => {
                let manifest = format!("---\nname: {id}\ndescription: {description}\n---\n");
                let zip = BASE64_STANDARD.encode(archive::pack([("SKILL.md".to_owned(), manifest.into(), false)])?);
                ("skills".to_owned(), json!({"initialRevision": {"archiveUploadSource": {"archiveContent": zip}}}))
            }
        };
        self.call(&path, Some(body)).await.map(drop)
    }

    async fn search(&self, text: &str, filter: &str, expected: usize) -> Result<()> {
        let found = self.call("agents:search", Some(json!({"searchString": text, "filter": filter}))).await?;
        ensure!(found["agents"].as_array().map(Vec::len) == Some(expected), "`{text}` did not find {expected} agents");
        Ok(())
    }

    /// Each of the reads once, at a random place, in milliseconds.
    async fn read(&self, rng: &mut StdRng, token: &mut String) -> Result<Vec<f64>> {
        let (group, mut times) = (rng.random_range(0..self.size / 10), Vec::new());
        for read in 0..READS.len() {
            let began = Instant::now();
            match read {
                0 => drop(self.call(&format!("agents/entry-{}", group * 10), None).await?),
                1 => {
                    let page = self.call(&format!("agents?pageToken={token}"), None).await?;
                    page["nextPageToken"].as_str().unwrap_or_default().clone_into(token);
                }
                2 => self.search(&format!("group{group}"), "", 8).await?,
                _ => self.search(&format!("group{group}"), "tag=common AND binding=GRPC", 6).await?,
            }
            times.push(began.elapsed().as_secs_f64() * 1e3);
        }
        Ok(times)
    }
}

impl Registry {
    pub async fn run(self) -> Result<Report> {
        let (mut filled, mut start_ups) = (Vec::new(), Vec::new());
        for size in [self.small, self.large].map(|size| size as usize) {
            let http = reqwest::Client::builder().no_proxy().build()?;
            let mut it = Filled { cluster: self.binary.cluster(2, None).await?, size, http };
            let empty = it.cluster.nodes[0].memory()?;
            let (client, _events) = Client::connect(&it.cluster.urls()[1..], TOKEN).await?;
            eprintln!("Adding {size} entries");
            stream::iter(0..size).map(Ok).try_for_each_concurrent(256, |number| it.add(&client, number)).await?;
            let began = Instant::now();
            it.cluster.nodes[0].restart()?;
            it.cluster.nodes[0].ready().await?;
            let ready = began.elapsed();
            it.search("group0", "", 8).await?;
            let (indexed, memory) = (began.elapsed() - ready, it.cluster.nodes[0].memory()?);
            let each = |memory: u64| memory.saturating_sub(empty) as f64 / 1024. / size as f64;
            start_ups.push([ready.as_secs_f64(), indexed.as_secs_f64(), each(memory)]);
            filled.push((it, client, String::new(), Vec::new()));
        }
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..ROUNDS {
            for (it, _, token, times) in &mut filled {
                times.push(it.read(&mut rng, token).await?);
            }
        }
        let reads = READS.iter().enumerate().map(|(read, name)| {
            (
                format!("{name}, ms"),
                [0, 1].map(|size| median(filled[size].3.iter().map(|times: &Vec<f64>| times[read]))),
            )
        });
        let others = ["Start-up, s", "From then to the first search's answer, s", "KiB for each entry"];
        let others =
            others.iter().enumerate().map(|(at, name)| ((*name).to_owned(), [0, 1].map(|size| start_ups[size][at])));
        let rows: Vec<_> = reads.chain(others).collect();
        let row = |(name, [small, large]): &(String, [f64; 2])| {
            vec![name.clone(), figure(*small), figure(*large), figure(large / small)]
        };
        Ok(Report {
            title: "The registry, small and large".to_owned(),
            method: format!(
                "Two clusters of two nodes, with {} and {} entries. Reads are medians of {ROUNDS}, one at a time and in turn.",
                self.small, self.large
            ),
            tables: vec![Table {
                head: vec!["Measure", "Small", "Large", "Ratio"],
                rows: rows.iter().map(row).collect(),
            }],
            plots: Vec::new(),
            figures: Value::Object(rows.into_iter().map(|(name, both)| (name, json!(both))).collect()),
            faults: Vec::new(),
        })
    }
}
