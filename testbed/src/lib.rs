//! Starts and breaks real Redis, MongoDB, S3 and router processes on loopback, for the tests and for `loadtest`.

mod bucket;
mod cluster;
mod mongo;
mod node;
mod process;
mod proxy;
mod redis;

use std::{
    net::TcpListener,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

pub use self::{
    bucket::Bucket,
    cluster::{Cluster, TOKEN},
    mongo::Mongo,
    node::Node,
    process::{Launch, Process},
    proxy::Proxy,
    redis::Redis,
};

/// A free port from below the range that outgoing connections use, so it stays free while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(rand::random::<u16>().into()));
    // Browsers and Node.js refuse port 10080.
    let ports = std::iter::repeat_with(|| 10_100 + (NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16);
    ports.take(20_000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}

/// Tries until `attempt` gives something, for at most a minute.
pub async fn wait_for<T, F: Future<Output = Option<T>>>(
    what: &str,
    mut attempt: impl FnMut() -> F,
) -> anyhow::Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = attempt().await {
            return Ok(found);
        }
        anyhow::ensure!(began.elapsed() < Duration::from_mins(1), "timed out waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Makes a self-signed certificate for 127.0.0.1, and returns the paths of it and of its key.
pub fn certificate(folder: &std::path::Path) -> anyhow::Result<[String; 2]> {
    let make = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    let made = std::process::Command::new("openssl").args(make.split_whitespace()).current_dir(folder).output()?;
    anyhow::ensure!(made.status.success(), "openssl made no certificate");
    Ok(["cert.pem", "key.pem"].map(|name| folder.join(name).display().to_string()))
}
