//! Tasks that are large, or many, cost a node little while they wait and while they are read.

use futures_util::future::join_all;
use mongodb::{Database, bson::doc};
use testbed::{Mongo, Node, Redis};

use crate::{
    a2a::{rpc, rpc_request},
    harness::*,
    task_streams::{Texts, expect_acks, text_of, texts_of},
};

const MIB: usize = 1 << 20;
/// For sockets that the test leaves unread.
const PATIENT: &str = "--read-timeout 5m --ping-interval 1m";

/// How far a node's resident memory has risen at its highest, since this was made. Linux only.
struct PeakGrowth<'a> {
    node: &'a Node,
    before: u64,
}

impl<'a> PeakGrowth<'a> {
    fn of(node: &'a Node) -> Self {
        Self { node, before: node.memory().unwrap() }
    }

    #[track_caller]
    fn assert_below(&self, mib: u64) {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.node.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let peak_kib: u64 = line.split_whitespace().next().unwrap().parse().unwrap();
        let grown = (peak_kib << 10).saturating_sub(self.before) >> 20;
        assert!(grown < mib, "it grew by {grown} MiB");
    }
}

/// Starts tasks whose texts are their numbers, and discards the updates that come meanwhile.
pub async fn start_numbered(boss: &mut Peer, target: &str, count: usize, options: Value) {
    const AT_ONCE: usize = 250;
    for first in (0..count).step_by(AT_ONCE) {
        let mut ids = Vec::new();
        for number in first..count.min(first + AT_ONCE) {
            ids.push(boss.request(with(task(target, number), options.clone())).await);
        }
        expect_acks(boss, &ids).await;
        boss.unread.clear();
    }
}

/// Registers an agent, and leaves it down.
pub async fn register(bed: &Bed, id: &str) {
    drop(bed.agent(0, id).await);
    for node in 0..bed.nodes.len() {
        bed.until_entry(node, id, "status", "down").await;
    }
}

#[tokio::test]
async fn large_tasks_wait_in_the_store_until_their_agent_reads_on() {
    const TASKS: u64 = 30;
    /// More than the node's and the kernel's buffers for one socket hold.
    const MOST_UNREAD: u64 = 10;
    let bed = Bed::start(2, PATIENT).await;
    register(&bed, "worker").await;
    let (mut boss, payload) = (bed.peer(0).await, "x".repeat(7 * MIB));
    let [at_caller, at_agent] = [&bed.nodes[0], &bed.nodes[1]].map(PeakGrowth::of);
    for number in 0..TASKS {
        // The payload goes in as text, since encoding it is slow in a debug build.
        let more = json!({"id": number + 1, "durable": true, "parts": [{"data": "PAYLOAD"}]});
        boss.send(with(task("worker", number), more).to_string().replace("PAYLOAD", &payload)).await;
        expect_acks(&mut boss, &[number + 1]).await;
    }
    at_caller.assert_below(180);

    let mut worker = bed.agent(1, "worker").await;
    let submitted = json!({"status": "TASK_STATE_SUBMITTED", "pageSize": 1, "historyLength": 0});
    for number in 0..TASKS {
        let given = worker.next(START).await;
        assert_eq!(given["message"]["parts"][0]["text"], number.to_string());
        assert!(given["message"]["parts"][1]["data"] == payload && given["attempt"] == 1);
        let page = rpc(&bed.nodes[1], "worker", "ListTasks", submitted.clone()).await;
        let handed = TASKS - page["totalSize"].as_u64().unwrap();
        assert!(handed <= number + MOST_UNREAD, "{handed} were handed over when number {number} was read");
    }
    at_caller.assert_below(180);
    at_agent.assert_below(180);
}

#[tokio::test]
async fn a_large_task_is_read_whole_in_every_dialect_with_little_memory() {
    let mut bed = Bed::start(1, PATIENT).await;
    let mut worker = bed.agent(0, "worker").await;
    let given = bed.peer(0).await.call(task("worker", "write")).await;
    worker.next(START).await;
    worker.call(about(UPDATE, &given, json!({"state": "TASK_STATE_INPUT_REQUIRED", "text": "how long?"}))).await;
    bed.peer(0).await.call(about(START, &given, json!({"task": "very"}))).await;
    worker.next(START).await;
    let mut expected = Texts::new();
    for number in 0..40 {
        let (id, text) = (format!("volume{}", number % 3), format!("{number} \"ñ\"\n{}", "x".repeat(MIB)));
        let artifact = json!({"artifactId": id, "parts": [{"text": text}]});
        worker.call(about(UPDATE, &given, json!({"artifact": artifact, "append": true}))).await;
        expected.entry(id).or_default().push_str(&text);
    }
    worker.call(about(FINISH, &given, json!({}))).await;

    bed.add_node().await;
    let (node, id) = (&bed.nodes[1], given["taskId"].as_str().unwrap());
    let over_rpc = |method: &str, params: Value| rpc_request(node, "worker", TOKEN, method, params);
    let over_http = |path: &str| http().get(format!("{}/a2a/worker/{path}/{id}", node.url())).bearer_auth(TOKEN);
    let requests = [
        over_rpc("GetTask", json!({"id": id})),
        over_http("tasks"),
        over_rpc("ListTasks", json!({"includeArtifacts": true, "historyLength": 10})),
        over_rpc("tasks/get", json!({"id": id})),
        over_http("v1/tasks"),
    ];
    let growth = PeakGrowth::of(node);
    // Every answer has begun before any is read.
    let responses = join_all(requests.map(|request| request.send())).await;
    let bodies = join_all(responses.into_iter().map(|response| response.unwrap().bytes())).await;
    growth.assert_below(130);

    // Where each answer has the task, and what it calls a message's parts.
    let layouts =
        [("/result", "parts"), ("", "parts"), ("/result/tasks/0", "parts"), ("/result", "parts"), ("", "content")];
    let mut tasks = Vec::new();
    for (reader, (body, (place, parts))) in bodies.into_iter().zip(layouts).enumerate() {
        let mut answer: Value = serde_json::from_slice(&body.unwrap()).unwrap();
        let task = answer.pointer_mut(place).unwrap_or_else(|| panic!("reader {reader} got no task")).take();
        assert!(task["id"] == id && texts_of(&task) == expected, "reader {reader} got {:.500}", task.to_string());
        let history: Vec<_> = task["history"].as_array().unwrap().iter().map(|said| text_of(&said[parts])).collect();
        assert_eq!(history, ["write", "how long?", "very"], "reader {reader}");
        tasks.push(task);
    }
    assert!(tasks[0] == tasks[1] && tasks[0] == tasks[2], "the answers in 1.0 differ");
    assert_eq!([&tasks[0]["status"]["state"], &tasks[3]["status"]["state"]], ["TASK_STATE_COMPLETED", "completed"]);
    assert_eq!([&tasks[3]["kind"], &tasks[3]["artifacts"][2]["parts"][0]["kind"]], ["task", "text"]);
}

/// One of the server's counters, by its path under `metrics`.
async fn counter(db: &Database, groups: &[&str], name: &str) -> i64 {
    let status = db.run_command(doc! {"serverStatus": 1}).await.unwrap();
    let mut group = status.get_document("metrics").unwrap();
    for inner in groups {
        group = group.get_document(*inner).unwrap();
    }
    group.get_i64(name).unwrap()
}

/// Lets the node go through its rounds. It writes each heartbeat with a `findAndModify`.
async fn pass_heartbeats(db: &Database, count: i64) {
    let heartbeats = async || counter(db, &["commands", "findAndModify"], "total").await;
    let before = heartbeats().await;
    eventually("the node's heart beats", async || heartbeats().await >= before + count).await;
}

#[tokio::test]
async fn tasks_that_wait_their_turn_are_not_read_while_nothing_happens() {
    const TASKS: usize = 2000;
    let mongo = Mongo::start(None, "").await.unwrap();
    let launch = router().args("serve").args(PATIENT);
    let bed = Bed::on(&mongo.uri(), Redis::start(None).await.unwrap(), 1, launch).await;
    let mut worker = bed.agent_with(0, json!({"id": "worker", "name": "W", "maxConcurrentTasks": 1})).await;
    let mut boss = bed.peer(0).await;
    start_numbered(&mut boss, "worker", TASKS, json!({})).await;
    let first = worker.next(START).await;

    pass_heartbeats(&bed.db, 1).await;
    let before = counter(&bed.db, &["queryExecutor"], "scannedObjects").await;
    pass_heartbeats(&bed.db, 6).await;
    let read = counter(&bed.db, &["queryExecutor"], "scannedObjects").await - before;
    assert!(read < TASKS as i64 / 10, "{read} documents were read");

    worker.call(about(FINISH, &first, json!({}))).await;
    assert_eq!([&first["task"], &worker.next(START).await["task"]], ["0", "1"]);
}

#[tokio::test]
async fn thousands_of_durable_tasks_reach_an_agent_that_connects_once_each_and_in_order() {
    const TASKS: usize = 2000;
    let bed = Bed::start(2, PATIENT).await;
    register(&bed, "worker").await;
    let mut boss = bed.peer(0).await;
    start_numbered(&mut boss, "worker", TASKS, json!({"durable": true})).await;

    let mut worker = bed.agent(1, "worker").await;
    for number in 0..TASKS {
        assert_has(&worker.next(START).await, json!({"task": number.to_string(), "attempt": 1}));
    }
    boss.call(task("worker", "last")).await;
    assert_eq!(worker.next(START).await["task"], "last");
}
