//! Durable messages and resources.

use crate::harness::*;

fn confirm(delivery: &Value) -> Value {
    json!({"type": "a2a.message.ack", "target": delivery.get("to").unwrap_or(&delivery["target"]), "messageId": delivery["messageId"]})
}

async fn status(sender: &mut Peer, accepted: &Value) -> Value {
    sender.call(json!({"type": "a2a.message.status", "messageId": accepted["messageId"]})).await["status"].clone()
}

#[tokio::test]
async fn mail_outlives_every_node_and_comes_in_order_until_it_is_confirmed() {
    let mut bed = Bed::start(2, "").await;
    drop(bed.agent(1, "reader").await);
    let mut sender = bed.agent(0, "sender").await;
    for number in 0..2500 {
        sender.request(durable("sender", "reader", number)).await;
    }
    let resource = json!({"type": "a2a.resource.deliver", "target": "reader", "durable": true, "resource": {"kind": "url", "content": "https://example.com"}});
    sender.call(resource).await;
    bed.nodes.clear();
    bed.add_node().await;

    let mut reader = bed.agent(0, "reader").await;
    for number in 0..100 {
        let delivery = reader.next(DIRECT).await;
        assert_eq!(delivery["text"], number.to_string());
        reader.call(confirm(&delivery)).await;
    }
    let mut reader = bed.agent(0, "reader").await;
    for number in 100..2500 {
        let delivery = reader.next(DIRECT).await;
        assert_eq!(delivery["text"], number.to_string());
        reader.send(confirm(&delivery)).await;
        reader.unread.retain(|frame| frame["type"] != "ack");
    }
    assert!(reader.next("a2a.resource.deliver").await["messageId"].is_string());
}

#[tokio::test]
async fn an_unconfirmed_message_comes_again_on_the_same_socket() {
    let bed = Bed::start(2, "--redeliver-after 300ms").await;
    let (mut sender, mut reader) = (bed.agent(0, "sender").await, bed.agent(1, "reader").await);
    let accepted = sender.call(durable("sender", "reader", "again")).await;
    let first = reader.next(DIRECT).await;
    assert_eq!((&first["messageId"], reader.next(DIRECT).await), (&accepted["messageId"], first.clone()));
    // Confirming it for another agent does nothing.
    sender.call(with(confirm(&first), json!({"target": "sender"}))).await;
    assert_eq!(status(&mut sender, &accepted).await, "pending");
    reader.call(confirm(&first)).await;
    assert_eq!(status(&mut sender, &accepted).await, "confirmed");
}

#[tokio::test]
async fn a_key_makes_a_retry_safe_on_any_node_even_after_confirmation() {
    let bed = Bed::start(2, "").await;
    let (mut reader, keyed) =
        (bed.agent(1, "reader").await, |from| with(durable(from, "reader", "once"), json!({"idempotencyKey": "k"})));
    let first = bed.agent(0, "sender").await.call(keyed("sender")).await;
    let mut sender = bed.agent(1, "sender").await;
    assert_has(&sender.call(keyed("sender")).await, json!({"messageId": first["messageId"], "duplicate": true}));
    let delivery = reader.next(DIRECT).await;
    reader.call(confirm(&delivery)).await;
    assert_eq!(sender.call(keyed("sender")).await["messageId"], first["messageId"]);

    let mut other = Peer::connect(&bed.nodes[0], Some(OTHER), false).await;
    other.start("stranger").await;
    other.call(keyed("stranger")).await;
    assert_eq!(reader.next(DIRECT).await["from"], "stranger");
}

#[tokio::test]
async fn a_full_mailbox_refuses_the_sender_until_there_is_room() {
    let bed = Bed::start(1, "--mailbox-limit 3").await;
    let (mut sender, mut reader) = (bed.agent(0, "sender").await, bed.agent(0, "reader").await);
    let keyed = |number: u32| with(durable("sender", "reader", number), json!({"idempotencyKey": number.to_string()}));
    for number in 0..3 {
        sender.call(keyed(number)).await;
    }
    assert!(sender.refused(keyed(3), "recipient_busy").await.contains("mailbox"));
    assert_eq!(sender.call(keyed(0)).await["duplicate"], true);
    let delivery = reader.next(DIRECT).await;
    reader.call(confirm(&delivery)).await;
    sender.call_with_retry(keyed(3)).await;
    for number in 0..3 {
        sender.call(task("reader", number)).await;
    }
    assert!(sender.refused(task("reader", 3), "recipient_busy").await.contains("open tasks"));
}

#[tokio::test]
async fn the_sender_can_find_out_that_a_message_expired() {
    let node = dev("--retention 3s").await;
    let mut sender = Peer::connect(&node, Some(TOKEN), false).await;
    sender.start("a").await;
    let accepted = sender.call(durable("a", "a", "never confirmed")).await;
    let mut outcome = json!("pending");
    while outcome == "pending" {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        outcome = status(&mut sender, &accepted).await;
    }
    assert_eq!(outcome, "dropped");
}

#[tokio::test]
async fn retries_into_a_full_mailbox_cost_the_store_next_to_nothing() {
    let bed = Bed::start(1, "--mailbox-limit 50").await;
    let mut sender = bed.agent(0, "sender").await;
    drop(bed.agent(0, "away").await);
    for number in 0..50 {
        sender.call(durable("sender", "away", number)).await;
    }
    sender.refused(durable("sender", "away", ""), "recipient_busy").await;
    bed.db.run_command(mongodb::bson::doc! {"profile": 2}).await.unwrap();
    for _ in 0..200 {
        sender.refused(durable("sender", "away", ""), "recipient_busy").await;
    }
    let calls = bed.db.collection::<mongodb::bson::Document>("system.profile");
    let counts = mongodb::bson::doc! {"command.aggregate": {"$regex": "mail"}};
    assert!(calls.count_documents(counts).await.unwrap() < 20);
}
