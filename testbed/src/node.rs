//! A router process.

use std::time::Duration;

use anyhow::Result;

use crate::{Launch, Process, process::is_a_process};

pub struct Node {
    process: Process,
    pub port: u16,
}

is_a_process!(Node);

impl Node {
    /// Starts it without waiting for it. Its folder is new, so it has no model unless `launch` names one.
    pub fn spawn(mut launch: Launch, port: u16) -> Result<Self> {
        launch.env.insert(0, ("A2A_DECISION_MODEL".to_owned(), "none".to_owned()));
        let process = launch.env("A2A_LISTEN", format!("127.0.0.1:{port}")).env("A2A_DATA_DIR", "data").spawn()?;
        Ok(Self { process, port })
    }

    pub async fn start(launch: Launch, port: u16) -> Result<Self> {
        let mut node = Self::spawn(launch, port)?;
        node.ready().await.map(|()| node)
    }

    pub async fn ready(&mut self) -> Result<()> {
        // Loading no certificates makes the client quick to build.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).tls_danger_accept_invalid_certs(true);
        let http = http.timeout(Duration::from_secs(5)).build()?;
        let url = format!("{}/readyz", self.url());
        self.process
            .until(|| async { http.get(&url).send().await.is_ok_and(|answer| answer.status().is_success()) })
            .await
    }

    pub fn url(&self) -> String {
        let has_tls = self.process.launch.env.iter().any(|(name, _)| name == "A2A_TLS_CERT");
        format!("{}://127.0.0.1:{}", if has_tls { "https" } else { "http" }, self.port)
    }
}
