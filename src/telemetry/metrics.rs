//! What this process has done, in numbers.

use std::sync::LazyLock;

use prometheus_client::metrics::{counter::Counter, gauge::Gauge};

use crate::model::Code;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

#[derive(Default)]
pub struct Metrics {
    pub sockets: Gauge,
    pub messages: Counter,
    pub tasks: Counter,
    pub errors: Counter,
}

impl Metrics {
    /// An error that a client was given, about `count` commands or requests.
    pub fn error(&self, _: Code, count: u64) {
        self.errors.inc_by(count);
    }
}
