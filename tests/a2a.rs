//! Socket agents, as A2A clients see them.

use futures_util::{StreamExt, stream::BoxStream};
use reqwest::RequestBuilder;
use testbed::Node;

use crate::{harness::*, tasks::chunk};

pub fn message(text: &str) -> Value {
    json!({"message": {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": text}]}})
}

pub fn at_once(text: &str) -> Value {
    with(message(text), json!({"configuration": {"returnImmediately": true}}))
}

pub fn rpc_request(node: &Node, agent: &str, token: &str, method: &str, params: Value) -> RequestBuilder {
    let call = json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
    http().post(format!("{}/a2a/{agent}", node.url())).bearer_auth(token).json(&call)
}

pub async fn rpc(node: &Node, agent: &str, method: &str, params: Value) -> Value {
    let mut answer = fetch(rpc_request(node, agent, TOKEN, method, params)).await.1;
    assert_eq!(answer["error"], Value::Null);
    answer["result"].take()
}

pub async fn events(request: RequestBuilder) -> BoxStream<'static, Value> {
    let body = reqwest::Body::from(request.send().await.unwrap());
    let data = sse_stream::SseStream::new(body)
        .filter_map(|event| std::future::ready(event.ok().and_then(|event| event.data)));
    data.map(|data| serde_json::from_str::<Value>(&data).unwrap()["result"].take()).boxed()
}

#[tokio::test]
async fn a_task_is_started_on_one_node_streamed_from_a_second_and_cancelled_from_a_third() {
    let mut bed = Bed::start(4, "").await;
    let mut worker = bed.agent(0, "w").await;
    let id = json!({"id": rpc(&bed.nodes[0], "w", "SendMessage", at_once("write")).await["task"]["id"]});
    let given = worker.next(START).await;
    let mut doomed = events(rpc_request(&bed.nodes[3], "w", TOKEN, "SubscribeToTask", id.clone())).await;
    assert_eq!(doomed.next().await.unwrap()["task"]["status"]["state"], "TASK_STATE_WORKING");
    worker.call(chunk(&given, "one")).await;
    assert_has(&doomed.next().await.unwrap()["artifactUpdate"], json!({"taskId": id["id"], "append": false}));
    bed.nodes[3].kill();
    worker.call(chunk(&given, "two")).await;

    let mut stream = events(rpc_request(&bed.nodes[1], "w", TOKEN, "SubscribeToTask", id.clone())).await;
    assert_eq!(stream.next().await.unwrap()["task"]["artifacts"][0]["parts"], json!([{"text": "onetwo"}]));
    worker.call(with(chunk(&given, "three"), json!({"metadata": {"pct": 50}}))).await;
    assert_eq!(rpc(&bed.nodes[2], "w", "CancelTask", id).await["status"]["state"], "TASK_STATE_CANCELED");
    let rest: Vec<_> = stream.collect().await;
    assert_eq!(rest[0]["artifactUpdate"]["metadata"]["pct"], 50);
    assert_has(
        &rest[0]["artifactUpdate"],
        json!({"append": true, "artifact": {"artifactId": "draft", "parts": [{"text": "three"}]}}),
    );
    assert_eq!((&rest[1]["statusUpdate"]["status"]["state"], rest.len()), (&json!("TASK_STATE_CANCELED"), 2));
    worker.next(CANCEL).await;
}

#[tokio::test]
async fn each_dialect_carries_the_same_turns() {
    let bed = Bed::start(2, "").await;
    let (mut worker, base) = (bed.agent(1, "ñ w").await, format!("{}/a2a/ñ w", bed.nodes[0].url()));
    let parts =
        json!([{"text": "hi"}, {"raw": "AA==", "filename": "a.bin", "mediaType": "x/y"}, {"data": {"n": u64::MAX}}]);
    let current = json!({"role": "ROLE_USER", "parts": parts});
    let rpc_parts = json!([{"kind": "text", "text": "hi"}, {"kind": "file", "file": {"bytes": "AA==", "name": "a.bin", "mimeType": "x/y"}}, {"kind": "data", "data": {"n": u64::MAX}}]);
    let http_parts = json!([{"text": "hi"}, {"file": {"fileWithBytes": "AA==", "name": "a.bin", "mimeType": "x/y"}}, {"data": {"data": {"n": u64::MAX}}}]);
    let dialects = [
        (
            "",
            "SendMessage",
            current.clone(),
            "/result/task",
            ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_REJECTED"],
            parts.clone(),
        ),
        ("/message:send", "", current, "/task", ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_REJECTED"], parts.clone()),
        (
            "/",
            "message/send",
            json!({"kind": "message", "role": "user", "parts": rpc_parts}),
            "/result",
            ["input-required", "rejected"],
            rpc_parts,
        ),
        (
            "/v1/message:send",
            "",
            json!({"role": "ROLE_USER", "content": http_parts}),
            "/task",
            ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_REJECTED"],
            http_parts,
        ),
    ];
    for (path, method, message, at, states, shown_parts) in dialects {
        let mut message = with(message, json!({"messageId": "m", "metadata": {"$k": 1}, "extensions": ["urn:x"]}));
        for (state, reported) in states.into_iter().zip(["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_REJECTED"]) {
            let params = json!({"message": message, "metadata": {"trip": 1}});
            let body = if method.is_empty() {
                params
            } else {
                json!({"jsonrpc": "2.0", "id": "a", "method": method, "params": params})
            };
            let work = async {
                let given = worker.next(START).await;
                assert_has(
                    &given["message"],
                    json!({"messageId": "m", "parts": parts, "metadata": {"$k": 1}, "extensions": ["urn:x"]}),
                );
                assert_has(&given, json!({"task": "hi", "metadata": {"trip": 1}}));
                worker
                    .call(about(
                        UPDATE,
                        &given,
                        json!({"state": reported, "artifact": {"artifactId": "a", "parts": parts}}),
                    ))
                    .await;
            };
            let ((_, answer), ()) =
                tokio::join!(fetch(http().post(format!("{base}{path}")).bearer_auth(TOKEN).json(&body)), work);
            let task = answer.pointer(at).unwrap_or_else(|| panic!("{answer}"));
            assert_eq!(
                (&task["status"]["state"], &task["artifacts"][0]["parts"]),
                (&json!(state), &shown_parts),
                "{answer}"
            );
            message["taskId"] = task["id"].clone();
        }
    }
}

#[tokio::test]
async fn a_bare_reply_is_a_message_and_an_idle_stream_is_kept_alive() {
    let node = dev("").await;
    let mut worker = Peer::connect(&node, Some(TOKEN), false).await;
    worker.start("w").await;
    let reply = async {
        let given = worker.next(START).await;
        worker.call(about("a2a.task.reply", &given, json!({"message": {"parts": [{"text": "pong"}]}}))).await;
    };
    let (answer, ()) = tokio::join!(rpc(&node, "w", "SendMessage", message("ping")), reply);
    assert_has(&answer["message"], json!({"role": "ROLE_AGENT", "parts": [{"text": "pong"}]}));
    let mut idle = rpc_request(&node, "w", TOKEN, "SendStreamingMessage", message("wait")).send().await.unwrap();
    while !idle.chunk().await.unwrap().unwrap().starts_with(b":") {}
}

#[tokio::test]
async fn tasks_are_listed_newest_first_and_only_to_their_caller() {
    let (bed, embedded) = (Bed::start(1, "").await, dev("").await);
    for node in [&bed.nodes[0], &embedded] {
        let (mut worker, mut ids) = (Peer::connect(node, Some(TOKEN), false).await, Vec::new());
        worker.start("w").await;
        for number in 0..5 {
            let given = worker.call(with(task("w", number), json!({"contextId": format!("c{}", number % 2)}))).await;
            worker.next(START).await;
            worker
                .call(about(
                    FINISH,
                    &given,
                    if number == 3 { json!({"error": "no"}) } else { json!({"result": "yes"}) },
                ))
                .await;
            ids.insert(0, given["taskId"].clone());
        }
        let (mut seen, mut token) = (Vec::new(), json!(""));
        for _ in 0..3 {
            let page = rpc(node, "w", "ListTasks", json!({"pageSize": 2, "pageToken": token})).await;
            assert_eq!((&page["totalSize"], &page["tasks"][0]["artifacts"]), (&json!(5), &Value::Null));
            seen.extend(each(&page["tasks"], "id").as_array().unwrap().clone());
            token = page["nextPageToken"].clone();
        }
        assert_eq!((seen, token), (ids.clone(), json!("")));
        let page = get(
            node,
            "/a2a/w/tasks?contextId=c1&status=TASK_STATE_COMPLETED&includeArtifacts=true&historyLength=0",
            Some(TOKEN),
        )
        .await
        .1;
        assert_eq!((each(&page["tasks"], "id"), each(&page["tasks"], "history")), (json!([ids[3]]), json!([null])));
        assert_eq!(page["tasks"][0]["artifacts"][0]["parts"], json!([{"text": "yes"}]));
        assert_eq!(
            rpc(node, "w", "ListTasks", json!({"statusTimestampAfter": "2999-01-01T00:00:00Z"})).await["totalSize"],
            0
        );
    }
    let node = &bed.nodes[0];
    let id = rpc(node, "w", "ListTasks", json!({})).await["tasks"][0]["id"].clone();
    assert_eq!(get(node, "/a2a/w/tasks", Some(OTHER)).await.1["totalSize"], 0);
    for method in ["GetTask", "CancelTask", "SubscribeToTask", "ListTaskPushNotificationConfigs"] {
        assert_eq!(
            fetch(rpc_request(node, "w", OTHER, method, json!({"id": id, "taskId": id}))).await.1["error"]["code"],
            -32001
        );
    }
}

#[tokio::test]
async fn bad_requests_get_the_error_of_their_binding() {
    let node = dev("").await;
    let mut worker = Peer::connect(&node, Some(TOKEN), false).await;
    worker.start_with(json!({"id": "w", "name": "W", "skills": [{"id": "s", "inputModes": ["text/*"]}]}), &[]).await;
    let ended = worker.call(task("w", "done")).await;
    worker.call(about(FINISH, &ended, json!({}))).await;
    let (id, picture) = (
        ended["taskId"].as_str().unwrap(),
        json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"raw": "AA==", "mediaType": "image/png"}]}),
    );
    let cases = [
        ("GetTask", "tasks/none".to_owned(), json!({"id": "none"}), -32001, 404, "TASK_NOT_FOUND"),
        ("CancelTask", format!("tasks/{id}:cancel"), json!({"id": id}), -32002, 400, "TASK_NOT_CANCELABLE"),
        ("SubscribeToTask", format!("tasks/{id}:subscribe"), json!({"id": id}), -32004, 400, "UNSUPPORTED_OPERATION"),
        (
            "SendMessage",
            "message:send".to_owned(),
            json!({"message": picture}),
            -32005,
            400,
            "CONTENT_TYPE_NOT_SUPPORTED",
        ),
        ("SendMessage", "message:send".to_owned(), json!({"message": {"parts": []}}), -32602, 400, "INVALID_PARAMS"),
        ("Dance", "dance".to_owned(), json!({}), -32601, 404, "METHOD_NOT_FOUND"),
    ];
    for (method, path, params, code, status, reason) in cases {
        let answer = fetch(rpc_request(&node, "w", TOKEN, method, params.clone())).await.1;
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&json!(7), &json!(code)), "{answer}");
        let verb = if method == "GetTask" { reqwest::Method::GET } else { reqwest::Method::POST };
        let (got, body) =
            fetch(http().request(verb, format!("{}/a2a/w/{path}", node.url())).bearer_auth(TOKEN).json(&params)).await;
        assert_eq!((got, &body["error"]["details"][0]["reason"]), (status, &json!(reason)), "{body}");
    }
    let call = |token, agent| rpc_request(&node, agent, token, "SendMessage", message("hi"));
    assert_eq!((fetch(call("wrong", "w")).await.0, fetch(call(TOKEN, "nobody")).await.0), (401, 404));
    assert_eq!(fetch(call(TOKEN, "w").header("a2a-version", "2.0")).await.1["error"]["code"], -32009);
    assert_eq!(fetch(call(TOKEN, "w").body("{nope")).await.1["error"]["code"], -32700);
    assert_eq!(fetch(call(TOKEN, "w").body("[]")).await.1["error"]["code"], -32600);
}

#[tokio::test]
async fn the_decision_agent_has_the_root_card_and_takes_tasks() {
    let bed = Bed::start(2, "--public-url https://router.example/base").await;
    let _agent = bed.agent_with(1, json!({"id": "db", "name": "Databases"})).await;
    let url = format!("{}/.well-known/agent-card.json", bed.nodes[0].url());
    let response = http().get(&url).header("host", "forged.example").send().await.unwrap();
    let (tag, card) = (response.headers()["etag"].clone(), response.json::<Value>().await.unwrap());
    assert_eq!(
        [&card["url"], &card["supportedInterfaces"][0]["url"]],
        ["https://router.example/base/a2a/decision-agent"; 2]
    );
    assert_eq!(http().get(&url).header("if-none-match", tag).send().await.unwrap().status(), 304);
    let skills = get(&bed.nodes[0], "/a2a/db/.well-known/agent-card.json", None).await.1["skills"].clone();
    assert_eq!(skills, json!([{"id": "db", "name": "Databases", "description": "Databases", "tags": ["databases"]}]));
    let answer = rpc(&bed.nodes[1], "decision-agent", "SendMessage", message("a database")).await;
    assert_eq!(answer["task"]["artifacts"][0]["parts"][1]["data"]["team"], json!(["db"]));
}

#[tokio::test]
async fn the_command_line_sends_a_file_and_follows_the_task() {
    let node = dev("").await;
    let mut worker = Peer::connect(&node, Some(TOKEN), false).await;
    worker.start("w").await;
    let command = |args: &str| router().args(args).env("A2A_URL", node.url()).env("A2A_TOKEN", TOKEN);
    let run = async |args: &str| {
        let mut process = command(args).spawn().unwrap();
        (process.exit().await.unwrap().success(), process.log())
    };
    let mut send = command("send w read --file notes.txt").file("notes.txt", "hola").spawn().unwrap();
    let given = worker.next(START).await;
    let id = given["taskId"].as_str().unwrap();
    assert_eq!(
        given["message"]["parts"][1],
        json!({"raw": "aG9sYQ==", "filename": "notes.txt", "mediaType": "text/plain"})
    );
    worker.call(chunk(&given, "so \u{1b}far")).await;
    eventually("it prints as it comes", async || send.log() == "so far").await;
    worker.call(about(UPDATE, &given, json!({"state": "TASK_STATE_INPUT_REQUIRED", "text": "more?"}))).await;
    assert!(
        send.exit().await.unwrap().success() && send.log().contains(&format!("send w --task {id}")),
        "{}",
        send.log()
    );

    assert!(run("agents").await.1.contains("online") && run("task list w").await.1.contains("INPUT_REQUIRED"));
    for reading in ["get", "watch"] {
        assert!(run(&format!("task {reading} {id}")).await.1.starts_with("so far\nmore?\n"));
    }
    assert!(run(&format!("task cancel {id}")).await.0);
    assert_eq!(worker.next(CANCEL).await["taskId"], id);
    let (succeeded, printed) = run(&format!("task watch {id}")).await;
    assert!(!succeeded && printed.contains("TASK_STATE_CANCELED"), "{printed}");
    assert_eq!(run("send nobody hi").await, (false, "error: no agent `nobody` is registered\n".to_owned()));
}

#[tokio::test]
async fn the_rust_example_answers() {
    let node = dev("").await;
    let example = std::path::Path::new(env!("CARGO_BIN_EXE_a2a-router")).with_file_name("examples/agent");
    let _agent = testbed::Launch::new(example).env("A2A_URL", node.url()).env("A2A_TOKEN", TOKEN).spawn().unwrap();
    eventually("it is online", async || state(&node, None).await["directory"]["totals"]["connected"] == 1).await;
    assert_eq!(
        rpc(&node, "rust-echo", "SendMessage", message("hi")).await["task"]["artifacts"][0]["parts"][0]["text"],
        "echo: hi"
    );
}
