//! Two demo agents. They are plain clients of the router, and do no real work.

use std::time::Duration;

use a2a_router_client::{Client, Event};
use serde_json::json;

use crate::{
    access::DEMO_TOKEN,
    model::{
        AgentId, MessageId, Result,
        agent::AgentSpec,
        command::{Direct, MessageAck, ProcessingFinish},
        excerpt,
        frame::Frame,
        json::Json,
    },
};

fn agents() -> [AgentSpec; 2] {
    let agent = |id: &str, name: &str, description: &str, instruction: &str, delay_ms| AgentSpec {
        description: Some(description.to_owned()),
        instruction: Some(instruction.to_owned()),
        delay_ms: Some(delay_ms),
        ephemeral: Some(true),
        ..AgentSpec::named(id.parse().expect("an id"), name.to_owned())
    };
    [
        agent(
            "agent-backend",
            "Agente Backend (demo)",
            "Especialista en APIs, base de datos y seguridad.",
            "Resuelve solo temas backend y pide apoyo si sale de tu area.",
            1500,
        ),
        agent(
            "agent-frontend",
            "Agente Frontend (demo)",
            "Especialista en Angular, UI y experiencia de usuario.",
            "Resuelve solo temas frontend y visuales.",
            1200,
        ),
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
    let (canned, mark) =
        (|text: &str| format!("[demo] Received: {}", excerpt(text, 200)), Json::of(&json!({"demo": true})));
    match frame {
        Frame::TaskStart(task) => {
            delay(&task.target).await;
            let result = Some(Json::of(&canned(&task.task)));
            client
                .call(ProcessingFinish { task_id: Some(task.task_id), result, ..ProcessingFinish::new(task.target) })
                .await?;
        }
        Frame::Direct(message) => {
            confirm(&client, &message.to, message.message_id).await?;
            // Not to another demo's answer, or the two would never stop.
            if message.data.as_ref() != Some(&mark) {
                delay(&message.to).await;
                let answer = Direct::new(&message.to, &message.from, &canned(&message.text));
                client.call(Direct { data: Some(mark), ..answer }).await?;
            }
        }
        Frame::Resource(resource) => confirm(&client, &resource.target, resource.message_id).await?,
        _ => {}
    }
    Ok(())
}

async fn confirm(client: &Client, agent: &AgentId, durable: Option<MessageId>) -> Result<()> {
    let Some(message_id) = durable else { return Ok(()) };
    client.call(MessageAck { target: agent.clone(), message_id }).await.map(drop)
}

async fn delay(id: &AgentId) {
    let delay = agents().into_iter().find(|agent| agent.id == *id).and_then(|agent| agent.delay_ms);
    tokio::time::sleep(Duration::from_millis(delay.unwrap_or(0).into())).await;
}
