//! Which addresses a URL from a user may lead to: public ones, and those in an allow-list.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use ipnet::IpNet;
use reqwest::dns::{Name, Resolve, Resolving};
use url::{Host, Url};

use crate::model::{Code, Error, Result};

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

    /// Refuses a URL that can be seen to be wrong without resolving it.
    pub fn parse(&self, url: &str) -> Result<Url> {
        let url = Url::parse(url).map_err(|fault| Code::InvalidCommand.because(format!("not a URL: {fault}")))?;
        self.check(&url).map(|()| url)
    }

    /// A host name is checked when it is resolved.
    pub(super) fn check(&self, url: &Url) -> Result<()> {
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

pub fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost" || name.ends_with(".localhost"),
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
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
        for url in [
            "http://2130706433/",
            "http://0x7f.1/",
            "http://[::ffff:7f00:1]/",
            "http://a@127.1:80",
            "file:///etc/hosts",
        ] {
            assert!(Allowed::default().parse(url).is_err(), "{url}");
        }
    }
}
