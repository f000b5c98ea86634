//! `a2a-router dev`.

use clap::Args;

use super::{demo, serve::stop_signal};
use crate::{
    access::DEMO_TOKEN,
    node::{Mode, Node, Settings},
};

#[derive(Args)]
pub struct Dev {
    /// Also runs two demo agents, agent-backend and agent-frontend
    #[arg(long)]
    demo: bool,
    #[command(flatten)]
    pub settings: Settings,
}

impl Dev {
    pub async fn run(self) -> anyhow::Result<()> {
        let data = self.settings.store.data.folder()?;
        let node = Node::open(self.settings, Mode::Dev).await?;
        let (api, stop) = (&node.api.settings, stop_signal()?);
        let demo_url = self.demo.then(|| node.open_own_url()).transpose()?;
        node.run(&stop, || {
            println!("a2a-router {} is ready. Ctrl-C stops it.\n", env!("CARGO_PKG_VERSION"));
            println!("  Console    {}", api.url("/#demo"));
            println!("  Socket     {}", api.socket_url());
            println!("  Token      {}: {DEMO_TOKEN}", api.token_header);
            println!("  State      {}", api.url("/api/agent/conversation"));
            println!("  Directory  {}", api.url("/api/agent/directory?mode=connected"));
            println!("  A2A        {}", api.url("/a2a/AGENT/"));
            println!("  MCP        {}", api.url("/mcp"));
            println!("  Manifest   {}", api.url("/api/agent/manifest"));
            println!("  Data       {}\n", data.display());
            if let Some(url) = demo_url {
                println!(
                    "The demo agents agent-backend and agent-frontend answer messages and tasks with canned text.\n"
                );
                tokio::spawn(stop.clone().run_until_cancelled_owned(demo::run(url)));
            }
        })
        .await;
        Ok(())
    }
}
