//! One run of many streams on one system, and its figures.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::{
    StreamExt, TryStreamExt,
    future::{try_join, try_join_all},
};
use serde::Serialize;
use testbed::Process;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    schedule::Schedule,
    stream::{Delays, Shared, Stream},
};
use crate::{
    cpu::CpuMeter,
    pacing::wait_until,
    traffic::{Sample, Target, WARM_UP},
};

const OPENING_AT_ONCE: usize = 100;
/// The longest that each step before and after the measurement may take.
const STEP_LIMIT: Duration = Duration::from_secs(60);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Round {
    /// Of the chunks that were both acknowledged and shown.
    pub per_second: f64,
    /// For each such chunk, in each server.
    pub cpu_us_each: Vec<f64>,
    /// For each task, in all servers together.
    pub finish_cpu_us: f64,
    /// The times from when a chunk was due until each step.
    pub sent: Sample,
    pub acknowledged: Sample,
    pub shown: Sample,
    /// The streams whose watcher has exactly the text that was sent and stored.
    pub intact: usize,
}

impl Round {
    pub fn cpu_us(&self) -> f64 {
        self.cpu_us_each.iter().sum()
    }

    pub async fn run(target: &Target, servers: &[&Process], count: usize, duration: Duration) -> Result<Self> {
        let run = rand::random::<u32>();
        let opening = futures_util::stream::iter(0..count).map(|index| Stream::open(target, run, index));
        let opening = opening.buffered(OPENING_AT_ONCE).try_collect::<Vec<Stream>>();
        let streams = timeout(STEP_LIMIT, opening).await.context("the streams did not open")??;
        let shared = Arc::new(Shared {
            schedule: Schedule { began: Instant::now(), streams: count },
            wakers: (0..count).map(|_| Notify::new()).collect(),
            has_stopped: false.into(),
            delays: Default::default(),
        });
        let mut running = JoinSet::new();
        for stream in streams {
            running.spawn(stream.run(shared.clone()));
        }
        let measuring = try_join(pace(&shared), measure(&shared, servers, duration));
        let both = timeout(WARM_UP + duration + STEP_LIMIT, try_join(measuring, join(running)));
        let (((), measured), mut streams) = both.await.context("some chunks were never acknowledged or shown")??;

        let meter = CpuMeter::start(servers)?;
        let finishing = try_join_all(streams.iter_mut().map(Stream::finish));
        timeout(STEP_LIMIT, finishing).await.context("some tasks did not end")??;
        let finish_cpu_us = meter.micros_per(count as f64)?.iter().sum::<f64>();
        let checking = try_join_all(streams.iter_mut().map(Stream::is_intact));
        let checks = timeout(STEP_LIMIT, checking).await.context("some tasks could not be read")??;

        // These include the chunks that came after the measurement, which are among the slowest.
        let delays = shared.delays.lock();
        let [sent, acknowledged, shown] = [&delays.sent, &delays.acknowledged, &delays.shown]
            .map(|delays| Sample::of(delays, measured.span, measured.span.as_secs_f64()));
        Ok(Self {
            per_second: measured.chunks / measured.span.as_secs_f64(),
            cpu_us_each: measured.cpu_us_each,
            finish_cpu_us,
            sent,
            acknowledged,
            shown,
            intact: checks.into_iter().filter(|is_intact| *is_intact).count(),
        })
    }
}

struct Measured {
    span: Duration,
    chunks: f64,
    cpu_us_each: Vec<f64>,
}

/// Measures after a warm-up, and then stops the sending.
async fn measure(shared: &Shared, servers: &[&Process], duration: Duration) -> Result<Measured> {
    sleep(WARM_UP).await;
    *shared.delays.lock() = Delays::default();
    let (began, meter) = (Instant::now(), CpuMeter::start(servers)?);
    sleep(duration).await;
    let chunks = {
        let delays = shared.delays.lock();
        delays.acknowledged.len().min(delays.shown.len()) as f64
    };
    let measured = Measured { span: began.elapsed(), chunks, cpu_us_each: meter.micros_per(chunks)? };
    shared.has_stopped.store(true, Relaxed);
    shared.wakers.iter().for_each(Notify::notify_one);
    Ok(measured)
}

/// Wakes each stream when its next chunk is due.
async fn pace(shared: &Shared) -> Result<()> {
    let mut number = 0;
    while !shared.has_stopped.load(Relaxed) {
        for (stream, waker) in shared.wakers.iter().enumerate() {
            wait_until(shared.schedule.due(stream, number)).await;
            waker.notify_one();
        }
        number += 1;
    }
    Ok(())
}

/// Fails as soon as one stream does.
async fn join(mut running: JoinSet<Result<Stream>>) -> Result<Vec<Stream>> {
    let mut streams = Vec::new();
    while let Some(stream) = running.join_next().await {
        streams.push(stream??);
    }
    Ok(streams)
}
