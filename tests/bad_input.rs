//! Bad input gets an error that names its cause, changes nothing, and leaves the socket open.

use futures_util::SinkExt;
use tokio_tungstenite::tungstenite::{
    Message,
    protocol::frame::{
        Frame,
        coding::{Data, OpCode},
    },
};

use crate::harness::*;

#[tokio::test]
async fn each_fault_is_named() {
    let node = dev("").await;
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    let stale = peer.start("a").await;
    peer.start("a").await;
    peer.start("down").await;
    peer.call(json!({"type": "agent.stop", "target": "down"})).await;
    let before = get(&node, "/api/agent/directory", None).await;

    let start = |agent: Value| json!({"type": "agent.start", "agent": agent}).to_string();
    let deep = format!(
        r#"{{"type":"a2a.message.direct","from":"a","to":"a","text":"","data":{}{}}}"#,
        "[".repeat(200),
        "]".repeat(200)
    );
    let cases = [
        ("{nope".to_owned(), "invalid_json", "line 1 column 2"),
        (String::new(), "invalid_json", "EOF"),
        (
            r#"["a2a.message.direct",null,null,"a",null,"a","x",null,null,null]"#.to_owned(),
            "invalid_command",
            "JSON object",
        ),
        ("{}".to_owned(), "invalid_command", "`type`"),
        (r#"{"type":7}"#.to_owned(), "invalid_command", "`type`"),
        (r#"{"type":"agent.dance"}"#.to_owned(), "unknown_command", "agent.dance"),
        (r#"{"type":"channel.connect","id":{}}"#.to_owned(), "invalid_command", "`id`"),
        (start(json!({"id": "b"})), "invalid_command", "`name`"),
        (start(json!({"id": "b", "name": "B", "delayMs": "slow"})), "invalid_command", "`agent.delayMs`"),
        (start(json!({"id": "a/b", "name": "B"})), "invalid_command", "`agent.id`"),
        (start(json!({"id": "b", "name": "B", "description": "x".repeat(300_000)})), "too_large", "`agent`"),
        (r#"{"type":"a2a.directory.request","requester":"a","mode":"all"}"#.to_owned(), "invalid_command", "`mode`"),
        (
            r#"{"type":"a2a.resource.deliver","target":"a","resource":{"kind":"smell","content":1}}"#.to_owned(),
            "invalid_command",
            "`resource.kind`",
        ),
        (r#"{"type":"a2a.message.direct","from":"a","text":"x"}"#.to_owned(), "invalid_command", "`toAddress`"),
        (with(direct("a", "a", ""), json!({"text": 5})).to_string(), "invalid_command", "`text`"),
        (direct("a", "addr_pega_aqui_la_direccion", "x").to_string(), "unknown_address", "addr_pega"),
        (with(direct("a", "a", "x"), json!({"toAddress": stale})).to_string(), "invalid_command", "`to`"),
        (with(direct("a", "addr_", "x"), json!({"toAddress": "a"})).to_string(), "unknown_address", "goes in `to`"),
        (start(json!({"id": "b", "name": "B", "skills": ["sql"]})), "invalid_command", "expected an object"),
        (direct("a", &stale, "x").to_string(), "unknown_address", &stale),
        (direct("a", "nobody", "x").to_string(), "unknown_agent", "nobody"),
        (direct("a", "down", "x").to_string(), "agent_offline", "down"),
        (direct("down", "a", "x").to_string(), "forbidden", "`from`"),
        (task("down", "x").to_string(), "agent_offline", "down"),
        (r#"{"type":"a2a.processing.finish","target":"a","taskId":"t"}"#.to_owned(), "unknown_task", "`t`"),
        (
            r#"{"type":"a2a.task.update","target":"a","taskId":"t","artifact":{"parts":[{}]}}"#.to_owned(),
            "invalid_command",
            "`artifact.parts[0]`",
        ),
        (deep, "too_large", "nested"),
        (direct("a", "a", "x".repeat(8 << 20)).to_string(), "too_large", "8388608"),
    ];
    for (frame, code, cause) in cases {
        peer.send(&frame).await;
        let error = peer.frame(|_| true).await;
        assert!(
            error["code"] == code && error["message"].as_str().unwrap().contains(cause),
            "{frame:.200} got {error}"
        );
    }
    assert_eq!(get(&node, "/api/agent/directory", None).await, before);
    for (path, status) in [
        ("/api/agent/directory?mode=all", 400),
        ("/api/agent/directory?limit=1001", 400),
        ("/api/agent/directory?cursor=x", 400),
        ("/ws/a2a", 426),
    ] {
        assert_eq!(get(&node, path, None).await.0, status, "{path}");
    }
}

#[tokio::test]
async fn messages_without_an_id_are_counted_in_their_errors() {
    let node = dev("").await;
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    peer.start("a").await;
    for number in 0..50 {
        peer.socket.feed(Message::text(direct("a", "addr_gone", number).to_string())).await.unwrap();
    }
    peer.call(json!({"type": "channel.connect"})).await;
    peer.unread
        .iter()
        .for_each(|error| assert_has(error, json!({"code": "unknown_address", "from": "a", "toAddress": "addr_gone"})));
    assert_eq!(peer.unread.iter().map(|error| error["count"].as_u64().unwrap()).sum::<u64>(), 50);
}

#[tokio::test]
async fn text_and_data_arrive_as_they_were_written() {
    let bed = Bed::start(2, "").await;
    let (mut from, mut to) = (bed.agent(0, "ñ \"q\" \\").await, bed.agent(1, "to").await);
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let rest = format!(
        r#""text":"\ud83d\ude00 \"€\"\n","data":{{"b":123456789012345678901234567890,"a":1.50}},"traceparent":"{trace}"}}"#
    );
    from.send(format!(r#"{{"extra":1,"to":"to","from":"\u00f1 \"q\" \\","type":"a2a.message.direct",{rest}"#)).await;
    let frame = futures_util::StreamExt::next(&mut to.socket).await.unwrap().unwrap().into_text().unwrap();
    assert!(frame.ends_with(&rest), "{frame}");
    assert_eq!(serde_json::from_str::<Value>(&frame).unwrap()["from"], "ñ \"q\" \\");

    // Larger than a batch and than the window between nodes, in fragments with a ping between them.
    let text = "é".repeat(4_000_000);
    let whole = direct("to", &from.address, &text).to_string().into_bytes();
    let fragment = |bytes: &[u8], kind, last| Message::Frame(Frame::message(bytes.to_vec(), OpCode::Data(kind), last));
    for part in [
        fragment(&whole[..1001], Data::Text, false),
        Message::Ping("hi".into()),
        fragment(&whole[1001..], Data::Continue, true),
    ] {
        to.socket.send(part).await.unwrap();
    }
    assert!(from.next(DIRECT).await["text"] == text);
    to.socket.send(fragment(&[0xff], Data::Text, true)).await.unwrap();
    assert_eq!(to.closed().await, Some(1007));
    from.socket.close(None).await.unwrap();
    assert_eq!(from.closed().await, Some(1000));
}
