//! A node that may have missed news reads what changed, and nothing else.

use futures_util::TryStreamExt;
use mongodb::bson::{Document, doc};
use testbed::{Proxy, Redis};

use crate::harness::*;

fn endpoint() -> Value {
    json!({"endpointSpec": {}, "interfaces": [{"url": "https://api.example/"}]})
}

#[tokio::test]
async fn a_node_that_was_cut_off_reads_only_the_changes() {
    let mut bed = Bed::start(1, "--bus-timeout 2s").await;
    let proxy = Proxy::start(bed.redis.port).await.unwrap();
    bed.launch = bed.launch.clone().env("REDIS_URL", format!("redis://127.0.0.1:{}", proxy.port));
    bed.add_node().await;
    let (writer, mut owner) = (&bed.nodes[0], bed.peer(0).await);
    for number in 0..100 {
        owner.start(&format!("a{number}")).await;
        registry(writer, TOKEN, &format!("POST services?serviceId=e{number}"), endpoint()).await;
    }

    bed.db.run_command(doc! {"profile": 2}).await.unwrap();
    proxy.cut();
    bed.until_entry(1, "a1", "status", "down").await;
    owner.call(json!({"type": "agent.remove", "target": "a0"})).await;
    registry(writer, TOKEN, "DELETE services/e0", Value::Null).await;
    registry(writer, TOKEN, "POST services?serviceId=new", endpoint()).await;
    proxy.mend();
    let status = async |id: &str| try_registry(&bed.nodes[1], TOKEN, &format!("GET {id}"), Value::Null).await.0;
    let has_all = async || {
        [status("agents/a0").await, status("services/e0").await, status("services/new").await] == [404, 404, 200]
    };
    eventually("it has every change", has_all).await;
    bed.until_entry(1, "a1", "status", "online").await;

    let reads = bed.db.collection::<Document>("system.profile").find(doc! {"nreturned": {"$gt": 20}}).await.unwrap();
    let reads: Vec<_> = reads.map_ok(|read| read.get("command").unwrap().to_string()).try_collect().await.unwrap();
    assert!(reads.iter().all(|read| read.contains("changes-")), "{reads:?}");
}

#[tokio::test]
async fn nodes_on_a_read_only_redis_are_degraded_throughout_and_recover() {
    let (bed, primary) = (Bed::start(2, "").await, Redis::start(None).await.unwrap());
    bed.redis.command::<()>(&format!("REPLICAOF 127.0.0.1 {}", primary.port)).await.unwrap();
    let degraded = (200, json!("degraded: Redis is unavailable\n"));
    for node in &bed.nodes {
        eventually("it is degraded", async || get(node, "/readyz", None).await == degraded).await;
    }
    let (mut peer, mut pace) = (bed.peer(0).await, tokio::time::interval(std::time::Duration::from_millis(100)));
    for _ in 0..100 {
        pace.tick().await;
        peer.refused(json!({"type": "channel.connect"}), "unavailable").await;
        for node in &bed.nodes {
            assert_eq!(get(node, "/readyz", None).await, degraded);
        }
    }
    bed.redis.command::<()>("REPLICAOF NO ONE").await.unwrap();
    peer.call_with_retry(json!({"type": "agent.start", "agent": {"id": "a", "name": "A"}})).await;
    bed.until_entry(1, "a", "status", "online").await;
}
