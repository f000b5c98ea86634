//! The protocol's own examples, as they are printed.

use testbed::{Launch, Node};

use crate::harness::*;

const BACKEND: &str = r#"{
  "type": "agent.start",
  "agent": {
    "id": "agent-backend",
    "name": "Agente Backend",
    "description": "Especialista en APIs, base de datos y seguridad.",
    "instruction": "Resuelve solo temas backend y pide apoyo si sale de tu area.",
    "delayMs": 1500
  }
}"#;
const FRONTEND: &str = r#"{"type": "agent.start", "agent": {"id": "agent-frontend", "name": "Agente Frontend",
  "description": "Especialista en Angular, UI y experiencia de usuario.",
  "instruction": "Resuelve solo temas frontend y visuales.", "delayMs": 1200}}"#;
const REVIEW: &str = "Necesito que revises la estructura visual de una plataforma academica.";

async fn ack(peer: &mut Peer, command: &str) -> Value {
    let answer = peer.frame(|frame| frame["command"] == command).await;
    assert_eq!(answer["type"], "ack", "{answer}");
    answer
}

/// With no `frontend` socket, both agents are on the one.
async fn walk(mut backend: Peer, mut frontend: Option<Peer>, watched: &Node) {
    backend.send(BACKEND).await;
    let from_address = ack(&mut backend, "agent.start").await["connectionId"].clone();
    frontend.as_mut().unwrap_or(&mut backend).send(FRONTEND).await;
    ack(frontend.as_mut().unwrap_or(&mut backend), "agent.start").await;

    backend.send(r#"{"type": "a2a.directory.request", "requester": "agent-backend", "mode": "connected"}"#).await;
    let page = ack(&mut backend, "a2a.directory.request").await;
    assert_eq!(each(&page["agents"], "agentId"), json!(["agent-backend", "agent-frontend"]));
    let shown = backend.frame(|frame| frame["directory"]["totals"]["connected"] == 2).await;
    let entry = &shown["directory"]["connected"][1];
    assert_has(entry, json!({"agentId": "agent-frontend", "status": "online", "activity": "idle", "delayMs": 1200}));

    backend.send(direct("agent-backend", entry["connectionId"].as_str().unwrap(), REVIEW)).await;
    let expected = json!({"type": DIRECT, "from": "agent-backend", "fromAddress": from_address, "to": "agent-frontend", "text": REVIEW});
    assert_eq!(frontend.as_mut().unwrap_or(&mut backend).next(DIRECT).await, expected);

    let project = "Crear una plataforma academica con API, dashboard, cursos, usuarios y reportes.";
    backend.send(json!({"type": "a2a.decision.advise", "requester": "agent-backend", "project": project})).await;
    let advice = ack(&mut backend, "a2a.decision.advise").await["advice"].clone();
    let mut team: Vec<String> = serde_json::from_value(advice["team"].clone()).unwrap();
    team.sort();
    assert_eq!(team, ["agent-backend", "agent-frontend"]);
    assert!(advice["uncovered"].as_array().unwrap().contains(&json!("reportes")), "{advice}");

    eventually("the chat and the logs show it", async || {
        let state = state(watched, Some(TOKEN)).await;
        state["messages"].to_string().contains(REVIEW) && state["logs"].to_string().contains("a2a.decision.advise")
    })
    .await;
    assert!(backend.unread.iter().all(|frame| frame["type"] == "state"), "{:?}", backend.unread);
}

#[tokio::test]
async fn the_walkthrough_works_on_one_socket() {
    let node = dev("").await;
    walk(Peer::connect(&node, Some(TOKEN), true).await, None, &node).await;
}

#[tokio::test]
async fn the_walkthrough_works_across_three_nodes() {
    let bed = Bed::start(3, "").await;
    walk(Peer::connect(&bed.nodes[1], Some(TOKEN), true).await, Some(bed.peer(2).await), &bed.nodes[0]).await;
}

#[tokio::test]
async fn a_task_with_a_resource_goes_through_every_activity() {
    let bed = Bed::start(2, "").await;
    let (mut agent, mut boss) = (bed.agent(0, "agent-a").await, bed.peer(1).await);
    let mut screen = Peer::connect(&bed.nodes[1], None, true).await;
    let mut shows = async |activity: &str| {
        screen.frame(|state| state["directory"]["connected"][0]["activity"] == activity).await;
        screen.unread.clear();
    };
    assert_eq!(boss.call(json!({"type": "channel.connect"})).await["connected"], true);

    let resource = json!({"kind": "json", "name": "brief-academico", "content": "{ \"pantallas\": [\"login\", \"cursos\"] }", "metadata": {"source": "usuario"}});
    let delivery = json!({"type": "a2a.resource.deliver", "target": "agent-a", "resource": resource});
    boss.call(delivery.clone()).await;
    assert_eq!(agent.next("a2a.resource.deliver").await, delivery);
    shows("recibiendo").await;

    let text = "Analiza el recurso recibido y propone estructura backend.";
    let started = boss.call(task("agent-a", text)).await;
    let given = agent.next(START).await;
    assert_has(
        &given,
        json!({"task": text, "taskId": started["taskId"], "attempt": 1, "caller": {"userId": "user-001"}}),
    );
    assert_has(&given["message"], json!({"role": "ROLE_USER", "parts": [{"text": text}]}));
    shows("procesando").await;

    agent.call(json!({"type": FINISH, "target": "agent-a", "result": "Tres servicios."})).await;
    assert_has(
        &boss.next(FINISH).await,
        json!({"taskId": started["taskId"], "state": "TASK_STATE_COMPLETED", "result": "Tres servicios."}),
    );
    shows("enviando").await;
    shows("idle").await;

    boss.call(task("agent-a", "Otra.")).await;
    shows("procesando").await;
    agent.call(json!({"type": "a2a.agent.free", "target": "agent-a", "note": "Termine mi tarea actual."})).await;
    shows("idle").await;
    let kinds = json!(["resource", "task", "result", "task", "note"]);
    eventually("the chat has it all", async || each(&state(&bed.nodes[1], None).await["messages"], "kind") == kinds)
        .await;

    boss.call(json!({"type": "agent.stop", "target": "agent-a"})).await;
    assert_has(&bed.entry(1, "agent-a").await, json!({"status": "down", "connectionId": null}));
    assert_eq!(agent.next("agent.stopped").await["target"], "agent-a");
}

#[tokio::test]
async fn chat_goes_to_the_fitting_agent_with_suggestions() {
    let bed = Bed::start(2, "").await;
    let (mut agents, mut user) = (bed.peer(0).await, bed.peer(1).await);
    user.refused(json!({"type": "chat.send", "text": "Hola"}), "agent_offline").await;
    for start in [BACKEND, FRONTEND] {
        agents.call(serde_json::from_str(start).unwrap()).await;
    }
    let sent = user.call(json!({"type": "chat.send", "text": "Una API segura sobre la base de datos, con UI"})).await;
    let given = agents.next(START).await;
    assert_has(&given, json!({"target": "agent-backend", "taskId": sent["taskId"]}));
    assert_eq!(each(&given["suggestions"], "agentId"), json!(["agent-frontend"]));

    agents.send(direct("agent-backend", "server://decision-agent", "Pantallas en ANGULAR")).await;
    let answer = agents.next(DIRECT).await;
    assert_has(&answer, json!({"fromAddress": "server://decision-agent", "to": "agent-backend"}));
    assert_eq!(answer["data"]["team"], json!(["agent-frontend"]));
    let nobody = agents
        .call(json!({"type": "a2a.decision.advise", "requester": "agent-backend", "project": "Cocinar paella"}))
        .await;
    assert_has(&nobody["advice"], json!({"team": [], "ranking": [], "ranker": "lexical"}));
}

#[tokio::test]
async fn the_minimal_node_client_runs_unchanged() {
    let (bed, clients) = (Bed::start(1, "").await, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients"));
    let mut launch = Launch::new("node").env("ROUTER_PORT", bed.nodes[0].port);
    launch.args = vec!["--import".to_owned(), format!("{clients}/redirect.js"), format!("{clients}/minimal.js")];
    let client = launch.spawn().unwrap();
    eventually("it prints its ack and state", async || {
        client.log().contains("connectionId: 'addr_") && client.log().contains("type: 'state'")
    })
    .await;
    assert_has(&bed.entry(0, "agent-backend").await, json!({"status": "online", "delayMs": 1000}));
}

#[tokio::test]
async fn the_manifest_has_a_schema_for_each_command() {
    let node = dev("").await;
    let manifest = get(&node, "/api/agent/manifest", None).await.1;
    assert_eq!(manifest["endpoints"]["socket"], format!("ws://127.0.0.1:{}/ws/a2a", node.port));
    assert_eq!(manifest["states"]["activity"], json!(["idle", "recibiendo", "procesando", "enviando"]));
    assert!(manifest["errorCodes"].as_array().unwrap().contains(&json!("unavailable")));
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    for command in manifest["commands"].as_array().unwrap() {
        // The router misses just the field that the schema requires first.
        let answer = peer.ask(json!({"type": command["type"]})).await;
        match command["schema"]["required"][1].as_str() {
            Some(field) => assert!(answer["message"].as_str().unwrap().contains(field), "{answer}"),
            None => assert_eq!(answer["type"], "ack"),
        }
    }
}
