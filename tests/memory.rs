//! No user's load takes a node past its budget of bytes, or stops another user.

use futures_util::future::join_all;
use testbed::Node;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::harness::{programs::run, *};

const MIB: u64 = 1 << 20;
const SMALL_BUDGET: &str = "--memory-budget-mib 256 --read-timeout 5m";

/// How far a node's resident memory has risen since this was made.
struct Growth<'a>(&'a Node, u64);

impl<'a> Growth<'a> {
    fn of(node: &'a Node) -> Self {
        Self(node, node.memory().unwrap())
    }

    fn assert_below(&self, mib: u64) {
        let grown = self.0.memory().unwrap().saturating_sub(self.1) / MIB;
        assert!(grown < mib, "it grew by {grown} MiB");
    }
}

async fn another_user_is_served(node: &Node) {
    let mut other = Peer::connect(node, Some(OTHER), false).await;
    other.start("other").await;
    for text in ["small".to_owned(), "x".repeat(1 << 20)] {
        other.call(direct("other", "other", &text)).await;
        assert!(other.next(DIRECT).await["text"] == text);
    }
    registry(node, OTHER, "POST agents:search", json!({"searchString": "other"})).await;
}

/// Writes `bytes` for as long as the router takes them.
async fn write_until_held(stream: &mut TcpStream, bytes: &[u8]) {
    for piece in bytes.chunks(64 << 10) {
        if !matches!(tokio::time::timeout(std::time::Duration::from_secs(2), stream.write_all(piece)).await, Ok(Ok(())))
        {
            return;
        }
    }
}

#[tokio::test]
async fn sockets_that_read_nothing_share_one_budget() {
    let bed = Bed::start(1, SMALL_BUDGET).await;
    let (mut from, mut stalled, growth) = (bed.agent(0, "from").await, Vec::new(), Growth::of(&bed.nodes[0]));
    for number in 0..30 {
        stalled.push(bed.agent(0, &format!("s{number}")).await);
    }
    // Each socket alone may hold 16 MiB.
    let text = "x".repeat(500_000);
    for to in (0..30).map(|number| format!("s{number}")) {
        let frame = direct("from", &to, &text).to_string();
        for _ in 0..24 {
            from.send(&frame).await;
        }
    }
    from.catch_up().await;
    assert_eq!(from.next("error").await["code"], "recipient_busy");
    growth.assert_below(120);
    another_user_is_served(&bed.nodes[0]).await;
}

#[tokio::test]
async fn frames_and_bodies_that_never_end_share_one_budget() {
    let port = testbed::free_port();
    let bed = Bed::start(1, &format!("{SMALL_BUDGET} --metrics-listen 127.0.0.1:{port}")).await;
    let (node, most) = (&bed.nodes[0], vec![b' '; 7 << 20]);
    let growth = Growth::of(node);
    let unfinished = async |is_frame: bool| {
        let mut stream = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
        let head = match is_frame {
            true => {
                "GET /ws/a2a?state=off HTTP/1.1\r\nconnection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\nsec-websocket-key: a2V5"
            }
            false => "POST /api/advice HTTP/1.1\r\ncontent-length: 8000000",
        };
        let head = format!("{head}\r\nhost: 127.0.0.1:{}\r\nauthorization: Bearer {TOKEN}\r\n\r\n", node.port);
        stream.write_all(head.as_bytes()).await.unwrap();
        if is_frame {
            stream.write_all(&[&[0x81, 0xff][..], &8_000_000_u64.to_be_bytes(), &[0; 4]].concat()).await.unwrap();
        }
        write_until_held(&mut stream, &most).await;
        stream
    };
    let _held = join_all((0..80).map(|number| unfinished(number % 2 == 0))).await;
    let metrics = fetch(http().get(format!("http://127.0.0.1:{port}/metrics"))).await.1;
    for pool in ["large_commands", "requests"] {
        let name = format!("a2a_budget_used_bytes{{pool=\"{pool}\"}} ");
        let used = metrics.as_str().unwrap().lines().find_map(|line| line.strip_prefix(&name)?.parse::<u64>().ok());
        assert!(used > Some(7 * MIB), "{pool}: {used:?}");
    }
    growth.assert_below(120);
    another_user_is_served(node).await;
}

#[tokio::test]
async fn a_user_has_one_quota_of_bytes_for_profiles_and_services() {
    let bed = Bed::start(2, "--quota-bytes 1000000").await;
    let start = |id: &str, bytes| json!({"type": "agent.start", "agent": {"id": id, "name": "A", "description": "d".repeat(bytes)}});
    let (mut here, mut there) = (bed.peer(0).await, bed.peer(1).await);
    let mut ids = Vec::new();
    for number in 0..10 {
        ids.push(here.request(start(&format!("a{number}"), 240_000)).await);
    }
    let mut started = Vec::new();
    for (number, id) in ids.into_iter().enumerate() {
        let answer = here.answer(id).await;
        started.extend((answer["code"] != "quota_exceeded").then(|| format!("a{number}")));
    }
    assert_eq!(started.len(), 4);
    assert!(there.refused(start("more", 100_000), "quota_exceeded").await.contains("1000000 bytes"));
    there.call(start(&started[0], 240_000)).await;

    let tools = json!([{"name": "t", "description": "d".repeat(100_000)}]);
    let server = json!({"mcpServerSpec": {"content": {"tools": tools}}});
    assert_eq!(try_registry(&bed.nodes[1], TOKEN, "POST services?serviceId=s", server.clone()).await.0, 429);
    there.call(json!({"type": "agent.remove", "target": started[1]})).await;
    registry(&bed.nodes[1], TOKEN, "POST services?serviceId=s", server).await;
    here.refused(start("more", 200_000), "quota_exceeded").await;
    Peer::connect(&bed.nodes[0], Some(OTHER), false).await.call(start("theirs", 240_000)).await;
    run(bed.admin("quota user user-001 --bytes 2000000")).await;
    here.call_with_retry(start("more", 200_000)).await;

    let sealed = json!({"id": "c", "name": "C", "credentials": {"kind": "k", "origin": "", "secret": ""}});
    assert!(
        here.refused(json!({"type": "agent.start", "agent": sealed}), "invalid_command").await.contains("credentials")
    );
}

#[tokio::test]
async fn what_routing_and_search_do_not_need_stays_in_the_store_and_is_shown_whole() {
    let mut bed = Bed::start(2, "").await;
    let (mut owner, long) = (bed.peer(0).await, "año ".repeat(48_000));
    let growth = Growth::of(&bed.nodes[1]);
    for number in 0..300 {
        owner.start_with(json!({"id": format!("a{number}"), "name": "A", "instruction": long}), &[]).await;
    }
    growth.assert_below(30);

    let card =
        json!({"name": "Far", "description": "Far away", "version": "3", "url": "https://far.example/", "notes": long});
    let tools = json!([{"name": "invoice", "inputSchema": {"description": long}}]);
    registry(&bed.nodes[0], TOKEN, "POST services?serviceId=far", json!({"agentSpec": {"content": card}})).await;
    registry(&bed.nodes[0], TOKEN, "POST services?serviceId=mcp", json!({"mcpServerSpec": {"content": tools}})).await;
    for id in ["far", "mcp"] {
        let change = format!("PATCH services/{id}?updateMask=displayName");
        registry(&bed.nodes[1], TOKEN, &change, json!({"displayName": "Renamed"})).await;
    }
    // Its relay moves to another node.
    bed.nodes[1].kill();
    bed.add_node().await;
    let node = &bed.nodes[2];
    eventually("it is relayed", async || {
        registry(node, TOKEN, "GET agents/far", Value::Null).await["status"] == "online"
    })
    .await;
    assert!(registry(node, TOKEN, "GET agents/far", Value::Null).await["card"]["content"] == card);
    let found = registry(node, TOKEN, "POST mcpServers:search", json!({"searchString": "invoice"})).await;
    assert!(found["mcpServers"][0]["tools"] == tools);
    assert!(get(node, "/api/agent/directory?limit=2", Some(TOKEN)).await.1["agents"][1]["instruction"] == long);
}
