//! `a2a-router agents`.

use clap::Args;
use reqwest::Method;

use super::remote::{Router, fetch, print_table};

#[derive(Args)]
pub struct Agents {
    /// Only those that are online
    #[arg(long)]
    online: bool,
    #[command(flatten)]
    router: Router,
}

impl Agents {
    pub async fn run(self) -> anyhow::Result<()> {
        let (mode, mut agents, mut cursor) =
            (if self.online { "connected" } else { "available" }, Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let page = fetch(
                self.router
                    .request(Method::GET, &format!("/api/agent/directory?mode={mode}&limit=1000&cursor={after}"))?,
            )
            .await?;
            agents.extend(page["agents"].as_array().into_iter().flatten().cloned());
            cursor = page["nextCursor"].as_str().map(str::to_owned);
        }
        if self.router.json {
            agents.iter().for_each(|agent| println!("{agent}"));
        } else {
            let fields = ["agentId", "status", "activity", "node", "name"];
            let rows =
                agents.iter().map(|agent| fields.map(|field| agent[field].as_str().unwrap_or("-").to_owned()).into());
            print_table(&["AGENT", "STATUS", "ACTIVITY", "NODE", "NAME"], rows);
        }
        Ok(())
    }
}
