//! HTTP to URLs that users supply. Only public addresses, and those in an allow-list, are ever connected to.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use ipnet::IpNet;
use reqwest::{
    Method, RequestBuilder, Response,
    dns::{Name, Resolve, Resolving},
    header::{HeaderName, HeaderValue},
    redirect::Policy,
};
use url::{Host, Url};

use super::signer::Signer;
use crate::model::{Code, Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Uvicorn and Node.js close an idle connection after 5 s, and a request that crossed that would be in doubt.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const MOST_REDIRECTS: usize = 5;

/// From IANA's special-purpose registries. Of IPv6, only global unicast is public at all.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
        192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
        ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    ranges.split_whitespace().map(|range| range.parse().expect("a range")).collect()
});

/// The ranges that may be called although they are not public.
#[derive(Debug, Clone, Default)]
pub struct Allowed(Arc<Vec<IpNet>>);

impl std::str::FromStr for Allowed {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let range = |text: &str| {
            let single = || text.parse::<IpAddr>().map(IpNet::from);
            text.parse().or_else(|_| single()).map_err(|_| format!("`{text}` is not a range like 10.0.0.0/8"))
        };
        list.split(',')
            .map(str::trim)
            .filter(|text| !text.is_empty())
            .map(range)
            .collect::<Result<_, _>>()
            .map(|ranges| Self(Arc::new(ranges)))
    }
}

impl Allowed {
    pub fn loopback() -> Self {
        "127.0.0.0/8,::1".parse().expect("ranges")
    }

    /// For a user's own command line, which may reach whatever the user may.
    pub fn everything() -> Self {
        "0.0.0.0/0,::/0".parse().expect("ranges")
    }

    pub fn admits(&self, address: IpAddr) -> bool {
        let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address.to_canonical()));
        is_in(&self.0) || !is_in(&NOT_PUBLIC)
    }

    /// A host name is checked when it is resolved.
    fn check(&self, url: &Url) -> Result<()> {
        let address = match url.host().filter(|_| matches!(url.scheme(), "http" | "https")) {
            None => return Err(Code::InvalidCommand.because("a URL must begin with http:// or https://")),
            Some(Host::Domain(_)) => return Ok(()),
            Some(Host::Ipv4(address)) => IpAddr::from(address),
            Some(Host::Ipv6(address)) => address.into(),
        };
        if self.admits(address) { Ok(()) } else { Err(refusal(address)) }
    }
}

fn refusal(host: impl std::fmt::Display) -> Error {
    Code::Forbidden.because(format!("`{host}` is not a public address, and is not in A2A_OUTBOUND_ALLOW"))
}

/// The addresses that are checked are the very ones that are connected to, so a name cannot change in between.
impl Resolve for Allowed {
    fn resolve(&self, name: Name) -> Resolving {
        let allowed = self.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let admitted: Vec<_> = found.filter(|address| allowed.admits(address.ip())).collect();
            if admitted.is_empty() {
                return Err(refusal(name.as_str()).into());
            }
            Ok(Box::new(admitted.into_iter()) as reqwest::dns::Addrs)
        })
    }
}

type Lazy = LazyLock<reqwest::Result<reqwest::Client>, Box<dyn FnOnce() -> reqwest::Result<reqwest::Client> + Send>>;

#[derive(Clone)]
pub struct Outbound {
    allowed: Allowed,
    /// By whether it signs, and by whether it is for gRPC. Each reads the system's roots, so it is made only when needed.
    clients: Arc<[[Lazy; 2]; 2]>,
    signer: Option<Arc<Signer>>,
}

impl Outbound {
    pub fn new(allowed: Allowed) -> Self {
        let client = |signs: bool, grpc: bool| -> Lazy {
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
        Self {
            clients: Arc::new([false, true].map(|signs| [false, true].map(|grpc| client(signs, grpc)))),
            allowed,
            signer: None,
        }
    }

    /// The same, but [`Self::send`] shows these credentials.
    pub fn signing(&self, signer: Option<Arc<Signer>>) -> Self {
        Self { signer, ..self.clone() }
    }

    pub async fn credential(&self, url: &str) -> Result<Option<(HeaderName, HeaderValue)>> {
        match &self.signer {
            Some(signer) => Box::pin(signer.header(self, url)).await,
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
        let url = Url::parse(url).map_err(|fault| Code::InvalidCommand.because(format!("not a URL: {fault}")))?;
        self.allowed.check(&url).map(|()| url)
    }

    pub fn request(&self, method: Method, url: &str) -> Result<RequestBuilder> {
        self.request_with(false, method, url)
    }

    pub(super) fn request_with(&self, grpc: bool, method: Method, url: &str) -> Result<RequestBuilder> {
        Ok(self.client(grpc)?.request(method, self.check(url)?))
    }

    /// A client for a library that makes its own requests to `url`. A refusal would be lost among that library's
    /// errors, so the name is also tried here.
    pub(super) async fn client_for(&self, url: &str) -> Result<reqwest::Client> {
        if let Some(name) = self.check(url)?.domain().and_then(|name| name.parse().ok())
            && let Err(error) = self.allowed.resolve(name).await
        {
            let unknown = || Code::InvalidCommand.because(format!("cannot find the URL's host: {error}"));
            return Err(error.downcast_ref::<Error>().cloned().unwrap_or_else(unknown));
        }
        self.client(false).cloned()
    }

    fn client(&self, grpc: bool) -> Result<&reqwest::Client> {
        self.clients[usize::from(self.signer.is_some())][usize::from(grpc)]
            .as_ref()
            .map_err(|error| Error::unavailable(format!("cannot set up TLS: {error}")))
    }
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

pub fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost" || name.ends_with(".localhost"),
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

pub async fn read(response: Response, most_bytes: usize) -> Result<Bytes> {
    let body = Limited::new(reqwest::Body::from(response), most_bytes).collect().await;
    body.map(|body| body.to_bytes()).map_err(|error| match error.downcast() {
        Ok(error) => failure(*error),
        Err(_) => Code::TooLarge.because(format!("the answer is larger than {most_bytes} bytes")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_and_allowed_addresses_pass() {
        let admits =
            |allowed: &str, address: &str| allowed.parse::<Allowed>().unwrap().admits(address.parse().unwrap());
        let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.1.1 172.31.0.1 192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 \
            :: ::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2001:db8::1 2002:a00:1:: fc00::1 fe80::1 ff02::1";
        private.split_whitespace().for_each(|address| assert!(!admits("", address), "{address}"));
        ["1.2.3.4", "172.32.0.1", "::ffff:1.2.3.4", "2a00::1"]
            .into_iter()
            .for_each(|address| assert!(admits("", address), "{address}"));
        assert!(
            admits("10.0.0.0/8, ::1", "::ffff:10.9.9.9")
                && admits("10.0.0.0/8, ::1", "::1")
                && !admits("10.0.0.0/8", "127.0.0.1")
        );
    }

    #[test]
    fn an_address_is_known_however_a_url_spells_it() {
        let outbound = Outbound::new(Allowed::default());
        for url in [
            "http://2130706433/",
            "http://0x7f.1/",
            "http://[::ffff:7f00:1]/",
            "http://a@127.1:80",
            "file:///etc/hosts",
        ] {
            assert!(outbound.check(url).is_err(), "{url}");
        }
    }
}
