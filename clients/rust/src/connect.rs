//! Opens one socket to a router.

use tokio::net::TcpStream;
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async_with_config,
    tungstenite::{self, ClientRequestBuilder, protocol::WebSocketConfig},
};
use url::Url;

use crate::protocol::{Code, Error, Result, limits};

pub type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

/// `router` is a node's base URL or its socket's, with any of http, https, ws and wss.
pub async fn open(router: &str, token: Option<&str>, wants_state: bool) -> Result<Socket> {
    let wrong = || Code::InvalidCommand.because(format!("`{router}` is not a URL like http://127.0.0.1:3000"));
    let mut url = Url::parse(router).map_err(|_| wrong())?;
    let scheme = match url.scheme() {
        "http" | "ws" => "ws",
        "https" | "wss" => "wss",
        _ => return Err(wrong()),
    };
    url.set_scheme(scheme).map_err(|()| wrong())?;
    url.set_path(&format!("{}/ws/a2a", url.path().trim_end_matches('/').trim_end_matches("/ws/a2a")));
    url.set_query((!wants_state).then_some("state=off"));
    let mut request = ClientRequestBuilder::new(url.as_str().parse().map_err(|_| wrong())?);
    if let Some(token) = token {
        request = request.with_header("authorization", format!("Bearer {token}"));
    }
    // A provider that the program has chosen stays.
    #[cfg(feature = "ring")]
    #[allow(deprecated, reason = "it has no post-quantum key exchange, but builds in seconds")]
    drop(rustls::crypto::ring::default_provider().install_default());
    // A task's snapshot may be far larger than a frame that a client may send.
    let largest = Some(2 * limits::TASK_BYTES);
    let config =
        WebSocketConfig::default().read_buffer_size(16 << 10).max_message_size(largest).max_frame_size(largest);
    let connected =
        tokio::time::timeout(limits::HANDSHAKE / 2, connect_async_with_config(request, Some(config), true)).await;
    match connected.map_err(|_| Error::unavailable(format!("{router} did not answer in time")))? {
        Ok((socket, _)) => Ok(socket),
        Err(tungstenite::Error::Http(response)) => {
            let refusal = response.body().as_deref().and_then(|body| serde_json::from_slice(body).ok());
            Err(refusal.unwrap_or_else(|| Error::unavailable(format!("{router} answered {}", response.status()))))
        }
        Err(error) => Err(Error::unavailable(format!("cannot connect to {router}: {error}"))),
    }
}
