//! Tasks outlive sockets and nodes.

use crate::{
    a2a::{message, rpc},
    harness::*,
    tasks::chunk,
};

#[tokio::test]
async fn a_returning_agent_keeps_what_it_is_running_and_gets_the_rest_again() {
    let mut bed = Bed::start(2, "").await;
    let (mut boss, mut worker) = (bed.peer(0).await, bed.agent(1, "worker").await);
    let mut given = Vec::new();
    for text in ["kept", "lost", "cancelled"] {
        boss.call(task("worker", text)).await;
        given.push(worker.next(START).await);
        worker.call(chunk(given.last().unwrap(), "one ")).await;
    }
    bed.nodes[1].kill();
    boss.call(about(CANCEL, &given[2], json!({}))).await;

    let mut worker = bed.peer(0).await;
    worker.start_with(json!({"id": "worker", "name": "W"}), &[&given[0]["taskId"], &given[2]["taskId"]]).await;
    assert_has(&worker.next(START).await, json!({"task": "lost", "taskId": given[1]["taskId"], "attempt": 2}));
    assert_eq!(worker.next(CANCEL).await["taskId"], given[2]["taskId"]);
    worker.refused(about(FINISH, &given[1], json!({"attempt": 1})), "stale_attempt").await;
    worker.call(chunk(&given[1], "one ")).await;
    for (task, attempt) in given.iter().zip([1, 2]) {
        for _ in 0..2 {
            worker.call(with(chunk(task, "two"), json!({"attempt": attempt, "sequence": 7}))).await;
        }
        worker.call(about(FINISH, task, json!({"attempt": attempt}))).await;
        assert_eq!(
            boss.frame(|end| end["type"] == FINISH && end["taskId"] == task["taskId"]).await["result"],
            "one two"
        );
    }
    assert_eq!(worker.count(START), 0);
    assert_eq!(boss.frame(|update| update["attempt"] == 2).await["discardedArtifacts"], json!(["draft"]));
}

#[tokio::test]
async fn a_requester_that_comes_back_gets_what_it_missed() {
    let mut bed = Bed::start(2, "").await;
    let (mut worker, mut boss) = (bed.agent(0, "worker").await, bed.agent(1, "boss").await);
    let mut given = Vec::new();
    for text in ["ends", "asks"] {
        given.push(boss.call(with(task("worker", text), json!({"from": "boss"}))).await);
        worker.next(START).await;
    }
    bed.nodes[1].kill();
    worker.call(about(FINISH, &given[0], json!({"result": "missed"}))).await;
    worker.call(about(UPDATE, &given[1], json!({"state": "TASK_STATE_INPUT_REQUIRED", "text": "which?"}))).await;

    let mut boss = bed.agent(0, "boss").await;
    assert_has(&boss.next(FINISH).await, json!({"to": "boss", "taskId": given[0]["taskId"], "result": "missed"}));
    assert_has(&boss.next(UPDATE).await, json!({"taskId": given[1]["taskId"], "text": "which?"}));
    worker.call(about(FINISH, &given[1], json!({"result": "later"}))).await;
    assert_eq!(boss.next(FINISH).await["result"], "later");
    boss.call(json!({"type": "channel.connect"})).await;
    let (tasks, owed) =
        (bed.db.collection::<mongodb::bson::Document>("a2a_tasks"), mongodb::bson::doc! {"owedTo": {"$exists": true}});
    eventually("nothing is owed once it has been read", async || {
        tasks.count_documents(owed.clone()).await.unwrap() == 0
    })
    .await;
}

#[tokio::test]
async fn an_agent_that_stays_away_fails_its_tasks_but_for_the_durable_ones() {
    let bed = Bed::start(2, "--task-grace 1s").await;
    let (mut boss, mut worker) = (bed.peer(0).await, bed.agent(1, "worker").await);
    boss.call(task("worker", "plain")).await;
    worker.next(START).await;
    drop(worker);
    bed.until_entry(0, "worker", "status", "down").await;
    let patient = boss.call(with(task("worker", "patient"), json!({"durable": true}))).await;
    assert_has(
        &boss.next(FINISH).await,
        json!({"state": "TASK_STATE_FAILED", "error": "agent `worker` was offline for more than 1s"}),
    );
    assert_has(&bed.agent(0, "worker").await.next(START).await, json!({"taskId": patient["taskId"], "attempt": 1}));
}

#[tokio::test]
async fn a_task_that_keeps_killing_its_agent_uses_up_its_attempts() {
    let bed = Bed::start(1, "").await;
    let (mut boss, mut worker) = (bed.peer(0).await, bed.agent(0, "worker").await);
    boss.call(task("worker", "poison")).await;
    for attempt in 1..=5 {
        assert_eq!(worker.next(START).await["attempt"], attempt);
        worker = bed.agent(0, "worker").await;
    }
    assert_has(
        &boss.next(FINISH).await,
        json!({"state": "TASK_STATE_FAILED", "error": "the task used up its 5 attempts"}),
    );
}

#[tokio::test]
async fn replicas_share_the_work_and_take_over_from_one_that_dies() {
    let mut bed = Bed::start(3, "").await;
    let pool = json!({"id": "pool", "name": "Pool", "shared": true});
    let (mut boss, mut stays, mut dies) =
        (bed.peer(0).await, bed.agent_with(1, pool.clone()).await, bed.agent_with(2, pool).await);
    assert_eq!(bed.entry(0, "pool").await["replicas"], 2);
    for number in 0..2 {
        boss.call(task("pool", number)).await;
    }
    let (kept, moved) = (stays.next(START).await, dies.next(START).await);
    boss.call(about(START, &moved, json!({"task": "and this"}))).await;
    assert_eq!(dies.next(START).await["task"], "and this");

    bed.nodes[2].kill();
    for text in [moved["task"].clone(), json!("and this")] {
        assert_has(&stays.next(START).await, json!({"taskId": moved["taskId"], "task": text, "attempt": 2}));
    }
    for given in [kept, moved] {
        stays.call(about(FINISH, &given, json!({}))).await;
        assert_eq!(boss.next(FINISH).await["state"], "TASK_STATE_COMPLETED");
    }
}

#[tokio::test]
async fn a_finish_with_no_id_right_behind_the_start_is_for_the_running_task() {
    let bed = Bed::start(2, "").await;
    let (mut boss, mut worker) = (bed.peer(0).await, bed.agent(1, "worker").await);
    boss.call(task("worker", "long")).await;
    let (given, mut worker) = (worker.next(START).await, bed.peer(0).await);
    worker
        .send(json!({"type": "agent.start", "agent": {"id": "worker", "name": "W"}, "running": [given["taskId"]]}))
        .await;
    assert_eq!(
        worker.call(json!({"type": FINISH, "target": "worker", "result": "done"})).await["taskId"],
        given["taskId"]
    );
    assert_eq!(boss.next(FINISH).await["result"], "done");
}

#[tokio::test]
async fn a_later_turn_comes_again_with_its_history_and_its_retry_is_known_while_the_agent_is_down() {
    let bed = Bed::start(1, "").await;
    let (mut boss, mut worker) = (bed.peer(0).await, bed.agent(0, "worker").await);
    let given = boss.call(task("worker", "report")).await;
    worker.next(START).await;
    worker.call(about(UPDATE, &given, json!({"state": "TASK_STATE_INPUT_REQUIRED", "text": "which year?"}))).await;
    let answer = about(START, &given, json!({"task": "2024", "idempotencyKey": "k"}));
    boss.call(answer.clone()).await;
    worker.next(START).await;
    worker.call(json!({"type": "agent.stop", "target": "worker"})).await;
    assert_eq!(boss.call(answer).await["duplicate"], true);

    worker.start("worker").await;
    let again = worker.next(START).await;
    assert_has(&again, json!({"task": "2024", "attempt": 2}));
    assert_eq!(each(&again["history"], "parts"), json!([[{"text": "report"}], [{"text": "which year?"}]]));
}

#[tokio::test]
async fn replicas_that_race_for_a_backlog_never_take_a_task_from_each_other() {
    let bed = Bed::start(2, "").await;
    let (mut boss, pool) = (bed.peer(0).await, json!({"id": "pool", "name": "Pool", "shared": true}));
    drop(bed.agent_with(1, pool.clone()).await);
    bed.until_entry(0, "pool", "status", "down").await;
    for number in 0..200 {
        boss.request(with(task("pool", number), json!({"durable": true}))).await;
    }
    boss.answer(200).await;
    let _replicas = futures_util::future::join_all((0..8).map(|number| bed.agent_with(number % 2, pool.clone()))).await;
    let tasks = bed.db.collection::<mongodb::bson::Document>("a2a_tasks");
    let taken_once = mongodb::bson::doc! {"state": "TASK_STATE_WORKING", "version": 2};
    eventually("each is taken once", async || tasks.count_documents(taken_once.clone()).await.unwrap() == 200).await;
}

#[tokio::test]
async fn a_take_that_lands_after_its_node_gave_it_up_is_still_delivered() {
    let bed = Bed::start(1, "").await;
    let mut worker = bed.agent(0, "worker").await;
    let id = worker.call(task("worker", "work")).await["taskId"].as_str().unwrap().to_owned();
    worker.next(START).await;
    // The same write under another id, of which the node has heard nothing.
    let tasks = bed.db.collection::<mongodb::bson::Document>("a2a_tasks");
    let mut late = tasks.find_one(mongodb::bson::doc! {}).await.unwrap().unwrap();
    for field in ["_id", "header"] {
        late.insert(field, late.get_str(field).unwrap().replace(&id, "late"));
    }
    tasks.insert_one(late).await.unwrap();
    assert_has(&worker.next(START).await, json!({"taskId": "late", "attempt": 2}));
}

#[tokio::test]
async fn a_replica_that_resumes_an_old_attempt_is_given_the_task_anew() {
    let bed = Bed::start(1, "--task-grace 1s").await;
    let (mut boss, pool) = (bed.peer(0).await, json!({"id": "pool", "name": "Pool", "shared": true}));
    let mut first = bed.agent_with(0, pool.clone()).await;
    boss.call(with(task("pool", "work"), json!({"durable": true}))).await;
    let (given, mut second) = (first.next(START).await, bed.agent_with(0, pool.clone()).await);
    drop(first);
    assert_eq!(second.next(START).await["attempt"], 2);
    drop(second);
    bed.until_entry(0, "pool", "status", "down").await;

    let mut first = bed.peer(0).await;
    first.start_with(pool, &[&given["taskId"]]).await;
    first.refused(about(FINISH, &given, json!({"attempt": 1})), "stale_attempt").await;
    assert_has(&first.next(START).await, json!({"taskId": given["taskId"], "attempt": 3}));
}

#[tokio::test]
async fn a_blocking_call_is_known_on_every_node_as_soon_as_its_agent_has_it() {
    let bed = Bed::start(3, "").await;
    let (mut worker, mut colleague) = (bed.agent(1, "worker").await, bed.peer(2).await);
    for number in 0..20 {
        let work = async {
            let given = worker.next(START).await;
            let through = if number % 2 == 0 { &mut colleague } else { &mut worker };
            through.call(about(FINISH, &given, json!({"result": "done"}))).await;
            given
        };
        let (answer, given) = tokio::join!(rpc(&bed.nodes[0], "worker", "SendMessage", message("work")), work);
        assert_eq!(
            [&answer["task"]["id"], &answer["task"]["status"]["state"]],
            [&given["taskId"], &json!("TASK_STATE_COMPLETED")]
        );
        assert_eq!(rpc(&bed.nodes[2], "worker", "GetTask", json!({"id": given["taskId"]})).await, answer["task"]);
    }
}

#[tokio::test]
async fn a_blocking_call_outlives_the_node_that_has_just_handed_it_over() {
    let mut bed = Bed::start(2, "").await;
    let (mut worker, mut doomed) = (bed.agent(1, "worker").await, bed.nodes.remove(1));
    let work = async {
        let given = worker.next(START).await;
        doomed.kill();
        let mut worker = bed.agent(0, "worker").await;
        let again = worker.next(START).await;
        assert_has(&again, json!({"taskId": given["taskId"], "attempt": 2}));
        worker.call(about(FINISH, &again, json!({"attempt": 2}))).await;
    };
    let (answer, ()) = tokio::join!(rpc(&bed.nodes[0], "worker", "SendMessage", message("work")), work);
    assert_eq!(answer["task"]["status"]["state"], "TASK_STATE_COMPLETED");
}
