//! The values that settings take, each with the message for a wrong one.

use std::{net::SocketAddr, time::Duration};

use url::Url;

use crate::access::HIGHEST_RATE;

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let mut found =
        std::net::ToSocketAddrs::to_socket_addrs(text).map_err(|_| "expected a host and port, like 127.0.0.1:3000")?;
    found.clone().find(SocketAddr::is_ipv4).or_else(|| found.next()).ok_or("the host has no address")
}

pub fn http_url(text: &str) -> Result<Url, &'static str> {
    let is_base =
        |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.username().is_empty();
    Url::parse(text).ok().filter(is_base).ok_or("expected a URL like https://router.example.com")
}

pub fn bucket_url(text: &str) -> Result<Url, &'static str> {
    let is_bucket = |url: &Url| url.scheme() == "s3" && url.has_host() && url.port().is_none() && url.query().is_none();
    Url::parse(text).ok().filter(is_bucket).ok_or("expected a URL like s3://bucket/prefix")
}

pub fn trace_url(text: &str) -> Result<String, &'static str> {
    let is_fit =
        text.contains("{traceId}") && Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    is_fit.then(|| text.to_owned()).ok_or("expected a URL like https://traces.example.com/trace/{traceId}")
}

pub fn span(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_millis(1)..=Duration::from_hours(100 * 365 * 24);
    humantime::parse_duration(text)
        .ok()
        .filter(|span| sensible.contains(span))
        .ok_or("expected a time like 500ms, 30s or 7d")
}

/// Longer than this, nodes would have forgotten what they need to tell a late message from a new one.
pub fn bus_timeout(text: &str) -> Result<Duration, &'static str> {
    Some(span(text)?).filter(|span| (1..=100).contains(&span.as_secs())).ok_or("expected a time from 1s to 100s")
}

pub fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate| (0. ..=HIGHEST_RATE).contains(rate))
        .ok_or("expected a number from 0 to 10000000000")
}
