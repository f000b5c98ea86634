//! The card that the router publishes for an agent. It is strictly valid, whatever the agent gave.

use std::sync::Arc;

use axum::{
    extract::{Path, State},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Refusal, asks_for_current, respond, text};
use crate::{
    api::{Api, ApiSettings, http::Caller, refusal::HttpResult},
    model::{Result, Timestamp, a2a::Card, agent::Profile},
};

const USUAL_MODES: [&str; 2] = ["text/plain", "application/json"];

pub async fn root(State(api): State<Arc<Api>>, caller: HttpResult<Caller>, head: Parts) -> Result<Response, Refusal> {
    serve(State(api.clone()), Path(api.settings.default_agent.to_string()), caller, head).await
}

/// Where a client ends up that resolves the card's path against an agent's URL as if that were a file.
pub async fn misplaced() -> Refusal {
    crate::model::Code::UnknownAgent
        .because("give this client the agent's URL with a slash at its end: /a2a/AGENT/")
        .into()
}

pub async fn serve(
    State(api): State<Arc<Api>>,
    Path(agent): Path<String>,
    caller: HttpResult<Caller>,
    head: Parts,
) -> Result<Response, Refusal> {
    let Caller(viewer) = caller?;
    api.services.access.check_viewing(viewer.as_deref())?;
    let agent = api.services.visible(viewer.as_deref(), &agent)?;
    let profile = api.services.directory.whole(&agent.profile).await?;
    let card = render(&api.settings, &profile, asks_for_current(&head).unwrap_or(true)).to_string();
    let tag = format!("\"{}\"", hex::encode(&Sha256::digest(&card)[..16]));
    let modified = chrono::DateTime::from_timestamp_millis(Timestamp::now().minus(agent.age()).0).unwrap_or_default();
    let is_fresh = text(&head, "if-none-match").is_some_and(|known| known.contains(&tag));
    let headers = [
        (header::ETAG, tag),
        (header::LAST_MODIFIED, modified.format("%a, %d %b %Y %H:%M:%S GMT").to_string()),
        (header::CACHE_CONTROL, format!("{}, max-age=60", if viewer.is_some() { "private" } else { "public" })),
        (header::VARY, "A2A-Version".to_owned()),
    ];
    Ok(if is_fresh {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, respond(200, card)).into_response()
    })
}

/// Unless `current` is set, the card has 0.3's fields too, since clients of both versions ask without naming one.
pub fn render(settings: &ApiSettings, profile: &Profile, current: bool) -> Value {
    let (agent, url) = (&profile.agent, settings.agent_url(profile.id()));
    let given = agent.card.as_deref().and_then(|card| Card::parse(card).ok());
    let modes = |modes: Option<&Vec<String>>| {
        modes.filter(|modes| !modes.is_empty()).map_or(json!(USUAL_MODES), |modes| json!(modes))
    };

    let interface = |binding, version| json!({"url": url, "protocolBinding": binding, "protocolVersion": version});
    let public = &settings.public_url;
    let target =
        format!("{}:{}", public.host_str().unwrap_or_default(), public.port_or_known_default().unwrap_or_default());
    let mut card = json!({
        "name": agent.name,
        "description": agent.described(),
        "version": Card::version_of(given.as_ref()),
        "supportedInterfaces": [
            interface("JSONRPC", "1.0"),
            interface("HTTP+JSON", "1.0"),
            {"url": target, "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": agent.id},
            interface("JSONRPC", "0.3"),
            interface("HTTP+JSON", "0.3"),
        ],
        "capabilities": {"streaming": true, "pushNotifications": true, "extendedAgentCard": true},
        "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"bearer": {"list": []}}}],
        "defaultInputModes": modes(given.as_ref().and_then(|card| card.default_input_modes.as_ref())),
        "defaultOutputModes": modes(given.as_ref().and_then(|card| card.default_output_modes.as_ref())),
        "skills": agent.complete_skills(),
    });
    if let Some(extensions) = given.as_ref().and_then(Card::extensions) {
        card["capabilities"]["extensions"] = json!(extensions);
    }
    if !current {
        (card["url"], card["protocolVersion"], card["preferredTransport"]) =
            (json!(url), json!("0.3.0"), json!("JSONRPC"));
        card["additionalInterfaces"] =
            json!([{"url": url, "transport": "JSONRPC"}, {"url": url, "transport": "HTTP+JSON"}]);
        (card["security"], card["supportsAuthenticatedExtendedCard"]) = (json!([{"bearer": []}]), json!(true));
        let scheme = &mut card["securitySchemes"]["bearer"];
        (scheme["type"], scheme["scheme"]) = (json!("http"), json!("Bearer"));
    }
    card
}
