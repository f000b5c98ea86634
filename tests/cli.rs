//! The command line: `dev`, `serve`, `user add`, and what they say when a setting is wrong.

use mongodb::bson::{Document, doc};
use testbed::{Launch, Node, Redis, free_port};

use crate::harness::*;

/// Whether it succeeded, and what it printed.
async fn run(launch: Launch) -> (bool, String) {
    let mut process = launch.spawn().unwrap();
    (process.exit().await.unwrap().success(), process.log())
}

#[tokio::test]
async fn dev_needs_no_services_and_keeps_its_data() {
    let launch = router().args("dev").env("REDIS_URL", "nonsense").env("MONGODB_URI", "nonsense");
    let mut node = Node::start(
        launch.file(".env", "\u{feff}# saved on Windows\r\nA2A_NODE_NAME=from-dotenv\r\nA2A_PUBLIC_URL=\r\n"),
        free_port(),
    )
    .await
    .unwrap();
    eventually("it prints its URL and token", async || {
        node.log().contains(&format!("ws://127.0.0.1:{}/ws/a2a", node.port)) && node.log().contains(TOKEN)
    })
    .await;
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    peer.start("kept").await;
    peer.call(durable("kept", "kept", "still here")).await;
    peer.call(task("kept", "still open")).await;
    peer.next(START).await;

    node.restart().unwrap();
    node.ready().await.unwrap();
    let state = state(&node, None).await;
    assert_eq!(
        (&state["node"], &state["directory"]["available"][0]["status"]),
        (&json!("from-dotenv"), &json!("down"))
    );
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    peer.start("kept").await;
    assert_eq!(peer.next(DIRECT).await["text"], "still here");
    assert_has(&peer.next(START).await, json!({"task": "still open", "attempt": 2}));
}

#[tokio::test]
async fn the_demo_agents_say_that_they_are_demos() {
    let node = dev("--demo").await;
    let names = json!(["Agente Backend (demo)", "Agente Frontend (demo)"]);
    eventually("both are online", async || each(&state(&node, None).await["directory"]["connected"], "name") == names)
        .await;
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    peer.start("me").await;
    peer.call(direct("me", "agent-frontend", "hola")).await;
    peer.call(json!({"type": "chat.send", "from": "me", "text": "una API"})).await;
    assert_eq!(peer.next(DIRECT).await["text"], "[demo] Received: hola");
    assert_has(&peer.next(FINISH).await, json!({"target": "agent-backend", "result": "[demo] Received: una API"}));
}

#[tokio::test]
async fn user_add_makes_a_token_that_works_on_either_store() {
    let (mongo, database) = (shared_mongo().await, unique_name());
    for store in [router(), router().env("MONGODB_URI", mongo.uri()).env("MONGODB_DB", &database)] {
        let node = Node::start(store.clone().args("serve"), free_port()).await.unwrap();
        assert_eq!(get(&node, "/api/agent/directory", Some(TOKEN)).await.0, 401);
        let add = store
            .args("user add ops --admin --email ops@example.com")
            .env("A2A_DATA_DIR", node.folder().join("data").display());
        let (added, printed) = run(add.clone()).await;
        assert!(added, "{printed}");
        let signed_in = Peer::connect(&node, None, false)
            .await
            .call(json!({"type": "auth", "token": printed.lines().last()}))
            .await;
        assert_has(&signed_in, json!({"userId": "ops", "admin": true}));
        assert_eq!(
            run(add).await,
            (false, "error: user `ops` exists already; `token create` gives it another token\n".to_owned())
        );
    }
    let stored = mongo
        .database(&database)
        .await
        .unwrap()
        .collection::<Document>("usuarios")
        .find_one(doc! {})
        .await
        .unwrap()
        .unwrap();
    assert!(!stored.to_string().contains("a2a_"), "{stored}");
}

#[tokio::test]
async fn a_wrong_setting_or_a_missing_service_gets_one_line_with_no_password() {
    let (mongo, redis, closed) = (
        shared_mongo().await,
        Redis::launch(Launch::new("redis-server"), "requirepass right").await.unwrap(),
        free_port(),
    );
    let newer = unique_name();
    mongo
        .database(&newer)
        .await
        .unwrap()
        .collection("a2a_meta")
        .insert_one(doc! {"_id": "format", "version": 3})
        .await
        .unwrap();
    let serve = || router().args("serve").env("A2A_LISTEN", "127.0.0.1:0").env("A2A_DATA_DIR", "data");
    let stored = || serve().env("MONGODB_URI", mongo.uri()).env("MONGODB_DB", unique_name());
    let cases = [
        (serve().env("A2A_LISTEN", "3000"), "A2A_LISTEN"),
        (serve().env("A2A_LISTEN", format!("127.0.0.1:{}", redis.port)), "in use"),
        (serve().env("A2A_PUBLIC_DIRECTORY", "perhaps"), "A2A_PUBLIC_DIRECTORY"),
        (serve().env("A2A_DATA_DIR", "log/data"), "log/data"),
        (serve().file(".env", "# it’s, “fine”\nA2A_NODE_NAME=“one”"), "line 2: a value is in curly quotes"),
        (serve().file(".env", "A\0=\0b\0"), "UTF-16 needs a byte order mark"),
        (serve().file(".env", "REDIS_URL redis://:hunter2@host"), ".env"),
        (router().args("dev --listen 0.0.0.0:0 --data-dir data"), "loopback"),
        (serve().env("REDIS_URL", "redis://:hunter2@127.0.0.1"), "needs MONGODB_URI"),
        (serve().env("MONGODB_URI", "mongo://u:hunter2@127.0.0.1"), "MONGODB_URI"),
        (serve().env("MONGODB_URI", format!("mongodb://u:hunter2@127.0.0.1:{closed}")), "Connection refused"),
        (serve().env("MONGODB_URI", format!("mongodb://u:hunter2@127.0.0.1:{}", mongo.port)), "Authentication failed"),
        (stored().env("MONGODB_DB", &newer), "format 3"),
        (stored().env("REDIS_URL", "redis://:hunter2@127.0.0.1:port"), "REDIS_URL"),
        (stored().env("REDIS_URL", format!("redis://:hunter2@127.0.0.1:{closed}")), "Connection refused"),
        (stored().env("REDIS_URL", format!("redis://:hunter2@127.0.0.1:{}", redis.port)), "cannot use Redis"),
    ];
    for (launch, cause) in cases {
        let (succeeded, printed) = run(launch).await;
        assert!(
            !succeeded && printed.lines().count() == 1 && printed.contains(cause) && !printed.contains("hunter2"),
            "{cause}: {printed}"
        );
        println!("{printed}");
    }
}
