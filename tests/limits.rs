//! Silent sockets, readers that stall, and the limits on a node.

use a2a_router::model::Code;
use a2a_router_client as client;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

#[tokio::test]
async fn a_silent_socket_is_found_by_pings() {
    let bed = Bed::start(1, "--ping-interval 500ms").await;
    let (mut silent, mut answering) = (bed.agent(0, "silent").await, bed.agent(0, "answering").await);
    tokio::select! {
        () = bed.until_entry(0, "silent", "status", "down") => {}
        code = answering.closed() => panic!("closed with {code:?}"),
    }
    assert_eq!(silent.closed().await, Some(4002));
    answering.call(direct("answering", "answering", "still here")).await;
}

#[tokio::test]
async fn a_reader_that_stalls_fails_only_those_who_write_to_it() {
    let bed = Bed::start(2, "--ping-interval 3s").await;
    let (mut sender, mut stalled, mut bystander) =
        (bed.agent(0, "sender").await, bed.agent(1, "stalled").await, bed.agent(1, "bystander").await);
    let (mut ids, big) = (Vec::new(), direct("sender", "stalled", "x".repeat(1 << 20)));
    for _ in 0..40 {
        ids.push(sender.request(big.clone()).await);
        // Sending keeps it from being taken for silent.
        bystander.call(json!({"type": "channel.connect"})).await;
    }
    sender.call(direct("sender", "bystander", "unaffected")).await;
    assert_eq!(bystander.next(DIRECT).await["text"], "unaffected");
    assert_eq!(sender.answer(ids.pop().unwrap()).await["code"], "recipient_busy");

    let last_queued = sender.answer(16).await;
    assert!(last_queued["message"].as_str().unwrap().contains("stopped reading"), "{last_queued}");
    assert_eq!(stalled.closed().await, Some(4003));
    let mut acked = 0;
    for id in ids.into_iter().filter(|id| *id != 16) {
        acked += usize::from(sender.answer(id).await["type"] == "ack");
    }
    assert_eq!(stalled.count(DIRECT), acked);
}

#[tokio::test]
async fn a_node_refuses_sockets_past_its_limits() {
    let node = dev("--max-sockets 3 --max-screens 1").await;
    let refusal = async |token| {
        client::open(&node.url(), token, false).await.err().inspect(|error| assert_eq!(error.code, Code::Unavailable))
    };
    let mut screen = Peer::connect(&node, None, false).await;
    assert!(refusal(None).await.unwrap().message.contains("1 sockets without a token"));
    screen.send("x".repeat(100_000)).await;
    assert_eq!(screen.next("error").await["code"], "too_large");
    screen.call(json!({"type": "auth", "token": TOKEN})).await;
    screen.call(json!({"type": "channel.connect"})).await;
    let others = (Peer::connect(&node, None, false).await, Peer::connect(&node, Some(TOKEN), false).await);
    assert!(refusal(Some(TOKEN)).await.unwrap().message.contains("3 sockets"));
    drop(others);
    eventually("there is room again", async || refusal(Some(TOKEN)).await.is_none()).await;
}

#[tokio::test]
async fn a_handshake_that_never_ends_is_dropped() {
    let node = dev("").await;
    let dropped = async |opening: &str| {
        let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
        stream.write_all(opening.as_bytes()).await.unwrap();
        tokio::time::timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.is_ok()
    };
    assert_eq!(tokio::join!(dropped(""), dropped("GET /ws/a2a HTTP/1.1\r\n")), (true, true));
}

#[tokio::test]
async fn json_with_too_many_values_is_refused_before_it_becomes_a_tree() {
    let (node, many) = (dev("").await, json!(vec![json!({}); 130_000]));
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    let start = json!({"type": "agent.start", "agent": {"id": "a", "name": "A", "skills": many}});
    assert!(peer.refused(start, "too_large").await.contains("250000 values"));
    let card = json!({"agentSpec": {"content": {"name": "A", "skills": many}}});
    let by_card = try_registry(&node, TOKEN, "POST services?serviceId=a", card).await;
    let over_mcp = fetch(http().post(format!("{}/mcp", node.url())).bearer_auth(TOKEN).json(&many)).await;
    assert!(
        [by_card, over_mcp].iter().all(|(status, said)| *status == 413 && said.to_string().contains("250000 values"))
    );
}
