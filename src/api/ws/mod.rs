//! The socket protocol.
//!
//! `connection` reads a socket as far as `flow_control` allows, `frame_reader` parses its frames, `queues` keeps
//! commands in order, and `commands` has a file for each family of commands.

mod commands;
mod connection;
mod direct_frame;
mod flow_control;
mod frame_reader;
mod liveness;
mod queues;
mod session;
mod sockets;

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension,
    extract::{Query, Request, State, rejection::QueryRejection},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper_util::{rt::TokioIo, server::conn::auto::upgrade::downcast};
use serde::Deserialize;
use session::Session;
pub use sockets::Sockets;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::{
    Api,
    http::{Admission, query},
};
use crate::{
    model::{Code, Error, Result, limits},
    socket::{Outbox, wire},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    state: Option<Switch>,
    max_frame_bytes: Option<String>,
}

impl Options {
    fn max_frame_bytes(&self) -> Result<Option<usize>> {
        let Some(given) = &self.max_frame_bytes else { return Ok(None) };
        let least = limits::LEAST_MAX_FRAME_BYTES;
        match given.parse::<usize>() {
            Ok(bytes) if bytes >= least => Ok(Some(bytes)),
            _ => Err(Error::field("maxFrameBytes", format!("must be a whole number of bytes, and at least {least}"))),
        }
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Switch {
    On,
    Off,
}

pub async fn upgrade(
    State(api): State<Arc<Api>>,
    Extension(from): Extension<IpAddr>,
    options: Result<Query<Options>, QueryRejection>,
    request: Request,
) -> super::refusal::HttpResult<Response> {
    let login = Admission::of(request.extensions())?;
    let Some(accept) = accept_key(request.headers()) else {
        let advice = Code::InvalidCommand
            .because(format!("this is not a page; open a WebSocket to {}", api.settings.socket_url()));
        let headers = [(header::UPGRADE, "websocket"), (header::SEC_WEBSOCKET_VERSION, "13")];
        return Ok((StatusCode::UPGRADE_REQUIRED, headers, axum::Json(advice)).into_response());
    };
    let options = query(options)?;
    let (wants_state, max_frame_bytes) = (options.state != Some(Switch::Off), options.max_frame_bytes()?);
    let slot = api.sockets.reserve(&api.settings, login.is_none())?;
    let upgraded = hyper::upgrade::on(request);
    tokio::spawn(async move {
        let Ok(io) = upgraded.await else { return };
        let ((stream, tls), early) =
            match downcast::<TokioIo<TcpStream>>(io).map_err(downcast::<TokioIo<TlsStream<TcpStream>>>) {
                Ok(plain) => ((plain.io.into_inner(), None), plain.read_buf),
                Err(Ok(secure)) => {
                    let (stream, tls) = secure.io.into_inner().into_inner();
                    ((stream, Some(tls)), secure.read_buf)
                }
                Err(Err(_)) => return,
            };
        let (reader, writer) = wire::split(stream, tls);
        let outbox = Outbox::new(writer, &api.services.budget.share(None), max_frame_bytes);
        let session = Session::new(api, outbox, from, wants_state);
        // A task of its own, so that an idle socket does not keep the handshake's memory.
        tokio::spawn(connection::run(session, slot, reader, early.to_vec(), login));
    });
    let headers =
        [(header::CONNECTION, "upgrade"), (header::UPGRADE, "websocket"), (header::SEC_WEBSOCKET_ACCEPT, &accept)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

fn accept_key(headers: &HeaderMap) -> Option<String> {
    let says = |name, value: &[u8]| {
        headers.get(name).is_some_and(|given: &header::HeaderValue| given.as_bytes().eq_ignore_ascii_case(value))
    };
    let is_socket = says(header::UPGRADE, b"websocket") && says(header::SEC_WEBSOCKET_VERSION, b"13");
    headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| is_socket).map(|key| derive_accept_key(key.as_bytes()))
}
