//! HTTP clients that keep to the address rule, and reading their answers within a limit.

use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use reqwest::{Method, RequestBuilder, Response, redirect::Policy};
use url::Url;

use super::address_rule::Allowed;
use crate::model::{Code, Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Uvicorn and Node.js close an idle connection after 5 s, and a request that crossed that would be in doubt.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const MOST_REDIRECTS: usize = 5;

type Lazy = LazyLock<reqwest::Result<reqwest::Client>, Box<dyn FnOnce() -> reqwest::Result<reqwest::Client> + Send>>;

pub struct GuardedClient {
    pub allowed: Allowed,
    http: Lazy,
    grpc: Lazy,
}

impl GuardedClient {
    /// One that `signs` its requests follows no redirect to another origin.
    pub fn new(allowed: Allowed, signs: bool) -> Self {
        // Each reads the system's roots, so it is made only when needed.
        let client = |grpc: bool| -> Lazy {
            let (resolver, allowed) = (allowed.clone(), allowed.clone());
            let redirects = Policy::custom(move |hop| match allowed.check(hop.url()) {
                Err(refusal) => hop.error(refusal),
                Ok(()) if hop.previous().len() > MOST_REDIRECTS => hop.stop(),
                Ok(()) if signs && hop.previous().iter().any(|before| before.origin() != hop.url().origin()) => {
                    hop.error(Code::Forbidden.because("a call with credentials is not redirected to another origin"))
                }
                Ok(()) => hop.follow(),
            });
            // A proxy would resolve names out of our sight.
            let builder =
                reqwest::Client::builder().no_proxy().dns_resolver(resolver).redirect(redirects).referer(false);
            let builder = builder
                .connect_timeout(CONNECT_TIMEOUT)
                .pool_idle_timeout(IDLE_TIMEOUT)
                .user_agent(concat!("a2a-router/", env!("CARGO_PKG_VERSION")));
            LazyLock::new(Box::new(move || if grpc { builder.http2_prior_knowledge() } else { builder }.build()))
        };
        Self { http: client(false), grpc: client(true), allowed }
    }

    pub fn request(&self, method: Method, url: &str) -> Result<RequestBuilder> {
        Ok(self.http()?.request(method, self.allowed.parse(url)?))
    }

    pub fn grpc_request(&self, url: &str) -> Result<RequestBuilder> {
        Ok(built(&self.grpc)?.post(self.allowed.parse(url)?))
    }

    pub fn http(&self) -> Result<&reqwest::Client> {
        built(&self.http)
    }
}

fn built(client: &Lazy) -> Result<&reqwest::Client> {
    client.as_ref().map_err(|error| Error::unavailable(format!("cannot set up TLS: {error}")))
}

/// `unavailable` means that the request was not sent, and `delivery_unknown` that it may have been.
pub fn failure(error: reqwest::Error) -> Error {
    let causes = || std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    causes().find_map(|cause| cause.downcast_ref::<Error>()).cloned().unwrap_or_else(|| {
        let (host, cause) =
            (error.url().map(Url::authority).unwrap_or_default(), causes().last().map(ToString::to_string));
        let code = if error.is_connect() { Code::Unavailable } else { Code::DeliveryUnknown };
        code.because(format!(
            "cannot reach {}: {}",
            host.rsplit('@').next().unwrap_or_default(),
            cause.unwrap_or_default()
        ))
    })
}

/// The answer to a small request. The errors quote none of it.
pub async fn json<T: serde::de::DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let response = request.send().await.map_err(failure)?;
    let (status, body) = (response.status(), read(response, 1 << 20).await?);
    if !status.is_success() {
        return Err(if status.is_server_error() { Code::Unavailable } else { Code::InvalidResponse }
            .because(format!("it answered {status}")));
    }
    serde_json::from_slice(&body)
        .map_err(|_| Code::InvalidResponse.because("its answer is not the JSON that was expected"))
}

pub async fn read(response: Response, most_bytes: usize) -> Result<Bytes> {
    let body = Limited::new(reqwest::Body::from(response), most_bytes).collect().await;
    body.map(|body| body.to_bytes()).map_err(|error| match error.downcast() {
        Ok(error) => failure(*error),
        Err(_) => Code::TooLarge.because(format!("the answer is larger than {most_bytes} bytes")),
    })
}
