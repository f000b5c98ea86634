//! Starts NATS servers, with WebSocket listeners and a token.

use std::{path::Path, process::Command};

use anyhow::{Context, Result};
use testbed::{Launch, Process, TOKEN, free_port};

/// Two servers in a cluster.
pub struct Nats {
    pub servers: Vec<Process>,
    pub urls: Vec<String>,
}

pub fn version(program: &Path) -> Result<String> {
    let output = Command::new(program).arg("--version").output();
    let output = output.with_context(|| format!("cannot run {}; is it installed?", program.display()))?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().trim_start_matches("nats-server: v").to_owned())
}

/// A server with a token, and a WebSocket listener on the port `socket`. `more` is further configuration.
pub fn launch(program: &Path, socket: u16, tls: Option<&[String; 2]>, more: &str) -> Launch {
    let tls = tls.map_or("no_tls: true".to_owned(), |[cert, key]| {
        format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, timeout: 30 }}")
    });
    let config = format!(
        "listen: 127.0.0.1:{}\nauthorization {{ token: {TOKEN}, timeout: 30 }}\n\
         websocket {{ listen: 127.0.0.1:{socket}, {tls}, handshake_timeout: \"30s\" }}\n{more}\n",
        free_port()
    );
    Launch::new(program).args("-c nats.conf").file("nats.conf", config)
}

impl Nats {
    /// `tls` is the paths of a certificate and its key.
    pub async fn start(core: usize, tls: Option<&[String; 2]>) -> Result<Self> {
        let scheme = if tls.is_some() { "wss" } else { "ws" };
        let (routes, mut servers, mut urls) = ([free_port(), free_port()], Vec::new(), Vec::new());
        for (own, other) in [(routes[0], routes[1]), (routes[1], routes[0])] {
            let socket = free_port();
            let cluster = format!(
                "server_name: s{own}\n\
                 cluster {{ name: bench, listen: 127.0.0.1:{own}, routes: [nats://127.0.0.1:{other}] }}"
            );
            servers.push(launch(Path::new("nats-server"), socket, tls, &cluster).core(Some(core)).spawn()?);
            urls.push(format!("{scheme}://127.0.0.1:{socket}"));
        }
        let routed = || servers.iter().all(|server: &Process| server.log().contains("Route connection created"));
        testbed::wait_for("NATS's route", || std::future::ready(routed().then_some(()))).await?;
        // Both ends dial, and one of the two routes is then closed again.
        tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
        Ok(Self { servers, urls })
    }
}
