//! A socket agent in Rust: `A2A_TOKEN=tok_demo_123 cargo run -p a2a-router-client --example agent`.

use a2a_router_client::{
    Client, Event,
    protocol::{agent::AgentSpec, command::ProcessingFinish, frame::Frame, json::Json},
};
use anyhow::Context;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let router = std::env::var("A2A_URL").unwrap_or_else(|_| "http://127.0.0.1:3000".to_owned());
    let token = std::env::var("A2A_TOKEN").context("set A2A_TOKEN")?;
    let (client, mut events) = Client::connect(&[router], &token).await?;
    let agent = AgentSpec::named("rust-echo".parse()?, "Rust echo".to_owned());
    client.start(AgentSpec { description: Some("Repeats what it is told.".to_owned()), ..agent }).await?;
    while let Some(event) = events.recv().await {
        if let Event::Frame(Frame::TaskStart(task)) = event {
            let finish = ProcessingFinish {
                task_id: Some(task.task_id),
                result: Some(Json::of(&format!("echo: {}", task.task))),
                ..ProcessingFinish::new(task.target)
            };
            // The client reconnects by itself, and sends the result again if it must.
            let client = client.clone();
            tokio::spawn(async move { client.call_with_retry(finish).await });
        }
    }
    Ok(())
}
