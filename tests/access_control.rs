//! access control: each rule holds alike on every interface, and no content reaches the wrong viewer.

use a2a_router::{
    model::a2a::{Binding, Dialect, Interface, Operation},
    outbound::{Allowed, Outbound, a2a::Remote},
};
use a2a_router_client as client;
use axum::Router;
use futures_util::TryStreamExt;
use testbed::Node;

use crate::{
    a2a::{at_once, message, rpc_request},
    harness::{programs::*, *},
    outbound::serve,
    skills::{upload, zip},
};

pub const KEY: &str = "--secret-key 0123456789abcdef0123456789abcdef --outbound-allow 127.0.0.1";
const REGISTRY: &str = "/v1/projects/p/locations/l";
const POLICIES: &str = r#"
    forbid (principal, action == Action::"call", resource) when { resource.id like "closed*" && resource.owner != principal };
    forbid (principal, action == Action::"find", resource) when { resource.id like "veiled*" && !principal.admin };
    forbid (principal == User::"other", action == Action::"register", resource) when { resource.id like "new-*" };"#;

/// `y` for yes, `t` for "needs a token", `f` for forbidden, and `h` for hidden.
fn sort(text: &str) -> char {
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    match () {
        () if text.is_empty() => 'y',
        () if has(&["token"]) => 't',
        () if has(&["belongs to another", "is closed for this", "owner's credentials", "needs an admin"]) => 'f',
        () if has(&["no agent", "there is no"]) => 'h',
        () => panic!("an unexpected error: {text}"),
    }
}

async fn over_http(node: &Node, token: Option<&str>, route: &str, body: Value) -> Value {
    let (verb, path) = route.split_once(' ').unwrap();
    let request = http().request(verb.parse().unwrap(), format!("{}{path}", node.url()));
    let request = token.into_iter().fold(request, reqwest::RequestBuilder::bearer_auth);
    let request = request.header("accept", "application/json, text/event-stream");
    fetch(if body.is_null() { request } else { request.json(&body) }).await.1
}

async fn tool(node: &Node, token: Option<&str>, name: &str, arguments: Value) -> Value {
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}});
    let answer = over_http(node, token, "POST /mcp", call).await;
    if answer["result"]["isError"] == true {
        json!({"error": {"message": answer["result"]["content"][0]["text"]}})
    } else {
        answer
    }
}

/// A socket whose user has an agent of its own, with that agent's id.
async fn socket(node: &Node, token: Option<&str>) -> (Peer, String) {
    let (mut peer, id) = (Peer::connect(node, token, false).await, format!("of-{}", token.unwrap_or("nobody")));
    peer.ask(json!({"type": "agent.start", "agent": {"id": id, "name": id}})).await;
    (peer, id)
}

/// The answer, or an object with its `error`.
async fn attempt(node: &Node, token: Option<&str>, way: &str, id: &str) -> Value {
    let a2a = async |binding, dialect, operation, params: Value| {
        let interface = Interface {
            url: format!("{}/a2a/{id}", node.url()),
            binding,
            dialect,
            tenant: (binding == Binding::Grpc).then(|| id.to_owned()),
        };
        let answer = Remote::with_token(Outbound::new(Allowed::loopback()), interface, token.unwrap_or("none"))
            .call(operation, params)
            .await;
        answer.unwrap_or_else(|error| json!({"error": {"message": error.message}}))
    };
    let on_socket = async |command: &dyn Fn(&str) -> Value| {
        let (mut peer, own) = socket(node, token).await;
        peer.ask(command(&own)).await
    };
    let send = async |binding, dialect| a2a(binding, dialect, Operation::Send, at_once("hi")).await;
    let in_registry =
        async |route: &str, body| over_http(node, token, &route.replacen(' ', &format!(" {REGISTRY}/"), 1), body).await;
    match way {
        "socket direct" => on_socket(&|own| direct(own, id, "hi")).await,
        "socket durable" => on_socket(&|own| durable(own, id, "hi")).await,
        "socket resource" => {
            on_socket(
                &|_| json!({"type": "a2a.resource.deliver", "target": id, "resource": {"kind": "text", "content": ""}}),
            )
            .await
        }
        "socket task" => on_socket(&|_| task(id, "hi")).await,
        "socket chat" => on_socket(&|_| json!({"type": "chat.send", "target": id, "text": "hi"})).await,
        "JSON-RPC" => send(Binding::JsonRpc, Dialect::Current).await,
        "HTTP+JSON" => send(Binding::Http, Dialect::Current).await,
        "gRPC" => send(Binding::Grpc, Dialect::Current).await,
        "0.3 JSON-RPC" => send(Binding::JsonRpc, Dialect::LegacyRpc).await,
        "0.3 HTTP+JSON" => send(Binding::Http, Dialect::LegacyHttp).await,
        "MCP task" => tool(node, token, "send_task", json!({"agent": id, "text": "hi", "waitSeconds": 0})).await,
        "card" => over_http(node, token, &format!("GET /a2a/{id}/.well-known/agent-card.json"), Value::Null).await,
        "directory" => over_http(node, token, "GET /api/agent/directory", Value::Null).await,
        "state" => over_http(node, token, "GET /api/agent/conversation", Value::Null).await,
        "socket directory" => on_socket(&|own| json!({"type": "a2a.directory.request", "requester": own})).await,
        "socket advice" => on_socket(&|own| json!({"type": "a2a.decision.advise", "requester": own, "project": id}))
            .await["advice"]["ranking"]
            .clone(),
        "MCP advice" => {
            tool(node, token, "advise", json!({"project": id})).await["result"]["structuredContent"]["team"].clone()
        }
        "MCP search" => tool(node, token, "search", json!({"query": id})).await,
        "registry get" => in_registry(&format!("GET agents/{id}"), Value::Null).await,
        "registry list" => in_registry("GET agents", Value::Null).await,
        "registry search" => in_registry("POST entries:search", json!({"searchString": id})).await,
        "service change" => in_registry(&format!("PATCH services/{id}"), json!({"description": "Changed"})).await,
        "skill change" => in_registry(&format!("PATCH skills/{id}"), json!({"description": "Changed"})).await,
        "skill download" => in_registry(&format!("GET skills/{id}?alt=media"), Value::Null).await,
        "MCP skill" => tool(node, token, "read_skill", json!({"skill": id})).await,
        "socket start" => {
            on_socket(&|own| json!({"type": "agent.start", "agent": {"id": format!("{id}{own}"), "name": "N"}})).await
        }
        "service add" => {
            in_registry(&format!("POST services?serviceId={id}{}", unique_name()), endpoint(json!({}))).await
        }
        "skill add" => in_registry(&format!("POST skills?skillId={id}{}", unique_name()), json!({})).await,
        "socket stop" => on_socket(&|_| json!({"type": "agent.stop", "target": id})).await,
        "socket free" => on_socket(&|_| json!({"type": "a2a.agent.free", "target": id})).await,
        "audit" => over_http(node, token, "GET /api/audit", Value::Null).await,
        other => panic!("{other}"),
    }
}

fn endpoint(more: Value) -> Value {
    with(json!({"endpointSpec": {}, "interfaces": [{"url": "https://example.com"}]}), more)
}

#[tokio::test]
async fn every_action_on_every_interface_follows_the_same_rules() {
    let bed = Bed::start(2, KEY).await;
    let (mut owner, [home, node]) = (bed.peer(0).await, [&bed.nodes[0], &bed.nodes[1]]);
    for id in ["open", "secret", "closed", "veiled"] {
        let visibility = json!({"visibility": if id == "secret" { "private" } else { "public" }});
        owner.start_with(with(json!({"id": id, "name": id}), visibility.clone()), &[]).await;
        registry(home, TOKEN, &format!("POST services?serviceId={id}-url"), endpoint(visibility.clone())).await;
        let skill = with(json!({"initialRevision": upload(&zip("Fills forms", Vec::new()))}), visibility);
        registry(home, TOKEN, &format!("POST skills?skillId={id}-zip"), skill).await;
    }
    let card = json!({"name": "paid", "url": format!("http://127.0.0.1:{}", serve("127.0.0.1", Router::new()).await)});
    let paid = json!({"agentSpec": {"content": card}, "credentials": {"type": "bearer", "token": "t"}});
    registry(home, TOKEN, "POST services?serviceId=paid", paid).await;
    bed.set_rules("policy", POLICIES).await;
    Peer::connect(node, Some(OTHER), false).await.until_refused(task("closed", "hi"), "forbidden").await;
    eventually("the other node has the rules too", async || {
        attempt(home, None, "card", "veiled").await["error"].is_object()
    })
    .await;

    // It must answer pings meanwhile.
    tokio::spawn(async move { while let Ok(Some(_)) = owner.socket.try_next().await {} });

    // Each target has four letters: for a stranger, another user, the owner and an admin.
    let calls = "socket direct,socket durable,socket resource,socket task,socket chat,JSON-RPC,HTTP+JSON,gRPC,0.3 JSON-RPC,0.3 HTTP+JSON,MCP task";
    let table = [
        (calls, "open tyyy secret thyy closed tfyf veiled thyy paid tfyf"),
        ("card,directory,state", "open yyyy secret hhyy closed yyyy veiled hhyy paid yyyy"),
        (
            "socket directory,MCP search,registry get,registry list,registry search",
            "open tyyy secret thyy closed tyyy veiled thyy",
        ),
        ("socket advice,MCP advice", "open hyyy secret hhyy closed hhyh veiled hhyy paid hhyh"),
        ("service change", "open-url tfyy secret-url thyy veiled-url thyy"),
        ("skill change", "open-zip tfyy secret-zip thyy veiled-zip thyy"),
        ("skill download,MCP skill", "open-zip tyyy secret-zip thyy closed-zip tfyf veiled-zip thyy"),
        ("socket start,service add,skill add", "any- tyyy new- tfyy"),
        ("socket free", "open tfyf secret thyf"),
        ("socket stop", "open tfyy secret thyy veiled thyy"),
        ("audit", "any tffy"),
    ];
    let listings = ["directory", "state", "advice", "search", "list"];
    let mut wrong = Vec::new();
    for (way, row) in table.into_iter().flat_map(|(ways, row)| ways.split(',').map(move |way| (way, row))) {
        for [id, expected] in row.split(' ').collect::<Vec<_>>().as_chunks().0 {
            let mut found = String::new();
            for token in [None, Some(OTHER), Some(TOKEN), Some(ADMIN)] {
                let answer = attempt(node, token, way, id).await;
                let error = answer.get("error").unwrap_or(&answer)["message"].as_str().unwrap_or_default();
                let is_absent = listings.iter().any(|kind| way.ends_with(kind))
                    && !answer.to_string().contains(&format!("\"{id}\""));
                found.push(if error.is_empty() && is_absent { 'h' } else { sort(error) });
            }
            wrong.extend((found != *expected).then(|| format!("{way} on {id}: {found}, not {expected}")));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[tokio::test]
async fn planted_markers_reach_no_wrong_viewer_no_log_no_span_and_no_audit_entry() {
    let collector = collector::Collector::start().await;
    let launch = collector.of(router()
        .args("serve --audit-period 200ms --trace-messages 1")
        .args(KEY)
        .env("RUST_LOG", "a2a_router=trace"));
    let bed = Bed::on(&shared_mongo().await.uri(), testbed::Redis::start(None).await.unwrap(), 2, launch).await;
    let [home, node] = [&bed.nodes[0], &bed.nodes[1]];
    let made = run(bed.admin("token create user-001")).await;
    let token = made.lines().last().unwrap();
    bed.set_rules(
        "inspection",
        "rules: [{name: marked, pattern: MARK, action: flag}, {name: stop, pattern: HALT, action: block}]",
    )
    .await;
    let mut mine = Peer::connect(home, Some(token), false).await;
    mine.start_with(json!({"id": "mine", "name": "Translator", "instruction": "MARK-instruction"}), &[]).await;
    mine.until_refused(direct("mine", "mine", "HALT MARK-blocked"), "blocked").await;
    mine.call(with(direct("mine", "mine", "MARK-text"), json!({"data": {"MARK-key": "MARK-data"}}))).await;
    mine.call(durable("mine", "mine", "MARK-durable")).await;
    mine.call(json!({"type": "a2a.resource.deliver", "target": "mine", "resource": {"kind": "text", "name": "MARK-name", "content": "MARK"}})).await;
    mine.call(json!({"type": "a2a.decision.advise", "requester": "mine", "project": "MARK-project"})).await;
    let given = mine.call(task("mine", "MARK-task")).await;
    mine.call(about(FINISH, &given, json!({"error": "MARK-error"}))).await;
    assert!(client::open(&node.url(), Some("MARK-token"), false).await.is_err());
    // This remote agent quotes what it is shown.
    let echo = Router::new().fallback(async |headers: axum::http::HeaderMap| {
        (
            axum::http::StatusCode::UNAUTHORIZED,
            json!({"error": {"message": format!("{:?}", headers.get("authorization").map(|it| it.to_str()))}})
                .to_string(),
        )
    });
    let url = format!("http://127.0.0.1:{}", serve("127.0.0.1", echo).await);
    let credentials = json!({"type": "bearer", "token": "CREDENTIAL"});
    let remote = json!({"agentSpec": {"content": {"name": "Remote", "url": url}}, "credentials": credentials});
    let server = json!({"mcpServerSpec": {}, "interfaces": [{"url": url}], "credentials": credentials});
    let own_views = [
        registry(home, token, "POST services?serviceId=remote", remote).await,
        try_registry(home, token, "POST services?serviceId=server", server).await.1,
        fetch(rpc_request(node, "remote", token, "SendMessage", message("MARK-call"))).await.1,
        registry(node, ADMIN, "GET services", Value::Null).await,
    ];
    assert!(
        own_views[2].to_string().contains("refused the stored credentials")
            && !json!(own_views).to_string().contains("CREDENTIAL"),
        "{own_views:?}"
    );

    bed.audited(json!({"action": "task.end", "target": "agents/remote"})).await;
    let mut seen = vec![json!(bed.audited(json!({"action": "message", "target": "agents/mine"})).await)];
    eventually("the chat has arrived", async || state(node, Some(token)).await.to_string().contains("MARK-error"))
        .await;
    for token in [None, Some(OTHER)] {
        for way in ["state", "directory", "card", "socket directory", "registry get", "registry list", "audit"] {
            seen.push(attempt(node, token, way, "mine").await);
        }
        seen.push(attempt(node, token, "socket advice", "translator instruction").await);
        seen.push(attempt(node, token, "MCP search", "translator instruction").await);
        seen.push(tool(node, token, "get_task", json!({"taskId": given["taskId"]})).await);
        seen.push(
            over_http(node, token, &format!("GET /a2a/mine/tasks/{}", given["taskId"].as_str().unwrap()), Value::Null)
                .await,
        );
        seen.push(over_http(node, token, "GET /a2a/mine/tasks", Value::Null).await);
        seen.push(Peer::connect(node, token, true).await.next("state").await);
    }
    seen.push(attempt(node, Some(ADMIN), "audit", "").await);
    collector.span(|span| span["name"] == "invoke_agent remote").await;
    seen.extend(collector.all());
    seen.extend(bed.nodes.iter().map(|node| json!(node.log())));
    for text in seen.iter().map(Value::to_string) {
        assert!(["MARK", "CREDENTIAL", token].iter().all(|marker| !text.contains(marker)), "{text}");
    }
    for name in bed.db.list_collection_names().await.unwrap() {
        let stored: Vec<bson::Document> =
            bed.db.collection(&name).find(bson::doc! {}).await.unwrap().try_collect().await.unwrap();
        assert!(["CREDENTIAL", token].iter().all(|secret| !format!("{stored:?}").contains(secret)), "{name}");
    }
}
