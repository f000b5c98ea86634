//! The CPU time that servers spend on a piece of work.

use std::time::Duration;

use anyhow::Result;
use testbed::Process;

use crate::report::{figure, median};

/// The processes of a cluster of two nodes, in the order of `Cluster::processes`.
pub const PROCESS_NAMES: [&str; 4] = ["n1", "n2", "Redis", "MongoDB"];

pub struct CpuMeter<'a> {
    /// Each server, and what it had spent at the start.
    servers: Vec<(&'a Process, Duration)>,
}

impl<'a> CpuMeter<'a> {
    pub fn start(processes: &[&'a Process]) -> Result<Self> {
        let mut servers = Vec::new();
        for process in processes {
            servers.push((*process, process.cpu()?));
        }
        Ok(Self { servers })
    }

    /// Each server's microseconds since the start, divided by `count`.
    pub fn micros_per(&self, count: f64) -> Result<Vec<f64>> {
        let mut micros = Vec::new();
        for (process, before) in &self.servers {
            micros.push((process.cpu()? - *before).as_secs_f64() * 1e6 / count);
        }
        Ok(micros)
    }
}

/// Names the median of each process of a cluster of two nodes. `each` gives a run's figures for them.
pub fn by_process<T>(runs: &[T], each: impl Fn(&T) -> &Vec<f64>) -> String {
    let mut parts = Vec::new();
    for (index, name) in PROCESS_NAMES.iter().enumerate() {
        parts.push(format!("{name} {}", figure(median(runs.iter().map(|run| each(run)[index])))));
    }
    parts.join(", ")
}
