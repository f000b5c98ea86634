//! `state` is bounded, and always ends with the last change.

use crate::harness::*;

#[tokio::test]
async fn lists_are_bounded_with_the_viewers_own_agents_first() {
    let bed = Bed::start(2, "").await;
    let (mut crowd, mut viewer) = (bed.peer(0).await, Peer::connect(&bed.nodes[1], Some(OTHER), true).await);
    viewer.start("zz-own").await;
    for number in 0..250 {
        crowd.request(json!({"type": "agent.start", "agent": {"id": format!("a{number}"), "name": "A", "description": "d".repeat(5000)}})).await;
    }
    let state = viewer.frame(|state| state["directory"]["totals"] == json!({"available": 251, "connected": 251})).await;
    for list in ["available", "connected"].map(|list| state["directory"][list].as_array().unwrap()) {
        assert_eq!(
            (list.len(), &list[0]["agentId"], list[1]["description"].as_str().unwrap().len()),
            (200, &json!("zz-own"), 500)
        );
    }
    assert_has(&state, json!({"node": "n1", "channel": {"connected": true}}));
    // The answer comes behind every frame that the crowd has been sent.
    crowd.call(json!({"type": "a2a.agent.free", "target": "a249"})).await;
    assert_eq!(crowd.count("state"), 0);
}

#[tokio::test]
async fn the_chat_counts_what_it_skips() {
    let bed = Bed::start(2, "").await;
    let (mut agent, mut screen) = (bed.agent(0, "a").await, Peer::connect(&bed.nodes[1], None, true).await);
    for number in 0..3000 {
        agent.send(direct("a", "a", number)).await;
    }
    agent.frame(|frame| frame["text"] == "2999").await;
    agent.call(json!({"type": "a2a.agent.free", "target": "a", "note": "last"})).await;
    let state = screen.frame(|state| state["messages"][199]["kind"] == "note").await;
    assert!((1..=2800).contains(&state["skipped"]["messages"].as_u64().unwrap()), "{}", state["skipped"]);
    assert_eq!(state["messages"].as_array().unwrap().len(), 200);
}
