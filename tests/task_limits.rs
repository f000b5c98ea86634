//! What a task's commands refuse, what they keep secret, and the largest that they take.

use futures_util::{TryStreamExt, future::join_all};
use mongodb::bson::{RawDocumentBuf, doc};
use testbed::{Node, Redis};

use crate::{
    a2a::{at_once, rpc, rpc_request},
    harness::{webhook::Webhook, *},
    task_backlog::{register, start_numbered},
    task_streams::expect_acks,
    tasks::chunk,
};

#[tokio::test]
async fn a_displaced_socket_cannot_report_on_a_task_that_its_successor_has_resumed() {
    let bed = Bed::start(2, "").await;
    let mut boss = bed.peer(0).await;
    // Each case has a task of its own, so that its report comes right after the successor's `ack`.
    for node in 0..2 {
        for kind in [UPDATE, FINISH] {
            for attempt in [json!({}), json!({"attempt": 1})] {
                let id = unique_name();
                let (mut old, mut new) = (bed.agent(0, &id).await, bed.peer(node).await);
                boss.call(task(&id, "write")).await;
                let given = old.next(START).await;
                for text in ["one ", "two "] {
                    old.call(with(chunk(&given, text), attempt.clone())).await;
                }
                let stale = match kind {
                    UPDATE => chunk(&given, "stale "),
                    _ => about(FINISH, &given, json!({"result": "stale"})),
                };
                new.start_with(json!({"id": id, "name": "W"}), &[&given["taskId"]]).await;
                let answer = old.ask(with(stale, attempt.clone())).await;
                assert_eq!(
                    answer["code"], "stale_attempt",
                    "{kind} {attempt}, with the successor on n{node}: {answer}"
                );

                new.call(with(chunk(&given, "three"), attempt.clone())).await;
                new.call(about(FINISH, &given, attempt)).await;
                assert_has(&boss.next(FINISH).await, json!({"taskId": given["taskId"], "result": "one two three"}));
            }
        }
    }
}

#[tokio::test]
async fn a_time_out_that_is_too_long_is_refused_with_the_limit() {
    let node = dev("").await;
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    peer.start("w").await;
    let lasting = |ms: u64| with(task("w", "wait"), json!({"timeoutMs": ms}));
    let refusal = peer.refused(lasting(283_824_000_000), "invalid_command").await;
    assert!(refusal.contains("timeoutMs") && refusal.contains("4294967295"), "{refusal}");
    peer.call(lasting(4_294_967_295)).await;
}

#[tokio::test]
async fn a_part_that_the_agent_does_not_take_is_refused_on_the_socket_as_in_a2a() {
    let node = dev("").await;
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    peer.start_with(json!({"id": "w", "name": "W", "skills": [{"id": "s", "inputModes": ["text/*"]}]}), &[]).await;
    let parts = |kind: &str| json!({"parts": [{"raw": "AA==", "mediaType": kind}]});
    let refusal = peer.refused(with(task("w", "look"), parts("image/png")), "unsupported_content").await;
    let message = with(json!({"messageId": "m", "role": "ROLE_USER"}), parts("image/png"));
    let answer = fetch(rpc_request(&node, "w", TOKEN, "SendMessage", json!({"message": message}))).await.1;
    assert_has(&answer["error"], json!({"code": -32005, "message": refusal}));

    peer.call(with(task("w", "read"), parts("text/csv"))).await;
    let given = peer.next(START).await;
    assert_eq!(given["message"]["parts"][1]["mediaType"], "text/csv");
    peer.refused(with(about(START, &given, json!({"task": "and this"})), parts("image/png")), "unsupported_content")
        .await;
}

const HOOK_TOKEN: &str = "token-of-the-webhook";
const HOOK_CREDENTIALS: &str = "credentials-of-the-webhook";
/// The text of the task, which shows that a search of the store can find something.
const NO_SECRET: &str = "text-that-is-no-secret";

fn secrets() -> Value {
    json!({"token": HOOK_TOKEN, "authentication": {"scheme": "Bearer", "credentials": HOOK_CREDENTIALS}})
}

fn hooked(text: &str, config: Value) -> Value {
    let mut request = at_once(text);
    request["configuration"]["taskPushNotificationConfig"] = config;
    request
}

/// Gives a task one webhook with its message and one later, each through another node. `dump` reads the whole store.
async fn check_webhook_secrets([first, second]: [&Node; 2], dump: impl AsyncFn() -> Vec<u8>) {
    let (early, late) = (Webhook::start().await, Webhook::start().await);
    let mut worker = Peer::connect(first, Some(TOKEN), false).await;
    worker.start("w").await;
    rpc(first, "w", "SendMessage", hooked(NO_SECRET, with(secrets(), json!({"id": "early", "url": early.url})))).await;
    let given = worker.next(START).await;
    let config = with(secrets(), json!({"taskId": given["taskId"], "id": "late", "url": late.url}));
    assert_has(&rpc(second, "w", "CreateTaskPushNotificationConfig", config).await, secrets());

    let stored = dump().await;
    let stored = String::from_utf8_lossy(&stored);
    assert_eq!([NO_SECRET, HOOK_TOKEN, HOOK_CREDENTIALS].map(|text| stored.contains(text)), [true, false, false]);
    for (node, id) in [(second, "early"), (first, "late")] {
        let which = json!({"taskId": given["taskId"], "id": id});
        assert_has(&rpc(node, "w", "GetTaskPushNotificationConfig", which).await, secrets());
    }
    worker.call(about(FINISH, &given, json!({}))).await;
    for webhook in [early, late] {
        for (headers, _) in webhook.until_completed().await {
            assert_eq!(headers["x-a2a-notification-token"], HOOK_TOKEN);
            assert_eq!(headers["authorization"].to_str().unwrap(), format!("Bearer {HOOK_CREDENTIALS}"));
        }
    }
}

#[tokio::test]
async fn a_webhooks_secrets_are_posted_and_read_back_but_are_not_in_mongodb_in_plain() {
    let key = hex::encode(rand::random::<[u8; 32]>());
    let bed = Bed::start(2, &format!("--outbound-allow 127.0.0.1 --secret-key {key}")).await;
    let dump = async || {
        let mut bytes = Vec::new();
        for name in bed.db.list_collection_names().await.unwrap() {
            let mut documents = bed.db.collection::<RawDocumentBuf>(&name).find(doc! {}).await.unwrap();
            while let Some(document) = documents.try_next().await.unwrap() {
                bytes.extend_from_slice(document.as_bytes());
            }
        }
        bytes
    };
    check_webhook_secrets([&bed.nodes[0], &bed.nodes[1]], dump).await;
}

#[tokio::test]
async fn a_webhooks_secrets_are_posted_and_read_back_but_are_not_in_sqlite_in_plain() {
    let node = dev("").await;
    let files = ["data/a2a-router.sqlite", "data/a2a-router.sqlite-wal"].map(|name| node.folder().join(name));
    let dump = async || files.iter().flat_map(|file| std::fs::read(file).unwrap_or_default()).collect::<Vec<u8>>();
    check_webhook_secrets([&node; 2], dump).await;
}

#[tokio::test]
async fn a_cluster_with_no_key_takes_only_webhooks_with_no_secret() {
    let (bed, webhook) = (Bed::start(1, "--outbound-allow 127.0.0.1").await, Webhook::start().await);
    let (node, mut worker, plain) = (&bed.nodes[0], bed.agent(0, "w").await, json!({"url": webhook.url}));
    rpc(node, "w", "SendMessage", hooked("taken", plain.clone())).await;
    let given = worker.next(START).await;
    for field in ["token", "authentication"] {
        let mut config = plain.clone();
        config[field] = secrets()[field].clone();
        let calls = [
            ("SendMessage", hooked("refused", config.clone())),
            ("CreateTaskPushNotificationConfig", with(config, json!({"taskId": given["taskId"]}))),
        ];
        for (method, params) in calls {
            let answer = fetch(rpc_request(node, "w", TOKEN, method, params)).await.1;
            assert!(answer["error"].to_string().contains("A2A_SECRET_KEY"), "{method} with `{field}`: {answer}");
        }
    }
    assert_eq!(rpc(node, "w", "ListTasks", json!({})).await["totalSize"], 1);
    worker.call(about(FINISH, &given, json!({}))).await;
    webhook.until_completed().await;
}

#[tokio::test]
async fn writes_that_together_outgrow_a_command_of_mongodb_8_0_all_succeed() {
    const CHECKPOINTS: usize = 1000;
    let (mongo, redis) = (shared_mongo_8_0().await, Redis::start(None).await.unwrap());
    let bed = Bed::on(&mongo.uri(), redis, 1, router().args("serve")).await;
    register(&bed, "away").await;
    let (mut worker, mut boss) = (bed.agent(0, "worker").await, bed.peer(0).await);
    start_numbered(&mut boss, "worker", CHECKPOINTS, json!({})).await;
    let mut given = Vec::new();
    for _ in 0..CHECKPOINTS {
        given.push(worker.next(START).await);
    }
    let mut other = Peer::connect(&bed.nodes[0], Some(OTHER), false).await;
    other.start("other").await;

    // JSON takes six bytes for each of these characters, and two for a checkpoint's quotes.
    let (controls, checkpoint) = ("\u{1}".repeat(1_300_000), "c".repeat((16 << 10) - 2));
    let large = with(task("away", &controls), json!({"id": 1, "durable": true})).to_string();
    let start_large = async || {
        let mut caller = bed.peer(0).await;
        caller.send(&large).await;
        caller.answer(1).await
    };
    let store_checkpoints = async {
        let mut ids = Vec::new();
        for task in &given {
            ids.push(worker.request(about(UPDATE, task, json!({"checkpoint": checkpoint}))).await);
        }
        expect_acks(&mut worker, &ids).await;
    };
    let is_loaded = std::cell::Cell::new(true);
    let load = async {
        let (answers, ()) = tokio::join!(join_all([start_large(), start_large(), start_large()]), store_checkpoints);
        is_loaded.set(false);
        answers
    };
    let small_tasks = async {
        while is_loaded.get() {
            let small = other.call(task("other", "small")).await;
            other.next(START).await;
            other.call(about(FINISH, &small, json!({}))).await;
            other.unread.clear();
        }
    };
    let (answers, ()) = tokio::join!(load, small_tasks);

    for answer in answers {
        assert_eq!(answer["type"], "ack", "{answer}");
        let task = rpc(&bed.nodes[0], "away", "GetTask", json!({"id": answer["taskId"]})).await;
        assert!(task["history"][0]["parts"][0]["text"] == controls);
    }
    for task in [&given[0], &given[CHECKPOINTS - 1]] {
        boss.call(about(CANCEL, task, json!({}))).await;
        assert!(worker.next(CANCEL).await["checkpoint"] == checkpoint);
    }
}
