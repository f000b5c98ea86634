//! Who is let in: which pages, and whether the node is ready for anyone.

use std::{str::FromStr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, header},
    middleware::Next,
    response::Response,
};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};
use url::{Origin, Url};

use crate::{
    api::{Api, ApiSettings, Readiness, refusal::HttpResult},
    model::{Code, Error},
    outbound::is_loopback,
};

/// The pages, besides the router's own, that may open sockets or read the API.
#[derive(Debug, Clone, Default)]
pub enum Origins {
    #[default]
    Loopback,
    Any,
    These(Vec<Origin>),
}

impl FromStr for Origins {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let origin = |text: &str| {
            let origin = Url::parse(text).ok().map(|url| url.origin()).filter(Origin::is_tuple);
            origin.ok_or_else(|| format!("`{text}` is not an origin like https://app.example.com"))
        };
        match list.trim() {
            "" => Ok(Self::Loopback),
            "*" => Ok(Self::Any),
            list => list.split(',').map(str::trim).map(origin).collect::<Result<_, _>>().map(Self::These),
        }
    }
}

impl ApiSettings {
    fn allows_origin(&self, origin: &HeaderValue) -> bool {
        let page = origin.to_str().ok().and_then(|origin| Url::parse(origin).ok());
        match (&self.origins, page) {
            (Origins::Any, _) => true,
            (_, None) => false,
            (_, Some(page)) if page.origin() == self.public_url.origin() => true,
            (Origins::Loopback, Some(page)) => is_loopback(&page),
            (Origins::These(allowed), Some(page)) => allowed.contains(&page.origin()),
        }
    }
}

pub fn cors(settings: &ApiSettings) -> CorsLayer {
    let settings = settings.clone();
    let allowed = AllowOrigin::predicate(move |origin, _| settings.allows_origin(origin));
    CorsLayer::new()
        .allow_origin(allowed)
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([header::RETRY_AFTER, header::CONTENT_DISPOSITION, header::CONTENT_RANGE, header::ETAG])
        .allow_methods(AllowMethods::mirror_request())
}

pub async fn admit(State(api): State<Arc<Api>>, request: Request, next: Next) -> HttpResult<Response> {
    let host =
        request.uri().authority().map(|it| it.as_str()).or_else(|| request.headers().get(header::HOST)?.to_str().ok());
    // A node's own pages work by whichever name it is reached. No cookie is read, so a page gains nothing by that.
    let is_own = |origin: &HeaderValue| {
        host.is_some() && origin.to_str().ok().and_then(|it| Some(it.split_once("://")?.1)) == host
    };
    if request
        .headers()
        .get(header::ORIGIN)
        .is_some_and(|origin| !is_own(origin) && !api.settings.allows_origin(origin))
    {
        return Err(Code::Forbidden.because("this page's origin is not in A2A_ALLOWED_ORIGINS").into());
    }
    if api.settings.has_demo_token {
        // Any site can make its own name resolve to this machine.

        if !host.and_then(|host| Url::parse(&format!("http://{host}")).ok()).is_some_and(|url| is_loopback(&url)) {
            return Err(Code::Forbidden.because("`a2a-router dev` answers only to loopback host names").into());
        }
    }
    if let Readiness::Refusing(reason) = &*api.readiness.lock() {
        return Err(Error::unavailable(reason).into());
    }
    let mut response = next.run(request).await;
    // What a caller sees depends on its token.
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    Ok(response)
}
