//! A live message that may not have been read is never lost in silence, and a durable one never blocks its mailbox.

use std::time::{Duration, Instant};

use futures_util::{SinkExt, StreamExt};
use testbed::Proxy;
use tokio_tungstenite::tungstenite::{
    Message,
    protocol::{CloseFrame, frame::coding::CloseCode},
};

use crate::harness::*;

/// Waits for notices that cover `count` messages, each with these names.
async fn told_of(sender: &mut Peer, count: u64, names: Value) {
    let mut told = 0;
    while told < count {
        let notice = sender.next("error").await;
        assert_has(&notice, with(json!({"code": "delivery_unknown", "command": DIRECT}), names.clone()));
        assert!(notice.get("id").is_none(), "{notice}");
        told += notice["count"].as_u64().unwrap();
    }
    assert_eq!(told, count);
}

/// Reads a message and the ping behind it, and waits until the router has had the pong.
async fn read_in_full(recipient: &mut Peer) {
    recipient.next(DIRECT).await;
    while !recipient.socket.next().await.unwrap().unwrap().is_ping() {}
    recipient.catch_up().await;
}

#[tokio::test]
async fn a_silent_cut_is_found_and_each_sender_is_told_of_just_what_it_sent_into_it() {
    let bed = Bed::start(2, "").await;
    let proxy = Proxy::start(bed.nodes[1].port).await.unwrap();
    let mut recipient = Peer::behind(&proxy).await;
    let address = recipient.start("to").await;
    let (mut far, mut near) = (bed.agent(0, "far").await, bed.agent(1, "near").await);
    far.call(direct("far", "to", "read")).await;
    read_in_full(&mut recipient).await;

    proxy.cut();
    for number in 0..40 {
        near.send(json!({"type": DIRECT, "from": "near", "toAddress": address, "text": number.to_string()})).await;
    }
    let (cut, mut acknowledged, mut pace) = (Instant::now(), 0, tokio::time::interval(Duration::from_millis(50)));
    while far.ask(direct("far", "to", "swallowed")).await["type"] == "ack" {
        acknowledged += 1;
        // A socket that is not written to takes 40 s or more.
        assert!(cut.elapsed() < Duration::from_secs(30));
        pace.tick().await;
    }
    told_of(&mut far, acknowledged, json!({"from": "far", "to": "to"})).await;
    told_of(&mut near, 40, json!({"from": "near", "toAddress": address})).await;
    bed.until_entry(0, "to", "status", "down").await;
}

#[tokio::test]
async fn senders_are_told_when_the_recipients_node_dies_but_not_of_what_was_read() {
    let mut bed = Bed::start(2, "--read-timeout 5m").await;
    let (mut from, mut reader, _idle) =
        (bed.agent(0, "from").await, bed.agent(1, "reader").await, bed.agent(1, "idle").await);
    from.call(direct("from", "reader", "read")).await;
    read_in_full(&mut reader).await;
    for number in 0..5 {
        from.call(direct("from", "idle", number)).await;
    }
    bed.nodes[1].kill();
    told_of(&mut from, 5, json!({"from": "from", "to": "idle"})).await;
    from.catch_up().await;
    assert_eq!(from.count("error"), 0);
}

#[tokio::test]
async fn a_durable_message_that_a_client_cannot_take_is_dropped_and_the_rest_go_on() {
    let bed = Bed::start(2, "").await;
    let (mut from, mut to) = (bed.agent(0, "from").await, bed.agent(1, "to").await);
    let large = from.call(durable("from", "to", "x".repeat(2 << 20))).await["messageId"].take();
    from.call(durable("from", "to", "small")).await;
    to.next(DIRECT).await;
    to.socket.send(Message::Close(Some(CloseFrame { code: CloseCode::Size, reason: "".into() }))).await.unwrap();
    assert_has(&from.next("error").await, json!({"code": "too_large", "messageId": large, "to": "to"}));
    let outcome = from.call(json!({"type": "a2a.message.status", "messageId": large})).await;
    assert!(outcome["status"] == "dropped" && outcome["reason"].as_str().unwrap().contains("1009"), "{outcome}");
    assert_eq!(bed.agent(0, "to").await.next(DIRECT).await["text"], "small");
}

#[tokio::test]
async fn an_id_that_was_never_issued_is_unknown() {
    let bed = Bed::start(1, "").await;
    let mut agent = bed.agent(0, "a").await;
    let id = agent.call(durable("a", "a", "")).await["messageId"].take();
    agent.call(json!({"type": "a2a.message.ack", "target": "a", "messageId": id})).await;
    let status = |id: &str| json!({"type": "a2a.message.status", "messageId": id});
    assert_eq!(agent.call(status(id.as_str().unwrap())).await["status"], "confirmed");
    let (digits, number) = id.as_str().unwrap().rsplit_once('_').unwrap();
    let number: u64 = number.parse().unwrap();
    for near in
        [format!("{digits}_{}", number - 1), format!("{digits}_{}", number + 1), format!("{}_{number}", &digits[..15])]
    {
        agent.refused(status(&near), "unknown_message").await;
    }
}

#[tokio::test]
async fn a_client_that_reads_a_few_messages_and_leaves_causes_no_notice() {
    let bed = Bed::start(2, "").await;
    let (mut from, mut to) = (bed.agent(0, "from").await, bed.agent(1, "to").await);
    for number in 0..5 {
        from.call(direct("from", "to", number)).await;
        to.next(DIRECT).await;
    }
    to.catch_up().await;
    to.socket.close(None).await.unwrap();
    bed.until_entry(0, "to", "status", "down").await;
    from.catch_up().await;
    assert_eq!(from.count("error"), 0);
}

#[tokio::test]
async fn a_message_that_was_only_begun_is_answered_when_its_socket_is_given_up() {
    let bed = Bed::start(1, "--read-timeout 1s").await;
    let (mut from, _stalled) = (bed.agent(0, "from").await, bed.agent(0, "to").await);
    from.request(direct("from", "to", "x".repeat(8_000_000))).await;
    bed.until_entry(0, "to", "status", "down").await;
    let down = Instant::now();
    assert_eq!(from.next("error").await["code"], "delivery_unknown");
    // The socket itself lingers for 30 s.
    assert!(down.elapsed() < Duration::from_secs(20));
}
