//! Nodes that are killed, paused or stopped.

use a2a_router::model::{agent::AgentSpec, frame::Frame};
use a2a_router_client::{Client, Event};

use crate::harness::*;

fn advise() -> Value {
    json!({"type": "a2a.decision.advise", "requester": "asker", "project": "asker"})
}

#[tokio::test]
async fn when_the_leader_is_killed_another_answers_and_its_agents_go_down() {
    let mut bed = Bed::start(3, "").await;
    let leader = bed.leader(0).await;
    let survivor = (leader + 1) % 3;
    let (mut asker, doomed) = (bed.agent(survivor, "asker").await, bed.agent(leader, "doomed").await);
    assert_eq!(asker.call(advise()).await["advice"]["node"], format!("n{leader}"));

    bed.nodes[leader].kill();
    asker.send(direct("asker", &doomed.address, "no id")).await;
    let with_id = asker.request(direct("asker", "doomed", "with id")).await;
    let advice = asker.call(advise()).await["advice"].clone();
    assert!(advice["node"] != format!("n{leader}") && advice["team"] == json!(["asker"]), "{advice}");
    assert_eq!(asker.answer(with_id).await["code"], "delivery_unknown");
    assert_has(
        &asker.next("error").await,
        json!({"code": "delivery_unknown", "toAddress": doomed.address, "count": 1}),
    );
    assert_has(&bed.entry(survivor, "doomed").await, json!({"status": "down", "connectionId": null}));
}

#[tokio::test]
async fn a_node_that_was_paused_takes_nothing_back() {
    let mut bed = Bed::start(2, "").await;
    let paused = bed.leader(0).await;
    let other = 1 - paused;
    let (mut old, mut patient, mut asker) =
        (bed.agent(paused, "mover").await, bed.agent(paused, "patient").await, bed.agent(other, "asker").await);
    let mut gave_up = bed.peer(paused).await;
    bed.nodes[paused].pause();
    // A start that the node will read only when it wakes, from a client that has gone by then.
    gave_up.send(json!({"type": "agent.start", "agent": {"id": "mover", "name": "Stale"}})).await;
    drop(gave_up);
    bed.until_entry(other, "mover", "status", "down").await;
    let mut new = bed.agent(other, "mover").await;
    assert_eq!(asker.call(advise()).await["advice"]["node"], format!("n{other}"));

    bed.nodes[paused].resume();
    let question = patient.request(with(advise(), json!({"requester": "patient"}))).await;
    assert_eq!(patient.answer(question).await["advice"]["node"], format!("n{other}"));
    old.next("agent.replaced").await;
    bed.until_entry(other, "patient", "connectionId", patient.address.clone()).await;
    bed.until_entry(paused, "mover", "connectionId", new.address.clone()).await;
    patient.call(direct("patient", "mover", "found you")).await;
    assert_eq!(new.frame(|_| true).await["text"], "found you");
}

#[tokio::test]
async fn a_node_drains_on_sigterm_and_the_rust_client_carries_on() {
    let mut bed = Bed::start(2, "").await;
    let stopping = bed.leader(0).await;
    let other = 1 - stopping;
    let urls = [bed.nodes[stopping].url(), bed.nodes[other].url()];
    let (client, mut events) = Client::connect(&urls, TOKEN).await.unwrap();
    client.start(AgentSpec::named("worker".parse().unwrap(), "W".into())).await.unwrap();
    let (mut asker, mut slow) = (bed.agent(other, "asker").await, bed.agent(stopping, "slow").await);
    let given = asker.call(task("worker", "long")).await;
    assert!(matches!(events.recv().await, Some(Event::Frame(Frame::TaskStart(_)))));
    // More than the kernel holds, so that some of it is still queued in the node.
    for _ in 0..10 {
        asker.request(direct("asker", "slow", "x".repeat(1 << 20))).await;
    }
    asker.call(durable("asker", "slow", "behind them")).await;
    asker.call(task("slow", "behind that")).await;

    bed.nodes[stopping].terminate();
    eventually("it is unready", async || get(&bed.nodes[stopping], "/readyz", None).await.0 == 503).await;
    assert_eq!(slow.closed().await, Some(1012));
    assert!(slow.count(DIRECT) >= 10 && slow.count("node.draining") == 1);
    drop(slow);
    assert!(bed.nodes[stopping].exit().await.unwrap().success());
    assert_eq!(asker.call(advise()).await["advice"]["node"], format!("n{other}"));

    while !matches!(events.recv().await.unwrap(), Event::Reconnected) {}
    client.call(about(FINISH, &given, json!({"attempt": 1, "result": "done once"}))).await.unwrap();
    assert_eq!(asker.next(FINISH).await["result"], "done once");
    assert_eq!(bed.entry(other, "worker").await["node"], format!("n{other}"));
}
