//! `a2a-router registry`.

use anyhow::Context;
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Value, json};

use super::remote::{Router, fetch, outbound, plain};
use crate::{
    client::a2a::fetch_card,
    model::{a2a::Card, path_segment},
};

const SERVICES: &str = "/v1/projects/default/locations/global/services";

#[derive(Args)]
pub struct Registry {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    router: Router,
}

#[derive(Subcommand)]
enum Action {
    /// Adds an A2A agent that the router can reach at its own URL
    Add {
        /// Its card: a file, the card's URL, or the agent's
        #[arg(value_name = "FILE_OR_URL")]
        card: String,
        /// Its id on the router [default: from its name]
        #[arg(long)]
        id: Option<String>,
    },
    /// Removes an agent that was added by its card, and fails its open tasks
    Remove { id: String },
}

impl Registry {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { action, router } = self;
        router.token()?;
        let (operation, summary) = match action {
            Action::Add { card, id } => add(&router, &card, id).await?,
            Action::Remove { id } => {
                let request = router.request(Method::DELETE, &format!("{SERVICES}/{}", path_segment(&id)))?;
                (fetch(request).await?, format!("Removed `{id}`."))
            }
        };
        println!("{}", if router.json { operation.to_string() } else { plain(&summary) });
        Ok(())
    }
}

async fn add(router: &Router, place: &str, id: Option<String>) -> anyhow::Result<(Value, String)> {
    let card = if place.contains("://") {
        fetch_card(&outbound(), place).await?
    } else {
        std::fs::read_to_string(place)
            .with_context(|| format!("cannot read the file {place} (a URL begins with http:// or https://)"))?
    };
    let card = card.trim_start_matches('\u{feff}');
    let name = Card::parse(card)?.name.to_lowercase();
    let id = id.unwrap_or_else(|| {
        name.split(|letter: char| !letter.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join("-")
    });
    let service = json!({"agentSpec": {"type": "A2A_AGENT_CARD", "content": serde_json::from_str::<Value>(card)?}});
    let operation = fetch(router.request(Method::POST, SERVICES)?.query(&[("serviceId", &id)]).json(&service)).await?;
    for warning in operation["response"]["warnings"].as_array().into_iter().flatten() {
        eprintln!("warning: {}", plain(warning.as_str().unwrap_or_default()));
    }
    let summary =
        format!("Added `{id}`, at {}/", operation["response"]["interfaces"][0]["url"].as_str().unwrap_or_default());
    Ok((operation, summary))
}
