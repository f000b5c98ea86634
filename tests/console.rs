//! The console: the reads that it rests on, and its pages in a real browser.

use crate::harness::{programs::*, *};

#[tokio::test]
async fn any_node_has_the_whole_clusters_figures_and_finds_any_agent_that_the_viewer_may() {
    let bed = Bed::start(2, "").await;
    let (mut peer, node) = (bed.agent(0, "invoice-reader").await, &bed.nodes[1]);
    peer.start_with(json!({"id": "invoice-secret", "name": "S", "visibility": "private"}), &[]).await;
    // A node adds up the others' latest seconds, and may miss one, so the traffic goes on until it shows.
    let began = std::time::Instant::now();
    loop {
        peer.call(direct("invoice-reader", "invoice-reader", "hi")).await;
        peer.call(task("invoice-reader", "work")).await;
        peer.refused(task("nobody", "work"), "unknown_agent").await;
        let cluster = get(node, "/api/cluster", None).await.1;
        let has = |rate| cluster["samples"].as_array().unwrap().iter().any(|sample| sample[rate].as_f64() > Some(0.));
        if each(&cluster["nodes"], "sockets") == json!([1, 0]) && ["messages", "tasks", "errors"].into_iter().all(has) {
            break;
        }
        assert!(began.elapsed() < PATIENCE, "{cluster}");
    }
    let found = async |token| each(&get(node, "/api/agent/search?q=invoi*", token).await.1["agents"], "agentId");
    assert_eq!(found(None).await, json!(["invoice-reader"]));
    assert_eq!(found(Some(TOKEN)).await, json!(["invoice-reader", "invoice-secret"]));
    assert_eq!(get(node, "/api/agent/directory/invoice-secret", Some(OTHER)).await.0, 404);
}

#[tokio::test]
async fn past_tasks_show_to_their_caller_and_to_admins_on_both_stores() {
    let (bed, embedded) = (Bed::start(1, "").await, dev("").await);
    for node in [&bed.nodes[0], &embedded] {
        let mut peer = Peer::connect(node, Some(TOKEN), false).await;
        peer.start("w").await;
        let (first, second) = (peer.call(task("w", "first")).await, peer.call(task("w", "second")).await);
        peer.call(about(FINISH, &first, json!({"error": "it broke"}))).await;
        let read = async |path: String| get(node, &path, Some(TOKEN)).await.1;
        let [first, second] = [&first, &second].map(|given| given["taskId"].as_str().unwrap());
        assert_eq!(each(&read("/api/tasks".into()).await["tasks"], "text"), json!(["second", "first"]));
        assert_eq!(
            each(&read(format!("/api/tasks?before={second}")).await["tasks"], "state"),
            json!(["TASK_STATE_FAILED"])
        );
        assert_eq!(
            each(&read(format!("/api/tasks/{first}")).await["timeline"], "text"),
            json!(["first", null, "it broke"])
        );
    }
    let listed = async |path, token| get(&bed.nodes[0], path, Some(token)).await;
    assert_eq!(listed("/api/tasks", OTHER).await.1["tasks"], json!([]));
    assert_eq!(listed("/api/tasks?all=true", OTHER).await.0, 403);
    let all = listed("/api/tasks?all=true", ADMIN).await.1;
    assert_eq!(
        get(&bed.nodes[0], &format!("/api/tasks/{}", all["tasks"][1]["taskId"].as_str().unwrap()), Some(OTHER)).await.0,
        404
    );
}

#[tokio::test]
async fn its_pages_work_in_a_browser() {
    let (bed, embedded) =
        (Bed::start(2, "--outbound-allow 127.0.0.1 --trace-url https://traces.example/{traceId}").await, dev("").await);
    let browser = script("node", "tests/browser/console.test.js")
        .env("NODE_URLS", format!("{},{}", bed.nodes[0].url(), bed.nodes[1].url()))
        .env("DEV_URL", embedded.url())
        .env("CHROMIUM", std::env::var("CHROMIUM").unwrap_or("chromium".to_owned()));
    let mut browser = browser.spawn().unwrap();
    // It runs for longer than one wait lasts.
    for _ in 0..4 {
        _ = browser.exit().await;
    }
    output(browser).await;
}
