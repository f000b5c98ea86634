//! `a2a-router serve`.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::node::{Mode, Node, Settings};

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let node = Node::open(settings, Mode::Serve).await?;
    node.run(&stop_signal()?, || {
        tracing::info!("ready on {}; agents connect to {}", node.address, node.api.settings.socket_url())
    })
    .await;
    Ok(())
}

/// Cancelled by SIGTERM or Ctrl-C. A second one ends the process at once.
pub fn stop_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let asked = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if asked.is_cancelled() {
                std::process::exit(130);
            }
            asked.cancel();
        }
    });
    Ok(stop)
}
