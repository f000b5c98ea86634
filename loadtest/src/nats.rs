//! Two NATS servers in a cluster, with WebSocket listeners and a token.

use std::process::Command;

use anyhow::{Context, Result};
use testbed::{Launch, Process, TOKEN, free_port};

pub struct Nats {
    pub servers: Vec<Process>,
    pub urls: Vec<String>,
}

pub fn version() -> Result<String> {
    let output =
        Command::new("nats-server").arg("--version").output().context("cannot run nats-server; put it on PATH")?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().trim_start_matches("nats-server: v").to_owned())
}

impl Nats {
    /// `tls` is the paths of a certificate and its key.
    pub async fn start(core: usize, tls: Option<&[String; 2]>) -> Result<Self> {
        let (scheme, tls) = tls.map_or(("ws", "no_tls: true".to_owned()), |[cert, key]| {
            ("wss", format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, timeout: 30 }}"))
        });
        let (routes, mut servers, mut urls) = ([free_port(), free_port()], Vec::new(), Vec::new());
        for (own, other) in [(routes[0], routes[1]), (routes[1], routes[0])] {
            let (plain, socket) = (free_port(), free_port());
            let config = format!(
                "listen: 127.0.0.1:{plain}\nserver_name: s{own}\nauthorization {{ token: {TOKEN}, timeout: 30 }}\n\
                 websocket {{ listen: 127.0.0.1:{socket}, {tls}, handshake_timeout: \"30s\" }}\n\
                 cluster {{ name: bench, listen: 127.0.0.1:{own}, routes: [nats://127.0.0.1:{other}] }}\n"
            );
            servers.push(
                Launch::new("nats-server").args("-c nats.conf").file("nats.conf", config).core(Some(core)).spawn()?,
            );
            urls.push(format!("{scheme}://127.0.0.1:{socket}"));
        }
        let routed = || servers.iter().all(|server: &Process| server.log().contains("Route connection created"));
        testbed::wait_for("NATS's route", || std::future::ready(routed().then_some(()))).await?;
        // Both ends dial, and one of the two routes is then closed again.
        tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
        Ok(Self { servers, urls })
    }
}
