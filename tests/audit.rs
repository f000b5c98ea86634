//! The audit trail.

use crate::harness::{programs::*, *};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[tokio::test]
async fn it_says_who_did_what_to_whom_and_can_be_filtered_followed_and_exported() {
    let mut bed = Bed::start(2, "").await;
    let following = bed.admin("audit --follow --action task").spawn().unwrap();
    let (mut worker, mut other) = (bed.agent(0, "w").await, Peer::connect(&bed.nodes[1], Some(OTHER), false).await);
    let traced = |command| with(command, json!({"traceparent": format!("00-{TRACE}-00f067aa0ba902b7-01")}));
    other.start("=SUM(A1)").await;
    for number in 0..25 {
        other.send(direct("=SUM(A1)", "w", number)).await;
    }
    let given = other.call(traced(with(task("w", "work"), json!({"from": "=SUM(A1)"})))).await;
    worker.call(about(FINISH, &given, json!({}))).await;
    other.refused(traced(json!({"type": "agent.remove", "target": "w"})), "forbidden").await;
    run(bed.admin("user add ana")).await;
    bed.nodes[1].terminate();
    other.closed().await;

    let by_other = |more| with(json!({"user": "other", "target": "agents/w"}), more);
    for entry in [
        json!({"action": "agent.start", "user": "user-001", "target": "agents/w", "node": "n0", "outcome": "ok"}),
        by_other(json!({"action": "message", "agent": "=SUM(A1)", "count": 25, "node": "n1"})),
        by_other(json!({"action": "task.start", "taskId": given["taskId"], "traceId": TRACE})),
        by_other(json!({"action": "task.end", "outcome": "completed", "traceId": TRACE})),
        by_other(json!({"action": "manage", "outcome": "forbidden", "traceId": TRACE})),
        json!({"action": "user.add", "target": "users/ana"}),
    ] {
        bed.audited(entry).await;
    }
    until_printed(&following, "task.end").await;
    assert_eq!(following.log().lines().count(), 2, "{}", following.log());
    let actions =
        async |args: &str| each(&json!(lines(&run(bed.admin(&format!("audit --json {args}"))).await)), "action");
    assert_eq!(actions("--user other --outcome forbidden --target w").await, json!(["manage"]));
    assert_eq!(actions("--action task -n 1").await, json!(["task.end"]));
    assert_eq!(actions("--until 1h").await, json!([]));
    assert!(run(bed.admin("audit --csv")).await.contains(",other,'=SUM(A1),message,agents/w,ok,25,"));
    let page = get(&bed.nodes[0], &format!("/api/audit?id={TRACE}&action=task"), Some(ADMIN)).await.1;
    assert_eq!(
        (each(&page["entries"], "action"), &page["nextCursor"]),
        (json!(["task.end", "task.start"]), &Value::Null)
    );
}

#[tokio::test]
async fn entries_go_after_their_retention_on_both_stores() {
    let (bed, node) = (Bed::start(1, "--audit-retention 5s").await, dev("--audit-retention 5s").await);
    let check = async |node, admin| {
        Peer::connect(node, Some(TOKEN), false).await.start("a").await;
        let count = async || {
            get(node, "/api/audit?action=agent.start", Some(admin)).await.1["entries"].as_array().unwrap().len()
        };
        eventually("it is written", async || count().await == 1).await;
        eventually("it is gone", async || count().await == 0).await;
    };
    tokio::join!(check(&bed.nodes[0], ADMIN), check(&node, TOKEN));
}
