//! Outbound credentials. Every server here is the test's own, on loopback.

use std::sync::Arc;

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Redirect},
};
use parking_lot::Mutex;

use crate::{
    a2a::{message, rpc, rpc_request},
    access_control::KEY,
    harness::*,
    outbound::serve,
};

/// An agent, its card and its token endpoint. It notes the path and the credentials of each request.
async fn remote(elsewhere: String) -> (Arc<Mutex<Vec<String>>>, String) {
    let seen = Arc::new(Mutex::new(Vec::<String>::new()));
    let noted = seen.clone();
    let answer = move |uri: Uri, headers: HeaderMap, body: String| {
        let shown =
            ["authorization", "x-key"].iter().find_map(|name| headers.get(*name)).map_or("", |it| it.to_str().unwrap());
        let mut seen = noted.lock();
        seen.push(format!("{} {shown}", uri.path()));
        std::future::ready(match uri.path() {
            "/card.json" => Json(json!({"name": "R", "url": format!("http://{}/", headers["host"].to_str().unwrap())})).into_response(),
            "/moved" => Redirect::temporary(&elsewhere).into_response(),
            "/token" if body == "grant_type=client_credentials&scope=a+b" => {
                Json(json!({"access_token": format!("granted-{}", seen.iter().filter(|it| it.starts_with("/token")).count()), "expires_in": "3600"})).into_response()
            }
            _ if shown.is_empty() || shown == "Bearer granted-1" => StatusCode::UNAUTHORIZED.into_response(),
            _ => Json(json!({"jsonrpc": "2.0", "id": 1, "result": {"kind": "message", "messageId": "m", "role": "agent", "parts": [{"kind": "text", "text": "paid"}]}})).into_response(),
        })
    };
    (seen, format!("http://127.0.0.1:{}", serve("127.0.0.1", Router::new().fallback(answer)).await))
}

#[tokio::test]
async fn credentials_go_to_their_origin_and_nowhere_else() {
    let (mut bed, (stray, elsewhere)) = (Bed::start(2, KEY).await, remote(String::new()).await);
    let (seen, url) = remote(elsewhere.clone()).await;
    let oauth = json!({"type": "oauth", "tokenUrl": format!("{url}/token"), "clientId": "id", "clientSecret": "s", "scope": "a b"});
    let kinds = [
        (
            "bearer",
            json!({"cardUrl": format!("{url}/card.json")}),
            json!({"type": "bearer", "token": "t"}),
            &["/card.json Bearer t", "/ Bearer t", "/ Bearer t"][..],
        ),
        (
            "key",
            json!({"content": {"name": "R", "url": url}}),
            json!({"type": "apiKey", "key": "k", "header": "x-key"}),
            &["/ k", "/ k"],
        ),
        (
            "oauth",
            json!({"content": {"name": "R", "url": url}}),
            oauth,
            &[
                "/token Basic aWQ6cw==",
                "/ Bearer granted-1",
                "/token Basic aWQ6cw==",
                "/ Bearer granted-2",
                "/ Bearer granted-2",
            ],
        ),
    ];
    for (id, spec, credentials, expected) in kinds {
        let added = registry(
            &bed.nodes[0],
            TOKEN,
            &format!("POST services?serviceId={id}"),
            json!({"agentSpec": spec, "credentials": credentials}),
        )
        .await;
        assert_eq!(added["response"]["credentials"], json!({"type": credentials["type"], "origin": url}));
        for _ in 0..2 {
            assert_eq!(
                rpc(&bed.nodes[1], id, "SendMessage", message("hi")).await["message"]["parts"][0]["text"],
                "paid"
            );
        }
        assert_eq!(std::mem::take(&mut *seen.lock()), expected);
    }

    let point_as = async |token, url: &str| {
        try_registry(
            &bed.nodes[0],
            token,
            "PATCH services/key",
            json!({"agentSpec": {"content": {"name": "R", "url": url}}}),
        )
        .await
    };
    let point_at = async |url: &str| point_as(TOKEN, url).await;
    assert_eq!(point_as(ADMIN, &format!("{url}/moved")).await.0, 403);
    assert!(point_at(&elsewhere).await.1.to_string().contains("give them with that `origin`"));
    assert_eq!(point_at(&format!("{url}/moved")).await.0, 200);
    assert!(
        rpc(&bed.nodes[1], "key", "SendMessage", message("hi"))
            .await
            .to_string()
            .contains("not redirected to another origin")
    );
    assert_eq!(*stray.lock(), [""; 0]);

    let as_other =
        async |bed: &Bed| fetch(rpc_request(&bed.nodes[1], "bearer", OTHER, "SendMessage", message("hi"))).await;
    assert_eq!(as_other(&bed).await.0, 403);
    bed.set_rules(
        "policy",
        r#"permit (principal == User::"other", action == Action::"call", resource == Agent::"bearer");"#,
    )
    .await;
    bed.nodes[0].kill();
    eventually("the other node relays, for the other user too", async || {
        as_other(&bed).await.1.to_string().contains("paid")
    })
    .await;
    let cleared = registry(&bed.nodes[1], TOKEN, "PATCH services/oauth?updateMask=credentials", json!({})).await;
    assert_eq!(cleared["response"]["credentials"], Value::Null);
}

#[tokio::test]
async fn an_mcp_server_is_read_with_its_credentials_and_a_cluster_with_no_key_stores_none() {
    let (node, (seen, url)) = (dev("").await, remote(String::new()).await);
    let server = |kind| json!({"mcpServerSpec": {"type": kind}, "interfaces": [{"url": url}], "credentials": {"type": "bearer", "token": "t"}});
    registry(&node, TOKEN, "POST services?serviceId=listed", server("NO_SPEC")).await;
    try_registry(&node, TOKEN, "PATCH services/listed", json!({"mcpServerSpec": {"type": "TOOL_SPEC"}})).await;
    assert_eq!(seen.lock().first().unwrap(), "/ Bearer t");
    let refusal =
        try_registry(&Bed::start(1, "").await.nodes[0], TOKEN, "POST services?serviceId=listed", server("NO_SPEC"))
            .await;
    assert!(refusal.0 == 400 && refusal.1.to_string().contains("A2A_SECRET_KEY"), "{refusal:?}");
}
