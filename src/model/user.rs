//! Users and their tokens, as stored and as seen by a call.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{AgentId, Timestamp, UserId};

/// Begins the id of each user that an issuer vouches for. No stored token works for such an id.
pub const ISSUED: &str = "oidc:";

#[derive(Debug, Clone, PartialEq)]
pub struct User {
    pub id: UserId,
    pub name: Option<String>,
    pub email: Option<String>,
    pub active: bool,
    pub admin: bool,
    pub groups: Vec<String>,
    pub expires_at: Option<Timestamp>,
    pub tokens: Vec<Token>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Token {
    pub hash: String,
    pub name: Option<String>,
    pub created_at: Option<Timestamp>,
    /// To revoke a token is to set this to now.
    pub expires_at: Option<Timestamp>,
    /// Whether another application keeps it, in plain text.
    pub plain: bool,
}

#[derive(Debug, Clone)]
pub enum UserChange {
    Active(bool),
    Admin(bool),
    Groups(Vec<String>),
    Expiry(Option<Timestamp>),
    /// Adds it, or replaces the one with its hash.
    Token(Token),
}

pub fn has_passed(expiry: Option<Timestamp>) -> bool {
    expiry.is_some_and(|expiry| expiry <= Timestamp::now())
}

impl User {
    pub fn new(id: UserId) -> Self {
        let (name, email, groups, expires_at, tokens) = Default::default();
        Self { id, name, email, active: true, admin: false, groups, expires_at, tokens }
    }

    pub fn may_sign_in(&self) -> bool {
        self.active && !has_passed(self.expires_at)
    }

    pub fn identity(&self) -> Identity {
        Identity { admin: self.admin, groups: self.groups.clone().into(), ..Identity::of(self.id.clone()) }
    }
}

impl Token {
    /// A new token, and all that is stored of it.
    pub fn generate(name: Option<String>, expires_at: Option<Timestamp>) -> (String, Self) {
        let token = random_token("a2a_");
        let stored =
            Self { hash: token_hash(&token), name, created_at: Some(Timestamp::now()), expires_at, plain: false };
        (token, stored)
    }

    /// Names it in lists and in the audit trail.
    pub fn id(&self) -> &str {
        super::excerpt(&self.hash, 12)
    }
}

/// Who is calling.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub user: UserId,
    pub admin: bool,
    pub groups: Arc<[String]>,
    /// The user's agent that makes this call, if one does.
    pub agent: Option<AgentId>,
}

impl Identity {
    /// With no role and no group.
    pub fn of(user: UserId) -> Self {
        Self { user, admin: false, groups: Arc::default(), agent: None }
    }

    pub fn through(&self, agent: Option<&AgentId>) -> Self {
        Self { agent: agent.cloned(), ..self.clone() }
    }
}

pub fn random_token(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(rand::random::<[u8; 24]>()))
}

/// The stored form of a token that the router made. These are random, so a plain digest is enough.
pub fn token_hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}
