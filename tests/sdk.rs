//! The examples and the official SDKs, as callers and as remote agents, with caller and agent on different nodes.

use testbed::{Launch, Node, Process, free_port};

use crate::harness::{programs::*, *};

const ALLOW_LOOPBACK: &str = "--outbound-allow 127.0.0.0/8";

fn sdk_agent(args: &str) -> Launch {
    python("sdk", "examples/sdk/agent.py").args(args)
}

fn legacy_agent(args: &str) -> Launch {
    python("legacy", "tests/clients/legacy_agent.py").args(args)
}

async fn until_online(bed: &Bed, id: &str) {
    for node in 0..bed.nodes.len() {
        bed.until_entry(node, id, "status", "online").await;
    }
}

/// An A2A agent with a URL of its own.
struct Remote {
    process: Process,
    url: String,
}

impl Remote {
    async fn start(launch: Launch) -> Self {
        let port = free_port();
        let process = launch.args(&format!("--port {port}")).spawn().unwrap();
        until_printed(&process, "Uvicorn running").await;
        Self { process, url: format!("http://127.0.0.1:{port}") }
    }

    /// Adds it as `remote`. Returns the index of the node that relays to it, and of the other.
    async fn add(&self, bed: &Bed) -> (usize, usize) {
        run(cli(&bed.nodes[0], &format!("registry add {} --id remote", self.url))).await;
        until_online(bed, "remote").await;
        let relaying = usize::from(bed.entry(0, "remote").await["node"] == "n1");
        (relaying, 1 - relaying)
    }

    /// Puts it behind `connect` as `remote`, on the first node.
    async fn connect(&self, bed: &Bed) -> Process {
        let connect = cli(&bed.nodes[0], &format!("connect {} --id remote", self.url)).spawn().unwrap();
        until_online(bed, "remote").await;
        connect
    }

    /// How many tasks it has `started` or `cancelled`.
    fn count(&self, verb: &str) -> usize {
        self.process.log().lines().filter(|line| line.starts_with(verb)).count()
    }
}

/// Starts a slow task, and waits until the caller sees progress.
async fn send_slow(node: &Node) -> Process {
    let send = cli(node, "send remote slow").spawn().unwrap();
    until_printed(&send, "... step").await;
    send
}

async fn latest_task(node: &Node) -> Value {
    let listed = run(cli(node, "task list remote --json --limit 1")).await;
    serde_json::from_str(&listed).unwrap()
}

/// Runs a socket agent on one node, and calls it through the other. Each client must report its bindings.
async fn serves(agent: Launch, id: &str, clients: Vec<(Launch, usize)>) {
    let bed = Bed::start(2, ALLOW_LOOPBACK).await;
    let _agent = against(&bed.nodes[0], agent).spawn().unwrap();
    until_online(&bed, id).await;
    assert_eq!(run(cli(&bed.nodes[1], &format!("send {id} hello"))).await, "echo: hello\n");
    for (client, bindings) in clients {
        let printed = run(client.args(&format!("{}/a2a/{id} {TOKEN}", bed.nodes[1].url()))).await;
        assert_eq!(printed.matches(" works").count(), bindings, "{printed}");
    }
}

#[tokio::test]
async fn the_python_sdks_call_the_node_example() {
    let clients = vec![
        (python("sdk", "tests/clients/sdk_client.py"), 3),
        (python("legacy", "tests/clients/legacy_client.py"), 2),
    ];
    serves(script("node", "examples/node/agent.js"), "node-echo", clients).await;
}

#[tokio::test]
async fn the_javascript_sdk_calls_the_python_example() {
    let clients = vec![(script("node", "tests/clients/sdk_client.js"), 2)];
    serves(python("sdk", "examples/python/agent.py"), "python-echo", clients).await;
}

async fn answers_once_added(agent: Launch) {
    let (bed, remote) = tokio::join!(Bed::start(2, ALLOW_LOOPBACK), Remote::start(agent));
    let (_, other) = remote.add(&bed).await;
    assert_eq!(run(cli(&bed.nodes[other], "send remote hello")).await, "echo: hello\n");
    assert_eq!(remote.count("started"), 1);
}

#[tokio::test]
async fn a_legacy_agent_is_called_over_jsonrpc() {
    answers_once_added(legacy_agent("--binding jsonrpc")).await;
}

#[tokio::test]
async fn a_legacy_agent_is_called_over_http() {
    answers_once_added(legacy_agent("--binding http")).await;
}

/// An answer, a question with its follow-up, and a cancellation.
async fn converse(node: &Node, remote: &Remote) {
    assert_eq!(run(cli(node, "send remote hello")).await, "echo: hello\n");

    let asked = run(cli(node, "send remote ask")).await;
    assert!(asked.starts_with("What should I echo?\n"), "{asked}");
    let id = asked.split_whitespace().skip_while(|word| *word != "--task").nth(1).unwrap();
    assert_eq!(run(cli(node, &format!("send remote --task {id} this"))).await, "echo: this\n");
    assert_eq!(remote.count("started"), 2);

    let mut send = send_slow(node).await;
    run(cli(node, &format!("task cancel {}", latest_task(node).await["id"].as_str().unwrap()))).await;
    assert!(!send.exit().await.unwrap().success() && send.log().contains("CANCELED"), "{}", send.log());
    until_printed(&remote.process, "cancelled ").await;
    assert_eq!(remote.count("started"), 3);
}

async fn converses_once_added(args: &str) {
    let (bed, remote) = tokio::join!(Bed::start(2, ALLOW_LOOPBACK), Remote::start(sdk_agent(args)));
    let (_, other) = remote.add(&bed).await;
    converse(&bed.nodes[other], &remote).await;
}

#[tokio::test]
async fn an_sdk_agent_is_called_over_jsonrpc() {
    converses_once_added("--binding jsonrpc").await;
}

#[tokio::test]
async fn an_sdk_agent_is_called_over_http() {
    converses_once_added("--binding http").await;
}

#[tokio::test]
async fn an_sdk_agent_is_called_over_grpc() {
    converses_once_added("--binding grpc").await;
}

#[tokio::test]
async fn an_sdk_agent_that_cannot_stream_is_polled() {
    converses_once_added("--no-streaming").await;
}

#[tokio::test]
async fn connect_relays_an_agent_and_rides_out_a_restart() {
    let (mut bed, remote) = tokio::join!(Bed::start(2, ""), Remote::start(sdk_agent("")));
    let _connect = remote.connect(&bed).await;
    let card = get(&bed.nodes[1], "/a2a/remote/.well-known/agent-card.json", None).await.1;
    assert_eq!(each(&card["skills"], "id"), json!(["echo"]));
    converse(&bed.nodes[1], &remote).await;

    let send = send_slow(&bed.nodes[1]).await;
    bed.nodes[0].restart().unwrap();
    let printed = output(send).await;
    assert!(printed.ends_with("\necho: slow\n"), "{printed}");
    assert_eq!(remote.count("started"), 4);
}

#[tokio::test]
async fn another_node_picks_up_the_task_of_a_dead_relay() {
    let (mut bed, remote) = tokio::join!(Bed::start(2, ALLOW_LOOPBACK), Remote::start(sdk_agent("")));
    let (relaying, other) = remote.add(&bed).await;
    let send = send_slow(&bed.nodes[other]).await;
    bed.nodes[relaying].kill();
    let printed = output(send).await;
    assert!(printed.ends_with("\necho: slow\n"), "{printed}");
    assert_eq!(latest_task(&bed.nodes[other]).await["status"]["state"], "TASK_STATE_COMPLETED");
    assert_eq!((remote.count("started"), remote.count("cancelled")), (1, 0));
}
