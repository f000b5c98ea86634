//! `a2a-router connect`.

use std::sync::Arc;

use a2a_router_client::{Client, Event};
use anyhow::bail;
use clap::Args;

use super::{
    remote::{Router, outbound},
    serve::stop_signal,
};
use crate::{
    model::{AgentId, a2a::Card},
    outbound::a2a::{Remote, fetch_card},
    relay::Relay,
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
        let (client, mut events) = Client::connect(&router.urls(), token).await?;
        client.start(Card::describe_agent(id.clone(), &card)?).await?;
        tracing::info!("`{id}` is online; it relays to {agent_url} until Ctrl-C");
        let relay = Relay::new(id.clone(), Arc::new(client), remote);
        let relaying = async {
            while relay.is_running()
                && let Some(event) = events.recv().await
            {
                if let Event::Frame(frame) = event {
                    relay.take(frame);
                }
            }
        };
        match stop_signal()?.run_until_cancelled(relaying).await {
            Some(()) => bail!("`{id}` was stopped, removed or started elsewhere, or the token no longer works"),
            None => Ok(()),
        }
    }
}
