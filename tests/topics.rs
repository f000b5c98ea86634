//! One message to all the agents that subscribe, on any node.

use crate::harness::{programs::run, *};

const PUBLISH: &str = "a2a.topic.publish";

fn subscribe(target: &str, topic: &str) -> Value {
    json!({"type": "a2a.topic.subscribe", "target": target, "topic": topic})
}

fn publish(from: &str, topic: &str, text: impl ToString) -> Value {
    json!({"type": PUBLISH, "from": from, "topic": topic, "text": text.to_string()})
}

async fn subscriber(bed: &Bed, node: usize, token: &str, agent: Value, topic: &str) -> Peer {
    let mut peer = Peer::connect(&bed.nodes[node], Some(token), false).await;
    peer.start_with(agent.clone(), &[]).await;
    peer.call(subscribe(agent["id"].as_str().unwrap(), topic)).await;
    peer
}

fn named(id: &str) -> Value {
    json!({"id": id, "name": id})
}

#[tokio::test]
async fn each_subscriber_and_each_replica_gets_every_message_in_order_until_it_leaves() {
    let mut bed = Bed::start(2, "").await;
    let (replica, topic) = (with(named("r"), json!({"shared": true})), "año \"1\"");
    let mut all = [
        subscriber(&bed, 0, TOKEN, replica.clone(), topic).await,
        subscriber(&bed, 1, TOKEN, replica, topic).await,
        subscriber(&bed, 1, OTHER, named("o"), topic).await,
    ];
    let mut elsewhere = subscriber(&bed, 0, TOKEN, named("e"), "another").await;
    // A node that comes later learns of the subscriptions too.
    bed.add_node().await;
    let mut publisher = bed.agent(2, "p").await;
    for number in 0..200 {
        publisher.send(with(publish("p", topic, number), json!({"data": {"n": number}}))).await;
    }
    for (peer, id) in all.iter_mut().zip(["r", "r", "o"]) {
        for number in 0..200 {
            let expected =
                json!({"topic": topic, "from": "p", "to": id, "text": number.to_string(), "data": {"n": number}});
            assert_has(&peer.next(PUBLISH).await, expected);
        }
    }

    all[0].call(json!({"type": "a2a.topic.unsubscribe", "target": "r", "topic": topic})).await;
    all[2].start("o").await;
    publisher.call(publish("p", topic, "x".repeat(100_000))).await;
    assert_eq!(all[1].next(PUBLISH).await["text"].as_str().unwrap().len(), 100_000);
    for peer in all.iter_mut().chain([&mut elsewhere]) {
        peer.catch_up().await;
        assert_eq!(peer.count(PUBLISH), 0);
    }
    publisher.call(publish("p", "nobody listens", "")).await;
    publisher.refused(with(publish("p", topic, ""), json!({"durable": true})), "invalid_command").await;
    publisher.refused(publish("p", "", ""), "invalid_command").await;
}

#[tokio::test]
async fn a_message_crosses_to_a_node_once_however_many_subscribe_there() {
    let bed = Bed::start(2, "").await;
    let (mut publisher, mut crowd) = (bed.agent(0, "p").await, bed.peer(1).await);
    for id in (0..50).map(|number| format!("s{number}")) {
        crowd.start(&id).await;
        crowd.call(subscribe(&id, "t")).await;
    }
    let redis_input = async || {
        let stats: String = bed.redis.command("INFO stats").await.unwrap();
        stats.lines().find_map(|line| line.strip_prefix("total_net_input_bytes:")?.trim().parse::<u64>().ok()).unwrap()
    };
    let before = redis_input().await;
    publisher.call(publish("p", "t", "x".repeat(200_000))).await;
    for _ in 0..50 {
        crowd.next(PUBLISH).await;
    }
    assert!((200_000..400_000).contains(&(redis_input().await - before)));
}

#[tokio::test]
async fn privacy_policies_inspection_quotas_and_audit_apply() {
    let bed = Bed::start(2, "--audit-period 200ms").await;
    let (mut own, mut other) =
        (subscriber(&bed, 1, TOKEN, named("own"), "t").await, subscriber(&bed, 1, OTHER, named("other"), "t").await);
    let mut publisher = bed.agent_with(0, with(named("hidden"), json!({"visibility": "private"}))).await;
    publisher.start("open").await;
    publisher.call(publish("hidden", "t", "secret")).await;
    publisher.call(publish("open", "t", "news")).await;
    assert_eq!([&own.next(PUBLISH).await["text"], &own.next(PUBLISH).await["text"]], ["secret", "news"]);
    assert_eq!(other.next(PUBLISH).await["text"], "news");
    bed.audited(json!({"action": "message", "target": "topics/t"})).await;

    let policy = r#"forbid (principal == User::"other", action in [Action::"call", Action::"subscribe"], resource == Topic::"t");"#;
    bed.set_rules("policy", policy).await;
    other.until_refused(subscribe("other", "t"), "forbidden").await;
    other.refused(publish("other", "t", ""), "forbidden").await;
    assert!(programs::fail(bed.admin("policy check subscribe t --user other")).await.contains("Denied"));
    assert!(run(bed.admin("policy check call u --kind topic --user other")).await.contains("Allowed"));

    bed.set_rules("inspection", "rules: [{detect: cards, action: redact}, {name: c, pattern: falcon, action: block}]")
        .await;
    publisher.until_refused(publish("open", "probe", "falcon"), "blocked").await;
    publisher.call(publish("open", "t", "4111 1111 1111 1111")).await;
    assert_eq!(own.next(PUBLISH).await["text"], "[redacted: cards]");
    other.catch_up().await;
    assert_eq!(other.count(PUBLISH), 0);

    run(bed.admin("quota user user-001 --messages-per-s 0.001")).await;
    publisher.until_refused(publish("open", "probe", ""), "quota_exceeded").await;
}

#[tokio::test]
async fn a_slow_subscriber_holds_up_nobody_and_is_told_how_many_it_missed() {
    const SENT: u64 = 400;
    let bed = Bed::start(2, "--read-timeout 5m").await;
    let (mut slow, mut quick) =
        (subscriber(&bed, 1, TOKEN, named("slow"), "t").await, subscriber(&bed, 1, TOKEN, named("quick"), "t").await);
    let mut publisher = bed.agent(0, "p").await;
    for number in 0..SENT {
        publisher.call(with(publish("p", "t", "x".repeat(100_000)), json!({"data": number}))).await;
        assert_eq!(quick.next(PUBLISH).await["data"], number);
    }
    let (mut next, mut missed) = (0, 0);
    while next < SENT {
        let frame = slow.frame(|_| true).await;
        if frame["type"] == "a2a.topic.missed" {
            assert_has(&frame, json!({"topic": "t", "to": "slow"}));
            let count = frame["count"].as_u64().unwrap();
            (next, missed) = (next + count, missed + count);
        } else {
            assert_eq!(frame["data"], next);
            next += 1;
        }
    }
    assert!(next == SENT && missed > 0, "{next} {missed}");
}

#[tokio::test]
async fn a_publisher_is_told_when_a_subscriber_goes_with_messages_unread() {
    let bed = Bed::start(2, "").await;
    let (gone, mut publisher) = (subscriber(&bed, 1, TOKEN, named("s"), "t").await, bed.agent(0, "p").await);
    publisher.call(publish("p", "t", "unread")).await;
    drop(gone);
    assert_has(
        &publisher.next("error").await,
        json!({"code": "delivery_unknown", "from": "p", "topic": "t", "count": 1}),
    );
}
