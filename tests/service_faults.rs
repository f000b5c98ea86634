//! Redis and MongoDB fail, in each way in which they can be run.

use std::ops::Range;

use a2a_router::model::Code;
use a2a_router_client as client;
use mongodb::bson::doc;
use testbed::{Launch, Mongo, Redis, free_port};

use crate::harness::*;

/// An agent on n0 that writes numbered messages to one on n1.
struct Pair {
    from: Peer,
    to: Peer,
}

impl Pair {
    async fn on(bed: &Bed) -> Self {
        let mut pair = Self { from: bed.agent(0, "from").await, to: bed.agent(1, "to").await };
        pair.send(0..10).await;
        pair.expect(0..10).await;
        pair
    }

    async fn send(&mut self, numbers: Range<u32>) {
        for number in numbers {
            self.from.send(direct("from", &self.to.address, number)).await;
        }
    }

    /// Once each and in order, with no error.
    async fn expect(&mut self, numbers: Range<u32>) {
        self.from.call(direct("from", "to", "end")).await;
        for text in numbers.map(|number| number.to_string()).chain(["end".to_owned()]) {
            assert_eq!(self.to.frame(|_| true).await["text"], text);
        }
        assert_eq!(self.from.count("error"), 0, "{:?}", self.from.unread);
    }
}

async fn redis_with(config: &str) -> Redis {
    Redis::launch(Launch::new("redis-server"), config).await.unwrap()
}

async fn bed_on(redis: Redis, url: String) -> Bed {
    Bed::on(&shared_mongo().await.uri(), redis, 2, router().args("serve").env("REDIS_URL", url)).await
}

async fn until_deaf(bed: &Bed) {
    for node in &bed.nodes {
        eventually("the bus is down", async || state(node, None).await["channel"]["connected"] == false).await;
    }
}

#[tokio::test]
async fn messages_wait_out_a_restart_a_freeze_and_a_wipe_of_redis() {
    let mut bed = Bed::start(2, "").await;
    let mut pair = Pair::on(&bed).await;
    bed.redis.kill();
    pair.send(10..500).await;
    until_deaf(&bed).await;
    pair.from.call(direct("from", "from", "within a node")).await;
    pair.from.refused(json!({"type": "channel.connect"}), "unavailable").await;
    pair.from.refused(json!({"type": "agent.start", "agent": {"id": "new", "name": "N"}}), "unavailable").await;
    assert_eq!(get(&bed.nodes[0], "/readyz", None).await, (200, json!("degraded: Redis is unavailable\n")));
    bed.redis.restart().unwrap();
    pair.expect(10..500).await;

    bed.redis.pause();
    pair.send(500..900).await;
    until_deaf(&bed).await;
    eventually("the node gives the connection up", async || {
        bed.nodes[0].log().contains("no longer hears") || bed.nodes[0].log().matches("lost Redis").count() > 1
    })
    .await;
    bed.redis.resume();
    pair.expect(500..900).await;

    bed.redis.command::<()>("FLUSHALL").await.unwrap();
    bed.add_node().await;
    assert_eq!(bed.entry(2, "to").await["connectionId"], pair.to.address);
}

#[tokio::test]
async fn messages_fail_when_redis_stays_away_and_the_directory_heals_when_it_is_back() {
    let mut bed = Bed::start(2, "--bus-timeout 3s --task-grace 3s").await;
    let mut pair = Pair::on(&bed).await;
    let given = pair.from.call(task("to", "outlasts the outage")).await;
    pair.to.next(START).await;
    bed.redis.kill();
    pair.from.refused(direct("from", "to", "waits"), "delivery_unknown").await;
    pair.from.refused(direct("from", &pair.to.address, "fails at once"), "unavailable").await;
    pair.from.refused(json!({"type": "agent.start", "agent": {"id": "new", "name": "N"}}), "unavailable").await;
    bed.redis.restart().unwrap();
    bed.until_entry(0, "to", "connectionId", pair.to.address.clone()).await;
    pair.to.call(about(FINISH, &given, json!({}))).await;
    assert_eq!(pair.from.next(FINISH).await["state"], "TASK_STATE_COMPLETED");
}

#[tokio::test]
async fn a_node_that_alone_has_lost_redis_is_unready_and_takes_no_work_from_an_agent_that_has_moved() {
    let mut bed = Bed::start(1, "").await;
    bed.redis.command::<()>("ACL SETUSER lonely on >pass ~* &* +@all").await.unwrap();
    bed.launch = bed.launch.clone().env("REDIS_URL", format!("redis://lonely:pass@127.0.0.1:{}", bed.redis.port));
    bed.add_node().await;
    let (mut agent, mut old) = (bed.agent(1, "a").await, bed.agent(1, "mover").await);
    bed.redis.command::<()>("ACL DELUSER lonely").await.unwrap();
    eventually("it is unready", async || get(&bed.nodes[1], "/readyz", None).await.0 == 503).await;
    assert_eq!(get(&bed.nodes[0], "/readyz", None).await.0, 200);
    agent.call(direct("a", "a", "its sockets stay")).await;

    let mut new = bed.agent(0, "mover").await;
    agent.call(durable("a", "mover", "mail")).await;
    agent.call(with(task("mover", "work"), json!({"durable": true}))).await;
    assert_eq!(
        (new.next(DIRECT).await["text"].take(), new.next(START).await["attempt"].take()),
        (json!("mail"), json!(1))
    );
    old.next("agent.replaced").await;
    assert_eq!(old.count(DIRECT) + old.count(START), 0);
}

#[tokio::test]
async fn sentinel_fails_over_with_passwords() {
    let mut primary = redis_with("requirepass data\nrepl-diskless-sync-delay 0").await;
    let replica = redis_with(&format!("requirepass data\nmasterauth data\nreplicaof 127.0.0.1 {}", primary.port)).await;
    eventually("the replica is in step", async || replica.log().contains("Finished with success")).await;
    let config = format!(
        "requirepass watch\nsentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main data\nsentinel down-after-milliseconds main 2000",
        primary.port
    );
    let sentinel = Redis::launch(Launch::new("redis-server").args("--sentinel"), &config).await.unwrap();
    eventually("the sentinel knows the replica", async || sentinel.log().contains("+slave")).await;
    let url = format!(
        "redis+sentinel://:data@127.0.0.1:{},127.0.0.1:{}/main?sentinel_password=watch",
        free_port(),
        sentinel.port
    );
    let bed = bed_on(sentinel, url).await;
    let mut pair = Pair::on(&bed).await;
    primary.kill();
    pair.send(10..200).await;
    pair.expect(10..200).await;
}

#[tokio::test]
async fn redis_cluster_carries_on_when_the_inboxes_move_to_another_shard() {
    let mut shards = Vec::new();
    for _ in 0..2 {
        let bus = free_port();
        let shard =
            redis_with(&format!("cluster-enabled yes\ncluster-port {bus}\ncluster-allow-replica-migration no")).await;
        let id: String = shard.command("CLUSTER MYID").await.unwrap();
        shards.push((shard, bus, id));
    }
    for ((shard, ..), slots) in shards.iter().zip(["0 8191", "8192 16383"]) {
        shard.command::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}")).await.unwrap();
    }
    shards[0].0.command::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {}", shards[1].0.port, shards[1].1)).await.unwrap();
    for (shard, ..) in &shards {
        eventually("the cluster is up", async || {
            shard.command::<String>("CLUSTER INFO").await.unwrap().contains("cluster_state:ok")
        })
        .await;
    }
    let bed = bed_on(redis_with("").await, format!("redis+cluster://127.0.0.1:{}", shards[0].0.port)).await;
    let mut pair = Pair::on(&bed).await;

    let inbox = format!("a2a:inbox:{}", pair.to.address.split('_').nth(1).unwrap());
    let slot: usize = shards[0].0.command(&format!("CLUSTER KEYSLOT {inbox}")).await.unwrap();
    let (old, new) = (&shards[slot / 8192], &shards[1 - slot / 8192]);
    assert!(old.0.command::<Vec<String>>("PUBSUB SHARDCHANNELS").await.unwrap().contains(&inbox));
    new.0.command::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", old.2)).await.unwrap();
    for shard in [new, old] {
        shard.0.command::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", new.2)).await.unwrap();
    }
    pair.send(10..200).await;
    pair.expect(10..200).await;
    assert!(new.0.command::<Vec<String>>("PUBSUB SHARDCHANNELS").await.unwrap().contains(&inbox));
}

#[tokio::test]
async fn valkey_works_over_tls_with_a_password() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let [cert, key] = testbed::certificate(folder.path()).unwrap();
    let config =
        format!("requirepass p@ss\ntls-port {port}\ntls-auth-clients no\ntls-cert-file {cert}\ntls-key-file {key}");
    let valkey = Redis::launch(Launch::new("valkey-server"), &config).await.unwrap();
    let launch = router()
        .args("serve")
        .env("REDIS_URL", format!("rediss://:p%40ss@127.0.0.1:{port}"))
        .env("SSL_CERT_FILE", cert);
    Pair::on(&Bed::on(&shared_mongo().await.uri(), valkey, 2, launch).await).await;
}

#[tokio::test]
async fn live_messages_flow_while_mongodb_is_away_and_all_recovers() {
    let mut mongo = Mongo::start(None, "").await.unwrap();
    let bed = Bed::on(&mongo.uri(), redis_with("").await, 2, router().args("serve")).await;
    let mut pair = Pair::on(&bed).await;
    let given = pair.from.call(task("to", "outlasts the outage")).await;
    pair.to.next(START).await;
    mongo.kill();
    let keyed = with(durable("from", "to", "kept"), json!({"idempotencyKey": "k"}));
    for command in
        [keyed.clone(), task("to", "new"), json!({"type": "agent.start", "agent": {"id": "new", "name": "N"}})]
    {
        pair.from.refused(command, "unavailable").await;
    }
    assert_eq!(client::open(&bed.nodes[0].url(), Some(OTHER), false).await.unwrap_err().code, Code::Unavailable);
    pair.send(10..100).await;
    pair.expect(10..100).await;

    mongo.restart().unwrap();
    pair.from.call_with_retry(keyed).await;
    assert_eq!(pair.to.next(DIRECT).await["text"], "kept");
    pair.to.call_with_retry(about(FINISH, &given, json!({}))).await;
    assert_eq!(pair.from.next(FINISH).await["state"], "TASK_STATE_COMPLETED");
}

#[tokio::test]
async fn what_was_acknowledged_survives_an_election_in_mongodb() {
    let mut members =
        futures_util::future::try_join_all([(); 3].map(|()| Mongo::start(None, "--replSet set"))).await.unwrap();
    let hosts: Vec<_> = members.iter().map(|member| format!("127.0.0.1:{}", member.port)).collect();
    let listed: Vec<_> = hosts.iter().zip(0..).map(|(host, id)| doc! {"_id": id, "host": host}).collect();
    let config = doc! {"_id": "set", "members": listed, "settings": {"electionTimeoutMillis": 4000, "heartbeatIntervalMillis": 500}};
    members[0].database("admin").await.unwrap().run_command(doc! {"replSetInitiate": config}).await.unwrap();
    let bed = Bed::on(
        &format!("mongodb://{}/?replicaSet=set", hosts.join(",")),
        redis_with("").await,
        2,
        router().args("serve"),
    )
    .await;
    let mut sender = bed.agent(0, "sender").await;
    drop(bed.agent(1, "reader").await);
    for number in 0..20 {
        if number == 10 {
            let hello = bed.db.run_command(doc! {"hello": 1}).await.unwrap();
            members[hosts.iter().position(|host| host == hello.get_str("primary").unwrap()).unwrap()].kill();
        }
        sender
            .call_with_retry(with(durable("sender", "reader", number), json!({"idempotencyKey": number.to_string()})))
            .await;
    }
    let mut reader = bed.peer(0).await;
    reader.start("reader").await;
    for number in 0..20 {
        assert_eq!(reader.next(DIRECT).await["text"], number.to_string());
    }
}

#[tokio::test]
async fn what_was_held_up_on_an_old_socket_never_arrives_behind_what_was_sent_on_the_new() {
    let mut bed = Bed::start(3, "").await;
    let (mut old, mut to) = (bed.agent(0, "from").await, bed.agent(1, "to").await);
    bed.nodes[0].pause();
    old.send(durable("from", "to", "holds up the next")).await;
    let stale = old.request(direct("from", "to", "older")).await;
    let mut new = bed.agent(2, "from").await;
    new.call(direct("from", "to", "newer")).await;
    bed.nodes[0].resume();
    assert_eq!(old.answer(stale).await["type"], "error");
    new.call(direct("from", "to", "end")).await;
    to.frame(|frame| frame["text"] == "end").await;
    assert!(to.unread.iter().all(|frame| frame["text"] != "older"));
}
