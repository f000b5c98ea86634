//! Encrypts outbound credentials with AES-256-GCM. Each opens only for the entry, owner and origin that it was given for.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};

use super::Target;
use crate::{
    model::{
        Code, Error, Result,
        credentials::{Sealed, Secret},
        json,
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

    pub fn seal(&self, target: &Target, origin: String, secret: &Secret) -> Result<Box<Sealed>> {
        let missing = || Error::field("credentials", "cannot be stored, since the router has no A2A_SECRET_KEY");
        let (key, mut bytes) = (self.keys.first().ok_or_else(missing)?, json::encode(secret).into_bytes());
        let nonce = key.seal_in_place_append_tag(Aad::from(bound_to(target, &origin)), &mut bytes);
        let nonce = nonce.map_err(|_| Error::unavailable("internal error"))?;
        let sealed = BASE64_STANDARD.encode([&nonce.as_ref()[..], &bytes].concat());
        Ok(Box::new(Sealed { kind: secret.kind().to_owned(), origin, secret: sealed }))
    }

    /// If no key opens the credentials, each use of the signer says so.
    pub fn signer(&self, target: &Target, sealed: &Sealed) -> Arc<Signer> {
        let binding = bound_to(target, &sealed.origin);
        let open = |key: &RandomizedNonceKey| {
            let mut bytes = BASE64_STANDARD.decode(&sealed.secret).ok()?;
            let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
            serde_json::from_slice(key.open_in_place(Nonce::from(&*nonce), Aad::from(&binding), rest).ok()?).ok()
        };
        self.signers.get_with(format!("{binding}{}", sealed.secret), || {
            let locked = || Code::Forbidden.because("this node's A2A_SECRET_KEY does not open the stored credentials");
            Arc::new(Signer::new(sealed.origin.clone(), self.keys.iter().find_map(open).ok_or_else(locked)))
        })
    }
}
