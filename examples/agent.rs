//! A socket agent in Rust: `A2A_TOKEN=tok_demo_123 cargo run --example agent`.

use a2a_router::client::{Client, Event};
use anyhow::Context;
use serde_json::json;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let router = std::env::var("A2A_URL").unwrap_or_else(|_| "http://127.0.0.1:3000".to_owned());
    let (client, mut events) =
        Client::connect(&[router], &std::env::var("A2A_TOKEN").context("set A2A_TOKEN")?).await?;
    client.start(json!({"id": "rust-echo", "name": "Rust echo", "description": "Repeats what it is told."})).await?;
    while let Some(event) = events.recv().await {
        if let Event::Frame(task) = event
            && task["type"] == "a2a.processing.start"
        {
            let (client, result) = (client.clone(), format!("echo: {}", task["task"].as_str().unwrap_or_default()));
            let finish = json!({"type": "a2a.processing.finish", "target": task["target"], "taskId": task["taskId"], "result": result});
            // The client reconnects by itself, and `insist` sends the result again if it must.
            tokio::spawn(async move { client.call_with_retry(finish).await });
        }
    }
    Ok(())
}
