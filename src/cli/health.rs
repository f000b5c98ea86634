//! `a2a-router health`, for an image that has no other HTTP client.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, ensure};
use clap::Args;

#[derive(Args)]
pub struct Health {
    /// Where the node listens
    #[arg(long, env = "A2A_LISTEN", default_value = "127.0.0.1:3000", value_parser = crate::node::address)]
    listen: SocketAddr,
    /// If set, the node is asked over TLS
    #[arg(long, env = "A2A_TLS_CERT")]
    tls_cert: Option<String>,
}

impl Health {
    pub async fn run(self) -> anyhow::Result<()> {
        let url = format!(
            "{}://{}/readyz",
            if self.tls_cert.is_some() { "https" } else { "http" },
            crate::node::reachable(self.listen)
        );
        // The certificate is made for another name, and nothing secret is sent.
        let client =
            reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).timeout(Duration::from_secs(3));
        let answer = client.build()?.get(&url).send().await.with_context(|| format!("nothing answers at {url}"))?;
        let (is_ready, said) = (answer.status().is_success(), answer.text().await?);
        ensure!(is_ready, "{}", said.trim_end());
        print!("{said}");
        Ok(())
    }
}
