//! Who makes a request. It is identified and counted here, and is cut off if its token is revoked while it lasts.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension,
    body::{Body, HttpBody},
    extract::{FromRequestParts, Request, State},
    http::{HeaderMap, HeaderName, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use http_body_util::{BodyStream, StreamBody};

use crate::{
    access::{self, Login},
    api::{
        Api, SOCKET_PATH,
        refusal::{HttpError, HttpResult},
    },
    model::{Code, Result, user::Identity},
    telemetry,
};

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

/// A refusal is left for the handler, which knows the form that its protocol gives errors.
#[derive(Clone)]
pub struct Admission(Result<Arc<Login>>);

impl Admission {
    /// `None` if the request has no token.
    pub fn of(extensions: &axum::http::Extensions) -> Result<Option<Arc<Login>>> {
        extensions.get::<Self>().map(|admission| admission.0.clone()).transpose()
    }
}

/// The user whose token a request carries, or nobody if it has none. A bad token is refused.
pub struct Caller(pub Option<Arc<Identity>>);

impl Caller {
    pub fn required(self) -> Result<Arc<Identity>> {
        self.0.ok_or_else(|| Code::Unauthorized.because("this needs a token, as in `Authorization: Bearer TOKEN`"))
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> HttpResult<Self> {
        Ok(Self(Admission::of(&parts.extensions)?.map(|login| login.identity.clone())))
    }
}

fn token(headers: &HeaderMap, own: &HeaderName) -> Option<String> {
    let text =
        |name: &HeaderName| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let bearer = || {
        let value = text(&header::AUTHORIZATION)?;
        let (scheme, token) = value.split_once(' ').unwrap_or((&value, ""));
        scheme.eq_ignore_ascii_case("bearer").then(|| token.to_owned())
    };
    text(own).filter(|_| own != header::AUTHORIZATION).or_else(bearer).or_else(|| text(&API_KEY))
}

pub async fn identify(
    State(api): State<Arc<Api>>,
    Extension(from): Extension<IpAddr>,
    request: Request,
    next: Next,
) -> Response {
    let (mut head, body) = request.into_parts();
    telemetry::within(super::traceparent(&head), async move {
        let Some(token) = token(&head.headers, &api.settings.token_header) else {
            return next.run(Request::from_parts(head, body)).await;
        };
        let access = &api.services.access;
        // An agent that reconnects must not be kept out by its user's other calls.
        let charged = |login: Arc<Login>| {
            if head.uri.path() == SOCKET_PATH { Ok(login) } else { access.charge_call(&login.identity).map(|()| login) }
        };
        let login = access.identify(token.trim(), from).await.and_then(charged);
        head.extensions.insert(Admission(login.clone()));
        let answer = next.run(Request::from_parts(head, body));
        let Ok(login) = login else { return answer.await };
        match login.revoked.run_until_cancelled(answer).await {
            None => HttpError(access::revoked()).into_response(),
            Some(whole) if whole.body().size_hint().exact().is_some() => whole,
            Some(stream) => stream.map(|body| {
                Body::new(StreamBody::new(
                    BodyStream::new(body).take_until(async move { login.revoked.cancelled().await }),
                ))
            }),
        }
    })
    .await
}
