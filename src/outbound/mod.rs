//! Calls to URLs that users supply: A2A agents, MCP servers and webhooks. Only public addresses, and those in an
//! allow-list, are ever connected to.

pub mod a2a;
mod address_rule;
mod http;
pub mod mcp;
pub mod signer;

use std::sync::Arc;

pub use address_rule::{Allowed, is_loopback};
use http::GuardedClient;
pub use http::{failure, json, read};
use reqwest::{
    Method, RequestBuilder, Response,
    dns::Resolve,
    header::{HeaderName, HeaderValue},
};
use signer::Signer;
use url::Url;

use crate::model::{Code, Error, Result};

#[derive(Clone)]
pub struct Outbound {
    plain: Arc<GuardedClient>,
    signed: Arc<GuardedClient>,
    signer: Option<Arc<Signer>>,
}

impl Outbound {
    pub fn new(allowed: Allowed) -> Self {
        let client = |signs| Arc::new(GuardedClient::new(allowed.clone(), signs));
        Self { plain: client(false), signed: client(true), signer: None }
    }

    /// The same, but [`Self::send`] shows these credentials.
    pub fn signing(&self, signer: Option<Arc<Signer>>) -> Self {
        Self { signer, ..self.clone() }
    }

    pub async fn credential(&self, url: &str) -> Result<Option<(HeaderName, HeaderValue)>> {
        match &self.signer {
            Some(signer) => Box::pin(signer.header(&self.signed, url)).await,
            None => Ok(None),
        }
    }

    /// The text of a refusal is left out, since it may quote the credentials.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let Some(signer) = &self.signer else { return request.send().await.map_err(failure) };
        let (client, request) = request.build_split();
        let (request, mut is_retry) = (request.map_err(failure)?, false);
        loop {
            let mut signed = request.try_clone().ok_or_else(|| Error::unavailable("internal error"))?;
            signed.headers_mut().extend(self.credential(request.url().as_str()).await?);
            let response = client.execute(signed).await.map_err(failure)?;
            match response.status().as_u16() {
                401 if !std::mem::replace(&mut is_retry, true) && signer.forget_token().await => {}
                401 | 403 => {
                    return Err(Code::InvalidResponse
                        .because(format!("it refused the stored credentials with {}", response.status())));
                }
                _ => return Ok(response),
            }
        }
    }

    /// Refuses a URL that can be seen to be wrong without resolving it.
    pub fn check(&self, url: &str) -> Result<Url> {
        self.plain.allowed.parse(url)
    }

    pub fn request(&self, method: Method, url: &str) -> Result<RequestBuilder> {
        self.client().request(method, url)
    }

    /// A client for a library that makes its own requests to `url`. A refusal would be lost among that library's
    /// errors, so the name is also tried here.
    async fn client_for(&self, url: &str) -> Result<reqwest::Client> {
        if let Some(name) = self.check(url)?.domain().and_then(|name| name.parse().ok())
            && let Err(error) = self.plain.allowed.resolve(name).await
        {
            let unknown = || Code::InvalidCommand.because(format!("cannot find the URL's host: {error}"));
            return Err(error.downcast_ref::<Error>().cloned().unwrap_or_else(unknown));
        }
        self.client().http().cloned()
    }

    fn client(&self) -> &GuardedClient {
        if self.signer.is_some() { &self.signed } else { &self.plain }
    }
}
