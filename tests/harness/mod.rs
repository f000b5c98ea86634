//! Starts routers for a test, and talks to them.

pub mod collector;
mod peer;
pub mod programs;
pub mod webhook;

use std::time::Duration;

use mongodb::{
    Database,
    bson::{Document, doc},
};
pub use peer::Peer;
pub use serde_json::{Value, json};
pub use testbed::TOKEN;
use testbed::{Launch, Mongo, Node, Redis, free_port};
use tokio::sync::OnceCell;

/// The tokens of a second user, and of an admin.
pub const OTHER: &str = "tok_other";
pub const ADMIN: &str = "tok_admin";
/// Long enough for a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn router() -> Launch {
    Launch::new(env!("CARGO_BIN_EXE_a2a-router"))
}

pub async fn dev(args: &str) -> Node {
    Node::start(router().args("dev").args(args), free_port()).await.unwrap()
}

/// A MongoDB for the tests that do not break it. Each uses a database of its own.
pub async fn shared_mongo() -> &'static Mongo {
    static MONGO: OnceCell<Mongo> = OnceCell::const_new();
    MONGO.get_or_init(async || Mongo::start(None, "").await.unwrap()).await
}

/// MongoDB 8.0, which takes smaller commands than later versions do.
pub fn mongod_8_0() -> Launch {
    Launch::new(std::env::var_os("MONGOD_8_0").expect("MONGOD_8_0, which scripts/test sets"))
}

/// As [`shared_mongo`], on MongoDB 8.0.
pub async fn shared_mongo_8_0() -> &'static Mongo {
    static MONGO: OnceCell<Mongo> = OnceCell::const_new();
    MONGO.get_or_init(async || Mongo::launch(mongod_8_0(), "").await.unwrap()).await
}

pub fn unique_name() -> String {
    format!("test{:x}", rand::random::<u64>())
}

pub struct Bed {
    pub nodes: Vec<Node>,
    pub redis: Redis,
    pub db: Database,
    pub launch: Launch,
}

impl Bed {
    /// `nodes` named n0, n1 and so on, with these flags.
    pub async fn start(nodes: usize, args: &str) -> Self {
        let mongo = shared_mongo().await;
        Self::on(&mongo.uri(), Redis::start(None).await.unwrap(), nodes, router().args("serve").args(args)).await
    }

    /// `launch` may set a `REDIS_URL` of its own.
    pub async fn on(mongo: &str, redis: Redis, nodes: usize, mut launch: Launch) -> Self {
        let db = mongodb::Client::with_uri_str(mongo).await.unwrap().database(&unique_name());
        let users = [
            Mongo::example_user(),
            doc! {"userId": "other", "token": OTHER},
            doc! {"userId": "admin", "token": ADMIN, "a2aRoles": ["admin"]},
        ];
        db.collection::<Document>("usuarios").insert_many(users).await.unwrap();
        launch.env.insert(0, ("REDIS_URL".to_owned(), redis.url()));
        let launch = launch.env("MONGODB_URI", mongo).env("MONGODB_DB", db.name());
        let mut bed = Self { nodes: Vec::new(), redis, db, launch };
        for _ in 0..nodes {
            bed.add_node().await;
        }
        bed
    }

    pub async fn add_node(&mut self) {
        let launch = self.launch.clone().env("A2A_NODE_NAME", format!("n{}", self.nodes.len()));
        self.nodes.push(Node::start(launch, free_port()).await.unwrap());
    }

    /// A socket of the example user, with no `state`.
    pub async fn peer(&self, node: usize) -> Peer {
        Peer::connect(&self.nodes[node], Some(TOKEN), false).await
    }

    /// The same, with an agent on it.
    pub async fn agent(&self, node: usize, id: &str) -> Peer {
        self.agent_with(node, json!({"id": id, "name": id})).await
    }

    pub async fn agent_with(&self, node: usize, agent: Value) -> Peer {
        let mut peer = self.peer(node).await;
        peer.start_with(agent, &[]).await;
        peer
    }

    /// The directory's entry for an agent, as one node shows it, or null.
    pub async fn entry(&self, node: usize, id: &str) -> Value {
        let page = get(&self.nodes[node], "/api/agent/directory?limit=1000", None).await.1;
        page["agents"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|entry| entry["agentId"] == id)
            .cloned()
            .unwrap_or_default()
    }

    pub async fn until_entry(&self, node: usize, id: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        eventually(&format!("{id}'s {field} is {value}"), async || self.entry(node, id).await[field] == value).await;
    }

    /// The index of the node that runs the Decision Agent, as `asked` sees it.
    pub async fn leader(&self, asked: usize) -> usize {
        let leader =
            async || state(&self.nodes[asked], None).await["decisionAgent"]["node"].as_str()?[1..].parse().ok();
        testbed::wait_for("a leader", leader).await.unwrap()
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        for (index, node) in self.nodes.iter().enumerate() {
            if std::thread::panicking() {
                eprintln!("--- n{index}\n{}", node.log());
            } else {
                assert!(!node.log().contains("panicked"), "{}", node.log());
            }
        }
    }
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap()
}

/// The status, and the body as JSON or else as a string.
pub async fn fetch(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let (status, body) = (response.status().as_u16(), response.text().await.unwrap());
    (status, serde_json::from_str(&body).unwrap_or(Value::String(body)))
}

pub async fn get(node: &Node, path: &str, token: Option<&str>) -> (u16, Value) {
    let request = http().get(format!("{}{path}", node.url()));
    fetch(token.into_iter().fold(request, reqwest::RequestBuilder::bearer_auth)).await
}

/// `route` is a verb, and a path below the project and location.
pub async fn try_registry(node: &Node, token: &str, route: &str, body: Value) -> (u16, Value) {
    let (verb, path) = route.split_once(' ').unwrap();
    let url = format!("{}/v1/projects/p/locations/l/{path}", node.url());
    let request = http().request(verb.parse().unwrap(), url).bearer_auth(token);
    fetch(if body.is_null() { request } else { request.json(&body) }).await
}

/// The answer to a call that must work.
pub async fn registry(node: &Node, token: &str, route: &str, body: Value) -> Value {
    let (status, answer) = try_registry(node, token, route, body).await;
    assert_eq!(status, 200, "{route}: {answer}");
    answer
}

pub async fn state(node: &Node, token: Option<&str>) -> Value {
    get(node, "/api/agent/conversation", token).await.1
}

pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    testbed::wait_for(what, async || holds().await.then_some(())).await.unwrap();
}

/// One field of each item of a list.
pub fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}")).iter().map(|item| item[field].clone()).collect()
}

/// `base`, with further fields.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// Asserts that `actual` has at least the fields of `expected`.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&actual[field], value, "`{field}` of {actual}");
    }
}

pub fn direct(from: &str, to: &str, text: impl ToString) -> Value {
    let field = if to.starts_with("addr_") || to.starts_with("server:") { "toAddress" } else { "to" };
    json!({"type": "a2a.message.direct", "from": from, field: to, "text": text.to_string()})
}

pub fn durable(from: &str, to: &str, text: impl ToString) -> Value {
    with(direct(from, to, text), json!({"durable": true}))
}

pub fn task(target: &str, text: impl ToString) -> Value {
    json!({"type": "a2a.processing.start", "target": target, "task": text.to_string()})
}

/// A command of `kind` about the task of a frame or an `ack`.
pub fn about(kind: &str, task: &Value, more: Value) -> Value {
    with(json!({"type": kind, "target": task["target"], "taskId": task["taskId"]}), more)
}

pub const DIRECT: &str = "a2a.message.direct";
pub const START: &str = "a2a.processing.start";
pub const FINISH: &str = "a2a.processing.finish";
pub const UPDATE: &str = "a2a.task.update";
pub const CANCEL: &str = "a2a.task.cancel";
pub const WATCH: &str = "a2a.task.watch";
