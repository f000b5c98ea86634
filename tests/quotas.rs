//! Quotas. The rates here are so low that no test depends on how quickly it runs.

use crate::{
    a2a::{at_once, rpc_request},
    harness::{programs::*, *},
};

#[tokio::test]
async fn a_users_messages_are_counted_across_nodes_and_other_users_go_on() {
    let bed = Bed::start(2, "--quota-messages-per-s 0.001").await;
    run(bed.admin("quota user other --messages-per-s 1000")).await;
    let (mut here, mut there) = (bed.agent(0, "here").await, bed.agent(1, "there").await);
    let burst: Vec<_> = (0..10).map(|number| direct("here", "there", number)).collect();
    for message in burst {
        futures_util::SinkExt::feed(&mut here.socket, message.to_string().into()).await.unwrap();
    }
    here.send(direct("here", "there", "last")).await;
    let mut refused = 0;
    while refused < 10 {
        let error = here.next("error").await;
        assert!(error["code"] == "quota_exceeded" && error["retryAfterMs"].as_u64() > Some(900_000), "{error}");
        refused += error["count"].as_u64().unwrap();
    }
    assert_eq!((refused, &there.next(DIRECT).await["text"]), (10, &json!("0")));
    // If the other node lets one more through before it hears of the first, it is in debt for both.
    let is_counted = |answer: &Value, passed: u64| answer["retryAfterMs"].as_u64() > Some(900_000 + passed * 1_000_000);
    let (began, mut passed) = (std::time::Instant::now(), 0);
    loop {
        match there.ask(direct("there", "here", "hi")).await {
            answer if answer["type"] == "ack" => passed += 1,
            answer if is_counted(&answer, passed) => break,
            answer => assert!(began.elapsed() < PATIENCE, "{answer}"),
        }
    }

    let mut other = Peer::connect(&bed.nodes[0], Some(OTHER), false).await;
    other.start("free").await;
    for _ in 0..50 {
        other.call_with_retry(direct("free", "there", "flows")).await;
    }
    bed.audited(json!({"action": "message", "outcome": "quota_exceeded", "agent": "here"})).await;
}

#[tokio::test]
async fn past_its_calls_a_user_is_told_when_to_retry_and_can_still_answer_and_register_again() {
    let bed = Bed::start(2, "").await;
    let mut worker = bed.agent(0, "w").await;
    let given = worker.call(task("w", "work")).await;
    run(bed.admin("quota user user-001 --calls-per-s 0.001")).await;
    worker.until_refused(json!({"type": "channel.connect"}), "quota_exceeded").await;
    let call = async || rpc_request(&bed.nodes[1], "w", TOKEN, "ListTasks", json!({})).send().await.unwrap();
    eventually("the other node refuses too", async || call().await.status() == 429).await;
    assert!(call().await.headers()["retry-after"].to_str().unwrap().parse::<u32>().unwrap() > 900);
    for path in ["/a2a/w/tasks", "/v1/projects/p/locations/l/agents", "/api/agent/directory"] {
        assert_eq!(
            (get(&bed.nodes[1], path, Some(TOKEN)).await.0, get(&bed.nodes[1], path, Some(OTHER)).await.0),
            (429, 200),
            "{path}"
        );
    }
    let mut again = bed.peer(1).await;
    again.start_with(json!({"id": "w", "name": "W"}), &[&given["taskId"]]).await;
    again.call(about(FINISH, &given, json!({"result": "done"}))).await;
    again.refused(json!({"type": "agent.start", "agent": {"id": "new", "name": "N"}}), "quota_exceeded").await;
}

#[tokio::test]
async fn an_agent_has_a_rate_and_a_user_has_only_so_many_agents() {
    let bed = Bed::start(2, "--quota-agents 3").await;
    let (mut peer, mut asked) = (bed.peer(0).await, Vec::new());
    for number in 0..20 {
        asked.push(
            peer.request(json!({"type": "agent.start", "agent": {"id": format!("a{number}"), "name": "A"}})).await,
        );
    }
    let mut started = Vec::new();
    for id in asked {
        started.extend(peer.answer(id).await["agentId"].as_str().map(str::to_owned));
    }
    assert_eq!(started.len(), 3);
    let (mut elsewhere, late) =
        (bed.peer(1).await, json!({"type": "agent.start", "agent": {"id": "late", "name": "L"}}));
    elsewhere.refused(late.clone(), "quota_exceeded").await;
    peer.call(json!({"type": "agent.remove", "target": started[0]})).await;
    elsewhere.call(late).await;

    run(bed.admin("quota agent late --per-s 0.001")).await;
    peer.until_refused(task("late", "work"), "quota_exceeded").await;
    peer.refused(direct(&started[1], "late", "hi"), "quota_exceeded").await;
    assert_eq!(fetch(rpc_request(&bed.nodes[0], "late", OTHER, "SendMessage", at_once("work"))).await.0, 429);
    peer.call(task(&started[1], "another agent")).await;
    run(bed.admin("quota agent late")).await;
    peer.call_with_retry(task("late", "work")).await;
}
