//! Tokens, ownership, and who sees what.

use a2a_router::model::Code;
use a2a_router_client as client;
use mongodb::bson::{Document, doc};

use crate::harness::*;

#[tokio::test]
async fn a_token_works_in_three_headers_and_six_indexed_fields() {
    let bed = Bed::start(1, "").await;
    let users = bed.db.collection::<Document>("usuarios");
    let fields = [
        doc! {"token": "t0"},
        doc! {"apiKey": "t1"},
        doc! {"a2aToken": "t2"},
        doc! {"accessToken": "t3"},
        doc! {"tokens": ["x", "t4"]},
        doc! {"tokens": [{"value": "t5"}]},
    ];
    for (index, user) in fields.into_iter().enumerate() {
        let id = users.insert_one(user).await.unwrap().inserted_id.as_object_id().unwrap();
        let mut peer = Peer::connect(&bed.nodes[0], None, false).await;
        assert_eq!(peer.call(json!({"type": "auth", "token": format!("t{index}")})).await["userId"], id.to_hex());
    }
    let mut owner = bed.peer(0).await;
    owner.start_with(json!({"id": "a", "name": "A", "instruction": "mine"}), &[]).await;
    for (header, value) in [("x-a2a-token", TOKEN), ("authorization", "bearer tok_demo_123"), ("x-api-key", TOKEN)] {
        let page =
            fetch(http().get(format!("{}/api/agent/directory", bed.nodes[0].url())).header(header, value)).await.1;
        assert_eq!(page["agents"][0]["instruction"], "mine", "{header}");
    }
    let profile = bed.db.collection::<Document>("agentes").find_one(doc! {"_id": "a"}).await.unwrap().unwrap();
    assert_eq!(profile.get_str("owner").unwrap(), "user-001");

    bed.db.run_command(doc! {"profile": 2}).await.unwrap();
    assert_eq!(get(&bed.nodes[0], "/api/agent/directory", Some("unknown")).await.0, 401);
    let look_up = bed
        .db
        .collection::<Document>("system.profile")
        .find_one(doc! {"command.find": "usuarios"})
        .await
        .unwrap()
        .unwrap();
    assert_eq!(look_up.get_i32("docsExamined").unwrap(), 0, "{look_up}");
}

#[tokio::test]
async fn a_bad_token_is_refused_before_the_upgrade() {
    let bed = Bed::start(1, "").await;
    let users = [
        doc! {"token": "off", "active": false},
        doc! {"token": "zero", "active": 0},
        doc! {"token": "twice"},
        doc! {"apiKey": "twice"},
        doc! {"token": ""},
        doc! {"token": 7},
    ];
    bed.db.collection("usuarios").insert_many(users).await.unwrap();
    for token in ["unknown", "off", "zero", "twice", "", "7", r#"{"$ne":null}"#] {
        assert_eq!(
            client::open(&bed.nodes[0].url(), Some(token), true).await.unwrap_err().code,
            Code::Unauthorized,
            "{token}"
        );
    }
}

#[tokio::test]
async fn a_socket_with_no_token_only_watches_until_it_signs_in() {
    let node = dev("").await;
    let mut screen = Peer::connect(&node, None, true).await;
    screen.next("state").await;
    let start = json!({"type": "agent.start", "agent": {"id": "a", "name": "A", "instruction": "mine"}});
    screen.refused(start.clone(), "unauthorized").await;
    screen.refused(direct("a", "a", "hi"), "unauthorized").await;
    screen.refused(json!({"type": "auth", "token": "wrong"}), "unauthorized").await;
    screen.send(json!({"type": "auth", "token": TOKEN})).await;
    screen.call(start).await;
    screen.frame(|state| state["directory"]["connected"][0]["instruction"] == "mine").await;
}

#[tokio::test]
async fn only_the_owner_speaks_for_an_agent_and_an_admin_may_stop_it() {
    let bed = Bed::start(2, "").await;
    let mut owner = bed.agent(0, "mine").await;
    let given = owner.call(task("mine", "work")).await;
    let before = bed.entry(1, "mine").await["connectionId"].clone();
    let speaking = [
        json!({"type": "agent.start", "agent": {"id": "mine", "name": "Thief"}}),
        json!({"type": "agent.start", "agent": {"id": "decision-agent", "name": "Thief"}}),
        json!({"type": "a2a.agent.free", "target": "mine"}),
        json!({"type": "a2a.directory.request", "requester": "mine", "mode": "available"}),
        json!({"type": "a2a.decision.advise", "requester": "mine", "project": "x"}),
        json!({"type": "a2a.message.ack", "target": "mine", "messageId": "msg_1_1"}),
        direct("mine", "mine", "as you"),
        with(task("mine", "as you"), json!({"from": "mine"})),
        about(FINISH, &given, json!({})),
        about(UPDATE, &given, json!({"text": "as you"})),
    ];
    let managing = ["agent.stop", "agent.remove"].map(|kind| json!({"type": kind, "target": "mine"}));
    let (mut other, mut admin) = (
        Peer::connect(&bed.nodes[1], Some(OTHER), false).await,
        Peer::connect(&bed.nodes[1], Some(ADMIN), false).await,
    );
    for command in speaking {
        other.refused(command.clone(), "forbidden").await;
        admin.refused(command, "forbidden").await;
    }
    for command in managing.clone() {
        other.refused(command, "forbidden").await;
    }
    for kind in [WATCH, CANCEL, START] {
        other.refused(about(kind, &given, json!({"task": "more"})), "unknown_task").await;
    }
    bed.peer(1).await.refused(direct("mine", "mine", "from another socket"), "forbidden").await;
    assert_has(&bed.entry(0, "mine").await, json!({"name": "mine", "connectionId": before}));
    for command in managing {
        admin.call(command).await;
    }
    assert_eq!(bed.entry(0, "mine").await, Value::Null);
}

#[tokio::test]
async fn content_shows_only_to_the_users_at_either_end_and_to_admins() {
    let bed = Bed::start(2, "").await;
    bed.db.collection("usuarios").insert_one(doc! {"userId": "third", "token": "tok_third"}).await.unwrap();
    let (mut mine, mut theirs) = (bed.peer(0).await, Peer::connect(&bed.nodes[1], Some(OTHER), false).await);
    mine.start_with(json!({"id": "mine", "name": "Mine", "instruction": "SECRET-instruction"}), &[]).await;
    theirs.start("theirs").await;
    theirs.call(direct("theirs", "mine", "SECRET-text")).await;
    theirs.call(json!({"type": "a2a.resource.deliver", "target": "mine", "resource": {"kind": "text", "name": "SECRET-name", "content": "SECRET-content"}})).await;
    let given = theirs.call(task("mine", "SECRET-task")).await;
    mine.call(about(FINISH, &given, json!({"error": "SECRET-error"}))).await;
    mine.call(json!({"type": "a2a.agent.free", "target": "mine", "note": "SECRET-note"})).await;
    mine.refused(json!({"type": "SECRET-command"}), "unknown_command").await;
    mine.refused(task("SECRET-target", ""), "unknown_agent").await;
    theirs.call(json!({"type": "a2a.decision.advise", "requester": "theirs", "project": "SECRET-project"})).await;

    let node = &bed.nodes[1];
    eventually("all of it has arrived", async || {
        each(&state(node, None).await["logs"], "code").to_string().contains("unknown_agent")
    })
    .await;
    let both = ["text", "name", "content", "task", "error"];
    let views = [
        (None, vec![]),
        (Some("tok_third"), vec![]),
        (Some(TOKEN), [&both[..], &["note", "instruction"]].concat()),
        (Some(OTHER), [&both[..], &["project"]].concat()),
        (Some(ADMIN), [&both[..], &["note", "instruction", "project"]].concat()),
    ];
    for (token, expected) in views {
        let (over_http, over_socket) =
            (state(node, token).await, Peer::connect(node, token, true).await.next("state").await);
        for state in [over_http, over_socket] {
            let text = state.to_string();
            let seen: std::collections::BTreeSet<_> =
                text.split("SECRET-").skip(1).filter_map(|rest| rest.split('"').next()).collect();
            assert_eq!(seen, expected.iter().copied().collect(), "{token:?}");
            assert!(
                state["messages"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|line| line["from"] == "theirs" && line["to"] == "mine")
            );
        }
    }
    assert!(bed.nodes.iter().all(|node| !node.log().contains("SECRET") && !node.log().contains("tok_")));
}

#[tokio::test]
async fn a_private_agent_does_not_exist_for_other_users() {
    let bed = Bed::start(2, "").await;
    let mut mine = bed.agent_with(0, json!({"id": "hidden", "name": "Translator", "visibility": "private"})).await;
    mine.call(direct("hidden", "hidden", "hi")).await;
    mine.call(task("hidden", "work")).await;
    eventually("its owner sees it", async || {
        state(&bed.nodes[1], Some(TOKEN)).await["messages"].as_array().unwrap().len() == 2
    })
    .await;
    let mut other = Peer::connect(&bed.nodes[1], Some(OTHER), false).await;
    other.start("nosy").await;
    other.refused(direct("nosy", "hidden", "hi"), "unknown_agent").await;
    other.refused(direct("nosy", &mine.address, "hi"), "unknown_address").await;
    other.refused(task("hidden", "work"), "unknown_agent").await;
    assert_eq!(
        other.call(json!({"type": "a2a.decision.advise", "requester": "nosy", "project": "translator"})).await["advice"]
            ["ranking"],
        json!([])
    );
    for token in [None, Some(OTHER)] {
        let state = state(&bed.nodes[1], token).await;
        assert_eq!(state["directory"]["totals"], json!({"available": 1, "connected": 1}));
        assert!(!state.to_string().contains("hidden"), "{state}");
    }
}

#[tokio::test]
async fn a_closed_directory_needs_a_token() {
    let node = dev("--public-directory false").await;
    for path in ["/api/agent/conversation", "/api/agent/directory"] {
        assert_eq!((get(&node, path, None).await.0, get(&node, path, Some(TOKEN)).await.0), (401, 200));
    }
    let (mut stranger, mut browser) = (Peer::connect(&node, None, true).await, Peer::connect(&node, None, true).await);
    browser.call(json!({"type": "auth", "token": TOKEN})).await;
    browser.next("state").await;
    assert_eq!((stranger.closed().await, stranger.unread.len()), (Some(4001), 0));
}

#[tokio::test]
async fn only_allowed_pages_may_connect_or_read() {
    let (usual, custom) =
        (dev("").await, dev("--allowed-origins https://app.example --public-url https://router.example").await);
    let cases = [
        (&usual, "http://localhost:5173", true),
        (&usual, "https://app.example", false),
        (&usual, "http://localhost.app.example", false),
        (&usual, "null", false),
        (&custom, "https://app.example", true),
        (&custom, "https://router.example", true),
        (&custom, "http://localhost:5173", false),
    ];
    for (node, origin, allowed) in cases {
        let read =
            http().get(format!("{}/api/agent/directory", node.url())).header("origin", origin).send().await.unwrap();
        assert_eq!(
            (read.status().is_success(), read.headers().contains_key("access-control-allow-origin")),
            (allowed, allowed),
            "{origin}"
        );
        let request = format!("ws://127.0.0.1:{}/ws/a2a", node.port).parse().unwrap();
        let request = tokio_tungstenite::tungstenite::ClientRequestBuilder::new(request).with_header("origin", origin);
        assert_eq!(tokio_tungstenite::connect_async(request).await.is_ok(), allowed, "{origin}");
    }
    assert_eq!(
        fetch(http().get(format!("{}/api/agent/directory", usual.url())).header("host", "rebound.example")).await.0,
        403
    );
}
