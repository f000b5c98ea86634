//! Tasks on a cluster that is well.

use crate::harness::*;

pub fn chunk(given: &Value, text: &str) -> Value {
    about(UPDATE, given, json!({"artifact": {"artifactId": "draft", "parts": [{"text": text}]}, "append": true}))
}

#[tokio::test]
async fn a_watcher_on_a_third_node_gets_a_snapshot_and_then_every_event_once() {
    let bed = Bed::start(3, "").await;
    let (mut boss, mut worker, mut watcher) =
        (bed.agent(0, "boss").await, bed.agent(1, "worker").await, bed.peer(2).await);
    boss.call(with(task("worker", "write"), json!({"from": "boss"}))).await;
    let given = worker.next(START).await;
    assert_eq!(given["caller"], json!({"userId": "user-001", "agentId": "boss"}));
    let words: Vec<_> = (0..600).map(|number| format!("{number} ")).collect();
    for word in &words[..300] {
        worker.request(chunk(&given, word)).await;
    }
    let watching = watcher.call(about(WATCH, &given, json!({}))).await;
    for word in &words[300..] {
        worker.request(chunk(&given, word)).await;
    }
    worker.call(about(FINISH, &given, json!({}))).await;

    let joined = watching["task"]["artifacts"][0]["parts"][0]["text"].as_str().unwrap_or_default();
    let mut seen: Vec<_> = joined.split_inclusive(' ').map(Value::from).collect();
    for event in watching["event"].as_u64().unwrap() + 1..=603 {
        let update = watcher.next(UPDATE).await;
        assert_eq!(update["event"], event);
        seen.extend(update.pointer("/artifact/parts/0/text").cloned());
    }
    assert_eq!(seen, words);
    for peer in [&mut watcher, &mut boss] {
        assert_has(&peer.next(FINISH).await, json!({"state": "TASK_STATE_COMPLETED", "result": words.concat()}));
    }
    assert_eq!((watcher.count(UPDATE), boss.count(UPDATE)), (0, 603));

    let earlier = watcher.call(about(WATCH, &given, json!({"after": 601}))).await;
    assert_eq!(earlier["task"]["status"]["state"], "TASK_STATE_WORKING");
    assert_has(&watcher.next(UPDATE).await, json!({"event": 602, "append": true}));
}

#[tokio::test]
async fn a_question_is_answered_by_a_follow_up_from_another_node() {
    let bed = Bed::start(2, "").await;
    let (mut boss, mut worker) = (bed.peer(0).await, bed.agent(1, "worker").await);
    boss.call(with(task("worker", "book a trip"), json!({"contextId": "trip"}))).await;
    let given = worker.next(START).await;
    worker.call(about(UPDATE, &given, json!({"state": "TASK_STATE_INPUT_REQUIRED", "text": "where to?"}))).await;
    assert_eq!(boss.frame(|update| update["state"] == "TASK_STATE_INPUT_REQUIRED").await["text"], "where to?");

    for duplicate in [Value::Null, true.into()] {
        let answer = about(START, &given, json!({"task": "Lima", "idempotencyKey": "k"}));
        assert_eq!(bed.peer(1).await.call(answer).await["duplicate"], duplicate);
    }
    assert_has(
        &worker.next(START).await,
        json!({"taskId": given["taskId"], "contextId": "trip", "task": "Lima", "attempt": 1}),
    );
    worker.call(json!({"type": FINISH, "target": "worker", "result": {"seat": 12}})).await;
    assert_eq!(boss.next(FINISH).await["result"], json!({"seat": 12}));
    let history = boss.call(about(WATCH, &given, json!({}))).await["task"]["history"].clone();
    assert_eq!(
        each(&history, "parts"),
        json!([[{"text": "book a trip"}], [{"text": "where to?"}], [{"text": "Lima"}]])
    );
    boss.refused(about(START, &given, json!({"task": "and back"})), "task_ended").await;

    let mut other = Peer::connect(&bed.nodes[0], Some(OTHER), false).await;
    for context in [json!("trip"), boss.call(task("worker", "new")).await["contextId"].clone()] {
        other.refused(with(task("worker", "what did they say?"), json!({"contextId": context})), "forbidden").await;
    }
}

#[tokio::test]
async fn a_finish_with_no_id_is_never_a_guess() {
    let bed = Bed::start(2, "").await;
    let (mut boss, mut worker, finish) =
        (bed.peer(0).await, bed.agent(1, "worker").await, json!({"type": FINISH, "target": "worker", "result": "r"}));
    assert_eq!(worker.call(finish.clone()).await["taskId"], Value::Null);

    let first = boss.call(task("worker", "first")).await;
    worker.next(START).await;
    boss.call(about(CANCEL, &first, json!({}))).await;
    assert_eq!(worker.next(CANCEL).await, json!({"type": CANCEL, "target": "worker", "taskId": first["taskId"]}));
    let second = boss.call(task("worker", "second")).await;
    worker.next(START).await;
    worker.refused(finish.clone(), "ambiguous_task").await;

    for _ in 0..2 {
        assert_eq!(worker.call(about(FINISH, &first, json!({"result": "late"}))).await["state"], "TASK_STATE_CANCELED");
    }
    assert_has(&boss.call(finish).await, json!({"taskId": second["taskId"], "state": "TASK_STATE_COMPLETED"}));
    boss.refused(about(CANCEL, &second, json!({})), "task_ended").await;
}

#[tokio::test]
async fn a_bare_reply_is_only_for_the_first_answer() {
    let node = dev("").await;
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    peer.start("a").await;
    let reply = |given| about("a2a.task.reply", given, json!({"message": {"parts": [{"text": "pong"}]}}));
    let (quick, slow) = (peer.call(task("a", "ping")).await, peer.call(task("a", "ping")).await);
    peer.call(reply(&quick)).await;
    assert_has(&peer.next(FINISH).await, json!({"state": "TASK_STATE_COMPLETED", "result": "pong"}));
    peer.call(about(UPDATE, &slow, json!({"text": "thinking"}))).await;
    peer.refused(reply(&slow), "invalid_command").await;
}

#[tokio::test]
async fn a_key_starts_a_task_once() {
    let bed = Bed::start(2, "").await;
    let (mut worker, keyed) =
        (bed.agent(0, "worker").await, with(task("worker", "once"), json!({"idempotencyKey": "k"})));
    let (mut one, mut other) = (bed.peer(0).await, bed.peer(1).await);
    let (first, second) = tokio::join!(one.call(keyed.clone()), other.call(keyed));
    assert_eq!(first["taskId"], second["taskId"]);
    worker.next(START).await;
    worker.call(about(FINISH, &first, json!({"result": "done"}))).await;
    assert_eq!(
        [one.next(FINISH).await["result"].clone(), other.next(FINISH).await["result"].clone()],
        ["done", "done"]
    );
    assert_eq!(worker.count(START), 0);
}

#[tokio::test]
async fn further_tasks_wait_their_turn() {
    let bed = Bed::start(2, "").await;
    let (mut boss, mut worker) =
        (bed.peer(0).await, bed.agent_with(1, json!({"id": "w", "name": "W", "maxConcurrentTasks": 2})).await);
    let mut started = Vec::new();
    for number in 0..5 {
        started.push(boss.call(task("w", number)).await);
    }
    boss.call(
        json!({"type": "a2a.resource.deliver", "target": "w", "resource": {"kind": "text", "content": "behind them"}}),
    )
    .await;
    worker.next("a2a.resource.deliver").await;
    assert_eq!(worker.count(START), 2);
    assert_eq!(
        boss.call(about(WATCH, &started[2], json!({}))).await["task"]["status"]["state"],
        "TASK_STATE_SUBMITTED"
    );
    for number in 0..5 {
        let given = worker.next(START).await;
        assert_eq!(given["task"], number.to_string());
        assert!(worker.count(START) <= 1);
        worker.call(about(FINISH, &given, json!({}))).await;
    }
}

#[tokio::test]
async fn a_task_with_no_update_times_out_and_its_agent_is_told() {
    let bed = Bed::start(2, "").await;
    let (mut boss, mut worker) = (bed.peer(0).await, bed.agent(1, "worker").await);
    boss.call(with(task("worker", "slow"), json!({"timeoutMs": 3000}))).await;
    let end = boss.next(FINISH).await;
    assert!(end["state"] == "TASK_STATE_FAILED" && end["error"].as_str().unwrap().contains("timed out"), "{end}");
    assert_eq!(worker.next(CANCEL).await["taskId"], end["taskId"]);
}

#[tokio::test]
async fn a_task_may_outgrow_a_mongodb_document() {
    let bed = Bed::start(1, "").await;
    let (mut worker, part) = (bed.agent(0, "worker").await, "x".repeat(6 << 20));
    let given = bed.peer(0).await.call(task("worker", "large")).await;
    for _ in 0..3 {
        worker.call(chunk(&given, &part)).await;
    }
    let snapshot = worker.call(about(WATCH, &given, json!({}))).await;
    assert!(each(&snapshot["task"]["artifacts"][0]["parts"], "text") == json!([part, part, part]));
}

#[tokio::test]
async fn a_task_from_a_socket_can_carry_a_file() {
    let (node, file) = (dev("").await, json!({"raw": "aGk=", "filename": "a.bin"}));
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    peer.start("w").await;
    for faulty in [json!({}), json!({"raw": "plain text!"})] {
        peer.refused(with(task("w", "read"), json!({"parts": [faulty]})), "invalid_command").await;
    }
    peer.call(with(task("w", "read"), json!({"parts": [file]}))).await;
    assert_eq!(peer.next(START).await["message"]["parts"], json!([{"text": "read"}, file]));
}
