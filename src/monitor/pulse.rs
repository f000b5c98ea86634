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
    mesh::Topic,
    model::{NodeId, Timestamp},
    queue::every,
    telemetry::METRICS,
};

const BEAT: Duration = Duration::from_secs(1);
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
pub struct Pulse {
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
pub(super) struct Pulses {
    pub nodes: HashMap<NodeId, Pulse>,
    samples: VecDeque<Sample>,
}

#[derive(Serialize, JsonSchema)]
struct ClusterNode {
    #[serde(flatten)]
    pulse: Pulse,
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
        let (pulses, leader) = (self.pulses.lock(), self.election.leader());
        let node = |(id, pulse): (&NodeId, &Pulse)| ClusterNode { pulse: pulse.clone(), leader: Some(*id) == leader };
        let mut nodes: Vec<_> = pulses.nodes.iter().map(node).collect();
        nodes.sort_by(|one, other| one.pulse.name.cmp(&other.pulse.name));
        Overview { nodes, samples: pulses.samples.iter().filter(|sample| Some(sample.at) > after).copied().collect() }
    }

    pub(super) async fn keep_pulse(self: Arc<Self>) {
        let totals = || [&METRICS.messages, &METRICS.tasks, &METRICS.errors].map(|counter| counter.get());
        let (mut ticker, started_at, mut last) = (every(BEAT), Timestamp::now(), (Instant::now(), totals()));
        loop {
            ticker.tick().await;
            let (then, before) = std::mem::replace(&mut last, (Instant::now(), totals()));
            let seconds = then.elapsed().max(BEAT / 2).as_secs_f64();
            let [messages, tasks, errors] =
                [0, 1, 2].map(|index| ((last.1[index] - before[index]) as f64 / seconds).round());
            let own = Pulse {
                name: self.directory.node_name().to_owned(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
                started_at,
                sockets: METRICS.sockets.get(),
                heard: Instant::now(),
                rates: Rates { messages, tasks, errors },
            };
            if self.mesh.bus_works() {
                self.mesh.tell(self.mesh.peers(), Topic::Pulse, &own);
            }
            let mut pulses = self.pulses.lock();
            pulses.nodes.insert(self.mesh.me(), own);
            // A node that has gone silent must not seem to go on at its last rate.
            pulses
                .nodes
                .values_mut()
                .filter(|pulse| pulse.heard.elapsed() > 3 * BEAT)
                .for_each(|pulse| pulse.rates = Rates::default());
            let sum = |rate: fn(&Rates) -> f64| pulses.nodes.values().map(|pulse| rate(&pulse.rates)).sum();
            let rates =
                Rates { messages: sum(|it| it.messages), tasks: sum(|it| it.tasks), errors: sum(|it| it.errors) };
            pulses.samples.push_back(Sample { at: Timestamp::now(), rates });
            if pulses.samples.len() > KEPT {
                pulses.samples.pop_front();
            }
        }
    }
}
