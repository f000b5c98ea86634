//! The Decision Agent with a real model, which the tests fetch from the hub into `.cache/models`.

use std::path::PathBuf;

use a2a_router::embedding::{DEFAULT_MODEL, Model, Side, Source};
use axum::{Router, extract::Path, http::StatusCode, routing};
use testbed::{Node, free_port};
use tokio::sync::watch;

use crate::{
    harness::{programs::*, *},
    outbound::serve,
};

const PROJECT: &str = "Crear una plataforma academica con API, dashboard, cursos, usuarios y reportes.";
const SMALL_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

async fn folder(name: &str) -> PathBuf {
    let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".to_owned());
    let source = Source::of(name, &hub, None, || Ok(format!("{ROOT}/.cache/models").into())).unwrap().unwrap();
    source.fetch(|_| {}).await.unwrap().to_owned()
}

fn agent(id: &str, name: &str, description: &str) -> Value {
    json!({"id": id, "name": name, "description": description})
}

fn question(project: &str) -> Value {
    json!({"type": "a2a.decision.advise", "requester": "agent-backend", "project": project})
}

/// Once every agent has its vectors.
async fn advise(peer: &mut Peer, project: &str) -> Value {
    let began = std::time::Instant::now();
    loop {
        let advice = peer.call_with_retry(question(project)).await["advice"].take();
        if advice["ranker"] == "hybrid" && advice["pending"] == 0 {
            return advice;
        }
        assert!(began.elapsed() < 2 * PATIENCE, "{advice}");
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

async fn start_backend(peer: &mut Peer) {
    let backend = agent("agent-backend", "Agente Backend", "Especialista en APIs, base de datos y seguridad.");
    peer.start_with(
        with(backend, json!({"instruction": "Resuelve solo temas backend y pide apoyo si sale de tu area."})),
        &[],
    )
    .await;
}

#[tokio::test]
async fn the_vectors_are_those_of_sentence_transformers() {
    let reference: Value = serde_json::from_str(include_str!("vectors/reference.json")).unwrap();
    let texts: Vec<String> = serde_json::from_value(reference["texts"].clone()).unwrap();
    for name in [DEFAULT_MODEL, SMALL_MODEL] {
        let ours = Model::load(&folder(name).await).unwrap().embed(Side::Document, &texts).unwrap().concat();
        let theirs = serde_json::from_value::<Vec<Vec<f32>>>(reference["vectors"][name].clone()).unwrap().concat();
        let worst = ours.iter().zip(&theirs).map(|(ours, theirs)| (ours - theirs).abs()).fold(0., f32::max);
        assert!(ours.len() == theirs.len() && worst < 1e-4, "{name}: {worst}");
    }
}

#[tokio::test]
async fn it_picks_a_team_by_meaning_and_a_new_leader_computes_no_vector_again() {
    let mut bed = Bed::start(2, &format!("--decision-model {}", folder(DEFAULT_MODEL).await.display())).await;
    let leader = bed.leader(0).await;
    let (node, mut peer) = (1 - leader, bed.peer(1 - leader).await);
    start_backend(&mut peer).await;
    let frontend = agent("agent-frontend", "Agente Frontend", "Especialista en Angular, UI y experiencia de usuario.");
    peer.start_with(with(frontend, json!({"instruction": "Resuelve solo temas frontend y visuales."})), &[]).await;
    let advice = advise(&mut peer, PROJECT).await;
    assert_eq!(advice["team"], json!(["agent-backend", "agent-frontend"]), "{advice}");
    assert!(
        advice["ranking"][0]["reason"].as_str().unwrap().contains("API")
            && advice["uncovered"].to_string().contains("cursos"),
        "{advice}"
    );

    let accountant = with(
        agent("books", "Ledger", "Keeps the accounts and files tax returns."),
        json!({"instruction": "Mention zanahorias."}),
    );
    peer.start_with(accountant, &[]).await;
    for project in ["Presentar la declaración de impuestos", "presentar la declaracion de impuestos"] {
        assert_eq!(advise(&mut peer, project).await["team"], json!(["books"]));
    }
    assert!(!advise(&mut peer, "impuestos y zanahorias").await["ranking"].to_string().contains("matches"));
    assert_eq!(advise(&mut peer, "Adiestrar a un cachorro para que no ladre").await["team"], json!([]));
    let found = registry(&bed.nodes[node], TOKEN, "POST entries:search", json!({"searchString": "contabilidad"})).await;
    assert_eq!((&found["ranker"], &found["results"][0]["id"]), (&json!("hybrid"), &json!("books")));
    let printed = run(cli(&bed.nodes[node], "advise pagar impuestos")).await;
    assert!(printed.starts_with("Team:\n  books") && printed.contains("Covers: pagar impuestos."), "{printed}");

    // With every stored vector negated, a leader that reads them finds the opposite of one that computes them.
    let blobs = bed.db.collection::<bson::Document>("a2a_blobs");
    eventually("they are stored", async || blobs.count_documents(bson::doc! {}).await.unwrap() == 3).await;
    for mut blob in
        futures_util::TryStreamExt::try_collect::<Vec<_>>(blobs.find(bson::doc! {}).await.unwrap()).await.unwrap()
    {
        blob.get_binary_generic_mut("bytes").unwrap().chunks_mut(4 + 384).for_each(|vector| vector[3] ^= 0x80);
        blobs.replace_one(bson::doc! {"_id": blob.get("_id")}, &blob).await.unwrap();
    }
    bed.nodes[leader].kill();
    assert_eq!(advise(&mut peer, "Presentar la declaración de impuestos").await["team"], json!([]));
}

#[tokio::test]
async fn among_equals_it_prefers_the_idle_then_the_quick_and_never_names_whom_one_may_not_call() {
    for model in ["none".to_owned(), folder(SMALL_MODEL).await.display().to_string()] {
        let bed = Bed::start(1, &format!("--decision-model {model}")).await;
        let (mut peer, mut other) = (bed.peer(0).await, Peer::connect(&bed.nodes[0], Some(OTHER), false).await);
        start_backend(&mut peer).await;
        let twin = |id: &str, more| with(agent(id, &format!("Translator {id}"), "Translates documents."), more);
        other.start_with(twin("hidden", json!({"visibility": "private"})), &[]).await;
        for (id, delay) in [("a", 0), ("b", 0), ("c", 900), ("d", 100)] {
            peer.start_with(twin(id, json!({"delayMs": delay})), &[]).await;
        }
        peer.call(json!({"type": "agent.stop", "target": "a"})).await;
        peer.call(task("b", "keeps it busy")).await;
        bed.until_entry(0, "b", "activity", "procesando").await;
        let advice = match &*model {
            "none" => peer.call(question("Translate a document")).await["advice"].take(),
            _ => advise(&mut peer, "Translate a document").await,
        };
        assert_eq!(advice["team"], json!(["d"]), "{advice}");
        assert_eq!(
            each(&advice["ranking"], "agentId").as_array().unwrap()[..4],
            ["d", "c", "b", "a"].map(Value::from),
            "{advice}"
        );
        assert!(!advice.to_string().contains("hidden"));
    }
}

#[tokio::test]
async fn a_node_serves_while_it_fetches_its_model_and_refuses_a_flood_without_holding_up_messages() {
    let (files, (open, opened)) = (folder(SMALL_MODEL).await, watch::channel(false));
    let file = move |Path(name): Path<String>| {
        let (files, mut opened) = (files.clone(), opened.clone());
        async move {
            _ = opened.wait_for(|open| *open).await;
            tokio::fs::read(files.join(name)).await.map_err(|_| StatusCode::NOT_FOUND)
        }
    };
    let hub = serve("127.0.0.1", Router::new().route("/acme/small/resolve/main/{*name}", routing::get(file))).await;
    let launch =
        |args| router().args(args).env("HF_ENDPOINT", format!("http://127.0.0.1:{hub}")).env("A2A_DATA_DIR", "data");
    let node = Node::start(launch("dev --decision-model acme/small"), free_port()).await.unwrap();
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    start_backend(&mut peer).await;
    assert_has(
        &peer.call(question("una API")).await["advice"],
        json!({"ranker": "lexical", "team": ["agent-backend"]}),
    );
    open.send_replace(true);
    advise(&mut peer, "an API").await;
    assert!(node.log().contains("fetching the Decision Agent's model"));

    let mut flood = Peer::connect(&node, Some(TOKEN), false).await;
    for _ in 0..1000 {
        flood.request(question(&"a long and winding project, ".repeat(50))).await;
    }
    assert_eq!(flood.next("error").await["code"], "unavailable");
    peer.call(direct("agent-backend", "agent-backend", "still flows")).await;

    assert_eq!(
        run(launch("model pull --decision-model acme/small")).await.lines().last(),
        Some("data/models/acme/small")
    );
    let mut missing = launch("model pull --decision-model acme/missing").spawn().unwrap();
    assert!(!missing.exit().await.unwrap().success() && missing.log().contains("404"), "{}", missing.log());
}
