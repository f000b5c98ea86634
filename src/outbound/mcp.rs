//! Reads the tools of a live MCP server, over Streamable HTTP.

use std::time::Duration;

use rmcp::{
    model::{PaginatedRequestParams, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt},
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};

use super::Outbound;
use crate::model::{
    Code, Error, Result, excerpt,
    json::{self, Json},
    limits,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const MOST_PAGES: usize = 1000;

/// A JSON list of the tools on all its pages.
pub async fn list_tools(outbound: &Outbound, url: &str) -> Result<Json> {
    let credential = outbound.credential(url).await?;
    let shown = credential.as_ref().and_then(|(_, value)| value.to_str().ok()?.rsplit(' ').next()).map(str::to_owned);
    let unreadable = |error: &(dyn std::error::Error + 'static)| unreadable(error, shown.as_deref());
    let config = StreamableHttpClientTransportConfig::with_uri(url)
        .custom_headers(credential.into_iter().collect())
        .max_json_response_size(limits::TOOLS_BYTES)
        .max_sse_event_size(limits::TOOLS_BYTES);
    let transport = StreamableHttpClientTransport::with_client(outbound.client_for(url).await?, config);
    let lifecycle =
        ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::V_2026_07_28], legacy_version: None };
    let read = async {
        let server = ().serve_with_lifecycle(transport, lifecycle).await.map_err(|error| unreadable(&error))?;
        let (mut tools, mut cursor, mut bytes) = (Vec::new(), None, 0);
        for _ in 0..MOST_PAGES {
            let page = server.list_tools(Some(PaginatedRequestParams::default().with_cursor(cursor))).await;
            let page = page.map_err(|error| unreadable(&error))?;
            bytes += json::encode(&page.tools).len();
            tools.extend(page.tools);
            cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
            if cursor.is_none() {
                _ = server.cancel().await;
                return Ok(Json::of(&tools));
            }
            if bytes > limits::TOOLS_BYTES {
                break;
            }
        }
        let fault = format!("a tool list is at most {} bytes, on {MOST_PAGES} pages", limits::TOOLS_BYTES);
        Err(Code::TooLarge.because(fault))
    };
    let late = || Code::InvalidCommand.because("the MCP server did not list its tools in time");
    tokio::time::timeout(TIMEOUT, read).await.map_err(|_| late())?
}

/// Every user may read this error, and the server may have quoted the `secret` in it.
fn unreadable(error: &(dyn std::error::Error + 'static), secret: Option<&str>) -> Error {
    let cause = std::iter::successors(Some(error), |cause| cause.source()).last().unwrap_or(error).to_string();
    let cause = secret.into_iter().fold(cause, |cause, secret| cause.replace(secret, "…"));
    // The library names its own types, between brackets.
    let cause = cause.rsplit("] error: ").next().unwrap_or_default();
    Code::InvalidCommand.because(format!("cannot read the tools of the MCP server: {}", excerpt(cause, 300)))
}
