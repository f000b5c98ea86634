//! The directory across nodes.

use std::collections::HashMap;

use testbed::{Node, Redis, free_port};

use crate::harness::*;

#[tokio::test]
async fn an_address_works_from_every_node_by_its_ack_and_the_older_one_is_dead() {
    let bed = Bed::start(3, "").await;
    let (mut sender, mut old) = (bed.agent(2, "sender").await, bed.agent(1, "mover").await);
    for round in 0..10 {
        let mut new = bed.agent(round % 2, "mover").await;
        sender.call(direct("sender", &new.address, "by address")).await;
        sender.call(direct("sender", "mover", "by id")).await;
        sender.refused(direct("sender", &old.address, "stale"), "unknown_address").await;
        assert_eq!(
            [new.next(DIRECT).await["text"].clone(), new.next(DIRECT).await["text"].clone()],
            ["by address", "by id"]
        );
        assert_eq!(old.frame(|_| true).await, json!({"type": "agent.replaced", "target": "mover"}));
        old = new;
    }
}

#[tokio::test]
async fn redis_records_who_owns_an_address_and_a_new_node_reads_it() {
    let mut bed = Bed::start(1, "").await;
    let mut early = bed.agent(0, "early").await;
    early.call(task("early", "work")).await;
    let owner = early.address.split('_').nth(1).unwrap();
    let stated: HashMap<String, String> = bed.redis.command(&format!("HGETALL a2a:presence:{owner}")).await.unwrap();
    assert!(stated[&early.address].contains("early"));

    bed.add_node().await;
    assert_has(&bed.entry(1, "early").await, json!({"connectionId": early.address, "node": "n0"}));
    bed.until_entry(1, "early", "activity", "procesando").await;
    assert_eq!(each(&state(&bed.nodes[1], None).await["messages"], "kind"), json!(["task"]));
}

#[tokio::test]
async fn the_directory_pages_through_every_agent() {
    let bed = Bed::start(2, "").await;
    let (mut host, ids): (_, Vec<_>) =
        (bed.peer(0).await, (0..450).map(|number| format!("agent-{number:03}")).collect());
    for id in &ids {
        host.request(json!({"type": "agent.start", "agent": {"id": id, "name": id}})).await;
    }
    host.call(json!({"type": "a2a.directory.request", "requester": "agent-449", "mode": "connected"})).await;
    host.call(json!({"type": "agent.stop", "target": "agent-007"})).await;
    for (mode, total) in [("available", 450), ("connected", 449)] {
        let (mut seen, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let page =
                get(&bed.nodes[1], &format!("/api/agent/directory?mode={mode}&limit=150&cursor={after}"), None).await.1;
            assert_has(&page, json!({"mode": mode, "total": total}));
            seen.extend(serde_json::from_value::<Vec<String>>(each(&page["agents"], "agentId")).unwrap());
            cursor = page["nextCursor"].as_str().map(str::to_owned);
        }
        assert_eq!(seen, ids.iter().filter(|id| total == 450 || *id != "agent-007").cloned().collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_later_owner_of_a_removed_id_inherits_nothing() {
    let bed = Bed::start(2, "").await;
    let (mut first, mut sender) = (bed.agent(0, "prize").await, bed.agent(1, "sender").await);
    let letter = sender.call(durable("sender", "prize", "for the first")).await;
    sender.call(with(task("prize", "for the first"), json!({"contextId": "talk"}))).await;
    first.next(START).await;
    sender.call(json!({"type": "agent.remove", "target": "prize"})).await;
    first.next("agent.stopped").await;
    assert_has(&sender.next(FINISH).await, json!({"state": "TASK_STATE_FAILED", "error": "agent `prize` was removed"}));
    let status = sender.call(json!({"type": "a2a.message.status", "messageId": letter["messageId"]})).await;
    assert_has(&status, json!({"status": "dropped", "reason": "the recipient was removed"}));

    let mut second = Peer::connect(&bed.nodes[0], Some(OTHER), false).await;
    second.start("prize").await;
    second.start("prize").await;
    sender.call(durable("sender", "prize", "for the second")).await;
    second.call(with(task("prize", "own"), json!({"contextId": "talk"}))).await;
    assert_eq!(second.next(DIRECT).await["text"], "for the second");
    assert_eq!((second.next(START).await["task"].clone(), second.count(START)), (json!("own"), 0));
}

#[tokio::test]
async fn an_ephemeral_agent_is_removed_after_it_goes_down() {
    let bed = Bed::start(2, "--ephemeral-life 1s").await;
    let ephemeral = |id| json!({"id": id, "name": id, "ephemeral": true});
    let _stays = bed.agent_with(1, ephemeral("stays")).await;
    drop((bed.agent(1, "lasting").await, bed.agent_with(1, ephemeral("brief")).await));
    bed.until_entry(1, "brief", "agentId", Value::Null).await;
    assert_eq!(
        each(&state(&bed.nodes[0], None).await["directory"]["available"], "agentId"),
        json!(["lasting", "stays"])
    );
}

#[tokio::test]
async fn a_node_on_the_wrong_redis_stays_out_and_says_why() {
    let (mut bed, wrong) = (Bed::start(1, "").await, Redis::start(None).await.unwrap());
    let stray = Node::spawn(bed.launch.clone().env("REDIS_URL", wrong.url()), free_port()).unwrap();
    eventually("it says why", async || stray.log().contains("cannot hear n0")).await;
    assert_eq!((get(&stray, "/readyz", None).await.0, get(&stray, "/healthz", None).await.0), (503, 200));
    assert!(a2a_router_client::open(&stray.url(), Some(TOKEN), false).await.unwrap_err().message.contains("REDIS_URL"));
    bed.add_node().await;
}
