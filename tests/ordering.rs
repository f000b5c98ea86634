//! One socket's commands for one target take effect in the order sent.

use futures_util::SinkExt;
use tokio_tungstenite::tungstenite::Message;

use crate::harness::*;

#[tokio::test]
async fn live_durable_and_task_commands_keep_their_order_and_wait_for_the_start() {
    let bed = Bed::start(2, "").await;
    let (mut sender, mut target) = (bed.peer(0).await, bed.agent(1, "target").await);
    let resource = |number: u32| json!({"type": "a2a.resource.deliver", "target": "target", "from": "sender", "resource": {"kind": "text", "content": number.to_string()}});
    let mut commands = vec![json!({"type": "agent.start", "agent": {"id": "sender", "name": "S"}})];
    commands.extend((0..300).map(|number| match (number / 3 + number / 50) % 5 {
        0 => direct("sender", &target.address, number),
        1 => durable("sender", "target", number),
        2 => task("target", number),
        3 => resource(number),
        _ => direct("sender", "target", number),
    }));
    for (id, command) in commands.into_iter().enumerate() {
        sender.socket.feed(Message::text(with(command, json!({"id": id})).to_string())).await.unwrap();
    }
    sender.socket.flush().await.unwrap();
    for number in 0..300 {
        let frame = target.frame(|_| true).await;
        assert_eq!(
            frame.get("text").or(frame.get("task")).unwrap_or(&frame["resource"]["content"]),
            &json!(number.to_string()),
            "{frame}"
        );
    }
    for id in 0..=300 {
        assert_eq!(sender.answer(id).await["type"], "ack");
    }
    assert_eq!(sender.count("ack") + sender.count("error"), 0);
}

#[tokio::test]
async fn what_was_sent_just_before_a_close_is_still_delivered() {
    let bed = Bed::start(2, "").await;
    let (mut sender, mut target) = (bed.peer(0).await, bed.agent(1, "target").await);
    sender.send(json!({"type": "agent.start", "agent": {"id": "sender", "name": "S"}})).await;
    sender.send(durable("sender", "target", "first")).await;
    sender.send(direct("sender", "target", "last")).await;
    sender.socket.close(None).await.unwrap();
    for text in ["first", "last"] {
        assert_eq!(target.next(DIRECT).await["text"], text);
    }
    bed.until_entry(1, "sender", "status", "down").await;
}
