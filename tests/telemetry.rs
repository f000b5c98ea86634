//! Traces across nodes, metrics and logs.

use axum::{Router, http::HeaderMap};
use testbed::{Node, Redis, free_port};

use crate::{
    a2a::{message, rpc_request},
    harness::{collector::Collector, programs::*, *},
    outbound::serve,
};

const CALLER: &str = "00f067aa0ba902b7";

fn traceparent(flags: &str) -> String {
    format!("00-{:032x}-{CALLER}-{flags}", rand::random::<u128>())
}

fn traced(command: Value, traceparent: impl serde::Serialize) -> Value {
    with(command, json!({"traceparent": traceparent}))
}

/// n0 exports over HTTP, and n1 over gRPC.
async fn bed(args: &str) -> (Bed, Collector) {
    let collector = Collector::start().await;
    let launch = collector.of(router().args("serve --outbound-allow 127.0.0.1").args(args));
    let mut bed = Bed::on(&shared_mongo().await.uri(), Redis::start(None).await.unwrap(), 1, launch).await;
    bed.launch = bed.launch.clone().env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    bed.add_node().await;
    (bed, collector)
}

#[tokio::test]
async fn a_task_that_is_delegated_across_three_agents_and_two_nodes_is_one_trace() {
    let (bed, collector) = bed("").await;
    let (mut one, mut two, mut three) =
        (bed.agent(1, "one").await, bed.agent(0, "two").await, bed.agent(1, "three").await);
    let call = rpc_request(&bed.nodes[0], "one", TOKEN, "SendMessage", message("MARK"))
        .header("traceparent", traceparent("01"));
    let call = tokio::spawn(fetch(call));
    let delegate =
        |given: &Value, to| traced(with(task(to, "MARK"), json!({"from": given["target"]})), &given["traceparent"]);
    let first = one.next(START).await;
    one.call(delegate(&first, "two")).await;
    let second = two.next(START).await;
    two.call(delegate(&second, "three")).await;
    let third = three.next(START).await;
    three.call(about(FINISH, &third, json!({"error": "MARK"}))).await;
    let result = two.next(FINISH).await;
    two.call(about(FINISH, &second, json!({"result": "MARK"}))).await;
    one.call(about(FINISH, &first, json!({"result": "MARK"}))).await;
    assert_eq!(call.await.unwrap().0, 200);

    let there = [
        "n0: SendMessage",
        "n1: invoke_agent one",
        "n1: deliver one",
        "n1: a2a.processing.start",
        "n0: invoke_agent two",
        "n0: deliver two",
        "n0: a2a.processing.start",
        "n1: invoke_agent three",
        "n1: deliver three",
    ];
    assert_eq!(collector.path(CALLER, &third["traceparent"]).await, there);
    assert_eq!(collector.path(CALLER, &result["traceparent"]).await, [&there[..8], &["n0: deliver two"]].concat());
    let failed = collector.span(|span| span["name"] == "invoke_agent three").await;
    assert_has(
        &failed,
        json!({"failed": true, "a2a.caller": "two", "gen_ai.agent.id": "three", "service.name": "a2a-router"}),
    );
    let sent = collector.span(|span| span["name"] == "send three").await;
    assert_has(&sent, json!({"parent": failed["id"], "messaging.system": "redis", "service.instance.id": "n0"}));
    until_printed(&bed.nodes[1], failed["trace"].as_str().unwrap()).await;
    assert!(collector.all().iter().all(|span| span["events"] == 0 && !span.to_string().contains("MARK")));
}

#[tokio::test]
async fn messages_follow_their_senders_flag_or_else_the_ratio() {
    let (bed, collector) = bed("--trace-messages 1").await;
    let (mut from, mut to) = (bed.agent(0, "from").await, bed.agent(1, "to").await);
    let (kept, dropped) = (traceparent("01"), traceparent("00"));
    let resource =
        json!({"type": "a2a.resource.deliver", "target": "to", "resource": {"kind": "text", "content": "x"}});
    for command in
        [direct("from", "to", 0), traced(direct("from", "to", 1), &kept), traced(direct("from", "to", 2), &dropped)]
    {
        futures_util::SinkExt::feed(&mut from.socket, command.to_string().into()).await.unwrap();
    }
    from.call(traced(resource, &kept)).await;
    let way = ["n0: send to", "n1: deliver to"];
    assert_eq!(collector.path("", &to.next(DIRECT).await["traceparent"]).await, way);
    assert_eq!(collector.path(CALLER, &to.next(DIRECT).await["traceparent"]).await, way);
    assert_has(&to.next(DIRECT).await, json!({"text": "2", "traceparent": dropped}));
    assert_eq!(collector.path(CALLER, &to.next("a2a.resource.deliver").await["traceparent"]).await[1..], way);
}

#[tokio::test]
async fn a_trace_reaches_the_decision_agent_remote_agents_and_webhooks() {
    let (bed, collector) = bed("").await;
    let (heard, mut hearing) = tokio::sync::mpsc::channel(100);
    let server = Router::new().fallback(async move |uri: axum::http::Uri, headers: HeaderMap| {
        _ = heard.try_send((uri.path().to_owned(), json!(headers["traceparent"].to_str().unwrap())));
        json!({"jsonrpc": "2.0", "id": 1, "result": {"kind": "message", "messageId": "m", "role": "agent", "parts": [{"kind": "text", "text": "ok"}]}}).to_string()
    });
    let url = format!("http://127.0.0.1:{}", serve("127.0.0.1", server).await);
    registry(
        &bed.nodes[0],
        TOKEN,
        "POST services?serviceId=far",
        json!({"agentSpec": {"content": {"name": "Far", "url": url}}}),
    )
    .await;
    let hooked =
        with(message("hi"), json!({"configuration": {"taskPushNotificationConfig": {"url": format!("{url}/hook")}}}));
    fetch(rpc_request(&bed.nodes[1], "far", TOKEN, "SendMessage", hooked)).await;
    let mut ends = std::collections::BTreeMap::new();
    while ends.len() < 2 {
        let (path, traceparent) = tokio::time::timeout(PATIENCE, hearing.recv()).await.unwrap().unwrap();
        ends.insert(path, collector.path("", &traceparent).await.join(", "));
    }
    assert_eq!(ends["/"], "n1: SendMessage, n0: invoke_agent far, n0: deliver far");
    assert_eq!(ends["/hook"], "n1: SendMessage, n0: invoke_agent far, n1: POST webhook");

    fetch(rpc_request(&bed.nodes[1], "decision-agent", TOKEN, "SendMessage", message("a project"))).await;
    let asked = collector.span(|span| span["name"] == "invoke_agent decision-agent").await;
    assert_eq!(
        collector.span(|span| span["parent"] == asked["id"] && span["name"] == "rank").await["service.instance.id"],
        "n0"
    );
}

#[tokio::test]
async fn a_node_counts_its_work_and_logs_json_while_its_collector_is_away() {
    let (port, away) = (free_port(), format!("http://127.0.0.1:{}", free_port()));
    let launch = router()
        .args(&format!("dev --log-format json --metrics-listen 127.0.0.1:{port}"))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", away);
    let mut node = Node::start(launch, free_port()).await.unwrap();
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    peer.start("MARK").await;
    peer.call(direct("MARK", "MARK", "MARK")).await;
    peer.refused(task("nobody", "MARK"), "unknown_agent").await;
    let given = peer.call(task("MARK", "work")).await;
    peer.call(about(FINISH, &given, json!({"error": "MARK"}))).await;
    let metrics = http().get(format!("http://127.0.0.1:{port}/metrics")).send().await.unwrap().text().await.unwrap();
    let expected = r#"sockets 1,agents{scope="local"} 1,messages_total 1,errors_total{code="unknown_agent"} 1,errors_total{code="blocked"} 0,tasks_started_total 1,tasks_ended_total{state="failed"} 1,task_duration_seconds_count 1,leader 1,ready 1"#;
    assert!(
        expected.split(',').all(|line| metrics.contains(&format!("\na2a_{line}\n"))) && !metrics.contains("MARK"),
        "{metrics}"
    );
    assert_eq!(get(&node, "/metrics", None).await.0, 404);
    let trace = &peer.next(START).await["traceparent"].as_str().unwrap()[3..35].to_owned();
    assert!(
        lines(&node.log()).iter().any(|line| line["message"] == "a task has failed" && line["trace_id"] == *trace),
        "{}",
        node.log()
    );

    let health = || router().args(&format!("health --listen 0.0.0.0:{}", node.port));
    let (while_up, once_down) = (run(health()).await, health());
    drop(peer);
    node.terminate();
    assert!(
        while_up == "ready\n"
            && node.exit().await.unwrap().success()
            && fail(once_down).await.contains("nothing answers")
    );
}
