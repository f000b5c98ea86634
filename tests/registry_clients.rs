//! The official MCP client and Google ADK's registry clients, with the agent on another node.

use testbed::free_port;

use crate::{
    harness::{programs::*, *},
    skills::{upload, zip},
};

/// With the skill `pdf-forms`.
async fn bed() -> Bed {
    let bed = Bed::start(2, "--outbound-allow 127.0.0.1").await;
    registry(
        &bed.nodes[0],
        TOKEN,
        "POST skills",
        json!({"initialRevision": upload(&zip("Fills PDF forms", Vec::new()))}),
    )
    .await;
    bed
}

#[tokio::test]
async fn the_mcp_client_uses_every_tool_in_both_versions_and_across_nodes() {
    let bed = bed().await;
    let client = python("registry", "tests/clients/mcp_client.py").args(&format!(
        "{} {} {TOKEN}",
        bed.nodes[0].url(),
        bed.nodes[1].url()
    ));
    let printed = run(client).await;
    assert_eq!(printed.matches(" works").count(), 2, "{printed}");
}

#[tokio::test]
async fn adk_finds_an_agent_and_calls_it_and_loads_a_skill() {
    let bed = bed().await;
    let _agent = against(&bed.nodes[0], python("sdk", "examples/python/agent.py")).spawn().unwrap();
    bed.until_entry(1, "python-echo", "status", "online").await;
    let printed =
        run(python("registry", "tests/clients/adk_client.py").args(&format!("{} {TOKEN}", bed.nodes[1].url()))).await;
    assert!(printed.contains("agent works") && printed.contains("skill works"), "{printed}");
}

#[tokio::test]
async fn the_tools_of_a_live_server_are_read_from_all_its_pages() {
    let (bed, port) = (bed().await, free_port());
    let server = python("registry", "tests/clients/mcp_server.py").args(&format!("--port {port}")).spawn().unwrap();
    until_printed(&server, "Uvicorn running").await;
    run(cli(&bed.nodes[0], &format!("registry add http://127.0.0.1:{port}/mcp --kind mcp --id paged"))).await;
    let listed = registry(&bed.nodes[1], TOKEN, "GET mcpServers/paged", Value::Null).await;
    assert_eq!(each(&listed["tools"], "name"), (0..25).map(|number| format!("tool_{number}")).collect::<Value>());
    assert_eq!(
        (&listed["tools"][0]["inputSchema"]["type"], &listed["health"]["healthy"]),
        (&json!("object"), &json!(true))
    );
}
