//! The cluster's rates. Each node tells the others of its own once a second, and keeps the last minutes of their sum.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Monitor;
use crate::{
    mesh::Method,
    model::{NodeId, Timestamp},
    queue::every,
    telemetry::METRICS,
};

const PERIOD: Duration = Duration::from_secs(1);
const KEPT: usize = 600;

/// Each is for one second.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Rates {
    /// Messages and resources that were delivered, or stored for delivery.
    messages: f64,
    /// New tasks.
    tasks: f64,
    /// Commands and requests that were refused.
    errors: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStats {
    pub name: String,
    version: String,
    started_at: Timestamp,
    sockets: i64,
    /// When this node got it.
    #[serde(skip, default = "Instant::now")]
    heard: Instant,
    #[serde(flatten)]
    rates: Rates,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
struct Sample {
    at: Timestamp,
    #[serde(flatten)]
    rates: Rates,
}

#[derive(Default)]
pub(super) struct StatsHistory {
    pub nodes: HashMap<NodeId, NodeStats>,
    samples: VecDeque<Sample>,
}

#[derive(Serialize, JsonSchema)]
struct ClusterNode {
    #[serde(flatten)]
    node_stats: NodeStats,
    /// Whether it runs the Decision Agent.
    leader: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Overview {
    nodes: Vec<ClusterNode>,
    /// Of all nodes together, oldest first: one for each second of the last ten minutes.
    samples: Vec<Sample>,
}

impl Monitor {
    /// With the samples that are later than `after`.
    pub fn overview(&self, after: Option<Timestamp>) -> Overview {
        let (stats_history, leader) = (self.stats_history.lock(), self.election.leader());
        let node = |(id, node_stats): (&NodeId, &NodeStats)| ClusterNode {
            node_stats: node_stats.clone(),
            leader: Some(*id) == leader,
        };
        let mut nodes: Vec<_> = stats_history.nodes.iter().map(node).collect();
        nodes.sort_by(|one, other| one.node_stats.name.cmp(&other.node_stats.name));
        Overview {
            nodes,
            samples: stats_history.samples.iter().filter(|sample| Some(sample.at) > after).copied().collect(),
        }
    }

    pub(super) async fn share_stats(self: Arc<Self>) {
        let totals = || [&METRICS.messages, &METRICS.tasks, &METRICS.errors].map(|counter| counter.get());
        let (mut ticker, started_at, mut last) = (every(PERIOD), Timestamp::now(), (Instant::now(), totals()));
        loop {
            ticker.tick().await;
            let (then, before) = std::mem::replace(&mut last, (Instant::now(), totals()));
            let seconds = then.elapsed().max(PERIOD / 2).as_secs_f64();
            let [messages, tasks, errors] =
                [0, 1, 2].map(|index| ((last.1[index] - before[index]) as f64 / seconds).round());
            let own = NodeStats {
                name: self.directory.node_name().to_owned(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
                started_at,
                sockets: METRICS.sockets.get(),
                heard: Instant::now(),
                rates: Rates { messages, tasks, errors },
            };
            if self.mesh.bus_works() {
                self.mesh.tell(self.mesh.peers(), Method::NodeStats, &own);
            }
            let mut stats_history = self.stats_history.lock();
            stats_history.nodes.insert(self.mesh.me(), own);
            // A node that has gone silent must not seem to go on at its last rate.
            stats_history
                .nodes
                .values_mut()
                .filter(|node_stats| node_stats.heard.elapsed() > 3 * PERIOD)
                .for_each(|node_stats| node_stats.rates = Rates::default());
            let sum =
                |rate: fn(&Rates) -> f64| stats_history.nodes.values().map(|node_stats| rate(&node_stats.rates)).sum();
            let rates =
                Rates { messages: sum(|it| it.messages), tasks: sum(|it| it.tasks), errors: sum(|it| it.errors) };
            stats_history.samples.push_back(Sample { at: Timestamp::now(), rates });
            if stats_history.samples.len() > KEPT {
                stats_history.samples.pop_front();
            }
        }
    }
}
