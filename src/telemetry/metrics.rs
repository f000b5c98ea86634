//! What this process has done, in numbers. No label is ever an id, so their number is fixed.

use std::{sync::LazyLock, time::Instant};

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use rustix::time::{ClockId, clock_gettime};

use crate::model::{Code, a2a::TaskState};

/// Of the deliveries, one in this many is timed.
const TIMED_EVERY: u8 = 16;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type Label = Vec<(&'static str, String)>;

pub struct Metrics {
    pub sockets: Gauge,
    pub local_agents: Gauge,
    pub queued_jobs: Gauge,
    pub messages: Counter,
    pub tasks: Counter,
    pub errors: Counter,
    pub resends: Counter,
    errors_by_code: Family<Label, Counter>,
    tasks_ended: Family<Label, Counter>,
    background_failures: Family<Label, Counter>,
    pub topic_misses: Counter,
    pub delivery_seconds: Histogram,
    pub store_seconds: Histogram,
    task_seconds: Histogram,
}

/// What is read when Prometheus asks.
pub struct Readings {
    pub node: String,
    pub is_ready: bool,
    pub leads: bool,
    pub redis_is_up: bool,
    pub store_is_up: bool,
    pub peers: usize,
    pub registered_agents: usize,
    pub online_agents: usize,
    pub bus_bytes: usize,
    pub socket_bytes: usize,
    /// By pool.
    pub budget_used: Vec<(&'static str, usize)>,
    pub budget_limits: Vec<(&'static str, usize)>,
}

impl Metrics {
    fn new() -> Self {
        let (sockets, local_agents, queued_jobs, messages, tasks, errors, resends, errors_by_code, tasks_ended) =
            Default::default();
        let [delivery_seconds, store_seconds, task_seconds] = [(0.000_05, 20), (0.000_25, 16), (0.005, 21)]
            .map(|(least, count)| Histogram::new(exponential_buckets(least, 2., count)));
        let metrics = Self {
            sockets,
            local_agents,
            queued_jobs,
            messages,
            tasks,
            errors,
            resends,
            errors_by_code,
            tasks_ended,
            background_failures: Family::default(),
            topic_misses: Counter::default(),
            delivery_seconds,
            store_seconds,
            task_seconds,
        };
        // A series that began with its first count would hide that one from `rate`.
        let codes = crate::model::json::values::<Code>();
        serde_json::from_value::<Vec<Code>>(codes).into_iter().flatten().for_each(|code| metrics.error(code, 0));
        for state in [TaskState::Completed, TaskState::Failed, TaskState::Canceled, TaskState::Rejected] {
            metrics.tasks_ended.get_or_create_owned(&vec![("state", state.word())]);
        }
        metrics
    }

    /// An error that a client was given, about `count` commands or requests.
    pub fn error(&self, code: Code, count: u64) {
        self.errors.inc_by(count);
        self.errors_by_code.get_or_create(&vec![("code", code.name())]).inc_by(count);
    }

    /// Adds to the failures of a background job, and returns their number.
    pub fn background_failures(&self, job: &str, more: u64) -> u64 {
        self.background_failures.get_or_create(&vec![("name", job.to_owned())]).inc_by(more) + more
    }

    pub fn task_ended(&self, state: TaskState, seconds: f64) {
        self.tasks_ended.get_or_create(&vec![("state", state.word())]).inc();
        self.task_seconds.observe(seconds);
    }

    /// The time, if the delivery that begins now is one to be timed.
    #[inline]
    pub fn stopwatch() -> Option<Instant> {
        thread_local!(static BEGUN: std::cell::Cell<u8> = const { std::cell::Cell::new(0) });
        (BEGUN.replace((BEGUN.get() + 1) % TIMED_EVERY) == 0).then(Instant::now)
    }

    /// In the OpenMetrics text format.
    pub fn render(&self, now: Readings) -> String {
        let gauges = |label: &'static str, values: &[(&str, usize)]| {
            let family = Family::<Label, Gauge>::default();
            values.iter().for_each(|(name, value)| {
                _ = family.get_or_create(&vec![(label, (*name).to_owned())]).set(*value as i64)
            });
            family
        };
        let (mut all, build, cpu) =
            (Registry::default(), Family::<Label, Gauge>::default(), clock_gettime(ClockId::ProcessCPUTime));
        // The library writes a label's value as it is.
        let node = now.node.replace(['"', '\\', '\n'], "_");
        build.get_or_create(&vec![("version", env!("CARGO_PKG_VERSION").to_owned()), ("node", node)]).set(1);
        all.register(
            "process_cpu_seconds",
            "User and system time",
            ConstCounter::new(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9),
        );
        let memory = memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem as i64);
        all.register("process_resident_memory_bytes", "Resident memory", ConstGauge::new(memory));
        let ours = all.sub_registry_with_prefix("a2a");
        ours.register("build_info", "The node's name and version", build);
        for (name, help, value) in [
            ("ready", "Whether /readyz passes", now.is_ready.into()),
            ("leader", "Whether this node runs the Decision Agent", now.leads.into()),
            ("redis_up", "Whether this node hears itself on the bus", now.redis_is_up.into()),
            ("store_up", "Whether the last call to the store got an answer", now.store_is_up.into()),
            ("peers", "The other nodes that this one is in contact with", now.peers as i64),
            ("sockets", "Open sockets", self.sockets.get()),
            ("queued_jobs", "Jobs that wait for their batch, most of them for the store", self.queued_jobs.get()),
        ] {
            ours.register(name, help, ConstGauge::<i64>::new(value));
        }
        let agents = [
            ("registered", now.registered_agents),
            ("online", now.online_agents),
            ("local", self.local_agents.get() as usize),
        ];
        ours.register("agents", "Agents in the cluster, and on this node's sockets", gauges("scope", &agents));
        let queues = gauges("queue", &[("bus", now.bus_bytes), ("sockets", now.socket_bytes)]);
        ours.register("queue_bytes", "What other nodes have yet to confirm, and clients to read", queues);
        ours.register(
            "messages",
            "Messages and resources from this node's sockets that were delivered or stored",
            self.messages.clone(),
        );
        ours.register("budget_used_bytes", "What is in flight, by pool", gauges("pool", &now.budget_used));
        ours.register("budget_limit_bytes", "What may be in flight, by pool", gauges("pool", &now.budget_limits));
        ours.register("topic_misses", "Topic messages that slow subscribers missed", self.topic_misses.clone());
        ours.register("background_failures", "Rounds of background jobs that failed", self.background_failures.clone());
        ours.register("errors", "Errors that clients were given", self.errors_by_code.clone());
        ours.register("tasks_started", "New tasks", self.tasks.clone());
        ours.register("tasks_ended", "Tasks that have ended", self.tasks_ended.clone());
        ours.register("bus_resends", "Times that another node asked for what the bus had lost", self.resends.clone());
        ours.register(
            "delivery_duration_seconds",
            "From reading a live message to its confirmation, for a sample",
            self.delivery_seconds.clone(),
        );
        ours.register("task_duration_seconds", "From a task's start to its end", self.task_seconds.clone());
        ours.register("store_call_duration_seconds", "Calls to MongoDB", self.store_seconds.clone());
        let mut text = String::new();
        _ = encode(&mut text, &all);
        text
    }
}
