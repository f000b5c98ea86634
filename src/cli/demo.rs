//! Two demo agents. They are plain clients of the router, and do no real work.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    access::DEMO_TOKEN,
    client::{Client, Event, Frame},
    model::{Result, excerpt},
};

fn agents() -> [Value; 2] {
    [
        json!({
            "id": "agent-backend",
            "name": "Agente Backend (demo)",
            "description": "Especialista en APIs, base de datos y seguridad.",
            "instruction": "Resuelve solo temas backend y pide apoyo si sale de tu area.",
            "delayMs": 1500,
            "ephemeral": true,
        }),
        json!({
            "id": "agent-frontend",
            "name": "Agente Frontend (demo)",
            "description": "Especialista en Angular, UI y experiencia de usuario.",
            "instruction": "Resuelve solo temas frontend y visuales.",
            "delayMs": 1200,
            "ephemeral": true,
        }),
    ]
}

pub async fn run(router: String) {
    if let Err(error) = serve(router).await {
        tracing::error!("the demo agents have stopped: {error}");
    }
}

async fn serve(router: String) -> Result<()> {
    let (client, mut events) = Client::connect(&[router], DEMO_TOKEN).await?;
    for agent in agents() {
        client.start(agent).await?;
    }
    while let Some(event) = events.recv().await {
        if let Event::Frame(frame) = event {
            tokio::spawn(answer(client.clone(), frame));
        }
    }
    Ok(())
}

async fn answer(client: Client, frame: Frame) -> Result<()> {
    let me = frame.get("target").unwrap_or(&frame["to"]);
    if frame.get("messageId").is_some() {
        client.call(json!({"type": "a2a.message.ack", "target": me, "messageId": frame["messageId"]})).await?;
    }
    let canned = |field: &str| format!("[demo] Received: {}", excerpt(frame[field].as_str().unwrap_or_default(), 200));
    let answer = match frame["type"].as_str() {
        Some("a2a.processing.start") => {
            json!({"type": "a2a.processing.finish", "target": me, "taskId": frame["taskId"], "result": canned("task")})
        }
        // Not to another demo's answer, or the two would never stop.
        Some("a2a.message.direct") if frame["data"]["demo"] != true => {
            json!({"type": "a2a.message.direct", "from": me, "to": frame["from"], "text": canned("text"), "data": {"demo": true}})
        }
        _ => return Ok(()),
    };
    let delay = agents().iter().find(|agent| agent["id"] == *me).and_then(|agent| agent["delayMs"].as_u64());
    tokio::time::sleep(Duration::from_millis(delay.unwrap_or(0))).await;
    client.call(answer).await.map(drop)
}
