//! Accepts connections, and speaks HTTP on them until they upgrade.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper::service::{Service, service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket},
    time::sleep,
};

use super::Tls;
use crate::model::limits;

/// Asks for as many as the system allows, since a whole node's agents may reconnect at once.
const BACKLOG: u32 = 65_535;

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn serve(routes: axum::Router, listener: TcpListener, tls: Option<Tls>) {
    let routes = TowerToHyperService::new(routes);
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(limits::HANDSHAKE);
    http.http2().timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(20)).max_concurrent_streams(1000);
    let http = Arc::new(http);
    loop {
        // In a rush of connections, those that are in go first. The rest wait in the kernel, where they cost less.
        tokio::task::yield_now().await;
        let (stream, from) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        _ = stream.set_nodelay(true);
        let (routes, http, from) = (routes.clone(), http.clone(), from.ip().to_canonical());
        match tls.as_ref().map(Tls::acceptor) {
            None => tokio::spawn(converse(stream, from, http, routes)),
            Some(tls) => tokio::spawn(async move {
                if let Ok(Ok(stream)) = tokio::time::timeout(limits::HANDSHAKE, tls.accept(stream)).await {
                    converse(stream, from, http, routes).await;
                }
            }),
        };
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    from: IpAddr,
    http: Arc<auto::Builder<TokioExecutor>>,
    routes: TowerToHyperService<axum::Router>,
) {
    // hyper's own time-out begins only once it knows which version of HTTP this is.
    let spoke = Arc::new(AtomicBool::new(false));
    let mute = async {
        sleep(limits::HANDSHAKE).await;
        !spoke.load(Relaxed)
    };
    let heard = spoke.clone();
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        heard.store(true, Relaxed);
        request.extensions_mut().insert(from);
        routes.call(request)
    });
    tokio::select! {
        _ = http.serve_connection_with_upgrades(TokioIo::new(stream), service) => {}
        true = mute => {}
    }
}
