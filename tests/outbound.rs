//! Webhooks, and the rule on which addresses the router calls. Every server here is the test's own, on loopback.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    response::Redirect,
    routing::any,
};
use parking_lot::Mutex;

use crate::{
    a2a::{at_once, message, rpc, rpc_request},
    harness::*,
    tasks::chunk,
};

/// Notes each request that it gets, and fails them all until it `works`.
#[derive(Default)]
struct Receiver {
    works: AtomicBool,
    requests: Mutex<Vec<(bool, HeaderMap, Value)>>,
}

pub async fn serve(host: &str, routes: Router) -> u16 {
    let listener = tokio::net::TcpListener::bind((host, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, routes).into_future());
    port
}

async fn receiver(host: &str) -> (Arc<Receiver>, u16) {
    let receiver = Arc::new(Receiver::default());
    let this = receiver.clone();
    let note = move |headers, body: String| {
        let works = this.works.load(Relaxed);
        this.requests.lock().push((works, headers, serde_json::from_str(&body).unwrap_or_default()));
        std::future::ready(if works { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    };
    (receiver, serve(host, Router::new().fallback(note)).await)
}

fn add_service(bed: &Bed, id: &str, spec: Value) -> reqwest::RequestBuilder {
    let service = json!({"agentSpec": with(json!({"type": "A2A_AGENT_CARD"}), spec)});
    http()
        .post(format!("{}/v1/projects/p/locations/l/services?serviceId={id}", bed.nodes[0].url()))
        .bearer_auth(TOKEN)
        .json(&service)
}

#[tokio::test]
async fn a_webhook_is_retried_and_outlives_its_node() {
    let (mut bed, (receiver, port)) = (
        Bed::start(2, &format!("--outbound-allow 127.0.0.1 --secret-key {}", "k".repeat(32))).await,
        receiver("127.0.0.1").await,
    );
    let mut worker = bed.agent(1, "w").await;
    let hook = json!({"url": format!("http://127.0.0.1:{port}/hook"), "token": "t", "authentication": {"scheme": "Bearer", "credentials": "c"}});
    let mut request = at_once("work");
    request["configuration"]["taskPushNotificationConfig"] = hook;
    rpc(&bed.nodes[0], "w", "SendMessage", request).await;
    let given = worker.next(START).await;
    eventually("it is tried again", async || receiver.requests.lock().len() >= 2).await;
    bed.nodes[0].kill();
    worker.call(chunk(&given, "one")).await;
    worker.call(about(FINISH, &given, json!({}))).await;
    receiver.works.store(true, Relaxed);

    let taken = || receiver.requests.lock().iter().filter(|(worked, ..)| *worked).cloned().collect::<Vec<_>>();
    eventually("every event arrives", async || taken().len() == 4).await;
    let states: Vec<_> = taken().iter().map(|(.., body)| body["statusUpdate"]["status"]["state"].clone()).collect();
    assert_eq!(json!(states), json!(["TASK_STATE_SUBMITTED", "TASK_STATE_WORKING", null, "TASK_STATE_COMPLETED"]));
    let headers = &taken()[0].1;
    assert_eq!([&headers["authorization"], &headers["x-a2a-notification-token"]], ["Bearer c", "t"]);

    // They hold the caller's secrets, so an admin, who may read the task, may not read them.
    let task = json!({"taskId": given["taskId"]});
    assert_eq!(
        fetch(rpc_request(&bed.nodes[1], "w", ADMIN, "ListTaskPushNotificationConfigs", task)).await.1["error"]["code"],
        -32001
    );
}

#[tokio::test]
async fn an_address_that_is_not_allowed_is_never_called() {
    // The router may call 127.0.0.2, which redirects to 127.0.0.1, which it may not.
    let (bed, (forbidden, port)) = (Bed::start(1, "--outbound-allow 127.0.0.2").await, receiver("127.0.0.1").await);
    let redirect =
        Router::new().fallback(any(move || async move { Redirect::temporary(&format!("http://127.0.0.1:{port}/")) }));
    let urls = [
        format!("http://127.0.0.1:{port}"),
        format!("http://localhost:{port}"),
        format!("http://127.0.0.2:{}", serve("127.0.0.2", redirect).await),
    ];
    let _worker = bed.agent(0, "w").await;
    assert_eq!(fetch(add_service(&bed, "w", json!({"content": {"name": "W", "url": urls[2]}}))).await.0, 409);
    for url in &urls {
        let (status, refusal) = fetch(add_service(&bed, "remote", json!({"cardUrl": url}))).await;
        assert!(status == 403 && refusal.to_string().contains("A2A_OUTBOUND_ALLOW"), "{refusal}");

        assert_eq!(fetch(add_service(&bed, "remote", json!({"content": {"name": "Remote", "url": url}}))).await.0, 200);
        let called = fetch(rpc_request(&bed.nodes[0], "remote", TOKEN, "SendMessage", message("hi"))).await.1;
        let failed = called["error"].is_object() || called["result"]["task"]["status"]["state"] == "TASK_STATE_FAILED";
        assert!(failed && called.to_string().contains("A2A_OUTBOUND_ALLOW"), "{called}");
        registry(&bed.nodes[0], TOKEN, "DELETE services/remote", Value::Null).await;
        let live = json!({"mcpServerSpec": {"type": "TOOL_SPEC"}, "interfaces": [{"url": url}]});
        assert_ne!(try_registry(&bed.nodes[0], TOKEN, "POST services?serviceId=mcp", live).await.0, 200);

        let mut request = at_once("work");
        request["configuration"]["taskPushNotificationConfig"] = json!({"url": url});
        let answer = fetch(rpc_request(&bed.nodes[0], "w", TOKEN, "SendMessage", request)).await.1;
        assert_eq!(answer["error"].is_object(), url == &urls[0], "{answer}");
    }
    eventually("the other two webhooks are given up", async || {
        bed.nodes[0].log().matches("gave up a webhook").count() == 2
    })
    .await;
    assert_eq!(forbidden.requests.lock().len(), 0);
}

#[tokio::test]
async fn a_callers_token_is_not_sent_on_and_only_the_owner_deletes_a_service() {
    let (bed, (remote, port)) = (Bed::start(1, "--outbound-allow 127.0.0.1").await, receiver("127.0.0.1").await);
    let added = fetch(add_service(
        &bed,
        "remote",
        json!({"content": {"name": "Remote", "url": format!("http://127.0.0.1:{port}"), "capabilities": {"extensions": [{"uri": "urn:x"}]}}}),
    ))
    .await
    .1;
    assert_eq!(
        (&added["done"], &added["response"]["name"]),
        (&json!(true), &json!("projects/p/locations/l/services/remote"))
    );
    let card = get(&bed.nodes[0], "/a2a/remote/.well-known/agent-card.json", None).await.1;
    assert_eq!(card["capabilities"]["extensions"], json!([{"uri": "urn:x"}]));
    fetch(rpc_request(&bed.nodes[0], "remote", TOKEN, "SendMessage", message("hi")).header("a2a-extensions", "urn:x"))
        .await;
    let seen = format!("{:?}", remote.requests.lock());
    assert!(
        seen.contains("message/send")
            && seen.contains(r#""x-a2a-extensions": "urn:x""#)
            && !seen.contains(TOKEN)
            && !seen.contains("authorization"),
        "{seen}"
    );
    for (token, status) in [(OTHER, 403), (TOKEN, 200), (TOKEN, 404)] {
        let delete = http()
            .delete(format!("{}/v1/projects/p/locations/l/services/remote", bed.nodes[0].url()))
            .bearer_auth(token);
        assert_eq!(fetch(delete).await.0, status);
    }
}
