//! Policies: what they can name, how a change spreads, and what is said of a faulty one.

use crate::harness::{programs::*, *};

const RULES: &str = r#"
@id("only-billing")
forbid (principal, action == Action::"call", resource == Agent::"ledger")
unless { principal in Group::"finance" && context.agent == "billing" };

@id("ops-manage")
permit (principal in Group::"ops", action, resource);
"#;

#[tokio::test]
async fn a_rule_names_groups_and_calling_agents_and_holds_on_a_route_that_is_in_use() {
    let bed = Bed::start(2, "").await;
    run(bed.admin("user set other --groups finance,ops")).await;
    let (mut owner, mut other) = (bed.agent(0, "ledger").await, Peer::connect(&bed.nodes[1], Some(OTHER), false).await);
    owner.start_with(json!({"id": "diary", "name": "Diary", "visibility": "private"}), &[]).await;
    other.start("billing").await;
    other.start("intern").await;
    other.call(direct("intern", "ledger", "before")).await;
    // As Windows saves it.
    bed.set_rules("policy", &format!("\u{feff}{}", RULES.replace('\n', "\r\n"))).await;
    let refusal = other.until_refused(direct("intern", "ledger", "after"), "forbidden").await;
    assert!(refusal["message"].as_str().unwrap().contains("only-billing"), "{refusal}");
    other.call(direct("billing", "ledger", "invoice")).await;
    other.call(with(task("ledger", "book it"), json!({"from": "billing"}))).await;
    other.refused(task("ledger", "with no agent"), "forbidden").await;
    other.refused(task("diary", "no permit opens it"), "unknown_agent").await;

    let faults = [
        ("permit (principal, action, resource)", "line 1"),
        ("\n\nforbid (principal, action == Action::\"cal\", resource);", "line 3"),
        ("forbid (principal, action, resource) when { resource.ownr == principal };", "owner"),
        ("forbid (principal, action, resource) when { resource.owner.admin };", "level"),
        ("forbid (principal == Group::\"ops\", action, resource);", "line 1"),
    ];
    for (text, cause) in faults {
        let printed = fail(bed.admin("policy set rules").file("rules", text)).await;
        assert!(printed.contains(cause) && printed.contains("the earlier rules stay"), "{text}: {printed}");
    }
    let check = |args: &str| bed.admin(&format!("policy check {args}"));
    assert!(
        fail(check("call ledger --user other --from intern"))
            .await
            .starts_with("Denied: agent `ledger` is closed for this by the policy `only-billing`")
    );
    assert!(run(check("manage ledger --user other")).await.contains("opened for this by the policy `ops-manage`"));
    assert!(fail(check("find diary")).await.contains("is private"));

    // A record that was spoilt by hand leaves a running node as it is, and keeps a new one from starting.
    let records = bed.db.collection::<bson::Document>("a2a_records");
    records
        .update_one(bson::doc! {"_id": "rules/policies"}, bson::doc! {"$set": {"json": "\"nonsense\"", "stamp": 1_i64}})
        .await
        .unwrap();
    until_printed(&bed.nodes[1], "the earlier rules stay").await;
    other.refused(direct("intern", "ledger", "still"), "forbidden").await;
    other.call(json!({"type": "agent.stop", "target": "ledger"})).await;
    assert!(
        fail(bed.launch.clone().env("A2A_LISTEN", "127.0.0.1:0").env("A2A_DECISION_MODEL", "none"))
            .await
            .contains("stored policies")
    );
    run(bed.admin("policy clear")).await;
    other.until_refused(json!({"type": "agent.stop", "target": "ledger"}), "forbidden").await;
}

#[tokio::test]
async fn a_chats_suggestions_leave_out_what_the_agents_group_may_not_find() {
    let bed = Bed::start(2, "").await;
    run(bed.admin("user set other --groups guests")).await;
    let (mut owner, mut guest) = (bed.peer(0).await, Peer::connect(&bed.nodes[1], Some(OTHER), false).await);
    for id in ["inner", "outer"] {
        owner.start_with(json!({"id": id, "name": id, "description": "Translates documents."}), &[]).await;
    }
    guest.start("helper").await;
    bed.set_rules("policy", r#"forbid (principal in Group::"guests", action, resource == Agent::"inner");"#).await;
    guest.until_refused(direct("helper", "inner", "hi"), "unknown_agent").await;
    owner.call(json!({"type": "chat.send", "target": "helper", "text": "Translate a document"})).await;
    assert_eq!(each(&guest.next(START).await["suggestions"], "agentId"), json!(["outer"]));
    assert_eq!(state(&bed.nodes[1], Some(OTHER)).await["directory"]["totals"]["available"], 2);
}

#[tokio::test]
async fn a_change_cannot_give_what_a_policy_keeps_from_being_registered() {
    let bed = Bed::start(1, "").await;
    bed.set_rules(
        "policy",
        r#"forbid (principal, action == Action::"register", resource) unless { resource.private };"#,
    )
    .await;
    bed.peer(0)
        .await
        .until_refused(json!({"type": "agent.start", "agent": {"id": "a", "name": "A"}}), "forbidden")
        .await;
    let entries = [
        ("services", "serviceId=url", json!({"endpointSpec": {}, "interfaces": [{"url": "https://example.com"}]})),
        ("services", "serviceId=card", json!({"agentSpec": {"content": {"name": "Card"}}})),
        ("skills", "skillId=zip", json!({})),
    ];
    for (kind, id, entry) in entries {
        registry(&bed.nodes[0], TOKEN, &format!("POST {kind}?{id}"), with(entry, json!({"visibility": "private"})))
            .await;
        let route = format!("PATCH {kind}/{}", id.split('=').nth(1).unwrap());
        registry(&bed.nodes[0], TOKEN, &route, json!({"description": "Changed"})).await;
        assert_eq!(try_registry(&bed.nodes[0], TOKEN, &route, json!({"visibility": "public"})).await.0, 403, "{route}");
    }
}

#[tokio::test]
async fn a_verdict_on_one_agent_is_not_reused_for_another_that_a_rule_tells_apart() {
    let bed = Bed::start(1, "").await;
    let mut peer = bed.agent(0, "to").await;
    for id in ["first", "second"] {
        peer.start(id).await;
    }
    bed.set_rules(
        "policy",
        r#"forbid (principal, action == Action::"call", resource) when { context.agent == "first" };"#,
    )
    .await;
    peer.until_refused(direct("first", "to", ""), "forbidden").await;
    peer.call(direct("second", "to", "")).await;
}
