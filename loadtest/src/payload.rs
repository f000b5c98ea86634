//! `loadtest payload`: a large task there and back, against a durable message of the same size.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;
use serde_json::json;

use crate::{
    bare_agent::BareAgent,
    cluster::{Binary, Timing},
    report::{Report, figure, median},
    stopwatch::median_time,
    targets::{self, Comparison, Limit},
};

#[derive(Args)]
#[command(mut_arg("duration", |arg| arg.default_value("2s")))]
pub struct Payload {
    /// The size of the task, of its result and of each message
    #[arg(long, default_value = "1024")]
    kib: usize,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    binary: Binary,
}

#[derive(Debug, Clone, Copy)]
enum Work {
    Task,
    MessageThereAndBack,
    MessageOneWay,
}

impl Work {
    const ALL: [Self; 3] = [Self::Task, Self::MessageThereAndBack, Self::MessageOneWay];

    async fn once(self, caller: &mut BareAgent, agent: &mut BareAgent, text: &str) -> Result<()> {
        match self {
            Self::Task => caller.task(agent, text).await,
            Self::MessageOneWay => caller.message(agent, text, true).await,
            Self::MessageThereAndBack => {
                caller.message(agent, text, true).await?;
                agent.message(caller, text, true).await
            }
        }
    }
}

/// Text that the store cannot make much smaller.
fn random_text(bytes: usize) -> String {
    BASE64_STANDARD.encode((0..bytes / 4 * 3).map(|_| rand::random::<u8>()).collect::<Vec<_>>())
}

impl Payload {
    pub async fn run(self) -> Result<Report> {
        let cluster = self.binary.cluster(2, None).await?;
        let mut caller = BareAgent::start(&cluster.nodes[0], "caller".to_owned(), false).await?;
        let mut agent = BareAgent::start(&cluster.nodes[1], "agent".to_owned(), false).await?;
        let (text, mut runs) = (random_text(self.kib << 10), Work::ALL.map(|_| Vec::new()));
        for index in self.timing.turns(Work::ALL.len()) {
            let work = Work::ALL[index];
            let ms =
                median_time(self.timing.duration, async || work.once(&mut caller, &mut agent, &text).await).await?;
            eprintln!("{work:?}: {} ms", figure(ms));
            runs[index].push(ms);
        }
        let [task, there_and_back, one_way] = runs.clone().map(median);
        let comparisons = [("there and back", there_and_back), ("one way", one_way)].map(|(way, ms)| Comparison {
            measure: format!("p50 ms, against a message {way}"),
            ours: task,
            peer: Some(ms),
            limit: Some(Limit::TimesPeer(2.)),
        });
        Ok(Report {
            title: format!("A task of {} KiB, there and back", figure(self.kib as f64)),
            method: format!(
                "One at a time, between agents on two nodes with Redis and MongoDB. The task, its result and each durable \
                 message are random text of that size, and are checked on arrival. Median of {} interleaved runs of {}.",
                self.timing.runs,
                humantime::format_duration(self.timing.duration)
            ),
            tables: vec![targets::table("Durable message", &comparisons)],
            plots: Vec::new(),
            figures: json!({"taskMs": runs[0], "messageThereAndBackMs": runs[1], "messageOneWayMs": runs[2]}),
            faults: Vec::new(),
        })
    }
}
