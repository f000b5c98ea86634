//! Stores that release 0.1.0 wrote open whole. `fixtures/0.1.0/README.md` says what is in them.

use std::{
    fs,
    io::{Cursor, Read},
};

use futures_util::TryStreamExt;
use mongodb::{
    Database,
    bson::{Document, RawDocumentBuf, doc},
};
use rusqlite::Connection;
use tempfile::TempDir;
use testbed::{Launch, Mongo, Node, Redis, free_port};
use zip::ZipArchive;

use crate::{a2a::rpc_request, harness::*, tasks::chunk};

const SQLITE: &[u8] = include_bytes!("fixtures/0.1.0/sqlite.zip");
const MONGODB: &[u8] = include_bytes!("fixtures/0.1.0/mongodb.zip");
const SQLITE_FILE: &str = "a2a-router.sqlite";
const KEY: &str = "a-key-that-is-long-enough-for-a-router";
/// The tasks that have no name.
const SMALL: usize = 1200;

fn unpack(archive: &[u8], name: &str) -> Vec<u8> {
    let (mut zip, mut bytes) = (ZipArchive::new(Cursor::new(archive)).unwrap(), Vec::new());
    zip.by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

fn documents(mut bytes: &[u8]) -> Vec<Document> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        all.push(Document::from_reader(&mut bytes).unwrap());
    }
    all
}

fn sqlite(folder: &TempDir) -> Connection {
    Connection::open(folder.path().join(SQLITE_FILE)).unwrap()
}

/// A task with each run of text parts in its artifacts as one part. 0.1.0 kept a part for each chunk.
fn joined(mut task: Value) -> Value {
    for artifact in task.get_mut("artifacts").and_then(Value::as_array_mut).into_iter().flatten() {
        let mut parts: Vec<Value> = Vec::new();
        for part in artifact["parts"].as_array().unwrap() {
            match (parts.last_mut().and_then(|last| last.get_mut("text")), part["text"].as_str()) {
                (Some(Value::String(text)), Some(more)) => text.push_str(more),
                _ => parts.push(part.clone()),
            }
        }
        artifact["parts"] = Value::Array(parts);
    }
    task
}

enum Store {
    Sqlite(TempDir),
    Mongo { db: Database, _redis: Box<Redis> },
}

/// A copy of a store as 0.1.0 left it.
struct Fixture {
    store: Store,
    expected: Value,
    /// Starts a node on it. The node may call no address that is not public, so it posts to no webhook.
    launch: Launch,
}

impl Fixture {
    fn new(archive: &[u8], store: Store, launch: Launch) -> Self {
        let expected = serde_json::from_slice(&unpack(archive, "expected.json")).unwrap();
        Self { store, expected, launch: launch.args("--task-grace 1h") }
    }

    async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in [SQLITE_FILE, "a2a-router.sqlite-wal", "secret.key"] {
            fs::write(folder.path().join(name), unpack(SQLITE, name)).unwrap();
        }
        let mut launch = router().args("serve --data-dir");
        launch.args.push(folder.path().display().to_string());
        Self::new(SQLITE, Store::Sqlite(folder), launch)
    }

    async fn mongodb() -> Self {
        Self::on(shared_mongo().await).await
    }

    async fn on(mongo: &Mongo) -> Self {
        let db = mongo.database(&unique_name()).await.unwrap();
        for command in documents(&unpack(MONGODB, "schema.bson")) {
            db.run_command(command.clone()).await.unwrap();
            if let Ok(name) = command.get_str("create") {
                let rows = documents(&unpack(MONGODB, &format!("collections/{name}.bson")));
                db.collection::<Document>(name).insert_many(rows).await.unwrap();
            }
        }
        let redis = Box::new(Redis::start(None).await.unwrap());
        let launch = router().args("serve").env("REDIS_URL", redis.url()).env("A2A_SECRET_KEY", KEY);
        let launch = launch.env("MONGODB_URI", mongo.uri()).env("MONGODB_DB", db.name());
        Self::new(MONGODB, Store::Mongo { db, _redis: redis }, launch)
    }

    async fn start(&self) -> Node {
        Node::start(self.launch.clone(), free_port()).await.unwrap()
    }

    fn token(&self, user: &str) -> &str {
        self.expected["tokens"][user].as_str().unwrap()
    }

    async fn peer(&self, node: &Node, user: &str) -> Peer {
        Peer::connect(node, Some(self.token(user)), false).await
    }

    /// The `target` and `taskId` of a named task.
    fn named(&self, name: &str) -> Value {
        let summary = &self.expected["tasks"][name]["summary"];
        json!({"target": summary["agentId"], "taskId": summary["taskId"]})
    }

    /// The result of an A2A call by the user who sent the tasks.
    async fn rpc(&self, node: &Node, agent: &str, method: &str, params: Value) -> Value {
        let mut answer = fetch(rpc_request(node, agent, self.token("ana"), method, params)).await.1;
        assert_eq!(answer["error"], Value::Null, "{method}");
        answer["result"].take()
    }

    async fn get_task(&self, node: &Node, name: &str) -> Value {
        let named = self.named(name);
        joined(self.rpc(node, named["target"].as_str().unwrap(), "GetTask", json!({"id": named["taskId"]})).await)
    }

    async fn format(&self) -> i64 {
        match &self.store {
            Store::Sqlite(folder) => sqlite(folder).pragma_query_value(None, "user_version", |row| row.get(0)).unwrap(),
            Store::Mongo { db, .. } => {
                let stamp = db.collection::<Document>("a2a_meta").find_one(doc! {"_id": "format"}).await.unwrap();
                mongodb::bson::deserialize_from_bson(stamp.unwrap().get("version").cloned().unwrap()).unwrap()
            }
        }
    }

    /// How many tasks are in the new format.
    async fn converted(&self) -> usize {
        match &self.store {
            Store::Sqlite(folder) => {
                // The column is not there until the upgrade begins.
                let count = sqlite(folder).query_row("SELECT count(header) FROM tasks", [], |row| row.get::<_, i64>(0));
                count.unwrap_or(0) as usize
            }
            Store::Mongo { db, .. } => {
                let tasks = db.collection::<Document>("a2a_tasks");
                tasks.count_documents(doc! {"json": {"$exists": false}}).await.unwrap() as usize
            }
        }
    }

    /// Renews the heartbeat of the old node, which says whether it serves.
    async fn beat(&self, joined: bool) {
        match &self.store {
            Store::Sqlite(folder) => {
                let beat = "REPLACE INTO nodes VALUES ('0123456789abcdef', 'veteran', ?, 1, unixepoch() * 1000)";
                sqlite(folder).execute(beat, [joined]).unwrap();
            }
            Store::Mongo { db, .. } => {
                let beat = doc! {
                    "$set": {"name": "veteran", "joined": joined, "hears": true},
                    "$currentDate": {"at": true},
                };
                let nodes = db.collection::<Document>("a2a_nodes");
                nodes.update_one(doc! {"_id": "0123456789abcdef"}, beat).upsert(true).await.unwrap();
            }
        }
    }

    /// Every file of the data folder, or every document.
    async fn bytes(&self) -> Vec<u8> {
        let mut all = Vec::new();
        match &self.store {
            Store::Sqlite(folder) => {
                for entry in fs::read_dir(folder.path()).unwrap() {
                    let path = entry.unwrap().path();
                    if path.is_file() {
                        all.extend(fs::read(path).unwrap());
                    }
                }
            }
            Store::Mongo { db, .. } => {
                for name in db.list_collection_names().await.unwrap() {
                    let mut rows = db.collection::<RawDocumentBuf>(&name).find(doc! {}).await.unwrap();
                    while let Some(row) = rows.try_next().await.unwrap() {
                        all.extend_from_slice(row.as_bytes());
                    }
                }
            }
        }
        all
    }

    /// How many of the four secrets of the webhooks can be read in the store.
    async fn plain_secrets(&self) -> usize {
        let (bytes, hooks) = (self.bytes().await, self.expected["webhooks"].as_object().unwrap());
        let secrets = hooks.values().flat_map(|hook| [&hook["token"], &hook["authentication"]["credentials"]]);
        secrets.filter(|secret| memchr::memmem::find(&bytes, secret.as_str().unwrap().as_bytes()).is_some()).count()
    }

    async fn check_webhooks(&self, node: &Node) {
        for hook in self.expected["webhooks"].as_object().unwrap().values() {
            let which = json!({"taskId": hook["taskId"], "id": hook["id"]});
            assert_eq!(&self.rpc(node, "worker", "GetTaskPushNotificationConfig", which).await, hook);
        }
    }

    /// Every task reads as it did, and is listed as it was.
    async fn check_tasks(&self, node: &Node) {
        let (mut listed, mut path) = (Vec::<Value>::new(), "/api/tasks".to_owned());
        loop {
            let page = get(node, &path, Some(self.token("ana"))).await.1;
            listed.extend_from_slice(page["tasks"].as_array().unwrap());
            if page["hasMore"] != true {
                break;
            }
            path = format!("/api/tasks?before={}", listed.last().unwrap()["taskId"].as_str().unwrap());
        }
        let named = self.expected["tasks"].as_object().unwrap();
        assert_eq!(listed.len(), named.len() + SMALL);
        for (name, old) in named {
            let summary = listed.iter().find(|summary| summary["taskId"] == old["task"]["id"]);
            assert_eq!(summary, Some(&old["summary"]), "{name}");
            let (found, wanted) = (self.get_task(node, name).await, joined(old["task"].clone()));
            assert!(found == wanted, "{name} is {:.2000}\nbut was {:.2000}", found.to_string(), wanted.to_string());
        }

        let (mut small, mut query) = (Vec::<Value>::new(), json!({"includeArtifacts": true, "pageSize": 100}));
        loop {
            let page = self.rpc(node, "clerk", "ListTasks", query.clone()).await;
            small.extend_from_slice(page["tasks"].as_array().unwrap());
            if page["nextPageToken"].as_str().is_none_or(str::is_empty) {
                break;
            }
            query["pageToken"] = page["nextPageToken"].clone();
        }
        assert_eq!(small.len(), SMALL);
        for (number, (task, summary)) in small.iter().rev().zip(listed.iter().rev()).enumerate() {
            let text = format!("small {number}");
            assert_has(summary, json!({"taskId": task["id"], "text": text, "state": "TASK_STATE_COMPLETED"}));
            assert_eq!(task["history"][0]["parts"], json!([{"text": text}]));
            assert_eq!(task["artifacts"][0]["parts"], json!([{"text": format!("done {number}")}]));
        }
    }

    /// What waited for an agent that was down reaches it.
    async fn check_deliveries(&self, node: &Node) {
        let (mut boss, mut sleeper) = (self.peer(node, "ana").await, self.peer(node, "ben").await);
        sleeper.start("sleeper").await;
        assert_has(
            &sleeper.next(DIRECT).await,
            json!({"from": "sender", "text": "read me when you wake", "messageId": self.expected["messageId"]}),
        );
        for name in ["waiting", "waitingLarge"] {
            let (named, message) = (self.named(name), &self.expected["tasks"][name]["task"]["history"][0]);
            let given = sleeper.frame(|frame| frame["type"] == START && frame["taskId"] == named["taskId"]).await;
            assert_has(&given, json!({"attempt": 1, "task": message["parts"][0]["text"], "message": message}));
            sleeper.call(about(FINISH, &given, json!({"result": "awake"}))).await;
            assert_eq!(self.get_task(node, name).await["artifacts"][0]["parts"], json!([{"text": "awake"}]));
        }

        boss.start("boss").await;
        let owed = with(self.named("owed"), json!({"to": "boss", "result": "while you were out"}));
        assert_has(&boss.next(FINISH).await, owed);
    }

    /// The tasks that an agent had go on from where they were.
    async fn check_work(&self, node: &Node) {
        let (mut caller, mut worker) = (self.peer(node, "ana").await, self.peer(node, "ben").await);
        let [resumed, retried, paused] = ["resumed", "retried", "paused"].map(|name| self.named(name));
        worker.start_with(json!({"id": "worker", "name": "Worker"}), &[&resumed["taskId"]]).await;
        assert_has(
            &worker.next(START).await,
            json!({"taskId": retried["taskId"], "task": "the retried task", "attempt": 2, "checkpoint": {"next": 150}}),
        );
        worker.refused(about(FINISH, &retried, json!({"attempt": 1})), "stale_attempt").await;
        worker.call(with(chunk(&retried, "anew"), json!({"attempt": 2, "sequence": 1}))).await;
        // The first of these is a repeat of the last that 0.1.0 stored.
        for (sequence, text) in [(150, "149 "), (151, "end")] {
            worker.call(with(chunk(&resumed, text), json!({"attempt": 1, "sequence": sequence}))).await;
        }

        let repeat = about(START, &paused, json!({"task": "2024", "idempotencyKey": "year"}));
        assert_eq!(caller.call(repeat).await["duplicate"], true);
        caller.call(about(START, &paused, json!({"task": "May"}))).await;
        assert_has(&worker.next(START).await, json!({"taskId": paused["taskId"], "task": "May"}));
        worker.call(chunk(&paused, "in May")).await;

        let counted: String = (0..150).map(|number| format!("{number} ")).chain(["end".to_owned()]).collect();
        for (name, text) in [("resumed", counted.as_str()), ("retried", "anew"), ("paused", "In 2024, in May")] {
            worker.call(about(FINISH, &self.named(name), json!({}))).await;
            let ended = self.get_task(node, name).await;
            assert_eq!(ended["status"]["state"], "TASK_STATE_COMPLETED", "{name}");
            assert_eq!(ended["artifacts"], json!([{"artifactId": "draft", "parts": [{"text": text}]}]), "{name}");
        }
        let said = ["the paused task", "Which year?", "2024", "Which month? ¿Qué mes?", "May"];
        assert_eq!(
            each(&self.get_task(node, "paused").await["history"], "parts"),
            json!(said.map(|text| json!([{"text": text}])))
        );

        let again = caller.call(with(task("worker", "again"), json!({"idempotencyKey": "once"}))).await;
        assert_has(&again, with(self.named("keyed"), json!({"duplicate": true})));
        worker.catch_up().await;
        assert_eq!(worker.count(START), 0);
    }

    /// Kills a node that cannot get to the end of the upgrade, once it has done a part.
    async fn kill_half_way(&self, launch: Launch) {
        let mut node = Node::spawn(launch, free_port()).unwrap();
        eventually("some tasks are converted", async || self.converted().await > 0).await;
        assert!(node.status().is_none(), "{}", node.log());
        node.kill();
        assert!(self.converted().await < SMALL);
    }

    async fn check_all(&self) {
        let node = self.start().await;
        assert_eq!(self.plain_secrets().await, 0);
        self.check_webhooks(&node).await;
        self.check_tasks(&node).await;
        self.check_deliveries(&node).await;
        self.check_work(&node).await;
    }
}

/// Makes a module for each check, with a test on each store.
macro_rules! on_both_stores {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            #[tokio::test]
            async fn sqlite() {
                super::$check(super::Fixture::sqlite().await).await;
            }

            #[tokio::test]
            async fn mongodb() {
                super::$check(super::Fixture::mongodb().await).await;
            }
        }
    )*};
}

on_both_stores!(
    every_task_opens_whole,
    open_work_goes_on,
    the_secrets_of_webhooks_are_encrypted,
    a_node_refuses_while_an_old_one_serves,
);

async fn every_task_opens_whole(old: Fixture) {
    let node = old.start().await;
    old.check_tasks(&node).await;
    assert_eq!(old.format().await, 2);
}

async fn open_work_goes_on(old: Fixture) {
    let node = old.start().await;
    old.check_deliveries(&node).await;
    old.check_work(&node).await;
}

async fn the_secrets_of_webhooks_are_encrypted(old: Fixture) {
    assert_eq!(old.plain_secrets().await, 4);
    let node = old.start().await;
    assert_eq!(old.plain_secrets().await, 0);
    old.check_webhooks(&node).await;
}

async fn a_node_refuses_while_an_old_one_serves(old: Fixture) {
    old.beat(true).await;
    let mut node = Node::spawn(old.launch.clone(), free_port()).unwrap();
    eventually("it refuses", async || {
        old.beat(true).await;
        node.log().contains("first stop veteran")
    })
    .await;
    assert!(!node.exit().await.unwrap().success());
    assert_eq!((old.format().await, old.converted().await), (1, 0));

    old.beat(false).await;
    let _node = old.start().await;
    assert_eq!(old.format().await, 2);
}

#[tokio::test]
async fn an_old_node_that_wakes_after_the_upgrade_cannot_store_a_task() {
    let old = Fixture::mongodb().await;
    let Store::Mongo { db, .. } = &old.store else { unreachable!() };
    let tasks = db.collection::<Document>("a2a_tasks");
    let mut late = tasks.find_one(doc! {"key": null}).await.unwrap().unwrap();
    late.insert("_id", "late");
    let _node = old.start().await;
    assert!(tasks.insert_one(late).await.is_err());
}

/// An embedded node always has a key, in its data folder.
#[tokio::test]
async fn secrets_that_were_upgraded_with_no_key_are_encrypted_once_there_is_one() {
    let old = Fixture::mongodb().await;
    let mut keyless = old.launch.clone();
    keyless.env.retain(|(name, _)| name != "A2A_SECRET_KEY");
    let mut node = Node::start(keyless, free_port()).await.unwrap();
    assert!(node.log().contains("set A2A_SECRET_KEY"), "{}", node.log());
    old.check_webhooks(&node).await;
    node.terminate();
    node.exit().await.unwrap();

    let node = old.start().await;
    assert_eq!(old.plain_secrets().await, 0);
    old.check_webhooks(&node).await;
}

#[tokio::test]
async fn an_upgrade_of_sqlite_survives_being_killed_half_way() {
    let old = Fixture::sqlite().await;
    let Store::Sqlite(folder) = &old.store else { unreachable!() };
    // The write of the last task never ends, so the kill cannot come too late.
    let stall = "CREATE TRIGGER stall BEFORE UPDATE ON tasks WHEN old.id = (SELECT max(id) FROM tasks)
                 BEGIN SELECT count(*) FROM tasks a, tasks b, tasks c, tasks d; END";
    sqlite(folder).execute_batch(stall).unwrap();
    old.kill_half_way(old.launch.clone()).await;
    sqlite(folder).execute_batch("DROP TRIGGER stall").unwrap();
    old.check_all().await;
}

#[tokio::test]
async fn an_upgrade_of_mongodb_survives_being_killed_half_way() {
    let mongo = Mongo::start(None, "--setParameter enableTestCommands=1").await.unwrap();
    let old = Fixture::on(&mongo).await;
    let Store::Mongo { db, .. } = &old.store else { unreachable!() };
    // The first node's second write of tasks never ends, so the kill cannot come too late.
    let stall = doc! {
        "configureFailPoint": "failCommand",
        "mode": {"skip": 1},
        "data": {
            "failCommands": ["update"],
            "namespace": format!("{}.a2a_tasks", db.name()),
            "appName": "doomed",
            "blockConnection": true,
            "blockTimeMS": 600_000,
        },
    };
    mongo.database("admin").await.unwrap().run_command(stall).await.unwrap();
    old.kill_half_way(old.launch.clone().env("MONGODB_URI", format!("{}&appName=doomed", mongo.uri()))).await;
    old.check_all().await;
}
