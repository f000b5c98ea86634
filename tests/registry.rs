//! The registry's agents, MCP servers, endpoints and search, with writer and reader on different nodes.

use std::sync::Arc;

use axum::{Router, http::StatusCode};
use parking_lot::Mutex;
use testbed::Node;

use crate::{
    harness::{programs::*, *},
    outbound::serve,
};

const NONE: Value = Value::Null;

fn card(name: &str, more: Value) -> Value {
    let skill = json!({"id": "s", "name": "Booking", "description": "Books trips", "tags": ["travel"]});
    let card = json!({
        "name": name, "description": "An agent", "version": "2.1", "capabilities": {}, "skills": [skill],
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
        "supportedInterfaces": [{"url": "http://127.0.0.1:9/", "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"}],
    });
    with(card, more)
}

async fn add_card(node: &Node, id: &str, card: Value) -> (u16, Value) {
    let service = json!({"agentSpec": {"type": "A2A_AGENT_CARD", "content": card}});
    try_registry(node, TOKEN, &format!("POST services?serviceId={id}"), service).await
}

async fn ids(node: &Node, token: &str, text: &str) -> Value {
    each(&registry(node, token, "POST agents:search", json!({"searchString": text})).await["agents"], "agentId")
}

#[tokio::test]
async fn a_card_is_listed_as_given_with_its_faults_and_can_be_changed_and_removed() {
    let bed = Bed::start(2, "").await;
    let [writer, reader] = &bed.nodes[..] else { unreachable!() };
    let given = card("Trips", json!({"x-own": [1], "version": 2, "skills": [{"name": "Booking", "tags": null}]}));
    let added = add_card(writer, "trips", given.clone()).await.1;
    let warnings = added["response"]["warnings"].to_string();
    for fault in
        ["`version` is a number", "`skills[0].id` is missing", "`skills[0].tags` is missing", "A2A_OUTBOUND_ALLOW"]
    {
        assert!(warnings.contains(fault), "{warnings}");
    }
    let operation = format!("GET operations/{}", added["name"].as_str().unwrap().rsplit('/').next().unwrap());
    assert_eq!(registry(reader, OTHER, &operation, NONE).await["response"]["uid"], added["response"]["uid"]);

    let agent = registry(reader, OTHER, "GET agents/trips", NONE).await;
    let interfaces = json!([{"url": "http://127.0.0.1:9/", "protocolBinding": "HTTP_JSON"}]);
    let expected = json!({
        "name": "projects/p/locations/l/agents/trips", "displayName": "Trips", "version": "2", "status": "down",
        "card": {"type": "A2A_AGENT_CARD", "content": given}, "url": format!("{}/a2a/trips", reader.url()),
        "protocols": [{"type": "A2A_AGENT", "protocolVersion": "1.0", "interfaces": interfaces}],
    });
    assert_has(&agent, expected);
    assert!(agent["obstacle"].is_string() && agent["skills"][0]["id"] == "skill-1", "{agent}");

    assert_eq!(add_card(reader, "trips", card("Again", json!({}))).await.0, 409);
    let (status, refusal) = add_card(writer, "bad", card("Bad", json!({"skills": [{"tags": [7]}]}))).await;
    assert!(status == 400 && refusal.to_string().contains("card.skills[0].tags[0]"), "{refusal}");

    let change = json!({"displayName": "Viajes", "description": "ignored"});
    assert_eq!(try_registry(writer, OTHER, "PATCH services/trips", change.clone()).await.0, 403);
    registry(writer, TOKEN, "PATCH services/trips?updateMask=display_name", change).await;
    let changed = registry(reader, TOKEN, "GET services/trips", NONE).await;
    assert_has(
        &changed,
        json!({"displayName": "Viajes", "description": "An agent", "createTime": agent["createTime"]}),
    );
    assert_eq!(ids(reader, TOKEN, "viajes").await, json!(["trips"]));

    registry(reader, TOKEN, "DELETE services/trips", NONE).await;
    assert_eq!(
        (try_registry(writer, TOKEN, "GET agents/trips", NONE).await.0, ids(writer, TOKEN, "").await),
        (404, json!([]))
    );
}

#[tokio::test]
async fn a_card_from_a_url_is_read_again_and_shows_its_health() {
    let served =
        Arc::new(Mutex::new((StatusCode::OK, format!("\u{feff}{:#}", card("First", json!({}))).replace('\n', "\r\n"))));
    let now = served.clone();
    let port = serve("127.0.0.1", Router::new().fallback(move || std::future::ready(now.lock().clone()))).await;
    let bed = Bed::start(2, "--outbound-allow 127.0.0.1 --refresh-interval 200ms").await;
    let service =
        json!({"description": "Mine", "agentSpec": {"cardUrl": format!("http://127.0.0.1:{port}/card.json")}});
    registry(&bed.nodes[0], TOKEN, "POST services?serviceId=live", service).await;
    let shown = async || registry(&bed.nodes[1], TOKEN, "GET agents/live", NONE).await;
    assert_has(&shown().await, json!({"displayName": "First", "status": "online", "health": {"healthy": true}}));

    served.lock().0 = StatusCode::NOT_FOUND;
    eventually("it is unhealthy", async || shown().await["health"]["error"] == "there is no agent card at that URL")
        .await;
    *served.lock() = (StatusCode::OK, card("Second", json!({})).to_string());
    eventually("it is well again", async || shown().await["health"]["healthy"] == true).await;
    assert_has(&shown().await, json!({"displayName": "Second", "description": "Mine"}));
}

#[tokio::test]
async fn search_has_fields_operators_filters_and_stable_pages() {
    let bed = Bed::start(2, "").await;
    let (node, mut peer) = (&bed.nodes[1], bed.peer(0).await);
    assert_eq!(ids(node, TOKEN, "").await, json!([]));
    let skills = json!([{"id": "vat", "name": "IVA", "description": "Calcula impuestos", "tags": ["data analysis"]}]);
    peer.start_with(json!({"id": "tax", "name": "Facturación rápida", "skills": skills, "instruction": "hidden"}), &[])
        .await;
    peer.start_with(json!({"id": "secret", "name": "Facturación", "visibility": "private"}), &[]).await;
    add_card(&bed.nodes[0], "trips", card("Trip planner", json!({}))).await;
    for (text, expected) in [
        ("facturacion", json!(["tax"])),
        ("displayName:PLAN*", json!(["trips"])),
        ("skills:impuestos OR skills.tags:travel", json!(["tax", "trips"])),
        ("NOT (booking AND planner)", json!(["tax"])),
        ("tag=\"data analysis\" online=true", json!(["tax"])),
        ("tag=data OR hidden", json!([])),
        ("binding=GRPC", json!(["tax"])),
        ("version = 2.1 AND binding=HTTP+JSON AND online=false", json!(["trips"])),
        ("name=\"projects/x/locations/y/agents/tax\" createTime>\"2020-01-01T00:00:00Z\"", json!(["tax"])),
    ] {
        assert_eq!(ids(node, OTHER, text).await, expected, "{text}");
    }
    assert_eq!(ids(node, TOKEN, "facturacion").await, json!(["secret", "tax"]));
    assert_eq!(try_registry(node, OTHER, "GET agents/secret", NONE).await.0, 404);
    peer.call(json!({"type": "agent.stop", "target": "tax"})).await;
    assert_eq!(ids(node, OTHER, "online=true").await, json!([]));
    for (query, place) in
        [("filter=a+AND+(b", "`filter`: at character 7"), ("searchString=a+colour:red", "at character 3")]
    {
        let (status, refusal) = try_registry(node, TOKEN, &format!("GET agents:search?{query}"), NONE).await;
        assert!(status == 400 && refusal["error"]["message"].as_str().unwrap().contains(place), "{refusal}");
    }

    for number in 10..40 {
        peer.start(&format!("many-{number}")).await;
    }
    let (mut seen, mut token) = (Vec::new(), json!(""));
    while let Some(after) = token.as_str() {
        let asked = json!({"searchString": "many", "pageSize": 7, "pageToken": after});
        let page = registry(&bed.nodes[seen.len() % 2], TOKEN, "POST agents:search", asked).await;
        seen.extend(each(&page["agents"], "agentId").as_array().unwrap().clone());
        // What comes and goes before the place reached moves nothing after it.
        peer.start(&format!("many-0{}", seen.len())).await;
        peer.call(json!({"type": "agent.remove", "target": seen.last()})).await;
        token = page["nextPageToken"].clone();
    }
    assert_eq!(seen, (10..40).map(|number| json!(format!("many-{number}"))).collect::<Vec<_>>());
}

#[tokio::test]
async fn servers_and_endpoints_last_and_are_ranked_with_agents() {
    let mut bed = Bed::start(2, "").await;
    let tool = json!({"name": "create_invoice", "description": "Creates an invoice", "inputSchema": {"type": "object", "$ref": "#"}});
    let interfaces = json!([{"url": "https://billing.example/mcp", "protocolBinding": "JSONRPC"}]);
    let server =
        |tools| json!({"mcpServerSpec": {"type": "TOOL_SPEC", "content": {"tools": tools}}, "interfaces": interfaces});
    let refusal =
        try_registry(&bed.nodes[0], TOKEN, "POST services?serviceId=billing", server(json!([tool, {}]))).await.1;
    assert!(refusal.to_string().contains("mcpServerSpec.content.tools[1]"), "{refusal}");
    registry(&bed.nodes[0], TOKEN, "POST services?serviceId=billing", server(json!([tool]))).await;
    let endpoint = json!({"endpointSpec": {"type": "NO_SPEC"}, "interfaces": interfaces, "visibility": "private", "description": "invoice"});
    registry(&bed.nodes[0], TOKEN, "POST services?serviceId=api", endpoint).await;
    let _agent = bed.agent_with(0, json!({"id": "clerk", "name": "Clerk", "description": "Checks each invoice"})).await;

    bed.add_node().await;
    for node in &bed.nodes[1..] {
        assert_has(
            &registry(node, OTHER, "GET mcpServers/billing", NONE).await,
            json!({"tools": [tool], "interfaces": interfaces}),
        );
        let found =
            registry(node, OTHER, "POST mcpServers:search", json!({"searchString": "tools.name:invoice"})).await;
        assert_eq!(each(&found["mcpServers"], "mcpServerId"), json!(["billing"]));
        assert_eq!(
            each(&registry(node, TOKEN, "GET services", NONE).await["services"], "displayName"),
            json!(["api", "billing"])
        );
        assert_eq!(registry(node, OTHER, "GET endpoints", NONE).await["endpoints"], json!([]));
        let ranked = registry(node, OTHER, "POST entries:search", json!({"searchString": "create an invoice"})).await;
        assert_eq!(each(&ranked["results"], "id"), json!(["billing", "clerk"]));
        assert_eq!((&ranked["results"][0]["tool"], &ranked["results"][1]["status"]), (&tool["name"], &json!("online")));
    }
    registry(&bed.nodes[1], ADMIN, "DELETE services/billing", NONE).await;
    assert_eq!(try_registry(&bed.nodes[0], TOKEN, "GET mcpServers/billing", NONE).await.0, 404);
}

#[tokio::test]
async fn the_command_line_adds_lists_searches_shows_and_removes() {
    let node = dev("").await;
    let saved = format!("\u{feff}{:#}", card("Trip Planner", json!({}))).replace('\n', "\r\n");
    let tools = json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "book_hotel", "description": "Books a hotel"}]}});
    let command = async |args: &str| run(cli(&node, args).file("card.json", &saved).file("tools.json", &tools)).await;
    assert!(command("registry add card.json").await.starts_with("Added `trip-planner`"));
    assert!(command("registry add card.json --name Other --id trip-planner").await.starts_with("Changed"));
    command("registry add tools.json --kind mcp --id hotels --url https://hotels.example/mcp").await;
    let listed = command("registry list books").await;
    assert!(listed.contains("Other") && listed.contains("1 tools"), "{listed}");
    assert!(command("registry search book --kind mcp").await.lines().nth(1).unwrap().contains("book_hotel"));
    assert!(command("registry show hotels").await.contains("\"mcpServerId\": \"hotels\""));
    command("registry remove hotels").await;
    assert_eq!(command("registry list --kind mcp --json").await, "");
}

#[tokio::test]
async fn every_path_in_the_openapi_document_is_served() {
    let node = dev("").await;
    let document = get(&node, "/api/openapi.json", None).await.1;
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.len() > 30);
    for (path, verbs) in paths {
        for verb in verbs.as_object().unwrap().keys() {
            let url = format!("{}{}", node.url(), path.replace(['{', '}'], ""));
            let (status, body) =
                fetch(http().request(verb.to_uppercase().parse().unwrap(), url).bearer_auth(TOKEN)).await;
            assert!(
                status != 405
                    && !body.to_string().contains("nothing is at")
                    && !body.to_string().contains("no operation at"),
                "{verb} {path}"
            );
        }
    }
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        assert!(document.pointer(reference.split('"').next().unwrap()).is_some(), "{reference:.80}");
    }
}
