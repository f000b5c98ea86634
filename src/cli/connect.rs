//! `a2a-router connect`.

use anyhow::bail;
use clap::Args;

use super::{
    remote::{Router, outbound},
    serve::stop_signal,
};
use crate::{
    client::Client,
    model::{AgentId, a2a::Card, agent::AgentSpec},
    outbound::a2a::{Remote, fetch_card, relay},
};

#[derive(Args)]
pub struct Connect {
    /// The agent's own URL, which only this machine needs to reach
    agent_url: String,
    /// Its id on the router
    #[arg(long)]
    id: AgentId,
    #[command(flatten)]
    router: Router,
}

impl Connect {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { agent_url, id, router } = self;
        let (token, card) = (router.token()?, fetch_card(&outbound(), &agent_url).await?);
        let remote = Remote::new(outbound(), &Card::parse(&card)?)?;
        let (client, events) = Client::connect(&router.urls(), token).await?;
        client.start(AgentSpec::from_card(id.clone(), &card)?).await?;
        tracing::info!("`{id}` is online; it relays to {agent_url} until Ctrl-C");
        match stop_signal()?.run_until_cancelled(relay(client, events, |_| Ok(remote.clone()), || false)).await {
            Some(()) => bail!("`{id}` was stopped, removed or started elsewhere, or the token no longer works"),
            None => Ok(()),
        }
    }
}
