//! The manifest: this router's endpoints, limits and commands, for programs to read.

use std::sync::Arc;

use axum::{Json, extract::State};
use schemars::Schema;
use serde_json::{Value, json};

use crate::{
    api::Api,
    model::{
        Code, DECISION_ADDRESS, DECISION_AGENT,
        a2a::TaskState,
        agent::{Activity, Status},
        command::Command,
        json::values,
        limits,
    },
    socket::Close,
};

fn command((name, schema): (&str, Schema)) -> Value {
    let mut schema = schema.to_value();
    schema["title"] = json!(name);
    schema["properties"]["type"] = json!({"const": name});
    schema["properties"]["id"] = json!({"type": ["string", "number"], "description": "Comes back in the answer."});
    schema["properties"]["traceparent"] = json!({"type": "string"});
    let fields = schema["required"].as_array().into_iter().flatten().cloned();
    schema["required"] = [json!("type")].into_iter().chain(fields).collect();
    json!({"type": name, "description": schema["description"], "schema": schema})
}

pub async fn manifest(State(api): State<Arc<Api>>) -> Json<Value> {
    let settings = &api.settings;
    Json(json!({
        "name": env!("CARGO_PKG_NAME"),
        "version": env!("CARGO_PKG_VERSION"),
        "node": api.services.directory.node_name(),
        "endpoints": {
            "socket": settings.socket_url(),
            "conversation": settings.url("/api/agent/conversation"),
            "directory": settings.url("/api/agent/directory"),
            "a2a": settings.url("/a2a/{agent}"),
            "manifest": settings.url("/api/agent/manifest"),
            "registry": settings.url("/v1/projects/{project}/locations/{location}"),
            "files": settings.url(crate::files::PATH),
            "mcp": settings.url("/mcp"),
            "trace": settings.trace_url,
            "openapi": settings.url(crate::api::openapi::PATH),
        },
        "auth": {
            "headers": [settings.token_header.as_str(), "Authorization: Bearer", "x-api-key"],
            "firstFrame": {"type": "auth", "token": "TOKEN"},
            "demoToken": settings.has_demo_token.then_some(crate::access::DEMO_TOKEN),
            "publicDirectory": api.services.access.check_viewing(None).is_ok(),
        },
        "decisionAgent": {"id": DECISION_AGENT, "address": DECISION_ADDRESS},
        "limits": {
            "frameBytes": limits::FRAME_BYTES,
            "tokenlessFrameBytes": limits::TOKENLESS_FRAME_BYTES,
            "jsonDepth": limits::JSON_DEPTH,
            "profileBytes": limits::PROFILE_BYTES,
            "projectBytes": limits::PROJECT_BYTES,
            "stateItems": limits::STATE_ITEMS,
            "directoryPage": limits::DIRECTORY_PAGE,
            "unreadBytes": limits::UNREAD_BYTES,
            "mailboxMessages": settings.mailbox_limit,
            "mailboxBytes": limits::MAILBOX_BYTES,
            "fileBytes": limits::FILE_BYTES,
            "taskBytes": limits::TASK_BYTES,
            "taskArtifacts": limits::TASK_ARTIFACTS,
            "taskAttempts": limits::TASK_ATTEMPTS,
            "handshakeMs": limits::HANDSHAKE.as_millis(),
            "readTimeoutMs": settings.read_timeout.as_millis(),
            "subscriptions": limits::SUBSCRIPTIONS,
            "sockets": settings.max_sockets,
            "screens": settings.max_screens,
        },
        "states": {"status": values::<Status>(), "activity": values::<Activity>(), "task": values::<TaskState>()},
        "errorCodes": values::<Code>(),
        "closeCodes": Close::ALL.map(|close| json!({"code": close.code, "reason": close.reason})),
        "commands": Command::schemas().into_iter().map(command).collect::<Vec<_>>(),
    }))
}
