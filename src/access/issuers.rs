//! JWTs from OpenID Connect and OAuth 2.0 issuers, checked against the keys that each publishes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Validation,
    errors::ErrorKind,
    jwk::{Jwk, PublicKeyUse},
};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use serde_with::{OneOrMany, serde_as};

use crate::{
    model::{
        Code, Error, Result, Timestamp,
        catalog::check_slug,
        user::{ISSUED, Identity},
    },
    outbound::{self, Allowed, Outbound, is_loopback},
};

/// For clocks that differ.
const LEEWAY: Duration = Duration::from_secs(5);
/// A withdrawn key is trusted for this long.
const KEY_LIFE: Duration = Duration::from_mins(5);
/// However many tokens name unknown keys, the issuer is asked no more often.
const FETCH_PAUSE: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);

#[serde_as]
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct IssuerSettings {
    /// Part of its users' ids and its groups' names.
    name: String,
    /// Exactly as in `iss`.
    url: String,
    #[serde_as(as = "OneOrMany<_>")]
    audience: Vec<String>,
    /// For an issuer with no discovery document.
    jwks_url: Option<String>,
    /// A claim's name, or a JSON pointer to it.
    groups_claim: Option<String>,
    admin_group: Option<String>,
    /// Holds a bearer token for reading the keys, which Kubernetes asks for.
    token_file: Option<std::path::PathBuf>,
}

/// The setting, which is a list in YAML or JSON.
#[derive(Debug, Clone, Default)]
pub struct IssuerList(Vec<IssuerSettings>);

/// Keys that anyone on the way could replace would prove nothing.
fn check_url(url: &str) -> Result<()> {
    match url::Url::parse(url) {
        Ok(url) if url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url)) => Ok(()),
        _ => Err(Error::unavailable(format!("`{url}` must be an https URL"))),
    }
}

impl std::str::FromStr for IssuerList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let issuers: Vec<IssuerSettings> = super::rules::parse_yaml(text)?;
        for (index, issuer) in issuers.iter().enumerate() {
            check_slug(&issuer.name, "name")?;
            check_url(issuer.jwks_url.as_ref().unwrap_or(&issuer.url))?;
            if issuer.audience.is_empty() || issuer.audience.iter().any(String::is_empty) {
                return Err(Error::field("audience", "is empty"));
            }
            if issuers[..index].iter().any(|other| other.name == issuer.name || other.url == issuer.url) {
                return Err(Error::field("name", "two issuers have the same name or URL"));
            }
        }
        Ok(Self(issuers))
    }
}

pub struct VerifiedClaims {
    pub identity: Identity,
    pub until: Timestamp,
}

/// Each with its id.
type Keys = Arc<Vec<(Option<String>, DecodingKey)>>;

struct Issuer {
    settings: IssuerSettings,
    known: parking_lot::Mutex<Option<(Keys, Instant)>>,
    /// When the issuer was last asked, and how that went.
    asked: tokio::sync::Mutex<Option<(Instant, Result<()>)>>,
}

pub struct Issuers {
    all: Vec<Issuer>,
    outbound: Outbound,
}

fn refusal(why: impl std::fmt::Display) -> Error {
    Code::Unauthorized.because(format!("the JWT is refused: {why}"))
}

impl Issuers {
    pub fn new(IssuerList(all): IssuerList) -> Self {
        let issuer = |settings| Issuer { settings, known: Default::default(), asked: Default::default() };
        // The operator names them, and they are often on a private network.
        Self { all: all.into_iter().map(issuer).collect(), outbound: Outbound::new(Allowed::everything()) }
    }

    /// `None` unless the token claims to be from one of the issuers.
    pub async fn verify(&self, token: &str) -> Result<Option<VerifiedClaims>> {
        let claimed = jsonwebtoken::dangerous::insecure_decode_claims::<Value>(token).unwrap_or_default();
        let Some(issuer) = self.all.iter().find(|issuer| claimed["iss"] == issuer.settings.url) else {
            return Ok(None);
        };
        let header = jsonwebtoken::decode_header(token).map_err(|_| refusal("its header names no known algorithm"))?;
        let mut validation = Validation::new(header.alg);
        validation.set_audience(&issuer.settings.audience);
        validation.set_required_spec_claims(&["exp", "aud", "sub"]);
        (validation.leeway, validation.validate_nbf) = (LEEWAY.as_secs(), true);
        let mut outcome = Err(refusal("the issuer has no such key"));
        let keys = issuer.keys(&self.outbound, header.kid.as_ref()).await?;
        for (_, key) in keys.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid) {
            outcome = match jsonwebtoken::decode::<Value>(token, key, &validation).map_err(|error| error.into_kind()) {
                Ok(verified) => return issuer.settings.vouch(&verified.claims).map(Some),
                Err(ErrorKind::ExpiredSignature) => return Err(refusal("it has expired")),
                Err(ErrorKind::ImmatureSignature) => return Err(refusal("it is not valid yet")),
                Err(ErrorKind::InvalidAudience) => return Err(refusal("it is for another audience")),
                Err(ErrorKind::MissingRequiredClaim(claim)) => return Err(refusal(format!("it has no `{claim}`"))),
                Err(_) => Err(refusal("its signature is not the issuer's")),
            };
        }
        outcome
    }
}

impl IssuerSettings {
    fn vouch(&self, claims: &Value) -> Result<VerifiedClaims> {
        let subject =
            claims["sub"].as_str().filter(|subject| !subject.is_empty()).ok_or_else(|| refusal("it has no `sub`"))?;
        let user = format!("{ISSUED}{}:{subject}", self.name).parse().map_err(refusal)?;
        let claim = self.groups_claim.as_deref().unwrap_or("groups");
        let listed = claims.get(claim).or_else(|| claims.pointer(claim)).unwrap_or(&Value::Null);
        let groups = || listed.as_array().into_iter().flatten().chain([listed]).filter_map(Value::as_str);
        let identity = Identity {
            admin: groups().any(|group| Some(group) == self.admin_group.as_deref()),
            groups: groups().map(|group| format!("{ISSUED}{}:{group}", self.name)).collect(),
            ..Identity::of(user)
        };
        let until = (claims["exp"].as_f64().unwrap_or_default() + LEEWAY.as_secs_f64()) * 1e3;
        Ok(VerifiedClaims { identity, until: Timestamp(until as i64) })
    }
}

impl Issuer {
    /// While the issuer cannot be reached, the keys that it last gave stay in use.
    async fn keys(&self, outbound: &Outbound, wanted: Option<&String>) -> Result<Keys> {
        let known = || {
            self.known
                .lock()
                .clone()
                .filter(|(keys, _)| wanted.is_none() || keys.iter().any(|(id, _)| id.as_ref() == wanted))
        };
        let mut asked = match (known(), self.asked.try_lock()) {
            (Some((keys, at)), free) if at.elapsed() < KEY_LIFE || free.is_err() => return Ok(keys),
            (_, Ok(asked)) => asked,
            (_, Err(_)) => self.asked.lock().await,
        };
        if asked.as_ref().is_none_or(|(at, _)| at.elapsed() > FETCH_PAUSE) {
            let outcome = self.fetch(outbound).await.map(|keys| *self.known.lock() = Some((keys, Instant::now())));
            let name = &self.settings.name;
            let outcome = outcome.map_err(|error| {
                tracing::warn!("cannot read the keys of the issuer `{name}`: {error}");
                Error::unavailable(format!("the keys of the issuer `{name}` cannot be read; try again"))
            });
            *asked = Some((Instant::now(), outcome));
        }
        match (known(), &*asked) {
            (Some((keys, _)), _) => Ok(keys),
            (None, Some((_, Err(error)))) => Err(error.clone()),
            (None, _) => Ok(Keys::default()),
        }
    }

    async fn fetch(&self, outbound: &Outbound) -> Result<Keys> {
        let IssuerSettings { url, jwks_url, token_file, .. } = &self.settings;
        let token = token_file.as_ref().map(std::fs::read_to_string).transpose();
        let token = token.map_err(|error| Error::unavailable(format!("`tokenFile`: {error}")))?;
        let get = async |url: &str| {
            check_url(url)?;
            let request = outbound.request(Method::GET, url)?.timeout(FETCH_TIMEOUT);
            outbound::json::<Value>(token.iter().fold(request, |request, token| request.bearer_auth(token.trim())))
                .await
        };
        let jwks_url = match jwks_url {
            Some(given) => given.clone(),
            None => {
                let base = url.trim_end_matches('/');
                let found = match get(&format!("{base}/.well-known/openid-configuration")).await {
                    Err(error) if error.code == Code::InvalidResponse => {
                        get(&oauth_metadata(base)).await.or(Err(error))
                    }
                    found => found,
                }?;
                let named = found["jwks_uri"].as_str().filter(|_| found["issuer"] == *url).map(str::to_owned);
                named.ok_or_else(|| {
                    Error::unavailable("its discovery document names another issuer, or no `jwks_uri`")
                })?
            }
        };
        let published = get(&jwks_url).await?;
        // A published secret is no secret, and one key of an unknown kind must not spoil the rest.
        let usable = |key: &Value| {
            let jwk =
                Jwk::deserialize(key).ok().filter(|jwk| jwk.common.public_key_use != Some(PublicKeyUse::Encryption))?;
            Some((
                jwk.common.key_id.clone(),
                DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?,
            ))
        };
        let keys = published["keys"].as_array().ok_or_else(|| Error::unavailable("its key set has no `keys`"))?;
        Ok(Arc::new(keys.iter().filter_map(usable).collect()))
    }
}

/// RFC 8414 puts the well-known part between the host and the path.
fn oauth_metadata(issuer: &str) -> String {
    let path = issuer.match_indices('/').nth(2).map_or(issuer.len(), |(at, _)| at);
    format!("{}/.well-known/oauth-authorization-server{}", &issuer[..path], &issuer[path..])
}
