//! Encrypts outbound credentials and webhooks' secrets with AES-256-GCM. Each opens only for the owner and the
//! destination that it was given for.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use super::Target;
use crate::{
    model::{
        Code, Error, Result, UserId,
        a2a::{Authentication, HookConfig},
        credentials::{Sealed, Secret},
        json,
        task::Hook,
    },
    outbound::signer::Signer,
};

pub struct Vault {
    /// The first encrypts.
    keys: Vec<RandomizedNonceKey>,
    /// Kept for the OAuth tokens that they hold.
    signers: moka::sync::Cache<String, Arc<Signer>>,
}

fn bound_to(target: &Target, origin: &str) -> String {
    json::encode(&(target.kind, target.id, target.owner, origin))
}

impl Vault {
    /// Each key is a long random text.
    pub fn new(keys: &[String]) -> Self {
        let key = |text: &String| RandomizedNonceKey::new(&AES_256_GCM, &Sha256::digest(text)).expect("32 bytes");
        let signers = moka::sync::Cache::builder().max_capacity(10_000).time_to_idle(Duration::from_hours(1)).build();
        Self { keys: keys.iter().map(key).collect(), signers }
    }

    pub fn has_key(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn seal(&self, target: &Target, origin: String, secret: &Secret) -> Result<Box<Sealed>> {
        let sealed = self.encrypt("credentials", &bound_to(target, &origin), secret)?;
        Ok(Box::new(Sealed { kind: secret.kind().to_owned(), origin, secret: sealed }))
    }

    /// If no key opens the credentials, each use of the signer says so.
    pub fn signer(&self, target: &Target, sealed: &Sealed) -> Arc<Signer> {
        let binding = bound_to(target, &sealed.origin);
        self.signers.get_with(format!("{binding}{}", sealed.secret), || {
            Arc::new(Signer::new(sealed.origin.clone(), self.decrypt(&binding, &sealed.secret)))
        })
    }

    /// Moves a webhook's token and credentials, if it has any in plain, into its `secrets`.
    pub fn seal_webhook(&self, owner: &UserId, hook: &mut Hook) -> Result<()> {
        let HookConfig { url, token, authentication, .. } = &mut hook.config;
        let credentials = authentication.as_ref().and_then(|given| given.credentials.as_ref());
        if token.is_some() || credentials.is_some() {
            let field = if token.is_some() { "token" } else { "authentication.credentials" };
            hook.secrets = Some(self.encrypt(field, &json::encode(&(owner, url)), &(token.as_ref(), credentials))?);
            *token = None;
            authentication.iter_mut().for_each(|given| given.credentials = None);
        }
        Ok(())
    }

    /// A webhook as it was given.
    pub fn open_webhook(&self, owner: &UserId, hook: &Hook) -> Result<HookConfig> {
        let mut config = hook.config.clone();
        if let Some(secrets) = &hook.secrets {
            let (token, credentials) = self.decrypt(&json::encode(&(owner, &config.url)), secrets)?;
            config.token = token;
            config.authentication = config.authentication.map(|given| Authentication { credentials, ..given });
        }
        Ok(config)
    }

    /// `field` is where the secret stands in the request.
    fn encrypt(&self, field: &str, binding: &str, secret: &impl Serialize) -> Result<String> {
        let missing = || Error::field(field, "cannot be stored, since the router has no A2A_SECRET_KEY");
        let (key, mut bytes) = (self.keys.first().ok_or_else(missing)?, json::encode(secret).into_bytes());
        let nonce = key.seal_in_place_append_tag(Aad::from(binding), &mut bytes);
        let nonce = nonce.map_err(|_| Error::unavailable("internal error"))?;
        Ok(BASE64_STANDARD.encode([&nonce.as_ref()[..], &bytes].concat()))
    }

    fn decrypt<T: DeserializeOwned>(&self, binding: &str, sealed: &str) -> Result<T> {
        let open = |key: &RandomizedNonceKey| {
            let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
            let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
            serde_json::from_slice(key.open_in_place(Nonce::from(&*nonce), Aad::from(binding), rest).ok()?).ok()
        };
        let locked = || Code::Forbidden.because("this node's A2A_SECRET_KEY does not open the stored credentials");
        self.keys.iter().find_map(open).ok_or_else(locked)
    }
}
