//! Users, as stored and as seen by a call.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::UserId;

#[derive(Debug, Clone, PartialEq)]
pub struct User {
    pub id: UserId,
    pub name: Option<String>,
    pub email: Option<String>,
    pub active: bool,
    pub admin: bool,
}

/// Who is calling.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub user: UserId,
    pub admin: bool,
}

/// The stored form of a token that the router made. These are random, so a plain digest is enough.
pub fn token_hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}
