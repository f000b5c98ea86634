//! The credentials with which the router calls a remote agent or an MCP server.

use super::Registry;
use crate::{
    access::{Access, Target},
    model::{
        Error, Result,
        credentials::{Credentials, Sealed, Secret},
    },
    outbound::{Outbound, signer::origin_of},
};

const MOST_BYTES: usize = 8 << 10;

/// What a write does to an entry's credentials.
pub enum CredentialsChange {
    Same(Option<Box<Sealed>>),
    New(Credentials),
}

pub(super) fn signing(outbound: &Outbound, access: &Access, target: &Target, sealed: Option<&Sealed>) -> Outbound {
    outbound.signing(sealed.map(|sealed| access.vault.signer(target, sealed)))
}

/// Credentials for one origin are never sent to another, so an entry that has moved could not use them.
pub(super) fn check_origin(sealed: Option<&Sealed>, url: &str) -> Result<()> {
    match (sealed, origin_of(url).unwrap_or_default()) {
        (Some(Sealed { origin, .. }), now) if *origin != now => Err(Error::field(
            "credentials",
            format!("are for {origin}, but the service is at {now}; give them with that `origin`"),
        )),
        _ => Ok(()),
    }
}

impl Registry {
    /// `url` is the one that the user gave with them.
    pub(super) fn seal(
        &self,
        target: &Target,
        credentials_change: CredentialsChange,
        url: &str,
    ) -> Result<Option<Box<Sealed>>> {
        let Credentials { secret, origin } = match credentials_change {
            CredentialsChange::Same(sealed) => return Ok(sealed),
            CredentialsChange::New(credentials) => credentials,
        };
        let origin = origin_of(origin.as_deref().unwrap_or(url));
        let origin = origin.ok_or_else(|| Error::field("credentials.origin", "must be like https://example.com"))?;
        let (Secret::Bearer { token: text }
        | Secret::ApiKey { key: text, .. }
        | Secret::Oauth { client_secret: text, .. }) = &secret;
        if text.is_empty() || text.len() > MOST_BYTES || text.contains(char::is_control) {
            return Err(Error::field("credentials", format!("need a secret of 1 to {MOST_BYTES} bytes, on one line")));
        }
        match &secret {
            Secret::Oauth { token_url, .. } => {
                _ = self.outbound.check(token_url).map_err(|fault| Error::field("credentials.tokenUrl", fault))?
            }
            Secret::ApiKey { header: Some(name), .. } if name.parse::<reqwest::header::HeaderName>().is_err() => {
                return Err(Error::field("credentials.header", "is not a header's name"));
            }
            _ => {}
        }
        self.access.vault.seal(target, origin, &secret).map(Some)
    }
}
