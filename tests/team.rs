//! The team of `examples/team`, through a restart of the node that all its members use.

use testbed::free_port;

use crate::harness::{programs::*, *};

/// The orchestrator's project.
const PROJECT: &str = "Count the words of a file, and repeat its text";
const NOTES: &str = "El año tiene\ncuatro estaciones";

/// The states of the example user's tasks with an agent.
async fn states(bed: &Bed, agent: &str) -> Vec<Value> {
    let listed = run(cli(&bed.nodes[1], &format!("task list {agent} --json"))).await;
    lines(&listed).iter().map(|task| task["status"]["state"].clone()).collect()
}

async fn team_size(bed: &Bed) -> usize {
    let request = http().post(format!("{}/api/advice", bed.nodes[0].url())).bearer_auth(TOKEN);
    let (_, advice) = fetch(request.json(&json!({"project": PROJECT}))).await;
    advice["team"].as_array().map_or(0, Vec::len)
}

#[tokio::test]
async fn the_team_finishes_its_work_through_a_restart() {
    let mut bed = Bed::start(3, "").await;
    let port = free_port();
    let echo = python("sdk", "examples/sdk/agent.py").args(&format!("--port {port}")).spawn().unwrap();
    let counter = against(&bed.nodes[0], script("node", "examples/team/counter.js")).spawn().unwrap();
    until_printed(&echo, "Uvicorn running").await;
    let mut connect = cli(&bed.nodes[0], &format!("connect http://127.0.0.1:{port} --id echo")).spawn().unwrap();
    for id in ["counter", "echo"] {
        bed.until_entry(0, id, "status", "online").await;
    }
    eventually("advice names both agents", async || team_size(&bed).await == 2).await;

    // The orchestrator answers questions once it has heard from everyone, so this holds both tasks open.
    connect.pause();
    let launch = python("sdk", "examples/team/orchestrator.py").args("notes.txt").file("notes.txt", NOTES);
    let orchestrator = against(&bed.nodes[0], launch).spawn().unwrap();
    until_printed(&orchestrator, "counter asks: Lines or words of notes.txt?").await;
    eventually("echo has its task", async || states(&bed, "echo").await == [json!("TASK_STATE_WORKING")]).await;
    assert_eq!(states(&bed, "counter").await, [json!("TASK_STATE_INPUT_REQUIRED")]);

    bed.nodes[0].restart().unwrap();
    connect.resume();

    let printed = output(orchestrator).await;
    assert!(printed.contains("team: counter, echo\n"), "{printed}");
    assert!(printed.contains("retrying /a2a/echo/message:send"), "{printed}");
    assert!(printed.ends_with(&format!("counter answers: 5 words\necho answers: echo: {NOTES}\n")), "{printed}");
    for id in ["counter", "echo"] {
        assert_eq!(states(&bed, id).await, [json!("TASK_STATE_COMPLETED")], "{id}");
    }
    assert_eq!(echo.log().lines().filter(|line| line.starts_with("started ")).count(), 1, "{}", echo.log());
    assert!(counter.log().matches("counter is online").count() >= 2, "{}", counter.log());
}
