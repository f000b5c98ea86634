//! Shows a service's credentials to the one origin that they were given for.

use std::time::{Duration, Instant};

use reqwest::{
    Method,
    header::{AUTHORIZATION, HeaderName, HeaderValue},
};
use serde::Deserialize;
use serde_with::{DisplayFromStr, PickFirst, serde_as};
use tokio::sync::Mutex;
use url::{Url, form_urlencoded};

use super::http::{self, GuardedClient};
use crate::model::{Code, Error, Result, credentials::Secret};

const TOKEN_TIMEOUT: Duration = Duration::from_secs(15);
/// For a token whose issuer does not say.
const USUAL_LIFE_S: u64 = 300;

pub struct Signer {
    origin: String,
    secret: Result<Secret>,
    token: Mutex<Option<AccessToken>>,
}

struct AccessToken {
    text: String,
    use_until: Instant,
}

#[serde_as]
#[derive(Deserialize)]
struct Grant {
    access_token: String,
    #[serde_as(as = "Option<PickFirst<(_, DisplayFromStr)>>")]
    expires_in: Option<u64>,
}

pub fn origin_of(url: &str) -> Option<String> {
    Url::parse(url)
        .ok()
        .map(|url| url.origin())
        .filter(url::Origin::is_tuple)
        .map(|origin| origin.ascii_serialization())
}

fn header(name: HeaderName, value: &str) -> Result<(HeaderName, HeaderValue)> {
    let mut value =
        HeaderValue::from_str(value).map_err(|_| Error::field("credentials", "must be fit for an HTTP header"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

impl Signer {
    pub fn new(origin: String, secret: Result<Secret>) -> Self {
        Self { origin, secret, token: Mutex::default() }
    }

    /// The header for a request to `url`, unless that is at another origin.
    pub(super) async fn header(&self, client: &GuardedClient, url: &str) -> Result<Option<(HeaderName, HeaderValue)>> {
        if origin_of(url).as_ref() != Some(&self.origin) {
            return Ok(None);
        }
        let token = match self.secret.as_ref().map_err(Error::clone)? {
            Secret::Bearer { token } => token.clone(),
            Secret::ApiKey { key, header: name } => {
                let name = name.as_deref().unwrap_or("x-api-key").parse();
                return header(name.map_err(|_| Error::field("credentials.header", "is not a header's name"))?, key)
                    .map(Some);
            }
            Secret::Oauth { token_url, client_id, client_secret, scope, audience } => {
                let mut token = self.token.lock().await;
                match token.as_ref().filter(|token| Instant::now() < token.use_until) {
                    Some(token) => token.text.clone(),
                    None => {
                        let fields = [
                            ("grant_type", Some("client_credentials")),
                            ("scope", scope.as_deref()),
                            ("audience", audience.as_deref()),
                        ];
                        let fields = fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
                        let Grant { access_token, expires_in } =
                            grant(client, token_url, [client_id, client_secret], fields).await?;
                        let life =
                            Duration::from_secs(expires_in.unwrap_or(USUAL_LIFE_S).min(u32::MAX.into())).mul_f32(0.9);
                        token.insert(AccessToken { text: access_token, use_until: Instant::now() + life }).text.clone()
                    }
                }
            }
        };
        header(AUTHORIZATION, &format!("Bearer {token}")).map(Some)
    }

    /// After a refusal. Returns whether another try would have another token.
    pub async fn forget_token(&self) -> bool {
        self.token.lock().await.take().is_some()
    }
}

/// RFC 6749 has the client sign in with HTTP Basic, but some servers look only in the form.
async fn grant(client: &GuardedClient, url: &str, [id, secret]: [&str; 2], fields: Vec<(&str, &str)>) -> Result<Grant> {
    let post = |more: &[(&str, &str)]| {
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(&fields).extend_pairs(more).finish();
        let request = client.request(Method::POST, url)?.timeout(TOKEN_TIMEOUT).header("accept", "application/json");
        Result::Ok(request.header("content-type", "application/x-www-form-urlencoded").body(form))
    };
    let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let granted = match http::json(post(&[])?.basic_auth(encoded(id), Some(encoded(secret)))).await {
        Err(error) if error.code == Code::InvalidResponse => {
            http::json(post(&[("client_id", id), ("client_secret", secret)])?).await
        }
        granted => granted,
    };
    granted.map_err(|error| {
        // The call that needed the token has not been sent.
        let code = if error.code == Code::DeliveryUnknown { Code::Unavailable } else { error.code };
        code.because(format!("cannot get an OAuth token: {error}"))
    })
}
